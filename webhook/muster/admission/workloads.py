"""Stamps the submitter on a workload's pod template, because its pods will arrive as a controller."""

from contextlib import suppress

from msgspec.structs import replace

from muster import names
from muster.admission import time_limits
from muster.admission.context import Context
from muster.admission.identity import is_trusted, stamps, submitter
from muster.admission.review import Caller, Request, Verdict
from muster.core.quota.placement import Unplaced
from muster.dialects import jobs
from muster.dialects.marks import Invalid, quoted
from muster.dialects.pods import read_declared, read_marks, requested_queue, stamped_groups
from muster.dialects.templates import Defaults
from muster.dialects.time_limits import Declared, declared
from muster.kube import objects as k8s
from muster.kube.client import Json

KINDS = ("Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")
_STAMPS = (names.USER, names.GROUPS, names.JOB_GANG, names.QUEUE, names.WORKLOAD_TIME_LIMIT)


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
    notes = template.annotations | stamps(who)
    if (queue := requested_queue(workload.metadata)) and not requested_queue(template):
        notes[names.QUEUE] = queue
    if request.operation == "UPDATE":
        notes = _restamped(request, template, notes)
    elif request.kind.kind != "ReplicaSet" or not workload.metadata.controller.uid:
        notes.pop(names.JOB_GANG, None)
        meta = replace(template, namespace=request.namespace, annotations=notes)
        await context.catch_up(meta)
        if request.kind.kind == "Job":
            notes |= _prepare_job(context, request, meta, who, verdict)
        if names.JOB_GANG not in notes:
            verdict.warnings += _foreseen_refusal(context, meta, who)
    if request.kind.kind != "ReplicaSet" or not workload.metadata.controller.uid:
        notes = _with_time_limit(context, request, workload, notes, verdict)
    _annotate(verdict, pointer, template, notes)
    return verdict


def _annotate(verdict: Verdict, pointer: str, meta: k8s.Metadata, notes: dict[str, str]) -> None:
    if meta == k8s.Metadata() and notes:  # It may be absent, and a patch needs its parent.
        verdict.put(pointer, {"annotations": notes})
    else:
        verdict.change(f"{pointer}/annotations", meta.annotations, notes)


def _with_time_limit(
    context: Context, request: Request, workload: _Workload, notes: dict[str, str], verdict: Verdict
) -> dict[str, str]:
    """Each workload hands its limit to what it makes: a CronJob to its Jobs, and the others to their pods."""
    limit, maker = workload.limit(), workload
    limits = [limit]
    if job := workload.spec.job_template:
        _annotate(
            verdict, "/spec/jobTemplate/metadata", job.metadata, time_limits.stamped(job.metadata.annotations, limit)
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
    same_queue = notes.get(names.QUEUE) == before.get(names.QUEUE)
    if request.kind.kind == "Job" or (same_queue and _bare(request, old=True) == _bare(request, old=False)):
        return _without_stamps(template.annotations) | {key: before[key] for key in _STAMPS if key in before}
    return notes


def _without_stamps(notes: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in notes.items() if key not in _STAMPS}


def _bare(request: Request, *, old: bool) -> Json:
    spec = request.read(Json, old=old)["spec"]
    template: Json = (spec.get("jobTemplate") or {"spec": spec})["spec"]["template"]
    meta = template.get("metadata", {})
    return template | {"metadata": meta | {"annotations": _without_stamps(meta.get("annotations", {}))}}


def _foreseen_refusal(context: Context, meta: k8s.Metadata, who: Caller) -> list[str]:
    try:
        read_marks(meta)
        return list(filter(None, [context.place(meta, who).warning]))
    except (Invalid, Unplaced) as error:
        return [f"its pods will be refused: {error}"]


def _prepare_job(
    context: Context, request: Request, meta: k8s.Metadata, who: Caller, verdict: Verdict
) -> dict[str, str]:
    job = request.read(k8s.Job)
    if jobs.can_ignore_disruption(job.spec):  # So that being preempted does not use up its retries.
        verdict.put("/spec/podFailurePolicy", {"rules": [jobs.IGNORE_DISRUPTION]})
        verdict.put("/spec/podReplacementPolicy", "Failed")
    name = job.metadata.labels.get(names.GANG)
    if not name or meta.marker(names.TASK_GROUP) or read_declared(meta):  # Its pods may name a gang of their own.
        return {}
    (group,) = jobs.gang_spec(job, Defaults(request.namespace)).groups
    assert group.shape
    whole = {resource: amount * group.minimum for resource, amount in group.shape.request.items()}
    if over := context.over_max(request.namespace, context.place(meta, who).queue, whole):
        raise Invalid(f"gang {quoted(name)} {over}")
    if not job.spec.suspend:
        verdict.put("/spec/suspend", True)
        verdict.change(
            "/metadata/annotations", job.metadata.annotations, job.metadata.annotations | {names.HELD: "true"}
        )
    return {names.JOB_GANG: name}
