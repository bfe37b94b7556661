"""The API server and kube-scheduler of the model: the objects, a fact for each change, and binding."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TypeVar

from muster.core.values import facts
from muster.core.values.actions import pod_of
from muster.core.values.allocator import Allocator
from muster.core.values.constraints import Node
from muster.core.values.devices import Allocation
from muster.core.values.indexes import discard_under
from muster.core.values.model import DisruptionBudget, Job, Key, Namespace, Placeholder, Pod
from muster.core.values.queues import Tree
from muster.core.values.records import GangRecord, QueueRecord
from muster.core.values.resources import NOTHING, Amounts, Tally, add, tally
from muster.core.values.timing import HistoryRecord

K = TypeVar("K")
V = TypeVar("V")


class Store:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}
        self.placeholders: dict[str, Placeholder] = {}
        self._shared: dict[str, dict[str, None]] = {}  # The names of the placeholders that share each pod.
        self.jobs: dict[str, Job] = {}
        self.workloads: dict[str, int] = {}
        self.accepted: dict[str, str] = {}  # The queue of each accepted workload.
        self.namespaces: dict[str, Namespace] = {}
        self.budgets: dict[Key, DisruptionBudget] = {}
        self.quotas: dict[Key, Amounts] = {}
        self.records: dict[Key, GangRecord] = {}
        self.queue_records: dict[str, QueueRecord] = {}
        self.history = HistoryRecord()
        self.pods_of: dict[str, dict[str, None]] = {}  # By controller, and by operator's object.
        self.pending: dict[str, Pod | Placeholder] = {}  # What kube-scheduler has to place.
        self.unseen: dict[Hashable, facts.Fact] = {}  # The latest fact about each object, oldest first.
        self._taken: dict[str, Tally] = {}
        self._devices: dict[str, dict[str, tuple[Allocation, ...]]] = {}  # By node and pod.

    def publish(self, key: Hashable, fact: facts.Fact) -> None:
        self.unseen.pop(key, None)
        self.unseen[key] = fact

    def listed(self) -> Iterator[facts.Fact]:
        """Yields all that a reconciler reads when it starts, in the same order."""
        yield self.tree
        yield from (facts.NamespaceSeen(*each) for each in self.namespaces.items())
        yield from (facts.BudgetSeen(*key, budget) for key, budget in self.budgets.items())
        yield from (facts.ResourceQuotaSeen(*key, left) for key, left in self.quotas.items())
        yield from (facts.WorkloadScaled(*each) for each in self.workloads.items())
        yield from (facts.WorkloadAccepted(*each) for each in self.accepted.items())
        for objects in (self.nodes, self.jobs, self.pods, self.placeholders):
            yield from objects.values()

    def set_node(self, name: str, node: Node | None) -> None:
        keep(self.nodes, name, node)
        self.publish(("node", name), node or facts.NodeGone(name))

    def set_quota(self, key: Key, left: Amounts | None) -> None:
        keep(self.quotas, key, left)
        self.publish(("quota", key), facts.ResourceQuotaSeen(*key, left))

    def set_job(self, job: Job) -> None:
        self.jobs[job.uid] = job
        self.publish(("job", job.uid), job)

    def delete_job(self, uid: str) -> None:
        del self.jobs[uid]
        self.publish(("job", uid), facts.JobGone(uid))

    def put_pod(self, pod: Pod) -> None:
        if pod.devices and not pod.node:  # It is a copy of a pod that ran.
            pod = replace(pod, devices=())
        self._replace(pod.uid, self.pods.get(pod.uid), pod)
        self.pods[pod.uid] = pod
        for owner in _owners_of(pod):
            self.pods_of.setdefault(owner, {})[pod.uid] = None
        self.publish(pod.uid, pod)

    def delete_pod(self, last: Pod) -> None:
        self._replace(last.uid, self.pods.pop(last.uid), None)
        for owner in _owners_of(last):
            discard_under(self.pods_of, owner, last.uid)
        self.publish(last.uid, facts.PodGone(last.uid, last))

    def put_placeholder(self, placeholder: Placeholder) -> None:
        self._replace(placeholder.name, self.placeholders.get(placeholder.name), placeholder)
        self.placeholders[placeholder.name] = placeholder
        self._shared.setdefault(pod_of(placeholder.name), {})[placeholder.name] = None
        self.publish(placeholder.name, placeholder)

    def delete_placeholder(self, name: str) -> None:
        """Deletes the placeholder, and the others that share its pod."""
        for each in self._shared.pop(pod_of(name), ()):
            self._remove_seat(self.placeholders.pop(each))

    def _remove_seat(self, placeholder: Placeholder) -> None:
        self._replace(placeholder.name, placeholder, None)
        self.publish(placeholder.name, facts.PlaceholderGone(placeholder))

    def fits(self, each: Pod | Placeholder, name: str) -> bool:
        """Checks resources, devices, selectors and taints. kube-scheduler keeps room for a gated pod's nomination."""
        node, taken = self.nodes.get(name), self._taken.get(name, NOTHING)
        if node is None or not each.shape.nodes.allows(node):
            return False
        if isinstance(each, Pod) and self._allocate(each, name) is None:
            return False
        own = _node_of(each) == name
        return all(
            taken.get(resource, 0) + (0 if own else amount) <= node.allocatable.get(resource, 0)
            for resource, amount in each.shape.request.items()
        )

    def _allocate(self, pod: Pod, node: str) -> tuple[Allocation, ...] | None:
        """Returns the DRA devices that the pod would get on the node, or None if there are too few."""
        if not (pod.shape.devices and node):
            return ()
        allocated = (each for devices in self._devices.get(node, {}).values() for each in devices)
        found = Allocator(self.nodes[node], allocated).allocate(pod.shape.devices)
        return None if found is None else tuple(found)

    def schedule(self, each: Pod | Placeholder) -> bool:
        """Binds a pod or placeholder, or marks it Unschedulable. Returns whether that changed anything."""
        wanted = each.nominated if isinstance(each, Pod) else each.node
        others = self.nodes if isinstance(each, Pod) or not wanted else ()
        found = wanted if self.fits(each, wanted) else next((name for name in others if self.fits(each, name)), "")
        refusal = "" if found else "no room"
        if isinstance(each, Placeholder) and (found or not each.refusal):
            self.put_placeholder(replace(each, node=found or wanted, bound=bool(found), refusal=refusal))
        elif isinstance(each, Pod) and (found or not each.unschedulable):
            devices = self._allocate(each, found) or ()
            self.put_pod(replace(each, node=found, nominated="", unschedulable=refusal, devices=devices))
        else:
            return False
        return True

    def _replace(self, name: str, before: Pod | Placeholder | None, after: Pod | Placeholder | None) -> None:
        for each, sign in ((before, -1), (after, 1)):
            if each and (node := _node_of(each)):
                add(self._taken.get(node) or self._taken.setdefault(node, tally()), each.shape.request, sign)
                if isinstance(each, Pod) and each.devices:
                    keep(self._devices.setdefault(node, {}), name, each.devices if sign > 0 else None)
        if isinstance(after, Pod):
            is_pending = not (after.gated or after.node or after.other_gates or after.outcome)
        else:
            is_pending = after is not None and not after.bound
        if after and is_pending:
            self.pending[name] = after
        else:
            self.pending.pop(name, None)


def _owners_of(pod: Pod) -> set[str]:
    return {pod.controller, pod.member.job if pod.member else ""} - {""}


def _node_of(each: Pod | Placeholder) -> str:
    if isinstance(each, Placeholder):
        return each.node if each.bound else ""
    return "" if each.outcome else each.node or each.nominated


def keep(objects: dict[K, V], key: K, value: V | None) -> None:
    """Stores the object, or with None deletes it."""
    objects.pop(key, None)
    if value is not None:
        objects[key] = value
