"""KubeRay's RayCluster, and the RayJob and RayService that make one."""

from muster.dialects.workloads.layout import CLEAN_UP, Copy, Json, Layout, PodSet, Status, count, pod_set, section
from muster.kube import objects as k8s

_HEAD, _SUBMITTER = "headgroup", "submittergroup"
_DEFAULT_SUBMITTER = k8s.Pod(
    spec=k8s.PodSpec((k8s.Container(resources=k8s.Requirements({"cpu": "500m", "memory": "200Mi"})),))
)


def of_cluster(_: k8s.Metadata, spec: Json) -> Layout:
    return Layout(_sets(spec, "/spec"))


def of_service(_: k8s.Metadata, spec: Json) -> Layout:
    return Layout(_sets(spec["rayClusterConfig"], "/spec/rayClusterConfig"))


def of_job(_: k8s.Metadata, spec: Json) -> Layout:
    sets = () if spec.get("clusterSelector") else _sets(spec["rayClusterSpec"], "/spec/rayClusterSpec")
    if spec.get("submissionMode") not in (None, "", "K8sJobMode"):
        return Layout(sets)
    submitter = PodSet(_SUBMITTER, _DEFAULT_SUBMITTER, 1)
    if spec.get("submitterPodTemplate"):
        submitter = pod_set(_SUBMITTER, "/spec", spec, 1, "submitterPodTemplate")
    # KubeRay makes the submitter once the cluster is ready.
    return Layout((*sets, submitter._replace(made_at_once=0, is_vital=True, is_leader=True, is_helper=True)))


def _sets(cluster: Json, pointer: str) -> tuple[PodSet, ...]:
    head = pod_set(_HEAD, f"{pointer}/headGroupSpec", cluster["headGroupSpec"], 1)
    sets = [head._replace(is_vital=True, is_leader=True)]
    for index, group in enumerate(cluster.get("workerGroupSpecs") or ()):
        hosts = 0 if group.get("suspend") else count(group.get("numOfHosts")) or 1
        least = count(group.get("minReplicas"))
        replicas = max(min(count(group.get("replicas")), count(group.get("maxReplicas"), 2**31)), least)
        workers = pod_set(group.get("groupName", ""), f"{pointer}/workerGroupSpecs/{index}", group, replicas * hosts)
        sets.append(workers._replace(minimum=least * hosts) if cluster.get("enableInTreeAutoscaling") else workers)
    return tuple(sets)


def sets_of(pod: k8s.Metadata) -> tuple[str, ...]:
    by_type = {"": _SUBMITTER, "head": _HEAD, "redis-cleanup": CLEAN_UP}
    return (by_type.get(pod.labels.get("ray.io/node-type", "")) or pod.labels.get("ray.io/group", ""),)


def cluster_of(pod: k8s.Metadata, layout: Layout) -> Copy:
    """A RayService runs a second cluster while it is upgraded. Their names differ in a random ending."""
    name = pod.labels.get("ray.io/cluster", "")
    return Copy(layout, name, name.rpartition("-")[2])


def job_has_ended(status: Status) -> bool:
    return status.job_deployment_status in ("Complete", "Failed")


def needed_to_suspend_a_job(spec: Json) -> str | None:
    """KubeRay fails a suspended RayJob for good unless it has shutdownAfterJobFinishes, which some specs rule out."""
    if spec.get("clusterSelector"):
        return None
    if spec.get("shutdownAfterJobFinishes"):
        return ""
    return None if section(spec, "deletionStrategy") else "shutdownAfterJobFinishes"
