"""How long work may run, how long it has run before, and when it is expected to start."""

from dataclasses import dataclass, field
from enum import StrEnum

from muster.core.values.queues import Properties


@dataclass(frozen=True, slots=True)
class Timing:
    """What a pod or its workload says of its time."""

    limit: float | None = None  # In seconds: the least that it declares.
    service: bool = False  # Its containers are restarted whenever they end.
    series: str = ""  # Shared, within a namespace, by the runs of one recurring job.

    def limit_in(self, queue: Properties) -> float | None:
        if self.service:
            return self.limit
        limits = (self.limit or queue.default_time_limit, queue.max_time_limit)
        return min(filter(None, limits), default=None)


class Basis(StrEnum):
    """What a time rests on, from firm to weak."""

    LIMITS = "Limits"
    HISTORY = "History"
    UNKNOWN = "Unknown"


def weaker(one: Basis, other: Basis) -> Basis:
    return other if one is Basis.LIMITS or other is Basis.UNKNOWN else one


def show_duration(seconds: float) -> str:
    """As a limit is written."""
    parts, left = [], round(seconds * 1000)
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)):
        count, left = divmod(left, size)
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) or "0s"


@dataclass(frozen=True, slots=True)
class Run:
    """Fixed when a gang starts, and written on each of its pods as its gate is lifted."""

    started: float
    limit: float | None = None
    estimate: float | None = None
    passed: tuple[tuple[int, float], ...] = ()  # Each reservation that its estimate let it pass: number, and start.


@dataclass(frozen=True, slots=True)
class ExpectedStart:
    at: float
    basis: Basis


@dataclass(frozen=True, slots=True)
class HistoryRecord:
    """The latest run times in seconds, oldest first, of each user, recurring job and queue."""

    runs: dict[str, tuple[float, ...]] = field(default_factory=dict)
