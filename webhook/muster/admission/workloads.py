"""Stamps the submitter on a workload's pod template, because its pods will arrive as a controller."""

import time
from contextlib import suppress

from msgspec.structs import replace

from muster import names
from muster.admission import parts, suspension, terms
from muster.admission.context import Context
from muster.admission.identity import find_submitter, is_trusted, stamps
from muster.admission.links import Link, link_of
from muster.admission.markers import marker_warnings
from muster.admission.review import Request, Verdict
from muster.admission.workload_acceptance import WorkloadReview
from muster.admission.workload_objects import HANDED_DOWN, STAMPS, Workload, markers_of, submitter_of, without_stamps
from muster.core.quota.acceptance import TimeLimit
from muster.core.quota.placement import Unplaced
from muster.core.values.bounds import gang_excess
from muster.core.values.model import GangSpec
from muster.dialects import jobs, kueue, notice, opportunistic, time_limits, workload_gangs
from muster.dialects.marks import Invalid, quoted
from muster.dialects.pods import accepted_earlier, read_declared, requested_queue
from muster.dialects.templates import Defaults
from muster.kube import objects as k8s
from muster.kube.client import Json

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


async def mutate(context: Context, request: Request) -> Verdict:
    workload, verdict = request.read(Workload), Verdict()
    review = WorkloadReview(context, request, workload, verdict)
    pointer, template = workload.template()
    link = await link_of(context, request, replace(workload.metadata, annotations={}))
    if link and not _is_a_gang_of_its_own(request, workload, link):
        verdict.annotate(pointer, template, _as_part_of_a_job(request, link, template))
        return verdict
    listed = context.settings.trusted_controllers
    is_controller = is_trusted(request.user_info, listed)
    submitter = find_submitter(request.user_info, template, listed) if is_controller else request.user_info
    submitter = (link and link.submitter) or submitter
    own = _without_copies(request, template) if request.operation == "UPDATE" else template
    annotations = own.annotations | stamps(submitter) | handed_down(workload.metadata, own)
    # A Deployment's ReplicaSet has a copy of a template that was judged already.
    is_copy = request.kind.kind == "ReplicaSet" and bool(workload.metadata.controller.uid)
    if not (is_copy and is_controller):
        annotations.pop(names.ACCEPTED_QUEUE, None)
    annotations.pop(names.JOB, None)
    if request.operation == "UPDATE":
        annotations = _updated(review, annotations, is_copy=is_copy)
    elif not is_copy:
        annotations = await _created(review, annotations)
    if not is_copy:
        annotations = _hand_down_time(review, annotations)
    verdict.annotate(pointer, template, annotations)
    return verdict


def _is_a_gang_of_its_own(request: Request, workload: Workload, link: Link) -> bool:
    """Whether it is a Job that is labelled as a gang, inside a job that is none."""
    is_labelled = request.kind.kind == "Job" and names.GANG in workload.metadata.labels
    return is_labelled and names.JOB_GANG not in link.job.metadata.annotations


def _as_part_of_a_job(request: Request, link: Link, template: k8s.Metadata) -> dict[str, str]:
    """Returns the annotations for the template of an operator's workload. The job itself has been judged already."""
    if request.operation == "UPDATE" and (request.kind.kind == "Job" or not _has_a_new_template(request)):
        return _with_stamps_of(request.read(Workload, old=True).pod.metadata, template)
    return parts.of_template(link, template, request.user_info)


def _with_stamps_of(before: k8s.Metadata, template: k8s.Metadata) -> dict[str, str]:
    return without_stamps(template.annotations) | {
        key: text for key, text in before.annotations.items() if key in STAMPS
    }


async def _created(review: WorkloadReview, annotations: dict[str, str]) -> dict[str, str]:
    """Judges a new workload. Returns the annotations for its pod template."""
    request, workload, verdict = review.request, review.workload, review.verdict
    kind, template = request.kind.kind, workload.pod.metadata
    opportunistic.check(*workload.written())
    notice.check(*workload.written())
    annotations.pop(names.JOB_GANG, None)
    meta = replace(template, namespace=request.namespace, annotations=annotations)
    await review.context.catch_up(meta)
    gang = _prepare_job(request, meta, verdict) if kind == "Job" else None
    if gang:
        annotations = annotations | {names.JOB_GANG: gang[0]} | review.accept(meta, gang, None)
    else:
        annotations = annotations | review.accept_or_warn(meta, None)
    verdict.warnings += marker_warnings(review.context, request, workload, meta)
    if kind == "StatefulSet" and kueue.queue(workload.metadata) and not parts.declares_a_gang(meta):
        verdict.warnings.append(f"unlike Kueue, muster admits its pods one by one unless they have {names.GANG_SIZE}")
    return annotations


def _updated(review: WorkloadReview, annotations: dict[str, str], *, is_copy: bool) -> dict[str, str]:
    """Judges what an edit changes. Returns the annotations for the pod template."""
    request, workload = review.request, review.workload
    old, template = request.read(Workload, old=True), workload.pod.metadata
    before = old.pod.metadata
    has_new_pods = _changes_its_pods(request, template, annotations)
    if not has_new_pods:  # A manifest that merely lacks the stamps changes nothing.
        annotations = _with_stamps_of(before, template)
    meta = replace(template, namespace=request.namespace, annotations=annotations)
    submitter, earlier = submitter_of(meta), accepted_earlier(before)
    if (submitter.username, requested_queue(meta)) != (submitter_of(before).username, requested_queue(before)):
        earlier = None
        try:
            review.context.place(meta, submitter)
        except Unplaced as error:  # A rollout whose new pods are all refused would be seen only when one is lost.
            raise Invalid(f"whoever changes its pods becomes their submitter, and then {error}") from None
    if is_copy:
        return annotations
    # The webhook for orders judges an edit of a Job's own limit.
    is_judged = request.kind.kind == "Job" and time_limits.markers(before) == time_limits.markers(template)
    if workload.limit() != _readable_limit(old) and not is_judged:
        review.check_new_limit(meta, earlier)
    opportunistic.check_edit(old.written(), workload.written())
    if opportunistic.is_set(*workload.written()) != opportunistic.is_set(*old.written()):
        review.warn_of_running_pods(names.OPPORTUNISTIC)
    notice.check_edit(old.written(), workload.written())
    if notice.asked(*workload.written()) != notice.asked(*old.written()):
        review.warn_of_running_pods(names.NOTICE)
        if earlier and not has_new_pods:
            review.verdict.warnings += terms.notice_warnings(review.context.directory, earlier.queue, workload.metadata)
    if has_new_pods:
        annotations = annotations | review.accept_or_warn(meta, earlier)
    return annotations


def _readable_limit(workload: Workload) -> TimeLimit | None:
    try:
        return workload.limit()
    except Invalid:  # The workload is older than the opt-in, so nobody checked its limit.
        return None


def handed_down(workload: k8s.Metadata, template: k8s.Metadata) -> dict[str, str]:
    """Returns the annotations that pass a workload's markers on to its pods, where the template has none."""
    gang = None if names.WORKLOAD_GANG in template.annotations else workload_gangs.by_min_member(workload, template)
    found = {
        names.QUEUE: "" if requested_queue(template) else requested_queue(workload),
        names.WORKLOAD_PRIORITY: "" if kueue.priority_class(template) else kueue.priority_class(workload),
        names.WORKLOAD_GANG: gang.encode() if gang else "",
        names.FLAVOR: "" if template.marker(names.FLAVOR) else workload.marker(names.FLAVOR),
    }
    return {key: text for key, text in found.items() if text}


def _without_copies(request: Request, template: k8s.Metadata) -> k8s.Metadata:
    """Returns the template without what was handed down earlier. `kubectl apply` leaves those copies in place."""
    old = request.read(Workload, old=True)
    before = old.template()[1]
    copies: dict[str, str] = {}
    with suppress(Invalid):
        copies = handed_down(old.metadata, replace(before, annotations=without_stamps(before.annotations)))
    copied = copies.items() & before.annotations.items()
    return replace(template, annotations=dict(each for each in template.annotations.items() if each not in copied))


def _hand_down_time(review: WorkloadReview, annotations: dict[str, str]) -> dict[str, str]:
    """Each workload hands its timing to what it makes: a CronJob to its Jobs, and the others to their pods."""
    request, workload = review.request, review.workload
    if job := workload.spec.job_template:
        of_jobs = terms.with_timing_of(workload.metadata, job.metadata.annotations)
        review.verdict.annotate("/spec/jobTemplate/metadata", job.metadata, of_jobs)
        return annotations
    if request.kind.kind == "Job" and request.operation == "UPDATE":  # The reconciler reads the Job itself.
        return annotations
    if workload.spec.active_deadline_seconds:
        annotations = annotations | {names.WORKLOAD_DEADLINE: str(workload.spec.active_deadline_seconds)}
    return terms.with_timing_of(workload.metadata, annotations)


def _changes_its_pods(request: Request, template: k8s.Metadata, annotations: dict[str, str]) -> bool:
    """Whether the edit gives the workload other pods. If so, whoever made it becomes their submitter."""
    before = request.read(Workload, old=True).template()[1].annotations
    if request.kind.kind == "Job":
        if template.annotations.get(names.QUEUE) not in (None, before.get(names.QUEUE)):
            raise Invalid("a Job's queue cannot change by an edit; while it waits, use `muster move`")
        return False
    is_alike = all(annotations.get(key) == before.get(key) for key in HANDED_DOWN)
    return not is_alike or _has_a_new_template(request)


def _has_a_new_template(request: Request) -> bool:
    return _unstamped_template(request, old=True) != _unstamped_template(request, old=False)


def _unstamped_template(request: Request, *, old: bool) -> Json:
    spec = request.read(Json, old=old)["spec"]
    template: Json = (spec.get("jobTemplate") or {"spec": spec})["spec"]["template"]
    meta = template.get("metadata", {})
    annotations = without_stamps(meta.get("annotations", {}))
    annotations.pop(_RESTARTED_AT, None)  # Whoever only restarts the pods does not become their submitter.
    of_jobs = (spec.get("jobTemplate") or {}).get("metadata") or {}
    queue = requested_queue(markers_of(of_jobs))
    return template | {"metadata": meta | {"annotations": annotations}, "the queue of its Jobs": queue}


def _prepare_job(request: Request, meta: k8s.Metadata, verdict: Verdict) -> tuple[str, GangSpec] | None:
    """Suspends a Job that waits as a gang. Returns the name and the spec of its gang, if it is one."""
    job = request.read(k8s.Job)
    written = job.metadata.annotations
    annotations = {key: text for key, text in written.items() if key not in (names.ORDERS, names.APPLIED_RESUMED)}
    if jobs.is_run_elsewhere(job):
        verdict.change("/metadata/annotations", written, annotations)
        return None
    annotations |= suspension.marks_at_creation(job.metadata, is_suspended=job.spec.suspend)
    # Kueue's users create Jobs suspended, and leave it to Kueue to resume them.
    is_for_kueue = bool(kueue.queue(job.metadata)) and not jobs.has_a_manager(job)
    name = job.metadata.labels.get(names.GANG, "")
    if is_for_kueue and not name:
        name = names.label_value((job.metadata.name or job.metadata.generate_name).rstrip("-."))
    is_gang = bool(name) and not (meta.marker(names.TASK_GROUP) or read_declared(meta))  # Its pods may name their own.
    waits_suspended = is_gang and not jobs.waits_as_pods(job)
    if is_for_kueue or not job.spec.suspend:
        if waits_suspended != job.spec.suspend:
            verdict.put("/spec/suspend", waits_suspended)
        annotations.pop(names.HELD, None)
        if waits_suspended:  # creationTimestamp has whole seconds, which cannot order a burst of Jobs.
            annotations |= {names.HELD: "true", names.SUBMITTED: f"{time.time():.6f}"}
    verdict.change("/metadata/annotations", written, annotations)
    if not is_gang:
        return None
    spec = jobs.gang_spec(job, Defaults(request.namespace))
    (group,) = spec.groups
    assert group.shape
    if excess := gang_excess({group.shape: group.minimum}):
        raise Invalid(f"gang {quoted(name)} is too intricate to plan: {excess}")
    return name, spec
