"""Kubernetes Events that reading objects gives rise to. They wait here until the leader writes them."""

import time
from collections import deque
from collections.abc import Callable

from muster.core.values.actions import Announce
from muster.core.values.events import EventReason
from muster.core.values.model import Pod
from muster.dialects import unhonoured
from muster.dialects.orders import Orders
from muster.kube import objects as k8s
from muster.kube.events import Event

_EVENT_LIFETIME = 3600  # The API server's default. An older order has had its Event, which has expired.


class PendingEvents:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.announcements: list[Announce] = []  # About pods. The core hears whether these were written.
        self.events: deque[Event] = deque(maxlen=10_000)  # About any object.
        self._changed = changed
        self._recent_orders: deque[Event] = deque(maxlen=64)
        self._recent_warnings: deque[tuple[str, str]] = deque(maxlen=256)  # Each with the UID of a controller.

    def add(self, event: Event) -> None:
        self.events.append(event)
        self._changed()

    def announce(self, announcement: Announce) -> None:
        self.announcements.append(announcement)
        self._changed()

    def add_orders(self, about: k8s.Reference, orders: Orders) -> None:
        """Adds one Event for each recent hold, release, move or change of priority."""
        for entry in orders.log:
            event = Event(about, entry.reason, entry.message, entry.at, once=True)
            if time.time() < entry.at + _EVENT_LIFETIME and event not in self._recent_orders:
                self._recent_orders.append(event)
                self.add(event)

    def add_ignored_markers(self, pod: k8s.Pod, fact: Pod, group: k8s.PodGroup | None) -> None:
        """Repeats the webhook's warnings once per controller. They went to that controller, where nobody reads them."""
        for warning in unhonoured.warnings(pod.metadata, spec=pod.spec, pod_group=group.spec if group else None):
            if (fact.controller, warning) not in self._recent_warnings:
                self._recent_warnings.append((fact.controller, warning))
                self.announce(Announce(fact, EventReason.MARKER_IGNORED, warning))
