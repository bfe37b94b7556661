"""A pod's or a Job's `Timing`, and the `Run` that is written on a pod when it starts."""

import re
from dataclasses import replace
from functools import lru_cache

import msgspec

from muster import names
from muster.core.values.timing import Run, Timing, longest, shortest
from muster.dialects import kueue, notice, opportunistic, spark, time_limits
from muster.dialects.durations import LONGEST_LIMIT
from muster.dialects.workloads.job_object import JobObject
from muster.kube import objects as k8s

_timing = lru_cache(maxsize=4096)(Timing)
# A number, a hexadecimal id, or the five characters that Kubernetes adds to a generateName.
_RUN_ID = re.compile(r"\d+|\d{8}t\d{4,6}z?|(?=.*\d)[0-9a-f]{4,}|[bcdfghjklmnpqrstvwxz24-9]{5}", re.IGNORECASE)
_SEPARATOR = re.compile(r"[-_.]")
_LATEST = 2.0**37  # Later than any run ends, and still a date.


def is_service(spec: k8s.PodSpec) -> bool:
    return spec.restart_policy == "Always"


def is_bare_service(pod: k8s.Pod) -> bool:
    """Whether the pod restarts for ever and has no controller, as one does that sets no restartPolicy."""
    return is_service(pod.spec) and not pod.metadata.controller.uid


def is_bound_by_queue(pod: k8s.Pod) -> bool:
    """Whether the queue's time.limit.max applies. It spares only a service that has a controller."""
    return is_bare_service(pod) or not is_service(pod.spec)


def _deadline(meta: k8s.Metadata, seconds: int | None) -> float | None:
    """Returns an activeDeadlineSeconds, unless muster has set it to stop the work."""
    if seconds is None or names.EXPIRED in meta.annotations:
        return None
    return min(max(seconds, 1), LONGEST_LIMIT)


def _total_limit(meta: k8s.Metadata) -> float | None:
    return time_limits.readable_seconds(meta.labels.get(kueue.MAX_EXEC_TIME, ""))


def of_workload(job: k8s.Job) -> Timing:
    """Returns the timing that a Job sets for all its pods."""
    meta = job.metadata
    series = meta.controller.name if meta.controller.kind == "CronJob" else _series(meta)
    deadline = _deadline(meta, job.spec.active_deadline_seconds)
    limit, is_opportunistic = time_limits.readable(meta), opportunistic.is_set(meta)
    return _timing(limit, False, series, _total_limit(meta), deadline, None, is_opportunistic, notice.asked(meta))


def of_job(job: k8s.Job) -> Timing:
    return of_pod(job.spec.template, of_workload(job))


def of_pod(pod: k8s.Pod, job: Timing | None = None) -> Timing:
    """Returns the pod's timing. What its Job says now replaces the copy on the template, which cannot be edited."""
    meta = pod.metadata
    limit = time_limits.readable(meta, stamped=job is None)
    pod_deadline = _deadline(meta, pod.spec.active_deadline_seconds)
    is_opportunistic = opportunistic.is_set(meta, stamped=job is None)
    asked = notice.asked(meta, stamped=job is None)
    if job:
        asked = longest(asked, job.notice)
        total_limit = shortest(job.total_limit, _total_limit(meta))
        limit, is_opportunistic = shortest(limit, job.limit), is_opportunistic or job.opportunistic
        return _timing(limit, False, job.series, total_limit, job.deadline, pod_deadline, is_opportunistic, asked)
    deadline = time_limits.readable_seconds(meta.annotations.get(names.WORKLOAD_DEADLINE, ""))
    return _timing(limit, is_service(pod.spec), _series(meta), None, deadline, pod_deadline, is_opportunistic, asked)


def of_part_of(pod: k8s.Pod, batch_job: Timing | None, job: JobObject) -> Timing:
    """Returns the timing of a pod of an operator's object. The kind says whether it is a service."""
    own, meta = of_pod(pod, batch_job or Timing()), job.metadata
    limit, series = shortest(own.limit, time_limits.readable(meta, stamped=False)), _series(meta)
    deadline = job.deadline and min(job.deadline, LONGEST_LIMIT)
    is_opportunistic = own.opportunistic or job.is_opportunistic
    asked = longest(own.notice, notice.asked(meta, stamped=False))
    return _timing(limit, job.kind.is_service, series, None, deadline, own.pod_deadline, is_opportunistic, asked)


def _series(meta: k8s.Metadata) -> str:
    if app := spark.app_name(meta):
        return _stem(app)
    if meta.generate_name and not meta.controller.name:
        return meta.generate_name.rstrip("-.")
    return _stem(meta.controller.name or meta.name)


@lru_cache(maxsize=512)
def _stem(name: str) -> str:
    parts = _SEPARATOR.split(name)
    while parts and _RUN_ID.fullmatch(parts[-1]):
        parts.pop()
    return name[: len("-".join(parts))]


class _Envelope(msgspec.Struct):
    pod: str
    deadline: float | msgspec.UnsetType | None = msgspec.UNSET


_RUNS, _ENVELOPES = msgspec.json.Decoder(Run), msgspec.json.Decoder(_Envelope)


def run_annotation(uid: str, run: Run) -> str:
    """Returns the run as an annotation. It has the pod's UID, which nobody knows in advance, so it cannot be forged."""
    return msgspec.json.encode({"pod": uid, **msgspec.to_builtins(run)}).decode()


def run_of(pod: k8s.Pod, timing: Timing | None = None) -> Run | None:
    """Returns the run that muster wrote on the pod. `timing` is the pod's, with what its Job says."""
    annotations = pod.metadata.annotations
    if names.RUN not in annotations or names.ASSIGNED_QUEUE not in annotations or pod.is_gated_by(names.GATE):
        return None
    try:
        run = _RUNS.decode(annotations[names.RUN])
        written = _ENVELOPES.decode(annotations[names.RUN])
    except (msgspec.DecodeError, RecursionError):
        return None
    times = (run.started, run.limit or 0, run.estimate or 0, run.deadline or 0, *(start for _, start in run.passed))
    if written.pod != pod.metadata.uid or not all(0 <= each < _LATEST for each in times):
        return None
    timing = timing or of_pod(pod)
    if written.deadline is msgspec.UNSET and (timing.deadline or timing.pod_deadline):
        # An earlier release wrote no `deadline`, and may have stored an activeDeadlineSeconds as the limit.
        return replace(run, limit=timing.limit)
    return run
