"""Constraints that depend on other pods: affinity, anti-affinity, topology spread, host ports and volumes."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

from muster.core.room.ledger import Claim, Ledger
from muster.core.room.storage import Storage
from muster.core.values.constraints import HostPort, Labels, Node, PodTerm, Shape, Spread, selects


class Neighbours:
    """Counts the pods around, as one plan for one namespace adds its seats."""

    def __init__(self, ledger: Ledger, namespace: str, shapes: Iterable[Shape], stays: Callable[[Claim], bool]) -> None:
        self._ledger, self._namespace, self._stays = ledger, namespace, stays
        self._ports: dict[str, list[HostPort]] = {}
        self._storage = Storage(ledger, stays)
        self._matches: dict[PodTerm, Counter[str]] = {}  # By topology domain.
        # One pod has to match all the terms of an affinity. This has the domains of such pods, for each term.
        self._attracting: dict[tuple[PodTerm, ...], dict[PodTerm, Counter[str]]] = {}
        self._spreads: dict[tuple[Shape, Spread], tuple[set[str], Counter[str]]] = {}
        self._repelling: dict[PodTerm, Counter[str]] = {}
        for shape in shapes:
            for term in shape.anti_affinity:
                self._matches[term] = self._by_domain(term, (claim.node for claim in self._matching_all(term)))
            if shape.affinity:
                hosts = [claim.node for claim in self._matching_all(*shape.affinity)]
                self._attracting[shape.affinity] = {term: self._by_domain(term, hosts) for term in shape.affinity}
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
        if shape.affinity and not self._attracts(shape.affinity, labels, node):
            return "its pod affinity rules nodes out"
        if not all(self._keeps_skew(shape, spread, labels, node) for spread in shape.spread):
            return "its topology spread rules nodes out"
        return self._storage.objection(shape.volumes, node) if shape.volumes else ""

    def note(self, shape: Shape, labels: Labels, node: Node, sign: int) -> None:
        """Adds a planned seat, or takes it back."""
        for port in shape.ports:
            ports = self._ports.setdefault(node.name, [])
            ports.append(port) if sign > 0 else ports.remove(port)
        if shape.volumes:
            self._storage.note(shape.volumes, node, sign)
        counters = [(t, self._repelling.setdefault(t, Counter())) for t in shape.anti_affinity]
        for terms, by_term in self._attracting.items():
            if all(self._is_in(term, labels) for term in terms):
                counters += by_term.items()
        counters += [(t, domains) for t, domains in self._matches.items() if self._is_in(t, labels)]
        for (_, spread), (nodes, domains) in self._spreads.items():
            if node.name in nodes and spread.term.selector and self._is_in(spread.term, labels):
                counters.append((spread.term, domains))
        for term, domains in counters:
            if term.topology_key in node.labels:
                domains[node.labels[term.topology_key]] += sign

    def _attracts(self, terms: tuple[PodTerm, ...], labels: Labels, node: Node) -> bool:
        by_term = self._attracting[terms]
        if all(_in(domains, term, node) for term, domains in by_term.items()):
            return True
        # kube-scheduler lets the first pod of a set that attracts itself go to any domain.
        is_first = not any(any(domains.values()) for domains in by_term.values())
        return is_first and all(term.topology_key in node.labels and self._is_in(term, labels) for term in terms)

    def _keeps_skew(self, shape: Shape, spread: Spread, labels: Labels, node: Node) -> bool:
        _, domains = self._spreads[shape, spread]
        if spread.term.topology_key not in node.labels:
            return False
        fewest = min(domains.values(), default=0) if len(domains) >= spread.min_domains else 0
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
        # kube-scheduler counts no pod that is terminating, and none at all for an empty selector.
        counted = self._matching_all(spread.term) if spread.term.selector else ()
        domains.update(nodes[c.node] for c in counted if c.node in nodes and c.leaves_by in (None, math.inf))
        return set(nodes), domains

    def _matching_all(self, *terms: PodTerm) -> Iterable[Claim]:
        ledger = self._ledger
        for namespace, claims in ledger.by_namespace.items():
            if all(ledger.term_covers(term, namespace) for term in terms):
                selector = tuple(each for term in terms for each in term.selector)
                yield from (each for each in claims.values() if self._stays(each) and selects(selector, each.labels))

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
