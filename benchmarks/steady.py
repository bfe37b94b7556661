"""A full cluster with a long backlog, whose jobs end all the time. A gang works only once it is whole."""

import asyncio
import random
import sys
import time
from statistics import median, quantiles

from benchmarks.contenders import PLAIN
from benchmarks.rig import NAMESPACE, rig_of, side_by_side
from muster.sandbox.processes import until

NODES, CPUS, SIZE, BACKLOG, SECONDS = 40, 8, 4, 5000, 90
SHORTEST, LONGEST = 10, 30


async def _measure(contender):
    rng, began, whole_at, ends = random.Random(1), asyncio.Event(), {}, {}
    runs = {f"j{number}": rng.uniform(SHORTEST, LONGEST) for number in range(NODES + BACKLOG // SIZE)}

    async def work(pod):
        if pod.metadata.namespace != NAMESPACE:
            await asyncio.Event().wait()
        name = pod.metadata.name.rpartition("-")[0]
        members = [f"{name}-{index}" for index in range(SIZE)]
        await until(lambda: all(each in rig.bound_at for each in members), float("inf"), 0.05)
        whole_at[name] = max(map(rig.bound_at.get, members))
        if began.is_set():
            await asyncio.sleep(whole_at[name] + runs[name] - time.perf_counter())
        else:  # Those that fill the cluster at first are partly done.
            await began.wait()
            await asyncio.sleep(runs[name] - SHORTEST)
        ends[name] = time.perf_counter()
        return 0

    async with rig_of(contender, NODES, CPUS) as rig:
        rig.box.kubelets.runtime = work
        await side_by_side(rig.create, (pod for name in runs for pod in rig.gang(name, SIZE, CPUS // SIZE)))
        await until(lambda: len(whole_at) == NODES, 600)
        await rig.until_idle()
        start, own = time.perf_counter(), rig.cpu_seconds()
        began.set()
        await asyncio.sleep(SECONDS)
        end, own = time.perf_counter(), rig.cpu_seconds() - own
        started, ended = dict(whole_at), dict(ends)
    # The jobs are alike, so the nth to end makes room for the nth to start.
    following = sorted(at for at in started.values() if at > start)
    gaps = [1000 * (later - earlier) for earlier, later in zip(sorted(ended.values()), following, strict=False)]
    busy = sum(ended.get(name, end) - max(at, start) for name, at in started.items())
    return {
        "Jobs started": len(following),
        "End to next start, median ms": median(gaps),
        "90th percentile, ms": quantiles(gaps, n=10)[-1],
        "Useful CPU, %": 100 * busy / (NODES * (end - start)),
        "Own CPU, s": own,
    }


async def run(options):
    rows = {}
    for name, contender in options.contenders.items():
        if name != PLAIN:
            rows[name] = await _measure(contender)
            print(name, {key: round(value, 1) for key, value in rows[name].items()}, file=sys.stderr)
    return rows
