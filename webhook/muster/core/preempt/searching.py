"""Runs a search for victims. One that outlasts a decision goes on over a copy of the ledger, and is then checked."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from muster.core.gangs.losses import EXIT_SLACK
from muster.core.gangs.variants import variant
from muster.core.preempt.rights import Rights
from muster.core.preempt.victim_search import VictimSearch
from muster.core.preempt.victims import Bounds, Victim, candidates, finding_candidates, holds_room
from muster.core.quota.accounts import Accounts
from muster.core.room.fit import Plan, plan
from muster.core.room.ledger import Claim, Ledger
from muster.core.state.backlog import Ask
from muster.core.state.gang import Gang
from muster.core.state.pace import Steps, finish
from muster.core.state.whole import State
from muster.core.values.reasons import NoRoom
from muster.core.values.resources import unflavored

_TRIES_ON_A_COPY = 3  # Then the cluster changes faster than it can be copied, and the next is done in one go.


class Found(NamedTuple):
    victims: list[Victim]
    where: Plan  # Empty if no victims would do.
    any_within_reach: bool
    is_dated: bool = False  # The cluster has changed since the search began, so it may be worth another.


@dataclass(slots=True)
class _Ongoing:
    steps: Steps[Found]
    ask: Ask
    accounts: Accounts
    version: int
    seen: dict[Gang, int]
    tries: int
    found: Found | None = None


def search(state: State, ask: Ask, rights: Rights, seen: dict[Gang, int] | None = None) -> Steps[Found]:
    """With `seen`, it works on a copy and may pause between decisions. That gets each gang's count of changes."""
    ledger = state.ledger if seen is None else (yield from state.ledger.copying())
    bounds, within_reach, hopeful = _bounds(state, ask, rights), False, []
    for gang in list(state.gangs.values()):
        if holds_room(gang) and rights.might_allow(gang):
            within_reach = True
            if bounds.might_allow_part_of(gang):
                hopeful.append(gang)
                if seen is not None:
                    seen[gang] = gang.changes
            yield
    choices = yield from finding_candidates(state, hopeful, rights.allow)
    with ledger.what_if() as undo:
        yield from release_leavers(ledger, state.now)
        found = yield from VictimSearch(ledger, ask, choices, bounds).steps()
        yield from undo
    return Found(*(found or ([], {})), within_reach)


def is_searching(state: State, ask: Ask) -> bool:
    """Takes the lane's search a step further. Once that has ended, the lane has a whole turn to use its result in."""
    ongoing: _Ongoing | None = ask.lane.search
    if (
        not (
            ongoing
            and ongoing.ask is variant(state, ask, ongoing.ask.choice)
            and ongoing.accounts is state.ledger.accounts
        )
        or ongoing.found
    ):
        ask.lane.search = None
        return False
    ongoing.found = state.pace.advance(ongoing.steps)
    return not ongoing.found


def search_within_budget(state: State, ask: Ask, rights: Rights) -> Found | None:
    """None if it has to go on in later decisions."""
    ended: _Ongoing | None = ask.lane.search
    ask.lane.search, ledger = None, state.ledger
    if not (ended and ended.found):
        with closing(search(state, ask, rights)) as steps:  # Which puts the ledger back.
            found = state.pace.advance(steps)
    elif ended.found.where:
        found = _as_of_now(state, ask, rights, ended.found, ended.seen)
    else:
        found = ended.found._replace(is_dated=ended.version != ledger.version)
    if found:
        return found
    if ended and ended.tries >= _TRIES_ON_A_COPY:
        return finish(search(state, ask, rights))
    seen, tries = dict[Gang, int](), ended.tries + 1 if ended else 1
    ask.lane.search = _Ongoing(search(state, ask, rights, seen), ask, ledger.accounts, ledger.version, seen, tries)
    return None


def _as_of_now(state: State, ask: Ask, rights: Rights, found: Found, seen: dict[Gang, int]) -> Found | None:
    """The same victims, as far as they are still there, if they may still go and are still enough."""
    ledger, victims, changed, names = state.ledger, [], dict[Gang, None](), set[str]()
    for victim in found.victims:
        gangs = (*victim.whole, *(gang for gang, _ in victim.seats)) or (state.gang_of.get(victim.claims[0]),)
        if all(gang and seen.get(gang) == gang.changes for gang in gangs):
            victims.append(victim)
        else:
            changed.update((gang, None) for gang in gangs if gang)
            names.update(victim.claims)
    victims += (each for each in candidates(state, changed, rights.allow) if names.issuperset(each.claims))
    gone = {name: ledger.claims[name] for victim in victims for name in victim.claims}
    gone.update((name, claim) for name, claim in ledger.leaving.items() if _leaves_in_time(claim, state.now))
    released = set(map(id, gone.values()))
    where = plan(ledger, ask.demand, lambda claim: id(claim) not in released)
    if isinstance(where, NoRoom) or not _bounds(state, ask, rights).allow(victims):
        return None
    freed = Counter((claim.owner, claim.charged) for claim in gone.values())
    for account in ledger.accounts.of(ask.owner):
        theirs = [(c, n) for (owner, c), n in freed.items() if owner and account in ledger.accounts.of(owner)]
        less = {name: amount - sum(c.get(name, 0) * n for c, n in theirs) for name, amount in ask.request.items()}
        if account.blocker(less, ask.gang.app):
            return None
    return Found(victims, where, True)


def release_leavers(ledger: Ledger, now: float) -> Steps[None]:
    """As the cluster will be once terminating pods are gone. One that is overdue is not counted on."""
    for name, claim in list(ledger.leaving.items()):
        if _leaves_in_time(claim, now):
            ledger.put(name, None)
            yield


def _leaves_in_time(claim: Claim, now: float) -> bool:
    return now < (claim.leaves_by or 0) + EXIT_SLACK


def _bounds(state: State, ask: Ask, rights: Rights) -> Bounds:
    short = {
        name
        for account in state.ledger.accounts.of(ask.owner)
        for name, limit in account.max.items()
        if account.used[name] + ask.request.get(name, 0) > limit
    }
    result = plan(state.ledger, ask.demand)
    short.update(name for name in ask.uses if isinstance(result, NoRoom) and unflavored(name) in result.lacking)
    return Bounds(state, rights.floors, ask.uses, short)
