"""Decides when a run ends that was given no length."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from muster.core.values.constraints import Node
from muster.simulator.horizon import Horizon
from muster.simulator.recording import WITHOUT_AN_END, RecordedWorld


@dataclass(slots=True)
class Due:
    """An event for one pod. It is dropped if the pod ends first."""

    uid: str
    happen: Callable[[str], object]
    planned: float  # When the pod started.

    def __call__(self) -> None:
        self.happen(self.uid)


@dataclass(slots=True)
class NodeChange:
    """An event for nodes. It does not make a run longer that has no work left."""

    nodes: list[Node]
    happen: Callable[[list[Node]], None]

    def __call__(self) -> None:
        self.happen(self.nodes)


class Ending:
    def __init__(self, world: RecordedWorld) -> None:
        self._world, self._horizon = world, Horizon(world.tree)

    def moment(self, upcoming: float) -> float | None:
        """Returns when a run without `until` ends if nothing more happens, or None if it has to go on."""
        has_work = bool(self._world.members or self._world.job_of)
        horizon = self._horizon.after(self._world.last_event)
        if any(self._is_awaited(event, has_work, horizon) for _, _, event in self._world.events):
            return None
        if horizon is not None and upcoming <= horizon + WITHOUT_AN_END and self._has_work_that_may_start():
            return None
        return max(self._world.last_event + (WITHOUT_AN_END if has_work else 0), self._world.last_move)

    def _is_awaited(self, event: Callable[[], None], has_work: bool, horizon: float | None) -> bool:
        if isinstance(event, NodeChange):
            return has_work
        if isinstance(event, Due):
            # Work that still starts over beyond the horizon is longer than any gap between bookings, and never ends.
            return self._world.is_live(event.uid) and (horizon is None or event.planned <= horizon + WITHOUT_AN_END)
        return True

    def _has_work_that_may_start(self) -> bool:
        for members in self._world.members.values():
            for uid in members:
                reason = self._world.reasons.get(uid)
                if self._world.pods[uid].gated and not (reason and reason.is_hopeless()):
                    return True
        return bool(self._world.suspended_since)

    def warn_of_endless_work(self) -> None:
        if not any(each.every for each in self._world.tree.bookings):
            return
        quiet_since = self._world.since_the_start(self._world.last_event)
        preemptions = Counter(each.pod for each in self._world.result.evictions if each.second > quiet_since)
        if pod := next((name for name, count in preemptions.items() if count > 1), ""):
            self._world.result.warnings[
                "the run ends here, since bookings preempt it each time before it can finish"
            ] = pod

    def drop_lapsed_events(self) -> None:
        """Drops the next events if their pods have ended, so that they do not make the run longer."""
        while (
            self._world.events and isinstance(due := self._world.events[0][2], Due) and not self._world.is_live(due.uid)
        ):
            heapq.heappop(self._world.events)
