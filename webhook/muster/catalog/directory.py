"""What both roles look up to give work a queue and a priority, so that they agree."""

import asyncio
from collections.abc import Callable
from typing import Any

from muster import names
from muster.catalog.queue_source import QueueSource
from muster.core.quota import acceptance
from muster.core.quota.acceptance import Accepted, Terms
from muster.core.quota.placement import Placed, Submission
from muster.core.values.model import Key
from muster.core.values.queues import QUEUE_PER_NAMESPACE, Tree
from muster.core.values.reasons import OverMax
from muster.core.values.resources import NOTHING, Amounts, Resources
from muster.dialects import kueue, yunikorn
from muster.dialects.marks import Invalid
from muster.kube.client import Api, path
from muster.kube.objects import Metadata, Namespace, OwnedMetadata, PriorityClass
from muster.kube.watch import Mirror

# These copy templates on which the webhook stamped the submitter. So one of them counts as the submitter only of work
# that is older than the namespace's opt-in.
BUILT_IN_CONTROLLERS = {
    "system:kube-controller-manager",
    *(
        f"system:serviceaccount:kube-system:{name}-controller"
        for name in ("job", "cronjob", "deployment", "replicaset", "statefulset", "replication")
    ),
}
_NEVER_MANAGED = ("kube-system", names.SYSTEM_NAMESPACE, names.PLACEHOLDER_NAMESPACE)


def is_opted_in(namespace: Metadata) -> bool:
    return namespace.labels.get(names.ENABLED) == "true" and namespace.name not in _NEVER_MANAGED


class Directory:
    def __init__(
        self,
        api: Api,
        queues_from: Key,
        tree_changed: Callable[[Tree], None] = lambda _: None,
        namespace_changed: Callable[[str, str, Namespace | None], None] = lambda *_: None,
        class_changed: Callable[[str, str, PriorityClass | None], None] = lambda *_: None,
    ) -> None:
        self.queues = QueueSource(api, queues_from, tree_changed)
        self.namespaces = Mirror(api, path("namespaces"), Namespace, namespace_changed)
        self.classes = Mirror(api, path("priorityclasses"), PriorityClass, class_changed)
        self._kueue_classes = [
            Mirror(api, path(resource), PriorityClass, class_changed, may_be_absent=True)
            for resource in kueue.PRIORITY_CLASSES
        ]
        self._mirrors: list[Mirror[Any]] = [self.namespaces, self.classes, *self._kueue_classes]

    @property
    def tree(self) -> Tree:
        return self.queues.placer.tree

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(self.queues.run())
        for each in self._mirrors:
            tasks.create_task(each.run())
        for ready in (self.queues.settled, *(each.synced for each in self._mirrors)):
            await ready.wait()

    async def read_once(self) -> None:
        await self.queues.read_once()
        for each in self._mirrors:
            await each.list()

    def manages(self, namespace: str) -> bool:
        return is_opted_in(self.namespace(namespace))

    def observes(self, namespace: str) -> bool:
        return self.namespace(namespace).labels.get(names.ENABLED) == names.OBSERVE and namespace not in _NEVER_MANAGED

    def namespace(self, name: str) -> OwnedMetadata:
        found = self.namespaces.get(name)
        return found.metadata if found else OwnedMetadata(name)

    def place(
        self, namespace: str, queue: str, user: str, groups: tuple[str, ...], earlier: Accepted | None = None
    ) -> Placed:
        has_file = self.tree is not QUEUE_PER_NAMESPACE
        tags = yunikorn.namespace_tags(self.namespace(namespace))
        submission = Submission(user, groups, queue if has_file else "", tags, is_exempt=user in BUILT_IN_CONTROLLERS)
        placed = acceptance.place(self.queues.placer, submission, earlier)
        if has_file or earlier or queue in ("", namespace, placed.queue):
            return placed
        return Placed(
            placed.queue, f"there is no queue file, so it goes to {placed.queue} and not to the queue it names"
        )

    def check(self, namespace: str, queue: str, terms: Terms, earlier: Accepted | None = None) -> None:
        acceptance.check(self.tree, queue, terms, earlier, self.namespace_max(namespace))

    def exceeded_max(
        self, namespace: str, queue: str, request: Amounts, flavors: tuple[str, ...] = ()
    ) -> OverMax | None:
        return acceptance.exceeded_max(self.tree, queue, request, flavors, self.namespace_max(namespace))

    def namespace_max(self, namespace: str) -> Resources:
        try:
            quota = yunikorn.namespace_quota(self.namespace(namespace))
        except Invalid:  # The reconciler reports a bad annotation, and goes on without it.
            return NOTHING
        return quota.max if quota else NOTHING

    def workload_priority(self, meta: Metadata) -> int | None:
        """Returns the value of Kueue's WorkloadPriorityClass, which orders the queue and not the scheduler."""
        name = kueue.priority_class(meta)
        return next((found.value for each in self._kueue_classes if (found := each.get(name))), None) if name else None

    def default_class(self, queue: str) -> str:
        return self.tree.spec(queue).properties.priority_class
