"""The real reconciler, with an API server in memory that costs next to nothing. It measures the reconciler alone."""

import asyncio
import itertools
import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from types import SimpleNamespace

import msgspec

from muster import names
from muster.kube.client import Api, ApiError
from muster.reconciler.leader import Leader
from muster.reconciler.read.facts import Facts
from muster.settings import Settings

PAGE = 500
_RECORDS = ("gangs", "queueusages", "jobhistories", "usagereports")
encode = msgspec.json.encode


def a_process_each():
    """Returns a pool that gives each measurement a process of its own, so that its memory can be read."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def namespace(name, annotations=None):
    return {
        "metadata": {"name": name, "uid": name, "labels": {names.ENABLED: "true"}, "annotations": annotations or {}}
    }


def _is_report_of(url, days):
    return names.SYSTEM_NAMESPACE in url and "notin" not in days and url.rpartition("/")[2].partition(".")[0] in days


class MemoryApi(Api):
    """Serves the lists that it is given and muster's records. Other writes go to `on_other_write`, and are dropped."""

    is_patient = False

    def __init__(self, queue_file=None):
        self.pages = defaultdict(list)  # By resource.
        self.records = {resource: {} for resource in _RECORDS}  # The JSON of each, by URL.
        self.on_other_write = lambda url, body: None
        self._events, self._written_at, self._versions = {}, 0, itertools.count(2)
        if queue_file:
            name = Settings().queues_from
            meta = {"name": name.name, "namespace": name.namespace, "uid": "queues"}
            self.add("configmaps", [{"metadata": meta, "data": {names.QUEUES_KEY: queue_file}}])

    def add(self, resource, objects):
        """Adds objects to the list, without an event."""
        objects = iter(objects)
        while page := list(itertools.islice(objects, PAGE)):
            self.pages[resource].append(encode(page))

    def announce(self, resource, body):
        """Sends the object to the watch, without adding it to the list."""
        body["metadata"]["resourceVersion"] = str(next(self._versions))
        self._events[resource].put_nowait(encode({"type": "MODIFIED", "object": body}) + b"\n")

    def page(self, resource, number):
        pages = self.pages[resource]
        meta = {"resourceVersion": "1", "continue": str(number + 1) if number + 1 < len(pages) else ""}
        return b'{"metadata":%s,"items":%s}' % (encode(meta), pages[number] if pages else b"[]")

    def guarded(self, may_write):
        return self

    async def once(self, method, url, body=None, params=None, **_):
        await asyncio.sleep(0)
        *above, parent, last = url.split("/")
        if method == "GET":
            if last in self.records:
                found = self.records[last]
                if selector := params.get("labelSelector"):  # It names the days of usage reports.
                    found = {url: each for url, each in found.items() if _is_report_of(url, selector)}
                return b'{"metadata":{},"items":[%s]}' % b",".join(found.values())
            if parent in ("configmaps", "usagereports"):
                raise ApiError(404, b"not found")
            return self.page(last, int((params or {}).get("continue", 0)))
        if "usagereports" not in url:
            self._written_at = time.monotonic()
        if parent in self.records and method == "DELETE":
            self.records[parent].pop(url, None)
        elif parent in self.records:
            meta = {"name": last, "uid": url, "namespace": above[-1] if above[-2] == "namespaces" else ""}
            self.records[parent][url] = encode(body | {"metadata": body.get("metadata", {}) | meta})
        elif (parent, last) == (names.PLACEHOLDER_NAMESPACE, "pods"):  # The new leader's barrier.
            body["metadata"] |= {"namespace": parent, "uid": body["metadata"]["name"]}
            self.announce("pods", body)
        else:
            self.on_other_write(url, body)
        return b"{}"

    @asynccontextmanager
    async def open(self, method, url, **_):
        """Opens a watch, which never ends."""
        events = self._events[url.rpartition("/")[2]] = asyncio.Queue()

        async def lines():
            while True:
                yield await events.get()

        yield SimpleNamespace(content=SimpleNamespace(iter_any=lines))

    async def until_idle(self):
        """Waits until nothing has been written for a while, and the process has had nothing to do."""
        while True:
            before = time.process_time()
            await asyncio.sleep(1)
            if time.process_time() < before + 0.03 and time.monotonic() > self._written_at + 1:
                return


class _Stop(Exception):
    pass


@asynccontextmanager
async def standby(api):
    """Yields the facts of a reconciler that has read its lists, and a function that makes it the leader."""
    lease = SimpleNamespace(last_led=time.time(), is_leading=lambda: True, until_leading=lambda: asyncio.sleep(0))
    try:
        async with asyncio.TaskGroup() as tasks:
            facts = Facts(api, Settings(), tasks)
            await facts.start()
            yield facts, lambda: tasks.create_task(Leader(api, lease, facts, Settings(), tasks).run(10**6))
            raise _Stop
    except* _Stop:
        pass
