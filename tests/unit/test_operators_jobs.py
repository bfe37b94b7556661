"""The core's rules for an operator's object: its pod sets, its sizes, and stopping it by suspension."""

import itertools
import random
from dataclasses import replace

import pytest

from muster.core.values.model import Phase
from tests.unit.builders import node, on, pod_sets, queue, shape, tree
from tests.unit.world import World, Write

OWNER_AND_BORROWER = tree(queue("q"), queue("owner", guaranteed=100, preemption_delay=0))
IN_ONE_RACK, LATER = {"topology": "rack"}, {"made_at_once": 0}


def submit(world, name, spec, **fields):
    """Makes the pods that an operator makes at once."""
    if name not in world.jobs:
        world.add_object(name, spec)
    return [
        world.add_part(name, spec, group.name, **fields) for group in spec.groups for _ in range(group.made_at_once)
    ]


def racks_of(world, prefix):
    return {world.nodes[world.pods[name].node].labels.get("rack") for name in world.running(prefix)}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_preempted_job_is_suspended_then_resumed_and_keeps_its_age(restarts):
    world, spec = World([4], OWNER_AND_BORROWER, grace=2), pod_sets("j", ("worker", 2, 2))
    submit(world, "j", spec)
    world.run(5).add("younger", 4)
    world.add("claim", 4, queue="owner")
    assert world.run(1).jobs["j"].held and not world.tries[Write.EVICT]
    if restarts:
        world.restart()
    assert not world.run(5).jobs["j"].held and world.running() == ["claim"]
    submit(world, "j", spec)
    world.run().finish("claim")
    assert world.run().counts("j") == (2,) and world.gated() == ["younger"]
    world.assert_clean()


@pytest.mark.parametrize(("is_vital", "left"), [(False, 2), (True, 0)])
def test_an_extra_goes_alone_unless_that_would_fail_the_job(is_vital, left):
    world, spec = World([3], OWNER_AND_BORROWER), pod_sets("j", ("worker", 2, 1))
    submit(world, "j", spec, is_vital=is_vital)
    world.scale("j/worker", 3)
    world.add_part("j", spec, "worker", is_vital=is_vital)
    world.run().add("claim", 1, queue="owner")
    assert world.run(1).counts("j") == (left,) and world.tries[Write.SUSPEND] == is_vital


def test_the_preemptors_job_is_named_to_its_victims():
    world, evictions = World([2], OWNER_AND_BORROWER), []
    world.evicted = lambda _, action: evictions.append(action.message)
    world.add("borrower", 2)
    submit(world.run(), "j", pod_sets("j", ("worker", 2, 1)), queue="owner")
    assert world.run(1).counts("j") == (2,) and "preempted for pytorchjob/j in namespace ns" in evictions[0]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_pod_that_comes_later_keeps_its_seat_for_as_long_as_the_job_wants_it(restarts):
    world, spec = World([3], OWNER_AND_BORROWER), pod_sets("j", ("head", 1, 2), ("submitter", 1, 1, LATER), timeout=50)
    submit(world, "j", spec)
    world.run().add("rival", 1)
    if restarts:
        world.restart()
    assert world.run(500).counts("j") == (1,) and world.gated() == ["rival"] and not world.said("GangBroken")
    world.scale("j/submitter", 0)
    assert "rival" in world.run().running()
    world.assert_clean()


def test_a_gang_that_is_edited_while_it_reserves_waits_at_its_new_size():
    world, spec = World([4]), pod_sets("j", ("worker", 3, 1))
    world.schedule = lambda _: False
    first = submit(world, "j", spec)
    assert world.run().record("j").phase is Phase.RESERVING
    larger = pod_sets("j", ("worker", 5, 1))
    for name in first:
        world.edit(name, member=replace(world.pods[name].member, spec=larger))
    del world.schedule
    world.add_part("j", larger, "worker")
    world.add_part("j", larger, "worker")
    assert not world.run(30).running() and not world.placeholders


@pytest.mark.parametrize(("wanted", "comes_after", "keeps"), [(2, 10, True), (2, 25, False), (0, 0, False)])
def test_a_gang_that_loses_all_its_pods_keeps_its_room_briefly_while_the_job_wants_them(wanted, comes_after, keeps):
    world, spec = World([2]), pod_sets("j", ("worker", 2, 1))
    first = submit(world, "j", spec)
    world.run().add("rival", 2)
    world.run().delete(*first)
    world.run().scale("j/worker", wanted)
    assert bool(world.run(comes_after).gated("rival")) == keeps
    submit(world, "j", spec)
    assert world.run().counts("j") == (2 if keeps else 0,)
    world.assert_clean()


def test_a_launcher_need_not_be_in_its_workers_rack_and_a_lost_worker_returns_to_it():
    nodes = [node("login", 1), node("a1", 1, rack="a"), *(node(f"b{n}", 1, rack="b") for n in range(3))]
    world, spec = World(nodes), pod_sets("j", ("launcher", 1, 1, LATER), ("worker", 2, 1, IN_ONE_RACK))
    launcher = replace(spec.groups[0], shape=shape(1, nodes=on("login")))
    spec = replace(spec, groups=(launcher, spec.groups[1]))
    lost, _ = submit(world, "j", spec)
    world.run().add_part("j", spec, "launcher")
    assert world.run().counts("j") == (3,) and racks_of(world, "j-worker") == {"b"}
    world.drain(world.pods[lost].node)
    world.add_part("j", spec, "worker")
    assert world.run().counts("j") == (3,) and racks_of(world, "j-worker") == {"b"}


def test_a_set_that_fits_no_rack_says_so():
    world = World([node("a", 2, rack="a"), node("b", 2, rack="b")])
    submit(world, "j", pod_sets("j", ("head", 1, 1), ("worker", 3, 1, IN_ONE_RACK)))
    assert "task group worker must share one value of node label rack" in str(world.run().reason("j"))
    assert "rack" in world.said("Waiting")[0]


def test_preemption_clears_one_rack_for_each_set_and_no_more():
    world = World([node(f"{rack}{n}", 1, rack=rack) for n in range(3) for rack in "abcde"], OWNER_AND_BORROWER)
    world.add_many("borrower", 15)
    spec = pod_sets("j", ("first", 3, 1, IN_ONE_RACK), ("second", 2, 1, IN_ONE_RACK))
    submit(world.run(), "j", spec, queue="owner")
    assert world.run(1).counts("j") == (5,) and len(world.victims) == 5
    assert len(racks_of(world, "j-first")) == len(racks_of(world, "j-second")) == 1


@pytest.mark.parametrize("seed", range(40))
def test_sets_with_racks_of_their_own_start_exactly_if_some_choice_of_racks_fits(seed):
    choose = random.Random(seed).randint
    racks, sizes = [choose(1, 6) for _ in range(choose(1, 4))], [choose(1, 4) for _ in range(choose(1, 4))]
    world = World([node(f"n{rack}-{n}", 1, rack=str(rack)) for rack, size in enumerate(racks) for n in range(size)])
    submit(world, "j", pod_sets("j", *((f"s{n}", size, 1, IN_ONE_RACK) for n, size in enumerate(sizes))))

    def fits(choice):
        return all(sum(s for s, r in zip(sizes, choice, strict=True) if r == n) <= room for n, room in enumerate(racks))

    can_fit = any(map(fits, itertools.product(range(len(racks)), repeat=len(sizes))))
    assert world.run().counts("j") == (sum(sizes) if can_fit else 0,)
    assert all(len(racks_of(world, f"j-s{n}")) == can_fit for n in range(len(sizes)))
