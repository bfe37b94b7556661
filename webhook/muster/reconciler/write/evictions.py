"""Makes pods leave: through the Eviction API, or by suspending their job."""

import logging
from functools import partial

from muster import metrics
from muster.core.values.actions import Evict, Notify, Preempt, Result
from muster.core.values.dates import rfc3339
from muster.core.values.model import LONGEST_GRACE, Job, Pod
from muster.kube import edits
from muster.kube.client import Api, path
from muster.reconciler.write import suspending
from muster.reconciler.write.notices import Notices
from muster.reconciler.write.ordering import Outbox, message_of, refusal_of

log = logging.getLogger(__name__)
TRACKING = "finalizer"


class Evictions:
    def __init__(self, api: Api, notices: Notices, outbox: Outbox) -> None:
        self._api, self._notices, self._outbox = api, notices, outbox

    def track_again(self, pod: Pod) -> None:
        track = partial(edits.track, self._api, pod.namespace, pod.name, pod.uid)
        self._outbox.insist(TRACKING, pod.uid, track, namespace=pod.namespace)

    async def notify(self, action: Notify) -> None:
        pod, when = action.pod, None if action.at is None else rfc3339(action.at)
        await edits.mark_stop(self._api, pod.namespace, pod.name, pod.uid, when, is_uncounted=action.is_uncounted)

    async def evict(self, action: Evict) -> Result:
        evicted: list[str] = []
        refused: dict[str, str] = {}
        for step in _steps(action):
            uids = [pod.uid for pod in _pods_of(step, action)]
            try:
                await self._remove(step, action)
                evicted += uids
            except Exception as error:
                refused |= dict.fromkeys([step.uid, *uids], message_of(error))
        return Result(action, refused, tuple(evicted))

    async def preempt(self, action: Preempt) -> tuple[list[str], dict[str, str]]:
        """Returns the pods that were evicted, and those that were refused. It stops at the first refusal."""
        steps = [(step, each) for each in action.evictions for step in _steps(each)]
        evicted: list[str] = []
        # Budgets were counted in the plan. A dry run finds what else objects, such as another webhook.
        for dry_run in (True, False) if len(steps) > 1 else (False,):
            for step, each in steps:
                uids = [pod.uid for pod in _pods_of(step, each)]
                try:
                    if not dry_run:
                        await self._remove(step, each)
                        evicted += uids
                    elif isinstance(step, Pod):
                        await self._evict(step, dryRun=["All"])
                except Exception as error:
                    log.warning("could not preempt %s/%s: %s", step.namespace, step.name, message_of(error))
                    # The preemptor's owner sees this message, and must learn no names from the victim's namespace.
                    return evicted, dict.fromkeys(uids, "a PodDisruptionBudget or a webhook protects a victim")
        if steps:
            metrics.PREEMPTIONS.inc()
        return evicted, {}

    async def _remove(self, step: Pod | Job, action: Evict) -> None:
        if isinstance(step, Job):
            if not await suspending.suspend(self._api, step):
                for pod in _pods_of(step, action):
                    await (self._evict_uncounted if pod.tracked else self._evict)(pod)
        elif not await (self._evict_uncounted if step.tracked else self._evict)(step):
            return
        reason = "Preempted" if action.preempted else "Evicted"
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


def _steps(action: Evict) -> list[Pod | Job]:
    """Returns what to suspend and evict. A driver goes last, or its executors would go with it, past their budget."""
    # A pod that is still there when its Job has been suspended already, or that would take too long, is evicted too.
    suspended = {job.uid for job in action.suspend if not job.held}
    pods = (pod for pod in action.pods if not pod.belongs_to(suspended) or pod.lingers)
    return [*action.suspend, *sorted(pods, key=lambda pod: bool(pod.member and pod.member.leader))]


def _pods_of(step: Pod | Job, action: Evict) -> list[Pod]:
    return [step] if isinstance(step, Pod) else [pod for pod in action.pods if pod.belongs_to([step.uid])]
