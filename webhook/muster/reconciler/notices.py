"""Writes that only inform: reasons on pods, Events and records."""

import itertools
import re
import secrets
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial

from muster import metrics, names
from muster.core.model import Job, Key, Pod
from muster.core.reasons import Reason, brief
from muster.core.records import GangRecord, QueueRecord
from muster.kube.client import STRATEGIC, Api, Json, path
from muster.reconciler import records
from muster.reconciler.lanes import Backlog
from muster.reconciler.pod_facts import PodFacts

_LONGEST_MESSAGE = 1000
_ORDINARY = ("Waiting", "GangShrunk")


def waiting_label(pod: Pod, text: str | None) -> Json:
    """spark-submit prints a driver's labels, and neither its conditions nor its Events."""
    if not (pod.member and pod.member.leader):
        return {}
    return {"labels": {names.WAITING: text and re.sub(r"[^\w.]+", "-", text, flags=re.ASCII)[:63].strip("-_.")}}


class Notices:
    def __init__(self, api: Api, backlog: Backlog, pods: PodFacts) -> None:
        self._api, self._backlog, self._pods = api, backlog, pods
        self._serial = itertools.count()
        self._reasons: dict[str, Reason] = {}  # Not written yet.

    def explain(self, pod: Pod, reason: Reason) -> None:
        self._reasons[pod.uid] = reason
        self._backlog.put("reason", pod.uid, partial(self._explain, pod))

    def stop_explaining(self, pod: Pod) -> None:
        self._reasons.pop(pod.uid, None)
        self._backlog.cancel("reason", pod.uid)

    def announce(self, about: Pod | Job, reason: str, message: str) -> None:
        self._backlog.put("event", next(self._serial), partial(self._event, about, reason, message, time.time()))

    def save_gang(self, key: Key, record: GangRecord | None) -> None:
        self._backlog.put("gang", key, partial(self.write_gang, key, record))

    def save_queues(self, changes: Mapping[str, QueueRecord | None]) -> None:
        for queue, record in changes.items():
            if record != metrics.QUEUES.records.get(queue):
                metrics.QUEUES.set(queue, record)
                self._backlog.put("queue", queue, partial(self._write_queue, queue, record))

    async def write_gang(self, key: Key, record: GangRecord | None) -> None:
        url = records.gang_url(key)
        await (self._api.apply(url, records.gang_object(key, record)) if record else self._api.delete(url))

    async def _write_queue(self, queue: str, record: QueueRecord | None) -> None:
        url = records.queue_url(queue)
        await (self._api.apply(url, records.queue_object(record)) if record else self._api.delete(url))

    async def _explain(self, pod: Pod) -> None:
        reason = self._reasons.get(pod.uid)
        message = str(reason)[:_LONGEST_MESSAGE]
        if reason and self._pods.said.get(pod.uid, message) != message:
            # The version keeps this from overwriting what kube-scheduler says once the gate is gone.
            meta = {"resourceVersion": self._pods.watch.versions[pod.uid], **waiting_label(pod, brief(reason))}
            condition = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": message}
            url, body = path("pods", pod.namespace, pod.name, "status"), {"conditions": [condition]}
            patch = {"metadata": meta, "status": body}
            if not await self._api.unless({404, 409}, "PATCH", url, patch, content_type=STRATEGIC):
                self._backlog.put("reason", pod.uid, partial(self._explain, pod))
                return
            if pod.uid in self._pods.said:
                self._pods.said[pod.uid] = message
            await self._event(pod, "Waiting", message, time.time())
        if reason and self._reasons.get(pod.uid) is reason:
            del self._reasons[pod.uid]

    async def _event(self, about: Pod | Job, reason: str, message: str, when: float) -> None:
        kind, version = ("Pod", "v1") if isinstance(about, Pod) else ("Job", "batch/v1")
        subject = {"namespace": about.namespace, "name": about.name, "uid": about.uid}
        stamp = f"{datetime.fromtimestamp(when, UTC):%Y-%m-%dT%H:%M:%SZ}"
        event = {
            "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "involvedObject": {"apiVersion": version, "kind": kind, **subject},
            "type": "Normal" if reason in _ORDINARY else "Warning",
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "source": {"component": "muster"},
            "reportingComponent": "muster",
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        await self._api.ensure(path("events", about.namespace), event)
