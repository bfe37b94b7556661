"""Replays a real log: an SWF log beside EASY and strict order, or the Philly trace with its queues."""

import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import fmean

from benchmarks import trace_model, trace_philly
from benchmarks.trace_replay import expected_starts, nodes_of, replay
from muster.simulator.job_results import JobResult
from muster.simulator.trace import read_trace

SLOWDOWN, WIDE, LONGEST = "Bounded slowdown", "Mean wait of wide jobs (s)", "Longest wait (s)"


def run(file, first=None, nodes=None):
    """Returns the table, and the part of it to draw."""
    if trace_philly.recognises(file):
        return trace_philly.run(file, first, nodes)
    arrivals, size = read(file, first, nodes or stated_size(file))
    contenders = {"muster": arrivals, "muster, no limits": [replace(each, limit=None) for each in arrivals]}
    with ProcessPoolExecutor(min(len(contenders), len(os.sched_getaffinity(0)))) as pool:
        runs = {name: pool.submit(_muster, name, each, size) for name, each in contenders.items()}
        rows = {name: run.result() for name, run in runs.items()}
    rows |= {"EASY": model(arrivals, size, backfill=True), "Strict order": model(arrivals, size, backfill=False)}
    # Strict order is so far off that beside it the others would look alike.
    return rows, ({name: row for name, row in rows.items() if name != "Strict order"}, (SLOWDOWN, WIDE, LONGEST))


def stated_size(file):
    header = file.read_text("utf-8", "replace")
    found = (re.search(rf";\s*{key}:\s*([1-9]\d*)", header) for key in ("MaxProcs", "MaxNodes"))
    if not (stated := next(filter(None, found), None)):
        raise ValueError(f"{file} is not philly.csv, nor an SWF log with a line such as `; MaxProcs: 100`")
    return int(stated[1])


def read(file, first, size):
    arrivals, notes = read_trace(file, {"cpu"})
    arrivals = sorted(arrivals, key=lambda each: each.at)[:first]
    # Every contender gets the same work, so a job that outran its limit in the log ends at it.
    kept = [replace(each, runs=min(each.runs, each.limit or each.runs)) for each in arrivals if each.job.pods <= size]
    if len(kept) < len(arrivals):
        notes.append(f"Skipped {len(arrivals) - len(kept)} jobs that are wider than the machine.")
    if unlimited := sum(each.limit is None for each in kept):
        notes.append(f"{unlimited} jobs have no limit. EASY needs one, and is given their true run time.")
    if not kept:
        raise ValueError(f"{file} has no job that fits {size} processors")
    print("\n".join([*notes, f"{file.name}: {len(kept):,} jobs on {size} nodes of one CPU"]), flush=True)
    return kept, size


def _muster(name, arrivals, size):
    result, seconds = replay(name, [{"name": "default"}], nodes_of(size, {"cpu": 1}), arrivals)
    return _figures(result.jobs, arrivals, size, seconds) | expected_starts(result)


def model(arrivals, size, *, backfill):
    began = time.process_time()
    jobs = [trace_model.Job(each.at, each.job.pods, each.runs, each.limit or each.runs) for each in arrivals]
    starts = trace_model.starts(jobs, size, backfill=backfill)
    results = [
        JobResult("", "", submitted=job.at, started=start, ended=start + job.runs, ran=job.runs)
        for job, start in zip(jobs, starts, strict=True)
    ]
    return _figures(results, arrivals, size, time.process_time() - began)


def _figures(jobs, arrivals, size, seconds):
    if unfinished := sum(job.slowdown is None or job.stopped for job in jobs):
        raise RuntimeError(f"{unfinished} jobs did not run to their end, so the figures would not compare")
    wide = [job.wait for job, each in zip(jobs, arrivals, strict=True) if each.job.pods > size / 2]
    return {
        SLOWDOWN: fmean(job.slowdown for job in jobs),
        "Mean wait (s)": fmean(job.wait for job in jobs),
        WIDE: fmean(wide) if wide else "-",
        LONGEST: max(job.wait for job in jobs),
        "CPU (s)": seconds,
    }
