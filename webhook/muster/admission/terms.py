"""Reads what a pod, a template or a Job asks of its queue, and warns of limits that its submitter may not expect."""

from dataclasses import replace

from muster import names
from muster.catalog.directory import Directory
from muster.core.quota.acceptance import Terms, TimeLimit
from muster.core.values.model import GangSpec
from muster.core.values.resources import Amounts, add, tally
from muster.core.values.timing import shortest, show_duration
from muster.dialects import native, notice, opportunistic, time_limits
from muster.dialects.marks import Invalid, Marks
from muster.kube import objects as k8s
from muster.kube.shapes import request_of


def readable_request(spec: k8s.PodSpec) -> Amounts:
    try:
        return request_of(spec)
    except ValueError as error:
        raise Invalid(f"a resource request cannot be read: {error}") from None


def of_pod(meta: k8s.Metadata, marks: Marks, own_request: Amounts, limit: TimeLimit | None) -> Terms:
    each_member = own_request if meta.marker(names.GANG_SIZE) else None
    terms = of_gang(marks.gang, marks.spec or GangSpec(()), limit, each_member)
    named = native.flavors(meta)
    flavors = named if marks.spec and len(marks.spec.groups) == 1 else ()
    return replace(terms, flavors=flavors, named_flavors=(*named, *terms.named_flavors))


def of_gang(name: str, spec: GangSpec, limit: TimeLimit | None, each_member: Amounts | None = None) -> Terms:
    """Returns a gang's terms. `each_member` is the request of a member whose task group declares none."""
    request = tally()
    for group in spec.groups:
        add(request, group.shape.request if group.shape else each_member or {"pods": 1}, group.minimum)
    named = tuple(name for group in spec.groups if group.shape for name in group.shape.flavors)
    return Terms(limit, name, request, spec.flavors, named)


def queue_max_warnings(directory: Directory, queue: str, *deadlines: float | None, is_bare: bool = False) -> list[str]:
    """Returns a warning if the queue's max will stop work without a time limit sooner than it seems to expect."""
    most = directory.tree.spec(queue).properties.max_time_limit
    deadline = shortest(*deadlines)
    if not most or (deadline and deadline <= most):
        return []
    stopped = f"it will be stopped after {show_duration(most)}, the time.limit.max of queue {queue}"
    if deadline:
        return [f"{stopped}, although its activeDeadlineSeconds is longer"]
    return [f"{stopped}; only the pods of a Deployment, StatefulSet or the like run without a limit"] if is_bare else []


def opportunistic_queue_warnings(directory: Directory, queue: str, *places: k8s.Metadata) -> list[str]:
    """Returns a warning if the work declines to be opportunistic in a queue where all work is."""
    if opportunistic.is_declined(*places) and directory.tree.spec(queue).properties.opportunistic:
        return [f'{names.OPPORTUNISTIC}: "false" has no effect, since all work in queue {queue} is opportunistic']
    return []


def notice_warnings(directory: Directory, queue: str, *places: k8s.Metadata) -> list[str]:
    """Returns a warning if the queue will cut the notice that the work asks for."""
    asked, most = notice.asked(*places), directory.tree.spec(queue).properties.preemption_notice
    if not asked or asked <= most:
        return []
    given = f"only {show_duration(most)}" if most else "none"
    cause = f"the preemption.notice of queue {queue}"
    return [f"{names.NOTICE} is {show_duration(asked)}, but it gets {given} before a preemption, because of {cause}"]


def with_timing_of(workload: k8s.Metadata, annotations: dict[str, str]) -> dict[str, str]:
    """Returns a template's annotations with copies of its workload's limit, notice and opportunistic marker.

    Each copy has a key of its own. Under the user's key it would pass for the template's own, and outlive an edit.
    """
    found = without_timing_copies(annotations)
    if limit := time_limits.declared(workload):
        found[names.WORKLOAD_TIME_LIMIT] = show_duration(limit.seconds)
    if asked := notice.asked(workload):
        found[names.WORKLOAD_NOTICE] = show_duration(asked)
    if opportunistic.is_set(workload):
        found[names.WORKLOAD_OPPORTUNISTIC] = "true"
    return found


def without_timing_copies(annotations: dict[str, str]) -> dict[str, str]:
    copies = names.WORKLOAD_TIME_LIMIT, names.WORKLOAD_NOTICE, names.WORKLOAD_OPPORTUNISTIC
    return {key: value for key, value in annotations.items() if key not in copies}
