"""P4, on tables and on seeded random clusters. The judge here shares no code with the core's search."""

import itertools
import os
import random
from collections import Counter

import pytest

from muster.core.preempt import victim_search
from muster.core.values.constraints import Requirement
from muster.core.values.model import DisruptionBudget, Key
from muster.core.values.queues import lineage
from tests.unit.builders import queue, roles, sized, tree
from tests.unit.world import World, Write

SEEDS = range(int(os.environ.get("MUSTER_SEEDS", "400")))
LEAVES = ("a.x", "a.y", "b.x", "b.y")


def play(owner=None, borrower=None, victim=None, claim=None, **settings):
    queues = queue("owner", **{"guaranteed": 2} | (owner or {})), queue("borrower", **borrower or {})
    world = World([4], tree(*queues, **settings))
    world.add_many("victim", 2, cpu=2, queue="borrower", **victim or {})
    world.run().add("claim", **{"cpu": 2, "queue": "owner"} | (claim or {}))
    assert not world.run(29).victims
    return world.run(60)


@pytest.mark.parametrize(
    ("case", "preempts"),
    [
        pytest.param({}, True, id="a queue below its guarantee, after the delay"),
        pytest.param({"owner": {"guaranteed": None}}, False, id="no guarantee"),
        pytest.param({"claim": {"cpu": 3}}, False, id="past the guarantee"),
        pytest.param({"borrower": {"guaranteed": 2}}, True, id="down to the victim's guarantee"),
        pytest.param({"borrower": {"guaranteed": 3}}, False, id="a large pod would cross the victim's guarantee"),
        pytest.param({"owner": {"preemption_fence": True}}, False, id="the asker is fenced in"),
        pytest.param({"borrower": {"preemption_fence": True}}, True, id="a fence is one-way"),
        pytest.param({"borrower": {"shielded": True}}, False, id="policy disabled"),
        pytest.param({"victim": {"priority": 1}}, False, id="a higher priority"),
        pytest.param({"victim": {"priority": 1}, "owner": {"priority_offset": 1}}, True, id="offsets count"),
        pytest.param({"victim": {"priority": 1}, "borrower": {"priority_fence": True}}, True, id="a priority fence"),
        pytest.param({"victim": {"prefers_to_stay": True}}, True, id="allow-preemption is a preference"),
        pytest.param({"claim": {"may_preempt": False}}, False, id="preemptionPolicy Never"),
        pytest.param({"preemption": False}, False, id="the partition's switch"),
    ],
)
def test_who_may_preempt(case, preempts):
    world = play(**case)
    assert (len(world.victims), bool(world.running("claim"))) == (preempts, preempts)


def test_victims_go_in_order_of_harm():
    world = World([8], tree(queue("owner", guaranteed=8, preemption_delay=1), queue("q")))
    world.add("keen", prefers_to_stay=True, priority=-5)
    world.add("old")
    world.add("young")
    world.add("low", priority=-1)
    world.join(
        "spark", "driver", "driver", roles(("driver", 1, 1), ("executor", 1, 1), elastic=True), leader=True, priority=1
    )
    world.run().join("spark", "executor", "executor")
    world.join("g", "needed", spec=sized(1), priority=1)
    world.join("g", "extra", spec=sized(1), priority=1)
    for _ in range(8):
        world.run(5).add_many("claim", 1, queue="owner", priority=1)
    order = world.run(5).victims
    assert order == ["extra", "executor", "low", "young", "old", "needed", "driver", "keen"]


def test_a_victims_replacement_and_a_second_claimant_do_not_get_the_room():
    queues = queue("owner", guaranteed=2, preemption_delay=1), queue("second", priority_offset=9), queue("q")
    world = World([2], tree(*queues), grace=10)
    world.add_many("victim", 2)
    world.run().add_gang("claim", 2, queue="owner")
    world.run(2).delete(world.victims[0], disrupted=True)
    world.add("replacement")
    world.add("second", queue="second")
    assert world.run(600).counts("claim") == (2,) and len(world.victims) == 2


def test_a_gang_whose_eviction_is_refused_half_way_is_asked_again_until_it_is_gone():
    world = World([2], tree(queue("owner", guaranteed=2, preemption_delay=1), queue("q")))
    world.add_gang("victim", 2)
    world.refuse(Write.EVICT, of=world.run().running()[1])
    world.add_gang("claim", 2, queue="owner")
    assert world.run(60).counts("victim", "claim") == (1, 0) and world.record("victim").evicting
    world.refusing.clear()
    assert world.run(61).counts("victim", "claim") == (0, 2)


class Case:
    """A full cluster and one asking gang, with the rules of preemption written out plainly."""

    def __init__(self, seed, gangs):
        rng = self.rng = random.Random(seed)
        self.queues = {}
        for path in ("a", "a.x", "a.y", "b", "b.x", "b.y"):
            self.queues[f"root.{path}"] = queue(
                path,
                max=rng.choice([None, None, None, 8]),
                guaranteed=rng.choice([4, 6, 8] if path == "a.x" else [None, None, 1, 3] if "." in path else [None]),
                preemption_fence=rng.random() < 0.15,
                shielded=rng.random() < 0.1,
                priority_offset=rng.choice([0, 0, 0, 1, -1]),
            )
        self.cpus = [rng.choice([3, 4, 6]) for _ in range(rng.randint(1, 3))]
        world = self.world = World(self.cpus, tree(*self.queues.values()), seed)
        world.check_quota, self.minimum = False, {}
        for number in range(gangs):
            name, size = f"v{number}", rng.choice([1, 1, 2, 3])
            self.minimum[name] = rng.randint(1, size)
            fields = {"cpu": rng.choice([1, 1, 2]), "queue": rng.choice(LEAVES[1:]), "priority": rng.choice([0, 0, 1])}
            world.add_gang(name, self.minimum[name], pods=size, labels={"pdb": rng.choice("yn")}, **fields)
            world.run().delete(*world.gated())
        self.allowed = rng.choice([1, 2, 99, 99])
        world.set_budget(Key("ns", "pdb"), DisruptionBudget((Requirement("pdb", "In", ("y",)),), self.allowed))
        self.pods = world.run().live()
        self.size, self.cpu, self.priority = rng.randint(1, 3), rng.randint(1, 3), rng.choice([0, 1, 2])
        world.add_gang("claim", self.size, cpu=self.cpu, queue="a.x", priority=self.priority)

    def used(self, path, pods):
        return sum(pod.shape.request["cpu"] for pod in pods if path in lineage(pod.member.owner.queue))

    def makes_room(self, victims):
        staying, asked = [pod for pod in self.pods if pod not in victims], 1000 * self.cpu * self.size
        free = Counter({f"n{index}": 1000 * cpu for index, cpu in enumerate(self.cpus)})
        for pod in staying:
            free[pod.node] -= pod.shape.request["cpu"]
        limits = {path: self.queues[path].max.get("cpu", 10**9) for path in ("root.a", "root.a.x")}
        in_quota = all(self.used(path, staying) + asked <= most for path, most in limits.items())
        return in_quota and sum(left // (1000 * self.cpu) for left in free.values()) >= self.size

    def may_take(self, pod):
        theirs = [path for path in lineage(pod.member.owner.queue) if path not in ("root", "root.a")]
        ours = ["root.a.x", "root.a"][: len(theirs)]

        def offsets(paths):
            return sum(self.queues[path].properties.priority_offset for path in paths)

        fenced = any(self.queues[path].properties.preemption_fence for path in ours)
        outranks = pod.priority + offsets(theirs) > self.priority + offsets(ours)
        return not (fenced or outranks or self.queues[theirs[0]].properties.shielded)

    def is_lawful(self, victims):
        staying = [pod for pod in self.pods if pod not in victims]
        left = Counter(pod.member.gang for pod in staying)
        leaves = {pod.member.owner.queue for pod in victims}
        return (
            1000 * self.cpu * self.size <= self.queues["root.a.x"].guaranteed["cpu"]
            and all(map(self.may_take, victims))
            and all(count >= self.minimum[gang] for gang, count in left.items())
            and all(self.used(leaf, staying) >= self.queues[leaf].guaranteed.get("cpu", 0) for leaf in leaves)
            and sum(pod.labels["pdb"] == "y" for pod in victims) <= self.allowed
        )

    def harm(self, victims):
        """Whether a whole gang goes, then the highest priority among the worst hit, then the number of pods."""
        left = {pod.member.gang for pod in self.pods if pod not in victims}
        return *max((pod.member.gang not in left, pod.priority) for pod in victims), len(victims)

    def every_plan(self):
        choices = (itertools.combinations(self.pods, count) for count in range(1, len(self.pods) + 1))
        return [each for each in itertools.chain(*choices) if self.is_lawful(each) and self.makes_room(each)]

    def outcome(self):
        self.world.run(40)
        return [pod for pod in self.pods if pod.uid in self.world.victims]


def test_on_random_clusters_every_preemption_is_lawful_useful_and_spares_whom_it_can():
    preemptions = 0
    for seed in SEEDS:
        case = Case(seed, gangs=12)
        if victims := case.outcome():
            preemptions += 1
            assert case.is_lawful(victims) and len(case.world.running("claim")) == case.size, seed
            assert case.world.records[Key("ns", "claim")].phase == "Running"
            for gang in {pod.member.gang for pod in victims}:
                assert not case.makes_room([pod for pod in victims if pod.member.gang != gang]), seed
    assert preemptions > len(SEEDS) / 10


def test_the_shortcuts_for_large_clusters_are_lawful_and_useful_too(monkeypatch):
    monkeypatch.setattr(victim_search, "_FIRST_LOOK", 1)
    monkeypatch.setattr(victim_search, "_REPLANNING_UP_TO", 0)
    cases = [(case, victims) for seed in SEEDS if (victims := (case := Case(seed, gangs=12)).outcome())]
    assert len(cases) > len(SEEDS) / 10
    assert all(case.is_lawful(victims) and len(case.world.running("claim")) == case.size for case, victims in cases)


def test_brute_force_agrees_on_whether_a_plan_exists():
    tally = Counter()
    for seed in SEEDS:
        case = Case(seed, gangs=5)
        if case.makes_room([]) or len(case.pods) > 10:
            continue
        plans, victims = case.every_plan(), case.outcome()
        assert bool(plans) == bool(victims), seed
        tally.update(cases=1, plans=bool(plans))
        tally.update(cheaper=bool(plans) and min(map(case.harm, plans)) < case.harm(victims))
    print(f"{tally['cases']} cases, {tally['plans']} with a plan, {tally['cheaper']} with a cheaper one than muster's")
    assert 20 < tally["plans"] < tally["cases"] and tally["cheaper"] <= tally["plans"] / 20


def test_work_is_no_victim_before_its_min_runtime_except_beyond_its_minimum():
    world = World([4], tree(queue("owed", guaranteed=4, preemption_delay=1), queue("q", min_runtime=100)))
    world.add_gang("g", 3, 4)
    world.run().add_many("claim", 2, queue="owed")
    assert world.run(50).counts("g", "claim") == (3, 1)
    assert world.restart().run(49).counts("g", "claim") == (3, 1)
    assert world.run(2).counts("g", "claim") == (0, 2)


@pytest.mark.parametrize(("priority", "victims"), [(0, {"young"}), (1, {"old"})])
def test_the_victims_lose_the_least_work_after_priority(priority, victims):
    world = World([2, 2], tree(queue("owed", guaranteed=2, preemption_delay=1), queue("q")))
    world.add("old-0", 2)
    world.run(1000).add_many("young", 2, priority=priority)
    world.run(10).add("claim", 2, queue="owed", priority=1)
    assert {name.partition("-")[0] for name in world.run(5).victims} == victims
