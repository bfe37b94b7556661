"""What is planned: reservations with the work before and behind them, and bookings with the work they meet."""

from collections import defaultdict
from collections.abc import Iterator

from muster.core.explain.naming import full_name, some_of
from muster.core.gangs.clock import next_run
from muster.core.policy import bookings
from muster.core.policy.backfill import Ahead, KeptBack, reservations_ahead, try_to_pass
from muster.core.policy.flavors import variant
from muster.core.policy.look_ahead import counted_on
from muster.core.policy.planner import Planner
from muster.core.policy.reservations import ask_of
from muster.core.room.ledger import Claim
from muster.core.state.backlog import Ask
from muster.core.state.calendar import Stay
from muster.core.state.gang import Gang
from muster.core.state.reservations import Reservation, ReservationPlan
from muster.core.state.timeline import expected_end
from muster.core.state.whole import State
from muster.core.values.bookings import Booking, can_serve
from muster.core.values.explanation import Viewer
from muster.core.values.overview import BookingView, ReservationView
from muster.core.values.reasons import BehindStarving
from muster.core.values.timing import NEVER

_WORK_NAMED = 50


def reservation_views(state: State, viewer: Viewer) -> Iterator[ReservationView]:
    """Yields the reservations that have a start, and whose holder or other work the viewer may see."""
    behind: dict[Reservation, list[Gang]] = defaultdict(list)
    for lane in state.backlog.lanes.values():
        if isinstance(lane.reason, BehindStarving):
            for each in reservations_ahead(state, variant(state, lane.head, lane.choice)):
                behind[each.reservation] += [ask.gang for ask in lane.asks]
    for reservation in state.backlog.reservations.held.values():
        ask, plan = ask_of(state, reservation.holder), reservation.plan
        if not (ask and plan and plan.at < NEVER):
            continue
        waits_for = some_of(state, waited_for(state, ask, plan), viewer, _WORK_NAMED)
        keeps_back = some_of(state, behind[reservation], viewer, _WORK_NAMED)
        if viewer.sees(ask.owner.namespace):
            yield ReservationView(
                full_name(state, ask.gang), reservation.queue, plan.at, plan.basis, waits_for, keeps_back
            )
        elif waits_for.names or keeps_back.names:
            yield ReservationView("", "", plan.at, plan.basis, waits_for, keeps_back)


def waited_for(state: State, ask: Ask, plan: ReservationPlan) -> Iterator[Gang]:
    """Yields the gangs that have the quota which the holder lacks, or else room on the nodes that it counts on."""
    if plan.shortage.nodes:
        claims = (claim for node in counted_on(state, ask, plan) for claim in state.ledger.rooms[node].claims.values())
        keys = plan.gone & {claim.gang for claim in claims}
        yield from (state.gangs[key] for key in keys if key)
        return
    for gang in filter(None, map(state.gangs.get, plan.gone)):
        if any((each.path, each.holder) in plan.shortage.accounts for each in state.ledger.accounts.of(gang.owner)):
            yield gang


def keeping_back(state: State, ask: Ask) -> list[Ahead]:
    """Returns the reservations that the ask would delay if it started now."""
    ask = bookings.as_of_now(state, ask)
    ahead, where = reservations_ahead(state, ask), Planner(state).find_nodes(ask)
    passage = try_to_pass(state, ask, next_run(state, ask), where, ahead) if isinstance(where, dict) else None
    return passage.by if isinstance(passage, KeptBack) else ahead


def booking_views(state: State, viewer: Viewer) -> Iterator[BookingView]:
    calendar = state.calendar
    overlapping = _claims_that_overlap(state)
    for window, record in zip(calendar.windows, calendar.records, strict=True):
        booking, nodes = calendar.bookings[window.name], calendar.nodes[window.name]
        claims = overlapping.get(window.start, ())
        gangs = (state.gangs[c.gang] for c in claims if c.gang and c.node in nodes and _bars(state, booking, c))
        meets = some_of(state, gangs, viewer, _WORK_NAMED)
        yield BookingView(record, sorted(nodes), sorted(_unusable(state, booking)), meets)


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
