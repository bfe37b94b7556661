"""The coscheduling plugin's label. The size is in the PodGroup that it names."""

from muster.dialects.marks import Marks
from muster.kube.objects import Metadata

POD_GROUPS = "scheduling.x-k8s.io/v1alpha1/podgroups"


def read(meta: Metadata) -> Marks | None:
    name = meta.labels.get("scheduling.x-k8s.io/pod-group")
    return Marks(name, pod_group=(POD_GROUPS, name)) if name else None
