"""The policy for reservations: room is kept, as it frees up, for asks that have waited past `starvation.delay`.

What each one keeps follows from the ledger and from the order of the holders alone, so a restart keeps the same.
A holder respects only those before it, so holders cannot wait for each other.
"""

from collections.abc import Hashable
from dataclasses import replace

from muster.core.room.fit import Demand, plan
from muster.core.room.ledger import Claim
from muster.core.state.agenda import NEVER, Need, Wait
from muster.core.state.backlog import Ask, Lane
from muster.core.state.reservations import Kept
from muster.core.state.whole import State
from muster.core.turns.fairness import FairOrder
from muster.core.values.reasons import BehindStarving, NoRoom, OverMax, Reason, is_hopeless
from muster.core.values.resources import NOTHING, total

_ON_NODES_AT_ONCE = 8  # Choosing nodes looks at all of them. Later holders get theirs as these start.
_IN_A_LEAF_AT_ONCE = 8  # They are stored in its record.


def is_unmanaged(claim: Claim) -> bool:
    return claim.owner is None


def kept_from(state: State, lane: Lane) -> Kept:
    reservations = state.backlog.reservations
    return reservations.kept_from.get(lane, reservations.kept)


def quota_kept_from(state: State, ask: Ask, kept: Kept) -> BehindStarving | None:
    for account in state.ledger.accounts.of(ask.owner) if kept.quota else ():
        ahead = kept.quota.get((account.path, account.holder), NOTHING)
        for name, limit in account.max.items():
            if name in ask.request and account.used[name] + ahead.get(name, 0) + ask.request[name] > limit:
                return BehindStarving(account.path)
    return None


def offer_reservation(state: State, order: FairOrder, lane: Lane, reason: Reason) -> tuple[tuple[Wait, ...], float]:
    """For a lane that has to wait. Returns what it waits for, and until when, before it can have a reservation."""
    ask, reservations = lane.head, state.backlog.reservations
    if lane in reservations.kept_from or is_hopeless(reason):
        return (), NEVER
    leaf = state.ledger.accounts.leaf(ask.owner)
    # A lane that is being served is not starving, however old its backlog. Nor is a queue with more than its share.
    starves_at = max(ask.created, lane.served_at) + leaf.properties.starvation_delay
    if state.now < starves_at:
        return (), starves_at
    if reservations.count_in(leaf.path) >= _IN_A_LEAF_AT_ONCE:
        return (Need.KEPT_ROOM,), NEVER
    if not order.lead_over_rivals(leaf) and _keep_for(state, ask, reservations.kept, reservations.kept_from):
        reservations.add((ask.gang.key, ask.name), leaf.path)
        _sleep(state)
    return (), NEVER


def plan_reservations(state: State) -> None:
    reservations, kept, kept_from = state.backlog.reservations, Kept(), dict[Hashable, Kept]()
    for holder, reservation in list(reservations.held.items()):
        gang = state.gangs.get(holder[0])
        ask = state.backlog.asks_of(gang).get(holder[1]) if gang else None
        is_current = ask is not None and ask.owner.queue == reservation.queue and ask.lane not in kept_from
        if not (ask and is_current and _keep_for(state, ask, kept, kept_from)):
            reservations.remove(holder)
    reservations.set_kept(kept, kept_from)
    _sleep(state)


def _sleep(state: State) -> None:
    lanes = state.backlog.reservations.kept_from
    waits: dict[Wait, None] = {}
    for ask in (lane.head for lane in lanes if isinstance(lane, Lane) and lane.asks):
        waits[Need.USAGE] = None
        if ask.by_labels:
            waits[Need.NEIGHBOURS] = None
        if ask.unborn:
            waits[Need.RESOURCE_QUOTA, ask.owner.namespace] = None
    state.agenda.kept_room.sleep(None, tuple(waits))


def _keep_for(state: State, ask: Ask, kept: Kept, kept_from: dict[Hashable, Kept]) -> bool:
    """Adds to what is kept, unless the ask waits for something that keeping room would not bring.

    The room is kept for the ask's whole lane, since an older ask that is like it may come to stand in front.
    """
    ledger = state.ledger
    blocker = (
        ledger.blocker(ask.owner, ask.gang.app, ask.request)
        or ledger.resource_quota_blocker(ask.owner.namespace, ask.unborn)
        or quota_kept_from(state, ask, kept)
    )
    if blocker and (is_hopeless(blocker) or not isinstance(blocker, OverMax | BehindStarving)):
        return False
    if not _nodes_for(state, replace(ask.demand, avoid=frozenset())):
        return False
    accounts = [(each.path, each.holder) for each in ledger.accounts.of(ask.owner) if each.max]
    kept_from[ask.lane] = Kept(kept.nodes, {each: kept.quota[each] for each in accounts if each in kept.quota})
    # While a max binds, room above that queue and on nodes would only sit idle.
    binds = blocker.queue if isinstance(blocker, OverMax | BehindStarving) else ""
    for account in (each for each in accounts if len(each[0]) >= len(binds)):
        kept.quota[account] = total([kept.quota.get(account, NOTHING), ask.request])
    if not blocker and kept.on_nodes < _ON_NODES_AT_ONCE:
        nodes = _nodes_for(state, replace(ask.demand, avoid=kept.nodes, emptiest_first=True))
        kept.nodes, kept.on_nodes = kept.nodes | nodes, kept.on_nodes + bool(nodes)
    return True


def _nodes_for(state: State, demand: Demand) -> frozenset[str]:
    result = plan(state.ledger, demand, is_unmanaged)
    return frozenset(() if isinstance(result, NoRoom) else result.values())
