"""Picks the nodes of bookings that ask for a number of them. A pick stays until its node can no longer serve."""

import heapq
from functools import cache, partial
from typing import NamedTuple

from muster.core.state.timeline import expected_end
from muster.core.state.whole import View
from muster.core.values.bookings import Booking, Window, can_serve
from muster.core.values.queues import lineage
from muster.core.values.timing import NEVER


class _Load(NamedTuple):
    taints: int
    busy_until: float  # When the last work of other queues is expected to end.
    pods: int


def nodes_of_bookings(state: View) -> dict[str, frozenset[str]]:
    """Returns the nodes of each booking. The soonest picks first, and two that overlap in time share no pick."""
    calendar, found = state.calendar, dict[str, frozenset[str]]()
    load_of, is_usable = cache(partial(_load_of, state)), cache(lambda name: can_serve(state.ledger.node(name)))
    for window in calendar.windows:
        booking = calendar.bookings[window.name]
        found[booking.name] = _still_good(state, booking, window) if booking.nodes else calendar.matching(booking)
    for window in calendar.windows:
        booking = calendar.bookings[window.name]
        is_changed = calendar.picked_for.get(booking.name, booking) != booking
        if not booking.nodes or not (is_changed or len(found[booking.name]) != booking.nodes):
            continue
        others = {found[e.name] for e in calendar.bookings.values() if e is not booking and e.overlaps(booking)}
        free = calendar.matching(booking).difference(*others)
        kept = sorted(found[booking.name] & free)[: booking.nodes]
        loads = ((load_of(name, booking.queue), name) for name in free.difference(kept) if is_usable(name))
        costs = ((load.taints, load.busy_until > window.start, load.pods, name) for load, name in loads)
        found[booking.name] = frozenset(kept + [each[-1] for each in heapq.nsmallest(booking.nodes - len(kept), costs)])
    return found


def _still_good(state: View, booking: Booking, window: Window) -> frozenset[str]:
    picked = state.calendar.nodes.get(booking.name, frozenset())
    is_the_same = state.calendar.picked_for.get(booking.name, booking) == booking
    if not booking.queue and window.start <= state.now and is_the_same:
        return picked  # Nodes go down during their maintenance. To replace those would empty one node after another.
    nodes = filter(None, map(state.ledger.node, picked & state.calendar.matching(booking)))
    return frozenset(node.name for node in nodes if (can_serve(node) if booking.queue else node.answers))


def _load_of(state: View, name: str, queue: str) -> _Load:
    room, busy_until = state.ledger.rooms[name], 0.0
    work = [claim for claim in room.claims.values() if not claim.daemon]
    for claim in work:
        gang = state.gangs.get(claim.gang) if claim.gang else None
        if gang is None or gang.clock.run is None:
            busy_until = NEVER
        elif queue not in lineage(gang.owner.queue):
            busy_until = max(busy_until, expected_end(gang.clock.run, state.now)[0])
    assert room.node
    return _Load(len(room.node.taints), busy_until, len(work))
