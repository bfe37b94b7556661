"""Room that is kept, as it frees up, for asks that have waited past `starvation.delay`.

An ask respects only the collections that began before its own, so collectors cannot wait for each other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from muster.core.accounts import Account
from muster.core.fit import Demand, Plan, plan
from muster.core.ledger import Claim, Ledger
from muster.core.line import Ask
from muster.core.reasons import BehindStarving, NoRoom, OverMax, Reason

_ON_NODES_AT_ONCE = 8  # Choosing nodes looks at all of them. Later collectors get theirs as these start.


@dataclass(frozen=True, slots=True)
class _Collection:
    accounts: tuple[Account, ...] = ()
    nodes: frozenset[str] = frozenset()


def is_unmanaged(claim: Claim) -> bool:
    return claim.owner is None


class Collectors:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._collections: dict[Ask, _Collection] = {}

    def __contains__(self, ask: Ask) -> bool:
        return ask in self._collections

    def nodes_kept_from(self, ask: Ask) -> frozenset[str]:
        return frozenset().union(*(collection.nodes for _, collection in self._before(ask)))

    def quota_kept_from(self, ask: Ask) -> BehindStarving | None:
        for account in self._ledger.accounts.of(ask.owner):
            ahead = [other.request for other, kept in self._before(ask) if account in kept.accounts]
            for name, limit in account.max.items():
                kept_amount = sum(request.get(name, 0) for request in ahead)
                if name in ask.request and account.used[name] + kept_amount + ask.request[name] > limit:
                    return BehindStarving(account.path)
        return None

    def collect(self, ask: Ask, reason: Reason) -> bool:
        """Starts or renews a collection. Returns whether that let go of room that was kept before."""
        before = self._collections.get(ask, _Collection())
        after = self._choose(ask, reason)
        if after is None:
            return self.stop(ask)
        for other, kept in self._collections.items():
            if not kept.nodes.isdisjoint(after.nodes):
                self._collections[other] = replace(kept, nodes=kept.nodes - after.nodes)
        self._collections[ask] = after
        return not (before.nodes <= after.nodes and len(before.accounts) <= len(after.accounts))

    def stop(self, ask: Ask) -> bool:
        return self._collections.pop(ask, None) is not None

    def _choose(self, ask: Ask, reason: Reason) -> _Collection | None:
        if not isinstance(reason, OverMax | BehindStarving | NoRoom):
            return None
        if not self._plan(replace(ask.demand, avoid=frozenset())):
            return None
        accounts = self._ledger.accounts.of(ask.owner)
        if not isinstance(reason, NoRoom):
            # While a max binds, room above that queue and on nodes would only sit idle.
            return _Collection(tuple(account for account in accounts if len(account.path) >= len(reason.queue)))
        if sum(bool(kept.nodes) for _, kept in self._before(ask)) >= _ON_NODES_AT_ONCE:
            return _Collection(accounts)
        demand = replace(ask.demand, avoid=self.nodes_kept_from(ask), emptiest_first=True)
        return _Collection(accounts, frozenset(self._plan(demand).values()))

    def _plan(self, demand: Demand) -> Plan:
        result = plan(self._ledger, demand, is_unmanaged)
        return {} if isinstance(result, NoRoom) else result

    def _before(self, ask: Ask) -> Iterator[tuple[Ask, _Collection]]:
        for other, collection in self._collections.items():
            if other is ask:
                return
            yield other, collection
