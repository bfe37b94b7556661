"""The tree of Cohorts and ClusterQueues, and how much each can use, in Kueue's own terms."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from muster import names
from muster.core.quota.placement import MAX_DEPTH
from muster.core.values.resources import parse_amount
from muster.dialects.imports.kueue.objects import Object, Objects
from muster.dialects.marks import STANDARD_RESOURCES, is_pod_resource, quoted
from muster.dialects.yaml_nodes import Node

_ON_NODES = ("nvidia.com/gpu", "amd.com/gpu", "google.com/tpu", *STANDARD_RESOURCES)
_MOST_COHORT_LEVELS = MAX_DEPTH - 4  # The others are root, a ClusterQueue, a namespace and a LocalQueue.
_PARENT_KEYS = {"ClusterQueue": ("cohortName", "cohort"), "Cohort": ("parentName", "parent")}


class FlavorResource(NamedTuple):
    flavor: str
    resource: str


class Quota(NamedTuple):
    nominal: int = 0
    borrowing: int | None = None
    lending: int | None = None


class Group(NamedTuple):
    resources: tuple[str, ...]
    flavors: dict[str, Node]  # In order of preference, with where each is named.


@dataclass(slots=True, eq=False)
class QuotaOwner:
    """A ClusterQueue or a Cohort."""

    source: Object
    groups: list[Group] = field(default_factory=list)
    quotas: dict[FlavorResource, Quota] = field(default_factory=dict)
    parent: "QuotaOwner | None" = None
    children: list["QuotaOwner"] = field(default_factory=list)
    nominal: dict[FlavorResource, int] = field(default_factory=dict)  # The quota of its whole subtree.
    shared: dict[FlavorResource, int] = field(default_factory=dict)  # `nominal`, less what queues below do not lend.

    @property
    def is_cohort(self) -> bool:
        return self.source.kind == "Cohort"

    def subtree(self) -> Iterator["QuotaOwner"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def add_up(self) -> None:
        self.nominal = {pair: quota.nominal for pair, quota in self.quotas.items()}
        self.shared = dict(self.nominal)
        for child in self.children:
            child.add_up()
            for pair, amount in child.nominal.items():
                self.nominal[pair] = self.nominal.get(pair, 0) + amount
                self.shared[pair] = self.shared.get(pair, 0) + child.shared[pair] - child.unlent(pair)

    def unlent(self, pair: FlavorResource) -> int:
        limit = self.quotas.get(pair, Quota()).lending
        return 0 if limit is None else max(0, self.shared[pair] - limit)

    def ceilings(self) -> dict[FlavorResource, int]:
        """Returns the most that its subtree can use while all other queues are idle."""
        return {pair: self._reach(pair) + amount - self.shared[pair] for pair, amount in self.nominal.items()}

    def _reach(self, pair: FlavorResource) -> int:
        if not self.parent:
            return self.shared[pair]
        reach, limit = self.unlent(pair) + self.parent._reach(pair), self.quotas.get(pair, Quota()).borrowing
        return reach if limit is None else min(reach, self.shared[pair] + limit)


def read_quota_tree(objects: Objects) -> list[QuotaOwner]:
    """Returns the Cohorts and ClusterQueues that have no parent, or nothing if the parents make a cycle."""
    cohorts = {each.name: _quota_owner(each) for each in objects.all("Cohort")}
    queues = [_quota_owner(each) for each in objects.all("ClusterQueue")]
    for owner in [*cohorts.values(), *queues]:
        source = owner.source
        named = [(node, source.reference(node, key)) for key, node in _parent_fields(source)]
        if len({name for _, name in named}) > 1:
            source.error(named[-1][0], f"{' and '.join(_PARENT_KEYS[source.kind])} differ; keep one")
        if named:  # A cohort exists as soon as it is named, even without an object.
            node, name = named[0]
            implied = QuotaOwner(Object(source.reader, "Cohort", name, Node(None, node.line)))
            owner.parent = cohorts.setdefault(name, implied)
            owner.parent.children.append(owner)
    if not all(map(_has_a_top, cohorts.values())):
        return []
    tops = [each for each in (*cohorts.values(), *queues) if not each.parent]
    for top in tops:
        top.add_up()
    return tops


def _parent_fields(source: Object) -> list[tuple[str, Node]]:
    return [(key, source.spec.get(key)) for key in _PARENT_KEYS[source.kind] if source.spec.get(key).value]


def _has_a_top(cohort: QuotaOwner) -> bool:
    above = cohort
    for _ in range(_MOST_COHORT_LEVELS):
        if not above.parent:
            return True
        above = above.parent
    problem = f"its parents make a cycle, or more than {_MOST_COHORT_LEVELS} levels"
    cohort.source.error(_parent_fields(cohort.source)[0][1], problem)
    return False


def _quota_owner(source: Object) -> QuotaOwner:
    owner, reader = QuotaOwner(source), source.reader
    for node in reader.items(source.spec.get("resourceGroups"), "resourceGroups"):
        source.expect(node, "a resource group", "coveredResources", "flavors")
        listed = node.get("coveredResources")
        group = Group(tuple(_resource(source, each) for each in reader.items(listed, "coveredResources")), {})
        if twice := next((name for each in owner.groups for name in each.resources if name in group.resources), ""):
            source.error(listed, f"{quoted(twice)} is in two resource groups")
        owner.groups.append(group)
        for flavor in reader.items(node.get("flavors"), "flavors"):
            _add_flavor(owner, group, source.expect(flavor, "a flavor", "name", "resources"))
        if not (group.resources and group.flavors):
            source.error(node, "a resource group needs coveredResources and flavors")
    return owner


def _add_flavor(owner: QuotaOwner, group: Group, node: Node) -> None:
    source = owner.source
    flavor = source.reference(node.get("name"), "the name of a flavor")
    if not flavor or flavor in group.flavors:
        source.error(node, f"flavor {quoted(flavor)} is listed twice" if flavor else "a flavor needs a name")
    group.flavors[flavor] = node
    listed = []
    for each in source.reader.items(node.get("resources"), "resources"):
        source.expect(each, "a quota", "name", "nominalQuota", "borrowingLimit", "lendingLimit")
        listed.append(resource := source.reader.text(each.get("name"), "the name of a resource"))
        nominal, borrowing, lending = (
            _amount(source, resource, each, key) for key in ("nominalQuota", "borrowingLimit", "lendingLimit")
        )
        if each.get("nominalQuota").value is None:
            source.error(each, f"{quoted(resource)} needs a nominalQuota")
        owner.quotas[FlavorResource(flavor, resource)] = Quota(nominal or 0, borrowing, lending)
    if sorted(listed) != sorted(group.resources):
        source.error(node, f"flavor {quoted(flavor)} must list each of the coveredResources once, and no other")


def _resource(source: Object, node: Node) -> str:
    name = source.reader.text(node, "an entry of coveredResources")
    if not names.is_label_key(name) or name == "vcore":  # The queue file would read that as cpu.
        source.error(node, f"{quoted(name)} cannot be the name of a resource")
    elif not is_pod_resource(name):
        advice = "for DRA devices, write deviceclass/NAME in its place"
        source.warn(node, f"no pod asks for {quoted(name)} by that name, so its quota limits nothing; {advice}")
    elif name not in _ON_NODES and not name.startswith(("hugepages-", "nvidia.com/mig-")):
        made_up = "a name from Kueue's deviceClassMappings or transformations limits nothing"
        source.warn(node, f"check that pods ask for {quoted(name)} by that name: {made_up}")
    return name


def _amount(source: Object, resource: str, quota: Node, key: str) -> int | None:
    if (node := quota.get(key)).value is None:
        return None
    try:
        return parse_amount(resource, source.reader.text(node, key))
    except ValueError as error:
        source.error(node, f"{key}: {error}")
        return None
