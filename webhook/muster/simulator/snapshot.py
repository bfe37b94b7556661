"""A cluster as the core sees it: names, sizes and constraints. No image, command, variable or annotation is in it."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

import msgspec

from muster.core.door import Core
from muster.core.quota.placement import QUEUE_PATH
from muster.core.values.constraints import Labels, Node, Selector, Shape
from muster.core.values.model import DisruptionBudget, GangSpec, Job, Key, Membership, Namespace, Placeholder, Pod
from muster.core.values.queues import Tree
from muster.core.values.records import GangRecord, QueueRecord
from muster.core.values.resources import LARGEST, FrozenMap, Resources, decode_frozen
from muster.core.values.timing import HistoryRecord
from muster.dialects.marks import LONGEST_TIMEOUT, MAX_MEMBERS, quoted
from muster.simulator.store import Store

MAX_BYTES = 512 * 2**20
_LATEST = 2**37  # In seconds: thousands of years.


class BadSnapshot(ValueError):
    pass


class Snapshot(msgspec.Struct):
    """The fields with defaults are missing from the snapshots of earlier releases."""

    snapshot: Literal[1]
    time: float
    nodes: list[Node]
    namespaces: dict[str, Namespace]
    budgets: dict[str, dict[str, DisruptionBudget]]
    jobs: list[Job]
    pods: list[Pod]
    placeholders: list[Placeholder]
    records: list[tuple[Key, GangRecord]]
    history: HistoryRecord | None = None
    workloads: dict[str, int] | None = None
    queues: list[QueueRecord] = []  # With their reservations and past usage.
    resource_quotas: dict[str, dict[str, Resources]] = {}  # What each has left, by namespace and name.
    hashed_labels: dict[str, dict[str, str]] = {}  # By node: the labels that nothing looked at, as digests.

    def restore(self, store: Store) -> None:
        """Puts the cluster into an empty store, from which a core can start as a reconciler does."""
        for node in self.nodes:
            store.set_node(node.name, self._as_seen_by(store.tree, node))
        store.namespaces = dict(self.namespaces)
        store.budgets = {Key(ns, name): each for ns, found in self.budgets.items() for name, each in found.items()}
        store.workloads = dict(self.workloads or {})
        store.records = dict(self.records)
        store.queue_records = {record.path: record for record in self.queues}
        store.history = self.history or HistoryRecord()
        for job in self.jobs:
            store.set_job(job)
        for placeholder in self.placeholders:
            store.put_placeholder(placeholder)
        for pod in self.pods:
            store.put_pod(pod)
        # ResourceQuotas come last, since what they have left already accounts for the pods.
        store.quotas = {Key(ns, name): left for ns, of in self.resource_quotas.items() for name, left in of.items()}

    def _as_seen_by(self, tree: Tree, node: Node) -> Node:
        """Returns the node with those of its hashed labels that the tree's flavors, bookings and levels look at.

        A value that no selector names stays a digest, which is enough to tell one rack or zone from another.
        """
        hashed = self.hashed_labels.get(node.name, {})
        selectors = [*(each.selector for each in tree.flavors), *(each.selector for each in tree.bookings)]
        named = {label: None for selector in selectors for label in selector.items()}
        keys = (*tree.topology, *(key for key, _ in named))
        found = {key: hashed[_digest(key)] for key in keys if _digest(key) in hashed}
        found |= {key: value for key, value in named if found.get(key) == _digest(f"{key}={value}")}
        return replace(node, labels=FrozenMap(found | node.labels))


def is_snapshot(text: str) -> bool:
    return "".join(text[:100].split()).startswith('{"snapshot":')


def parse_snapshot(text: str) -> Snapshot:
    try:
        snapshot = msgspec.json.decode(text, type=Snapshot, dec_hook=decode_frozen)
    except RecursionError:
        raise BadSnapshot("it is nested too deeply to be a snapshot") from None
    if problem := next(_problems(snapshot), ""):
        raise BadSnapshot(f"muster did not write this snapshot as it is: {problem}")
    return snapshot


def _problems(snapshot: Snapshot) -> Iterator[str]:
    """Yields what is wrong with values that the types allow, but that no cluster can have."""
    work: list[Pod | Job] = [*snapshot.pods, *snapshot.jobs]
    members = [each.member for each in work if each.member]
    specs = {member.spec for member in members if member.spec}
    shapes = _shapes_of(snapshot.pods, snapshot.placeholders, members)
    records = [record for _, record in snapshot.records]
    paths = {record.path for record in snapshot.queues}
    if len({each.uid for each in work}) < len(work):
        yield "two pods or Jobs have the same uid"
    if not all(shape.request and all(0 < n <= LARGEST for n in shape.charge.values()) for shape in shapes):
        yield "a request is empty, or has an amount that is zero, negative or too large"
    if any(each.size < 0 or (each.size and not each.stock) for shape in shapes for each in shape.volumes):
        yield "a volume has a size that is negative, or that no stock backs"
    if any(min(each.max_skew, each.min_domains) < 1 for shape in shapes for each in shape.spread):
        yield "a spread has a max_skew or min_domains below 1"
    if not all(0 <= amount <= LARGEST for node in snapshot.nodes for amount in node.allocatable.values()):
        yield "a node has an amount that is negative or too large"
    for queue in {member.owner.queue for member in members} | {each.queue for each in records} | paths:
        if not QUEUE_PATH.fullmatch(queue):
            yield f"{quoted(queue)} is not the path of a queue"
    gangs: list[GangSpec | GangRecord] = [*specs, *records]
    for sized in gangs:
        sizes = [group.minimum for group in sized.groups]
        if min(sizes, default=0) < 0 or sum(sizes) > MAX_MEMBERS + 1 or not 1 <= sized.timeout <= LONGEST_TIMEOUT:
            yield "a gang's size or timeout is out of range"
    for member in (job.member for job in snapshot.jobs if job.member):
        if not (member.gang and member.spec and len(member.spec.groups) == 1 and member.spec.groups[0].shape):
            yield "a Job's gang lacks its name or its one group"
    if not all(0 <= each < _LATEST for each in (snapshot.time, *(each.created for each in work))):
        yield "a time is out of range"
    runs = snapshot.history.runs.values() if snapshot.history else ()
    if not all(times and all(0 <= seconds < _LATEST for seconds in times) for times in runs):
        yield "the history has a run time that is missing or out of range"
    for past in (each for record in snapshot.queues for each in record.past):
        if not (0 <= past.at < _LATEST and all(0 <= n <= LARGEST for n in (past.average | past.using).values())):
            yield "a queue's past usage is out of range"
    for queue_record in snapshot.queues:
        yield from _problems_with_dates(queue_record)


def _problems_with_dates(record: QueueRecord) -> Iterator[str]:
    for each in record.budgets:
        amounts = (each.spent, each.using, each.budget.hours)
        if not (0 <= each.at < _LATEST and all(0 <= amount <= LARGEST for amount in amounts)):
            yield "a queue's budget is out of range"
    for booking in record.bookings:
        counts = (booking.count, booking.wanted or 0)
        if not (0 <= booking.start < booking.end < _LATEST and all(0 <= count <= LARGEST for count in counts)):
            yield "a booking's time or number of nodes is out of range"


def take_snapshot(cluster: Core) -> Snapshot:
    """Returns a snapshot. Labels can contain secrets, so only those that a constraint uses stay readable."""
    now = cluster.contents()
    members = [member for member in (*(pod.member for pod in now.pods), *(job.member for job in now.jobs)) if member]
    specs = {member.spec for member in members if member.spec}
    used = {spec.topology for spec in specs} | {record.topology for _, record in now.records}
    groups = [group for spec in specs for group in spec.groups]
    used |= {group.topology for group in groups}
    workloads = {each.workload for each in members} | {group.workload for group in groups}
    used |= {*now.hardware_labels, *(key for spec in specs for key in spec.preferred)}
    used |= {key for shape in _shapes_of(now.pods, now.placeholders, members) for key in _label_keys(shape)}
    used |= {each.key for budgets in now.budgets.values() for b in budgets.values() for each in b.selector}

    def kept(labels: Labels) -> FrozenMap[str]:
        return FrozenMap({key: value for key, value in labels.items() if key in used})

    def hashed(labels: Labels) -> dict[str, str]:
        return {_digest(key): _digest(f"{key}={value}") for key, value in labels.items() if key not in used}

    def bare(member: Membership | None) -> Membership | None:
        if not (member and member.spec):
            return member
        groups = tuple(replace(group, labels=kept(group.labels)) for group in member.spec.groups)
        return replace(member, spec=replace(member.spec, groups=groups))

    return Snapshot(
        1,
        now.time,
        [replace(node, labels=kept(node.labels)) for node in now.nodes],
        {name: replace(each, labels=kept(each.labels)) for name, each in now.namespaces.items()},
        now.budgets,
        [replace(job, member=bare(job.member)) for job in now.jobs],
        [replace(pod, labels=kept(pod.labels), member=bare(pod.member)) for pod in now.pods],
        now.placeholders,
        now.records,
        now.history,
        {name: now.workloads.get(name, 0) for name in sorted(workloads) if name},
        list(now.queues),
        {ns: {name: FrozenMap(left) for name, left in of.items()} for ns, of in now.resource_quotas.items()},
        {node.name: hashed(node.labels) for node in now.nodes},
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _shapes_of(pods: Iterable[Pod], placeholders: Iterable[Placeholder], members: list[Membership]) -> set[Shape]:
    """Returns the shapes of all pods and placeholders, and of the members that are still to be made."""
    specs = {member.spec for member in members if member.spec}
    shapes = {pod.shape for pod in pods} | {placeholder.shape for placeholder in placeholders}
    shapes |= {group.shape for spec in specs for group in spec.groups if group.shape}
    return shapes | {shape for member in members for shape in member.coming}


def _label_keys(shape: Shape) -> Iterator[str]:
    terms = (*shape.affinity, *shape.anti_affinity, *(spread.term for spread in shape.spread))
    selectors: list[Selector] = [term.labels for any_of in (shape.nodes.terms, *shape.nodes.also) for term in any_of]
    selectors += [term.selector + (term.namespace_selector or ()) for term in terms]
    yield from (term.topology_key for term in terms)
    yield from (volume.stock.key for volume in shape.volumes if volume.stock)
    yield from (volume.tie for volume in shape.volumes if volume.tie)
    yield from (requirement.key for selector in selectors for requirement in selector)
