"""The core's inputs. A `Pod`, `Job`, `Node`, `Placeholder` or `Tree` is itself a fact: the object's latest state."""

from collections.abc import Container
from typing import NamedTuple

from muster.core.values.constraints import Node
from muster.core.values.model import DisruptionBudget, Job, Namespace, Placeholder, Pod
from muster.core.values.queues import Budget, Tree
from muster.core.values.resources import Amounts


class PodGone(NamedTuple):
    uid: str
    last: Pod | None = None  # Its last state, if seen, which distinguishes an eviction from a plain deletion.


class PodsListed(NamedTuple):
    """The UIDs of all pods that exist. No watch reports the deletion of a pod that has ended."""

    uids: Container[str]


class JobGone(NamedTuple):
    uid: str


class WorkloadScaled(NamedTuple):
    """How many pods a workload wants at once. `name` is a `Membership.workload`."""

    name: str
    pods: int


class WorkloadAccepted(NamedTuple):
    """The queue in which a workload was accepted, or "" once it makes no more pods.

    A queue that is removed from the queue file keeps its limits for as long as such a workload exists.
    """

    uid: str
    queue: str


class NodeGone(NamedTuple):
    name: str


class PlaceholderGone(NamedTuple):
    last: Placeholder


class NamespaceSeen(NamedTuple):
    name: str
    namespace: Namespace | None  # None once it is gone, as in the two below.


class BudgetSeen(NamedTuple):
    namespace: str
    name: str
    budget: DisruptionBudget | None


class ResourceQuotaSeen(NamedTuple):
    namespace: str
    name: str
    left: Amounts | None


class BudgetSpent(NamedTuple):
    """The hours of a budget that the usage reports show as spent by `at`. They go back to before it was added."""

    queue: str
    budget: Budget
    hours: float
    at: float


Fact = (
    Pod
    | PodGone
    | PodsListed
    | Job
    | JobGone
    | WorkloadScaled
    | WorkloadAccepted
    | Node
    | NodeGone
    | Placeholder
    | PlaceholderGone
    | Tree
    | NamespaceSeen
    | BudgetSeen
    | ResourceQuotaSeen
    | BudgetSpent
)
