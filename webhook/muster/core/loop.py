"""One decision: works through the agenda until nothing is due, or until its budget is spent."""

from muster.core.gangs import breaking_up, pausing
from muster.core.gangs.aside import attend, step_aside
from muster.core.gangs.clock import save_history
from muster.core.gangs.handover import hand_over
from muster.core.gangs.jobs import follow_job
from muster.core.gangs.life import step, wake
from muster.core.gangs.retention import retire
from muster.core.gangs.telling import tell
from muster.core.observing import judge_observed
from muster.core.preempt.lowered_max import enforce_maxima
from muster.core.queue_records import save_queues
from muster.core.results import try_again
from muster.core.state.agenda import Change
from muster.core.state.backlog import Lane
from muster.core.state.gang import REPAIR, Gang
from muster.core.state.journal import note_claims
from muster.core.state.pace import Stopwatch
from muster.core.state.whole import State
from muster.core.turns.fairness import FairOrder
from muster.core.turns.forecast import publish_expected_starts
from muster.core.turns.reserving import call_next, review
from muster.core.turns.seat_watch import count_seats, due_a_turn
from muster.core.turns.turn import try_lane
from muster.core.values.actions import Decision
from muster.core.values.model import Key


def decide(state: State, now: float, stopwatch: Stopwatch | None = None) -> Decision:
    agenda, pace, state.now = state.agenda, state.pace, now
    agenda.advance(now)
    pace.begin(now, stopwatch)
    for key in agenda.retries.take():
        try_again(state, key)
    if agenda.everyone.take():
        note_claims(state)
        pausing.count_running_work(state)
        _wake_everyone(state)
    if is_done := _admit(state, FairOrder(state.ledger, state.backlog, state.past, now)):
        publish_expected_starts(state)
        state.backlog.reservations.just_ended.clear()
    pace.renew()
    for gang in agenda.untold.each(pace.is_over):
        if not (gang.touched or gang in agenda.changed.due):
            attend(state, gang, tell, gang)
    judge_observed(state)
    save_queues(state)
    save_history(state)
    agenda.drop_dead_timers()
    state.backlog.roused.clear()
    pace.end(now, is_done=is_done)
    state.is_unfinished = not is_done or agenda.has_work
    decision, state.decision = state.decision, Decision()
    return decision


def _admit(state: State, order: FairOrder) -> bool:
    """Returns False if it was cut short."""
    agenda, pace = state.agenda, state.pace
    # Gangs that hold room come first, so that repairs and preemptors are served ahead of the line.
    is_done = _settle(state, order)
    while is_done and (state.backlog.awake or agenda.hand_overs.due or agenda.maxima.due or agenda.overdue_repairs.due):
        enforce_maxima(state)
        is_done = _settle(state, order) and _give_turns(state, order)
        note_claims(state)
        hand_over(state)
        is_done = is_done and not pace.is_over() and _settle(state, order)
        if is_done and agenda.overdue_repairs.due and not state.backlog.awake:
            _judge_one_overdue_repair(state)
            is_done = _settle(state, order)
    return is_done


def _judge_one_overdue_repair(state: State) -> None:
    """One at a time, because the room of a gang that is broken up may repair the next."""
    overdue = state.agenda.overdue_repairs.due
    gang = min(overdue, key=breaking_up.least_to_lose)
    del overdue[gang]
    attend(state, gang, breaking_up.judge_overdue_repair, gang)


def _has_just_lost_room(state: State, gang: Gang) -> bool:
    """Whether the gang has a lost seat that has not had its first turn yet."""
    ask = state.backlog.asks_of(gang).get(REPAIR)
    return bool(gang.lost) or (ask is not None and ask.lane.reason is None)


def _give_turns(state: State, order: FairOrder) -> bool:
    since = state.pace.read()
    lane = order.next_lane()
    state.pace.renew(since)
    while lane:
        _give_turn(state, order, lane)
        if state.pace.is_over() or not _settle(state, order):
            return False
        lane = order.next_lane()
    return True


def _give_turn(state: State, order: FairOrder, lane: Lane) -> None:
    gang, is_urgent = lane.head.gang, lane.is_repair and lane.reason is None
    if not is_urgent and state.pace.puts_off(gang, state.agenda.lanes, lane):
        state.backlog.put_to_sleep(lane, lane.reason)
        state.backlog.wait_for(lane, ())
    else:
        attend(state, gang, try_lane, order, lane)


def _settle(state: State, order: FairOrder) -> bool:
    """Does all that must be done before the next turn. Returns False if it was cut short."""
    agenda, pace = state.agenda, state.pace
    # Neither these nor a lost seat wait for the end of their tenant's rest, or others would get the room.
    restored = _restored_holders(state) if agenda.reservations.due else ()
    while state.ledger.journal or agenda.changed.due or agenda.gangs.due or agenda.jobs.due:
        if state.ledger.journal:
            note_claims(state)
        for gang in agenda.gangs.take():
            wake(gang)
        for gang in agenda.changed.each(pace.is_over):
            if gang in state.aside:
                step_aside(state, gang)
            elif (
                _has_just_lost_room(state, gang)
                or gang.key in restored
                or not pace.puts_off(gang, agenda.changed, gang)
            ):
                attend(state, gang, step, gang)
        for uid in agenda.jobs.take():
            follow_job(state, uid)
        retire(state)
        if agenda.changed.due and pace.is_over():
            return False
    while agenda.reservations.due:
        for holder in agenda.reservations.take():
            if not (gang := state.gangs.get(holder[0])) or holder[1] not in state.backlog.asks_of(gang):
                review(state, holder)
            elif gang.key in restored or not pace.puts_off(gang, agenda.reservations, holder):
                attend(state, gang, review, holder)
    for size in agenda.sizes.take():
        count_seats(state, size)
    for lane in due_a_turn(state, agenda.lanes.take()) if agenda.lanes.due else ():
        state.backlog.wake(lane)
    while agenda.lines.due:
        for line in agenda.lines.take():
            call_next(state, order, line)
    return True


def _restored_holders(state: State) -> set[Key]:
    """Their reservations keep nobody back until they have been planned again."""
    due = filter(None, map(state.backlog.reservations.held.get, state.agenda.reservations.due))
    return {each.holder[0] for each in due if not each.outlook}


def _wake_everyone(state: State) -> None:
    agenda = state.agenda
    agenda.wake_sleepers()
    agenda.gangs.due.update(dict.fromkeys(state.gangs.values()))
    agenda.lanes.due.update(dict.fromkeys(state.backlog.lanes.values()))
    agenda.jobs.due.update(dict.fromkeys(uid for uid, job in state.cluster.jobs.items() if job.held))
    agenda.reservations.due.update(dict.fromkeys(state.backlog.reservations.held))
    for path in (*state.ledger.accounts.queues, *state.saved_queues):
        agenda.note(Change.QUEUE_CHANGED, path)
