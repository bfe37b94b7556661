"""Works out muster's flavors and topology. Kueue's flavors can share nodes, whereas in muster a node has one."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from muster.core.values.flavors import Flavor
from muster.core.values.resources import FrozenMap
from muster.dialects.imports.kueue.objects import Object, Objects, shortened
from muster.dialects.imports.kueue.quotas import FlavorResource, QuotaOwner
from muster.dialects.imports.kueue.resource_flavors import (
    ResourceFlavor,
    check_nodes_are_known,
    is_device,
    read_resource_flavors,
)
from muster.dialects.imports.output import OTHER_NODES, without_empty
from muster.dialects.marks import MAX_LEVELS, quoted
from muster.dialects.queue_file.hardware import MAX_FLAVORS, are_levels

_MOST_RESOURCE_FLAVORS = 1000  # Each is compared with every other.
_Labels = FrozenMap[str]


class Hardware:
    """Gives muster a flavor for each set of labels that Kueue can select nodes by."""

    def __init__(self, objects: Objects, owners: list[QuotaOwner]) -> None:
        self._by_name = read_resource_flavors(objects, owners)
        self.flavors: dict[_Labels, Flavor] = {}
        # By selector: Kueue's flavors that the flavor stands for, and those whose tolerations it gives.
        self._parts: dict[_Labels, list[ResourceFlavor]] = {}
        self._toleration_sources: dict[_Labels, list[ResourceFlavor]] = {}
        self._split: set[str] = set()  # Kueue's flavors that lose some of their nodes to a combined flavor.
        for each in self._by_name.values():
            self._parts.setdefault(each.selector, []).append(each)
        for queue in (owner for owner in owners if not owner.is_cohort):
            self._combine_groups(queue)
        # Without a flavor for all other nodes, those would take work that has quota only elsewhere.
        self._parts.setdefault(FrozenMap(), [])
        if len(self._parts) > MAX_FLAVORS or len(self._by_name) > _MOST_RESOURCE_FLAVORS:
            last = [*self._by_name.values()][-1].source
            limit = f"at most {MAX_FLAVORS - 1} flavors can have labels, counting those of two resource groups combined"
            last.error(last.node, f"there are too many flavors: {limit}")
            return
        for each in self._by_name.values():
            check_nodes_are_known(each, self._by_name.values())
            self._warn_if_merged(each)
        self._arrange()
        if self.flavors:
            for owner in owners:
                self._warn_of_order(owner)
            for each in self._by_name.values():
                self._warn_of_overlaps(each)
                self._warn_of_tolerations(each)

    def written(self) -> list[dict[str, Any]]:
        flavors = []
        for flavor in self.flavors.values():
            fields = {"name": flavor.name, "nodeSelector": flavor.selector}
            tolerations = [without_empty(asdict(each)) for each in flavor.tolerations]
            flavors.append(without_empty({**fields, "tolerations": tolerations}))
        return flavors

    def as_max(self, ceilings: Mapping[FlavorResource, int], resources: Iterable[str]) -> dict[str, int]:
        """Returns a max: a total for each of `resources`, and a lower limit on flavors that cannot have it all."""
        limits: dict[str, int] = {}
        for resource in resources:
            parts = {
                self._by_name[pair.flavor]: amount for pair, amount in ceilings.items() if pair.resource == resource
            }
            limits[resource] = sum(parts.values())
            for flavor in self.flavors.values():
                there = sum(amount for each, amount in parts.items() if self._reaches(each, resource, flavor.selector))
                # A limit on a device also tells muster that only work with that device gets the tolerations.
                sources = self._toleration_sources[flavor.selector]
                is_needed = is_device(resource) and any(resource in each.offered for each in sources)
                if there < limits[resource] or is_needed:
                    limits[f"{resource}@{flavor.name}"] = there
        return limits

    def as_guarantee(self, nominal: Mapping[FlavorResource, int]) -> dict[str, int]:
        amounts: dict[str, int] = {}
        for (name, resource), amount in nominal.items():
            keys, selector = [resource], self._by_name[name].selector
            if selector and name not in self._split:
                keys.append(f"{resource}@{self.flavors[selector].name}")
            for key in keys:
                amounts[key] = amounts.get(key, 0) + amount
        return amounts

    def _reaches(self, flavor: ResourceFlavor, resource: str, selector: _Labels) -> bool:
        """Whether quota in Kueue's flavor can be spent on the flavor with that selector, given its tolerations."""
        sources = self._toleration_sources[selector]
        return flavor.includes(selector) and not any(flavor.lacks_tolerations_of(each, [resource]) for each in sources)

    def _combine_groups(self, queue: QuotaOwner) -> None:
        """Adds a flavor for each choice of one flavor per resource group, since work needs the labels of them all."""
        usable = {pair.flavor for pair, amount in queue.ceilings().items() if amount}
        combinations: dict[_Labels, list[ResourceFlavor]] = {FrozenMap(): []}
        for group in sorted(queue.groups, key=lambda group: not any(map(is_device, group.resources))):
            choices = [self._by_name[name] for name in group.flavors if name in usable]
            for labels, parts in list(combinations.items())[: MAX_FLAVORS + 1]:  # More are refused anyway.
                for choice in (each for each in choices if _agree(labels, each.selector)):
                    combinations.setdefault(FrozenMap({**labels, **choice.selector}), [*parts, choice])
        is_first = not self._split
        for labels, parts in combinations.items():
            if parts and labels not in self._parts:
                self._parts[labels] = parts
                self._split.update(each.name for each in parts)
        if is_first and self._split:
            example = self._name(next(reversed(self._parts)))
            what = f"nodes with the labels of two resource groups get a flavor of their own, such as {example}"
            queue.source.warn(queue.source.node, f"{what}; quota in those is guaranteed only as a total")

    def _name(self, selector: _Labels) -> str:
        if not selector:
            return OTHER_NODES
        parts = self._parts[selector]
        if parts[0].selector == selector:
            return shortened(parts[0].name)
        return shortened("_and_".join(each.name for each in parts))

    def _arrange(self) -> None:
        """Fills `self.flavors`, in an order in which each flavor comes before any whose nodes include its own."""
        ordered: list[Flavor] = []
        for selector, parts in self._parts.items():
            # Work with quota in a wider flavor needs that one's tolerations here, unless others would get them too.
            wider = (each for each in self._by_name.values() if each.includes(selector) and each.offered)
            sources = self._toleration_sources[selector] = [
                each
                for each in wider
                if each.tolerations and not any(part.lacks_tolerations_of(each, part.offered) for part in parts)
            ]
            tolerations = tuple(dict.fromkeys(toleration for each in sources for toleration in each.tolerations))
            place = next((at for at, e in enumerate(ordered) if e.selector.items() <= selector.items()), len(ordered))
            ordered.insert(place, Flavor(self._name(selector), selector, tolerations))
        if len(ordered) > 1 or ordered[0].tolerations:
            self.flavors = {flavor.selector: flavor for flavor in ordered}

    def _warn_if_merged(self, flavor: ResourceFlavor) -> None:
        if (first := self._parts[flavor.selector][0]) is not flavor:
            flavor.source.warn(flavor.source.node, f"it has the nodes of {quoted(first.name)}, so the two count as one")

    def _warn_of_order(self, owner: QuotaOwner) -> None:
        rank = {flavor.name: at for at, flavor in enumerate(self.flavors.values())}
        for group in owner.groups:
            wanted = list(dict.fromkeys(self._name(self._by_name[name].selector) for name in group.flavors))
            if any(rank[one] > rank[next_one] for one, next_one in pairwise(wanted)):
                order = ", ".join(sorted(wanted, key=rank.__getitem__))
                where = next(iter(group.flavors.values()))
                owner.source.warn(where, f"all queues try flavors in one order, here {order}")

    def _warn_of_overlaps(self, flavor: ResourceFlavor) -> None:
        own = flavor.selector
        for earlier in self.flavors.values():
            if earlier.selector == own:
                return
            has_own_flavor = FrozenMap({**earlier.selector, **own}) in self.flavors
            if _agree(earlier.selector, own) and not has_own_flavor:
                what = f"a node that also has the labels of {quoted(earlier.name)} counts as that flavor alone"
                flavor.source.warn(flavor.source.spec.get("nodeLabels"), what)
                return

    def _warn_of_tolerations(self, flavor: ResourceFlavor) -> None:
        source = flavor.source
        if flavor.tolerations and any(map(is_device, flavor.offered)):
            source.warn(source.spec.get("tolerations"), "work that needs none of its devices gets no toleration")
        within = [each for each in self.flavors.values() if each.selector != flavor.selector]
        within = [each for each in within if flavor.includes(each.selector)]
        closed = [e.name for e in within if not all(self._reaches(flavor, r, e.selector) for r in flavor.offered)]
        if closed:
            what = f"its quota is not spent on the nodes of {', '.join(closed)}, where work would get more tolerations"
            source.warn(source.node, f"{what}; to allow that, give it those tolerations")
        bare = [each.name for each in within if flavor not in self._toleration_sources[each.selector]]
        if flavor.tolerations and flavor.offered and bare:
            what = f"its tolerations are not given on the nodes of {', '.join(bare)}, where other work would get them"
            source.warn(source.spec.get("tolerations"), f"{what}; to allow that, give those flavors its tolerations")


def _agree(first: _Labels, second: _Labels) -> bool:
    """Whether one node can have both sets of labels."""
    return all(second.get(key, value) == value for key, value in first.items())


def topology(objects: Objects) -> list[str]:
    """Returns the levels, narrowest first. A queue file has one topology: the deepest that a flavor names."""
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
    if not are_levels(keys):
        source.error(listed, f"levels must have up to {MAX_LEVELS} different keys of node labels, each as nodeLabel")
    return keys
