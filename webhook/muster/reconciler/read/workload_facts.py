"""How many pods Deployments, StatefulSets and ReplicaSets want, which tells a rolling update from a scale-down."""

from collections.abc import Callable
from functools import partial

from muster.core.values.facts import Fact, WorkloadScaled
from muster.dialects.workload_gangs import deployment_of
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.watch import Watch

_KINDS = {"deployments": "Deployment", "statefulsets": "StatefulSet", "replicasets": "ReplicaSet"}


class _Spec(k8s.Slim, frozen=True):
    replicas: int = 1


class _Workload(k8s.Object, frozen=True):
    spec: _Spec = _Spec()


def workload_of(pod: k8s.Metadata) -> str:
    """Empty for a kind that is not watched. A Job goes by its UID."""
    owner = pod.controller
    if deployment := deployment_of(pod):
        return f"Deployment/{pod.namespace}/{deployment}"
    return f"{owner.kind}/{pod.namespace}/{owner.name}" if owner.kind in _KINDS.values() else ""


def watches(api: Api, observe: Callable[[Fact], None]) -> list[Watch[_Workload]]:
    named: dict[str, str] = {}  # By UID, for those that want pods.
    current: dict[str, str] = {}  # The reverse. After a new list, the name may belong to a successor.

    def put(kind: str, workload: _Workload) -> None:
        meta = workload.metadata
        if not workload.spec.replicas or meta.deletion_timestamp or meta.controller.kind == "Deployment":
            remove(meta.uid, None)
        else:
            named[meta.uid] = name = f"{kind}/{meta.namespace}/{meta.name}"
            current[name] = meta.uid
            observe(WorkloadScaled(name, workload.spec.replicas))

    def remove(uid: str, _: object) -> None:
        if (name := named.pop(uid, "")) and current.get(name) == uid:
            del current[name]
            observe(WorkloadScaled(name, 0))

    return [Watch(api, path(resource), _Workload, partial(put, kind), remove) for resource, kind in _KINDS.items()]
