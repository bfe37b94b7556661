"""KAI's markers on pods. The size is in the PodGroup that they name."""

from muster.dialects.marks import Marks
from muster.kube.objects import Metadata

POD_GROUPS = "scheduling.run.ai/v2alpha2/podgroups"
QUEUE, MIN_MEMBER = "kai.scheduler/queue", "kai.scheduler/batch-min-member"


def queue(meta: Metadata) -> str:
    return meta.labels.get(QUEUE, "")


def read(meta: Metadata) -> Marks | None:
    name = meta.annotations.get("pod-group-name")
    return Marks(name, pod_group=(POD_GROUPS, name)) if name else None
