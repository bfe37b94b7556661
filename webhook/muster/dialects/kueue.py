"""Kueue's plain pod groups."""

from muster.dialects.marks import MEMBERS, Invalid, Marks, parse_size
from muster.dialects.native import like_pods
from muster.kube.objects import Metadata

MAX_EXEC_TIME = "kueue.x-k8s.io/max-exec-time-seconds"
_NAME = "kueue.x-k8s.io/pod-group-name"
_COUNT = "kueue.x-k8s.io/pod-group-total-count"


def queue(meta: Metadata) -> str:
    return meta.labels.get("kueue.x-k8s.io/queue-name", "")


def read(meta: Metadata) -> Marks | None:
    name = meta.annotations.get(_NAME) or meta.labels.get(_NAME)
    if not name:
        return None
    if _COUNT not in meta.annotations:
        raise Invalid(f"{_NAME} needs the annotation {_COUNT}")
    return Marks(name, MEMBERS, like_pods(parse_size(_COUNT, meta.annotations[_COUNT])))
