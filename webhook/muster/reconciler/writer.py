"""Carries out the core's actions, and tells it of those that were refused."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

from muster import metrics, names
from muster.core import outcomes
from muster.core.actions import (
    Action,
    Announce,
    Evict,
    Explain,
    Fail,
    HandOver,
    NewPlaceholder,
    Nominate,
    Preempt,
    Reserve,
    Resume,
    Save,
)
from muster.core.model import Key, Pod
from muster.dialects import spark
from muster.dialects.pods import stamps
from muster.kube import edits
from muster.kube.client import Api, ApiError, Json, back_off, path
from muster.reconciler import placeholders
from muster.reconciler.evictions import Evictions
from muster.reconciler.facts import Facts
from muster.reconciler.lanes import Backlog, Lanes
from muster.reconciler.notices import Notices, waiting_label

log = logging.getLogger(__name__)
T = TypeVar("T")
_WRITES_AT_ONCE = 48  # The watches need connections from the same pool of 100.
_NEW_CLASS_TRIES, _NEW_CLASS_PAUSE = 20, 0.05


class Writer:
    def __init__(self, api: Api, facts: Facts, placeholder_image: str, tasks: asyncio.TaskGroup) -> None:
        self.lanes = Lanes(tasks)
        self.backlog = Backlog(self.lanes)
        self.notices = Notices(api, self.backlog, facts.pods)
        self._evictions = Evictions(api, self.notices)
        self._api, self._facts, self._cluster, self._image = api, facts, facts.cluster, placeholder_image
        self._slots = asyncio.Semaphore(_WRITES_AT_ONCE)
        self._reserving_since: dict[Key, float] = {}

    def carry_out(self, action: Action) -> None:
        match action:
            case Reserve(gang):
                self.lanes.start([("placeholders", gang)], partial(self._reserve, action))
            case HandOver(pods=pods):
                marks = {pod.uid: self._final_marks(pod) for pod in pods}
                for pod in pods:
                    self.notices.stop_explaining(pod)
                self.lanes.start(marks, partial(self._hand_over, action, marks))
            case Nominate(pod, node):
                self.lanes.start([pod.uid], partial(self._limited, partial(self._nominate, node), pod))
            case Evict():
                self.lanes.start([job.uid for job in action.suspend], partial(self._evictions.evict, action))
            case Preempt(gang, _, record):
                self.backlog.cancel("gang", gang)
                saved = self.lanes.start([("gang", gang)], partial(self.notices.write_gang, gang, record))
                jobs = [job.uid for each in action.evictions for job in each.suspend]
                self.lanes.start(jobs, partial(self._preempt, action, saved))
            case Resume(job):
                self.lanes.start([job.uid], partial(edits.hold_job, self._api, job.namespace, job.name, job.uid, False))
            case Fail(pod):
                self.notices.stop_explaining(pod)
                self.lanes.start([pod.uid], partial(self._limited, self._fail, action))
            case Explain(pod, reason):
                self.notices.explain(pod, reason)
            case Announce(about, reason, message):
                self.notices.announce(about, reason, message)
            case Save(gang, record):
                self.notices.save_gang(gang, record)
                if record is None:
                    self._reserving_since.pop(gang, None)

    async def _limited(self, write: Callable[[T], Awaitable[object]], item: T) -> None:
        async with self._slots:
            await write(item)

    async def _each(self, items: Iterable[T], write: Callable[[T], Awaitable[object]]) -> list[tuple[T, ApiError]]:
        """Makes the writes side by side. Returns those that were refused."""
        refused: list[tuple[T, ApiError]] = []
        items = list(items)
        pending = iter(items)

        async def work() -> None:
            for item in pending:
                try:
                    await self._limited(write, item)
                except ApiError as error:
                    refused.append((item, error))

        # A large gang takes only some of the slots, so that small ones pass it.
        await (work() if len(items) < 2 else asyncio.gather(*(work() for _ in items[: _WRITES_AT_ONCE // 2])))
        return refused

    async def _reserve(self, action: Reserve) -> None:
        await self._each(action.drop, self._drop)
        refusal = ""

        async def create(new: NewPlaceholder) -> None:
            nonlocal refusal
            try:
                if not refusal:
                    await self._create(action.gang, new)
            except ApiError as error:
                refusal = error.message.replace(new.name, "<placeholder>")  # The cause is the same each time.

        if action.create:
            self._reserving_since.setdefault(action.gang, time.monotonic())
            await self._each(action.create, create)
        outcomes.reserved(self._cluster, action, time.time(), refusal)
        self._facts.changed.set()

    async def _create(self, gang: Key, new: NewPlaceholder) -> None:
        twin = placeholders.priority_class(new.priority)
        if not self._facts.directory.classes.get(twin["metadata"]["name"]):
            await self._api.ensure(path("priorityclasses"), twin)
        pod = placeholders.build(gang, new, self._image, time.time())
        for tries_left in reversed(range(_NEW_CLASS_TRIES)):
            try:
                return await self._api.ensure(path("pods", names.PLACEHOLDER_NAMESPACE), pod)
            except ApiError as error:
                # The API server looks classes up in a cache.
                if not tries_left or "no PriorityClass" not in error.message:
                    raise
                await asyncio.sleep(_NEW_CLASS_PAUSE)
        return None

    async def _drop(self, name: str) -> None:
        """A member that is released beside its placeholder would not fit, so a refusal is waited out."""
        for failures in itertools.count():
            try:
                return await self._api.delete(path("pods", names.PLACEHOLDER_NAMESPACE, name), gracePeriodSeconds=0)
            except ApiError as error:
                log.error("cannot delete placeholder %s: %s", name, error.message)
                await asyncio.sleep(back_off(failures))
        return None

    async def _nominate(self, node: str, pod: Pod) -> None:
        await edits.nominate(self._api, pod.namespace, pod.name, pod.uid, node)

    async def _hand_over(self, action: HandOver, marks: dict[str, Json]) -> None:
        async def lift(pod: Pod) -> None:
            await edits.lift_gate(self._api, pod.namespace, pod.name, pod.uid, marks[pod.uid])
            metrics.WAIT_SECONDS.observe(max(time.time() - pod.created, 0))

        await self._each((p for p in action.pods if p.nominated != action.node), partial(self._nominate, action.node))
        await self._each(action.placeholders, self._drop)
        refused = {pod.uid: error.message for pod, error in await self._each(action.pods, lift) if error.status != 404}
        for since in filter(None, (self._reserving_since.pop(gang, None) for gang in action.gangs)):
            metrics.ADMISSION_SECONDS.observe(time.monotonic() - since)
        outcomes.handed_over(self._cluster, action, time.time(), refused)
        self._facts.changed.set()

    def _final_marks(self, pod: Pod) -> Json:
        """The webhook cannot know an executor's driver, nor that a member's gang is charged to another queue."""
        gang, marks = self._cluster.gang_of[pod.uid], waiting_label(pod, None)
        assert gang.owner and pod.member
        if pod.labels.get("spark-role") == spark.EXECUTOR or pod.member.owner != gang.owner:
            marks["annotations"] = {
                names.ASSIGNED_QUEUE: gang.owner.queue,
                **stamps(gang.owner.user, gang.owner.groups),
            }
        if not gang.lone and pod.labels.get(names.GANG) != gang.key.name:
            marks["labels"] = {**marks.get("labels", {}), names.GANG: gang.key.name}
        return marks

    async def _fail(self, action: Fail) -> None:
        pod = action.pod
        status = {"phase": "Failed", "reason": "ResourceReservationTimeout", "message": action.message}
        meta = {"uid": pod.uid, **waiting_label(pod, "failed: the gang timed out")}
        await self._api.patch(path("pods", pod.namespace, pod.name, "status"), {"metadata": meta, "status": status})

    async def _preempt(self, action: Preempt, saved: asyncio.Task[None]) -> None:
        await saved
        evicted, refused = await self._evictions.preempt(action)
        outcomes.preempted(self._cluster, action, time.time(), evicted, refused)
        self._facts.changed.set()
