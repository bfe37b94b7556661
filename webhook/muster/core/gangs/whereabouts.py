"""Where a gang's seats may go: the topology that it asks for, and the domains in which it has room already."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from muster.core.room.demand import Demand, Part, with_shared_claims
from muster.core.state.calendar import Stay
from muster.core.state.gang import Gang
from muster.core.state.members import Member
from muster.core.state.seats import Seat
from muster.core.state.timeline import expected_end
from muster.core.state.whole import State, View
from muster.core.values.constraints import Node
from muster.core.values.model import Owner
from muster.core.values.timing import FIRST_GUESS, NEVER, Run

_NEAR_ENOUGH = 64


def demand_for(state: State, gang: Gang, seats: list[Seat], prefer: str = "") -> Demand:
    wants = [gang.want(seat) for seat in seats]
    parts = with_shared_claims(parts_of(state, gang, seats), wants)
    domain = domain_of(state, gang)
    demand = Demand(gang.key.namespace, wants, gang.spec.topology, domain, gang.retry.avoid, prefer, parts=parts)
    if gang.spec.preferred:
        near = tuple(dict.fromkeys(node.name for node in islice(_nodes_of(state, gang), _NEAR_ENOUGH)))
        return dataclasses.replace(demand, preferred=gang.spec.preferred, near=near)
    return demand


def demand_now(state: State, gang: Gang, seats: list[Seat], prefer: str = "") -> Demand:
    """Returns the demand for seats that were granted and have to be placed again. It keeps off booked nodes."""
    demand = demand_for(state, gang, seats, prefer)
    if not (state.calendar.windows and gang.clock.run):
        return demand
    stay = stay_of(state, gang.owner, gang.clock.run, has_work_to_lose=gang.clock.has_run)
    booked = state.calendar.nodes_of(state.calendar.in_the_way(stay, state.now))
    return dataclasses.replace(demand, avoid=demand.avoid | booked)


def stay_of(state: View, owner: Owner, run: Run, *, has_work_to_lose: bool = False) -> Stay:
    """Returns for how long bookings have to leave the run's nodes alone.

    Opportunistic work may overlap any booking. So may a gang under repair, which would otherwise be stopped sooner.
    """
    if run.opportunistic or has_work_to_lose:
        return Stay(owner.queue, 0, is_opportunistic=run.opportunistic)
    if run.longest:
        return Stay(owner.queue, max(run.longest - (state.now - run.started), 0))
    ends = expected_end(run, state.now)[0]
    return Stay(owner.queue, ends - state.now if ends < NEVER else FIRST_GUESS, is_limit=False)


def parts_of(state: State, gang: Gang, seats: list[Seat]) -> tuple[Part, ...]:
    """Returns a part for each task group among the seats that has a topology of its own."""
    keys = {group.name: group.topology for group in gang.spec.groups if group.topology}
    indexes: dict[str, list[int]] = defaultdict(list)
    if keys:
        for index, seat in enumerate(seats):
            if seat.group in keys:
                indexes[seat.group].append(index)
    return tuple(
        Part(group, tuple(own), keys[group], _domain_among(state, _nodes_of(state, gang, group), keys[group]))
        for group, own in indexes.items()
    )


def domain_of(state: State, gang: Gang) -> str | None:
    """Returns the value of the gang's topology label on the nodes that it has, if it has any."""
    return _domain_among(state, _nodes_of(state, gang), gang.spec.topology) if gang.spec.topology else None


def _domain_among(state: State, nodes: Iterable[Node], key: str) -> str | None:
    found = (state.ledger.domain_of(node, key) for node in nodes)
    return next((each for each in found if each is not None), None)


def _nodes_of(state: State, gang: Gang, group: str | None = None) -> Iterator[Node]:
    """Yields the nodes on which the gang, or one task group of it, has members or seats."""
    places: Iterable[tuple[str, Member | Seat]] = chain(
        gang.members.all.items() if gang.members.running else (), gang.seats.all.items()
    )
    for name, each in places:
        claim = state.ledger.claims.get(name) if group in (None, each.group) else None
        if claim and not claim.promised and (node := state.ledger.node(claim.node)):
            yield node
