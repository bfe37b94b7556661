"""What is compared between twins, and when a workload's controller has nothing left to do."""

from muster.kube.edits import JOB_TRACKING
from tests.differential.cases import RESTARTED_AT, VERSION

INDEX = "batch.kubernetes.io/job-completion-index"
# The annotations that muster leaves on a workload and its template. Any other is a difference.
_MARKS = {f"muster.sh/{name}" for name in ("user", "groups", "submitted", "queue", "accepted-queue", "job-gang")}
_MARKS |= {"muster.sh/workload-time-limit", "muster.sh/workload-deadline", "muster.sh/applied-resumed"}
_MARKS |= {"muster.sh/workload-notice", "muster.sh/stops-at"}
_UIDS = {"controller-uid", "batch.kubernetes.io/controller-uid"}
# A new Job with no labels shares one map with its template inside the API server, and so gets these with it. A patch
# from any webhook ends the sharing.
_JOB_NAMES = {"job-name", "batch.kubernetes.io/job-name"}
_COUNTS = ("active", "ready", "terminating", "succeeded", "failed", "completedIndexes", "failedIndexes")
_COUNTS += ("replicas", "readyReplicas", "updatedReplicas", "availableReplicas", "lastScheduleTime")
_ENDED = {"Complete", "Failed"}
_ENDING = {"SuccessCriteriaMet", "FailureTarget", *_ENDED}


def is_running(pod):
    return pod.status.phase == "Running" and not pod.metadata.deletion_timestamp


def is_terminating(pod):
    return bool(pod.metadata.deletion_timestamp) and not pod.has_ended


def has_ended(job):
    return bool(_ENDED & _conditions(job).keys())


def outcome_of(workload):
    """A workload, without what differs between any two copies of it."""
    meta, status = workload.metadata, workload.status
    counts = {name: status[name] for name in _COUNTS if status.get(name)}
    if isinstance(counts.get("active"), list):
        counts["active"] = sorted(job["name"] for job in counts["active"])
    labels = {key: value for key, value in meta.labels.items() if key not in _JOB_NAMES}
    written = _without_marks({"labels": labels, "annotations": meta.annotations, "spec": workload.spec})
    return {"conditions": _conditions(workload), **counts, **written}


def describe_pod(pod):
    meta = pod.metadata
    state = "Terminating" if is_terminating(pod) else pod.status.phase
    facts = {"version": meta.labels[VERSION], "index": index_of(pod), "deadline": pod.spec.active_deadline_seconds}
    return " ".join([state, *(f"{name}={value}" for name, value in facts.items() if value)])


def index_of(pod):
    """Empty for a pod that is interchangeable with its siblings."""
    return pod.metadata.annotations.get(INDEX) or pod.metadata.labels.get("apps.kubernetes.io/pod-index", "")


def _conditions(workload):
    """A Job that muster held keeps the condition Suspended as False, which is the same as not having it."""
    conditions = workload.status.get("conditions", [])
    return {each["type"]: each.get("reason", "") for each in conditions if each["status"] != "False"}


def _without_marks(value):
    if not isinstance(value, dict):
        return value
    kept = {key: _without_marks(each) for key, each in value.items() if key not in _MARKS | _UIDS}
    return {key: each for key, each in kept.items() if each != {}}


def is_job_at_rest(job, pods):
    """The Job's controller has counted every pod, and runs as many as it should. Pods may still be terminating."""
    spec, status, conditions = job.spec, job.status, _conditions(job)
    running, terminating = sum(map(is_running, pods)), sum(map(is_terminating, pods))
    is_ending = bool(_ENDING & conditions.keys())
    awaits_terminating = spec["podReplacementPolicy"] == "Failed" and not is_ending
    for pod in pods:
        is_due = pod.has_ended or (is_terminating(pod) and not awaits_terminating)
        if is_due and JOB_TRACKING in pod.metadata.finalizers:
            return False
    if status.get("uncountedTerminatedPods") or not status.get("active", 0) == status.get("ready", 0) == running:
        return False
    if is_ending:
        return not running and (terminating or has_ended(job))
    if spec["suspend"] or "Suspended" in conditions:
        return spec["suspend"] and "Suspended" in conditions and not running
    if "completions" not in spec and status.get("succeeded"):  # A work queue makes no pod after its first success.
        return running > 0
    wanted = spec["parallelism"]
    if "completions" in spec:
        left = spec["completions"] - status.get("succeeded", 0) - _count_indexes(status.get("failedIndexes", ""))
        if not left:
            return False
        wanted = min(wanted, left)
    return wanted - (terminating if awaits_terminating else 0) <= running <= wanted


def _count_indexes(text):
    """`1,3-5` has four."""
    ranges = [part.split("-") for part in text.split(",") if part]
    return sum(int(bounds[-1]) - int(bounds[0]) + 1 for bounds in ranges)


def is_cron_job_at_rest(cron_job, jobs, pods):
    spec, status = cron_job.spec, cron_job.status
    pods_of = {job.metadata.uid: [] for job in jobs}
    for pod in pods:
        if pod.metadata.controller.uid in pods_of:
            pods_of[pod.metadata.controller.uid].append(pod)
        elif is_running(pod):  # Its Job was replaced, and the garbage collector has yet to come.
            return False
    active = {job.metadata.name for job in jobs if not has_ended(job)}
    if not jobs or active != {job["name"] for job in status.get("active", [])}:
        return False
    # A Job's name ends with its scheduled time in minutes, and the schedule's minute is the number of the run.
    is_due = all(int(job.metadata.name.rpartition("-")[2]) % 60 != int(spec["schedule"].split()[0]) for job in jobs)
    if is_due and not spec["suspend"] and not (spec["concurrencyPolicy"] == "Forbid" and active):
        return False
    return all(is_job_at_rest(job, pods_of[job.metadata.uid]) for job in jobs)


def is_service_at_rest(service, pods):
    spec, status, running = service.spec, service.status, list(filter(is_running, pods))
    if status.get("observedGeneration") != service.metadata.generation or any(map(is_terminating, pods)):
        return False
    counts = [len(running), *(status.get(name, 0) for name in ("replicas", "readyReplicas", "availableReplicas"))]
    if not spec.get("paused"):
        template = spec["template"]["metadata"]
        revision = template["labels"][VERSION], template["annotations"].get(RESTARTED_AT)
        revisions = [(pod.metadata.labels[VERSION], pod.metadata.annotations.get(RESTARTED_AT)) for pod in running]
        counts += [status.get("updatedReplicas", 0), revisions.count(revision)]
    return all(count == spec["replicas"] for count in counts)
