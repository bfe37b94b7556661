"""The operators' objects in the cluster, from a watch on each kind whose CRD exists. Both roles keep one."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from muster.core.values.indexes import discard_under
from muster.dialects.workloads import job_object
from muster.dialects.workloads.gangs import Followed
from muster.dialects.workloads.job_object import JobObject, Stored
from muster.dialects.workloads.kinds import Kind
from muster.kube.client import Api, path
from muster.kube.watch import Watch

RECHECK_AFTER = 60.0  # For a CRD that is absent. Meeting an object or a pod of its kind ends the wait.
_FIRST_LIST_TIMEOUT = 15.0


class JobObjects:
    def __init__(self, api: Api, kinds: Iterable[Kind], changed: Callable[[JobObject], None] = lambda _: None) -> None:
        """`changed` gets each object that is new or has changed, and the last state of one that has gone."""
        self.by_uid: dict[str, JobObject] = {}
        self._by_name: dict[tuple[Kind, str, str], str] = {}  # The UID, by kind, namespace and name.
        self._by_gang: dict[tuple[str, str], str] = {}  # The UID, by namespace and a gang's name on its templates.
        self._parts: dict[str, dict[str, None]] = {}  # The UIDs of each job's parts.
        self._changed = changed
        self._watches = {kind: [self._watch(api, kind, version) for version in kind.api_versions] for kind in kinds}
        self.watches = [watch for watches in self._watches.values() for watch in watches]

    def _watch(self, api: Api, kind: Kind, api_version: str) -> Watch[Stored]:
        url, put = path(kind.resource(api_version)), partial(self._seen, kind, api_version)
        return Watch(api, url, Stored, put, self._deleted, may_be_absent=True, recheck_after=RECHECK_AFTER)

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Starts the watches, and waits for their lists. A CRD that cannot be listed holds up only its own jobs."""
        for watch in self.watches:
            tasks.create_task(watch.run())
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LIST_TIMEOUT):
                for watch in self.watches:
                    await watch.synced.wait()

    def expect(self, kind: Kind) -> None:
        """Says that an object of this kind exists, so that a new CRD of it, or of a related kind, is found at once."""
        for each, watches in self._watches.items():
            if each is kind or kind.name in each.part_of or each.name in kind.part_of:
                for watch in watches:
                    watch.may_have_come.set()

    def is_up_to_date(self, kind: Kind) -> bool:
        return all(watch.synced.is_set() and not watch.failing for watch in self._watches.get(kind, ()))

    def named(self, kind: Kind, namespace: str, name: str) -> JobObject | None:
        return self.by_uid.get(self._by_name.get((kind, namespace, name), ""))

    def with_gang_on_templates(self, namespace: str, gang: str) -> JobObject | None:
        return self.by_uid.get(self._by_gang.get((namespace, gang), ""))

    def follow(self, job: JobObject, part: str = "") -> Followed:
        """Returns the job with that part. Where a new part replaces the last, as in a retry, it has the newest."""
        if job.kind.has_a_gang_for_each_part:
            return Followed(job, self.by_uid.get(part))
        parts = (self.by_uid[uid] for uid in self._parts.get(job.metadata.uid, ()))
        return Followed(job, max(parts, key=lambda each: each.metadata.created, default=None))

    def _seen(self, kind: Kind, api_version: str, stored: Stored) -> None:
        self.put(job_object.read(kind, api_version, stored))

    def put(self, found: JobObject) -> None:
        meta = found.metadata
        if self.by_uid.get(meta.uid) == found:
            return
        self._forget(meta.uid)
        self.by_uid[meta.uid] = found
        self._by_name[found.kind, meta.namespace, meta.name] = meta.uid
        if found.parent:
            self._parts.setdefault(found.parent, {})[meta.uid] = None
        else:
            self._by_gang.update(((meta.namespace, gang), meta.uid) for gang in found.gangs_on_templates)
        self._changed(found)

    def _deleted(self, uid: str, _: object) -> None:
        if last := self._forget(uid):
            self._changed(last)

    def _forget(self, uid: str) -> JobObject | None:
        if not (last := self.by_uid.pop(uid, None)):
            return None
        meta = last.metadata
        if self._by_name.get(name := (last.kind, meta.namespace, meta.name)) == uid:
            del self._by_name[name]
        if last.parent:
            discard_under(self._parts, last.parent, uid)
        for gang in last.gangs_on_templates:
            if self._by_gang.get((meta.namespace, gang)) == uid:
                del self._by_gang[meta.namespace, gang]
        return last
