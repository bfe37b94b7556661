"""A gang's run: when it started, how long it may and should take, and stopping it at its limit."""

import dataclasses
from collections.abc import Iterable

from msgspec.structs import replace

from muster.core.gangs import budgets
from muster.core.gangs.eviction import evict, evict_whole, is_stopping
from muster.core.state.agenda import Change
from muster.core.state.backlog import Ask
from muster.core.state.gang import Gang
from muster.core.state.history import Estimate, key_of_like_runs
from muster.core.state.members import Eviction
from muster.core.state.whole import State, View
from muster.core.values.actions import Announce, Expire, RewriteRun, SaveHistory
from muster.core.values.events import EventReason
from muster.core.values.model import Job, Owner, Phase, membership
from muster.core.values.needs import Awaited, Need
from muster.core.values.resources import Resources, total
from muster.core.values.timing import NEVER, OrderedLimit, Run, Timing, latest, shortest, show_duration

_ASK_AGAIN_AFTER = 30.0
_SAVE_HISTORY_EVERY = 5.0
_CLEAN_UP_WITHIN = 600.0  # An operator deletes a job's other pods within this long of the end of its main pod.
_PASSES_KEPT = 8  # How many passed reservations a run remembers. They are written on each pod.


def has_started(gang: Gang) -> bool:
    return gang.clock.run is not None and bool(gang.clock.has_run or gang.members.running)


def next_run(state: View, ask: Ask) -> Run:
    """Returns the run that the ask would be part of if it were granted now. A late member ends with its gang."""
    if ask.gang.clock.run and has_started(ask.gang):
        return ask.gang.clock.run
    return _new_run(state, ask.owner, ask.timing, ask.request, is_opportunistic=ask.is_opportunistic)


def estimate_of(state: View, ask: Ask) -> Estimate:
    run = next_run(state, ask)
    return state.history.estimate(ask.owner, ask.timing, run.like, run.longest)


def estimate_needs(state: View, ask: Ask) -> list[Awaited]:
    """Returns the needs that wake the ask when its estimate may have changed."""
    return [(Need.OTHER_ESTIMATE, key) for key in estimate_of(state, ask).keys]


def grant_run(state: State, ask: Ask) -> None:
    """Fixes the gang's limit and estimate as one of its asks is granted."""
    gang = ask.gang
    if gang.clock.run is None and gang.clock.has_run:
        _find_run(state, gang)
    _set_run(gang, next_run(state, ask))


def note_passed(gang: Gang, reservations: Iterable[tuple[int, float]]) -> None:
    """Records the number and the start of each reservation that the gang was let past on its estimate."""
    assert gang.clock.run
    gang.clock.run = dataclasses.replace(gang.clock.run, passed=(*reservations, *gang.clock.run.passed)[:_PASSES_KEPT])


def _new_run(state: View, owner: Owner, timing: Timing, request: Resources, *, is_opportunistic: bool) -> Run:
    limit = timing.limit_in(state.ledger.accounts.leaf(owner).properties)
    longest = shortest(limit, timing.deadline)
    like = "" if timing.service else key_of_like_runs(owner.user, request, longest)
    estimate = state.history.estimate(owner, timing, like, longest).seconds
    return Run(state.now, limit, estimate, (), timing.deadline, is_opportunistic, like, timing.ordered)


def _set_run(gang: Gang, run: Run | None) -> None:
    gang.clock.run = run
    gang.set_opportunistic(run is not None and run.opportunistic)


def timing_of(gang: Gang, order: OrderedLimit | None = None) -> Timing:
    """Returns the timing of the gang's next run. Its earlier runs count against a limit that adds up."""
    timing = gang.declared.timing.after(order)
    if timing.total_limit and gang.clock.ran_before:
        left = max(timing.total_limit - gang.clock.ran_before, 1)
        timing = dataclasses.replace(timing, limit=shortest(timing.limit, left))
    if gang.lone and timing.pod_deadline:
        timing = dataclasses.replace(timing, deadline=_deadline_of(gang, timing))
    return timing


def _deadline_of(gang: Gang, timing: Timing) -> float | None:
    """Returns the run's deadline. A pod's own counts only for a lone pod: a gang's controller may replace the pod."""
    return shortest(timing.deadline, timing.pod_deadline) if gang.lone else timing.deadline


def _follow_deadline(state: State, gang: Gang, run: Run) -> None:
    """Updates the run if activeDeadlineSeconds was edited, which Kubernetes allows while work runs."""
    founder = gang.founder()
    current = gang.job or (founder and state.cluster.pods.get(founder.uid))
    if not current:
        return
    deadline = _deadline_of(gang, membership(current).timing)
    if deadline != run.deadline:
        estimate = shortest(run.limit, deadline) if run.estimate == run.longest else run.estimate
        gang.clock.run = dataclasses.replace(run, deadline=deadline, estimate=estimate)


def _follow_ordered_limit(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Gives the run a time limit that has been ordered since it began, on its job or on one of the touched members."""
    run, founder = gang.clock.run, gang.members.founder()
    if not run or (founder and membership(founder).adopted) or (gang.evicting and gang.evicting.expired):
        return
    jobs = filter(None, (gang.job, *(state.cluster.jobs_of(founder) if founder else ())))
    pods = filter(None, map(state.cluster.pods.get, touched))  # A member keeps the membership that it started with.
    orders = (*(job.ordered_limit for job in jobs), *(membership(pod).timing.ordered for pod in pods))
    order = latest((run.ordered, *orders))
    if order and order is not run.ordered:
        limit = max(order.seconds - gang.clock.ran_before, 1)
        longest = shortest(limit, run.deadline)
        estimate = longest if run.estimate == run.longest else shortest(run.estimate, longest)
        gang.clock.run = dataclasses.replace(run, limit=limit, estimate=estimate, ordered=order)
        for member in gang.members:
            if member.is_admitted:
                state.do(RewriteRun(member.pod, gang.clock.run))


def note_has_run(gang: Gang) -> None:
    gang.clock.has_run = True


def note_ended_itself(gang: Gang) -> None:
    """Notes that a member has ended by itself. Facts carry no time, so the gang's next step fills that in."""
    gang.clock.ended_itself_at = NEVER


def note_booked_from(gang: Gang, moment: float) -> None:
    if gang.clock.booked_from != moment:
        gang.clock.booked_from = moment
        gang.touch()


def forget_run(gang: Gang) -> None:
    _set_run(gang, None)
    gang.clock.has_run, gang.clock.ended_itself_at, gang.clock.booked_from = False, None, NEVER


def restore_clock(state: State, gang: Gang, last_led: float) -> None:
    """After a restart: finds the gang's runs, and gives one that has only seats a run to start with."""
    clock, record = gang.clock, gang.status.saved
    if record and gang.job and gang.declared.timing.total_limit:
        clock.ran_before = record.ran_before
        if record.run and not clock.has_run:  # That run ended before its record was written.
            clock.ran_before += max(last_led - record.run.started, 0)
    if gang.phase is Phase.RUNNING:
        _notice_run(state, gang)
    if gang.seats.all and not (clock.run or gang.members.running or clock.has_run):
        timing, request = timing_of(gang), total(seat.shape.charge for seat in gang.seats)
        is_opportunistic = budgets.is_opportunistic(state, gang.owner, timing, request)
        _set_run(gang, _new_run(state, gang.owner, timing, request, is_opportunistic=is_opportunistic))


def start_clock(state: State, gang: Gang) -> None:
    """Moves the run's start to now if this is the gang's first release. Until then, it is the time of the grant."""
    if gang.clock.run and not (gang.clock.has_run or gang.members.running) and gang.clock.run.started != state.now:
        gang.clock.run = dataclasses.replace(gang.clock.run, started=state.now)


def stop_clock(state: State, gang: Gang) -> None:
    if gang.clock.run and gang.clock.has_run:
        timing, length = gang.declared.timing, state.now - gang.clock.run.started
        if gang.clock.is_timed and not timing.service and _has_run_its_course(state, gang):
            state.history.note(gang.owner, timing, gang.clock.run.like, length)
        if gang.job and timing.total_limit:
            gang.clock.ran_before += length
    forget_run(gang)
    gang.clock.is_timed = True


def _has_run_its_course(state: State, gang: Gang) -> bool:
    """Whether the run ended by itself or at its limit. One that was deleted, preempted or broken teaches nothing."""
    if gang.evicting:
        return gang.evicting.expired
    if any(each.pod.disrupted for each in gang.lost):
        return False
    return gang.clock.ended_itself_at is not None and state.now <= gang.clock.ended_itself_at + _CLEAN_UP_WITHIN


def put_on_timeline(state: State, gang: Gang) -> None:
    holds_room = gang.members.running or gang.members.stranded or gang.seats.all
    will_end = not gang.declared.is_lasting or gang.clock.booked_from < NEVER
    state.timeline.set(gang, gang.clock.run if holds_room and will_end else None, state.now)


def _notice_run(state: State, gang: Gang) -> None:
    members = gang.members
    if members.running + members.stranded > members.at_the_gate:
        gang.clock.has_run = True
    if gang.clock.run is None and gang.clock.has_run:
        _find_run(state, gang)


def follow_clock(state: State, gang: Gang, touched: Iterable[str]) -> None:
    if gang.clock.ended_itself_at == NEVER:
        gang.clock.ended_itself_at = state.now
    _notice_run(state, gang)
    _follow_ordered_limit(state, gang, touched)
    if gang.clock.run:
        _follow_deadline(state, gang, gang.clock.run)
    if gang.evicting and gang.evicting.expired:
        _keep_stopping(state, gang, gang.evicting)
    elif state.now >= limit_ends_at(gang) and not is_stopping(gang.evicting):
        assert gang.clock.run and gang.clock.run.limit
        message = f"it has run for its time limit of {show_duration(gang.clock.run.limit)}"
        if gang.clock.ran_before:
            message += f", after {show_duration(round(gang.clock.ran_before))} in earlier runs"
        job = None if gang.job else next(iter(_jobs(state, gang)), None)  # A gang's own Job is its founder.
        for about in filter(None, (gang.founder(), job)):
            state.do(Announce(about, EventReason.TIME_LIMIT_EXCEEDED, message))
        evict_whole(gang, Eviction(message, NEVER, expired=True))


def protected_until(state: View, gang: Gang) -> float:
    """Returns when preemption.min-runtime ends for the gang. Until then only its extras can be preempted."""
    seconds = state.ledger.accounts.leaf(gang.owner).properties.min_runtime
    return gang.clock.run.started + seconds if seconds and gang.clock.run and gang.members.running else 0


def follow_protection(state: State, gang: Gang) -> None:
    was_protected, gang.clock.is_protected = gang.clock.is_protected, state.now < protected_until(state, gang)
    if was_protected and not gang.clock.is_protected:
        state.agenda.note(Change.SPARING_ENDED)


def limit_ends_at(gang: Gang) -> float:
    run = gang.clock.run
    return run.started + run.limit if run and run.limit and gang.clock.has_run else NEVER


def _find_run(state: State, gang: Gang) -> None:
    """Reads the run from the pods, after a restart. If muster did not release them, it has no limit and no history."""
    pods = [member.pod for member in gang.members if member.is_admitted] or list(gang.members.finished.values())
    runs = [pod.run for pod in pods if pod.run]
    gang.clock.is_timed = bool(runs) and not any(membership(pod).orphan for pod in pods)
    first_pod = min((pod.created for pod in pods), default=state.now)
    run = max(runs, key=lambda run: (run.started, run.ordered.at if run.ordered else 0), default=Run(first_pod))
    if run.estimate is None:
        estimate = state.history.estimate(gang.owner, gang.declared.timing, run.like, run.longest)
        run = dataclasses.replace(run, estimate=estimate.seconds)
    _set_run(gang, run)
    if passed := dict(run.passed):
        for reservation in state.backlog.reservations.held.values():
            if reservation.number in passed:
                reservation.passers.append(gang.key)


def _jobs(state: State, gang: Gang) -> list[Job]:
    """Returns the jobs that end with the gang. A job of separate pods loses only the pod that reached its limit."""

    def ends_too(job: Job | None) -> bool:
        return job is not None and job.can_be_suspended and (job.has_one_completion or not gang.lone)

    found = {gang.job.uid: gang.job} if gang.job else {}
    for member in gang.members:
        own, above = state.cluster.jobs_of(member.pod)
        if job := next(filter(ends_too, (above, own)), None):
            found[job.uid] = job
    return list(found.values())


def _keep_stopping(state: State, gang: Gang, expiry: Eviction) -> None:
    """Stops a gang at its time limit, and also the members that a Spark driver makes in the meantime."""
    newcomers = len(gang.members) > len(gang.members.in_transition) or gang.members.waiting
    if expiry.ask_at == NEVER or state.now >= expiry.ask_at or newcomers:
        evict(gang, (member.pod for member in gang.members), replace(expiry, ask_at=NEVER))
        pods = tuple(member.pod for member in gang.members if member.pod.gone_by is None)
        if (jobs := tuple(_jobs(state, gang))) or pods:
            state.do(Expire(pods, jobs, expiry.message))
        gang.set_evicting(replace(expiry, ask_at=state.now + _ASK_AGAIN_AFTER))


def save_history(state: State) -> None:
    work, history = state.agenda.history, state.history
    if not work.take():
        return
    if state.now < history.saved_at + _SAVE_HISTORY_EVERY:
        work.sleep(None, until=history.saved_at + _SAVE_HISTORY_EVERY)
    else:
        work.sleep(None)
        history.saved_at = state.now
        state.do(SaveHistory(history.record()))
