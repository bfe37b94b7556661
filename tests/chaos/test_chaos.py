"""Seeded random work on the real control plane, under faults. `Checker` judges it from the API's history of pods."""

import asyncio
import itertools
import json
import os
import random
import signal
from collections import Counter

import msgspec
import pytest

from muster.kube.client import ApiError, path
from muster.sandbox.cluster import sandbox
from muster.sandbox.kubelet import Pod
from tests.cluster.balancer import balanced
from tests.cluster.checker import Checker, gang_of
from tests.cluster.conftest import VERSION
from tests.cluster.lab import Lab
from tests.cluster.objects import driver, executor, gang, job, pod, queue

SEEDS = os.environ.get("CHAOS_SEEDS", "1,2,3").split(",")
FAULTS = int(os.environ.get("CHAOS_FAULTS", "24"))
MAX_CPU = {"root.a": 12, "root.a.x": 8, "root.b": 10}
SHORT = {"muster.sh/timeout": "45s"}


class Work:
    """Keeps a backlog of every kind of job."""

    def __init__(self, lab, rng):
        self.lab, self.rng, self.submitted, self.drivers = lab, rng, 0, {}

    async def run(self):
        while True:
            await self.make_executors()
            if len(self.lab.gated()) < 25:
                await self.submit(f"w{self.submitted}x")
            await asyncio.sleep(self.rng.uniform(0, 0.6))

    async def submit(self, name):
        rng, self.submitted = self.rng, self.submitted + 1
        size, cpu = rng.randint(2, 4), rng.randint(1, 2)
        common = {"queue": rng.choice(["x", "y", "b"]), "seconds": rng.randint(2, 6)}
        match rng.choice(["lone", "gang", "gang", "job", "spark"]):
            case "lone":
                await self.create(pod(name, cpu, **common))
            case "gang":
                await self.create(*gang(name, size, cpu, notes=SHORT, **common))
            case "job":
                await self.create(job(name, size, cpu, as_gang=True, notes=SHORT, **common))
            case "spark":
                size = min(size, 3)  # With its driver it must fit the smallest max.
                self.drivers[name] = size, cpu, common["queue"]
                await self.create(driver(name, (size, cpu), notes=SHORT, **common | {"seconds": 8}))

    async def make_executors(self):
        for name in [name for name in self.drivers if self.lab.running(f"{name}-driver")]:
            size, cpu, leaf = self.drivers.pop(name)
            await self.create(*(executor(name, number, cpu, queue=leaf, seconds=3) for number in range(size)))

    async def create(self, *bodies):
        """Tries again as a controller would, and is not cut off in the middle of a gang."""

        async def is_created(body):
            try:
                return await self.lab.create(body)
            except ApiError as error:
                assert error.status in (403, 409, 500) and "denied the request" not in error.message, error.message
                return error.status == 409

        async def create_all():
            for body in bodies:
                await self.lab.until(lambda body=body: is_created(body), 120)

        await asyncio.shield(create_all())


class Faults:
    def __init__(self, lab, rng, balancer, reconcilers):
        self.lab, self.rng, self.balancer, self.reconcilers = lab, rng, balancer, reconcilers
        self.added = itertools.count()

    async def leader(self):
        async def find():
            return [each for each in self.reconcilers if await each.metric("muster_leader")]

        return (await self.lab.until(find, 90))[0]

    async def restart(self, process, down_for):
        process.kill()
        await asyncio.sleep(self.rng.uniform(0, down_for))
        process.start()

    async def freeze(self, process, seconds):
        process.send(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        process.send(signal.SIGCONT)

    async def kill_leader(self):
        await self.restart((await self.leader()).process, self.rng.choice([0, 25]))

    async def stop_leader(self):
        process = (await self.leader()).process
        await process.stop()
        process.start()

    async def freeze_leader(self):
        await self.freeze((await self.leader()).process, self.rng.choice([4, 20]))

    async def kill_webhook(self):
        replica = self.rng.choice(self.balancer.replicas)
        await self.restart(replica.process, 2)
        await replica.ready()

    async def freeze_webhook(self):
        await self.freeze(self.rng.choice(self.balancer.replicas).process, 5)

    async def restart_api_server(self):
        await self.restart(self.lab.box.plane.processes["kube-apiserver"], 2)
        await self.lab.box.plane.api_server_is_ready()

    async def restart_scheduler(self):
        await self.restart(self.lab.box.plane.processes["kube-scheduler"], 3)

    async def remove_node(self):
        await self.lab.kubelets.remove_node(self.rng.choice(list(self.lab.kubelets.nodes)))
        await self.lab.kubelets.add_node(f"new{next(self.added)}", {"cpu": 4})

    def in_random_order(self):
        kinds = [self.kill_leader, self.stop_leader, self.freeze_leader, self.kill_webhook, self.freeze_webhook]
        kinds += [self.restart_api_server, self.restart_scheduler, self.remove_node]
        while True:
            yield from self.rng.sample(kinds, len(kinds))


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
            while (event := json.loads(await stream.content.readline()))["object"]["metadata"]["name"] != "last":
                events.append(event)
    return sorted(events, key=lambda event: int(event["object"]["metadata"]["resourceVersion"]))


def judge(events):
    checker = Checker()
    checker.max_cpu = MAX_CPU
    for event in events:
        if event["object"]["kind"] == "Pod":
            checker(msgspec.convert(event["object"], Pod), event["type"] == "DELETED")
        elif event["type"] == "DELETED":
            checker.lost_nodes.add(event["object"]["metadata"]["name"])
    return checker


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_promise_is_broken(seed):
    async with sandbox(VERSION, ["--etcd-compaction-interval=0"]) as box, balanced(box) as balancer:
        lab = Lab(box)
        await lab.open()
        lab.kubelets.listeners.remove(lab.checker)  # A live watch has gaps where the API server restarts.
        lab.expected_errors.append("is forbidden: User")
        reconcilers = [await box.serve("reconciler", "--audit-every=5s") for _ in range(2)]
        await lab.nodes(4, 4, 4, 4, 4)
        await lab.queues(
            queue("a", queue("x", max=MAX_CPU["root.a.x"]), queue("y", guaranteed=4), max=MAX_CPU["root.a"]),
            queue("b", guaranteed=6, max=MAX_CPU["root.b"]),
            properties={"preemption.delay": "5s", "starvation.delay": "20s"},
        )
        since = (await lab.api.get(path("pods")))["metadata"]["resourceVersion"]
        work, faults = Work(lab, random.Random(seed)), Faults(lab, random.Random(seed), balancer, reconcilers)
        survived = Counter()
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(work.run())
            for fault in itertools.islice(faults.in_random_order(), FAULTS):
                await asyncio.sleep(faults.rng.uniform(1, 6))
                await fault()
                survived[fault.__name__] += 1
            working.cancel()

        async def has_drained():
            await work.make_executors()
            jobs = (await lab.api.get(path("jobs", lab.ns)))["items"]
            # Nothing replaces a bare pod, so a gang that lost one in its hand-over can be left short.
            short = [each for each in lab.gated() if "members of the gang" in lab.reason(each.metadata.name)]
            left = [each for each in lab.pods() if not each.has_ended and each not in short]
            return not left and not lab.placeholders() and all("completionTime" in each["status"] for each in jobs)

        await lab.until(has_drained, 420)  # P2 and P5
        await lab.assert_usage_matches_pods()  # P6
        short = {gang_of(each) for each in lab.gated()}
        await lab.close()  # P7, and that no audit found drift.
        events = await history(lab, since)
    checker = judge(events)
    assert not checker.broken and short <= checker.started  # P1 and P3
    assert len(checker.started) > FAULTS / 2 and all(checker.peak_cpu[path] for path in MAX_CPU)
    print(
        f"\nseed {seed}: {survived.total()} faults survived {dict(survived)}; {work.submitted} jobs, "
        f"{len(checker.started)} starts of gangs and {len(events)} events checked"
    )
