"""Picks the nodes of bookings that ask for a number of them. A pick stays until its node can no longer serve."""

import heapq

from muster.core.state.timeline import expected_end
from muster.core.state.whole import View
from muster.core.values.bookings import Booking, Window, can_serve


def nodes_of_bookings(state: View) -> dict[str, frozenset[str]]:
    """Returns the nodes of each booking. The soonest picks first, and two that overlap in time share no pick."""
    calendar, found = state.calendar, dict[str, frozenset[str]]()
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
        candidates = (name for name in free.difference(kept) if can_serve(state.ledger.node(name)))
        more = heapq.nsmallest(booking.nodes - len(kept), candidates, key=lambda n: _cost(state, n, booking, window))
        found[booking.name] = frozenset(kept + more)
    return found


def _still_good(state: View, booking: Booking, window: Window) -> frozenset[str]:
    picked = state.calendar.nodes.get(booking.name, frozenset())
    is_the_same = state.calendar.picked_for.get(booking.name, booking) == booking
    if not booking.queue and window.start <= state.now and is_the_same:
        return picked  # Nodes go down during their maintenance. To replace those would empty one node after another.
    nodes = filter(None, map(state.ledger.node, picked & state.calendar.matching(booking)))
    return frozenset(node.name for node in nodes if (can_serve(node) if booking.queue else node.answers))


def _cost(state: View, name: str, booking: Booking, window: Window) -> tuple[int, int, int, str]:
    """Returns a sort key: fewest taints, then least work that would have to be preempted, then least work."""
    room, in_the_way = state.ledger.rooms[name], 0
    work = [claim for claim in room.claims.values() if not claim.daemon]
    for claim in work:
        gang = state.gangs.get(claim.gang) if claim.gang else None
        if gang is None or gang.clock.run is None:
            in_the_way += 1
        elif not booking.is_for(gang.owner.queue):
            in_the_way += expected_end(gang.clock.run, state.now)[0] > window.start
    assert room.node
    return len(room.node.taints), in_the_way, len(work), name
