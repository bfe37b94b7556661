"""A cluster as the core sees it: names, sizes and constraints. No image, command, variable or annotation is in it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import msgspec

from muster.core.cluster import Cluster
from muster.core.constraints import Labels, Node, Selector, Shape
from muster.core.model import DisruptionBudget, Job, Key, Membership, Namespace, Placeholder, Pod
from muster.core.records import GangRecord
from muster.core.recovery import recover
from muster.core.report import record_of
from muster.core.resources import FrozenMap

MAX_BYTES = 512 * 2**20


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

    def restore(self, cluster: Cluster) -> None:
        for name, namespace in self.namespaces.items():
            cluster.set_namespace(name, namespace)
        for node in self.nodes:
            cluster.set_node(node.name, node)
        cluster.budgets = self.budgets
        for job in self.jobs:
            cluster.set_job(job.uid, job)
        for pod in self.pods:
            cluster.put_pod(pod)
        for placeholder in self.placeholders:
            cluster.put_placeholder(placeholder)
        recover(cluster, dict(self.records), (), self.time)


def is_snapshot(text: str) -> bool:
    return "".join(text[:100].split()).startswith('{"snapshot":')


def parse_snapshot(text: str) -> Snapshot:
    def frozen(_: type, value: Any) -> FrozenMap[Any]:
        return FrozenMap(value)

    return msgspec.json.decode(text, type=Snapshot, dec_hook=frozen)


def take_snapshot(cluster: Cluster) -> Snapshot:
    gangs = [gang for gang in cluster.gangs.values() if gang.owner and (gang.pods or gang.job)]
    pods = [pod for gang in gangs for pod in gang.pods.values()]
    claims = [(name, c) for name, c in cluster.ledger.claims.items() if c.owner is None and c.node]
    pods += [
        Pod(name, c.namespace, "", c.shape, FrozenMap(c.labels), node=c.node, daemon=c.daemon) for name, c in claims
    ]
    shapes = {pod.shape for pod in pods} | {g.shape for gang in gangs for g in gang.spec.groups if g.shape}
    used = {gang.spec.topology for gang in gangs} | {key for shape in shapes for key in _label_keys(shape)}
    used |= {each.key for budgets in cluster.budgets.values() for b in budgets.values() for each in b.selector}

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
        cluster.now,
        [replace(room.node, labels=kept(room.node.labels)) for room in cluster.ledger.rooms.values() if room.node],
        {name: replace(each, labels=kept(each.labels)) for name, each in cluster.ledger.namespaces.items()},
        cluster.budgets,
        [replace(job, member=bare(job.member)) for job in cluster.jobs.values()],
        [replace(pod, labels=kept(pod.labels), member=bare(pod.member)) for pod in pods],
        [holder for gang in gangs for holder in gang.holders.values()],
        [(gang.key, record_of(gang)) for gang in gangs if not gang.lone],
    )


def _label_keys(shape: Shape) -> Iterator[str]:
    terms = (*shape.affinity, *shape.anti_affinity, *(spread.term for spread in shape.spread))
    selectors: list[Selector] = [term.labels for term in shape.nodes.terms]
    selectors += [term.selector + (term.namespace_selector or ()) for term in terms]
    yield from (term.topology_key for term in terms)
    yield from (requirement.key for selector in selectors for requirement in selector)
