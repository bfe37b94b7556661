"""A job as a workload file or a trace describes it, and the arrivals that it stands for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import msgspec

from muster import names
from muster.core.values.constraints import Shape
from muster.core.values.model import GangSpec
from muster.core.values.resources import FrozenMap, parse_amount
from muster.dialects import native
from muster.dialects.durations import parse_time
from muster.dialects.marks import MAX_MEMBERS
from muster.kube import objects as k8s
from muster.kube.shapes import shape_of
from muster.text import counted

Count = Annotated[int, msgspec.Meta(ge=1)]
ANYONE = "someone"


class Strict(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    pass


class JobSpec(Strict):
    name: str
    resources: dict[str, str]
    queue: str = ""
    namespace: str = "default"
    user: str = ANYONE
    groups: tuple[str, ...] = ()
    priority: int = 0
    pods: Annotated[int, msgspec.Meta(ge=1, le=MAX_MEMBERS)] = 1
    gang: bool = True
    node_selector: dict[str, str] = {}
    at: str = "0"
    runs: str | None = None
    deleted: str | None = None
    count: Count = 1
    every: str = "0"
    limit: str | None = None
    notice: str | None = None
    service: bool = False
    opportunistic: bool = False
    flavor: str = ""
    topology: str = ""
    topology_preferred: str = ""

    def marks(self) -> k8s.Metadata:
        topology = {names.TOPOLOGY: self.topology, names.TOPOLOGY_PREFERRED: self.topology_preferred}
        return k8s.Metadata(annotations={names.FLAVOR: self.flavor, **topology})


class SlurmJob(JobSpec):
    """A job from Slurm's records. Its account, partition and types of GPU count if the queue file has such names."""

    log_begins: float = 0  # The date from which `at` counts.
    account: str = ""
    partition: str = ""
    gpu_types: tuple[str, ...] = ()


Rows = Iterator[tuple[int, JobSpec]]  # The jobs of a trace, each with the number of its line.


class BadLine(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Tallies:
    """Counts the jobs of a trace that each remark is about."""

    def __init__(self) -> None:
        self._lines: dict[str, list[int]] = {}

    def add(self, remark: str, line: int) -> None:
        """The remark has {} in the place of the number of jobs."""
        self._lines.setdefault(remark, []).append(line)

    def lines(self) -> list[str]:
        return [
            f"{remark.format(counted(len(lines), 'job'))}, first on line {min(lines)}"
            for remark, lines in self._lines.items()
        ]


@dataclass(frozen=True, slots=True)
class Arrival:
    name: str
    job: JobSpec
    shape: Shape
    at: float
    runs: float | None
    deleted: float | None
    limit: float | None = None
    traced: bool = False  # From a log, which knows nothing of the queue file.
    notice: float | None = None


def arrivals_of(job: JobSpec, *, traced: bool = False) -> Iterator[Arrival]:
    shape = _shape(FrozenMap(job.resources), FrozenMap(job.node_selector), job.namespace)
    if named := native.flavors(job.marks()):
        shape = native.with_flavors(shape, named)
    if job.topology or job.topology_preferred:
        native.with_options(GangSpec(()), job.marks())  # This raises if they are invalid.
    first, every, runs, deleted, limit = (_time(job, key) for key in ("at", "every", "runs", "deleted", "limit"))
    if limit == 0:
        raise ValueError("a limit must be longer than 0s; leave it out for none")
    if (notice := _time(job, "notice")) == 0:
        raise ValueError("a notice must be longer than 0s; leave it out for none")
    for number in range(job.count):
        name = f"{job.name}#{number + 1}" if job.count > 1 else job.name
        yield Arrival(name, job, shape, (first or 0) + number * (every or 0), runs, deleted, limit, traced, notice)


def in_kubernetes_names(resources: Mapping[str, str]) -> k8s.Quantities:
    return {"cpu" if name == "vcore" else name: amount for name, amount in resources.items()}


@lru_cache(maxsize=4096)
def _shape(resources: FrozenMap[str], selector: FrozenMap[str], namespace: str) -> Shape:
    for name, amount in resources.items():
        try:
            parse_amount(name, amount)
        except ValueError as error:
            raise ValueError(f"{error}, in `{name[:80]}`") from None
    container = k8s.Container(resources=k8s.Requirements(in_kubernetes_names(resources)))
    return shape_of(k8s.PodSpec(containers=(container,), node_selector=selector), namespace, {})


def _time(job: JobSpec, key: str) -> float | None:
    text = getattr(job, key)
    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise ValueError(f"{error}, in `{key}`") from None
