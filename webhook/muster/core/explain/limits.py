"""How far a job's time limit may be raised without running into a booking, or delaying a reservation by much."""

from collections.abc import Iterator
from contextlib import contextmanager

from muster.core.gangs.clock import has_started, timing_of
from muster.core.policy.backfill import MOST_DELAY
from muster.core.policy.look_ahead import look_ahead
from muster.core.policy.planner import Planner
from muster.core.policy.reservations import ask_of
from muster.core.state.gang import Gang
from muster.core.state.reservations import Reservation
from muster.core.state.whole import State
from muster.core.values.dates import rfc3339
from muster.core.values.model import membership
from muster.core.values.overview import LimitView
from muster.core.values.timing import NEVER, Run, shortest


def limit_view(state: State, namespace: str, uid: str) -> LimitView | None:
    gangs = [gang for gang in _gangs_of(state, uid) if gang.key.namespace == namespace and not _is_adopted(gang)]
    if not gangs:
        return None
    runs = {gang: gang.clock.run for gang in gangs if gang.clock.run}
    first = next(iter(runs or gangs))
    queue, timing = first.owner.queue, timing_of(first)
    if not runs:
        limit = timing.limit_in(state.ledger.accounts.leaf(first.owner).properties)
        deadline = shortest(timing.deadline, timing.pod_deadline)
        return LimitView(queue, limit and limit + first.clock.ran_before, timing.service, None, deadline)
    # A limit that adds up across preemptions counts from before the start of this run.
    starts = {gang: run.started - gang.clock.ran_before for gang, run in runs.items()}
    bounds = [(gang.clock.booked_from - starts[gang], _into_a_booking(gang)) for gang in runs]
    promised = dict(_promised_starts(state, runs))
    for reservation, start in promised.items():
        if _start_without_end_of(state, runs, reservation) > start + MOST_DELAY:
            obstacle = f"delay work that has a reservation for {rfc3339(start)} by more than an hour"
            bounds.append((start + MOST_DELAY - max(starts.values()), obstacle))
    longest, obstacle = min(bounds)
    limit = max((run.limit + gang.clock.ran_before for gang, run in runs.items() if run.limit), default=None)
    return LimitView(
        queue,
        limit,
        timing.service,
        has_run_for=max((state.now - starts[gang] for gang in runs if has_started(gang)), default=None),
        deadline=shortest(*(run.deadline for run in runs.values()), timing.pod_deadline),
        longest=longest if longest < NEVER else None,
        obstacle=obstacle,
        reservations=tuple((reservation.number, start) for reservation, start in promised.items()),
    )


def _gangs_of(state: State, uid: str) -> list[Gang]:
    job = state.cluster.jobs.get(uid)
    pods = state.cluster.pods_of_job(job) if job else ()
    return list(dict.fromkeys(filter(None, map(state.gang_of.get, (uid, *pods)))))


def _is_adopted(gang: Gang) -> bool:
    founder = gang.founder()
    return founder is None or membership(founder).adopted


def _into_a_booking(gang: Gang) -> str:
    start = gang.clock.booked_from
    return f"run into a booking of its nodes, which starts at {rfc3339(start)}" if start < NEVER else ""


def _promised_starts(state: State, runs: dict[Gang, Run]) -> Iterator[tuple[Reservation, float]]:
    """Yields each reservation that counts on one of the runs to end, with the start that it has to be held to.

    That is its start before any of these runs was extended, so that many small extensions cannot put it off for ever.
    """
    for reservation in state.backlog.reservations.held.values():
        if not (plan := reservation.plan):
            continue
        ending = [(gang, run) for gang, run in runs.items() if gang.key in plan.gone and not run.opportunistic]
        earlier = [start for gang, _ in ending for number, start in _delayed_by(gang) if number == reservation.number]
        if earlier:
            yield reservation, min(earlier)
        elif ending:  # The plan may rest on an estimate, but the runs had the right to go on to their limit.
            yield reservation, max(plan.at, *(run.started + (run.limit or 0) for _, run in ending))


def _delayed_by(gang: Gang) -> tuple[tuple[int, float], ...]:
    run = gang.clock.run
    return (*run.passed, *(run.ordered.reservations if run.ordered else ())) if run else ()


def _start_without_end_of(state: State, runs: dict[Gang, Run], reservation: Reservation) -> float:
    """Returns when the reservation's holder could start if these runs never ended."""
    ask = ask_of(state, reservation.holder)
    assert ask and reservation.plan
    with _never_ending(state, runs):
        plan = look_ahead(state, Planner(state), ask, reservation.plan.shortage)
    return plan.at if plan else NEVER


@contextmanager
def _never_ending(state: State, runs: dict[Gang, Run]) -> Iterator[None]:
    on_timeline = [gang for gang in runs if state.timeline.end_of(gang)]
    for gang in on_timeline:
        state.timeline.set(gang, None, state.now)
    try:
        yield
    finally:
        for gang in on_timeline:
            state.timeline.set(gang, runs[gang], state.now)
