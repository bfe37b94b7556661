"""The DRA devices of each node, as resources that the plan can count.

A class is a resource under its quota name. Classes and a request's own selectors can overlap, so each such selection
that overlaps another is also a resource for the fit alone. A request takes one of every selection that contains it.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from muster.core.values.resources import DEVICE_CLASS
from muster.dialects.device_selectors import Undecided, selects
from muster.kube import dra
from muster.kube.client import Api, path
from muster.kube.watch import Mirror

_SELECTIONS, _SELECTIONS_OF_A_NAMESPACE = 64, 8  # Past these, only the class is counted.
_LONGEST_EVALUATION = 0.25
Pool = tuple[str, str]  # A driver, and its name for the pool.


class Selection(NamedTuple):
    device_class: str
    expressions: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr(self.expressions).encode()).hexdigest()[:6]
        suffix = f" of selection {digest}" if self.expressions else ""
        return f"{self.device_class} devices{suffix}"


def selection_of(wanted: dra.Wanted) -> Selection:
    return Selection(wanted.device_class_name, tuple(each.cel.expression for each in wanted.selectors))


class Located(NamedTuple):
    node: str
    selections: frozenset[Selection]
    is_plain: bool  # On one node, and neither partitioned nor shared.


class Inventory:
    def __init__(self, api: Api, node_changed: Callable[[str], None], rules_changed: Callable[[], None]) -> None:
        self.classes = Mirror(api, path(dra.CLASSES), dra.DeviceClass, self._class_changed, may_be_absent=True)
        self.slices = Mirror(api, path(dra.SLICES), dra.Slice, self._slice_changed, may_be_absent=True)
        self.devices: dict[Pool, dict[str, Located]] = {}
        self._node_changed, self._rules_changed = node_changed, rules_changed
        self._slices: dict[Pool, dict[str, dra.SliceSpec]] = {}
        self._pool_of: dict[str, Pool] = {}  # By slice.
        self._pools_on: dict[str, set[Pool]] = {}
        self._own: dict[Selection, str] = {}  # Those with selectors, and the namespace that first asked for each.
        self._spent: Counter[Selection] = Counter()  # Microseconds of CPU time in the current pass.
        self._undecided: set[Selection] = set()
        self._kinds: Counter[tuple[frozenset[Selection], bool]] = Counter()  # Devices, by selections and is_plain.

    def quota_name(self, device_class: str) -> str:
        found = self.classes.get(device_class)
        if found and found.spec.extended_resource_name:
            return found.spec.extended_resource_name
        return DEVICE_CLASS + device_class

    def on(self, node: str) -> Counter[str]:
        found, shared = Counter[str](), self._overlapping()
        for device in (each for pool in self._pools_on.get(node, ()) for each in self.devices[pool].values()):
            if device.node == node:
                found.update({self.quota_name(each.device_class) for each in device.selections if not each.expressions})
                found.update(each.name for each in device.selections & shared)
        return found

    def selection(self, wanted: dra.Wanted, namespace: str) -> Selection:
        whole, own = Selection(wanted.device_class_name), selection_of(wanted)
        is_full = len(self._own) >= _SELECTIONS or Counter(self._own.values())[namespace] >= _SELECTIONS_OF_A_NAMESPACE
        if own.expressions and own not in self._own and not is_full:
            self._own[own] = namespace
            self._classify(self._slices, everything=True)
        return own if own in self._own and own not in self._undecided else whole

    def forget_all_but(self, used: set[Selection]) -> None:
        if unused := self._own.keys() - used:
            self._own = {each: namespace for each, namespace in self._own.items() if each not in unused}
            self._undecided -= unused
            self._classify(self._slices, everything=True)

    def is_plain(self, selection: Selection) -> bool:
        """Returns whether counting devices is enough to know where the selection fits."""
        return selection not in self._undecided and all(plain for among, plain in self._kinds if selection in among)

    def containing(self, selection: Selection) -> set[str]:
        """Returns the resources for the fit alone that every device of the selection takes."""
        kinds = [among for among, _ in self._kinds if selection in among]
        if not kinds:
            return {selection.name} if selection.expressions else set()
        return {each.name for each in frozenset.intersection(*kinds) & self._overlapping()}

    def taken_by(self, device: Located) -> set[str]:
        return {each.name for each in device.selections & self._overlapping()}

    def most_on_a_node(self, selection: Selection) -> int:
        found = (each.node for pool in self.devices.values() for each in pool.values() if selection in each.selections)
        return max(Counter(found).values(), default=1)

    def _overlapping(self) -> set[Selection]:
        return {each for among, _ in self._kinds if len(among) > 1 for each in among}

    def _class_changed(self, *_: object) -> None:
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
        """Works out which selections each device of those pools is in."""
        before, nodes = (set(self._kinds), set(self._undecided)), set[str]()
        self._spent.clear()
        for pool in list(pools):
            old, specs = self.devices.pop(pool, {}), self._slices[pool].values()
            newest = max((spec.pool.generation for spec in specs), default=0)
            new = {d.name: self._locate(s, d) for s in specs if s.pool.generation == newest for d in s.devices or ()}
            self._kinds.subtract(each[1:] for each in old.values())
            self._kinds.update(each[1:] for each in new.values())
            for node in {each.node for each in (*old.values(), *new.values())}:
                nodes.add(node)
                self._pools_on.setdefault(node, set()).discard(pool)
            for each in new.values():
                self._pools_on[each.node].add(pool)
            if specs:
                self.devices[pool] = new
            else:
                del self._slices[pool]
        self._kinds = +self._kinds
        have_rules_changed = everything or before != (set(self._kinds), self._undecided)
        for node in filter(None, list(self._pools_on) if have_rules_changed else nodes):
            self._node_changed(node)
        if everything:
            self._pools_on = {node: found for node, found in self._pools_on.items() if found}
        if have_rules_changed:
            self._rules_changed()

    def _locate(self, spec: dra.SliceSpec, device: dra.Device) -> Located:
        found = set()
        for each in self.classes.all():
            whole = Selection(each.metadata.name)
            if self._passes(whole, [selector.cel.expression for selector in each.spec.selectors], spec, device):
                found.add(whole)
        for own in self._own:
            if Selection(own.device_class) in found and self._passes(own, own.expressions, spec, device):
                found.add(own)
        is_plain = bool(spec.node_name) and not (device.consumes_counters or device.allow_multiple_allocations)
        return Located(spec.node_name, frozenset(found), is_plain)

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
