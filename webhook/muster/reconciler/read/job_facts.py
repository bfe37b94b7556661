"""Turns watched Jobs into the core's facts."""

import logging
from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from muster import names
from muster.catalog.directory import Directory
from muster.core.door import Core
from muster.core.quota.placement import Unplaced
from muster.core.values.facts import JobGone
from muster.core.values.model import Job, Key, Membership, Owner
from muster.dialects import jobs, timing
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.watch import Watch
from muster.reconciler.read.pod_facts import PodFacts

log = logging.getLogger(__name__)


class JobFacts:
    def __init__(self, api: Api, core: Core, directory: Directory, pods: PodFacts, changed: Callable[[], None]) -> None:
        self.watch = Watch(api, path("jobs"), k8s.Job, self._put, self._deleted, is_over=jobs.is_finished)
        self.abandoned: dict[str, Job] = {}  # Held, in a namespace that has opted out.
        self._core, self._directory, self._pods, self._changed = core, directory, pods, changed
        self._gangs: dict[str, k8s.Job] = {}

    def read_gangs_again(self) -> None:
        for job in list(self._gangs.values()):
            self._put(job)

    async def read_namespace_again(self, namespace: str) -> None:
        for job in await self.watch.read_again(path("jobs", namespace)):
            self._put(job)

    def _deleted(self, uid: str, _: object = None) -> None:
        self._gangs.pop(uid, None)
        self._pods.members.job_timings.pop(uid, None)
        self.abandoned.pop(uid, None)
        self._core.observe(JobGone(uid))
        self._changed()

    def _put(self, job: k8s.Job) -> None:
        meta = job.metadata
        held = job.spec.suspend and names.HELD in meta.annotations
        fact = Job(meta.uid, meta.namespace, meta.name, jobs.survives_eviction(job.spec), held, created=meta.created)
        if jobs.is_finished(job) or meta.deletion_timestamp or not self._directory.manages(meta.namespace):
            self._deleted(meta.uid)
            if held and meta.uid in self.watch.versions:
                self.abandoned[meta.uid] = fact
            return
        self.abandoned.pop(meta.uid, None)
        self._pods.set_job_timing(job)
        if jobs.gang_name(job):
            self._gangs[meta.uid] = job
            try:
                fact = self._as_gang(job, fact) if held or not job.spec.suspend else fact
            except ValueError as error:  # It is resumed, and the webhook then gives the cause for each pod.
                log.warning("Job %r cannot be a gang: %s", str(Key(meta.namespace, meta.name)), error)
        if self._core.observe(fact):
            self._changed()

    def _as_gang(self, job: k8s.Job, fact: Job) -> Job:
        owner, gang = self._owner(job), jobs.gang_name(job)
        spec = jobs.gang_spec(job, self._pods.surroundings.defaults(fact.namespace))
        classes = self._directory.classes
        chosen = classes.get(job.spec.template.spec.priority_class_name or self._directory.default_class(owner.queue))
        chosen = chosen or next((each for each in classes.all() if each.global_default), k8s.PriorityClass())
        member = Membership(
            owner, str(Key(fact.namespace, gang)), gang, spec.groups[0].name, spec, timing=timing.of_job(job)
        )
        return replace(fact, member=member, priority=chosen.value, may_preempt=chosen.preemption_policy != "Never")

    def _owner(self, job: k8s.Job) -> Owner:
        template = structs.replace(job.spec.template.metadata, namespace=job.metadata.namespace)
        try:
            return self._pods.members.placed_owner(template)
        except Unplaced:
            known = self._core.job(job.metadata.uid)
            if known and known.member and not known.held:  # Its queue is draining.
                return known.member.owner
            raise
