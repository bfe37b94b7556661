"""A search for victims that outlasts a decision.

It first copies what it needs, and then chooses from that copy, which nothing else can change. Before its result is
used, that is checked against the cluster as it is by then.
"""

from collections import Counter
from contextlib import closing
from dataclasses import replace

from muster.core.policy import bookings
from muster.core.policy.flavors import variant
from muster.core.preempt import search
from muster.core.preempt.rights import Objection, Rights
from muster.core.preempt.search import Found
from muster.core.preempt.victims import Victim, candidates, finding_candidates
from muster.core.room.fit import plan
from muster.core.state.backlog import Ask, Findings, Lane
from muster.core.state.gang import Gang
from muster.core.state.whole import State
from muster.core.values.needs import Need
from muster.core.values.reasons import NoRoom
from muster.core.values.steps import Steps, finish

BETWEEN_SLICES = 0.02
_TRIES_ON_A_COPY = 3  # After these the cluster is taken to change too fast, and the next search is done in one go.
_PAUSE_PER_THOUSAND_PODS = 0.4  # A search that fails has looked at every pod, so it is not repeated at each event.


class PausedSearch:
    def __init__(self, state: State, ask: Ask, rights: Rights, tries: int) -> None:
        self.ask, self.tries = ask, tries
        self.accounts, self.ledger_version = state.ledger.accounts, state.ledger.version
        self.changes_seen: dict[Gang, int] = {}  # Each candidate's change counter, by which stale victims are found.
        self.result: Found | Objection | None = None
        self.steps = _search_on_a_copy(state, ask, rights, self.changes_seen)


def _search_on_a_copy(state: State, ask: Ask, rights: Rights, seen: dict[Gang, int]) -> Steps[Found | Objection]:
    ledger = yield from state.ledger.copying()
    bounds = search.bounds_for(state, ledger, ask, rights)
    gangs = yield from search.gangs_within_reach(state, rights, bounds)
    seen.update((gang, gang.changes) for gang in gangs or ())
    victims: list[Victim] = []
    for victim in (yield from finding_candidates(state, gangs or (), rights.allow)):
        victims.append(victim)
        yield
    found = yield from search.choose(ledger, ask, victims, bounds, state.now)
    return search.judged(state, ask, rights, found, any_within_reach=gangs is not None)


def is_still_searching(state: State, lane: Lane) -> bool:
    """Takes the lane's search one slice further. Returns False once it has a result, or if the lane has no search."""
    paused = lane.search
    if not isinstance(paused, PausedSearch):
        return False
    is_for_this_ask = paused.ask is bookings.as_of_now(state, variant(state, lane.head, paused.ask.choice))
    if paused.result or not is_for_this_ask or paused.accounts is not state.ledger.accounts:
        lane.search = None
        return False
    paused.result = state.time_budget.advance(paused.steps)
    return paused.result is None


def search_within_budget(state: State, ask: Ask, rights: Rights, findings: Findings) -> Found | Objection:
    """Returns the search's result. If there is none yet, returns an objection whose time wakes the lane again."""
    lane = ask.lane
    paused = lane.search if isinstance(lane.search, PausedSearch) else None
    if paused and paused.ask is not ask:
        return Objection("it is searching for victims on another flavor", (Need.VICTIMS,), state.now + 1)
    if state.now < findings.next_search_at:
        return Objection("it has just searched for victims", until=findings.next_search_at)
    lane.search = None
    if paused and isinstance(paused.result, Found):
        result: Found | Objection | None = _as_of_now(state, rights, paused, paused.result)
    elif paused and paused.result:
        result = paused.result
    else:
        with closing(search.search(state, ask, rights)) as steps:  # Closing it puts the ledger back.
            result = state.time_budget.advance(steps)
    if result is None and paused and paused.tries >= _TRIES_ON_A_COPY:
        result = finish(search.search(state, ask, rights))
    if result is None:
        lane.search = PausedSearch(state, ask, rights, paused.tries + 1 if paused else 1)
        return Objection("it is searching for victims", until=state.now + BETWEEN_SLICES)
    if isinstance(result, Objection):
        findings.next_search_at = state.now + len(state.ledger.claims) // 1000 * _PAUSE_PER_THOUSAND_PODS
        if paused and result is paused.result and paused.ledger_version != state.ledger.version:
            return replace(result, until=max(findings.next_search_at, state.now + 1))
    return result


def _as_of_now(state: State, rights: Rights, paused: PausedSearch, found: Found) -> Found | Objection | None:
    """Returns the same victims, as far as they are still there. Returns None if they may not go, or are too few."""
    ask, ledger = paused.ask, state.ledger
    victims = _current_victims(state, rights, found.victims, paused.changes_seen)
    gone = {name: ledger.claims[name] for victim in victims for name in victim.claims}
    gone.update((name, claim) for name, claim in ledger.leaving.items() if search.leaves_in_time(claim, state.now))
    released = set(map(id, gone.values()))
    where = plan(ledger, ask.demand, lambda claim: id(claim) not in released)
    if isinstance(where, NoRoom) or not search.bounds_for(state, ledger, ask, rights).allow(victims):
        return None
    freed = Counter((claim.owner, claim.charged) for claim in gone.values())
    for account in ledger.accounts.of(ask.owner):
        here = [(charge, n) for (owner, charge), n in freed.items() if owner and account in ledger.accounts.of(owner)]
        net = {name: amount - sum(each.get(name, 0) * n for each, n in here) for name, amount in ask.request.items()}
        if account.over_quota(net, ask.gang.app):
            return None
    return search.judged(state, ask, rights, Found(victims, where), any_within_reach=True)


def _current_victims(state: State, rights: Rights, victims: list[Victim], seen: dict[Gang, int]) -> list[Victim]:
    """Keeps the victims whose gangs have not changed, and makes the others anew from what is left of them."""
    unchanged, changed, claims = [], dict[Gang, None](), set[str]()
    for victim in victims:
        gangs = (*victim.whole, *(gang for gang, _ in victim.seats)) or (state.gang_of.get(victim.claims[0]),)
        if all(gang and seen.get(gang) == gang.changes for gang in gangs):
            unchanged.append(victim)
        else:
            changed.update((gang, None) for gang in gangs if gang)
            claims.update(victim.claims)
    return unchanged + [each for each in candidates(state, changed, rights.allow) if claims.issuperset(each.claims)]
