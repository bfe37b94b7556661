"""Looks ahead: the first moment at which an ask fits, in quota and on nodes, as running work ends."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from muster.core.gangs.losses import EXIT_SLACK
from muster.core.quota.accounts import Account
from muster.core.room.fit import Plan, Stays, plan
from muster.core.room.freed import Freed
from muster.core.room.ledger import Claim, Ledger
from muster.core.state.agenda import NEVER
from muster.core.state.backlog import Ask
from muster.core.state.reservations import Contest, Outlook
from muster.core.state.whole import State
from muster.core.values.constraints import Shape
from muster.core.values.model import Key
from muster.core.values.queues import ROOT
from muster.core.values.reasons import NoRoom, Reason
from muster.core.values.resources import Tally, add, tally
from muster.core.values.timing import Basis, weaker

_KINDS_COUNTED = 16
LARGE = 200  # An ask with more seats is not planned again for each that wants to pass it.


class Ending(NamedTuple):
    at: float
    basis: Basis
    gang: Key | None  # If all of it goes.
    claims: Iterable[Claim]


def endings(state: State, queue: str) -> Iterator[Ending]:
    """In order. A pod that is terminating goes by its grace period, and is not counted on once that is over."""
    claims, now = state.ledger.claims, state.now
    leaving = {
        name: now if claim.leaves_by == NEVER else (claim.leaves_by or 0) + EXIT_SLACK
        for name, claim in state.ledger.leaving.items()
        if claim.leaves_by != NEVER or claim.gang is None
    }

    def of_gangs() -> Iterator[Ending]:
        for end in state.timeline.under(queue, now):
            names = chain(end.gang.members.all, end.gang.seats.all)
            yield Ending(
                end.at, end.basis, end.gang.key, [claims[n] for n in names if n in claims and n not in leaving]
            )

    if not leaving:
        return of_gangs()
    soonest = sorted((at, name) for name, at in leaving.items() if at >= now)
    return heapq.merge(
        (Ending(at, Basis.LIMITS, None, [claims[n]]) for at, n in soonest), of_gangs(), key=lambda e: e.at
    )


def contest_of(ledger: Ledger, ask: Ask, reason: Reason | None) -> Contest:
    short = [
        ((account.path, account.holder), name)
        for account in ledger.accounts.of(ask.owner)
        for name, limit in account.max.items()
        if name in ask.request and account.used[name] + ask.request[name] > limit
    ]
    if short:
        return Contest(frozenset(name for _, name in short), frozenset(account for account, _ in short))
    lacking = reason.lacking if isinstance(reason, NoRoom) else ()
    return Contest(frozenset(lacking or ask.uses), nodes=frozenset(shape.nodes for shape in ask.shapes))


def plain_shape(ask: Ask) -> Shape | None:
    """The shape of all its pods, if counting seats on nodes is enough to tell whether it fits."""
    demand = ask.demand
    return None if ask.by_labels or demand.topology or demand.avoid or len(ask.shapes) > 1 else next(iter(ask.shapes))


def still_lacks_seats(state: State, ask: Ask) -> NoRoom | None:
    """The lane's last answer, where a count shows that a plan would fail again."""
    lane, (shape, count) = ask.findings, ask.size
    if isinstance(lane.reason, NoRoom) and lane.checked_nodes == state.cluster.version and not lane.reason.hopeless:
        return lane.reason if plain_shape(ask) and state.ledger.seats_for(shape) < count else None
    return None


def stays_until(outlook: Outlook, now: float) -> Stays:
    def stays(claim: Claim) -> bool:
        if claim.leaves_by is None or (claim.leaves_by == NEVER and claim.gang):
            return claim.gang not in outlook.gone
        return claim.leaves_by != NEVER and not now <= claim.leaves_by + EXIT_SLACK <= outlook.at

    return stays


def plan_at(state: State, ask: Ask, outlook: Outlook) -> Plan | None:
    result = plan(state.ledger, ask.demand, stays_until(outlook, state.now))
    return None if isinstance(result, NoRoom) else result


def counted_on(state: State, ask: Ask, outlook: Outlook) -> dict[str, Tally]:
    """What one plan for the ask takes of each node at its start."""
    if outlook.taken is None:
        outlook.taken = {}
        for index, node in (plan_at(state, ask, outlook) or {}).items():
            add(outlook.taken.setdefault(node, tally()), ask.demand.wants[index].shape.request)
    return outlook.taken


def look_ahead(state: State, ask: Ask, contest: Contest) -> Outlook | None:
    """None if it fits only once something ends that is not expected to."""
    accounts = [account for account in state.ledger.accounts.of(ask.owner) if account.max]
    if contest.nodes:
        return _Sweep(state, ask, Outlook(contest, state.now), accounts).run(ROOT)
    # While a max binds, room above that queue and on nodes would only stand idle.
    top = min((path for path, _ in contest.accounts), key=len)
    kept = [account for account in accounts if len(account.path) >= len(top)]
    return _Sweep(state, ask, Outlook(contest, state.now), kept).run(top)


class _Sweep:
    """Lets work end in turn, and counts. That is exact for quota and plain pods. For others, a plan confirms."""

    def __init__(self, state: State, ask: Ask, outlook: Outlook, accounts: list[Account]) -> None:
        self._state, self._ask, self._outlook, ledger = state, ask, outlook, state.ledger
        self._left = {
            account: {n: most - account.used[n] - ask.request[n] for n, most in account.max.items() if n in ask.request}
            for account in accounts
        }
        outlook.quota_left = {(account.path, account.holder): left for account, left in self._left.items() if left}
        counted = ask.shapes.most_common(_KINDS_COUNTED) if outlook.contest.nodes else ()
        self._shapes = [(Freed(ledger, shape), count) for shape, count in counted]

    def run(self, queue: str) -> Outlook | None:
        outlook, is_plain = self._outlook, not self._shapes or plain_shape(self._ask) is not None
        failures = skip = passed = 0
        fits = self._adds_up() and (is_plain or self._is_planned())
        for ending in endings(self._state, queue):
            if fits and (ending.at > outlook.at or ending.at == NEVER):
                break
            if self._ask.is_repair and ending.gang == self._ask.gang.key:
                continue
            if self._take(ending) and not fits:
                outlook.at, outlook.basis = ending.at, weaker(outlook.basis, ending.basis)
                if ending.at > self._state.now:
                    outlook.review_at = min(outlook.review_at, ending.at)
                if self._adds_up() and (skip := skip - 1) < 0:
                    # A plan looks at every node, so after many failures some moments are passed over.
                    fits, failures = is_plain or self._is_planned(), failures + 1
                    skip = 4 * (passed + 1) if self._state.pace.is_over() else failures * failures // 64
                    passed += skip
        if not (fits or (failures and self._is_planned())):
            return None
        for freed, count in self._shapes:
            outlook.freed |= freed.on
            outlook.spare_seats = freed.seats - count if is_plain else None
        if self._shapes and len(self._ask.seats) > LARGE and not is_plain:  # On its own account, not a passer's.
            counted_on(self._state, self._ask, outlook)
        return outlook

    def _adds_up(self) -> bool:
        has_seats = all(freed.seats >= count for freed, count in self._shapes)
        return has_seats and all(min(left.values(), default=0) >= 0 for left in self._left.values())

    def _is_planned(self) -> bool:
        return plan_at(self._state, self._ask, self._outlook) is not None

    def _take(self, ending: Ending) -> bool:
        """Returns whether that could matter to the ask."""
        ledger, matters = self._state.ledger, False
        if ending.gang:
            self._outlook.gone.add(ending.gang)
        for claim in ending.claims:
            for account in ledger.accounts.of(claim.owner) if claim.owner and self._left else ():
                for name in (left := self._left.get(account, {})):
                    left[name] += claim.charged.get(name, 0)
                    matters = matters or not self._shapes
            for freed, _ in self._shapes:
                matters = freed.release(claim) or matters
        return matters or (self._ask.by_labels and bool(self._shapes))


def is_behind_lasting_work(state: State, ask: Ask) -> bool:
    """Whether it would fit only if a service ended, or a pod that muster does not manage."""
    ledger, lane = state.ledger, ask.findings
    if not ledger.lasting:
        lane.is_behind_lasting, lane.checked_lasting = False, -1
    elif lane.checked_lasting != state.cluster.lasting_version or ask.by_labels:
        lane.checked_lasting = state.cluster.lasting_version
        lane.is_behind_lasting = any(
            name in ask.request and account.lasting[name] + ask.request[name] > limit
            for account in ledger.accounts.of(ask.owner)
            for name, limit in account.max.items()
        ) or (not state.autoscaling and not _fits_beside_lasting_work(ledger, ask))
    return lane.is_behind_lasting


def _fits_beside_lasting_work(ledger: Ledger, ask: Ask) -> bool:
    attractors = [term for shape in ask.shapes for term in shape.affinity]

    def stays(claim: Claim) -> bool:
        return claim.is_lasting or any(ledger.in_term(term, claim.namespace, claim.labels) for term in attractors)

    return not isinstance(plan(ledger, replace(ask.demand, avoid=frozenset()), stays), NoRoom)
