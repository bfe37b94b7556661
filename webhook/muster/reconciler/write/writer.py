"""Carries out the core's actions, and reports what came of each."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence, Sized
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar, get_args

from muster import metrics, names
from muster.catalog.directory import Directory
from muster.core.door import Core
from muster.core.values.actions import (
    RECORD,
    Action,
    Announce,
    Evict,
    Expire,
    Explain,
    Fail,
    HandOver,
    NewPlaceholder,
    Nominate,
    Notify,
    Preempt,
    Reserve,
    Result,
    Resume,
    RewriteRun,
    Save,
    SaveHistory,
    SaveQueue,
    by_pod,
    pod_of,
    refused_whole,
)
from muster.core.values.model import Job, Key, Pod
from muster.kube import edits
from muster.kube.client import Api, ApiError, path
from muster.reconciler import placeholders
from muster.reconciler.gated_pods import GatedPods
from muster.reconciler.write import suspending
from muster.reconciler.write.evictions import TRACKING, Evictions, keys_of
from muster.reconciler.write.notices import Notices, waiting_label
from muster.reconciler.write.ordering import WRITES_AT_ONCE, Outbox, Slots, WriteOrder, message_of
from muster.reconciler.write.release import final_marks, rewrite_run, tied_to_flavor
from muster.text import printable

log = logging.getLogger(__name__)
T = TypeVar("T")
_NEW_CLASS_TRIES, _NEW_CLASS_PAUSE = 20, 0.05
_SIDE_BY_SIDE = WRITES_AT_ONCE // 2  # A large gang takes only some of the slots, so that small ones pass it.
_SCHEDULER_TIMEOUT = 1.0
_WATCH_TIMEOUT = 1.0


class Readers(Protocol):
    """What the writer uses of `read.facts.Facts`, which it may not import."""

    core: Core
    changed: asyncio.Event
    directory: Directory
    gated: GatedPods
    scheduled: dict[str, asyncio.Event]  # By placeholder. The readers set one when its pod is bound or refused.

    def served_by_dra(self, node: str) -> Container[str]: ...


class Writer:
    def __init__(self, api: Api, facts: Readers, placeholder_image: str, tasks: asyncio.TaskGroup) -> None:
        self.order = WriteOrder(tasks)
        self.outbox = Outbox(self.order)
        self.notices = Notices(api, self.outbox, facts.gated, self._report)
        self.evictions = Evictions(api, self.notices, self.outbox, lambda pod: facts.core.disruption_budget_of(pod))
        self._api, self._facts, self._image = api, facts, placeholder_image
        self._slots = Slots()
        self._reserving_since: dict[Key, float] = {}
        self._creating: dict[str, asyncio.Event] = {}  # By placeholder, and set when the last try is over.
        self._expired: set[str] = set()  # Pods that are still stopping, which the core may ask for again.
        for kind in get_args(Action):  # An alert on a rate cannot see a series that begins at 1.
            metrics.REFUSALS.labels(kind.__name__)

    def carry_out(self, action: Action) -> None:
        """Starts an action. The core waits for each result, so an error of muster's own is reported as a refusal."""
        try:
            self._begin(action)
        except Exception as error:
            self._report(refused_whole(action, message_of(error)))

    def _begin(self, action: Action) -> None:
        match action:
            case Reserve(gang):
                self._start(action, [("placeholders", gang)], partial(self._reserve, action))
            case HandOver(pods=pods):
                for pod in pods:
                    self.notices.stop_explaining(pod)
                self._start(action, [pod.uid for pod in pods], partial(self._hand_over, action))
            case Nominate(pod, node):
                self._start(action, [pod.uid], partial(self._one, action, pod, partial(self._nominate, node, pod)))
            case Evict():
                self._start(action, keys_of(action), partial(self.evictions.evict, action))
            case Preempt(gang):
                self.outbox.cancel("gang", gang, gang.namespace)
                self._start(action, [("gang", gang), *keys_of(*action.evictions)], partial(self._preempt, action))
            case Expire(pods, jobs):
                for pod in pods:
                    self.notices.stop_explaining(pod)
                uids = [*(pod.uid for pod in pods), *(job.uid for job in jobs)]
                self._start(action, uids, partial(self._expire, action, self._newly_expired(pods)))
            case Notify(pod):
                self._start(action, [(TRACKING, pod.uid)], partial(self.evictions.notify, action))
            case RewriteRun(pod, run):
                rewrite = partial(rewrite_run, self._api, pod, run)
                self._start(action, [pod.uid], partial(self._one, action, pod, rewrite))
            case Resume(job):
                resume = partial(suspending.resume, self._api, job)
                self._start(action, [job.uid], partial(self._one, action, job, resume))
            case Fail(pod=pod, message=message):
                self.notices.stop_explaining(pod)
                fail = partial(self._set_failed, pod, "ResourceReservationTimeout", message, "the gang timed out")
                self._start(action, [pod.uid], partial(self._one, action, pod, fail))
            case Explain(pod, reason):
                self.notices.explain(pod, reason)
            case Announce(about, reason, message, preemption):
                self.notices.announce(about, reason, message, preemption)
            case Save(gang, record):
                self.notices.save_gang(action)
                if record is None:
                    self._reserving_since.pop(gang, None)
            case SaveQueue():
                self.notices.save_queue(action)
            case SaveHistory():
                self.notices.save_history(action)

    def _start(self, action: Action, keys: Iterable[object], write: Callable[[], Awaitable[Result]]) -> None:
        async def write_and_report() -> None:
            try:
                result = await write()
            except Exception as error:
                result = refused_whole(action, message_of(error))
            self._report(result)

        self.order.start(keys, write_and_report)

    def _report(self, result: Result) -> None:
        if result.refused:
            kind = type(result.action).__name__
            metrics.REFUSALS.labels(kind).inc()
            log.warning("a write for %s was refused: %s", kind, next(iter(result.refused.values())))
        self._facts.core.report(result, time.time())
        if result.refused or isinstance(result.action, Reserve | HandOver | Evict | Preempt | Resume):
            self._facts.changed.set()

    async def _one(self, action: Action, about: Pod | Job, write: Callable[[], Awaitable[object]]) -> Result:
        message = await self._slots.attempt(about.namespace, write)
        return Result(action, {} if message is None else {about.uid: message})

    async def _each(
        self, items: dict[str, T], write: Callable[[T], Awaitable[object]], namespace: str = ""
    ) -> dict[str, str]:
        """Makes the writes side by side, in the slots of each item's namespace or the given one. Returns refusals."""
        refused: dict[str, str] = {}
        pending = iter(items.items())

        async def work() -> None:
            for name, item in pending:
                message = await self._slots.attempt(getattr(item, "namespace", namespace), partial(write, item))
                if message is not None:
                    refused[name] = message

        workers = min(len(items), _SIDE_BY_SIDE)
        if workers < 2:
            await work()
        else:
            await asyncio.gather(*(work() for _ in range(workers)))
        return refused

    async def _reserve(self, action: Reserve) -> Result:
        refused, failed = await self._drop(action.drop, action.gang.namespace), dict[str, str]()

        async def create(seats: list[NewPlaceholder]) -> None:
            self._creating[name := pod_of(seats[0].name)] = asyncio.Event()
            try:
                if not failed:
                    await self._create(action.gang, seats)
            except Exception as error:
                failed[seats[0].name] = message_of(error)
            self._creating.pop(name).set()

        if action.create and not refused:
            self._reserving_since.setdefault(action.gang, time.monotonic())
            await self._at_the_schedulers_pace(by_pod(action.create), create, action.gang.namespace, failed)
        return Result(action, refused | _without_names(failed))

    async def _at_the_schedulers_pace(
        self, pods: dict[str, T], create: Callable[[T], Awaitable[None]], namespace: str, failed: Sized
    ) -> None:
        """Creates placeholders a few at a time, so that a large gang does not fill kube-scheduler's shared queue."""
        left, scheduled = deque(pods.items()), self._facts.scheduled

        async def work() -> None:
            while left and not failed:
                name, item = left.popleft()
                scheduled[name] = has_had_its_turn = asyncio.Event()
                await self._slots.attempt(namespace, partial(create, item))
                if left and not failed:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(has_had_its_turn.wait(), _SCHEDULER_TIMEOUT)
                del scheduled[name]

        await asyncio.gather(*(work() for _ in range(min(len(pods), _SIDE_BY_SIDE))))

    async def _create(self, gang: Key, seats: list[NewPlaceholder]) -> None:
        twin = placeholders.priority_class(seats[0].priority)
        if not self._facts.directory.classes.get(twin["metadata"]["name"]):
            await self._api.ensure(path("priorityclasses"), twin)
        pod = placeholders.build(gang, seats, self._image, time.time(), self._facts.served_by_dra(seats[0].node))
        for tries_left in reversed(range(_NEW_CLASS_TRIES)):
            try:
                await self._api.ensure(path("pods", names.PLACEHOLDER_NAMESPACE), pod)
                return
            except ApiError as error:
                # The API server looks classes up in a cache.
                if not tries_left or "no PriorityClass" not in error.message:
                    raise
                await asyncio.sleep(_NEW_CLASS_PAUSE)

    async def _drop(self, dropped: Sequence[str], namespace: str) -> dict[str, str]:
        urls = {name: path("pods", names.PLACEHOLDER_NAMESPACE, name) for name in map(pod_of, dropped)}
        # A create whose answer was lost is tried again, and would bring back what was deleted meanwhile.
        for is_over in list(filter(None, map(self._creating.get, urls))):
            await is_over.wait()
        refused = await self._each(urls, partial(self._api.delete, gracePeriodSeconds=0), namespace)
        return _without_names({name: refused[pod_of(name)] for name in dropped if pod_of(name) in refused})

    async def _nominate(self, node: str, pod: Pod) -> None:
        await edits.nominate(self._api, pod.namespace, pod.name, pod.uid, node, may_be_bound=not pod.gated)

    async def _hand_over(self, action: HandOver) -> Result:
        async def lift(pod: Pod) -> None:
            move, rules = action.moves.get(pod.uid), self._facts.gated.rules.get(pod.uid)
            spec = tied_to_flavor(move.pinning, *rules) if move and move.pinning and rules else None
            await edits.lift_gate(self._api, pod.namespace, pod.name, pod.uid, final_marks(pod, move), spec)
            metrics.WAIT_SECONDS.observe(max(time.time() - pod.created, 0))

        # Without its nomination a member only risks its seat, which is then repaired.
        elsewhere = {pod.uid: pod for pod in action.pods if pod.nominated != action.node}
        refused = await self._each(elsewhere, partial(self._nominate, action.node))
        for message in set(refused.values()):
            log.warning("a member is handed its seat without a nomination: %s", message)
        if action.placeholders:
            # The API server patches the pod in its watch cache. If that lacks the nomination, it finds out only when
            # it stores the result, and does the whole patch again. A lone pod is not made to wait for this saving.
            with suppress(TimeoutError):
                async with asyncio.timeout(_WATCH_TIMEOUT):
                    for uid in elsewhere.keys() - refused.keys():
                        await self._facts.gated.until_nominated(uid)
        refused = await self._drop(action.placeholders, action.pods[0].namespace)
        refused |= await self._each({pod.uid: pod for pod in action.released(refused)}, lift)
        for since in filter(None, (self._reserving_since.pop(gang, None) for gang in action.gangs)):
            metrics.ADMISSION_SECONDS.observe(time.monotonic() - since)
        return Result(action, refused)

    def _newly_expired(self, pods: Iterable[Pod]) -> list[Pod]:
        new = [pod for pod in pods if pod.uid not in self._expired]
        self._expired = {*filter(self._facts.core.pod, self._expired), *(pod.uid for pod in new)}
        return new

    async def _expire(self, action: Expire, new: list[Pod]) -> Result:
        async def stop(work: Pod | Job) -> None:
            if isinstance(work, Job):
                if not await suspending.expire(self._api, work, action.message):
                    for pod in action.pods:
                        await stop(pod)
                return
            await edits.expire(self._api, "pods", work.namespace, work.name, work.uid, action.message)
            if not work.node:  # No kubelet would see its deadline.
                await self._set_failed(work, "DeadlineExceeded", action.message, "past its time limit")

        jobs: dict[str, Pod | Job] = {job.uid: job for job in action.jobs}
        # Whoever owns a Job can keep its controller from seeing the deadline, so the second time its pods get theirs.
        first_time = {pod.uid for pod in new}
        others = {pod.uid: pod for pod in action.pods if not pod.belongs_to(jobs) or pod.uid not in first_time}
        refused = await self._each(jobs | others, stop)
        spared = {pod.uid for pod in new if pod.uid in refused or pod.belongs_to(refused)}
        self._expired -= spared
        metrics.EXPIRED_PODS.inc(len(new) - len(spared))
        return Result(action, refused)

    async def _set_failed(self, pod: Pod, reason: str, message: str, in_brief: str) -> None:
        status = {"phase": "Failed", "reason": reason, "message": printable(message)}
        meta = {"uid": pod.uid, **waiting_label(pod, f"failed: {in_brief}")}
        await self._api.patch(path("pods", pod.namespace, pod.name, "status"), {"metadata": meta, "status": status})

    async def _preempt(self, action: Preempt) -> Result:
        try:
            await self.notices.write_gang(action.gang, action.record)
        except Exception as error:  # Without the record, a restart would give the freed room to anyone.
            return Result(action, {RECORD: message_of(error)})
        evicted, refused = await self.evictions.preempt(action)
        return Result(action, refused, tuple(evicted))


def _without_names(refused: dict[str, str]) -> dict[str, str]:
    """Takes placeholders' names out of refusals. Each try has a new name, but the cause is the same."""
    return {name: message.replace(pod_of(name), "<placeholder>") for name, message in refused.items()}
