"""In a long backlog of work that all differs, an event gives few lanes a turn, and none that could start is missed."""

import random
from statistics import median

import pytest

from muster.core import loop
from muster.core.incremental import screening
from muster.core.incremental.screening import Screen
from muster.core.values.columns import Column, first_of
from muster.core.values.explanation import Explanation
from muster.core.values.queues import Limit
from tests.unit.builders import amounts, node, queue, roles, shape, tree
from tests.unit.test_reference import assert_every_request_waits
from tests.unit.world import World, Write

HOUR = 3600


@pytest.mark.parametrize("seed", range(5))
def test_a_column_answers_as_a_list_does(seed):
    rng, column, values = random.Random(seed), Column(), {}
    for _ in range(300):
        row = rng.randrange(70)
        values[row] = rng.randrange(2 ** rng.choice([0, 1, 4, 40]))
        column.put(row, values[row])
        among = [each for each in values if rng.random() < 0.5] or [row]
        rows, bound = sum(1 << each for each in among), rng.choice([-1, 2**50, *values.values()])
        assert column.at_most(bound, rows) == sum(1 << each for each in among if values[each] <= bound)
        assert column.at_least(bound, rows) == sum(1 << each for each in among if values[each] >= bound)
        assert first_of(column.least(rows)) == min(among, key=lambda each: (values[each], each))


QUEUES = {
    "nodes": lambda path: queue(path, starvation_delay=60),
    "a max": lambda path: queue(path, max=9, starvation_delay=60),
    "users' limits": lambda path: queue(path, users={"*": Limit(amounts(5))}, starvation_delay=60),
    "maxapplications": lambda path: queue(path, apps=3, fair=True, starvation_delay=60),
    "guarantees": lambda path: queue(path, guaranteed=6, preemption_delay=5, starvation_delay=60),
}


def crowded(seed, limits, count):
    """No two gangs have the same memory. Some have two kinds of pod, and most a time limit."""
    rng = random.Random(seed)
    world = World([node(f"n{n}", 8, memory=4000) for n in range(3)], tree(*map(QUEUES[limits], "ab")), seed)
    world.check_quota = False
    for number, memory in enumerate(rng.sample(range(100, 2000), count)):
        pods, size = rng.choice([1, 1, 2, 4]), shape(rng.choice([1, 1, 2]), memory=memory)
        fields = {"queue": rng.choice("ab"), "user": rng.choice(["ann", "bob"]), "shape": size}
        fields["limit"] = rng.choice([None, 600 + number, 5 * HOUR + number])
        spec = roles(("members", pods, 1), ("helper", 1, 1)) if number % 10 == 0 else None
        world.add_gang(f"g{number}x", pods, spec=spec, **fields)
    return world.run(100), rng


def end_one(world, rng):
    gang = world.pods[rng.choice(sorted(world.running()))].member.gang
    world.finish(*world.running(gang))
    world.run(rng.choice([1, 100]))


@pytest.mark.parametrize("limits", QUEUES)
@pytest.mark.parametrize("seed", range(2))
def test_no_lane_that_could_start_stays_asleep(seed, limits):
    world, rng = crowded(seed, limits, 90)
    for _ in range(15):
        end_one(world, rng)
        assert_every_request_waits(world.core._state)
    assert world.core._state.backlog.indexes


@pytest.mark.parametrize("limits", QUEUES)
def test_an_event_gives_few_of_400_lanes_a_turn(limits, monkeypatch):
    world, rng = crowded(1, limits, 400)
    end_one(world, rng)
    turns, give_turn = [], loop.give_turn
    monkeypatch.setattr(loop, "give_turn", lambda *given: (turns.append(1), give_turn(*given)))
    for _ in range(10):
        end_one(world, rng)
    assert 10 <= len(turns) < 10 * 50


@pytest.mark.parametrize("starvation_delay", [60, 99 * HOUR])
@pytest.mark.parametrize("has_run_before", [False, True])
def test_the_end_of_a_run_seldom_costs_a_look_at_every_like_job_of_another_name(
    has_run_before, starvation_delay, monkeypatch
):
    world, rng = World([4], tree(queue("q", starvation_delay=starvation_delay))), random.Random(1)

    def submit(prefix):
        for number in range(100):
            world.add(f"{prefix}-{number}", series=f"series-{number}")

    if has_run_before:  # Each then has an estimate of its own.
        submit("earlier")
        while running := world.run(rng.randint(1, 9)).running():
            world.finish(*running)
    submit("job")
    world.run(100)
    looks, give_turn, screen = [], loop.give_turn, Screen.first_of
    monkeypatch.setattr(loop, "give_turn", lambda *given: looks[-1].append(1) or give_turn(*given))
    monkeypatch.setattr(Screen, "first_of", lambda *given: looks[-1].append(1) or screen(*given))
    for _ in range(15):
        looks.append([])
        world.finish(rng.choice(sorted(world.running())))
        assert len(world.run(rng.randint(1, 100)).running()) == 4
    assert 1 <= median(map(len, looks)) < 15
    assert_every_request_waits(world.core._state)


def test_room_that_is_reserved_is_not_offered_to_every_queue_first(monkeypatch):
    world = World([1], tree(*(queue(f"q{number}", starvation_delay=10) for number in range(100))))
    for number in range(100):
        world.add(f"job-{number}", queue=f"q{number}")
        world.run(1)
    screened, screen = [], Screen.first_of
    world.run(20)
    monkeypatch.setattr(Screen, "first_of", lambda *given: screened.append(1) or screen(*given))
    world.finish("job-0")
    assert world.run().running() == ["job-1"] and len(screened) < 10


def test_with_few_queues_work_that_is_ahead_of_a_holder_in_fair_order_starts_beside_it(monkeypatch):
    """If the holder went first, the next wide job would get a reservation and keep the small job back."""
    monkeypatch.setattr(screening, "LONG_BACKLOG", 0)
    world = World([6], tree(*(queue(name, starvation_delay=10) for name in ("heavy", "light", "idle"))))
    world.add("steady-heavy", 2, queue="heavy", limit=9 * HOUR)
    world.add("steady-light", 1, queue="light", limit=9 * HOUR)
    world.add("busy", 3, queue="heavy", limit=HOUR)
    world.run(1).add("p-holder", 2, queue="heavy", limit=HOUR)
    world.run(20).add("p-wide", 3, queue="idle", limit=HOUR)
    world.run(20).add("p-small", 1, queue="light", limit=5 * HOUR)
    assert sorted(world.run(HOUR).running("p-")) == ["p-holder", "p-small"]


def test_explain_gives_an_indexed_lane_its_present_reason_and_the_limit_that_would_pass():
    world = World([4], tree(queue("q", starvation_delay=10), queue("calm", starvation_delay=99 * HOUR)))
    for number in range(60):
        world.add(f"huge-{number}", 1000 + number)
    world.add("long", 3, limit=5 * HOUR)
    world.add("short", limit=HOUR)
    world.run().add("large", 4)
    world.run(20).add("small", queue="calm", limit=24 * HOUR)
    world.run().finish("short")
    assert "not enough cpu" in str(world.run().reason("small"))
    world.core.explain(found := Explanation("small", "waits"), "small")
    assert (found.code, found.limit_to_pass) == ("RoomIsKept", 4 * HOUR) and found.kept_for


def test_a_reason_that_keeps_changing_is_written_only_at_the_front_of_a_long_lane():
    world = World([4], tree(queue("q", max=4), queue("other")))
    world.add_many("first", 4)
    world.run().add_many("waiting", 300)
    world.run().add("rival", queue="other")
    written = world.run().tries[Write.REASON]
    world.finish(world.running("first")[0])
    assert world.run().running("rival") and 0 < world.tries[Write.REASON] - written < 30
    last = world.gated("waiting")[-1]
    world.core.explain(found := Explanation(last, "waits"), last)
    assert (world.reason(last).cause().code, found.code) == ("AtMax", "NoRoom")
