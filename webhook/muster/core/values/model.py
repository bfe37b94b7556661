"""The objects of the cluster, as the core sees them."""

from collections.abc import Container
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from muster.core.values.constraints import NO_LABELS, Selector, Shape
from muster.core.values.devices import Allocation
from muster.core.values.reasons import Waiting
from muster.core.values.resources import NOTHING, FrozenMap, Resources
from muster.core.values.timing import OrderedLimit, Run, Timing

# A lone pod counts as a gang whose name is this prefix and the pod's UID. No label value has a colon, so no real gang
# can have such a name.
LONE = "pod:"
BATCH_JOB = "job"
DEFAULT_TIMEOUT = 900.0
LONGEST_GRACE = 3600  # For a pod that is evicted, which could otherwise keep its room for years.
_UNTIMED = Timing()


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Phase(StrEnum):
    QUEUED = "Queued"
    PREEMPTING = "Preempting"
    RESERVING = "Reserving"
    RUNNING = "Running"
    FINISHED = "Finished"


class OnTimeout(StrEnum):
    REQUEUE = "Requeue"
    FAIL = "Fail"  # YuniKorn's Hard.
    DISBAND = "Disband"  # YuniKorn's Soft.


@dataclass(frozen=True, slots=True)
class TaskGroup:
    name: str
    minimum: int
    shape: Shape | None = None  # Without one, the gang holds nothing until the pods exist.
    labels: FrozenMap[str] = NO_LABELS
    topology: str = ""  # The node label whose value this group's members share.
    # The last two are set for a pod set of an operator's object. Its shape is then a prediction from a template.
    workload: str = ""  # The name under which `WorkloadScaled` says how many such pods the object wants.
    made_at_once: int = 0  # How many members the operator makes without waiting for others to start.


@dataclass(frozen=True, slots=True)
class GangSpec:
    groups: tuple[TaskGroup, ...]
    timeout: float = DEFAULT_TIMEOUT
    on_timeout: OnTimeout = OnTimeout.REQUEUE
    topology: str = ""
    elastic: bool = False  # It can run with fewer members, as Spark can.
    estimated: bool = False  # Sized by muster and not by the user, so it may shrink to what can fit.
    resources: Resources = NOTHING  # Of the whole minimum, where a PodGroup or a workload gives that.
    preferred: tuple[str, ...] = ()  # Node labels of preferred topology, narrowest first.
    flavors: tuple[str, ...] = ()  # For members that name none of their own.
    indivisible: bool = False  # Its extras are never preempted without the rest.


@dataclass(frozen=True, slots=True)
class Owner:
    """Whom room is charged to."""

    queue: str
    namespace: str
    user: str = ""
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Membership:
    owner: Owner
    app: str = ""  # Shared by the pods that count as one application. Empty for a pod that stands alone.
    gang: str = ""
    group: str = ""
    spec: GangSpec | None = None
    optional: bool = False  # An app id without task groups: it joins a gang of that name only if there is one.
    leader: bool = False  # The gang ends with this pod.
    hold: Waiting | None = None  # Something outside muster that the pod must wait for.
    orphan: bool = False  # Its leader has ended, so it has nothing to start for.
    adopted: bool = False  # It never passed the webhook. It is charged and left alone.
    slipped: bool = False  # An executor that was created ungated while the webhook was down.
    timing: Timing = _UNTIMED
    workload: str = ""  # The workload that would replace the pod, if muster watches its size.
    origin: str = ""  # The object above its controller, where a gang has several controllers.
    coming: tuple[Shape, ...] = ()  # The shapes of its workload's later pods, in order, if their volumes differ.
    is_ordered: bool = False  # A user has run `muster hold`, `release` or `move` on it, or changed its priority.
    started_gang: str = ""  # For an adopted pod: the gang that its markers name, which was running before the opt-in.
    job: str = ""  # The UID of the operator's object that the pod is part of.
    is_vital: bool = False  # That object would fail if the pod were evicted.
    title: str = ""  # What its user submitted, as KIND/NAME.


class Outcome(Enum):
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    namespace: str
    name: str
    shape: Shape
    labels: FrozenMap[str] = NO_LABELS
    member: Membership | None = None  # None outside the namespaces that opted in.
    created: float = 0
    priority: int = 0
    gated: bool = False
    other_gates: bool = False
    node: str = ""
    nominated: str = ""
    unschedulable: str = ""  # What kube-scheduler said.
    outcome: Outcome | None = None
    gone_by: float | None = None  # For a pod that is being deleted, the end of its grace period.
    disrupted: bool = False
    controller: str = ""  # The UID of the Job or other object that made it.
    daemon: bool = False
    may_preempt: bool = True
    prefers_to_stay: bool = False
    run: Run | None = None  # As it was written on the pod at its release.
    tracked: bool = False  # A Job tracks it, and would count its eviction as a failure.
    pending_since: float | None = None  # For a gang's member that is on a node and runs nothing yet.
    lingers: bool = False  # Its grace period is longer than `LONGEST_GRACE`.
    flavor: str = ""  # As it was written on the pod at its release.
    shares_devices: bool = False  # Other work uses its devices too, so evicting it would not free them.
    devices: tuple[Allocation, ...] = ()  # Its DRA devices, once it is bound.
    observed: Membership | None = None  # The membership that it would have, if its namespace is only observed.
    start_error: str = ""  # Why the kubelet cannot start a gang's member, such as ImagePullBackOff.
    bound_at: float | None = None  # When it got its node, rounded down to a second.
    stops_at: float | None = None  # The time of a stop, as muster has written it on the pod.

    def belongs_to(self, jobs: Container[str]) -> bool:
        """Whether the pod's controller, or the operator's object above it, has one of these UIDs."""
        return self.controller in jobs or (self.member is not None and self.member.job in jobs)

    @property
    def counted_since(self) -> float | None:
        """When it began to count as usage. None where that is unknown, as for a pod that is older than the opt-in."""
        if self.member and self.member.adopted:
            return None
        return max(filter(None, (self.bound_at, self.started)), default=None)

    @property
    def started(self) -> float | None:
        """When its run began, or None if muster did not release it."""
        return max(self.run.started, self.created) if self.run else None

    @property
    def is_leaving(self) -> bool:
        """Whether it is terminating, and will be gone soon enough for other work to count on its room."""
        return self.gone_by is not None and not self.lingers

    @property
    def has_succeeded(self) -> bool:
        """Whether it finished its work. An evicted pod or a deleted service may exit with 0, and has not."""
        is_stopped = self.gone_by is not None and self.member is not None and self.member.timing.service
        return self.outcome is Outcome.SUCCEEDED and not (self.disrupted or is_stopped)


@dataclass(frozen=True, slots=True)
class Placeholder:
    name: str
    gang: Key
    group: str
    shape: Shape
    node: str = ""  # Where it is bound, else where it is pinned.
    deadline: float | None = None
    bound: bool = False
    refusal: str = ""  # Why kube-scheduler or the kubelet would not have it.
    ended: bool = False


@dataclass(frozen=True, slots=True)
class Job:
    """A batch Job, or an operator's object. The latter has no `member`, since its pods declare its gangs."""

    uid: str
    namespace: str
    name: str
    survives_eviction: bool = True  # Otherwise it has to be suspended to be preempted.
    held: bool = False  # Suspended by muster.
    member: Membership | None = None  # Set while the Job is a gang that wants to run.
    created: float = 0
    priority: int = 0
    may_preempt: bool = True
    waits_as_pods: bool = False  # Its pods queue behind the gate, and it is not suspended for that.
    has_one_completion: bool = True  # If so, its pod's time limit is the limit of the whole Job.
    kind: str = BATCH_JOB  # As in KIND/NAME.
    api_version: str = "batch/v1"
    can_be_suspended: bool = True
    ordered_limit: OrderedLimit | None = None  # For all its pods, also those that run.


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    selector: Selector
    allowed: int


@dataclass(frozen=True, slots=True)
class NamespaceQuota:
    """Limits that a namespace's annotations give to the leaf that a rule creates for it."""

    max: Resources = NOTHING
    guaranteed: Resources = NOTHING
    max_applications: int = 0


@dataclass(frozen=True, slots=True)
class Namespace:
    labels: FrozenMap[str] = NO_LABELS
    quota: NamespaceQuota | None = None


def membership(holder: Pod | Job) -> Membership:
    assert holder.member
    return holder.member


def age(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.name
