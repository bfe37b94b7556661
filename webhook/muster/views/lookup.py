"""Finds what a user has named: a pod, gang, Job, Spark application or other workload, with its pods and its record."""

from dataclasses import dataclass, replace

import msgspec

from muster import names
from muster.dialects import jobs, spark
from muster.dialects.pods import assigned_gang, submitted
from muster.dialects.queue_file.reader import suggestion
from muster.dialects.workload_gangs import deployment_of
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, Json, path
from muster.kube.watch import Mirror
from muster.reconciler import records

_KINDS = {
    "pod": ("pod", "pods", "po"),
    "gang": ("gang", "gangs", "gang.muster.sh"),
    "job": ("job", "jobs", "job.batch"),
    "spark": ("spark", "sparkapp", "sparkapplication", "sparkapplications"),
    "deployment": ("deployment", "deployments", "deploy", "deployment.apps"),
    "statefulset": ("statefulset", "statefulsets", "sts", "statefulset.apps"),
    "replicaset": ("replicaset", "replicasets", "rs", "replicaset.apps"),
    "cronjob": ("cronjob", "cronjobs", "cj", "cronjob.batch"),
}
_SPARK_NAMES = ("spark-app-selector", "spark-app-name", "sparkoperator.k8s.io/app-name")
_BUILT_IN = ("deployment", "statefulset", "replicaset", "cronjob")


class NotFound(Exception):
    pass


@dataclass(frozen=True)
class Work:
    kind: str
    name: str
    pods: list[k8s.Pod]
    job: k8s.Job | None
    gang: Json  # Its record's spec and status in one, if it has a record.
    neighbours: list[k8s.Pod]  # All pods of the namespace, oldest first.

    @property
    def pod(self) -> k8s.Pod | None:
        """The one that says most: one that waits, if any does."""
        return min(
            self.pods, key=lambda pod: (pod.has_ended, not is_gated(pod), bool(pod.spec.node_name)), default=None
        )


def is_gated(pod: k8s.Pod) -> bool:
    return pod.is_gated_by(names.GATE) and not pod.has_ended


async def find_work(api: Api, subject: str) -> Work:
    asked, _, name = subject.rpartition("/")
    if not name or "/" in asked:
        raise NotFound(f"{subject!r} is not NAME or KIND/NAME; -n gives the namespace")
    listed = Mirror(api, path("pods", api.namespace), k8s.Pod)
    await listed.list()
    pods = sorted(listed.everything(), key=lambda pod: submitted(pod.metadata))
    gangs = [each["spec"] | each["status"] for each in await if_allowed(api, "gangs", api.namespace)]
    all_jobs = [msgspec.convert(each, k8s.Job) for each in await if_allowed(api, "jobs", api.namespace)]
    kinds = [kind for kind, spellings in _KINDS.items() if asked.lower() in ("", *spellings)]
    for kind in kinds or [asked.lower().partition(".")[0]]:
        own_jobs = sorted((job for job in all_jobs if name in _names_of_job(kind, job)), key=_waiting_first)
        uids = {job.metadata.uid for job in own_jobs[: 1 if kind in ("job", "gang") else None]}
        own = [
            pod
            for pod in pods
            if pod.metadata.controller.uid in uids or (not uids and name in _names(kind, pod.metadata))
        ]
        is_recorded = kind == "gang" and any(each["name"] == name for each in gangs)
        if own or own_jobs or is_recorded or await _exists(api, kind, name):
            work = Work(kind, name, own, next(iter(own_jobs), None), {}, pods)
            gang = assigned_gang(work.pod.metadata) if work.pod else jobs.gang_name(work.job) if work.job else name
            return replace(work, gang=next((each for each in gangs if each["name"] == gang), {}))
    await check_namespace(api)
    what = "pod, gang, Job or other workload" if kinds[1:] else kinds[0] if kinds else f"pod of a {asked}"
    raise NotFound(f"there is no {what} {name!r} in namespace {api.namespace}; -n names another namespace")


async def check_namespace(api: Api) -> None:
    """An empty answer for a namespace that does not exist would mislead."""
    try:
        if not await api.find(path("namespaces", name=api.namespace)):
            known = [each["metadata"]["name"] for each in (await api.get(path("namespaces")))["items"]]
            raise NotFound(f"there is no namespace {api.namespace}{suggestion(api.namespace, known)}")
    except ApiError as error:
        if error.status != 403:
            raise


def _waiting_first(job: k8s.Job) -> tuple[bool, bool, float]:
    return jobs.is_finished(job), not job.spec.suspend, -job.metadata.created


def _names(kind: str, meta: k8s.Metadata) -> list[str | None]:
    match kind:
        case "spark":
            return [meta.labels.get(key) for key in _SPARK_NAMES if spark.role(meta)]
        case "pod":
            return [meta.name]
        case "gang":
            return [assigned_gang(meta), meta.labels.get(names.GANG)]
        case "deployment":
            return [deployment_of(meta)]
    return _owners(kind, meta)


def _names_of_job(kind: str, job: k8s.Job) -> list[str | None]:
    if kind == "gang":
        return [jobs.gang_name(job), job.metadata.labels.get(names.GANG) if jobs.gang_name(job) else None]
    return [job.metadata.name] if kind == "job" else _owners(kind, job.metadata)


def _owners(kind: str, meta: k8s.Metadata) -> list[str | None]:
    return [each.name for each in meta.owner_references if kind in (each.kind.lower(), f"{each.kind.lower()}s")]


async def _exists(api: Api, kind: str, name: str) -> bool:
    try:
        return (
            kind in _BUILT_IN
            and names.is_object_name(name)
            and bool(await api.find(path(f"{kind}s", api.namespace, name)))
        )
    except ApiError as error:
        if error.status != 403:
            raise
        return False


async def if_allowed(api: Api, resource: str, namespace: str = "") -> list[Json]:
    try:
        if resource in ("gangs", "queueusages"):
            return await records.stored(api, resource, namespace)
        return list((await api.get(path(resource, namespace)))["items"])
    except ApiError as error:
        if error.status != 403:
            raise
        return []
