"""How long the leader takes to answer beside 10,000 waiting pods, and what a flood of questions does to admission."""

import asyncio
import itertools
import sys
import time
from contextlib import suppress
from statistics import median

from benchmarks.contenders import muster
from benchmarks.rig import NAMESPACE, rig_of, side_by_side
from muster.dialects.questions import Nodes, WhyWaiting
from muster.kube.client import path
from muster.views.questions import NoAnswer, ask
from tests.cluster.objects import LIMIT, pod, queue, queue_file

NODES, CPUS, QUEUES, WAITING, FLOODERS, THEIRS = 100, 8, 2000, 10_000, 16, "backlog"


async def _seconds(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


def _spread(times):
    return {"Median, s": median(times), "Longest, s": max(times), "Count": len(times)}


async def _command(rig, *words):
    command = sys.executable, "-m", "muster", *words, "-n", THEIRS, f"--kubeconfig={rig.box.plane.kubeconfig}"
    child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    output = (await child.communicate())[0].decode()
    assert child.returncode == 0 and "last recorded" not in output, output


async def _small_pods(rig, prefix):
    times = []
    for number in range(40):
        small = pod(f"{prefix}-{number}", "10m", queue="open", nodeSelector={"pool": "small"})
        times.append(await rig.time_to_bind([small]))
        await asyncio.sleep(0.2)
    return times


async def _flood(rig, answered):
    """Asks about the last pod in line, which is the costliest question, as fast as the answers come."""
    while True:
        with suppress(NoAnswer):
            answered.append(await _seconds(ask(rig.api, WhyWaiting(name=f"w-{WAITING - 1}", kinds=("pod",)), THEIRS)))


async def run(_):
    async with rig_of(muster, NODES, CPUS) as rig:
        box, api, leaves = rig.box, rig.api, [f"team-{number}" for number in range(QUEUES)]
        await box.kubelets.add_node("small", {"cpu": 64}, {"pool": "small"})
        await box.add_namespace(THEIRS)
        await box.set_queues(queue_file(queue("open"), *(queue(name, max=64) for name in leaves)))
        names = [*(f"r-{number}" for number in range(NODES * CPUS)), *(f"w-{number}" for number in range(WAITING))]
        bodies = (
            pod(name, queue=leaf, notes={LIMIT: f"{60 + number % 600}m"}, nodeSelector={"pool": "bench"})
            for number, (name, leaf) in enumerate(zip(names, itertools.cycle(leaves)))
        )
        await side_by_side(lambda body: api.create(path("pods", THEIRS), body), bodies)
        await rig.until_idle()
        asked = [f"w-{number}" for number in range(99, WAITING, 500)] + [f"w-{WAITING - 1}"]
        questions = [WhyWaiting(name=name, kinds=("pod",)) for name in asked]
        rows = {
            "The leader explains a pod": _spread([await _seconds(ask(api, each, THEIRS)) for each in questions]),
            "`muster explain`": _spread([await _seconds(_command(rig, "explain", name)) for name in asked]),
            "`muster nodes`": _spread([await _seconds(_command(rig, "nodes")) for _ in range(5)]),
            "A small pod starts": _spread(await _small_pods(rig, "idle")),
        }
        answered = []
        flood = [asyncio.create_task(_flood(rig, answered)) for _ in range(FLOODERS)]
        rows[f"The same, while {FLOODERS} callers ask without pause"] = _spread(await _small_pods(rig, "busy"))
        others = [await _seconds(ask(api, Nodes(), NAMESPACE)) for _ in range(10)]
        for each in flood:
            each.cancel()
        return rows | {"Their answers": _spread(answered), "Another namespace's answers": _spread(others)}
