"""The objects that a pod refers to, and that decide where it fits and when it can start."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from muster.core.values.causes import Code
from muster.core.values.constraints import NodeTerm, Requirement, Shape
from muster.core.values.reasons import Waiting
from muster.dialects.pods import POD_GROUP_RESOURCES
from muster.dialects.templates import Defaults
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.shapes import node_terms
from muster.kube.watch import Mirror

T = TypeVar("T", bound=k8s.Object)
Need = tuple[str, str, str]  # The resource, namespace and name of something that a pod's reading depends on.
_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


class Surroundings:
    def __init__(self, api: Api, changed: Callable[[Need], None]) -> None:
        def tell(resource: str, namespace: str, name: str, _: object) -> None:
            changed((resource, namespace, name))

        def mirror(resource: str, kind: type[T]) -> Mirror[T]:
            optional = resource in POD_GROUP_RESOURCES
            self.mirrors[resource] = Mirror(api, path(resource), kind, partial(tell, resource), may_be_absent=optional)
            return self.mirrors[resource]

        self.mirrors: dict[str, Mirror[Any]] = {}
        self._limit_ranges = mirror("limitranges", k8s.LimitRange)
        self._runtime_classes = mirror("runtimeclasses", k8s.RuntimeClass)
        mirror("persistentvolumeclaims", k8s.VolumeClaim)
        mirror("persistentvolumes", k8s.PersistentVolume)
        mirror("storageclasses", k8s.StorageClass)
        for resource in POD_GROUP_RESOURCES:
            mirror(resource, k8s.PodGroup)

    def defaults(self, namespace: str) -> Defaults:
        return Defaults(namespace, self._limit_ranges.all(namespace), self._runtime_classes.get)

    def look_up(self, need: Need, needs: list[Need]) -> Any:
        needs.append(need)
        resource, namespace, name = need
        return self.mirrors[resource].get(name, namespace)

    def with_volumes(self, shape: Shape, spec: k8s.PodSpec, namespace: str, needs: list[Need]) -> Shape | Waiting:
        for name in (each.persistent_volume_claim.claim_name for each in spec.volumes if each.persistent_volume_claim):
            claim: k8s.VolumeClaim | None = self.look_up(("persistentvolumeclaims", namespace, name), needs)
            if claim is None:
                return Waiting(f"waiting for PersistentVolumeClaim {name} to be created", Code.NO_VOLUME)
            if volume := self.look_up(("persistentvolumes", "", claim.spec.volume_name), needs):
                for terms in _reach(volume):
                    shape = replace(shape, nodes=shape.nodes.restricted_to(terms))
                continue
            storage = self.look_up(("storageclasses", "", claim.spec.storage_class_name), needs)
            if claim.spec.volume_name or not storage or storage.volume_binding_mode != "WaitForFirstConsumer":
                return Waiting(f"waiting for PersistentVolumeClaim {name} to be bound to a volume", Code.NO_VOLUME)
        return shape


def _reach(volume: k8s.PersistentVolume) -> Iterator[tuple[NodeTerm, ...]]:
    if volume.spec.node_affinity.required:
        yield node_terms(volume.spec.node_affinity.required)
    for key in _ZONE_LABELS:
        if zones := volume.metadata.labels.get(key):  # The older way. Nodes that have no zone pass it.
            inside, without = Requirement(key, "In", tuple(zones.split("__"))), Requirement(key, "DoesNotExist")
            yield NodeTerm((inside,)), NodeTerm((without,))
