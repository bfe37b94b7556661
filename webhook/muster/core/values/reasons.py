"""Why something waits. A reason holds no number that moves with usage, so a new value means a new cause."""

from dataclasses import dataclass, field

from muster.core.values.causes import Cause, Code
from muster.core.values.resources import Resources, show
from muster.core.values.timing import show_duration

_HOLD_A_SEAT = "hold a seat"
_BEHIND_SERVICE = "; it would fit only if a service or an unmanaged pod ended, so no room is kept for it"


def _amount(resource: str, amount: int) -> str:
    return show({resource: amount})


@dataclass(frozen=True, slots=True)
class OverMax:
    queue: str  # The queue whose limit binds, which may be an ancestor.
    resource: str
    needs: int
    limit: int
    holder: str = ""  # "user ann" or "group ml" for such a limit; empty for the queue's own max.
    behind_service: bool = False

    @property
    def hopeless(self) -> bool:
        return self.needs > self.limit

    def __str__(self) -> str:
        needs, limit = _amount(self.resource, self.needs), _amount(self.resource, self.limit)
        whose = f"{self.holder} in queue {self.queue}" if self.holder else f"queue {self.queue}"
        if self.hopeless:
            return f"needs {needs}, which exceeds the max of {limit} for {whose}; ask for less or raise the max"
        more = _BEHIND_SERVICE * self.behind_service
        return f"needs {needs}, more than {whose} has left under its max of {limit}{more}"


@dataclass(frozen=True, slots=True)
class TooManyApplications:
    queue: str
    limit: int
    holder: str = ""

    def __str__(self) -> str:
        whose = f"{self.holder} in queue {self.queue}" if self.holder else f"queue {self.queue}"
        return f"{whose} is at its limit of {self.limit} running applications (maxapplications)"


@dataclass(frozen=True, slots=True)
class NoRoom:
    count: int
    request: Resources
    lacking: tuple[str, ...] = ()  # Resources that the matching nodes are short of.
    obstacle: str = ""  # The constraint that rules nodes out, if one does.
    hopeless: bool = False  # It would not fit the empty cluster either.
    code: Code | None = field(default=None, compare=False)  # For an obstacle that has a remedy of its own.
    behind_service: bool = False
    flavors: tuple[str, ...] = ()  # Those that were tried.

    def __str__(self) -> str:
        pods = f"{self.count} pods of" if self.count > 1 else "a pod of"
        causes = [f"not enough {' or '.join(self.lacking)}"] if self.lacking else []
        cause = "; ".join([*causes, self.obstacle] if self.obstacle else causes)
        cause += f" (on flavor {' or '.join(self.flavors)})" if self.flavors else ""
        if self.hopeless:
            return f"no node can fit {pods} {show(self.request)}, even in an empty cluster: {cause}"
        more = _BEHIND_SERVICE * self.behind_service
        return f"waiting for nodes with room to fit {pods} {show(self.request)}: {cause}{more}"


@dataclass(frozen=True, slots=True)
class OverResourceQuota:
    quota: str
    resource: str

    def __str__(self) -> str:
        return f"ResourceQuota {self.quota} has too little {self.resource} left for the members yet to be created"


@dataclass(frozen=True, slots=True)
class MissingMembers:
    size: int
    quota: OverResourceQuota | None = None

    def __str__(self) -> str:
        waiting = f"waiting for all {self.size} members of the gang to be created"
        return f"{waiting}; {self.quota}, and it counts gated pods too" if self.quota else waiting


@dataclass(frozen=True, slots=True)
class BehindStarving:
    """It fits, and is kept back for a reservation."""

    queue: str  # Empty for room on nodes.
    limit: float | None = field(default=None, compare=False)  # That would let it pass. See `says_the_same`.

    def __str__(self) -> str:
        where = f"in queue {self.queue}" if self.queue else "on nodes"
        kept = f"the room left {where} is kept for a gang that has waited past starvation.delay"
        if self.limit is None:
            return f"{kept}; its start is near or unknown, so no time limit would let this pass"
        return f"{kept}; a time limit of {show_duration(self.limit)} or less would let this pass its reservation"


@dataclass(frozen=True, slots=True)
class Refused:
    """The API server would not take a write, or kube-scheduler a placeholder."""

    message: str  # In their words.
    attempt: str = _HOLD_A_SEAT

    def __str__(self) -> str:
        return f"could not {self.attempt}, and will try again: {self.message}"


@dataclass(frozen=True, slots=True)
class Waiting:
    """A cause that needs no numbers."""

    message: str
    code: Code = field(default=Code.IN_PROGRESS, compare=False)

    def __str__(self) -> str:
        return self.message


UNDECLARED = Waiting("waiting for a pod of this gang that declares its size or its task groups", Code.UNDECLARED)
OTHER_GATE = Waiting(
    "waiting for a member's other scheduling gate, which is not muster's, to be lifted", Code.OTHER_GATE
)
RESERVING = Waiting("admitted; waiting until placeholders hold a seat for every member of the gang")
SCALING_UP = Waiting("within quota; waiting for the autoscaler to add nodes for its placeholders", Code.SCALING_UP)
PREEMPTING = Waiting("waiting for preempted pods to leave the room that was promised to it")
BEYOND_MINIMUM = Waiting("beyond the gang's minimum; waiting for the gang to start")
REPAIRING = Waiting("the gang lost a seat; waiting until every seat is held again", Code.BROKEN)
EVICTING = Waiting("the gang is being evicted as a whole, and queues again once its pods are gone")
OUT_OF_TIME = Waiting("it has run for its time limit, and its pods are being stopped")
HANDING_OVER = Waiting("admitted; waiting for its turn to move onto its seat")
NEXT_RUN = Waiting("waiting for the earlier pods of this gang to terminate")
TIMED_OUT = Waiting("the gang could not hold all its seats before its timeout; it gave them back and queues again")
BROKE_UP = Waiting(
    "the gang was evicted because it was not whole in time; it pauses, longer each time, and then queues again",
    Code.BROKE_UP,
)
PAUSED = Waiting("its queue is paused, and admits no work", Code.PAUSED)

Reason = (
    OverMax | TooManyApplications | NoRoom | OverResourceQuota | MissingMembers | BehindStarving | Refused | Waiting
)


def brief(reason: Reason) -> str:
    match reason:
        case OverMax():
            return f"{'exceeds' if reason.hopeless else 'at'} {reason.resource} max of {reason.holder or reason.queue}"
        case TooManyApplications():
            return f"at maxapplications of {reason.holder or reason.queue}"
        case NoRoom():
            return f"{'fits no node' if reason.hopeless else 'no room on nodes'} {' '.join(reason.lacking)}"
        case OverResourceQuota():
            return f"at {reason.resource} limit of ResourceQuota {reason.quota}"
        case BehindStarving():
            return "behind a gang that has waited longer"
    return str(reason)


def says_the_same(one: Reason | None, other: Reason | None) -> bool:
    """Equal reasons have the same cause. The limit that would get past a reservation shrinks all the same."""
    return one == other and not (isinstance(one, BehindStarving) and one.limit != getattr(other, "limit", None))


def cause_of(reason: Reason) -> Cause:
    match reason:
        case OverMax(behind_service=True):
            return Cause(Code.BEHIND_SERVICE, reason.queue, (reason.resource,))
        case NoRoom(behind_service=True):
            return Cause(Code.BEHIND_SERVICE, "", reason.lacking)
        case OverMax():
            return Cause(Code.EXCEEDS_MAX if reason.hopeless else Code.AT_MAX, reason.queue, (reason.resource,))
        case TooManyApplications():
            return Cause(Code.AT_MAX_APPLICATIONS, reason.queue)
        case NoRoom():
            return Cause(reason.code or (Code.NEVER_FITS if reason.hopeless else Code.NO_ROOM), "", reason.lacking)
        case OverResourceQuota(_, resource) | MissingMembers(_, OverResourceQuota(_, resource)):
            return Cause(Code.AT_RESOURCE_QUOTA, "", (resource,))
        case MissingMembers():
            return Cause(Code.MISSING_MEMBERS)
        case BehindStarving():
            return Cause(Code.ROOM_IS_KEPT, reason.queue)
        case Refused():
            return Cause(Code.SEAT_REFUSED if reason.attempt == _HOLD_A_SEAT else Code.WRITE_REFUSED)
        case Waiting():
            return Cause(reason.code)


def may_be_preempted_for(reason: Reason) -> bool:
    """Room on nodes and under a queue's max can be taken from others. A user's own limit cannot."""
    lacks_room = isinstance(reason, NoRoom | BehindStarving) or (isinstance(reason, OverMax) and not reason.holder)
    return lacks_room and not is_hopeless(reason)


def is_hopeless(reason: Reason) -> bool:
    return isinstance(reason, OverMax | NoRoom) and reason.hopeless


def can_be_reserved_for(reason: Reason | None) -> bool:
    return isinstance(reason, OverMax | NoRoom) and not (reason.hopeless or reason.behind_service)
