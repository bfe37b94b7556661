"""Which flavor a node has, and what a pod becomes on one. The empty name stands for the nodes that have none."""

import re
from dataclasses import replace
from itertools import takewhile

from muster.core.values.constraints import Node, NodeTerm, Requirement, Shape
from muster.core.values.flavors import Flavor, Pinning, equalities, flavor_of
from muster.core.values.queues import Tree
from muster.core.values.resources import DEVICE_CLASS

_REMEMBERED = 4096
_NONE = Flavor("")
# Not every extended resource: plain nodes have some too, such as network interfaces.
_ACCELERATOR = re.compile(rf"gpu|{DEVICE_CLASS}|/(tpu|npu|mig-|neuron|gaudi|ascend)", re.IGNORECASE)


class Flavors:
    def __init__(self, tree: Tree) -> None:
        self.all = {flavor.name: flavor for flavor in tree.flavors}
        self.token = object()  # Callers cache by this. It is replaced whenever an answer may change.
        self._devices: dict[str, set[str]] = {name: set() for name in self.all}
        self._guessed: dict[str, set[str]] = {}  # Devices named in limits of zero, until a node is seen.
        self._applied: dict[tuple[Shape, str], Shape] = {}
        specs = [each for spec in tree.queues.values() for each in (spec, spec.template) if each] if self.all else []
        for name, amount in {each for spec in specs for each in (*spec.max.items(), *spec.guaranteed.items())}:
            resource, _, flavor = name.partition("@")
            if "/" in resource and flavor in self.all:
                (self._devices if amount else self._guessed).setdefault(flavor, set()).add(resource)

    def of(self, node: Node) -> str:
        name = flavor_of(self.all.values(), node.labels)
        devices = {n for n, amount in node.allocatable.items() if amount and _ACCELERATOR.search(n)}
        was_guessed = bool(self._guessed.pop(name, ()))
        if name and (was_guessed or not devices <= self._devices[name]):
            self._devices[name] |= devices
            self.token, self._applied = object(), {}
        return name

    def is_last_resort(self, shape: Shape, name: str) -> bool:
        """Whether the pod needs none of the flavor's devices. It then goes there last, and never to tainted nodes."""
        devices = self._devices.get(name) or self._guessed.get(name)
        return bool(devices and not shape.flavors and devices.isdisjoint(shape.plain_charge))

    def apply(self, shape: Shape, name: str) -> Shape:
        if shape.flavor is not None or not self.all:
            return shape
        if not (found := self._applied.get((shape, name))):
            if len(self._applied) >= _REMEMBERED:
                self._applied.clear()
            found = self._applied[shape, name] = self._apply(shape, self.all.get(name, _NONE))
        return found

    def pinning(self, shape: Shape, node: Node) -> Pinning | None:
        if not self.all:
            return None
        flavor, excluded = self.all.get(self.of(node), _NONE), dict[str, list[str]]()
        for other in self._overlapping(flavor):  # A pod's affinity can only be narrowed, so no "or" can be added.
            key = next(key for key, value in other.selector.items() if node.labels.get(key) != value)
            excluded.setdefault(key, []).append(other.selector[key])
        tolerations = () if self.is_last_resort(shape, flavor.name) else flavor.tolerations
        return Pinning(
            flavor.name,
            flavor.selector,
            tuple(each for each in tolerations if each not in shape.nodes.tolerations),
            tuple(Requirement(key, "NotIn", tuple(values)) for key, values in excluded.items()),
        )

    def _overlapping(self, flavor: Flavor) -> list[Flavor]:
        """Returns the flavors that come earlier in the file and that a node of this flavor could match too."""
        earlier = takewhile(lambda each: each is not flavor, self.all.values())
        own = flavor.selector
        return [each for each in earlier if all(own.get(key, value) == value for key, value in each.selector.items())]

    def _apply(self, shape: Shape, flavor: Flavor) -> Shape:
        is_wanted = not shape.flavors or flavor.name in shape.flavors
        nodes = shape.nodes.restricted_to((NodeTerm(equalities(flavor.selector)),) if is_wanted else ())
        for other in self._overlapping(flavor):
            differs = (Requirement(k, "NotIn", (v,)) for k, v in other.selector.items() if k not in flavor.selector)
            nodes = nodes.restricted_to(tuple(NodeTerm((each,)) for each in differs))
        if not self.is_last_resort(shape, flavor.name):
            nodes = replace(nodes, tolerations=tuple(dict.fromkeys(nodes.tolerations + flavor.tolerations)))
        return replace(shape, nodes=nodes, flavor=flavor.name)
