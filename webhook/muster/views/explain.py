"""`muster explain`: the leader explains work that waits, and the cluster and the history show any other state."""

import time
from dataclasses import replace

import msgspec

from muster import names
from muster.core.values.causes import Cause, Code, remedy
from muster.core.values.dates import rfc3339
from muster.core.values.explanation import WAITS, Explanation
from muster.core.values.timing import show_duration
from muster.dialects import jobs, timing
from muster.dialects.orders import orders_of
from muster.dialects.pods import accepted_earlier, stored_cause, stored_message, submitted
from muster.dialects.questions import WhyWaiting
from muster.dialects.workloads.kinds import KINDS
from muster.dialects.workloads.stamp import job_stamp
from muster.kube import objects as k8s
from muster.kube.client import Api, Json, path
from muster.reconciler.history.record import JobRecord, State
from muster.text import counted
from muster.views import times
from muster.views.history import last_ended, live
from muster.views.lookup import NoSuchWork, Work, find_work, is_gated, kinds_and_name
from muster.views.questions import NoAnswer, ask
from muster.views.rights import unless_forbidden

_ENDINGS = {
    State.SUCCEEDED: "has succeeded",
    State.FAILED: "has failed",
    State.TIMED_OUT: "has reached its time limit",
    State.DELETED: "was deleted",
}


async def investigate(api: Api, subject: str) -> Explanation:
    """Explains why the work that `subject` names waits, or what else its state is."""
    kinds, name = kinds_and_name(subject)
    try:
        # The leader finds waiting work by its name, which spares a list of all pods in the namespace.
        if explanations := (await ask(api, WhyWaiting(name=name, kinds=kinds))).explanations:
            return explanations[0]
        no_answer = ""
    except NoAnswer as error:
        no_answer = str(error)
    try:
        work = await find_work(api, subject)
    except NoSuchWork:
        if record := await _ended(api, subject):
            return _of_ended(api, record)
        raise
    found = _of_idle_object(api, work) or await _of_pods(api, work, no_answer)
    may_have_ended = not found.code and all(pod.has_ended for pod in work.pods)
    if may_have_ended and (record := await _ended(api, work.title)) and record.submitted >= _created(work) - 1:
        found = replace(_of_ended(api, record), note=found.note)
    found.note = "; ".join(filter(None, (work.note, found.note)))
    return found


async def investigate_with_story(api: Api, subject: str) -> Explanation:
    """Also gives the story of live work that has been preempted, which says why it stopped."""
    found = await investigate(api, subject)
    if not found.story:
        with unless_forbidden():
            if (record := await live(api, subject)) and record.preemptions:
                found.story = _story(record)
    return found


def _story(record: JobRecord) -> list[str]:
    return [f"{rfc3339(each.at)} {each.text or each.what.lower()}" for each in record.story]


async def _ended(api: Api, subject: str) -> JobRecord | None:
    with unless_forbidden():
        return await last_ended(api, subject)
    return None


def _created(work: Work) -> float:
    """Returns when the work was made. What the history has from before then is an earlier job of the same name."""
    found = work.job_object or work.job or min(work.pods, key=lambda pod: pod.metadata.created, default=None)
    return found.metadata.created if found else 0


def _of_ended(api: Api, record: JobRecord) -> Explanation:
    found = Explanation(f"{record.kind} {api.namespace}/{record.name}", _ENDINGS[record.state], record.queue)
    found.cause, found.code = record.reason, record.state
    found.story = _story(record)
    found.numbers = f"it ran for {show_duration(round(record.ran))}" if record.started else "it never started"
    if record.preemptions:
        found.numbers += f", and was preempted {counted(record.preemptions, 'time')}"
    return found


def _of_idle_object(api: Api, work: Work) -> Explanation | None:
    """Explains an operator's object that is stopped or has no pods. Returns None if its pods tell its state."""
    job, found = work.job_object, Explanation(f"{work.kind} {api.namespace}/{work.name}", "has no pods")
    if job is None:
        if not work.is_hidden or work.pods or work.job:
            return None
        found.state = "has no pods, or does not exist"
        found.note = f"you may not read {KINDS[work.kind].plural}, which would show if it is suspended or has ended"
        return found
    waiting = [job_stamp(each.metadata) for each in work.pods if is_gated(each)]
    if any(job.has_ended or (stamp and stamp.cleans_up) for stamp in waiting):  # Such a pod has a reason of its own.
        return None
    orders, accepted = orders_of(job.metadata), accepted_earlier(job.metadata)
    found.queue = orders.queue or (accepted.queue if accepted else "")
    notes = [f"{orders.held_by} has put it on hold"] if orders.held_by else []
    if why := job.metadata.annotations.get(names.EXPIRED):
        found.state, notes = "has reached its time limit", [f"muster stopped it: {why}"]
    elif job.has_ended:
        found.state, notes = "has ended", []
    elif job.is_suspended_by_muster:
        found.state, found.cause = "is suspended by muster", work.gang.get("message", "")
        notes.append("muster is evicting it whole, as for a preemption, and resumes it by itself to wait in its queue")
    elif job.is_suspended:
        found.state, found.remedy = "is suspended, and not by muster", "set its field suspend to false"
    elif work.pods or work.job:
        return None
    elif not job.kind.is_schedule:
        found.cause = job.problem or "its operator has made none; its status and its Events may say why"
    if left := sum(not each.has_ended for each in work.pods):
        notes.append(f"it still has {counted(left, 'pod')}")
    found.note = "; ".join(notes)
    return found


async def _of_pods(api: Api, work: Work, no_answer: str) -> Explanation:
    """`no_answer` is why the leader cannot be asked, if that is known already."""
    pod, job, gang = work.pod, work.job, work.gang
    queue = gang.get("queue") or (pod.metadata.annotations.get(names.ASSIGNED_QUEUE, "") if pod else "")
    found = Explanation(f"{work.kind} {api.namespace}/{work.name}", WAITS, queue)
    recorded = msgspec.convert(gang.get("cause", {"code": ""}), Cause)
    if job and jobs.is_suspended_by_muster(job):
        meta, found.cause, cause = job.metadata, gang.get("message", ""), recorded
    elif pod and is_gated(pod):
        meta, found.cause, cause = pod.metadata, stored_message(pod), stored_cause(pod)
    elif refusal := await _refusal_of_pods(api, work):
        found.state = "has too few pods" if any(not each.has_ended for each in work.pods) else "has no pods"
        found.cause, found.code = f"its pods are refused: {refusal}", Code.PODS_REFUSED
        found.remedy = remedy(found.code)
        return found
    elif pod and recorded.code == Code.BROKEN and not pod.has_ended:
        meta, found.state, found.cause, cause = pod.metadata, "is not whole", gang["message"], recorded
    else:
        found.state = _state(pod, job)
        found.cause = pod.unschedulable if pod and pod.unschedulable else gang.get("message", "")
        found.note = "; ".join(filter(None, (_time_left(pod, job), _notice(work), _yielding(pod), _unmanaged(pod))))
        return found
    try:
        if not no_answer and (explanations := (await ask(api, WhyWaiting(meta.uid))).explanations):
            return replace(explanations[0], subject=found.subject, state=found.state)
    except NoAnswer as error:
        no_answer = str(error)
    found.code, found.since = cause.code, submitted(meta)
    found.cause = found.cause or "muster has given no reason yet"
    found.remedy = remedy(found.code) if found.code else "run `muster doctor`"
    if start := gang.get("expectedStart"):
        found.expected_start, found.expected_from = times.parse(start), times.RESTS_ON[gang["expectedFrom"]]
    if no_answer:
        found.note = f"this is the reason that muster last recorded, because {no_answer}"
    return found


def as_json(found: Explanation) -> Json:
    fields: Json = msgspec.to_builtins(found)
    start, since = fields.pop("expected_start"), fields.pop("since")
    timed = {
        "expectedStart": None if start is None else rfc3339(start),
        "waitingSince": None if since is None else rfc3339(since),
        "expectedFrom": fields.pop("expected_from"),
        "keptFor": fields.pop("kept_for"),
        "limitToPassSeconds": fields.pop("limit_to_pass"),
    }
    return fields | timed


def _state(pod: k8s.Pod | None, job: k8s.Job | None) -> str:
    """Describes work that does not wait for muster."""
    if pod is None:
        return "is suspended, and not by muster" if job and job.spec.suspend else "has no pods"
    if pod.has_ended:
        ending = f"has {pod.status.phase.lower()}"
        return f"{ending}: {pod.status.message}" if pod.status.message else ending
    if pod.metadata.deletion_timestamp:
        return f"is being stopped: {pod.metadata.name} has until {rfc3339(pod.metadata.deletion_timestamp.timestamp())}"
    if pod.spec.node_name:
        return f"does not wait: {pod.metadata.name} is {pod.status.phase} on node {pod.spec.node_name}"
    if pod.spec.scheduling_gates:
        return f"waits behind the scheduling gate {pod.spec.scheduling_gates[0].name}, which is not muster's"
    admitted = names.ASSIGNED_QUEUE in pod.metadata.annotations
    return f"waits for {pod.spec.scheduler_name}; muster {'has admitted' if admitted else 'does not manage'} it"


def _time_left(pod: k8s.Pod | None, job: k8s.Job | None) -> str:
    """Says when the work's time limit ends it, or why muster has stopped it. Returns "" if neither applies."""
    for each in (job, pod):
        if each and (why := each.metadata.annotations.get(names.EXPIRED)):
            return f"muster stopped it: {why}"
    if not pod or pod.has_ended or not (run := timing.run_of(pod)) or not run.limit:
        return ""
    ends = times.moment(run.started + run.limit, time.time())
    return f"its time limit of {show_duration(run.limit)} ends it at {ends}"


def _notice(work: Work) -> str:
    marks = (pod.metadata.annotations.get(names.STOPS_AT) for pod in work.pods if not pod.has_ended)
    first = min(filter(None, marks), default="")
    return f"muster has given it notice, and stops it at {first}; its Stopping Event says why" if first else ""


def _yielding(pod: k8s.Pod | None) -> str:
    if pod and not pod.has_ended and (run := timing.run_of(pod)) and run.opportunistic:
        return "this run is opportunistic, so it is preempted as soon as other work needs its room"
    return ""


def _unmanaged(pod: k8s.Pod | None) -> str:
    if pod and names.ASSIGNED_QUEUE not in pod.metadata.annotations:
        return f"it did not pass through a queue; muster queues new pods in namespaces labelled {names.ENABLED}=true"
    return ""


async def _refusal_of_pods(api: Api, work: Work) -> str:
    """Returns why the controller could not create pods, if the caller may read that. The refusal went only to it."""
    with unless_forbidden():
        return (await _refusal(api, work)).removeprefix("Error creating: ")
    return ""


async def _refusal(api: Api, work: Work) -> str:
    live = sum(not each.has_ended for each in work.pods)
    if work.job:
        is_short = not jobs.is_finished(work.job) and live < jobs.pods_wanted(work.job)
        return await _failed_create(api, work.job.metadata.uid) if is_short else ""
    if work.kind not in ("deployment", "replicaset", "statefulset"):
        return ""
    found: Json = await api.find(path(f"{work.kind}s", api.namespace, work.name)) or {}
    if work.kind == "statefulset":
        return await _failed_create(api, found["metadata"]["uid"]) if found and live < found["spec"]["replicas"] else ""
    conditions = found.get("status", {}).get("conditions", ())
    return str(next((each["message"] for each in conditions if each["type"] == "ReplicaFailure"), ""))


async def _failed_create(api: Api, uid: str) -> str:
    events = (await api.get(path("events", api.namespace), fieldSelector=f"involvedObject.uid={uid}"))["items"]
    tries = [each for each in events if each.get("reason") in ("FailedCreate", "SuccessfulCreate")]
    last: Json = max(
        tries, key=lambda each: (each.get("lastTimestamp") or "", each["reason"] == "FailedCreate"), default={}
    )
    return str(last["message"]) if last.get("reason") == "FailedCreate" else ""
