"""Free space, unbound claims that pods share, and the node rules that later versions of Kubernetes add."""

from collections import Counter
from dataclasses import replace

import msgspec
import pytest

from muster.core.values.constraints import NODE_NAME, NodeFilter, Stock, Taint, Toleration, Volume
from muster.core.values.resources import FrozenMap
from muster.kube import objects as k8s
from muster.kube.shapes import node_of, shape_of
from muster.reconciler.read.storage_capacity import Capacity, Space
from muster.simulator.snapshot import parse_snapshot, take_snapshot
from tests.unit.builders import node, queue, shape, tree
from tests.unit.world import World


def world_of(*nodes, **settings):
    """Each node is a zone and a number of CPUs."""
    made = [node(f"n{i}", cpu, zone=zone) for i, (zone, cpu) in enumerate(nodes)]
    return World(made, tree(queue("q")), **settings)


def places(world, prefix=""):
    return dict(Counter(pod.node for pod in world.live(prefix) if not pod.gated))


def scratch(size, name="", **free):
    return shape(volumes=(Volume(name, stock=Stock("late", "zone", FrozenMap(free)), size=size),))


def sharing(tie, **fields):
    return shape(volumes=(Volume("ns/data", tie=tie, **fields),))


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        pytest.param(scratch(5, a=10), {"n0": 1, "n1": 1}, id="an exact fit"),
        pytest.param(scratch(5, a=9), {}, id="the nodes of a zone share its space"),
        pytest.param(scratch(5, a=9, b=5), {"n0": 1, "n2": 1}, id="a pool each"),
        pytest.param(scratch(5, "ns/data", a=5), {"n0": 1, "n1": 1}, id="a shared volume takes its space once"),
        pytest.param(sharing(NODE_NAME), {"n2": 2}, id="not the tightest node, but one with room for both"),
        pytest.param(sharing("zone", selected_node="n2"), {"n2": 2}, id="the zone that the volume is made in"),
        pytest.param(sharing(NODE_NAME, selected_node="n0"), {}, id="the node that it is made for is too small"),
    ],
)
def test_a_gang_starts_whole_or_not_at_all(member, expected):
    world = world_of(("a", 1), ("a", 1), ("b", 3))
    world.add_gang("g", 2, shape=member)
    assert places(world.run()) == expected


def test_a_gang_too_large_for_a_search_finds_the_zone_that_has_room_for_all_users_of_its_claim():
    world = world_of(*[("a", 1)] * 39, *[("b", 2)] * 20)
    world.add_gang("g", 40, shape=sharing("zone"))
    assert {world.nodes[name].labels["zone"] for name in places(world.run())} == {"b"}


def test_a_volume_that_is_still_to_be_made_keeps_its_space_from_a_gang():
    world = world_of(("a", 4), ("a", 4))
    world.add("first", shape=scratch(6, a=10))
    world.run().add_gang("g", 2, shape=scratch(3, a=10))
    assert not places(world.run().restart().run(), "g")
    world.delete("first")
    assert len(world.run().running("g")) == 2


@pytest.mark.parametrize("member", [scratch(5, a=9), sharing(NODE_NAME)], ids=["space", "shared"])
def test_seats_that_were_held_without_the_volumes_do_not_let_part_of_a_job_start(member):
    world = world_of(("a", 1), ("a", 1))
    world.add_job("train", 2)
    assert len(world.run().placeholders) == 2
    for index in range(2):
        world.join("train", f"train-{index}", controller="train", shape=member)
        world.run()
    assert not places(world.run(60))


@pytest.mark.parametrize("member", [scratch(5, a=9), sharing(NODE_NAME)], ids=["space", "shared"])
def test_placeholders_for_an_autoscaler_that_bind_out_of_the_volumes_reach_start_nothing(member):
    world = world_of(("a", 1), ("a", 1), autoscaling=True)
    world.add_gang("g", 2, shape=member)
    assert len(world.run(60).gated()) == 2
    assert len(world.made) < 30
    world.set_node("big", node("big", 2, zone="a"))
    for pod in world.live():
        world.edit(pod.name, shape=scratch(5, a=10) if member.volumes[0].size else member)
    assert len(world.run(600).running()) == 2


def test_a_change_of_free_space_does_not_move_a_seat():
    world = world_of(("a", 4))
    world.refuse("hand_over")
    world.add_gang("g", 2, shape=scratch(1, a=10))
    world.run()
    made = list(world.made)
    for pod in world.live():
        world.edit(pod.name, shape=scratch(1, a=9))
    assert made
    assert world.run().made == made


@pytest.mark.parametrize(
    "member",
    [scratch(5, b=10), sharing("zone", selected_node="n1"), shape(nodes=NodeFilter(features=("New",)))],
    ids=["space", "shared", "feature"],
)
def test_a_snapshot_keeps_what_the_plan_needs(member):
    world = world_of(("a", 2), ("b", 3))
    world.set_node("n1", replace(world.nodes["n1"], features=("New",)))
    world.add("busy", shape=shape(3))
    world.run()
    world.add_gang("g", 2, shape=member)
    snapshot = parse_snapshot(msgspec.json.encode(take_snapshot(world.run().core)).decode())
    snapshot.pods = [pod for pod in snapshot.pods if pod.uid != "busy"]
    restored = World([], world.tree)
    snapshot.restore(restored)
    assert places(restored.restart().run()) == {"n1": 2}


def pool(labels, capacity=None, largest=None, expressions=()):
    return Capacity(k8s.Metadata(), "late", k8s.LabelSelector(labels, expressions), capacity, largest)


@pytest.mark.parametrize(
    ("pools", "allowed", "free"),
    [
        pytest.param([pool({"zone": "a"}, "9"), pool({"zone": "b"}, "4")], "ac", {"a": 9}, id="a new zone passes"),
        pytest.param([pool({"zone": "a"}, "9", "4"), pool({"zone": "b"}, "1", "5")], "bc", {"b": 5}, id="the largest"),
        pytest.param([pool({"r": "1", "zone": z}, "9") for z in "ab"], "abc", {"a": 9, "b": 9}, id="several labels"),
        pytest.param([pool({}, "9")], "abc", {"": 9}, id="one pool for all"),
        pytest.param([], "abc", {}, id="no pool"),
        pytest.param([pool({}, "9", None, (k8s.Expression("zone", "In", ("a", "b")),))], "ab", None, id="no sum"),
    ],
)
def test_what_a_driver_publishes_becomes_nodes_and_space(pools, allowed, free):
    space = Space("late")
    for index, each in enumerate(pools):
        assert space.put(("ns", str(index)), each)
    terms, stock = space.offer(5)
    assert "".join(zone for zone in "abc" if NodeFilter(terms).allows(node("n", zone=zone))) == allowed
    assert (stock and dict(stock.counts)) == free


@pytest.mark.parametrize(
    ("operator", "bound", "value", "expected"),
    [
        ("Gt", "900", "1000", True),
        ("Gt", "900", "900", False),
        ("Lt", "0", "-1", True),
        ("Lt", "900", "1000", False),
        ("Gt", "1", "02", False),
        ("Gt", "1", "high", False),
    ],
)
def test_a_toleration_can_compare_numbers(operator, bound, value, expected):
    assert Toleration("sla", operator, bound).tolerates(Taint("sla", value, "NoSchedule")) is expected


@pytest.mark.parametrize(
    ("spec", "feature"),
    [
        (
            {"initContainers": [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]},
            "RestartAllContainersOnContainerExits",
        ),
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
        ({"containers": [{"volumeMounts": [{"bindMountOptions": ["noexec"]}]}]}, "VolumeBindMountOptions"),
    ],
)
def test_a_pod_waits_for_a_node_that_declares_the_feature_which_it_uses(spec, feature):
    def real_node(name, *features):
        body = {"metadata": {"name": name}, "status": {"allocatable": {"pods": 9}, "declaredFeatures": features}}
        return node_of(msgspec.convert(body, k8s.Node))

    world = World([real_node("old")], tree(queue("q")))
    world.add("pod", shape=shape_of(msgspec.convert(spec, k8s.PodSpec), "ns", {}))
    assert f"declares the feature {feature}" in str(world.run().reasons["pod"])
    world.set_node("new", real_node("new", feature))
    assert places(world.run()) == {"new": 1}
