"""Lanes that sleep for the same thing stand in a wait list. Only the first in fair order is woken, and then the next.

There is a wait list for each size of pod that the nodes lack room for, and one for each shortage that lanes want a
reservation for.

Wait lists are used only in a long backlog, because they blur the order a little. The fair order weighs the lanes that
are awake, and with a wait list it sees only the first of those that want one size. A queue can then end up one pod
above its share, and work that passes a reservation does not always go shortest first.
"""

from collections.abc import Iterable
from typing import cast

from muster.core.incremental.kept_order import KeptOrder
from muster.core.incremental.screening import Screen, is_backlog_long
from muster.core.policy.backfill import reservations_ahead
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.reservations import is_next, rivals
from muster.core.state.agenda import Change
from muster.core.state.backlog import Lane, Size
from muster.core.state.reservations import Line, Shortage
from muster.core.state.whole import State
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import ROOT

_ALL_LEAVES = ""  # Used as a line's leaf, it means the wait list of all leaves' lines for that shortage.


def join(state: State, lane: Lane, needs: Iterable[Awaited]) -> None:
    """Adds the lane to the wait list of each pod size that lacks room. A size with room would wake it in a loop."""
    if not is_backlog_long(state):
        return
    for need in needs:
        if isinstance(need, tuple) and need[0] is Need.SEATS:
            shape, count = cast(Size, need[1])
            if state.ledger.seats_for(shape) < count:
                state.backlog.join_wait_list(need, lane)


def wake_for_seats(state: State, size: Size) -> None:
    """After room has come free: wakes the lanes that wait for pods of this size, if the nodes now have enough."""
    agenda, (shape, count) = state.agenda, size
    if not agenda.is_awaited((Need.SEATS, size)):
        agenda.sizes.sleep(size)
        return
    needs: list[Awaited] = [Need.ROOM]
    first: list[Lane] = []
    if state.ledger.seats_for(shape) >= count:
        screen = Screen(state)
        first = _first_in_wait_list(state, size, screen) if is_backlog_long(state) else []
        if not first:
            agenda.note(Change.ROOM_FOR_SIZE, size, unless=screen.keeps_back)
        elif Need.NEXT_TURN not in agenda.sizes.waits.get(size, ()):
            # Lanes outside the list are woken once. If every call woke them, their turns would never end.
            listed = state.backlog.wait_lists[Need.SEATS, size].lanes
            agenda.note(Change.ROOM_FOR_SIZE, size, unless=listed.__contains__)
        needs += screen.waits
        if first:
            needs.append(Need.NEXT_TURN)
    agenda.sizes.sleep(size, tuple(needs))
    for lane in first:
        state.backlog.wake(lane)


def _first_in_wait_list(state: State, size: Size, screen: Screen) -> list[Lane]:
    """Returns the lanes to wake now. The holder of a reservation comes before those that could only try to pass it."""
    wait_list = state.backlog.wait_lists.get((Need.SEATS, size))
    if not wait_list:
        return []
    reserved = (each.lane for each in state.backlog.reservations.on_nodes)
    holders = [lane for lane in reserved if lane and (lane in wait_list.lanes or not lane.is_asleep)]
    first = KeptOrder.of_wait_list(state, wait_list).next_lane()
    assert first
    comes_later = reservations_ahead(state, first.head) if holders else screen.keeps_back(first)
    return holders if comes_later or first in holders else [first, *holders]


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
