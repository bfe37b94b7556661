"""The leader's loop: it waits for new facts, asks the core to decide, and has the actions carried out."""

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping
from functools import partial

import msgspec

from muster import metrics, names
from muster.catalog.directory import is_opted_in
from muster.core.values.events import EventReason
from muster.core.values.model import Job, Key, Pod
from muster.core.values.reasons import Refused
from muster.dialects import pod_groups
from muster.kube import edits
from muster.kube import objects as k8s
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, path
from muster.kube.lease import Lease
from muster.reconciler import placeholders
from muster.reconciler.read import audit
from muster.reconciler.read.facts import Facts
from muster.reconciler.usage.accounting import Accounting
from muster.reconciler.write import suspending
from muster.reconciler.write.history import HistoryWriter
from muster.reconciler.write.writer import Writer
from muster.settings import Settings

log = logging.getLogger(__name__)
_WAIT_WITHOUT_BARRIER = 5.0
_GATHER_FOR = 0.05
_COSTLY = 0.01  # Seconds of CPU.
_SHORTEST_PAUSE = 0.005  # Between two parts of a long decision, for the watches and the writes.


class Drifted(Exception):
    pass


class Leader:
    def __init__(self, api: Api, lease: Lease, facts: Facts, settings: Settings, tasks: asyncio.TaskGroup) -> None:
        self._api, self._lease, self._facts, self._tasks = api.guarded(lease.until_leading), lease, facts, tasks
        self._image = settings.placeholder_image
        self._writer = Writer(self._api, facts, self._image, tasks)
        self._accounting = Accounting(self._api, facts, self._writer.outbox, lease.is_leading)
        self._history = HistoryWriter(self._api, facts.history.tracker, self._writer.outbox)
        self._writer.notices.listeners.append(self._history.note_event)
        self._releasing: set[str] = set()
        self._has_recovered = False

    @property
    def facts(self) -> Facts | None:
        """What it decides by. It is None until the state is whole, and whenever another process may be leading."""
        return self._facts if self._has_recovered and self._lease.is_leading() else None

    async def run(self, audit_every: float) -> None:
        facts, loop = self._facts, asyncio.get_running_loop()
        await self._catch_up()
        for pod in facts.pods.untracked.values():  # The last leader ended between a finalizer and an eviction.
            self._writer.evictions.track_again(pod)
        usage = await self._accounting.load()
        queues = await facts.recover(self._lease.last_led or None)
        self._accounting.start(usage, queues, self._lease.last_led)
        self._tasks.create_task(self._accounting.run())
        self._tasks.create_task(self._accounting.keep_months())
        self._tasks.create_task(self._history.run())
        self._tasks.create_task(self._writer.outbox.run())
        self._tasks.create_task(self._audit(audit_every))
        log.info("leading")
        self._has_recovered = True
        metrics.LEADER.set(1)
        while True:
            cost = await self._decide()
            due, decided = facts.core.next_timer(), time.time()
            alarm = (
                loop.call_later(max(due - time.time(), _SHORTEST_PAUSE), facts.changed.set) if due is not None else None
            )
            await facts.changed.wait()
            if alarm:
                alarm.cancel()
            if self._writer.order.is_busy:  # Its writes would only queue, so a decision takes in more events.
                await asyncio.sleep(_GATHER_FOR)
            elif cost > _COSTLY and (due is None or due > decided):
                # While thousands of victims leave, each decision looks at them all, and would otherwise take a core.
                await asyncio.sleep(decided + min(3 * cost, _GATHER_FOR) - time.time())

    async def _decide(self) -> float:
        """Makes one decision and starts its writes. Returns the seconds of CPU that it took."""
        facts, writer = self._facts, self._writer
        while True:
            await facts.directory.queues.settled.wait()
            await self._lease.until_leading()
            if not self._accounting.has_new_budgets():
                break
            await self._accounting.count_new_budgets()
        facts.changed.clear()
        began = time.thread_time()
        with metrics.DECISION_SECONDS.time():
            decision = facts.core.decide(time.time(), time.thread_time)
        self._accounting.take(decision, time.time())
        pending = facts.pods.pending
        announcements, pending.announcements = pending.announcements, []
        for action in (*announcements, *decision.actions):
            writer.carry_out(action)
        for key, error in decision.errors:
            log.error("%r is set aside", str(key), exc_info=error)
        metrics.SET_ASIDE.labels("gangs").set(facts.core.set_aside())
        metrics.SEATS_LOST.inc(decision.seats_lost)
        self._queue_other_writes()
        return time.thread_time() - began

    def _queue_other_writes(self) -> None:
        """Queues the writes that the readers have asked for, which the core knows nothing of."""
        facts, writer = self._facts, self._writer
        while facts.pods.pending.events:
            writer.notices.put_event(facts.pods.pending.events.popleft())
        if facts.tree_is_new:
            facts.tree_is_new = False
            self._accounting.renew_copies()
            writer.outbox.insist("queue file", "", partial(facts.directory.queues.remember, self._api))
        while facts.unopened:
            key = facts.unopened.pop()
            writer.outbox.insist("pod group", key, partial(self._open, key), namespace=key.namespace)
        while facts.jobs.launchers.left_behind:
            uid, (launcher, job) = facts.jobs.launchers.left_behind.popitem()
            resume = partial(suspending.resume_launcher, self._api, launcher, job)
            writer.outbox.insist("launcher", uid, resume, namespace=launcher.namespace)
        for abandoned in self._abandoned():
            for uid in abandoned.keys() - self._releasing:
                self._releasing.add(uid)
                work = abandoned[uid]
                write, refused = partial(self._release, work), partial(self._not_released, work)
                writer.outbox.insist("release", uid, write, refused, namespace=work.namespace)

    def _abandoned(self) -> tuple[Mapping[str, Pod | Job], ...]:
        """Returns the work that still has muster's gate or mark, and should not."""
        return self._facts.pods.abandoned, self._facts.jobs.abandoned, self._facts.pods.objects.abandoned

    async def _catch_up(self) -> None:
        """Waits until the watch has shown the last leader's writes, by creating a pod and waiting to see it."""
        facts, name = self._facts, f"barrier-{secrets.token_hex(6)}"
        pod = placeholders.idle_pod(name, self._image)
        pod["spec"]["schedulingGates"] = [{"name": names.BARRIER}]
        try:
            await self._api.ensure(path("pods", names.PLACEHOLDER_NAMESPACE), pod)
            while name not in facts.pods.placeholders.barriers:
                facts.changed.clear()
                await facts.changed.wait()
            for each in list(facts.pods.placeholders.barriers):
                await self._api.delete(path("pods", names.PLACEHOLDER_NAMESPACE, each))
        except ApiError as error:
            log.error("placeholders are being refused, so gangs cannot start: %s", error.message)
            await asyncio.sleep(_WAIT_WITHOUT_BARRIER)

    async def _open(self, key: Key) -> None:
        if found := self._facts.unopened_pod_group(key):
            await edits.open_pod_group(self._api, path(pod_groups.VOLCANO, *key), found.metadata.resource_version)

    async def _release(self, work: Pod | Job) -> None:
        # The namespace may have opted in a moment ago, and the watch not have said so yet.
        found = await self._api.find(path("namespaces", name=work.namespace))
        opted_out = found is not None and not is_opted_in(msgspec.convert(found, k8s.Object).metadata)
        try:
            if isinstance(work, Job) and not work.held:
                await suspending.unmark(self._api, work)
            elif isinstance(work, Job) and opted_out:
                await suspending.resume(self._api, work)
            elif isinstance(work, Pod) and (opted_out or work.outcome):
                marks = None if work.outcome else edits.NOT_WAITING
                await edits.lift_gate(self._api, work.namespace, work.name, work.uid, marks)
        except ApiError as error:
            if error.status != 404 and any(work.uid in each for each in self._abandoned()):
                raise
        self._releasing.discard(work.uid)

    def _not_released(self, work: Pod | Job, message: str) -> None:
        self._writer.notices.announce(work, EventReason.WRITE_REFUSED, str(Refused(message, "release it")))

    async def _audit(self, every: float) -> None:
        while True:
            await asyncio.sleep(every)
            await self._decide()
            self._facts.changed.set()
            if self._facts.pods.watch.is_listing:
                continue
            try:
                found = await audit.drift(self._facts)
            except (ApiError, *TRANSPORT_ERRORS) as error:
                log.warning("the audit could not list the pods: %r", error)
                continue
            metrics.AUDITS.inc()
            if found:
                metrics.DRIFT.inc(len(found))
                raise Drifted(f"the ledger was wrong about {', '.join(found[:10])}")
