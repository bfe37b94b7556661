"""Notice before a preemption, a time limit and a booking."""

from dataclasses import replace

import pytest

from muster.core.values.bookings import Booking
from muster.core.values.dates import rfc3339
from muster.core.values.model import DisruptionBudget, Job, Key, Outcome
from muster.core.values.resources import FrozenMap
from muster.core.values.timing import Timing
from tests.unit.builders import node, queue, sized, tree
from tests.unit.world import World, Write


def marks(world):
    return {pod.name: pod.stops_at - world.now for pod in world.live() if pod.stops_at is not None}


def owner_and_borrower(nodes=(2,), **borrower):
    return World(nodes, tree(queue("owner", guaranteed=4, preemption_delay=1), queue("q", **borrower)))


def told(notice=60, refused=(), **borrower):
    """A victim that has just been told of its preemption."""
    world = owner_and_borrower(**borrower)
    world.refuse(*refused)
    world.add("victim", 2, notice=notice)
    world.run().add("claim", 2, queue="owner")
    return world.run(2)


@pytest.mark.parametrize(("asked", "allowed", "given"), [(60, 120, 60), (600, 120, 120), (3000, 3600, 3000)])
def test_a_victim_runs_until_its_notice_ends(asked, allowed, given):
    world = told(asked, preemption_notice=allowed)
    stops_at = world.pods["victim"].stops_at
    assert marks(world) == {"victim": given}
    assert world.said("Stopping") == [
        f"victim: it stops at {rfc3339(stops_at)}: "
        "it is preempted for ns/claim: queue root.owner is below its guarantee"
    ]
    assert f"notice until {rfc3339(stops_at)}" in str(world.reason("claim"))
    assert world.record("pod:claim").expected_start.at == stops_at
    assert world.run(given - 1).running() == ["victim"]
    assert world.run(1).running() == ["claim"]
    assert not world.said("PreemptionReplanned")
    world.assert_clean()


@pytest.mark.parametrize("case", [{"notice": None}, {"preemption_notice": 0}])
def test_without_notice_a_victim_goes_at_once(case):
    world = told(**case)
    assert world.running() == ["claim"] and not world.said("Stopping")


def test_the_room_of_a_victim_that_exits_is_the_preemptors_at_once():
    world = told()
    world.add("other", 2)
    world.finish("victim")
    assert world.run().running() == ["claim"] and not world.victims
    assert len(world.said("Preempted")) == 1


def test_victims_without_notice_run_on_until_the_others_leave():
    world = owner_and_borrower([3])
    for name, notice in (("short", 20), ("long", 100), ("none", None)):
        world.add(name, notice=notice)
    world.run().add("claim", 3, queue="owner")
    assert marks(world.run(2)) == {"short": 20, "long": 100}
    assert world.run(50).victims == ["short"]
    world.finish("long")
    assert world.run().running() == ["claim"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("change", [lambda w: w.delete("claim"), lambda w: w.set_node("new", node("new", 2))])
def test_a_preemption_that_is_no_longer_needed_is_called_off(change, restart):
    world = told()
    change(world)
    if restart:
        world.restart()
    assert not marks(world.run()) and len(world.said("StopCalledOff")) == 1
    assert not world.run(300).victims and not world.gated()
    world.assert_clean()


@pytest.mark.parametrize("writes", range(1, 8))
def test_a_crash_neither_restarts_nor_loses_a_notice(writes):
    world = owner_and_borrower()
    world.add_gang("g", 2, notice=60)
    world.run().add("claim", 2, queue="owner")
    last = world.writes + writes
    world.crash_after = lambda count: count == last
    assert list(marks(world.run(2)).values()) == [60, 60]
    assert list(marks(world.outage(40).run()).values()) == [20, 20]
    assert not world.run(19).victims
    assert world.run(1).running() == ["claim"] and not world.said("StopCalledOff")


def test_a_refused_mark_does_not_delay_the_stop_and_is_tried_again():
    world = told(refused=[Write.NOTIFY])
    assert not marks(world) and world.said("Stopping") and world.said("WriteRefused")
    assert world.run(60).running() == ["claim"]
    world = told(refused=[Write.NOTIFY])
    world.refusing.clear()
    assert marks(world.run(10)) == {"victim": 50}


def test_a_refused_eviction_takes_the_mark_away():
    world = told(refused=[Write.EVICT])
    assert world.run(61).running() == ["victim"] and not marks(world)


def test_a_gang_job_is_suspended_only_when_its_notice_ends():
    world = owner_and_borrower()
    world.add_job("j", 2, timing=Timing(notice=60))
    world.run().play_job("j")
    world.run().add("claim", 1, queue="owner")
    assert list(marks(world.run(2)).values()) == [60, 60] and not world.jobs["j"].held
    assert len(world.said("Stopping")) == 3  # The Job is told too.
    assert world.run(60).running() == ["claim"] and world.jobs["j"].held


def test_all_pods_that_a_suspension_stops_are_told():
    world = owner_and_borrower()
    world.set_job(Job("j", "ns", "j", survives_eviction=False))
    world.add("asks", controller="j", notice=60)
    world.add("does-not", controller="j")
    world.run().add("claim", 1, queue="owner")
    assert marks(world.run(2)) == marks(world.restart().run()) == {"asks": 60, "does-not": 60}
    assert world.run(60).running() == ["claim"]


def test_a_spared_gang_gets_back_the_member_that_left_on_notice():
    world = owner_and_borrower([3])
    world.scale("g", 2)
    first, _ = (world.add_replica("g", sized(2), notice=60) for _ in range(2))
    world.run().add("claim", 3, queue="owner")
    world.run(2).finish(first, outcome=Outcome.FAILED)
    world.run().delete("claim")
    world.add("other", 2, queue="q")
    world.run().add_replica("g", sized(2), notice=60)
    assert world.run().counts("g") == (2,) and not marks(world)


def test_a_time_limit_holds_during_a_notice():
    world = owner_and_borrower()
    world.add("victim", 2, notice=100, limit=30)
    world.run().add("claim", 2, queue="owner")
    assert marks(world.run(2)) == {"victim": 28}
    assert world.run(28).running() == ["claim"] and world.said("TimeLimitExceeded") and not world.victims


@pytest.mark.parametrize(("asked", "given"), [(None, 300), (20, 20), (900, 900)])
def test_all_work_is_told_before_its_time_limit(asked, given):
    world = World([2])
    world.add_gang("g", 2, limit=1000, notice=asked)
    assert not marks(world.run(999 - given))
    assert list(marks(world.run(1)).values()) == [given, given]
    world.restart().run(given)
    assert not world.running() and len(world.said("Stopping")) == 2
    assert world.said("Stopping")[0].endswith("it reaches its time limit of 16m40s")


def test_the_mark_follows_a_limit_that_changes():
    world = World([1])
    world.add("p", limit=200)
    assert marks(world.run()) == {"p": 200}
    for limit, left in ((250, {"p": 250}), (900, {})):
        world.edit("p", run=replace(world.pods["p"].run, limit=limit))
        assert marks(world.restart().run()) == left


def book(world, starts_in):
    booking = Booking("b", world.now + starts_in, 500, selector=FrozenMap(host="n1"))
    world.set_tree(replace(world.tree, bookings=(booking,)))
    return world.run()


@pytest.mark.parametrize(("size", "stopped"), [(2, 2), (1, 1)])
def test_a_booking_tells_the_pods_that_it_will_stop(size, stopped):
    world = World([1, 1], tree(queue("q")))
    world.add_gang("g", size, pods=2)
    assert not marks(book(world.run(), 1000).run(699))
    doomed = marks(world.run(1))
    assert list(doomed.values()) == [300] * stopped and marks(world.restart().run()) == doomed
    assert sorted(world.run(300).victims) == sorted(doomed)
    world.set_tree(replace(world.tree, bookings=()))
    world.assert_clean()


def test_the_mark_moves_and_goes_with_the_booking():
    world = World([1, 1], tree(queue("q")))
    world.add_gang("g", 2)
    assert set(marks(book(world.run(), 200)).values()) == {200}
    assert set(marks(book(world, 250)).values()) == {250}
    world.set_tree(replace(world.tree, bookings=()))
    assert not marks(world.run()) and not world.run(400).victims


def test_a_booking_that_opens_at_once_gives_the_notice_of_a_preemption():
    world = World([1, 1], tree(queue("q")))
    world.add_gang("g", 2, notice=600)
    assert set(marks(book(world.run(), 0)).values()) == {120}
    assert not world.outage(60).run(59).victims
    assert len(world.run(1).victims) == 2


@pytest.mark.parametrize("is_raised_again", [False, True])
def test_a_lowered_max_gives_notice(is_raised_again):
    def with_max(cpus):
        return tree(queue("q", max=cpus, quota_preemption_delay=5), quota_preemption=True)

    world = World([2], with_max(2))
    world.add_many("p", 2, notice=60)
    world.run().set_tree(with_max(1))
    doomed = marks(world.run(5))
    assert list(doomed.values()) == [60] and marks(world.outage(30).run()) == dict.fromkeys(doomed, 30)
    if is_raised_again:
        world.set_tree(with_max(2))
    assert world.run(30).victims == ([] if is_raised_again else list(doomed)) and not marks(world)
    world.assert_clean()


@pytest.mark.parametrize("protection", ["nothing", "notice", "min-runtime", "budget"])
def test_opportunistic_work_that_is_slow_to_yield_passes_a_reservation_only_by_backfill(protection):
    world = World(
        [2], tree(queue("q", starvation_delay=1), queue("idle", min_runtime=900 * (protection == "min-runtime")))
    )
    if protection == "budget":
        world.set_budget(Key("ns", "all"), DisruptionBudget((), 0))
    world.add("first", limit=600)
    world.run().add("wide", 2)
    fields = {"queue": "idle", "opportunistic": True, "notice": 60 if protection == "notice" else None}
    world.run(5).add("long", limit=9000, **fields)
    world.run().add("short", limit=100, **fields)
    assert world.run().running() == ["first", "long" if protection == "nothing" else "short"]
    assert world.run(595).running() == ["wide"]
