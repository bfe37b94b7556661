"""Looks ahead: the first moment at which an ask fits, in quota and on nodes, as running work ends."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from muster.core.gangs.clock import protected_until
from muster.core.gangs.losses import EXIT_SLACK
from muster.core.gangs.notice import preemption_notice
from muster.core.policy import bookings
from muster.core.policy.planner import Planner
from muster.core.preempt.rights import yields_to
from muster.core.quota.accounts import Account
from muster.core.room.demand import Plan, Stays
from muster.core.room.fit import plan
from muster.core.room.freed import Freed
from muster.core.room.ledger import Claim, Ledger
from muster.core.state.backlog import Ask
from muster.core.state.gang import Gang
from muster.core.state.reservations import ReservationPlan, Shortage
from muster.core.state.timeline import outruns_at
from muster.core.state.whole import View
from muster.core.values.bookings import Window
from muster.core.values.constraints import Shape
from muster.core.values.model import Key
from muster.core.values.queues import ROOT
from muster.core.values.reasons import NoRoom, Reason
from muster.core.values.resources import Tally, add, tally
from muster.core.values.timing import NEVER, Basis, weaker

_KINDS_COUNTED = 16
_GAPS_TRIED = 64  # Work that finds no gap between so many bookings gets no reservation yet.
LARGE = 200  # A holder with more seats is not placed anew for each ask that wants to pass its reservation.


class Ending(NamedTuple):
    at: float
    basis: Basis
    gang: Key | None  # Set if a whole gang ends, and None for one terminating pod.
    claims: Iterable[Claim]


def endings(state: View, queue: str, ask: Ask | None = None) -> Iterator[Ending]:
    """Yields the expected ends of running work, soonest first. A pod that outstays its grace period has none.

    Opportunistic work that the ask could preempt ends as soon as it may be preempted.
    """
    claims, now = state.ledger.claims, state.now
    leaving = {
        name: now if claim.leaves_by == NEVER else (claim.leaves_by or 0) + EXIT_SLACK
        for name, claim in state.ledger.leaving.items()
        if claim.leaves_by != NEVER or claim.gang is None
    }

    yielding = _yielding(state, ask)

    def ending(gang: Gang, at: float, basis: Basis) -> Ending:
        names = chain(gang.members.all, gang.seats.all)
        return Ending(at, basis, gang.key, [claims[name] for name in names if name in claims and name not in leaving])

    def of_gangs() -> Iterator[Ending]:
        ends = (end for end in state.timeline.under(queue, now) if end.gang not in yielding)
        return (ending(end.gang, end.at, end.basis) for end in ends)

    if not (leaving or yielding):
        return of_gangs()
    soonest = sorted((at, name) for name, at in leaving.items() if at >= now)
    of_pods = (Ending(at, Basis.LIMITS, None, [claims[name]]) for at, name in soonest)
    preempted = (ending(gang, yielding[gang], Basis.LIMITS) for gang in sorted(yielding, key=yielding.__getitem__))
    return heapq.merge(of_pods, preempted, of_gangs(), key=lambda each: each.at)


def _yielding(state: View, ask: Ask | None) -> dict[Gang, float]:
    """Returns the gangs under notice, and the opportunistic ones that yield to the ask or to any, with their ends."""
    found = {}
    for gang in state.opportunistic_gangs():
        if ask and not yields_to(state.ledger.accounts, gang, ask):
            continue
        end = state.timeline.end_of(gang)
        preempted_at = max(protected_until(state, gang), state.now) + preemption_notice(state, [gang])
        found[gang] = max(min(preempted_at, end.at if end else NEVER), state.now)
    for holder in filter(None, map(state.gang_of.get, state.ledger.leaving)):
        if holder.evicting and holder.evicting.stops_at:
            found[holder] = max(holder.evicting.stops_at, state.now)
    return found


def shortage_of(ledger: Ledger, ask: Ask, reason: Reason | None) -> Shortage:
    short = [
        ((account.path, account.holder), name)
        for account in ledger.accounts.of(ask.owner)
        for name, limit in account.max.items()
        if name in ask.request and account.used[name] + ask.request[name] > limit
    ]
    if short:
        return Shortage(frozenset(name for _, name in short), frozenset(account for account, _ in short))
    lacking = reason.lacking if isinstance(reason, NoRoom) else ()
    return Shortage(frozenset(lacking or ask.uses), nodes=frozenset(shape.nodes for shape in ask.shapes))


def plain_shape(ask: Ask) -> Shape | None:
    """Returns the shape of all the ask's pods, if counting seats on nodes is enough to tell whether it fits."""
    demand = ask.demand
    return (
        None if ask.by_labels or demand.has_topology or demand.avoid or len(ask.shapes) > 1 else next(iter(ask.shapes))
    )


def stays_until(reserved: ReservationPlan, now: float) -> Stays:
    def stays(claim: Claim) -> bool:
        if claim.leaves_by is None or (claim.leaves_by == NEVER and claim.gang):
            return claim.gang not in reserved.gone
        return claim.leaves_by != NEVER and not now <= claim.leaves_by + EXIT_SLACK <= reserved.at

    return stays


def plan_at(state: View, ask: Ask, reserved: ReservationPlan) -> Plan | None:
    demand = replace(ask.demand, avoid=ask.demand.avoid | reserved.avoid) if reserved.avoid else ask.demand
    result = plan(state.ledger, demand, stays_until(reserved, state.now))
    return None if isinstance(result, NoRoom) else result


def counted_on(state: View, ask: Ask, reserved: ReservationPlan) -> dict[str, Tally]:
    """Returns how much of each node the holder would take at its reserved start, in one possible placement."""
    if reserved.taken is None:
        reserved.taken = {}
        for index, node in (plan_at(state, ask, reserved) or {}).items():
            add(reserved.taken.setdefault(node, tally()), ask.demand.wants[index].shape.request)
    return reserved.taken


def look_ahead(state: View, planner: Planner, ask: Ask, shortage: Shortage) -> ReservationPlan | None:
    """Returns the plan for a reservation, or None if the ask needs room whose owner is not expected to end.

    If bookings are in the way at the moment that it finds, it looks again without their nodes, and then after them.
    """
    accounts = [account for account in state.ledger.accounts.of(ask.owner) if account.max]
    # If the ask lacks quota, then reserving quota above the full queue, or room on nodes, would only leave that idle.
    top = min((path for path, _ in shortage.accounts), key=len, default=ROOT)
    kept = [account for account in accounts if len(account.path) >= len(top)]
    start, windows = state.now, list[Window]()
    for _ in range(_GAPS_TRIED):
        reserved = ReservationPlan(shortage, start, avoid=state.calendar.nodes_of(windows))
        found = _Sweep(state, ask, reserved, kept).run(planner, top)
        next_end = min((window.end for window in windows), default=NEVER)
        if not (shortage.nodes and state.calendar.windows):
            return found
        if found and found.at <= next_end and found.at < NEVER:
            start = found.at
        elif windows:
            start, found = next_end, None
        else:
            return None
        windows = bookings.in_the_way(state, ask, start)
        if found and found.avoid >= state.calendar.nodes_of(windows):
            if start > state.now:
                found.review_at = min(found.review_at, start)
            return found
    return None


class _Sweep:
    """Ends running work one by one and counts what is freed. Unless the ask has a plain shape, `plan` confirms."""

    def __init__(self, state: View, ask: Ask, reserved: ReservationPlan, accounts: list[Account]) -> None:
        self._state, self._ask, self._plan, ledger = state, ask, reserved, state.ledger
        self._left = {
            account: {n: most - account.used[n] - ask.request[n] for n, most in account.max.items() if n in ask.request}
            for account in accounts
        }
        reserved.quota_left = {(account.path, account.holder): left for account, left in self._left.items() if left}
        counted = ask.shapes.most_common(_KINDS_COUNTED) if reserved.shortage.nodes else ()
        self._shapes = [(Freed(ledger, shape, reserved.avoid), count) for shape, count in counted]

    def run(self, planner: Planner, queue: str) -> ReservationPlan | None:
        reserved, is_plain = self._plan, not self._shapes or plain_shape(self._ask) is not None
        failures = skip = passed = 0
        counted_on_to_end = []
        fits = self._adds_up() and (is_plain or self._can_be_placed())
        for ending in endings(self._state, queue, self._ask):
            if fits and (ending.at > reserved.at or ending.at == NEVER):
                break
            if self._ask.is_repair and ending.gang == self._ask.gang.key:
                continue
            if self._take(ending) and not fits:
                reserved.at, reserved.basis = max(reserved.at, ending.at), weaker(reserved.basis, ending.basis)
                if ending.at > self._state.now:
                    counted_on_to_end.append(ending)
                if self._adds_up() and (skip := skip - 1) < 0:
                    # A plan looks at every node, so after many failures some moments are passed over.
                    fits, failures = is_plain or self._can_be_placed(), failures + 1
                    skip = planner.moments_to_skip(failures, passed)
                    passed += skip
        if not (fits or (failures and self._can_be_placed())):
            return None
        reserved.review_at = self._first_doubt(counted_on_to_end)
        for freed, count in self._shapes:
            reserved.freed |= freed.on
            reserved.spare_seats = freed.seats - count if is_plain else None
        if self._shapes and len(self._ask.seats) > LARGE and not is_plain:  # Now, on the holder's time budget.
            counted_on(self._state, self._ask, reserved)
        return reserved

    def _first_doubt(self, soonest_first: list[Ending]) -> float:
        """Returns when the plan could first become wrong. Work may outrun its estimate and still end in time."""
        first, timeline, gangs = NEVER, self._state.timeline, self._state.gangs
        for ending in soonest_first:
            if ending.at >= first:
                break
            end = timeline.end_of(gangs[ending.gang]) if ending.gang and ending.basis is Basis.HISTORY else None
            first = min(first, outruns_at(end, self._plan.at) if end else ending.at)
        return first

    def _adds_up(self) -> bool:
        has_seats = all(freed.seats >= count for freed, count in self._shapes)
        return has_seats and all(min(left.values(), default=0) >= 0 for left in self._left.values())

    def _can_be_placed(self) -> bool:
        return plan_at(self._state, self._ask, self._plan) is not None

    def _take(self, ending: Ending) -> bool:
        """Frees what the ending work has. Returns whether that could help the ask."""
        ledger, matters = self._state.ledger, False
        if ending.gang:
            self._plan.gone.add(ending.gang)
        for claim in ending.claims:
            if claim.owner and self._left:
                for account in ledger.accounts.of(claim.owner):
                    for name in (left := self._left.get(account, {})):
                        left[name] += claim.charged.get(name, 0)
                        matters = matters or not self._shapes
            for freed, _ in self._shapes:
                matters = freed.release(claim) or matters
        return matters or (self._ask.by_labels and bool(self._shapes))
