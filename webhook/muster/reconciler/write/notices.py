"""Writes that only inform: reasons on pods, Events and records."""

import asyncio
import itertools
import re
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Protocol

import msgspec

from muster import metrics, names
from muster.core.values.actions import RECORD, Action, Announce, Explain, Result, Save, SaveHistory, SaveQueue
from muster.core.values.model import Job, Key, Pod
from muster.core.values.reasons import Reason, brief, cause_of
from muster.core.values.records import GangRecord, QueueRecord
from muster.core.values.timing import HistoryRecord
from muster.kube.client import STRATEGIC, Api, Json, path
from muster.kube.events import LONGEST_MESSAGE, Event, write_event
from muster.kube.objects import Affinity, Reference, Toleration
from muster.reconciler import records
from muster.reconciler.write.ordering import Outbox, Write, refusal_of, words_of
from muster.text import printable

_EVENTS_WAITING = 10_000


def waiting_label(pod: Pod, text: str | None) -> Json:
    """spark-submit prints a driver's labels, and neither its conditions nor its Events."""
    if not (pod.member and pod.member.leader):
        return {}
    return {"labels": {names.WAITING: text and re.sub(r"[^\w.]+", "-", text, flags=re.ASCII)[:63].strip("-_.")}}


def _reference(about: Pod | Job) -> Reference:
    version, kind = ("v1", "Pod") if isinstance(about, Pod) else ("batch/v1", "Job")
    return Reference(version, kind, about.namespace, about.name, about.uid)


class Versions(Protocol):
    versions: dict[str, str]


class ShownPods(Protocol):
    said: dict[str, str]  # The reason that each gated pod shows now.
    rules: dict[str, tuple[tuple[Toleration, ...], Affinity | None]]
    scheduled: dict[str, asyncio.Event]

    @property
    def watch(self) -> Versions: ...


class Notices:
    def __init__(
        self, api: Api, outbox: Outbox, pods: ShownPods, report: Callable[[Result], None] = lambda _: None
    ) -> None:
        self._api, self._outbox, self._pods, self._report = api, outbox, pods, report
        self._serial = itertools.count()
        self._reasons: dict[str, Reason] = {}  # Not written yet.

    def explain(self, pod: Pod, reason: Reason) -> None:
        self._reasons[pod.uid] = reason
        self._outbox.put("reason", pod.uid, partial(self._explain, pod), pod.namespace)

    def stop_explaining(self, pod: Pod) -> None:
        self._reasons.pop(pod.uid, None)
        self._outbox.cancel("reason", pod.uid, pod.namespace)

    def announce(self, about: Pod | Job, reason: str, message: str, annotations: dict[str, str] | None = None) -> None:
        write = partial(
            write_event, self._api, Event(_reference(about), reason, message, time.time(), annotations=annotations)
        )
        self._put("event", next(self._serial), Announce(about, reason, message), write, about.namespace)
        metrics.EVENTS_DROPPED.inc(self._outbox.trim("event", _EVENTS_WAITING))

    def tell(self, event: Event) -> None:
        """For what the core does not know of."""
        write = partial(refusal_of, partial(write_event, self._api, event))
        self._outbox.put("notice", (event.about.uid, event.when * event.once), write, event.about.namespace)

    def save_gang(self, key: Key, record: GangRecord | None) -> None:
        self._put("gang", key, Save(key, record), partial(self.write_gang, key, record), key.namespace)

    def save_queues(self, changes: Mapping[str, QueueRecord | None]) -> None:
        for queue, record in changes.items():
            self._put("queue", queue, SaveQueue(queue, record), partial(self._write_queue, queue, record))

    def save_history(self, action: SaveHistory) -> None:
        self._put("history", "", action, partial(self._write_history, action.record))

    async def write_gang(self, key: Key, record: GangRecord | None) -> None:
        await self._write_record(
            records.gang_url(key), records.gang_object(key, record) if record else None, records.gang_record
        )

    async def _write_record(self, url: str, body: Json | None, read: Callable[[Json], object]) -> None:
        if body:
            read(body)  # What cannot be read back is not written.
        await (self._api.apply(url, body) if body else self._api.delete(url))

    def _put(self, kind: str, key: Hashable, action: Action, write: Write, namespace: str = "") -> None:
        self._outbox.put(kind, key, partial(self._write_and_report, action, write), namespace)

    async def _write_and_report(self, action: Action, write: Write) -> None:
        words = await refusal_of(write)
        self._report(Result(action, {} if words is None else {RECORD: words}))

    async def _write_queue(self, queue: str, record: QueueRecord | None) -> None:
        await self._write_record(
            records.queue_url(queue), records.queue_object(record) if record else None, records.queue_record
        )

    async def _write_history(self, record: HistoryRecord) -> None:
        await self._api.apply(records.HISTORY_URL, records.history_object(record))

    async def _explain(self, pod: Pod) -> None:
        if not (reason := self._reasons.get(pod.uid)):
            return
        message, refused = printable(reason)[:LONGEST_MESSAGE], {}
        if self._pods.said.get(pod.uid, message) != message:
            try:
                if not await self._write_reason(pod, reason, message):
                    self._outbox.put("reason", pod.uid, partial(self._explain, pod), pod.namespace)
                    return
            except Exception as error:
                refused = {pod.uid: words_of(error)}
            else:
                if pod.uid in self._pods.said:
                    self._pods.said[pod.uid] = message
                await refusal_of(
                    partial(write_event, self._api, Event(_reference(pod), "Waiting", message, time.time()))
                )
        if self._reasons.get(pod.uid) is reason:
            del self._reasons[pod.uid]
        self._report(Result(Explain(pod, reason), refused))

    async def _write_reason(self, pod: Pod, reason: Reason, message: str) -> bool:
        meta = {
            # The version keeps this from overwriting what kube-scheduler says once the gate is gone.
            "resourceVersion": self._pods.watch.versions[pod.uid],
            "annotations": {names.CAUSE: msgspec.json.encode(cause_of(reason)).decode()},
            **waiting_label(pod, brief(reason)),
        }
        condition = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": message}
        url, patch = (
            path("pods", pod.namespace, pod.name, "status"),
            {"metadata": meta, "status": {"conditions": [condition]}},
        )
        return await self._api.unless({404, 409}, "PATCH", url, patch, content_type=STRATEGIC)
