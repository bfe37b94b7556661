"""Planning DRA devices one by one: shares, partitions and alternatives."""

import csv
import json
import random
from dataclasses import replace

import msgspec
import pytest

from muster.core.values.allocator import Allocator, devices_needed
from muster.core.values.devices import ALL, Allocation, Capacity, Choice, Device, DeviceRequest
from muster.core.values.resources import FrozenMap, parse_quota, share, show_amount
from muster.dialects import gpu_fractions
from muster.kube import dra
from muster.kube import objects as k8s
from muster.simulator.sharing import with_shared_devices, with_shares
from tests.cluster import objects
from tests.unit.builders import GPU, node, queue, shape, tree
from tests.unit.test_commands import muster
from tests.unit.test_snapshots import running, simulation
from tests.unit.world import World


def sharing(*gpus):
    return [with_shared_devices(node(f"n{index}", 64, count), [GPU]) for index, count in enumerate(gpus)]


def taking(amount):
    return {"shape": with_shares(shape(1, 1), {GPU: str(amount)}, [GPU])}


def add_in_turn(world, queue="q", **amounts):
    for name, amount in amounts.items():
        world.add(name, queue=queue, **taking(amount))
        world.run()


def devices_of(world, prefix=""):
    return {(pod.node, each.device) for pod in world.live(prefix) for each in pod.devices}


def test_four_quarters_share_one_device_and_cost_one():
    world = World(sharing(2, 2), tree(queue("q", max=FrozenMap({GPU: 1}))))
    world.add_many("p", 5, **taking(0.25))
    assert len(world.run().running("p")) == 4 and len(devices_of(world)) == 1
    assert "max of 1 nvidia.com/gpu" in str(world.reason("p"))
    world.finish(world.running("p")[0])
    world.finish(world.run().running("p")[0])
    world.restart()
    assert world.run().queue_records["root.q"].used[GPU] == 0.75


def test_a_share_joins_a_device_in_use_even_where_another_node_is_a_tighter_fit():
    world = World(sharing(8), tree(queue("q")))
    add_in_turn(world, a=0.5)
    world.set_node("tight", with_shared_devices(node("tight", 64, 1), [GPU]))
    add_in_turn(world, b=0.25)
    assert len(devices_of(world)) == 1


@pytest.mark.parametrize(("first", "then"), [(0.75, 0.5), (0.5625, 0.75)])
def test_the_remains_of_two_devices_do_not_add_up(first, then):
    world = World(sharing(2), tree(queue("q")))
    add_in_turn(world, a=first, b=first, c=then)
    assert world.pods["c"].gated and "no free device suits its claims" in str(world.reason("c"))
    world.finish("a")
    assert world.run().pods["c"].node


def test_a_gang_whose_shares_fit_only_in_sum_holds_nothing():
    world = World(sharing(2), tree(queue("q")))
    world.add_gang("g", 3, **taking(0.625))
    assert not world.run().placeholders and world.reason("g").is_hopeless()


def test_a_whole_device_is_freed_by_preempting_the_shares_of_one_device():
    queues = queue("owner", guaranteed=FrozenMap({GPU: 1}), preemption_delay=1), queue("q")
    world = World(sharing(2), tree(*queues))
    add_in_turn(world, a=0.25, b=0.25, c=0.25, d=0.25, e=0.5, f=0.25)
    world.finish("d")
    add_in_turn(world, "owner", whole=1)
    world.run(60)
    assert world.pods["whole"].node and {pod.name for pod in world.live("")} - {"whole"} in ({*"abc"}, {*"ef"})


def test_sums_of_shares_are_exact_and_read_well():
    third = share(1, 3)
    assert third * 3 <= 1 and third + 0.25 + 10**6 - 10**6 - third == 0.25
    assert [show_amount(GPU, each) for each in (third, third * 3, 10.0, 0.0, 2.5)] == ["0.3333", "1", "10", "0", "2.5"]
    assert 3 * parse_quota(GPU, "0.1") <= parse_quota(GPU, "0.3") and parse_quota("memory", "0.5") == 1


@pytest.mark.parametrize(
    ("policy", "asked", "taken"),
    [
        ({}, None, 80),
        ({}, 81, None),
        ({"default": 10}, None, 10),
        ({"least": 10, "step": 20}, 1, 10),
        ({"least": 10, "step": 20}, 11, 30),
        ({"least": 10, "step": 20, "most": 40}, 31, None),
        ({"sizes": (20, 40)}, 21, 40),
        ({"sizes": (20, 40)}, 41, None),
    ],
)
def test_a_share_is_rounded_up_as_the_drivers_policy_says(policy, asked, taken):
    assert Capacity(80, **policy).taken_by(asked) == taken


def asking(*choices):
    return (DeviceRequest(tuple(Choice(*each) for each in choices)),)


MIXED = replace(node("n"), devices=(Device("big", ("any", "large")), Device("little", ("any",))))


@pytest.mark.parametrize(
    ("requests", "taken", "expected"),
    [
        pytest.param(asking(("any",)) + asking(("large",)), [], ["little", "big"], id="one pod's requests backtrack"),
        pytest.param(asking(("large",), ("any",)), ["big"], ["little"], id="the first alternative that is free"),
        pytest.param(asking(("any", ALL)), [], ["big", "little"], id="all"),
        pytest.param(asking(("any", ALL)), ["big"], None, id="all means that none may be in use"),
    ],
)
def test_the_devices_that_a_pod_gets(requests, taken, expected):
    found = Allocator(MIXED, map(Allocation, taken)).allocate(requests)
    assert (found and [each.device for each in found]) == expected


def test_unlike_pods_must_fit_in_either_order():
    assert devices_needed(MIXED, [], [asking(("large",)), asking(("any",))]) is None
    assert devices_needed(MIXED, [Allocation("big")], [asking(("any",))]) == 2


def test_a_partition_rules_out_those_that_overlap_it():
    parts = [
        Device(name, (name[:4],), counters=FrozenMap(m=n)) for name, n in (("full", 2), ("half0", 1), ("half1", 1))
    ]
    host = replace(node("n"), devices=tuple(parts), device_counters=FrozenMap(m=2))
    assert devices_needed(host, [], [asking(("half",))] * 2) == 2
    assert devices_needed(host, [Allocation("half0")], [asking(("full",))]) is None


def test_a_request_of_v1beta1_has_no_exactly():
    (wanted,) = msgspec.convert({"name": "r", "deviceClassName": "gpu", "count": 2}, dra.Request).alternatives
    assert (wanted.device_class_name, wanted.count) == ("gpu", 2)


HAMI = {"containers": [{"resources": {"limits": {GPU: "1", "nvidia.com/gpumem": "3000"}}}]}


@pytest.mark.parametrize(
    ("fields", "refused"),
    [
        ({"notes": {"gpu-fraction": "0.5"}}, True),
        ({"notes": {"gpu-memory": "2000"}, "schedulerName": "kai-scheduler"}, True),
        ({"notes": {"gpu-fraction": "0.5"}, "schedulerName": "runai-scheduler"}, False),
        ({"notes": {"gpu-fraction": "0.5"}, "resourceClaims": [{"name": "gpu"}]}, False),
        ({"containers": [{"resources": {"limits": {"volcano.sh/vgpu-number": "1"}}}]}, True),
        (HAMI, True),
        (HAMI | {"schedulerName": "hami-scheduler"}, False),
    ],
)
def test_a_peers_fraction_is_refused_unless_its_own_scheduler_gets_the_pod(fields, refused):
    pod = msgspec.convert(objects.pod("p", **fields), k8s.Pod)
    assert ("capacity.requests" in gpu_fractions.problem_of(pod, ("kai-scheduler",))) == refused


def simulate(tmp_path, nodes, *jobs):
    (tmp_path / "q.yaml").write_text(
        'partitions: [{name: default, queues: [{name: root, submitacl: "*", queues: [{name: q}]}]}]'
    )
    listed = [{"name": f"j{n}", "queue": "q", "runs": "1h", "resources": {GPU: each}} for n, each in enumerate(jobs)]
    (tmp_path / "w.yaml").write_text(json.dumps({"nodes": [nodes], "jobs": listed}))
    return muster("simulate", tmp_path / "q.yaml", tmp_path / "w.yaml", "--jobs", tmp_path / "jobs.csv")


def test_the_simulator_keeps_a_share_on_one_device(tmp_path):
    assert simulate(tmp_path, {"resources": {GPU: 2}, "shared": [GPU]}, 0.75, 0.75, 0.5, 0.25).exit_code == 0
    rows = csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines())
    assert {row["name"]: int(row["started"]) for row in rows} == {"j0": 0, "j1": 0, "j2": 3600, "j3": 0}


@pytest.mark.parametrize(("shared", "amount", "cause"), [(GPU, 1.5, "neither whole"), ("cpu", 1, "needs a device")])
def test_the_simulator_refuses_what_cannot_be_shared(tmp_path, shared, amount, cause):
    result = simulate(tmp_path, {"resources": {GPU: 2, "cpu": 2}, "shared": [shared]}, amount)
    assert result.exit_code == 1 and cause in result.stderr


def test_a_snapshot_keeps_who_has_which_device():
    world = World(sharing(2), tree(queue("q")))
    add_in_turn(world, a=0.75, b=0.75, c=0.5, d=0.25)
    simulated = simulation(world)
    simulated.run(10)
    assert set(running(simulated)) == {*"abd"}
    assert [simulated.pods[name].devices for name in "abd"] == [world.pods[name].devices for name in "abd"]


@pytest.mark.parametrize("seed", range(4))
def test_random_shares_all_run_in_the_end_and_none_is_released_without_a_device(seed):
    pick = random.Random(seed)
    queues = (queue(name, guaranteed=FrozenMap({GPU: 1.5}), preemption_delay=1, starvation_delay=5) for name in "qr")
    world = World(sharing(1, 2, 2), tree(*queues), seed)
    for step in range(30):
        size = taking(pick.choice([0.2, 0.25, 1 / 3, 0.5, 0.75, 1]))
        world.add_gang(f"g{step}x", pick.choice([1, 2, 3]), queue=pick.choice("qr"), **size)
        world.run(2)
        assert all(pod.gated or pod.node for pod in world.live(""))
        if pick.random() < 0.6 and (started := world.running("")):
            world.finish(*world.running(pick.choice(started).partition("-")[0]))
        if pick.random() < 0.2:
            world.restart()
    while started := world.run(600).running(""):
        world.finish(*started)
    assert not [pod.name for pod in world.live("") if pod.gated]
    assert not world.core._state.ledger.accounts.queues["root"].used[GPU]
