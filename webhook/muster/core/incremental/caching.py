"""Answers the policy's costly questions from what a lane's earlier turns have found, while that still holds."""

from muster.core.incremental.paused_search import search_within_budget
from muster.core.policy.look_ahead import plain_shape
from muster.core.policy.planner import Planner
from muster.core.preempt.rights import Objection, Rights
from muster.core.preempt.search import Found
from muster.core.room.demand import Plan
from muster.core.state.backlog import Ask, Findings
from muster.core.state.whole import State
from muster.core.values.reasons import NoRoom


class CachingPlanner(Planner):
    state: State

    def find_nodes(self, ask: Ask) -> Plan | NoRoom:
        """Repeats the lane's last answer if the nodes are the same and a count shows that a plan would fail again."""
        last = ask.lane.reasons.get(ask.choice) if ask.choice else ask.lane.reason
        if isinstance(last, NoRoom) and not last.hopeless and plain_shape(ask):
            shape, count = ask.size
            are_nodes_the_same = _findings(ask).nodes_version == self.state.cluster.version
            if are_nodes_the_same and self.state.ledger.seats_for(shape) < count:
                return last
        return super().find_nodes(ask)

    def why_it_never_fits(self, ask: Ask) -> NoRoom | None:
        findings, version = _findings(ask), self.state.cluster.version
        if findings.nodes_version != version or ask.by_labels:
            findings.never_fits, findings.nodes_version = super().why_it_never_fits(ask), version
        return findings.never_fits

    def is_behind_lasting_work(self, ask: Ask) -> bool:
        findings, version = _findings(ask), self.state.cluster.lasting_version
        if findings.lasting_version != version or ask.by_labels or not self.state.ledger.lasting:
            findings.is_behind_lasting_work, findings.lasting_version = super().is_behind_lasting_work(ask), version
        return findings.is_behind_lasting_work

    def find_victims(self, ask: Ask, rights: Rights) -> Found | Objection:
        return search_within_budget(self.state, ask, rights, _findings(ask))

    def moments_to_skip(self, failures: int, skipped: int) -> int:
        if self.state.time_budget.is_over():  # A start that is a little late is better than a decision that is.
            return 4 * (skipped + 1)
        return super().moments_to_skip(failures, skipped)


def _findings(ask: Ask) -> Findings:
    return ask.lane.findings.get(ask.choice) or ask.lane.findings.setdefault(ask.choice, Findings())
