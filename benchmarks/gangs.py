"""How fast gangs of 8 are bound, and what that costs. Contenders take turns, each on a fresh control plane."""

import asyncio
import sys
from functools import partial
from statistics import median

from benchmarks.chart import rounded
from benchmarks.rig import cpu_seconds, megabytes, rig_of

GANGS, SIZE, CPUS, TRIES = 200, 8, 16, 3
RATE, LATENCY, CPU = "Pods a second", "One gang, ms", "Own CPU, s"
CHARTED = (RATE, LATENCY, CPU)


async def as_pods(rig, names, cpu):
    """Submits gangs of plain pods, and returns the seconds until all are bound."""
    return await rig.time_to_bind([pod for name in names for pod in rig.gang(name, SIZE, cpu)])


async def as_jobs(rig, names, cpu):
    """Submits a Job for each gang, and returns the seconds until all their pods are bound."""
    return await rig.time_to_bind_jobs([rig.job(name, SIZE, cpu) for name in names])


async def latency(rig, prefix, cpu=1, submit=as_pods, tries=TRIES):
    """In milliseconds."""
    times = []
    for number in range(tries):
        times.append(await submit(rig, [f"{prefix}{number}"], cpu))
        await asyncio.sleep(0.5)  # So that each finds the cluster idle.
    return 1000 * median(times)


async def _measure(contender, count, cpu, submit):
    async with rig_of(contender, max(200, (count + TRIES) * SIZE * cpu // CPUS), CPUS) as rig:
        one, server = await latency(rig, "one", cpu, submit), rig.box.plane.processes["kube-apiserver"]
        calls, own, servers = await rig.api_calls(), rig.cpu_seconds(), cpu_seconds(server)
        seconds = await submit(rig, [f"g{number}" for number in range(count)], cpu)
        await rig.until_idle()
        return {
            RATE: count * SIZE / seconds,
            LATENCY: one,
            CPU: rig.cpu_seconds() - own,
            "API server CPU, s": cpu_seconds(server) - servers,
            "API calls a pod": (await rig.api_calls() - calls) / (count * SIZE),
            "Memory, MB": sum(megabytes(process.pid) for process in rig.processes),
        }


async def in_rounds(rounds, measures):
    """Returns each measure's figures, round by round. Every other round runs them in reverse, to cancel any drift."""
    found = {name: [] for name in measures}
    for number in range(rounds):
        for name in reversed(measures) if number % 2 else measures:
            found[name].append(await measures[name]())
            print(name, {key: round(value, 1) for key, value in found[name][-1].items()}, file=sys.stderr)
    return found


def table(found, heading):
    """Returns the medians, the range of one figure, and that figure's ratio to the last row's, round by round."""
    rows, last = {}, next(reversed(found), None)
    for name, rounds in found.items():
        values = [each[heading] for each in rounds]
        ratios = [value / each[heading] for value, each in zip(values, found[last], strict=True)]
        rows[name] = {heading: median(values), "Range": _range(values)}
        rows[name][f"Against {last}"] = "" if name == last else f"{median(ratios):.2f} ({_range(ratios)})"
        rows[name] |= {key: median(each[key] for each in rounds) for key in rounds[0]}
    return rows


def _range(values):
    return f"{rounded(min(values))} to {rounded(max(values))}"


async def compare(contenders, rounds, count=GANGS, cpu=1, submit=as_pods):
    measures = {name: partial(_measure, contender, count, cpu, submit) for name, contender in contenders.items()}
    return table(await in_rounds(rounds, measures), RATE)


async def run(options):
    return await compare(options.contenders, options.rounds)


async def run_jobs(options):
    return await compare(options.contenders, options.rounds, submit=as_jobs)


async def run_whole_nodes(options):
    """Each member fills a node, so that no two can share a placeholder."""
    return await compare(options.contenders, options.rounds, count=50, cpu=CPUS)


async def run_rate_limited(options):
    """The same at kube-scheduler's default rate limit, of which each placeholder takes a share."""

    async def limited(contender, rig):
        await rig.limit_the_scheduler()
        await contender(rig)

    contenders = {name: partial(limited, contender) for name, contender in options.contenders.items()}
    return await compare(contenders, options.rounds, count=50, cpu=CPUS)
