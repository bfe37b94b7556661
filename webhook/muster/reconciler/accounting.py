"""Keeps the UsageReports: the cluster's, and each namespace's copy of its own usage and queues."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from muster import metrics, names
from muster.core.quota.placement import Unplaced
from muster.core.values.actions import Decision, SaveQueue
from muster.core.values.queues import ROOT, lineage
from muster.kube.client import MERGE, Api, ApiError, path
from muster.reconciler import records, usage_records
from muster.reconciler.meter import Meter, Page
from muster.reconciler.read.facts import Facts
from muster.reconciler.usage_records import COPY, DAY, DAY_LABEL, DAYS_KEPT, OTHERS, Row, Sheet, Who
from muster.reconciler.write.ordering import Outbox

log = logging.getLogger(__name__)

_TICK, _SETTLE_EVERY = 1.0, 600.0
_REST, _REST_PER_ROW = 3.0, 0.1  # Between two writes of one record.
_COPIES_A_TICK, _ROWS_A_COPY, _QUEUES_A_COPY = 2, 50, 100


class Accounting:
    def __init__(self, api: Api, facts: Facts, outbox: Outbox) -> None:
        self._api, self._facts, self._outbox = api, facts, outbox
        self._meter, self._changed = Meter(), asyncio.Event()
        self._rests_until: dict[object, float] = {}
        self._shown_in: dict[str, set[str]] = defaultdict(set)  # The namespaces whose copy has each queue.
        self._stale_queues: set[str] = set()

    async def load(self) -> dict[Page, Sheet]:
        today, stored = int(time.time() // DAY), dict[Page, Sheet]()
        try:
            for found in await usage_records.of_days(self._api, range(today - 1, today + 1)):
                shard = int(found["metadata"]["name"].rpartition(".")[2])
                stored |= {(day, shard): sheet for day, sheet in usage_records.sheets_in(found)}
        except (ApiError, ValueError, msgspec.DecodeError) as error:
            log.error("the UsageReports cannot be read, so today's usage may start afresh: %s", error)
        return stored

    def start(self, stored: dict[Page, Sheet], last_led: float) -> None:
        """Between `recover` and the first decision."""
        self._meter.recover(stored, self._facts.core.charges(), self._facts.pods.take_ended(), last_led, time.time())

    def take(self, decision: Decision, now: float) -> None:
        for (owner, amounts, is_seat), times in decision.charges.items():
            if times:
                self._meter.note(owner, amounts, times, now, is_seat=is_seat)
        for charge in decision.preempted:
            self._meter.preempted(charge, now)
        self._stale_queues.update(each.path for each in decision.actions if isinstance(each, SaveQueue))
        if self._stale_queues or self._meter.changed or self._facts.newly_opted_in:
            self._changed.set()

    def renew_copies(self) -> None:
        self._facts.newly_opted_in.update(self._facts.opted_in)

    async def run(self) -> None:
        settles_at, today = 0.0, 0
        while True:
            self._changed.clear()
            if (now := time.time()) >= settles_at:
                self._meter.settle(now)
                self._rests_until = {key: until for key, until in self._rests_until.items() if until > now}
                settles_at = min(now + _SETTLE_EVERY, (now // DAY + 1) * DAY)
            if today != (today := int(now // DAY)):
                self._outbox.insist("old usage", "", partial(self._drop_old, today))
            self._queue_writes(now)
            await asyncio.sleep(_TICK)
            with suppress(TimeoutError):
                if not (self._meter.changed or self._meter.changed_namespaces):
                    await asyncio.wait_for(self._changed.wait(), settles_at - time.time())

    def _queue_writes(self, now: float) -> None:
        meter, today = self._meter, int(now // DAY)
        stale = self._facts.newly_opted_in.union(*(self._shown_in.pop(each, ()) for each in self._stale_queues))
        meter.changed_namespaces.update(((today, namespace), None) for namespace in stale)
        self._stale_queues, self._facts.newly_opted_in = set(), set()
        for page in [page for page in meter.changed if now >= self._rests_until.get(page, 0)]:
            del meter.changed[page]
            self._rests_until[page] = now + _REST + _REST_PER_ROW * meter.size(page)
            self._outbox.insist("usage", page, partial(self._write, page))
        rested = (key for key in meter.changed_namespaces if now >= self._rests_until.get(key, 0))
        for key in list(islice(rested, _COPIES_A_TICK)):
            del meter.changed_namespaces[key]
            if key[1] in self._facts.opted_in:
                self._rests_until[key] = now + _REST
                self._outbox.insist("usage copy", key, partial(self._write_copy, *key), namespace=key[1])

    async def _write(self, page: Page) -> None:
        body = usage_records.report(page[0], self._meter.sheet(page, time.time()))
        body["metadata"] = {"labels": {DAY_LABEL: usage_records.day_name(page[0])}}
        await self._api.apply(usage_records.shard_url(*page), body)

    async def _write_copy(self, day: int, namespace: str) -> None:
        """A merge patch leaves the earlier days as they are."""
        sheet = self._meter.namespace_sheet(day, namespace, time.time())
        queues = [records.queue_object(metrics.QUEUES.records[each]) for each in self._queues_of(namespace, sheet)]
        for each in queues:  # These name other namespaces and users.
            each["status"] = {k: v for k, v in each["status"].items() if k not in ("reservations", "pastUsage")}
            each["spec"].pop("drainsUnder", None)
        body = usage_records.report(day, _shortened(sheet), queues=msgspec.json.encode(queues).decode())
        old = {usage_records.day_name(each): None for each in range(day - 2 * DAYS_KEPT, day - DAYS_KEPT)}
        patch = {"status": body["status"] | {"days": old | body["status"]["days"]}}
        if not await self._api.unless({404}, "PATCH", path("usagereports", namespace, COPY), patch, content_type=MERGE):
            await self._api.ensure(path("usagereports", namespace), body | {"metadata": {"name": COPY}})

    def _queues_of(self, namespace: str, sheet: Sheet) -> list[str]:
        """Those that it uses, waits in, is named by or would get by default. Any new work changes the root."""
        directory = self._facts.directory
        leaves = {row.who.queue for row in sheet.rows} | self._facts.core.queues_of(namespace)
        leaves |= {spec.path for spec in directory.tree.queues.values() if spec.properties.serves(namespace)}
        with suppress(Unplaced):
            leaves.add(directory.place(namespace, "", "", ()).queue)
        paths = sorted({step for leaf in (ROOT, *leaves) for step in lineage(leaf)})[:_QUEUES_A_COPY]
        for each in paths:
            self._shown_in[each].add(namespace)
        return [each for each in paths if each in metrics.QUEUES.records]

    async def _drop_old(self, today: int) -> None:
        kept = ",".join(map(usage_records.day_name, range(today - DAYS_KEPT, today + 2)))
        url = path("usagereports", names.SYSTEM_NAMESPACE)
        for each in (await self._api.get(url, labelSelector=f"{DAY_LABEL},{DAY_LABEL} notin ({kept})"))["items"]:
            await self._api.delete(path("usagereports", names.SYSTEM_NAMESPACE, each["metadata"]["name"]))


def _shortened(sheet: Sheet) -> Sheet:
    if len(sheet.rows) <= _ROWS_A_COPY:
        return sheet
    rows = sorted(sheet.rows, key=lambda row: -row.used.get("cpu", 0))
    rest = rows[_ROWS_A_COPY:]
    columns = (_sum(getattr(row, column) for row in rest) for column in Row.__struct_fields__[1:])
    return Sheet(sheet.as_of, [*rows[:_ROWS_A_COPY], Row(Who(OTHERS, rest[0].who.namespace, OTHERS), *columns)])


def _sum(parts: Iterable[dict[str, int]]) -> dict[str, Any]:
    summed = Counter[str]()
    for part in parts:
        summed.update(part)
    return dict(summed)
