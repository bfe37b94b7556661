"""The simulator's cost when work arrives faster than the cluster can do it, so that the line only grows."""

import random

from benchmarks.trace_replay import nodes_of, replay
from muster.simulator.jobs import JobSpec, arrivals_of

NODES, CPUS, JOBS_A_NODE, LOAD, QUEUES, USERS = 50, 8, 40, 1.3, 4, 20


def _jobs(nodes):
    rng = random.Random(1)
    sizes = [
        (rng.choice([1, 1, 1, 2, 4, 8]), rng.choice([1, 2, 4]), rng.uniform(60, 3600))
        for _ in range(JOBS_A_NODE * nodes)
    ]
    span = sum(pods * cpu * runs for pods, cpu, runs in sizes) / (LOAD * nodes * CPUS)
    for number, (pods, cpu, runs) in enumerate(sizes):
        user, at = rng.randrange(USERS), span * number / len(sizes)
        owner = {"queue": f"q{user % QUEUES}", "user": f"u{user}"}
        yield JobSpec(f"job-{number}", {"cpu": str(cpu)}, pods=pods, at=f"{at:.0f}s", runs=f"{runs:.0f}s", **owner)


async def run(options):
    nodes = options.nodes or NODES
    arrivals = [each for job in _jobs(nodes) for each in arrivals_of(job)]
    leaves = [{"name": f"q{number}"} for number in range(QUEUES)]
    result, seconds = replay("muster", leaves, nodes_of(nodes, {"cpu": CPUS}), arrivals)
    jobs = result.summary()["jobs"]
    figures = {"Jobs": jobs["submitted"], "Finished": jobs["ended"], "Mean wait (s)": jobs["waitSeconds"]["mean"]}
    return {f"{nodes} nodes": figures | {"CPU (s)": seconds, "CPU a job (ms)": 1000 * seconds / len(arrivals)}}
