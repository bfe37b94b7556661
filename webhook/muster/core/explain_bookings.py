"""What administrators are shown of each booking: its nodes, and the running work that will meet it."""

from collections import defaultdict
from collections.abc import Iterator

from muster.core.explain import holder_of
from muster.core.room.ledger import Claim
from muster.core.state.calendar import Stay
from muster.core.state.timeline import expected_end
from muster.core.state.whole import State
from muster.core.values.bookings import Booking, BookingView, can_serve


def views(state: State) -> Iterator[BookingView]:
    calendar = state.calendar
    overlapping = _claims_that_overlap(state)
    for window, record in zip(calendar.windows, calendar.records, strict=True):
        booking, nodes = calendar.bookings[window.name], calendar.nodes[window.name]
        claims = overlapping.get(window.start, ())
        meets = {holder_of(state, each) for each in claims if each.node in nodes and _bars(state, booking, each)}
        yield BookingView(record, sorted(nodes), sorted(_unusable(state, booking)), sorted(meets))


def _claims_that_overlap(state: State) -> dict[float, list[Claim]]:
    """Returns the claims of work that may still run when its first booking opens, by that time."""
    found = defaultdict(list)
    for claim in state.ledger.claims.values():
        clock = state.gangs[claim.gang].clock if claim.gang and claim.leaves_by is None else None
        if clock and (run := clock.run):
            ends = run.started + run.longest if run.longest else expected_end(run, state.now)[0]
            if ends > clock.booked_from:
                found[clock.booked_from].append(claim)
    return found


def _bars(state: State, booking: Booking, claim: Claim) -> bool:
    assert claim.owner
    return state.calendar.bars(booking, Stay(claim.owner.queue, 0, is_opportunistic=claim.opportunistic))


def _unusable(state: State, booking: Booking) -> set[str]:
    if not booking.queue:  # Maintenance needs nothing of its nodes.
        return set()
    calendar = state.calendar
    nodes = calendar.nodes[booking.name]
    found = {name for name in nodes if not can_serve(state.ledger.node(name))}
    for other in calendar.bookings.values():
        if other.overlaps(booking) and not other.is_for(booking.queue):
            found |= nodes & calendar.nodes[other.name]
    return found
