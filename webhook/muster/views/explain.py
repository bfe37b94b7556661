"""`muster explain`: finds what was named, and says as much as the caller's rights allow."""

import time
from datetime import datetime

import msgspec

from muster import names
from muster.core.values.causes import Cause, Code, remedy
from muster.core.values.explanation import Explanation
from muster.core.values.timing import show_duration
from muster.dialects import timing
from muster.dialects.pods import submitted
from muster.dialects.workload_gangs import deployment_of
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, Json
from muster.views import times
from muster.views.explain_namespace import add_from_namespace
from muster.views.lookup import NotFound as NotFound
from muster.views.lookup import Work, find_work, is_gated
from muster.views.refused_pods import refusal_of_pods
from muster.views.replay import read_cluster

WAITS = "waits"
_SHORT_OF_ROOM = (Code.AT_MAX, Code.NO_ROOM, Code.BEHIND_SERVICE, Code.AT_RESOURCE_QUOTA)


async def investigate(api: Api, subject: str) -> Explanation:
    work = await find_work(api, subject)
    pod, job, gang = work.pod, work.job, work.gang
    queue = gang.get("queue") or (pod.metadata.annotations.get(names.ASSIGNED_QUEUE, "") if pod else "")
    found = Explanation(f"{work.kind} {api.namespace}/{work.name}", WAITS, queue)
    recorded = msgspec.convert(gang.get("cause", {"code": ""}), Cause)
    if job and job.spec.suspend and names.HELD in job.metadata.annotations:
        meta, found.cause, cause = job.metadata, gang.get("message", ""), recorded
    elif pod and is_gated(pod):
        meta, found.cause, cause = pod.metadata, _said(pod), _cause_on(pod)
    elif refusal := await refusal_of_pods(api, work):
        found.state = "has too few pods" if any(not each.has_ended for each in work.pods) else "has no pods"
        found.cause, found.code = f"its pods are refused: {refusal}", Code.PODS_REFUSED
        found.remedy = remedy(found.code)
        return found
    elif pod and recorded.code == Code.BROKEN and not pod.has_ended:
        meta, found.state, found.cause, cause = pod.metadata, "is not whole", gang["message"], recorded
    else:
        found.state, found.cause = _state(pod, job), (pod and pod.unschedulable) or gang.get("message", "")
        found.note = _time_left(pod, job)
        return found
    found.code, found.since = cause.code, submitted(meta)
    try:
        await _add_from_whole_cluster(api, found, meta.uid)
    except* ApiError as errors:
        if any(isinstance(error, ApiError) and error.status != 403 for error in errors.exceptions):
            raise
        await add_from_namespace(api, found, cause, work)
    found.cause = found.cause or "muster has given no reason yet; `muster doctor` shows whether its reconciler runs"
    _notice_rollout(found, work)
    found.remedy = remedy(found.code) if found.code else "run `muster doctor`"
    if found.code == Code.BROKEN and (due := gang.get("repairDeadline")):
        when = times.moment(datetime.fromisoformat(due).timestamp(), time.time())
        found.note = f"unless it is whole by {when}, it gives up its lost seats or is evicted"
    return found


def _notice_rollout(found: Explanation, work: Work) -> None:
    """A Deployment keeps its old pods until new ones are ready, and those may be waiting for that very room."""
    if not (work.pod and found.code in _SHORT_OF_ROOM and (name := deployment_of(work.pod.metadata))):
        return
    kin = (each for each in work.neighbours if deployment_of(each.metadata) == name and not each.has_ended)
    old = [each for each in kin if each.metadata.controller.uid != work.pod.metadata.controller.uid]
    if staying := sum(bool(each.spec.node_name and not each.metadata.deletion_timestamp) for each in old):
        found.code = Code.OWN_OLD_PODS
        found.cause += f"; its rollout keeps {staying} old pod{'s' * (staying > 1)} running until new ones are ready"


def waits(found: Explanation) -> bool:
    """Whether it is muster that it waits for."""
    return found.state == WAITS


def as_json(found: Explanation) -> Json:
    fields: Json = msgspec.to_builtins(found)
    start, since = fields.pop("expected_start"), fields.pop("since")
    timed = {
        "expectedStart": None if start is None else times.rfc3339(start),
        "waitingSince": None if since is None else times.rfc3339(since),
        "expectedFrom": fields.pop("expected_from"),
        "limitToPassSeconds": fields.pop("limit_to_pass"),
    }
    return fields | timed


def _said(pod: k8s.Pod) -> str:
    message = pod.status.condition("PodScheduled").message
    return "" if message.startswith("Scheduling is blocked") else message  # The API server's own words.


def _cause_on(pod: k8s.Pod) -> Cause:
    try:
        return msgspec.json.decode(pod.metadata.annotations.get(names.CAUSE, ""), type=Cause)
    except msgspec.DecodeError:  # It has none yet, or one that it was created with.
        return Cause("")


def _state(pod: k8s.Pod | None, job: k8s.Job | None) -> str:
    if pod is None:
        return "is suspended, and not by muster" if job and job.spec.suspend else "has no pods"
    if pod.has_ended:
        return f"has {pod.status.phase.lower()}{': ' * bool(pod.status.message)}{pod.status.message}"
    if pod.spec.node_name:
        return f"does not wait: {pod.metadata.name} is {pod.status.phase} on node {pod.spec.node_name}"
    if pod.spec.scheduling_gates:
        return f"waits behind the scheduling gate {pod.spec.scheduling_gates[0].name}, which is not muster's"
    admitted = names.ASSIGNED_QUEUE in pod.metadata.annotations
    return f"waits for {pod.spec.scheduler_name}; muster {'has admitted' if admitted else 'does not manage'} it"


def _time_left(pod: k8s.Pod | None, job: k8s.Job | None) -> str:
    for each in (job, pod):
        if each and (why := each.metadata.annotations.get(names.EXPIRED)):
            return f"muster stopped it: {why}"
    if not pod or pod.has_ended or not (run := timing.run_of(pod)) or not run.limit:
        return ""
    ends = times.moment(run.started + run.limit, time.time())
    return f"its time limit of {show_duration(run.limit)} ends it at {ends}"


async def _add_from_whole_cluster(api: Api, found: Explanation, uid: str) -> None:
    core = await read_cluster(api)
    core.decide(time.time())
    core.explain(found, uid)
