"""Writes that only inform: reasons on pods, Events and records."""

import itertools
import re
import time
from collections.abc import Callable, Hashable
from functools import partial

import msgspec

from muster import metrics, names
from muster.core.values.actions import (
    RECORD,
    Action,
    Announce,
    Explain,
    Preemption,
    Result,
    Save,
    SaveHistory,
    SaveQueue,
)
from muster.core.values.events import EventReason
from muster.core.values.model import Job, Key, Pod
from muster.core.values.reasons import Reason, cause_of
from muster.core.values.records import GangRecord
from muster.dialects.workloads.kinds import KINDS
from muster.kube.client import STRATEGIC, Api, Json, path
from muster.kube.events import LONGEST_MESSAGE, Event, write_event
from muster.kube.objects import Reference
from muster.reconciler import records
from muster.reconciler.gated_pods import GatedPods
from muster.reconciler.write.ordering import Outbox, Write, message_of, refusal_of
from muster.text import printable

_EVENTS_WAITING = 10_000


def waiting_label(pod: Pod, text: str | None) -> Json:
    """Returns the label that shows a Spark driver's wait. spark-submit prints labels, but no conditions or Events."""
    if not (pod.member and pod.member.leader):
        return {}
    return {"labels": {names.WAITING: text and re.sub(r"[^\w.]+", "-", text, flags=re.ASCII)[:63].strip("-_.")}}


def _reference(about: Pod | Job) -> Reference:
    version, kind = ("v1", "Pod") if isinstance(about, Pod) else (about.api_version, KINDS[about.kind].kind)
    return Reference(version, kind, about.namespace, about.name, about.uid)


class Notices:
    def __init__(self, api: Api, outbox: Outbox, gated: GatedPods, report: Callable[[Result], None]) -> None:
        self._api, self._outbox, self._gated, self._report = api, outbox, gated, report
        self._serial = itertools.count()
        self._reasons: dict[str, Reason] = {}  # Not written yet.
        self.listeners: list[Callable[[Pod | Job, str, str, Preemption | None], None]] = []  # Told of each Event.

    def explain(self, pod: Pod, reason: Reason) -> None:
        self._reasons[pod.uid] = reason
        self._outbox.put("reason", pod.uid, partial(self._explain, pod), pod.namespace)

    def stop_explaining(self, pod: Pod) -> None:
        self._reasons.pop(pod.uid, None)
        self._outbox.cancel("reason", pod.uid, pod.namespace)

    def announce(
        self, about: Pod | Job, reason: EventReason, message: str, preemption: Preemption | None = None
    ) -> None:
        for listener in self.listeners:
            listener(about, reason, message, preemption)
        annotations = {names.PREEMPTION: msgspec.json.encode(preemption).decode()} if preemption else None
        event = Event(_reference(about), reason, message, time.time(), annotations=annotations)
        write = partial(write_event, self._api, event)
        self._put("event", next(self._serial), Announce(about, reason, message), write, about.namespace)
        metrics.EVENTS_DROPPED.inc(self._outbox.trim("event", _EVENTS_WAITING))

    def put_event(self, event: Event) -> None:
        """Queues an Event that the core does not know of. A refusal is ignored."""
        write = partial(refusal_of, partial(write_event, self._api, event))
        self._outbox.put("notice", (event.about.uid, event.when if event.once else 0), write, event.about.namespace)

    def save_gang(self, action: Save) -> None:
        key = action.gang
        self._put("gang", key, action, partial(self.write_gang, key, action.record), key.namespace)

    def save_queue(self, action: SaveQueue) -> None:
        self._put("queue", action.path, action, partial(self._write_queue, action))

    def save_history(self, action: SaveHistory) -> None:
        async def write() -> None:
            await self._api.apply(records.HISTORY_URL, records.history_object(action.record))

        self._put("history", "", action, write)

    async def write_gang(self, key: Key, record: GangRecord | None) -> None:
        body = records.gang_object(key, record) if record else None
        await self._write_record(records.gang_url(key), body, records.gang_record)

    async def _write_queue(self, action: SaveQueue) -> None:
        body = records.queue_object(action.record) if action.record else None
        await self._write_record(records.queue_url(action.path), body, records.queue_record)

    async def _write_record(self, url: str, body: Json | None, read: Callable[[Json], object]) -> None:
        if body:
            read(body)  # What cannot be read back is not written.
            await self._api.apply(url, body)
        else:
            await self._api.delete(url)

    def _put(self, kind: str, key: Hashable, action: Action, write: Write, namespace: str = "") -> None:
        self._outbox.put(kind, key, partial(self._write_and_report, action, write), namespace)

    async def _write_and_report(self, action: Action, write: Write) -> None:
        message = await refusal_of(write)
        self._report(Result(action, {} if message is None else {RECORD: message}))

    async def _explain(self, pod: Pod) -> None:
        if not (reason := self._reasons.get(pod.uid)):
            return
        message, refused = printable(reason)[:LONGEST_MESSAGE], {}
        if self._gated.messages.get(pod.uid, message) != message:
            try:
                if not await self._write_reason(pod, reason, message):
                    self._outbox.put("reason", pod.uid, partial(self._explain, pod), pod.namespace)
                    return
            except Exception as error:
                refused = {pod.uid: message_of(error)}
            else:
                if pod.uid in self._gated.messages:
                    self._gated.messages[pod.uid] = message
                event = Event(_reference(pod), EventReason.WAITING, message, time.time())
                await refusal_of(partial(write_event, self._api, event))
        if self._reasons.get(pod.uid) is reason:
            del self._reasons[pod.uid]
        self._report(Result(Explain(pod, reason), refused))

    async def _write_reason(self, pod: Pod, reason: Reason, message: str) -> bool:
        meta = {
            # The version keeps this from overwriting what kube-scheduler says once the gate is gone.
            "resourceVersion": self._gated.versions[pod.uid],
            "annotations": {names.CAUSE: msgspec.json.encode(cause_of(reason)).decode()},
            **waiting_label(pod, reason.brief()),
        }
        condition = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": message}
        patch = {"metadata": meta, "status": {"conditions": [condition]}}
        url = path("pods", pod.namespace, pod.name, "status")
        return await self._api.unless({404, 409}, "PATCH", url, patch, content_type=STRATEGIC)
