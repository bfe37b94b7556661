"""What muster knows of a pod's workload: its owner, and the queue and orders that it gives its pods."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from muster.core.values.model import GangSpec
from muster.dialects.orders import NONE, Orders
from muster.dialects.workload_gangs import deployment_of
from muster.dialects.workloads.kinds import KINDS, kind_of
from muster.kube import objects as k8s
from muster.reconciler.read.dependencies import Dependencies, Dependency

# The kinds whose `replicas` muster watches.
SCALED_KINDS = tuple(KINDS[name] for name in ("deployment", "statefulset", "replicaset"))
_WATCHED = tuple(kind.kind for kind in SCALED_KINDS)
# These operators put an object of their own between the top and the workloads, and label every pod with the top's name.
_TOP_LABELS = tuple(kind.name_label for kind in KINDS.values() if kind.name_label)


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


def title_of(pod: k8s.Metadata) -> str:
    """Returns the pod's controller as KIND/NAME, or its Deployment if it has one."""
    if deployment := deployment_of(pod):
        return sys.intern(f"deployment/{deployment}")
    kind = kind_of(pod.controller.api_version, pod.controller.kind)
    return sys.intern(f"{kind.name}/{pod.controller.name}") if kind else ""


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
