"""Finds what a user has named: a pod, gang, Job, Spark application or other workload, with its pods and its record."""

from dataclasses import dataclass

from muster import names
from muster.dialects import jobs, spark
from muster.dialects.pods import assigned_gang, submitted
from muster.dialects.queue_file.reader import suggestion
from muster.dialects.workload_gangs import deployment_of
from muster.kube import objects as k8s
from muster.kube.client import Api, Json, path
from muster.kube.watch import list_all
from muster.views.records import gang_records, gangs_in
from muster.views.rights import unless_forbidden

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


class CannotDo(Exception):
    """A command cannot do what the user asked. The message says why, and is shown as it is."""


@dataclass(frozen=True)
class Work:
    kind: str
    name: str
    pods: list[k8s.Pod]
    job: k8s.Job | None
    namespace_pods: list[k8s.Pod]  # All pods of the namespace, oldest first.
    namespace_gangs: list[Json]  # All Gang records of the namespace.

    @property
    def pod(self) -> k8s.Pod | None:
        """The pod that best stands for the work: a gated one if there is any, and an ended one last."""
        return min(
            self.pods, key=lambda pod: (pod.has_ended, not is_gated(pod), bool(pod.spec.node_name)), default=None
        )

    @property
    def gang(self) -> Json:
        """The fields of the work's Gang record, which are empty if it has none."""
        name = self.name
        if self.pod:
            name = assigned_gang(self.pod.metadata)
        elif self.job:
            name = jobs.gang_name(self.job)
        return next((each for each in self.namespace_gangs if each["name"] == name), {})


def is_gated(pod: k8s.Pod) -> bool:
    return pod.is_gated_by(names.GATE) and not pod.has_ended


async def find_work(api: Api, subject: str) -> Work:
    """Returns the work that `subject` names. For a name without a kind, the first of `_KINDS` that has it counts."""
    asked, _, name = subject.rpartition("/")
    if not name or "/" in asked:
        raise CannotDo(f"{subject!r} is not NAME or KIND/NAME; -n gives the namespace")
    pods = sorted(await list_all(api, path("pods", api.namespace), k8s.Pod), key=lambda pod: submitted(pod.metadata))
    gangs, all_jobs = gang_records(api, api.namespace), []
    with unless_forbidden():
        await gangs.list()
    with unless_forbidden():
        all_jobs = await list_all(api, path("jobs", api.namespace), k8s.Job)
    kinds = [kind for kind, spellings in _KINDS.items() if asked.lower() in ("", *spellings)]
    for kind in kinds or [asked.lower().partition(".")[0]]:
        own_jobs = sorted((job for job in all_jobs if name in _names_of_job(kind, job)), key=_waiting_first)
        if own_jobs:
            uids = {job.metadata.uid for job in (own_jobs[:1] if kind in ("job", "gang") else own_jobs)}
            own_pods = [pod for pod in pods if pod.metadata.controller.uid in uids]
        else:
            own_pods = [pod for pod in pods if name in _names_of_pod(kind, pod.metadata)]
        work = Work(kind, name, own_pods, next(iter(own_jobs), None), pods, gangs_in(gangs))
        if own_pods or own_jobs or (kind == "gang" and work.gang) or await _exists(api, kind, name):
            return work
    await check_namespace(api)
    what = kinds[0] if kinds else f"pod of a {asked}"
    if not asked:
        what = "pod, gang, Job or other workload"
    raise CannotDo(f"there is no {what} {name!r} in namespace {api.namespace}; -n names another namespace")


async def check_namespace(api: Api) -> None:
    """Raises `CannotDo` if the namespace does not exist, because an empty answer for it would mislead."""
    with unless_forbidden():
        if not await api.find(path("namespaces", name=api.namespace)):
            known = [each["metadata"]["name"] for each in (await api.get(path("namespaces")))["items"]]
            raise CannotDo(f"there is no namespace {api.namespace}{suggestion(api.namespace, known)}")


def _waiting_first(job: k8s.Job) -> tuple[bool, bool, float]:
    return jobs.is_finished(job), not job.spec.suspend, -job.metadata.created


def _names_of_pod(kind: str, meta: k8s.Metadata) -> list[str | None]:
    """Returns the names by which a user can mean this pod, when they ask for work of that kind."""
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
    if kind in _BUILT_IN and names.is_object_name(name):
        with unless_forbidden():
            return bool(await api.find(path(f"{kind}s", api.namespace, name)))
    return False
