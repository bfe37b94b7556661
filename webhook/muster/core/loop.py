"""One decision: works through the agenda until nothing is due."""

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
from muster.core.turns.starvation import plan_reservations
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
    while _settle(state) or state.backlog.awake or agenda.hand_overs.due or agenda.maxima.due or agenda.kept_room.due:
        if agenda.maxima.due:
            enforce_maxima(state)
            _settle(state)
        _take_turns(state, order)
        hand_over(state)
    for gang in agenda.untold.take():
        tell(state, gang)
    save_queues(state)
    agenda.drop_dead_timers()
    decision, state.decision = state.decision, Decision()
    return decision


def _settle(state: State) -> bool:
    """Steps gangs and Jobs until none is due. Returns whether the reservations are."""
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
    for lane in agenda.lanes.take():
        if lane.asks:
            state.backlog.wake(lane)
    return bool(agenda.reservations.due)


def _take_turns(state: State, order: FairOrder) -> None:
    agenda = state.agenda
    is_stale = bool(agenda.kept_room.take())
    while True:
        if agenda.reservations.take() or is_stale:
            plan_reservations(state)
            _settle(state)
        if not (lane := order.next_lane()):
            return
        try_lane(state, order, lane)
        is_stale = _settle(state)


def _wake_everyone(state: State) -> None:
    agenda = state.agenda
    agenda.wake_sleepers()
    agenda.gangs.due.update(dict.fromkeys(state.gangs.values()))
    agenda.lanes.due.update(dict.fromkeys(state.backlog.lanes.values()))
    agenda.jobs.due.update(dict.fromkeys(uid for uid, job in state.cluster.jobs.items() if job.held))
    agenda.reservations.due[None] = None
    for path in (*state.ledger.accounts.queues, *state.saved_queues):
        agenda.note(Change.QUEUE_CHANGED, path)
