"""One run of the simulator with default settings, for the trace benchmarks."""

import json
import sys
import time
from functools import partial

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


def replay(name, leaves, nodes, arrivals, properties=None, bookings=(), pauses=()):
    """Returns the result, and the seconds of CPU that it took. Each pause is a start and an end."""

    def tree(**more):
        root = {"name": "root", "submitacl": "*", "queues": leaves, "properties": (properties or {}) | more}
        partition = {"name": "default", "queues": [root], "bookings": bookings}
        return parse_queue_file(json.dumps({"partitions": [partition]})).tree

    began, shown = time.process_time(), time.monotonic()

    def progress(seconds):
        nonlocal shown
        if time.monotonic() - shown >= 15:
            shown = time.monotonic()
            print(f"{name}: {clock(seconds)} of about {clock(arrivals[-1].at)}", file=sys.stderr, flush=True)

    simulation = Simulation(tree(), Workload(nodes, arrivals, None, start=0 if bookings else None))
    for start, end in pauses:
        simulation.at(start, partial(simulation.publish, "tree", tree(paused="true")))
        simulation.at(end, partial(simulation.publish, "tree", tree()))
    return simulation.run(None, progress), time.process_time() - began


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
