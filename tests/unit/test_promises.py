"""Seeded random workloads. `World` checks P1 and P3 after every write; the rest is checked here."""

import os
import random

import pytest

from muster.core.constraints import Taint
from muster.core.model import Outcome, Phase
from muster.core.reasons import is_hopeless
from muster.core.resources import covers, total
from tests.unit.builders import node, queue, roles, sized, tree
from tests.unit.world import World

SEEDS = range(int(os.environ.get("MUSTER_SEEDS", "60")))


def random_tree(rng, guarantees=False):
    queues, leaves = [], []
    for parent in "ab":
        queues.append(queue(parent, max=rng.choice([None, 6, 10]), weight=rng.choice([None, 2])))
        for child in "xy":
            leaves.append(f"{parent}.{child}")
            queues.append(
                queue(
                    leaves[-1],
                    max=rng.choice([None, None, 4, 6]),
                    guaranteed=rng.choice([None, 2, 3]) if guarantees else None,
                    fair=rng.random() < 0.3,
                    by_nomination=rng.random() < 0.2,
                    starvation_delay=rng.choice([20, 600]),
                    preemption_delay=2,
                )
            )
    return tree(*queues), leaves


class Workload:
    """Submits random jobs, and plays their controllers: drivers make executors, and whole jobs finish."""

    def __init__(self, seed, guarantees=False, **settings):
        self.rng = rng = random.Random(seed)
        queues, self.leaves = random_tree(rng, guarantees)
        self.world = World([rng.choice([2, 4, 4, 6]) for _ in range(rng.randint(1, 4))], queues, seed, **settings)
        self.world.lag = 0.7
        self.jobs, self.executors = [], {}

    def submit(self):
        rng, world, name = self.rng, self.world, f"j{len(self.jobs):02}"
        self.jobs.append(name)
        common = {"queue": rng.choice(self.leaves), "priority": rng.choice([0, 0, 5])}
        size, cpu = rng.randint(1, 4), rng.randint(1, 3)
        match rng.choice(["lone", "sized", "sized", "driver"]):
            case "lone":
                world.add(f"{name}-0", cpu, **common)
            case "sized":
                world.add_gang(name, size, pods=size + rng.choice([0, 0, 2]), cpu=cpu, spec=sized(size), **common)
            case "driver":
                spec = roles(("driver", 1, 1), ("executor", size, cpu), elastic=True)
                world.join(name, f"{name}-driver", "driver", spec, leader=True, **common)
                self.executors[name] = (size, cpu, common)

    def progress(self, finish):
        world = self.world
        for name in [name for name in self.executors if world.running(f"{name}-driver")]:
            size, cpu, common = self.executors.pop(name)
            for index in range(size):
                world.join(name, f"{name}-e{index}", "executor", cpu=cpu, **common)
        for name in self.jobs:
            pods = world.live(name)
            starting = name in self.executors or any(not pod.gated and not pod.node for pod in pods)
            seated = any(each.gang.name == name for each in world.placeholders.values())
            seated = seated or any(pod.gated and pod.nominated for pod in pods)
            if (
                world.running(name)
                and not (starting or seated or world.tasks or world.watch)
                and self.rng.random() < finish
            ):
                world.finish(*world.running(name))
                world.delete(*world.gated(name))

    def play(self, rounds=14, each_round=lambda: None):
        for _ in range(rounds):
            self.submit()
            for _ in range(self.rng.choice([0, 5, 40])):
                self.world.tick()
            if self.rng.random() < 0.6:
                self.world.run(self.rng.choice([0, 3, 30]))
            self.progress(finish=0.3)
            each_round()

    def drain(self, seconds=15):
        for _ in range(3 * len(self.jobs)):
            self.world.run(seconds)
            self.progress(finish=1)
        self.world.run(seconds)


def assert_only_hopeless_work_is_left(world):
    assert not world.running() and not world.placeholders
    for name in world.gated():
        assert is_hopeless(world.reasons[name]), (name, world.reasons[name])


@pytest.mark.parametrize("seed", SEEDS)
def test_every_gang_that_can_fit_runs_without_a_timeout(seed):
    workload = Workload(seed)
    workload.play()
    workload.drain()
    assert not [event for event in workload.world.events if event[1] == "GangTimedOut"]
    assert_only_hopeless_work_is_left(workload.world)
    workload.world.assert_ledger_matches()
    workload.world.assert_clean()


@pytest.mark.parametrize("seed", SEEDS)
def test_at_rest_no_gang_holds_a_part_and_no_lone_pod_waits_beside_idle_room(seed):
    workload = Workload(seed)
    world = workload.world

    def check():
        world.run(5)
        world.assert_ledger_matches()
        assert all(record.phase is not Phase.RESERVING for record in world.records.values())  # P2
        assert all(name in world.reasons for name in world.gated())  # P9
        for pod in (world.pods[name] for name in world.gated() if not world.pods[name].member.gang):
            starving = any(world.now - each.created >= 20 for each in world.live() if each.gated)
            used = world.usage()
            within = all(
                covers({**after, **spec.max}, after)
                for path, spec in world.tree.queues.items()
                if f"{pod.member.owner.queue}.".startswith(f"{path}.")
                for after in [total([used.get(path, {}), pod.shape.request])]
            )
            assert starving or not (within and any(world._fits(pod, name) for name in world.nodes)), pod.name  # P5

    workload.play(each_round=check)


@pytest.mark.parametrize("seed", SEEDS)
def test_crashes_break_no_promise(seed):
    workload = Workload(seed)
    rng = random.Random(seed)
    workload.world.crash_after = lambda _: rng.random() < 0.15
    workload.play()
    workload.drain()
    assert_only_hopeless_work_is_left(workload.world)
    workload.world.assert_clean()


@pytest.mark.parametrize("seed", SEEDS)
def test_faults_and_preemption_leave_nothing_behind(seed):
    workload = Workload(seed, guarantees=True, grace=seed % 3, autoscaling=seed % 5 == 0)
    world, rng = workload.world, random.Random(seed)
    world.crash_after = lambda _: rng.random() < 0.03
    world.check_starts = False  # A fault can strike between the decision and the write.

    def fault():
        name = rng.choice(list(world.nodes))
        match rng.randrange(8):
            case 0 if world.placeholders:
                world.delete_placeholder(rng.choice(list(world.placeholders)))
            case 1 if world.running("j"):
                world.delete(rng.choice(world.running("j")), disrupted=True)
            case 2 if world.running("j"):
                world.finish(rng.choice(world.running("j")), outcome=Outcome.FAILED)
            case 3 if world.live():
                world.delete(rng.choice(world.live()).uid)
            case 4:
                cordon = () if world.nodes[name].taints else (Taint("cordon", "", "NoSchedule"),)
                world.set_node(name, node(name, world.nodes[name].allocatable["cpu"] // 1000, taints=cordon))
            case 5:
                world.add_outsider(f"out-{next(world.serial)}", 1)

    workload.play(each_round=fault)
    world.run(2000)
    if not world.autoscaling:
        assert not world.placeholders
        world.assert_ledger_matches()
    world.assert_clean()


def test_killed_after_any_one_write_the_outcome_is_the_same():
    def play(crash_after):
        world = World([4, 4], tree(queue("q", max=6)))
        world.crash_after = crash_after
        world.add_gang("first", 2)
        world.join("spark", "spark-driver", "driver", roles(("driver", 1, 1), ("executor", 3, 1)), leader=True)
        world.add_gang("third", 2, cpu=1)
        world.add_gang("fourth", 2, cpu=1)
        world.run()
        world.join("spark", "spark-1", "executor")
        world.finish(*world.running("first"))
        world.run(10)
        deadlines = {key.name: (record.phase, record.deadline) for key, record in world.records.items()}
        return world.writes, (sorted(world.running()), len(world.placeholders), world.usage(), deadlines)

    writes, expected = play(None)
    assert writes > 30 and len(expected[0]) == 4
    for last in range(1, writes + 1):
        assert play(lambda count, last=last: count == last)[1] == expected, f"killed after write {last}"
    assert play(lambda _: True)[1] == expected
