"""Large gangs among small jobs, on a cluster that is too small for them all. A gang works only once it is whole."""

import asyncio
import contextlib
import random
import time
from statistics import fmean

from benchmarks.contenders import muster
from benchmarks.rig import NAMESPACE, rig_of
from muster.sandbox.processes import until
from tests.cluster.objects import queue, queue_file

NODES, CPUS, ARRIVALS, PATIENCE = 8, 8, 60, 300
PARTLY_AFTER = 2  # Seconds between a gang's first and last bind.


def _jobs():
    """The name, arrival, pods, CPUs of each and seconds of work. A 5-CPU pod needs most of a node."""
    rng = random.Random(1)
    gangs = [(f"gang{n}", rng.uniform(0, ARRIVALS), *rng.choice([(6, 5), (12, 3), (16, 2)]), 8) for n in range(12)]
    small = [(f"small{n}", rng.uniform(0, ARRIVALS), 1, rng.choice([1, 2]), rng.uniform(3, 9)) for n in range(150)]
    return {name: rest for name, *rest in gangs + small}


async def _measure(contender):
    jobs, finished = _jobs(), {}

    def binds(name):
        return [rig.bound_at.get(f"{name}-{index}", float("inf")) for index in range(jobs[name][1])]

    async def work(pod):
        if pod.metadata.namespace != NAMESPACE:
            await asyncio.Event().wait()
        name = pod.metadata.name.rpartition("-")[0]
        await until(lambda: max(binds(name)) < float("inf"), float("inf"), 0.1)
        await asyncio.sleep(jobs[name][3])
        finished[name] = time.perf_counter()
        return 0

    async def submit(name, arrival, size, cpu, _):
        await asyncio.sleep(arrival)
        for pod in rig.gang(name, size, cpu):
            await rig.create(pod)
            await asyncio.sleep(0.05)  # The Job controller's default pace.

    async with rig_of(contender, NODES, CPUS) as rig:
        rig.box.kubelets.runtime, started = work, time.perf_counter()
        await asyncio.gather(*(submit(name, *job) for name, job in jobs.items()))
        with contextlib.suppress(TimeoutError):
            await until(lambda: len(finished) == len(jobs), PATIENCE - ARRIVALS, 0.2)
        end = time.perf_counter()
    gangs = [name for name in jobs if name.startswith("gang")]
    waits = {name: min(max(binds(name)), end) - rig.created_at[f"{name}-0"] for name in jobs}
    useful = sum(size * cpu * seconds for _, size, cpu, seconds in map(jobs.get, finished))
    return {
        "Jobs finished": f"{len(finished)} of {len(jobs)}",
        "Seconds": end - started,
        "Useful CPU, %": 100 * useful / (NODES * CPUS * (end - started)),
        "Mean wait of gangs, s": fmean(map(waits.get, gangs)),
        "Mean wait of small jobs, s": fmean(wait for name, wait in waits.items() if name not in gangs),
        "Gangs partly started": sum(min(max(binds(name)), end) - min(binds(name)) > PARTLY_AFTER for name in gangs),
    }


async def _reserving_at_once(rig):
    await muster(rig)
    await rig.box.set_queues(queue_file(queue("open"), properties={"starvation.delay": "1s"}))


async def run(options):
    extra = {"muster, placeholders, delay 1 s": _reserving_at_once}
    contenders = options.contenders | {name: start for name, start in extra.items() if options.only in name}
    return {name: await _measure(contender) for name, contender in contenders.items()}
