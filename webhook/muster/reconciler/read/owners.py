"""What muster knows of a pod's workload: its owner, and the queue and orders that it gives its pods."""

from collections.abc import Callable
from typing import NamedTuple

from muster.core.values.model import GangSpec
from muster.dialects.orders import NONE, Orders
from muster.dialects.workload_gangs import deployment_of
from muster.kube import objects as k8s
from muster.reconciler.read.dependencies import Dependencies, Dependency

_WATCHED = ("Deployment", "StatefulSet", "ReplicaSet")
# These operators put an object of their own between the top and the workloads, and label every pod with the top's name.
_TOP_LABELS = ("dask.org/cluster-name", "leaderworkerset.sigs.k8s.io/name")


class Workload(NamedTuple):
    owner: str = ""  # The UID of the object that owns the workload.
    queue: str = ""
    orders: Orders = NONE
    gang: GangSpec | None = None  # The gang that a Job would be, in a namespace that is only observed.
    is_observed: bool = False


_UNKNOWN = Workload()


def workload_of(pod: k8s.Metadata) -> str:
    """Returns the name of the pod's Deployment, StatefulSet or ReplicaSet, or else "". A Job goes by its UID."""
    owner = pod.controller
    if deployment := deployment_of(pod):
        return f"Deployment/{pod.namespace}/{deployment}"
    return f"{owner.kind}/{pod.namespace}/{owner.name}" if owner.kind in _WATCHED else ""


def owner_of(meta: k8s.Metadata) -> str:
    return meta.controller.uid or next((each.uid for each in meta.owner_references), "")


class Owners:
    def __init__(self, changed: Callable[[Dependency], None]) -> None:
        self._known: dict[str, Workload] = {}
        self._changed = changed

    def set(self, name: str, workload: Workload = _UNKNOWN) -> None:
        before = self._known.pop(name, _UNKNOWN)
        if workload != _UNKNOWN:
            self._known[name] = workload
        if before != workload:
            self._changed(("workloads", "", name))

    def above(self, pod: k8s.Metadata, depends_on: Dependencies) -> Workload:
        if not (name := pod.controller.uid if pod.controller.kind == "Job" else workload_of(pod)):
            return _UNKNOWN
        depends_on.append(("workloads", "", name))
        return self._known.get(name, _UNKNOWN)

    def top_of(self, pod: k8s.Metadata, workload: Workload) -> str:
        """Returns the topmost known owner of the pod, or "" if nothing is known above its own controller."""
        named = (f"{key}={pod.labels[key]}" for key in _TOP_LABELS if key in pod.labels)
        return next(named, "") or workload.owner or (workload_of(pod) if deployment_of(pod) else "")
