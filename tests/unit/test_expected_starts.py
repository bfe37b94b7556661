"""When waiting work is told that it will start. The world's clock starts at 1000."""

import pytest

from muster.core.values.timing import Basis, ExpectedStart
from tests.unit.builders import queue, tree
from tests.unit.reserving import HOUR, leaf, reserved, teach
from tests.unit.world import World, Write


def test_an_expected_start_says_what_it_rests_on():
    world = World([2], tree(leaf()))
    world.add("unknown", 2, user="first")
    world.run().add_gang("a", 2, limit=HOUR, user="second")
    world.add_gang("b", 2, user="first")
    world.add_gang("c", 2, user="third")
    assert world.run(60).record("a").expected_start == ExpectedStart(1000 + HOUR, Basis.HISTORY)
    world.finish("unknown")
    began = world.now
    assert [world.run(60).record(name).expected_start for name in "bc"] == [
        ExpectedStart(began + HOUR, Basis.LIMITS),
        ExpectedStart(began + HOUR + 60, Basis.HISTORY),
    ]
    assert world.record("a").expected_start is None
    assert world.restart().run().record("b").expected_start == ExpectedStart(began + HOUR, Basis.LIMITS)


def test_work_that_comes_and_goes_does_not_rewrite_the_records_of_those_that_wait():
    world = reserved()
    for index in range(20):
        world.add_gang(f"later{index}", 4, limit=HOUR)
    before = world.run(60).tries[Write.GANG_RECORD]
    for index in range(100):
        world.add(f"small-{index}", limit=20, user="bob")
        assert world.run().running(f"small-{index}")
        world.run(20)
    assert world.tries[Write.GANG_RECORD] == before
    assert world.record("later19").expected_start.at == 1000 + 21 * HOUR


@pytest.mark.parametrize(("real_wait", "expected_wait"), [(50, 100), (150, 150)])
def test_expected_starts_get_the_margin_that_recent_ones_would_have_needed(real_wait, expected_wait):
    def forecast_wait(name):
        teach(world, name, 100).add(f"{name}-busy", 2, user=name)
        world.run().add_gang(f"{name}-next", 2, limit=5)
        return world.run().record(f"{name}-next").expected_start.at - world.now

    world = World([2], tree(queue("q")))
    for index in range(20):
        assert forecast_wait(f"u{index}") == 100
        world.run(real_wait).finish(f"u{index}-busy")
        world.run().run(60)
    world.restart()
    assert forecast_wait("last") == expected_wait


@pytest.mark.parametrize("sizes", [(3, 2, 1), (5, 5, 1), (5, 5, 2)])
def test_small_jobs_that_share_the_room_of_one_large_pod_give_all_of_it_back(sizes):
    """Their shares have no exact float, so a plain sum would leave the large pod just short of room for ever."""
    world = World([sum(sizes)], tree(leaf()))
    world.add("busy", sum(sizes), limit=HOUR)
    for index, cpu in enumerate(sizes):
        world.run(1).add_gang(f"small{index}", 1, cpu=cpu, limit=HOUR + index)
    world.run(1).add_gang("large", 1, cpu=sum(sizes), limit=2 * HOUR)
    assert world.run(60).record("large").expected_start.at == 1000 + 2 * HOUR + len(sizes) - 1
