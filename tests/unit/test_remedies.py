"""`explain` on the core: doing what its remedy says lets the work start."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from muster.core.values.causes import REMEDIES, Code
from muster.core.values.constraints import NodeFilter, NodeTerm, Taint, Toleration
from muster.core.values.explanation import Explanation
from muster.core.values.flavors import equalities
from muster.core.values.model import DisruptionBudget, Key
from muster.core.values.reasons import cause_of
from muster.core.values.resources import NOTHING, FrozenMap
from muster.dialects.orders import Orders
from tests.unit.builders import node, queue, roles, shape, sized, tree
from tests.unit.world import World


def explained(world, uid):
    world.core.explain(found := Explanation(uid, "waits"), uid)
    return found


def in_pool(pool):
    return NodeFilter((NodeTerm(equalities(FrozenMap(pool=pool))),) if pool else (NodeTerm(),))


def tolerating(pod):
    """Also in the task groups that it declares."""

    def tolerant(size):
        return size and replace(size, nodes=replace(size.nodes, tolerations=(Toleration("repair", "Exists"),)))

    groups = tuple(replace(each, shape=tolerant(each.shape)) for each in pod.member.spec.groups)
    return {"shape": tolerant(pod.shape), "member": replace(pod.member, spec=replace(pod.member.spec, groups=groups))}


class Case:
    """A busy cluster, and the gang `w` in it. Each method named for a code does what that code's remedy says."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        leaves = [
            queue(
                path,
                max=rng.choice([None, None, 3, 6]),
                apps=rng.choice([0, 0, 0, 2]),
                starvation_delay=rng.choice([1, 10**6]),
            )
            for path in ("a.x", "a.y", "b")
        ]
        taints = (Taint("repair", "", "NoSchedule"),)
        nodes = [node(f"n{n}", 4, pool="pqr"[n % 3], taints=taints * (n == 2)) for n in range(rng.randint(3, 5))]
        world = self.world = World(nodes, tree(queue("a", max=rng.choice([None, 8])), *leaves), seed)
        world.check_quota = False  # It is slow, and has its own tests.
        for number in range(rng.randint(2, 9)):
            fields = rng.choice([{}, {"limit": 3600}, {"limit": 3600}, {"service": True}])
            size = shape(rng.randint(1, 3), nodes=in_pool(rng.choice(["", "", "p", "q"])))
            world.add_gang(f"j{number}", rng.randint(1, 3), shape=size, queue=rng.choice(["a.x", "a.y", "b"]), **fields)
            world.run(2)
        self.size, self.pool = rng.randint(1, 4), rng.choice(["", "", "", "p", "q", "r", "new"])
        self.fields = {"shape": shape(rng.choice([1, 1, 2, 5]), nodes=in_pool(self.pool)), "queue": "a.x"}
        trouble = rng.choice([None] * 6 + ["paused", "held", "short", "quota"])
        if trouble == "paused":
            self._edit("root.a.x", properties=replace(leaves[0].properties, paused=True))
        if trouble == "quota":
            world.set_quota(Key("ns", "team"), {"cpu": 0})
            self.fields["spec"] = roles(("members", self.size, 1), ("later", 1, 1))
        world.add_gang("w", self.size, self.size - (trouble == "short" and self.size > 1), **self.fields)
        if trouble == "held":
            self._for_each_member(lambda pod: {"member": Orders("ann").applied_to(pod.member)})

    def _edit(self, path, **changes):
        old = self.world.tree
        self.world.set_tree(replace(old, queues=old.queues | {path: replace(old.queues[path], **changes)}))

    def _for_each_member(self, changes):
        for pod in self.world.live("w"):
            self.world.edit(pod.uid, **changes(pod))

    def _end_holders(self, found, cause):
        named = [each.partition(" holds")[0].removeprefix("ns/") for each in found.holders if " holds " in each]
        assert named, found
        for name in named:
            pods = [self.world.pods[each] for each in self.world.running(f"{name}-")]
            if cause.queue:
                assert f"{pods[0].member.owner.queue}.".startswith(f"{cause.queue}."), found
            else:
                assert any(self.world.live("w")[0].shape.nodes.allows(self.world.nodes[p.node]) for p in pods), found
            self.world.finish(*(pod.uid for pod in pods))

    def _add_nodes(self):
        for name in (f"new{next(self.world.serial)}" for _ in range(self.size + 1)):
            self.world.set_node(name, node(name, 5, pool=self.pool))

    def follow(self, found, cause):
        either = self.rng.random() < 0.5
        match found.code:
            case Code.AT_MAX | Code.AT_MAX_APPLICATIONS | Code.NO_ROOM if either:
                self._end_holders(found, cause)
            case Code.AT_MAX | Code.EXCEEDS_MAX:
                self._edit(cause.queue, max=NOTHING)
            case Code.AT_MAX_APPLICATIONS:
                self._edit(cause.queue, max_applications=0)
            case Code.TAINTED:
                self._for_each_member(tolerating)
            case Code.NO_ROOM | Code.NEVER_FITS | Code.NO_NODE_MATCHES:
                self._add_nodes()
            case Code.ROOM_IS_KEPT if found.limit_to_pass:
                timing = replace(self.world.live("w")[0].member.timing, limit=found.limit_to_pass)
                self._for_each_member(lambda pod: {"member": replace(pod.member, timing=timing)})
                assert self.world.run().running("w"), found
            case Code.ROOM_IS_KEPT:
                self.world.finish(*self.world.running("j"))
            case Code.BEHIND_SERVICE:
                self._end_holders(found, cause)
            case Code.MISSING_MEMBERS:
                self.world.add_gang("w", self.size, 1, **self.fields)
            case Code.AT_RESOURCE_QUOTA:
                self.world.set_quota(Key("ns", "team"), {"cpu": 10**6})
            case Code.PAUSED:
                self._edit("root.a.x", properties=replace(self.world.tree.queues["root.a.x"].properties, paused=False))
            case Code.ON_HOLD:
                self._for_each_member(lambda pod: {"member": replace(pod.member, hold=None)})
            case _:
                pytest.fail(f"no remedy to follow: {found}")


def test_doing_what_the_remedy_says_lets_the_work_start():
    followed = Counter()
    for seed in range(150):
        case = Case(seed)
        for _ in range(12):
            if case.world.run().running("w"):
                break
            found = explained(case.world, uid := case.world.gated("w")[0])
            followed[found.code] += 1
            case.follow(found, cause_of(case.world.reasons[uid]))
        assert case.world.run().running("w"), (seed, found)
    assert len(followed) == 13, followed


def test_every_cause_that_does_not_pass_by_itself_has_a_remedy():
    assert set(Code) - REMEDIES.keys() == {Code.IN_PROGRESS, Code.READING_CONF}


def test_holders_are_on_nodes_that_could_take_the_work():
    world = World([node("gpu", 4, 2), node("plain", 8)])
    world.add("elsewhere", 8)
    world.run().add("trainer", shape=shape(4, 2))
    world.run().add("w", shape=shape(2, 1))
    assert [each.split()[0] for each in explained(world.run(), "w").holders] == ["ns/trainer"]


def test_work_of_one_age_has_different_places_in_line():
    world = World([1])
    world.add("running")
    for name in "abc":
        world.run().add(name)
        world.edit(name, created=5.0)
    assert sorted(explained(world.run(), name).place[0] for name in "abc") == ["1", "2", "3"]


def test_at_maxapplications_the_numbers_are_applications():
    world = World([8], tree(queue("q", max=8, apps=1)))
    world.add("first")
    world.run().add("w")
    found = explained(world.run(), "w")
    assert found.numbers == "root.q runs 1 of its 1 applications" and "maxapplications" in found.preemption


def test_a_disruption_budget_that_blocks_a_preemption_is_named_and_the_delay_gives_a_start():
    world = World([2], tree(queue("owner", guaranteed=2, preemption_delay=30), queue("q")))
    world.set_budget(Key("ns", "careful"), DisruptionBudget((), 1))
    world.add_gang("victim", 2, service=True)
    world.run().add("w", 2, queue="owner")
    assert "PodDisruptionBudget ns/careful allows 1 of the 2" in explained(world.run(), "w").preemption
    world.set_budget(Key("ns", "careful"), DisruptionBudget((), 2))
    found = explained(world.run(10), "w")
    assert "20s (preemption.delay); then it takes 2 pods" in found.preemption
    assert found.expected_start == pytest.approx(world.now + 20, abs=0.1)


def test_a_broken_gang_that_no_node_can_repair_says_so():
    world = World([1, 1, 1])
    world.add("other")
    world.run().add_gang("g", 2, spec=sized(2), controller="c")
    lost = world.run().live("g")[0]
    world.set_node(lost.node, None)
    world.run().delete(lost.uid)
    world.add_gang("g", 2, 1, controller="c")
    found = explained(world.run(), world.gated("g")[0])
    assert found.code == Code.BROKEN and "not enough cpu" in found.cause and found.holders == ["ns/other holds 1 cpu"]


def test_a_topology_that_no_node_has_is_named_as_the_cause():
    world = World([node("n0", 4, zone="a")], tree(queue("q")))
    world.add_gang("w", 2, spec=replace(sized(2), topology="rack"))
    found = explained(world.run(), world.gated("w")[0])
    assert found.code == Code.NO_NODE_MATCHES and "no node that they may use has that label" in found.cause
    world.set_node("n1", node("n1", 4, rack="a"))
    assert len(world.run().running("w")) == 2
