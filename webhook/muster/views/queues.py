"""The queue tree, from the cluster's records or, for a member, from the copy in their namespace."""

from typing import Any

import msgspec

from muster.core.values.queues import lineage
from muster.core.values.resources import parse_quota
from muster.dialects.queue_file.reader import suggestion
from muster.kube.client import Api, Json, path
from muster.kube.watch import Mirror
from muster.reconciler.usage.reports import COPY
from muster.views.lookup import CannotDo
from muster.views.records import Changed, Record, queues_of
from muster.views.rights import unless_forbidden


class Queues:
    def __init__(self, api: Api, namespace: str, changed: Changed = lambda *_: None) -> None:
        """With a namespace, `all` returns only the queues that matter to that namespace."""
        self.namespace = namespace
        self.is_copy = False  # The namespace's copy lags by a few seconds, and has no reservations.
        self.watches: list[Mirror[Any]] = []
        self._records = Mirror(api, path("queueusages"), Record, changed)
        self._home = namespace or api.namespace
        self._copy = Mirror(api, path("usagereports", self._home), Record, changed, only=f"metadata.name={COPY}")

    async def read(self) -> None:
        with unless_forbidden():
            await self._records.list()
            self.watches.append(self._records)
        if not self.watches:
            self.is_copy, self.namespace = True, self._home
        if self.namespace:
            await self._copy.list()
            self.watches.append(self._copy)

    def all(self) -> list[Json]:
        """Returns the queues, with parents before their children."""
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
    """Returns each queue whose path ends in that name, with its ancestors and descendants."""
    paths = [each["path"] for each in queues]
    if not (found := {each for each in paths if f".{each}".lower().endswith(f".{name}".lower())}):
        known = paths if "." in name else [each.rpartition(".")[2] for each in paths]
        raise CannotDo(f"there is no queue {name}{suggestion(name, known)}")
    above = {step for each in found for step in lineage(each)}
    return [each for each in queues if each["path"] in above or not found.isdisjoint(lineage(each["path"]))]


def flags(queue: Json) -> list[str]:
    used, limits = queue["used"], queue["max"]
    applies = {
        "over its max": any(parse_quota(n, used[n]) > parse_quota(n, limits[n]) for n in limits if n in used),
        "over maxapplications": 0 < queue["maxApplications"] < queue["applications"],
        "budget spent": any(not each["leftHours"] for each in queue.get("budgets", ())),
        "paused": queue.get("paused"),
        "draining": queue["draining"],
    }
    return [flag for flag, is_so in applies.items() if is_so]
