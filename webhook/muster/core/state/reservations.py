"""The reservations, their order, and the lanes that are next to get one. `policy` plans what each one keeps."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from muster.core.state.agenda import Agenda, Change
from muster.core.values.constraints import NodeFilter, Shape
from muster.core.values.indexes import discard_under
from muster.core.values.model import Key
from muster.core.values.records import ReservationRecord
from muster.core.values.resources import Amount, Resources, Tally
from muster.core.values.timing import NEVER, Basis

if TYPE_CHECKING:
    from muster.core.state.backlog import Lane

Holder = tuple[Key, str]  # The gang, and the name of its ask.
Choice = tuple[str, ...]  # A flavor for each group of an ask. Empty where there are no flavors.
AccountKey = tuple[str, str]  # An account's path and holder.


class Shortage(NamedTuple):
    """What waiting work is short of: quota in some accounts, or else room on some nodes."""

    resources: frozenset[str]
    accounts: frozenset[AccountKey] = frozenset()
    nodes: frozenset[NodeFilter] = frozenset()


@dataclass(slots=True)
class ReservationPlan:
    """The first moment at which an ask fits as running work ends, and how things will stand then."""

    shortage: Shortage
    at: float
    basis: Basis = Basis.LIMITS
    review_at: float = NEVER  # When work that the plan counts on could first turn out to be too late.
    gone: set[Key] = field(default_factory=set)
    quota_left: dict[AccountKey, dict[str, Amount]] = field(
        default_factory=dict
    )  # What is left once the ask has started.
    avoid: frozenset[str] = frozenset()  # The nodes that bookings keep from the ask at that time.
    freed: dict[str, list[Resources]] = field(default_factory=dict)  # What comes free on each node by `at`.
    spare_seats: int | None = None  # Seats that the ask leaves free, if counting seats is enough to place it.
    costly: dict[Shape, set[str]] = field(default_factory=dict)  # The nodes where such a pod would take a seat.
    taken: dict[str, Tally] | None = None  # What the ask would take on each node. `counted_on` fills it in.


@dataclass(eq=False, slots=True)
class Reservation:
    holder: Holder
    queue: str
    number: int
    barred: tuple[str, ...] = ()  # Users whose work was let past it on an estimate, and delayed it.
    inherited: tuple[str, ...] = ()  # Users who delayed the reservations that its holder waited behind.
    passers: list[Key] = field(default_factory=list)  # Gangs that were let past it on an estimate.
    plan: ReservationPlan | None = None  # None after a restart, until it is planned again.
    lane: "Lane | None" = None  # Room is kept for the whole lane, because an older ask may become its head.
    choice: Choice = ()

    def bars(self, user: str, *, has_limit: bool) -> bool:
        """Whether the user's work may not pass on an estimate. Inherited bars apply only to work with a limit.

        Work without a limit has no other way to pass, so for such work a bar ends with one reservation.
        """
        return user in self.barred or (has_limit and user in self.inherited)


Line = tuple[str, Shortage]  # A leaf and a shortage. Lanes with the same line compete for one reservation.
_InLine = tuple[tuple[float, ...], int, "Lane"]  # The sort key, a number that breaks ties, and the lane.


class Reservations:
    def __init__(self, agenda: Agenda) -> None:
        self.held: dict[Holder, Reservation] = {}
        self.of_lane: dict[Lane | None, Reservation] = {}
        self.on_nodes: dict[Reservation, None] = {}
        self.in_account: dict[AccountKey, dict[Reservation, None]] = {}
        self.lines: dict[Line, list[_InLine]] = {}  # The lanes that have waited long enough, in order.
        self.just_ended: dict[Reservation, Shortage] = {}  # Those that ended during this decision.
        self._places: dict[Lane, dict[Line, _InLine]] = {}
        self._by_queue: dict[str, dict[Reservation, None]] = {}
        self._agenda, self._last = agenda, 0

    def count_in(self, queue: str) -> int:
        return len(self._by_queue.get(queue, ()))

    def add(self, holder: Holder, queue: str, number: int) -> Reservation:
        self._last = max(number, self._last + 1)
        reservation = self.held[holder] = Reservation(holder, queue, self._last)
        self._by_queue.setdefault(queue, {})[reservation] = None
        self._agenda.note(Change.QUEUE_CHANGED, queue)
        return reservation

    def remove(self, reservation: Reservation) -> None:
        if reservation.plan:
            self.just_ended[reservation] = reservation.plan.shortage
        self.set_plan(reservation, None, None)
        del self.held[reservation.holder]
        discard_under(self._by_queue, reservation.queue, reservation)
        self._agenda.reservations.sleep(reservation.holder)
        self._agenda.note(Change.QUEUE_CHANGED, reservation.queue)

    def bar(self, reservation: Reservation, user: str) -> None:
        if user not in reservation.barred:
            reservation.barred += (user,)
            self._agenda.note(Change.QUEUE_CHANGED, reservation.queue)

    def set_plan(self, reservation: Reservation, lane: "Lane | None", plan: ReservationPlan | None) -> None:
        before = reservation.plan
        if before:
            del self.of_lane[reservation.lane]
            self.on_nodes.pop(reservation, None)
            for account in before.quota_left:
                discard_under(self.in_account, account, reservation)
            self._agenda.note(Change.RESERVATION_CHANGED, reservation.holder)
            if not plan or plan.shortage != before.shortage:
                self._agenda.note(Change.RESERVATION_ENDED)
        reservation.lane, reservation.plan = lane, plan
        if plan:
            self.of_lane[lane] = reservation
            if plan.shortage.nodes:
                self.on_nodes[reservation] = None
            for account in plan.quota_left:
                self.in_account.setdefault(account, {})[reservation] = None

    def stand_in_line(self, lane: "Lane", line: Line, place: tuple[float, ...]) -> None:
        if line in self._places.get(lane, ()):
            return
        entry = place, id(lane), lane
        insort(self.lines.setdefault(line, []), entry)
        self._places.setdefault(lane, {})[line] = entry
        self._agenda.note(Change.LINE_CHANGED, line)

    def would_lead(self, line: Line, place: tuple[float, ...]) -> bool:
        waiting = self.lines.get(line)
        return not waiting or place <= waiting[0][0]

    def first_in(self, line: Line) -> "Lane | None":
        waiting = self.lines.get(line)
        return waiting[0][-1] if waiting else None

    def leave_line(self, lane: "Lane") -> None:
        for line, entry in self._places.pop(lane, {}).items():
            del self.lines[line][bisect_left(self.lines[line], entry)]
            if not self.lines[line]:
                del self.lines[line]
            self._agenda.note(Change.LINE_CHANGED, line)

    def records_of(self, queue: str) -> tuple[ReservationRecord, ...]:
        return tuple(
            ReservationRecord(*each.holder[0], each.holder[1], each.number, each.barred, each.inherited, each.choice)
            for each in self._by_queue.get(queue, ())
        )

    def restore(self, records: Iterable[tuple[str, ReservationRecord]]) -> None:
        for queue, each in sorted(records, key=lambda pair: pair[1].number):
            if (holder := (Key(each.namespace, each.gang), each.pod)) not in self.held:
                restored = self.add(holder, queue, each.number)
                restored.barred, restored.inherited, restored.choice = each.barred, each.inherited, each.flavors
