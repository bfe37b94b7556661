"""Makes an ask's variants: a copy for each choice of flavors, limited to those nodes and charged to those quotas."""

import dataclasses
import math
from collections.abc import Iterator
from itertools import accumulate, chain, product

from msgspec.structs import replace

from muster.core.gangs import budgets
from muster.core.gangs.asks import quota_for
from muster.core.room.demand import Want
from muster.core.room.ranking import seats_in
from muster.core.state.backlog import Ask
from muster.core.state.reservations import Choice
from muster.core.state.whole import View
from muster.core.values.constraints import Shape, Toleration
from muster.core.values.resources import NOTHING, FrozenMap

_CHOICES_TRIED = 32


def variants(state: View, ask: Ask) -> Iterator[Ask]:
    """Yields the ask's variants in the order in which to try them, or the ask itself if there are no flavors."""
    if not state.ledger.flavors.all or ask.is_repair:  # Lost seats stay on the flavor that they had.
        yield ask
        return
    choices, full = _in_order(state, ask), list[Choice]()
    if _fits_by_count(ask):
        # The first flavor with room and quota goes before the full ones, which saves plans that would only fail.
        for choice in choices:
            full.append(choice)
            if _has_seats(state, ask, choice[0]):
                found = variant(state, ask, choice)
                if not state.ledger.over_quota(ask.owner, ask.gang.app, found.request):
                    full.pop()
                    yield found
                break
    yield from (variant(state, ask, choice) for choice in chain(full, choices))


def _fits_by_count(ask: Ask) -> bool:
    is_bound = ask.by_labels or ask.demand.has_topology or ask.demand.avoid or ask.size[0].minds_neighbours
    return not is_bound and len(ask.shapes) == 1 and len({seat.group for seat in ask.seats}) == 1


def _has_seats(state: View, ask: Ask, flavor: str) -> bool:
    ledger, (shape, count) = state.ledger, ask.size
    shape = ledger.flavors.apply(shape, flavor)
    if not (devices := FrozenMap({name: min(n, 1) for name, n in shape.request.items() if "/" in name})):
        return ledger.seats_for(shape) >= count
    # All pod sizes share one ranking of nodes with a free device. One for each size would overflow the ledger's cache.
    nodes = reversed(ledger.ranking(Shape(devices, shape.nodes)).with_room)
    seats = accumulate(seats_in(ledger.rooms[name].free, shape.request) for _, name in nodes)
    return any(each >= count for each in seats)


def _in_order(state: View, ask: Ask) -> Iterator[Choice]:
    """Yields the ask's choices of flavors. Those that stay within a guarantee come first."""
    floors = [queue for queue in state.ledger.accounts.leaf(ask.owner).lineage() if queue.guaranteed]
    later = []
    for choice in _choices(state, ask):
        request = variant(state, ask, choice).request if floors else NOTHING
        guarantors = {name: q for q in reversed(floors) for name in q.guaranteed if "@" in name and name in request}
        within = [queue.regular[name] + request[name] <= queue.guaranteed[name] for name, queue in guarantors.items()]
        if not floors or (within and all(within)):
            yield choice
        else:
            later.append(choice)
    yield from later


def variant(state: View, ask: Ask, choice: Choice) -> Ask:
    """Returns the ask on that choice of flavors, or the ask itself if the choice no longer applies."""
    flavors = state.ledger.flavors
    if not (choice and flavors.all):
        return ask
    if not (ask.variants and ask.variants[0] is flavors.token):
        ask.variants = flavors.token, {}
    if not (found := ask.variants[1].get(choice)):
        groups = dict.fromkeys(seat.group for seat in ask.seats)
        if len(groups) != len(choice) or not {"", *flavors.all}.issuperset(choice):
            return ask
        of_group = dict(zip(groups, choice, strict=True))
        seats = [replace(seat, shape=flavors.apply(seat.shape, of_group[seat.group])) for seat in ask.seats]
        demand = dataclasses.replace(ask.demand, wants=[Want(seat.shape, seat.labels) for seat in seats])
        request = quota_for(seats)
        found = ask.variants[1][choice] = dataclasses.replace(ask, seats=seats, demand=demand, request=request)
        found.choice = choice
        found.is_opportunistic = ask.is_opportunistic or budgets.makes_opportunistic(state, ask.gang, request)
    found.lane, found.by_labels = ask.lane, ask.by_labels
    return found


def _choices(state: View, ask: Ask) -> list[Choice]:
    shapes: dict[str, dict[Shape, None]] = {}
    for seat in ask.seats:
        shapes.setdefault(seat.group, {})[seat.shape] = None
    options = [_options(state, ask, group, list(found)) for group, found in shapes.items()]
    if len(options) == 1:
        return [(name,) for name in options[0]]
    if math.prod(map(len, options)) > _CHOICES_TRIED:  # Too many: try only to keep the groups on one flavor.
        alike = (tuple(name if name in own else own[0] for own in options) for name in (*state.ledger.flavors.all, ""))
        return list(dict.fromkeys((tuple(own[0] for own in options), *alike)))
    firsts = [found for found, *_ in shapes.values()]
    return sorted(product(*options), key=lambda choice: sum(map(state.ledger.flavors.is_last_resort, firsts, choice)))


def _options(state: View, ask: Ask, group: str, shapes: list[Shape]) -> list[str]:
    if (held := ask.gang.flavor_of(group)) is not None:
        return [held]
    ledger, named = state.ledger, ask.gang.spec.flavors
    useful = [
        name for name in named if name in ledger.flavors.all and not ledger.flavors.is_last_resort(shapes[0], name)
    ]
    if useful and not any(each.flavors for each in shapes):
        return useful
    first, *others = (state.ledger.flavors_for(each, even_without_nodes=state.autoscaling) for each in shapes)
    # If no flavor suits the group, one is returned anyway, so that the turn can give a reason.
    return [name for name in first if all(name in each for each in others)] or first[:1] or _any(state, shapes[0])


def _any(state: View, shape: Shape) -> list[str]:
    """Returns a flavor with nodes that the shape may use, or else with nodes that only a taint keeps it off."""
    ledger, tolerant = state.ledger, dataclasses.replace(shape.nodes, tolerations=(Toleration(operator="Exists"),))
    for each in (shape, dataclasses.replace(shape, nodes=tolerant)):
        for name in (*ledger.flavors.all, ""):
            if ledger.matching(ledger.flavors.apply(each, name).nodes):
                return [name]
    return [""]
