"""Reads Kueue's ResourceFlavors, and refuses those whose nodes muster could not tell from another's."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from muster import names
from muster.core.values.constraints import Taint, Toleration
from muster.core.values.resources import FrozenMap
from muster.dialects.imports.kueue.objects import Object, Objects
from muster.dialects.imports.kueue.quotas import QuotaOwner
from muster.dialects.marks import quoted
from muster.dialects.queue_file.hardware import TOLERATION_KEYS, read_labels, read_toleration
from muster.dialects.yaml_nodes import Node


@dataclass(slots=True, eq=False)
class ResourceFlavor:
    source: Object
    selector: FrozenMap[str]
    tolerations: tuple[Toleration, ...]
    taints: frozenset[Taint]  # Its nodeTaints that work must tolerate by itself to get the flavor.
    is_missing: bool
    covered: set[str] = field(default_factory=set)  # The resources that any queue lists for it.
    offered: set[str] = field(default_factory=set)  # The resources of which any queue has more than zero in it.

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def tolerations_go_with(self) -> set[str]:
        """The resources whose quota decides who gets its tolerations. Work that needs none of its devices gets none."""
        return set(filter(is_device, self.offered)) or self.offered

    def includes(self, selector: FrozenMap[str]) -> bool:
        """Whether all nodes with those labels are its own."""
        return self.selector.items() <= selector.items()

    def lacks_tolerations_of(self, other: "ResourceFlavor", resources: Iterable[str]) -> bool:
        """Whether work with this flavor's quota of `resources` would wrongly get tolerations beside `other`'s work."""
        is_at_stake = not other.tolerations_go_with.isdisjoint(resources)
        return is_at_stake and not set(other.tolerations) <= set(self.tolerations)


def is_device(resource: str) -> bool:
    return "/" in resource


def read_resource_flavors(objects: Objects, owners: list[QuotaOwner]) -> dict[str, ResourceFlavor]:
    """Returns the flavors that a queue names: those for devices first, and then in the queues' order of preference."""
    flavors: dict[str, ResourceFlavor] = {}
    groups = [(owner, group) for owner in owners for group in owner.groups]
    for owner, group in sorted(groups, key=lambda each: not any(map(is_device, each[1].resources))):
        for name, node in group.flavors.items():
            if name not in flavors:
                flavors[name] = _read(objects, owner, name, node)
    for owner in owners:
        for (name, resource), quota in owner.quotas.items():
            flavors[name].covered.add(resource)
            if quota.nominal:
                flavors[name].offered.add(resource)
    for unused in (each for each in objects.all("ResourceFlavor") if each.name not in flavors):
        unused.warn(unused.node, "no queue has quota in it, so it is left out")
    return flavors


def check_nodes_are_known(flavor: ResourceFlavor, flavors: Iterable[ResourceFlavor]) -> None:
    """Reports a flavor whose labels do not single out its nodes. Work would reach nodes that Kueue keeps it off."""
    source = flavor.source
    rivals = [each for each in flavors if each is not flavor and each.covered & flavor.offered]
    if flavor.is_missing:
        if rivals:
            problem = f"it is not in the file, so its nodes cannot be told from those of {quoted(rivals[0].name)}"
            source.error(source.node, f"{problem}; add the output of `kubectl get resourceflavors -o yaml`")
        else:
            source.warn(source.node, f"{quoted(flavor.name)} is not in the file, so it stands for any node")
        return
    label = names.label_value(flavor.name)
    remedy = f"run `kubectl label node NODE flavor={label}` for its nodes, and add `flavor: {label}` to its nodeLabels"
    if twin := next((each for each in rivals if _needs_own_labels(flavor, each)), None):
        problem = f"only tolerations or taints tell it from {quoted(twin.name)}, so each would get the other's nodes"
        source.error(source.node, f"{problem}; {remedy}")
    elif flavor.taints and not flavor.selector and not all(map(is_device, flavor.offered)):
        problem = "it has nodeTaints but no nodeLabels, so its quota would be spent on nodes without those taints"
        source.error(source.spec.get("nodeTaints"), f"{problem}; {remedy}")
    elif flavor.taints:
        taints = ", ".join(sorted(quoted(f"{each.key}={each.value}:{each.effect}") for each in flavor.taints))
        source.warn(source.spec.get("nodeTaints"), f"nodeTaints is left out; check that its nodes have {taints}")


def _needs_own_labels(flavor: ResourceFlavor, other: ResourceFlavor) -> bool:
    """Whether `flavor` has the labels of `other`, and a toleration or taint that `other`'s work must not share."""
    if other.selector != flavor.selector:
        return False
    has_own_taints = bool(flavor.taints - other.taints) and bool(flavor.offered & other.offered)
    return has_own_taints or other.lacks_tolerations_of(flavor, other.offered)


def _read(objects: Objects, owner: QuotaOwner, name: str, where: Node) -> ResourceFlavor:
    found = objects.named("ResourceFlavor", name)
    source = found or Object(owner.source.reader, "ResourceFlavor", name, Node(None, where.line))
    source.expect(source.spec, "spec", "nodeLabels", "nodeTaints", "tolerations", "topologyName")
    tolerations = _tolerations(source)
    taints = (each for each in _taints(source) if not any(own.tolerates(each) for own in tolerations))
    labels = read_labels(source.reader, source.spec, "nodeLabels", source.error)
    return ResourceFlavor(source, labels, tolerations, frozenset(taints), is_missing=not found)


def _taints(source: Object) -> Iterable[Taint]:
    for node in source.reader.items(source.spec.get("nodeTaints"), "nodeTaints"):
        source.expect(node, "a taint", "key", "value", "effect", "timeAdded")
        taint = Taint(*(source.reader.text(node.get(key), key) for key in ("key", "value", "effect")))
        if taint.effect != "PreferNoSchedule":
            yield taint


def _tolerations(source: Object) -> tuple[Toleration, ...]:
    kept = []
    for node in source.reader.items(source.spec.get("tolerations"), "tolerations"):
        source.expect(node, "a toleration", *TOLERATION_KEYS, "tolerationSeconds")
        if (seconds := node.get("tolerationSeconds")).value is not None:
            source.warn(seconds, "tolerationSeconds is left out, so the taint is tolerated for good")
        kept.append(read_toleration(source.reader, Node({key: node.get(key) for key in TOLERATION_KEYS}, node.line)))
    return tuple(kept)
