"""JobSet, and Kubeflow's TrainJob, which makes a JobSet from its runtime."""

import copy

import msgspec

from muster.dialects.workloads.layout import Json, Layout, PodSet, Status, check_number_of_sets, count, pod_set, section
from muster.kube import objects as k8s

# By the kind that a TrainJob's runtimeRef names.
RUNTIMES = {
    "ClusterTrainingRuntime": "trainer.kubeflow.org/v1alpha1/clustertrainingruntimes",
    "TrainingRuntime": "trainer.kubeflow.org/v1alpha1/trainingruntimes",
}
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # The name of the trainer's container, and of MPI's workers.


def of_job_set(meta: k8s.Metadata, spec: Json) -> Layout:
    in_order = section(spec, "startupPolicy").get("startupPolicyOrder") == "InOrder"
    sets: list[PodSet] = []
    stages: dict[str, int] = {}
    for index, each in enumerate(spec["replicatedJobs"]):
        name, job_spec, depends_on = each["name"], each["template"]["spec"], each.get("dependsOn") or ()
        job, jobs = msgspec.convert(job_spec, k8s.JobSpec), count(each.get("replicas"), 1)
        stages[name] = max((stages[one["name"]] + (one["status"] == "Complete") for one in depends_on), default=0)
        comes_later = (in_order and index > 0) or any(stages[one["name"]] == stages[name] for one in depends_on)
        size = min(job.parallelism, job.completions or job.parallelism)
        found = pod_set(name, f"/spec/replicatedJobs/{index}/template/spec", job_spec, jobs * size)
        found = found._replace(stage=stages[name], made_at_once=0 if comes_later else None)
        annotations = meta.annotations | section(each, "template", "metadata", "annotations")
        if _EXCLUSIVE in annotations and _BY_NODE_SELECTOR not in annotations:
            # Each Job has a domain to itself, and its other pods are made once its first has a node.
            check_number_of_sets(len(sets) + jobs)
            found = found._replace(size=size, topology=str(annotations[_EXCLUSIVE]), made_at_once=int(not comes_later))
            sets += (found._replace(name=_one_job(found.name, str(number))) for number in range(jobs))
        else:
            sets.append(found)
    return Layout(tuple(sets))


def _one_job(replicated_job: str, index: str) -> str:
    return f"{replicated_job[:56]}.{index}"


def sets_of(pod: k8s.Metadata) -> tuple[str, ...]:
    name = pod.labels.get("jobset.sigs.k8s.io/replicatedjob-name", "")
    return _one_job(name, pod.labels.get("jobset.sigs.k8s.io/job-index", "")), name


def has_ended(status: Status) -> bool:
    return status.has_condition("Completed", "Complete", "Failed")


def runtime_named(spec: Json) -> tuple[str, str]:
    """Returns the kind and the name of a TrainJob's runtime."""
    reference = spec.get("runtimeRef")
    if not isinstance(reference, dict):
        return "", ""
    return str(reference.get("kind") or "ClusterTrainingRuntime"), str(reference.get("name") or "")


def of_train_job(spec: Json, runtime: Json) -> Layout:
    """Predicts the JobSet that Trainer will make. Once that exists, muster reads it instead."""
    template, trainer, policy = (
        copy.deepcopy(runtime["template"]),
        section(spec, "trainer"),
        section(runtime, "mlPolicy"),
    )
    nodes = count(trainer.get("numNodes"), count(policy.get("numNodes"), 1))
    is_mpi, launcher_works = policy.get("mpi") is not None, bool(section(policy, "mpi").get("runLauncherAsNode"))
    for each in template["spec"]["replicatedJobs"]:
        job = each["template"]["spec"]
        is_trainer = section(each, "template", "metadata", "labels").get(_STEP) == "trainer"
        is_mpi_worker = is_mpi and each["name"] == _NODE
        if is_mpi_worker or (is_trainer and not is_mpi):
            each["replicas"] = 1
            job["parallelism"] = job["completions"] = max(nodes - launcher_works, 1)
        if is_trainer or (is_mpi_worker and launcher_works):
            _resize(job["template"]["spec"]["containers"], section(trainer, "resourcesPerNode"))
    layout = of_job_set(msgspec.convert(section(template, "metadata"), k8s.Metadata), template["spec"])
    return layout._replace(sets=tuple(each._replace(metadata_at="") for each in layout.sets))


def _resize(containers: list[Json], resources: Json) -> None:
    for container in containers:
        if container.get("name") == _NODE:
            own = section(container, "resources")
            container["resources"] = {
                key: section(own, key) | section(resources, key) for key in ("requests", "limits")
            }
