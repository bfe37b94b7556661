"""A pod's or a Job's `Timing`, and the `Run` that is written on a pod when it starts."""

import re
from dataclasses import replace
from functools import lru_cache

import msgspec

from muster import names
from muster.core.values.timing import Run, Timing, shortest
from muster.dialects import kueue, spark, time_limits
from muster.dialects.durations import LONGEST_LIMIT
from muster.kube import objects as k8s

_timing = lru_cache(maxsize=4096)(Timing)
# A number, a hexadecimal id, or the five characters that Kubernetes adds to a generateName.
_RUN_ID = re.compile(r"\d+|\d{8}t\d{4,6}z?|(?=.*\d)[0-9a-f]{4,}|[bcdfghjklmnpqrstvwxz24-9]{5}", re.IGNORECASE)
_SEPARATOR = re.compile(r"[-_.]")
_LATEST = 2.0**37  # Later than any run ends, and still a date.


def is_service(spec: k8s.PodSpec) -> bool:
    return spec.restart_policy == "Always"


def is_bare_service(pod: k8s.Pod) -> bool:
    """Whether it restarts for ever and has no controller. That is what a pod does that says nothing about restarts."""
    return is_service(pod.spec) and not pod.metadata.controller.uid


def _deadline(meta: k8s.Metadata, seconds: int | None) -> float | None:
    """Returns an activeDeadlineSeconds, unless muster has set it to stop the work."""
    if seconds is None or names.EXPIRED in meta.annotations:
        return None
    return min(max(seconds, 1), LONGEST_LIMIT)


def _total_limit(meta: k8s.Metadata) -> float | None:
    return time_limits.readable_seconds(meta.labels.get(kueue.MAX_EXEC_TIME, ""))


def of_workload(job: k8s.Job) -> Timing:
    """What a Job says for all its pods."""
    meta = job.metadata
    series = meta.controller.name if meta.controller.kind == "CronJob" else _series(meta)
    deadline = _deadline(meta, job.spec.active_deadline_seconds)
    return _timing(time_limits.readable(meta), False, series, _total_limit(meta), deadline)


def of_job(job: k8s.Job) -> Timing:
    return of_pod(job.spec.template, of_workload(job))


def of_pod(pod: k8s.Pod, job: Timing | None = None) -> Timing:
    """A Job's template cannot be edited, so what the Job says now replaces the copy that the pod was made with."""
    meta = pod.metadata
    limit, pod_deadline = (
        time_limits.readable(meta, stamped=job is None),
        _deadline(meta, pod.spec.active_deadline_seconds),
    )
    if job:
        total_limit = shortest(job.total_limit, _total_limit(meta))
        return _timing(shortest(limit, job.limit), False, job.series, total_limit, job.deadline, pod_deadline)
    deadline = time_limits.readable_seconds(meta.annotations.get(names.WORKLOAD_DEADLINE, ""))
    return _timing(limit, is_service(pod.spec), _series(meta), None, deadline, pod_deadline)


def _series(meta: k8s.Metadata) -> str:
    if app := spark.app_name(meta):
        return _stem(app)
    if meta.generate_name and not meta.controller.name:
        return meta.generate_name.rstrip("-.")
    return _stem(meta.controller.name or meta.name)


@lru_cache(maxsize=4096)
def _stem(name: str) -> str:
    words = _SEPARATOR.split(name)
    while words and _RUN_ID.fullmatch(words[-1]):
        words.pop()
    return name[: len("-".join(words))]


class _Addressed(msgspec.Struct):
    pod: str
    deadline: float | msgspec.UnsetType | None = msgspec.UNSET


_RUNS, _ADDRESSEES = msgspec.json.Decoder(Run), msgspec.json.Decoder(_Addressed)


def run_note(uid: str, run: Run) -> str:
    """It names the pod, whose UID nobody knows in advance. So no pod can be created with one that counts."""
    return msgspec.json.encode({"pod": uid, **msgspec.to_builtins(run)}).decode()


def run_of(pod: k8s.Pod, timing: Timing | None = None) -> Run | None:
    """Returns the run that muster wrote on the pod. `timing` is the pod's, with what its Job says."""
    notes = pod.metadata.annotations
    if names.RUN not in notes or names.ASSIGNED_QUEUE not in notes or pod.is_gated_by(names.GATE):
        return None
    try:
        run = _RUNS.decode(notes[names.RUN])
        written = _ADDRESSEES.decode(notes[names.RUN])
    except (msgspec.DecodeError, RecursionError):
        return None
    times = (run.started, run.limit or 0, run.estimate or 0, run.deadline or 0, *(start for _, start in run.passed))
    if written.pod != pod.metadata.uid or not all(0 <= each < _LATEST for each in times):
        return None
    timing = timing or of_pod(pod)
    if written.deadline is msgspec.UNSET and (timing.deadline or timing.pod_deadline):
        # In the second format, which has no `deadline`, the limit may be an activeDeadlineSeconds.
        return replace(run, limit=timing.limit)
    return run
