"""What waiting work costs the reconciler: a pod's memory, and a namespace and a queue for each job. No I/O."""

import asyncio
import json
import os
import time
import uuid
from dataclasses import replace
from statistics import median

from benchmarks.in_memory import MemoryApi, a_process_each, namespace, standby
from benchmarks.rig import megabytes
from benchmarks.samples import waiting_pod
from muster import names
from muster.core.values.actions import HandOver, Result
from muster.core.values.dates import rfc3339
from muster.core.values.model import Outcome
from muster.server import tune_collector
from tests.cluster.objects import queue, queue_file
from tests.unit.builders import node

_NODES, _CPUS = 25, 8
_BY_NAMESPACE = {
    "name": "default",
    "queues": [queue("root", submitacl="*")],
    "placementrules": [{"name": "tag", "value": "namespace", "create": True}],
}
_RULE = json.dumps({"partitions": [_BY_NAMESPACE]})
# Each has a queue file, and the annotations of every namespace.
LAYOUTS = {
    "no queue file": (None, {}),
    "a rule": (_RULE, {}),
    "namespaces' quotas": (_RULE, {"yunikorn.apache.org/namespace.quota": '{"cpu": "64"}'}),
}


async def memory_of_a_pod(count):
    """As in the suite `scale`: unrelated pods join a full queue, and their reasons are written."""
    tune_collector()
    api, reasons, created = MemoryApi(queue_file(queue("full", max=1))), 0, time.time()

    def pod(name):
        body = waiting_pod(name, "ns", "root.full", {names.SUBMITTED: f"{created:.6f}"})
        body["metadata"] |= {"uid": str(uuid.uuid5(uuid.NAMESPACE_OID, name)), "creationTimestamp": rfc3339(created)}
        return body

    def show_the_reason(url, patch):
        nonlocal reasons
        if url.endswith("/status") and "conditions" in patch["status"]:
            body = pod(url.split("/")[-2])
            body["metadata"]["annotations"] |= patch["metadata"]["annotations"]
            api.announce("pods", body | {"status": body["status"] | patch["status"]})
            reasons += 1

    api.add("namespaces", [namespace("ns")])
    api.on_other_write = show_the_reason
    async with standby(api) as (facts, lead):
        facts.core.observe(node("only", _CPUS))
        lead()
        await api.until_idle()
        before = megabytes(os.getpid())
        for number in range(count + 1):
            api.announce("pods", pod(f"b{number}-0"))
            if number % 32 == 0:
                await asyncio.sleep(0.01)
        await api.until_idle()
        assert reasons >= count
        return {"Memory of a waiting pod, KB": 1000 * (megabytes(os.getpid()) - before) / count}


async def a_queue_for_each_job(layout, count):
    """Each job is a pod in a namespace of its own. The jobs arrive at a leader, and 200 of them fill the nodes."""
    tune_collector()
    text, notes = LAYOUTS[layout]
    api = MemoryApi(text)
    async with standby(api) as (facts, _):
        core, now, running = facts.core, time.time(), []

        def decide():
            started = time.process_time()
            for action in core.decide(now).actions:
                if isinstance(action, HandOver):
                    for pod in action.pods:
                        running.append(replace(pod, gated=False, node=action.node))
                        core.observe(running[-1])
                    core.report(Result(action), now)
            return time.process_time() - started

        for number in range(_NODES):
            core.observe(node(f"n{number}", _CPUS))
        core.recover({}, (), now)
        started = time.process_time()
        for number in range(count):
            api.announce("namespaces", namespace(f"ns{number}", notes))
            await asyncio.sleep(0)
            api.announce("pods", waiting_pod(f"job{number}", f"ns{number}", f"root.ns{number}"))
            await asyncio.sleep(0)
            decide()
        taking_in, times = time.process_time() - started, [decide()]
        assert len(running) == _NODES * _CPUS and len(core.contents().pods) == count
        end = now + 700  # `starvation.delay` has ended for all by then.
        for moment in (now + 100, end):
            now = moment
            times.append(decide())
        events = []
        for _ in range(21):
            now += 0.001
            core.observe(replace(running.pop(0), outcome=Outcome.SUCCEEDED))
            events.append(decide() + decide())
        assert len(running) == _NODES * _CPUS
    return {
        f"A queue for each job, by {layout}: taking them in, s": taking_in,
        f"A queue for each job, by {layout}: the worst decision, s": max(times + events),
        f"A queue for each job, by {layout}: one later event, ms": 1000 * median(events),
    }


def _measure(work, *arguments):
    return asyncio.run(work(*arguments))


async def run(_):
    with a_process_each() as pool:
        memory = pool.submit(_measure, memory_of_a_pod, 10_000).result()
        rows = {name: {"10,000 pods": figure} for name, figure in memory.items()}
        for layout in LAYOUTS:
            few, many = (pool.submit(_measure, a_queue_for_each_job, layout, count).result() for count in (500, 5000))
            for name in few:
                rows[name] = {"500 jobs": few[name], "5,000 jobs": many[name], "Ratio": many[name] / few[name]}
    return rows
