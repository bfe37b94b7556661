"""Finds what a user has named: a pod, gang, Job, Spark application or other workload, with its pods and its record."""

from dataclasses import dataclass, replace

from muster import names
from muster.dialects import jobs, spark
from muster.dialects.pods import assigned_gang, submitted
from muster.dialects.queue_file.reader import suggestion
from muster.dialects.workload_gangs import deployment_of
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.kinds import KINDS, OPERATORS_KINDS, SPARK_APPLICATION, kind_of
from muster.dialects.workloads.stamp import job_stamp
from muster.kube import objects as k8s
from muster.kube.client import Api, Json, path
from muster.kube.watch import list_all
from muster.views.objects import objects_of_kind
from muster.views.records import gang_records, gangs_in
from muster.views.rights import unless_forbidden
from muster.views.titles import operators_object_of

_SPELLINGS = {
    "pod": ("pod", "pods", "po"),
    "gang": ("gang", "gangs", "gang.muster.sh", "gangs.muster.sh"),
    "job": KINDS["job"].spellings,
    "spark": ("spark",),
} | {name: kind.spellings for name, kind in KINDS.items()}
_SECOND_MEANING = {"spark": SPARK_APPLICATION.name, SPARK_APPLICATION.name: "spark"}
_SPARK_NAMES = ("spark-app-selector", "spark-app-name", SPARK_APPLICATION.name_label)


class CannotDo(Exception):
    """A command cannot do what the user asked. The message says why, and is shown as it is."""


class NoSuchWork(CannotDo):
    pass


@dataclass(frozen=True)
class Work:
    kind: str
    name: str
    pods: list[k8s.Pod]
    job: k8s.Job | None
    namespace_pods: list[k8s.Pod]  # All pods of the namespace, oldest first.
    namespace_gangs: list[Json]  # All Gang records of the namespace.
    job_object: JobObject | None = None  # The operator's object that it is or belongs to, if the caller may read it.
    is_hidden: bool = False  # It is an operator's object, which the caller may not read.
    note: str = ""  # Says which job the user's name has led to, if they named only a part of it.

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def whole_object(self) -> JobObject | None:
        """The operator's object, unless the work is only one of its gangs."""
        return self.job_object if self.job_object and self.job_object.title == self.title else None

    @property
    def pod(self) -> k8s.Pod | None:
        """The pod that best stands for the work: a gated one if there is any, and an ended one last."""
        return min(
            self.pods, key=lambda pod: (pod.has_ended, not is_gated(pod), bool(pod.spec.node_name)), default=None
        )

    @property
    def gang(self) -> Json:
        """The fields of the work's Gang record, which are empty if it has none."""
        if self.pod:
            key, value = "name", assigned_gang(self.pod.metadata)
        elif self.job:
            key, value = "name", jobs.gang_name(self.job)
        else:
            key, value = ("name", self.name) if self.kind == "gang" else ("job", self.title)
        return next((each for each in self.namespace_gangs if each.get(key) == value), {})


def is_gated(pod: k8s.Pod) -> bool:
    return pod.is_gated_by(names.GATE) and not pod.has_ended


def kinds_and_name(subject: str) -> tuple[tuple[str, ...], str]:
    """Splits NAME or KIND/NAME. The kinds are the known ones that it can mean, in the order in which they count."""
    asked, _, name = subject.rpartition("/")
    if not name or "/" in asked:
        raise CannotDo(f"{subject!r} is not NAME or KIND/NAME; -n gives the namespace")
    kinds = [kind for kind, spellings in _SPELLINGS.items() if asked.lower() in ("", *spellings)]
    if asked and kinds and kinds[0] in _SECOND_MEANING:
        kinds.append(_SECOND_MEANING[kinds[0]])
    return tuple(kinds), name


async def find_work(api: Api, subject: str) -> Work:
    """Returns the work that `subject` names. For a name without a kind, the first kind that has it counts."""
    (kinds, name), asked = kinds_and_name(subject), subject.rpartition("/")[0]
    pods = sorted(await list_all(api, path("pods", api.namespace), k8s.Pod), key=lambda pod: submitted(pod.metadata))
    gangs, all_jobs = gang_records(api, api.namespace), []
    with unless_forbidden():
        await gangs.list()
    with unless_forbidden():
        all_jobs = await list_all(api, path("jobs", api.namespace), k8s.Job)
    search = _Search(api, pods, {job.metadata.uid: job for job in all_jobs}, gangs_in(gangs))
    tried = []
    for kind in kinds or [asked.lower().partition(".")[0]]:
        tried.append(work := await search.named(kind, name))
        if work.pods or work.job or work.job_object or (kind == "gang" and work.gang) or await _exists(api, work):
            return await search.submitted_job(work)
    await check_namespace(api)
    if asked and tried[0].is_hidden:
        return tried[0]
    what = kinds[0] if kinds else f"pod of a {asked}"
    if not asked:
        what = "pod, gang, Job or other workload"
    raise NoSuchWork(f"there is no {what} {name!r} in namespace {api.namespace}; -n names another namespace")


class _Search:
    def __init__(self, api: Api, pods: list[k8s.Pod], all_jobs: dict[str, k8s.Job], gangs: list[Json]) -> None:
        self._api, self._pods, self._jobs, self._gangs = api, pods, all_jobs, gangs
        self._job_metadata = {uid: job.metadata for uid, job in all_jobs.items()}

    async def named(self, kind: str, name: str) -> Work:
        """Returns whatever has that kind and name, which may be nothing."""
        if KINDS.get(kind) in OPERATORS_KINDS:
            return await self._operators_object(kind, name)
        own_jobs = sorted((job for job in self._jobs.values() if name in _names_of_job(kind, job)), key=_waiting_first)
        if own_jobs:
            uids = {job.metadata.uid for job in (own_jobs[:1] if kind in ("job", "gang") else own_jobs)}
            pods = [pod for pod in self._pods if pod.metadata.controller.uid in uids]
        else:
            pods = [pod for pod in self._pods if name in _names_of_pod(kind, pod.metadata)]
        return Work(kind, name, pods, next(iter(own_jobs), None), self._pods, self._gangs)

    async def _operators_object(self, kind: str, name: str) -> Work:
        found, parts, hidden = None, [], dict[str, str]()
        with unless_forbidden(hidden):
            found = next(iter(await objects_of_kind(self._api, KINDS[kind], name)), None)
        for part_kind in (each for each in OPERATORS_KINDS if found and kind in each.part_of):
            with unless_forbidden():
                parts += await objects_of_kind(self._api, part_kind)
        titles = {f"{kind}/{name}", *(each.title for each in parts if found and each.parent == found.metadata.uid)}

        def belongs(meta: k8s.Metadata) -> bool:
            stamp = job_stamp(meta)
            if found and stamp and stamp.title == found.title:  # An earlier object may have had the same name.
                return stamp.uid == found.metadata.uid
            return self._object_of(meta) in titles or name in _names_of_pod(kind, meta)

        own_jobs = {uid: job for uid, job in self._jobs.items() if belongs(job.metadata)}
        pods = [pod for pod in self._pods if belongs(pod.metadata) or pod.metadata.controller.uid in own_jobs]
        job = min(own_jobs.values(), key=_waiting_first, default=None)
        return Work(kind, name, pods, job, self._pods, self._gangs, found, is_hidden=bool(hidden))

    async def submitted_job(self, named: Work) -> Work:
        """Returns the job that the work is part of, or else the work. A gang among several of a job stays itself."""
        whole = named
        for _ in range(2):  # A pod without a stamp leads to a part, and the part to the job.
            kind, _, name = self._title_above(whole).partition("/")
            if name and f"{kind}/{name}" != whole.title:
                whole = await self.named(kind, name)
        if whole is named:
            return named
        note = f"{named.title} is part of {whole.title}"
        gangs = {assigned_gang(pod.metadata) for pod in whole.pods if not pod.has_ended} - {""}
        if named.kind in ("pod", "gang") and len(gangs) > 1:
            return replace(named, job_object=whole.job_object, note=note)
        first = {pod.metadata.uid for pod in named.pods}  # Of pods in the same state, a named one stands for the job.
        pods = sorted(whole.pods, key=lambda pod: pod.metadata.uid not in first)
        return replace(whole, pods=pods, note="" if (named.kind, named.name) == ("spark", whole.name) else note)

    def _title_above(self, work: Work) -> str:
        if work.job_object:
            return self._object_of(work.job_object.metadata) if work.job_object.parent else ""
        if work.kind in KINDS and KINDS[work.kind].is_schedule:
            return ""
        members: list[k8s.Object] = [*work.pods] or [*filter(None, [work.job])]
        titles = {self._object_of(each.metadata) for each in members}
        return titles.pop() if len(titles) == 1 else ""

    def _object_of(self, meta: k8s.Metadata) -> str:
        return operators_object_of(meta, self._job_metadata)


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
    labels = (KINDS[kind].name_label, KINDS[kind].runs_label) if kind in KINDS else ()
    return [*_owners(kind, meta), *map(meta.labels.get, labels)]


def _names_of_job(kind: str, job: k8s.Job) -> list[str | None]:
    if kind == "gang":
        return [jobs.gang_name(job), job.metadata.labels.get(names.GANG) if jobs.gang_name(job) else None]
    return [job.metadata.name] if kind == "job" else _owners(kind, job.metadata)


def _owners(kind: str, meta: k8s.Metadata) -> list[str | None]:
    """Returns the names of the object's owners of that kind, which need not be in the table."""
    found: list[str | None] = []
    for each in meta.owner_references:
        known, plain = kind_of(each.api_version, each.kind), each.kind.lower()
        if kind in ((known.name,) if known else (plain, f"{plain}s")):
            found.append(each.name)
    return found


async def _exists(api: Api, work: Work) -> bool:
    if (kind := KINDS.get(work.kind)) and kind not in OPERATORS_KINDS:
        with unless_forbidden():
            return bool(await objects_of_kind(api, kind, work.name))
    return False
