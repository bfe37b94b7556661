"""What the handlers know. All of it comes from watches, so answering makes no API call."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from muster import names
from muster.admission.identity import is_trusted
from muster.admission.review import Caller
from muster.catalog.directory import BUILT_IN_CONTROLLERS, Directory, is_opted_in
from muster.core.quota.acceptance import Accepted, Terms
from muster.core.quota.placement import Placed, Submission
from muster.core.values.model import Phase
from muster.dialects import volcano
from muster.dialects.pods import accepted_earlier, pod_groups_named, requested_queue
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

    def note(self, _: str, name: str, namespace: Namespace | None) -> None:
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
    pod_groups: Mirror[PodGroup]  # Volcano's.
    other_pod_groups: Mapping[str, Mirror[PodGroup]] = field(default_factory=dict)  # By resource.
    gangs: Mirror[Gang] | None = None  # muster's own records.
    opt_ins: OptIns = field(default_factory=OptIns)

    async def catch_up(self, meta: Metadata) -> None:
        """A namespace, queue file or PodGroup that was made just before the pod may still be on its way here."""
        served = self._where_its_pod_group_is(meta)
        await _briefly(
            lambda: (
                self.directory.queues.settled.is_set()
                and self.directory.namespaces.get(meta.namespace) is not None
                and (not served or any(mirror.get(name, meta.namespace) for mirror, name in served))
            )
        )

    def pod_group(self, meta: Metadata) -> PodGroupSpec:
        found = (mirror.get(name, meta.namespace) for mirror, name in self._where_its_pod_group_is(meta))
        return next((each.spec for each in found if each), PodGroupSpec())

    def _where_its_pod_group_is(self, meta: Metadata) -> list[tuple[Mirror[PodGroup], str]]:
        mirrors = {volcano.POD_GROUPS: self.pod_groups, **self.other_pod_groups}
        named = ((mirrors.get(resource), name) for resource, name in pod_groups_named(meta))
        return [(mirror, name) for mirror, name in named if mirror and mirror.is_served]

    def place(self, meta: Metadata, who: Caller, earlier: Accepted | None = None) -> Placed:
        queue = requested_queue(meta) or self.pod_group(meta).queue
        return self.directory.place(meta.namespace, queue, who.username, who.groups, earlier)

    def earlier_acceptance(self, caller: Caller, meta: Metadata, who: Caller, gang: str) -> Accepted | None:
        """Returns the evidence, if there is any, that a new pod belongs to a job that was accepted already.

        A trusted controller copies the stamp from a template. Any other pod has to join a live gang of its submitter.
        """
        if is_trusted(caller, self.settings.trusted_controllers) and (stamped := accepted_earlier(meta)):
            return stamped
        record = self.gangs.get(names.object_name(gang), meta.namespace) if self.gangs and gang else None
        if record and record.spec.user == who.username and record.status.phase not in ("", Phase.FINISHED):
            return Accepted(record.spec.queue, record.status.time_limit_seconds)
        return None

    def takes(self, queue: str, namespace: str, who: Caller) -> bool:
        return self.directory.queues.placer.takes(
            queue, Submission(who.username, who.groups, "", {"namespace": namespace})
        )

    def check(
        self, namespace: str, queue: str, who: Caller, terms: Terms, earlier: Accepted | None = None
    ) -> list[str]:
        """Raises `NotAccepted` if the queue does not allow the terms. Returns warnings."""
        if who.username in BUILT_IN_CONTROLLERS:  # Its workload was running before the namespace opted in.
            earlier = Accepted(queue)
        self.directory.check(namespace, queue, terms, earlier)
        if terms.named_flavors and not self.directory.tree.flavors:
            return [f"{names.FLAVOR} has no effect, since the queue file has no flavors"]
        return []


async def _briefly(is_done: Callable[[], bool]) -> None:
    for _ in range(_CATCH_UP_TRIES):
        if is_done():
            return
        await asyncio.sleep(_CATCH_UP_PAUSE)
