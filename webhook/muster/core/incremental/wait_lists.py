"""Wakes lanes that wait for seats of their size, and those that are next for a reservation.

In a long backlog, the lanes that want a reservation for the same shortage stand in one wait list, across all leaves.
Only the first in fair order is woken, and then the next.
"""

from collections.abc import Iterable

from muster.core.incremental.kept_order import KeptOrder
from muster.core.incremental.screening import is_backlog_long
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.reservations import is_next, rivals
from muster.core.state.agenda import Change
from muster.core.state.backlog import Size
from muster.core.state.reservations import Line, Shortage
from muster.core.state.whole import State
from muster.core.values.needs import Need
from muster.core.values.queues import ROOT

_ALL_LEAVES = ""  # Used as a line's leaf, it means the wait list of all leaves' lines for that shortage.


def wake_for_seats(state: State, size: Size) -> None:
    """After room has come free: wakes the lanes that wait for pods of this size, if the nodes now have enough."""
    agenda, (shape, count) = state.agenda, size
    is_awaited = agenda.is_awaited((Need.SEATS, size))
    agenda.sizes.sleep(size, (Need.ROOM,) if is_awaited else ())
    if is_awaited and state.ledger.seats_for(shape) >= count:
        agenda.note(Change.ROOM_FOR_SIZE, size)


def wake_for_reservation(state: State, order: FairOrder, line: Line) -> None:
    """Wakes the first lane of the line, if it may now have the reservation that it waits for."""
    (leaf, shortage), backlog, lines = line, state.backlog, state.agenda.lines
    if leaf == _ALL_LEAVES:
        lines.sleep(line, (Need.TURN_TO_RESERVE,) if shortage in backlog.wait_lists else ())
        _wake_first_of_all_leaves(state, order, shortage)
        return
    lane = backlog.reservations.first_in(line)
    if lane is None:
        lines.sleep(line)
    elif lane.is_repair or not is_backlog_long(state):
        lines.sleep(line, (Need.TURN_TO_RESERVE, (Need.QUOTA, leaf)))
    else:
        backlog.join_wait_list(shortage, lane)
        lines.sleep(line, ((Need.QUOTA, leaf),))
    if shortage in backlog.wait_lists or (_ALL_LEAVES, shortage) in lines.waits:
        lines.due[_ALL_LEAVES, shortage] = None
    if lane and is_next(state, order, lane.head, line):
        backlog.wake(lane)


def _wake_first_of_all_leaves(state: State, order: FairOrder, shortage: Shortage) -> None:
    wait_list = state.backlog.wait_lists.get(shortage)
    if not wait_list:
        return
    listed = KeptOrder.of_wait_list(state, wait_list)
    leaves: Iterable[str]
    if any(rivals(state, shortage)):  # Only a higher priority can take the reservation over, and that comes first.
        first = listed.next_lane()
        leaves = [first.queue] if first else []
    else:
        leaves = (each.path for each in listed.leaves_without_a_lead(state.ledger.accounts.queues[ROOT]))
    for leaf in leaves:
        lane = state.backlog.reservations.first_in((leaf, shortage))
        if lane and is_next(state, order, lane.head, (leaf, shortage)):
            state.backlog.wake(lane)
            return
