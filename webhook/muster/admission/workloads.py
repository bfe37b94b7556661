"""Stamps the submitter on a workload's pod template, because its pods will arrive as a controller."""

import time
from contextlib import suppress

from msgspec.structs import replace

from muster import names
from muster.admission import terms
from muster.admission.context import Context
from muster.admission.identity import is_trusted, stamps, submitter
from muster.admission.markers import marker_warnings
from muster.admission.review import Request, Verdict
from muster.admission.workload_acceptance import accept, accept_or_warn, check_new_limit
from muster.admission.workload_objects import HANDED_DOWN, STAMPS, Workload, submitter_of, without_stamps
from muster.core.quota.acceptance import TimeLimit
from muster.core.quota.placement import Unplaced
from muster.core.values.bounds import gang_excess
from muster.core.values.model import GangSpec
from muster.dialects import jobs, kueue, time_limits, workload_gangs
from muster.dialects.marks import Invalid, quoted
from muster.dialects.pods import accepted_earlier, read_declared, requested_queue
from muster.dialects.templates import Defaults
from muster.kube import objects as k8s
from muster.kube.client import Json

KINDS = ("Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


async def mutate(context: Context, request: Request) -> Verdict:
    workload, verdict = request.read(Workload), Verdict()
    pointer, template = workload.template()
    listed = context.settings.trusted_controllers
    is_controller = is_trusted(request.user_info, listed)
    who = submitter(request.user_info, template, listed) if is_controller else request.user_info
    own = _without_copies(request, template) if request.operation == "UPDATE" else template
    notes = own.annotations | stamps(who) | handed_down(workload.metadata, own)
    # A Deployment's ReplicaSet has a copy of a template that was judged already.
    is_copy = request.kind.kind == "ReplicaSet" and bool(workload.metadata.controller.uid)
    if not (is_copy and is_controller):
        notes.pop(names.ACCEPTED_QUEUE, None)
    if request.operation == "UPDATE":
        notes = _updated(context, request, workload, notes, verdict, is_copy=is_copy)
    elif not is_copy:
        notes = await _created(context, request, workload, notes, verdict)
    if not is_copy:
        notes = _hand_down_time(request, workload, notes, verdict)
    verdict.annotate(pointer, template, notes)
    return verdict


async def _created(
    context: Context, request: Request, workload: Workload, notes: dict[str, str], verdict: Verdict
) -> dict[str, str]:
    """Judges a new workload. Returns the annotations for its pod template."""
    kind, template = request.kind.kind, workload.pod.metadata
    notes.pop(names.JOB_GANG, None)
    meta = replace(template, namespace=request.namespace, annotations=notes)
    await context.catch_up(meta)
    gang = _prepare_job(request, meta, verdict) if kind == "Job" else None
    if gang:
        notes = notes | {names.JOB_GANG: gang[0]} | accept(context, request, workload, meta, verdict, gang)
    else:
        notes = notes | accept_or_warn(context, request, workload, meta, verdict)
    verdict.warnings += marker_warnings(context, request, workload, meta)
    if kind == "StatefulSet" and kueue.queue(workload.metadata) and not _declares_a_gang(meta):
        verdict.warnings.append(f"unlike Kueue, muster admits its pods one by one unless they have {names.GANG_SIZE}")
    return notes


def _updated(
    context: Context, request: Request, workload: Workload, notes: dict[str, str], verdict: Verdict, *, is_copy: bool
) -> dict[str, str]:
    """Judges what an edit changes. Returns the annotations for the pod template."""
    old, template = request.read(Workload, old=True), workload.pod.metadata
    before = old.pod.metadata
    has_new_pods = _changes_its_pods(request, template, notes)
    if not has_new_pods:  # A manifest that merely lacks the stamps changes nothing.
        kept = {key: text for key, text in before.annotations.items() if key in STAMPS}
        notes = without_stamps(template.annotations) | kept
    meta = replace(template, namespace=request.namespace, annotations=notes)
    who, earlier = submitter_of(meta), accepted_earlier(before)
    if (who.username, requested_queue(meta)) != (submitter_of(before).username, requested_queue(before)):
        earlier = None
        try:
            context.place(meta, who)
        except Unplaced as error:  # A rollout whose new pods are all refused would be seen only when one is lost.
            raise Invalid(f"whoever changes its pods becomes their submitter, and then {error}") from None
    if is_copy:
        return notes
    if workload.limit() != _readable_limit(old):
        check_new_limit(context, request, workload, meta, earlier, verdict)
    if has_new_pods:
        notes = notes | accept_or_warn(context, request, workload, meta, verdict, earlier)
    return notes


def _readable_limit(workload: Workload) -> TimeLimit | None:
    try:
        return workload.limit()
    except Invalid:  # It is older than the opt-in.
        return None


def handed_down(workload: k8s.Metadata, template: k8s.Metadata) -> dict[str, str]:
    """What a workload says for its pods, where their template does not."""
    gang = None if names.WORKLOAD_GANG in template.annotations else workload_gangs.by_min_member(workload, template)
    found = {
        names.QUEUE: "" if requested_queue(template) else requested_queue(workload),
        names.WORKLOAD_PRIORITY: "" if kueue.priority_class(template) else kueue.priority_class(workload),
        names.WORKLOAD_GANG: gang.encode() if gang else "",
        names.FLAVOR: "" if template.marker(names.FLAVOR) else workload.marker(names.FLAVOR),
    }
    return {key: text for key, text in found.items() if text}


def _without_copies(request: Request, template: k8s.Metadata) -> k8s.Metadata:
    """`kubectl apply` leaves in what was handed down before, where it would pass for the template's own word."""
    old = request.read(Workload, old=True)
    before = old.template()[1]
    copies: dict[str, str] = {}
    with suppress(Invalid):
        copies = handed_down(old.metadata, replace(before, annotations=without_stamps(before.annotations)))
    notes = template.annotations.items()
    return replace(
        template, annotations={k: v for k, v in notes if not v == copies.get(k) == before.annotations.get(k)}
    )


def _declares_a_gang(template: k8s.Metadata) -> bool:
    try:
        return bool(template.marker(names.TASK_GROUP) or read_declared(template))
    except Invalid:  # That has its own warning.
        return True


def _hand_down_time(request: Request, workload: Workload, notes: dict[str, str], verdict: Verdict) -> dict[str, str]:
    """Each workload hands its limit to what it makes: a CronJob to its Jobs, and the others to their pods."""
    limit = time_limits.declared(workload.metadata)
    if job := workload.spec.job_template:
        verdict.annotate(
            "/spec/jobTemplate/metadata", job.metadata, terms.with_time_limit(job.metadata.annotations, limit)
        )
        return notes
    if request.kind.kind == "Job" and request.operation == "UPDATE":  # The reconciler reads the Job itself.
        return notes
    if workload.spec.active_deadline_seconds:
        notes = notes | {names.WORKLOAD_DEADLINE: str(workload.spec.active_deadline_seconds)}
    return terms.with_time_limit(notes, limit)


def _changes_its_pods(request: Request, template: k8s.Metadata, notes: dict[str, str]) -> bool:
    """Whether the edit gives the workload other pods. If so, whoever made it becomes their submitter."""
    before = request.read(Workload, old=True).template()[1].annotations
    if request.kind.kind == "Job":
        if template.annotations.get(names.QUEUE) not in (None, before.get(names.QUEUE)):
            raise Invalid("a Job's queue cannot change by an edit; while it waits, use `muster move`")
        return False
    is_alike = all(notes.get(key) == before.get(key) for key in HANDED_DOWN)
    return not is_alike or _bare(request, old=True) != _bare(request, old=False)


def _bare(request: Request, *, old: bool) -> Json:
    spec = request.read(Json, old=old)["spec"]
    template: Json = (spec.get("jobTemplate") or {"spec": spec})["spec"]["template"]
    meta = template.get("metadata", {})
    notes = without_stamps(meta.get("annotations", {}))
    notes.pop(_RESTARTED_AT, None)  # Whoever only restarts the pods does not become their submitter.
    of_jobs = (spec.get("jobTemplate") or {}).get("metadata") or {}
    queue = requested_queue(
        k8s.Metadata(labels=of_jobs.get("labels") or {}, annotations=of_jobs.get("annotations") or {})
    )
    return template | {"metadata": meta | {"annotations": notes}, "the queue of its Jobs": queue}


def _prepare_job(request: Request, meta: k8s.Metadata, verdict: Verdict) -> tuple[str, GangSpec] | None:
    """Suspends a Job that waits as a gang. Returns the name and the spec of its gang, if it is one."""
    job = request.read(k8s.Job)
    if names.ORDERS in job.metadata.annotations:
        verdict.remove(f"/metadata/annotations/{names.ORDERS.replace('/', '~1')}")
        own = {key: text for key, text in job.metadata.annotations.items() if key != names.ORDERS}
        job = replace(job, metadata=replace(job.metadata, annotations=own))
    if jobs.is_run_elsewhere(job):
        return None
    # Kueue's users create Jobs suspended, and leave it to Kueue to resume them.
    is_kueues = bool(kueue.queue(job.metadata)) and not jobs.has_a_manager(job)
    own_name = names.label_value((job.metadata.name or job.metadata.generate_name).rstrip("-.")) if is_kueues else ""
    name = job.metadata.labels.get(names.GANG) or own_name
    is_gang = bool(name) and not (meta.marker(names.TASK_GROUP) or read_declared(meta))  # Its pods may name their own.
    is_held = is_gang and not jobs.waits_as_pods(job)
    if is_kueues or not job.spec.suspend:
        if is_held != job.spec.suspend:
            verdict.put("/spec/suspend", is_held)
        notes = {key: text for key, text in job.metadata.annotations.items() if key != names.HELD}
        if is_held:  # creationTimestamp has whole seconds, which cannot order a burst of Jobs.
            notes |= {names.HELD: "true", names.SUBMITTED: f"{time.time():.6f}"}
        verdict.change("/metadata/annotations", job.metadata.annotations, notes)
    if not is_gang:
        return None
    (group,) = (spec := jobs.gang_spec(job, Defaults(request.namespace))).groups
    assert group.shape
    if words := gang_excess({group.shape: group.minimum}):
        raise Invalid(f"gang {quoted(name)} is too intricate to plan: {words}")
    return name, spec
