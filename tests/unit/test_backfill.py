"""Which work may start ahead of a reservation. The world's clock starts at 1000."""

import random

import pytest

from muster.core.values.causes import Code
from muster.core.values.reasons import cause_of
from tests.unit.builders import tree
from tests.unit.reserving import DAY, DELAY, HOUR, holders, leaf, reserved, teach
from tests.unit.world import World, Write


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("size", "fields", "passes"),
    [
        (4, {"limit": HOUR - DELAY}, 2),
        (4, {"limit": HOUR}, 0),
        (4, {}, 0),
        (4, {"service": True}, 0),
        (3, {"limit": DAY}, 1),
        (3, {"service": True}, 1),
    ],
)
def test_work_passes_if_it_ends_in_time_or_leaves_the_reservation_whole(size, fields, passes, restarts):
    world = reserved(size)
    if restarts:
        world.restart()
    world.add_many("small", 2, **fields)
    assert world.run().counts("small") == (passes,)
    assert world.run(HOUR - DELAY).counts("wide") == (size,)


def test_work_that_is_kept_back_is_told_a_limit_that_does_pass():
    world = reserved()
    world.add("small")
    for _ in range(12):
        reason = world.run(290).reason("small")
        assert cause_of(reason).code == Code.ROOM_IS_KEPT and 0 < reason.limit <= 1000 + HOUR - world.now
    assert world.tries[Write.REASON] < 4 + 12
    world.add("shorter", limit=reason.limit)
    assert world.run().running("s") == ["shorter"]


def test_the_shortest_passes_first():
    world = reserved()
    world.add("blocker", 1, limit=50)
    world.add("other", 1, limit=3000)
    world.run()
    for name, limit in (("long", 900), ("short", 100), ("middle", 500)):
        world.add(f"p-{name}", limit=limit, user=name)
    assert [world.run(step).running("p-") for step in (50, 100, 500)] == [["p-short"], ["p-middle"], ["p-long"]]


@pytest.mark.parametrize("restarts", [False, True])
def test_an_owner_whose_estimate_delayed_a_reservation_passes_it_again_only_by_a_limit(restarts):
    world = teach(teach(reserved(), "liar", 5), "honest", 5)
    world.add("outruns", user="liar")
    assert world.run().running("outruns")
    world.run(HOUR)
    if restarts:
        world.restart()
    for name, user, limit in (("p-guess", "liar", None), ("p-limit", "liar", 60), ("p-other", "honest", None)):
        world.add(name, user=user, limit=limit)
    assert world.run().running("p-") == ["p-limit", "p-other"]


@pytest.mark.parametrize(("limit", "passes"), [(HOUR, False), (None, True)])
@pytest.mark.parametrize("restarts", [False, True])
def test_for_work_with_a_limit_the_bar_holds_for_those_that_waited_behind_the_holder(limit, passes, restarts):
    world = teach(reserved(3), "liar", 5)
    world.add_gang("next", 4, user="third")
    world.add_many("outruns", 2, user="liar")
    assert world.run().counts("outruns") == (2,)
    assert world.run(HOUR + 100).counts("wide") == (0,)
    world.finish(*world.running("outruns"))
    assert holders(teach(teach(world.run(), "liar", 5), "liar", 5, "taught")) == ["next"]
    if restarts:
        world.restart()
    world.add("p", user="liar", limit=limit, series="taught")
    assert bool(world.run().running("p")) == passes


def test_a_gang_spreads_out_to_leave_a_reservation_whole():
    world = World([4, 4, 4], tree(leaf()))
    world.add("busy", 3, limit=HOUR)
    world.run().add_gang("wide", 3, cpu=3)
    world.run(DELAY).add_gang("small", 3, user="bob")
    assert world.run().counts("small") == (3,) and world.run(HOUR).counts("wide") == (3,)


@pytest.mark.parametrize(("limit", "passes"), [(7 * DAY, False), (2 * HOUR + 1, False), (2 * HOUR - 300, True)])
def test_short_runs_let_work_pass_only_if_its_limit_ends_within_an_hour_of_the_reserved_start(limit, passes):
    world = reserved()
    for index in range(2):
        world.add(f"debug-{index}", user="bob", series="train", limit=200)
        world.run().run(120).finish(f"debug-{index}")
    world.run().add("real", user="bob", series="train", limit=limit)
    assert bool(world.run().running("real")) == passes


@pytest.mark.parametrize("seed", range(10))
def test_no_work_is_let_past_a_reservation_by_a_limit_that_ends_over_an_hour_after_its_start(seed):
    """Each job takes whole nodes and the gang needs them all, so any job that starts is in its way."""
    rng, world = random.Random(seed), World([1] * 6, tree(leaf()))
    world.add("busy", limit=6 * HOUR)
    world.run().add_gang("wide", 6, limit=HOUR, user="second")
    world.run(DELAY)
    passed = 0
    for index in range(40):
        limit = rng.choice([600, 2 * HOUR, 1000 + 6.5 * HOUR - world.now, 8 * HOUR, 7 * DAY])
        world.add(name := f"p{index:02}", user=rng.choice("ab"), series=rng.choice("xy"), limit=limit)
        if world.run().running(name):
            passed += world.now + limit > 1000 + 6 * HOUR
            assert world.now + limit <= 1000 + 7 * HOUR
            world.run(rng.choice([30, 200])).finish(name)
        else:
            world.delete(name)
        world.run(300)
    assert passed
