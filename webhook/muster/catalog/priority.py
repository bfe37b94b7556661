"""The one place that works out a job's priority, for the webhook, the reconciler and `muster priority` alike."""

from contextlib import suppress
from typing import NamedTuple

from muster import names
from muster.catalog.directory import Directory
from muster.dialects import kueue, spark
from muster.dialects.marks import quoted
from muster.kube import objects as k8s

SYSTEM_PREFIX = "system-"  # Kubernetes keeps these PriorityClasses for itself.


class Priority(NamedTuple):
    value: int  # What orders the job in its queue.
    priority_class: k8s.PriorityClass  # What its pods get. It has no name if they get none.
    warnings: list[str]


def of_new_pod(directory: Directory, pod: k8s.Pod, queue: str, pod_group_class: str = "") -> Priority:
    """Returns the priority of a pod that is being created in the queue, or of the pods that a template will make.

    The pod's own class comes first, then the class that Kueue's label names, its PodGroup's, its queue's, and the
    cluster's default. A WorkloadPriorityClass gives the value, and leaves the class alone.
    """
    classes, warnings = directory.classes, label_warnings(directory, pod.metadata)
    workload_priority = directory.workload_priority(pod.metadata)
    chosen = classes.get(pod.spec.priority_class_name)
    # The API server fills in the cluster's default before muster sees a pod.
    if not pod.spec.priority_class_name or (chosen and chosen.global_default):
        by_label = kueue.priority_class(pod.metadata) if workload_priority is None else ""
        by_label = by_label if classes.get(by_label) else ""
        for name in filter(None, (by_label, pod_group_class, directory.default_class(queue))):
            if is_kept_from(directory, queue, name):
                warnings.append(f"PriorityClass {quoted(name)} is not used: it is for Kubernetes' own pods")
            elif found := classes.get(name):
                chosen = found
                break
            else:
                warnings.append(f"PriorityClass {quoted(name)}, the default for queue {queue}, does not exist")
        chosen = chosen or next((each for each in classes.all() if each.global_default), None)
    chosen = chosen or k8s.PriorityClass(value=pod.spec.priority)
    return Priority(chosen.value if workload_priority is None else workload_priority, chosen, warnings)


def of_existing_pod(pod: k8s.Pod) -> int:
    """Returns what `of_new_pod` gave the pod. Only Kueue's label can make that differ from the pod's spec."""
    meta = pod.metadata
    # An executor's stamps are unchecked while the webhook is down.
    if kueue.priority_class(meta) and names.ASSIGNED_QUEUE in meta.annotations and spark.role(meta) != spark.EXECUTOR:
        with suppress(ValueError):
            return int(meta.annotations.get(names.PRIORITY, ""))
    return pod.spec.priority


def is_kept_from(directory: Directory, queue: str, class_name: str) -> bool:
    """Whether the class is a system class that the queue does not name. No guarantee could preempt its pods."""
    return class_name.startswith(SYSTEM_PREFIX) and class_name != directory.default_class(queue)


def label_warnings(directory: Directory, meta: k8s.Metadata) -> list[str]:
    name = kueue.priority_class(meta)
    if not name or directory.workload_priority(meta) is not None or directory.classes.get(name):
        return []
    return [f"{kueue.PRIORITY_CLASS} has no effect: no WorkloadPriorityClass or PriorityClass is named {quoted(name)}"]
