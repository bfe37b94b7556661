"""One decision. It works through the agenda until nothing is due, or until its time is up."""

from muster.core import apply
from muster.core.catching_up import catch_up
from muster.core.gangs import asks, breaking_up, pausing
from muster.core.gangs.aside import guarded
from muster.core.gangs.budgets import follow_budgets
from muster.core.gangs.clock import save_history
from muster.core.gangs.handover import hand_over
from muster.core.gangs.status import report_status
from muster.core.incremental.caching import CachingPlanner
from muster.core.incremental.forecasts import publish_expected_starts
from muster.core.incremental.kept_order import KeptOrder
from muster.core.incremental.paused_search import BETWEEN_SLICES, is_still_searching
from muster.core.observing import judge_observed
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.turn import decide_turn
from muster.core.preempt.booked_nodes import clear_booked_nodes, follow_calendar
from muster.core.preempt.lowered_max import enforce_maxima
from muster.core.queue_records import save_queues
from muster.core.results import ask_again
from muster.core.state.agenda import Change
from muster.core.state.backlog import Lane
from muster.core.state.journal import note_claims
from muster.core.state.stops import BEFORE_THE_RESTART
from muster.core.state.time_budget import Stopwatch
from muster.core.state.whole import State
from muster.core.values.actions import Decision

_STEADY_GANGS_AT_ONCE = 100


def decide(state: State, now: float, stopwatch: Stopwatch | None) -> Decision:
    """Returns the actions for all that is due: it admits what work it can, and then reports on the rest."""
    _begin(state, now, stopwatch)
    is_done = _admit(state) and _step_steady_gangs(state)
    if is_done:
        state.stops.set(BEFORE_THE_RESTART, {})
        publish_expected_starts(state)
        state.backlog.reservations.just_ended.clear()
    _report(state)
    return _end(state, is_done=is_done)


def _begin(state: State, now: float, stopwatch: Stopwatch | None) -> None:
    """Puts what has become due on the agenda."""
    state.now = now
    state.agenda.advance(now)
    state.time_budget.begin(now, stopwatch)
    for key in state.agenda.retries.take():
        ask_again(state, key)
    follow_calendar(state)
    follow_budgets(state)
    if state.agenda.everyone.take():
        note_claims(state)
        pausing.count_running_work(state)
        _wake_everyone(state)


def _admit(state: State) -> bool:
    """Gives room to waiting work until no more can start. Returns False if the time was up first."""
    agenda, backlog = state.agenda, state.backlog
    order, last_order = KeptOrder(state, backlog.turns), KeptOrder(state, backlog.last_turns)
    others = agenda.hand_overs, agenda.maxima, agenda.booked_nodes, agenda.overdue_repairs
    is_done = catch_up(state, order)  # Gangs that hold room, or were promised it, come before any turn.
    while is_done and (backlog.is_any_awake or any(work.due for work in others)):
        enforce_maxima(state)
        clear_booked_nodes(state)
        is_done = catch_up(state, order) and _give_turns(state, order, last_order)
        note_claims(state)
        hand_over(state)
        is_done = is_done and not state.time_budget.is_over() and catch_up(state, order)
        if is_done and agenda.overdue_repairs.due and not backlog.is_any_awake:
            _judge_one_overdue_repair(state)
            is_done = catch_up(state, order)
    return is_done


def _step_steady_gangs(state: State) -> bool:
    """After a restart, gives a step to the gangs that admissions did not wait for. Returns False if time ran out."""
    while state.steady:
        for _ in range(min(len(state.steady), _STEADY_GANGS_AT_ONCE)):
            gang, _ = state.steady.popitem()
            if state.gangs.get(gang.key) is gang:
                gang.touched.update(dict.fromkeys(gang.members.all))
                gang.wake()
        if not state.steady:  # A preemption.min-runtime may have ended before its gang had set a timer for that.
            state.agenda.note(Change.SPARING_ENDED)
        if not _admit(state) or (state.steady and state.time_budget.is_over()):
            return False
    return True


def _give_turns(state: State, order: FairOrder, last_order: FairOrder) -> bool:
    """Gives each awake lane its turn, in fair order and opportunistic ones last. Returns False if time ran out."""
    time_budget = state.time_budget
    since = time_budget.read()
    lane = order.next_lane() or last_order.next_lane()
    time_budget.renew(since)
    while lane:
        gang, is_urgent = lane.head.gang, lane.is_repair and lane.reason is None
        if not is_urgent and time_budget.defers(gang, state.agenda.lanes, lane):
            state.backlog.put_to_sleep(lane, lane.reason)
            state.backlog.wait_for(lane, ())
        else:
            guarded(state, gang, give_turn, order, lane)
        if time_budget.is_over() or not catch_up(state, order):
            return False
        lane = order.next_lane() or last_order.next_lane()
    return True


def give_turn(state: State, order: FairOrder, lane: Lane) -> None:
    """Asks the policy about the lane's oldest ask, and carries out its verdict."""
    if lane.reason and is_still_searching(state, lane):
        apply.sleep(state, lane, lane.reason, (), state.now + BETWEEN_SLICES)
        return
    state.backlog.reservations.leave_line(lane)
    if not asks.moves_to_another_lane(state, lane.head):
        planner = CachingPlanner(state)
        apply.apply_verdict(state, planner, order, lane, decide_turn(state, planner, lane.head))


def _judge_one_overdue_repair(state: State) -> None:
    """Gangs are judged one at a time, because the room of one that is broken up may repair the next."""
    overdue = state.agenda.overdue_repairs.due
    gang = min(overdue, key=breaking_up.least_to_lose)
    del overdue[gang]
    guarded(state, gang, breaking_up.judge_overdue_repair, gang)


def _report(state: State) -> None:
    """Asks for the writes that admit nothing and only inform users: reasons, Events and records."""
    agenda = state.agenda
    state.time_budget.renew()
    for gang in agenda.stale_status.each(state.time_budget.is_over):
        if not (gang.touched or gang in agenda.changed.due):
            guarded(state, gang, report_status, gang)
    judge_observed(state)
    follow_budgets(state)
    save_queues(state)
    save_history(state)


def _end(state: State, *, is_done: bool) -> Decision:
    state.agenda.drop_dead_timers()
    state.backlog.turns.newly_woken.clear()
    state.backlog.last_turns.newly_woken.clear()
    state.time_budget.end(state.now, is_done=is_done)
    state.is_unfinished = not is_done or state.agenda.has_work
    decision, state.decision = state.decision, Decision()
    return decision


def _wake_everyone(state: State) -> None:
    agenda = state.agenda
    agenda.wake_sleepers()
    agenda.gangs.due.update((gang, None) for gang in state.gangs.values() if gang not in state.steady)
    agenda.lanes.due.update(dict.fromkeys(state.backlog.lanes.values()))
    agenda.jobs.due.update(dict.fromkeys(uid for uid, job in state.cluster.jobs.items() if job.held))
    agenda.reservations.due.update(dict.fromkeys(state.backlog.reservations.held))
    for path in (*state.ledger.accounts.queues, *state.saved_queues):
        agenda.note(Change.QUEUE_CHANGED, path)
