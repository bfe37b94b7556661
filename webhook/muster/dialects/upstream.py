"""Kubernetes' own PodGroup, from 1.36."""

from muster import names
from muster.dialects.marks import Marks
from muster.kube.objects import Metadata, PodGroupSpec

POD_GROUPS, ALPHA_POD_GROUPS = "scheduling.k8s.io/v1beta1/podgroups", "scheduling.k8s.io/v1alpha2/podgroups"


def read(meta: Metadata) -> Marks | None:
    name = meta.annotations.get(names.POD_GROUP)
    return Marks(name, pod_group=(POD_GROUPS, name)) if name else None


def min_count(spec: PodGroupSpec) -> int:
    """Nothing for the policy `basic`, whose pods go one by one."""
    return ((spec.scheduling_policy or {}).get("gang") or {}).get("minCount", 0)


def topology(spec: PodGroupSpec) -> str:
    return next((each.get("key", "") for each in (spec.scheduling_constraints or {}).get("topology", ())), "")
