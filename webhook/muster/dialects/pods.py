"""Reads a pod in whichever dialect it uses. The webhook and the reconciler both call this, so that they agree."""

from dataclasses import replace

import msgspec

from muster import names
from muster.core.quota.acceptance import Accepted
from muster.core.quota.placement import QUEUE_PATH
from muster.core.values.causes import Cause
from muster.core.values.model import GangSpec
from muster.dialects import kueue, native, pod_groups, spark, workload_gangs, yunikorn
from muster.dialects.marks import Invalid, Marks
from muster.dialects.workloads.stamp import job_stamp
from muster.kube.objects import Metadata, Pod

_DECLARATIONS = (native.read, yunikorn.read, kueue.read, pod_groups.read, workload_gangs.read)


def requested_queue(meta: Metadata) -> str:
    """Returns the queue that the object names. The admission policies in manifests/base list these keys too."""
    return (
        meta.marker(names.QUEUE)
        or meta.marker("yunikorn.apache.org/queue")
        or meta.labels.get("queue")
        or meta.annotations.get("scheduling.volcano.sh/queue-name")
        or meta.marker("volcano.sh/queue-name")
        or kueue.queue(meta)
        or meta.labels.get("kai.scheduler/queue", "")
    ).strip()


def read_declared(meta: Metadata) -> Marks | None:
    return next(filter(None, (read(meta) for read in _DECLARATIONS)), None)


def assigned_gang(meta: Metadata) -> str:
    return meta.annotations.get(names.ASSIGNED_GANG) or meta.labels.get(names.GANG, "")


def read_marks(meta: Metadata) -> Marks:
    stamp = None if spark.role(meta) else job_stamp(meta)
    if stamp and (stamp.gang or stamp.cleans_up):  # The job declares the gang, whatever its templates say.
        marks = Marks(stamp.gang, stamp.group)
    elif spark.role(meta):
        marks = _spark_marks(meta, native.read(meta) or yunikorn.read(meta))
    else:
        marks = read_declared(meta) or _undeclared(meta)
    options = native.with_options(marks.spec or GangSpec(()), meta)
    gang, group = names.label_value(marks.gang), names.label_value(marks.group)
    return replace(marks, gang=gang, group=group, spec=options if marks.spec else None)


def _undeclared(meta: Metadata) -> Marks:
    by_id = yunikorn.read_undeclared(meta)
    # The webhook labels a pod with its app id. That label must not turn it into a member that waits for a gang.
    if by_id and meta.labels.get(names.GANG) == names.label_value(by_id.gang):
        return replace(by_id, group=by_id.group or meta.labels.get(names.TASK_GROUP, ""))
    return native.read_undeclared(meta) or by_id or Marks()


def _spark_marks(meta: Metadata, declared: Marks | None) -> Marks:
    """Returns a Spark pod's marks. Only task groups declare its gang, since operators' PodGroups have size 1."""
    if spark.role(meta) == spark.DRIVER and meta.marker(names.GANG_SIZE):
        raise Invalid(f"{names.GANG_SIZE} waits for pods that a gated Spark driver never makes; remove it")
    if declared and declared.spec:
        groups = [group.name for group in declared.spec.groups]
        group = declared.group or spark.group_of(meta, groups) or spark.role(meta)
        return replace(declared, group=group, spec=replace(declared.spec, elastic=True))
    gang = meta.marker(names.GANG) or yunikorn.application(meta)
    return Marks(gang, meta.marker(names.TASK_GROUP) or yunikorn.group(meta) or spark.role(meta), optional=True)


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
    """Returns the time that the webhook stamped, if it is within a second of the coarser creationTimestamp."""
    try:
        stamped = float(meta.annotations.get(names.SUBMITTED) or 0)
    except ValueError:
        return meta.created
    return stamped if abs(stamped - meta.created) < 1 else meta.created


def stored_cause(pod: Pod) -> Cause:
    """Returns the cause in the pod's annotation. Its code is empty if the annotation is missing or unreadable."""
    try:
        return msgspec.json.decode(pod.metadata.annotations.get(names.CAUSE, ""), type=Cause)
    except (msgspec.DecodeError, RecursionError):  # A user can create a pod with any text there.
        return Cause("")


def stored_message(pod: Pod) -> str:
    """Returns the pod's PodScheduled message, or "" while that is still the API server's default for a gated pod."""
    message = pod.status.condition("PodScheduled").message
    return "" if message.startswith("Scheduling is blocked") else message
