"""The bookings that are not over: when each is next open, and which nodes it has."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from muster.core.room.ledger import Ledger
from muster.core.state.agenda import Agenda
from muster.core.values.bookings import Booking, BookingRecord, Window
from muster.core.values.queues import lineage
from muster.core.values.records import QueueRecord
from muster.core.values.resources import FrozenMap
from muster.core.values.timing import NEVER

_PICKS_STORED = 5000  # Keeps the root's record small. After a restart, later bookings get their nodes anew.
_UNIONS_REMEMBERED = 256


class Stay(NamedTuple):
    """How long a piece of work would have its nodes."""

    queue: str
    length: float  # With zero, only a booking that is open is in its way.
    is_limit: bool = True  # Otherwise `length` is an estimate.
    is_opportunistic: bool = False


class Calendar:
    def __init__(self, ledger: Ledger, agenda: Agenda) -> None:
        self.bookings: dict[str, Booking] = {}
        self.windows: list[Window] = []  # The current or next occurrence of each booking, soonest first.
        self.nodes: dict[str, frozenset[str]] = {}  # By booking.
        self.picked_for: dict[str, Booking] = {}  # The bookings as they were when `nodes` was set.
        self.records: tuple[BookingRecord, ...] = ()
        self.source: tuple[Booking, ...] = ()  # The queue file's bookings, as they were last read.
        self.as_of = 0.0
        self._ledger, self._agenda = ledger, agenda
        self._matching: dict[FrozenMap[str], frozenset[str]] = {}  # The nodes of each selector.
        self._changed_nodes: set[str] = set()
        self._unions: dict[tuple[str, ...], frozenset[str]] = {}
        self._barring: dict[tuple[str, bool], list[Window]] = {}  # By queue, and whether the work is opportunistic.
        self._barring_for: object = None  # The `Accounts` whose fences that rests on.

    def restore(self, records: Iterable[QueueRecord]) -> None:
        self.nodes = {each.name: frozenset(each.picked) for record in records for each in record.bookings}

    def note_node(self, name: str) -> None:
        if self.windows:
            self._changed_nodes.add(name)
            self._agenda.calendar.due[None] = None

    def advance(self, now: float) -> None:
        """Reads the queue file's bookings, moves each on to its next occurrence, and finds their selectors' nodes."""
        self.source, self.as_of = self._ledger.accounts.tree.bookings, now
        self.windows = sorted(filter(None, (booking.window_after(now) for booking in self.source)))
        by_name = {booking.name: booking for booking in self.source}
        self.bookings = {window.name: by_name[window.name] for window in self.windows}
        selectors = dict.fromkeys(booking.selector for booking in self.bookings.values())
        self._matching = {selector: self._match(selector) for selector in selectors}
        self._changed_nodes.clear()

    def _match(self, selector: FrozenMap[str]) -> frozenset[str]:
        known = self._matching.get(selector)
        names = self._ledger.rooms.keys() if known is None else self._changed_nodes
        found = {name for name in names if (n := self._ledger.node(name)) and selector.items() <= n.labels.items()}
        if known is None:
            return frozenset(found)
        return known if found == names & known else known.difference(names).union(found)

    def matching(self, booking: Booking) -> frozenset[str]:
        return self._matching[booking.selector]

    def set_nodes(self, nodes: dict[str, frozenset[str]]) -> None:
        self.nodes, self._unions, self._barring = nodes, {}, {}
        self.picked_for = self.bookings
        records, room = [], _PICKS_STORED
        for start, end, name in self.windows:
            booking, picked = self.bookings[name], tuple[str, ...]()
            if booking.nodes and len(nodes[name]) <= room:
                picked, room = tuple(sorted(nodes[name])), room - len(nodes[name])
            records.append(BookingRecord(name, start, end, booking.queue, booking.nodes, len(nodes[name]), picked))
        self.records = tuple(records)

    def next_change(self, now: float) -> float:
        return min((window.start if window.start > now else window.end for window in self.windows), default=NEVER)

    def in_the_way(self, stay: Stay, start: float) -> list[Window]:
        """Returns the bookings for others that a stay from that moment would overlap."""
        found = []
        for soonest in self.windows:
            if soonest.start > start + stay.length:
                break
            booking, length = self.bookings[soonest.name], stay.length
            if booking.every and not stay.is_limit:  # An estimate alone must not keep work waiting for ever.
                length = min(length, (booking.every - booking.duration) / 2)
            window = booking.window_after(start)
            if window and (window.start <= start or window.start < start + length) and self.bars(booking, stay):
                found.append(window)
        return sorted(found)

    def bars(self, booking: Booking, stay: Stay) -> bool:
        """Whether the booking keeps the work off. Opportunistic work may use the nodes of a queue it yields to."""
        if not self.nodes[booking.name] or booking.is_for(stay.queue):
            return False
        if not (stay.is_opportunistic and booking.queue):
            return True
        fence = self._ledger.accounts.queue(booking.queue).fence
        return fence.path not in lineage(stay.queue)

    def open_for(self, queue: str, now: float) -> Iterator[Window]:
        """Yields the bookings that are open, and that are for that queue."""
        for window in self.windows:
            if window.start > now:
                break
            if self.bookings[window.name].is_for(queue):
                yield window

    def nodes_of(self, windows: Iterable[Window]) -> frozenset[str]:
        names = tuple(window.name for window in windows)
        if names not in self._unions:
            if len(self._unions) >= _UNIONS_REMEMBERED:
                self._unions.clear()
            self._unions[names] = frozenset().union(*{self.nodes[name] for name in names})
        return self._unions[names]

    def first_for_others(self, nodes: Collection[str], queue: str, *, is_opportunistic: bool) -> Window | None:
        """Returns the first booking, however late, that needs one of the nodes and keeps such work off."""
        key, accounts = (queue, is_opportunistic), self._ledger.accounts
        if self._barring_for is not accounts or len(self._barring) > 2 * len(accounts.queues):  # Queues come and go.
            self._barring_for, self._barring = accounts, {}
        if key not in self._barring:
            stay = Stay(queue, 0, is_opportunistic=is_opportunistic)
            self._barring[key] = [window for window in self.windows if self.bars(self.bookings[window.name], stay)]
        for window in self._barring[key]:
            if not self.nodes[window.name].isdisjoint(nodes):
                return window
        return None
