"""muster's flavors and topology. Kueue's flavors can share nodes, whereas in muster a node has only one."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from muster import names
from muster.core.values.flavors import Flavor
from muster.core.values.resources import FrozenMap
from muster.dialects.kueue_queues.objects import Object, Objects, shortened
from muster.dialects.kueue_queues.quotas import Holder, Pair
from muster.dialects.kueue_queues.resource_flavors import (
    ResourceFlavor,
    check_nodes_are_known,
    is_device,
    read_resource_flavors,
)
from muster.dialects.marks import MAX_LEVELS, quoted
from muster.dialects.queue_file.hardware import MAX_FLAVORS

_OTHER_NODES = "other_nodes"  # No ResourceFlavor can have this name, or any other with an underscore.
_MOST_RESOURCE_FLAVORS = 1000  # Each is compared with every other.
_Labels = FrozenMap[str]


class Hardware:
    """Gives muster a flavor for each set of labels that Kueue can select nodes by."""

    def __init__(self, objects: Objects, holders: list[Holder]) -> None:
        self._kueues = read_resource_flavors(objects, holders)
        self.flavors: dict[_Labels, Flavor] = {}
        # By selector: Kueue's flavors that the flavor stands for, and those whose tolerations it gives.
        self._parts: dict[_Labels, list[ResourceFlavor]] = {}
        self._givers: dict[_Labels, list[ResourceFlavor]] = {}
        self._split: set[str] = set()  # Kueue's flavors whose nodes a combination takes a part of.
        for each in self._kueues.values():
            self._parts.setdefault(each.selector, []).append(each)
        for queue in (holder for holder in holders if not holder.is_cohort):
            self._combine_groups(queue)
        # Without a flavor for all other nodes, those would take work that has quota only elsewhere.
        self._parts.setdefault(FrozenMap(), [])
        if len(self._parts) > MAX_FLAVORS or len(self._kueues) > _MOST_RESOURCE_FLAVORS:
            last = [*self._kueues.values()][-1].source
            limit = f"at most {MAX_FLAVORS - 1} flavors can have labels, counting those of two resource groups combined"
            last.error(last.node, f"there are too many flavors: {limit}")
            return
        for each in self._kueues.values():
            check_nodes_are_known(each, self._kueues.values())
            self._warn_if_merged(each)
        self._arrange()
        if self.flavors:
            for holder in holders:
                self._warn_of_order(holder)
            for each in self._kueues.values():
                self._warn_of_overlaps(each)
                self._warn_of_tolerations(each)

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
            parts = {
                self._kueues[pair.flavor]: amount for pair, amount in ceilings.items() if pair.resource == resource
            }
            limits[resource] = sum(parts.values())
            for flavor in self.flavors.values():
                there = sum(amount for each, amount in parts.items() if self._reaches(each, resource, flavor.selector))
                # A limit on a device also tells muster that only work with that device gets the tolerations.
                is_needed = is_device(resource) and any(resource in e.offered for e in self._givers[flavor.selector])
                if there < limits[resource] or is_needed:
                    limits[f"{resource}@{flavor.name}"] = there
        return limits

    def as_guarantee(self, nominal: Mapping[Pair, int]) -> dict[str, int]:
        amounts: dict[str, int] = {}
        for (name, resource), amount in nominal.items():
            keys, selector = [resource], self._kueues[name].selector
            if selector and name not in self._split:
                keys.append(f"{resource}@{self.flavors[selector].name}")
            for key in keys:
                amounts[key] = amounts.get(key, 0) + amount
        return amounts

    def _reaches(self, kueues: ResourceFlavor, resource: str, selector: _Labels) -> bool:
        """Whether quota in Kueue's flavor can be spent on the flavor with that selector, whose tolerations come too."""
        givers = self._givers[selector]
        return kueues.includes(selector) and not any(kueues.lacks_tolerations_of(each, [resource]) for each in givers)

    def _combine_groups(self, queue: Holder) -> None:
        """Work gets one flavor from each resource group, and needs a node with the labels of them all."""
        usable = {pair.flavor for pair, amount in queue.ceilings().items() if amount}
        combinations: dict[_Labels, list[ResourceFlavor]] = {FrozenMap(): []}
        for group in sorted(queue.groups, key=lambda group: not any(map(is_device, group.resources))):
            choices = [self._kueues[name] for name in group.flavors if name in usable]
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
            return _OTHER_NODES
        parts = self._parts[selector]
        if parts[0].selector == selector:
            return shortened(parts[0].name)
        return shortened("_and_".join(each.name for each in parts))

    def _arrange(self) -> None:
        """Each flavor comes before any whose nodes include its own."""
        ordered: list[Flavor] = []
        for selector, parts in self._parts.items():
            # Work with quota in a wider flavor needs that one's tolerations here, unless others would get them too.
            wider = (each for each in self._kueues.values() if each.includes(selector) and each.offered)
            givers = self._givers[selector] = [
                each
                for each in wider
                if each.tolerations and not any(part.lacks_tolerations_of(each, part.offered) for part in parts)
            ]
            tolerations = tuple(dict.fromkeys(toleration for each in givers for toleration in each.tolerations))
            place = next((at for at, e in enumerate(ordered) if e.selector.items() <= selector.items()), len(ordered))
            ordered.insert(place, Flavor(self._name(selector), selector, tolerations))
        if len(ordered) > 1 or ordered[0].tolerations:
            self.flavors = {flavor.selector: flavor for flavor in ordered}

    def _warn_if_merged(self, kueues: ResourceFlavor) -> None:
        if (first := self._parts[kueues.selector][0]) is not kueues:
            kueues.source.warn(kueues.source.node, f"it has the nodes of {quoted(first.name)}, so the two count as one")

    def _warn_of_order(self, holder: Holder) -> None:
        rank = {flavor.name: at for at, flavor in enumerate(self.flavors.values())}
        for group in holder.groups:
            wanted = list(dict.fromkeys(self._name(self._kueues[name].selector) for name in group.flavors))
            if any(rank[one] > rank[next_one] for one, next_one in pairwise(wanted)):
                order = ", ".join(sorted(wanted, key=rank.__getitem__))
                where = next(iter(group.flavors.values()))
                holder.source.warn(where, f"all queues try flavors in one order, here {order}")

    def _warn_of_overlaps(self, kueues: ResourceFlavor) -> None:
        own = kueues.selector
        for earlier in self.flavors.values():
            if earlier.selector == own:
                return
            has_own_flavor = FrozenMap({**earlier.selector, **own}) in self.flavors
            if _agree(earlier.selector, own) and not has_own_flavor:
                what = f"a node that also has the labels of {quoted(earlier.name)} counts as that flavor alone"
                kueues.source.warn(kueues.source.spec.get("nodeLabels"), what)
                return

    def _warn_of_tolerations(self, kueues: ResourceFlavor) -> None:
        source = kueues.source
        if kueues.tolerations and any(map(is_device, kueues.offered)):
            source.warn(source.spec.get("tolerations"), "work that needs none of its devices gets no toleration")
        within = [each for each in self.flavors.values() if each.selector != kueues.selector]
        within = [each for each in within if kueues.includes(each.selector)]
        closed = [e.name for e in within if not all(self._reaches(kueues, r, e.selector) for r in kueues.offered)]
        if closed:
            what = f"its quota is not spent on the nodes of {', '.join(closed)}, where work would get more tolerations"
            source.warn(source.node, f"{what}; to allow that, give it those tolerations")
        bare = [each.name for each in within if kueues not in self._givers[each.selector]]
        if kueues.tolerations and kueues.offered and bare:
            what = f"its tolerations are not given on the nodes of {', '.join(bare)}, where other work would get them"
            source.warn(source.spec.get("tolerations"), f"{what}; to allow that, give those flavors its tolerations")


def _agree(first: _Labels, second: _Labels) -> bool:
    """Whether one node can have both sets of labels."""
    return all(second.get(key, value) == value for key, value in first.items())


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
