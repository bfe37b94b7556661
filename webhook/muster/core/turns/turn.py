"""One lane's turn: grant its head, preempt for it, scale up for it, or say what it waits for."""

from bisect import bisect_left
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from muster.core.gangs import pausing, scaling
from muster.core.gangs.asks import enter, minds_the_clusters_size, take_seats
from muster.core.gangs.breaking_up import is_overdue
from muster.core.gangs.clock import prospect
from muster.core.gangs.holding import hold, hold_again
from muster.core.gangs.variants import variants
from muster.core.preempt.preemption import (
    BETWEEN_SLICES,
    awaits_replacement_to_preempt,
    try_preemption,
    when_it_could_preempt,
)
from muster.core.preempt.searching import is_searching
from muster.core.quota.accounts import over_any_max
from muster.core.room.fit import Demand, Plan, plan, plan_on_empty_cluster, plan_what_fits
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
from muster.core.turns.seat_watch import join_crowds
from muster.core.values.actions import Announce
from muster.core.values.reasons import (
    PAUSED,
    BehindStarving,
    NoRoom,
    OverMax,
    OverResourceQuota,
    Reason,
    TooManyApplications,
    can_be_reserved_for,
    is_hopeless,
    may_be_preempted_for,
    says_the_same,
)
from muster.core.values.resources import total

_PASSES_KEPT = 8


class _Answer(NamedTuple):
    """Why one variant of the ask waits, and for what."""

    ask: Ask
    reason: Reason
    waits: tuple[Wait, ...] = ()
    until: float = NEVER

    def also(self, waits: tuple[Wait, ...], until: float = NEVER) -> "_Answer":
        return self._replace(waits=self.waits + waits, until=min(self.until, until))


def try_lane(state: State, order: FairOrder, lane: Lane) -> None:
    head, ledger = lane.head, state.ledger
    if lane.search and lane.reason and is_searching(state, head):
        _wait(state, lane, lane.reason, (), state.now + BETWEEN_SLICES)
        return
    state.backlog.reservations.leave_line(lane)
    if pausing.is_held_by_pause(state, head):
        lane.by_choice = {}
        may_become_a_replacement = pausing.replaced_by(state, head)
        _wait(state, lane, PAUSED, ((Need.USAGE, lane.queue),) if may_become_a_replacement else (), NEVER)
        return
    namespace, wants = head.owner.namespace, head.demand.wants
    if ledger.repelling and not head.by_labels and ledger.repels(namespace, (want.labels for want in wants)):
        state.backlog.remove(head)
        enter(state, head, by_labels=True)
        return
    kept, unfit = list[_Answer](), list[_Answer]()
    for ask in variants(state, head):
        obstacle = (
            ledger.blocker(ask.owner, ask.gang.app, ask.request)
            or ledger.resource_quota_blocker(namespace, ask.unborn)
            or still_lacks_seats(state, ask)
        )
        if (
            not obstacle
            and plain_shape(ask)
            and ledger.seats_for(ask.size[0]) >= ask.size[1]
            and _steps_back(state, ask)
        ):
            return
        if not isinstance(result := obstacle or plan(ledger, ask.demand), dict):
            unfit.append(_Answer(ask, result))
        elif answer := _grant_or_keep_back(state, ask, result):
            kept.append(answer)
        else:
            return
    if kept or not (head.name == MINIMUM and head.gang.spec.estimated and _shrink(state, [each.ask for each in unfit])):
        _find_room(state, order, kept, unfit)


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


def _grant_or_keep_back(state: State, ask: Ask, where: Plan) -> _Answer | None:
    lane, reservations = ask.lane, state.backlog.reservations
    if not (ahead := reservations_ahead(state, ask)):
        _grant(state, ask, where)
        return None
    if _steps_back(state, ask):
        return None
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
        return None
    if (own := reservations.of_lane.get(lane)) and own.choice == ask.choice:
        reservations.remove(own)  # Its room would stand idle until the earlier one has started.
    due = min(each.due for each in passage.by)
    limit = limit_to_pass(lane.reason, due - latest.started if due < NEVER else 0)
    waits: list[Wait] = [(Need.KEPT_ROOM, each.reservation.holder) for each in passage.by]
    waits += [(Need.SHORTER_ESTIMATE, key) for key in keys_of(ask.owner, ask.timing)]
    preemption = when_it_could_preempt(state, ask)
    waits += preemption.waits
    moments = starves_at(state, ask), preemption.until, due - limit if limit and latest.started == state.now else NEVER
    until = min(when if when > state.now else NEVER for when in moments)
    return _Answer(ask, BehindStarving(passage.queue, limit), tuple(waits), until)


def _find_room(state: State, order: FairOrder, kept: list[_Answer], unfit: list[_Answer]) -> None:
    """Every flavor is tried for victims before any is tried for new nodes, or for a reservation."""
    for remedy in (_preempt, _scale_up):
        answers = list(takewhile(bool, (remedy(state, each) for each in unfit)))
        if len(answers) < len(unfit):
            return
        unfit = list(filter(None, answers))
    unfit = [_beside_lasting_work(state, each) for each in unfit]
    everyone = kept + unfit
    waits, until = tuple(wait for each in everyone for wait in each.waits), min(each.until for each in everyone)
    shown = min(everyone, key=lambda each: (is_hopeless(each.reason), not can_be_reserved_for(each.reason)))
    if hopeful := [(each.ask, each.reason) for each in unfit if can_be_reserved_for(each.reason)]:
        more, when = offer_reservation(state, order, hopeful)
        waits, until = waits + more, min(until, when)
    ask, reason = (kept[0] if kept else shown)[:2]
    if ask.choice:
        waits += (Need.OTHER_NODES,)  # They may be of a flavor that had none.
        ask.lane.choice, ask.lane.by_choice = ask.choice, {each.ask.choice: each.ask.findings for each in everyone}
        for each in everyone:
            each.ask.findings.reason = each.reason
        alike = (
            e.ask.choice for e in unfit if isinstance(e.reason, NoRoom) and e.reason.hopeless == is_hopeless(reason)
        )
        if isinstance(reason, NoRoom):
            reason = replace(reason, flavors=tuple(dict.fromkeys(name for choice in alike for name in choice if name)))
    _wait(state, ask.lane, reason, tuple(dict.fromkeys(waits)), until)


def _preempt(state: State, answer: _Answer) -> _Answer | None:
    def may_take(where: Plan) -> bool:
        return isinstance(try_to_pass(state, ask, prospect(state, ask), where, reservations_ahead(state, ask)), Passage)

    ask, reason = answer[:2]
    reason = reason if is_hopeless(reason) else _never_fits(state, ask) or reason
    answer = _Answer(ask, reason, _needs(state, ask, reason))
    if not may_be_preempted_for(reason):
        return answer
    objection = try_preemption(state, ask, may_take)
    return answer.also(objection.waits, objection.until) if objection else None


def _scale_up(state: State, answer: _Answer) -> _Answer | None:
    ask = answer.ask
    if not (isinstance(answer.reason, NoRoom) and state.autoscaling and all(map(scaling.can_show, ask.shapes))):
        return answer
    if ask.is_repair:
        if is_overdue(state, ask.gang) or awaits_replacement_to_preempt(state, ask):
            return answer
    elif state.now < (pause := scaling.paused_until(state, ask.gang, ask.seats)):
        return answer.also((), pause)
    elif len(ask.seats) > 1 and state.backlog.scaling:
        return answer.also((Need.TURN_TO_SCALE_UP,))
    return _grant_or_keep_back(state, ask, {} if ask.demand.topology else plan_what_fits(state.ledger, ask.demand))


def _beside_lasting_work(state: State, answer: _Answer) -> _Answer:
    reason = answer.reason
    if not isinstance(reason, OverMax | NoRoom) or reason.hopeless:
        return answer
    if reason.behind_service != is_behind_lasting_work(state, answer.ask):
        answer = answer._replace(reason=(reason := replace(reason, behind_service=not reason.behind_service)))
    return answer.also((Need.LASTING_WORK, Need.OTHER_NODES)) if reason.behind_service else answer


def _needs(state: State, ask: Ask, reason: Reason) -> tuple[Wait, ...]:
    """What could change the answer. A new queue tree wakes every lane."""
    waits: tuple[Wait, ...] = ()
    match reason:
        case NoRoom(hopeless=True):
            waits = (Need.OTHER_NODES,)
        case NoRoom() if ask.is_repair:  # It must not wait in a crowd, which is woken in fair order.
            waits = (Need.ROOM,)
        case NoRoom():
            waits = ((Need.SEATS, ask.size), Need.OTHER_NODES)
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
    (hold_again if ask.is_repair else hold)(state, ask.gang, take_seats(state, ask, where))


def _never_fits(state: State, ask: Ask) -> NoRoom | None:
    lane = ask.findings
    if (lane.checked_nodes != state.cluster.version or ask.by_labels) and not state.autoscaling:
        result = plan_on_empty_cluster(state.ledger, ask.demand)
        lane.never_fits = replace(result, hopeless=True) if isinstance(result, NoRoom) else None
        lane.checked_nodes = state.cluster.version
    return lane.never_fits


def _shrink(state: State, asks: list[Ask]) -> bool:
    """A size that muster guessed must not stop a job that could run with fewer members."""
    ask = asks[0]
    gang, last = ask.gang, ask.gang.spec.groups[-1].name
    fixed = sum(seat.group != last for seat in ask.seats)
    accounts = state.ledger.accounts.of(ask.owner)

    def too_many(count: int) -> bool:
        return all(never_fit(replace(each.demand, wants=each.demand.wants[: fixed + count])) for each in asks)

    def never_fit(demand: Demand) -> bool:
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
    if not says_the_same(reason, lane.reason):
        state.agenda.note(Change.WORK_WAITS)
        for ask in lane.asks:
            if ask.name == MINIMUM or ask.is_repair:
                state.agenda.note(Change.ANSWER_CHANGED, ask.gang)
            else:
                ask.gang.untold[ask.name] = state.agenda.untold.due[ask.gang] = None
    state.backlog.put_to_sleep(lane, reason)
    state.backlog.wait_for(lane, waits, until)
    join_crowds(state, lane, waits)
