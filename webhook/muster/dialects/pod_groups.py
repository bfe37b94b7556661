"""PodGroups: the objects in which Volcano, coscheduling, KAI and Kubernetes itself keep the size of a gang."""

from dataclasses import replace
from typing import NamedTuple

from muster import names
from muster.core.values.bounds import MAX_RESOURCES
from muster.core.values.model import GangSpec, TaskGroup
from muster.core.values.resources import Resources
from muster.dialects import native
from muster.dialects.marks import MAX_MEMBERS, MEMBERS, Invalid, Marks, parse_size
from muster.dialects.task_groups import MAX_GROUPS
from muster.kube.objects import Metadata, PodGroup, Quantities
from muster.kube.shapes import amounts

VOLCANO = "scheduling.volcano.sh/v1beta1/podgroups"
_OWN_VERSIONS = ("v1", "v1beta1", "v1alpha3", "v1alpha2")  # Of Kubernetes' own PodGroup, which it has from 1.36.


class _Kind(NamedTuple):
    resources: tuple[str, ...]  # In each version that may be served.
    label: str = ""  # The label, or else the annotations, by which a pod names its PodGroup.
    annotations: tuple[str, ...] = ()
    task_marker: str = ""  # The marker by which a pod names its task group.

    def name_in(self, pod: Metadata) -> str:
        return pod.labels.get(self.label) or next(filter(None, map(pod.annotations.get, self.annotations)), "")


_KINDS = (
    _Kind(
        (VOLCANO,),
        annotations=("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
        task_marker="volcano.sh/task-spec",
    ),
    _Kind(("scheduling.x-k8s.io/v1alpha1/podgroups",), label="scheduling.x-k8s.io/pod-group"),
    _Kind(("scheduling.run.ai/v2alpha2/podgroups",), annotations=("pod-group-name",)),  # KAI's.
    _Kind(tuple(f"scheduling.k8s.io/{each}/podgroups" for each in _OWN_VERSIONS), annotations=(names.POD_GROUP,)),
)
POD_GROUP_RESOURCES = tuple(resource for kind in _KINDS for resource in kind.resources)


def read(meta: Metadata) -> Marks | None:
    for kind in _KINDS:
        if name := kind.name_in(meta):
            if names.POD_GROUP in kind.annotations and _is_in_a_gang_of_its_job(meta, name):
                return None
            return Marks(name, meta.marker(kind.task_marker), pod_group=(kind.resources[0], name))
    return None


def _is_in_a_gang_of_its_job(meta: Metadata, pod_group: str) -> bool:
    """With the gate WorkloadWithJob, Kubernetes makes a PodGroup for a Job. It must not replace the user's gang."""
    if meta.controller.kind != "Job":
        return False
    if names.JOB_GANG in meta.annotations or names.WORKLOAD_GANG in meta.annotations:
        return True
    return bool(meta.marker(names.TASK_GROUP)) and meta.marker(names.GANG) not in ("", names.label_value(pod_group))


def pod_groups_named(meta: Metadata) -> list[tuple[str, str]]:
    """Returns the resource and name of the pod's PodGroup, in each version that may be served."""
    for kind in _KINDS:
        if name := kind.name_in(meta):
            return [(resource, name) for resource in kind.resources]
    return []


def from_pod_group(marks: Marks, pod_group: PodGroup, meta: Metadata) -> Marks:
    """Returns the pod's marks, completed with the gang that its PodGroup declares."""
    given = pod_group.spec
    size = given.min_member
    if given.scheduling_policy is not None:  # Kubernetes' own PodGroup.
        size = (given.scheduling_policy.get("gang") or {}).get("minCount", 0)
        if any(each.resource_claim_template_name for each in given.resource_claims or ()):
            raise Invalid(
                "muster cannot share its PodGroup's ResourceClaimTemplate; have the pods name a ResourceClaim"
            )
        if not (size or given.topology or given.is_disrupted_whole):  # With the policy `basic`, pods go one by one.
            return Marks()
    # With LeaderReady, a LeaderWorkerSet's PodGroup asks for the leader alone, and for the room of all.
    if whole := meta.annotations.get("leaderworkerset.sigs.k8s.io/size"):
        size = max(size, parse_size("its LeaderWorkerSet's size", whole))
    if size > MAX_MEMBERS:
        raise Invalid(f"its PodGroup asks for more than the {MAX_MEMBERS} members that a gang can have")
    by_task = {name: count for name, count in given.min_task_member.items() if count > 0}
    # Volcano fills in every task's replicas, and ignores them where minMember is below their sum.
    if 0 < len(by_task) <= MAX_GROUPS and sum(by_task.values()) == size:
        spec = GangSpec(tuple(TaskGroup(names.label_value(task), count) for task, count in by_task.items()))
    else:
        marks, spec = replace(marks, group=MEMBERS), native.like_pods(max(size, 1))
    resources = _requests(given.min_resources or {})
    spec = replace(spec, resources=resources, topology=given.topology, indivisible=given.is_disrupted_whole)
    return replace(marks, spec=native.with_options(spec, meta))


def _requests(min_resources: Quantities) -> Resources:
    """Returns the requests in minResources. Volcano writes limits and counts there too, as in a ResourceQuota."""
    named = {name.removeprefix("requests."): amount for name, amount in min_resources.items()}
    if len(named) > 2 * MAX_RESOURCES or not all(map(names.is_label_key, named)):
        raise Invalid(f"its PodGroup's minResources must name resources, and at most {2 * MAX_RESOURCES}")
    try:
        return amounts({n: a for n, a in named.items() if n != "pods" and not n.startswith(("limits.", "count/"))})
    except ValueError as error:
        raise Invalid(f"its PodGroup's minResources: {error}") from None
