"""What `explain` can say with rights in one namespace alone."""

from collections import defaultdict
from datetime import datetime

import msgspec

from muster import names
from muster.core.values.causes import Cause, Code
from muster.core.values.explanation import Explanation, largest_holders
from muster.core.values.queues import lineage
from muster.core.values.resources import Tally, add, on_flavor, tally
from muster.dialects.pods import assigned_gang, submitted
from muster.kube import objects as k8s
from muster.kube.client import Api, Json
from muster.kube.shapes import request_of, shape_of
from muster.reconciler.usage.reports import COPY
from muster.views import times
from muster.views.lookup import Work, if_allowed, is_gated

_ABOUT_HOLDERS = (Code.AT_MAX, Code.AT_MAX_APPLICATIONS, Code.NO_ROOM, Code.BEHIND_SERVICE)


async def add_from_namespace(api: Api, found: Explanation, cause: Cause, work: Work) -> None:
    found.note = "your rights show only this namespace; an administrator also sees the whole line, and preemption"
    if start := work.gang.get("expectedStart"):
        found.expected_start = datetime.fromisoformat(start).timestamp()
        found.expected_from = times.RESTS_ON[work.gang["expectedFrom"]]
    else:
        found.expected_from = (
            "its Gang record gives none" if work.gang else "a pod on its own has no Gang record to show it"
        )
    found.holders = _holders(cause, work) if cause.code in _ABOUT_HOLDERS else []
    found.place = await _place(api, found.queue, work)
    found.numbers = await usage_of(api, cause.queue, cause)


async def usage_of(api: Api, queue: str, cause: Cause) -> str:
    usages = await if_allowed(api, "queueusages")
    for report in () if usages else await if_allowed(api, "usagereports", api.namespace):
        if report["metadata"]["name"] == COPY:
            usages = msgspec.json.decode(report["status"].get("queues", "[]"))
    for spec, status in ((each["spec"], each["status"]) for each in usages if each["spec"]["path"] == queue):
        if cause.code == Code.AT_MAX_APPLICATIONS:
            return f"{queue} runs {status['applications']} applications"
        limits = (each for each in spec["max"].items() if each[0] in cause.resources or not cause.resources)
        return "; ".join(f"{queue} uses {status['used'].get(n, 0)} of its max of {most} {n}" for n, most in limits)
    return ""


def _holders(cause: Cause, work: Work) -> list[str]:
    held: dict[str, Tally] = defaultdict(tally)
    waiter = work.job.spec.template if work.job else work.pod
    for pod in (each for each in work.neighbours if not (is_gated(each) or each.has_ended)):
        meta = pod.metadata
        queue = meta.annotations.get(names.ASSIGNED_QUEUE, "")
        if cause.queue in lineage(queue) if cause.queue else waiter and _is_surely_in_the_way(pod, waiter):
            amounts = on_flavor(request_of(pod.spec), meta.annotations.get(names.ASSIGNED_FLAVOR, ""))
            add(held[f"{meta.namespace}/{assigned_gang(meta) or meta.controller.name or meta.name}"], amounts)
    return largest_holders(held, cause.resources or ["cpu" if all(each["cpu"] for each in held.values()) else "pods"])


def _is_surely_in_the_way(pod: k8s.Pod, waiter: k8s.Pod) -> bool:
    """The nodes cannot be read, so it has to ask for the same kind."""
    own, wanted = (shape_of(each.spec, each.metadata.namespace, each.metadata.labels) for each in (pod, waiter))
    has_devices = all(name in own.request for name in wanted.request if "/" in name)
    is_anywhere = not any(term.labels or term.fields for term in wanted.nodes.terms)
    return bool(pod.spec.node_name) and has_devices and (is_anywhere or own.nodes.terms == wanted.nodes.terms)


async def _place(api: Api, queue: str, work: Work) -> str:
    waiting: dict[str, tuple[int, float]] = {}
    for pod in filter(is_gated, work.neighbours):
        if pod.metadata.annotations.get(names.ASSIGNED_QUEUE) == queue:
            name = assigned_gang(pod.metadata) or pod.metadata.name
            waiting.setdefault(name, (-pod.spec.priority, submitted(pod.metadata)))
    for record in await if_allowed(api, "gangs", api.namespace):
        gang: Json = record["spec"] | record["status"]
        if (gang.get("queue"), gang.get("phase")) == (queue, "Queued"):
            created = datetime.fromisoformat(record["metadata"]["creationTimestamp"]).timestamp()
            waiting[gang["name"]] = -gang["priority"], waiting.get(gang["name"], (0, created))[1]
    if (own := work.gang.get("name") or (work.pod.metadata.name if work.pod else "")) not in waiting:
        return ""
    line = sorted(waiting, key=waiting.__getitem__)
    return f"{line.index(own) + 1} of the {len(line)} from this namespace in queue {queue}"
