"""Kueue's labels, and its plain pod groups."""

from muster import names
from muster.dialects.marks import MEMBERS, Invalid, Marks, parse_size
from muster.dialects.native import like_pods
from muster.kube.objects import Metadata

MAX_EXEC_TIME = "kueue.x-k8s.io/max-exec-time-seconds"
MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
QUEUE, PRIORITY_CLASS = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"
PRIORITY_CLASSES = tuple(f"kueue.x-k8s.io/{version}/workloadpriorityclasses" for version in ("v1beta2", "v1beta1"))
_NAME = "kueue.x-k8s.io/pod-group-name"
_COUNT = "kueue.x-k8s.io/pod-group-total-count"


def queue(meta: Metadata) -> str:
    return meta.labels.get(QUEUE, "")


def priority_class(meta: Metadata) -> str:
    return meta.labels.get(PRIORITY_CLASS) or meta.annotations.get(names.WORKLOAD_PRIORITY, "")


def read(meta: Metadata) -> Marks | None:
    name = meta.annotations.get(_NAME) or meta.labels.get(_NAME)
    if not name:
        return None
    if _COUNT not in meta.annotations:
        raise Invalid(f"{_NAME} needs the annotation {_COUNT}")
    return Marks(name, MEMBERS, like_pods(parse_size(_COUNT, meta.annotations[_COUNT])))
