"""The pods that an operator would make for an object which is not submitted yet."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import structs

from muster import names
from muster.admission import parts
from muster.admission.links import Link
from muster.dialects import spark
from muster.dialects.marks import MAX_MEMBERS
from muster.dialects.pods import read_marks
from muster.dialects.workloads.gangs import Followed, stages_of
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.layout import Copy, PodSet
from muster.dialects.workloads.stamp import JobStamp
from muster.kube import objects as k8s
from muster.kube.client import Json

# These labels stand in for each operator's own. They are on no real pod.
_SET, _COPY = "explain.muster.sh/set", "explain.muster.sh/copy"
_RESTRICTED = {  # With this, a made-up container passes every level of Pod Security.
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def as_foreseen(job: JobObject) -> JobObject:
    """Returns the object as if it made its pods itself, labelled them as `pods_of_set` does, and needed no PodGroup."""
    kind = replace(
        job.kind,
        sets_of=lambda pod: (pod.labels.get(_SET, ""),),
        copy_of=lambda pod, layout: Copy(layout, pod.labels.get(_COPY, ""), pod.labels.get(_COPY, "")),
        has_a_gang_for_each_part=False,
        pods_declare_the_gang=executors_of(job) is not None,
    )
    meta = job.metadata
    if job.kind.pods_declare_the_gang:
        meta = structs.replace(meta, annotations=meta.annotations | {names.JOB_GANG: "true"})
    return replace(job, kind=kind, metadata=meta)


def executors_of(job: JobObject) -> PodSet | None:
    return job.layout.named(spark.EXECUTOR) if job.layout and job.kind.pods_declare_the_gang else None


def first_sets(job: JobObject) -> list[PodSet]:
    """Returns the sets that start first. A Spark driver asks for its executors' room too, and makes them later."""
    if not (job.layout and job.layout.sets and job.layout.copies):
        return []
    first = stages_of(job.layout)[0]
    return [each for each in job.layout.sets if each.stage == first and each.size and each is not executors_of(job)]


def _link_to(job: JobObject) -> Link:
    return Link(Followed(job), JobStamp(job.kind.name, job.metadata.name, job.metadata.uid))


def pod_to_try(job: JobObject, stored: Json, pods: PodSet) -> Json:
    """Returns a pod of the set for a dry run. It has its job's queue and priority, but does not claim to be in it."""
    meta, link = pods.template.metadata, _link_to(job)
    labels = {key: text for key, text in meta.labels.items() if key != names.QUEUE}
    if executors_of(job):
        labels |= {"spark-role": spark.DRIVER, "spark-app-selector": f"spark-{job.metadata.uid}"}
    annotations = meta.annotations | parts.of_pod(link, meta)
    del annotations[names.JOB]
    if queue := parts.queue_of_pod(link, meta):
        annotations[names.QUEUE] = queue
    metadata = {"generateName": f"{job.metadata.name}-", "labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": _spec_of(stored, pods)}


def _spec_of(stored: Json, pods: PodSet) -> Json:
    """Returns the spec in the object's template. If it has none, it is what muster predicts, with a made-up image."""
    if pods.metadata_at.endswith("/metadata"):
        found: Any = stored
        for step in pods.metadata_at.split("/")[1:-1]:
            found = found[int(step)] if isinstance(found, list) else found[step.replace("~1", "/").replace("~0", "~")]
        return {**found["spec"]}
    spec: Json = msgspec.json.decode(msgspec.json.encode(pods.template.spec))
    for number, container in enumerate((*spec["containers"], *spec["initContainers"])):
        container |= {"name": f"container-{number}", "image": "unknown", "securityContext": _RESTRICTED}
        container["restartPolicy"] = container["restartPolicy"] or None
    claims = [each for each in spec["volumes"] if each.get("persistentVolumeClaim")]
    return {key: value for key, value in spec.items() if value} | {"restartPolicy": "Never", "volumes": claims}


def pods_of_set(job: JobObject, pods: PodSet, tried: k8s.Pod) -> Iterator[k8s.Pod]:
    """Yields the set's pods in each of the job's gangs, from the one that was tried, with the stamp of their job."""
    assert job.layout
    for copy in map(str, range(min(job.layout.copies, max(MAX_MEMBERS // pods.size, 1)))):
        meta = structs.replace(tried.metadata, labels=tried.metadata.labels | {_SET: pods.name, _COPY: copy})
        meta = structs.replace(meta, annotations=meta.annotations | parts.of_pod(_link_to(job), meta))
        if (marks := read_marks(meta)).gang and marks.group:
            meta = structs.replace(meta, labels={names.GANG: marks.gang, names.TASK_GROUP: marks.group} | meta.labels)
        for number in range(min(pods.size, MAX_MEMBERS)):
            own = structs.replace(meta, uid=f"{meta.uid}-{copy}-{number}", name=f"{meta.name}-{copy}-{number}")
            yield structs.replace(tried, metadata=own)
