"""How long work may run, how long it has run before, and when it is expected to start."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from muster.core.values.queues import Properties

NEVER = float("inf")
DEFAULT_NOTICE = 300.0  # Before a time limit or a booking stops work that asks for no notice.
FIRST_GUESS = 3600.0  # How long work is expected to run if it has no limit, and nothing like it has run before.


@dataclass(frozen=True, slots=True)
class OrderedLimit:
    """A time limit that was set by `muster extend` or by an edit. It replaces all that the work declares."""

    seconds: float
    at: float  # When it was set. Of several, the latest counts.
    reservations: tuple[tuple[int, float], ...] = ()  # The number and the start of each that waited for the work then.


def latest(orders: Iterable[OrderedLimit | None]) -> OrderedLimit | None:
    return max(filter(None, orders), key=lambda order: order.at, default=None)


@dataclass(frozen=True, slots=True)
class Timing:
    """What a pod or its workload says about how long it runs. All times are in seconds."""

    limit: float | None = None  # The shortest time limit that it declares. muster enforces this one.
    service: bool = False  # Its containers are restarted whenever they end.
    series: str = ""  # Shared, within a namespace, by the runs of one recurring job.
    total_limit: float | None = None  # Kueue's limit, which adds up across preemptions. `limit` includes it.
    deadline: float | None = None  # The activeDeadlineSeconds of the whole job. Kubernetes enforces it.
    pod_deadline: float | None = None  # The activeDeadlineSeconds of each pod, which a controller may then replace.
    opportunistic: bool = False  # It runs only on room that no other work wants.
    notice: float | None = None  # How long before a stop it wants to be told.
    ordered: OrderedLimit | None = None  # The order that `limit` comes from, if any.

    def after(self, order: OrderedLimit | None) -> "Timing":
        """Returns the timing with the limit of that order, unless it has a later one."""
        if order is None or latest((self.ordered, order)) is self.ordered:
            return self
        return replace(self, limit=order.seconds, total_limit=self.total_limit and order.seconds, ordered=order)

    def limit_in(self, queue: Properties) -> float | None:
        """Returns the limit that muster enforces on a run that starts in the queue.

        A declared limit was checked when the work was accepted, so it stands even if the queue's max has fallen since.
        """
        if self.limit or self.service:
            return self.limit
        if self.deadline or self.pod_deadline:
            return queue.max_time_limit
        return shortest(queue.default_time_limit, queue.max_time_limit)


def shortest(*durations: float | None) -> float | None:
    """Returns the shortest of the durations that are set."""
    return min(filter(None, durations), default=None)


def longest(*durations: float | None) -> float | None:
    """Returns the longest of the durations that are set."""
    return max(filter(None, durations), default=None)


def doubling(failures: int, first: float, longest: float) -> float:
    """Returns the pause after that many earlier failures. It starts at `first`, and doubles up to `longest`."""
    return min(first * 2.0 ** min(failures, 64), longest)  # A larger exponent could overflow a float.


class Basis(StrEnum):
    """What an expected time is based on, from the most to the least certain."""

    LIMITS = "Limits"
    HISTORY = "History"
    UNKNOWN = "Unknown"  # A service, which is expected never to end.


def weaker(one: Basis, other: Basis) -> Basis:
    return other if one is Basis.LIMITS or other is Basis.UNKNOWN else one


def show_duration(seconds: float) -> str:
    """Returns the duration in the form in which users write a time limit, such as 1h30m."""
    parts, left = [], round(seconds * 1000)
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)):
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


@dataclass(frozen=True, slots=True)
class Run:
    """One run of a gang, from its start. It is written on each pod as the pod's gate is lifted."""

    started: float
    limit: float | None = None  # muster stops the gang after this long.
    estimate: float | None = None
    passed: tuple[tuple[int, float], ...] = ()  # Each reservation that its estimate let it pass: number, and start.
    deadline: float | None = None  # Kubernetes stops the gang after this long at the latest.
    opportunistic: bool = False  # It counts towards no guarantee or fair share, and yields to all other work.
    like: str = ""  # The key in the history of the runs that have the same user, size and limit.
    ordered: OrderedLimit | None = None  # As in `Timing`.

    @property
    def longest(self) -> float | None:
        """How long the run can last, whoever stops it."""
        return shortest(self.limit, self.deadline)


@dataclass(frozen=True, slots=True)
class ExpectedStart:
    at: float
    basis: Basis


@dataclass(frozen=True, slots=True)
class HistoryRecord:
    """The latest run times in seconds, oldest first, of each user, recurring job, queue and set of like runs."""

    runs: dict[str, tuple[float, ...]] = field(default_factory=dict)
