"""Constraints that depend on other pods: affinity, anti-affinity, topology spread and host ports."""

from collections import Counter
from collections.abc import Callable, Iterable

from muster.core.room.ledger import Claim, Ledger
from muster.core.values.constraints import HostPort, Labels, Node, PodTerm, Shape, Spread


class Neighbours:
    """Counts the pods around, as one plan for one namespace adds its seats."""

    def __init__(self, ledger: Ledger, namespace: str, shapes: Iterable[Shape], stays: Callable[[Claim], bool]) -> None:
        self._ledger, self._namespace, self._stays = ledger, namespace, stays
        self._ports: dict[str, list[HostPort]] = {}
        self._matches: dict[PodTerm, Counter[str]] = {}  # By topology domain.
        self._spreads: dict[tuple[Shape, Spread], tuple[set[str], Counter[str]]] = {}
        self._repelling: dict[PodTerm, Counter[str]] = {}
        for shape in shapes:
            for term in shape.affinity + shape.anti_affinity:
                self._matches[term] = self._by_domain(term, self._nodes_of_matches(term))
            for spread in shape.spread:
                self._spreads[shape, spread] = self._count_spread(shape, spread)
        for term, nodes in ledger.repelling.items():
            if ledger.term_covers(term, namespace):
                staying = (name for name in nodes if any(self._repels(c, term) for c in self._claims_on(name)))
                self._repelling[term] = self._by_domain(term, staying)

    def objection(self, shape: Shape, labels: Labels, node: Node) -> str:
        """The constraint that keeps such a pod off the node, or an empty string."""
        if shape.ports:
            taken = [port for claim in self._claims_on(node.name) for port in claim.shape.ports]
            if any(a.clashes(b) for a in shape.ports for b in taken + self._ports.get(node.name, [])):
                return "a host port is in use"
        for term, domains in self._repelling.items():
            if _in(domains, term, node) and self._is_in(term, labels):
                return "another pod's anti-affinity keeps it away"
        if any(_in(self._matches[term], term, node) for term in shape.anti_affinity):
            return "its pod anti-affinity rules nodes out"
        if not all(self._attracts(term, labels, node) for term in shape.affinity):
            return "its pod affinity rules nodes out"
        if not all(self._keeps_skew(shape, spread, labels, node) for spread in shape.spread):
            return "its topology spread rules nodes out"
        return ""

    def note(self, shape: Shape, labels: Labels, node: Node, sign: int) -> None:
        """Adds a planned seat, or takes it back."""
        for port in shape.ports:
            ports = self._ports.setdefault(node.name, [])
            ports.append(port) if sign > 0 else ports.remove(port)
        counters = [(t, self._repelling.setdefault(t, Counter())) for t in shape.anti_affinity]
        counters += [(t, domains) for t, domains in self._matches.items() if self._is_in(t, labels)]
        for (_, spread), (nodes, domains) in self._spreads.items():
            if node.name in nodes and self._is_in(spread.term, labels):
                counters.append((spread.term, domains))
        for term, domains in counters:
            if term.topology_key in node.labels:
                domains[node.labels[term.topology_key]] += sign

    def _attracts(self, term: PodTerm, labels: Labels, node: Node) -> bool:
        domains = self._matches[term]
        # kube-scheduler lets the first pod of a set that attracts itself go to any domain.
        first = term.topology_key in node.labels and not any(domains.values()) and self._is_in(term, labels)
        return first or _in(domains, term, node)

    def _keeps_skew(self, shape: Shape, spread: Spread, labels: Labels, node: Node) -> bool:
        _, domains = self._spreads[shape, spread]
        if spread.term.topology_key not in node.labels:
            return False
        fewest = min(domains.values()) if len(domains) >= spread.min_domains else 0
        here = domains[node.labels[spread.term.topology_key]] + self._is_in(spread.term, labels)
        return here - fewest <= spread.max_skew

    def _count_spread(self, shape: Shape, spread: Spread) -> tuple[set[str], Counter[str]]:
        nodes = {
            node.name: node.labels[spread.term.topology_key]
            for room in self._ledger.rooms.values()
            if (node := room.node)
            and all(each.term.topology_key in node.labels for each in shape.spread)
            and (not spread.honours_affinity or shape.nodes.selects(node))
            and not (spread.honours_taints and shape.nodes.untolerated(node))
        }
        domains = Counter(dict.fromkeys(nodes.values(), 0))
        domains.update(nodes[name] for name in self._nodes_of_matches(spread.term) if name in nodes)
        return set(nodes), domains

    def _nodes_of_matches(self, term: PodTerm) -> Iterable[str]:
        for namespace, claims in self._ledger.by_namespace.items():
            if self._ledger.term_covers(term, namespace):
                for claim in claims.values():
                    if self._stays(claim) and self._ledger.in_term(term, namespace, claim.labels):
                        yield claim.node

    def _by_domain(self, term: PodTerm, names: Iterable[str]) -> Counter[str]:
        nodes = filter(None, map(self._ledger.node, names))
        return Counter(node.labels[term.topology_key] for node in nodes if term.topology_key in node.labels)

    def _claims_on(self, node: str) -> Iterable[Claim]:
        return filter(self._stays, self._ledger.rooms[node].claims.values())

    def _is_in(self, term: PodTerm, labels: Labels) -> bool:
        return self._ledger.in_term(term, self._namespace, labels)

    @staticmethod
    def _repels(claim: Claim, term: PodTerm) -> bool:
        return term in claim.shape.anti_affinity


def _in(domains: Counter[str], term: PodTerm, node: Node) -> bool:
    return term.topology_key in node.labels and domains[node.labels[term.topology_key]] > 0


def is_repelled(ledger: Ledger, namespace: str, labels: Labels) -> bool:
    return any(ledger.in_term(term, namespace, labels) for term in ledger.repelling)
