"""Replays an SWF log with a monthly maintenance window: as a booking, and by draining a longest limit ahead."""

import os
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

from benchmarks import trace
from benchmarks.trace_replay import nodes_of, replay
from muster.core.values.dates import rfc3339
from muster.core.values.queues import ROOT

DAY, PERIOD, WINDOW = 86400, 28 * 86400, 4 * 3600


def run(file, first=None):
    arrivals, size = trace.read(file, first, trace.stated_size(file))
    longest = max(each.limit or each.runs for each in arrivals)
    with ProcessPoolExecutor(min(2, len(os.sched_getaffinity(0)))) as pool:
        runs = {
            "Booking": pool.submit(_figures, arrivals, size, 0),
            f"Draining {longest / 3600:.0f}h ahead": pool.submit(_figures, arrivals, size, longest),
        }
        return {name: each.result() for name, each in runs.items()}, None


def _figures(arrivals, size, drained_for):
    """Draining is a pause of the queue: from that long before the window until its end, nothing starts."""
    windows = range(PERIOD, int(arrivals[-1].at), PERIOD)
    if not windows:
        raise ValueError("the log ends before the first window, on day 28")
    booking = {"name": "maintenance", "start": rfc3339(PERIOD), "duration": f"{WINDOW}s", "every": f"{PERIOD}s"}
    settings = (
        {"pauses": [(at - drained_for, at + WINDOW) for at in windows]} if drained_for else {"bookings": [booking]}
    )
    result, _ = replay("maintenance", [{"name": "default"}], nodes_of(size, {"cpu": 1}), arrivals, **settings)
    return {
        "Windows": len(windows),
        "Use in the day before": f"{fmean(result.mean_part(ROOT, 'cpu', at - DAY, at) for at in windows):.1%}",
        "Use in the window": f"{fmean(result.mean_part(ROOT, 'cpu', at, at + WINDOW) for at in windows):.1%}",
        "Pods preempted": len(result.evictions),
        "Mean wait (s)": fmean(job.wait for job in result.jobs),
    }
