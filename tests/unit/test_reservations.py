"""Who gets a reservation, and what it keeps. The world's clock starts at 1000."""

import random
from dataclasses import replace
from functools import partial
from itertools import count

import pytest

from muster.core import catching_up
from muster.core.incremental import screening
from muster.core.state import time_budget
from muster.core.values.causes import Code
from muster.core.values.constraints import NodeFilter, NodeTerm, PodTerm, Requirement
from muster.core.values.reasons import cause_of
from tests.unit.builders import amounts, node, on, queue, shape, tree
from tests.unit.reserving import DAY, DELAY, HOUR, holders, leaf, reserved
from tests.unit.world import World, Write


def test_a_reservation_is_reviewed_only_once_an_overrun_could_delay_it(monkeypatch):
    world = World([1] * 2, tree(leaf()))
    world.add("limited", limit=10 * HOUR, user="first")
    world.add("overruns", user="second")  # It is expected to end after one hour, then two, four, eight and sixteen.
    world.run().add_gang("wide", 2, limit=HOUR, user="third")
    reviews, review = [], catching_up.review
    assert holders(world.run(DELAY)) == ["wide"]
    monkeypatch.setattr(catching_up, "review", lambda *given: reviews.append(review(*given)) or reviews[-1])
    world.run(8 * HOUR - 2 * DELAY)
    assert not reviews
    world.run(HOUR)
    assert [each.plan.at for each in reviews] == [1000 + 16 * HOUR]


def test_a_restart_keeps_the_reservation_of_a_tenant_whose_work_takes_long():
    world = reserved(queues=tree(leaf(), leaf("other")))
    world.add("long", queue="other", limit=DAY)
    world.run().stopwatch = partial(next, count(0, time_budget.SLICE))
    assert world.restart().run(5).gated("long") and holders(world) == ["wide"]


def test_a_restart_keeps_a_reservation_that_counts_on_work_whose_first_step_is_put_off(monkeypatch):
    world = reserved()
    world.add("long", limit=DAY)
    world.run()
    put_off = iter([True])
    defers = time_budget.TimeBudget.defers

    def defers_the_running_gang_once(self, gang, *more):
        return (gang.key.name == "busy" and next(put_off, False)) or defers(self, gang, *more)

    monkeypatch.setattr(time_budget.TimeBudget, "defers", defers_the_running_gang_once)
    assert world.restart().run(5).gated("long") and holders(world) == ["wide"]


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_work_of_one_age_and_no_known_end_is_taken_to_end_in_the_order_of_its_names(names):
    world = World([3, 3], tree(leaf()))
    for name in names:
        world.add(name, {"a": 3, "b": 2}[name])
    world.run().add("wide", 3)
    world.run(DELAY).add("small")
    assert world.run().running("small")  # Beside b, since the reservation counts on the node of a.


def test_a_reservation_floats_to_the_nodes_that_come_free():
    world = World([2, 2], tree(leaf()))
    world.add("soon", 1, limit=HOUR, shape=shape(nodes=on("n0")))
    world.add("late", 1, limit=DAY, shape=shape(nodes=on("n1")))
    world.run().add("large", 2)
    world.run(DELAY).add("long", limit=DAY)
    assert world.run().pods["long"].node == "n1"
    world.finish("late", "long")
    assert world.run().pods["large"].node == "n1"


def kind(name, gpu=1):
    return shape(0, gpu, nodes=NodeFilter((NodeTerm((Requirement("kind", "In", (name,)),)),)))


def fleet(*queues):
    kinds = ("h100", "h100", "a100", "a100")
    return World([node(f"n{index}", gpu=8, kind=each) for index, each in enumerate(kinds)], tree(*queues))


def test_work_for_other_nodes_has_its_own_reservation_and_work_for_other_resources_passes():
    world = fleet(leaf())
    for each in ("h100", "a100"):
        world.add(f"busy-{each}", shape=kind(each), limit=HOUR)
        world.run().add_gang(f"wide-{each}", 2, shape=kind(each, 8))
    assert holders(world.run(DELAY)) == ["wide-a100", "wide-h100"]
    world.add("p-cpu")
    world.add("p-gpu", shape=kind("a100"))
    assert world.run().running("p-") == ["p-cpu"]
    assert world.run(HOUR).counts("wide-h100", "wide-a100") == (2, 2)


def test_a_reservation_in_quota_keeps_no_node_from_another_queue():
    world = World([5], tree(leaf(max=4), leaf("other")))
    world.add("busy", 3, limit=HOUR)
    world.run().add("large", 4)
    world.run(DELAY).add("p-same")
    world.add("p-other", queue="other")
    assert world.run().running("p-") == ["p-other"] and "in queue root.q" in str(world.reason("p-same"))
    assert world.run(HOUR).running("large")


def test_a_higher_priority_takes_the_reservation_over_once_it_has_waited_too():
    world = reserved()
    world.add_gang("urgent", 4, priority=9, limit=HOUR)
    assert [holders(world.run(step)) for step in (DELAY - 1, 1)] == [["wide"], ["urgent"]]
    assert [world.run(HOUR).counts("urgent", "wide") for _ in range(2)] == [(4, 0), (0, 4)]


def test_room_is_not_kept_from_a_guarantee_that_would_take_it_back():
    world = reserved(queues=tree(leaf(), leaf("owner", guaranteed=2)))
    world.add("claim", queue="owner")
    assert world.run().running("claim") and not world.victims


@pytest.mark.parametrize("in_the_way", ["service", "outsider"])
def test_work_that_fits_only_if_a_service_ends_blocks_nobody_and_is_told_so(in_the_way):
    world = World([4] * 4, tree(leaf()))
    world.add("web", 0.1, service=True) if in_the_way == "service" else world.add_outsider("web", 0.1, "n0")
    world.run().add_gang("wide", 16)
    world.run(HOUR).add_many("small", 20)
    assert world.run().counts("small") == (15,) and cause_of(world.reason("wide")).code == Code.BEHIND_SERVICE
    assert not holders(world) and world.record("wide").expected_start is None
    world.delete("web")
    assert holders(world.run()) == ["wide"]


def test_tiny_pods_that_want_a_node_each_keep_only_what_they_need():
    world = World([4] * 3, tree(leaf(), leaf("other")))
    apart = shape(0.001, anti_affinity=(PodTerm("host", (Requirement("apart", "Exists"),), ("ns",)),))
    world.add("own", shape=apart, labels={"apart": "yes"})
    world.run().add_gang("tiny", 3, shape=apart, labels={"apart": "yes"})
    world.run(HOUR).add_many("tenant", 12, queue="other", user="bob", limit=DAY)
    assert world.run().counts("tenant") == (9,)
    world.finish("own")
    assert world.run().counts("tiny") == (3,)


@pytest.mark.parametrize("limit", [None, HOUR + 60])
@pytest.mark.parametrize("guaranteed", [(0, 0), (16, 8)])
def test_a_stream_of_small_jobs_within_a_guarantee_does_not_pass_a_reservation_for_ever(guaranteed, limit):
    world = fleet(
        *(queue(name, guaranteed=amounts(gpu=n)) for name, n in zip(("nlp", "vision"), guaranteed, strict=True))
    )
    for half_hour in range(6):
        world.finish(*world.running(f"small-{half_hour - 2}"))
        world.run().add(f"small-{half_hour}", queue="vision", shape=kind("h100"), limit=limit)
        if half_hour == 1:
            world.run().add_gang("wide", 2, queue="nlp", user="bob", shape=kind("h100", 8))
        if world.run(1800).running("wide"):
            break
    assert world.counts("wide") == (2,) and half_hour <= (3 if limit else 5) and not world.victims


def overload(seed, check=lambda world: None):
    rng, world = random.Random(seed), World([4] * 3, tree(leaf(), leaf("other")))
    for index in range(40):
        size, cpu, limit = rng.choice([1, 1, 2, 3]), rng.randint(1, 4), rng.randint(20, 300)
        world.add_gang(f"g{index}", size, cpu=cpu, limit=limit, user=f"u{index}", queue=rng.choice(["q", "other"]))
        world.run(5)
    while world.run(200).live():
        assert world.now < DAY
        check(world)
    return world


def assert_nothing_is_forgotten(world):
    waiting = world.gated()
    assert world.restart().run().gated() == waiting


@pytest.mark.parametrize("seed", range(2))
def test_a_long_backlog_is_told_less_often_and_nothing_in_it_is_forgotten(seed, monkeypatch):
    writes = overload(seed).tries[Write.REASON]
    monkeypatch.setattr(screening, "LONG_BACKLOG", 0)
    assert overload(seed).tries[Write.REASON] < writes
    overload(seed, assert_nothing_is_forgotten)


LONGEST = 200


def wait_among_a_stream(seed, users):
    """Random work that keeps to its limits comes for ever. Returns how long a gang that needs much waits in it."""
    rng = random.Random(seed)
    cpus = [rng.choice([2, 4, 6]) for _ in range(rng.randint(2, 4))]
    parent = queue("a", max=rng.choice([None, sum(cpus) - 1]))
    world = World(cpus, tree(parent, *(leaf(path, fair=rng.random() < 0.3) for path in ("a.x", "a.y"))), seed)
    ends, submitted = {}, None
    for step in range(1000):
        world.finish(*(name for name in world.running("p") if world.pods[name].run.started + ends[name] <= world.now))
        if step == 10:
            world.add_gang("wide", sum(cpus) // 2 - bool(parent.max), cpu=2, queue="a.x", user="wide", limit=LONGEST)
            submitted = world.run().now
        # Until the gang has come, nothing is left waiting, so that it is the first in line.
        if submitted or not world.gated():
            limit, user = rng.randint(20, LONGEST), f"u{rng.randrange(users) if users else step}"
            ends[name := f"p{step}"] = rng.choice([1, limit // 2, limit])
            world.add(name, queue=rng.choice(["a.x", "a.y"]), user=user, limit=limit)
        if not submitted:
            world.delete(*world.run().gated())
        if rng.random() < 0.05:
            world.restart()
        if world.run().running("wide") or world.run(DELAY).running("wide"):
            return world.now - submitted
    return float("inf")


@pytest.mark.parametrize("seed", range(15))
def test_with_true_limits_the_first_in_line_waits_for_the_delay_and_one_longest_limit(seed):
    assert wait_among_a_stream(seed, users=None) <= DELAY + LONGEST + DELAY


@pytest.mark.parametrize("seed", range(15))
def test_each_owner_whose_estimates_are_wrong_adds_at_most_one_longest_limit(seed):
    assert wait_among_a_stream(seed, users=2) <= DELAY + (1 + 2) * LONGEST + DELAY


def test_work_that_waits_for_new_nodes_does_not_take_quota_that_is_kept():
    world = World([4], tree(leaf(max=4)), autoscaling=True)
    world.add("busy", 2, limit=100)
    world.run().add_gang("wide", 4)
    assert holders(world.run(DELAY)) == ["wide"]
    world.add("elsewhere", shape=shape(1, nodes=on("none")), limit=5)
    assert cause_of(world.run().reason("elsewhere")).code == Code.ROOM_IS_KEPT and not world.placeholders


def test_work_that_was_kept_back_preempts_once_others_have_taken_the_room():
    parent = replace(leaf("a", max=4), is_parent=True)
    world = World([6], tree(parent, leaf("a.x", guaranteed=2, preemption_delay=1), leaf("b")))
    world.add("busy", 1, queue="a.x", limit=HOUR)
    world.run().add_gang("wide", 4, queue="a.x")
    world.run(DELAY).add("owed", 1, queue="a.x")
    assert cause_of(world.run(2).reason("owed")).code == Code.ROOM_IS_KEPT
    world.add("borrower", 5, queue="b")
    before = world.run(5).running()
    assert world.restart().run(5).running() == before


def test_a_pod_that_never_ends_does_not_idle_the_cluster_for_a_gang_that_needs_all_of_it():
    world = World([8] * 3, tree(queue("q")))
    world.add("endless", 0.2)
    world.run().add_gang("all", 3, cpu=8)
    for index in range(100):
        world.run(500).add(f"short-{index}", user="bob")
        world.run(300).finish(*world.running("short"))
    assert not world.gated("short") and holders(world) == ["all"]


@pytest.mark.parametrize(
    ("settings", "limit", "later_by", "first"),
    [
        ({}, HOUR, HOUR, "short"),
        ({"by_arrival": True}, HOUR, HOUR, "long"),
        ({}, HOUR, 9 * HOUR, "long"),
        ({}, 30 * DAY, DAY, "short"),
        ({}, 30 * DAY, 2 * DAY, "long"),
    ],
)
def test_the_next_reservation_goes_by_arrival_plus_eight_estimates_up_to_two_days(settings, limit, later_by, first):
    world = World([2], tree(leaf(**settings)))
    world.add("busy", 2, limit=3 * DAY)
    world.run().add_gang("holder", 2, limit=DAY)
    world.run(DELAY).add_gang("long", 2, limit=limit)
    world.run(later_by).add_gang("short", 2, limit=60)
    world.run(DELAY).finish("busy")
    assert holders(world.run()) == [first]
