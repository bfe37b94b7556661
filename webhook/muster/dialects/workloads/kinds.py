"""The table of all kinds of workload. The webhook, the reconciler, the commands and the manifests follow it.

To add a kind, add a row to `OPERATORS_KINDS`, and run `make manifests`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from muster.dialects import spark_operator
from muster.dialects.workloads import job_set, kubeflow, leader_worker_set, ray, spark_application, volcano_job
from muster.dialects.workloads.layout import Copy, Json, Layout, Status
from muster.kube.objects import Metadata


@dataclass(frozen=True, eq=False)
class Kind:
    kind: str
    group: str
    versions: tuple[str, ...] = ("v1",)  # Any one of them may be served.
    short_names: tuple[str, ...] = ()
    alias: str = ""  # Its name in KIND/NAME, where another row has the same `kind`.

    # Its pods.
    layout: Callable[[Metadata, Json], Layout] | None = None  # From its metadata and spec.
    sets_of: Callable[[Metadata], tuple[str, ...]] = lambda _: ("",)  # A pod's set is the first that the layout has.
    copy_of: Callable[[Metadata, Layout], Copy] = lambda _, layout: Copy(layout)  # What tells its gangs apart.
    pods_declare_the_gang: bool = False
    has_independent_pods: bool = False  # Jobs run them, so one pod can fail or reach a time limit by itself.

    # How a pod leads to it, apart from ownerReferences.
    name_label: str = ""  # The label that has its name.
    part_of: tuple[str, ...] = ()  # The kinds that make such an object to run their own pods.
    has_a_gang_for_each_part: bool = False
    is_schedule: bool = False  # It makes objects that are jobs in their own right.
    runs_label: str = ""  # The label that has a schedule's name on the pods of its runs.

    # Its life.
    is_service: bool = False
    policy_at: tuple[str, ...] | None = None  # The section of the spec that has `suspend`, if any has.
    # Returns another field of the spec that `suspend` needs, "" for none, or None if this spec cannot be suspended.
    needed_to_suspend: Callable[[Json], str | None] = lambda _: ""
    survives_eviction: bool = False  # A whole gang of it can be evicted without harm, so it is not suspended for that.
    needs_its_jobs_resumed: bool = False  # Its operator suspends a Job of its own, and may be unable to resume it.
    has_ended: Callable[[Status], bool] = lambda _: False

    @property
    def name(self) -> str:
        """The kind as users write it in KIND/NAME."""
        return self.alias or self.kind.lower()

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"

    @property
    def spellings(self) -> tuple[str, ...]:
        """Every way to write the kind that kubectl takes."""
        plain = () if self.alias else (self.kind.lower(), self.plural)
        with_group = (f"{each}.{self.group}" for each in (self.kind.lower(), self.plural) if self.group)
        return self.name, *plain, *self.short_names, *with_group

    @property
    def api_versions(self) -> tuple[str, ...]:
        return tuple(f"{self.group}/{version}".lstrip("/") for version in self.versions)

    def resource(self, api_version: str = "") -> str:
        """Returns the resource as `kube.client.path` takes it, in that version or else the first."""
        return f"{api_version or self.api_versions[0]}/{self.plural}" if self.group else self.plural


# The webhook stamps the pod templates of these, and Kubernetes' own controllers copy the stamps to the pods.
BUILT_IN_KINDS = (
    Kind("Job", "batch"),
    Kind("CronJob", "batch", short_names=("cj",), is_schedule=True),
    Kind("Deployment", "apps", short_names=("deploy",), is_service=True),
    Kind("StatefulSet", "apps", short_names=("sts",), is_service=True),
    Kind("ReplicaSet", "apps", short_names=("rs",), is_service=True),
    Kind("ReplicationController", "", short_names=("rc",), is_service=True),
)


def _kubeflow(kind: str) -> Kind:
    return Kind(
        kind,
        "kubeflow.org",
        layout=kubeflow.of_job,
        sets_of=kubeflow.sets_of,
        policy_at=("runPolicy",),
        has_ended=kubeflow.has_ended,
    )


SPARK_APPLICATION = Kind(
    "SparkApplication",
    "sparkoperator.k8s.io",
    ("v1beta2",),
    ("sparkapp",),
    layout=spark_application.of_application,
    sets_of=spark_application.sets_of,
    pods_declare_the_gang=True,
    name_label=spark_operator.APP_NAME,
    policy_at=(),
    has_ended=spark_application.has_ended,
)
TRAIN_JOB = Kind(  # Its layout is that of its JobSet, or of its runtime until the JobSet exists.
    "TrainJob",
    "trainer.kubeflow.org",
    ("v1alpha1",),
    sets_of=job_set.sets_of,
    has_independent_pods=True,
    policy_at=(),
    has_ended=job_set.has_ended,
)

# muster watches these, and reads each job's size, queue and submitter from the live object.
OPERATORS_KINDS = (
    SPARK_APPLICATION,
    Kind(
        "ScheduledSparkApplication",
        "sparkoperator.k8s.io",
        ("v1beta2",),
        ("scheduledsparkapp",),
        layout=spark_application.of_schedule,
        pods_declare_the_gang=True,
        is_schedule=True,
        runs_label="sparkoperator.k8s.io/scheduled-app-name",
    ),
    Kind(
        "JobSet",
        "jobset.x-k8s.io",
        ("v1alpha2",),
        layout=job_set.of_job_set,
        sets_of=job_set.sets_of,
        has_independent_pods=True,
        part_of=("trainjob",),
        policy_at=(),
        has_ended=job_set.has_ended,
    ),
    TRAIN_JOB,
    *map(_kubeflow, ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MXJob")),
    # The MPI operator of July 2026 clears its launcher's status before it resumes it, but has no right to do so.
    replace(_kubeflow("MPIJob"), versions=("v2beta1", "v1"), needs_its_jobs_resumed=True),
    Kind(
        "RayCluster",
        "ray.io",
        layout=ray.of_cluster,
        sets_of=ray.sets_of,
        part_of=("rayjob", "rayservice"),
        is_service=True,
        policy_at=(),
    ),
    Kind(
        "RayJob",
        "ray.io",
        layout=ray.of_job,
        sets_of=ray.sets_of,
        policy_at=(),
        needed_to_suspend=ray.needed_to_suspend_a_job,
        has_ended=ray.job_has_ended,
    ),
    Kind(
        "RayService",
        "ray.io",
        layout=ray.of_service,
        sets_of=ray.sets_of,
        copy_of=ray.cluster_of,
        has_a_gang_for_each_part=True,
        is_service=True,
        policy_at=(),
        survives_eviction=True,  # Suspending it would stop both clusters of an upgrade.
    ),
    Kind(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io",
        short_names=("lws",),
        layout=leader_worker_set.of_set,
        sets_of=leader_worker_set.sets_of,
        copy_of=leader_worker_set.group_of,
        name_label=leader_worker_set.NAME,
        is_service=True,
    ),
    Kind(
        "Job",
        "batch.volcano.sh",
        ("v1alpha1",),
        ("vj",),
        alias="vcjob",
        layout=volcano_job.of_job,
        sets_of=volcano_job.sets_of,
        pods_declare_the_gang=True,
        has_ended=volcano_job.has_ended,
    ),
)

# The pods with one value of `name_label` count as one application, and are no gang. muster does not watch these.
APPLICATION_KINDS = (
    Kind("PipelineRun", "tekton.dev", short_names=("pr",), name_label="tekton.dev/pipelineRun"),
    Kind("Workflow", "argoproj.io", ("v1alpha1",), ("wf",), name_label="workflows.argoproj.io/workflow"),
    Kind("DaskCluster", "kubernetes.dask.org", name_label="dask.org/cluster-name"),
)

KINDS = {kind.name: kind for kind in (*BUILT_IN_KINDS, *OPERATORS_KINDS, *APPLICATION_KINDS)}
_BY_TYPE = {(kind.group, kind.kind): kind for kind in KINDS.values()}


def kind_of(api_version: str, kind: str) -> Kind | None:
    return _BY_TYPE.get((api_version.rpartition("/")[0], kind))


def operators_kind(api_version: str, kind: str) -> Kind | None:
    found = kind_of(api_version, kind)
    return found if found in OPERATORS_KINDS else None
