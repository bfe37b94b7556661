"""A gang ends whole or gone within its timeout, and a prediction of its members never keeps it from running."""

from dataclasses import replace

import pytest

from muster.core.values.causes import Code
from muster.core.values.constraints import UNREACHABLE, Taint, Volume
from muster.core.values.model import Outcome, Phase
from muster.core.values.reasons import BROKE_UP, cause_of
from muster.core.values.resources import FrozenMap
from tests.unit.builders import amounts, node, on, queue, roles, shape, sized, tree
from tests.unit.world import World

TIMEOUT = 150
PAIR = sized(2, timeout=TIMEOUT)


def running_pair(*nodes, cpu=2):
    world = World(nodes, tree(queue("q", max=2 * cpu), queue("other")))
    world.scale("g", 2)
    names = [world.add_replica("g", PAIR, cpu=cpu) for _ in range(2)]
    assert world.run().running("g") == names
    return world, names


def cut_off(world, pod):
    found = world.nodes[world.pods[pod].node]
    world.set_node(found.name, replace(found, taints=(Taint(UNREACHABLE, "", "NoSchedule"),)))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_member_on_a_dead_node_is_not_counted_and_its_replacement_takes_the_spare(restarts):
    world, (lost, kept) = running_pair(2, 2, 2)
    cut_off(world, lost)
    world.run()
    assert (world.restart() if restarts else world).run().record("g").groups[0].running == 1
    world.add("rival", 2, queue="other")
    world.edit(lost, gone_by=world.now + 30, disrupted=True)
    new = world.run().add_replica("g", PAIR, cpu=2)
    assert world.run(TIMEOUT + 10).running() == [kept, new]


@pytest.mark.parametrize(
    ("last_state", "is_kept"),
    [
        pytest.param({}, False, id="deleted"),
        pytest.param({"outcome": Outcome.FAILED, "gone_by": 0}, False, id="deleted, and exits with an error"),
        pytest.param({"outcome": Outcome.FAILED}, True, id="failed"),
        pytest.param({"disrupted": True}, True, id="evicted"),
    ],
)
def test_an_executors_seat_is_kept_unless_its_driver_let_it_go(last_state, is_kept):
    world = World([2])
    world.join("app", "driver", "driver", roles(("driver", 1, 1), ("executor", 1, 1), elastic=True), leader=True)
    world.run().join("app", "executor", "executor", controller="driver")
    world.run().add("rival", queue="other")
    assert world.run().running() == ["driver", "executor"]
    world.delete("executor", **last_state)
    assert world.run().running() == (["driver"] if is_kept else ["driver", "rival"])


def test_with_no_spare_the_rest_of_the_gang_goes_at_its_timeout():
    world, (lost, kept) = running_pair(2, 2)
    cut_off(world, lost)
    assert kept in world.run(TIMEOUT - 1).running()
    assert kept not in world.run(2).running() and world.said("GangBroken")


def test_a_member_that_starts_in_time_keeps_its_gang_and_counts_from_then():
    world, (slow, _) = running_pair(4)
    world.edit(slow, pending_since=world.now)
    assert world.run(TIMEOUT - 1).record("g").groups[0].running == 1
    world.edit(slow, pending_since=None)
    assert world.run(TIMEOUT).record("g").groups[0].running == 2 and not world.victims


@pytest.mark.parametrize("restarts", [False, True])
def test_a_spare_member_that_is_stuck_does_not_cut_a_later_repair_short(restarts):
    world, (lost, _) = running_pair(6)
    world.set_tree(tree(queue("q")))
    world.scale("g", 3)
    spare = world.add_replica("g", PAIR, cpu=2)
    assert spare in world.run().running()
    world.edit(spare, pending_since=world.now, start_error="ImagePullBackOff")
    world.run(TIMEOUT + 10).delete(lost)
    world = world.run(1).restart() if restarts else world.run(1)
    assert not world.run(TIMEOUT - 10).victims
    assert world.run(20).victims


def test_a_gang_that_keeps_breaking_pauses_twice_as_long_each_time_also_over_a_restart():
    world, names = running_pair(4)
    pauses = []
    for _ in range(3):
        world.edit(names[0], pending_since=world.now, start_error="ImagePullBackOff")
        assert not world.run(TIMEOUT).live("g")
        broke_at, names = world.now, [world.add_replica("g", PAIR, cpu=2) for _ in range(2)]
        assert world.run().restart().run().reason("g") is BROKE_UP
        while not world.running("g"):
            world.run(1)
        pauses.append(world.now - broke_at)
    assert pauses == [10, 20, 40]


@pytest.mark.parametrize(("wanted", "rival_starts"), [(2, False), (1, True)], ids=["rolling update", "scale-down"])
def test_a_deleted_members_seat_is_kept_only_while_its_workload_wants_a_pod(wanted, rival_starts):
    world, (first, second) = running_pair(4)
    world.add("rival", 2, queue="other")
    world.run().scale("g", wanted)
    world.delete(second)
    assert world.run(5).running() == [first, *["rival"] * rival_starts]


def test_staged_members_get_seats_after_a_pause_and_only_if_all_fit():
    world = World([2, 2], tree(queue("q")))
    world.add("holder", 2)
    world.scale("g", 2)
    first = world.add_replica("g", PAIR, cpu=2)
    assert cause_of(world.run(9).reason("g")).code == Code.MISSING_MEMBERS
    assert cause_of(world.run(2).reason("g")).code == Code.NO_ROOM
    world.finish("holder")
    assert world.run().running() == [first] and len(world.placeholders) == 1
    second = world.add_replica("g", PAIR, cpu=2)
    assert world.run().running() == [first, second] and not world.placeholders


def test_pods_without_a_controller_are_never_predicted():
    world = World([4], tree(queue("q")))
    world.add_gang("g", 2, pods=1)
    assert not world.run(3600).running() and not world.made


def test_the_missing_members_share_what_the_declared_total_leaves():
    world = World([8], tree(queue("q")))
    world.add_replica("g", sized(3, resources=amounts(7)), cpu=1)
    world.run(11)
    assert [each.shape.request["cpu"] for each in world.placeholders.values()] == [3000, 3000]


def test_a_prediction_that_could_never_fit_gives_way_to_a_bolder_one():
    """The head is pinned to a node that it fills, and the worker will not be."""
    world = World([2, 2], tree(queue("q")))
    head = world.add_replica("g", PAIR, shape=shape(2, nodes=on("n0")))
    assert world.run(11).running() == [head]
    assert [each.node for each in world.placeholders.values()] == ["n1"]


def test_a_held_job_that_could_never_fit_is_resumed_and_planned_from_its_pods():
    world = World([2, 2], tree(queue("q")))
    world.check_starts = False
    world.add_job("j", 2, cpu=3)
    assert not world.run().jobs["j"].held and not world.placeholders
    for index in range(2):
        world.join("j", f"j-{index}", cpu=2, controller="j")
    assert len(world.run().running()) == 2 and world.record("j").phase is Phase.RUNNING


@pytest.mark.parametrize(
    ("volumes", "starts"),
    [
        pytest.param([Volume(f"ns/{name}", "ebs") for name in "ab"], True, id="within the attach limit"),
        pytest.param([Volume(f"ns/{name}", "ebs") for name in "abc"], False, id="past the attach limit"),
        pytest.param([Volume("ns/a", "ebs")] * 3, True, id="a shared volume is attached once"),
        pytest.param([Volume(f"ns/{name}", "nfs") for name in "abc"], True, id="another driver"),
        pytest.param([Volume("ns/a", exclusive=True)] * 2, False, id="ReadWriteOncePod"),
    ],
)
def test_a_gang_whose_volumes_do_not_all_fit_does_not_start(volumes, starts):
    world = World([replace(node("n0", 8), attach_limits=FrozenMap(ebs=2))], tree(queue("q")))
    for index, volume in enumerate(volumes):
        world.join("g", f"g-{index}", spec=sized(len(volumes)), shape=shape(volumes=(volume,)))
    assert len(world.run().running()) == len(volumes) * starts
