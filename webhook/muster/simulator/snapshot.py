"""A cluster as the core sees it: names, sizes and constraints. No image, command, variable or annotation is in it."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import msgspec

from muster.core.door import Core
from muster.core.quota.placement import QUEUE_PATH
from muster.core.values.constraints import Labels, Node, Selector, Shape
from muster.core.values.facts import BudgetSeen, Fact, NamespaceSeen, WorkloadScaled
from muster.core.values.model import DisruptionBudget, GangSpec, Job, Key, Membership, Namespace, Placeholder, Pod
from muster.core.values.records import GangRecord
from muster.core.values.resources import LARGEST, FrozenMap, decode_frozen
from muster.core.values.timing import HistoryRecord
from muster.dialects.marks import LONGEST_TIMEOUT, MAX_MEMBERS, quoted

MAX_BYTES = 512 * 2**20


class BadSnapshot(ValueError):
    pass


class Snapshot(msgspec.Struct):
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

    def facts(self) -> Iterator[Fact]:
        yield from itertools.starmap(NamespaceSeen, self.namespaces.items())
        for namespace, budgets in self.budgets.items():
            yield from (BudgetSeen(namespace, name, budget) for name, budget in budgets.items())
        yield from itertools.starmap(WorkloadScaled, (self.workloads or {}).items())
        for objects in (self.nodes, self.jobs, self.pods, self.placeholders):
            yield from objects

    def restore(self, cluster: Core) -> None:
        for fact in self.facts():
            cluster.observe(fact)
        cluster.recover(dict(self.records), (), self.time, self.history)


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
    """What its types allow and no cluster does."""
    work: list[Pod | Job] = [*snapshot.pods, *snapshot.jobs]
    members = [each.member for each in work if each.member]
    specs = {member.spec for member in members if member.spec}
    shapes = {each.shape for each in snapshot.pods} | {each.shape for each in snapshot.placeholders}
    shapes |= {group.shape for spec in specs for group in spec.groups if group.shape}
    shapes |= {shape for member in members for shape in member.coming}
    records = [record for _, record in snapshot.records]
    if len({each.uid for each in work}) < len(work):
        yield "two pods or Jobs have the same uid"
    if not all(shape.request and all(0 < n <= LARGEST for n in shape.charge.values()) for shape in shapes):
        yield "a request is empty, or has an amount that is zero, negative or too large"
    if any(min(each.max_skew, each.min_domains) < 1 for shape in shapes for each in shape.spread):
        yield "a spread has a max_skew or min_domains below 1"
    if not all(0 <= amount <= LARGEST for node in snapshot.nodes for amount in node.allocatable.values()):
        yield "a node has an amount that is negative or too large"
    for queue in {member.owner.queue for member in members} | {record.queue for record in records}:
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
    if not all(0 <= each < 2**37 for each in (snapshot.time, *(each.created for each in work))):
        yield "a time is out of range"


def take_snapshot(cluster: Core) -> Snapshot:
    now = cluster.contents()
    members = [pod.member for pod in now.pods] + [job.member for job in now.jobs]
    specs = {member.spec for member in members if member and member.spec}
    shapes = {pod.shape for pod in now.pods} | {group.shape for spec in specs for group in spec.groups if group.shape}
    used = {spec.topology for spec in specs} | {record.topology for _, record in now.records}
    used |= {*now.hardware_labels, *(key for spec in specs for key in spec.preferred)}
    used |= {key for shape in shapes for key in _label_keys(shape)}
    used |= {each.key for budgets in now.budgets.values() for b in budgets.values() for each in b.selector}

    def kept(labels: Labels) -> FrozenMap[str]:
        """Labels can hold anything, so only those that a constraint looks at stay."""
        return FrozenMap({key: value for key, value in labels.items() if key in used})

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
        {each.workload: now.workloads.get(each.workload, 0) for each in members if each and each.workload},
    )


def _label_keys(shape: Shape) -> Iterator[str]:
    terms = (*shape.affinity, *shape.anti_affinity, *(spread.term for spread in shape.spread))
    selectors: list[Selector] = [term.labels for term in shape.nodes.terms]
    selectors += [term.selector + (term.namespace_selector or ()) for term in terms]
    yield from (term.topology_key for term in terms)
    yield from (volume.stock.key for volume in shape.volumes if volume.stock)
    yield from (requirement.key for selector in selectors for requirement in selector)
