"""What a simulation measured."""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from muster.core.values.queues import ROOT
from muster.core.values.resources import NOTHING, Resources, unflavored
from muster.kube.client import Json
from muster.simulator.job_results import JobResult, job_summary


class Eviction(NamedTuple):
    second: float
    pod: str
    queue: str
    why: str
    preempted: bool = True  # Otherwise its gang was broken, and could not be repaired.


@dataclass(slots=True)
class QueueResult:
    """Counts are of pods."""

    waits: list[float] = field(default_factory=list)
    finished: int = 0
    running: int = 0
    waiting: int = 0
    lost: int = 0  # With a node that failed.
    reason: str = ""
    longest_waiting: float = 0  # How long the oldest of those that still wait has waited.


@dataclass(slots=True)
class Result:
    capacity: Resources = NOTHING
    seconds: float = 0
    queues: dict[str, QueueResult] = field(default_factory=dict)
    evictions: list[Eviction] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    usage: dict[str, list[tuple[float, Resources]]] = field(default_factory=lambda: defaultdict(list))
    jobs: list[JobResult] = field(default_factory=list)
    ended: float | None = None  # When the run stopped. `seconds` may be stretched, to compare it with a longer one.
    warnings: dict[str, str] = field(default_factory=dict)  # Each with the first job to get it, if it is of a job.

    def queue(self, path: str) -> QueueResult:
        return self.queues.get(path) or self.queues.setdefault(path, QueueResult())

    def note_usage(self, path: str, second: float, used: Resources) -> None:
        if not self.usage[path] or self.usage[path][-1][1] != used:
            self.usage[path].append((second, used))

    @property
    def resources(self) -> list[str]:
        """The resources that the nodes have and that some pod asked for."""
        used = {name for _, amounts in self.usage[ROOT] for name in amounts if self.capacity.get(name)}
        limited = {unflavored(name) for name in used if "/" in name} or {"cpu"}  # Only these are shown by flavor.
        used = {name for name in used if "@" not in name or unflavored(name) in limited}
        return sorted(used - {"pods"} or used)

    def mean_part(self, path: str, resource: str, start: float = 0, end: float | None = None) -> float:
        """Returns the fraction of the cluster's resource that the queue used, on average over that time."""
        steps, end = self.usage[path], self.seconds if end is None else end
        index, area = max(bisect_right(steps, start, key=lambda step: step[0]) - 1, 0), 0.0
        while index < len(steps) and steps[index][0] < end:
            until = min(steps[index + 1][0], end) if index + 1 < len(steps) else end
            area += steps[index][1].get(resource, 0) * (until - max(steps[index][0], start))
            index += 1
        return area / ((end - start) * self.capacity[resource]) if end > start else 0

    def summary(self) -> Json:
        preempted, resources = Counter(each.queue for each in self.evictions if each.preempted), self.resources
        end = self.seconds if self.ended is None else self.ended
        jobs: dict[str, list[JobResult]] = defaultdict(list)
        for job in self.jobs:
            jobs[job.queue].append(job)
        queues = [
            {
                "path": path,
                "started": len(queue.waits),
                "finished": queue.finished,
                "running": queue.running,
                "waiting": queue.waiting,
                "preempted": preempted[path],
                "lost": queue.lost,
                "meanWaitSeconds": round(fmean(queue.waits or [0]), 1),
                "maxWaitSeconds": round(max(queue.waits, default=0), 1),
                "shares": {name: round(self.mean_part(path, name), 4) for name in resources},
                "reason": queue.reason,
                "stillWaitingSeconds": round(queue.longest_waiting, 1),
                "jobs": job_summary(jobs[path], end),
            }
            for path, queue in sorted(self.queues.items())
        ]
        return {
            "seconds": self.seconds,
            "utilisation": {name: round(self.mean_part(ROOT, name), 4) for name in resources},
            "queues": queues,
            "evictions": [each._asdict() for each in self.evictions],
            "refused": self.refused,
            "warnings": [f"{job}: {warning}" if job else warning for warning, job in self.warnings.items()],
            "jobs": job_summary(self.jobs, end),
        }
