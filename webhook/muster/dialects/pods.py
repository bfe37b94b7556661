"""Reads a pod in whichever dialect it uses. The webhook and the reconciler both come here, so they agree."""

from dataclasses import replace

import msgspec

from muster import names
from muster.core.quota.acceptance import Accepted
from muster.core.quota.placement import QUEUE_PATH
from muster.core.values.bounds import MAX_RESOURCES
from muster.core.values.model import GangSpec, TaskGroup
from muster.core.values.resources import Resources
from muster.dialects import coscheduling, kai, kueue, native, spark, upstream, volcano, workload_gangs, yunikorn
from muster.dialects.marks import MAX_MEMBERS, MEMBERS, Invalid, Marks, parse_size
from muster.dialects.task_groups import MAX_GROUPS
from muster.kube.objects import Metadata, PodGroup, Quantities
from muster.kube.shapes import amounts

POD_GROUP_RESOURCES = (
    volcano.POD_GROUPS,
    coscheduling.POD_GROUPS,
    kai.POD_GROUPS,
    upstream.POD_GROUPS,
    upstream.ALPHA_POD_GROUPS,
)
_QUEUES = (native.queue, yunikorn.queue, volcano.queue, kueue.queue, kai.queue)
_BY_POD_GROUP = (volcano.read, coscheduling.read, kai.read, upstream.read)
_DECLARATIONS = (native.read, yunikorn.read, kueue.read, *_BY_POD_GROUP, workload_gangs.read)


def requested_queue(meta: Metadata) -> str:
    return next(filter(None, (read(meta) for read in _QUEUES)), "").strip()


def read_declared(meta: Metadata) -> Marks | None:
    return next(filter(None, (read(meta) for read in _DECLARATIONS)), None)


def pod_groups_named(meta: Metadata) -> list[tuple[str, str]]:
    """The resource and name of its PodGroup, in each version that may be served."""
    marks = next(filter(None, (read(meta) for read in _BY_POD_GROUP)), None)
    if not (marks and marks.pod_group):
        return []
    resource, name = marks.pod_group
    return [marks.pod_group, *[(upstream.ALPHA_POD_GROUPS, name)] * (resource == upstream.POD_GROUPS)]


def assigned_gang(meta: Metadata) -> str:
    return meta.annotations.get(names.ASSIGNED_GANG) or meta.labels.get(names.GANG, "")


def read_marks(meta: Metadata) -> Marks:
    if spark.role(meta):
        marks = _spark_marks(meta, native.read(meta) or yunikorn.read(meta))
    else:
        marks = read_declared(meta) or _undeclared(meta)
    options = native.with_options(marks.spec or GangSpec(()), meta)
    gang, group = names.label_value(marks.gang), names.label_value(marks.group)
    return replace(marks, gang=gang, group=group, spec=marks.spec and options)


def _undeclared(meta: Metadata) -> Marks:
    by_id = yunikorn.read_undeclared(meta)
    # The webhook labels a pod with its app id. That label must not turn it into a member that waits for a gang.
    if by_id and meta.labels.get(names.GANG) == names.label_value(by_id.gang):
        return replace(by_id, group=by_id.group or meta.labels.get(names.TASK_GROUP, ""))
    return native.read_undeclared(meta) or by_id or Marks()


def _spark_marks(meta: Metadata, declared: Marks | None) -> Marks:
    """Operators' PodGroups give Spark a size of 1, so only task groups count as a declaration."""
    if spark.role(meta) == spark.DRIVER and meta.marker(names.GANG_SIZE):
        raise Invalid(f"{names.GANG_SIZE} waits for pods that a gated Spark driver never makes; remove it")
    if declared and declared.spec:
        groups = [group.name for group in declared.spec.groups]
        group = declared.group or spark.group_of(meta, groups) or spark.role(meta)
        return replace(declared, group=group, spec=replace(declared.spec, elastic=True))
    gang = meta.marker(names.GANG) or yunikorn.application(meta)
    return Marks(gang, meta.marker(names.TASK_GROUP) or yunikorn.group(meta) or spark.role(meta), optional=True)


def from_pod_group(marks: Marks, pod_group: PodGroup, meta: Metadata) -> Marks:
    given = pod_group.spec
    size = given.min_member if given.scheduling_policy is None else upstream.min_count(given)
    if given.scheduling_policy is not None and not size:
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
    spec = replace(spec, resources=_requests(given.min_resources or {}), topology=upstream.topology(given))
    return replace(marks, spec=native.with_options(spec, meta))


def _requests(total: Quantities) -> Resources:
    """Volcano writes them as a ResourceQuota would, with limits and counts among them."""
    named = {name.removeprefix("requests."): amount for name, amount in total.items()}
    if len(named) > 2 * MAX_RESOURCES or not all(map(names.is_label_key, named)):
        raise Invalid(f"its PodGroup's minResources must name resources, and at most {2 * MAX_RESOURCES}")
    try:
        return amounts({n: a for n, a in named.items() if n != "pods" and not n.startswith(("limits.", "count/"))})
    except ValueError as error:
        raise Invalid(f"its PodGroup's minResources: {error}") from None


def stamps(user: str, groups: tuple[str, ...]) -> dict[str, str]:
    return {names.USER: user, names.GROUPS: msgspec.json.encode(groups).decode()}


def stamped_groups(meta: Metadata) -> tuple[str, ...]:
    try:
        return msgspec.json.decode(meta.annotations.get(names.GROUPS, "[]"), type=tuple[str, ...])
    except (msgspec.DecodeError, RecursionError):
        return ()


def accepted_earlier(template: Metadata) -> Accepted | None:
    """Returns what the webhook stamped on a pod template when it accepted the workload."""
    queue = template.annotations.get(names.ACCEPTED_QUEUE, "")
    return Accepted(queue) if QUEUE_PATH.fullmatch(queue) else None


def submitted(meta: Metadata) -> float:
    """The webhook's finer time, if the API server's own bears it out."""
    try:
        stamped = float(meta.annotations.get(names.SUBMITTED) or 0)
    except ValueError:
        return meta.created
    return stamped if abs(stamped - meta.created) < 1 else meta.created
