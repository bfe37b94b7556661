"""Carries out what the policy has decided about an ask or a reservation."""

from muster.core.gangs.asks import take_seats
from muster.core.gangs.clock import note_passed
from muster.core.gangs.holding import hold_again, hold_seats
from muster.core.incremental import indexing
from muster.core.incremental.screening import is_backlog_long
from muster.core.policy.backfill import Ahead
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.planner import Planner
from muster.core.policy.reservations import End, Keep, NotYet, ask_of, offer_reservation, place_in_line, starves_at
from muster.core.policy.turn import GoLater, Grant, Preempt, Shrink, Verdict, Wait
from muster.core.preempt.carrying_out import preempt_for
from muster.core.state.agenda import Change
from muster.core.state.backlog import Lane
from muster.core.state.gang import MINIMUM, Gang
from muster.core.state.reservations import Reservation, ReservationPlan
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.events import EventReason
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import ROOT
from muster.core.values.reasons import BehindStarving, NoRoom, OverMax, Reason, says_the_same

_FRONT_OF_A_LANE = 20


def apply_verdict(state: State, planner: Planner, order: FairOrder, lane: Lane, verdict: Verdict) -> None:
    match verdict:
        case Grant():
            _grant(state, verdict)
        case Preempt(ask, rights, found, passes):
            preempt_for(state, ask, rights, found.victims, found.where)
            _note_passes(ask.gang, passes)
        case Shrink():
            _shrink(state, verdict)
        case GoLater(estimate):
            state.backlog.defer(lane, estimate)
        case Wait():
            _wait(state, planner, order, lane, verdict)


def _grant(state: State, grant: Grant) -> None:
    gang, placed = grant.ask.gang, take_seats(state, grant.ask, grant.where)
    if grant.ask.is_repair:
        hold_again(state, gang, placed)
    else:
        hold_seats(state, gang, placed)
    _note_passes(gang, grant.passes)


def _note_passes(gang: Gang, passes: list[Ahead]) -> None:
    if passes:
        note_passed(gang, [(each.reservation.number, each.plan.at) for each in passes])
    for each in passes:
        each.reservation.passers.append(gang.key)


def _shrink(state: State, shrink: Shrink) -> None:
    gang = shrink.ask.gang
    gang.shrink(shrink.fits)
    if founder := gang.founder():
        pods = f"{shrink.fits} of {shrink.wanted} {gang.spec.groups[-1].name} pods"
        message = f"only {pods} can ever fit queue {gang.owner.queue} and the nodes, so the gang starts with that many"
        state.do(Announce(founder, EventReason.GANG_SHRUNK, message))
    state.backlog.remove(shrink.ask)


def _wait(state: State, planner: Planner, order: FairOrder, lane: Lane, wait: Wait) -> None:
    """Puts the lane to sleep. If it lacks room, the policy is asked first whether it gets a reservation."""
    reservations, shown = state.backlog.reservations, wait.shown
    own = reservations.of_lane.get(lane)
    kept_back_on = [each.ask.choice for each in wait.obstacles if isinstance(each.reason, BehindStarving)]
    if own and own.choice in kept_back_on:  # The reserved room would stand idle until the earlier one starts.
        reservations.remove(own)
    lacking = [
        (each.ask, each.reason)
        for each in wait.obstacles
        if each.reason.may_reserve() and not each.ask.is_opportunistic
    ]
    if lacking and lane not in reservations.of_lane:
        offer = offer_reservation(state, planner, order, lacking)
        if isinstance(offer, NotYet):
            # In a long backlog a lane keeps its place in line when its estimate changes, which saves many turns.
            shown = shown.also(() if offer.lines and is_backlog_long(state) else offer.needs, offer.until)
            for line in offer.lines:
                reservations.stand_in_line(lane, line, offer.place)
        else:
            _reserve(state, offer)
    lane.choice = shown.ask.choice
    lane.reasons = {each.ask.choice: each.reason for each in wait.obstacles if each.ask.choice}
    needs = tuple(dict.fromkeys(shown.needs))
    if not indexing.can_be_indexed(state, lane, wait.obstacles):
        sleep(state, lane, shown.reason, needs, min(shown.until, shown.reworded_at))
        return
    reason = shown.reason
    if isinstance(reason, BehindStarving):
        reason = BehindStarving(reason.queue, is_in_long_backlog=True)
        _line_up_behind(state, lane, needs)
    _put_to_sleep(state, lane, reason)
    indexing.index_lane(state, lane, wait.obstacles, needs, shown.until)


def _line_up_behind(state: State, lane: Lane, needs: tuple[Awaited, ...]) -> None:
    """An indexed lane has no turn when the room that it fitted goes, so it lines up for a reservation beforehand."""
    reservations, ask = state.backlog.reservations, lane.head
    if ask.is_opportunistic or state.now < starves_at(state, ask):
        return
    for holder, reservation in reservations.held.items():
        if reservation.plan and (Need.KEPT_ROOM, holder) in needs:
            reservations.stand_in_line(lane, (lane.queue, reservation.plan.shortage), place_in_line(state, ask))


def sleep(state: State, lane: Lane, reason: Reason, needs: tuple[Awaited, ...], until: float) -> None:
    _put_to_sleep(state, lane, reason)
    state.backlog.wait_for(lane, needs, until)


def _put_to_sleep(state: State, lane: Lane, reason: Reason) -> None:
    if not says_the_same(reason, lane.reason):
        state.agenda.note(Change.WORK_WAITS)
        # Which of room, quota and a reservation is in the way can change at every event. Only the front hears of it.
        is_passing = _ends_with_running_work(reason) and _ends_with_running_work(lane.reason)
        for ask in lane.asks[:_FRONT_OF_A_LANE] if is_passing else lane.asks:
            if ask.name == MINIMUM or ask.is_repair:
                state.agenda.note(Change.ANSWER_CHANGED, ask.gang)
            else:
                ask.gang.status.stale[ask.name] = state.agenda.stale_status.due[ask.gang] = None
    state.backlog.put_to_sleep(lane, reason)


def _ends_with_running_work(reason: Reason | None) -> bool:
    return isinstance(reason, BehindStarving) or (isinstance(reason, NoRoom | OverMax) and reason.may_reserve())


def _reserve(state: State, keep: Keep) -> None:
    ask = keep.ask
    for rival in keep.displaced:
        _displace(state, rival)
    reservation = state.backlog.reservations.add((ask.gang.key, ask.name), ask.owner.queue, int(state.now * 1000))
    reservation.inherited, reservation.choice = keep.inherited_bars, ask.choice
    _set_plan(state, reservation, keep)


def apply_review(state: State, reservation: Reservation, outcome: Keep | End) -> None:
    if isinstance(outcome, Keep):
        for rival in outcome.displaced:
            _displace(state, rival)
        _bar_users_who_delay(state, reservation, outcome.plan)
        _set_plan(state, reservation, outcome)
    elif outcome.is_displaced:
        _displace(state, reservation)
    else:
        state.backlog.reservations.remove(reservation)
        state.backlog.end_deferrals()


def _displace(state: State, reservation: Reservation) -> None:
    """Ends a reservation for a rival's sake. Its holder gets a turn, in which it lines up for the next one."""
    if holder := ask_of(state, reservation.holder):
        state.agenda.lanes.due[holder.lane] = None
    state.backlog.reservations.remove(reservation)


def _bar_users_who_delay(state: State, reservation: Reservation, reserved: ReservationPlan) -> None:
    """Bars each user whose work passed the reservation on an estimate and then overran. A limit still passes."""
    still_running = []
    for gang in filter(None, map(state.gangs.get, reservation.passers)):
        end = state.timeline.end_of(gang)
        promised = dict(end.run.passed).get(reservation.number) if end else None
        if end is None or promised is None:
            continue
        still_running.append(gang.key)
        if state.now < promised:
            reserved.review_at = min(reserved.review_at, promised)
        elif promised < reserved.at <= end.at:
            state.backlog.reservations.bar(reservation, gang.owner.user)
    reservation.passers = still_running


def _set_plan(state: State, reservation: Reservation, keep: Keep) -> None:
    """Stores the reservation's plan, and schedules a review for when anything that the plan depends on changes."""
    ask, reserved = keep.ask, keep.plan
    state.backlog.reservations.set_plan(reservation, ask.lane, reserved)
    top = min((path for path, _ in reserved.shortage.accounts), key=len, default=ROOT)
    needs: list[Awaited] = [(Need.USAGE, top), Need.OTHER_NODES]
    if ask.by_labels:
        needs.append(Need.NEIGHBOURS)
    if ask.uncreated:
        needs.append((Need.RESOURCE_QUOTA, ask.owner.namespace))
    state.agenda.reservations.sleep(reservation.holder, tuple(needs), reserved.review_at)
