"""Judges an operator's object, and stamps its own annotations. Its pod templates stay as its user wrote them."""

import time

from msgspec.structs import replace

from muster import names
from muster.admission import earlier_stamps, suspension
from muster.admission.context import Context
from muster.admission.identity import find_submitter, is_trusted, stamps
from muster.admission.links import Link, link_of
from muster.admission.object_acceptance import ObjectReview
from muster.admission.parts import declares_a_gang
from muster.admission.review import Request, Verdict
from muster.admission.rights import Standing
from muster.admission.workload_objects import submitter_of
from muster.dialects import kueue, notice, opportunistic, unhonoured
from muster.dialects.workloads.job_object import JobObject, Stored
from muster.dialects.workloads.kinds import Kind

Annotations = dict[str, str]
# What only muster writes on an object.
_STAMPS = (
    *(names.USER, names.GROUPS, names.SUBMITTED, names.ACCEPTED_QUEUE, names.JOB, names.JOB_GANG, names.ORDERS),
    *(names.HELD, names.EXPIRED, names.SUSPENDED_WITH, names.APPLIED_RESUMED),
)
# Whoever changes only these fields of a spec does not become the job's submitter.
_SIZES_AND_SWITCHES = ("replicas", "minReplicas", "maxReplicas", "scaleStrategy", "suspend", "shutdownAfterJobFinishes")


async def mutate(context: Context, request: Request, kind: Kind) -> Verdict:
    verdict, written = Verdict(), request.read(Stored).metadata.annotations
    if context.job_objects:
        context.job_objects.expect(kind)
    annotations = {key: text for key, text in written.items() if key not in _STAMPS}
    if request.operation == "CREATE":
        annotations = await _created(context, request, kind, annotations, verdict)
    else:
        annotations = await _updated(context, request, kind, annotations, verdict)
    verdict.change("/metadata/annotations", written, annotations)
    return verdict


async def _created(
    context: Context, request: Request, kind: Kind, annotations: Annotations, verdict: Verdict
) -> Annotations:
    stored, caller = request.read(Stored), request.user_info
    meta = replace(stored.metadata, namespace=request.namespace)
    await context.catch_up(meta)
    link = await link_of(context, request, meta)
    if link and link.job.kind.name in kind.part_of:
        return annotations | _stamps_of_part(link) | {names.JOB: link.stamp.encode()}
    listed = context.settings.trusted_controllers
    submitter = find_submitter(caller, meta, listed) if is_trusted(caller, listed) else caller
    if link and link.job.kind.is_schedule:
        above = link.job.metadata.annotations
        annotations = {key: above[key] for key in unhonoured.FOR_USERS if key in above} | annotations
        submitter = link.submitter or submitter
    annotations = annotations | stamps(submitter) | {names.SUBMITTED: f"{time.time():.6f}"}
    job = await context.read_object(request, kind, annotations)
    opportunistic.check(job.metadata, *job.templates)
    notice.check(job.metadata, *job.templates)
    if kind.policy_at is not None and not meta.controller.uid:
        annotations |= suspension.queue_at_creation(meta, stored.spec, kind.policy_at, verdict)
    if _can_become_a_gang(job):
        annotations[names.JOB_GANG] = "true"
    review = ObjectReview(context, job, submitter, verdict)
    accepted = review.accept() if job.asks_to_be_a_gang else review.accept_or_warn()
    verdict.warnings += review.marker_warnings()
    return annotations | ({} if kind.is_schedule else accepted)  # Each run of a schedule is judged anew.


def _stamps_of_part(link: Link) -> Annotations:
    """A part has its job's user and queue too, since it may still make a clean-up pod once the job has gone."""
    if not link.submitter:
        return {}
    return stamps(link.submitter) | ({names.ACCEPTED_QUEUE: link.accepted.queue} if link.accepted else {})


def _can_become_a_gang(job: JobObject) -> bool:
    has_own_gangs = job.kind.pods_declare_the_gang or any(map(declares_a_gang, job.templates))
    return job.asks_to_be_a_gang and job.is_stamped and not has_own_gangs


async def _updated(
    context: Context, request: Request, kind: Kind, annotations: Annotations, verdict: Verdict
) -> Annotations:
    new, old = request.read(Stored).metadata, await context.read_object(request, kind, old=True)
    annotations |= {key: text for key, text in old.metadata.annotations.items() if key in _STAMPS}
    if old.parent:
        return annotations
    if not kind.is_schedule:  # The webhook for orders has judged any change in them.
        annotations.pop(names.ORDERS, None)
        annotations |= {key: text for key, text in new.annotations.items() if key == names.ORDERS}
    if kind.policy_at is not None:
        annotations = suspension.follow_wishes(request, kind.policy_at, annotations, verdict)
    job = await context.read_object(request, kind, annotations)
    notice.check_edit([old.metadata, *old.templates], [job.metadata, *job.templates])
    opportunistic.check_edit([old.metadata, *old.templates], [job.metadata, *job.templates])
    earlier_stamps.keep(old, job, verdict)
    submitter = before = submitter_of(old.metadata)
    if job.queue != old.queue or await _tenant_changes_its_pods(context, request, old):
        submitter = request.user_info
    review = ObjectReview(context, job, submitter, verdict)
    if (submitter.username, job.queue) != (before.username, old.queue):
        annotations |= stamps(submitter) | review.accept_anew(old)
    elif submitter.username:
        review.check_edit(old)
    if _can_become_a_gang(job) and names.JOB_GANG not in annotations:
        if old.is_suspended:
            annotations[names.JOB_GANG] = "true"
        elif not old.asks_to_be_a_gang:
            verdict.warnings.append("it is not a gang, since its pods were made before the label; create it anew")
    known = ObjectReview(context, old, before, Verdict()).marker_warnings()
    verdict.warnings += (each for each in review.marker_warnings() if each not in known)
    return annotations


async def _tenant_changes_its_pods(context: Context, request: Request, old: JobObject) -> bool:
    """Whoever changes what a job runs becomes its submitter. Its operator may fill in defaults without that."""
    before, after = (_apart_from_sizes(request.read(Stored, old=is_old).spec) for is_old in (True, False))
    if before == after or not old.is_stamped or context.rights is None:
        return False
    standing = await context.rights.standing(request.user_info, old.kind, request.namespace, names_its_owner=True)
    return standing is not Standing.OPERATOR


def _apart_from_sizes(value: object) -> object:
    """Also leaves out empty values, which an operator adds whenever it writes the object back."""
    if isinstance(value, list):
        return [_apart_from_sizes(each) for each in value]
    if not isinstance(value, dict):
        return value
    inner = {key: _apart_from_sizes(each) for key, each in value.items() if key not in _SIZES_AND_SWITCHES}
    return {key: each for key, each in inner.items() if each not in (None, {}, [])}


def resume_unknown_kind(request: Request) -> Verdict:
    """For a kind with Kueue's label whose pods muster cannot tell. Nobody else would resume it."""
    stored, verdict = request.read(Stored), Verdict()
    meta = stored.metadata
    if request.operation == "UPDATE":
        annotations = suspension.follow_wishes(request, (), meta.annotations, verdict)
    else:
        annotations = meta.annotations | suspension.queue_at_creation(meta, stored.spec, (), verdict)
        verdict.warnings.append(
            f"muster cannot predict the pods of this {request.kind.kind[:40]}, so {kueue.QUEUE} has no "
            f"effect and they are admitted one by one; label what it makes with {names.QUEUE}"
        )
    verdict.change("/metadata/annotations", meta.annotations, annotations)
    return verdict
