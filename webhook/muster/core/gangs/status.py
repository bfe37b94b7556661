"""What users see of a gang: a reason on every waiting pod, and its record."""

from muster.core.gangs.breaking_up import breaks_of
from muster.core.gangs.eviction import AFTER_THE_RECORD
from muster.core.gangs.notice import give_notice
from muster.core.state.gang import MINIMUM, NOBODY, REPAIR, Gang
from muster.core.state.members import Member
from muster.core.state.seats import Held, Promised
from muster.core.state.whole import State
from muster.core.values import reasons
from muster.core.values.actions import Announce, Explain, Save
from muster.core.values.causes import Code
from muster.core.values.events import EventReason
from muster.core.values.model import Job, Phase
from muster.core.values.reasons import Reason, says_the_same
from muster.core.values.records import GangRecord, GroupRecord, PromiseRecord
from muster.core.values.timing import Basis, ExpectedStart


def report_status(state: State, gang: Gang) -> None:
    overall, stale = gang_reason(state, gang), gang.status.stale
    give_notice(state, gang, stale)
    terms = overall, gang.phase, getattr(overall, "limit", None)
    if gang.status.terms != terms and gang.members.waiting:
        gang.status.terms = terms
        stale.update(dict.fromkeys(gang.members.all))
    if stale:
        gang.status.stale = {}
    for uid in stale:
        member = gang.members.all.get(uid)
        if not (member and member.is_waiting and (reason := _pod_reason(state, gang, member, overall))):
            gang.status.reported.pop(uid, None)
        elif not says_the_same(gang.status.reported.get(uid), reason):
            gang.status.reported[uid] = reason
            state.do(Explain(member.pod, reason))
    if not gang.lone and (job := gang.job or state.cluster.jobs.get(gang.declared.job)):
        _report_on_job(state, gang, job, overall)
    has_record = gang.owner is not NOBODY and (gang.promised if gang.lone else gang.has_work)
    record = record_of(state, gang) if has_record else None
    if record != gang.status.saved:
        gang.status.saved = record
        state.do(Save(gang.key, record))
    if gang.is_gone and state.gangs.get(gang.key) is gang:
        del state.gangs[gang.key]


def _report_on_job(state: State, gang: Gang, job: Job, reason: Reason | None) -> None:
    """Says in an Event why the job waits. Users look at what they submitted, and a suspended Job has no pods."""
    reported = gang.status.reported.pop(job.uid, None)
    waits = job.held if gang.job else MINIMUM in state.backlog.asks_of(gang) or gang.phase is Phase.PREEMPTING
    if waits and reason and reason is not reasons.RESERVING:
        gang.status.reported[job.uid] = reason
        if not says_the_same(reported, reason):
            state.do(Announce(job, EventReason.WAITING, str(reason)))


def note_saved(gang: Gang, record: GangRecord) -> None:
    """Sets what the gang's stored record is taken to be. It is written again when the gang differs from that."""
    gang.status.saved = record


def gang_reason(state: State, gang: Gang) -> Reason | None:
    if gang in state.aside:
        return state.aside[gang]
    if gang.evicting:
        return reasons.OUT_OF_TIME if gang.evicting.expired else reasons.EVICTING
    setback = gang.retry.reason
    match gang.phase:
        case Phase.QUEUED:
            ask = state.backlog.asks_of(gang).get(MINIMUM)
            return ask.lane.reason if ask else gang.asking.waits_for or setback
        case Phase.PREEMPTING:
            return _why_it_preempts(state, gang, MINIMUM)
        case Phase.RESERVING if not (setback and setback.cause().code == Code.WRITE_REFUSED):
            return reasons.SCALING_UP if gang.seats.nodeless else reasons.RESERVING
        case Phase.RUNNING if gang.deadlines.repair is not None:
            blocked = gang.touched_members(gang.members.blocked)
            return setback or next((member.blocker for member in blocked), reasons.REPAIRING)
        case Phase.FINISHED:
            return None
    return setback


def _pod_reason(state: State, gang: Gang, member: Member, overall: Reason | None) -> Reason | None:
    if member.blocker:
        return member.blocker
    if ask := state.backlog.asks_of(gang).get(member.pod.uid):
        return ask.lane.reason
    seat = gang.seats.find(member.pod.uid)
    if seat is None:
        return reasons.BEYOND_MINIMUM if gang.phase is Phase.RESERVING else overall or reasons.NEXT_RUN
    if isinstance(seat.state, Promised):
        return _why_it_preempts(state, gang, member.pod.uid if seat.extra else REPAIR if seat.lost else MINIMUM)
    return reasons.SCALING_UP if isinstance(seat.state, Held) and not seat.node else overall or reasons.HANDING_OVER


def _notice_ends(state: State, gang: Gang, promise: str) -> float | None:
    """Returns when the notice of that promise's victims ends, if it is still running."""
    told = state.giving_notice.get(gang, {}).get(promise)
    return told.until if told and state.now < told.until else None


def _why_it_preempts(state: State, gang: Gang, promise: str) -> Reason:
    until = _notice_ends(state, gang, promise)
    return reasons.giving_notice(until) if until else reasons.PREEMPTING


def _expected_start(state: State, gang: Gang) -> ExpectedStart | None:
    if gang.phase is Phase.QUEUED:
        return state.backlog.expected.get((gang.key, MINIMUM))
    until = _notice_ends(state, gang, next(iter(gang.promised), MINIMUM) if gang.lone else MINIMUM)
    return ExpectedStart(until, Basis.LIMITS) if until else None


def record_of(state: State, gang: Gang) -> GangRecord:
    reason, spec, seats = gang_reason(state, gang), gang.spec, gang.seats
    evicting = gang.evicting if gang.evicting and gang.evicting.ask_at != AFTER_THE_RECORD else None
    evicting = None if evicting and evicting.expired else evicting  # A restart finds an expiry from the run's limit.
    groups = [
        GroupRecord(
            name,
            size,
            gang.members.of(name).running - gang.members.of(name).starting,
            seats.of(name).open,
            seats.of(name).lost,
            gang.members.of(name).failed,
        )
        for name, size in gang.minimum.items()
    ]
    breaks = state.back_offs.failures(breaks_of(gang), state.now)
    return GangRecord(
        Phase.PREEMPTING if gang.lone else gang.phase,
        gang.owner.queue,
        gang.owner.user,
        gang.priority,
        spec.timeout,
        spec.on_timeout,
        tuple(groups),
        held=seats.minimum.open - seats.minimum.loose,
        waiting=gang.members.waiting,
        message=str(reason or ""),
        topology=spec.topology,
        elastic=spec.elastic,
        deadline=gang.deadlines.seats,
        repair_deadline=gang.deadlines.repair,
        evicting=evicting.message if evicting else "",
        promises=tuple([PromiseRecord(n, p.nodes, p.victims, p.whole, p.deadline) for n, p in gang.promised.items()]),
        cause=reason.cause() if reason else None,
        preempted=evicting is not None and evicting.preempted,
        expected_start=_expected_start(state, gang),
        run=gang.clock.run if gang.clock.has_run else None,
        breaks=breaks,
        paused_until=state.back_offs.until(breaks_of(gang)) if breaks else None,
        flavors=tuple(dict.fromkeys(filter(None, map(gang.flavor_of, gang.minimum)))),
        ran_before=gang.clock.ran_before,
        repair_credit=gang.deadlines.repair_credit,
        job=gang.declared.title,
    )
