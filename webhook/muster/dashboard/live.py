"""What the page knows of the cluster, from one set of watches, and the part of it that each viewer gets."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from muster.dashboard.contents import Contents
from muster.dashboard.tenants import Tenants
from muster.dashboard.viewers import Sight
from muster.kube.client import Api, ApiError, Json, path
from muster.kube.watch import Mirror, Watch
from muster.reconciler.usage.reports import COPY
from muster.views.freshness import CHECK_EVERY, Freshness
from muster.views.lookup import check_namespace
from muster.views.preemptions import Event, preemptions_of
from muster.views.queues import Queues
from muster.views.records import Record, queues_of
from muster.views.rights import unless_forbidden
from muster.views.work import Row
from muster.views.work_watch import WorkWatch

# Rows are kept for 10 times what they took to make, since a busy cluster always changes, and never for over 5s.
_CACHE_FACTOR, _LONGEST_CACHE = 10, 5.0


class Live:
    def __init__(self, api: Api, namespace: str, *, is_hosted: bool) -> None:
        self._api, self.namespace, self.is_hosted = api, namespace, is_hosted
        self.hidden: dict[str, str] = {}  # What these credentials may not read, and the role that would show it.
        self._rows: list[Row] = []
        self._rows_in: dict[str, list[Row]] = {}
        self._contents: dict[Sight, Contents] = {}
        self._has_changed, self._made_at, self._cached_until = True, 0.0, 0.0
        self._noticed: float | None = None
        self._tenants = Tenants(api)
        self._copies = Mirror(api, path("usagereports"), Record, self._changed, only=f"metadata.name={COPY}")

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        api = self._api
        self.queues = Queues(api, self.namespace, self._changed)
        await self._read_work()
        url = path("events", self.namespace)
        self._events = Mirror(api, url, Event, self._changed, only="reason=Preempted,source=muster")
        watches = [*self.work.watches]
        with unless_forbidden(self.hidden, "queues"):
            await self.queues.read()
            watches += self.queues.watches
        with unless_forbidden(self.hidden, "preemptions"):
            await self._events.list()
            watches.append(self._events)
        self.hidden |= self.work.hidden
        for_members: list[Watch[Any]] = [self._copies, self._tenants.watch] if self.is_hosted else []
        for each in for_members:
            await each.list()
        self._freshness = Freshness(api, watches + for_members)
        await self._freshness.check()
        for work in (self._keep_checking(), *(each.run() for each in watches + for_members)):
            tasks.create_task(work)

    async def _read_work(self) -> None:
        """Reads the work. A user who may not see all namespaces gets the namespace of their context."""
        try:
            self.work = WorkWatch(self._api, self.namespace, self._changed, running=True)
            await self.work.read()
        except ApiError as error:
            if error.status != 403 or self.namespace or self.is_hosted:
                raise
            self.namespace = self._api.namespace
            await self._read_work()
        if self.namespace:
            await check_namespace(self._api)

    def contents(self, sight: Sight) -> Contents:
        """Returns the jobs, queues and preemptions that a viewer may see."""
        self._renew_rows()
        if sight not in self._contents:
            rows, events = self._rows, self._events.everything
            if sight.namespaces is not None:
                namespaces = sorted(sight.namespaces)
                rows = [row for each in namespaces for row in self._rows_in.get(each, ())]
                events = partial(self._events_in, namespaces)
            self._contents[sight] = Contents(rows, partial(self._queues_for, sight), lambda: preemptions_of(events()))
        return self._contents[sight]

    def known(self, namespaces: Iterable[str]) -> set[str]:
        """Returns those of the namespaces in which muster has something to show."""
        self._renew_rows()
        return {each for each in namespaces if each in self._rows_in or each in self._copies.by_namespace}

    def candidates(self, user: Json) -> set[str]:
        """Returns the namespaces that a user is bound in or has submitted to. Not all rights come from RBAC."""
        own = self.contents(Sight()).by_user.get(user["username"], ())
        return self.known(self._tenants.namespaces_of(user)) | {row.namespace for row in own}

    def problems(self) -> list[Json]:
        """Returns why the data may be stale, and when that was first noticed, in case its start is unknown."""
        found = self._freshness.problems()
        is_stale = any(each.code != "unknown" for each in found)
        self._noticed = (self._noticed or time.time()) if is_stale else None
        return [msgspec.to_builtins(each) | {"noticed": self._noticed} for each in found]

    def _renew_rows(self) -> None:
        began = time.monotonic()
        if began < (self._cached_until if self._has_changed else self._made_at + _LONGEST_CACHE):
            return
        self._rows, self._rows_in = self.work.rows(self.queues.reservations()), defaultdict(list)
        for row in self._rows:
            self._rows_in[row.namespace].append(row)
        self._contents, self._has_changed, self._made_at = {}, False, time.monotonic()
        self._cached_until = self._made_at + min(_CACHE_FACTOR * (self._made_at - began), _LONGEST_CACHE)

    def _events_in(self, namespaces: list[str]) -> list[Event]:
        return [event for each in namespaces for event in self._events.all(each)]

    def _queues_for(self, sight: Sight) -> list[Json]:
        if sight.all_queues:
            return self.queues.all()
        reports = filter(None, (self._copies.get(COPY, each) for each in sorted(sight.namespaces or ())))
        copies = (msgspec.json.decode(each.status.get("queues", "[]"), type=list[Record]) for each in reports)
        return [*{queue["path"]: queue for queue in queues_of(each for copy in copies for each in copy)}.values()]

    def _changed(self, *_: object) -> None:
        self._has_changed = True

    async def _keep_checking(self) -> None:
        while True:
            self.problems()
            await asyncio.sleep(CHECK_EVERY)
            await self._freshness.check()
