"""Backfill: work that fits may pass a reservation if it should end before the reserved start, or does not delay it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from muster.core.policy.look_ahead import LARGE, counted_on, plain_shape, plan_at
from muster.core.policy.reservations import ask_of, share_a_node, takes_over
from muster.core.preempt.rights import is_within_fence, would_take_back
from muster.core.room.demand import Plan
from muster.core.room.fit import plan
from muster.core.room.freed import free_after
from muster.core.room.ledger import Claim
from muster.core.room.ranking import seats_in
from muster.core.state.backlog import Ask
from muster.core.state.reservations import Reservation, ReservationPlan
from muster.core.state.timeline import expected_end
from muster.core.state.whole import View
from muster.core.values.constraints import Shape, selects
from muster.core.values.resources import FrozenMap, Tally, add, covers, total
from muster.core.values.timing import NEVER, Run

MOST_DELAY = 3600.0  # Work passes on its estimate only if its limit ends within this long of the reserved start.


class Ahead(NamedTuple):
    reservation: Reservation
    holder: Ask
    plan: ReservationPlan

    @property
    def due(self) -> float:
        """When other work must have left the room: at the reserved start, or at a repair's deadline if sooner."""
        deadline = self.holder.gang.deadlines.repair if self.holder.is_repair else None
        return min(self.plan.at, deadline + self.holder.gang.deadlines.repair_credit if deadline else NEVER)


class Passage(NamedTuple):
    where: Plan
    on_estimate: list[Ahead]  # The reservations before whose start the ask is expected to end.


class KeptBack(NamedTuple):
    by: list[Ahead]
    queue: str  # The queue whose quota is reserved. Empty if room on nodes is.


def reservations_ahead(state: View, ask: Ask) -> list[Ahead]:
    """Returns the reservations whose room the ask could take, and that it has to respect."""
    reservations = state.backlog.reservations
    if not reservations.held or (ask.is_repair and not ask.is_opportunistic):
        return []
    own = reservations.of_lane.get(ask.lane)
    found = []
    for each in _near(state, ask):
        holder = ask_of(state, each.holder)
        if not (holder and each.plan) or (own and own.number <= each.number and not holder.is_repair):
            continue
        if ask.is_opportunistic:  # It passes every holder that can preempt it at once.
            if _is_slow_to_yield(state, ask) or not is_within_fence(state.ledger.accounts, ask.owner, holder):
                found.append(Ahead(each, holder, each.plan))
        elif not (takes_over(state, ask, holder) or would_take_back(state.ledger.accounts, ask, holder)):
            found.append(Ahead(each, holder, each.plan))
    return found


def _is_slow_to_yield(state: View, ask: Ask) -> bool:
    """Whether notice, preemption.min-runtime or a disruption budget could delay a preemption of the ask's pods."""
    queue = state.ledger.accounts.leaf(ask.owner).properties
    if queue.min_runtime or (ask.timing.notice and queue.preemption_notice):
        return True
    budgets = state.cluster.budgets.get(ask.owner.namespace, {}).values()
    return any(selects(budget.selector, want.labels) for budget in budgets for want in ask.demand.wants)


def _near(state: View, ask: Ask) -> Iterator[Reservation]:
    reservations, nodes = state.backlog.reservations, frozenset(shape.nodes for shape in ask.shapes)
    near = {
        each: None
        for each in reservations.on_nodes
        if each.plan and share_a_node(state.ledger, nodes, each.plan.shortage.nodes)
    }
    for account in state.ledger.accounts.of(ask.owner):
        near.update(reservations.in_account.get((account.path, account.holder), {}))
    return iter(near)


def try_to_pass(state: View, ask: Ask, run: Run, where: Plan, ahead: list[Ahead]) -> Passage | KeptBack:
    """Returns where the ask can run without delaying any reservation ahead, or else those that keep it back."""
    limit_ends = run.started + run.longest if run.longest else NEVER
    ahead = [each for each in ahead if not limit_ends <= each.due < NEVER]
    harmed = [each for each in ahead if _harm(state, ask, where, each) is not None]
    for elsewhere in _other_plans(state, ask, where, harmed):
        still_harmed = [each for each in ahead if _harm(state, ask, elsewhere, each) is not None]
        if len(still_harmed) < len(harmed):
            where, harmed = elsewhere, still_harmed
        if not harmed:
            break
    ends = expected_end(run, state.now)[0]
    # A wrong estimate only delays other work, but it would cost a gang under repair its run.
    in_time = [each for each in ahead if ends <= each.due < NEVER and not each.holder.is_repair]
    if run.longest:
        in_time = [each for each in in_time if limit_ends <= each.due + MOST_DELAY]
    user, has_limit = ask.owner.user, bool(run.longest)
    keep = [each for each in harmed if each not in in_time or each.reservation.bars(user, has_limit=has_limit)]
    return KeptBack(keep, _harm(state, ask, where, keep[0]) or "") if keep else Passage(where, in_time)


def _harm(state: View, ask: Ask, where: Plan, ahead: Ahead) -> str | None:
    """Returns None if the holder still fits beside the ask, or else the queue that lacks quota, or "" for nodes."""
    reserved, ledger = ahead.plan, state.ledger
    if reserved.quota_left:
        for account in ledger.accounts.of(ask.owner):
            left = reserved.quota_left.get((account.path, account.holder), {})
            if any(ask.request.get(name, 0) > amount for name, amount in left.items()):
                return account.path
    if not reserved.shortage.nodes:
        return None
    shape, wants = plain_shape(ahead.holder), ask.demand.wants
    if shape is None or reserved.spare_seats is None or any(each.anti_affinity for each in ask.shapes):
        if len(ahead.holder.seats) > LARGE:
            return None if _leaves_its_plan_whole(state, ask, where, ahead) else ""
        with ledger.what_if():
            for index, node in where.items():
                want = wants[index]
                ledger.put(f"<seat {index}>", Claim(want.shape, ask.demand.namespace, node, want.labels))
            return None if plan_at(state, ahead.holder, reserved) else ""
    rooms, after, lost = ledger.matching(shape.nodes), dict[str, Tally](), 0
    for index, node in where.items():
        if node in rooms and node not in reserved.avoid:
            free = after.get(node) or after.setdefault(node, free_after(ledger, reserved.freed, node))
            lost += seats_in(free, shape.request)
            add(free, wants[index].shape.request, -1)
            lost -= seats_in(free, shape.request)
            if lost > reserved.spare_seats:
                return ""
    return None


def _leaves_its_plan_whole(state: View, ask: Ask, where: Plan, ahead: Ahead) -> bool:
    taken, after = counted_on(state, ahead.holder, ahead.plan), dict[str, Tally]()
    for index, node in ((index, node) for index, node in where.items() if node in taken):
        free = after.get(node) or after.setdefault(node, free_after(state.ledger, ahead.plan.freed, node))
        add(free, ask.demand.wants[index].shape.request, -1)
        if ask.demand.wants[index].shape.anti_affinity or not covers(free, taken[node]):
            return False
    return True


def _other_plans(state: View, ask: Ask, where: Plan, harmed: list[Ahead]) -> Iterator[Plan]:
    """Yields other nodes for the ask. The tightest fit may take nodes that a holder needs, when others would do."""
    if not harmed or not all(each.plan.shortage.nodes for each in harmed):
        return
    (shape, count), ledger = ask.size, state.ledger
    if all(each.plan.spare_seats is not None for each in harmed):
        avoid = {node for each in harmed for node in _costly_nodes(state, ask, where, each)}
        if sum(int(rank[1]) for rank, node in ledger.ranking(shape).with_room if node not in avoid) < count:
            return
        if isinstance(result := plan(ledger, replace(ask.demand, avoid=ask.demand.avoid | avoid)), dict):
            yield result
    kept = [claim for each in harmed for claim in _kept_now(state, each)]
    with ledger.what_if():
        for index, claim in enumerate(kept):
            ledger.put(f"<kept {index}>", claim)
        result = plan(ledger, ask.demand)
    if isinstance(result, dict):
        yield result


def _kept_now(state: View, ahead: Ahead) -> Iterator[Claim]:
    """Yields claims for the room that the holder will need and that is free already."""
    for node, taken in counted_on(state, ahead.holder, ahead.plan).items():
        freed = total(ahead.plan.freed.get(node, ()))
        free_now = {name: left for name, amount in taken.items() if (left := amount - freed.get(name, 0)) > 0}
        yield Claim(Shape(FrozenMap(free_now)), ahead.holder.demand.namespace, node)


def _costly_nodes(state: View, ask: Ask, where: Plan, ahead: Ahead) -> set[str]:
    """Returns the nodes on which the ask would cost the holder a seat, less as many as the holder can spare."""
    reserved, shape, own = ahead.plan, ahead.holder.size[0], ask.size[0]
    if (costly := reserved.costly.get(own)) is None:
        rooms, costly = state.ledger.matching(shape.nodes), reserved.costly.setdefault(own, set())
        for node in (
            node for _, node in state.ledger.ranking(own).with_room if node in rooms and node not in reserved.avoid
        ):
            free = free_after(state.ledger, reserved.freed, node)
            if seats := seats_in(free, shape.request):
                add(free, own.request, -1)
                if seats_in(free, shape.request) < seats:
                    costly.add(node)
    affordable = [node for node in dict.fromkeys(where.values()) if node in costly][: reserved.spare_seats]
    return costly.difference(affordable)
