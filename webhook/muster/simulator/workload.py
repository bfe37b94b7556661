"""The workload file: nodes, and the jobs that arrive."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec

from muster.core.values.constraints import Node, Shape
from muster.core.values.resources import FrozenMap
from muster.dialects import yaml_nodes
from muster.dialects.marks import MAX_MEMBERS, parse_duration
from muster.dialects.yaml_nodes import YamlError, load_documents
from muster.kube import objects as k8s
from muster.kube.shapes import amounts, shape_of

MAX_NODES, MAX_PODS, LONGEST_RUN = 10_000, 1_000_000, 366 * 86400
_Count = Annotated[int, msgspec.Meta(ge=1)]


class _Strict(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    pass


class _Nodes(_Strict):
    resources: dict[str, str]
    count: _Count = 1
    labels: dict[str, str] = {}


class _Job(_Strict):
    name: str
    resources: dict[str, str]
    queue: str = ""
    namespace: str = "default"
    user: str = "someone"
    groups: tuple[str, ...] = ()
    priority: int = 0
    pods: Annotated[int, msgspec.Meta(ge=1, le=MAX_MEMBERS)] = 1
    gang: bool = True
    node_selector: dict[str, str] = {}
    at: str = "0"
    runs: str | None = None
    deleted: str | None = None
    count: _Count = 1
    every: str = "0"


class _File(_Strict):
    nodes: list[_Nodes]
    jobs: list[_Job]
    until: str | None = None


@dataclass(frozen=True, slots=True)
class Arrival:
    name: str
    job: _Job
    shape: Shape
    at: float
    runs: float | None
    deleted: float | None


@dataclass(frozen=True, slots=True)
class Workload:
    nodes: list[Node]
    arrivals: list[Arrival]
    until: float | None


def parse_workload(text: str) -> Workload:
    documents = load_documents(text)
    if len(documents) != 1:
        raise YamlError(documents[1].line if documents else 1, "a workload file is one document, with nodes and jobs")
    (top,) = documents
    try:
        file = msgspec.convert(top.plain(), _File, strict=False)
    except msgspec.ValidationError as error:
        raise YamlError(_line_of(top, str(error)), str(error)[:300]) from None
    if sum(each.count for each in file.nodes) > MAX_NODES or sum(j.count * j.pods for j in file.jobs) > MAX_PODS:
        raise YamlError(top.line, f"a workload can have at most {MAX_NODES} nodes and {MAX_PODS} pods")
    workload, where, seen = Workload([], [], None), "", set()
    try:
        for index, nodes in enumerate(file.nodes):
            where = f"`$.nodes[{index}]"
            room = amounts({"pods": 110, **_in_kubernetes_names(nodes.resources)})
            names = [f"node-{len(workload.nodes) + number}" for number in range(nodes.count)]
            workload.nodes.extend(Node(name, room, FrozenMap(nodes.labels)) for name in names)
        for index, job in enumerate(file.jobs):
            where = f"`$.jobs[{index}]"
            if (job.namespace, job.name) in seen:
                raise ValueError(f"the name {job.name[:80]!r} is taken by an earlier job")
            seen.add((job.namespace, job.name))
            workload.arrivals.extend(_arrivals(job))
        where = "`$.until"
        return Workload(workload.nodes, workload.arrivals, _seconds(file.until))
    except ValueError as error:
        raise YamlError(_line_of(top, where), str(error)) from None


def _arrivals(job: _Job) -> Iterator[Arrival]:
    container = k8s.Container(resources=k8s.Requirements(_in_kubernetes_names(job.resources)))
    shape = shape_of(k8s.PodSpec(containers=(container,), node_selector=job.node_selector), job.namespace, {})
    first, every, runs, deleted = map(_seconds, (job.at, job.every, job.runs, job.deleted))
    for number in range(job.count):
        name = f"{job.name}#{number + 1}" if job.count > 1 else job.name
        yield Arrival(name, job, shape, (first or 0) + number * (every or 0), runs, deleted)


def _in_kubernetes_names(resources: dict[str, str]) -> k8s.Quantities:
    return {"cpu" if name == "vcore" else name: amount for name, amount in resources.items()}


def _seconds(text: str | None) -> float | None:
    seconds = None if text is None else parse_duration(text.strip())
    if seconds and seconds > LONGEST_RUN:
        raise ValueError(f"{text} is longer than the limit of a year")
    return seconds


def _line_of(node: yaml_nodes.Node, message: str) -> int:
    """msgspec names the place of an error as in `$.jobs[2].pods`."""
    unknown = re.findall(r"unknown field `(.*?)`", message)
    for step in re.findall(r"\w+", message.partition("`$")[2]) + unknown:
        node = node.value[int(step)] if isinstance(node.value, list) and step.isdigit() else node.get(step)
    return node.key_line or node.line
