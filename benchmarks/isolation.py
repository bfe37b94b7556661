"""What one tenant's very large gang does to the health check, the Lease and another tenant's small pods."""

import asyncio
import itertools
import json
import sys
import time
from datetime import datetime
from statistics import median

from benchmarks.contenders import muster, set_queues
from benchmarks.rig import rig_of, side_by_side
from muster.kube.client import path
from muster.kube.lease import LEASE
from muster.sandbox.processes import until
from tests.cluster.objects import member, pod, pods, queue

NODES, CPUS, VICTIMS, THEIRS = 300, 16, 3000, "large"
_RENEWED_EVERY = 2
_SPREAD = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "large"}}}]


def _gang(size, cpu, **fields):
    group = {"name": "workers", "minMember": size, "minResource": {"cpu": cpu}, "labels": {"app": "large"}}
    groups = json.dumps([group | {"nodeSelector": {"pool": "bench"}} | fields])
    return member("first", "large", "workers", cpu, groups=groups, queue="owed", nodeSelector={"pool": "bench"})


async def _measure(rig, name, during):
    health, renewals, starts = [], set(), []

    async def probe():
        while True:
            asked = time.perf_counter()
            await rig.box.reconciler.get("/healthz")
            health.append(time.perf_counter() - asked)
            await asyncio.sleep(0.1)

    async def follow_lease():
        while True:
            renewals.add(datetime.fromisoformat((await rig.api.get(LEASE))["spec"]["renewTime"]).timestamp())
            await asyncio.sleep(0.5)

    async def submit():
        for number in itertools.count():
            small = pod(f"{name}-{number}", "10m", queue="open", nodeSelector={"pool": "small"})
            starts.append(await rig.time_to_bind([small]))
            await asyncio.sleep(0.5)

    began = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        meters = [tasks.create_task(each()) for each in (probe, follow_lease, submit)]
        await during()
        for each in meters:
            each.cancel()
    figures = {
        "Lasted, s": time.perf_counter() - began,
        "Small pods": len(starts),
        "Their median, s": median(starts),
        "Their longest, s": max(starts),
        "Longest health check, s": max(health),
        "Lease late by, s": max(b - a for a, b in itertools.pairwise(sorted(renewals))) - _RENEWED_EVERY,
    }
    print(name, {key: round(value, 2) for key, value in figures.items()}, file=sys.stderr)
    return figures


async def _two_tenants(rig):
    await muster(rig)
    await rig.box.kubelets.add_node("small", {"cpu": 64, "pods": 5000}, {"pool": "small"})
    await rig.box.add_namespace(THEIRS)
    leaves = queue("open"), queue("low"), queue("owed", guaranteed=NODES * CPUS)
    await set_queues(rig, *leaves, properties={"preemption.delay": "1s"})


async def _beside_the_largest_that_fits():
    """It ends once the gang is planned and 1,000 of its placeholders exist, since the rest are more of the same."""
    async with rig_of(_two_tenants, NODES, CPUS) as rig:

        async def submit():
            await rig.api.create(path("pods", THEIRS), _gang(19_500, "240m", topologySpreadConstraints=_SPREAD))
            await until(lambda: len(rig.box.pods("muster-placeholders")) >= 1000, 900, 0.5)

        return {"19,500 spread members that fit": await _measure(rig, "d", submit)}


async def run(_):
    async with rig_of(_two_tenants, NODES, CPUS) as rig:
        box, api, rows = rig.box, rig.api, {}

        async def submit(body, is_done):
            await api.create(path("pods", THEIRS), body)
            await until(is_done, 900, 0.5)
            await asyncio.sleep(5)

        async def clear():
            await api.delete(path("pods", THEIRS), gracePeriodSeconds=0)
            await until(lambda: not box.pods("muster-placeholders"), 900, 0.5)
            await rig.until_idle()

        def first():
            return next(iter(box.pods(THEIRS, "first")), None)

        def has_started():
            return first() and first().spec.node_name

        def is_told():
            return first() and "muster.sh/cause" in first().metadata.annotations

        rows["Idle"] = await _measure(rig, "idle", lambda: asyncio.sleep(10))
        too_large = _gang(19_999, "240m", topologySpreadConstraints=_SPREAD, tolerations=[{"key": "a"}] * 40)
        rows["19,999 spread members that do not fit"] = await _measure(rig, "a", lambda: submit(too_large, is_told))
        await clear()
        spread = _gang(4000, 1, topologySpreadConstraints=_SPREAD)
        rows["4,000 spread members"] = await _measure(rig, "b", lambda: submit(spread, has_started))
        await clear()
        low = pods(
            "low", VICTIMS, "1600m", queue="low", nodeSelector={"pool": "bench"}, terminationGracePeriodSeconds=0
        )
        await side_by_side(lambda body: api.create(path("pods", THEIRS), body), low)
        await until(lambda: sum(bool(each.spec.node_name) for each in box.pods(THEIRS)) == VICTIMS, 900, 0.5)
        await rig.until_idle()
        rows["3,000 members that preempt 3,000 pods"] = await _measure(
            rig, "c", lambda: submit(_gang(VICTIMS, "1600m"), has_started)
        )
    return rows | await _beside_the_largest_that_fits()
