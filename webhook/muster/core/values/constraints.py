"""The hard scheduling constraints of a pod, and how they match nodes and labels."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, TypeVar

from muster.core.values.devices import NO_CAPACITY, Device, DeviceRequest
from muster.core.values.resources import NOTHING, FrozenMap, Resources, on_flavor, total

T = TypeVar("T")
Labels = Mapping[str, str]
NO_LABELS: FrozenMap[str] = FrozenMap()
UNREACHABLE, NOT_READY = "node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"
NODE_NAME = "metadata.name"  # In place of the key of a node label, it makes each node a place of its own.
CORDONED = "node.kubernetes.io/unschedulable"
_BEING_REMOVED = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_INTEGER = re.compile(r"-?\d{1,19}", re.ASCII)
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9]\d{0,18}", re.ASCII)
_TERMS_MULTIPLIED = 16


class _Remembering:
    """A place for something that is derived from the fields, and is not stored with them."""

    __slots__ = ("_derived",)
    _derived: Any

    def _remember(self, derived: T) -> T:
        object.__setattr__(self, "_derived", derived)
        return derived


@dataclass(frozen=True, slots=True)
class Requirement(_Remembering):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return self._lists(value)
            case "NotIn":
                return not self._lists(value)
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])

    def _lists(self, value: str | None) -> bool:
        if len(self.values) < 8:
            return value in self.values
        return value in (getattr(self, "_derived", None) or self._remember(frozenset(self.values)))


Selector = tuple[Requirement, ...]
MATCHES_NOTHING: Selector = (Requirement("", "In"),)


def selects(selector: Selector, labels: Labels) -> bool:
    return all(requirement.holds(labels) for requirement in selector)


def all_of(one: Selector, other: Selector) -> Selector:
    return tuple(dict.fromkeys(one + other))


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str
    effect: str


def is_out_of_service(taint: Taint) -> bool:
    """Whether the taint says that its node is cordoned, unwell or about to be removed. Pods should not tolerate it."""
    return taint.key.startswith("node.kubernetes.io/") or taint.key in _BEING_REMOVED


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator not in ("Gt", "Lt"):
            return self.operator == "Exists" or self.value == taint.value
        if not all(map(_CANONICAL_INTEGER.fullmatch, (taint.value, self.value))):
            return False
        return int(taint.value) > int(self.value) if self.operator == "Gt" else int(taint.value) < int(self.value)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Resources
    labels: FrozenMap[str] = NO_LABELS
    taints: tuple[Taint, ...] = ()  # Only those that keep pods off. A cordon is one of them.
    attach_limits: Resources = NOTHING  # By CSI driver.
    devices: tuple[Device, ...] = ()  # Its DRA devices, in the order in which kube-scheduler tries them.
    device_counters: FrozenMap[int] = NO_CAPACITY  # What the partitions of a device have between them.
    features: tuple[str, ...] = ()  # Those that its kubelet declares.

    def place(self, key: str) -> str | None:
        return self.name if key == NODE_NAME else self.labels.get(key)

    @property
    def answers(self) -> bool:
        return not any(taint.key in (UNREACHABLE, NOT_READY) for taint in self.taints)


@dataclass(frozen=True, slots=True)
class NodeTerm:
    labels: Selector = ()
    fields: Selector = ()

    def matches(self, node: Node) -> bool:
        return selects(self.labels, node.labels) and selects(self.fields, {"metadata.name": node.name})


@dataclass(frozen=True, slots=True)
class PodTerm:
    """A set of pods, and the node label whose value makes two nodes the same place."""

    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


@dataclass(frozen=True, slots=True)
class Spread:
    term: PodTerm
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


@dataclass(frozen=True, slots=True)
class HostPort:
    port: int
    protocol: str = "TCP"
    address: str = ""  # Empty for every address.

    def clashes(self, other: "HostPort") -> bool:
        same_address = not self.address or not other.address or self.address == other.address
        return same_address and (self.port, self.protocol) == (other.port, other.protocol)


@dataclass(frozen=True, slots=True)
class Stock:
    """What a StorageClass has left, by the value of a node label: volumes that were made beforehand, or bytes."""

    storage_class: str
    key: str
    counts: FrozenMap[int]

    def at(self, node: Node) -> int:
        return self.counts.get(node.labels.get(self.key, ""), 0)


@dataclass(frozen=True, slots=True)
class Volume:
    """A volume that pods compete for. The nodes that can reach it are in the `NodeFilter`."""

    name: str  # Empty for a volume that will be created with its pod.
    driver: str = ""  # The CSI driver whose attach limit it counts against.
    exclusive: bool = False  # ReadWriteOncePod.
    stock: Stock | None = None  # For an unbound claim: the free volumes or the free space that it draws on.
    size: int = 0  # The bytes that it takes from its stock. Without them it takes one volume.
    tie: str = ""  # For an unbound claim: the node label that all its pods must agree on, to be within its reach.
    selected_node: str = ""  # The node that it is being made for.

    @property
    def why_tied(self) -> str:
        where = "one node" if self.tie == NODE_NAME else f"one value of node label {self.tie}"
        return f"the claim {self.name} is not bound yet, so the pods that use it must share {where}"

    @property
    def contested(self) -> Iterator[str]:
        """Yields what pods on other nodes can contest: the claim's name, and the class whose space it takes."""
        if self.exclusive or self.tie:
            yield self.name
        if self.stock and self.size:
            yield self.stock.storage_class


@dataclass(frozen=True, slots=True)
class NodeFilter(_Remembering):
    """The constraints that depend on the node alone."""

    terms: tuple[NodeTerm, ...] = (NodeTerm(),)  # Any one must match. Node selector and volumes are folded in.
    tolerations: tuple[Toleration, ...] = ()
    also: tuple[tuple[NodeTerm, ...], ...] = ()  # One term of each must match too. Merged, they would multiply.
    features: tuple[str, ...] = ()  # The node must declare each of these.

    def __hash__(self) -> int:
        return getattr(self, "_derived", 0) or self._remember(hash((self.terms, self.tolerations, self.also)))

    def selects(self, node: Node) -> bool:
        return all(any(term.matches(node) for term in terms) for terms in (self.terms, *self.also))

    def untolerated(self, node: Node) -> Taint | None:
        return next((taint for taint in node.taints if not any(t.tolerates(taint) for t in self.tolerations)), None)

    def lacking_feature(self, node: Node) -> str:
        return next((name for name in self.features if name not in node.features), "")

    def allows(self, node: Node) -> bool:
        return self.selects(node) and self.untolerated(node) is None and not self.lacking_feature(node)

    def restricted_to(self, terms: tuple[NodeTerm, ...]) -> "NodeFilter":
        if min(len(terms), len(self.terms)) > 1 and len(terms) * len(self.terms) > _TERMS_MULTIPLIED:
            return replace(self, also=(*self.also, terms))
        both = (NodeTerm(all_of(a.labels, b.labels), all_of(a.fields, b.fields)) for a in self.terms for b in terms)
        return NodeFilter(tuple(both), self.tolerations, self.also, self.features)


@dataclass(frozen=True, slots=True)
class Shape(_Remembering):
    """All that decides where a pod fits."""

    request: Resources
    nodes: NodeFilter = NodeFilter()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    ports: tuple[HostPort, ...] = ()
    volumes: tuple[Volume, ...] = ()
    beyond_nodes: Resources = NOTHING  # Resources that count against quota, but not against a node.
    uncharged: tuple[str, ...] = ()  # Resources of the request that count on nodes, but not against quota.
    flavors: tuple[str, ...] = ()  # The flavors that the pod asks for, in order. With none, muster chooses.
    flavor: str | None = None  # The chosen flavor, which `nodes` then includes. Empty for nodes without one.
    devices: tuple[DeviceRequest, ...] = ()

    def __hash__(self) -> int:
        return getattr(self, "_derived", 0) or self._remember(
            hash((self.request, self.nodes, self.affinity, self.anti_affinity, self.spread, self.ports, self.volumes))
        )

    @property
    def kind(self) -> "Shape":
        """The shape without the names of its volumes, so that pods which differ only in those are equal."""
        return replace(self, volumes=tuple(replace(each, name="") for each in self.volumes)) if self.volumes else self

    @property
    def charge(self) -> Resources:
        """What the pod costs in quota."""
        return on_flavor(self.plain_charge, self.flavor) if self.flavor else self.plain_charge

    @property
    def plain_charge(self) -> Resources:
        if not (self.beyond_nodes or self.uncharged):
            return self.request
        return total(({name: n for name, n in self.request.items() if name not in self.uncharged}, self.beyond_nodes))

    @property
    def minds_neighbours(self) -> bool:
        return bool(
            self.affinity or self.anti_affinity or self.spread or self.ports or self.volumes or self.minds_devices
        )

    @property
    def minds_devices(self) -> bool:
        """Whether it matters which of a node's devices are free, and not only how many."""
        return bool(self.devices) and not all(each.is_counted for each in self.devices)

    @property
    def takes_a_share(self) -> bool:
        return any(isinstance(amount, float) for amount in self.request.values())

    @property
    def order_matters(self) -> bool:
        """Whether kube-scheduler's answer for one member depends on which others it has bound already."""
        return bool(self.affinity or self.spread)


def kinds_of(shapes: Iterable[Shape]) -> Counter[Shape]:
    kinds: Counter[Shape] = Counter()
    for shape, alike in groupby(shapes):
        kinds[shape.kind] += sum(1 for _ in alike)
    return kinds
