"""Watches the size of Deployments, StatefulSets and ReplicaSets, to distinguish rolling updates from scale-downs."""

from collections.abc import Callable
from functools import partial

from muster.core.values.facts import Fact, WorkloadAccepted, WorkloadScaled
from muster.dialects.pods import accepted_earlier, requested_queue
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.watch import Watch
from muster.reconciler.history.sightings import of_service
from muster.reconciler.read.history_facts import HistoryFacts
from muster.reconciler.read.owners import SCALED_KINDS, Owners, Workload, owner_of


class _Spec(k8s.Slim, frozen=True):
    replicas: int = 1
    template: k8s.Object = k8s.Object()


class _Workload(k8s.Object, frozen=True):
    spec: _Spec = _Spec()


def watches(api: Api, observe: Callable[[Fact], None], owners: Owners, history: HistoryFacts) -> list[Watch[_Workload]]:
    named: dict[str, str] = {}  # By UID, for those that want pods.
    current: dict[str, str] = {}  # The reverse. After a new list, the name may belong to a successor.

    def put(kind: str, workload: _Workload) -> None:
        meta, spec = workload.metadata, workload.spec
        history.put_workload(meta, lambda: of_service(kind.lower(), meta, spec.template.metadata, spec.replicas))
        makes_no_pods = meta.deletion_timestamp or meta.controller.kind == "Deployment"
        accepted = None if makes_no_pods else accepted_earlier(workload.spec.template.metadata)
        observe(WorkloadAccepted(meta.uid, accepted.queue if accepted else ""))
        if makes_no_pods or not workload.spec.replicas:
            scale_to_zero(meta.uid)
        else:
            named[meta.uid] = name = f"{kind}/{meta.namespace}/{meta.name}"
            current[name] = meta.uid
            observe(WorkloadScaled(name, workload.spec.replicas))
            owners.set(name, Workload(owner_of(meta), requested_queue(meta)))

    def remove(uid: str, _: object) -> None:
        history.drop(uid)
        observe(WorkloadAccepted(uid, ""))
        scale_to_zero(uid)

    def scale_to_zero(uid: str) -> None:
        if (name := named.pop(uid, "")) and current.get(name) == uid:
            del current[name]
            observe(WorkloadScaled(name, 0))
            owners.set(name)

    return [Watch(api, path(kind.resource()), _Workload, partial(put, kind.kind), remove) for kind in SCALED_KINDS]
