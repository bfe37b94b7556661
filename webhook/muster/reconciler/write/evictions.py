"""Makes pods leave: through the Eviction API, or by suspending their job."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from weakref import WeakValueDictionary

from muster import metrics
from muster.core.values.actions import Evict, Notify, Preempt, Result
from muster.core.values.dates import rfc3339
from muster.core.values.events import EventReason
from muster.core.values.model import LONGEST_GRACE, Job, Pod
from muster.kube import edits
from muster.kube.client import Api, path
from muster.reconciler.write import suspending
from muster.reconciler.write.notices import Notices
from muster.reconciler.write.ordering import Outbox, Slots, message_of, refusal_of

log = logging.getLogger(__name__)
TRACKING = "finalizer"
_SIDE_BY_SIDE = 32
Step = tuple[Pod | Job, Evict]  # A pod to evict or a job to suspend, with the action that asks for it.


class Evictions:
    def __init__(self, api: Api, notices: Notices, outbox: Outbox, budget_of: Callable[[Pod], str | None]) -> None:
        self._slots = Slots()  # Stopping work has slots of its own, so that no admission waits behind it.
        self._api, self._notices, self._outbox, self._budget_of = api, notices, outbox, budget_of
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    def track_again(self, pod: Pod) -> None:
        track = partial(edits.track, self._api, pod.namespace, pod.name, pod.uid)
        self._outbox.insist(TRACKING, pod.uid, track, namespace=pod.namespace)

    async def notify(self, action: Notify) -> Result:
        pod, when = action.pod, None if action.at is None else rfc3339(action.at)
        mark = partial(edits.mark_stop, self._api, pod.namespace, pod.name, pod.uid, when)
        message = await self._slots.attempt(pod.namespace, partial(mark, is_uncounted=action.is_uncounted))
        return Result(action, {} if message is None else {pod.uid: message})

    async def evict(self, action: Evict) -> Result:
        evicted: list[str] = []
        refused: dict[str, str] = {}
        for stage in _stages(action):
            for (step, _), message in await self._side_by_side(stage, stops_at_refusal=False):
                uids = [pod.uid for pod in _pods_of(step, action)]
                if message is None:
                    evicted += uids
                else:
                    refused |= dict.fromkeys([step.uid, *uids], message)
        return Result(action, refused, tuple(evicted))

    async def preempt(self, action: Preempt) -> tuple[list[str], dict[str, str]]:
        """Returns the pods that were evicted, and those that were refused. After a refusal it starts no more."""
        stages = _stages(*action.evictions)
        steps = [each for stage in stages for each in stage]
        rounds = [(stage, False) for stage in stages]
        if len(steps) > 1:  # Budgets were counted in the plan. A dry run finds what else objects, such as a webhook.
            rounds.insert(0, (steps, True))
        evicted: list[str] = []
        refused: dict[str, str] = {}
        for stage, is_dry_run in rounds:
            for (step, each), message in await self._side_by_side(stage, is_dry_run=is_dry_run):
                uids = [pod.uid for pod in _pods_of(step, each)]
                if message is not None:
                    log.warning("could not preempt %s/%s: %s", step.namespace, step.name, message)
                    # The preemptor's owner sees this message, and must learn no names from the victim's namespace.
                    refused |= dict.fromkeys(uids, "a PodDisruptionBudget or a webhook protects a victim")
                elif not is_dry_run:
                    evicted += uids
            if refused:
                return evicted, refused
        if steps:
            metrics.PREEMPTIONS.inc()
        return evicted, {}

    async def _side_by_side(
        self, steps: list[Step], *, is_dry_run: bool = False, stops_at_refusal: bool = True
    ) -> list[tuple[Step, str | None]]:
        """Returns the steps that were tried, each with the message of its refusal or None."""
        tried: list[tuple[Step, str | None]] = []
        left = deque(steps)
        is_stopped = False

        async def attempt(step: Pod | Job, action: Evict) -> None:
            nonlocal is_stopped
            if is_stopped:
                return
            try:
                if not is_dry_run:
                    await self._remove(step, action)
                elif isinstance(step, Pod):
                    await self._evict(step, dryRun=["All"])
                tried.append(((step, action), None))
            except Exception as error:
                tried.append(((step, action), message_of(error)))
                is_stopped = stops_at_refusal

        async def work() -> None:
            while left and not is_stopped:
                step, action = left.popleft()
                async with nullcontext() if is_dry_run else self._turn_of(step):
                    await self._slots.attempt(step.namespace, partial(attempt, step, action))

        await asyncio.gather(*(work() for _ in range(min(len(steps), _SIDE_BY_SIDE))))
        return tried

    def _turn_of(self, step: Pod | Job) -> AbstractAsyncContextManager[None]:
        """The pods of one disruption budget go one at a time.

        Each eviction updates the budget's status. When two conflict, the API server pauses one for half a second, and
        in the end answers 409, as it does for a pod that has been replaced.
        """
        budget = self._budget_of(step) if isinstance(step, Pod) else None
        if budget is None:
            return nullcontext()
        return self._turns.setdefault((step.namespace, budget), asyncio.Lock())

    async def _remove(self, step: Pod | Job, action: Evict) -> None:
        if isinstance(step, Job):
            if not await suspending.suspend(self._api, step):
                for pod in _pods_of(step, action):
                    await (self._evict_uncounted if pod.tracked else self._evict)(pod)
        elif not await (self._evict_uncounted if step.tracked else self._evict)(step):
            return
        reason = EventReason.PREEMPTED if action.preempted else EventReason.EVICTED
        pods = _pods_of(step, action)
        metrics.EVICTIONS.inc(len(pods))
        above = [action.part_of] if action.part_of and action.pods[0] in pods else []
        for about in dict.fromkeys([step, *pods, *above]):
            self._notices.announce(about, reason, action.message, action.preemption)

    async def _evict_uncounted(self, pod: Pod) -> bool:
        await self._evict(pod, dryRun=["All"])  # A budget may refuse for hours, and each try would risk the count.
        await edits.untrack(self._api, pod.namespace, pod.name, pod.uid)
        try:
            return await self._evict(pod)
        except Exception:
            if await refusal_of(partial(edits.track, self._api, pod.namespace, pod.name, pod.uid)) is not None:
                self.track_again(pod)
            raise

    async def _evict(self, pod: Pod, **options: object) -> bool:
        if pod.lingers:
            options["gracePeriodSeconds"] = LONGEST_GRACE
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, **options},
        }
        return await self._api.unless({404, 409}, "POST", path("pods", pod.namespace, pod.name, "eviction"), body)


def keys_of(*actions: Evict) -> list[object]:
    """Returns the keys of the other writes that these evictions must not overlap with."""
    pods = ((TRACKING, pod.uid) for action in actions for pod in action.pods if pod.tracked)
    return [*(job.uid for action in actions for job in action.suspend), *pods]


def _stages(*actions: Evict) -> tuple[list[Step], ...]:
    """Returns the jobs to suspend, then the pods to evict, then the drivers.

    A driver goes last, or its executors would go with it, past their budget.
    """
    jobs: list[Step] = []
    pods: list[Step] = []
    drivers: list[Step] = []
    for action in actions:
        jobs += ((job, action) for job in action.suspend)
        suspended = {job.uid for job in action.suspend if not job.held}
        for pod in action.pods:
            # A pod is evicted too if its Job has been suspended already, or if it would take too long to stop.
            if not pod.belongs_to(suspended) or pod.lingers:
                stage = drivers if pod.member and pod.member.leader else pods
                stage.append((pod, action))
    return jobs, pods, drivers


def _pods_of(step: Pod | Job, action: Evict) -> list[Pod]:
    return [step] if isinstance(step, Pod) else [pod for pod in action.pods if pod.belongs_to([step.uid])]
