"""Time limits stop work, and estimates come from what ran before. The world's clock starts at 1000."""

from dataclasses import replace

import pytest

from muster.core.state.timeline import expected_end
from muster.core.values.model import Job, Outcome
from muster.core.values.queues import Properties
from muster.core.values.timing import Basis, Run, Timing
from tests.unit.builders import queue, roles, sized, tree
from tests.unit.world import World

NEVER = float("inf")


@pytest.mark.parametrize(
    ("timing", "default", "most", "limit"),
    [
        (Timing(), None, None, None),
        (Timing(50), 10, None, 50),
        (Timing(), 10, 100, 10),
        (Timing(), None, 100, 100),
        (Timing(500), None, 100, 500),  # The max was lowered after the pod was accepted.
        (Timing(deadline=50), 10, None, None),
        (Timing(pod_deadline=500), 10, 100, 100),
        (Timing(service=True), 10, 100, None),
        (Timing(500, service=True), 10, 100, 500),
    ],
)
def test_a_limit_is_the_jobs_own_or_else_its_queues(timing, default, most, limit):
    assert timing.limit_in(Properties(default_time_limit=default, max_time_limit=most)) == limit


def a_pod(world):
    world.add("g-0", limit=100)


def a_gang(world):
    world.add_gang("g", 2, limit=100)


def a_gang_job(world):
    world.add_job("g", 2, limit=100)
    while world.jobs["g"].held:
        world.run(1)
    world.play_job("g", limit=100)


def a_driver(world):
    spec = roles(("driver", 1, 1), ("executor", 1, 1), elastic=True)
    world.join("g", "g-driver", "driver", spec, leader=True, limit=100)
    world.run().join("g", "g-executor", "executor")


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("submit", [a_pod, a_gang, a_gang_job, a_driver])
def test_work_runs_for_its_limit_and_no_longer(submit, restarts):
    world = World([2])
    submit(world)
    running = world.run().running()
    began = world.pods[running[0]].run.started
    world.run(50)
    if restarts:
        world.restart()
    assert world.run(began + 99 - world.now).running() == running
    assert not world.run(1).running() and not world.jobs
    assert "time limit of 1m40s" in world.said("TimeLimitExceeded")[0]
    world.assert_clean()


def test_waiting_is_not_counted_and_the_room_comes_free_after_the_grace_period():
    world = World([2], grace=30)
    world.add_gang("a", 2, limit=100)
    world.run().add_gang("b", 2, limit=100)
    assert [world.run(step).counts("a", "b") for step in (129, 1, 129, 1)] == [(2, 0), (0, 2), (0, 2), (0, 0)]


def test_a_member_that_comes_late_ends_with_its_gang():
    world = World([3])
    world.add_gang("g", 2, limit=100)
    world.run(90).add_gang("g", 2, pods=1, spec=sized(2), limit=100)
    assert [world.run(step).counts("g") for step in (9, 1)] == [(3,), (0,)]


def test_a_preempted_job_has_its_whole_limit_again():
    world = World([2], tree(queue("q"), queue("owner", guaranteed=2, preemption_delay=1)))
    world.add_job("g", 2, limit=100)
    world.run().play_job("g")
    world.run(80).add("claim", 2, queue="owner")
    assert world.run(500).running() == ["claim"]
    world.finish("claim")
    world.run().play_job("g")
    assert [world.run(step).counts("g") for step in (99, 1)] == [(2,), (0,)]
    assert "queue:root.q" in world.run(5).history.runs and world.history.runs["queue:root.q"] == (100,)


def test_a_queues_limit_spares_services_and_work_that_ran_before_it_was_set():
    world = World([3], tree(queue("q")))
    world.add("earlier")
    world.run().set_tree(tree(queue("q", default_time_limit=100)))
    world.add("service", service=True)
    world.add("job")
    assert world.run(101).restart().run(1000).running() == ["earlier", "service"]


def after_runs(*runs):
    """Each run is its seconds and the fields of its pod."""
    world = World([1], tree(queue("q"), queue("other")))
    for index, (seconds, fields) in enumerate(runs):
        world.add(f"run-{index}", **fields)
        world.run().run(seconds).finish(f"run-{index}")
    return world.run(5)


ANN, BOB, NIGHTLY = {}, {"user": "bob"}, {"series": "nightly"}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("runs", "fields", "estimate"),
    [
        ([], ANN, 3600),
        ([], {"limit": 70}, 70),
        ([(900, ANN), (50, ANN), (20, ANN)], ANN, 50),
        ([(50, ANN)], {"limit": 30}, 30),
        ([(50, ANN)], {"limit": 700}, 700),
        ([(50, {"limit": 700}), (20, ANN)], {"limit": 700}, 50),
        ([(50, {"limit": 700})], {"limit": 700, "cpu": 0.5}, 700),
        ([(50, {"cpu": 0.5}), (20, ANN), (20, ANN)], {"cpu": 0.5}, 50),
        ([(50, {"cpu": 0.5})], ANN, 50),
        ([(50, NIGHTLY)], {**NIGHTLY, "limit": 700}, 50),
        ([(50, ANN)], {"queue": "other"}, 50),
        ([(300, NIGHTLY), (20, ANN), (20, ANN)], NIGHTLY, 300),
        ([(20, ANN)], NIGHTLY, 20),
        ([(10, BOB), (900, BOB), (30, BOB)], ANN, 30),
        ([(10, BOB)], {"limit": 700}, 700),
        ([(10, BOB)], {"queue": "other"}, 3600),
        ([(50, ANN)], {"service": True}, None),
        ([(50, ANN), (900, {"service": True})], ANN, 50),
    ],
)
def test_an_estimate_rests_on_the_best_that_is_known(runs, fields, estimate, restarts):
    world = after_runs(*runs)
    if restarts:
        world.restart()
    world.add("p", **fields)
    assert world.run().pods["p"].run.estimate == estimate


def test_an_estimate_stops_nothing_and_sets_no_timer():
    world = after_runs((10, ANN))
    world.add("p")
    assert world.run().core.next_timer() is None and world.run(10**6).running() == ["p"]


@pytest.mark.parametrize(
    ("end", "teaches"),
    [
        (lambda world: world.finish("g-a", "g-b"), True),
        (lambda world: world.finish("g-a", "g-b", outcome=Outcome.FAILED), True),
        (lambda world: (world.finish("g-a"), world.run(5).delete("g-b")), True),  # As an operator cleans up.
        (lambda world: world.delete("g-a", "g-b"), False),
        (lambda world: world.delete("g-a", "g-b", gone_by=0, outcome=Outcome.SUCCEEDED), False),
        (lambda world: world.delete("g-a", "g-b", disrupted=True), False),
        (lambda world: (world.finish("g-a"), world.run().run(3600).delete("g-b")), False),
    ],
)
def test_only_a_run_that_ends_by_itself_teaches(end, teaches):
    world = World([2])
    for name in ("g-a", "g-b"):
        world.join("g", name, spec=sized(2))
    end(world.run().run(20))
    assert bool(world.run(10).history.runs) == teaches


@pytest.mark.parametrize(
    ("run", "now", "end"),
    [
        (Run(0), 5, (NEVER, Basis.UNKNOWN)),
        (Run(0, 100, 100), 5, (100, Basis.LIMITS)),
        (Run(0, None, 100), 99, (100, Basis.HISTORY)),
        (Run(0, None, 100), 100, (pytest.approx(102), Basis.HISTORY)),
        (Run(0, None, 100), 103, (200, Basis.HISTORY)),
        (Run(0, None, 100), 500, (800, Basis.HISTORY)),
        (Run(0, 1000, 100), 111, (200, Basis.HISTORY)),
        (Run(0, 105, 100), 100, (105, Basis.LIMITS)),
        (Run(0, 100, 100), 100, (130, Basis.HISTORY)),
    ],
)
def test_work_that_outruns_its_estimate_is_expected_later(run, now, end):
    assert expected_end(run, now) == end


def test_a_deadline_is_planned_with_and_never_enforced():
    world = World([2], tree(queue("q", default_time_limit=10)))
    world.add("first", 2, pod_deadline=100)
    world.run().add_gang("next", 2)
    assert world.run().record("next").expected_start.at == world.now + 100
    world.edit("first", member=replace(world.pods["first"].member, timing=Timing(deadline=3600)))
    assert world.run(200).running() == ["first"] and not world.said("TimeLimitExceeded")
    assert world.record("next").expected_start.at == world.now + 3400


@pytest.mark.parametrize("has_one_completion", [True, False])
def test_a_limit_fails_a_job_of_one_completion_and_only_the_pod_of_any_other(has_one_completion):
    world = World([2])
    world.set_job(Job("j", "ns", "j", has_one_completion=has_one_completion))
    world.add("j-0", limit=100, controller="j")
    world.run(50).add("j-1", limit=100, controller="j")
    assert world.run(51).running() == ([] if has_one_completion else ["j-1"])
    assert ("j" in world.jobs) != has_one_completion


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("timing", "second_run"), [(Timing(60), 60), (Timing(60, total_limit=60), 20)])
def test_kueues_limit_adds_up_across_preemptions(timing, second_run, restarts):
    world = World([2], tree(queue("q"), queue("owner", guaranteed=2, preemption_delay=0)))
    world.add_job("j", 2, timing=timing)
    world.run().play_job("j")
    world.run(40).add("owner", 2, queue="owner")
    assert world.run(100).running() == ["owner"]
    (world.restart() if restarts else world).finish("owner")
    world.run().play_job("j")
    assert world.run(second_run - 1).counts("j") == (2,) and not world.run(2).running()
