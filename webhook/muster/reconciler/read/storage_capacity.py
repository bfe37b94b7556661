"""The free space that CSI drivers publish in CSIStorageCapacity objects."""

from typing import NamedTuple

from muster.core.values.constraints import NodeTerm, Requirement, Selector, Stock
from muster.core.values.resources import LARGEST, FrozenMap
from muster.kube import objects as k8s
from muster.kube.shapes import amounts, selector_of

_SIZES_REMEMBERED = 64
Offer = tuple[tuple[NodeTerm, ...], Stock | None]


class DriverSpec(k8s.Slim, frozen=True):
    storage_capacity: bool = False


class Driver(k8s.Object, frozen=True):
    spec: DriverSpec = DriverSpec()


class Capacity(k8s.Object, frozen=True):
    storage_class_name: str = ""
    node_topology: k8s.LabelSelector | None = None
    capacity: str | None = None
    maximum_volume_size: str | None = None


class _Pool(NamedTuple):
    nodes: Selector
    largest: int  # The largest volume that kube-scheduler lets it make.
    free: int  # What all new volumes together may take.


class Space:
    """The pools of one StorageClass."""

    def __init__(self, storage_class: str) -> None:
        self._storage_class = storage_class
        self.pools: dict[tuple[str, str], _Pool] = {}  # By the object's namespace and name.
        self._offers: dict[int, Offer] = {}  # By size. All waiting pods ask again after each change.

    def put(self, key: tuple[str, str], found: Capacity | None) -> bool:
        """Keeps the object if it is of this class, and forgets it otherwise. Returns whether that is a change."""
        before = self.pools.pop(key, None)
        if found and found.storage_class_name == self._storage_class and found.node_topology is not None:
            largest = _bytes(found.maximum_volume_size or found.capacity or "0")
            free = LARGEST if found.capacity is None else max(_bytes(found.capacity), largest)
            self.pools[key] = _Pool(selector_of(found.node_topology), largest, free)
        if before == self.pools.get(key):
            return False
        self._offers.clear()
        return True

    def offer(self, size: int) -> Offer:
        """Returns the nodes that may get a volume of that size, and their space if one label tells the pools apart."""
        if size not in self._offers:
            if len(self._offers) >= _SIZES_REMEMBERED:
                self._offers.clear()
            self._offers[size] = self._offer(size)
        return self._offers[size]

    def _offer(self, size: int) -> Offer:
        pools = sorted(self.pools.values(), key=lambda pool: pool.free)
        large = [pool for pool in pools if pool.largest >= size]
        key = _telling_apart({pool.nodes for pool in pools})
        if key is None:
            return tuple(dict.fromkeys(NodeTerm(pool.nodes) for pool in large)), None
        free = {_values(pool.nodes).get(key, ""): pool.free for pool in large}
        # The term names the full pools and not the others, so that a node from an autoscaler passes it.
        full = sorted({_values(pool.nodes)[key] for pool in pools if key} - free.keys())
        term = NodeTerm((Requirement(key, "NotIn", tuple(full)),)) if full else NodeTerm()
        return (term,), Stock(self._storage_class, key, FrozenMap(free))


def _bytes(quantity: str) -> int:
    return int(amounts({"storage": quantity})["storage"])


def _values(selector: Selector) -> dict[str, str]:
    return {each.key: each.values[0] for each in selector if each.operator == "In" and len(each.values) == 1}


def _telling_apart(selectors: set[Selector]) -> str | None:
    """Returns a node label that has its own value in each selector. It is empty if one pool serves every node."""
    if not any(selectors):
        return ""
    values = [_values(each) for each in selectors]
    shared = set(values[0]).intersection(*values)
    found = sorted(key for key in shared if len({each[key] for each in values}) == len(values))
    if not found or (len(selectors) == 1 and len(*selectors) > 1):  # A lone pool does not show its narrowest label.
        return None
    return found[0]
