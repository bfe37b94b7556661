"""The cluster as muster has observed it, without any decisions. Each method reports its change to the agenda."""

from typing import TypeVar

from muster.core.state.agenda import Change
from muster.core.state.shared import SharedState
from muster.core.values.constraints import Node
from muster.core.values.indexes import discard_under
from muster.core.values.model import BATCH_JOB, DisruptionBudget, Job, Key, Namespace, Pod
from muster.core.values.needs import Need
from muster.core.values.queues import ROOT
from muster.core.values.resources import Amounts

T = TypeVar("T")


class Cluster:
    def __init__(self, shared: SharedState) -> None:
        self.pods: dict[str, Pod] = {}  # By UID: the pods that muster manages, until they end.
        self.pods_of: dict[str, dict[str, Pod]] = {}  # The same, by controller.
        self._pods_of_object: dict[str, dict[str, Pod]] = {}  # The same, by operator's object.
        self.adopted: dict[Key, dict[str, None]] = {}  # The UIDs of pods from before the opt-in, by their gang.
        self.jobs: dict[str, Job] = {}
        self.workloads: dict[str, int] = {}  # How many pods each workload wants, if it wants any.
        self.accepted: dict[str, str] = {}  # The queue of each accepted workload, by its UID.
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}  # By namespace and name.
        self.version = 0  # Rises when the empty cluster changes, which is the nodes and their daemon pods.
        self.lasting_version = 0  # Rises when a node changes, or a claim that is not expected to end.
        # The ledger reads nodes, namespaces and ResourceQuotas in every plan, so they are kept there.
        self._ledger, self._note, self._is_awaited = shared.ledger, shared.agenda.note, shared.agenda.is_awaited
        self._move_work = shared.move_work

    def set_pod(self, uid: str, pod: Pod | None) -> None:
        before = self.pods.pop(uid, None)
        if key := _started_gang(before):
            discard_under(self.adopted, key, uid)
        if key := _started_gang(pod):
            self.adopted.setdefault(key, {})[uid] = None
        if pod:
            self.pods[uid] = pod
        self._index(self.pods_of, before.controller if before else "", pod.controller if pod else "", uid, pod)
        self._index(self._pods_of_object, _object_of(before), _object_of(pod), uid, pod)

    def _index(self, index: dict[str, dict[str, Pod]], before: str, after: str, uid: str, pod: Pod | None) -> None:
        if after:
            _set_nested(index, after, uid, pod)
        if before and before != after:
            _set_nested(index, before, uid, None)
            if before not in index:
                self._note(Change.LAST_POD_GONE, before)

    def pods_of_job(self, job: Job) -> dict[str, Pod]:
        return (self.pods_of if job.kind == BATCH_JOB else self._pods_of_object).get(job.uid, {})

    def jobs_of(self, pod: Pod) -> tuple[Job | None, Job | None]:
        """Returns the batch Job that made the pod, and the operator's object that it is part of."""
        own = self.jobs.get(pod.controller)
        return own if own and own.kind == BATCH_JOB else None, self.jobs.get(_object_of(pod))

    def set_job(self, uid: str, job: Job | None) -> None:
        self.jobs.pop(uid, None)
        if job:
            self.jobs[uid] = job
        self._note(Change.JOB_CHANGED, uid)

    def set_workload(self, name: str, pods: int) -> bool:
        """Sets how many pods the workload wants. Returns whether any work waited for that number to change."""
        before = self.workloads.pop(name, 0)
        if pods:
            self.workloads[name] = pods
        if is_news := before != pods and self._is_awaited((Need.OTHER_SIZE, name)):
            self._note(Change.WORKLOAD_SCALED, name)
        return is_news

    def set_accepted(self, uid: str, queue: str) -> bool:
        before = self.accepted.pop(uid, "")
        if queue:
            self.accepted[uid] = queue
        if before != queue:
            self._move_work(before, queue)
        return before != queue

    def set_node(self, name: str, node: Node | None) -> None:
        self._ledger.set_node(name, node)
        self.version += 1
        self.lasting_version += 1
        self._note(Change.NODE_CHANGED, ROOT)

    def daemon_changed(self) -> None:
        self.version += 1
        self._note(Change.DAEMON_CHANGED)

    def lasting_work_changed(self) -> None:
        self.lasting_version += 1
        self._note(Change.LASTING_WORK_CHANGED)

    def set_namespace(self, name: str, namespace: Namespace | None) -> Namespace:
        """Returns the namespace as it was before."""
        before = self._ledger.namespaces.pop(name, Namespace())
        if namespace:
            self._ledger.namespaces[name] = namespace
        if before.labels != (namespace or Namespace()).labels:
            self._note(Change.NAMESPACE_RELABELLED)
        return before

    def set_resource_quota(self, namespace: str, name: str, left: Amounts | None) -> None:
        if _set_nested(self._ledger.resource_quotas, namespace, name, left):
            self._note(Change.RESOURCE_QUOTA_CHANGED, namespace)

    def set_budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        if _set_nested(self.budgets, namespace, name, budget):
            self._note(Change.BUDGET_CHANGED)


def _object_of(pod: Pod | None) -> str:
    return pod.member.job if pod and pod.member else ""


def _started_gang(pod: Pod | None) -> Key | None:
    """Returns the gang that an adopted pod shows to be running."""
    if pod and pod.member and pod.member.started_gang and pod.gone_by is None:
        return Key(pod.namespace, pod.member.started_gang)
    return None


def _set_nested(outer: dict[str, dict[str, T]], first: str, second: str, value: T | None) -> bool:
    """Sets or, with None, deletes `outer[first][second]`. Returns whether that changed anything."""
    inner = outer.setdefault(first, {})
    before = inner.pop(second, None)
    if value is not None:
        inner[second] = value
    elif not inner:
        del outer[first]
    return before != value
