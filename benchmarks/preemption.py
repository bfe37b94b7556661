"""How long muster takes to preempt 3,000 pods, against a client that only evicts them, 32 at a time."""

import time
from functools import partial

from benchmarks.contenders import muster, plain, set_queues
from benchmarks.gangs import in_rounds, table
from benchmarks.rig import NAMESPACE, cpu_seconds, rig_of, side_by_side
from muster.kube.client import path
from muster.sandbox.processes import until
from tests.cluster.objects import member, pods, queue, task_groups

NODES, CPUS, VICTIMS, EACH = 300, 16, 3000, "1600m"


async def _with_muster(rig):
    await muster(rig)
    leaves = queue("open"), queue("owed", guaranteed=NODES * CPUS)
    await set_queues(rig, *leaves, properties={"preemption.delay": "1s"})


async def _preempt(rig, _):
    groups = task_groups(workers=(VICTIMS, EACH))
    await rig.create(member("first", "large", "workers", EACH, groups=groups, queue="owed"))


async def _evict(rig, victims):
    async def evict(victim):
        name = victim["metadata"]["name"]
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        await rig.api.once("POST", path("pods", NAMESPACE, name, "eviction"), body)

    await side_by_side(evict, victims)


async def _measure(contender, remove):
    """The clock runs until the last victim is gone. For muster it includes the delay of a second, and the planning."""
    async with rig_of(contender, NODES, CPUS) as rig:
        victims, server = pods("victim", VICTIMS, EACH, queue="open"), rig.box.plane.processes["kube-apiserver"]
        await rig.time_to_bind(victims)
        await rig.until_idle()
        calls, own, servers = await rig.api_calls(), rig.cpu_seconds(), cpu_seconds(server)
        began = time.perf_counter()
        await remove(rig, victims)
        await until(lambda: not rig.box.pods(NAMESPACE, "victim"), 900, 0.1)
        return {
            "Seconds": time.perf_counter() - began,
            "Own CPU, s": rig.cpu_seconds() - own,
            "API server CPU, s": cpu_seconds(server) - servers,
            "API calls a pod": (await rig.api_calls() - calls) / VICTIMS,
        }


async def run(options):
    measures = {
        "muster": partial(_measure, _with_muster, _preempt),
        "evictions alone": partial(_measure, plain, _evict),
    }
    return table(await in_rounds(options.rounds, measures), "Seconds")
