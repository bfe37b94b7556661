"""One day's usage in memory, laid out in sheets that are sure to fit in an object.

The unit is an *entry*: the figures of one user for one resource. A new entry reserves as many bytes in a sheet as its
figures could ever take, and stays in that sheet. So no figure is dropped later, and none moves between two objects,
which could not be written together.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from muster.core.values.resources import Amount
from muster.reconciler.usage.reports import DAY, OTHERS, Row, Sheet, Submitter

SHEET_BYTES = 1_200_000  # etcd takes objects of 1.5 MiB.
_SHARDS = 16  # Users are spread over this many sheets. When sheet N is full, its users go on in sheet N + 16.
_ROW_BYTES = 100  # The names of the columns, and punctuation.
_FIGURES_BYTES = 150  # Three floats and two integers, at their longest.
_EVERYONE_ELSE = Submitter(OTHERS, OTHERS, OTHERS)


class _Allowance(NamedTuple):
    sheets: int  # How many sheets of a shard may be used.
    namespace_bytes: float  # How much one namespace may have reserved, so that it cannot fill the day for the others.


# Entries that name less get room that those that name more cannot take.
_FOR_A_USER = _Allowance(2, 8_000_000)
_FOR_A_QUEUE = _Allowance(3, 10_000_000)
_FOR_A_RESOURCE = _Allowance(4, float("inf"))


@dataclass(eq=False, slots=True)
class Entry:
    """The columns are those of a `Row`."""

    submitter: Submitter
    resource: str
    sheet: int
    as_of: float
    used: float = 0
    seats: float = 0
    preempted: float = 0
    using: Amount = 0
    holding: Amount = 0

    def count_until(self, moment: float) -> None:
        if moment > self.as_of:
            self.used += self.using * (moment - self.as_of)
            self.seats += self.holding * (moment - self.as_of)
            self.as_of = moment


class DayBook:
    def __init__(self, day: int, stored: Mapping[int, Sheet]) -> None:
        """`stored` has the day's sheets that were written before, by number."""
        self.day, self.start, self.end = day, day * DAY, (day + 1) * DAY
        self.entries: dict[tuple[Submitter, str], Entry] = {}
        self._of_sheet: dict[int, list[Entry]] = defaultdict(list)
        self._of_namespace: dict[str, list[Entry]] = defaultdict(list)
        self._rows: dict[int, set[Submitter]] = defaultdict(set)  # By sheet.
        self._sheet_bytes: Counter[int] = Counter()
        self._namespace_bytes: Counter[str] = Counter()
        for number, sheet in stored.items():
            for row in sheet.rows:
                self._restore(number, sheet.as_of, row)

    def entry(self, submitter: Submitter, resource: str) -> Entry:
        """Returns the entry in which this user's use of the resource is counted, which is the same all day.

        On a day that is full, that entry is shared: first with the other users of the queue and namespace, then with
        everyone, and last with other resources.
        """
        return (
            self._find_or_add(submitter, resource, _FOR_A_USER)
            or self._find_or_add(submitter._replace(user=OTHERS), resource, _FOR_A_QUEUE)
            or self._find_or_add(_EVERYONE_ELSE, resource, _FOR_A_RESOURCE)
            or self.entries.get((_EVERYONE_ELSE, OTHERS))
            or self._add(_EVERYONE_ELSE, OTHERS, _shard_of(_EVERYONE_ELSE))
        )

    def add(self, row: Row) -> None:
        """Adds the figures of a row of a day that is over."""
        for resource in row.used | row.seats | row.preempted:
            entry = self.entry(row.submitter, resource)
            entry.used += row.used.get(resource, 0)
            entry.seats += row.seats.get(resource, 0)
            entry.preempted += row.preempted.get(resource, 0)

    def rows_in(self, number: int) -> int:
        return len(self._rows[number])

    def sheet(self, number: int, now: float) -> Sheet:
        return self._as_sheet(self._of_sheet[number], now)

    def bytes_of(self, namespace: str) -> int:
        """Returns the most that the namespace's rows of this day can take."""
        return self._namespace_bytes[namespace]

    def sheets_of(self, namespace: str, now: float) -> list[Sheet]:
        """Returns the namespace's rows in as few sheets as hold them: at least one, and never fewer than before."""
        return self._packed(self._of_namespace[namespace], now)

    def all_sheets(self, now: float) -> list[Sheet]:
        """Returns all rows in as few sheets as hold them."""
        return self._packed(self.entries.values(), now)

    def _packed(self, entries: Iterable[Entry], now: float) -> list[Sheet]:
        parts: list[list[Entry]] = [[]]
        reserved = 0
        for entry in sorted(entries, key=lambda entry: (entry.submitter, entry.resource)):
            starts_a_row = not parts[-1] or parts[-1][-1].submitter != entry.submitter
            reserved += _bytes_for(entry.submitter, entry.resource, starts_a_row)
            if reserved > SHEET_BYTES:
                parts.append([])
                reserved = _bytes_for(entry.submitter, entry.resource, starts_a_row=True)
            parts[-1].append(entry)
        return [self._as_sheet(part, now) for part in parts]

    def _as_sheet(self, entries: Iterable[Entry], now: float) -> Sheet:
        as_of = min(now, self.end)
        rows: dict[Submitter, Row] = {}
        for entry in entries:
            entry.count_until(as_of)
            if entry.submitter not in rows:
                rows[entry.submitter] = Row(entry.submitter)
            rows[entry.submitter].used[entry.resource] = 0  # Even an empty entry is stored, so that it keeps its place.
            for column in Row.__struct_fields__[1:]:
                if figure := getattr(entry, column):
                    getattr(rows[entry.submitter], column)[entry.resource] = round(figure, 3)
        return Sheet(as_of, list(rows.values()))

    def _restore(self, number: int, as_of: float, row: Row) -> None:
        for resource in row.used | row.seats | row.preempted | row.using | row.holding:
            entry = self.entries.get((row.submitter, resource)) or self._add(row.submitter, resource, number)
            entry.as_of = as_of
            for column in Row.__struct_fields__[1:]:
                setattr(entry, column, getattr(entry, column) + getattr(row, column).get(resource, 0))

    def _find_or_add(self, submitter: Submitter, resource: str, allowance: _Allowance) -> Entry | None:
        """Returns None if there is no such entry, and no room for one."""
        if entry := self.entries.get((submitter, resource)):
            return entry
        if self._namespace_bytes[submitter.namespace] >= allowance.namespace_bytes:
            return None
        for number in range(_shard_of(submitter), allowance.sheets * _SHARDS, _SHARDS):
            if self._sheet_bytes[number] < SHEET_BYTES:  # The last entry may go a few kilobytes over.
                return self._add(submitter, resource, number)
        return None

    def _add(self, submitter: Submitter, resource: str, number: int) -> Entry:
        size = _bytes_for(submitter, resource, starts_a_row=submitter not in self._rows[number])
        self._sheet_bytes[number] += size
        self._namespace_bytes[submitter.namespace] += size
        self._rows[number].add(submitter)
        entry = self.entries[submitter, resource] = Entry(submitter, resource, number, self.start)
        self._of_sheet[number].append(entry)
        self._of_namespace[submitter.namespace].append(entry)
        return entry


def _shard_of(submitter: Submitter) -> int:
    return zlib.crc32("\0".join(submitter).encode()) % _SHARDS


def _bytes_for(submitter: Submitter, resource: str, starts_a_row: bool) -> int:
    """Returns the most that an entry can add to an object. The resource is named in each of the five columns."""
    size = 5 * _stored_length(resource) + _FIGURES_BYTES
    if starts_a_row:
        size += _stored_length(submitter) + _ROW_BYTES
    return size


def _stored_length(value: object) -> int:
    """A sheet is JSON inside a JSON string, in which the API server writes each of < > & as six bytes."""
    text = msgspec.json.encode(msgspec.json.encode(value).decode())
    return len(text) + 5 * sum(map(text.count, (b"<", b">", b"&", b"\xe2\x80")))
