"""The workload file: nodes, and the jobs that arrive."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from muster.core.values.constraints import Node, Taint
from muster.core.values.resources import FrozenMap
from muster.dialects import durations, yaml_nodes
from muster.dialects.yaml_nodes import YamlError, load_documents
from muster.kube.shapes import amounts
from muster.simulator.jobs import Arrival, Count, JobSpec, SlurmJob, Strict, arrivals_of, in_kubernetes_names
from muster.simulator.sharing import with_shared_devices, with_shares
from muster.simulator.trace import read_trace

MAX_NODES, MAX_PODS = 10_000, 1_000_000


class _Taint(Strict):
    key: str
    value: str = ""
    effect: Literal["NoSchedule", "NoExecute"] = "NoSchedule"


class _Failure(Strict):
    at: str
    lasts: str | None = None
    count: Count | None = None


class _Nodes(Strict):
    resources: dict[str, str]
    count: Count = 1
    labels: dict[str, str] = {}
    taints: tuple[_Taint, ...] = ()
    shared: tuple[str, ...] = ()
    failures: tuple[_Failure, ...] = ()


class _File(Strict):
    nodes: list[_Nodes]
    jobs: list[JobSpec] | None = None
    trace: str = ""
    until: str | None = None
    start: str | None = None


class Failure(NamedTuple):
    nodes: list[Node]
    at: float
    lasts: float | None  # None if the nodes never come back.


@dataclass(frozen=True, slots=True)
class Workload:
    nodes: list[Node]
    arrivals: list[Arrival]
    until: float | None
    trace: Path | None = None
    notes: tuple[str, ...] = ()  # What the user should know of the trace, such as the jobs that were skipped.
    start: float | None = None  # The date of time 0.
    failures: tuple[Failure, ...] = ()


def parse_workload(text: str, folder: Path = Path()) -> Workload:
    """A trace is looked for in `folder`. Raises `YamlError` for the text, and `TraceError` for the trace."""
    top, file = _load(text)
    nodes: list[Node] = []
    arrivals: list[Arrival] = []
    failures: list[Failure] = []
    where, taken = "", set[tuple[str, str]]()
    shared = {name for like in file.nodes for name in like.shared}
    try:
        for index, like in enumerate(file.nodes):
            where = f"`$.nodes[{index}]"
            room = amounts({"pods": 110, **in_kubernetes_names(like.resources)})
            taints = tuple(Taint(each.key, each.value, each.effect) for each in like.taints)
            names = [f"node-{len(nodes) + number}" for number in range(like.count)]
            group = [
                with_shared_devices(Node(name, room, FrozenMap(like.labels), taints), like.shared) for name in names
            ]
            nodes += group
            for number, failure in enumerate(like.failures):
                where = f"`$.nodes[{index}].failures[{number}]"
                failures.append(_failure(failure, group))
        for index, job in enumerate(file.jobs or ()):
            where = f"`$.jobs[{index}]"
            own = _sharing(list(arrivals_of(job)), shared)
            keys = {(job.namespace, name) for name in (job.name, *(each.name for each in own))}
            if clash := keys & taken:
                raise ValueError(f"the name {min(clash)[1][:80]!r} is taken by an earlier job")
            taken |= keys
            arrivals += own
        where = "`$.until"
        until = None if file.until is None else durations.parse_time(file.until)
        where = "`$.start"
        start = None if file.start is None else durations.parse_moment(file.start)
    except ValueError as error:
        raise YamlError(_line_of(top, where), str(error)) from None
    if not file.trace:
        return Workload(nodes, arrivals, until, start=start, failures=tuple(failures))
    traced, notes = read_trace(folder / file.trace, {name for node in nodes for name in node.allocatable}, taken)
    try:
        traced = _sharing(traced, shared)
    except ValueError as error:
        raise YamlError(_line_of(top, "`$.trace"), str(error)) from None
    if start is None and isinstance(logged := traced[0].job, SlurmJob):
        start = logged.log_begins
    return Workload(nodes, arrivals + traced, until, folder / file.trace, tuple(notes), start, tuple(failures))


def _sharing(arrivals: list[Arrival], shared: set[str]) -> list[Arrival]:
    if not shared:
        return arrivals
    return [replace(each, shape=with_shares(each.shape, each.job.resources, shared)) for each in arrivals]


def _failure(written: _Failure, group: list[Node]) -> Failure:
    if written.count and written.count > len(group):
        raise ValueError(f"{written.count} nodes cannot fail in a group of {len(group)}")
    lasts = None if written.lasts is None else durations.parse_time(written.lasts)
    if lasts == 0:
        raise ValueError("a failure must last longer than 0s; leave `lasts` out for nodes that never come back")
    return Failure(group[: written.count], durations.parse_time(written.at), lasts)


def _load(text: str) -> tuple[yaml_nodes.Node, _File]:
    documents = load_documents(text)
    if len(documents) != 1:
        raise YamlError(documents[1].line if documents else 1, "a workload file is one document, with nodes and jobs")
    (top,) = documents
    try:
        file = msgspec.convert(top.plain(), _File, strict=False)
    except msgspec.ValidationError as error:
        raise YamlError(_line_of(top, str(error)), str(error)[:300]) from None
    _refuse_empty_amounts(top.get("nodes"))
    _refuse_empty_amounts(top.get("jobs"))
    if file.jobs is None and not file.trace:
        raise YamlError(top.line, "a workload needs `jobs`, a `trace` or both")
    if isinstance(top.value, dict) and "trace" in top.value and not (file.trace and file.trace.isprintable()):
        raise YamlError(top.get("trace").key_line, "`trace` must be the path of a file")
    if sum(each.count for each in file.nodes) > MAX_NODES or sum(j.count * j.pods for j in file.jobs or ()) > MAX_PODS:
        raise YamlError(top.line, f"a workload can have at most {MAX_NODES} nodes and {MAX_PODS} pods")
    return top, file


def _refuse_empty_amounts(items: yaml_nodes.Node) -> None:
    """Refuses a resource without an amount. `plain` would drop it, and a job that asks for nothing fits anywhere."""
    if not isinstance(items.value, list):
        return
    for item in items.value:
        if isinstance(resources := item.get("resources").value, dict):
            for name, amount in resources.items():
                if amount.value is None:
                    raise YamlError(amount.key_line, f"`{name[:80]}` has no amount; give one, or leave it out")


def _line_of(node: yaml_nodes.Node, message: str) -> int:
    """Returns the line of the place that an error's message names. msgspec writes that as `$.jobs[2].pods`."""
    unknown = re.findall(r"unknown field `(.*?)`", message)
    for step in re.findall(r"\w+", message.partition("`$")[2]) + unknown:
        node = node.value[int(step)] if isinstance(node.value, list) and step.isdigit() else node.get(step)
    return node.key_line or node.line
