"""Starts every watch of the reconciler, and connects them to one `Core`."""

import asyncio
import logging
import time
from collections.abc import Container
from functools import partial
from typing import Any

from muster import names
from muster.catalog.directory import Directory, is_opted_in
from muster.core.door import Core
from muster.core.values import model
from muster.core.values.events import EventReason
from muster.core.values.facts import BudgetSeen, Fact, NamespaceSeen, ResourceQuotaSeen
from muster.core.values.queues import Tree
from muster.core.values.records import QueueRecord
from muster.core.values.resources import FrozenMap
from muster.dialects import pod_groups, yunikorn
from muster.dialects.marks import Invalid
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.events import Event
from muster.kube.shapes import quota_left, selector_of
from muster.kube.watch import Mirror, Watch
from muster.reconciler import records
from muster.reconciler.history import sightings
from muster.reconciler.read import workload_facts
from muster.reconciler.read.dependencies import QUEUE_TREE, Dependency
from muster.reconciler.read.history_facts import HistoryFacts
from muster.reconciler.read.job_facts import JobFacts
from muster.reconciler.read.node_facts import NodeFacts
from muster.reconciler.read.pod_facts import PodFacts
from muster.settings import Settings

log = logging.getLogger(__name__)
_FAILING_AFTER = 5.0


class Facts:
    def __init__(self, api: Api, settings: Settings, tasks: asyncio.TaskGroup) -> None:
        self.changed = asyncio.Event()
        self.core = Core(autoscaling=settings.autoscaling)
        self.directory = Directory(api, settings.queues_from, self._tree, self._namespace, self._priority_class)
        self.pods = PodFacts(api, self.core, self.directory, tasks, self.changed.set)
        self.jobs = JobFacts(api, self.core, self.directory, self.pods, tasks, self.changed.set)
        self.history = HistoryFacts(self.directory)
        self.pods.watch.follower, self.jobs.watch.follower = self.history.pods, self.history.jobs
        self.unopened: set[model.Key] = set()  # Volcano PodGroups that may be waiting for Volcano's scheduler.
        self.pods.surroundings.listeners.append(self._note_pod_group)
        nodes = NodeFacts(api, self.pods.surroundings, self._observe)
        self.tree_is_new = True
        self._api, self._tasks = api, tasks
        self.opted_in: set[str] = set()
        self.newly_opted_in: set[str] = set()
        self._observed: set[str] = set()
        devices = self.pods.surroundings.devices
        devices.observe = self._observe
        self._context: list[Watch[Any]] = [
            *(devices.inventory.classes, devices.inventory.taint_rules, devices.inventory.slices),
            *(devices.claims, devices.templates),
            nodes.nodes,
            nodes.storage,
            *workload_facts.watches(api, self._observe, self.pods.members.owners, self.history),
            Mirror(api, path("resourcequotas"), k8s.ResourceQuota, self._resource_quota),
            Mirror(api, path("poddisruptionbudgets"), k8s.DisruptionBudget, self._budget),
            *self.pods.surroundings.mirrors.values(),
        ]
        self.gated, self.scheduled = self.pods.gated, self.pods.placeholders.scheduled
        self._watches: list[Watch[Any]] = [self.pods.watch, self.jobs.watch, *self._context]
        self.job_objects = self.pods.objects.objects
        self._watches += self.job_objects.watches
        self.pods.objects.listeners.append(self._note_object)
        for watch in self._watches:
            watch.on_aside = partial(self._note_aside, watch)

    async def start(self) -> None:
        """Starts the watches and waits for their lists. Pods come last, because their facts depend on the rest."""
        await self.directory.start(self._tasks)
        await self.job_objects.start(self._tasks)
        for stage in (self._context, [self.jobs.watch], [self.pods.watch]):
            for watch in stage:
                self._tasks.create_task(watch.run())
            for watch in stage:
                await watch.synced.wait()

    async def read_once(self) -> None:
        await self.directory.read_once()
        for watch in (*self.job_objects.watches, *self._context, self.jobs.watch, self.pods.watch):
            await watch.list()

    async def recover(self, last_led: float | None = None) -> list[QueueRecord]:
        gangs = dict(records.readable(records.gang_record, await records.stored(self._api, "gangs")))
        queues = list(records.readable(records.queue_record, await records.stored(self._api, "queueusages")))
        runs = await records.load_history(self._api)
        # A driver that holds seats must have its size again before those seats are matched with it.
        inferring = self.pods.drivers.inferring
        while pending := [task for uid, task in inferring.items() if self.core.may_hold_room(uid, gangs)]:
            await asyncio.wait(pending)
        self.core.recover(gangs, queues, time.time(), runs, last_led)
        return queues

    def failing_watch(self) -> str:
        found = [each.failing for each in self._watches if each.failing]
        return next((why[:300] for since, why in found if time.time() > since + _FAILING_AFTER), "")

    def served_by_dra(self, node: str) -> Container[str]:
        return self.pods.surroundings.devices.inventory.counts_on(node) if node else ()

    def _observe(self, fact: Fact) -> None:
        if self.core.observe(fact):
            self.changed.set()

    def _note_aside(self, watch: Watch[Any], meta: k8s.Metadata, message: str) -> None:
        about = k8s.Reference(*watch.kind, meta.namespace, meta.name, meta.uid)
        self.pods.pending.add(Event(about, EventReason.SET_ASIDE, message, time.time()))

    def _note_object(self, uid: str) -> None:
        if found := self.job_objects.by_uid.get(uid):
            self.history.put_workload(found.metadata, partial(sightings.of_object, found))
        else:
            self.history.drop(uid)

    def _tree(self, tree: Tree) -> None:
        self._observe(tree)
        self.pods.dependants.changed(QUEUE_TREE)
        if self.pods.watch.versions:
            for name in self._observed:
                self._tasks.create_task(self.pods.read_namespace_again(name))
        self.jobs.read_gangs_again()
        self.tree_is_new = True

    def _namespace(self, _: str, name: str, found: k8s.Namespace | None) -> None:
        quota, opted_in = None, found is not None and is_opted_in(found.metadata)
        try:
            quota = yunikorn.namespace_quota(found.metadata) if found else None
        except Invalid as error:
            log.error("namespace %s: %s", name, error)
        self._observe(NamespaceSeen(name, model.Namespace(FrozenMap(found.metadata.labels), quota) if found else None))
        if not found:  # A later namespace of that name must not get this one's history.
            self.history.tracker.forget_namespace(name)
        now = opted_in, self.directory.observes(name)
        if now != (name in self.opted_in, name in self._observed):
            for members, is_in in zip((self.opted_in, self._observed), now, strict=True):
                if is_in:
                    members.add(name)
                else:
                    members.discard(name)
            self.newly_opted_in.add(name)
            for each in self.pods.surroundings.mirrors[pod_groups.VOLCANO].all(name):
                self._note_pod_group((pod_groups.VOLCANO, name, each.metadata.name))
            self.pods.objects.read_namespace_again(name)
            for reader in (self.jobs, self.pods):
                if found and reader.watch.versions:
                    self._tasks.create_task(reader.read_namespace_again(name))

    def unopened_pod_group(self, key: model.Key) -> k8s.PodGroup | None:
        found: k8s.PodGroup | None = self.pods.surroundings.mirrors[pod_groups.VOLCANO].get(key.name, key.namespace)
        return found if found and found.status.phase in ("", "Pending") and key.namespace in self.opted_in else None

    def _note_pod_group(self, dependency: Dependency) -> None:
        if dependency[0] == pod_groups.VOLCANO and self.unopened_pod_group(key := model.Key(*dependency[1:])):
            self.unopened.add(key)
            self.changed.set()

    def _priority_class(self, _: str, name: str, __: object) -> None:
        if not name.startswith(names.PLACEHOLDER_CLASS):
            self.jobs.read_gangs_again()

    def _resource_quota(self, namespace: str, name: str, quota: k8s.ResourceQuota | None) -> None:
        self._observe(ResourceQuotaSeen(namespace, name, quota_left(quota) if quota else None))

    def _budget(self, namespace: str, name: str, found: k8s.DisruptionBudget | None) -> None:
        budget = None
        if found:
            budget = model.DisruptionBudget(selector_of(found.spec.selector), found.status.disruptions_allowed)
        self._observe(BudgetSeen(namespace, name, budget))
