"""muster's own labels and annotations."""

from dataclasses import replace
from functools import lru_cache

from muster import names
from muster.core.values.constraints import Shape
from muster.core.values.model import GangSpec, TaskGroup
from muster.dialects import spark
from muster.dialects.durations import parse_duration
from muster.dialects.marks import LONGEST_TIMEOUT, MAX_LEVELS, MEMBERS, Invalid, Marks, parse_size, quoted
from muster.dialects.task_groups import parse_task_groups
from muster.dialects.workloads.stamp import apart_from_jobs
from muster.kube.objects import Metadata

KUEUE_REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
KUEUE_PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"


def read(meta: Metadata) -> Marks | None:
    size, groups = meta.marker(names.GANG_SIZE), meta.annotations.get(names.TASK_GROUPS)
    if not size and groups is None:
        return None
    if size and groups is not None:
        raise Invalid(f"set either {names.GANG_SIZE} or {names.TASK_GROUPS}, not both")
    gang = meta.marker(names.GANG) or spark.application(meta)
    if not gang:
        raise Invalid(f"{names.GANG_SIZE if size else names.TASK_GROUPS} needs the label {names.GANG} to name the gang")
    if groups is None:
        return Marks(gang, MEMBERS, like_pods(parse_size(names.GANG_SIZE, size)))
    spec = GangSpec(parse_task_groups(names.TASK_GROUPS, groups, meta.namespace))
    declared = [group.name for group in spec.groups]
    group = names.label_value(meta.marker(names.TASK_GROUP)) or spark.group_of(meta, declared)
    if not group and len(declared) == 1:
        group = declared[0]
    if group not in declared:
        problem = f"is {quoted(group)}" if group else "is missing"
        raise Invalid(f"the label {names.TASK_GROUP} {problem}; {names.TASK_GROUPS} declares {', '.join(declared)}")
    return Marks(gang, group, spec)


def read_undeclared(meta: Metadata) -> Marks | None:
    """Returns the marks of a member whose gang is declared by another pod, or by its Job."""
    if (job_gang := meta.annotations.get(names.JOB_GANG)) and meta.controller.kind == "Job":
        return Marks(gang_of_job(job_gang, meta.controller.uid), MEMBERS)
    gang, group = meta.marker(names.GANG), meta.marker(names.TASK_GROUP)
    if not gang or spark.role(meta):
        return None
    if not group:
        raise Invalid(
            f"gang {quoted(gang)} has no size: add the annotation {names.GANG_SIZE} or {names.TASK_GROUPS}, "
            f"or join a declared gang with the label {names.TASK_GROUP}"
        )
    return Marks(gang, group)


def gang_of_job(label: str, uid: str) -> str:
    return apart_from_jobs(f"{label[:54].rstrip('-_.')}-{uid[:8]}")


def like_pods(size: int) -> GangSpec:
    return GangSpec((TaskGroup(MEMBERS, size),))


def with_options(spec: GangSpec, meta: Metadata) -> GangSpec:
    """Returns the spec with the object's timeout, topology and flavors, which apply to a gang in any dialect."""
    if text := meta.annotations.get(names.TIMEOUT):
        try:
            spec = replace(spec, timeout=parse_duration(text))
        except Invalid as error:
            raise Invalid(f"{names.TIMEOUT}: {error}") from None
        if not 1 <= spec.timeout <= LONGEST_TIMEOUT:
            raise Invalid(f"{names.TIMEOUT} must be between 1s and {LONGEST_TIMEOUT // 3600}h, not {quoted(text)}")
    for marker in (names.TOPOLOGY, KUEUE_REQUIRED_TOPOLOGY):
        if key := meta.annotations.get(marker):
            if not names.is_label_key(key):
                raise Invalid(f"{marker} must be the key of a node label, not {quoted(key)}")
            spec = replace(spec, topology=key)
            break
    for marker in (names.TOPOLOGY_PREFERRED, KUEUE_PREFERRED_TOPOLOGY):
        if levels := _listed(meta.annotations.get(marker, "")):
            if len(levels) > MAX_LEVELS or not all(map(names.is_label_key, levels)):
                raise Invalid(f"{marker} must list up to {MAX_LEVELS} keys of node labels, narrowest first")
            spec = replace(spec, preferred=levels)
            break
    if named := flavors(meta):
        groups = (replace(g, shape=g.shape and with_flavors(g.shape, g.shape.flavors or named)) for g in spec.groups)
        spec = replace(spec, groups=tuple(groups), flavors=named)
    return spec


def flavors(meta: Metadata) -> tuple[str, ...]:
    return _listed(meta.marker(names.FLAVOR))


@lru_cache(maxsize=4096)
def with_flavors(shape: Shape, named: tuple[str, ...]) -> Shape:
    return replace(shape, flavors=named)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(","))))) if text else ()
