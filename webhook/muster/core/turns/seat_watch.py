"""Freed room wakes only the lanes that it could be enough for.

In a long backlog most of those would then be kept back for a reservation, one turn and one write to each pod at a time.
There they sleep on, with the reason that they had.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import cast

from muster.core.gangs.clock import prospect
from muster.core.gangs.variants import variant
from muster.core.room.fit import plan
from muster.core.state.agenda import NEVER, Change, Need, Wait
from muster.core.state.backlog import Ask, Lane
from muster.core.state.timeline import expected_end
from muster.core.state.whole import State
from muster.core.turns.backfill import Ahead, KeptBack, limit_to_pass, reservations_ahead, try_to_pass
from muster.core.turns.crowds import is_crowded, order_of
from muster.core.turns.outlook import plain_shape
from muster.core.turns.reserving import starves_at
from muster.core.values.constraints import Shape
from muster.core.values.reasons import BehindStarving
from muster.core.values.timing import Run

Size = tuple[Shape, int]


def count_seats(state: State, size: Size) -> None:
    agenda = state.agenda
    if not agenda.is_awaited((Need.SEATS, size)):
        agenda.sizes.sleep(size)
    elif state.ledger.seats_for(size[0]) < size[1]:
        agenda.sizes.sleep(size, (Need.ROOM,))
    elif not is_crowded(state):
        agenda.note(Change.ROOM_FOR_SIZE, size)
        agenda.sizes.sleep(size, (Need.ROOM,))
    else:
        screen = _Screen(state)
        first = _first_of_the_crowd(state, size, screen)
        if not first:
            agenda.note(Change.ROOM_FOR_SIZE, size, screen.keeps_back)
        elif Need.NEXT_TURN not in agenda.sizes.waits.get(size, ()):  # Woken with every call, they would never end.
            agenda.note(Change.ROOM_FOR_SIZE, size, state.backlog.crowds[Need.SEATS, size].lanes.__contains__)
        agenda.sizes.sleep(size, (Need.ROOM, *screen.waits, *[Need.NEXT_TURN] * bool(first)))
        for lane in first:
            state.backlog.wake(lane)


def _first_of_the_crowd(state: State, size: Size, screen: "_Screen") -> list[Lane]:
    """The holder of a reservation has its turn before those that could only try to pass it."""
    if not (crowd := state.backlog.crowds.get((Need.SEATS, size))):
        return []
    lanes = (cast(Lane, each.lane) for each in state.backlog.reservations.on_nodes)
    holders = [lane for lane in lanes if lane in crowd.lanes or not lane.is_asleep]
    first = order_of(state, crowd).next_lane()
    assert first
    comes_later = reservations_ahead(state, first.head) if holders else screen.keeps_back(first)
    return holders if comes_later or first in holders else [first, *holders]


def join_crowds(state: State, lane: Lane, waits: Iterable[Wait]) -> None:
    """For the sizes that it is short of. Any other would call it again at once."""
    for wait in waits if is_crowded(state) else ():
        if isinstance(wait, tuple) and wait[0] is Need.SEATS:
            shape, count = cast(Size, wait[1])
            if state.ledger.seats_for(shape) < count:
                state.backlog.join_crowd(wait, lane)


def due_a_turn(state: State, woken: Iterable[Lane]) -> Iterator[Lane]:
    """Leaves out those that the same reservation would keep back again, in the same words."""
    screens: dict[Size, _Screen] = {}
    for lane in (lane for lane in woken if lane.asks):
        reason = lane.reason
        if not (isinstance(reason, BehindStarving) and lane.is_asleep and is_crowded(state)):
            yield lane
            continue
        size = variant(state, lane.head, lane.choice).size
        screen = screens.get(size) or screens.setdefault(size, _Screen(state))
        if not (
            screen.keeps_back(lane)
            and screen.waits.keys() <= set(state.agenda.lanes.waits.get(lane, ()))
            and limit_to_pass(reason, screen.window - state.now) == reason.limit
            and (lane in state.agenda.lanes.times or not reason.limit)
        ):
            yield lane


class _Screen:
    """For the lanes of one size, which differ in little but how long they should run."""

    def __init__(self, state: State) -> None:
        self.waits: dict[Wait, None] = {}
        self.window = NEVER  # Of the latest lane.
        self._state = state
        self._windows: dict[Hashable, float] = {}
        self._is_in_the_way: dict[Hashable, bool] = {}

    def keeps_back(self, lane: Lane) -> bool:
        state, ask = self._state, lane.head
        if len(lane.by_choice) > 1 or not plain_shape(ask := variant(state, ask, lane.choice)):
            return False
        if ask.demand.prefer or lane in state.backlog.reservations.of_lane:
            return False
        accounts = tuple(state.ledger.accounts.of(ask.owner))
        rights = accounts, ask.priority, ask.may_preempt, state.now >= starves_at(state, ask)
        if rights not in self._windows:
            self._windows[rights] = self._window(ask, accounts)
        self.window = self._windows[rights]
        return self.window < NEVER and expected_end(prospect(state, ask), state.now)[0] > self.window

    def _window(self, ask: Ask, accounts: Hashable) -> float:
        """By when such an ask has to end to have a chance. NEVER if it needs its turn in any case."""
        state = self._state
        ahead = reservations_ahead(state, ask)
        if not ahead or state.ledger.repelling or state.ledger.accounts.leaf(ask.owner).properties.preempt_within:
            return NEVER
        key = (*(each.reservation for each in ahead), accounts if any(e.outlook.quota_left for e in ahead) else None)
        if key not in self._is_in_the_way:
            self._is_in_the_way[key] = self._would_delay(ask, ahead)
        if not self._is_in_the_way[key] or state.ledger.blocker(ask.owner, ask.gang.app, ask.request):
            return NEVER
        self.waits.update(((Need.KEPT_ROOM, each.reservation.holder), None) for each in ahead)
        return max((each.due for each in ahead if each.due < NEVER), default=state.now)

    def _would_delay(self, ask: Ask, ahead: list[Ahead]) -> bool:
        state = self._state
        where = plan(state.ledger, ask.demand)
        return isinstance(where, dict) and isinstance(try_to_pass(state, ask, Run(state.now), where, ahead), KeptBack)
