"""The queue tree, from the cluster's records or, for a member, from the copy in their namespace."""

from typing import Any

import msgspec

from muster.core.values.queues import lineage
from muster.core.values.resources import parse_amount
from muster.dialects.queue_file.reader import suggestion
from muster.kube.client import Api, ApiError, Json, path
from muster.kube.watch import Mirror
from muster.reconciler.usage.reports import COPY
from muster.views.lookup import NotFound
from muster.views.records import Changed, Record, queue_records, queues_of

OVER, PAUSED, DRAINING = "over its max", "paused", "draining"
OVER_APPLICATIONS = "over maxapplications"


class Queues:
    def __init__(self, api: Api, namespace: str, changed: Changed = lambda *_: None) -> None:
        """With a namespace, only the queues that matter to it."""
        self.namespace = namespace
        self.is_copy = False  # It lags by a few seconds, and has no reservations.
        self.watches: list[Mirror[Any]] = []
        self._records = queue_records(api, changed)
        url = path("usagereports", namespace or api.namespace)
        self._copy = Mirror(api, url, Record, changed, only=f"metadata.name={COPY}")
        self._home = namespace or api.namespace

    async def read(self) -> None:
        try:
            await self._records.list()
            self.watches.append(self._records)
        except ApiError as error:
            if error.status != 403:
                raise
            self.is_copy, self.namespace = True, self._home
        if self.namespace:
            await self._copy.list()
            self.watches.append(self._copy)

    def all(self) -> list[Json]:
        """Parents first."""
        if not self.namespace:
            return queues_of(self._records.everything())
        report = self._copy.get(COPY, self.namespace)
        copied = queues_of(msgspec.json.decode(report.status.get("queues", "[]"), type=list[Record]) if report else ())
        if self.is_copy:
            return copied
        paths = {each["path"] for each in copied}
        return [each for each in queues_of(self._records.everything()) if each["path"] in paths]

    def reservations(self) -> list[Json]:
        return [each for record in self._records.everything() for each in record.status.get("reservations", ())]


def named(queues: list[Json], name: str) -> list[Json]:
    """Each queue whose path ends in that name, with those above and below it."""
    paths = [each["path"] for each in queues]
    if not (found := {each for each in paths if f".{each}".lower().endswith(f".{name}".lower())}):
        known = paths if "." in name else [each.rpartition(".")[2] for each in paths]
        raise NotFound(f"there is no queue {name}{suggestion(name, known)}")
    above = {step for each in found for step in lineage(each)}
    return [each for each in queues if each["path"] in above or not found.isdisjoint(lineage(each["path"]))]


def flags(queue: Json) -> list[str]:
    used = queue["used"]
    applies = {
        OVER: any(parse_amount(n, used[n]) > parse_amount(n, most) for n, most in queue["max"].items() if n in used),
        OVER_APPLICATIONS: 0 < queue["maxApplications"] < queue["applications"],
        PAUSED: queue.get("paused"),
        DRAINING: queue["draining"],
    }
    return [flag for flag, is_so in applies.items() if is_so]
