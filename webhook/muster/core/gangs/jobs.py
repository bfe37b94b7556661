"""Resumes the Jobs that muster has suspended: a gang once its seats are held, and a victim once its pods are gone."""

from muster.core.gangs.eviction import evict, evict_whole
from muster.core.gangs.handover import awaits_pods_under_quota, is_whole, start
from muster.core.state.agenda import Change
from muster.core.state.gang import MINIMUM, Gang
from muster.core.state.members import Eviction
from muster.core.state.whole import State
from muster.core.values.actions import Resume
from muster.core.values.model import Job, Phase
from muster.core.values.needs import Need
from muster.core.values.reasons import TIMED_OUT, NoRoom

# A ResourceQuota counts a new pod a moment before the watch of pods shows it.
_QUOTA_PATIENCE = 2.0


def start_job(state: State, gang: Gang) -> None:
    """Resumes the gang's Job once its seats are held. The gang has started when the watch shows the Job resumed."""
    may_run = gang.phase is Phase.RUNNING or (gang.phase is Phase.RESERVING and is_whole(gang))
    if gang.job and gang.job.held and gang.phase is Phase.QUEUED and _prediction_fails(state, gang):
        _resume(state, gang.job)
    elif gang.job and may_run and not gang.evicting:
        if gang.job.held:
            _resume(state, gang.job)
        elif gang.phase is Phase.RESERVING:
            start(state, gang)


def _prediction_fails(state: State, gang: Gang) -> bool:
    """Whether the Job's template can never fit. Other webhooks may yet change its pods, so those get their own try."""
    ask = state.backlog.asks_of(gang).get(MINIMUM)
    reason = ask.lane.reason if ask else gang.retry.reason
    if state.autoscaling:
        return reason is TIMED_OUT
    return isinstance(reason, NoRoom) and reason.hopeless and any(state.ledger.capacity.values())


def follow_resource_quota(state: State, gang: Gang) -> None:
    """Suspends a Job again if a ResourceQuota has let it make only some of its pods.

    The pods that it has would hold that quota at the gate, and two such Jobs would block each other for good. Admission
    may have made the pods larger than their template, so the Job queues again with their real size.
    """
    job, pod = gang.job, gang.members.founder()
    shortage = None
    if job and pod and not job.waits_as_pods and awaits_pods_under_quota(state, gang):
        shortage = state.ledger.over_resource_quota(job.namespace, pod.shape.request, seats=False)
    if not (job and pod and shortage):
        gang.short_of_quota_since = None
        return
    gang.short_of_quota_since = gang.short_of_quota_since or state.now
    state.look_again(gang, gang.short_of_quota_since + _QUOTA_PATIENCE)
    if state.now >= gang.short_of_quota_since + _QUOTA_PATIENCE:
        gang.real_request, gang.short_of_quota_since = pod.shape.request, None
        message = f"no member has started, and the Job queues again: {shortage}"
        evict_whole(gang, Eviction(message, state.now))
        evict(gang, (member.pod for member in gang.members), Eviction(message, state.now))


def follow_job(state: State, uid: str) -> None:
    job = state.cluster.jobs.get(uid)
    is_victim = job is not None and job.held and not job.member
    has_pods = job is not None and bool(state.cluster.pods_of_job(job))
    state.agenda.jobs.sleep(uid, ((Need.NO_PODS, uid),) if is_victim and has_pods else ())
    if not (job and job.held):
        state.resuming.pop(uid, None)
    elif is_victim and not has_pods:
        _resume(state, job)


def forget_resuming(state: State, uid: str) -> None:
    """Forgets that muster asked to resume the Job, so that it asks again if the Job should still run."""
    state.resuming.pop(uid, None)
    state.agenda.note(Change.JOB_CHANGED, uid)
    if gang := state.gang_of.get(uid):
        gang.touch()


def _resume(state: State, job: Job) -> None:
    if state.resuming.get(job.uid) is not job:
        state.resuming[job.uid] = job
        state.do(Resume(job))
