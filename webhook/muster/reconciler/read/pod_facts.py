"""Watches every pod, gives its fact to the core, and keeps up to date all else that follows pods."""

import asyncio
import time
from collections.abc import Callable

from muster import names
from muster.catalog.directory import Directory
from muster.core.door import Core
from muster.core.values.causes import Code
from muster.core.values.facts import PodGone, PodsListed
from muster.core.values.model import Pod
from muster.core.values.reasons import Waiting
from muster.dialects import spark, yunikorn
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.watch import Watch, aside_message
from muster.reconciler.gated_pods import GatedPods
from muster.reconciler.read.dependencies import DEVICE_RULES, Dependants, Dependencies
from muster.reconciler.read.ended_pods import EndedPods
from muster.reconciler.read.group_preemption import GroupPreemption
from muster.reconciler.read.job_members import JobMembers
from muster.reconciler.read.members import Members
from muster.reconciler.read.object_facts import ObjectFacts
from muster.reconciler.read.pending_events import PendingEvents
from muster.reconciler.read.placeholder_facts import PlaceholderFacts
from muster.reconciler.read.pod_reader import PodReader, fact_of
from muster.reconciler.read.spark_drivers import SparkDrivers
from muster.reconciler.read.surroundings import Surroundings


class PodFacts:
    def __init__(
        self, api: Api, core: Core, directory: Directory, tasks: asyncio.TaskGroup, changed: Callable[[], None]
    ) -> None:
        self.watch = Watch(
            api, path("pods"), k8s.Pod, self._seen, self._deleted, is_over=_is_over, on_listed=self._listed
        )
        self.dependants = Dependants(self.watch.report)
        self.surroundings = Surroundings(api, self.dependants.changed)
        self.pending = PendingEvents(changed)
        self.objects = ObjectFacts(api, core, directory, self.pending, changed)
        jobs = JobMembers(self.objects, self.surroundings)
        self.members = Members(directory, self.surroundings, jobs, self.watch.versions)
        self.reader = PodReader(directory, self.surroundings, self.members, self.pending)
        self.drivers = SparkDrivers(api, self.surroundings, self.members, self.dependants, self.pending, tasks)
        self.placeholders = PlaceholderFacts(core, changed)
        self.gated = GatedPods(self.watch.versions)
        self.ended = EndedPods()
        self._group_preemption = GroupPreemption(core, changed)
        self.abandoned: dict[str, Pod] = {}  # Gated pods that have ended, or whose namespace has opted out.
        self.untracked: dict[str, Pod] = {}  # Pods that lack their Job's finalizer, and are not about to stop.
        self._core, self._directory, self._changed = core, directory, changed
        self._followers: dict[str, k8s.Pod] = {}  # Read at the end of the list that is under way.
        self._is_relist_wanted: dict[str, bool] = {}  # Has each namespace that is being listed again.

    async def read_namespace_again(self, namespace: str) -> None:
        """Reads a namespace's pods again. Calls made meanwhile cause one more list, however many there are."""
        is_under_way = namespace in self._is_relist_wanted
        self._is_relist_wanted[namespace] = True
        while not is_under_way and self._is_relist_wanted.pop(namespace):
            self._is_relist_wanted[namespace] = False
            for pod in sorted(await self.watch.read_again(path("pods", namespace)), key=_follows):
                self.watch.report(pod)

    def _seen(self, pod: k8s.Pod) -> None:
        self._group_preemption.put(pod)
        if pod.metadata.namespace == names.PLACEHOLDER_NAMESPACE and self.placeholders.put(pod):
            return
        if self.watch.is_listing and _follows(pod):  # A list is in the order of names, not of creation.
            self._followers[pod.metadata.uid] = pod
            return
        try:
            depends_on: Dependencies = []
            fact = self.reader.read(pod, depends_on)
            self.ended.note_finished(pod, fact)
            if fact.member and fact.gated and fact.controller and fact.uid not in self.gated.messages:
                self.pending.add_ignored_markers(pod, fact, self.members.pod_group(pod.metadata, []))
            self._put(pod, fact, depends_on)
        except Exception as error:  # The pod's room still counts. The watch sets the pod aside, and tries it again.
            self._put(pod, self.reader.read_size_alone(pod, Waiting(aside_message(error), Code.SET_ASIDE)), [])
            raise
        finally:
            self.surroundings.devices.flush()

    def _put(self, pod: k8s.Pod, fact: Pod, depends_on: Dependencies) -> None:
        meta, uid, role = pod.metadata, fact.uid, spark.role(pod.metadata)
        self.untracked.pop(uid, None)
        is_untracked = names.UNTRACKED in meta.annotations and meta.controller.kind == "Job"
        if is_untracked and not meta.deletion_timestamp and fact.stops_at is None:
            self.untracked[uid] = fact
        if self._core.observe(fact):
            self._changed()
        is_observed = not fact.member and self._directory.observes(meta.namespace)
        if (depends_on or role) and not fact.outcome and (fact.gated or is_observed or DEVICE_RULES in depends_on):
            self.dependants.keep(pod, depends_on)
        else:
            self.dependants.forget(uid)
        self.abandoned.pop(uid, None)
        if fact.gated and (fact.member is None or fact.outcome):
            self.abandoned[uid] = fact
            self._changed()
        if fact.gated and not fact.outcome:
            self.gated.put(pod)
        elif uid in self.gated.messages:
            self.gated.forget(uid)
            self.drivers.forget_size(uid)
        if role == spark.DRIVER:
            self.drivers.put(pod, fact, is_listing=self.watch.is_listing)
        elif uid in self.drivers.applications:  # It has lost the label that made it a driver.
            self.drivers.forget(uid)

    def _listed(self, uids: set[str]) -> None:
        followers, self._followers = self._followers, {}
        for uid, pod in followers.items():
            if uid in uids:
                self.watch.report(pod)
        self.drivers.forget_ended()
        self._core.observe(PodsListed(uids))
        self._changed()

    def _deleted(self, uid: str, last: k8s.Pod | None) -> None:
        self._group_preemption.remove(uid, last)
        if uid in self.placeholders.seats:
            self.placeholders.remove(uid)
        elif last and (known := self._core.pod(uid)):
            self.ended.note(known, time.time())
            self._core.observe(PodGone(uid, fact_of(last, known.shape, known.member)))
        else:
            self._core.observe(PodGone(uid))
        self.untracked.pop(uid, None)
        self.abandoned.pop(uid, None)
        self.gated.forget(uid)
        self.dependants.forget(uid)
        self.drivers.forget_size(uid)
        self.drivers.forget(uid)
        self.surroundings.devices.forget(uid)
        self.surroundings.devices.flush()
        self._changed()


def _is_over(pod: k8s.Pod) -> bool:
    return pod.has_ended and pod.metadata.namespace != names.PLACEHOLDER_NAMESPACE and not pod.spec.scheduling_gates


def _follows(pod: k8s.Pod) -> bool:
    """Returns whether the pod's gang depends on another pod, as an executor's does on its driver."""
    meta = pod.metadata
    role = spark.role(meta)
    return role == spark.EXECUTOR or (not role and bool(yunikorn.application(meta)) and not yunikorn.declares(meta))
