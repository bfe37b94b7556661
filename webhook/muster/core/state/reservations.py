"""Who has a reservation, and in which order. That much is stored. What each one keeps is planned by `turns`."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.core.state.agenda import Agenda, Change
from muster.core.values.model import Key
from muster.core.values.records import ReservationRecord
from muster.core.values.resources import Resources

Holder = tuple[Key, str]  # The gang, and the name of its ask.


class Reservation(NamedTuple):
    queue: str
    number: int


@dataclass(slots=True)
class Kept:
    """The room that reservations keep from someone."""

    nodes: frozenset[str] = frozenset()
    quota: dict[tuple[str, str], Resources] = field(default_factory=dict)  # By an account's path and holder.
    on_nodes: int = 0  # How many reservations keep nodes.


class Reservations:
    def __init__(self, agenda: Agenda) -> None:
        self.held: dict[Holder, Reservation] = {}  # In order.
        self.kept = Kept()  # From every lane that has no reservation.
        self.kept_from: dict[Hashable, Kept] = {}  # From each lane that has one, by those before it.
        self._by_queue: dict[str, dict[Holder, Reservation]] = {}
        self._agenda, self._last = agenda, 0

    def count_in(self, queue: str) -> int:
        return len(self._by_queue.get(queue, ()))

    def add(self, holder: Holder, queue: str, number: int = 0) -> None:
        self._last = max(number, self._last + 1)
        reservation = self.held[holder] = Reservation(queue, self._last)
        self._by_queue.setdefault(queue, {})[holder] = reservation
        self._agenda.note(Change.QUEUE_CHANGED, queue)

    def remove(self, holder: Holder) -> None:
        queue = self.held.pop(holder).queue
        del self._by_queue[queue][holder]
        if not self._by_queue[queue]:
            del self._by_queue[queue]
        self._agenda.note(Change.QUEUE_CHANGED, queue)

    def set_kept(self, kept: Kept, kept_from: dict[Hashable, Kept]) -> None:
        if (kept, kept_from) != (self.kept, self.kept_from):
            self.kept, self.kept_from = kept, kept_from
            self._agenda.note(Change.RESERVATION_CHANGED)

    def records_of(self, queue: str) -> tuple[ReservationRecord, ...]:
        found = self._by_queue.get(queue, {})
        return tuple([ReservationRecord(*key, pod, each.number) for (key, pod), each in found.items()])

    def restore(self, records: Iterable[tuple[str, ReservationRecord]]) -> None:
        for queue, each in sorted(records, key=lambda pair: pair[1].number):
            if (holder := (Key(each.namespace, each.gang), each.pod)) not in self.held:
                self.add(holder, queue, each.number)
