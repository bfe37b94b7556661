"""Constraints that depend on other pods: affinity, anti-affinity, topology spread, host ports, volumes and devices."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import chain

from muster.core.room.ledger import Claim, Ledger
from muster.core.room.storage import Storage
from muster.core.values.allocator import Requests
from muster.core.values.constraints import HostPort, Labels, Node, PodTerm, Shape, Spread, selects

Bar = tuple[Hashable, Hashable]  # A rule, and the domain that it keeps a pod out of.

NO_DEVICE = "no free device suits its claims"


class _Skew:
    """The pods in each domain of one spread constraint."""

    def __init__(self, spread: Spread, nodes: dict[str, str], counts: Counter[str]) -> None:
        self.spread, self.nodes, self.counts = spread, nodes, counts
        self._levels = Counter(counts.values())
        self._fewest = min(self._levels, default=0)

    def allows(self, domain: str, is_counted: bool) -> bool:
        fewest = self._fewest if len(self.counts) >= self.spread.min_domains else 0
        return self.counts[domain] + is_counted - fewest <= self.spread.max_skew

    def add(self, domain: str, sign: int) -> bool:
        """Counts a pod in or out of the domain. Returns whether the smallest count has risen."""
        before = self.counts[domain]
        self.counts[domain] += sign
        self._levels[before] -= 1
        self._levels[before + sign] += 1
        has_risen = sign > 0 and not self._levels[self._fewest]
        self._fewest = min(self._fewest + has_risen, before + sign)
        return has_risen


class Neighbours:
    """Counts the neighbouring pods while one plan for one namespace adds its seats."""

    def __init__(self, ledger: Ledger, namespace: str, shapes: Iterable[Shape], stays: Callable[[Claim], bool]) -> None:
        self._ledger, self._namespace, self._stays = ledger, namespace, stays
        self._ports: dict[str, list[HostPort]] = {}
        self._devices: dict[str, list[Requests]] = {}  # By node.
        self._storage = Storage(ledger, stays)
        self._matches: dict[PodTerm, Counter[str]] = {}  # By topology domain.
        # One pod has to match all the terms of an affinity. This has the domains of such pods, for each term.
        self._attracting: dict[tuple[PodTerm, ...], dict[PodTerm, Counter[str]]] = {}
        self._spreads: dict[Shape, list[_Skew]] = {}
        self._in_term: dict[tuple[int, int], tuple[bool, PodTerm, Labels]] = {}  # Holding them keeps their ids unique.
        self._skews: dict[Hashable, _Skew] = {}
        self.bar: Bar | None = None  # The rule behind the last objection, if further seats could lift it.
        self.relaxed: list[Hashable] = []  # The rules that have let more domains in.
        self._repelling: dict[PodTerm, Counter[str]] = {}
        for shape in shapes:
            for term in (term for term in shape.anti_affinity if term not in self._matches):
                self._matches[term] = self._by_domain(term, (claim.node for claim in self._matching_all(term)))
            if shape.affinity and shape.affinity not in self._attracting:
                hosts = [claim.node for claim in self._matching_all(*shape.affinity)]
                self._attracting[shape.affinity] = {term: self._by_domain(term, hosts) for term in shape.affinity}
            # The spread with most domains is tested first. It relaxes least often, so its nodes stay parked longest.
            self._spreads[shape] = sorted((self._skew(shape, s) for s in shape.spread), key=lambda s: -len(s.counts))
        for term, nodes in ledger.repelling.items():
            if ledger.term_covers(term, namespace):
                staying = (n for n in nodes if any(term in each.shape.anti_affinity for each in self._claims_on(n)))
                self._repelling[term] = self._by_domain(term, staying)

    def objection(self, shape: Shape, labels: Labels, node: Node) -> str:
        """Returns the constraint that keeps such a pod off the node, or an empty string."""
        self.bar = None
        if shape.ports and self._lacks_a_port(shape, node):
            return "a host port is in use"
        for term, domains in self._repelling.items():
            if _in(domains, term, node) and self._is_in(term, labels):
                return "another pod's anti-affinity keeps it away"
        if any(_in(self._matches[term], term, node) for term in shape.anti_affinity):
            return "its pod anti-affinity rules nodes out"
        if shape.affinity and not self._attracts(shape.affinity, labels, node):
            self.bar = shape.affinity, tuple(node.labels.get(term.topology_key) for term in shape.affinity)
            return "its pod affinity rules nodes out"
        skews = self._spreads[shape if shape in self._spreads else shape.kind] if shape.spread else ()
        for skew in skews:
            domain = node.labels.get(skew.spread.term.topology_key)
            if domain is None or not skew.allows(domain, self._is_in(skew.spread.term, labels)):
                self.bar = skew, domain
                return "its topology spread rules nodes out"
        if shape.devices and self._devices_needed(node.name, shape.devices) is None:
            return NO_DEVICE
        return self._storage.objection(shape.volumes, node) if shape.volumes else ""

    def joins_others(self, shape: Shape, node: str) -> bool:
        """Whether such a pod would share devices that are in use on the node, and take no idle one."""
        needed = self._devices_needed(node, shape.devices)
        return needed is not None and needed == self._devices_needed(node)

    def _devices_needed(self, node: str, *more: Requests) -> int | None:
        return self._ledger.rooms[node].devices_needed(self._stays, (*self._devices.get(node, ()), *more))

    def note(self, shape: Shape, labels: Labels, node: Node, sign: int) -> None:
        """Adds a planned seat, or takes it back."""
        for port in shape.ports:
            if sign > 0:
                self._ports.setdefault(node.name, []).append(port)
            else:
                self._ports[node.name].remove(port)
        if shape.devices and sign > 0:
            self._devices.setdefault(node.name, []).append(shape.devices)
        elif shape.devices:
            self._devices[node.name].remove(shape.devices)
        if shape.volumes:
            self._storage.note(shape.volumes, node, sign)
        counters = [(t, self._repelling.setdefault(t, Counter())) for t in shape.anti_affinity]
        for terms, by_term in self._attracting.items():
            if all(self._is_in(term, labels) for term in terms):
                counters += by_term.items()
                if not all(_in(domains, term, node) for term, domains in by_term.items()):
                    self.relaxed.append(terms)
        counters += [(t, domains) for t, domains in self._matches.items() if self._is_in(t, labels)]
        for skew in self._skews.values():
            is_counted = node.name in skew.nodes and skew.spread.term.selector and self._is_in(skew.spread.term, labels)
            if is_counted and skew.add(skew.nodes[node.name], sign):
                self.relaxed.append(skew)
        for term, domains in counters:
            if term.topology_key in node.labels:
                domains[node.labels[term.topology_key]] += sign

    def _lacks_a_port(self, shape: Shape, node: Node) -> bool:
        taken: dict[int, list[HostPort]] = {}
        for port in chain(self._ports.get(node.name, ()), *(each.shape.ports for each in self._claims_on(node.name))):
            taken.setdefault(port.port, []).append(port)
        return bool(taken) and any(a.clashes(b) for a in shape.ports for b in taken.get(a.port, ()))

    def _attracts(self, terms: tuple[PodTerm, ...], labels: Labels, node: Node) -> bool:
        by_term = self._attracting[terms]
        if all(_in(domains, term, node) for term, domains in by_term.items()):
            return True
        # kube-scheduler lets the first pod of a set that attracts itself go to any domain.
        is_first = not any(any(domains.values()) for domains in by_term.values())
        return is_first and all(term.topology_key in node.labels and self._is_in(term, labels) for term in terms)

    def _skew(self, shape: Shape, spread: Spread) -> _Skew:
        if known := self._skews.get(key := (shape.nodes, shape.spread, spread)):
            return known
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
        return self._skews.setdefault(key, _Skew(spread, nodes, domains))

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
        key = id(term), id(labels)  # Like pods share these objects, and hashing them would cost as much as the test.
        if key not in self._in_term:
            self._in_term[key] = self._ledger.in_term(term, self._namespace, labels), term, labels
        return self._in_term[key][0]


def _in(domains: Counter[str], term: PodTerm, node: Node) -> bool:
    return term.topology_key in node.labels and domains[node.labels[term.topology_key]] > 0
