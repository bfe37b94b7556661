"""Turns watched Jobs into the core's facts."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from muster import names
from muster.catalog import priority
from muster.catalog.directory import Directory
from muster.core.door import Core
from muster.core.quota.acceptance import RECOVERY_QUEUE, Accepted
from muster.core.quota.placement import Unplaced
from muster.core.values.causes import Code
from muster.core.values.constraints import Shape
from muster.core.values.facts import JobGone, WorkloadAccepted, WorkloadScaled
from muster.core.values.model import GangSpec, Job, Key, Membership, Owner
from muster.core.values.reasons import Waiting
from muster.dialects import jobs, kueue, timing
from muster.dialects.orders import NONE, orders_of
from muster.dialects.pods import accepted_earlier, requested_queue, submitted
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.watch import Watch
from muster.reconciler.read.dependencies import Dependencies, Dependency
from muster.reconciler.read.launchers import Launchers
from muster.reconciler.read.owners import Workload, owner_of
from muster.reconciler.read.pod_facts import PodFacts

log = logging.getLogger(__name__)


class JobFacts:
    def __init__(
        self,
        api: Api,
        core: Core,
        directory: Directory,
        pods: PodFacts,
        tasks: asyncio.TaskGroup,
        changed: Callable[[], None],
    ) -> None:
        self.watch = Watch(api, path("jobs"), k8s.Job, self._put, self._deleted, is_over=jobs.is_finished)
        self.abandoned: dict[str, Job] = {}  # Marked as suspended by muster, but resumed or no longer managed.
        self._owners, self._timings, self._tasks = pods.members.owners, pods.members.job_timings, tasks
        self._core, self._directory, self._pods, self._changed = core, directory, pods, changed
        self._gangs: dict[str, k8s.Job] = {}
        self._depends_on: dict[str, Dependencies] = {}  # Of the gangs that have volumes or devices, by UID.
        self.launchers = Launchers(pods.objects.objects, changed)
        pods.objects.listeners.append(self.launchers.job_changed)
        pods.surroundings.listeners.append(self._read_dependants)

    def _read_dependants(self, dependency: Dependency) -> None:
        if dependency[0] in ("limitranges", "runtimeclasses"):
            uids = [uid for uid, job in self._gangs.items() if dependency[1] in ("", job.metadata.namespace)]
        else:
            uids = [uid for uid, depends_on in self._depends_on.items() if dependency in depends_on]
        for uid in uids:
            self.watch.report(self._gangs[uid])

    def read_gangs_again(self) -> None:
        for job in list(self._gangs.values()):
            self.watch.report(job)

    async def read_namespace_again(self, namespace: str) -> None:
        for job in await self.watch.read_again(path("jobs", namespace)):
            self.watch.report(job)

    def _deleted(self, uid: str, _: object) -> None:
        self._owners.set(uid)
        self._forget(uid)

    def _forget(self, uid: str) -> None:
        self._gangs.pop(uid, None)
        self.launchers.forget(uid)
        self._depends_on.pop(uid, None)
        self._core.observe(WorkloadScaled(uid, 0))
        self._core.observe(WorkloadAccepted(uid, ""))
        self._timings.pop(uid, None)
        self.abandoned.pop(uid, None)
        self._core.observe(JobGone(uid))
        self._changed()

    def _put(self, job: k8s.Job) -> None:
        meta = job.metadata
        suspended = jobs.is_suspended_by_muster(job)
        fact = Job(meta.uid, meta.namespace, meta.name, jobs.survives_eviction(job.spec), suspended)
        fact = replace(fact, created=submitted(meta), has_one_completion=jobs.has_one_completion(job.spec))
        is_over = jobs.is_finished(job) or meta.deletion_timestamp or jobs.is_run_elsewhere(job)
        if is_over or not self._directory.manages(meta.namespace):
            self._forget(meta.uid)
            if suspended and meta.uid in self.watch.versions:
                self.abandoned[meta.uid] = fact
            if self._directory.observes(meta.namespace) and not is_over:
                observed = Workload(owner_of(meta), requested_queue(meta), gang=self._would_be(job), is_observed=True)
                self._owners.set(meta.uid, observed)
            else:
                self._owners.set(meta.uid)
            return
        orders = orders_of(meta)
        fact = replace(fact, ordered_limit=orders.limit)
        self._owners.set(meta.uid, Workload(owner_of(meta), orders=orders))
        self._pods.pending.add_orders(k8s.Reference("batch/v1", "Job", meta.namespace, meta.name, meta.uid), orders)
        self.abandoned.pop(meta.uid, None)
        if names.HELD in meta.annotations and not suspended:
            self.abandoned[meta.uid] = fact
        self._set_timing(job)
        self.launchers.put(job)
        if jobs.gang_name(job):
            self._gangs[meta.uid] = job
            try:
                if suspended or not job.spec.suspend:
                    fact = self._as_gang(job, fact)
            except ValueError as error:  # It is resumed, and the webhook then gives the cause for each pod.
                log.warning("Job %r cannot be a gang: %s", str(Key(meta.namespace, meta.name)), error)
        if accepted := accepted_earlier(job.spec.template.metadata):
            self._core.observe(WorkloadAccepted(meta.uid, orders.queue or accepted.queue))
        is_scaled = self._core.observe(WorkloadScaled(meta.uid, jobs.pods_wanted(job)))
        if self._core.observe(fact) or is_scaled or meta.uid in self.abandoned:
            self._changed()

    def _set_timing(self, job: k8s.Job) -> None:
        meta, before = job.metadata, self._timings.get(job.metadata.uid)
        if before and names.EXPIRED in meta.annotations:  # The deadline that muster set is not the user's limit.
            return
        self._timings[meta.uid] = timing.of_workload(job)
        if before and before != self._timings[meta.uid]:  # An edit is rare, so no index of pods is kept for it.
            self._tasks.create_task(self._pods.read_namespace_again(meta.namespace))

    def _would_be(self, job: k8s.Job) -> GangSpec | None:
        if names.GANG in job.metadata.labels or kueue.queue(job.metadata):
            with suppress(ValueError):  # The webhook has said that it would be refused.
                return jobs.gang_spec(job, self._pods.surroundings.defaults(job.metadata.namespace))
        return None

    def _as_gang(self, job: k8s.Job, fact: Job) -> Job:
        (owner, no_queue), gang = self._owner(job), jobs.gang_name(job)
        template, surroundings, depends_on = job.spec.template, self._pods.surroundings, Dependencies()
        spec = jobs.gang_spec(job, surroundings.defaults(fact.namespace))
        (group,) = spec.groups
        assert group.shape
        unbound = structs.replace(template.spec, node_name="")
        found: Shape | Waiting = group.shape
        if fact.held:
            found = surroundings.with_volumes(group.shape, unbound, fact.namespace, depends_on)
        if isinstance(found, Shape):
            found = surroundings.devices.predicted(found, template.spec, fact.namespace, depends_on)
        self._depends_on.pop(fact.uid, None)
        if depends_on:
            self._depends_on[fact.uid] = depends_on
        app = str(Key(fact.namespace, owner_of(job.metadata) or gang))
        member = Membership(
            owner, app, gang, group.name, spec, hold=no_queue, workload=fact.uid, title=f"job/{fact.name}"
        )
        if isinstance(found, Shape):
            member = replace(member, spec=replace(spec, groups=(replace(group, shape=found),)))
        else:
            member = replace(member, hold=found)
        own = priority.of_new_pod(self._directory, template, owner.queue)
        if (orders := orders_of(job.metadata)) != NONE:
            member = orders.applied_to(member)
        return replace(
            fact,
            member=replace(member, timing=timing.of_job(job).after(orders.limit)),
            priority=own.value if orders.priority is None else orders.priority,
            may_preempt=own.priority_class.preemption_policy != "Never",
            waits_as_pods=jobs.waits_as_pods(job),
        )

    def _owner(self, job: k8s.Job) -> tuple[Owner, Waiting | None]:
        """Returns whom the Job is charged to, and why it has to wait if it has no queue."""
        template = structs.replace(job.spec.template.metadata, namespace=job.metadata.namespace)
        try:
            return self._pods.members.placed_owner(template, accepted_earlier(template)), None
        except Unplaced as error:  # Its template has no stamp that names its queue, and that queue is gone.
            known = self._core.job(job.metadata.uid)
            in_recovery = self._pods.members.placed_owner(template, Accepted(RECOVERY_QUEUE))
            return known.member.owner if known and known.member else in_recovery, Waiting(str(error), Code.NO_QUEUE)
