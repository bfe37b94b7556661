"""The policy's costly questions, answered from scratch. `incremental/caching.py` overrides them to save work."""

from dataclasses import replace

from muster.core.preempt.rights import Objection, Rights
from muster.core.preempt.search import Found, search
from muster.core.room.demand import Plan
from muster.core.room.fit import plan, plan_on_empty_cluster
from muster.core.room.ledger import Claim
from muster.core.state.backlog import Ask
from muster.core.state.whole import View
from muster.core.values.reasons import NoRoom
from muster.core.values.steps import finish


class Planner:
    def __init__(self, state: View) -> None:
        self.state = state

    def find_nodes(self, ask: Ask) -> Plan | NoRoom:
        """Returns a node for each of the ask's seats, on room that is free now."""
        return plan(self.state.ledger, ask.demand)

    def why_it_never_fits(self, ask: Ask) -> NoRoom | None:
        """Returns the reason if the ask would not fit even the empty cluster."""
        result = plan_on_empty_cluster(self.state.ledger, ask.demand)
        return replace(result, hopeless=True) if isinstance(result, NoRoom) else None

    def is_behind_lasting_work(self, ask: Ask) -> bool:
        """Whether the ask would fit only if a service ended, or a pod that muster does not manage."""
        ledger = self.state.ledger
        if not ledger.lasting:
            return False
        for account in ledger.accounts.of(ask.owner):
            for name, limit in account.max.items():
                if name in ask.request and account.lasting[name] + ask.request[name] > limit:
                    return True
        if self.state.autoscaling:
            return False
        attractors = [term for shape in ask.shapes for term in shape.affinity]

        def stays(claim: Claim) -> bool:
            return claim.is_lasting or any(ledger.in_term(term, claim.namespace, claim.labels) for term in attractors)

        return isinstance(plan(ledger, replace(ask.demand, avoid=frozenset()), stays), NoRoom)

    def find_victims(self, ask: Ask, rights: Rights) -> Found | Objection:
        return finish(search(self.state, ask, rights))

    def moments_to_skip(self, failures: int, skipped: int) -> int:
        """Returns how many ends of running work `look_ahead` skips after it has failed to place the ask so often."""
        return failures * failures // 64
