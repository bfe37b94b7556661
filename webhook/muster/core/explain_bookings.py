"""What administrators are shown of each booking: its nodes, and the running work that will meet it."""

from collections.abc import Iterator

from muster.core.explain import holder_of
from muster.core.gangs.whereabouts import stay_of
from muster.core.room.ledger import Claim
from muster.core.state.timeline import expected_end
from muster.core.state.whole import State
from muster.core.values.bookings import BookingView, Window, can_serve


def views(state: State) -> Iterator[BookingView]:
    calendar = state.calendar
    work_on: dict[frozenset[str], list[Claim]] = {}
    for window, record in zip(calendar.windows, calendar.records, strict=True):
        booking, nodes = calendar.bookings[window.name], calendar.nodes[window.name]
        if nodes not in work_on:
            rooms = filter(None, map(state.ledger.rooms.get, nodes))
            claims = (claim for room in rooms for claim in room.claims.values())
            work_on[nodes] = list({claim.gang: claim for claim in claims if claim.gang}.values())
        unusable: set[str] = set()
        if booking.queue:  # Maintenance needs nothing of its nodes.
            unusable.update(name for name in nodes if not can_serve(state.ledger.node(name)))
            for other in calendar.bookings.values():
                if not other.is_for(booking.queue) and other.overlaps(booking):
                    unusable |= nodes & calendar.nodes[other.name]
        meets = {holder_of(state, claim) for claim in work_on[nodes] if _will_meet(state, claim, window)}
        yield BookingView(record, sorted(nodes), sorted(unusable), sorted(meets))


def _will_meet(state: State, claim: Claim, window: Window) -> bool:
    assert claim.gang
    gang = state.gangs[claim.gang]
    if not gang.clock.run or claim.leaves_by is not None:
        return False
    stay = stay_of(state, gang.owner, gang.clock.run)
    if not state.calendar.bars(state.calendar.bookings[window.name], stay):
        return False
    if gang.clock.booked_from < window.start:  # An earlier booking preempts it.
        return False
    run = gang.clock.run
    return (run.started + run.longest if run.longest else expected_end(run, state.now)[0]) > window.start
