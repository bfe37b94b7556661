"""LeaderWorkerSet: each group of a leader and its workers is a gang."""

from muster.dialects.workloads.layout import Copy, Json, Layout, count, pod_set
from muster.kube import objects as k8s

_PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME = _PREFIX + "name"
_LEADER, _WORKER = "leader", "worker"


def of_set(meta: k8s.Metadata, spec: Json) -> Layout:
    pointer, group = "/spec/leaderWorkerTemplate", spec["leaderWorkerTemplate"]
    size, topology = count(group.get("size"), 1), meta.annotations.get(_PREFIX + "exclusive-topology", "")
    leader_goes_first = spec.get("startupPolicy") == "LeaderReady" or bool(topology)
    workers = pod_set(_WORKER, pointer, group, size, "workerTemplate")
    if group.get("leaderTemplate"):
        leader = pod_set(_LEADER, pointer, group, 1, "leaderTemplate")._replace(is_leader=True)
        sets = [leader, workers._replace(size=max(size - 1, 0), made_at_once=0 if leader_goes_first else None)]
    else:
        sets = [workers._replace(made_at_once=1 if leader_goes_first else None)]
    return Layout(tuple(sets), topology=topology, copies=count(spec.get("replicas"), 1))


def sets_of(pod: k8s.Metadata) -> tuple[str, ...]:
    return (_LEADER, _WORKER) if pod.labels.get(_PREFIX + "worker-index") == "0" else (_WORKER,)


def group_of(pod: k8s.Metadata, layout: Layout) -> Copy:
    """Returns the pod's group. During a rollout, a group of the old revision keeps the size that its pods state."""
    index, revision = (pod.labels.get(_PREFIX + key, "") for key in ("group-index", "template-revision-hash"))
    if (size := _number(pod.annotations.get(_PREFIX + "size", ""))) is not None:
        *leaders, workers = layout.sets
        layout = layout._replace(sets=(*leaders, workers._replace(size=max(size - len(leaders), 0))))
    return Copy(layout, index, f"{index}-{revision[:10]}".strip("-"), (_number(index) or 0) < layout.copies)


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None
