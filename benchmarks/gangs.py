"""How fast gangs of 8 are bound, and what that costs. Contenders take turns, each on a fresh control plane."""

import asyncio
import sys
from statistics import median

from benchmarks.contenders import PLAIN
from benchmarks.rig import cpu_seconds, megabytes, rig_of

GANGS, SIZE, CPUS, TRIES = 200, 8, 16, 9
RATE, LATENCY, CPU = "Pods a second", "One gang, ms", "Own CPU, s"
CHARTED = (RATE, LATENCY, CPU)


async def latency(rig, prefix, cpu=1):
    """In milliseconds."""
    times = []
    for number in range(TRIES):
        times.append(await rig.time_to_bind(rig.gang(f"{prefix}{number}", SIZE, cpu)))
        await asyncio.sleep(1.5)  # So that each finds the cluster idle.
    return 1000 * median(times)


async def _measure(contender, count, cpu):
    async with rig_of(contender, max(200, (count + TRIES) * SIZE * cpu // CPUS), CPUS, pods_run=False) as rig:
        one, server = await latency(rig, "one", cpu), rig.box.plane.processes["kube-apiserver"]
        pods = [pod for number in range(count) for pod in rig.gang(f"g{number}", SIZE, cpu)]
        calls, own, servers = await rig.api_calls(), rig.cpu_seconds(), cpu_seconds(server)
        seconds = await rig.time_to_bind(pods)
        await rig.until_idle()
        return {
            RATE: len(pods) / seconds,
            LATENCY: one,
            CPU: rig.cpu_seconds() - own,
            "API server CPU, s": cpu_seconds(server) - servers,
            "API calls a pod": (await rig.api_calls() - calls) / len(pods),
            "Memory, MB": sum(megabytes(process.pid) for process in rig.processes),
        }


async def run(options, count=GANGS, cpu=1):
    rounds = {name: [] for name in options.contenders}
    for _ in range(options.rounds):
        for name, contender in options.contenders.items():
            rounds[name].append(await _measure(contender, count, cpu))
            print(name, {key: round(value, 1) for key, value in rounds[name][-1].items()}, file=sys.stderr)
    rows = {name: {key: median(each[key] for each in found) for key in found[0]} for name, found in rounds.items()}
    for row in rows.values() if PLAIN in rows else ():
        row |= {"Rate ratio": row[RATE] / rows[PLAIN][RATE], "Latency ratio": row[LATENCY] / rows[PLAIN][LATENCY]}
    return rows
