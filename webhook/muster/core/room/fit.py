"""The node-fit plan: a node for every seat, packed tightly so that large holes stay large."""

import math
from collections.abc import Iterator
from dataclasses import replace

from muster.core.room.closeness import Closeness
from muster.core.room.demand import Demand, Domain, Plan, Stays, domains, room_in
from muster.core.room.ledger import Claim, Ledger
from muster.core.room.packer import Packer
from muster.core.values.causes import Code
from muster.core.values.constraints import Shape, kinds_of
from muster.core.values.reasons import NoRoom
from muster.core.values.resources import covers, total


def plan(ledger: Ledger, demand: Demand, stays: Stays | None = None) -> Plan | NoRoom:
    """Returns a node for every want, or why there is none. With `stays`, plans as if all other claims had ended."""
    failure, found = None, domains(ledger, demand)
    if demand.preferred and not stays and (close := _plan_close_together(ledger, demand, found)):
        return close
    if len(found) > 1:  # A try costs every seat, so a domain that is plainly too small gets none.
        request = total(want.shape.request for want in demand.wants)
        found = [rooms for rooms in found[:-1] if covers(room_in(rooms, stays), request)] + found[-1:]
    for rooms in found:
        result = Packer(ledger, demand, rooms, stays).pack()
        if not isinstance(result, NoRoom):
            return result
        failure = result
    if demand.topology:
        where = f"all members must share one value of node label {demand.topology}"
        if not failure and demand.domain is None:
            unlabelled = f"{where}, but no node that they may use has that label"
            return NoRoom(len(demand.wants), demand.wants[0].shape.request, (), unlabelled, code=Code.NO_NODE_MATCHES)
        failure = failure or NoRoom(len(demand.wants), demand.wants[0].shape.request)
        return replace(failure, obstacle="; ".join(filter(None, (failure.obstacle, where))))
    assert failure
    return failure


def _plan_close_together(ledger: Ledger, demand: Demand, found: list[Domain]) -> Plan | None:
    """Returns a plan that spans few preferred domains, or None if the ordinary plan is to be used.

    Room is counted in pods of the commonest kind. Kinds that can use none of that kind's nodes go wherever they fit.
    """
    kinds = kinds_of(want.shape for want in demand.wants)
    main = max(kinds, key=kinds.__getitem__)
    usable, ranking = ledger.matching(main.nodes), ledger.ranking(main)
    if ranking.seats < kinds[main] or (demand.prefer in usable and covers(usable[demand.prefer].free, main.request)):
        return None
    apart = [kind for kind in kinds if usable.keys().isdisjoint(ledger.matching(kind.nodes))]
    elsewhere = {name: room for kind in apart for name, room in ledger.matching(kind.nodes).items()}
    needed = _in_pods_of(main, {kind: count for kind, count in kinds.items() if kind not in apart})
    seats = {name: int(place[1]) for place, name in ranking.with_room if name not in demand.avoid}
    best: tuple[list[int], Plan] | None = None
    for rooms in found:
        within = seats if rooms is None else {name: seats[name] for name in rooms if name in seats}
        others = elsewhere if rooms is None else {name: room for name, room in elsewhere.items() if name in rooms}
        closeness = Closeness(ledger, demand.preferred, within)
        node_sets = (others | {name: usable[name] for name in names} for names in closeness.tries(needed, demand.near))
        if (result := _first_plan(ledger, demand, node_sets)) is not None:
            spans = closeness.spans(name for name in result.values() if name in usable)
            if best is None or spans < best[0]:
                best = spans, result
            if best[0][-1] == 1:  # No plan is closer than one that stays in one narrowest domain.
                break
    return best[1] if best else None


def _in_pods_of(main: Shape, kinds: dict[Shape, int]) -> int:
    """Returns how many pods of the main shape would take as much room as these pods, by a low estimate."""
    sizes = {name: amount for name, amount in main.request.items() if name != "pods"} or main.request
    shares = {kind: min(kind.request.get(name, 0) / size for name, size in sizes.items()) for kind in kinds}
    return math.ceil(sum(count * shares[kind] for kind, count in kinds.items()))


def _first_plan(ledger: Ledger, demand: Demand, node_sets: Iterator[Domain]) -> Plan | None:
    results = (plan_within(ledger, demand, rooms) for rooms in node_sets)
    return next((result for result in results if not isinstance(result, NoRoom)), None)


def plan_within(ledger: Ledger, demand: Demand, domain: Domain) -> Plan | NoRoom:
    return Packer(ledger, demand, domain, None).pack()


def plan_what_fits(ledger: Ledger, demand: Demand) -> Plan:
    packer = Packer(ledger, demand, None, None)
    for shape, indexes in packer.by_shape:
        packer.fill(shape, indexes)
    return packer.placed


def plan_on_empty_cluster(ledger: Ledger, demand: Demand) -> Plan | NoRoom:
    return plan(ledger, replace(demand, avoid=frozenset()), stays_in_an_empty_cluster(ledger, demand))


def stays_in_an_empty_cluster(ledger: Ledger, demand: Demand) -> Stays:
    """Daemons stay, and so do the pods that the demand's affinity needs."""
    attractors = [term for shape in {want.shape for want in demand.wants} for term in shape.affinity]

    def stays(claim: Claim) -> bool:
        return claim.daemon or any(ledger.in_term(term, claim.namespace, claim.labels) for term in attractors)

    return stays
