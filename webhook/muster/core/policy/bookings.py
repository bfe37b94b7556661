"""Keeps work off the nodes that are booked for others, and sends a queue's work to its own booked nodes first."""

import dataclasses
from bisect import bisect_left
from itertools import islice

from muster.core.gangs.clock import has_started, next_run
from muster.core.gangs.whereabouts import stay_of
from muster.core.policy.round_limits import limit_to_pass
from muster.core.room.demand import Plan, Stays
from muster.core.room.fit import plan, stays_in_an_empty_cluster
from muster.core.state.backlog import Ask
from muster.core.state.calendar import Stay
from muster.core.state.whole import View
from muster.core.values.bookings import Window
from muster.core.values.reasons import Booked

_BOOKINGS_AVOIDED = 16  # Work that has no limit tries to keep off this many of the next bookings.


def stay_for(state: View, ask: Ask) -> Stay:
    return stay_of(state, ask.owner, next_run(state, ask), has_work_to_lose=ask.is_repair)


def in_the_way(state: View, ask: Ask, start: float) -> list[Window]:
    """Returns the bookings that the ask would overlap if it started then, on nodes that it could use."""
    calendar = state.calendar
    if not calendar.windows:
        return []
    usable = [state.ledger.matching(shape.nodes).keys() for shape in ask.shapes]
    return [
        window
        for window in calendar.in_the_way(stay_for(state, ask), start)
        if not all(nodes.isdisjoint(calendar.nodes[window.name]) for nodes in usable)
    ]


def as_of_now(state: View, ask: Ask) -> Ask:
    """Returns the ask as it has to be placed now. That is the same object for as long as the same nodes are booked."""
    calendar = state.calendar
    if not calendar.windows:
        return ask
    closed = calendar.nodes_of(in_the_way(state, ask, state.now))
    own = calendar.nodes_of(calendar.open_for(ask.owner.queue, state.now))
    if not (closed or own):
        return ask
    last = ask.off_booked_nodes
    if not (last and (last.demand.avoid, last.demand.booked) == (ask.demand.avoid | closed, own)):
        demand = dataclasses.replace(ask.demand, avoid=ask.demand.avoid | closed, booked=own)
        last = ask.off_booked_nodes = dataclasses.replace(ask, demand=demand)
    last.lane, last.choice, last.by_labels = ask.lane, ask.choice, ask.by_labels
    return last


def plan_without(state: View, ask: Ask, nodes: frozenset[str], stays: Stays | None = None) -> Plan | None:
    if any(nodes.issuperset(state.ledger.matching(shape.nodes)) for shape in ask.shapes):
        return None  # A plan would look at each of those nodes to say why.
    found = plan(state.ledger, dataclasses.replace(ask.demand, avoid=ask.demand.avoid | nodes), stays)
    return found if isinstance(found, dict) else None


def is_on_its_own_nodes(ask: Ask, where: Plan) -> bool:
    return bool(where) and ask.demand.booked.issuperset(where.values())


def away_from_later_bookings(state: View, ask: Ask, where: Plan) -> Plan:
    """Moves work that may run for any time off the nodes of coming bookings, soonest first, as far as it fits."""
    calendar = state.calendar
    if not calendar.windows or ask.is_opportunistic or is_on_its_own_nodes(ask, where):
        return where
    stay, avoid = stay_for(state, ask), ask.demand.avoid
    if stay.is_limit and not ask.is_repair:
        return where
    coming = (each.name for each in calendar.windows if calendar.bars(calendar.bookings[each.name], stay))
    for name in islice(coming, _BOOKINGS_AVOIDED):
        wider = avoid | calendar.nodes[name]
        if wider.isdisjoint(where.values()):
            avoid = wider
        elif elsewhere := plan_without(state, ask, wider):
            where, avoid = elsewhere, wider
    return where


def too_few_nodes_left(state: View, ask: Ask) -> Booked | None:
    """Returns the reason if the ask would not fit the nodes that bookings leave it, even were those empty."""
    windows = in_the_way(state, ask, state.now)
    stays = stays_in_an_empty_cluster(state.ledger, ask.demand)
    if not windows or _fits_beside(state, ask, windows, stays):
        return None
    return _reason(state, ask, windows, stays)


def too_few_free_nodes_left(state: View, ask: Ask) -> Booked:
    """Returns the reason for an ask that fits now only if it may use booked nodes."""
    return dataclasses.replace(_reason(state, ask, in_the_way(state, ask, state.now), None), has_other_nodes=True)


def _fits_beside(state: View, ask: Ask, windows: list[Window], stays: Stays | None) -> bool:
    return plan_without(state, ask, state.calendar.nodes_of(windows), stays) is not None


def _reason(state: View, ask: Ask, windows: list[Window], stays: Stays | None) -> Booked:
    """Names the first booking that leaves the ask too few nodes, and a time limit that would end before it."""

    def is_one_too_many(index: int) -> bool:
        return not _fits_beside(state, ask, windows[: index + 1], stays)

    window = windows[bisect_left(range(len(windows) - 1), True, key=is_one_too_many)]
    limit = None if has_started(ask.gang) else limit_to_pass(ask.lane.reason, window.start - state.now)
    return Booked(window, state.calendar.bookings[window.name].queue, limit)
