"""The reconciler's reading and the core's decisions at Kubernetes' own limits, and at a tenth of them. No I/O."""

import asyncio
import gc
import itertools
import json
import os
import random
import time
from dataclasses import replace
from functools import partial
from statistics import median

import msgspec

from benchmarks.in_memory import MemoryApi, a_process_each, namespace, standby
from benchmarks.rig import megabytes
from benchmarks.samples import stored_pod, waiting_pod
from muster import names
from muster.core.values.actions import HandOver, Preempt, Reserve, Result, SaveQueue
from muster.core.values.facts import PodGone
from muster.core.values.model import Membership, Outcome, Owner, Placeholder, Pod
from muster.core.values.resources import FrozenMap
from muster.core.values.timing import Run
from muster.dialects import timing
from muster.dialects.workloads.stamp import JobStamp
from muster.server import tune_collector
from tests.cluster.objects import booking, container, queue
from tests.unit.builders import node, shape, sized

PODS_A_NODE, GANG = 30, 6
DAY, STARTED = 86_400, time.time()
FLAVORS = ("new", "old")
FULL = {"nodes": 5000, "orgs": 40, "teams": 50}
TENTH = {"nodes": 500, "orgs": 10, "teams": 20}


def _queue_file(orgs, teams):
    """Each organisation has a budget. A tenth of the nodes are booked in two days, and all in three."""
    budgets = [{"resource": "vcore", "hours": 10**8, "per": "month"}]
    parents = [queue(f"o{org}", *(queue(f"t{team}") for team in range(teams)), budgets=budgets) for org in range(orgs)]
    owed = queue("owed", guaranteed=10**6, properties={"preemption.delay": "1ms"})
    root = queue("root", *parents, owed, submitacl="*", properties={"fairshare.half-life": "7d"})
    partition = {
        "name": "default",
        "queues": [root],
        "flavors": [{"name": name, "nodeSelector": {"kind": name}} for name in FLAVORS],
        "bookings": [
            booking("launch", 2 * DAY, queue="root.o0", nodeSelector={"rack": "0"}),
            booking("firmware", 3 * DAY, every="28d"),
        ],
    }
    return json.dumps({"partitions": [partition]})


def _stamp(job):
    """Of five jobs, one is six lone pods, one is a PyTorchJob, and three are gangs of bare pods."""
    return JobStamp("pytorchjob", f"job-{job}", f"job-{job:032}") if job % 5 == 1 else None


def _operators_objects(jobs, leaves):
    template = {"spec": {"containers": [container(1, memory="4Gi")]}}
    for job in range(jobs):
        if stamp := _stamp(job):
            notes = {names.ASSIGNED_QUEUE: leaves[job % len(leaves)], names.USER: "ann"}
            meta = stored_pod()["metadata"] | {"name": stamp.name, "namespace": "ns", "uid": stamp.uid}
            spec = {"pytorchReplicaSpecs": {"Worker": {"replicas": GANG, "template": template}}}
            yield {"metadata": meta | {"labels": {}, "annotations": notes}, "spec": spec}


def _pods(nodes, leaves):
    """Running pods of 1 CPU, four in five of them in gangs."""
    pod = stored_pod()
    for number in range(nodes * PODS_A_NODE):
        job = number // GANG
        labels = {"app": f"job-{job}", "team": "ml"}
        notes = {
            names.ASSIGNED_QUEUE: leaves[job % len(leaves)],
            names.USER: "ann",
            "muster.sh/groups": '["ml"]',
            "muster.sh/time-limit": "24h",
            names.RUN: timing.run_annotation(f"{number:036}", Run(STARTED - job % 36_000, DAY, DAY)),
        }
        meta = {"name": f"job-{job}-{number}", "namespace": "ns", "uid": f"{number:036}"}
        if stamp := _stamp(job):
            stamp = msgspec.structs.replace(stamp, gang=stamp.gang_name(stamp.name), group="worker")
            labels |= {names.GANG: stamp.gang, names.TASK_GROUP: "worker"}
            labels["training.kubeflow.org/replica-type"] = "worker"
            notes[names.JOB] = stamp.encode()
            owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": stamp.name, "uid": stamp.uid}
            meta["ownerReferences"] = [owner | {"controller": True}]
        elif job % 5:
            labels |= {names.GANG: f"g{job}", names.TASK_GROUP: "members"}
            notes["muster.sh/gang-size"] = str(GANG)
        meta |= {"labels": labels, "annotations": notes}
        yield pod | {"metadata": pod["metadata"] | meta, "spec": pod["spec"] | {"nodeName": f"n{number % nodes}"}}


class _Run:
    def __init__(self, nodes, orgs, teams):
        self.nodes, self.serial, self.rng = nodes, itertools.count(), random.Random(1)
        self.leaves = [f"root.o{org}.t{team}" for org in range(orgs) for team in range(teams)]
        self.api = MemoryApi(_queue_file(orgs, teams))
        self.api.add("namespaces", [namespace("ns")])
        self.api.add("pytorchjobs", _operators_objects(nodes * PODS_A_NODE // GANG, self.leaves))
        self.api.add("pods", _pods(nodes, self.leaves))

    async def first_leader(self):
        """Writes the records that the next leader will find."""
        api, before = self.api, megabytes(os.getpid())
        async with standby(api) as (facts, lead):
            self.core = facts.core
            self.resize_nodes(PODS_A_NODE + 8)
            lead()
            await api.until_idle()
            stored = sum(len(each) for records in api.records.values() for each in records.values()) / 1e6
            memory = megabytes(os.getpid()) - before - stored
            pages = (partial(api.page, "pods", number) for number in range(len(api.pages["pods"])))
            times = [(_seconds(json.loads, page()), _seconds(facts.pods.watch.items_of, page())) for page in pages]
        self.core = None
        return {
            "Decoding the lists with json, s": sum(plain for plain, _ in times),
            "Decoding only the fields that muster reads, s": sum(slim for _, slim in times),
            "Memory a pod, KB": 1000 * memory / (self.nodes * PODS_A_NODE),
        }

    async def next_leader(self):
        """A cold start reads the lists and then takes over. Both end with the write that admits a waiting pod."""
        admitted_at = asyncio.get_running_loop().create_future()

        def note_admission(url, _):
            if "/pods/first" in url and not admitted_at.done():
                admitted_at.set_result(time.process_time())

        self.api.add("pods", [waiting_pod("first", "ns", self.leaves[0], {"muster.sh/time-limit": "1h"})])
        self.api.on_other_write, started = note_admission, time.process_time()
        async with standby(self.api) as (facts, lead):
            self.core = facts.core
            self.resize_nodes(PODS_A_NODE + 8)
            reading = time.process_time() - started
            facts.core.tidy()
            facts.history.tracker.settle(time.time())
            elected = time.process_time()
            lead()
            takeover = await admitted_at - elected
            await self.api.until_idle()
            until_idle = time.process_time() - elected
        self.now = time.time()
        self.core.observe(PodGone("first"))
        assert len(self.core.audit().bound) == self.nodes * PODS_A_NODE and len(self.core.bookings()) == 2
        return {
            "Cold start, s": reading + takeover,
            "A standby's takeover, s": takeover,
            "The same, until it has nothing left to do, s": until_idle,
        }

    def resize_nodes(self, cpus):
        for number in range(self.nodes):
            labels = {"kind": FLAVORS[number % 2], "rack": str(number % 10)}
            self.core.observe(node(f"n{number}", cpus, memory=2**40, pods=110, **labels))

    def decide(self):
        self.now += 0.001
        return self.core.decide(self.now).actions

    def submit(self, leaf, size=1, cpu=1):
        name = f"new{next(self.serial)}"
        member = Membership(Owner(leaf, "ns"), name, *((name, "members", sized(size)) if size > 1 else ()))
        pods = [
            Pod(f"{name}-{n}", "ns", name, shape(cpu), member=member, created=self.now, gated=True) for n in range(size)
        ]
        for pod in pods:
            self.core.observe(pod)
        return pods

    def bind(self, actions):
        bound = []
        for action in (each for each in actions if isinstance(each, HandOver)):
            bound += [replace(pod, gated=False, node=action.node) for pod in action.pods]
            for pod in bound[-len(action.pods) :]:
                self.core.observe(pod)
            self.core.report(Result(action), self.now)
        return bound

    def withdraw(self, pods):
        for pod in pods:
            self.core.observe(PodGone(pod.uid))
        for action in (each for each in self.decide() if isinstance(each, Reserve)):
            self.core.report(Result(action), self.now)

    def event_with_room(self):
        """A pod arrives, is bound, and ends: three events, each with its decision."""

        def life():
            self.submit(self.rng.choice(self.leaves), cpu=self.rng.randint(1, 4))
            (pod,) = self.bind(self.decide())
            self.decide()
            self.core.observe(replace(pod, outcome=Outcome.SUCCEEDED))
            self.decide()

        return 1e6 * median(_seconds(life) for _ in range(500)) / 3

    def plan(self, members):
        pods, started = self.submit(self.leaves[0], members, 4), time.process_time()
        (reserve,) = (action for action in self.decide() if isinstance(action, Reserve))
        seconds = time.process_time() - started
        assert len(reserve.create) == members
        self.withdraw(pods)
        return 1000 * seconds

    def event_when_full(self):
        """Every node is full and every queue has starving work, which all wants the room of a pod that ends."""
        waiting = [pod for leaf in self.leaves for _ in range(2) for pod in self.submit(leaf)]
        self.decide()
        self.now += 601
        assert any(isinstance(each, SaveQueue) and each.record.reservations for each in self.decide())
        lone = [pod for pod in self.core.contents().pods if pod.node and not pod.member.gang]
        started = []

        def turn_over():
            self.core.observe(replace(lone.pop(), outcome=Outcome.SUCCEEDED))
            started.extend(self.bind(self.decide()))

        seconds = median(_seconds(turn_over) for _ in range(99))
        assert len(started) == 99
        running = {pod.uid for pod in started}
        self.withdraw(pod for pod in waiting if pod.uid not in running)
        return 1000 * seconds

    def event_of_a_member(self):
        """One member of a large gang that runs is relabelled."""
        member = Membership(Owner(self.leaves[0], "ns"), "large", "large", "members", sized(self.nodes))
        pods = [Pod(f"large-{n}", "ns", "", shape(0), member=member, gated=True) for n in range(self.nodes)]
        for pod in pods:
            self.core.observe(pod)
        for action in (each for each in self.decide() if isinstance(each, Reserve)):
            for new in action.create:
                self.core.observe(Placeholder(new.name, action.gang, new.group, new.shape, new.node, bound=True))
        running = self.bind(self.decide())
        self.decide()
        assert len(running) == len(pods)

        def relabel():
            self.core.observe(replace(running.pop(), labels=FrozenMap(step="2")))
            self.decide()

        return 1e6 * median(_seconds(relabel) for _ in range(99))

    def preempt(self, members):
        self.submit("root.owed", members, 2)
        self.now += 1
        started = time.process_time()
        (preempt,) = (action for action in self.decide() if isinstance(action, Preempt))
        seconds = time.process_time() - started
        assert sum(len(each.pods) for each in preempt.evictions) >= 2 * members
        return seconds


def _seconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def measure(size):
    tune_collector()
    run, members = _Run(**size), size["nodes"] // 5
    figures = asyncio.run(run.first_leader())
    gc.collect()
    figures |= asyncio.run(run.next_leader())
    gc.collect()
    figures["One event, with room on the nodes, µs"] = run.event_with_room()
    figures["Planning a gang, ms"] = median(run.plan(members) for _ in range(3))
    run.resize_nodes(PODS_A_NODE)
    figures["One event, full and with a backlog in every queue, ms"] = run.event_when_full()
    figures["One member's event, in a gang with one on every node, µs"] = run.event_of_a_member()
    figures["Planning a gang's preemption, s"] = run.preempt(members)
    return figures


async def run(_):
    with a_process_each() as pool:
        tenth, full = pool.map(measure, (TENTH, FULL))
    return {name: {"A tenth": tenth[name], "Full size": full[name], "Ratio": full[name] / tenth[name]} for name in full}
