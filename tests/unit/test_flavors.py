"""Kinds of hardware: the choice, the charge, and what follows from them."""

from dataclasses import replace

import pytest

from muster.core.incremental import screening
from muster.core.values.constraints import NodeFilter, NodeTerm, Taint, Toleration
from muster.core.values.flavors import Flavor, equalities
from muster.core.values.resources import FrozenMap
from muster.dialects.queue_file.parse import parse_queues
from tests.cluster import objects
from tests.unit.builders import GPU, amounts, node, queue, roles, shape, sized, tree
from tests.unit.world import World

H100, A100 = f"{GPU}@h100", f"{GPU}@a100"
FLAVORS = (
    Flavor("h100", FrozenMap(model="h100"), (Toleration("dear", "Exists"),)),
    Flavor("a100", FrozenMap(model="a100")),
)


def gpus(**amounts):
    return FrozenMap({f"{GPU}@{flavor}": amount for flavor, amount in amounts.items()})


def fleet(*queues, each=2, **settings):
    nodes = [node(f"h{n}", 16, 8, taints=(Taint("dear", "", "NoSchedule"),), model="h100") for n in range(each)]
    nodes += [node(f"a{n}", 16, 8, model="a100") for n in range(each)]
    return World([*nodes, node("plain", 16)], tree(*queues, flavors=FLAVORS), **settings)


def wanting(count, *flavors):
    return {"shape": replace(shape(1, count), flavors=flavors)}


def where(world, prefix):
    return "".join(sorted(pod.node[0] for pod in world.live(prefix) if pod.node))


def used(world, path="root"):
    return {name: amount for name, amount in world.queue_records[path].used.items() if name.startswith(GPU)}


def test_flavors_are_tried_in_order_within_their_maxima():
    world = fleet(queue("q", max=gpus(h100=8, a100=8)))
    for name in "xyz":
        world.add_gang(name, 2, **wanting(4))
        world.run()
    assert [where(world, name) for name in "xyz"] == ["hh", "aa", ""]
    assert used(world) == {GPU: 16, H100: 8, A100: 8} and world.record("y").flavors == ("a100",)
    assert world.reason("z").resource == H100
    world.finish(*world.running("y"))
    assert where(world.run(), "z") == "aa"


def test_a_group_is_never_split_and_its_later_members_follow_it():
    world = fleet(queue("q"), each=1)
    world.add_gang("wide", 2, **wanting(8))
    world.add_gang("g", 1, 3, **wanting(4))
    assert (where(world.run(), "wide"), where(world, "g")) == ("", "hh")
    assert "even in an empty cluster" in str(world.reason("wide")) and world.reason("wide").flavors == ("h100", "a100")
    assert where(world.restart().run(), "g") == "hh"


def test_work_without_gpus_keeps_off_them_and_gets_no_toleration():
    world = fleet(queue("q"))
    world.add_many("p", 6, cpu=16)
    assert where(world.run(), "p") == "aap"
    assert next(pod for pod in world.live("p") if pod.node).node == "plain"


@pytest.mark.parametrize(
    ("resource", "expected"), [("google.com/tpu", "p"), ("nvidia.com/mig-1g.5gb", "p"), ("example.com/nic", "h")]
)
def test_other_accelerators_are_spared_too(resource, expected):
    special = replace(node("h", model="h100"), allocatable=amounts(4, pods=9, **{resource: 4}))
    world = World([special, node("plain")], tree(queue("q"), flavors=FLAVORS))
    world.add("p")
    assert where(world.run(), "p") == expected


def test_a_max_of_no_gpus_does_not_close_a_tainted_pool_that_has_none():
    tainted = node("h", taints=(Taint("dear", "", "NoSchedule"),), model="h100")
    world = World([tainted], tree(queue("q", max=gpus(h100=0, a100=8)), flavors=FLAVORS))
    world.add("p")
    assert where(world.run(), "p") == "h"


def test_work_that_selects_a_tainted_flavor_without_naming_it_is_told_of_the_taint():
    world = fleet(queue("q"))
    world.add("p", shape=shape(nodes=NodeFilter((NodeTerm(equalities({"model": "h100"})),))))
    assert "does not tolerate the taint dear" in str(world.run().reason("p"))


def test_a_gang_of_two_groups_with_a_choice_of_flavors_leaves_a_long_backlog(monkeypatch):
    """Two of its choices differ only in the driver's flavor, so it has two rows in one size index."""
    monkeypatch.setattr(screening, "LONG_BACKLOG", 0)
    world = World([node("a", 4, model="a100"), node("plain", 4)], tree(queue("q"), flavors=FLAVORS[1:]))
    world.add_many("busy", 2, cpu=4)
    spec = roles(("driver", 1, 2), ("workers", 2, 1))
    world.run().join("g", "g-driver", "driver", spec, cpu=2)
    for name in ("g-0", "g-1"):
        world.join("g", name, "workers")
    assert not world.run().running("g")
    world.finish(*world.running("busy"))
    assert len(world.run().running("g")) == 3


def test_a_driver_and_its_workers_go_to_different_flavors():
    world = fleet(queue("q", max=gpus(h100=0, a100=16)))
    spec = roles(("driver", 1, 1), ("workers", 2, 1))
    spec = replace(spec, groups=(spec.groups[0], replace(spec.groups[1], shape=shape(1, 8))))
    world.join("g", "g-driver", "driver", spec)
    world.run().join("g", "g-0", "workers", shape=shape(1, 8))
    assert where(world.run(), "g") == "ap" and used(world) == {GPU: 16, A100: 16}


def test_a_guarantee_comes_before_borrowing_and_borrowing_before_preemption():
    world = fleet(queue("q", guaranteed=gpus(a100=8), preemption_delay=1), queue("other"), each=1)
    world.add("first", **wanting(8))
    assert where(world.run(), "first") == "a"
    world.finish("first")
    world.add("theirs", queue="other", **wanting(8, "a100"))
    world.run().add("second", **wanting(8))
    assert where(world.run(5), "second") == "h" and not world.victims
    world.add("third", **wanting(8))
    assert where(world.run(5), "third") == "a" and world.victims == ["theirs"]


def test_a_reservation_is_for_the_flavor_that_comes_free_first_and_leaves_the_other_open():
    world = fleet(queue("q", starvation_delay=10), each=1)
    world.add("long", limit=1000, **wanting(4, "h100"))
    world.add("short", limit=100, **wanting(4, "a100"))
    world.run().add("whole", **wanting(8))
    for _ in range(2):
        assert world.run(20).queue_records["root.q"].reservations[0].flavors == ("a100",)
        world.restart()
    world.add("x", limit=500, **wanting(2, "a100"))
    world.add("y", limit=500, **wanting(2, "a100", "h100"))
    assert (where(world.run(), "x"), where(world, "y")) == ("", "h")
    assert where(world.run(70), "whole") == "a"


def test_a_lost_member_is_replaced_on_its_groups_flavor():
    world = fleet(queue("q"))
    world.add_gang("g", 2, **wanting(8, "a100", "h100"))
    world.run().set_node("a0", None)
    world.run().delete(*(pod.uid for pod in world.live("g") if pod.node == "a0"), disrupted=True)
    world.add_gang("g", 2, 1, **wanting(8, "a100", "h100"))
    assert where(world.run(), "g") == "a"
    world.set_node("a2", node("a2", 16, 8, model="a100"))
    assert where(world.run(), "g") == "aa"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_charge_follows_its_node_and_is_never_lost_or_doubled(restarts):
    world = fleet(queue("q", max=gpus(h100=8, a100=0)))
    world.check_quota = False
    world.add_gang("g", 2, **wanting(4))
    world.run().add("next", **wanting(8))

    def after(change):
        change()
        return used((world.run().restart() if restarts else world).run())

    assert after(lambda: world.set_node("h0", node("h0", 16, 8, model="a100"))) == {GPU: 16, H100: 8, A100: 8}
    assert after(lambda: world.set_tree(tree(queue("q")))) == {GPU: 16}
    swapped = (replace(FLAVORS[0], name="a100"), replace(FLAVORS[1], name="h100"))
    world.finish("next")
    assert after(lambda: world.set_tree(tree(queue("q"), flavors=swapped))) == {GPU: 8, H100: 8}
    assert after(lambda: world.set_node("h0", None)) == {GPU: 8, H100: 8}


def test_an_earlier_flavor_takes_the_nodes_that_a_later_one_matches_too():
    flavors = Flavor("spot", FrozenMap(life="spot")), Flavor("big", FrozenMap(size="big"))
    nodes = [node("both", life="spot", size="big"), node("only", size="big")]
    world = World(nodes, tree(queue("q"), flavors=flavors))
    world.add_many("p", 2, shape=replace(shape(4), flavors=("big",)))
    (pod,) = (world.pods[name] for name in world.run().running())
    assert pod.node == "only" and not pod.shape.nodes.allows(nodes[0])


def test_an_autoscaler_is_asked_for_one_flavor_after_the_other():
    world = fleet(queue("q"), each=0, autoscaling=True)
    world.add_gang("g", 2, spec=sized(2, timeout=50), **wanting(8))
    assert {each.shape.flavor for each in world.run().placeholders.values()} == {"h100"}
    assert {each.shape.flavor for each in world.run(55).placeholders.values()} == {"a100"}


def test_a_small_pools_whole_is_a_dominant_share():
    world = World(
        [node("h", 64, 2, model="h100"), node("a", 64, 30, model="a100")], tree(queue("x"), queue("y"), flavors=FLAVORS)
    )
    world.add("x-0", queue="x", **wanting(2, "h100"))
    world.add("y-0", queue="y", **wanting(20, "a100"))
    world.run().add("x-1", queue="x", **wanting(10))
    world.add("y-1", queue="y", **wanting(10))
    world.lag = 0
    assert world.run().counts("x", "y") == (1, 2)


@pytest.mark.parametrize(
    ("flavors", "limits", "words"),
    [
        ([{"name": "h100"}], {"max": {f"{GPU}@h10": 1}}, "no flavor 'h10' (did you mean h100?)"),
        ([], {"max": {"vcore@spot": 1}}, "list it in the partition's flavors"),
        ([{"name": "a b"}], {}, "a flavor needs a name"),
        ([{"name": "a"}, {"name": "a"}], {}, "duplicate flavor a"),
        ([{"name": "a"}, {"name": "b", "nodeSelector": {"k": "v"}}], {}, "flavor b gets no node"),
        ([{"name": "a", "tolerations": [{"key": "k", "effect": "Never"}]}], {}, "its effect one of"),
        ([{"name": "a"}], {"max": {GPU: 2}, "guaranteed": {f"{GPU}@a": 3}}, "exceeds its max"),
    ],
)
def test_check_catches(flavors, limits, words):
    findings = parse_queues(objects.queue_file(objects.queue("q", **limits), flavors=flavors)).findings
    assert words in " ".join(map(str, findings))


def test_cpu_on_a_flavor_is_in_cores_too():
    text = objects.queue_file(objects.queue("q", max={"vcore@spot": "1500m"}), flavors=[{"name": "spot"}])
    assert parse_queues(text).tree.queues["root.q"].max == {"cpu@spot": 1500}


def test_work_that_waits_for_one_flavors_quota_takes_another_flavor_once_that_has_a_node():
    world = World([node("a0", 16, 8, model="a100")], tree(queue("q", max=gpus(a100=4)), flavors=FLAVORS))
    world.add("first", **wanting(4))
    world.run().add("second", **wanting(4))
    world.run().set_node("h0", node("h0", 16, 8, model="h100"))
    assert where(world.run(), "second") == "h"


def test_a_max_of_zero_on_a_flavor_forbids_it_even_alone():
    text = objects.queue_file(objects.queue("q", max={H100: 0}), flavors=[{"name": "h100", "nodeSelector": {"a": "b"}}])
    assert parse_queues(text).tree.queues["root.q"].max == {H100: 0}
