"""The shape that a pod will have once the API server has admitted it, for pods that do not exist yet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from muster.core.values.constraints import Shape
from muster.dialects.marks import Invalid
from muster.kube import objects as k8s
from muster.kube.shapes import request_of, shape_of


@dataclass(frozen=True)
class Defaults:
    namespace: str
    limit_ranges: Sequence[k8s.LimitRange] = ()
    runtime_class: Callable[[str], k8s.RuntimeClass | None] = lambda _: None


def predicted_shape(spec: k8s.PodSpec, labels: Mapping[str, str], defaults: Defaults) -> Shape:
    requests: k8s.Quantities = {}
    for limit_range in reversed(defaults.limit_ranges):
        for item in limit_range.spec.limits:
            if item.type == "Container":
                requests |= item.default | item.default_request

    def filled(container: k8s.Container) -> k8s.Container:
        own = container.resources
        return replace(container, resources=k8s.Requirements(requests | own.limits | own.requests))

    spec = replace(
        spec, containers=tuple(map(filled, spec.containers)), init_containers=tuple(map(filled, spec.init_containers))
    )
    if runtime := defaults.runtime_class(spec.runtime_class_name):
        spec = replace(
            spec,
            overhead=runtime.overhead.pod_fixed,
            node_selector=spec.node_selector | runtime.scheduling.node_selector,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )
    try:
        spec = tolerating_its_devices(spec)
    except ValueError as error:  # The API server checks the quantities of pods, but not of every template.
        raise Invalid(f"a pod template's request cannot be read: {error}") from None
    return shape_of(spec, defaults.namespace, labels)


def tolerating_its_devices(spec: k8s.PodSpec) -> k8s.PodSpec:
    """Adds the tolerations that the ExtendedResourceToleration plugin gives real pods. GPU nodes rely on them."""
    devices = (k8s.Toleration(name, "Exists", effect="NoSchedule") for name in request_of(spec) if "/" in name)
    return replace(spec, tolerations=(*spec.tolerations, *devices))
