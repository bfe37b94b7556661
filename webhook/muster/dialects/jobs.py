"""Jobs: as gangs, and as victims."""

import re

from muster import names
from muster.core.values.model import GangSpec, TaskGroup
from muster.core.values.resources import FrozenMap
from muster.dialects import native
from muster.dialects.marks import MAX_MEMBERS, MEMBERS, Invalid, quoted
from muster.dialects.templates import Defaults, predicted_shape
from muster.kube import objects as k8s

_AIRFLOWS_LABELS = ("airflow_version", "airflow_kpo_in_cluster", "kubernetes_pod_operator")
IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


def survives_eviction(spec: k8s.JobSpec) -> bool:
    """An evicted pod goes uncounted, but a FailJob rule still sees it, and its exit code. The first match decides."""
    for rule in spec.pod_failure_policy.rules if spec.pod_failure_policy else ():
        if rule.action == "FailJob":
            return False
        if any(each.type == "DisruptionTarget" and each.status != "False" for each in rule.on_pod_conditions):
            break
    return True


def can_ignore_disruption(spec: k8s.JobSpec) -> bool:
    """Whether the API server would take that rule, and the user has none of their own."""
    return spec.template.spec.restart_policy == "Never" and spec.pod_failure_policy is None


def is_finished(job: k8s.Job) -> bool:
    endings = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
    return any(job.status.condition(name).status == "True" for name in endings)


def is_run_elsewhere(job: k8s.Job) -> bool:
    return job.spec.managed_by not in ("", "kubernetes.io/job-controller")


def has_a_manager(job: k8s.Job) -> bool:
    """JobSet's controller and the MPI operator resume any Job of theirs that they find suspended."""
    return job.metadata.controller.kind not in ("", "CronJob")


def waits_as_pods(job: k8s.Job) -> bool:
    """Whether it must not be suspended while it queues."""
    places = job.metadata, job.spec.template.metadata
    chosen = next(filter(None, (meta.annotations.get(names.WAIT_AS) for meta in places)), "")
    if chosen not in ("", "pods", "suspended"):
        raise Invalid(f"{names.WAIT_AS} must be pods or suspended, not {quoted(chosen)}")
    is_airflows = any(key in meta.labels for meta in places for key in _AIRFLOWS_LABELS)
    return chosen == "pods" if chosen else is_airflows or has_a_manager(job)


def size(job: k8s.Job) -> int:
    """How many pods it runs at once, of the work that is left."""
    spec, runs = job.spec, re.findall(r"(\d{1,10})(?:-(\d{1,10}))?", job.status.failed_indexes, re.ASCII)
    failed = sum(max(int(last or first) - int(first) + 1, 0) for first, last in runs)
    left = spec.parallelism if spec.completions is None else spec.completions - job.status.succeeded - failed
    return max(min(spec.parallelism, left), 0)


def has_one_completion(spec: k8s.JobSpec) -> bool:
    return (spec.parallelism if spec.completions is None else spec.completions) <= 1


def pods_wanted(job: k8s.Job) -> int:
    """A Job without `completions` makes no pod once one has succeeded."""
    return 0 if job.spec.suspend or (job.spec.completions is None and job.status.succeeded) else size(job)


def gang_spec(job: k8s.Job, defaults: Defaults) -> GangSpec:
    template = job.spec.template
    if size(job) > MAX_MEMBERS:
        raise Invalid(f"parallelism is {size(job)}, and a gang can have at most {MAX_MEMBERS} members")
    labels = {names.GANG: gang_name(job), **template.metadata.labels}
    group = TaskGroup(MEMBERS, size(job), predicted_shape(template.spec, labels, defaults), FrozenMap(labels))
    return native.with_options(native.with_options(GangSpec((group,)), template.metadata), job.metadata)


def gang_name(job: k8s.Job) -> str:
    label = job.spec.template.metadata.annotations.get(names.JOB_GANG)
    return native.gang_of_job(label, job.metadata.uid) if label else ""
