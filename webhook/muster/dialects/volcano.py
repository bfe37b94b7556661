"""Volcano's markers on pods. The size is in the PodGroup that they name."""

from muster.dialects.marks import Marks
from muster.kube.objects import Metadata

POD_GROUPS = "scheduling.volcano.sh/v1beta1/podgroups"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"


def queue(meta: Metadata) -> str:
    return meta.annotations.get("scheduling.volcano.sh/queue-name") or meta.marker("volcano.sh/queue-name")


def read(meta: Metadata) -> Marks | None:
    notes = meta.annotations
    name = notes.get("scheduling.k8s.io/group-name") or notes.get("scheduling.volcano.sh/group-name")
    return Marks(name, meta.marker("volcano.sh/task-spec"), pod_group=(POD_GROUPS, name)) if name else None
