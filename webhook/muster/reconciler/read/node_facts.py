"""Turns watched Nodes, and the attach limits in their CSINodes, into the core's facts."""

from collections.abc import Callable
from dataclasses import replace

from muster.core.values.facts import Fact, NodeGone
from muster.core.values.resources import NOTHING, FrozenMap
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.shapes import node_of
from muster.kube.watch import Mirror
from muster.reconciler.read.surroundings import NODE_RESOURCE, Surroundings
from muster.reconciler.read.volumes import LIMITED_DRIVER


class _Driver(k8s.Named, frozen=True):
    allocatable: dict[str, int] = {}
    topology_keys: tuple[str, ...] | None = None


class _Drivers(k8s.Slim, frozen=True):
    drivers: tuple[_Driver, ...] | None = None


class _CsiNode(k8s.Object, frozen=True):
    spec: _Drivers = _Drivers()


class NodeFacts:
    def __init__(self, api: Api, surroundings: Surroundings, observe: Callable[[Fact], None]) -> None:
        self.nodes = Mirror(api, path("nodes"), k8s.Node, self._changed)
        self.storage = Mirror(api, path("csinodes"), _CsiNode, self._changed)
        self._surroundings, self._observe = surroundings, observe
        surroundings.devices.node_changed = lambda name: self._changed("", name, None)
        self._offers: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {}  # Resources and limited drivers.

    def _changed(self, _: str, name: str, __: object) -> None:
        found, storage = self.nodes.get(name), self.storage.get(name)
        drivers = (storage.spec.drivers if storage and found else None) or ()
        limits = {each.name: each.allocatable["count"] for each in drivers if "count" in each.allocatable}
        for each in drivers:
            self._surroundings.note_topology(each.name, each.topology_keys or ())
        node = node_of(found) if found else None
        inventory = self._surroundings.devices.inventory
        inventory.note_plugins(name, node.allocatable if node else NOTHING)
        node = inventory.added_to(node) if node else None
        room = node.allocatable if node else NOTHING
        self._observe(replace(node, attach_limits=FrozenMap(limits)) if node else NodeGone(name))
        before, after = self._offers.pop(name, ((), ())), (tuple(room), tuple(limits))
        if found:
            self._offers[name] = after
        for kind, was, now in zip((NODE_RESOURCE, LIMITED_DRIVER), before, after, strict=True):
            self._surroundings.count_offers(kind, was, now)
