"""One decision: works through the agenda until nothing is due."""

from muster.core.gangs.clock import save_history
from muster.core.gangs.handover import hand_over
from muster.core.gangs.jobs import follow_job
from muster.core.gangs.life import step, wake
from muster.core.gangs.retention import retire
from muster.core.gangs.telling import tell
from muster.core.preempt.lowered_max import enforce_maxima
from muster.core.queue_records import save_queues
from muster.core.results import try_again
from muster.core.state.agenda import Change
from muster.core.state.journal import note_claims
from muster.core.state.whole import State
from muster.core.turns.fairness import FairOrder
from muster.core.turns.forecast import publish_expected_starts
from muster.core.turns.reserving import call_next, review
from muster.core.turns.seat_watch import count_seats, due_a_turn
from muster.core.turns.turn import try_lane
from muster.core.values.actions import Decision


def decide(state: State, now: float) -> Decision:
    agenda, state.now = state.agenda, now
    agenda.advance(now)
    for key in agenda.retries.take():
        try_again(state, key)
    if agenda.everyone.take():
        _wake_everyone(state)
    order = FairOrder(state.ledger, state.backlog)
    # Gangs that hold room come first, so that repairs and preemptors are served ahead of the line.
    _settle(state, order)
    while state.backlog.awake or agenda.hand_overs.due or agenda.maxima.due:
        enforce_maxima(state)
        _settle(state, order)
        while lane := order.next_lane():
            try_lane(state, order, lane)
            _settle(state, order)
        hand_over(state)
        _settle(state, order)
    publish_expected_starts(state)
    for gang in agenda.untold.take():
        tell(state, gang)
    save_queues(state)
    save_history(state)
    agenda.drop_dead_timers()
    state.backlog.roused.clear()
    state.backlog.reservations.just_ended.clear()
    decision, state.decision = state.decision, Decision()
    return decision


def _settle(state: State, order: FairOrder) -> None:
    """Does all that must be done before the next turn."""
    agenda = state.agenda
    while state.ledger.journal or agenda.changed.due or agenda.gangs.due or agenda.jobs.due:
        if state.ledger.journal:
            note_claims(state)
        for gang in agenda.gangs.take():
            wake(gang)
        for gang in agenda.changed.take():
            step(state, gang)
        for uid in agenda.jobs.take():
            follow_job(state, uid)
        retire(state)
    while agenda.reservations.due:
        for holder in agenda.reservations.take():
            review(state, holder)
    for size in agenda.sizes.take():
        count_seats(state, size)
    for lane in due_a_turn(state, agenda.lanes.take()) if agenda.lanes.due else ():
        state.backlog.wake(lane)
    for line in agenda.lines.take():
        call_next(state, order, line)


def _wake_everyone(state: State) -> None:
    agenda = state.agenda
    agenda.wake_sleepers()
    agenda.gangs.due.update(dict.fromkeys(state.gangs.values()))
    agenda.lanes.due.update(dict.fromkeys(state.backlog.lanes.values()))
    agenda.jobs.due.update(dict.fromkeys(uid for uid, job in state.cluster.jobs.items() if job.held))
    agenda.reservations.due.update(dict.fromkeys(state.backlog.reservations.held))
    for path in (*state.ledger.accounts.queues, *state.saved_queues):
        agenda.note(Change.QUEUE_CHANGED, path)
