"""The reconciler's reading and the core's decisions at Kubernetes' own limits, and at a tenth of them. No I/O."""

import asyncio
import gc
import itertools
import json
import multiprocessing
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime
from statistics import median

import msgspec

from benchmarks.rig import megabytes
from benchmarks.samples import stored_pod
from muster.core.values.actions import HandOver, Preempt, Reserve, Result, SaveQueue
from muster.core.values.facts import PodGone
from muster.core.values.flavors import Flavor
from muster.core.values.model import Membership, Outcome, Owner, Placeholder, Pod
from muster.core.values.queues import ROOT, Properties
from muster.core.values.resources import FrozenMap
from muster.core.values.timing import Run
from muster.dialects import timing
from muster.kube import objects as k8s
from muster.reconciler.read.facts import Facts
from muster.server import tune_collector
from muster.settings import Settings
from tests.unit.builders import node, queue, shape, sized, tree

PODS_A_NODE, GANG, PAGE = 30, 6, 500
DAY, STARTED = 86_400, datetime.fromisoformat(stored_pod()["metadata"]["creationTimestamp"]).timestamp() + 60
FLAVORS = tuple(Flavor(name, FrozenMap(kind=name)) for name in ("new", "old"))
FULL = {"nodes": 5000, "orgs": 40, "teams": 50}
TENTH = {"nodes": 500, "orgs": 10, "teams": 20}


def _pages(nodes, leaves):
    """Running pods of 1 CPU, four in five of them in gangs."""
    pod, items = stored_pod(), []
    for number in range(nodes * PODS_A_NODE):
        job = number // GANG
        marks = {"muster.sh/gang": f"g{job}", "muster.sh/task-group": "members"} if job % 5 else {}
        notes = {"muster.sh/assigned-queue": leaves[job % len(leaves)], "muster.sh/user": "ann"}
        notes["muster.sh/time-limit"] = "24h"
        notes["muster.sh/run"] = timing.run_annotation(f"{number:036}", Run(STARTED - job % 3600, DAY))
        meta = {
            "name": f"job-{job}-{number}",
            "namespace": "ns",
            "uid": f"{number:036}",
            "labels": {"app": f"job-{job}", "team": "ml", **marks},
            "annotations": notes
            | {"muster.sh/groups": '["ml"]'}
            | ({"muster.sh/gang-size": str(GANG)} if marks else {}),
        }
        items.append(
            pod | {"metadata": pod["metadata"] | meta, "spec": pod["spec"] | {"nodeName": f"n{number % nodes}"}}
        )
        if len(items) == PAGE:
            yield msgspec.json.encode({"metadata": {"resourceVersion": "1"}, "items": items})
            items = []


class _Run:
    def __init__(self, nodes, orgs, teams):
        self.nodes, self.now, self.serial, self.rng = nodes, STARTED, itertools.count(), random.Random(1)
        self.leaves = [f"root.o{org}.t{team}" for org in range(orgs) for team in range(teams)]
        paths = [*(f"o{org}" for org in range(orgs)), *(leaf[5:] for leaf in self.leaves)]
        queues = [queue(path, half_life=7 * DAY) for path in paths]
        whole = tree(*queues, queue("owed", guaranteed=10**6, preemption_delay=0), flavors=FLAVORS)
        root = replace(whole.queues[ROOT], properties=Properties(half_life=7 * DAY))
        self.tree = replace(whole, queues=whole.queues | {ROOT: root})

    async def cold_start(self):
        pages = list(_pages(self.nodes, self.leaves))
        facts = Facts(None, Settings(), asyncio.TaskGroup())
        watch, self.core = facts.pods.watch, facts.core
        figures = {
            "Decoding the lists with json, s": _seconds(lambda: all(map(json.loads, pages))),
            "Decoding only the fields that muster reads, s": _seconds(lambda: all(map(watch.items_of, pages))),
        }

        async def from_memory(_):
            for page in pages:
                yield "1", watch.items_of(page)[1]

        watch.pages = from_memory
        opted_in = k8s.Namespace(k8s.OwnedMetadata("ns", labels={"muster.sh/enabled": "true"}))
        facts.directory.namespaces.by_namespace[""] = {"ns": opted_in}
        before, started = megabytes(os.getpid()), time.process_time()
        self.core.observe(self.tree)
        self.resize_nodes(PODS_A_NODE + 8)
        await watch.list()
        self.core.recover({}, (), self.now)
        self.decide()
        figures["Cold start, s"] = time.process_time() - started
        figures["Memory a pod, KB"] = 1000 * (megabytes(os.getpid()) - before) / (self.nodes * PODS_A_NODE)
        assert len(self.core.audit().bound) == self.nodes * PODS_A_NODE
        return figures

    def resize_nodes(self, cpus):
        for number in range(self.nodes):
            self.core.observe(node(f"n{number}", cpus, memory=2**40, pods=110, kind=FLAVORS[number % 2].name))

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
        started = time.process_time()
        (preempt,) = (action for action in self.decide() if isinstance(action, Preempt))
        seconds = time.process_time() - started
        assert sum(len(each.pods) for each in preempt.evictions) >= 2 * members
        return seconds


def _seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(size):
    tune_collector()
    run, members = _Run(**size), size["nodes"] // 5
    figures = asyncio.run(run.cold_start())
    gc.collect()
    figures["One event, with room on the nodes, µs"] = run.event_with_room()
    figures["Planning a gang, ms"] = median(run.plan(members) for _ in range(3))
    run.resize_nodes(PODS_A_NODE)
    figures["One event, full and with a backlog in every queue, ms"] = run.event_when_full()
    figures["One member's event, in a gang with one on every node, µs"] = run.event_of_a_member()
    figures["Planning a gang's preemption, s"] = run.preempt(members)
    return figures


async def run(_):
    """Each size has a process of its own, so that its memory can be read."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        tenth, full = pool.map(measure, (TENTH, FULL))
    return {name: {"A tenth": tenth[name], "Full size": full[name], "Ratio": full[name] / tenth[name]} for name in full}
