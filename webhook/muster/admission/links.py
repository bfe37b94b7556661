"""Finds the job that a new pod, workload or object is part of. A claim counts only if the job's operator makes it."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from muster import names
from muster.admission.context import Context
from muster.admission.review import Caller, Request
from muster.admission.rights import Standing
from muster.admission.workload_objects import submitter_of
from muster.catalog.directory import BUILT_IN_CONTROLLERS
from muster.catalog.job_objects import JobObjects
from muster.core.quota.acceptance import Accepted
from muster.dialects import spark
from muster.dialects.marks import Invalid
from muster.dialects.pods import accepted_earlier
from muster.dialects.workloads.gangs import Followed
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.kinds import KINDS, OPERATORS_KINDS, Kind, operators_kind
from muster.dialects.workloads.stamp import JobStamp, job_stamp
from muster.kube.objects import Metadata

_TRIES, _PAUSE = 200, 0.01  # An operator can see a new object before muster's own watch does.


class Link(NamedTuple):
    followed: Followed
    stamp: JobStamp

    @property
    def job(self) -> JobObject:
        return self.followed.job

    @property
    def submitter(self) -> Caller | None:
        """The job's user, if it is known and the operator is trusted to pass it on."""
        is_known = names.USER in self.job.metadata.annotations and not self.stamp.untrusted_operator
        return submitter_of(self.job.metadata) if is_known else None

    @property
    def accepted(self) -> Accepted | None:
        return accepted_earlier(self.job.metadata) if self.submitter else None


async def link_of(context: Context, request: Request, meta: Metadata) -> Link | None:
    """`meta` is that of the object under review."""
    objects, caller = context.job_objects, request.user_info
    if objects is None or context.rights is None or spark.role(meta) == spark.EXECUTOR:
        return None
    if caller.username in BUILT_IN_CONTROLLERS:  # It copies a template that the webhook has stamped.
        stamp = job_stamp(meta)
        return await _by_stamp(objects, stamp, request.namespace) if stamp else None
    kind, name, uid = _claim(meta)
    if kind is None:
        return None
    standing = await context.rights.standing(caller, kind, request.namespace, names_its_owner=bool(uid))
    if standing is Standing.TENANT:
        return None

    def find() -> JobObject | None:
        found = objects.named(kind, request.namespace, name)
        return found if found and uid in ("", found.metadata.uid) else None

    if claimed := await _seen(objects, kind, find):
        return _through(objects, claimed, caller.username if standing is Standing.LOCAL_OPERATOR else "")
    if uid and request.operation == "CREATE":  # Its operator tries again, and it must not start outside its gang.
        raise Invalid(f"muster has not seen its owner {kind.name}/{name[:253]}, which was deleted or is very new")
    return None


def _claim(meta: Metadata) -> tuple[Kind | None, str, str]:
    """Returns the kind and name of the object that this one claims to belong to, and the UID if it names an owner."""
    for owner in sorted(meta.owner_references, key=lambda each: not each.controller):
        if kind := operators_kind(owner.api_version, owner.kind):
            return kind, owner.name, owner.uid
    if meta.controller.kind in ("", "Pod"):  # A LeaderWorkerSet's workers belong to their leader pod.
        for kind in OPERATORS_KINDS:
            if kind.name_label in meta.labels:
                return kind, meta.labels[kind.name_label], ""
    return None, "", ""


def _through(objects: JobObjects, claimed: JobObject, untrusted_operator: str) -> Link:
    """Returns the link to the job above the claimed object, or to that object if it is the job or has outlived it."""
    job = objects.by_uid.get(claimed.parent, claimed)
    above = job_stamp(claimed.metadata)
    stamp = JobStamp(
        job.kind.name,
        job.metadata.name,
        job.metadata.uid,
        "" if job is claimed else claimed.metadata.uid,
        untrusted_operator or (above.untrusted_operator if above else ""),
    )
    return Link(objects.follow(job, stamp.part), stamp)


async def _by_stamp(objects: JobObjects, stamp: JobStamp, namespace: str) -> Link | None:
    def find() -> JobObject | None:
        return objects.by_uid.get(stamp.uid) if not stamp.part or stamp.part in objects.by_uid else None

    job = await _seen(objects, KINDS[stamp.kind], find)
    if job is None or job.metadata.namespace != namespace:
        return None
    return Link(objects.follow(job, stamp.part), stamp)


async def _seen(objects: JobObjects, kind: Kind, find: Callable[[], JobObject | None]) -> JobObject | None:
    if not find():
        objects.expect(kind)
    for _ in range(_TRIES):
        if found := find():
            return found
        await asyncio.sleep(_PAUSE)
    return None
