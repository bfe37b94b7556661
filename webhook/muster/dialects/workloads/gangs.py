"""The gangs of an operator's object: which one a pod is in, and what each needs. Each pod set is a task group."""

from dataclasses import replace
from typing import NamedTuple

from muster import names
from muster.core.values.bounds import gang_excess
from muster.core.values.constraints import kinds_of
from muster.core.values.model import DEFAULT_TIMEOUT, GangSpec, TaskGroup
from muster.core.values.resources import FrozenMap, add, tally
from muster.dialects import native
from muster.dialects.marks import MAX_MEMBERS, MEMBERS, Invalid, parse_size
from muster.dialects.templates import Defaults, predicted_shape
from muster.dialects.workloads import spark_application
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.kinds import SPARK_APPLICATION
from muster.dialects.workloads.layout import CLEAN_UP, Copy, Layout, PodSet
from muster.kube.objects import Metadata

_KUEUE_SETS_TOGETHER = "kueue.x-k8s.io/podset-group-name"


class Place(NamedTuple):
    """A pod's place in its job."""

    copy: Copy
    group: str
    pod_set: PodSet | None  # None for a set that the job no longer has.

    @property
    def stage(self) -> int:
        return self.pod_set.stage if self.pod_set else 0


class Followed(NamedTuple):
    """A job, and the object that makes its pods if that is another, such as a RayJob's RayCluster."""

    job: JobObject
    part: JobObject | None = None

    @property
    def layout(self) -> Layout | None:
        """The part's pods, since it may be edited or scaled apart from the job, and the job's own helpers."""
        own = self.job.layout
        if not self.part:
            return None if self.job.kind.has_a_gang_for_each_part else own
        if not (own and self.part.layout):
            return self.part.layout
        helpers = tuple(each for each in own.sets if each.is_helper)
        return self.part.layout._replace(sets=self.part.layout.sets + helpers)

    @property
    def has_ended(self) -> bool:
        """Whether it will run no more pods. A RayJob's cluster can outlive the job."""
        return (self.part or self.job).has_ended

    @property
    def wants_pods(self) -> bool:
        is_deleted = any(each and each.metadata.deletion_timestamp for each in self)
        is_expired = names.EXPIRED in self.job.metadata.annotations
        return not (self.has_ended or self.job.is_suspended or is_deleted or is_expired)

    def cleans_up(self, pod: Metadata) -> bool:
        return CLEAN_UP in self.job.kind.sets_of(pod)

    def place_of(self, pod: Metadata) -> Place | None:
        if not (layout := self.layout):
            return None
        copy, candidates = self.job.kind.copy_of(pod, layout), list(map(names.label_value, self.job.kind.sets_of(pod)))
        found = next(filter(None, map(copy.layout.named, candidates)), None)
        return Place(copy, found.name if found else candidates[-1], found) if found or candidates[-1] else None


def stages_of(layout: Layout) -> list[int]:
    return sorted({each.stage for each in layout.sets})


def minimums(job: JobObject, layout: Layout, stage: int) -> list[tuple[PodSet, int]]:
    """Returns each set of the stage, with how many of its pods must start together."""
    sets = [each for each in layout.sets if each.stage == stage]
    text = job.metadata.marker(names.GANG_SIZE)
    size = parse_size(names.GANG_SIZE, text) if text else layout.minimum
    if size is None:
        return [(each, each.size if each.minimum is None else min(each.minimum, each.size)) for each in sets]
    left, found = size - sum(each.size for each in sets if each.is_leader and not each.is_helper), []
    for each in sets:
        minimum = each.size if each.is_leader else max(min(each.size, left), 0)
        left -= 0 if each.is_leader else minimum
        found.append((each, minimum))
    return found


def workload_name(namespace: str, gang: str, group: str) -> str:
    return f"{namespace}/{gang}/{group}"


def gang_spec(job: JobObject, layout: Layout, stage: int, gang: str, defaults: Defaults) -> GangSpec:
    """Returns the gang of one stage. Raises `ValueError` if it is too large, or a marker or a request is malformed."""
    sets = minimums(job, layout, stage)
    if (members := sum(minimum for _, minimum in sets)) > MAX_MEMBERS:
        raise Invalid(f"it needs {members} pods at once, and a gang can have at most {MAX_MEMBERS} members")
    spec = GangSpec(
        tuple(_task_group(each, minimum, gang, defaults) for each, minimum in sets), topology=layout.topology
    )
    if excess := gang_excess(kinds_of(group.shape for group in spec.groups if group.shape)):
        raise Invalid(f"the gang is too intricate to plan: {excess}")
    for each, _ in sorted(sets, key=lambda pair: pair[1]):  # The largest set has the last word.
        options = native.with_options(GangSpec(()), each.template.metadata)
        timeout = spec.timeout if options.timeout == DEFAULT_TIMEOUT else options.timeout
        spec = replace(spec, timeout=timeout, preferred=options.preferred or spec.preferred)
    if _share_one_domain([each for each, _ in sets if not each.is_helper]):
        spec = replace(
            spec, topology=spec.groups[0].topology, groups=tuple(replace(g, topology="") for g in spec.groups)
        )
    return native.with_options(spec, job.metadata)


def _task_group(pods: PodSet, minimum: int, gang: str, defaults: Defaults) -> TaskGroup:
    meta = pods.template.metadata
    labels = {names.GANG: gang, names.TASK_GROUP: pods.name, **meta.labels}
    shape = predicted_shape(pods.template.spec, labels, defaults)
    return TaskGroup(
        pods.name,
        minimum,
        native.with_flavors(shape, native.flavors(meta)),
        FrozenMap(labels),
        pods.topology or native.with_options(GangSpec(()), meta).topology,
        workload_name(defaults.namespace, gang, pods.name),
        minimum if pods.made_at_once is None else min(pods.made_at_once, minimum),
    )


def _share_one_domain(sets: list[PodSet]) -> bool:
    """Whether every template has muster's topology, or Kueue's with one podset-group-name. Each is then for all."""
    for keys in ((names.TOPOLOGY,), (native.KUEUE_REQUIRED_TOPOLOGY, _KUEUE_SETS_TOGETHER)):
        values = {tuple(map(each.template.metadata.annotations.get, keys)) for each in sets}
        if len(values) == 1 and all(values.pop()) and not any(each.topology for each in sets):
            return True
    return False


def as_one_group(spec: GangSpec, layout: Layout, gang: str, namespace: str) -> GangSpec:
    """Returns the gang as an earlier release stamped it on templates: one task group of all pods but the helpers."""
    helpers = {each.name for each in layout.sets if each.is_helper}
    groups, request = [group for group in spec.groups if group.name not in helpers], tally()
    for group in groups:
        add(request, group.shape.request if group.shape else {}, group.minimum)
    size = max(int(request.pop("pods", 0)), 1)
    members = TaskGroup(MEMBERS, size, workload=workload_name(namespace, gang, MEMBERS))
    topology = spec.topology or next((group.topology for group in groups if group.topology), "")
    return replace(spec, groups=(members,), resources=FrozenMap(request), topology=topology)


def adjusted(declared: GangSpec, job: JobObject, defaults: Defaults) -> GangSpec:
    """Returns a gang that a pod declares, with what the markers and the spec of its job add."""
    if job.kind is SPARK_APPLICATION and job.layout and not declared.estimated:
        declared = spark_application.with_real_sizes(declared, job.layout, defaults)
    if job.kind.pods_declare_the_gang and (text := job.metadata.marker(names.GANG_SIZE)):
        left, groups = parse_size(names.GANG_SIZE, text), []
        for group in declared.groups:
            groups.append(replace(group, minimum=min(group.minimum, left)))
            left -= groups[-1].minimum
        declared = replace(declared, groups=tuple(groups))
    return native.with_options(declared, job.metadata)
