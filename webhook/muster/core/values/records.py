"""What the core remembers between restarts that pods and placeholders do not show."""

from dataclasses import dataclass

from muster.core.values.bookings import BookingRecord
from muster.core.values.causes import Cause
from muster.core.values.model import OnTimeout, Phase
from muster.core.values.queues import Budget, QueueSpec
from muster.core.values.resources import NOTHING, Amount, FrozenMap, Resources, unit_size
from muster.core.values.timing import ExpectedStart, Run

_NO_PODS: FrozenMap[int] = FrozenMap()
_NO_AVERAGE: FrozenMap[float] = FrozenMap()


@dataclass(frozen=True, slots=True)
class GroupRecord:
    name: str
    minimum: int
    running: int = 0
    open: int = 0  # Seats that wait for a member.
    lost: int = 0  # The open seats whose member was lost.
    failed: int = 0  # Failed pods that still exist and have been accounted for.


@dataclass(frozen=True, slots=True)
class PromiseRecord:
    pod: str  # The UID of the one pod it is for, "repair" for lost seats, or empty for the gang's minimum.
    nodes: tuple[str, ...]
    victims: tuple[str, ...]
    whole: tuple[str, ...]  # The victims whose gang is evicted whole. Pods go by UID, which names no namespace.
    deadline: float


@dataclass(frozen=True, slots=True)
class GangRecord:
    phase: Phase
    queue: str
    user: str
    priority: int
    timeout: float
    on_timeout: OnTimeout
    groups: tuple[GroupRecord, ...] = ()
    held: int = 0
    waiting: int = 0
    message: str = ""
    topology: str = ""
    elastic: bool = False
    deadline: float | None = None
    repair_deadline: float | None = None
    evicting: str = ""
    promises: tuple[PromiseRecord, ...] = ()
    cause: Cause | None = None  # What `message` says, as data.
    preempted: bool = False  # Whether it is being evicted to make room for other work.
    expected_start: ExpectedStart | None = None
    run: Run | None = None
    breaks: int = 0  # How often it has lately been evicted for being broken.
    paused_until: float | None = None  # The end of its pause after such an eviction.
    flavors: tuple[str, ...] = ()
    ran_before: float = 0  # The seconds of its earlier runs, which count against a limit that adds up.
    repair_credit: float = 0  # The seconds without a leader that will be added to `repair_deadline` when it comes.
    job: str = ""  # What its user submitted, as KIND/NAME.


@dataclass(frozen=True, slots=True)
class ReservationRecord:
    namespace: str
    gang: str
    pod: str  # As in `PromiseRecord`.
    number: int  # Its place among all reservations.
    barred: tuple[str, ...] = ()  # Users whose estimates have delayed it.
    inherited: tuple[str, ...] = ()  # Users who delayed those that its holder waited behind.
    flavors: tuple[str, ...] = ()  # The flavor of each of its task groups.


@dataclass(frozen=True, slots=True)
class PastUsage:
    user: str  # Empty for the queue itself.
    at: float
    average: FrozenMap[float] = _NO_AVERAGE  # The average use until `at`, in which older use counts less.
    using: Resources = NOTHING  # What has been in use since `at`.


@dataclass(frozen=True, slots=True)
class BudgetRecord:
    """How much of a budget was spent at one moment, and how fast. Readers count on from that moment."""

    budget: Budget
    at: float
    spent: float = 0  # In hours, like the budget, since the start of the period that has `at`.
    using: Amount = 0  # What has been in use since `at`.

    def spent_by(self, now: float) -> float:
        """Returns the hours that are spent in the period that has `now`."""
        start, _ = self.budget.per.around(now)
        earlier = self.spent if self.at >= start else 0
        return earlier + self.using / unit_size(self.budget.resource) * max(now - max(self.at, start), 0) / 3600


@dataclass(frozen=True, slots=True)
class QueueRecord:
    path: str
    used: Resources = NOTHING
    max: Resources = NOTHING
    guaranteed: Resources = NOTHING
    max_applications: int = 0
    applications: int = 0
    waiting: int = 0
    configured: bool = False
    draining: bool = False
    over_max_since: float | None = None
    reservations: tuple[ReservationRecord, ...] = ()
    drains_under: QueueSpec | None = None  # What the queue file last said of it, in case it is removed from the file.
    paused: bool = False
    observed: Resources = NOTHING  # In use in namespaces that muster only observes.
    past: tuple[PastUsage, ...] = ()
    capacity: Resources = NOTHING  # For the root: the capacity of all nodes.
    running_at_pause: FrozenMap[int] = _NO_PODS  # In a paused leaf: how many pods each controller may keep, by its UID.
    opportunistic: Resources = NOTHING  # The part of `used` that opportunistic work has.
    budgets: tuple[BudgetRecord, ...] = ()
    bookings: tuple[BookingRecord, ...] = ()  # For the root: the bookings that are not over, soonest first.
