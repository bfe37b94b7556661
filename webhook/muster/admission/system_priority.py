"""Keeps Kubernetes' own PriorityClasses from tenants."""

from contextlib import suppress

from msgspec.structs import replace

from muster import names
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.admission.workload_objects import Workload, submitter_of
from muster.catalog import priority
from muster.core.quota.placement import Unplaced
from muster.dialects.marks import quoted
from muster.kube import objects as k8s


async def refuse_system_priority(context: Context, request: Request) -> Verdict:
    """The API server calls this only for a system PriorityClass whose submitter lacks rights in every namespace."""
    pod = request.read(k8s.Pod) if request.kind.kind == "Pod" else request.read(Workload).pod
    meta, name = replace(pod.metadata, namespace=request.namespace), pod.spec.priority_class_name
    queue = meta.annotations.get(names.ASSIGNED_QUEUE, "") if request.kind.kind == "Pod" else ""
    with suppress(Unplaced):
        queue = queue or context.place(meta, submitter_of(meta)).queue
    if queue and not priority.is_kept_from(context.directory, queue, name):
        return Verdict()
    return Verdict(
        f"PriorityClass {quoted(name)} is for Kubernetes' own pods, and no guarantee could take its room back; "
        "choose another class, or have the queue's priority.class name this one"
    )
