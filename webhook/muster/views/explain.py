"""`muster explain`: finds what was named, and says as much as the caller's rights allow."""

import time
from collections import defaultdict
from datetime import datetime

import msgspec

from muster import names
from muster.core.values.causes import Cause, remedy
from muster.core.values.explanation import Explanation, largest_holders
from muster.core.values.queues import ROOT, lineage
from muster.core.values.resources import Tally, add, tally
from muster.core.values.timing import show_duration
from muster.dialects import timing
from muster.dialects.pods import assigned_gang
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, Json
from muster.kube.shapes import request_of
from muster.views import times
from muster.views.finding_work import NotFound as NotFound
from muster.views.finding_work import find_work, if_allowed, is_gated
from muster.views.replay import read_cluster

_WAITS = "waits"


async def investigate(api: Api, subject: str) -> Explanation:
    work = await find_work(api, subject)
    kind, name, pod, job, gang, pods = work.kind, work.name, work.pod, work.job, work.gang, work.neighbours
    queue = gang.get("queue") or (pod.metadata.annotations.get(names.ASSIGNED_QUEUE, "") if pod else "")
    found = Explanation(f"{kind} {api.namespace}/{name}", _WAITS, queue)
    if job and job.spec.suspend and names.HELD in job.metadata.annotations:
        uid, found.cause = job.metadata.uid, gang.get("message", "")
        cause = msgspec.convert(gang.get("cause", {"code": ""}), Cause)
    elif pod and is_gated(pod):
        uid, found.cause, cause = pod.metadata.uid, _said(pod), _cause_on(pod)
    else:
        found.state, found.cause = _state(pod, job), (pod and pod.unschedulable) or gang.get("message", "")
        found.note = _time_left(pod, job)
        return found
    found.code = cause.code
    try:
        await _add_from_whole_cluster(api, found, uid)
    except* ApiError as errors:
        if any(isinstance(error, ApiError) and error.status != 403 for error in errors.exceptions):
            raise
        await _add_from_namespace(api, found, cause, pod, pods, gang)
    found.cause = found.cause or "muster has given no reason yet; `muster doctor` shows whether its reconciler runs"
    found.remedy = remedy(found.code)
    return found


def waits(found: Explanation) -> bool:
    """Whether it is muster that it waits for."""
    return found.state == _WAITS


def as_json(found: Explanation) -> Json:
    fields: Json = msgspec.to_builtins(found)
    start = fields.pop("expected_start")
    timed = {
        "expectedStart": None if start is None else times.rfc3339(start),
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


async def _add_from_namespace(
    api: Api, found: Explanation, cause: Cause, pod: k8s.Pod | None, pods: list[k8s.Pod], gang: Json
) -> None:
    found.note = "your rights show only this namespace; an administrator also sees the whole line, and preemption"
    if start := gang.get("expectedStart"):
        found.expected_start = datetime.fromisoformat(start).timestamp()
        found.expected_from = times.RESTS_ON[gang["expectedFrom"]]
    else:
        found.expected_from = "its Gang record gives none" if gang else "a pod on its own has no Gang record to show it"
    binding = cause.queue or ROOT
    held: dict[str, Tally] = defaultdict(tally)
    waiting: dict[str, int] = {}
    for each in pods:
        meta, queue = each.metadata, each.metadata.annotations.get(names.ASSIGNED_QUEUE, "")
        if is_gated(each) and queue == found.queue:
            waiting.setdefault(assigned_gang(meta) or meta.name, each.spec.priority)
        elif not (is_gated(each) or each.has_ended) and binding in lineage(queue):
            who = assigned_gang(meta) or meta.controller.name or meta.name
            add(held[f"{meta.namespace}/{who}"], request_of(each.spec))
    found.holders = largest_holders(held, cause.resources)
    if pod and (own := gang.get("name") or pod.metadata.name) in waiting:
        line = sorted(waiting, key=lambda name: -waiting[name])
        found.place = f"{line.index(own) + 1} of the {len(line)} from this namespace in queue {found.queue}"
    for usage in await if_allowed(api, "queueusages"):
        if usage["spec"]["path"] == binding:
            limits, used = usage["spec"]["max"].items(), usage["status"]["used"]
            found.numbers = "; ".join(f"{binding} uses {used.get(n, 0)} of its max of {most} {n}" for n, most in limits)
