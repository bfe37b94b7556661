"""The leader's bookkeeping: gives each decision to the meter, and decides when the reports are read and written."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice

import msgspec

from muster import metrics
from muster.core.values.actions import Decision, SaveQueue
from muster.core.values.queues import Tree
from muster.core.values.records import QueueRecord
from muster.kube.client import Api, ApiError
from muster.reconciler.read.facts import Facts
from muster.reconciler.usage import budgets, months, reports
from muster.reconciler.usage.copies import Copies
from muster.reconciler.usage.meter import Meter, StoredDays
from muster.reconciler.usage.reports import DAY, DAYS_KEPT, Sheet, day_name, day_of
from muster.reconciler.write.ordering import Outbox, Write, refusal_of

log = logging.getLogger(__name__)

_TICK = 1.0
_RENEW_EVERY = 600.0  # Sheets with running work are written this often even if nothing changes.
_PAUSE, _PAUSE_PER_ROW = 3.0, 0.1  # Between two writes of one report.
_COPIES_A_TICK = 2
_LAST_WRITES_TAKE = 5.0  # At most. A leader that stops renewing its Lease may write for eight seconds more.
_LAST_WRITES_AT_ONCE = 16
_AGAIN_AFTER = 60.0  # For budgets and months whose reports could not be read or written.

_Part = tuple[int, int | str]  # A day, and the number of a sheet or the name of a namespace.


class Accounting:
    def __init__(self, api: Api, facts: Facts, outbox: Outbox, is_leading: Callable[[], bool]) -> None:
        self._api, self._facts, self._outbox, self._is_leading = api, facts, outbox, is_leading
        self._meter = Meter()
        self._queues: dict[str, QueueRecord] = {}  # The latest record of each queue, by path.
        self._changed_queues: set[str] = set()
        self._copies = Copies(api, facts, self._queues)
        # Copies, by day and namespace, that show a queue that has changed, or that may lag behind their sheets.
        self._stale_copies: dict[tuple[int, str], None] = {}
        self._has_work = asyncio.Event()
        self._paused_until: dict[_Part, float] = {}
        self._unwritten: dict[_Part, float] = {}  # Given to the outbox at that time, and not written since.
        self._counted_tree: Tree | None = None
        self._counted_budgets: set[budgets.QueueBudget] = set()
        self._counts_again_at = 0.0

    async def load(self) -> StoredDays:
        """Returns each day from the one before the latest report until today."""
        today = day_of(time.time())
        stored = {today: await self._load_day(today)}
        for day in range(today - 1, today - DAYS_KEPT - 1, -1):
            stored[day] = await self._load_day(day)
            if stored[day + 1]:
                break
        return stored

    def start(self, stored: StoredDays, queues: Iterable[QueueRecord], last_led: float) -> None:
        """Takes over the counts. Call this after the core has recovered, and before its first decision."""
        self._queues.update((record.path, record) for record in queues)
        self._meter.recover(stored, self._facts.core.charges(), self._facts.pods.ended.take(), last_led, time.time())
        for book in self._meter.books.values():
            self._stale_copies.update(((book.day, submitter.namespace), None) for submitter, _ in book.entries)

    def take(self, decision: Decision, now: float) -> None:
        for (owner, amounts, is_seat), times in decision.charges.items():
            if times:
                self._meter.note(owner, amounts, times, now, is_seat=is_seat)
        for victim in decision.preempted:
            self._meter.note_preempted(victim, now)
        for action in decision.actions:
            if isinstance(action, SaveQueue):
                self._changed_queues.add(action.path)
                if action.record:
                    self._queues[action.path] = action.record
                else:
                    self._queues.pop(action.path, None)
        if self._changed_queues or self._meter.changed_sheets or self._facts.newly_opted_in:
            self._has_work.set()

    def has_new_budgets(self) -> bool:
        """Whether the queue file has a budget of which this leader has not yet summed the period so far."""
        tree = self._facts.directory.tree
        if tree is self._counted_tree or time.time() < self._counts_again_at:
            return False
        wanted = budgets.budgets_in(tree)
        self._counted_budgets &= wanted
        if self._counted_budgets == wanted:
            self._counted_tree = tree
        return self._counted_budgets != wanted

    async def count_new_budgets(self) -> None:
        """Call this if `has_new_budgets`. While the reports cannot be read, the core goes by its own count."""
        tree = self._facts.directory.tree
        new = budgets.budgets_in(tree) - self._counted_budgets
        try:
            spent = await budgets.spent_so_far(new, self._meter, self._load_day)
        except ApiError as error:
            log.warning("the usage reports could not be read for the budgets, and will be tried again: %s", error)
            self._counts_again_at = time.time() + _AGAIN_AFTER
            asyncio.get_running_loop().call_later(_AGAIN_AFTER + _TICK, self._facts.changed.set)
            return
        if tree is self._facts.directory.tree:  # Or else the core may not have these budgets any more.
            self._counted_budgets |= new
            for fact in spent:
                self._facts.core.observe(fact)

    async def keep_months(self) -> None:
        """At the start and after each midnight, adds the oldest days to their months, and deletes the oldest months."""
        while True:
            today = day_of(time.time())
            first_kept = today - DAYS_KEPT
            if first_kept - 1 in self._days_being_changed():  # By a preemption just before midnight.
                first_kept -= 1
            await self._sum_up_months(first_kept, today)
            await asyncio.sleep((today + 1) * DAY - time.time())

    async def _sum_up_months(self, first_kept: int, today: int) -> None:
        """Tries again what is refused, until the day ends. One namespace's refusal does not hold up the others."""
        namespaces = set(self._facts.opted_in)

        async def find_namespaces() -> None:
            namespaces.update(await months.namespaces_with_old_days(self._api, first_kept, today))

        await refusal_of(find_namespaces)  # If that is refused, then those that have opted out wait a day.
        steps: list[Write] = [
            partial(months.Months(self._api, each).sum_up, first_kept, today) for each in (None, *sorted(namespaces))
        ]
        steps.append(partial(months.delete_old_months, self._api, today))
        while steps and day_of(time.time()) == today:
            refused = []
            for step in steps:
                if message := await refusal_of(step):
                    log.warning("usage could not be summed by month, and will be tried again: %s", message)
                    refused.append(step)
            if steps := refused:
                await asyncio.sleep(_AGAIN_AFTER)

    def _days_being_changed(self) -> set[int]:
        return {*self._meter.days_to_open(), *(day for day, _ in (*self._changed_parts(), *self._unwritten))}

    def _changed_parts(self) -> list[_Part]:
        return [*self._meter.changed_sheets, *self._meter.changed_namespaces, *self._stale_copies]

    def renew_copies(self) -> None:
        self._facts.newly_opted_in.update(self._facts.opted_in)

    async def run(self) -> None:
        """Keeps the reports written. When it is cancelled it writes what is left, for the next leader."""
        with metrics.QUEUES.reading(self._queues):
            try:
                await self._keep_writing()
            finally:
                if self._is_leading():
                    await self._write_the_rest()

    async def _keep_writing(self) -> None:
        renews_at, today = 0.0, 0
        while True:
            self._has_work.clear()
            now = time.time()
            if now >= renews_at or day_of(now) != today:
                self._meter.mark_busy_sheets(now)
                self._meter.close_days({day for day, _ in (*self._unwritten, *self._stale_copies)})
                self._paused_until = {part: until for part, until in self._paused_until.items() if until > now}
                renews_at = min(now + _RENEW_EVERY, (day_of(now) + 1) * DAY)
            if day_of(now) != today:
                today = day_of(now)
                self.renew_copies()  # A copy shows the queues that were used today.
            self._queue_writes(now)
            await self._open_earlier_days()
            await asyncio.sleep(_TICK)
            if not (self._changed_parts() or self._meter.days_to_open()):
                with suppress(TimeoutError):
                    async with asyncio.timeout(renews_at - time.time()):
                        await self._has_work.wait()

    def _queue_writes(self, now: float) -> None:
        meter, today = self._meter, max(self._meter.books)
        stale = self._facts.newly_opted_in | self._copies.take_namespaces_showing(self._changed_queues)
        self._stale_copies.update(((today, namespace), None) for namespace in stale)
        self._changed_queues, self._facts.newly_opted_in = set(), set()
        for day, number in list(meter.changed_sheets):
            if now >= self._paused_until.get((day, number), 0):
                del meter.changed_sheets[day, number]
                self._queue_write((day, number), now, _PAUSE + _PAUSE_PER_ROW * meter.books[day].rows_in(number))
        # Any work makes every copy stale, so copies with new usage do not stand in the same line as those.
        own, others = self._next_in(meter.changed_namespaces, now), self._next_in(self._stale_copies, now)
        for copy in list(dict.fromkeys([*own[:1], *others[:1], *own, *others]))[:_COPIES_A_TICK]:
            meter.changed_namespaces.pop(copy, None)
            self._stale_copies.pop(copy, None)
            self._queue_write(copy, now, _PAUSE)

    def _next_in(self, line: dict[tuple[int, str], None], now: float) -> list[tuple[int, str]]:
        """Returns the first copies that may be written now. Namespaces that have opted out leave the line."""
        for day, namespace in list(line):
            if namespace not in self._facts.opted_in:
                del line[day, namespace]
        return list(islice((copy for copy in line if now >= self._paused_until.get(copy, 0)), _COPIES_A_TICK))

    def _queue_write(self, part: _Part, now: float, pause: float) -> None:
        self._unwritten[part], self._paused_until[part] = now, now + pause
        if isinstance(part[1], str):
            self._outbox.insist("usage copy", part, partial(self._write, part), namespace=part[1])
        else:
            self._outbox.insist("usage", part, partial(self._write, part))

    async def _write(self, part: _Part) -> None:
        if (queued_at := self._unwritten.get(part)) is None:  # A later write has overtaken this second try.
            return
        day, which = part
        book = self._meter.books[day]
        if isinstance(which, int):
            await self._api.apply(reports.sheet_url(day, which), reports.report(day, book.sheet(which, time.time())))
        elif which in self._facts.opted_in:
            await self._copies.write(book, which)
        if self._unwritten.get(part) == queued_at:
            del self._unwritten[part]

    async def _write_the_rest(self) -> None:
        """Writes what has changed. The cluster's sheets go first, since the next leader can make copies from them."""
        meter, slots = self._meter, asyncio.Semaphore(_LAST_WRITES_AT_ONCE)

        async def write(part: _Part) -> None:
            async with slots:
                if message := await refusal_of(partial(self._write, part)):
                    log.warning("the last write of a usage report was refused: %s", message)

        try:
            async with asyncio.timeout(_LAST_WRITES_TAKE):
                await self._open_earlier_days()
                meter.mark_busy_sheets(time.time())
                self._unwritten.update(dict.fromkeys(self._changed_parts(), time.time()))
                await asyncio.gather(*map(write, sorted(self._unwritten, key=lambda part: isinstance(part[1], str))))
        except TimeoutError:
            log.warning("%d usage reports were not written in time; the next leader fills in", len(self._unwritten))

    async def _open_earlier_days(self) -> None:
        for day in self._meter.days_to_open():
            try:
                self._meter.open_day(day, await self._load_day(day), time.time())
            except ApiError as error:
                log.warning("the usage of %s could not be read, and will be tried again: %s", day_name(day), error)
                return

    async def _load_day(self, day: int) -> dict[int, Sheet]:
        """Returns the day's sheets by number. A refusal is raised, since to go on without them would overwrite them."""
        try:
            found = await reports.of_days(self._api, range(day, day + 1))
        except ApiError as error:
            if error.status != 404:  # Without the CRD there are no reports.
                raise
            return {}
        sheets = {}
        for each in found:
            try:
                sheets[reports.sheet_number(each)] = dict(reports.sheets_in(each))[day]
            except (KeyError, ValueError, msgspec.DecodeError) as error:
                log.error("the usage report %r cannot be read, and is ignored: %r", each["metadata"]["name"], error)
        return sheets
