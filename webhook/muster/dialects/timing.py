"""A pod's or a Job's `Timing`, and the `Run` that is written on a pod when it starts."""

import re
from functools import lru_cache

import msgspec

from muster import names
from muster.core.values.timing import Run, Timing
from muster.dialects import spark, time_limits
from muster.kube import objects as k8s

_timing = lru_cache(maxsize=4096)(Timing)
# A number, a hexadecimal id, or the five characters that Kubernetes adds to a generateName.
_RUN_ID = re.compile(r"\d+|\d{8}t\d{4,6}z?|(?=.*\d)[0-9a-f]{4,}|[bcdfghjklmnpqrstvwxz24-9]{5}", re.IGNORECASE)
_SEPARATOR = re.compile(r"[-_.]")
_LATEST = 2.0**37  # Later than any run ends, and still a date.


def is_service(spec: k8s.PodSpec) -> bool:
    return spec.restart_policy == "Always"


def of_workload(job: k8s.Job) -> Timing:
    """What a Job says for all its pods."""
    meta = job.metadata
    series = meta.controller.name if meta.controller.kind == "CronJob" else _series(meta)
    return _timing(time_limits.readable(meta, job.spec.active_deadline_seconds), False, series)


def of_job(job: k8s.Job) -> Timing:
    return of_pod(job.spec.template, of_workload(job))


def of_pod(pod: k8s.Pod, job: Timing | None = None) -> Timing:
    """A Job's template cannot be edited, so what the Job says now replaces the copy that the pod was made with."""
    meta = pod.metadata
    own = time_limits.readable(meta, pod.spec.active_deadline_seconds, stamped=job is None)
    limit = min(filter(None, (own, job.limit if job else None)), default=None)
    return _timing(limit, is_service(pod.spec), job.series if job else _series(meta))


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


_RUNS, _ADDRESSEES = msgspec.json.Decoder(Run), msgspec.json.Decoder(_Addressed)


def run_note(uid: str, run: Run) -> str:
    """It names the pod, whose UID nobody knows in advance. So no pod can be created with one that counts."""
    return msgspec.json.encode({"pod": uid, **msgspec.to_builtins(run)}).decode()


def run_of(pod: k8s.Pod) -> Run | None:
    notes = pod.metadata.annotations
    if names.RUN not in notes or names.ASSIGNED_QUEUE not in notes or pod.is_gated_by(names.GATE):
        return None
    try:
        run = _RUNS.decode(notes[names.RUN])
        is_own = _ADDRESSEES.decode(notes[names.RUN]).pod == pod.metadata.uid
    except (msgspec.DecodeError, RecursionError):
        return None
    times = (run.started, run.limit or 0, run.estimate or 0, *(start for _, start in run.passed))
    return run if is_own and all(0 <= each < _LATEST for each in times) else None
