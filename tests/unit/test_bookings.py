"""Bookings, in the core. The world's clock starts at 1000."""

import random
from dataclasses import replace

import pytest

from muster.core.values.bookings import Booking
from muster.core.values.constraints import UNREACHABLE, Taint
from muster.core.values.model import DisruptionBudget, Key
from muster.core.values.resources import FrozenMap
from tests.unit.builders import node, queue, tree
from tests.unit.world import World

HOUR, DAY = 3600, 86400
START = 1000 + 10 * HOUR
END = START + 4 * HOUR
RACK = FrozenMap(rack="0")
MAINTENANCE = Booking("firmware", START, 4 * HOUR)
LAUNCH = Booking("launch", START, 4 * HOUR, nodes=2, queue="root.llm")
DOWN = (Taint(UNREACHABLE, "", "NoSchedule"),)


def queues(*bookings, **settings):
    return tree(queue("q", **settings), queue("llm"), bookings=bookings)


def cluster(*bookings, **settings):
    """Four nodes of one CPU. The first two are in rack 0."""
    return World([node(f"n{index}", 1, rack=str(index // 2)) for index in range(4)], queues(*bookings, **settings))


def until(world, moment):
    return world.run().run(moment - world.now)


def nodes_of(world, prefix):
    return {world.pods[name].node for name in world.running(prefix)}


def picked(world):
    return [set(each.picked) for each in world.queue_records["root"].bookings]


@pytest.mark.parametrize("restarts", [False, True])
def test_work_that_would_overlap_waits_is_told_why_and_starts_when_the_booking_ends(restarts):
    world = cluster(MAINTENANCE)
    world.add_gang("long", 2, limit=11 * HOUR)
    world.add("fits", limit=10 * HOUR)
    assert world.run().running() == ["fits"]
    assert str(world.reason("long")) == (
        "booking firmware keeps the nodes that it needs for maintenance from 1970-01-01T10:16:40Z to "
        "1970-01-01T14:16:40Z; a time limit of 8h or less would let it run before then"
    )
    assert world.run(60).record("long").expected_start.at == END
    assert until(world, START - HOUR + 1).reason("long").limit == 45 * 60
    world.add("short", limit=1800)
    assert world.run().running("short")
    if restarts:
        until(world, START + 5).restart()
    assert [until(world, moment).counts("long") for moment in (END - 1, END)] == [(0,), (2,)] and not world.victims


@pytest.mark.parametrize("fields", [{"limit": DAY}, {}, {"service": True}])
def test_work_goes_elsewhere_if_it_can(fields):
    world = cluster(replace(MAINTENANCE, selector=RACK), Booking("all", START + 9 * DAY, HOUR))
    world.add_many("p", 2, **fields)
    assert nodes_of(world.run(), "p") == {"n2", "n3"}


def test_work_with_no_limit_starts_with_a_warning_unless_its_estimate_overlaps():
    world = cluster(MAINTENANCE)
    world.add("early")
    until(world, START - 600).add("late")
    assert world.run().running() == ["early"] and world.core.bookings()[0].meets.names == ["ns/pod/early"]
    assert world.said("BookingAhead") == [
        "early: it has no time limit, and booking firmware preempts it if it still runs at 1970-01-01T10:16:40Z"
    ]
    assert not until(world, START - 1).victims and world.run(1).victims == ["early"]


@pytest.mark.parametrize("is_down_at_the_start", [False, True])
def test_at_the_start_only_what_must_go_is_preempted(is_down_at_the_start):
    world = cluster(shielded=True, min_runtime=DAY)
    world.add("lone", limit=DAY)
    world.run().add_gang("elastic", 1, limit=DAY)
    world.run().add_gang("elastic", 1, pods=2, limit=DAY)
    on = {pod.node: pod.name for pod in world.run().live()}
    booked = [Booking(name, START, HOUR, selector=FrozenMap(host=name)) for name in ("n0", "n3")]
    world.set_tree(queues(*booked, shielded=True, min_runtime=DAY))
    until(world, START - 1)
    if is_down_at_the_start:
        world.outage(60)
    assert sorted(world.run(60).victims) == sorted([on["n0"], on["n3"]])


def test_a_gang_goes_whole_and_within_its_disruption_budget():
    world = cluster()
    world.add_gang("g", 3, service=True)
    world.set_budget(Key("ns", "all"), DisruptionBudget((), 2))
    world.run().set_tree(queues(replace(MAINTENANCE, selector=FrozenMap(host="n0"))))
    assert not until(world, START + 60).victims
    world.set_budget(Key("ns", "all"), DisruptionBudget((), 3))
    assert len(world.run().victims) == 3


def test_the_booked_queue_starts_on_time_on_its_own_nodes_first_and_past_any_reservation():
    world = cluster(LAUNCH, starvation_delay=1)
    world.add_many("service", 4, limit=9 * HOUR)
    until(world, START - HOUR + 60).add_many("long", 3, limit=DAY)
    assert nodes_of(world.run(), "long").isdisjoint(picked(world)[0]) and world.counts("long") == (2,)
    world.add_gang("wide", 4, limit=DAY)
    until(world, START + 5).add_gang("launch", 2, queue="llm", limit=7 * DAY)
    assert nodes_of(world.run(), "launch") == picked(world)[0] and not world.victims


def test_the_booked_queue_uses_its_nodes_before_others_and_is_bound_by_its_max():
    world = cluster()
    world.set_tree(tree(queue("llm", max=3), bookings=(replace(LAUNCH, nodes=None, selector=FrozenMap(rack="1")),)))
    until(world, START).add_gang("g", 3, queue="llm")
    world.add("over", queue="llm")
    assert nodes_of(world.run(), "g") > {"n2", "n3"} and world.gated() == ["over"]


def test_the_booked_queue_is_expected_to_start_when_its_booking_preempts_the_work_in_the_way():
    world = cluster()
    world.add_many("busy", 4, limit=7 * DAY)
    world.run().set_tree(queues(LAUNCH))
    world.add_gang("launch", 2, queue="llm")
    assert world.run(60).record("launch").expected_start.at == START
    assert until(world, START).counts("launch", "busy") == (2, 2)


def test_a_reservation_is_planned_after_the_booking_so_the_nodes_stay_busy_until_it():
    world = cluster(MAINTENANCE, starvation_delay=1)
    world.add("busy", limit=2 * HOUR)
    world.run().add_gang("wide", 4, limit=9 * HOUR)
    world.run(60).add("backfill", limit=9 * HOUR)
    assert world.run().running("backfill") and world.record("wide").expected_start.at == END
    world.add("stream", limit=DAY)
    assert until(world, END).counts("wide") == (4,)


def test_opportunistic_work_uses_a_queues_idle_booking_but_not_nodes_in_maintenance():
    world = cluster(replace(MAINTENANCE, selector=RACK), LAUNCH)
    until(world, START - 1).add_many("filler", 4, opportunistic=True, limit=DAY)
    assert world.run().counts("filler") == (4,)
    assert nodes_of(world.run(1), "filler") == {"n2", "n3"}
    world.add("filler-again", opportunistic=True)
    world.add("launch", queue="llm")
    assert world.run().running("launch") and world.counts("filler") == (1,)


def test_idle_nodes_are_picked_and_kept_and_one_that_dies_is_replaced():
    world = cluster()
    world.add_many("service", 2, service=True)
    world.run().set_tree(queues(LAUNCH, replace(LAUNCH, name="second", nodes=1, queue="root.q")))
    first, second = picked(world.run())
    assert first == {"n2", "n3"} and first.isdisjoint(second)
    world.delete(*world.running())
    assert picked(world.run().restart().run()) == [first, second]
    world.set_node("n2", replace(world.nodes["n2"], taints=DOWN))
    assert picked(world.run()) == [{"n0", "n1", "n3"} - second, second]
    world.set_node("n3", None)
    assert world.run().core.bookings()[0].record.count == 1
    world.set_node("new", node("new", 1))
    assert "new" in picked(world.run())[0]


def test_nodes_that_go_down_in_their_maintenance_are_not_replaced():
    world = cluster(replace(MAINTENANCE, nodes=2))
    (before,) = picked(until(world, START + 1))
    world.set_node(min(before), None)
    world.set_node(max(before), replace(world.nodes[max(before)], taints=DOWN))
    assert picked(world.run()) == picked(world.restart().run()) == [before] and world.core.bookings()


def test_a_repeating_booking_comes_again_and_work_that_fits_no_gap_blocks_nobody():
    world = cluster(replace(MAINTENANCE, every=DAY), starvation_delay=1)
    world.add_gang("too-long", 4, limit=DAY)
    until(world, END + 3 * DAY).add("p", limit=20 * HOUR)
    assert world.run().running() == ["p"] and "1970-01-05T10:16:40Z" in str(world.reason("too-long"))
    assert not world.queue_records["root.q"].reservations


def test_a_lost_seat_is_repaired_even_on_a_node_that_is_booked_later():
    world = cluster()
    world.add_job("g", 2, limit=DAY)
    world.run().play_job("g")
    world.run().set_tree(queues(MAINTENANCE))
    world.drain(min(nodes_of(world.run(), "g")))
    world.run().play_job("g")
    assert world.run().counts("g") == (2,)


def test_a_year_of_bookings_costs_nothing_at_rest():
    world = cluster(*(Booking(f"b{index}", START + index * 8 * HOUR, HOUR, nodes=1) for index in range(1000)))
    assert world.run().core.next_timer() == START


@pytest.mark.parametrize("seed", range(12))
def test_no_work_is_on_nodes_booked_for_others_and_none_with_a_limit_is_preempted_for_them(seed):
    rng = random.Random(seed)
    bookings = [
        Booking(
            f"b{index}",
            1000 + rng.randint(100, 900),
            rng.randint(50, 300),
            rng.choice([None, 1000]),
            rng.choice([RACK, FrozenMap()]),
            rng.choice([None, 1, 2]),
            rng.choice(["", "root.llm"]),
        )
        for index in range(3)
    ]
    world, unlimited = cluster(*bookings, starvation_delay=20), set()
    for index in range(60):
        fields = {"limit": rng.choice([None, 30, 100, 400]), "opportunistic": rng.random() < 0.2}
        world.add_gang(name := f"g{index:02}", rng.randint(1, 3), queue=rng.choice(["q", "llm"]), **fields)
        if fields["opportunistic"] or not fields["limit"]:
            unlimited.add(name)
        if world.run(rng.choice([1, 30, 90])).running() and rng.random() < 0.5:
            world.finish(*world.running(rng.choice(world.running())[:3]))
        if rng.random() < 0.1:
            started = set(world.run().running())
            assert set(world.restart().run().running()) == started
        for view in world.run().core.bookings():
            for pod in world.live() if view.record.start <= world.now else ():
                may_stay = view.record.queue and (
                    pod.member.owner.queue == view.record.queue or (pod.run and pod.run.opportunistic)
                )
                assert may_stay or pod.node not in view.nodes
    assert {name[:3] for name in world.victims} <= unlimited


def test_overlaps_agree_with_a_walk_through_time():
    rng = random.Random(0)
    for _ in range(300):
        pair = [Booking("b", rng.randint(0, 30), rng.randint(1, 5), rng.choice([None, 6, 8, 12, 15])) for _ in range(2)]
        walked = any(all((w := each.window_after(t)) and w.start <= t for each in pair) for t in range(200))
        assert pair[0].overlaps(pair[1]) == pair[1].overlaps(pair[0]) == walked, pair
