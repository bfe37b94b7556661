"""One lane's turn: grant its head, preempt for it, scale up for it, or say what it waits for."""

from bisect import bisect_left
from dataclasses import replace

from muster.core.gangs import scaling
from muster.core.gangs.asks import enter, minds_the_clusters_size, take_seats
from muster.core.gangs.holding import hold
from muster.core.preempt.preemption import try_preemption
from muster.core.quota.accounts import over_any_max
from muster.core.room.fit import Plan, plan, plan_on_empty_cluster, plan_what_fits
from muster.core.room.neighbours import is_repelled
from muster.core.state.agenda import NEVER, Change, Need, Wait
from muster.core.state.backlog import Ask, Lane
from muster.core.state.gang import MINIMUM
from muster.core.state.whole import State
from muster.core.turns.fairness import FairOrder
from muster.core.turns.starvation import is_unmanaged, kept_from, offer_reservation, quota_kept_from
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
)
from muster.core.values.resources import total


def try_lane(state: State, order: FairOrder, lane: Lane) -> None:
    ask, ledger = lane.head, state.ledger
    namespace, kept = ask.owner.namespace, kept_from(state, lane)
    if (
        ledger.repelling
        and not ask.by_labels
        and any(is_repelled(ledger, namespace, w.labels) for w in ask.demand.wants)
    ):
        state.backlog.remove(ask)
        enter(state, ask, by_labels=True)
        return
    demand = replace(ask.demand, avoid=ask.demand.avoid | kept.nodes) if kept.nodes else ask.demand
    result = (
        ledger.blocker(ask.owner, ask.gang.app, ask.request)
        or ledger.resource_quota_blocker(namespace, ask.unborn)
        or quota_kept_from(state, ask, kept)
        or plan(ledger, demand)
    )
    if isinstance(result, dict):
        _grant(state, ask, result)
        return
    if ask.name == MINIMUM and ask.gang.spec.estimated and _shrink(state, ask):
        return
    reason = result if is_hopeless(result) else _never_fits(state, lane) or result
    waits, until = _needs(ask, reason), NEVER
    if may_be_preempted_for(reason):
        if not (objection := try_preemption(state, ask)):
            return
        waits, until = waits + objection.waits, objection.until
    if isinstance(reason, NoRoom) and state.autoscaling:
        if state.now < (pause := scaling.paused_until(state, ask.gang, ask.seats)):
            until = min(until, pause)
        elif len(ask.seats) > 1 and state.backlog.scaling:
            waits += (Need.TURN_TO_SCALE_UP,)
        else:
            _grant(state, ask, {} if demand.topology else plan_what_fits(ledger, demand))
            return
    if kept.nodes and isinstance(reason, NoRoom):
        waits += (Need.KEPT_ROOM,)
    for_reservation, starves_at = offer_reservation(state, order, lane, reason)
    _wait(state, lane, reason, waits + for_reservation, min(until, starves_at))


def _needs(ask: Ask, reason: Reason) -> tuple[Wait, ...]:
    """What could change the answer. A new queue tree wakes every lane."""
    waits: tuple[Wait, ...] = ()
    match reason:
        case NoRoom(hopeless=hopeless):
            waits = (Need.OTHER_NODES if hopeless else Need.ROOM,)
        case OverMax(queue, hopeless=False):
            waits = ((Need.QUOTA, queue),)
        case TooManyApplications(queue):
            waits = ((Need.QUOTA, queue), (Need.APPLICATION, ask.gang.app))
        case BehindStarving(queue):
            waits = ((Need.QUOTA, queue), Need.KEPT_ROOM)
        case OverResourceQuota():
            waits = ((Need.RESOURCE_QUOTA, ask.owner.namespace),)
    if minds_size := minds_the_clusters_size(ask):
        waits += (Need.OTHER_NODES, Need.OUTSIDERS) if ask.gang.spec.estimated else (Need.OTHER_NODES,)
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
        if over_any_max(accounts, total(want.shape.request for want in demand.wants)):
            return True
        return not state.autoscaling and isinstance(plan(state.ledger, demand, is_unmanaged), NoRoom)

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
    for ask in lane.asks if reason != lane.reason else ():
        if ask.name == MINIMUM:
            state.agenda.note(Change.ANSWER_CHANGED, ask.gang)
        else:
            ask.gang.untold[ask.name] = state.agenda.untold.due[ask.gang] = None
    state.backlog.put_to_sleep(lane, reason)
    state.agenda.lanes.sleep(lane, waits, until)
