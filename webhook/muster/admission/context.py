"""What the handlers know. All of it comes from watches, so answering makes no API call."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from muster import names
from muster.admission.review import Caller
from muster.catalog.directory import Directory
from muster.core.quota.placement import Placed, Submission
from muster.core.values.model import GangSpec
from muster.core.values.queues import lineage
from muster.core.values.reasons import OverMax
from muster.core.values.resources import Amounts, FrozenMap, on_flavor
from muster.dialects import native, volcano, yunikorn
from muster.dialects.marks import Invalid, quoted
from muster.dialects.pods import pod_groups_named, requested_queue
from muster.kube.objects import Metadata, PodGroup, PodGroupSpec
from muster.kube.watch import Mirror
from muster.settings import Settings

_CATCH_UP_TRIES, _CATCH_UP_PAUSE = 50, 0.01


@dataclass(frozen=True)
class Context:
    settings: Settings
    directory: Directory
    pod_groups: Mirror[PodGroup]  # Volcano's.
    other_pod_groups: Mapping[str, Mirror[PodGroup]] = field(default_factory=dict)  # By resource.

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

    def place(self, meta: Metadata, who: Caller) -> Placed:
        queue = requested_queue(meta) or self.pod_group(meta).queue
        return self.directory.place(meta.namespace, queue, who.username, who.groups)

    def takes(self, queue: str, namespace: str, who: Caller) -> bool:
        return self.directory.queues.placer.takes(
            queue, Submission(who.username, who.groups, "", {"namespace": namespace})
        )

    def check_flavors(self, meta: Metadata, spec: GangSpec | None) -> list[str]:
        """Returns warnings."""
        shapes = (group.shape for group in (spec.groups if spec else ()) if group.shape)
        named = [*native.flavors(meta), *(name for shape in shapes for name in shape.flavors)]
        if not (known := [each.name for each in self.directory.tree.flavors]):
            return [f"{names.FLAVOR} has no effect, since the queue file has no flavors"] * bool(named)
        if unknown := next((name for name in named if name not in known), None):
            raise Invalid(f"{names.FLAVOR} names {quoted(unknown)}, and the flavors are {', '.join(known)}")
        return []

    def over_max(self, namespace: str, queue: str, request: Amounts, flavors: tuple[str, ...] = ()) -> OverMax | None:
        """With flavors, only if it is so on each of them."""
        if flavors := tuple(each.name for each in self.directory.tree.flavors if each.name in flavors):
            found_on = [self.over_max(namespace, queue, on_flavor(FrozenMap(request), name)) for name in flavors]
            return found_on[0] if all(found_on) else None
        tree = self.directory.tree
        limits = {step: tree.spec(step, is_parent=step != queue).max for step in lineage(queue)}
        with contextlib.suppress(Invalid):  # The reconciler reports a bad annotation, and goes on without it.
            if queue not in tree.queues and (quota := yunikorn.namespace_quota(self.directory.namespace(namespace))):
                limits[queue] = quota.max or limits[queue]
        found = (
            OverMax(step, name, request.get(name, 0), most) for step in limits for name, most in limits[step].items()
        )
        return next((over for over in found if over.hopeless), None)


async def _briefly(is_done: Callable[[], bool]) -> None:
    for _ in range(_CATCH_UP_TRIES):
        if is_done():
            return
        await asyncio.sleep(_CATCH_UP_PAUSE)
