"""The DRA devices of each node: which requests may take them, and under which names they count."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from muster.core.values.constraints import Node, Taint, Toleration
from muster.core.values.devices import Capacity, Device
from muster.core.values.resources import DEVICE_CLASS, Amounts, FrozenMap, parse_amount, total
from muster.dialects.device_selectors import Undecided, selects
from muster.kube import dra
from muster.kube.client import Api
from muster.kube.dra_mirror import DraMirror

_SELECTIONS, _SELECTIONS_OF_A_NAMESPACE = 64, 8  # Past these, a request is planned by its class alone.
_LONGEST_EVALUATION = 0.25
Pool = tuple[str, str]  # A driver, and its name for the pool.


class Selection(NamedTuple):
    device_class: str
    expressions: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    @property
    def name(self) -> str:
        if not (self.expressions or self.tolerations):
            return DEVICE_CLASS + self.device_class
        return f"{self.device_class} {hashlib.sha256(repr(self).encode()).hexdigest()[:12]}"


def selection_of(wanted: dra.Wanted) -> Selection:
    tolerations = (Toleration(each.key, each.operator, each.value, each.effect) for each in wanted.tolerations)
    return Selection(wanted.device_class_name, _expressions(wanted.selectors), tuple(tolerations))


def thousandths(quantities: Mapping[str, object]) -> FrozenMap[int]:
    return FrozenMap({name: _thousandths(quantity) for name, quantity in quantities.items()})


class Kind(NamedTuple):
    """What like devices have in common."""

    device: Device  # Without its name and counters.
    charged_as: frozenset[str]  # Its classes, and their extended resources.
    counted_as: frozenset[str]  # The resources of its node that it is part of. A tainted device is part of none.
    is_local: bool  # One node alone can use it.
    is_partition: bool


class Located(NamedTuple):
    node: str
    device: Device
    kind: Kind


class Inventory:
    def __init__(
        self,
        api: Api,
        node_changed: Callable[[str], None],
        pool_changed: Callable[[Pool], None],
        rules_changed: Callable[[], None],
    ) -> None:
        self.classes = DraMirror(api, dra.CLASSES, dra.DeviceClass, self._class_changed)
        self.taint_rules = DraMirror(api, dra.TAINT_RULES, dra.TaintRule, self._class_changed)
        self.slices = DraMirror(api, dra.SLICES, dra.Slice, self._slice_changed)
        self.devices: dict[Pool, dict[str, Located]] = {}
        self.serving: dict[str, str] = {}  # The class that serves each extended resource.
        self.kinds: Counter[Kind] = Counter()  # How many devices there are of each.
        self._node_changed, self._pool_changed, self._rules_changed = node_changed, pool_changed, rules_changed
        self._slices: dict[Pool, dict[str, dra.SliceSpec]] = {}
        self._pool_of: dict[str, Pool] = {}  # By slice.
        self._pools_on: dict[str, set[Pool]] = {}
        self._counters: dict[Pool, dict[str, int]] = {}
        self._plugins: dict[str, frozenset[str]] = {}  # The extended resources that each node lists itself.
        self._own: dict[Selection, str] = {}  # Those that are more than a class, and the namespace that first asked.
        self._spent: Counter[Selection] = Counter()  # Microseconds of CPU time in the current pass.
        self._undecided: set[Selection] = set()
        self._mix_on: dict[str, frozenset[tuple[Kind, int]]] = {}  # How many devices of each kind a node has.
        self._mixes: Counter[frozenset[tuple[Kind, int]]] = Counter()

    def names_of(self, device_class: str) -> set[str]:
        found = self.classes.get(device_class)
        return {DEVICE_CLASS + device_class, found.spec.extended_resource_name if found else ""} - {""}

    def find(self, given: dra.Given) -> Located | None:
        return self.devices.get((given.driver, given.pool), {}).get(given.device)

    def counts_on(self, node: str) -> Counter[str]:
        return Counter(name for each in self._on(node) for name in each.kind.counted_as)

    def added_to(self, node: Node) -> Node:
        if not (devices := tuple(each.device for each in self._on(node.name))):
            return node
        counters = {name: n for pool in self._pools_on[node.name] for name, n in self._counters[pool].items()}
        room = total((node.allocatable, self.counts_on(node.name)))
        return replace(node, allocatable=room, devices=devices, device_counters=FrozenMap(counters))

    def note_plugins(self, name: str, allocatable: Amounts) -> None:
        """Where a node lists an extended resource itself, kube-scheduler leaves that name to the device plugin."""
        before = self._plugins.pop(name, frozenset())
        listed = frozenset(each for each, amount in allocatable.items() if amount and "/" in each)
        if listed:
            self._plugins[name] = listed
        if self._pools_on.get(name) and before != listed:
            self._classify(self._pools_on[name])

    def selection(self, wanted: dra.Wanted, namespace: str) -> Selection:
        whole, own = Selection(wanted.device_class_name), selection_of(wanted)
        is_full = len(self._own) >= _SELECTIONS or Counter(self._own.values())[namespace] >= _SELECTIONS_OF_A_NAMESPACE
        if own != whole and own not in self._own and not is_full:
            self._own[own] = namespace
            self._classify(self._slices, everything=True)
        return own if own in self._own and own not in self._undecided else whole

    def is_undecided(self, device_class: str) -> bool:
        return Selection(device_class) in self._undecided

    def forget_all_but(self, used: set[Selection]) -> None:
        if unused := self._own.keys() - used:
            self._own = {each: namespace for each, namespace in self._own.items() if each not in unused}
            self._undecided -= unused
            self._classify(self._slices, everything=True)

    def most_on_a_node(self, kinds: Iterable[Kind]) -> int:
        wanted = set(kinds)
        return max((sum(count for kind, count in mix if kind in wanted) for mix in self._mixes), default=0)

    def _on(self, node: str) -> list[Located]:
        """Returns the node's devices, in the order in which kube-scheduler tries them."""
        pools = sorted(self._pools_on.get(node, ()))
        return [each for pool in pools for each in self.devices[pool].values() if each.node == node]

    def _class_changed(self, *_: object) -> None:
        # Of two classes with one extended resource the newer serves it, and of two as old the first by name.
        classes = sorted(self.classes.all(), key=lambda each: (-each.metadata.created, each.metadata.name))
        self.serving = {each.spec.extended_resource_name: each.metadata.name for each in reversed(classes)}
        self.serving.pop("", None)
        self._undecided.clear()
        self._classify(self._slices, everything=True)

    def _slice_changed(self, _: str, name: str, found: dra.Slice | None) -> None:
        pools = {self._pool_of.pop(name)} if name in self._pool_of else set()
        for pool in pools:
            del self._slices[pool][name]
        if found:
            pools.add(pool := self._pool_of.setdefault(name, (found.spec.driver, found.spec.pool.name)))
            self._slices.setdefault(pool, {})[name] = found.spec
        self._classify(pools)

    def _classify(self, pools: Iterable[Pool], *, everything: bool = False) -> None:
        """Works out the kind of each device of those pools, and reports what has changed."""
        before, nodes = (set(self._mixes), set(self._undecided)), set[str]()
        changed: list[Pool] = []
        self._spent.clear()
        for pool in list(pools):
            old = self.devices.get(pool), self._counters.get(pool)
            touched = self._read_pool(pool)
            if old != (self.devices.get(pool), self._counters.get(pool)) or not everything:
                nodes |= touched
                changed.append(pool)
        for node in nodes:
            if mix := self._mix_on.pop(node, None):
                self._mixes[mix] -= 1
            if mix := frozenset(Counter(each.kind for each in self._on(node)).items()):
                self._mix_on[node] = mix
                self._mixes[mix] += 1
            else:
                del self._pools_on[node]
        self.kinds, self._mixes = +self.kinds, +self._mixes
        if everything or before != (set(self._mixes), self._undecided):
            self._rules_changed()
        for node in filter(None, nodes):
            self._node_changed(node)
        for pool in changed:
            self._pool_changed(pool)

    def _read_pool(self, pool: Pool) -> set[str]:
        """Returns the nodes that have or had its devices. The empty name stands for devices of no one node."""
        old, slices = self.devices.pop(pool, {}), self._slices[pool]
        newest = max((spec.pool.generation for spec in slices.values()), default=0)
        specs = [spec for _, spec in sorted(slices.items()) if spec.pool.generation == newest]
        new = {
            each.name: self._locate(spec, each.name, each.basic or each)
            for spec in specs
            for each in spec.devices or ()
        }
        self.kinds.subtract(each.kind for each in old.values())
        self.kinds.update(each.kind for each in new.values())
        for each in old.values():
            self._pools_on[each.node].discard(pool)
        for each in new.values():
            self._pools_on.setdefault(each.node, set()).add(pool)
        if specs:
            self.devices[pool] = new
            self._counters[pool] = _counters(pool, (each for spec in specs for each in spec.shared_counters))
        else:
            del self._slices[pool]
            self._counters.pop(pool, None)
        return {each.node for each in (*old.values(), *new.values())}

    def _locate(self, spec: dra.SliceSpec, name: str, device: dra.Device) -> Located:
        node, pool = spec.node_name or device.node_name, (spec.driver, spec.pool.name)
        classes = {
            each.metadata.name
            for each in self.classes.all()
            if self._passes(Selection(each.metadata.name), _expressions(each.spec.selectors), spec, device)
        }
        taints = self._taints(spec, name, device, classes)
        counted = set[str]()
        if not taints:
            served = {resource for resource, device_class in self.serving.items() if device_class in classes}
            counted = {DEVICE_CLASS + each for each in classes} | served.difference(self._plugins.get(node, ()))
        own = (
            each.name
            for each in self._own
            if each.device_class in classes
            and all(any(toleration.tolerates(taint) for toleration in each.tolerations) for taint in taints)
            and self._passes(each, each.expressions, spec, device)
        )
        capacity = FrozenMap({key: _capacity(value) for key, value in device.capacity.items()})
        like = Device("", tuple(sorted({*counted, *own})), capacity, device.allow_multiple_allocations)
        charged = frozenset(resource for each in classes for resource in self.names_of(each))
        counters = FrozenMap(_counters(pool, device.consumes_counters))
        kind = Kind(like, charged, frozenset(counted), bool(node), bool(counters))
        return Located(node, replace(like, name="/".join((*pool, name)), counters=counters), kind)

    def _taints(self, spec: dra.SliceSpec, name: str, device: dra.Device, classes: set[str]) -> list[Taint]:
        """Returns the taints that keep claims off the device: its driver's, and those of DeviceTaintRules."""
        found = list(device.taints)
        for rule in filter(None, (each.spec for each in self.taint_rules.all())):
            if not (by := rule.device_selector) or by.device_class_name not in ("", *classes):
                continue
            if by.driver in ("", spec.driver) and by.pool in ("", spec.pool.name) and by.device in ("", name):
                with suppress(Undecided):
                    if all(selects(each, spec.driver, device) for each in _expressions(by.selectors)):
                        found.append(rule.taint)
        return [Taint(t.key, t.value, t.effect) for t in found if t.effect in ("NoSchedule", "NoExecute")]

    def _passes(
        self, selection: Selection, expressions: Iterable[str], spec: dra.SliceSpec, device: dra.Device
    ) -> bool:
        """Returns whether the device matches. A tenant's selector that proves costly is left to kube-scheduler."""
        if selection in self._undecided:
            return False
        started = time.thread_time()
        with suppress(Undecided):
            found = all(selects(each, spec.driver, device) for each in expressions)
            self._spent[selection] += int(1e6 * (time.thread_time() - started))
            if not selection.expressions or self._spent[selection] < 1e6 * _LONGEST_EVALUATION:
                return found
        self._undecided.add(selection)
        return False


def _expressions(selectors: Iterable[dra.DeviceSelector]) -> tuple[str, ...]:
    return tuple(each.cel.expression for each in selectors)


def _thousandths(quantity: object) -> int:
    return parse_amount("cpu", str(quantity))


def _counters(pool: Pool, sets: Iterable[dra.CounterSet]) -> dict[str, int]:
    return {
        "/".join((*pool, each.name or each.counter_set, name)): _thousandths(counter["value"])
        for each in sets
        for name, counter in each.counters.items()
    }


def _capacity(written: dict[str, Any]) -> Capacity:
    policy = written.get("requestPolicy", {})
    limits = thousandths(policy.get("validRange", {}))
    return Capacity(
        total=_thousandths(written["value"]),
        default=_thousandths(policy["default"]) if "default" in policy else None,
        least=limits.get("min", 0),
        step=limits.get("step", 0),
        most=limits.get("max"),
        sizes=tuple(map(_thousandths, policy.get("validValues", ()))),
    )
