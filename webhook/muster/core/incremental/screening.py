"""In a long backlog, skips the turns of lanes that a reservation would only keep back.

Each such turn would cost a write to every pod of the lane. The lane sleeps on instead, with the reason that it had.
"""

from collections.abc import Hashable, Iterable, Iterator

from muster.core.gangs.clock import next_run
from muster.core.policy import bookings
from muster.core.policy.backfill import MOST_DELAY, Ahead, KeptBack, reservations_ahead, try_to_pass
from muster.core.policy.flavors import variant
from muster.core.policy.look_ahead import plain_shape
from muster.core.policy.reservations import starves_at
from muster.core.policy.round_limits import limit_to_pass
from muster.core.room.fit import plan
from muster.core.state.backlog import Ask, Lane, Size
from muster.core.state.timeline import expected_end
from muster.core.state.whole import State
from muster.core.values.needs import Awaited, Need
from muster.core.values.reasons import BehindStarving
from muster.core.values.timing import NEVER, Run

LONG_BACKLOG = 50  # In lanes. In a shorter one every lane has its turn, so that each pod's reason is exact.


def is_backlog_long(state: State) -> bool:
    return len(state.backlog.lanes) > LONG_BACKLOG


def worth_a_turn(state: State, woken: Iterable[Lane]) -> Iterator[Lane]:
    """Yields the woken lanes, without those that the same reservation would keep back again with the same message."""
    screens: dict[Size, Screen] = {}
    for lane in woken:
        reason = lane.reason
        if not lane.asks:
            continue
        if not (isinstance(reason, BehindStarving) and lane.is_asleep and is_backlog_long(state)):
            yield lane
            continue
        size = variant(state, lane.head, lane.choice).size
        screen = screens.get(size) or screens.setdefault(size, Screen(state))
        if not (
            screen.keeps_back(lane)
            and screen.waits.keys() <= set(state.agenda.lanes.waits.get(lane, ()))
            and limit_to_pass(reason, screen.window - state.now) == reason.limit
            and (lane in state.agenda.lanes.times or not reason.limit)
        ):
            yield lane


class Screen:
    """Finds cheaply which lanes of one pod size would be kept back. They differ in little but their run time."""

    def __init__(self, state: State) -> None:
        self.waits: dict[Awaited, None] = {}
        self.window = NEVER  # By when the lane last given to `keeps_back` would have to end.
        self._state = state
        self._windows: dict[Hashable, float] = {}
        self._is_in_the_way: dict[Hashable, bool] = {}

    def keeps_back(self, lane: Lane) -> bool:
        state, ask = self._state, lane.head
        if not is_backlog_long(state):
            return False
        if len(lane.reasons) > 1 or not plain_shape(ask := variant(state, ask, lane.choice)):
            return False
        if ask.demand.prefer or lane in state.backlog.reservations.of_lane:
            return False
        accounts = tuple(state.ledger.accounts.of(ask.owner))
        if ask.is_opportunistic or bookings.as_of_now(state, ask) is not ask:
            return False
        rights = accounts, ask.priority, ask.may_preempt, state.now >= starves_at(state, ask)
        if rights not in self._windows:
            self._windows[rights] = self._window(ask, accounts)
        self.window = self._windows[rights]
        if self.window == NEVER:
            return False
        run = next_run(state, ask)
        is_limit_too_long = run.longest is not None and run.started + run.longest > self.window + MOST_DELAY
        return is_limit_too_long or expected_end(run, state.now)[0] > self.window

    def _window(self, ask: Ask, accounts: Hashable) -> float:
        """Returns by when such an ask has to end in order to pass, or NEVER if it needs its turn in any case."""
        state = self._state
        ahead = reservations_ahead(state, ask)
        if not ahead or state.ledger.repelling or state.ledger.accounts.leaf(ask.owner).properties.preempt_within:
            return NEVER
        key = (*(each.reservation for each in ahead), accounts if any(e.plan.quota_left for e in ahead) else None)
        if key not in self._is_in_the_way:
            self._is_in_the_way[key] = self._would_delay(ask, ahead)
        if not self._is_in_the_way[key] or state.ledger.over_quota(ask.owner, ask.gang.app, ask.request):
            return NEVER
        self.waits.update(((Need.KEPT_ROOM, each.reservation.holder), None) for each in ahead)
        return max((each.due for each in ahead if each.due < NEVER), default=state.now)

    def _would_delay(self, ask: Ask, ahead: list[Ahead]) -> bool:
        state = self._state
        where = plan(state.ledger, ask.demand)
        return isinstance(where, dict) and isinstance(try_to_pass(state, ask, Run(state.now), where, ahead), KeptBack)
