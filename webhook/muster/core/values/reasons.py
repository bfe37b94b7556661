"""Why work waits. Each kind of reason has its own message, its code, and the needs that could end it.

A reason holds no number that moves with usage. So a reason that differs from the last one is a new cause, and worth a
write to the pod.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.core.values.bookings import Window
from muster.core.values.causes import Cause, Code
from muster.core.values.dates import rfc3339
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import Budget
from muster.core.values.resources import Amount, Resources, show
from muster.core.values.timing import show_duration

_HOLD_A_SEAT = "hold a seat"
_BEHIND_SERVICE = "; it would fit only if a service or an unmanaged pod ended, so no room is kept for it"


class Waiter(NamedTuple):
    """What a reason has to know about the waiting work in order to name its needs."""

    namespace: str
    app: str
    size: Hashable = None  # The shape and the count of its pods.


class BaseReason(ABC):
    __slots__ = ()

    @abstractmethod
    def __str__(self) -> str:
        """Returns the message that users see."""

    @abstractmethod
    def cause(self) -> Cause:
        """Returns the reason as data, for programs and for the remedy."""

    @abstractmethod
    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        """Returns what could end the wait. A new queue tree, or a change in the work itself, wakes it in any case."""

    def brief(self) -> str:
        """Returns a few words for a label."""
        return str(self)

    def is_hopeless(self) -> bool:
        """Whether the work would not fit even if all other work left."""
        return False

    def may_preempt(self) -> bool:
        """Whether evicting other work could end the wait."""
        return False

    def may_reserve(self) -> bool:
        """Whether the wait will end as running work does, so that a reservation can be planned."""
        return False


def _in_the_way(reason: "OverMax | NoRoom") -> str:
    """Returns the end of a message: what is known of the work that has the room."""
    if reason.borrower:
        return (
            f"; {reason.borrower} has room that this queue is guaranteed, but is too large or too high in priority "
            "to be preempted unless this queue sets preemption.reclaim: any"
        )
    return _BEHIND_SERVICE if reason.behind_service else ""


def _whose(queue: str, holder: str) -> str:
    return f"{holder} in queue {queue}" if holder else f"queue {queue}"


@dataclass(frozen=True, slots=True)
class OverMax(BaseReason):
    queue: str  # The queue whose limit binds, which may be an ancestor.
    resource: str
    needs: Amount
    limit: Amount
    holder: str = ""  # "user ann" or "group ml" for such a limit; empty for the queue's own max.
    behind_service: bool = False
    borrower: str = ""  # Work that has room which the queue is guaranteed, and that may not be preempted.

    @property
    def hopeless(self) -> bool:
        return self.needs > self.limit

    def __str__(self) -> str:
        needs, limit = show({self.resource: self.needs}), show({self.resource: self.limit})
        whose = _whose(self.queue, self.holder)
        if self.hopeless:
            return f"needs {needs}, which exceeds the max of {limit} for {whose}; ask for less or raise the max"
        return f"needs {needs}, more than {whose} has left under its max of {limit}{_in_the_way(self)}"

    def cause(self) -> Cause:
        if self.behind_service:
            return Cause(Code.BEHIND_SERVICE, self.queue, (self.resource,))
        return Cause(Code.EXCEEDS_MAX if self.hopeless else Code.AT_MAX, self.queue, (self.resource,))

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return () if self.hopeless else ((Need.QUOTA, self.queue),)

    def brief(self) -> str:
        return f"{'exceeds' if self.hopeless else 'at'} {self.resource} max of {self.holder or self.queue}"

    def is_hopeless(self) -> bool:
        return self.hopeless

    def may_preempt(self) -> bool:
        return not (self.hopeless or self.holder)  # A user's or a group's own limit cannot be taken from others.

    def may_reserve(self) -> bool:
        return not (self.hopeless or self.behind_service)


@dataclass(frozen=True, slots=True)
class TooManyApplications(BaseReason):
    queue: str
    limit: int
    holder: str = ""

    def __str__(self) -> str:
        whose = _whose(self.queue, self.holder)
        return f"{whose} is at its limit of {self.limit} running applications (maxapplications)"

    def cause(self) -> Cause:
        return Cause(Code.AT_MAX_APPLICATIONS, self.queue)

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return (Need.QUOTA, self.queue), (Need.APPLICATION, waiter.app)

    def brief(self) -> str:
        return f"at maxapplications of {self.holder or self.queue}"


@dataclass(frozen=True, slots=True)
class NoRoom(BaseReason):
    count: int
    request: Resources
    lacking: tuple[str, ...] = ()  # Resources that the matching nodes are short of.
    obstacle: str = ""  # The constraint that rules nodes out, if one does.
    hopeless: bool = False  # It would not fit the empty cluster either.
    code: Code | None = field(default=None, compare=False)  # For an obstacle that has a remedy of its own.
    behind_service: bool = False
    flavors: tuple[str, ...] = ()  # Those that were tried.
    borrower: str = ""  # As in `OverMax`.

    def __str__(self) -> str:
        pods = f"{self.count} pods of" if self.count > 1 else "a pod of"
        causes = [f"not enough {' or '.join(self.lacking)}"] if self.lacking else []
        cause = "; ".join([*causes, self.obstacle] if self.obstacle else causes)
        if self.flavors:
            cause += f" (on flavor {' or '.join(self.flavors)})"
        if self.hopeless:
            return f"no node can fit {pods} {show(self.request)}, even in an empty cluster: {cause}"
        return f"waiting for nodes with room to fit {pods} {show(self.request)}: {cause}{_in_the_way(self)}"

    def cause(self) -> Cause:
        if self.behind_service:
            return Cause(Code.BEHIND_SERVICE, "", self.lacking)
        return Cause(self.code or (Code.NEVER_FITS if self.hopeless else Code.NO_ROOM), "", self.lacking)

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return (Need.OTHER_NODES,) if self.hopeless else ((Need.SEATS, waiter.size), Need.OTHER_NODES)

    def brief(self) -> str:
        return f"{'fits no node' if self.hopeless else 'no room on nodes'} {' '.join(self.lacking)}"

    def is_hopeless(self) -> bool:
        return self.hopeless

    def may_preempt(self) -> bool:
        return not self.hopeless

    def may_reserve(self) -> bool:
        return not (self.hopeless or self.behind_service)


@dataclass(frozen=True, slots=True)
class OverResourceQuota(BaseReason):
    quota: str
    resource: str

    def __str__(self) -> str:
        return f"ResourceQuota {self.quota} has too little {self.resource} left for the members yet to be created"

    def cause(self) -> Cause:
        return Cause(Code.AT_RESOURCE_QUOTA, "", (self.resource,))

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return ((Need.RESOURCE_QUOTA, waiter.namespace),)

    def brief(self) -> str:
        return f"at {self.resource} limit of ResourceQuota {self.quota}"


@dataclass(frozen=True, slots=True)
class MissingMembers(BaseReason):
    size: int
    quota: OverResourceQuota | None = None

    def __str__(self) -> str:
        waiting = f"waiting for all {self.size} members of the gang to be created"
        return f"{waiting}; {self.quota}, and a ResourceQuota counts gated pods too" if self.quota else waiting

    def cause(self) -> Cause:
        return self.quota.cause() if self.quota else Cause(Code.MISSING_MEMBERS)

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return ((Need.RESOURCE_QUOTA, waiter.namespace),)  # The message says whether a ResourceQuota is in the way.


@dataclass(frozen=True, slots=True)
class BehindStarving(BaseReason):
    """The work fits, and is kept back for a reservation."""

    queue: str  # The queue whose quota is kept. Empty if room on nodes is kept.
    limit: float | None = field(default=None, compare=False)  # A time limit that would let it pass.
    is_in_long_backlog: bool = False  # Its reason is then seldom written, and so cannot name such a limit.

    def __str__(self) -> str:
        where = f"in queue {self.queue}" if self.queue else "on nodes"
        kept = f"the room left {where} is kept for a gang that has waited past starvation.delay"
        if self.is_in_long_backlog:
            return f"{kept}; `muster explain` says which time limit would let this pass its reservation"
        if self.limit is None:
            return f"{kept}; that gang starts soon, so no time limit would let this pass"
        return f"{kept}; a time limit of {show_duration(self.limit)} or less would let this pass its reservation"

    def cause(self) -> Cause:
        return Cause(Code.ROOM_IS_KEPT, self.queue)

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return ()  # The turn adds the reservations that keep it back, which users are not shown.

    def brief(self) -> str:
        return "behind a gang that has waited longer"

    def may_preempt(self) -> bool:
        return True


@dataclass(frozen=True, slots=True)
class Booked(BaseReason):
    """The nodes that the work needs are kept for others, now or before it would end."""

    window: Window
    queue: str  # Whom they are kept for. Empty for maintenance.
    limit: float | None = None  # A time limit that would let it start before then.
    has_other_nodes: bool = field(
        default=False, compare=False
    )  # Nodes that are not booked would do, if they were free.

    def __str__(self) -> str:
        start, end, name = self.window
        purpose = f"for queue {self.queue}" if self.queue else "for maintenance"
        booked = f"booking {name} keeps the nodes that it needs {purpose} from {rfc3339(start)} to {rfc3339(end)}"
        if self.limit is None:
            return booked
        return f"{booked}; a time limit of {show_duration(self.limit)} or less would let it run before then"

    def cause(self) -> Cause:
        return Cause(Code.BOOKED, self.queue)

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        # A booking that opens or closes wakes all work.
        return (Need.ROOM, Need.OTHER_NODES) if self.has_other_nodes else (Need.OTHER_NODES,)

    def brief(self) -> str:
        return f"behind booking {self.window.name}"

    def may_preempt(self) -> bool:
        return self.has_other_nodes

    def may_reserve(self) -> bool:
        return True


@dataclass(frozen=True, slots=True)
class OverBudget(BaseReason):
    queue: str
    budget: Budget
    until: float  # The end of the period.

    def __str__(self) -> str:
        budget = self.budget
        return (
            f"queue {self.queue} has spent its budget of {budget.hours:.15g} hours of {budget.resource} "
            f"for this {budget.per}, so new work waits until {rfc3339(self.until)}"
        )

    def cause(self) -> Cause:
        return Cause(Code.BUDGET_SPENT, self.queue, (self.budget.resource,))

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return ()  # A budget that is renewed wakes all work.

    def brief(self) -> str:
        return f"over {self.budget.resource} budget of {self.queue}"


@dataclass(frozen=True, slots=True)
class Refused(BaseReason):
    """The API server would not take a write, or kube-scheduler would not bind a placeholder."""

    message: str  # As the API server or kube-scheduler gave it.
    attempt: str = _HOLD_A_SEAT

    def __str__(self) -> str:
        return f"could not {self.attempt}, and will try again: {self.message}"

    def cause(self) -> Cause:
        return Cause(Code.SEAT_REFUSED if self.attempt == _HOLD_A_SEAT else Code.WRITE_REFUSED)

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return ()  # A back-off timer ends it.


@dataclass(frozen=True, slots=True)
class Waiting(BaseReason):
    """A reason that has no numbers, and that ends only with a change in the work itself or in the queue file."""

    message: str
    code: Code = field(default=Code.IN_PROGRESS, compare=False)

    def __str__(self) -> str:
        return self.message

    def cause(self) -> Cause:
        return Cause(self.code)

    def needs_of(self, waiter: Waiter) -> tuple[Awaited, ...]:
        return ()


UNDECLARED = Waiting("waiting for a pod of this gang that declares its size or its task groups", Code.UNDECLARED)
OTHER_GATE = Waiting(
    "waiting for a member's other scheduling gate, which is not muster's, to be lifted", Code.OTHER_GATE
)
RESERVING = Waiting("admitted; waiting until placeholders hold a seat for every member of the gang")
SCALING_UP = Waiting("within quota; waiting for the autoscaler to add nodes for its placeholders", Code.SCALING_UP)
PREEMPTING = Waiting("waiting for preempted pods to leave the room that was promised to it")
BEYOND_MINIMUM = Waiting("this pod is beyond the gang's minimum; waiting for the gang to start")
REPAIRING = Waiting("the gang lost a seat; waiting until every seat is held again", Code.BROKEN)
EVICTING = Waiting("the gang is being evicted as a whole, and queues again once its pods are gone")
OUT_OF_TIME = Waiting("it has run for its time limit, and its pods are being stopped")
HANDING_OVER = Waiting("admitted; waiting to take the place of its placeholder")
NEXT_RUN = Waiting("waiting for the earlier pods of this gang to terminate")
TIMED_OUT = Waiting("the gang could not hold all its seats before its timeout; it gave them back and queues again")
BROKE_UP = Waiting(
    "the gang was evicted because it was not whole in time; it queues again after a pause, which grows each time",
    Code.BROKE_UP,
)
PAUSED = Waiting("its queue is paused, and admits no work", Code.PAUSED)

Reason = (
    OverMax
    | TooManyApplications
    | NoRoom
    | OverResourceQuota
    | MissingMembers
    | BehindStarving
    | Booked
    | OverBudget
    | Refused
    | Waiting
)


def cause_of(reason: Reason) -> Cause:
    return reason.cause()


def giving_notice(until: float) -> Waiting:
    return Waiting(f"waiting for the work that it preempts, which has notice until {rfc3339(until)}, to leave its room")


def says_the_same(one: Reason | None, other: Reason | None) -> bool:
    """Whether two reasons have the same message. Equal reasons can differ in the limit that would let work pass."""
    if isinstance(one, BehindStarving) and isinstance(other, BehindStarving) and one.limit != other.limit:
        return False
    return one == other
