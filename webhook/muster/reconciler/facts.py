"""Every watch, feeding one `Cluster`."""

import asyncio
import logging
from collections.abc import Callable, Container
from typing import Any

from muster.core import model
from muster.core.cluster import Cluster
from muster.core.queues import Tree
from muster.core.records import QueueRecord
from muster.core.recovery import recover
from muster.core.resources import FrozenMap
from muster.dialects import yunikorn
from muster.dialects.marks import Invalid
from muster.directory import Directory, is_opted_in
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.shapes import node_of, quota_left, selector_of
from muster.kube.watch import Mirror, Watch
from muster.reconciler import records
from muster.reconciler.job_facts import JobFacts
from muster.reconciler.pod_facts import PodFacts
from muster.settings import Settings

log = logging.getLogger(__name__)


class Facts:
    def __init__(self, api: Api, settings: Settings, tasks: asyncio.TaskGroup) -> None:
        self.changed = asyncio.Event()
        self.cluster = Cluster(autoscaling=settings.autoscaling)
        self.directory = Directory(api, settings.queues_from, self._tree, self._namespace)
        self.pods = PodFacts(api, self.cluster, self.directory, tasks.create_task, self.changed.set)
        self.jobs = JobFacts(api, self.cluster, self.directory, self.pods, self.changed.set)
        self.tree_is_new = True
        self._api, self._tasks = api, tasks
        self._opted_in: set[str] = set()
        self._context: list[Watch[Any]] = [
            Mirror(api, path("nodes"), k8s.Node, self._node),
            Mirror(api, path("resourcequotas"), k8s.ResourceQuota, self._resource_quota),
            Mirror(api, path("poddisruptionbudgets"), k8s.DisruptionBudget, self._budget),
            *self.pods.surroundings.mirrors.values(),
        ]

    async def start(self) -> None:
        """Pods come last, because how one is read depends on all the rest."""
        await self.directory.start(self._tasks)
        for stage in (self._context, [self.jobs.watch], [self.pods.watch]):
            for watch in stage:
                self._tasks.create_task(watch.run())
            for watch in stage:
                await watch.synced.wait()

    async def read_once(self) -> None:
        await self.directory.read_once()
        for watch in (*self._context, self.jobs.watch, self.pods.watch):
            await watch.list()

    async def recover(self, clock: Callable[[], float]) -> list[QueueRecord]:
        gangs = dict(map(records.gang_record, await records.stored(self._api, "gangs")))
        queues = list(map(records.queue_record, await records.stored(self._api, "queueusages")))
        # A driver that holds seats must have its size again before those seats are matched with it.
        while pending := [task for uid, task in self.pods.inferring.items() if self._holds_room(uid, gangs)]:
            await asyncio.wait(pending)
        recover(self.cluster, gangs, queues, clock())
        return queues

    def _holds_room(self, uid: str, recorded: Container[model.Key]) -> bool:
        gang = self.cluster.gang_of[uid]
        return bool(gang.holders) or gang.key in recorded

    def _tree(self, tree: Tree) -> None:
        self.cluster.set_tree(tree)
        self.pods.read_dependants(("queues", "", ""))
        self.jobs.read_gangs_again()
        self.tree_is_new = True
        self.changed.set()

    def _namespace(self, _: str, name: str, found: k8s.Namespace | None) -> None:
        quota, opted_in = None, found is not None and is_opted_in(found.metadata)
        try:
            quota = yunikorn.namespace_quota(found.metadata) if found else None
        except Invalid as error:
            log.error("namespace %s: %s", name, error)
        self.cluster.set_namespace(name, model.Namespace(FrozenMap(found.metadata.labels), quota) if found else None)
        if opted_in != (name in self._opted_in):
            self._opted_in ^= {name}
            for reader in (self.jobs, self.pods):
                if found and reader.watch.versions:
                    self._tasks.create_task(reader.read_namespace_again(name))
        self.changed.set()

    def _node(self, _: str, name: str, node: k8s.Node | None) -> None:
        self.cluster.set_node(name, node_of(node) if node else None)
        self.changed.set()

    def _resource_quota(self, namespace: str, name: str, quota: k8s.ResourceQuota | None) -> None:
        self.cluster.set_resource_quota(namespace, name, quota_left(quota) if quota else None)
        self.changed.set()

    def _budget(self, namespace: str, name: str, found: k8s.DisruptionBudget | None) -> None:
        budget = None
        if found:
            budget = model.DisruptionBudget(selector_of(found.spec.selector), found.status.disruptions_allowed)
        self.cluster.set_budget(namespace, name, budget)
