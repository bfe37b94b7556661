"""Foresees what would become of work: a copy of the leader takes it in as if it had been submitted, and decides."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from muster.answers import object_pods
from muster.core.quota.placement import Unplaced
from muster.core.values.explanation import WOULD_WAIT, Explanation, Viewer
from muster.core.values.model import TaskGroup
from muster.dialects import native, spark
from muster.dialects.jobs import is_suspended_by_muster
from muster.dialects.marks import MAX_MEMBERS, Invalid, quoted
from muster.dialects.questions import Asked, LikePods, Unsubmitted, WhatIf
from muster.dialects.templates import predicted_shape
from muster.dialects.workloads import job_object
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.kinds import KINDS
from muster.kube import objects as k8s
from muster.kube.client import Json
from muster.reconciler.read.facts import Facts
from muster.reconciler.read.members import wants_inference


def foresee(facts: Facts, asked: Asked, question: WhatIf, viewer: Viewer, now: float) -> list[Explanation]:
    """Returns an explanation for each piece of work. Raises `Invalid` for what the caller could not submit."""
    for dependency in question.dependencies:
        _put_dependency(facts, asked.namespace, dependency)
    waiters = [_submit(facts, asked.namespace, work) for work in question.work]
    facts.core.decide(now)
    found = [_explain(facts, work, uids, viewer) for work, uids in zip(question.work, waiters, strict=True)]
    for queue in {each.queue for each in found} - {""}:
        _check_access(facts, asked, queue)
    return found


def _put_dependency(facts: Facts, namespace: str, body: Json) -> None:
    resource = f"{body.get('apiVersion')}/{body.get('kind')}s".lower().removeprefix("v1/")
    if mirror := facts.pods.surroundings.mirrors.get(resource):
        for each in mirror.items_of(msgspec.json.encode({"metadata": {}, "items": [body]}))[1]:
            _check_namespace(namespace, each.metadata)
            mirror.report(each)


def _submit(facts: Facts, namespace: str, work: Unsubmitted) -> list[str]:
    """Gives the work to the readers. Returns the UIDs of what then waits: its suspended Job, or else its pods."""
    for each in (work.job, work.operators_object, *(like.first for like in work.pods)):
        if each:
            _check_namespace(namespace, each.metadata)
    if work.job:
        facts.jobs.watch.report(work.job)
        if is_suspended_by_muster(work.job):
            return [work.job.metadata.uid]
    if work.operators_object and work.kind in KINDS:
        job = job_object.read(KINDS[work.kind], work.api_version, work.operators_object, work.runtime)
        pods = _put_object(facts, object_pods.as_foreseen(job), work.pods)
    else:
        pods = [pod for like in work.pods for pod in _copies(like)]
    for pod in pods:
        facts.pods.watch.report(pod)
    return [pod.metadata.uid for pod in pods]


def _copies(like: LikePods) -> Iterator[k8s.Pod]:
    meta = like.first.metadata
    yield like.first
    for number in range(1, min(like.count, MAX_MEMBERS)):
        yield replace(like.first, metadata=replace(meta, uid=f"{meta.uid}-{number}", name=f"{meta.name}-{number}"))


def _put_object(facts: Facts, job: JobObject, tried: list[LikePods]) -> list[k8s.Pod]:
    """Returns the object's first pods. A Spark driver also gets its executors' size, as there is no conf to read."""
    sets = {each.name: each for each in object_pods.first_sets(job)}
    pods = [pod for like in tried for pod in object_pods.pods_of_set(job, sets[like.pod_set], like.first)]
    facts.job_objects.put(job)
    if (executors := object_pods.executors_of(job)) and pods and wants_inference(pods[0].metadata):
        template, defaults = executors.template, facts.pods.surroundings.defaults(job.metadata.namespace)
        shape = predicted_shape(template.spec, template.metadata.labels, defaults)
        shape = native.with_flavors(shape, native.flavors(template.metadata))
        facts.pods.members.inferred[pods[0].metadata.uid] = (TaskGroup(spark.EXECUTOR, executors.size, shape),)
    return pods


def _explain(facts: Facts, work: Unsubmitted, uids: list[str], viewer: Viewer) -> Explanation:
    waiting = [uid for uid in uids if not facts.core.is_granted(uid)]
    if not waiting:
        found = Explanation(work.subject, "would start now")
        if uids and facts.core.is_opportunistic(uids[0]):
            found.warnings.append("it would be opportunistic, and be preempted as soon as other work needs its room")
        return found
    found = Explanation(work.subject, WOULD_WAIT)
    facts.core.explain(found, waiting[0], viewer)
    found.since = None
    if len(waiting) < len(uids):
        starting = f"{len(uids) - len(waiting)} of its {len(uids)} pods would start now"
        found.note = f"{starting}, and this answer is about the next pod"
    return found


def _check_namespace(namespace: str, meta: k8s.Metadata) -> None:
    if meta.namespace != namespace:
        raise Invalid(f"{quoted(meta.name)} is not in namespace {namespace}")


def _check_access(facts: Facts, asked: Asked, queue: str) -> None:
    """The caller could have written any queue on the pods, and must not learn the usage of one that is not theirs."""
    try:
        placed = facts.directory.place(asked.namespace, queue, asked.user["username"], tuple(asked.user["groups"]))
    except Unplaced:
        placed = None
    if not placed or placed.queue != queue:
        raise Invalid(f"you may not submit to queue {quoted(queue)}")
