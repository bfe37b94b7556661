"""What `explain` can say with rights in one namespace alone."""

from collections import defaultdict

from muster import names
from muster.core.values.causes import Cause, Code
from muster.core.values.explanation import Explanation, largest_holders
from muster.core.values.queues import lineage
from muster.core.values.resources import Tally, add, on_flavor, tally
from muster.dialects.pods import assigned_gang, submitted
from muster.kube import objects as k8s
from muster.kube.client import Api, Json
from muster.kube.shapes import request_of, shape_of
from muster.views import times
from muster.views.lookup import Work, is_gated
from muster.views.queues import Queues
from muster.views.rights import unless_forbidden
from muster.views.titles import title_of

_ABOUT_HOLDERS = (Code.AT_MAX, Code.AT_MAX_APPLICATIONS, Code.NO_ROOM, Code.BEHIND_SERVICE)


async def add_from_namespace(api: Api, found: Explanation, cause: Cause, work: Work) -> None:
    found.note = "your rights show only this namespace; an administrator also sees the whole line, and preemption"
    if start := work.gang.get("expectedStart"):
        found.expected_start = times.parse(start)
        found.expected_from = times.RESTS_ON[work.gang["expectedFrom"]]
    elif work.gang:
        found.expected_from = "its Gang record gives none"
    else:
        found.expected_from = "a pod on its own has no Gang record to show it"
    found.holders = _holders(cause, work) if cause.code in _ABOUT_HOLDERS else []
    found.place = _place_in_line(found.queue, work)
    found.numbers = usage_of(await visible_queues(api), cause.queue, cause)


async def visible_queues(api: Api) -> dict[str, Json]:
    """Returns the queues that the caller may see, by path."""
    queues = Queues(api, "")
    with unless_forbidden():
        await queues.read()
    return {each["path"]: each for each in queues.all()}


def spent_budgets(queues: dict[str, Json], path: str) -> list[Json]:
    """Returns the spent budgets of the queue and its ancestors. Each has the `path` of its queue."""
    budgets = (each | {"path": step} for step in lineage(path) for each in queues.get(step, {}).get("budgets", ()))
    return [each for each in budgets if not each["leftHours"]]


def describe_budget(budget: Json) -> str:
    spent, hours = (f"{budget[key]:,.3f}".rstrip("0").rstrip(".") for key in ("spentHours", "hours"))
    period = f"this {budget['per']}, which ends at {budget['periodEnd']}"
    return f"{budget['path']} has spent {spent} of its {hours} hours of {budget['resource']} {period}"


def usage_of(queues: dict[str, Json], path: str, cause: Cause) -> str:
    """Describes how much of the queue's limits is used, or returns "" if the caller may not see that."""
    if not (queue := queues.get(path)):
        return ""
    if cause.code == Code.BUDGET_SPENT:
        return "; ".join(map(describe_budget, spent_budgets(queues, path)))
    if cause.code == Code.AT_MAX_APPLICATIONS:
        return f"{path} runs {queue['applications']} applications"
    short = (name for name in queue["max"] if name in cause.resources or not cause.resources)
    return "; ".join(f"{path} uses {queue['used'].get(n, 0)} of its max of {queue['max'][n]} {n}" for n in short)


def _holders(cause: Cause, work: Work) -> list[str]:
    """Returns the work in this namespace that uses most of what the waiting work is short of."""
    used: dict[str, Tally] = defaultdict(tally)
    waiter = work.pod or (work.job.spec.template if work.job else None)
    for pod in (each for each in work.namespace_pods if not (is_gated(each) or each.has_ended)):
        meta = pod.metadata
        if cause.queue:
            is_in_the_way = cause.queue in lineage(meta.annotations.get(names.ASSIGNED_QUEUE, ""))
        else:
            is_in_the_way = waiter is not None and _is_surely_in_the_way(pod, waiter)
        if is_in_the_way:
            amounts = on_flavor(request_of(pod.spec), meta.annotations.get(names.ASSIGNED_FLAVOR, ""))
            name = title_of(meta) or assigned_gang(meta) or meta.controller.name or meta.name
            add(used[f"{meta.namespace}/{name}"], amounts)
    return largest_holders(used, cause.resources or ["cpu" if all(each["cpu"] for each in used.values()) else "pods"])


def _is_surely_in_the_way(pod: k8s.Pod, waiter: k8s.Pod) -> bool:
    """Whether `pod` is bound and asks for the same kind of node as `waiter`. Nodes cannot be read here."""
    own, wanted = (shape_of(each.spec, each.metadata.namespace, each.metadata.labels) for each in (pod, waiter))
    has_devices = all(name in own.request for name in wanted.request if "/" in name)
    is_anywhere = not any(term.labels or term.fields for term in wanted.nodes.terms)
    return bool(pod.spec.node_name) and has_devices and (is_anywhere or own.nodes.terms == wanted.nodes.terms)


def _place_in_line(queue: str, work: Work) -> str:
    waiting: dict[str, tuple[int, float]] = {}  # The sort key of each gang or lone pod: by priority, then by age.
    for pod in filter(is_gated, work.namespace_pods):
        if pod.metadata.annotations.get(names.ASSIGNED_QUEUE) == queue:
            name = assigned_gang(pod.metadata) or pod.metadata.name
            waiting.setdefault(name, (-pod.spec.priority, submitted(pod.metadata)))
    for gang in work.namespace_gangs:
        if (gang.get("queue"), gang.get("phase")) == (queue, "Queued"):
            _, since = waiting.get(gang["name"], (0, gang["created"].timestamp()))
            waiting[gang["name"]] = -gang["priority"], since
    if (own := work.gang.get("name") or (work.pod.metadata.name if work.pod else "")) not in waiting:
        return ""
    line = sorted(waiting, key=waiting.__getitem__)
    return f"{line.index(own) + 1} of the {len(line)} from this namespace in queue {queue}"
