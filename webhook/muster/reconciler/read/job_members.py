"""What a pod's membership takes from the operator's object that it is part of, as that object is now."""

import asyncio
import time
from dataclasses import replace
from typing import NamedTuple

from muster import names
from muster.core.values.causes import Code
from muster.core.values.model import GangSpec, Key, Membership
from muster.core.values.reasons import Waiting
from muster.dialects import spark, workload_gangs
from muster.dialects.marks import Invalid
from muster.dialects.orders import NONE, Orders, orders_of
from muster.dialects.pods import accepted_earlier, stamped_groups
from muster.dialects.workloads import gangs
from muster.dialects.workloads.gangs import Followed, Place
from muster.dialects.workloads.kinds import KINDS
from muster.dialects.workloads.stamp import JobStamp, job_stamp
from muster.kube import objects as k8s
from muster.reconciler.read.dependencies import Dependencies
from muster.reconciler.read.object_facts import KnownGang, ObjectFacts, job_dependency
from muster.reconciler.read.surroundings import Surroundings

# The pods of a job that has gone are normally deleted with it. Those that outlast this go on by themselves.
_ORPHANED_AFTER = 60.0
_MISSING_JOBS_KEPT = 4096


class Link(NamedTuple):
    stamp: JobStamp
    followed: Followed | None  # None while the watch has not shown the job, and once it has gone.
    gang_on_template: str = ""  # The name that an earlier release stamped there.


class JobMembers:
    def __init__(self, facts: ObjectFacts, surroundings: Surroundings) -> None:
        self._facts, self._objects, self._surroundings = facts, facts.objects, surroundings
        self._specs: dict[str, dict[object, GangSpec]] = {}  # By job, until it changes.
        self._missing_since: dict[str, float] = {}
        facts.listeners.append(self._job_changed)

    def _job_changed(self, uid: str) -> None:
        self._specs.pop(uid, None)
        self._missing_since.pop(uid, None)
        self._surroundings.report(job_dependency(uid))

    def link_of(self, pod: k8s.Metadata, depends_on: Dependencies) -> Link | None:
        annotations = pod.annotations
        if names.JOB not in annotations and names.WORKLOAD_GANG not in annotations:
            return None
        if names.ASSIGNED_QUEUE not in annotations or spark.role(pod) == spark.EXECUTOR:  # Its stamps are unchecked.
            return None
        stamp, on_template = job_stamp(pod), _gang_on_template(pod)
        earlier = self._objects.with_gang_on_templates(pod.namespace, on_template)
        if earlier and not stamp:
            stamp = JobStamp(earlier.kind.name, earlier.metadata.name, earlier.metadata.uid, self._part_of(pod))
        if not stamp:
            return None
        depends_on.append(job_dependency(stamp.uid))
        job = self._objects.by_uid.get(stamp.uid)
        followed = self._objects.follow(job, stamp.part) if job else None
        return Link(stamp, followed, on_template if earlier and earlier is job else "")

    def _part_of(self, pod: k8s.Metadata) -> str:
        owner = self._objects.by_uid.get(pod.controller.uid)
        return owner.metadata.uid if owner and owner.parent else ""

    def orders(self, pod: k8s.Metadata) -> Orders:
        link = self.link_of(pod, [])
        if link and link.followed and not link.stamp.cleans_up:
            return orders_of(link.followed.job.metadata)
        return NONE

    def in_its_job(self, member: Membership, pod: k8s.Pod, link: Link, *, gated: bool) -> Membership:
        stamp, followed, meta = link.stamp, link.followed, pod.metadata
        app = member.app if spark.role(meta) else str(Key(meta.namespace, stamp.uid))
        member = replace(member, app=app, title=stamp.title)
        if stamp.cleans_up:
            return member
        if not stamp.untrusted_operator:
            member = replace(member, job=stamp.uid)
        if followed is None or (stamp.gang and followed.layout is None and not followed.job.problem):
            return self._without_its_job(member, stamp) if gated else member
        place = followed.place_of(meta)
        member = replace(member, is_vital=bool(place and place.pod_set and place.pod_set.is_vital))
        try:
            member = self._with_its_gang(member, pod, link, place)
        except ValueError as error:
            member = replace(member, hold=member.hold or Waiting(f"{stamp.title}: {error}", Code.INVALID))
        return _while_it_waits(member, stamp, followed) if gated else member

    def _with_its_gang(self, member: Membership, pod: k8s.Pod, link: Link, place: Place | None) -> Membership:
        assert link.followed
        stamp, job, meta = link.stamp, link.followed.job, pod.metadata
        is_one_group = bool(link.gang_on_template) and member.gang.startswith(link.gang_on_template)
        if stamp.gang and not link.followed.layout:
            raise Invalid(job.problem)
        if not (place and (stamp.gang or is_one_group)):
            declared = member.spec and gangs.adjusted(member.spec, job, self._surroundings.defaults(meta.namespace))
            return replace(member, spec=declared)
        if not pod.has_ended:
            self._facts.note_gang(KnownGang(member.gang, stamp, meta, is_one_group), place)
        known, layout = self._specs.setdefault(stamp.uid, {}), place.copy.layout
        key = member.gang, *(each.size for each in layout.sets)
        if key not in known:
            spec = gangs.gang_spec(job, layout, place.stage, member.gang, self._surroundings.defaults(meta.namespace))
            known[key] = gangs.as_one_group(spec, layout, member.gang, meta.namespace) if is_one_group else spec
        workload = gangs.workload_name(meta.namespace, member.gang, member.group)
        return replace(member, spec=known[key], workload=workload, origin=stamp.uid)

    def _without_its_job(self, member: Membership, stamp: JobStamp) -> Membership:
        """The job is newer than the watch, or else it has been deleted."""
        kind, now = KINDS[stamp.kind], time.monotonic()
        self._objects.expect(kind)
        since = self._missing_since.get(stamp.uid)
        if since is not None and now >= since + _ORPHANED_AFTER and self._objects.is_up_to_date(kind):
            return replace(member, gang="", group="") if stamp.gang else member
        if since is None or now >= since + _ORPHANED_AFTER:
            if len(self._missing_since) >= _MISSING_JOBS_KEPT:
                del self._missing_since[next(iter(self._missing_since))]
            self._missing_since[stamp.uid] = now
            asyncio.get_running_loop().call_later(
                _ORPHANED_AFTER + 1, self._surroundings.report, job_dependency(stamp.uid)
            )
        message = f"muster has not seen {stamp.title}, which is new or has just been deleted"
        return replace(member, hold=Waiting(message))


def _gang_on_template(pod: k8s.Metadata) -> str:
    try:
        declared = workload_gangs.stamped(pod)
    except Invalid:  # The pod waits with that cause.
        return ""
    return declared.name if declared else ""


def _while_it_waits(member: Membership, stamp: JobStamp, followed: Followed) -> Membership:
    """Keeps the pods of a job that has stopped from starting, and follows an edit of the job's queue."""
    meta = followed.job.metadata
    if not followed.wants_pods:
        state = "has ended or is being deleted"
        if names.EXPIRED in meta.annotations:
            state = "has run for its time limit"
        elif followed.job.is_suspended:
            state = "is suspended"
        member = replace(member, hold=Waiting(f"{stamp.title} {state}, so its pods do not start", Code.JOB_IS_STOPPED))
    accepted = None if stamp.untrusted_operator else accepted_earlier(meta)
    if accepted and accepted.queue != stamp.queue and followed.job.names_a_queue:
        user = meta.annotations.get(names.USER, "")
        owner = replace(member.owner, queue=accepted.queue, user=user, groups=stamped_groups(meta))
        member = replace(member, owner=owner, is_ordered=True)
    return member
