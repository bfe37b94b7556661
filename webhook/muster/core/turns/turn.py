"""One lane's turn: grant its head, preempt for it, scale up for it, or say what it waits for."""

from bisect import bisect_left
from dataclasses import replace

from muster.core.gangs import scaling
from muster.core.gangs.asks import enter, minds_the_clusters_size, take_seats
from muster.core.gangs.clock import prospect
from muster.core.gangs.holding import hold
from muster.core.preempt.preemption import BETWEEN_SLICES, try_preemption, when_it_could_preempt
from muster.core.preempt.searching import is_searching
from muster.core.quota.accounts import over_any_max
from muster.core.room.fit import Plan, plan, plan_on_empty_cluster, plan_what_fits
from muster.core.state.agenda import NEVER, Change, Need, Wait
from muster.core.state.backlog import Ask, Lane
from muster.core.state.gang import MINIMUM
from muster.core.state.history import keys_of
from muster.core.state.timeline import expected_end
from muster.core.state.whole import State
from muster.core.turns.backfill import Passage, limit_to_pass, reservations_ahead, try_to_pass
from muster.core.turns.fairness import FairOrder
from muster.core.turns.outlook import is_behind_lasting_work, plain_shape, still_lacks_seats
from muster.core.turns.reserving import offer_reservation, starves_at
from muster.core.turns.seat_watch import watch_seats
from muster.core.values.actions import Announce
from muster.core.values.reasons import (
    BehindStarving,
    NoRoom,
    OverMax,
    OverResourceQuota,
    Reason,
    TooManyApplications,
    is_hopeless,
    may_be_preempted_for,
    says_the_same,
)
from muster.core.values.resources import total

_PASSES_KEPT = 8


def try_lane(state: State, order: FairOrder, lane: Lane) -> None:
    ask, ledger = lane.head, state.ledger
    namespace, demand = ask.owner.namespace, ask.demand
    if lane.search and lane.reason and is_searching(state, ask):
        _wait(state, lane, lane.reason, (), state.now + BETWEEN_SLICES)
        return
    state.backlog.reservations.leave_line(lane)
    if ledger.repelling and not ask.by_labels and ledger.repels(namespace, (w.labels for w in demand.wants)):
        state.backlog.remove(ask)
        enter(state, ask, by_labels=True)
        return
    obstacle = (
        ledger.blocker(ask.owner, ask.gang.app, ask.request)
        or ledger.resource_quota_blocker(namespace, ask.unborn)
        or still_lacks_seats(state, ask)
    )
    if not obstacle and plain_shape(ask) and ledger.seats_for(ask.size[0]) >= ask.size[1] and _steps_back(state, ask):
        return
    result = obstacle or plan(ledger, demand)
    if isinstance(result, dict):
        _grant_or_keep_back(state, ask, result)
    elif not (ask.name == MINIMUM and ask.gang.spec.estimated and _shrink(state, ask)):
        _find_room(state, order, ask, result if is_hopeless(result) else _never_fits(state, lane) or result)


def _steps_back(state: State, ask: Ask) -> bool:
    """Work that fits only by passing a reservation has its turn again after the rest, the shortest first."""
    lane = ask.lane
    if (
        lane.backfills_for is not None
        or lane in state.backlog.reservations.of_lane
        or not reservations_ahead(state, ask)
    ):
        return False
    lane.backfills_for = expected_end(prospect(state, ask), state.now)[0] - state.now
    return True


def _grant_or_keep_back(state: State, ask: Ask, where: Plan) -> None:
    lane, reservations = ask.lane, state.backlog.reservations
    if not (ahead := reservations_ahead(state, ask)):
        _grant(state, ask, where)
        return
    if _steps_back(state, ask):
        return
    run = prospect(state, ask)
    # Work that needs new nodes may hold its quota for a whole timeout before it starts.
    latest = run if len(where) == len(ask.seats) else replace(run, started=run.started + ask.gang.timeout)
    passage = try_to_pass(state, ask, latest, where, ahead)
    if isinstance(passage, Passage):
        _grant(state, ask, passage.where)
        if passage.on_estimate:
            passed = tuple((each.reservation.number, each.outlook.at) for each in passage.on_estimate)
            ask.gang.run = replace(run, passed=(*passed, *run.passed)[:_PASSES_KEPT])
        for each in passage.on_estimate:
            each.reservation.passers.append(ask.gang.key)
        return
    if own := reservations.of_lane.get(lane):  # Its room would stand idle until the earlier one has started.
        reservations.remove(own)
    due = min(each.outlook.at for each in passage.by)
    limit = limit_to_pass(lane.reason, due - latest.started if due < NEVER else 0)
    waits: list[Wait] = [(Need.KEPT_ROOM, each.reservation.holder) for each in passage.by]
    waits += [(Need.SHORTER_ESTIMATE, key) for key in keys_of(ask.owner, ask.timing)]
    preemption = when_it_could_preempt(state, ask)
    waits += preemption.waits
    moments = starves_at(state, ask), preemption.until, due - limit if limit and latest.started == state.now else NEVER
    until = min(when if when > state.now else NEVER for when in moments)
    _wait(state, lane, BehindStarving(passage.queue, limit), tuple(waits), until)


def _find_room(state: State, order: FairOrder, ask: Ask, reason: Reason) -> None:
    def may_take(where: Plan) -> bool:
        return isinstance(try_to_pass(state, ask, prospect(state, ask), where, reservations_ahead(state, ask)), Passage)

    waits, until = _needs(state, ask, reason), NEVER
    if may_be_preempted_for(reason):
        if not (objection := try_preemption(state, ask, may_take)):
            return
        waits, until = waits + objection.waits, objection.until
    if isinstance(reason, NoRoom) and state.autoscaling:
        if state.now < (pause := scaling.paused_until(state, ask.gang, ask.seats)):
            until = min(until, pause)
        elif len(ask.seats) > 1 and state.backlog.scaling:
            waits += (Need.TURN_TO_SCALE_UP,)
        else:
            _grant_or_keep_back(state, ask, {} if ask.demand.topology else plan_what_fits(state.ledger, ask.demand))
            return
    if isinstance(reason, OverMax | NoRoom) and not reason.hopeless:
        if reason.behind_service != is_behind_lasting_work(state, ask):
            reason = replace(reason, behind_service=not reason.behind_service)
        if reason.behind_service:
            waits += (Need.LASTING_WORK, Need.OTHER_NODES)
        else:
            more, when = offer_reservation(state, order, ask, reason)
            waits, until = waits + more, min(until, when)
    _wait(state, ask.lane, reason, waits, until)


def _needs(state: State, ask: Ask, reason: Reason) -> tuple[Wait, ...]:
    """What could change the answer. A new queue tree wakes every lane."""
    waits: tuple[Wait, ...] = ()
    match reason:
        case NoRoom(hopeless=True):
            waits = (Need.OTHER_NODES,)
        case NoRoom():
            waits = (watch_seats(state, ask.size), Need.OTHER_NODES)
        case OverMax(queue, hopeless=False):
            waits = ((Need.QUOTA, queue),)
        case TooManyApplications(queue):
            waits = ((Need.QUOTA, queue), (Need.APPLICATION, ask.gang.app))
        case OverResourceQuota():
            waits = ((Need.RESOURCE_QUOTA, ask.owner.namespace),)
    if minds_size := minds_the_clusters_size(ask):
        waits += (Need.OTHER_NODES, Need.LASTING_WORK) if ask.gang.spec.estimated else (Need.OTHER_NODES,)
    if ask.by_labels and (minds_size or isinstance(reason, NoRoom)):
        waits += (Need.NEIGHBOURS,)
    return waits


def _grant(state: State, ask: Ask, where: Plan) -> None:
    hold(state, ask.gang, take_seats(state, ask, where))


def _never_fits(state: State, lane: Lane) -> NoRoom | None:
    if (lane.checked_nodes != state.cluster.version or lane.head.by_labels) and not state.autoscaling:
        result = plan_on_empty_cluster(state.ledger, lane.head.demand)
        lane.never_fits = replace(result, hopeless=True) if isinstance(result, NoRoom) else None
        lane.checked_nodes = state.cluster.version
    return lane.never_fits


def _shrink(state: State, ask: Ask) -> bool:
    """A size that muster guessed must not stop a job that could run with fewer members."""
    gang, last = ask.gang, ask.gang.spec.groups[-1].name
    fixed = sum(seat.group != last for seat in ask.seats)
    accounts = state.ledger.accounts.of(ask.owner)

    def too_many(count: int) -> bool:
        demand = replace(ask.demand, wants=ask.demand.wants[: fixed + count])
        if over_any_max(accounts, total(want.shape.charge for want in demand.wants)):
            return True
        return not state.autoscaling and isinstance(
            plan(state.ledger, demand, lambda claim: claim.owner is None), NoRoom
        )

    wanted = len(ask.seats) - fixed
    if not fixed or not too_many(wanted) or too_many(0):
        return False
    gang.shrink(bisect_left(range(wanted), True, key=too_many) - 1)
    if founder := gang.founder():
        message = f"only {gang.shrunk_to} of {wanted} {last} pods can ever fit queue {ask.owner.queue} and the nodes"
        state.do(Announce(founder, "GangShrunk", f"{message}, so the gang starts with that many"))
    state.backlog.remove(ask)
    return True


def _wait(state: State, lane: Lane, reason: Reason, waits: tuple[Wait, ...], until: float) -> None:
    for ask in lane.asks if not says_the_same(reason, lane.reason) else ():
        if ask.name == MINIMUM:
            state.agenda.note(Change.ANSWER_CHANGED, ask.gang)
        else:
            ask.gang.untold[ask.name] = state.agenda.untold.due[ask.gang] = None
    state.backlog.put_to_sleep(lane, reason)
    state.agenda.lanes.sleep(lane, waits, until)
