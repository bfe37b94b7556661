"""Turns watched operators' objects into the core's facts: the job itself, and how many pods each of its gangs wants."""

from collections.abc import Callable
from typing import NamedTuple

from muster import names
from muster.catalog.directory import Directory
from muster.catalog.job_objects import JobObjects
from muster.core.door import Core
from muster.core.values.facts import Fact, JobGone, WorkloadAccepted, WorkloadScaled
from muster.core.values.model import Job
from muster.dialects import time_limits
from muster.dialects.marks import MEMBERS
from muster.dialects.orders import orders_of
from muster.dialects.pods import accepted_earlier, submitted
from muster.dialects.workloads.gangs import Followed, Place, workload_name
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.kinds import OPERATORS_KINDS
from muster.dialects.workloads.stamp import JobStamp
from muster.kube import objects as k8s
from muster.kube.client import Api
from muster.reconciler.read.dependencies import Dependency
from muster.reconciler.read.pending_events import PendingEvents


class KnownGang(NamedTuple):
    """A gang of a job. Only its pods show which gangs a job has, so one of them stands for it."""

    name: str
    stamp: JobStamp
    pod: k8s.Metadata
    is_one_group: bool  # An earlier release stamped it on the templates.


def job_dependency(uid: str) -> Dependency:
    return "jobs", "", uid


class ObjectFacts:
    def __init__(
        self, api: Api, core: Core, directory: Directory, pending: PendingEvents, changed: Callable[[], None]
    ) -> None:
        self.objects = JobObjects(api, (kind for kind in OPERATORS_KINDS if not kind.is_schedule), self._object_changed)
        self.abandoned: dict[str, Job] = {}  # Marked as suspended by muster, but resumed or no longer managed.
        self.listeners: list[Callable[[str], None]] = []  # Each gets the UID of a job that has changed.
        self._core, self._directory, self._pending, self._changed = core, directory, pending, changed
        self._gangs: dict[str, dict[tuple[str, str, int], KnownGang]] = {}  # By job, and by operator, slot and stage.
        self._wanted: dict[str, dict[str, int]] = {}  # What the core was last told, by job and workload.

    def read_namespace_again(self, namespace: str) -> None:
        for each in list(self.objects.by_uid.values()):
            if each.metadata.namespace == namespace:
                self._object_changed(each)

    def note_gang(self, gang: KnownGang, place: Place) -> None:
        """Follows the size of a pod's gang from now on. It replaces an older gang in the same slot."""
        known = self._gangs.setdefault(gang.stamp.uid, {})
        before = known.get(key := (gang.stamp.untrusted_operator, place.copy.slot, place.stage))
        if before is None or (before.name != gang.name and submitted(before.pod) < submitted(gang.pod)):
            known[key] = gang
            self._report_sizes(gang.stamp.uid)

    def _object_changed(self, changed: JobObject) -> None:
        for uid in filter(None, (changed.parent, changed.metadata.uid)):
            self._report_job(uid)
            self._report_sizes(uid)
            for listener in self.listeners:
                listener(uid)

    def _observe(self, fact: Fact) -> None:
        if self._core.observe(fact):
            self._changed()

    def _report_job(self, uid: str) -> None:
        job = self.objects.by_uid.get(uid)
        self.abandoned.pop(uid, None)
        is_managed = job is not None and self._directory.manages(job.metadata.namespace)
        if job and not job.parent and names.HELD in job.metadata.annotations and not (is_managed and job.is_suspended):
            self.abandoned[uid] = _fact_of(job)
            self._changed()
        if (
            not (job and is_managed)
            or job.parent
            or job.metadata.deletion_timestamp
            or self.objects.follow(job).has_ended
        ):
            self._observe(JobGone(uid))
            self._observe(WorkloadAccepted(uid, ""))
            return
        meta = job.metadata
        accepted, orders = accepted_earlier(meta), orders_of(meta)
        self._observe(_fact_of(job))
        self._observe(WorkloadAccepted(uid, orders.queue or (accepted.queue if accepted else "")))
        self._pending.add_orders(k8s.Reference(job.api_version, job.kind.kind, meta.namespace, meta.name, uid), orders)

    def _report_sizes(self, uid: str) -> None:
        job, gangs, wanted = self.objects.by_uid.get(uid), self._gangs.get(uid, {}), dict[str, int]()
        for key, gang in list(gangs.items()):
            followed = self.objects.follow(job, gang.stamp.part) if job else None
            if followed and (followed.part or not followed.job.kind.has_a_gang_for_each_part):
                wanted |= _pods_wanted(followed, gang)
            else:
                del gangs[key]
        before = self._wanted.pop(uid, {})
        if wanted:
            self._wanted[uid] = wanted
        if not gangs:
            self._gangs.pop(uid, None)
        for name in before.keys() | wanted.keys():
            if before.get(name) != wanted.get(name):
                self._observe(WorkloadScaled(name, wanted.get(name, 0)))


def _fact_of(job: JobObject) -> Job:
    meta, kind = job.metadata, job.kind
    has_own_limit = time_limits.readable(meta, stamped=False) is not None
    return Job(
        meta.uid,
        meta.namespace,
        meta.name,
        survives_eviction=kind.survives_eviction or not job.can_be_suspended,
        held=job.is_suspended_by_muster,
        created=submitted(meta),
        has_one_completion=has_own_limit or not (kind.has_independent_pods or kind.is_service),
        kind=kind.name,
        api_version=job.api_version,
        can_be_suspended=job.can_be_suspended,
        ordered_limit=orders_of(meta).limit,
    )


def _pods_wanted(followed: Followed, gang: KnownGang) -> dict[str, int]:
    place, namespace = followed.place_of(gang.pod), gang.pod.namespace
    if not (place and place.copy.is_wanted and followed.wants_pods):
        return {}
    sets = [each for each in place.copy.layout.sets if each.stage == place.stage]
    if gang.is_one_group:
        return {workload_name(namespace, gang.name, MEMBERS): sum(each.size for each in sets if not each.is_helper)}
    sets = [each for each in sets if not (each.is_helper and followed.job.has_ended)]
    return {workload_name(namespace, gang.name, each.name): each.size for each in sets}
