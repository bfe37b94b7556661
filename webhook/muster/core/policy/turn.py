"""One ask's turn: check quota, find nodes, and respect reservations, or else preempt, scale up or wait."""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

from muster.core.gangs import budgets, pausing, scaling
from muster.core.gangs.asks import reacts_to_never_fitting
from muster.core.gangs.clock import estimate_needs, next_run
from muster.core.policy import bookings
from muster.core.policy.backfill import Ahead, KeptBack, reservations_ahead, try_to_pass
from muster.core.policy.flavors import variants
from muster.core.policy.look_ahead import plain_shape
from muster.core.policy.planner import Planner
from muster.core.policy.reservations import starves_at
from muster.core.policy.round_limits import limit_to_pass
from muster.core.preempt.rights import NO_REPLACEMENT, Objection, Rights, rights_of
from muster.core.preempt.search import Found
from muster.core.quota.accounts import over_any_max
from muster.core.room.demand import Demand, Plan
from muster.core.room.fit import plan, plan_what_fits
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM
from muster.core.state.timeline import expected_end
from muster.core.state.whole import View
from muster.core.values.needs import Awaited, Need
from muster.core.values.reasons import (
    PAUSED,
    BehindStarving,
    Booked,
    NoRoom,
    OverMax,
    Reason,
    TooManyApplications,
    Waiter,
)
from muster.core.values.resources import total
from muster.core.values.timing import NEVER


class Grant(NamedTuple):
    """The ask gets this room. A seat that has no node in `where` is left to an autoscaler."""

    ask: Ask
    where: Plan
    passes: list[Ahead]  # The reservations that the ask passes only because it is expected to end in time.


class Preempt(NamedTuple):
    ask: Ask
    rights: Rights
    found: Found
    passes: list[Ahead]


class Shrink(NamedTuple):
    """muster guessed the gang's size, and only `fits` of the `wanted` pods of its last task group can ever fit."""

    ask: Ask
    fits: int
    wanted: int


class GoLater(NamedTuple):
    """The ask fits only by passing a reservation. Such work has its turn after the rest, the shortest first."""

    estimate: float


class Obstacle(NamedTuple):
    """Why the ask cannot start on one choice of flavors, which changes could help, and when to ask again."""

    ask: Ask
    reason: Reason
    needs: tuple[Awaited, ...] = ()
    until: float = NEVER
    reworded_at: float = NEVER  # From then on the reason has to name a shorter time limit.

    def also(self, needs: tuple[Awaited, ...], until: float = NEVER) -> "Obstacle":
        return self._replace(needs=self.needs + needs, until=min(self.until, until))


class Wait(NamedTuple):
    shown: Obstacle  # The obstacle that users see. It carries the needs and the earliest time of all the obstacles.
    obstacles: list[Obstacle]


Verdict = Grant | Preempt | Shrink | GoLater | Wait


def decide_turn(state: View, planner: Planner, ask: Ask) -> Verdict:
    """Returns the verdict. It tries free room on every choice of flavors, then preemption on each, then scale-up."""
    if pausing.is_stopped_by_pause(state, ask):
        needs = ((Need.USAGE, ask.owner.queue),) if pausing.replaced_by(state, ask) else ()
        return Wait(Obstacle(ask, PAUSED, needs), [])
    kept_back, unfit = list[Obstacle](), list[Obstacle]()
    choices = variants(state, ask)
    if state.spending.spent:  # A flavor whose budget is spent is tried last.
        choices = iter(sorted(choices, key=lambda each: each.is_opportunistic))
    for variant in choices:
        outcome = _take_free_room(state, planner, variant)
        if not isinstance(outcome, Obstacle):
            return outcome
        if isinstance(outcome.reason, BehindStarving):
            kept_back.append(outcome)
        else:
            unfit.append(outcome)
    if not kept_back and (smaller := _shrink(state, [each.ask for each in unfit])):
        return smaller
    for remedy in (_preempt, _scale_up):
        for index, obstacle in enumerate(unfit):
            remedied = remedy(state, planner, obstacle)
            if not isinstance(remedied, Obstacle):
                return remedied
            unfit[index] = remedied
    return _wait(kept_back, [_with_lasting_work(planner, each) for each in unfit])


def _take_free_room(state: View, planner: Planner, ask: Ask) -> Grant | GoLater | Obstacle:
    ledger = state.ledger
    over_quota = budgets.why_it_waits(state, ask) or ledger.over_quota(ask.owner, ask.gang.app, ask.request)
    if reason := over_quota or ledger.over_resource_quota(ask.owner.namespace, ask.uncreated):
        return Obstacle(ask, reason)
    shape, count = ask.size
    allowed = bookings.as_of_now(state, ask)
    if allowed is ask and plain_shape(ask) and ledger.seats_for(shape) >= count and (later := _go_later(state, ask)):
        return later  # A count of seats shows that the ask fits, so finding nodes can wait for its later turn.
    found = planner.find_nodes(ask)
    where = found if allowed is ask else _beside_bookings(state, planner, ask, allowed, found)
    if isinstance(where, Booked):
        until = where.window.start - where.limit if where.limit else NEVER  # Then the reason names a shorter limit.
        return Obstacle(ask, where, tuple(estimate_needs(state, ask)), until)
    if isinstance(where, NoRoom):
        return Obstacle(ask, where)
    outcome = _respect_reservations(state, allowed, bookings.away_from_later_bookings(state, allowed, where))
    return outcome if isinstance(outcome, GoLater) else outcome._replace(ask=ask)


def _beside_bookings(
    state: View, planner: Planner, ask: Ask, allowed: Ask, where: Plan | NoRoom
) -> Plan | NoRoom | Booked:
    """Plans again with the nodes that bookings allow. `where` is the plan, or the lack of one, without bookings."""
    if not isinstance(where, NoRoom) and (elsewhere := bookings.plan_without(state, allowed, allowed.demand.avoid)):
        return elsewhere
    if not planner.why_it_never_fits(ask) and (booked := bookings.too_few_nodes_left(state, ask)):
        return booked
    return where if isinstance(where, NoRoom) else bookings.too_few_free_nodes_left(state, ask)


def _go_later(state: View, ask: Ask) -> GoLater | None:
    """Defers an ask that would have to pass a reservation, unless it was deferred already or has one of its own."""
    has_gone_later = ask.lane.backfills_for is not None
    if has_gone_later or ask.lane in state.backlog.reservations.of_lane or not reservations_ahead(state, ask):
        return None
    return GoLater(expected_end(next_run(state, ask), state.now)[0] - state.now)


def _respect_reservations(state: View, ask: Ask, where: Plan) -> Grant | GoLater | Obstacle:
    """Grants an ask that fits at `where`, unless it would delay a reservation."""
    ahead = reservations_ahead(state, ask)
    if not ahead or bookings.is_on_its_own_nodes(ask, where):
        return Grant(ask, where, [])
    if later := _go_later(state, ask):
        return later
    run = next_run(state, ask)
    if len(where) < len(ask.seats):  # Work that needs new nodes may wait a whole timeout before it starts.
        run = replace(run, started=run.started + ask.gang.timeout)
    passage = try_to_pass(state, ask, run, where, ahead)
    if isinstance(passage, KeptBack):
        return _kept_back(state, ask, passage, run.started)
    return Grant(ask, passage.where, passage.on_estimate)


def _kept_back(state: View, ask: Ask, kept: KeptBack, start: float) -> Obstacle:
    due = min(each.due for each in kept.by)
    limit = limit_to_pass(ask.lane.reason, due - start if due < NEVER else 0)
    needs: list[Awaited] = [(Need.KEPT_ROOM, each.reservation.holder) for each in kept.by]
    needs += estimate_needs(state, ask)
    if ask.is_opportunistic and state.cluster.budgets.get(ask.owner.namespace):
        needs.append(Need.VICTIMS)  # It passes freely once no disruption budget covers it.
    moments = [starves_at(state, ask)]
    # Other work may take the free room first, and the ask would then need victims.
    rights = rights_of(state, ask)
    if isinstance(rights, Objection):
        needs += rights.needs
        moments.append(rights.until)
    else:
        needs.append(Need.VICTIMS)
        moments.append(rights.objection.until if rights.objection else NEVER)
    until = min((when for when in moments if when > state.now), default=NEVER)
    reworded_at = due - limit if limit and start == state.now else NEVER
    return Obstacle(ask, BehindStarving(kept.queue, limit), tuple(needs), until, reworded_at)


def _shrink(state: View, asks: list[Ask]) -> Shrink | None:
    """Returns a smaller size if muster guessed the gang's size and that can never fit. A guess must not stop a job."""
    ask = asks[0]
    if ask.name != MINIMUM or not ask.gang.spec.estimated:
        return None
    last_group = ask.gang.spec.groups[-1].name
    fixed = sum(seat.group != last_group for seat in ask.seats)
    accounts = state.ledger.accounts.of(ask.owner)

    def never_fits(demand: Demand) -> bool:
        if over_any_max(accounts, total(want.shape.charge for want in demand.wants)):
            return True
        return not state.autoscaling and isinstance(plan(state.ledger, demand, lambda claim: not claim.owner), NoRoom)

    def is_too_many(count: int) -> bool:
        return all(never_fits(replace(each.demand, wants=each.demand.wants[: fixed + count])) for each in asks)

    wanted = len(ask.seats) - fixed
    if not fixed or not is_too_many(wanted) or is_too_many(0):
        return None
    return Shrink(ask, bisect_left(range(wanted), True, key=is_too_many) - 1, wanted)


def _preempt(state: View, planner: Planner, obstacle: Obstacle) -> Preempt | GoLater | Obstacle:
    """Returns a preemption, or else the obstacle with its final reason and the needs that will wake the ask."""
    ask, reason = obstacle.ask, obstacle.reason
    if not (reason.is_hopeless() or state.autoscaling):
        reason = planner.why_it_never_fits(ask) or reason
    obstacle = obstacle._replace(reason=reason).also(_needs(ask, reason))
    allowed = bookings.as_of_now(state, ask)
    if not (rights := _rights_for(state, allowed, reason)):
        return obstacle
    if isinstance(rights, Objection):
        return _with_borrower(obstacle, "").also(rights.needs, rights.until)
    found = planner.find_victims(allowed, rights)
    if isinstance(found, Objection):
        return _with_borrower(obstacle, found.borrower).also(found.needs, found.until)
    if not all(victim.is_opportunistic for victim in found.victims):
        return Preempt(ask, rights, found, [])
    # Room that is leaving anyway or that opportunistic work has is as good as free, so it may be reserved.
    outcome = _respect_reservations(state, allowed, found.where)
    if isinstance(outcome, Obstacle):
        return outcome._replace(ask=ask).also(obstacle.needs) if found.victims else obstacle.also((Need.VICTIMS,))
    return outcome if isinstance(outcome, GoLater) else Preempt(ask, rights, found, outcome.passes)


def _rights_for(state: View, ask: Ask, reason: Reason) -> Rights | Objection | None:
    """Returns None if no eviction could help."""
    if reason.may_preempt():
        return rights_of(state, ask)
    if reason.is_hopeless() or not isinstance(reason, OverMax | TooManyApplications):
        return None
    return rights_of(state, ask, is_at_own_limit=True)


def _with_borrower(obstacle: Obstacle, borrower: str | None) -> Obstacle:
    """Names the borrower that may not be preempted. While a search is put off, the reason keeps its earlier name."""
    reason, last = obstacle.reason, obstacle.ask.lane.reason
    if not isinstance(reason, OverMax | NoRoom):
        return obstacle
    if borrower is None:
        borrower = last.borrower if isinstance(last, OverMax | NoRoom) else ""
    return obstacle if borrower == reason.borrower else obstacle._replace(reason=replace(reason, borrower=borrower))


def _needs(ask: Ask, reason: Reason) -> tuple[Awaited, ...]:
    """Returns what could change the answer: the reason's own needs, and those of this kind of ask."""
    needs = reason.needs_of(Waiter(ask.owner.namespace, ask.gang.app, ask.size))
    if ask.is_repair and isinstance(reason, NoRoom) and not reason.hopeless:
        needs = (Need.ROOM,)  # Need.SEATS wakes lanes in fair order, but a repair has to go first.
    if reacts := reacts_to_never_fitting(ask):
        needs += (Need.OTHER_NODES, Need.LASTING_WORK) if ask.gang.spec.estimated else (Need.OTHER_NODES,)
    if ask.by_labels and (reacts or isinstance(reason, NoRoom)):
        needs += (Need.NEIGHBOURS,)
    return needs


def _scale_up(state: View, _: Planner, obstacle: Obstacle) -> Grant | GoLater | Obstacle:
    """Grants the ask and leaves the seats that fit no node to an autoscaler, or else returns the obstacle."""
    ask = obstacle.ask
    if not (state.autoscaling and isinstance(obstacle.reason, NoRoom) and all(map(scaling.may_scale_for, ask.shapes))):
        return obstacle
    # kube-scheduler would bind a placeholder that has no node to a booked node, if that had room.
    is_booked = bookings.in_the_way(state, ask, state.now)
    if ask.is_opportunistic or (is_booked and plan_what_fits(state.ledger, ask.demand)):
        return obstacle.also((Need.ROOM,) if is_booked else ())
    if ask.is_repair:
        if ask.gang.deadlines.has_had_last_try or rights_of(state, ask) is NO_REPLACEMENT:
            return obstacle
    elif state.now < (pause := scaling.paused_until(state, ask.gang, ask.seats)):
        return obstacle.also((), pause)
    elif len(ask.seats) > 1 and state.backlog.scaling:  # Two gangs that each held a part could wait for each other.
        return obstacle.also((Need.TURN_TO_SCALE_UP,))
    return _respect_reservations(
        state, ask, {} if ask.demand.has_topology else plan_what_fits(state.ledger, ask.demand)
    )


def _with_lasting_work(planner: Planner, obstacle: Obstacle) -> Obstacle:
    """Adds to the reason whether a service or an unmanaged pod is in the way. If so, the ask gets no reservation."""
    reason = obstacle.reason
    if not isinstance(reason, OverMax | NoRoom) or reason.hopeless:
        return obstacle
    is_behind = planner.is_behind_lasting_work(obstacle.ask)
    if is_behind != reason.behind_service:
        obstacle = obstacle._replace(reason=replace(reason, behind_service=is_behind))
    return obstacle.also((Need.LASTING_WORK, Need.OTHER_NODES)) if is_behind else obstacle


def _wait(kept_back: list[Obstacle], unfit: list[Obstacle]) -> Wait:
    """Returns a wait that shows the most hopeful reason, and ends when any of the obstacles may have changed."""
    obstacles = kept_back + unfit
    needs = tuple(need for each in obstacles for need in each.needs)
    if kept_back:
        ask, reason, *_ = kept_back[0]
    else:
        ask, reason, *_ = min(unfit, key=lambda each: (each.reason.is_hopeless(), not each.reason.may_reserve()))
    if ask.choice:
        needs += (Need.OTHER_NODES,)  # New nodes may be of a flavor that had none.
        if isinstance(reason, NoRoom):
            alike = (e.ask for e in unfit if isinstance(e.reason, NoRoom) and e.reason.hopeless == reason.is_hopeless())
            reason = replace(reason, flavors=tuple(dict.fromkeys(name for e in alike for name in e.choice if name)))
    until, reworded_at = min(each.until for each in obstacles), min(each.reworded_at for each in obstacles)
    return Wait(Obstacle(ask, reason, needs, until, reworded_at), obstacles)
