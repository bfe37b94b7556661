"""A time limit that changes while work waits or runs, and how far it may be raised."""

from dataclasses import replace

import pytest

from muster.core.values.bookings import Booking
from muster.core.values.timing import OrderedLimit, Timing
from tests.unit.builders import queue, tree
from tests.unit.world import World

HOUR = 3600
IMPATIENT = tree(queue("q", starvation_delay=1))


def order(world, uid, seconds):
    """Does what the webhook and the readers do with an order that is allowed."""
    ordered = OrderedLimit(seconds, world.now, world.core.time_limit("ns", uid).reservations)
    if job := world.jobs.get(uid):
        member = job.member and replace(job.member, timing=job.member.timing.after(ordered))
        world.set_job(replace(job, member=member, ordered_limit=ordered))
    else:
        member = world.pods[uid].member
        world.edit(uid, member=replace(member, timing=member.timing.after(ordered)))
    world.run(1)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("limit", [600, 2 * HOUR], ids=["lowered", "raised"])
def test_an_order_on_any_member_sets_the_end_of_the_whole_gang(limit, restarts):
    world = World([4])
    world.add_gang("g", 3, limit=HOUR)
    order(world, world.run().running()[-1], limit)
    if restarts:
        world.restart()
    assert len(world.run(limit - 10).running()) == 3
    assert not world.run(20).running() and world.said("TimeLimitExceeded")


def test_an_extension_survives_a_restart_after_the_pod_that_had_it_has_gone():
    world = World([4])
    world.add_gang("g", 2, limit=HOUR)
    first, second = world.run().running()
    order(world, first, 2 * HOUR)
    world.delete(first)
    assert world.run(1).restart().run(HOUR + 60).running() == [second]


def test_a_waiting_gang_is_planned_with_the_limit_that_one_member_was_given():
    world = World([4], IMPATIENT)
    world.add("first", 2, limit=HOUR)
    world.add("filler", 2, limit=60)
    world.add_gang("wide", 4)
    world.run(5).add_gang("short", 2, limit=600)
    order(world, world.run().gated("short")[-1], 9 * HOUR)
    assert world.run(120).running() == ["first"] and "is kept for" in str(world.reason("short"))


def test_a_limit_that_adds_up_counts_earlier_runs_after_an_order_too():
    timing = Timing(HOUR, total_limit=HOUR).after(OrderedLimit(3 * HOUR, 5))
    assert (timing.limit, timing.total_limit) == (3 * HOUR, 3 * HOUR)
    assert timing.after(OrderedLimit(60, 4)) is timing


def test_many_small_extensions_together_delay_a_reservation_by_an_hour_at_most():
    world = World([4], IMPATIENT)
    world.add("w", 3, limit=2 * HOUR)
    world.run().add_gang("wide", 4)
    world.run(5)
    for limit in (2.25 * HOUR, 2.5 * HOUR, 3 * HOUR):
        assert world.core.time_limit("ns", "w").longest == pytest.approx(3 * HOUR)
        order(world, "w", limit)
        world.restart().run(1)
    assert world.core.time_limit("ns", "w").longest == pytest.approx(3 * HOUR)


def test_only_work_that_a_reservation_needs_gone_is_bound_by_it():
    world = World([4, 4, 4], IMPATIENT)
    for name, hours in (("a", 1), ("b", 2), ("c", 9)):
        world.add(name, 4, limit=hours * HOUR)
    world.run().add_gang("wide", 2, cpu=4)
    world.run(5)
    assert [world.core.time_limit("ns", name).longest for name in "abc"] == [pytest.approx(3 * HOUR)] * 2 + [None]
    world.add("d", 4, limit=HOUR)
    assert world.run().core.time_limit("ns", "d").has_run_for is None
    assert world.core.time_limit("another", "a") is None


def test_work_that_other_room_makes_up_for_may_run_on():
    world = World([4, 4], IMPATIENT)
    world.add("a", 4, limit=HOUR)
    world.add("b", 4, limit=1.5 * HOUR)
    world.run().add("next", 4)
    assert world.run(5).core.time_limit("ns", "a").longest is None


def test_a_booking_of_its_nodes_bounds_the_limit():
    world = World([4])
    world.add("w", limit=HOUR)
    world.run().set_tree(tree(queue("q"), bookings=(Booking("firmware", world.now + 5 * HOUR, HOUR),)))
    view = world.run().core.time_limit("ns", "w")
    assert view.longest == pytest.approx(5 * HOUR) and "booking" in view.obstacle
