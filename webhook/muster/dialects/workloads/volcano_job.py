"""Volcano's Job. Its controller keeps a PodGroup up to date, and that declares the gang."""

from muster.dialects.workloads.layout import Json, Layout, Status, count, pod_set
from muster.kube import objects as k8s


def of_job(_: k8s.Metadata, spec: Json) -> Layout:
    tasks = enumerate(spec["tasks"])
    sets = tuple(pod_set(task.get("name", ""), f"/spec/tasks/{n}", task, task.get("replicas")) for n, task in tasks)
    return Layout(sets, count(spec.get("minAvailable")) or None, queue=str(spec.get("queue") or ""))


def sets_of(pod: k8s.Metadata) -> tuple[str, ...]:
    return (pod.marker("volcano.sh/task-spec"),)


def has_ended(status: Status) -> bool:
    return isinstance(status.state, dict) and status.state.get("phase") in ("Completed", "Failed", "Terminated")
