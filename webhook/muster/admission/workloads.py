"""Stamps the submitter on a workload's pod template, because its pods will arrive as a controller."""

import time
from contextlib import suppress

from msgspec.structs import replace

from muster import names
from muster.admission import time_limits
from muster.admission.context import Context
from muster.admission.identity import is_trusted, stamps, submitter
from muster.admission.pods import unknown_priority_class
from muster.admission.review import Caller, Request, Verdict
from muster.core.quota.placement import Unplaced
from muster.core.values.bounds import gang_excess
from muster.dialects import jobs, kueue, unhonoured, workload_gangs
from muster.dialects.marks import Invalid, quoted
from muster.dialects.pods import read_declared, read_marks, requested_queue, stamped_groups
from muster.dialects.templates import Defaults
from muster.dialects.time_limits import Declared, declared
from muster.kube import objects as k8s
from muster.kube.client import Json

KINDS = ("Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")
REFUSED = "its pods will be refused: "
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_HANDED_DOWN = (names.QUEUE, names.WORKLOAD_PRIORITY, names.WORKLOAD_GANG, names.FLAVOR)
_STAMPS = (names.USER, names.GROUPS, names.JOB_GANG, names.WORKLOAD_TIME_LIMIT, *_HANDED_DOWN)


class _Spec(k8s.Slim, frozen=True):
    template: k8s.Pod | None = None
    job_template: "_Workload | None" = None
    active_deadline_seconds: int | None = None


class _Workload(k8s.Object, frozen=True):
    spec: _Spec = _Spec()

    def template(self) -> tuple[str, k8s.Metadata]:
        if self.spec.job_template:
            pointer, meta = self.spec.job_template.template()
            return f"/spec/jobTemplate{pointer}", meta
        if not self.spec.template:
            raise Invalid("the workload has no pod template")
        return "/spec/template/metadata", self.spec.template.metadata

    def limit(self) -> Declared | None:
        return declared(self.metadata, self.spec.active_deadline_seconds)


async def mutate(context: Context, request: Request) -> Verdict:
    workload, verdict = request.read(_Workload), Verdict()
    pointer, template = workload.template()
    listed = context.settings.trusted_controllers
    who = submitter(request.user_info, template, listed) if is_trusted(request.user_info, listed) else request.user_info
    own = _without_copies(request, template) if request.operation == "UPDATE" else template
    notes = own.annotations | stamps(who) | handed_down(workload.metadata, own)
    if request.operation == "UPDATE":
        notes = _restamped(request, template, notes)
        _check_new_submitter(
            context, request, replace(template, namespace=request.namespace, annotations=notes), verdict
        )
    elif request.kind.kind != "ReplicaSet" or not workload.metadata.controller.uid:
        notes.pop(names.JOB_GANG, None)
        meta = replace(template, namespace=request.namespace, annotations=notes)
        await context.catch_up(meta)
        if request.kind.kind == "Job":
            notes |= _prepare_job(context, request, meta, who, verdict)
        if names.JOB_GANG not in notes:
            verdict.warnings += _foreseen_refusal(context, meta, who)
        verdict.warnings += unhonoured.warnings(workload.metadata, template) + unknown_priority_class(context, meta)
        if request.kind.kind == "StatefulSet" and kueue.queue(workload.metadata) and not _declares_a_gang(meta):
            verdict.warnings.append(
                f"unlike Kueue, muster admits its pods one by one unless they have {names.GANG_SIZE}"
            )
    if request.kind.kind != "ReplicaSet" or not workload.metadata.controller.uid:
        notes = _with_time_limit(context, request, workload, notes, verdict)
    verdict.annotate(pointer, template, notes)
    return verdict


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
    old = request.read(_Workload, old=True)
    before = old.template()[1]
    copies: dict[str, str] = {}
    with suppress(Invalid):
        copies = handed_down(old.metadata, replace(before, annotations=_without_stamps(before.annotations)))
    notes = template.annotations.items()
    return replace(
        template, annotations={k: v for k, v in notes if not v == copies.get(k) == before.annotations.get(k)}
    )


def _declares_a_gang(template: k8s.Metadata) -> bool:
    try:
        return bool(template.marker(names.TASK_GROUP) or read_declared(template))
    except Invalid:  # That has its own warning.
        return True


def _with_time_limit(
    context: Context, request: Request, workload: _Workload, notes: dict[str, str], verdict: Verdict
) -> dict[str, str]:
    """Each workload hands its limit to what it makes: a CronJob to its Jobs, and the others to their pods."""
    limit, maker = workload.limit(), workload
    limits = [limit]
    if job := workload.spec.job_template:
        verdict.annotate(
            "/spec/jobTemplate/metadata", job.metadata, time_limits.stamped(job.metadata.annotations, limit)
        )
        maker = replace(job, metadata=time_limits.without_stamp(job.metadata))
        limits.append(maker.limit())
    pod = maker.spec.template or k8s.Pod()
    meta = time_limits.without_stamp(replace(pod.metadata, namespace=request.namespace, annotations=notes))
    limits.append(time_limits.of_pod(replace(pod, metadata=meta)))
    with suppress(Unplaced):  # Its pods are refused for that, which has its own warning.
        who = Caller(notes.get(names.USER, ""), stamped_groups(meta))
        time_limits.check(context, context.place(meta, who).queue, pod.spec, *limits)
    is_fixed = request.kind.kind == "Job" and request.operation == "UPDATE"  # The reconciler reads the Job itself.
    return notes if job or is_fixed else time_limits.stamped(notes, limit)


def _restamped(request: Request, template: k8s.Metadata, notes: dict[str, str]) -> dict[str, str]:
    """Whoever changes the pods becomes their submitter. A manifest that merely lacks the stamps changes nothing."""
    before = request.read(_Workload, old=True).template()[1].annotations
    is_alike = all(notes.get(key) == before.get(key) for key in _HANDED_DOWN)
    if request.kind.kind == "Job" and template.annotations.get(names.QUEUE) not in (None, before.get(names.QUEUE)):
        raise Invalid("a Job's queue cannot change by an edit; while it waits, use `muster move`")
    if request.kind.kind == "Job" or (is_alike and _bare(request, old=True) == _bare(request, old=False)):
        return _without_stamps(template.annotations) | {key: before[key] for key in _STAMPS if key in before}
    return notes


def _without_stamps(notes: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in notes.items() if key not in _STAMPS}


def _bare(request: Request, *, old: bool) -> Json:
    spec = request.read(Json, old=old)["spec"]
    template: Json = (spec.get("jobTemplate") or {"spec": spec})["spec"]["template"]
    meta = template.get("metadata", {})
    notes = _without_stamps(meta.get("annotations", {}))
    notes.pop(_RESTARTED_AT, None)  # Whoever only restarts the pods does not become their submitter.
    of_jobs = (spec.get("jobTemplate") or {}).get("metadata") or {}
    queue = requested_queue(
        k8s.Metadata(labels=of_jobs.get("labels") or {}, annotations=of_jobs.get("annotations") or {})
    )
    return template | {"metadata": meta | {"annotations": notes}, "the queue of its Jobs": queue}


def _check_new_submitter(context: Context, request: Request, meta: k8s.Metadata, verdict: Verdict) -> None:
    """A rollout whose new pods are all refused would be seen only when an old one is lost."""
    before = request.read(_Workload, old=True).template()[1]
    who = Caller(meta.annotations.get(names.USER, ""), stamped_groups(meta))
    if (who.username, requested_queue(meta)) != (before.annotations.get(names.USER, ""), requested_queue(before)):
        try:
            verdict.warnings += filter(None, [context.place(meta, who).warning])
        except Unplaced as error:
            raise Invalid(f"whoever changes its pods becomes their submitter, and then {error}") from None


def _foreseen_refusal(context: Context, meta: k8s.Metadata, who: Caller) -> list[str]:
    try:
        return [*context.check_flavors(meta, read_marks(meta).spec), *filter(None, [context.place(meta, who).warning])]
    except (Invalid, Unplaced) as error:
        return [f"{REFUSED}{error}"]


def _prepare_job(
    context: Context, request: Request, meta: k8s.Metadata, who: Caller, verdict: Verdict
) -> dict[str, str]:
    job = request.read(k8s.Job)
    if names.ORDERS in job.metadata.annotations:
        verdict.remove(f"/metadata/annotations/{names.ORDERS.replace('/', '~1')}")
        own = {key: text for key, text in job.metadata.annotations.items() if key != names.ORDERS}
        job = replace(job, metadata=replace(job.metadata, annotations=own))
    if jobs.is_run_elsewhere(job):
        return {}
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
        return {}
    (group,) = (spec := jobs.gang_spec(job, Defaults(request.namespace))).groups
    assert group.shape
    verdict.warnings += context.check_flavors(meta, spec)
    if words := gang_excess({group.shape: group.minimum}):
        raise Invalid(f"gang {quoted(name)} is too intricate to plan: {words}")
    whole = {resource: amount * group.minimum for resource, amount in group.shape.request.items()}
    placed = context.place(meta, who)
    verdict.warnings += filter(None, [placed.warning])
    if over := context.over_max(request.namespace, placed.queue, whole, spec.flavors):
        raise Invalid(f"gang {quoted(name)} {over}")
    return {names.JOB_GANG: name}
