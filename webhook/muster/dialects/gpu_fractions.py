"""The markers with which other schedulers share a GPU. kube-scheduler would start such a pod without its share."""

from muster.dialects.marks import Invalid
from muster.kube import objects as k8s

_ANNOTATIONS = ("gpu-fraction", "gpu-memory")  # KAI's and Run:ai's.
_RESOURCES = (
    *("volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores"),
    *("volcano.sh/gpu-memory", "volcano.sh/gpu-number"),
    *("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"),  # HAMi's.
)


def check(pod: k8s.Pod, replaced_schedulers: tuple[str, ...] = ()) -> None:
    """Raises Invalid if the pod asks for part of a GPU in a way that its scheduler will not honour."""
    if problem := problem_of(pod, replaced_schedulers):
        raise Invalid(problem)


def problem_of(pod: k8s.Pod, replaced_schedulers: tuple[str, ...] = ()) -> str:
    spec = pod.spec
    if spec.scheduler_name not in ("", "default-scheduler", *replaced_schedulers):
        return ""
    asked = {
        name
        for container in (*spec.containers, *spec.init_containers)
        for name, amount in {**container.resources.limits, **container.resources.requests}.items()
        if str(amount) != "0"
    }
    found = [f"the resource {name}" for name in _RESOURCES if name in asked]
    if not (spec.resource_claims or any(name.endswith("/gpu") for name in asked)):
        found += (f"the annotation {key}" for key in _ANNOTATIONS if key in pod.metadata.annotations)
    if not found:
        return ""
    return (
        f"{found[0]} asks for part of a GPU, which kube-scheduler would not give it; in its place, use a "
        "ResourceClaimTemplate with capacity.requests (DRA's consumable capacity), or ask for a whole GPU"
    )
