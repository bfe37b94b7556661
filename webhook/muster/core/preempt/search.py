"""The search for victims for one ask: first the candidates and the limits on a choice of them, then the choice."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import tee
from typing import NamedTuple

from muster.core.gangs.eviction import party_of
from muster.core.gangs.losses import EXIT_SLACK
from muster.core.preempt.bounds import Bounds, Crossing
from muster.core.preempt.rights import Objection, Rights
from muster.core.preempt.victim_search import VictimSearch
from muster.core.preempt.victims import Victim, finding_candidates, holds_room
from muster.core.quota.accounts import Queue
from muster.core.room.demand import Plan
from muster.core.room.fit import plan
from muster.core.room.ledger import Claim, Ledger
from muster.core.state.backlog import Ask
from muster.core.state.gang import Gang
from muster.core.state.whole import View
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import ROOT
from muster.core.values.reasons import NoRoom
from muster.core.values.resources import Amount, total, unflavored
from muster.core.values.steps import Steps


class Found(NamedTuple):
    victims: list[Victim]  # Empty if the ask fits once the pods that are leaving anyway have gone.
    where: Plan


def search(state: View, ask: Ask, rights: Rights) -> Steps[Found | Objection]:
    """Returns the cheapest victims that make room for the ask. The state must not change until it has returned."""
    if rights.objection and not _opportunistic_room_could_do(state.ledger, ask):
        return judged(state, ask, rights, None, any_within_reach=True)
    bounds = bounds_for(state, state.ledger, ask, rights)
    gangs = yield from gangs_within_reach(state, rights, bounds)
    candidates = yield from finding_candidates(state, gangs or (), rights.allow)
    found = yield from choose(state.ledger, ask, candidates, bounds, state.now)
    return judged(state, ask, rights, found, any_within_reach=gangs is not None)


def _opportunistic_room_could_do(ledger: Ledger, ask: Ask) -> bool:
    """Compares totals, which saves most searches while regular work fills the cluster."""
    spare = total(
        [ledger.free, ledger.accounts.queues[ROOT].opportunistic, *(c.charged for c in ledger.leaving.values())]
    )
    on_nodes = total(want.shape.request for want in ask.demand.wants) if ask.size[0].devices else ask.request
    wanted = ((name, amount) for name, amount in on_nodes.items() if ledger.capacity.get(name))
    return all(spare.get(name, 0) >= amount for name, amount in wanted)


def bounds_for(state: View, ledger: Ledger, ask: Ask, rights: Rights) -> Bounds:
    """Returns the guarantees and disruption budgets that limit a choice of victims, as they stand in that ledger."""
    short = {
        name
        for account in ledger.accounts.of(ask.owner)
        for name, limit in account.max.items()
        if account.used[name] + ask.request.get(name, 0) > limit
    }
    result = plan(ledger, ask.demand)
    if isinstance(result, NoRoom):
        short.update(name for name in ask.uses if unflavored(name) in result.lacking)
    crossing = Crossing.ANY if rights.reclaims_any else Crossing.UNCONTESTED
    return Bounds(ledger, state.cluster, Rights(ledger.accounts, ask).floors, ask.uses, short, crossing)


def gangs_within_reach(state: View, rights: Rights, bounds: Bounds) -> Steps[list[Gang] | None]:
    """Returns the gangs of which some part could be a victim, or None if the ask may preempt no gang at all."""
    is_any_within_reach, found = False, []
    gangs = state.opportunistic_gangs() if rights.objection else list(state.gangs.values())
    for gang in gangs:
        if holds_room(gang) and rights.might_allow(gang):
            is_any_within_reach = True
            if bounds.might_allow_part_of(gang):
                found.append(gang)
            yield
    return found if is_any_within_reach else None


def choose(ledger: Ledger, ask: Ask, candidates: Iterable[Victim], bounds: Bounds, now: float) -> Steps[Found | None]:
    """Chooses among the candidates. It reads nothing but its arguments, and leaves the ledger as it was."""
    with ledger.what_if() as undo:
        for name, claim in list(ledger.leaving.items()):
            if leaves_in_time(claim, now):
                ledger.put(name, None)
                yield
        for each in bounds.strictest_first():  # A choice that crosses no guarantee is better, whatever it costs.
            candidates, unseen = tee(candidates)
            if found := (yield from VictimSearch(ledger, ask, unseen, each).steps()):
                break
        yield from undo
    return Found(*found) if found and found[1] else None


def leaves_in_time(claim: Claim, now: float) -> bool:
    """Whether a terminating pod can be counted on to go. One that has outstayed its grace period cannot."""
    return now < (claim.leaves_by or 0) + EXIT_SLACK


def judged(state: View, ask: Ask, rights: Rights, found: Found | None, *, any_within_reach: bool) -> Found | Objection:
    """Returns the result or an objection. Only a queue below its guarantee may claim room that needs no victim."""
    if found and (found.victims or rights.owed):
        return found
    message = "it would not fit even after every eviction that guarantees, min-runtime and PodDisruptionBudgets allow"
    if not any_within_reach:
        message = (
            f"all other work is outside the fence at {rights.fence.path}, has a higher priority, "
            "or is in a queue with preemption.policy: disabled"
        )
    needs: tuple[Awaited, ...] = (Need.VICTIMS, Need.NEIGHBOURS) if ask.by_labels else (Need.VICTIMS,)
    if rights.objection:
        return replace(rights.objection, needs=rights.objection.needs + needs, borrower="")
    gang = protected_borrower(state, ask, rights)
    if gang and gang.key.namespace != ask.owner.namespace:  # All who may read the ask's pods can read its reason.
        return Objection(message, needs, borrower="work in another namespace")
    return Objection(message, needs, borrower=str(party_of(gang)) if gang else "")


def protected_borrower(state: View, ask: Ask, rights: Rights) -> Gang | None:
    """Returns work that has room which the ask is owed, and that only `preemption.reclaim: any` could preempt."""
    if not rights.owed or rights.reclaims_any:
        return None
    accounts, excess = state.ledger.accounts, dict[str, dict[str, Amount]]()
    for leaf in accounts.queues.values():
        if leaf.applications and not (leaf.children or leaf.properties.shielded) and rights.queues_owed_by(leaf):
            excess[leaf.path] = _excess(rights.floors(leaf), ask.uses.keys() & rights.owed.guaranteed.keys())
    usable = [state.ledger.matching(shape.nodes) for shape in ask.shapes]
    for gang in state.gangs.values():
        if (
            (over := excess.get(gang.owner.queue))
            and gang.members.running
            and not (gang.evicting or gang.is_opportunistic)
        ):
            claims = [state.ledger.claims[uid] for uid in gang.members.all if uid in state.ledger.claims]
            size = total(claim.charged for claim in claims)
            is_too_large = any(size.get(name, 0) > amount for name, amount in over.items())
            is_protected = is_too_large or not rights.allow(gang, gang.priority)
            if is_protected and not over.keys().isdisjoint(size) and any(c.node in n for c in claims for n in usable):
                return gang
    return None


def _excess(queues: list[Queue], resources: Iterable[str]) -> dict[str, Amount]:
    """Returns by how much all of these queues are over their guarantees."""
    over = {name: min(queue.regular[name] - queue.guaranteed.get(name, 0) for queue in queues) for name in resources}
    return {name: amount for name, amount in over.items() if amount > 0}
