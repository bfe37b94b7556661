"""Writes each namespace's copy of its own usage and queues, for users who may not read the cluster's records."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import msgspec

from muster import names
from muster.core.quota.placement import Unplaced
from muster.core.values.queues import ROOT, lineage
from muster.core.values.records import QueueRecord
from muster.kube.client import MERGE, Api, Json, path
from muster.reconciler import records
from muster.reconciler.read.facts import Facts
from muster.reconciler.usage import reports
from muster.reconciler.usage.day_book import DayBook
from muster.reconciler.usage.reports import COPIED_DAY_LABEL, COPY, day_name, day_of

# With all the days that are kept, these two stay below the size of an object.
_BYTES_A_DAY = 20_000
_BYTES_OF_QUEUES = 400_000


class Copies:
    def __init__(self, api: Api, facts: Facts, queues: Mapping[str, QueueRecord]) -> None:
        self._api, self._facts, self._queues = api, facts, queues
        self._shown_in: dict[str, set[str]] = defaultdict(set)  # The namespaces whose copy has each queue.

    def take_namespaces_showing(self, queues: Iterable[str]) -> set[str]:
        """Returns the namespaces whose copy has one of the queues. Each is returned once, until it is written again."""
        return {namespace for queue in queues for namespace in self._shown_in.pop(queue, ())}

    async def write(self, book: DayBook, namespace: str) -> None:
        """Writes one day. A merge patch leaves the other days as they are, and deletes those that it sets to null."""
        now, name = time.time(), day_name(book.day)
        sheets = book.sheets_of(namespace, now)
        days: dict[str, str | None] = {}
        if book.bytes_of(namespace) <= _BYTES_A_DAY:
            days[name] = reports.encoded(sheets[0])
        else:
            days[name] = None
            for number, sheet in enumerate(sheets):
                url = path("usagereports", namespace, f"{COPY}-{name}.{number}")
                await self._api.apply(url, reports.report(book.day, sheet, COPIED_DAY_LABEL))
        status: Json = {"days": days}
        if book.day == day_of(now):
            used = {row.submitter.queue for sheet in sheets for row in sheet.rows}
            status["queues"] = self._encoded_queues(namespace, used)
        url = path("usagereports", namespace, COPY)
        if not await self._api.unless({404}, "PATCH", url, {"status": status}, content_type=MERGE):
            status["days"] = {day: text for day, text in days.items() if text}
            body = {"apiVersion": names.API_VERSION, "kind": "UsageReport", "metadata": {"name": COPY}}
            await self._api.ensure(path("usagereports", namespace), body | {"status": status})

    def _encoded_queues(self, namespace: str, used: set[str]) -> str:
        """Returns a JSON list of as many of the namespace's queues as fit."""
        shown: dict[str, bytes] = {}
        size = 0
        for queue in self._queues_of(namespace, used):
            self._shown_in[queue].add(namespace)
            if queue in self._queues:
                text = msgspec.json.encode(_without_other_tenants(self._queues[queue]))
                size += len(text) + text.count(b'"')  # Each quote is escaped in the object.
                if size > _BYTES_OF_QUEUES:
                    break
                shown[queue] = text
        return f"[{','.join(shown[queue].decode() for queue in sorted(shown))}]"

    def _queues_of(self, namespace: str, used: set[str]) -> list[str]:
        """Returns the queues that the namespace uses or waits in, and then those that it would or may get.

        Each comes after its ancestors. The root is always there, so any new work has the copy written again.
        """
        directory = self._facts.directory
        leaves = [ROOT, *sorted(used | self._facts.core.queues_of(namespace))]
        with suppress(Unplaced):
            leaves.append(directory.place(namespace, "", "", ()).queue)
        leaves += [spec.path for spec in directory.tree.queues.values() if spec.properties.serves(namespace)]
        return list(dict.fromkeys(step for leaf in leaves for step in sorted(lineage(leaf), key=len)))


def _without_other_tenants(record: QueueRecord) -> Json:
    """Returns the queue's object without the fields that name other namespaces, users and queues."""
    found = records.queue_object(replace(record, bookings=()))
    found["status"].pop("reservations", None)
    found["status"].pop("pastUsage", None)
    found["status"].pop("runningAtPause", None)
    found["spec"].pop("drainsUnder", None)
    return found
