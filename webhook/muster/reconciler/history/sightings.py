"""What one pod, or one object that a user submitted, shows about its job."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from muster import names
from muster.core.values.resources import Resources, show_roughly, tally
from muster.core.values.timing import Run
from muster.dialects import jobs, spark, timing
from muster.dialects.marks import Invalid
from muster.dialects.orders import orders_of
from muster.dialects.pods import assigned_gang, submitted
from muster.dialects.workload_gangs import deployment_of
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.kinds import KINDS, kind_of
from muster.dialects.workloads.layout import Status
from muster.dialects.workloads.stamp import job_stamp
from muster.kube import objects as k8s
from muster.kube.shapes import request_of
from muster.reconciler.history.record import State, Subject, clipped

_LABELLED_KINDS = tuple(kind for kind in KINDS.values() if kind.name_label)
_TEKTON_RUN = "tekton.dev/pipelineRunUID"
_LATEST = 2.0**37
WAS_EVICTED = "was evicted"
_DISRUPTIONS = {
    "EvictionByEvictionAPI": WAS_EVICTED,
    "PreemptionByScheduler": "was preempted by kube-scheduler for a pod of higher priority",
    "DeletionByTaintManager": "was removed from a tainted or unreachable node",
    "DeletionByPodGC": "was lost with its node",
}


class Ending(NamedTuple):
    state: State
    reason: str
    at: float | None = None


class Member(NamedTuple):
    """A pod of a job."""

    uid: str
    subject: Subject
    job_uid: str  # Empty if the pod does not show it, as in a gang of bare pods.
    queue: str
    user: str
    request: Resources
    submitted: float
    started: float | None
    run: Run | None
    stops_at: float | None
    leaving: Ending | None  # How it will end, if it is being stopped, and when it was deleted.
    ending: Ending | None
    is_executor: bool  # A Spark application can succeed whatever becomes of it.


class Workload(NamedTuple):
    """The object that a user submitted."""

    uid: str
    subject: Subject
    submitted: float
    is_accepted: bool  # The webhook has seen it, so it is muster's business even while it has no pods.
    queue: str = ""
    user: str = ""
    pods: int = 0
    size: str = ""
    idle: str = ""  # Why it has no pods, if its own fields say so.
    ending: Ending | None = None


DELETED = Ending(State.DELETED, "it was deleted")
SUSPENDED = "it is suspended"


def job_of(pod: k8s.Metadata) -> tuple[Subject, str]:
    """Returns what the pod's user submitted, and the UID of that if the pod shows it."""
    kind, name, uid = _job_of(pod)
    return _subject(pod.namespace, kind, name), intern(clipped(uid))


def _job_of(pod: k8s.Metadata) -> tuple[str, str, str]:
    owner = pod.controller
    owners_kind = kind_of(owner.api_version, owner.kind)
    if stamp := job_stamp(pod):
        return stamp.kind, stamp.name, stamp.uid
    for kind in _LABELLED_KINDS:
        if name := pod.labels.get(kind.name_label):
            return kind.name, name, owner.uid if owners_kind is kind else pod.labels.get(_TEKTON_RUN, "")
    if spark.role(pod):
        return "spark", spark.app_name(pod) or spark.application(pod), spark.application(pod)
    if deployment := deployment_of(pod):
        return "deployment", deployment, ""
    if owners_kind:
        return owners_kind.name, owner.name, owner.uid
    if gang := assigned_gang(pod):
        return "gang", gang, ""
    return (owner.kind.lower(), owner.name, owner.uid) if owner.uid else ("pod", pod.name, pod.uid)


@lru_cache(maxsize=1024)
def _subject(namespace: str, kind: str, name: str) -> Subject:
    return Subject(intern(namespace), clipped(kind), clipped(name))


@lru_cache(maxsize=1024)
def _shared(request: Resources) -> Resources:
    """Returns one object for all equal requests, to save memory."""
    return request


def member_of(pod: k8s.Pod, now: float) -> Member | None:
    """Returns None for a pod that muster does not manage."""
    meta, annotations = pod.metadata, pod.metadata.annotations
    is_managed = names.ASSIGNED_QUEUE in annotations or pod.is_gated_by(names.GATE)
    if not is_managed or meta.namespace == names.PLACEHOLDER_NAMESPACE:
        return None
    run, started = timing.run_of(pod), None
    if _has_started(pod):
        started = run.started if run else submitted(meta)
    return Member(
        meta.uid,
        *job_of(meta),
        intern(_moved_to(meta) or annotations.get(names.ASSIGNED_QUEUE, "")),
        intern(annotations.get(names.USER, "")),
        _shared(request_of(pod.spec)),
        submitted(meta),
        started,
        run,
        _seconds(annotations.get(names.STOPS_AT)),
        _leaving(pod),
        _ending_of_pod(pod, now) if pod.has_ended else None,
        spark.role(meta) == spark.EXECUTOR,
    )


def _states(pod: k8s.Pod) -> list[k8s.ContainerState]:
    return [each.state for each in (*pod.status.container_statuses, *pod.status.init_container_statuses)]


def _has_started(pod: k8s.Pod) -> bool:
    """Whether it runs or has run. A pod that has a node and waits for its image does not."""
    if pod.status.phase in ("Running", "Succeeded"):
        return True
    if pod.has_ended:
        return any(each.terminated and each.terminated.reason != "ContainerStatusUnknown" for each in _states(pod))
    return any(each.running for each in _states(pod))


def _leaving(pod: k8s.Pod) -> Ending | None:
    meta = pod.metadata
    if why := meta.annotations.get(names.EXPIRED):
        return Ending(State.TIMED_OUT, why)
    if not meta.deletion_timestamp:
        return None
    how = _DISRUPTIONS.get(pod.status.condition("DisruptionTarget").reason, "was deleted")
    asked_at = meta.deletion_timestamp.timestamp() - (meta.deletion_grace_period_seconds or 0)
    return Ending(State.DELETED, f"pod {meta.name} {how}", asked_at)


def _ending_of_pod(pod: k8s.Pod, now: float) -> Ending:
    status, name = pod.status, pod.metadata.name
    exits = [each.terminated for each in _states(pod) if each.terminated]
    times = [each.finished_at for each in exits] or [each.last_transition_time for each in status.conditions]
    at = max(filter(None, map(_seconds, times)), default=now)
    if leaving := _leaving(pod):
        return leaving._replace(at=at)
    if status.phase == "Succeeded":
        return Ending(State.SUCCEEDED, "it completed", at)
    if status.reason == "DeadlineExceeded":
        return Ending(State.TIMED_OUT, f"pod {name} ran past its activeDeadlineSeconds", at)
    if any(each.reason == "OOMKilled" for each in exits):
        return Ending(State.FAILED, f"pod {name} ran out of memory (OOMKilled, exit code 137)", at)
    code = next((f"with exit code {each.exit_code}" for each in exits if each.exit_code), "")
    return Ending(State.FAILED, _joined(f"pod {name} failed {code}".strip(), status.reason, status.message), at)


def of_job(job: k8s.Job) -> Workload | None:
    """Returns None for a Job that is part of an operator's object, or that another cluster runs."""
    meta, spec = job.metadata, job.spec
    if job_stamp(meta) or job_stamp(spec.template.metadata) or jobs.is_run_elsewhere(job):
        return None
    pods = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
    return _workload("job", meta, spec.template.metadata)._replace(
        pods=pods,
        size=size_of([(request_of(spec.template.spec), pods)]),
        idle=SUSPENDED if spec.suspend and not jobs.is_suspended_by_muster(job) else "",
        ending=_ending_of_job(job) or _stopped(meta),
    )


def _ending_of_job(job: k8s.Job) -> Ending | None:
    for name in ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget"):
        found = job.status.condition(name)
        if found.status != "True":
            continue
        at = _seconds(found.last_transition_time)
        if name in ("Complete", "SuccessCriteriaMet"):
            return Ending(State.SUCCEEDED, "it completed", at)
        if found.reason == "DeadlineExceeded":
            why = job.metadata.annotations.get(names.EXPIRED, "it ran past its activeDeadlineSeconds")
            return Ending(State.TIMED_OUT, why, at)
        return Ending(State.FAILED, found.reason or "it failed", at)
    return None


def of_object(job: JobObject) -> Workload | None:
    """Returns None for an object that is part of another."""
    if job.parent:
        return None
    sets = job.layout.sets if job.layout else ()
    copies = job.layout.copies if job.layout else 1
    found = _workload(job.kind.name, job.metadata, job.metadata)
    if not job.kind.pods_declare_the_gang:  # The templates of those kinds need not have the pods' sizes.
        sizes = [(request_of(each.template.spec), each.size * copies) for each in sets]
        found = found._replace(pods=sum(count for _, count in sizes), size=size_of(sizes))
    ending = _ending_of_object(job.last_status) if job.last_status else None
    if names.EXPIRED in job.metadata.annotations and not (ending and ending.state is State.SUCCEEDED):
        ending = None  # An operator may count the pods that muster stopped as a failure.
    idle = SUSPENDED if job.is_suspended and not job.is_suspended_by_muster else ""
    return found._replace(idle=idle, ending=ending or _stopped(job.metadata))


def _ending_of_object(status: Status) -> Ending:
    failed = status.condition("Failed")
    volcano = status.state if isinstance(status.state, dict) else {}
    times = [each.last_transition_time for each in status.conditions]
    times += [status.end_time, status.termination_time, volcano.get("lastTransitionTime")]
    at = max(filter(None, map(_seconds, times)), default=None)
    states = status.job_deployment_status, status.job_status, status.application_state.get("state")
    if failed.status != "True" and not any(
        str(each).lower() in ("failed", "terminated", "stopped") for each in (*states, volcano.get("phase"))
    ):
        return Ending(State.SUCCEEDED, "it completed", at)
    message = failed.message or status.application_state.get("errorMessage") or volcano.get("message") or status.message
    is_timed_out = "DeadlineExceeded" in (failed.reason, status.reason)
    return Ending(State.TIMED_OUT if is_timed_out else State.FAILED, str(message or "it failed"), at)


def of_service(kind: str, meta: k8s.Metadata, template: k8s.Metadata, replicas: int) -> Workload | None:
    """Reads a Deployment, a StatefulSet or a ReplicaSet. Returns None for one that is part of another object."""
    if job_stamp(meta) or job_stamp(template) or meta.controller.kind == "Deployment":
        return None
    found = _workload(kind, meta, template)._replace(ending=_stopped(meta))
    if replicas or found.ending:
        return found
    return found._replace(is_accepted=False, ending=Ending(State.DELETED, "it was scaled to 0"))


def _workload(kind: str, meta: k8s.Metadata, stamped: k8s.Metadata) -> Workload:
    queue = _moved_to(meta) or stamped.annotations.get(names.ACCEPTED_QUEUE, "")
    user = stamped.annotations.get(names.USER, "")
    return Workload(meta.uid, Subject(meta.namespace, kind, meta.name), submitted(meta), bool(user), queue, user)


def _moved_to(meta: k8s.Metadata) -> str:
    with suppress(Invalid):
        return orders_of(meta).queue
    return ""


def _stopped(meta: k8s.Metadata) -> Ending | None:
    if why := meta.annotations.get(names.EXPIRED):
        return Ending(State.TIMED_OUT, why)
    return DELETED if meta.deletion_timestamp else None


def size_of(requests: Iterable[tuple[Resources, int]]) -> str:
    """Takes requests, each with its number of pods, and describes their sum."""
    amounts = tally()
    for request, count in requests:
        for name, amount in request.items():
            amounts[name] += amount * count
    return ", ".join(f"{show_roughly(name, n)} {name}" for name, n in sorted(amounts.items()) if n and name != "pods")


def size_of_pods(members: Iterable[Member]) -> str:
    return intern(size_of(Counter(each.request for each in members).items()))


def _joined(*parts: str) -> str:
    return ": ".join(filter(None, parts))


def _seconds(time: object) -> float | None:
    """Reads an RFC 3339 time. Returns None for anything else, since users can write a status or an annotation."""
    if isinstance(time, str):
        with suppress(ValueError, OverflowError):
            seconds = datetime.fromisoformat(time).timestamp()
            return seconds if 0 < seconds < _LATEST else None
    return None
