"""Turns the core's charges into resource-seconds, day by day. It reads no clock and makes no request."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from muster.core.values.actions import Charge
from muster.core.values.model import Owner
from muster.core.values.resources import Amount, Amounts, Resources
from muster.reconciler.usage.day_book import DayBook, Entry
from muster.reconciler.usage.reports import DAY, DAYS_KEPT, Sheet, Submitter, day_of

StoredDays = Mapping[int, Mapping[int, Sheet]]  # By day, and by the number of the sheet.
_LONGEST_USER = 253
_FIRST_WRITE_WITHIN = 60.0  # A leader writes a new sheet within this many seconds.
EVERY_WRITE_WITHIN = 1800.0  # And any sheet that has changed within this many.


class Meter:
    """Call `recover` first. Whoever writes the reports takes from `changed_sheets` and `changed_namespaces`."""

    def __init__(self) -> None:
        self.books: dict[int, DayBook] = {}  # By day. Earlier days are here only while they are being changed.
        self.changed_sheets: dict[tuple[int, int], None] = {}  # The day, and the number of the sheet.
        self.changed_namespaces: dict[tuple[int, str], None] = {}  # The day, and the namespace.
        self._today = 0
        # What is charged now, by user, resource, and whether to seats.
        self._charged: dict[tuple[Submitter, str, bool], Amount] = defaultdict(int)
        # What preemptions have lost, on days that are not in `books`.
        self._losses: dict[int, Counter[tuple[Submitter, str]]] = defaultdict(Counter)

    def note(self, owner: Owner, amounts: Amounts, times: int, now: float, *, is_seat: bool) -> None:
        """From now on the owner has `times` more pods or seats of that size. A negative number means fewer."""
        self._turn_to(now)
        submitter = _submitter(owner)
        for resource, amount in amounts.items():
            self._charged[submitter, resource, is_seat] += amount * times
            if not self._charged[submitter, resource, is_seat]:
                del self._charged[submitter, resource, is_seat]
            self._change_rate(submitter, resource, amount * times, now, is_seat)

    def note_preempted(self, victim: Charge, now: float) -> None:
        """Marks what the victim has used as lost, on the days on which it used it."""
        self._turn_to(now)
        if victim.since is None:
            return
        submitter = _submitter(victim.owner)
        for day in range(max(day_of(victim.since), self._today - DAYS_KEPT), self._today + 1):
            seconds = min(now, (day + 1) * DAY) - max(victim.since, day * DAY)
            for resource, amount in victim.amounts.items():
                self._losses[day][submitter, resource] += round(amount * max(seconds, 0))
            if day in self.books:
                self._enter_losses(self.books[day], now)

    def used_on(self, day: int, now: float) -> dict[tuple[str, str], float] | None:
        """Returns the day's use by pods and seats, by queue and resource, or None if the day is not in memory."""
        self._turn_to(now)
        if not (book := self.books.get(day)):
            return None
        used: dict[tuple[str, str], float] = defaultdict(float)
        for entry in book.entries.values():
            entry.count_until(min(now, book.end))
            used[entry.submitter.queue, entry.resource] += entry.used + entry.seats
        return used

    def days_to_open(self) -> list[int]:
        """Returns the earlier days that a preemption changes. Give each one's stored sheets to `open_day`."""
        return list(self._losses)

    def open_day(self, day: int, stored: Mapping[int, Sheet], now: float) -> None:
        self.books[day] = DayBook(day, stored)
        for entry in self.books[day].entries.values():
            entry.using = entry.holding = 0
        self._enter_losses(self.books[day], now)

    def mark_busy_sheets(self, now: float) -> None:
        """Marks each sheet with running work as changed, so that it is written with a later time."""
        self._turn_to(now)
        book = self.books[self._today]
        for entry in book.entries.values():
            if entry.using or entry.holding:
                self._mark(book, entry)

    def close_days(self, unwritten: Container[int]) -> None:
        """Frees the memory of the days before yesterday, except those that still have to be written."""
        changed = {day for day, _ in (*self.changed_sheets, *self.changed_namespaces)}
        for day in list(self.books):
            if day < self._today - 1 and day not in changed and day not in unwritten:
                del self.books[day]

    def recover(
        self,
        stored: StoredDays,
        live: Iterable[Charge],
        ended: Iterable[tuple[Charge, float]],
        last_led: float,
        now: float,
    ) -> None:
        """Takes over from the last leader, and counts what has happened since each sheet was written.

        `stored` has every day since the day before the latest report. `live` has the pods and seats that exist now, and
        `ended` the pods whose end is known, with its time. `last_led` is when the last leader renewed its Lease.
        """
        self._today = day_of(now)
        days = range(min(stored, default=self._today), self._today + 1)
        self.books = {day: DayBook(day, stored.get(day, {})) for day in days}
        gap, runs = _Gap(stored, last_led, now), _Runs()
        pods: Counter[tuple[Owner, Resources]] = Counter()
        seats: Counter[tuple[Owner, Resources]] = Counter()
        for charge, times in Counter(live).items():
            if charge.is_seat:
                seats[charge.owner, charge.amounts] += times
            else:
                pods[charge.owner, charge.amounts] += times
                gap.add_runs(runs, charge, now, times)
        for charge, end in ended:
            gap.add_runs(runs, charge, end, 1)
        for book in self.books.values():
            for entry in dict.fromkeys(gap.fill(book, runs, seats)):
                self._mark(book, entry)
        for counts in (pods, seats):
            for (owner, amounts), times in counts.items():
                self.note(owner, amounts, times, now, is_seat=counts is seats)

    def _turn_to(self, now: float) -> None:
        """At each midnight that has passed, ends the day and carries the current charges over to the next."""
        while self._today < day_of(now):
            if book := self.books.get(self._today):
                for entry in (each for each in book.entries.values() if each.using or each.holding):
                    entry.count_until(book.end)
                    entry.using = entry.holding = 0
                    self._mark(book, entry)
            self._today += 1
            self.books[self._today] = DayBook(self._today, {})
            for (submitter, resource, is_seat), amount in self._charged.items():
                self._change_rate(submitter, resource, amount, self._today * DAY, is_seat)

    def _change_rate(self, submitter: Submitter, resource: str, amount: Amount, now: float, is_seat: bool) -> None:
        book = self.books[self._today]
        entry = book.entry(submitter, resource)
        entry.count_until(now)
        if is_seat:
            entry.holding += amount
        else:
            entry.using += amount
        self._mark(book, entry)

    def _enter_losses(self, book: DayBook, now: float) -> None:
        for (submitter, resource), lost in self._losses.pop(book.day, Counter()).items():
            entry = book.entry(submitter, resource)
            entry.count_until(min(now, book.end))
            # A pod's own start is in whole seconds, and it may have grown since, so `lost` can be too much.
            entry.preempted = min(entry.preempted + lost, entry.used)
            self._mark(book, entry)

    def _mark(self, book: DayBook, entry: Entry) -> None:
        self.changed_sheets[book.day, entry.sheet] = None
        self.changed_namespaces[book.day, entry.submitter.namespace] = None


_Runs = Counter[tuple[Owner, Resources, float | None, float]]  # Pods, by owner, size, start and end.


class _Gap:
    """The time between the last leader's writes and now."""

    def __init__(self, stored: StoredDays, last_led: float, now: float) -> None:
        self._stored, self._now = stored, now
        sheets = [sheet for of_day in stored.values() for sheet in of_day.values()]
        times = [sheet.as_of for sheet in sheets]
        self._last_sign_of_life = min(max([last_led, *times]) or now, now)
        # A sheet that was never written can have missed nothing before this.
        self._unwritten_since = max(times) - _FIRST_WRITE_WITHIN if times else (day_of(now) - 1) * DAY
        # Before this, every sheet has all that happened.
        busy_times = [sheet.as_of for sheet in sheets if any(row.using for row in sheet.rows)]
        self._earliest = min([self._unwritten_since - EVERY_WRITE_WITHIN, *busy_times])

    def add_runs(self, runs: _Runs, pod: Charge, end: float, times: int) -> None:
        """Counts like pods together. Most have run since before the gap, and then their own start does not matter."""
        if end > self._earliest:
            start = None if pod.since is None else max(pod.since, self._earliest)
            runs[pod.owner, pod.amounts, start, min(end, self._now)] += times

    def fill(self, book: DayBook, runs: _Runs, seats: Counter[tuple[Owner, Resources]]) -> Iterator[Entry]:
        """Adds the gap's usage to a day as it was stored, and leaves nothing running in it. Yields what it changes."""
        # What the sheets show as running, less the pods that are accounted for below, has vanished in the gap.
        vanished = {entry: entry.using for entry in book.entries.values() if entry.using or entry.holding}
        for (owner, amounts, since, end), times in runs.items():
            if end <= book.start or (since or 0) >= book.end:
                continue
            submitter = _submitter(owner)
            for resource, amount in amounts.items():
                entry = book.entry(submitter, resource)
                written = self._written_until(book, entry)
                start = since
                if start is None:  # muster did not start this pod, and counts it only since it has known of it.
                    start = written if entry.using else self._last_sign_of_life
                if entry in vanished and start <= written < end:
                    vanished[entry] -= amount * times
                if seconds := _seconds_within(book, max(start, written), end):
                    entry.used += amount * times * seconds
                    yield entry
        for entry, amount in vanished.items():
            seconds = _seconds_within(book, entry.as_of, self._last_sign_of_life)
            entry.used += max(amount, 0) * seconds
            entry.seats += entry.holding * seconds
            entry.using = entry.holding = 0
            yield entry
        # Only a leader makes seats, so those that exist now were held throughout the time without one.
        if seconds := _seconds_within(book, self._last_sign_of_life, self._now):
            for (owner, amounts), times in seats.items():
                for resource, amount in amounts.items():
                    entry = book.entry(_submitter(owner), resource)
                    entry.seats += amount * times * seconds
                    yield entry

    def _written_until(self, book: DayBook, entry: Entry) -> float:
        sheet = self._stored.get(book.day, {}).get(entry.sheet)
        return sheet.as_of if sheet else self._unwritten_since


def _seconds_within(book: DayBook, start: float, end: float) -> float:
    return max(min(end, book.end) - max(start, book.start), 0)


def _submitter(owner: Owner) -> Submitter:
    """Returns the owner as reports name it. A long user name is cut, with a checksum to keep two users apart."""
    user = owner.user
    if len(user) > _LONGEST_USER:
        user = f"{user[: _LONGEST_USER - 11]}...{zlib.crc32(user.encode()):08x}"
    return Submitter(owner.queue, owner.namespace, user)
