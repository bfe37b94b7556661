"""What the handlers know. It comes from watches, so only `rights` and `leader` make requests of their own."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster import names
from muster.admission.identity import is_trusted
from muster.admission.leader_link import LeaderLink
from muster.admission.review import Caller, Request
from muster.admission.rights import Rights
from muster.catalog.directory import BUILT_IN_CONTROLLERS, Directory, is_opted_in
from muster.catalog.job_objects import JobObjects
from muster.core.quota.acceptance import Accepted, Terms
from muster.core.quota.placement import Placed, Submission
from muster.core.values.model import Phase
from muster.dialects.pod_groups import pod_groups_named
from muster.dialects.pods import accepted_earlier, requested_queue
from muster.dialects.workloads import job_object, job_set
from muster.dialects.workloads.job_object import JobObject, Stored
from muster.dialects.workloads.kinds import TRAIN_JOB, Kind
from muster.kube.client import Json
from muster.kube.objects import Gang, Metadata, Namespace, PodGroup, PodGroupSpec
from muster.kube.watch import Mirror
from muster.settings import Settings

_CATCH_UP_TRIES, _CATCH_UP_PAUSE = 50, 0.01

_LONGEST_REQUEST = 60.0  # The API server gives up on a request after this long.


class OptIns:
    """Remembers which namespaces have just opted in."""

    def __init__(self) -> None:
        self._outside: set[str] = set()
        self._times: dict[str, float] = {}

    def namespace_changed(self, _: str, name: str, namespace: Namespace | None) -> None:
        if namespace and not is_opted_in(namespace.metadata):
            self._outside.add(name)
            return
        if not namespace:
            self._times.pop(name, None)
        elif name in self._outside:
            self._times[name] = time.monotonic()
        self._outside.discard(name)

    def is_recent(self, name: str) -> bool:
        """Whether a request that is still under way may have begun before the namespace opted in."""
        return name in self._outside or time.monotonic() < self._times.get(name, float("-inf")) + _LONGEST_REQUEST


@dataclass(frozen=True)
class Context:
    settings: Settings
    directory: Directory
    pod_groups: Mapping[str, Mirror[PodGroup]] = field(default_factory=dict)  # By resource.
    gangs: Mirror[Gang] | None = None  # muster's own records.
    opt_ins: OptIns = field(default_factory=OptIns)
    job_objects: JobObjects | None = None
    rights: Rights | None = None
    runtimes: Mapping[str, Mirror[Stored]] = field(default_factory=dict)  # Those of TrainJobs, by kind.
    leader: LeaderLink | None = None

    async def catch_up(self, meta: Metadata) -> None:
        """Waits briefly for the watches to bring a namespace, queue file or PodGroup made just before the object."""
        absent = self._look_for_absent_crds(meta)
        for _ in range(_CATCH_UP_TRIES):
            if served := self._pod_group_mirrors(meta):
                has_pod_group = any(mirror.get(name, meta.namespace) for mirror, name in served)
            else:
                has_pod_group = all(mirror.times_absent > before for mirror, before in absent)
            has_namespace = self.directory.namespaces.get(meta.namespace) is not None
            if has_pod_group and has_namespace and self.directory.queues.settled.is_set():
                return
            await asyncio.sleep(_CATCH_UP_PAUSE)

    def _look_for_absent_crds(self, meta: Metadata) -> list[tuple[Mirror[PodGroup], int]]:
        """The CRD of the pod's PodGroup may be new too. Returns each mirror that now looks for it, with its count."""
        if self._pod_group_mirrors(meta):
            return []
        mirrors = [self.pod_groups[resource] for resource, _ in pod_groups_named(meta) if resource in self.pod_groups]
        for mirror in mirrors:
            mirror.may_have_come.set()
        return [(mirror, mirror.times_absent) for mirror in mirrors]

    async def read_object(
        self, request: Request, kind: Kind, annotations: dict[str, str] | None = None, *, old: bool = False
    ) -> JobObject:
        """Returns the operator's object under review, with these annotations in place of its own."""
        stored = request.read(Stored, old=old)
        meta = replace(stored.metadata, namespace=request.namespace)
        stored = replace(stored, metadata=meta if annotations is None else replace(meta, annotations=annotations))
        runtime = await self._runtime_of(stored) if kind is TRAIN_JOB else None
        return job_object.read(kind, request.kind.api_version, stored, runtime)

    async def _runtime_of(self, train_job: Stored) -> Json | None:
        kind, name = job_set.runtime_named(train_job.spec)
        namespace = "" if kind.startswith("Cluster") else train_job.metadata.namespace
        if not (name and (mirror := self.runtimes.get(kind))):
            return None
        for _ in range(_CATCH_UP_TRIES):
            if found := mirror.get(name, namespace):
                return found.spec
            mirror.may_have_come.set()
            await asyncio.sleep(_CATCH_UP_PAUSE)
        return None

    def is_running(self, job: JobObject) -> bool:
        """Whether a gang of the job has started."""
        records = self.gangs.all(job.metadata.namespace) if self.gangs else ()
        return any(each.spec.job == job.title and each.status.phase == Phase.RUNNING for each in records)

    def pod_group(self, meta: Metadata) -> PodGroupSpec:
        found = (mirror.get(name, meta.namespace) for mirror, name in self._pod_group_mirrors(meta))
        return next((each.spec for each in found if each), PodGroupSpec())

    def _pod_group_mirrors(self, meta: Metadata) -> list[tuple[Mirror[PodGroup], str]]:
        named = ((self.pod_groups.get(resource), name) for resource, name in pod_groups_named(meta))
        return [(mirror, name) for mirror, name in named if mirror and mirror.is_served]

    def place(self, meta: Metadata, submitter: Caller, earlier: Accepted | None = None, queue: str = "") -> Placed:
        """Places the work in `queue`, or else in the one that it names itself."""
        queue = queue or requested_queue(meta) or self.pod_group(meta).queue
        return self.directory.place(meta.namespace, queue, submitter.username, submitter.groups, earlier)

    def earlier_acceptance(self, caller: Caller, meta: Metadata, submitter: Caller, gang: str) -> Accepted | None:
        """Returns the evidence, if there is any, that a new pod belongs to a job that was accepted already.

        A trusted controller copies the stamp from a template. Any other pod has to join a live gang of its submitter.
        """
        if is_trusted(caller, self.settings.trusted_controllers) and (stamped := accepted_earlier(meta)):
            return stamped
        record = self.gangs.get(names.object_name(gang), meta.namespace) if self.gangs and gang else None
        if record and record.spec.user == submitter.username and record.status.phase not in ("", Phase.FINISHED):
            return Accepted(record.spec.queue, record.status.time_limit_seconds)
        return None

    def takes(self, queue: str, namespace: str, submitter: Caller) -> bool:
        submission = Submission(submitter.username, submitter.groups, "", {"namespace": namespace})
        return self.directory.queues.placer.takes(queue, submission)

    def check(
        self, namespace: str, queue: str, submitter: Caller, terms: Terms, earlier: Accepted | None = None
    ) -> list[str]:
        """Raises `NotAccepted` if the queue does not allow the terms. Returns warnings."""
        if submitter.username in BUILT_IN_CONTROLLERS:  # Its workload was running before the namespace opted in.
            earlier = Accepted(queue)
        self.directory.check(namespace, queue, terms, earlier)
        if terms.named_flavors and not self.directory.tree.flavors:
            return [f"{names.FLAVOR} has no effect, since the queue file has no flavors"]
        return []
