"""ResourceFlavors and Topologies. Kueue's flavors can share nodes, whereas in muster a node has only one."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from itertools import combinations, pairwise, product
from typing import Any

from muster import names
from muster.core.values.constraints import Toleration
from muster.core.values.flavors import Flavor
from muster.core.values.resources import FrozenMap
from muster.dialects.kueue_queues.objects import Object, Objects, shortened
from muster.dialects.kueue_queues.quotas import Holder, Pair
from muster.dialects.marks import MAX_LEVELS, quoted
from muster.dialects.queue_file.hardware import MAX_FLAVORS, read_flavors
from muster.dialects.yaml_nodes import Node

_OTHER_NODES = "other_nodes"  # No ResourceFlavor can have this name.
_TOLERATION_KEYS = ("key", "operator", "value", "effect")


class Hardware:
    def __init__(self, objects: Objects, holders: list[Holder]) -> None:
        self._sources: dict[str, Object] = {}
        self._kueues: dict[str, Flavor] = {}
        self._crossing: set[tuple[str, str]] = set()  # Of two groups of one queue, so that a node has both.
        self.flavors: dict[FrozenMap[str], Flavor] = {}  # muster's, by selector.
        # Where a node has two flavors, the one for its devices matters most.
        groups = [(holder, group) for holder in holders for group in holder.groups]
        for holder, group in sorted(groups, key=lambda each: not _has_devices(each[1].resources)):
            for name, node in group.flavors.items():
                if name not in self._kueues:
                    self._read(objects, holder, name, node)
        for unused in (each for each in objects.all("ResourceFlavor") if each.name not in self._kueues):
            unused.warn(unused.node, "no queue has quota in it, so it is left out")
        if self._arrange():
            for holder in holders:
                self._compare_with(holder)
            self._warn_of_overlaps()

    def written(self) -> list[dict[str, Any]]:
        def filled(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in fields.items() if value}

        return [
            filled(
                {"name": f.name, "nodeSelector": f.selector, "tolerations": [filled(asdict(t)) for t in f.tolerations]}
            )
            for f in self.flavors.values()
        ]

    def as_max(self, ceilings: Mapping[Pair, int], resources: Iterable[str]) -> dict[str, int]:
        """Every one of `resources` gets a total, and a lower limit on each flavor that cannot have all of it."""
        limits: dict[str, int] = {}
        for resource in resources:
            parts = {pair.flavor: amount for pair, amount in ceilings.items() if pair.resource == resource}
            limits[resource] = sum(parts.values())
            for flavor in self.flavors.values():
                there = sum(amount for name, amount in parts.items() if self._reaches(name, flavor))
                if there < limits[resource]:
                    limits[f"{resource}@{flavor.name}"] = there
        return limits

    def as_guarantee(self, nominal: Mapping[Pair, int]) -> dict[str, int]:
        amounts: dict[str, int] = {}
        for (flavor, resource), amount in nominal.items():
            on_flavor = [f"{resource}@{self._home(flavor).name}"] if self._kueues[flavor].selector else []
            for name in (resource, *on_flavor):
                amounts[name] = amounts.get(name, 0) + amount
        return amounts

    def _home(self, name: str) -> Flavor:
        return self.flavors[self._kueues[name].selector]

    def _reaches(self, name: str, flavor: Flavor) -> bool:
        """Whether quota in Kueue's flavor of that name can be spent on the nodes that muster gives `flavor`."""
        selector = self._kueues[name].selector
        return selector.items() <= flavor.selector.items() or (flavor.name, self._home(name).name) in self._crossing

    def _read(self, objects: Objects, holder: Holder, name: str, where: Node) -> None:
        if not (source := objects.named("ResourceFlavor", name)):
            holder.source.warn(where, f"ResourceFlavor {quoted(name)} is not in the file, so it stands for any node")
            source = Object(holder.source.reader, "ResourceFlavor", name, Node(None, where.line))
        spec = source.expect(source.spec, "spec", "nodeLabels", "nodeTaints", "tolerations", "topologyName")
        if source.reader.items(spec.get("nodeTaints"), "nodeTaints"):
            source.warn(spec.get("nodeTaints"), "nodeTaints is left out; only taints that the nodes have keep work off")
        self._sources[name] = source
        self._kueues[name] = Flavor(shortened(name), _labels(source), _tolerations(source))

    def _arrange(self) -> bool:
        """One flavor for each selector, before any whose nodes include its own. Returns whether they are few enough."""
        merged: dict[FrozenMap[str], Flavor] = {}
        for name, flavor in self._kueues.items():
            first = merged.setdefault(flavor.selector, flavor)
            if first is not flavor:
                source, both = self._sources[name], tuple(dict.fromkeys(first.tolerations + flavor.tolerations))
                merged[flavor.selector] = replace(first, tolerations=both)
                source.warn(source.node, f"it has the nodes of {quoted(first.name)}, so the two count as one")
            if len(merged.keys() - {FrozenMap()}) >= MAX_FLAVORS:
                self._sources[name].error(
                    self._sources[name].node, f"at most {MAX_FLAVORS - 1} flavors can have labels"
                )
                return False
        # Without a flavor for all other nodes, those would take work that has quota only elsewhere.
        rest = merged[FrozenMap()] = replace(merged.get(FrozenMap(), Flavor("")), name=_OTHER_NODES)
        if len(merged) > 1 or rest.tolerations:
            ordered: list[Flavor] = []
            for flavor in merged.values():
                wider = [each for each in ordered if each.selector.items() <= flavor.selector.items()]
                ordered.insert(ordered.index(wider[0]) if wider else len(ordered), flavor)
            self.flavors = {flavor.selector: _with_inherited_tolerations(flavor, ordered) for flavor in ordered}
        return bool(self.flavors)

    def _compare_with(self, holder: Holder) -> None:
        source, rank = holder.source, {flavor.name: at for at, flavor in enumerate(self.flavors.values())}
        homes = [list({self._home(name).name: self._home(name) for name in g.flavors}.values()) for g in holder.groups]
        for group, flavors in zip(holder.groups, homes, strict=True):
            if any(rank[one.name] > rank[next_one.name] for one, next_one in pairwise(flavors)):
                order = ", ".join(sorted((each.name for each in flavors), key=rank.__getitem__))
                source.warn(next(iter(group.flavors.values())), f"all queues try flavors in one order, here {order}")
            for name in group.flavors if _has_devices(group.resources) else ():
                if self._kueues[name].tolerations:
                    flavor = self._sources[name]
                    flavor.warn(
                        flavor.spec.get("tolerations"), "work that needs none of its devices gets no toleration"
                    )
        for pair in (pair for ours, theirs in combinations(homes, 2) for pair in product(ours, theirs)):
            first, second = sorted(pair, key=lambda each: rank[each.name])
            if _may_overlap(first, second):
                self._crossing.add((first.name, second.name))
                what = (
                    "a node has one flavor, so where two resource groups meet only the first one's labels are checked"
                )
                source.warn(source.spec.get("resourceGroups"), f"{what}; the totals hold")

    def _warn_of_overlaps(self) -> None:
        flavors = list(self.flavors.values())
        for name, source in self._sources.items():
            own = self._home(name)
            for earlier in flavors[: flavors.index(own)]:
                if _may_overlap(earlier, own) and (earlier.name, own.name) not in self._crossing:
                    what = f"a node that also has the labels of {quoted(earlier.name)} counts as that flavor alone"
                    source.warn(source.spec.get("nodeLabels"), what)
                    break


def _has_devices(resources: Iterable[str]) -> bool:
    return any("/" in name for name in resources)


def _may_overlap(first: Flavor, second: Flavor) -> bool:
    """In part, that is. The labels say so when the second has all the nodes of the first."""
    agree = all(second.selector.get(key, value) == value for key, value in first.selector.items())
    return agree and not second.selector.items() <= first.selector.items()


def _with_inherited_tolerations(flavor: Flavor, flavors: list[Flavor]) -> Flavor:
    """Work with quota in a wider flavor still needs that one's tolerations on these nodes."""
    wider = (each for each in flavors if each.selector.items() <= flavor.selector.items())
    return replace(flavor, tolerations=tuple(dict.fromkeys(t for each in wider for t in each.tolerations)))


def _labels(source: Object) -> FrozenMap[str]:
    written = source.reader.mapping(source.spec.get("nodeLabels"), "nodeLabels")
    labels = {key: source.reader.text(value, "a value in nodeLabels") for key, value in written.items()}
    for key, value in labels.items():
        if not (names.is_label_key(key) and names.is_label_value(value)):
            source.error(written[key], f"{quoted(key)}: {quoted(value)} in nodeLabels is not a label")
    return FrozenMap(labels)


def _tolerations(source: Object) -> tuple[Toleration, ...]:
    kept = []
    for node in source.reader.items(source.spec.get("tolerations"), "tolerations"):
        source.expect(node, "a toleration", *_TOLERATION_KEYS, "tolerationSeconds")
        if (seconds := node.get("tolerationSeconds")).value is not None:
            source.warn(seconds, "tolerationSeconds is left out, so the taint is tolerated for good")
        kept.append(Node({key: node.get(key) for key in _TOLERATION_KEYS}, node.line))
    as_ours = Node({"name": Node("any", 0), "tolerations": Node(kept, 0)}, 0)
    return read_flavors(source.reader, Node([as_ours], 0))[0].tolerations


def topology(objects: Objects) -> list[str]:
    """Narrowest first. The queue file has one, so the deepest that a flavor names is taken."""
    used = set()
    for flavor in objects.all("ResourceFlavor"):
        node = flavor.spec.get("topologyName")
        used.add(name := flavor.reference(node, "topologyName"))
        if name and not objects.named("Topology", name):
            flavor.warn(node, f"Topology {quoted(name)} is not in the file, so its levels are left out")
    levels = {each: _levels(each) for each in objects.all("Topology")}
    if not levels:
        return []
    chosen = max(levels, key=lambda each: (each.name in used, len(levels[each])))
    for other, keys in levels.items():
        if keys != [key for key in levels[chosen] if key in keys]:
            other.warn(other.node, f"it is left out: there is one topology for all nodes, that of {chosen}")
    return levels[chosen][::-1]


def _levels(source: Object) -> list[str]:
    listed = source.expect(source.spec, "spec", "levels").get("levels")
    levels = [source.expect(each, "a level", "nodeLabel") for each in source.reader.items(listed, "levels")]
    keys = [source.reader.text(each.get("nodeLabel"), "nodeLabel") for each in levels]
    if not all(map(names.is_label_key, keys)) or len(set(keys)) < len(keys) or len(keys) > MAX_LEVELS:
        source.error(listed, f"levels must have up to {MAX_LEVELS} different keys of node labels, each as nodeLabel")
    return keys
