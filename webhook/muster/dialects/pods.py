"""Reads a pod in whichever dialect it uses. The webhook and the reconciler both come here, so they agree."""

from dataclasses import replace

import msgspec

from muster import names
from muster.core.values.model import GangSpec, TaskGroup
from muster.dialects import coscheduling, kueue, native, spark, volcano, yunikorn
from muster.dialects.marks import MAX_MEMBERS, MEMBERS, Invalid, Marks
from muster.kube.objects import Metadata, PodGroup

POD_GROUP_RESOURCES = (volcano.POD_GROUPS, coscheduling.POD_GROUPS)


def requested_queue(meta: Metadata) -> str:
    return (native.queue(meta) or yunikorn.queue(meta) or volcano.queue(meta) or kueue.queue(meta)).strip()


def read_declared(meta: Metadata) -> Marks | None:
    return native.read(meta) or yunikorn.read(meta) or kueue.read(meta) or volcano.read(meta) or coscheduling.read(meta)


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
    size, by_task = pod_group.spec.min_member, {n: c for n, c in pod_group.spec.min_task_member.items() if c > 0}
    if max(size, sum(by_task.values())) > MAX_MEMBERS:
        raise Invalid(f"its PodGroup asks for more than the {MAX_MEMBERS} members that a gang can have")
    if by_task and sum(by_task.values()) >= size:
        spec = GangSpec(tuple(TaskGroup(names.label_value(task), count) for task, count in by_task.items()))
        return replace(marks, spec=native.with_options(spec, meta))
    return replace(marks, group=MEMBERS, spec=native.with_options(native.like_pods(max(size, 1)), meta))


def stamps(user: str, groups: tuple[str, ...]) -> dict[str, str]:
    return {names.USER: user, names.GROUPS: msgspec.json.encode(groups).decode()}


def stamped_groups(meta: Metadata) -> tuple[str, ...]:
    try:
        return msgspec.json.decode(meta.annotations.get(names.GROUPS, "[]"), type=tuple[str, ...])
    except msgspec.DecodeError:
        return ()


def submitted(meta: Metadata) -> float:
    """The webhook's finer time, if the API server's own bears it out."""
    try:
        stamped = float(meta.annotations.get(names.SUBMITTED) or 0)
    except ValueError:
        return meta.created
    return stamped if abs(stamped - meta.created) < 1 else meta.created
