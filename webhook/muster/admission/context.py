"""What the handlers know. All of it comes from watches, so answering makes no API call."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from muster.admission.review import Caller
from muster.catalog.directory import Directory
from muster.core.quota.placement import Placed
from muster.core.values.queues import lineage
from muster.core.values.reasons import OverMax
from muster.core.values.resources import Amounts
from muster.dialects import volcano, yunikorn
from muster.dialects.marks import Invalid
from muster.dialects.pods import requested_queue
from muster.kube.objects import Metadata, PodGroup, PodGroupSpec
from muster.kube.watch import Mirror
from muster.settings import Settings

_CATCH_UP_TRIES, _CATCH_UP_PAUSE = 50, 0.01


@dataclass(frozen=True)
class Context:
    settings: Settings
    directory: Directory
    pod_groups: Mirror[PodGroup]

    async def catch_up(self, meta: Metadata) -> None:
        """A namespace, queue file or PodGroup that was made just before the pod may still be on its way here."""
        marks = volcano.read(meta)
        await _briefly(
            lambda: (
                self.directory.queues.settled.is_set()
                and self.directory.namespaces.get(meta.namespace) is not None
                and not (marks and self.pod_groups.is_served and not self.pod_groups.get(marks.gang, meta.namespace))
            )
        )

    def pod_group(self, meta: Metadata) -> PodGroupSpec:
        marks = volcano.read(meta)
        found = marks and self.pod_groups.get(marks.gang, meta.namespace)
        return found.spec if found else PodGroupSpec()

    def place(self, meta: Metadata, who: Caller) -> Placed:
        queue = requested_queue(meta) or self.pod_group(meta).queue
        return self.directory.place(meta.namespace, queue, who.username, who.groups)

    def over_max(self, namespace: str, queue: str, request: Amounts) -> OverMax | None:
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
