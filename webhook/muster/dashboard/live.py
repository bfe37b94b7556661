"""What the page knows of the cluster, from watches made with the user's own credentials."""

import asyncio
import secrets
import time

import msgspec

from muster.dashboard.selection import Contents
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json, path
from muster.kube.watch import Mirror
from muster.views import usage
from muster.views.freshness import CHECK_EVERY, Freshness
from muster.views.lookup import check_namespace
from muster.views.preemptions import Event, preemptions_of
from muster.views.queues import Queues
from muster.views.rights import role_to_ask_for, unless_forbidden
from muster.views.work_watch import WorkWatch

_DAYS_SHOWN = 7
_CACHE_FACTOR, _LONGEST_CACHE = 20, 2.0  # Contents are cached for 20 times what they took to make, and 2s at most.
_USAGE_EVERY, _USAGE_FACTOR = 15.0, 50  # Usage is read again after 15s plus 50 times the CPU time that it took.


class Live:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self.namespace = api, namespace
        self._run, self._changes = secrets.token_hex(4), 0
        self._contents, self._cached_until = Contents([], [], []), 0.0
        self.version = ""  # Changes whenever `contents` does.
        self._noticed: dict[str, float] = {}
        self.hidden: dict[str, str] = {}  # What the viewer may not read, and the role that would show it.
        self.usage: Json | None = None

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
        self._freshness = Freshness(api, watches)
        await self._freshness.check()
        for work in (self._keep_checking(), self._keep_usage(), *(each.run() for each in watches)):
            tasks.create_task(work)

    async def _read_work(self) -> None:
        """Reads the work. A user who may not see all namespaces gets the namespace of their context."""
        try:
            self.work = WorkWatch(self._api, self.namespace, self._changed, running=True)
            await self.work.read()
        except ApiError as error:
            if error.status != 403 or self.namespace:
                raise
            self.namespace = self._api.namespace
            await self._read_work()
        if self.namespace:
            await check_namespace(self._api)

    def contents(self) -> Contents:
        """Returns the queues, rows and preemptions. They are cached briefly, since a busy cluster always changes."""
        version, began = f"{self._run}{self._changes:08x}", time.monotonic()
        if version != self.version and began >= self._cached_until:
            rows = self.work.rows(self.queues.reservations())
            self._contents = Contents(self.queues.all(), rows, preemptions_of(self._events.everything()))
            self.version = version
            self._cached_until = began + min(_CACHE_FACTOR * (time.monotonic() - began), _LONGEST_CACHE)
        return self._contents

    def problems(self) -> list[Json]:
        """Returns why the data may be stale, and when each problem was noticed, in case its start is unknown."""
        found = self._freshness.problems()
        self._noticed = {each.code: self._noticed.get(each.code, time.time()) for each in found}
        return [msgspec.to_builtins(each) | {"noticed": self._noticed[each.code]} for each in found]

    def _changed(self, *_: object) -> None:
        self._changes += 1

    async def _keep_checking(self) -> None:
        while True:
            self.problems()
            await asyncio.sleep(CHECK_EVERY)
            await self._freshness.check()

    async def _keep_usage(self) -> None:
        while True:
            days, spent = usage.days_since((_DAYS_SHOWN - 1) * 86400, time.time()), time.process_time()
            try:
                sheets, namespace = await usage.read(self._api, days, self.namespace or None)
                found = await asyncio.to_thread(usage.by_day, sheets, days, namespace, time.time())
                self.usage = found | {"namespace": namespace, "asOf": time.time()}
            except (ApiError, ValueError, *TRANSPORT_ERRORS) as error:
                advice = role_to_ask_for(error) if isinstance(error, ApiError) else ""
                self.usage = {"problem": advice or str(error) or "the cluster does not answer"}
            await asyncio.sleep(min(_USAGE_EVERY + _USAGE_FACTOR * (time.process_time() - spent), 300))
