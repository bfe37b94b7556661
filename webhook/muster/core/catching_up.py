"""Brings gangs, reservations and sleeping lanes up to date. The loop calls it before every turn."""

from muster.core.apply import apply_review
from muster.core.gangs import life
from muster.core.gangs.aside import guarded, step_aside
from muster.core.gangs.jobs import follow_job
from muster.core.gangs.retention import retire
from muster.core.incremental import wait_lists
from muster.core.incremental.caching import CachingPlanner
from muster.core.incremental.screening import wake_indexed_lanes
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.reservations import review
from muster.core.state.gang import REPAIR, Gang
from muster.core.state.journal import note_claims
from muster.core.state.reservations import Holder
from muster.core.state.whole import State
from muster.core.values.model import Key


def catch_up(state: State, order: FairOrder) -> bool:
    """Returns False if the decision ran out of time first."""
    restored = _restored_holders(state)
    if not _step_gangs(state, restored):
        return False
    _review_reservations(state, restored)
    _wake_lanes(state, order)
    return True


def _restored_holders(state: State) -> set[Key]:
    """Returns the gangs whose reservations have no plan since a restart, and so keep no work back yet."""
    due = state.agenda.reservations.due
    if not due:
        return set()
    return {each.holder[0] for each in map(state.backlog.reservations.held.get, due) if each and not each.plan}


def _step_gangs(state: State, restored: set[Key]) -> bool:
    agenda, time_budget = state.agenda, state.time_budget
    while state.ledger.journal or agenda.changed.due or agenda.gangs.due or agenda.jobs.due:
        if state.ledger.journal:
            note_claims(state)
        for gang in agenda.gangs.take():
            gang.wake()
        for gang in agenda.changed.each(time_budget.is_over):
            if gang in state.aside:
                step_aside(state, gang)
            # A lost seat and a restored reservation do not wait for a cooldown, or other work would get their room.
            elif (
                _has_just_lost_room(state, gang)
                or gang.key in restored
                or not time_budget.defers(gang, agenda.changed, gang)
            ):
                guarded(state, gang, life.step, gang)
        for uid in agenda.jobs.take():
            follow_job(state, uid)
        retire(state)
        if agenda.changed.due and time_budget.is_over():
            return False
    return True


def _has_just_lost_room(state: State, gang: Gang) -> bool:
    """Whether the gang has a lost seat that has not had its first turn yet."""
    ask = state.backlog.asks_of(gang).get(REPAIR)
    return bool(gang.lost) or (ask is not None and ask.lane.reason is None)


def _review_reservations(state: State, restored: set[Key]) -> None:
    due = state.agenda.reservations
    while due.due:
        state.timeline.move_overdue_ends(state.now)  # If a review moved them, it would make itself due again.
        for holder in due.take():
            gang = state.gangs.get(holder[0])
            if gang is None or holder[1] not in state.backlog.asks_of(gang):
                _review(state, holder)
            elif gang.key in restored or not state.time_budget.defers(gang, due, holder):
                guarded(state, gang, _review, holder)


def _review(state: State, holder: Holder) -> None:
    if reservation := state.backlog.reservations.held.get(holder):
        apply_review(state, reservation, review(state, CachingPlanner(state), reservation))


def _wake_lanes(state: State, order: FairOrder) -> None:
    agenda = state.agenda
    for size in agenda.sizes.take():
        wait_lists.wake_for_seats(state, size)
    for lane in agenda.lanes.take():
        if lane.asks:
            state.backlog.wake(lane)
    wake_indexed_lanes(state)
    while agenda.lines.due:
        for line in agenda.lines.take():
            wait_lists.wake_for_reservation(state, order, line)
