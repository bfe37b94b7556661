"""Operators' objects that carry Kueue's queue label: where their pod templates are, and which pods make a gang."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from muster.dialects.marks import MAX_MEMBERS, Invalid
from muster.kube.objects import JobSpec, Pod

Json = dict[str, Any]
_RAY_CLUSTER = "ray.io/cluster"
GROUPS = (  # manifests/base/webhooks.yaml lists them too.
    "jobset.x-k8s.io",
    "ray.io",
    "kubeflow.org",
    "trainer.kubeflow.org",
    "leaderworkerset.x-k8s.io",
    "sparkoperator.k8s.io",
    "workload.codeflare.dev",
)


class PodSet(NamedTuple):
    pointer: str  # The JSON pointer to its template.
    template: Pod
    pods: int
    stage: int = 0  # Sets of different stages never run together.


class Layout(NamedTuple):
    sets: list[PodSet]
    per: str = ""  # The label that tells its gangs apart, if it has several.
    minimum: int | None = None  # How many pods must start together, if not all.


def layout_of(kind: str, spec: Json) -> Layout | None:
    try:
        found = _layout(kind, spec)
    except (KeyError, TypeError, AttributeError, msgspec.ValidationError):  # Its own schema will say what is wrong.
        return None
    if found and sum(each.pods for each in found.sets) > MAX_MEMBERS:
        raise Invalid(f"it has more pods than the {MAX_MEMBERS} members that a gang can have")
    return found if found and found.sets else None


def suspension_of(spec: Json) -> str:
    """Returns the JSON pointer to the field that suspends the object, or an empty string if none does."""
    places = {"/spec/suspend": spec, "/spec/runPolicy/suspend": spec.get("runPolicy")}
    return next((pointer for pointer, each in places.items() if isinstance(each, dict) and each.get("suspend")), "")


def _layout(kind: str, spec: Json) -> Layout | None:
    if kind in _LAYOUTS:
        return _LAYOUTS[kind](spec)
    if key := next((key for key in spec if key.endswith("ReplicaSpecs")), ""):  # Kubeflow's many kinds of job.
        roles = spec[key].items()
        sets = [_set(f"/spec/{key}/{_escaped(role)}", each, each.get("replicas", 1)) for role, each in roles]
        return Layout(sets, minimum=((spec.get("runPolicy") or {}).get("schedulingPolicy") or {}).get("minAvailable"))
    return None


def _set(pointer: str, parent: Json, pods: object, key: str = "template") -> PodSet:
    return PodSet(f"{pointer}/{key}", msgspec.convert(parent[key], Pod), max(msgspec.convert(pods, int), 0))


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def _replicated_jobs(spec: Json) -> Iterator[PodSet]:
    stages: dict[str, int] = {}
    for index, each in enumerate(spec["replicatedJobs"]):
        job = msgspec.convert(each["template"]["spec"], JobSpec)
        after = (stages[one["name"]] + (one["status"] == "Complete") for one in each.get("dependsOn") or ())
        stages[each["name"]] = max(after, default=0)
        pods = each.get("replicas", 1) * min(job.parallelism, job.completions or job.parallelism)
        found = _set(f"/spec/replicatedJobs/{index}/template/spec", each["template"]["spec"], pods)
        yield found._replace(stage=stages[each["name"]])


def _leader_and_workers(spec: Json) -> Iterator[PodSet]:
    pointer, group = "/spec/leaderWorkerTemplate", spec["leaderWorkerTemplate"]
    has_leader = bool(group.get("leaderTemplate"))
    if has_leader:
        yield _set(pointer, group, 1, "leaderTemplate")
    yield _set(pointer, group, group.get("size", 1) - has_leader, "workerTemplate")


def _ray(cluster: Json, pointer: str) -> Iterator[PodSet]:
    yield _set(f"{pointer}/headGroupSpec", cluster["headGroupSpec"], 1)
    for index, group in enumerate(cluster.get("workerGroupSpecs") or ()):
        least = group.get("minReplicas") or 0
        replicas = least if cluster.get("enableInTreeAutoscaling") else max(group.get("replicas") or 0, least)
        pods = 0 if group.get("suspend") else replicas * (group.get("numOfHosts") or 1)
        yield _set(f"{pointer}/workerGroupSpecs/{index}", group, pods)


# By kind, how to find the pod sets in an object's spec. The kind's API group must be in `GROUPS`.
_LAYOUTS: dict[str, Callable[[Json], Layout]] = {
    "JobSet": lambda spec: Layout(list(_replicated_jobs(spec))),
    "LeaderWorkerSet": lambda spec: Layout(list(_leader_and_workers(spec)), "leaderworkerset.sigs.k8s.io/group-index"),
    "RayCluster": lambda spec: Layout(list(_ray(spec, "/spec")), _RAY_CLUSTER),
    "RayJob": lambda spec: Layout(list(_ray(spec["rayClusterSpec"], "/spec/rayClusterSpec")), _RAY_CLUSTER),
    "RayService": lambda spec: Layout(list(_ray(spec["rayClusterConfig"], "/spec/rayClusterConfig")), _RAY_CLUSTER),
}
