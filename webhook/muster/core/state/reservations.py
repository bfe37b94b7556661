"""Who has a reservation, in which order, and who is next. What each one keeps is planned by `policy`."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from muster.core.state.agenda import Agenda, Change
from muster.core.values.constraints import NodeFilter, Shape
from muster.core.values.model import Key
from muster.core.values.records import ReservationRecord
from muster.core.values.resources import Resources, Tally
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
    review_at: float = NEVER  # When the first of the ends that it rests on is due.
    gone: set[Key] = field(default_factory=set)
    quota_left: dict[AccountKey, dict[str, int]] = field(default_factory=dict)  # Beside the ask, in the accounts kept.
    freed: dict[str, list[Resources]] = field(default_factory=dict)  # On each node, by then.
    spare_seats: int | None = None  # Beside the ask, if its pods are alike and mind only their own size.
    costly: dict[Shape, set[str]] = field(default_factory=dict)  # The nodes where such a pod would take a seat.
    taken: dict[str, Tally] | None = None  # See `counted_on`.


@dataclass(eq=False, slots=True)
class Reservation:
    holder: Holder
    queue: str
    number: int
    barred: tuple[str, ...] = ()  # Users whose work was let past it on an estimate, and delayed it.
    inherited: tuple[str, ...] = ()  # Those who delayed the reservations that its holder waited behind.
    passers: list[Key] = field(default_factory=list)  # Let past it on an estimate.
    plan: ReservationPlan | None = None  # None after a restart, until it is planned again.
    lane: "Lane | None" = (
        None  # The room is kept for the whole lane, since an older like ask may come to stand in front.
    )
    choice: Choice = ()

    def bars(self, user: str, *, has_limit: bool) -> bool:
        """Work without a limit has no other way to pass, so for it a bar ends with one reservation."""
        return user in self.barred or (has_limit and user in self.inherited)


Line = tuple[str, Shortage]  # Lanes of one leaf that would compete for the same.


class _InLine(NamedTuple):
    place: tuple[float, ...]
    tie_break: int
    lane: "Lane"


class Reservations:
    def __init__(self, agenda: Agenda) -> None:
        self.held: dict[Holder, Reservation] = {}
        self.of_lane: dict[Lane | None, Reservation] = {}
        self.on_nodes: dict[Reservation, None] = {}
        self.in_account: dict[AccountKey, dict[Reservation, None]] = {}
        self.lines: dict[Line, list[_InLine]] = {}  # Lanes that have waited long enough, each behind its place.
        self.just_ended: dict[Reservation, Shortage] = {}  # In this decision.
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
        _discard(self._by_queue, reservation.queue, reservation)
        self._agenda.reservations.sleep(reservation.holder)
        self._agenda.note(Change.QUEUE_CHANGED, reservation.queue)

    def bar(self, reservation: Reservation, user: str) -> None:
        if user not in reservation.barred:
            reservation.barred += (user,)
            self._agenda.note(Change.QUEUE_CHANGED, reservation.queue)

    def set_plan(self, reservation: Reservation, lane: "Lane | None", planned: ReservationPlan | None) -> None:
        before = reservation.plan
        if before:
            del self.of_lane[reservation.lane]
            self.on_nodes.pop(reservation, None)
            for account in before.quota_left:
                _discard(self.in_account, account, reservation)
            self._agenda.note(Change.RESERVATION_CHANGED, reservation.holder)
            if not planned or planned.shortage != before.shortage:
                self._agenda.note(Change.RESERVATION_ENDED)
        reservation.lane, reservation.plan = lane, planned
        if planned:
            self.of_lane[lane] = reservation
            if planned.shortage.nodes:
                self.on_nodes[reservation] = None
            for account in planned.quota_left:
                self.in_account.setdefault(account, {})[reservation] = None

    def stand_in_line(self, lane: "Lane", line: Line, place: tuple[float, ...]) -> None:
        entry = _InLine(place, id(lane), lane)
        insort(self.lines.setdefault(line, []), entry)
        self._places.setdefault(lane, {})[line] = entry
        self._agenda.note(Change.LINE_CHANGED, line)

    def first_in(self, line: Line) -> "Lane | None":
        waiting = self.lines.get(line)
        return waiting[0].lane if waiting else None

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


def _discard(index: dict[Any, dict[Reservation, None]], key: Hashable, reservation: Reservation) -> None:
    del index[key][reservation]
    if not index[key]:
        del index[key]
