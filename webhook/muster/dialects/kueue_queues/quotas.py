"""The tree of Cohorts and ClusterQueues, and how much each can use, in Kueue's own terms."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from muster import names
from muster.core.quota.placement import MAX_DEPTH
from muster.core.values.resources import parse_amount
from muster.dialects.kueue_queues.objects import Object, Objects
from muster.dialects.marks import quoted
from muster.dialects.yaml_nodes import Node

_STANDARD = ("cpu", "memory", "pods", "ephemeral-storage")
_ON_NODES = ("nvidia.com/gpu", "amd.com/gpu", "google.com/tpu", *_STANDARD)
_MOST_COHORT_LEVELS = MAX_DEPTH - 4  # The others are root, a ClusterQueue, a namespace and a LocalQueue.
_PARENT_KEYS = {"ClusterQueue": ("cohortName", "cohort"), "Cohort": ("parentName", "parent")}


class Pair(NamedTuple):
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
class Holder:
    """A ClusterQueue or a Cohort."""

    source: Object
    groups: list[Group] = field(default_factory=list)
    quotas: dict[Pair, Quota] = field(default_factory=dict)
    parent: "Holder | None" = None
    children: list["Holder"] = field(default_factory=list)
    nominal: dict[Pair, int] = field(default_factory=dict)  # With all that is below it.
    shared: dict[Pair, int] = field(default_factory=dict)  # The part of that which no queue below keeps to itself.

    @property
    def is_cohort(self) -> bool:
        return self.source.kind == "Cohort"

    def subtree(self) -> Iterator["Holder"]:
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

    def unlent(self, pair: Pair) -> int:
        limit = self.quotas.get(pair, Quota()).lending
        return 0 if limit is None else max(0, self.shared[pair] - limit)

    def ceilings(self) -> dict[Pair, int]:
        """The most that its subtree can use, when all other queues are idle."""
        return {pair: self._reach(pair) + amount - self.shared[pair] for pair, amount in self.nominal.items()}

    def _reach(self, pair: Pair) -> int:
        if not self.parent:
            return self.shared[pair]
        reach, limit = self.unlent(pair) + self.parent._reach(pair), self.quotas.get(pair, Quota()).borrowing
        return reach if limit is None else min(reach, self.shared[pair] + limit)


def read_holders(objects: Objects) -> list[Holder]:
    """Returns those that have no parent."""
    cohorts = {each.name: _holder(each) for each in objects.all("Cohort")}
    queues = [_holder(each) for each in objects.all("ClusterQueue")]
    for holder in [*cohorts.values(), *queues]:
        source = holder.source
        named = [(node, source.reference(node, key)) for key, node in _parent_fields(source)]
        if len({name for _, name in named}) > 1:
            source.error(named[-1][0], f"{' and '.join(_PARENT_KEYS[source.kind])} differ; keep one")
        for node, name in named[:1]:  # A cohort needs no object.
            implied = Holder(Object(source.reader, "Cohort", name, Node(None, node.line)))
            holder.parent = cohorts.setdefault(name, implied)
            holder.parent.children.append(holder)
    if not all(map(_has_a_top, cohorts.values())):
        return []
    tops = [each for each in (*cohorts.values(), *queues) if not each.parent]
    for top in tops:
        top.add_up()
    return tops


def _parent_fields(source: Object) -> list[tuple[str, Node]]:
    return [(key, source.spec.get(key)) for key in _PARENT_KEYS[source.kind] if source.spec.get(key).value]


def _has_a_top(cohort: Holder) -> bool:
    above = cohort
    for _ in range(_MOST_COHORT_LEVELS):
        if not above.parent:
            return True
        above = above.parent
    problem = f"its parents make a cycle, or more than {_MOST_COHORT_LEVELS} levels"
    cohort.source.error(_parent_fields(cohort.source)[0][1], problem)
    return False


def _holder(source: Object) -> Holder:
    holder, reader = Holder(source), source.reader
    for node in reader.items(source.spec.get("resourceGroups"), "resourceGroups"):
        source.expect(node, "a resource group", "coveredResources", "flavors")
        listed = node.get("coveredResources")
        group = Group(tuple(_resource(source, each) for each in reader.items(listed, "coveredResources")), {})
        if twice := next((name for each in holder.groups for name in each.resources if name in group.resources), ""):
            source.error(listed, f"{quoted(twice)} is in two resource groups")
        holder.groups.append(group)
        for flavor in reader.items(node.get("flavors"), "flavors"):
            _add_flavor(holder, group, source.expect(flavor, "a flavor", "name", "resources"))
        if not (group.resources and group.flavors):
            source.error(node, "a resource group needs coveredResources and flavors")
    return holder


def _add_flavor(holder: Holder, group: Group, node: Node) -> None:
    source = holder.source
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
        holder.quotas[Pair(flavor, resource)] = Quota(nominal or 0, borrowing, lending)
    if sorted(listed) != sorted(group.resources):
        source.error(node, f"flavor {quoted(flavor)} must list each of the coveredResources once, and no other")


def _resource(source: Object, node: Node) -> str:
    name = source.reader.text(node, "an entry of coveredResources")
    if not names.is_label_key(name) or name == "vcore":  # The queue file would read that as cpu.
        source.error(node, f"{quoted(name)} cannot be the name of a resource")
    elif not (name in _STANDARD or "/" in name or name.startswith("hugepages-")):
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
