"""What each node has free, and what keeps new work from that room."""

from collections.abc import Iterator

from muster.core.explain.naming import some_of
from muster.core.policy.look_ahead import counted_on
from muster.core.policy.reservations import ask_of
from muster.core.state.whole import State
from muster.core.values.bookings import Window
from muster.core.values.constraints import CORDONED, NOT_READY, UNREACHABLE
from muster.core.values.explanation import Viewer
from muster.core.values.overview import NodeView

_WORK_NAMED = 16  # Enough for a job on each device of a large node.


def node_views(state: State, viewer: Viewer) -> Iterator[NodeView]:
    """Yields a view of each node, in the order of their names."""
    calendar, reserved = state.calendar, set(_reserved_nodes(state))
    first_booking: dict[str, Window] = {}
    for window in reversed(calendar.windows):
        first_booking |= dict.fromkeys(calendar.nodes[window.name], window)
    for name, room in sorted(state.ledger.rooms.items()):
        if not (node := room.node):
            continue
        allocatable = {each: amount for each, amount in node.allocatable.items() if amount}
        gangs = (state.gangs[claim.gang] for claim in room.claims.values() if claim.gang)
        taints, booking = dict.fromkeys(taint.key for taint in node.taints), first_booking.get(name)
        yield NodeView(
            name,
            room.flavor,
            allocatable,
            free={each: max(room.free[each], 0) for each in allocatable},
            work=some_of(state, gangs, viewer, _WORK_NAMED),
            is_cordoned=CORDONED in taints,
            is_down=not node.answers,
            taints=tuple(key for key in taints if key not in (CORDONED, NOT_READY, UNREACHABLE)),
            booking=booking,
            booked_for=calendar.bookings[booking.name].queue if booking else "",
            is_reserved=name in reserved,
        )


def _reserved_nodes(state: State) -> Iterator[str]:
    for reservation in state.backlog.reservations.on_nodes:
        if reservation.plan and (ask := ask_of(state, reservation.holder)):
            yield from counted_on(state, ask, reservation.plan)
