"""Gates a new pod and writes down what was resolved for it; then checks the pod as it will be stored."""

import time

from msgspec.structs import replace

from muster import names
from muster.admission import parts, terms
from muster.admission.context import Context
from muster.admission.identity import find_submitter, is_node_pod, stamps
from muster.admission.links import Link, link_of
from muster.admission.review import Caller, Request, Verdict
from muster.catalog import priority
from muster.core.quota.acceptance import Accepted
from muster.core.quota.placement import Placed, Unplaced
from muster.dialects import (
    gpu_fractions,
    native,
    notice,
    opportunistic,
    spark,
    time_limits,
    timing,
    unhonoured,
    yunikorn,
)
from muster.dialects.marks import Invalid, quoted
from muster.dialects.pods import read_marks
from muster.dialects.workloads.stamp import is_kept_for_jobs, job_stamp
from muster.kube import objects as k8s
from muster.kube.client import Json
from muster.kube.shapes import check_size

_DEFAULT_SCHEDULER = "default-scheduler"
_NEVER_COPIED = (  # Annotations that a new pod cannot bring with it.
    *(names.ASSIGNED_QUEUE, names.ASSIGNED_GANG, names.ASSIGNED_FLAVOR),
    *(names.RUN, names.EXPIRED, names.UNTRACKED, names.STOPS_AT, names.ORDERS),
)


async def _new_pod(context: Context, request: Request) -> k8s.Pod | None:
    pod = request.read(k8s.Pod)
    if not pod.spec.containers:
        raise Invalid("the pod has no containers")
    if is_node_pod(request.user_info, pod.metadata):
        return None
    if (group := pod.spec.scheduling_group) and group.pod_group_name:
        annotations = pod.metadata.annotations | {names.POD_GROUP: group.pod_group_name}
        pod = replace(pod, metadata=replace(pod.metadata, annotations=annotations))
    if pod.metadata.namespace != request.namespace:
        pod = replace(pod, metadata=replace(pod.metadata, namespace=request.namespace))
    await context.catch_up(pod.metadata)
    return pod


async def mutate(context: Context, request: Request) -> Verdict:
    verdict = Verdict()
    if not (pod := await _new_pod(context, request)):
        return verdict
    written = request.read(k8s.Object).metadata if pod.spec.scheduling_group else pod.metadata
    link = await link_of(context, request, pod.metadata)
    pod = _with_marks_of_its_job(pod, link, verdict)
    meta = pod.metadata
    labels = dict(meta.labels)
    annotations = {key: text for key, text in meta.annotations.items() if key not in _NEVER_COPIED}
    annotations |= stamps(request.user_info) | {names.PRIORITY: str(pod.spec.priority)}
    if pod.is_gated_by(names.GATE):
        annotations.setdefault(names.SUBMITTED, "")
    else:  # creationTimestamp has whole seconds, which cannot order a burst of pods.
        annotations[names.SUBMITTED] = f"{time.time():.6f}"
    try:
        _resolve(context, request, pod, link, labels, annotations, verdict)
    except (Invalid, Unplaced):
        if spark.role(meta) != spark.EXECUTOR:  # An executor gets its queue from its driver, or waits with the cause.
            raise
    replaces_scheduler = pod.spec.scheduler_name in context.settings.replaced_schedulers
    if replaces_scheduler or pod.spec.node_name or _links_to_groups(pod.spec):
        labels[names.REWRITTEN] = "true"
    verdict.change("/metadata/labels", written.labels, labels)
    verdict.change("/metadata/annotations", written.annotations, annotations)
    if not pod.is_gated_by(names.GATE):
        verdict.put("/spec/schedulingGates", [*pod.spec.scheduling_gates, k8s.Named(names.GATE)])
    if replaces_scheduler:
        verdict.put("/spec/schedulerName", _DEFAULT_SCHEDULER)
    for field in _links_to_groups(pod.spec):
        verdict.remove(field)
    if pod.spec.node_name:  # The API server refuses to gate such a pod.
        verdict.remove("/spec/nodeName")
        verdict.put("/spec/affinity", _pinned(request.read(Json)["spec"].get("affinity") or {}, pod.spec.node_name))
    return verdict


def _links_to_groups(spec: k8s.PodSpec) -> list[str]:
    """Returns the fields by which kube-scheduler would treat the pod as part of a group. muster removes them.

    kube-scheduler binds no pod of a group until enough of them fit, and from 1.37 none while one is gated. A queue
    has to keep some gated, and a hand-over waits for single binds. It also wants each pod to have its group's
    priority, and preempts for a group without regard to queues.
    """
    links = {"/spec/schedulingGroup": spec.scheduling_group, "/spec/workloadRef": spec.workload_ref}
    return [field for field, link in links.items() if link]


def _with_marks_of_its_job(pod: k8s.Pod, link: Link | None, verdict: Verdict) -> k8s.Pod:
    """Returns the pod with what its job gives it, and without any marks of a job that it has brought along."""
    meta = pod.metadata
    names_a_jobs_gang = is_kept_for_jobs(meta.labels.get(names.GANG, ""))
    if not (link or names_a_jobs_gang or names.JOB in meta.annotations):
        return pod
    meta = replace(meta, annotations={key: text for key, text in meta.annotations.items() if key != names.JOB})
    if names_a_jobs_gang:
        meta = replace(meta, labels={k: v for k, v in meta.labels.items() if k not in (names.GANG, names.TASK_GROUP)})
    if link:
        meta = replace(meta, annotations=meta.annotations | parts.of_pod(link, meta))
    else:
        verdict.warnings.append(
            "it is not part of the job that its labels or annotations name, since that job's operator did not make it"
        )
    return replace(pod, metadata=meta)


def _submitter(context: Context, request: Request, meta: k8s.Metadata, link: Link | None) -> Caller:
    return (link and link.submitter) or find_submitter(request.user_info, meta, context.settings.trusted_controllers)


def _place(
    context: Context, request: Request, meta: k8s.Metadata, link: Link | None, submitter: Caller, gang: str
) -> tuple[Placed, Accepted | None]:
    """Returns the pod's queue, and the evidence that its job was accepted earlier if there is any."""
    asked = parts.queue_of_pod(link, meta) if link else ""
    earlier = context.earlier_acceptance(request.user_info, meta, submitter, gang)
    if link and link.accepted and (asked or context.pod_group(meta).queue) == link.job.queue:
        earlier = link.accepted
    return context.place(meta, submitter, earlier, asked), earlier


def _resolve(
    context: Context,
    request: Request,
    pod: k8s.Pod,
    link: Link | None,
    labels: Json,
    annotations: Json,
    verdict: Verdict,
) -> None:
    """Adds the pod's submitter, gang, queue and priority to `labels` and `annotations`."""
    meta = pod.metadata
    submitter = _submitter(context, request, meta, link)
    annotations |= stamps(submitter)
    if (first := meta.annotations.get(names.USER, submitter.username)) != submitter.username and not link:
        verdict.warnings.append(f"it was submitted by {quoted(first)} before, and now counts as yours")
    marks = read_marks(meta)
    if marks.gang and (marks.group or not marks.optional):
        # Somebody may select by a label that the user wrote, so that stays.
        if labels.setdefault(names.GANG, marks.gang) != marks.gang:
            annotations[names.ASSIGNED_GANG] = marks.gang
        if marks.group:
            labels.setdefault(names.TASK_GROUP, marks.group)
    placed, _ = _place(context, request, meta, link, submitter, marks.gang)
    annotations[names.ASSIGNED_QUEUE] = placed.queue
    verdict.warnings += filter(None, (*marks.warnings, placed.warning))
    verdict.warnings += unhonoured.warnings(meta, spec=pod.spec, pod_group=context.pod_group(meta))
    _give_priority(context, request, pod, annotations, verdict)


def _give_priority(context: Context, request: Request, pod: k8s.Pod, annotations: Json, verdict: Verdict) -> None:
    pod_group_class = context.pod_group(pod.metadata).priority_class_name
    found = priority.of_new_pod(context.directory, pod, annotations[names.ASSIGNED_QUEUE], pod_group_class)
    verdict.warnings += found.warnings
    annotations[names.PRIORITY] = str(found.value)
    chosen = found.priority_class.metadata
    if chosen.name and chosen.name != pod.spec.priority_class_name:
        verdict.put("/spec/priorityClassName", chosen.name)
        # The API server refuses values that differ from the class's, and fills them in again once they are gone.
        for key in request.read(Json)["spec"].keys() & {"priority", "preemptionPolicy"}:
            verdict.remove(f"/spec/{key}")
    inherited = chosen.annotations.get(yunikorn.ALLOW_PREEMPTION)
    if inherited and annotations.get(yunikorn.ALLOW_PREEMPTION) not in ("true", "false"):
        annotations[yunikorn.ALLOW_PREEMPTION] = inherited


def _pinned(affinity: Json, node: str) -> Json:
    by_node = affinity.get("nodeAffinity") or {}
    pin = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = (by_node.get(k8s.REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    pinned = [{**term, "matchFields": [*term.get("matchFields", ()), pin]} for term in terms]
    return {**affinity, "nodeAffinity": {**by_node, k8s.REQUIRED: {"nodeSelectorTerms": pinned}}}


def keep_changes(context: Context, request: Request) -> Verdict:
    """Keeps what `mutate` replaced when the same manifest is applied again, since those fields are immutable."""
    new, before, verdict = request.read(k8s.Pod).spec, request.read(k8s.Pod, old=True), Verdict()
    old = before.spec
    if new.scheduler_name in context.settings.replaced_schedulers and old.scheduler_name == _DEFAULT_SCHEDULER:
        verdict.put("/spec/schedulerName", _DEFAULT_SCHEDULER)
    group = new.scheduling_group.pod_group_name if new.scheduling_group else None
    if not _links_to_groups(old) and group in (None, before.metadata.annotations.get(names.POD_GROUP)):
        for field in _links_to_groups(new):
            verdict.remove(field)
    if new.node_name and not old.node_name and old.affinity:
        verdict.remove("/spec/nodeName")
        verdict.put("/spec/affinity", request.read(Json, old=True)["spec"]["affinity"])
    if names.ASSIGNED_FLAVOR in before.metadata.annotations:
        kept = request.read(Json, old=True)["spec"]
        if not set(old.tolerations) <= set(new.tolerations):
            verdict.put("/spec/tolerations", [*kept["tolerations"], *set(new.tolerations) - set(old.tolerations)])
        if new.affinity != old.affinity and old.affinity:
            verdict.put("/spec/affinity", kept["affinity"])
    return verdict


async def validate(context: Context, request: Request) -> Verdict:
    """Checks the pod after all mutating webhooks, when its size and muster's marks on it are final."""
    pod = await _new_pod(context, request)
    if not pod or spark.role(pod.metadata) == spark.EXECUTOR:
        return Verdict()
    meta = pod.metadata
    if not pod.is_gated_by(names.GATE):
        # The namespace opted in between the two webhooks. The pod counts as one from before the opt-in.
        if names.SUBMITTED not in meta.annotations and context.opt_ins.is_recent(meta.namespace):
            return Verdict()
        raise Invalid(
            f"the scheduling gate {names.GATE} is missing: muster's mutating webhook did not run, or was undone"
        )
    stamp = job_stamp(meta)
    link = await link_of(context, request, meta) if stamp else None
    if stamp and not (link and link.stamp.uid == stamp.uid):
        raise Invalid(f"{names.JOB} is not as muster's mutating webhook writes it")
    submitter = _submitter(context, request, meta, link)
    marks, queue = read_marks(meta), meta.annotations.get(names.ASSIGNED_QUEUE, "")
    placed, earlier = _place(context, request, meta, link, submitter, marks.gang)
    # The tree may have changed since the mutating webhook placed the pod.
    is_expected = queue == placed.queue or (earlier is not None and queue == earlier.queue)
    if not is_expected and not context.takes(queue, meta.namespace, submitter):
        raise Invalid(f"{names.ASSIGNED_QUEUE} is {quoted(queue)}, but the pod belongs in {placed.queue}")
    if not stamps(submitter).items() <= meta.annotations.items():
        raise Invalid(f"{names.USER} and {names.GROUPS} are not as muster's mutating webhook writes them")
    check_size(pod.spec)
    opportunistic.check(meta)
    notice.check(meta)
    gpu_fractions.check(pod)
    own = terms.readable_request(pod.spec)
    limit, is_bounded = (
        time_limits.declared(meta),
        not link.job.kind.is_service if link else timing.is_bound_by_queue(pod),
    )
    asked = terms.of_pod(meta, marks, own, limit if is_bounded else None)
    warnings = context.check(meta.namespace, queue, submitter, asked, earlier)
    warnings += terms.opportunistic_queue_warnings(context.directory, queue, meta)
    warnings += terms.notice_warnings(context.directory, queue, meta)
    if is_bounded and not (limit or link):
        deadline = pod.spec.active_deadline_seconds
        warnings += terms.queue_max_warnings(context.directory, queue, deadline, is_bare=timing.is_bare_service(pod))
    if over := context.directory.exceeded_max(meta.namespace, queue, own, native.flavors(meta)):
        warnings.append(f"this pod will wait: it {over}")
    return Verdict(warnings=warnings)
