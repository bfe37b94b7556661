"""Bookings: nodes that are kept for one queue, or for nobody, at a time that is known in advance."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from muster.core.values.constraints import CORDONED, NO_LABELS, Node
from muster.core.values.resources import FrozenMap


class Window(NamedTuple):
    """One occurrence of a booking."""

    start: float
    end: float
    name: str


@dataclass(frozen=True, slots=True)
class Booking:
    name: str
    start: float
    duration: float
    every: float | None = None
    selector: FrozenMap[str] = NO_LABELS
    nodes: int | None = None  # How many of the matching nodes muster picks. None stands for all of them.
    queue: str = ""  # Empty for maintenance.

    def window_after(self, moment: float) -> Window | None:
        """Returns the first occurrence that ends after this moment."""
        start = self.start
        if self.every and start + self.duration <= moment:
            start += ((moment - start - self.duration) // self.every + 1) * self.every
        return Window(start, start + self.duration, self.name) if start + self.duration > moment else None

    def overlaps(self, other: "Booking") -> bool:
        """Whether the two are ever open at the same time."""
        if self.every and other.every:
            step = math.gcd(round(self.every), round(other.every))  # Their starts differ by multiples of this.
            offset = (other.start - self.start) % step
            return offset < self.duration or step - offset < other.duration
        once, rest = (other, self) if self.every else (self, other)
        window = rest.window_after(once.start)
        return window is not None and window.start < once.start + once.duration

    def is_for(self, queue: str) -> bool:
        """Whether work of that queue may use the booked nodes."""
        return bool(self.queue) and f"{queue}.".startswith(f"{self.queue}.")


@dataclass(frozen=True, slots=True)
class BookingRecord:
    """A booking's current or next occurrence, as the root queue's record stores it."""

    name: str
    start: float
    end: float
    queue: str = ""
    wanted: int | None = None  # As `Booking.nodes`.
    count: int = 0  # How many nodes it has.
    picked: tuple[str, ...] = ()  # Their names, if muster has picked them.


def can_serve(node: Node | None) -> bool:
    """Whether a queue that has booked the node could start work on it."""
    return node is not None and node.answers and not any(taint.key == CORDONED for taint in node.taints)
