"""Microsoft's Philly trace: a queue and a guarantee for each virtual cluster, on nodes of 8 GPUs."""

import csv
import math
from collections import Counter
from datetime import datetime

from benchmarks.trace_replay import expected_starts, nodes_of, replay
from muster.simulator.jobs import JobSpec, arrivals_of

GPU, PER_NODE = "nvidia.com/gpu", 8
_HEADER = {"timestamp", "duration", "num_gpus", "cluster"}
_CHARTED = ("Bounded slowdown", "Mean wait (s)", "Use (%)")


def recognises(file):
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return set(stream.readline(1000).strip().split(",")) >= _HEADER


def run(file, first, size):
    shares = {row["vc"]: int(row["node num"]) for row in _rows(file.with_name("philly_vc.csv"))}
    whole_size = sum(shares.values())
    size = size or whole_size
    gpus = {name: PER_NODE * nodes * size // whole_size for name, nodes in shares.items()}
    rows = sorted(_rows(file), key=lambda row: row["timestamp"])[:first]
    began = datetime.fromisoformat(rows[0]["timestamp"])
    arrivals = [each for number, row in enumerate(rows) for each in arrivals_of(_job(number, row, began))]
    leaves = [{"name": name, "resources": {"guaranteed": {GPU: count}}} for name, count in gpus.items() if count]
    leaves += [{"name": name} for name in sorted({row["cluster"] for row in rows} - {leaf["name"] for leaf in leaves})]
    print(f"{file.name}: {len(rows):,} jobs in {len(leaves)} queues on {size} nodes of {PER_NODE} GPUs", flush=True)
    result, seconds = replay("muster", leaves, nodes_of(size, {GPU: PER_NODE}), arrivals)
    # Use is taken while jobs arrive. After that, a few long jobs keep an empty cluster going for weeks.
    span, summary = arrivals[-1].at or result.seconds, result.summary()

    def figures(path, jobs, preempted, guaranteed):
        waits = {key: "-" if value is None else value for key, value in jobs["waitSeconds"].items()}
        return {
            "Jobs": jobs["submitted"],
            "Never started": jobs["neverStarted"],
            "Guarantee (%)": 100 * guaranteed / (PER_NODE * size),
            "Use (%)": 100 * result.mean_part(path, GPU, 0, span),
            "Bounded slowdown": jobs["boundedSlowdown"] or "-",
            "Mean wait (s)": waits["mean"],
            "P99 wait (s)": waits["p99"],
            "Longest wait (s)": waits["max"],
            "Pods preempted": preempted,
        }

    whole = figures("root", summary["jobs"], len(result.evictions), sum(gpus.values()))
    table = {"muster, all queues": whole | {"CPU (s)": seconds} | expected_starts(result)}
    for queue in summary["queues"]:
        name = queue["path"].removeprefix("root.")
        table[name] = figures(queue["path"], queue["jobs"], queue["preempted"], gpus.get(name, 0))
    return table, (table, _CHARTED)


def compare_half_lives(file, first, size):
    """Queues are equal and have no guarantee, so that the order alone decides."""
    rows = sorted(_rows(file), key=lambda row: row["timestamp"])[:first]
    began = datetime.fromisoformat(rows[0]["timestamp"])
    arrivals = [each for number, row in enumerate(rows) for each in arrivals_of(_job(number, row, began))]
    hours = Counter()
    for row in rows:
        hours[row["cluster"]] += int(row["num_gpus"]) * float(row["duration"]) / 3600
    table = {name: {"GPU-hours": each} for name, each in (("All", hours.total()), *hours.most_common())}
    for heading, properties in (("present usage", {}), ("half-life 7d", {"fairshare.half-life": "7d"})):
        leaves = [{"name": name} for name in sorted(hours)]
        summary = replay(heading, leaves, nodes_of(size, {GPU: PER_NODE}), arrivals, properties)[0].summary()
        for name, jobs in (("All", summary["jobs"]), *((q["path"][5:], q["jobs"]) for q in summary["queues"])):
            table[name] |= {"Jobs": jobs["submitted"], f"Mean wait (s), {heading}": jobs["waitSeconds"]["mean"]}
    return table


def _rows(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def _job(number, row, began):
    """The trace has no users and no limits, so a virtual cluster is one user."""
    gpus = int(row["num_gpus"])
    pods = max(math.ceil(gpus / PER_NODE), 1)
    return JobSpec(
        f"job-{number}",
        {GPU: str(math.ceil(gpus / pods))},
        queue=row["cluster"],
        user=row["cluster"],
        pods=pods,
        at=f"{(datetime.fromisoformat(row['timestamp']) - began).total_seconds()}s",
        runs=f"{row['duration']}s",
    )
