"""0.1.0's policy for starving work, for programs that use it by itself. muster's own is in `core.turns`."""

from dataclasses import replace
from itertools import takewhile

from muster.core.quota.accounts import Account
from muster.core.room.fit import plan
from muster.core.room.ledger import Claim, Ledger
from muster.core.state.backlog import Ask
from muster.core.values.reasons import BehindStarving, NoRoom, OverMax, Reason


def is_unmanaged(claim: Claim) -> bool:
    return claim.owner is None


class Collectors:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._kept: dict[Ask, tuple[set[Account], frozenset[str]]] = {}

    def __contains__(self, ask: Ask) -> bool:
        return ask in self._kept

    def nodes_kept_from(self, ask: Ask) -> frozenset[str]:
        return frozenset().union(*(self._kept[other][1] for other in self._before(ask)))

    def quota_kept_from(self, ask: Ask) -> BehindStarving | None:
        for account in self._ledger.accounts.of(ask.owner):
            asks = [ask, *(other for other in self._before(ask) if account in self._kept[other][0])]
            for name in account.max.keys() & ask.request.keys():
                if account.used[name] + sum(each.request.get(name, 0) for each in asks) > account.max[name]:
                    return BehindStarving(account.path)
        return None

    def collect(self, ask: Ask, reason: Reason) -> bool:
        if not isinstance(reason, OverMax | BehindStarving | NoRoom) or not self._nodes(ask, frozenset()):
            return self.stop(ask)
        binds = "" if isinstance(reason, NoRoom) else reason.queue
        accounts = {each for each in self._ledger.accounts.of(ask.owner) if len(each.path) >= len(binds)}
        nodes = frozenset() if binds else self._nodes(ask, self.nodes_kept_from(ask))
        before = self._kept.get(ask, (accounts, nodes))
        self._kept = {other: (quota, kept - nodes) for other, (quota, kept) in self._kept.items()}
        self._kept[ask] = accounts, nodes
        return not (before[0] <= accounts and before[1] <= nodes)

    def stop(self, ask: Ask) -> bool:
        return self._kept.pop(ask, None) is not None

    def _nodes(self, ask: Ask, avoid: frozenset[str]) -> frozenset[str]:
        demand = replace(ask.demand, avoid=avoid, emptiest_first=True)
        result = plan(self._ledger, demand, is_unmanaged)
        return frozenset(() if isinstance(result, NoRoom) else result.values())

    def _before(self, ask: Ask) -> list[Ask]:
        return list(takewhile(lambda other: other is not ask, self._kept))
