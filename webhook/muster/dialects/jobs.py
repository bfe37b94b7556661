"""Reads a Job: the gang that it makes, how it waits, and whether it survives an eviction."""

import re

from muster import names
from muster.core.values.model import GangSpec, TaskGroup
from muster.core.values.resources import FrozenMap
from muster.dialects import kueue, native
from muster.dialects.marks import MAX_MEMBERS, MEMBERS, Invalid, parse_size, quoted
from muster.dialects.templates import Defaults, predicted_shape
from muster.kube import objects as k8s

_AIRFLOW_LABELS = ("airflow_version", "airflow_kpo_in_cluster", "kubernetes_pod_operator")


def survives_eviction(spec: k8s.JobSpec) -> bool:
    """Whether no FailJob rule can match an evicted pod. Such a rule sees even a pod that the Job does not count."""
    if not spec.pod_failure_policy:
        return True
    for rule in spec.pod_failure_policy.rules:  # The first match decides.
        if rule.action == "FailJob":
            return False
        if any(each.type == "DisruptionTarget" and each.status != "False" for each in rule.on_pod_conditions):
            break
    return True


def is_finished(job: k8s.Job) -> bool:
    endings = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
    return any(job.status.condition(name).status == "True" for name in endings)


def is_suspended_by_muster(job: k8s.Job) -> bool:
    return job.spec.suspend and names.HELD in job.metadata.annotations


def is_run_elsewhere(job: k8s.Job) -> bool:
    return job.spec.managed_by not in ("", "kubernetes.io/job-controller")


def has_a_manager(job: k8s.Job) -> bool:
    """Whether an operator owns the Job. Those of JobSet and MPI resume any Job of theirs that is suspended."""
    return job.metadata.controller.kind not in ("", "CronJob")


def waits_as_pods(job: k8s.Job) -> bool:
    """Whether the Job must not be suspended while it queues."""
    places = job.metadata, job.spec.template.metadata
    chosen = next(filter(None, (meta.annotations.get(names.WAIT_AS) for meta in places)), "")
    if chosen not in ("", "pods", "suspended"):
        raise Invalid(f"{names.WAIT_AS} must be pods or suspended, not {quoted(chosen)}")
    is_from_airflow = any(key in meta.labels for meta in places for key in _AIRFLOW_LABELS)
    return chosen == "pods" if chosen else is_from_airflow or has_a_manager(job)


def size(job: k8s.Job) -> int:
    """Returns how many pods the Job runs at once, for the work that is left."""
    spec, runs = job.spec, re.findall(r"(\d{1,10})(?:-(\d{1,10}))?", job.status.failed_indexes, re.ASCII)
    failed = sum(max(int(last or first) - int(first) + 1, 0) for first, last in runs)
    left = spec.parallelism if spec.completions is None else spec.completions - job.status.succeeded - failed
    return max(min(spec.parallelism, left), 0)


def minimum(job: k8s.Job) -> int:
    """Returns how many pods of a gang Job must start together. Those of an elastic Job beyond that start one by one."""
    written = ((key, job.metadata.marker(key)) for key in (names.GANG_SIZE, kueue.MIN_PARALLELISM))
    return min(size(job), next((parse_size(key, text) for key, text in written if text), size(job)))


def has_one_completion(spec: k8s.JobSpec) -> bool:
    return (spec.parallelism if spec.completions is None else spec.completions) <= 1


def pods_wanted(job: k8s.Job) -> int:
    """Returns how many pods the Job wants now. Without `completions`, it makes none once one has succeeded."""
    return 0 if job.spec.suspend or (job.spec.completions is None and job.status.succeeded) else size(job)


def gang_spec(job: k8s.Job, defaults: Defaults) -> GangSpec:
    template = job.spec.template
    if minimum(job) > MAX_MEMBERS:
        raise Invalid(f"parallelism is {size(job)}, and a gang can have at most {MAX_MEMBERS} members")
    labels = {names.GANG: gang_name(job), **template.metadata.labels}
    group = TaskGroup(MEMBERS, minimum(job), predicted_shape(template.spec, labels, defaults), FrozenMap(labels))
    return native.with_options(native.with_options(GangSpec((group,)), template.metadata), job.metadata)


def gang_name(job: k8s.Job) -> str:
    label = job.spec.template.metadata.annotations.get(names.JOB_GANG)
    return native.gang_of_job(label, job.metadata.uid) if label else ""
