"""Turns the watched pods of the placeholders' namespace into the core's facts."""

import asyncio
from collections.abc import Callable

from muster import names
from muster.core.door import Core
from muster.core.values.facts import PlaceholderGone
from muster.core.values.model import Placeholder
from muster.kube import objects as k8s
from muster.reconciler import placeholders


class PlaceholderFacts:
    def __init__(self, core: Core, changed: Callable[[], None]) -> None:
        self.barriers: set[str] = set()  # The names of the pods that new leaders have created to catch up.
        self.scheduled: dict[str, asyncio.Event] = {}  # The writer's, by name. Set once the pod is bound or refused.
        self.seats: dict[str, list[Placeholder]] = {}  # By the UID of the pod that holds them.
        self._core, self._changed = core, changed

    def put(self, pod: k8s.Pod) -> bool:
        """Takes in a pod of the placeholders' namespace. Returns whether it is a placeholder."""
        meta = pod.metadata
        if seats := placeholders.read_all(pod):
            if self.seats.get(meta.uid) == seats:
                return True
            self.seats[meta.uid] = seats
            for each in seats:
                self._core.observe(each)
            if (seats[0].bound or seats[0].refusal) and meta.name in self.scheduled:
                self.scheduled[meta.name].set()
        elif pod.is_gated_by(names.BARRIER):
            self.barriers.add(meta.name)
        self._changed()
        return bool(seats)

    def remove(self, uid: str) -> None:
        for each in self.seats.pop(uid):
            self._core.observe(PlaceholderGone(each))
