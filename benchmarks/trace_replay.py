"""One run of the simulator with default settings, for the trace benchmarks."""

import json
import sys
import time

from muster.core.values.constraints import Node
from muster.core.values.resources import FrozenMap
from muster.dialects.queue_file.parse import parse_queue_file
from muster.kube.shapes import amounts
from muster.simulator.chart import clock
from muster.simulator.engine import Simulation
from muster.simulator.job_results import job_summary
from muster.simulator.workload import Workload


def nodes_of(count, resources):
    return [Node(f"node-{number}", amounts({"pods": 110, **resources}), FrozenMap()) for number in range(count)]


def replay(name, leaves, nodes, arrivals, properties=None):
    """Returns the result, and the seconds of CPU that it took."""
    root = {"name": "root", "submitacl": "*", "queues": leaves, "properties": properties or {}}
    tree = parse_queue_file(json.dumps({"partitions": [{"name": "default", "queues": [root]}]})).tree
    began, shown = time.process_time(), time.monotonic()

    def progress(seconds):
        nonlocal shown
        if time.monotonic() - shown >= 15:
            shown = time.monotonic()
            print(f"{name}: {clock(seconds)} of about {clock(arrivals[-1].at)}", file=sys.stderr, flush=True)

    result = Simulation(tree, Workload(nodes, arrivals, None)).run(None, progress)
    return result, time.process_time() - began


def expected_starts(result):
    starts = job_summary(result.jobs, result.seconds)["expectedStarts"]
    if not starts["given"]:
        return {}
    given = [job for job in result.jobs if job.wait and job.expected is not None]
    nearly = sum(job.started <= job.expected + job.wait / 10 for job in given)
    return {
        "Waiting jobs given an expected start": f"{starts['given'] / starts['waited']:.0%}",
        "Started by then": f"{starts['startedByThen'] / starts['given']:.0%}",
        "Or a tenth of their wait later": f"{nearly / len(given):.0%}",
        "Median error (s)": starts["errorSeconds"]["p50"],
        "P90 error (s)": starts["errorSeconds"]["p90"],
    }
