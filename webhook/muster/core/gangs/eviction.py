"""Marks members for eviction, and keeps asking until they go."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from muster.core.gangs.holding import drop_promise, remove_seats
from muster.core.state.agenda import Change
from muster.core.state.gang import Gang
from muster.core.state.members import Eviction
from muster.core.state.whole import State, View
from muster.core.values.actions import Evict, Fail, Party, Preemption
from muster.core.values.model import Job, Pod, membership
from muster.core.values.timing import NEVER

RETRY_AFTER = 5.0
AFTER_THE_RECORD = NEVER  # The `ask_at` of an eviction in a `Preempt`, which first saves the asker's record.


def patience_for(pods: int) -> int:
    """Returns how long that many victims have to begin stopping before their preemptor plans again."""
    return 30 + pods // 20


def is_stopping(eviction: Eviction | None) -> bool:
    """Whether there is an eviction that no longer waits for a notice to end."""
    return eviction is not None and not eviction.awaits_notice


def job_to_suspend(state: View, pod: Pod, *, with_its_gang: bool = False) -> Job | None:
    """Returns the job that has to be suspended to remove the pod, because an eviction would fail that job."""
    own, above = state.cluster.jobs_of(pod)
    fails_its_own = own is not None and not own.survives_eviction
    if above and not above.survives_eviction and (with_its_gang or fails_its_own or membership(pod).is_vital):
        return above
    return own if fails_its_own else None


def evict(gang: Gang, pods: Iterable[Pod], eviction: Eviction) -> None:
    for member in gang.touched_members([pod.uid for pod in pods]):
        if not is_stopping(member.eviction):
            gang.put_member(replace(member, eviction=eviction))


def evict_whole(gang: Gang, eviction: Eviction) -> None:
    """Marks the whole gang for eviction. Its seats stay for now, since a refused preemption spares its victims."""
    for name in list(gang.promised):
        drop_promise(gang, name)
    gang.set_evicting(eviction)
    evict(gang, (member.pod for member in gang.members if member.is_admitted), eviction)


def action_for(state: State, pods: Iterable[Pod], eviction: Eviction) -> Evict:
    pods = tuple(pods)
    jobs: dict[str, Job] = {}
    for pod in pods:
        gang = state.gang_of[pod.uid]
        if job := job_to_suspend(state, pod, with_its_gang=gang.evicting is not None and not gang.disbanded):
            jobs[job.uid] = job
        if gang.evicting and gang.job and not gang.job.waits_as_pods:  # So that it makes no pods until it has seats.
            jobs[gang.job.uid] = gang.job
    preemption = preemption_of(state.gang_of[pods[0].uid], eviction) if pods and eviction.preempted else None
    above = state.cluster.jobs_of(pods[0])[1] if pods else None
    return Evict(pods, tuple(jobs.values()), eviction.message, eviction.preempted, preemption, above)


def party_of(gang: Gang) -> Party:
    named = gang.founder() if gang.lone else gang.job
    return Party(gang.key.namespace, named.name if named else gang.key.name, gang.owner.queue, gang.declared.title)


def preemption_of(victim: Gang, eviction: Eviction, *, seat: bool = False) -> Preemption:
    return Preemption(party_of(victim), eviction.asker, eviction.decided, seat, eviction.booking)


def follow_evictions(state: State, gang: Gang, touched: Iterable[str]) -> None:
    if gang.evicting and (gang.evicting.expired or gang.evicting.ask_at != AFTER_THE_RECORD):
        remove_seats(gang, gang.seats)
    if not gang.members.in_transition:
        return
    due: dict[Eviction, list[Pod]] = defaultdict(list)
    for member in gang.touched_members(touched):
        state.look_again(gang, member.spared_until)
        if member.spared_until is not None and state.now >= member.spared_until:
            gang.put_member(member := replace(member, spared_until=None))
            state.agenda.note(Change.SPARING_ENDED)
        if member.eviction and not member.pod.is_leaving:
            state.look_again(gang, member.eviction.ask_at)
            if state.now >= member.eviction.ask_at:
                again = replace(member.eviction, ask_at=state.now + RETRY_AFTER)
                gang.put_member(replace(member, eviction=again))
                due[again].append(member.pod)
    for eviction, pods in due.items():
        if eviction.by_failing:
            state.decision.actions += (Fail(pod, eviction.message) for pod in pods)
        else:
            state.do(action_for(state, pods, eviction))
