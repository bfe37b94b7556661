"""Seeded random work on the real control plane, under faults. `Checker` judges it from the API's history of pods."""

import asyncio
import itertools
import json
import os
import random
from collections import Counter
from datetime import datetime

import msgspec
import pytest

from muster.kube.client import path
from muster.kube.watch import _lines
from muster.sandbox.cluster import sandbox
from muster.sandbox.kubelet import Pod
from tests.chaos.faults import Faults, WriteFaults, in_random_order
from tests.chaos.tenants import Hostile, Work, bystander
from tests.cluster.balancer import balanced
from tests.cluster.checker import Checker, gang_of
from tests.cluster.conftest import VERSION
from tests.cluster.lab import Lab
from tests.cluster.objects import pod, pods, queue, thing
from tests.cluster.relay import relayed

SEEDS = os.environ.get("CHAOS_SEEDS", "1,2,3").split(",")
FAULTS = int(os.environ.get("CHAOS_FAULTS", "24"))
MAX_CPU = {"root.a": 12, "root.a.x": 8, "root.b": 10, "root.hostile": 2}
LONGEST_SILENCE = 150


async def history(lab, since):
    """Every change to every pod and node, in order. Without its cache the API server serves all that etcd has."""
    server = lab.box.plane.processes["kube-apiserver"]
    server.kill()
    server.command.append("--watch-cache=false")
    server.start()
    await lab.box.plane.api_server_is_ready()
    await lab.kubelets.add_node("last", {})
    await lab.create(pod("last"), ns=lab.outside)
    events = []
    for resource in ("pods", "nodes"):
        params = {"watch": "true", "resourceVersion": since}
        async with lab.api.open("GET", path(resource), params=params, timeout=120) as stream:
            async for line in _lines(stream):
                if (event := json.loads(line))["object"]["metadata"]["name"] == "last":
                    break
                events.append(event)
    return sorted(events, key=lambda event: int(event["object"]["metadata"]["resourceVersion"]))


def judge(events, unnominated):
    checker = Checker()
    checker.max_cpu, checker.unnominated = MAX_CPU, unnominated
    for event in events:
        if event["object"]["kind"] == "Pod":
            checker(msgspec.convert(event["object"], Pod), event["type"] == "DELETED")
        elif event["type"] == "DELETED" or "unreachable" in str(event["object"]["spec"]):
            checker.lost_nodes.add(event["object"]["metadata"]["name"])
    return checker


def silent_waits(events):
    """P9: pods that waited long for a node, and never said why."""
    pods = [msgspec.convert(event["object"], Pod) for event in events if event["object"]["kind"] == "Pod"]
    told = {each.metadata.uid for each in pods if "muster.sh/cause" in each.metadata.annotations}
    bound = (each for each in pods if each.spec.node_name and each.metadata.uid not in told and gang_of(each)[1])
    return {
        each.metadata.name
        for each in bound
        if datetime.fromisoformat(each.status.condition("PodScheduled").last_transition_time).timestamp()
        > each.metadata.created + LONGEST_SILENCE
    }


async def prepare(lab):
    """Returns the hostile tenant's namespace."""
    await lab.open()
    lab.kubelets.listeners.remove(lab.checker)  # A live watch has gaps where the API server restarts.
    lab.expected_errors += ["is forbidden: User", "is set aside", "placeholders are being refused"]
    await lab.install_peers()
    await lab.nodes(4, 4, 4, 4, 4)
    await lab.kubelets.add_node("steady", {"cpu": 2})
    await lab.queues(
        queue("a", queue("x", max=MAX_CPU["root.a.x"]), queue("y", guaranteed=4), max=MAX_CPU["root.a"]),
        queue("b", guaranteed=6, max=MAX_CPU["root.b"]),
        queue("hostile", max={"vcore": MAX_CPU["root.hostile"], "pods": 20_000}),
        queue("guaranteed", guaranteed=1),
        queue("protected"),
        properties={"preemption.delay": "5s", "starvation.delay": "20s"},
    )
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"muster.sh/queue": "protected"}}}
    await lab.create(thing("policy/v1", "PodDisruptionBudget", "protected", spec=budget))
    for leaf in ("guaranteed", "protected"):
        await lab.create(*pods(f"steady-{leaf}", 1, queue=leaf, nodeSelector={"kubernetes.io/hostname": "steady"}))
    await lab.until_running("steady", 2, timeout=60)
    theirs = await lab.namespace()
    await lab.grant("eve", {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, theirs)
    return theirs


async def strike(lab, faults, writes, hostile):
    """Returns the faults by kind. One for writes counts only if a write ran into it."""
    survived = Counter()

    async def spoil_writes():
        for fault in in_random_order(writes.rng, [writes.refuse_writes, writes.slow_writes, writes.lose_answers]):
            survived[fault.__name__] += bool(await fault())

    async def attack():
        while True:
            await hostile.act()
            survived["hostile_act"] += 1
            await asyncio.sleep(hostile.rng.uniform(1, 4))

    async with asyncio.TaskGroup() as tasks:
        beside = [tasks.create_task(each) for each in (spoil_writes(), attack(), bystander(lab))]
        for fault in itertools.islice(faults.heavy(), FAULTS):
            await asyncio.sleep(faults.rng.uniform(3, 12))
            await fault()
            survived[fault.__name__] += 1
        for task in beside:
            task.cancel()
    faults.relay.rules.clear()
    return survived


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_promise_is_broken(seed):
    flags = ["--etcd-compaction-interval=0"]
    async with sandbox(VERSION, flags) as box, balanced(box) as balancer, relayed(box) as relay:
        lab, reconcilers = Lab(box), [await box.serve("reconciler", "--audit-every=5s") for _ in range(2)]
        for each in reconcilers:
            relay.reroute(each.process)
        since = (await lab.api.get(path("pods")))["metadata"]["resourceVersion"]
        hostile = Hostile(lab, random.Random(seed), await prepare(lab))
        work, writes = Work(lab, random.Random(seed)), WriteFaults(random.Random(seed), relay)
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(work.run())
            survived = await strike(
                lab, Faults(lab, random.Random(seed), balancer, reconcilers, relay), writes, hostile
            )
            working.cancel()
        print(f"\nseed {seed}: {survived.total()} faults {dict(survived)}; {work.submitted} jobs")

        def honest(found):
            return [each for each in found if gang_of(each)[0] == lab.ns and "steady" not in each.metadata.name]

        async def jobs():
            return (await lab.api.get(path("jobs", lab.ns)))["items"]

        async def has_drained():
            await work.make_executors()
            # Nothing replaces a bare pod, so a gang that lost one in its hand-over can be left short.
            short = [each for each in lab.gated() if "members of the gang" in lab.reason(each.metadata.name)]
            left = [
                each for each in honest(lab.pods() + lab.placeholders()) if not each.has_ended and each not in short
            ]
            return not left and all("completionTime" in each["status"] for each in await jobs())

        await lab.until(has_drained, 420)  # P2, P5 and P10
        assert len(lab.running("steady")) == 2  # P4
        await lab.until(lambda: all("muster.sh/cause" in each.metadata.annotations for each in lab.gated()), 90)  # P9
        assert not any(each["spec"]["suspend"] or "podFailurePolicy" in each["spec"] for each in await jobs())  # P11
        await lab.assert_usage_matches_pods()  # P6
        short = {gang_of(each) for each in honest(lab.gated())}
        await lab.close()  # P7, and that the state was never rebuilt for an error or for drift.
        events = await history(lab, since)

    checker = judge(events, writes.unnominated)
    assert not checker.broken and short <= checker.started  # P1 and P3
    assert not silent_waits(events)
    assert len(checker.started) > FAULTS / 2 and all(checker.peak_cpu[path] for path in MAX_CPU)
    print(f"seed {seed}: {len(checker.started)} starts of gangs and {len(events)} events checked")
