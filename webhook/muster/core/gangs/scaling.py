"""Waiting for an autoscaler. Only one gang waits at a time, and work for which no node came backs off."""

from collections import Counter
from collections.abc import Hashable, Iterable

from muster.core.state.gang import Gang
from muster.core.state.seats import Seat
from muster.core.state.whole import State, View
from muster.core.values.constraints import Shape
from muster.core.values.model import Phase
from muster.core.values.resources import DEVICE_CLASS

_LONGEST_PAUSE = 8  # In timeouts.


def is_scaling(gang: Gang) -> bool:
    """Whether the gang holds some seats and waits for new nodes for the rest. Two such gangs could deadlock."""
    return gang.phase is Phase.RESERVING and len(gang.seats) > 1 and gang.seats.nodeless > 0


def may_scale_for(shape: Shape) -> bool:
    """Whether a placeholder can ask an autoscaler for this shape. It carries no DRA claim, so any node takes it."""
    if shape.devices:
        return all(each.is_extended for each in shape.devices)
    return not any(name.startswith(DEVICE_CLASS) for name in shape.plain_charge)


def paused_until(state: View, gang: Gang, seats: Iterable[Seat]) -> float:
    return state.back_offs.until(_kind(gang, seats))


def no_node_came(state: State, gang: Gang, seats: Iterable[Seat]) -> None:
    """Backs off all like work in the namespace, or its pods would take turns at holding quota for nothing."""
    state.back_offs.fail(_kind(gang, seats), state.now, first=gang.timeout, longest=_LONGEST_PAUSE * gang.timeout)


def _kind(gang: Gang, seats: Iterable[Seat]) -> Hashable:
    shapes = Counter(gang.want(seat).shape for seat in seats)
    return gang.key.namespace, gang.spec.topology, frozenset(shapes.items())
