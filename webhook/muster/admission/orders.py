"""Judges a hold, a release, a move, or a change of priority or time limit, and signs it with the caller's name."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from muster import names
from muster.admission import limit_orders, terms
from muster.admission.context import Context
from muster.admission.object_acceptance import ObjectReview
from muster.admission.review import Caller, Request, Verdict
from muster.admission.workload_objects import submitter_of
from muster.catalog import priority
from muster.core.quota.acceptance import Terms, TimeLimit
from muster.core.quota.placement import Unplaced
from muster.core.values.events import EventReason
from muster.core.values.overview import LimitView
from muster.core.values.queues import ROOT, lineage
from muster.core.values.timing import OrderedLimit, Timing, shortest, show_duration
from muster.dialects import jobs, kueue, spark, time_limits, timing
from muster.dialects.marks import Invalid, quoted
from muster.dialects.orders import LogEntry, Orders, orders_of
from muster.dialects.pods import accepted_earlier, read_marks
from muster.dialects.templates import Defaults
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.kinds import operators_kind
from muster.kube import objects as k8s
from muster.kube.shapes import request_of

_LOG_ENTRIES_KEPT, _HIGHEST = 5, 10**9
_ONLY_WAITING = "only waiting work can be held, moved or given another priority"


class _Work(NamedTuple):
    """What an order is given to, as it was before any order."""

    queue: str
    priority: int
    priority_class: str
    check_move: Callable[[str], list[str]]  # Judges the work as if it were submitted to a queue, and returns warnings.
    check_that_it_waits: Callable[[], None]
    limit: LimitView  # Its time limit as far as the object shows it, for work that the leader has nothing of.
    has_ended: bool


async def judge(context: Context, request: Request) -> Verdict:
    meta, old = request.read(k8s.Object).metadata, request.read(k8s.Object, old=True).metadata
    before, asked, caller = orders_of(old), orders_of(meta), request.user_info
    is_administrator = context.rights is not None and await context.rights.is_cluster_administrator(caller)
    await context.catch_up(k8s.Metadata(namespace=request.namespace))
    kind = operators_kind(request.kind.api_version, request.kind.kind)
    job = await context.read_object(request, kind, old=True) if kind else None
    if job and job.parent:  # Its operator has copied the orders of the job that it is part of.
        return Verdict()
    work = _operators_object(context, job) if job else _pod_or_job(context, request)
    submitted_to, original = work.queue, work.priority
    queue, verdict = before.queue or submitted_to, Verdict()
    held_by = (before.held_by or caller.username) if asked.held_by else ""
    after = replace(before, held_by=held_by, priority=asked.priority)

    def administers(path: str) -> bool:
        specs = filter(None, map(context.directory.tree.queues.get, lineage(path)))
        return is_administrator or any(spec.admins.grants(caller.username, caller.groups) for spec in specs)

    if asked.queue != before.queue:
        queue = _target(context, request.namespace, caller, asked.queue, is_administrator=is_administrator)
        verdict.warnings += work.check_move(queue)
        class_name = work.priority_class or context.directory.default_class(submitted_to or ROOT)
        if priority.is_kept_from(context.directory, queue, class_name) and not is_administrator:
            raise Invalid(f"it cannot move to queue {queue}, whose priority.class is not {quoted(class_name)}")
        if before.limit and not (work.limit.is_service or administers(queue)):
            context.directory.check(request.namespace, queue, Terms(TimeLimit(before.limit.seconds, "as it was set")))
        after = replace(after, queue=queue)
        if after.priority is not None and after.priority > original and not administers(queue):
            after = replace(after, priority=None)  # A raise in one queue does not carry over to another.
    was, now = (original if each.priority is None else each.priority for each in (before, after))
    if abs(now) > _HIGHEST and now != was:
        raise Invalid(f"a priority is between -{_HIGHEST} and {_HIGHEST}")
    if now > was and not administers(queue):
        rights = f"the adminacl of queue {queue} or a cluster administrator"
        raise Invalid(f"raising a priority, here from {was}, needs {rights}")
    changes = _changes(before, after, was, now)
    entries = [LogEntry(time.time(), reason, f"{caller.username} {did}") for reason, did in changes]
    if any(entry.reason != EventReason.RELEASED for entry in entries):
        work.check_that_it_waits()
    if asked.extend_by is not None or (limit_orders.is_edited(old, meta) and not work.has_ended):
        view = await _limit_of(context, request, work, queue)
        limit = limit_orders.judge(context, old, meta, view, is_administrator=administers(view.queue))
        entries.append(_limit_entry(caller, before.limit.seconds if before.limit else view.limit, limit))
        after = replace(after, limit=limit)
    signed = replace(after, log=(*before.log, *entries)[-_LOG_ENTRIES_KEPT:]).encode()
    if entries or names.ORDERS in meta.annotations | old.annotations:
        verdict.change("/metadata/annotations", meta.annotations, meta.annotations | {names.ORDERS: signed})
    return verdict


async def _limit_of(context: Context, request: Request, work: _Work, queue: str) -> LimitView:
    if work.has_ended:
        raise Invalid("it has ended")
    meta = request.read(k8s.Object).metadata
    if request.kind.kind == "Pod" and spark.role(meta) == spark.EXECUTOR:
        raise Invalid("a Spark executor has the time limit of its driver")
    if view := await limit_orders.current_limit(context, request, meta.uid):
        # The queue's max binds a bare pod even if it restarts for ever.
        return dataclasses.replace(view, is_service=work.limit.is_service)
    if work.limit.has_run_for is not None:
        raise Invalid("muster did not start it, or does not know its pods yet, and so cannot change its time limit")
    default = Timing(work.limit.limit, work.limit.is_service).limit_in(context.directory.tree.spec(queue).properties)
    return dataclasses.replace(work.limit, queue=queue, limit=default)


def _limit_entry(caller: Caller, was: float | None, limit: OrderedLimit | None) -> LogEntry:
    if not limit:
        return LogEntry(time.time(), EventReason.TIME_LIMIT_CHANGED, f"{caller.username} removed its time limit")
    change = f"from {show_duration(was) if was else 'none'} to {show_duration(limit.seconds)}"
    return LogEntry(limit.at, EventReason.TIME_LIMIT_CHANGED, f"{caller.username} changed its time limit {change}")


def _pod_or_job(context: Context, request: Request) -> _Work:
    job = request.read(k8s.Job, old=True) if request.kind.kind == "Job" else None
    pod = job.spec.template if job else request.read(k8s.Pod, old=True)
    meta = replace(pod.metadata, namespace=request.namespace)
    if job:
        queue = context.place(meta, submitter_of(meta), accepted_earlier(meta)).queue
        value = priority.of_new_pod(context.directory, pod, queue).value
    else:
        queue, value = meta.annotations.get(names.ASSIGNED_QUEUE, ""), priority.of_existing_pod(pod)
    check_move = partial(_check_move, context, meta, pod, job)
    check_that_it_waits = partial(_check_that_it_waits, pod, job)
    limit = LimitView(
        queue, (timing.of_job(job) if job else timing.of_pod(pod)).limit, not timing.is_bound_by_queue(pod)
    )
    if not (job or pod.is_gated_by(names.GATE)):
        limit = dataclasses.replace(limit, has_run_for=0)
    has_ended = jobs.is_finished(job) if job else pod.has_ended
    return _Work(queue, value, pod.spec.priority_class_name, check_move, check_that_it_waits, limit, has_ended)


def _operators_object(context: Context, job: JobObject) -> _Work:
    meta, submitter = job.metadata, submitter_of(job.metadata)
    queue = context.place(meta, submitter, accepted_earlier(meta), job.queue).queue
    templates = [each.template for each in job.layout.sets] if job.layout and job.layout.sets else [k8s.Pod()]
    pods = [each if kueue.priority_class(each.metadata) else replace(each, metadata=meta) for each in templates]
    lowest = min((priority.of_new_pod(context.directory, pod, queue) for pod in pods), key=lambda each: each.value)

    def check_move(target: str) -> list[str]:
        review = ObjectReview(context, job, submitter, Verdict())
        review.check_in(target)
        return review.verdict.warnings

    def check_that_it_waits() -> None:
        if job.has_ended or context.is_running(job):
            raise Invalid(f"{job.title} has started, and {_ONLY_WAITING}")

    highest = max(pods, key=lambda pod: pod.spec.priority_class_name.startswith(priority.SYSTEM_PREFIX))
    declared = shortest(*(time_limits.readable(each, stamped=False) for each in (meta, *job.templates)))
    limit = LimitView(queue, declared, job.kind.is_service, has_run_for=0 if context.is_running(job) else None)
    class_name = highest.spec.priority_class_name
    return _Work(queue, lowest.value, class_name, check_move, check_that_it_waits, limit, job.has_ended)


def _check_move(context: Context, meta: k8s.Metadata, pod: k8s.Pod, job: k8s.Job | None, queue: str) -> list[str]:
    """Judges the work as if it were submitted to that queue. Returns warnings."""
    is_bounded = timing.is_bound_by_queue(pod)
    # A Job's own limit replaces the copy on its template.
    own = replace(meta, annotations=terms.without_timing_copies(meta.annotations)) if job else meta
    limit = time_limits.declared(own, *([job.metadata] if job else [])) if is_bounded else None
    if job and jobs.gang_name(job):
        asked = terms.of_gang("", jobs.gang_spec(job, Defaults(meta.namespace)), limit)
    else:
        one = request_of(pod.spec)
        context.directory.check(meta.namespace, queue, Terms(request=one))
        asked = terms.of_pod(meta, read_marks(meta), one, limit)
    context.directory.check(meta.namespace, queue, asked)
    if limit or not is_bounded:
        return []
    deadlines = pod.spec.active_deadline_seconds, job.spec.active_deadline_seconds if job else None
    return terms.queue_max_warnings(context.directory, queue, *deadlines, is_bare=timing.is_bare_service(pod))


def _target(context: Context, namespace: str, caller: Caller, asked: str, *, is_administrator: bool) -> str:
    """Returns where the rules would put the caller's own work in that queue. An administrator may name any leaf."""
    name, tree = asked.lower(), context.directory.tree
    leaves = [path for path, spec in tree.queues.items() if not spec.is_parent and f".{path}".endswith(f".{name}")]
    if is_administrator and len(leaves) == 1:
        return leaves[0]
    try:
        placed = context.directory.place(namespace, asked, caller.username, caller.groups)
    except Unplaced as error:
        raise Invalid(f"it cannot move to {quoted(asked)}: {str(error).partition(': ')[2] or error}") from None
    if not f".{placed.queue}".endswith(f".{name}"):
        cause = placed.warning.partition(": ")[2] or "there is no queue file, so each namespace has one queue"
        raise Invalid(f"it cannot move to {quoted(asked)}: {cause}")
    return placed.queue


def _changes(before: Orders, after: Orders, was: int, now: int) -> Iterator[tuple[str, str]]:
    if bool(before.held_by) != bool(after.held_by):
        yield (EventReason.HELD, "put it on hold") if after.held_by else (EventReason.RELEASED, "released it")
    if before.queue != after.queue:
        yield EventReason.MOVED, f"moved it to queue {after.queue}"
    if was != now:
        yield EventReason.PRIORITY_CHANGED, f"changed its priority from {was} to {now}"


def _check_that_it_waits(pod: k8s.Pod, job: k8s.Job | None) -> None:
    if job and (jobs.is_finished(job) or (jobs.gang_name(job) and job.status.ready)):
        raise Invalid(f"the Job has started, and {_ONLY_WAITING}")
    if not job and (pod.has_ended or not pod.is_gated_by(names.GATE)):
        raise Invalid(f"the pod does not wait for muster, and {_ONLY_WAITING}")
    if spark.role(pod.metadata) == spark.EXECUTOR:
        raise Invalid("a Spark executor goes with its driver; name the driver instead")
