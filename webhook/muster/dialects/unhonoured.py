"""Markers that have no effect under muster. Each gets a warning, also a peer's marker that is not known here."""

from muster.dialects import own_markers
from muster.dialects.marks import quoted
from muster.kube.objects import Metadata, PodGroupSpec, PodSpec

# By prefix: the markers that muster honours, and those that a peer's controller writes for its own books.
_KNOWN = {
    "kueue.x-k8s.io": "queue-name priority-class max-exec-time-seconds pod-group-name pod-group-total-count role-hash "
    "podset-required-topology podset-preferred-topology podset-unconstrained-topology",
    "scheduling.volcano.sh": "queue-name group-name group-min-member",
    "volcano.sh": "queue-name task-spec task-index job-name job-namespace job-version job-retry-count template-uid",
    "kai.scheduler": "queue batch-min-member",
    "scheduling.x-k8s.io": "pod-group",
    "pod-group.scheduling.sigs.k8s.io": "",
    "yunikorn.apache.org": "queue app-id task-groups task-group-name schedulingPolicyParameters allow-preemption "
    "user.info",
}
_WITHOUT_PREFIX = ("gpu-fraction", "gpu-memory", "pod-group.scheduling.sigs.k8s.io", "runai/queue")
_OF_POD_GROUPS = {
    "networkTopology": "network_topology",
    "subGroupPolicy": "sub_group_policy",
    "subGroups": "sub_groups",
    "topologyConstraint": "topology_constraint",
    "scheduleTimeoutSeconds": "schedule_timeout_seconds",
    "resourceClaims": "resource_claims",
}
_SHOWN = 5


def warnings(*places: Metadata, spec: PodSpec | None = None, pod_group: PodGroupSpec | None = None) -> list[str]:
    keys = dict.fromkeys(key for meta in places for key in (*meta.labels, *meta.annotations) if _is_ignored(key))
    found = list(map(quoted, keys))
    if spec and spec.workload_ref:
        found.append("spec.workloadRef")
    if spec and spec.scheduler_name == "kai-scheduler" and any("priorityClassName" in meta.labels for meta in places):
        found.append("the label priorityClassName")
    if pod_group:
        found += (f"the PodGroup's {name}" for name, field in _OF_POD_GROUPS.items() if getattr(pod_group, field))
    more = f" and {len(found) - _SHOWN} more" * (len(found) > _SHOWN)
    of_peers = [f"no effect here, since muster does not honour it: {', '.join(found[:_SHOWN])}{more}"] if found else []
    return of_peers + own_markers.warnings(*places)


def _is_ignored(key: str) -> bool:
    prefix, _, name = key.partition("/")
    return key in _WITHOUT_PREFIX or (prefix in _KNOWN and name not in _KNOWN[prefix].split())
