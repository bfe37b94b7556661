"""What users are shown of the nodes and of the reservations. Work is named as NAMESPACE/KIND/NAME."""

from dataclasses import dataclass

from muster.core.values.bookings import BookingRecord, Window
from muster.core.values.resources import Amount
from muster.core.values.timing import Basis


@dataclass(frozen=True, slots=True)
class SomeWork:
    names: list[str]  # The first few of those that the viewer may see.
    count: int  # How many there are in all.


@dataclass(frozen=True, slots=True)
class NodeView:
    name: str
    flavor: str
    allocatable: dict[str, Amount]
    free: dict[str, Amount]  # What nothing has claimed, whether or not new work may go to the node.
    work: SomeWork
    is_cordoned: bool = False
    is_down: bool = False
    taints: tuple[str, ...] = ()  # The keys of its other taints.
    booking: Window | None = None  # The open or next booking that has the node.
    booked_for: str = ""  # That booking's queue. Empty for maintenance.
    is_reserved: bool = False  # A reservation counts on its free room, so only work that ends in time gets that.

    def is_open(self, now: float) -> bool:
        """Whether new work of any queue may go to the node."""
        return not (self.is_cordoned or self.is_down or (self.booking and self.booking.start <= now))


@dataclass(frozen=True, slots=True)
class ReservationView:
    holder: str  # Empty, like the queue, if the viewer may not see it.
    queue: str
    start: float
    basis: Basis
    waits_for: SomeWork  # The running work that has to end first.
    keeps_back: SomeWork  # The waiting work that fits now, and would delay it.


@dataclass(frozen=True, slots=True)
class BookingView:
    record: BookingRecord
    nodes: list[str]
    unusable: list[str]  # Those of its nodes that are down or cordoned, or that another booking has at the same time.
    meets: SomeWork  # The running work that it will preempt, unless that ends early.


@dataclass(frozen=True, slots=True)
class LimitView:
    """The time limit of a job, and how far its owner may raise it."""

    queue: str
    limit: float | None
    is_service: bool = False
    has_run_for: float | None = None  # None while it waits.
    deadline: float | None = None  # Its activeDeadlineSeconds.
    longest: float | None = None  # The longest limit that suits all reservations and bookings. None if any does.
    obstacle: str = ""  # What a longer one would do.
    reservations: tuple[tuple[int, float], ...] = ()  # The number and the promised start of each that waits for it.
