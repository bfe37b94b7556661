"""What became of each job, the figures that sum it up, and the table of `--jobs`."""

import csv
import io
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from muster.kube.client import Json
from muster.text import printable

SLOWDOWN_BOUND = 10.0  # The usual bound, in seconds. Without it, very short jobs would decide the mean.
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


@dataclass(slots=True)
class JobResult:
    """Times are seconds from the start of the run. None means that the event never happened."""

    namespace: str
    name: str
    queue: str = ""  # Empty if no queue took it.
    submitted: float | None = None
    started: float | None = None  # When its first pod first started.
    ended: float | None = None  # When its last pod ended.
    expected: float | None = None  # The first estimate of `started`.
    ran: float | None = None  # How long that last pod ran. Time lost to preemption is not in it.
    stopped: bool = False  # Whether muster stopped it at its time limit.
    ran_before: bool = False  # It runs in the snapshot, so its wait and its length are unknown.

    @property
    def wait(self) -> float | None:
        if self.submitted is None or self.started is None or self.ran_before:
            return None
        return self.started - self.submitted

    @property
    def slowdown(self) -> float | None:
        if self.submitted is None or self.ended is None or self.ran is None or self.ran_before:
            return None
        return max(1, (self.ended - self.submitted) / max(self.ran, SLOWDOWN_BOUND))


def job_summary(jobs: Sequence[JobResult], end: float) -> Json:
    """Returns counts, waits and slowdown. A figure for which no job has a value is None, and not 0."""
    waits = sorted(wait for job in jobs if (wait := job.wait) is not None)
    slowdowns = [slowdown for job in jobs if (slowdown := job.slowdown) is not None]
    never = [job for job in jobs if job.submitted is not None and job.started is None]
    so_far = [(end if job.ended is None else job.ended) - (job.submitted or 0) for job in never if job.queue]
    return {
        "submitted": sum(job.submitted is not None for job in jobs),
        "started": sum(job.started is not None for job in jobs),
        "ended": sum(job.started is not None and job.ended is not None for job in jobs),
        "stoppedAtLimit": sum(job.stopped for job in jobs),
        "neverStarted": len(never),
        "neverStartedMaxWaitSeconds": round(max(so_far), 1) if so_far else None,
        "boundedSlowdown": round(fmean(slowdowns), 2) if slowdowns else None,
        "waitSeconds": _spread(waits),
        "expectedStarts": _accuracy([job for job in jobs if job.wait]),
    }


def _accuracy(waited: Sequence[JobResult]) -> Json:
    """Compares expected and real starts. Jobs that started at once are left out, since they would flatter it."""
    late = [job.started - job.expected for job in waited if job.started is not None and job.expected is not None]
    return {
        "waited": len(waited),
        "given": len(late),
        "startedByThen": sum(seconds <= 1 for seconds in late),
        "errorSeconds": _spread(sorted(map(abs, late))),
    }


def _spread(ordered: Sequence[float]) -> Json:
    """Returns the mean and percentiles. These go by the nearest rank, so each is a value that occurred."""
    ranks = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
    if not ordered:
        return dict.fromkeys(("mean", *ranks))
    found = {name: round(ordered[math.ceil(len(ordered) * rank / 100) - 1], 1) for name, rank in ranks.items()}
    return {"mean": round(fmean(ordered), 1), **found}


def job_table(jobs: Sequence[JobResult]) -> str:
    text, uses = io.StringIO(), Counter(job.name for job in jobs)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("name", "queue", "submitted", "started", "ended", "expected"))
    for job in jobs:
        name = job.name if uses[job.name] == 1 else f"{job.namespace}/{job.name}"
        times = job.submitted, job.started, job.ended, job.expected
        writer.writerow((as_text(name), job.queue, *map(_seconds, times)))
    return text.getvalue()


def as_text(name: str) -> str:
    """Returns the name as a CSV cell. An apostrophe keeps a spreadsheet from running what starts like a formula."""
    shown = printable(name)
    return "'" + shown if name.lstrip().startswith(_FORMULA_STARTS) else shown


def _seconds(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}".rstrip("0").rstrip(".")
