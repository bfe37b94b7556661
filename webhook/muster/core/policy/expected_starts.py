"""When waiting work is expected to start.

Each ask in turn is put into the first gap that running work and the asks before it leave, in its quota and in seats of
its size. It decides nothing: work that comes later, or that ends early, moves it.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from itertools import islice

from muster.core.gangs import budgets
from muster.core.gangs.clock import next_run
from muster.core.policy import bookings
from muster.core.policy.backfill import MOST_DELAY
from muster.core.policy.flavors import variant
from muster.core.policy.look_ahead import Ending, endings
from muster.core.policy.profile import Profile
from muster.core.policy.reservations import ask_of, place_in_line, share_a_node
from muster.core.quota.accounts import Account
from muster.core.room.freed import Freed
from muster.core.room.ledger import Claim
from muster.core.room.ranking import seats_in
from muster.core.state.backlog import Ask
from muster.core.state.timeline import expected_end
from muster.core.state.whole import View
from muster.core.values.constraints import Shape
from muster.core.values.queues import ROOT
from muster.core.values.reasons import BehindStarving, Booked, OverBudget, Reason
from muster.core.values.timing import NEVER, Basis, ExpectedStart, weaker

_ENDINGS_AHEAD, _KINDS_AHEAD = 2000, 100  # Each kind of pod costs a pass over the nodes and the endings.
_BOOKINGS_AHEAD = 64
_PARTS_OF_A_SEAT = 2**20  # Sums of such parts are exact in floating point.


class _Supply:
    """One quota, or the seats of one shape: its profile, and how much of that rests on estimates."""

    def __init__(self, now: float, free: float, use_of: Callable[[Ask], float]) -> None:
        self.profile, self._use_of = Profile(now, free), use_of
        self._guessed_from = NEVER  # The first end of a waiting ask that rests on an estimate.
        self._guessed: list[tuple[float, float]] = []  # By each moment, what running work has freed by an estimate.

    def release(self, ending: Ending, amount: float) -> None:
        if amount:
            self.profile.release(ending.at, amount)
            if ending.basis is not Basis.LIMITS:
                self._guessed.append((ending.at, amount + (self._guessed[-1][1] if self._guessed else 0)))

    def take(self, ask: Ask, start: ExpectedStart, length: float, basis: Basis) -> None:
        if amount := self._use_of(ask):
            self.profile.take(start.at, start.at + length, amount)
            if weaker(basis, start.basis) is not Basis.LIMITS:
                self._guessed_from = min(self._guessed_from, start.at + length)

    def needs_an_estimate(self, at: float, amount: float) -> bool:
        """Whether that much is free at that time only if some work keeps to its estimate."""
        if self._guessed_from <= at:
            return True
        earlier = bisect_right(self._guessed, (at, NEVER))
        return earlier > 0 and self.profile.free_at(at) - self._guessed[earlier - 1][1] < amount


class Forecast:
    """Call `place` for each of `asks` in turn, and read the result in `starts`."""

    def __init__(self, state: View, most: int, up_to: Ask | None = None) -> None:
        self.starts: dict[Ask, ExpectedStart] = {}
        self.plain_waits: dict[Ask, float] = {}  # Of the starts that have a margin, without it.
        self._margin = state.history.margin()
        self.asks: dict[Ask, None] = {}
        for ask in islice(_in_order(state), most):
            self.asks[ask] = None
            if ask is up_to:
                break
        self._state = state
        self._of_shapes: dict[Hashable, _Supply] = {}  # By `_roughly`.
        self._of_accounts: dict[tuple[Account, str], _Supply] = {}
        self._booked_seats: dict[tuple[Shape, frozenset[str]], int] = {}
        self._placed: list[tuple[Ask, ExpectedStart, float, Basis]] = []
        known = (each for each in islice(endings(state, ROOT), _ENDINGS_AHEAD) if each.at < NEVER)
        self._endings = list(known) if self.asks else []
        self._endings_in: dict[Account, dict[int, list[Claim]]] = {}  # The claims of each ending, by its index.
        for index, ending in enumerate(self._endings):
            for claim in ending.claims:
                for account in state.ledger.accounts.of(claim.owner) if claim.owner else ():
                    if account.max:
                        self._endings_in.setdefault(account, {}).setdefault(index, []).append(claim)

    @property
    def steps_taken(self) -> int:
        """The cost of the forecast: each profile has taken in each end of running work, and each ask."""
        return (len(self._endings) + len(self._placed)) * len(self._of_shapes) + sum(
            map(len, self._endings_in.values())
        )

    def place(self, ask: Ask) -> None:
        """Puts the ask into the first gap that fits it, if one is known."""
        if len(self._of_shapes) + sum(_roughly(each) not in self._of_shapes for each in ask.shapes) > _KINDS_AHEAD:
            return
        state, run = self._state, next_run(self._state, ask)
        end, basis = expected_end(run, state.now)
        length, reserved = end - state.now, state.backlog.reservations.held.get((ask.gang.key, ask.name))
        hopeful = (choice for choice, reason in ask.lane.reasons.items() if _lacks_room(reason))
        choices = [reserved.choice] if reserved else list(hopeful) or [()]
        # To go ahead of earlier work, the ask needs a gap that its limit would not overrun by much, as in backfill.
        gap = max(length, run.started + run.longest - state.now - MOST_DELAY) if run.longest else length
        starts = ((self._start(each, gap), each) for each in (variant(state, ask, choice) for choice in choices))
        start, chosen = min(starts, key=lambda pair: pair[0].at)
        if state.now < start.at < NEVER:
            is_fixed = isinstance(ask.lane.reason, Booked | OverBudget) or (reserved and start.basis is Basis.LIMITS)
            self.starts[ask] = start if is_fixed else self._with_margin(ask, start)
            self._placed.append((chosen, start, length, basis))
            for supply in (*self._of_shapes.values(), *(each for each, _ in self._quota_needed(chosen))):
                supply.take(*self._placed[-1])

    def _with_margin(self, ask: Ask, start: ExpectedStart) -> ExpectedStart:
        """Allows for overruns and for work that is still to come, by as much as recent forecasts have needed."""
        now = self._state.now
        self.plain_waits[ask] = start.at - now
        return start if self._margin == 1 else ExpectedStart(now + self._margin * (start.at - now), Basis.HISTORY)

    def _start(self, ask: Ask, length: float) -> ExpectedStart:
        amounts, at, settled = self._amounts(ask), self._earliest(ask), False
        reservation = self._state.backlog.reservations.held.get((ask.gang.key, ask.name))
        if reservation and (plan := reservation.plan):
            at = plan.at if plan.shortage.nodes else max(at, plan.at)
        tries = 0
        while not settled and at < NEVER:
            first = at
            for supply, amount in amounts:
                at = supply.profile.first_gap(at, length, amount) if at < NEVER else at
            if at < NEVER and (booked_until := self._booked_until(ask, at)):
                at = booked_until if tries < _BOOKINGS_AHEAD else NEVER
                tries += 1
            settled = at == first
        is_guessed = at < NEVER and any(supply.needs_an_estimate(at, amount) for supply, amount in amounts)
        return ExpectedStart(at, Basis.HISTORY if is_guessed else Basis.LIMITS)

    def _earliest(self, ask: Ask) -> float:
        """Returns the first end of work, a booking or a budget's period. Whatever the counts say, the ask waits now."""
        state = self._state
        if reason := budgets.why_it_waits(state, ask):
            return reason.until
        first_end = next((each.at for each in self._endings if each.at > state.now), NEVER)
        return min([first_end, *(window.end for window in bookings.in_the_way(self._state, ask, state.now))])

    def _booked_until(self, ask: Ask, start: float) -> float | None:
        """Returns when to try again, if bookings leave the ask too few seats for a run from that start."""
        state, windows = self._state, bookings.in_the_way(self._state, ask, start)
        if not windows:
            return None
        closed = state.calendar.nodes_of(windows)
        for shape, count in ask.shapes.items():
            if (shape, closed) not in self._booked_seats:
                rooms = state.ledger.matching(shape.nodes)
                nodes = filter(None, (rooms[name].node for name in closed if name in rooms))
                self._booked_seats[shape, closed] = sum(seats_in(node.allocatable, shape.request) for node in nodes)
            # The booked nodes are free by then, so the ask needs its seats besides theirs.
            first = max(start, windows[0].start)
            if self._seats(shape).profile.first_gap(first, 1, count + self._booked_seats[shape, closed]) > first:
                return min(window.end for window in windows)
        return None

    def _amounts(self, ask: Ask) -> list[tuple[_Supply, float]]:
        return [*((self._seats(shape), count) for shape, count in ask.shapes.items()), *self._quota_needed(ask)]

    def _quota_needed(self, ask: Ask) -> Iterator[tuple[_Supply, float]]:
        """An account gets its profile when the first ask needs it, so no earlier ask has a part in it."""
        for account in self._state.ledger.accounts.of(ask.owner):
            for name in (name for name in account.max if name in ask.request):
                if (account, name) not in self._of_accounts:
                    self._of_accounts[account, name] = self._of_quota(account, name)
                yield self._of_accounts[account, name], ask.request[name]

    def _seats(self, shape: Shape) -> _Supply:
        if not (supply := self._of_shapes.get(_roughly(shape))):
            supply = self._of_shapes[_roughly(shape)] = self._of_seats(shape)
            for each in self._placed:
                supply.take(*each)
        return supply

    def _of_quota(self, account: Account, name: str) -> _Supply:
        supply = _Supply(self._state.now, account.max[name] - account.used[name], lambda ask: ask.request[name])
        for index, claims in self._endings_in.get(account, {}).items():
            supply.release(self._endings[index], sum(claim.charged.get(name, 0) for claim in claims))
        return supply

    def _of_seats(self, shape: Shape) -> _Supply:
        ledger, request = self._state.ledger, shape.request
        # A pod slot is seldom what a node runs out of.
        sizes = {name: amount for name, amount in request.items() if name != "pods"} or request

        def use_of(ask: Ask) -> float:
            seats = sum(
                count * max(other.request.get(name, 0) / amount for name, amount in sizes.items())
                for other, count in ask.shapes.items()
                if other is shape or share_a_node(ledger, frozenset([other.nodes]), frozenset([shape.nodes]))
            )
            return math.floor(seats * _PARTS_OF_A_SEAT) / _PARTS_OF_A_SEAT

        freed = Freed(ledger, shape)
        supply = _Supply(self._state.now, freed.seats, use_of)
        for ending in self._endings:
            before = freed.seats
            for claim in ending.claims:
                freed.release(claim)
            supply.release(ending, freed.seats - before)
        return supply


@lru_cache(maxsize=1024)
def _roughly(shape: Shape) -> Hashable:
    """Pods whose requests differ by a few percent share a profile."""
    return shape.nodes, frozenset((name, round(math.log(amount, 1.05))) for name, amount in shape.request.items())


def waits_for_room(ask: Ask) -> bool:
    """Whether the ask's start can be foreseen. Opportunistic work has no place in line that would tell."""
    return _lacks_room(ask.lane.reason) and (isinstance(ask.lane.reason, OverBudget) or not ask.is_opportunistic)


def _lacks_room(reason: Reason | None) -> bool:
    return reason is not None and (isinstance(reason, BehindStarving | OverBudget) or reason.may_reserve())


def _in_order(state: View) -> Iterator[Ask]:
    """Yields the holders of reservations, then other asks as they would get one. The future fair order is unknown."""
    backlog = state.backlog
    found = filter(None, (ask_of(state, holder) for holder in backlog.reservations.held))
    holders = dict.fromkeys(backlog.asks_of(each.gang)[each.name] for each in found)
    yield from holders
    lanes = (lane.asks for lane in backlog.lanes.values() if waits_for_room(lane.head))
    yield from (ask for ask in heapq.merge(*lanes, key=partial(place_in_line, state)) if ask not in holders)
