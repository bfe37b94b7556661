"""Warnings for markers that have no effect: other schedulers' that muster ignores, and mistakes in muster's own."""

import difflib
from collections.abc import Iterator
from contextlib import suppress

from muster import names
from muster.dialects import kueue, opportunistic
from muster.dialects.marks import Invalid, quoted
from muster.dialects.pods import read_marks
from muster.kube.objects import Metadata, PodGroupSpec, PodSpec

# By prefix: the markers that muster honours, and those that a peer's controller writes for its own use.
_PEERS_KEYS = {
    "kueue.x-k8s.io": "queue-name priority-class max-exec-time-seconds pod-group-name pod-group-total-count role-hash "
    "job-min-parallelism podset-group-name "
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
    "parentCompositePodGroupName": "parent_composite_pod_group_name",
}
_OF_POD_GROUPS_GANG = {"schedulingConstraints": "topology", "disruptionMode": "is_disrupted_whole"}
_SHOWN = 5

_PREFIX = "muster.sh/"
_LABEL_OR_ANNOTATION = (
    names.QUEUE,
    names.GANG,
    names.GANG_SIZE,
    names.TASK_GROUP,
    names.TIME_LIMIT,
    names.NOTICE,
    names.OPPORTUNISTIC,
    names.FLAVOR,
    names.INFER,
)
_ANNOTATION_ONLY = (names.TASK_GROUPS, names.TIMEOUT, names.TOPOLOGY, names.TOPOLOGY_PREFERRED, names.WAIT_AS)
FOR_USERS = (*_LABEL_OR_ANNOTATION, *_ANNOTATION_ONLY)
_OWN_KEYS = {value for value in vars(names).values() if isinstance(value, str) and value.startswith(_PREFIX)}

# What muster reads on the workload itself. It reads all the others on pods and pod templates.
_ON_ANY_WORKLOAD = (names.QUEUE, names.TIME_LIMIT, names.NOTICE, names.OPPORTUNISTIC, names.FLAVOR)
_ON_A_JOB = (*_ON_ANY_WORKLOAD, names.GANG, names.TIMEOUT, names.TOPOLOGY, names.TOPOLOGY_PREFERRED, names.WAIT_AS)


def warnings(*places: Metadata, spec: PodSpec | None = None, pod_group: PodGroupSpec | None = None) -> list[str]:
    keys = dict.fromkeys(key for meta in places for key in (*meta.labels, *meta.annotations) if _is_ignored(key))
    found = list(map(quoted, keys))
    if spec and spec.workload_ref:
        found.append("spec.workloadRef")
    if spec and spec.scheduler_name == "kai-scheduler" and any("priorityClassName" in meta.labels for meta in places):
        found.append("the label priorityClassName")
    if pod_group:
        fields = _OF_POD_GROUPS if _follows_its_pod_group(places[0]) else _OF_POD_GROUPS | _OF_POD_GROUPS_GANG
        found += (f"the PodGroup's {name}" for name, field in fields.items() if getattr(pod_group, field))
    mistakes = list(dict.fromkeys(warning for meta in places for warning in _mistakes(meta)))[:_SHOWN]
    if opportunistic.is_declined(*places) and opportunistic.is_set(*places):
        mistakes.append(f'{names.OPPORTUNISTIC}: "false" has no effect, since its workload or a template says "true"')
    if not found:
        return mistakes
    more = f" and {len(found) - _SHOWN} more" if len(found) > _SHOWN else ""
    return [f"no effect here, since muster does not honour it: {', '.join(found[:_SHOWN])}{more}", *mistakes]


def _follows_its_pod_group(pod: Metadata) -> bool:
    """Whether the pod's gang is the one that its PodGroup declares, and not one that other markers declare."""
    with suppress(Invalid):
        return bool(read_marks(pod).pod_group)
    return True


def _is_ignored(key: str) -> bool:
    prefix, _, name = key.partition("/")
    return key in _WITHOUT_PREFIX or (prefix in _PEERS_KEYS and name not in _PEERS_KEYS[prefix].split())


def misplaced_on_object(meta: Metadata, *, is_gang: bool) -> list[str]:
    """Returns a warning for each marker on an operator's object that has no effect there."""
    of_gangs = (names.TIMEOUT, names.TOPOLOGY, names.TOPOLOGY_PREFERRED)
    found = [f"{key} has no effect on this kind" for key in (names.TASK_GROUPS, names.WAIT_AS) if meta.marker(key)]
    if not is_gang:
        found += (
            f"{key} has no effect unless it is a gang; label it {names.GANG}" for key in of_gangs if meta.marker(key)
        )
    return found


def misplaced(workload: Metadata, template: Metadata, *, is_job: bool) -> list[str]:
    """Returns a warning for each marker on a workload that muster reads only on its pods."""
    read_here: tuple[str, ...] = _ON_A_JOB if is_job else _ON_ANY_WORKLOAD
    if is_job and (names.GANG in workload.labels or kueue.queue(workload)):
        read_here += (names.GANG_SIZE,)
    keys = [key for key in FOR_USERS if key not in read_here and workload.marker(key) and not template.marker(key)]
    found = [f"{key} has no effect on the workload itself; put it on the pod template" for key in keys]
    if is_job and names.GANG in workload.annotations and names.GANG not in workload.labels:
        found.append(f"{names.GANG} has no effect as a Job's annotation; make it a label")
    return found


def _mistakes(meta: Metadata) -> Iterator[str]:
    """Yields a warning for each unknown key, with the nearest known one, and for each annotation set as a label."""
    lookalikes = (_PREFIX, "muster/", "muster.io/")
    unknown = [key for key in (*meta.labels, *meta.annotations) if key.startswith(lookalikes) and key not in _OWN_KEYS]
    for key in unknown[:_SHOWN]:
        name = key.rpartition("/")[2].lower()[:80]
        (nearest,) = difflib.get_close_matches(name, [each.removeprefix(_PREFIX) for each in FOR_USERS], 1, 0)
        yield f"{quoted(key)} is not a marker that muster knows, and has no effect; did you mean {_PREFIX}{nearest}?"
    for key in _ANNOTATION_ONLY:
        if key in meta.labels and key not in meta.annotations:
            yield f"{key} has no effect as a label; make it an annotation"
