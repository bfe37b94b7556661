"""The promises, on seeded runs of the state machines. MUSTER_RUNS and MUSTER_SEED choose more, or other, runs.

With MUSTER_SHRINK set, a failing run is cut down to its essentials, which can take minutes.
"""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.unit import machine
from tests.unit.builders import queue, roles, tree
from tests.unit.world import World

RUNS, SEED = int(os.environ.get("MUSTER_RUNS", "120")), int(os.environ.get("MUSTER_SEED", "0"))
QUICK = settings(
    max_examples=RUNS,
    stateful_step_count=30,
    deadline=None,
    phases=[Phase.generate, *[Phase.shrink] * ("MUSTER_SHRINK" in os.environ)],
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize("kind", [machine.Healthy, machine.Faulty, machine.Autoscaling])
def test_no_order_of_events_breaks_a_promise(kind):
    run_state_machine_as_test(seed(SEED)(lambda: kind()), settings=QUICK)


@pytest.mark.parametrize("number", range(2, 60, 5))  # These seeds give no flavors, so the gang spans both nodes.
def test_a_drain_beside_borrowers_breaks_no_promise(number):
    """Random runs seldom leave preemption as a gang's only repair, so these runs begin with that."""
    cluster = machine.Faulty()
    cluster.open(cpus=[2, 4], queues=number, seed=number, grace=number % 2 * 2)
    try:
        cluster.a_node_is_drained_while_borrowers_fill_the_cluster(number)
        assert cluster.world.judged["preemption"] or cluster.world.judged["break-up"]
    finally:
        cluster.teardown()


def test_killed_after_any_one_write_the_outcome_is_the_same():
    def play(crash_after):
        world = World([4, 4], tree(queue("q", max=6)))
        world.crash_after = crash_after
        world.add_gang("first", 2)
        world.join("spark", "spark-driver", "driver", roles(("driver", 1, 1), ("executor", 3, 1)), leader=True)
        world.add_gang("third", 2, cpu=1)
        world.add_gang("fourth", 2, cpu=1)
        world.run()
        world.join("spark", "spark-1", "executor")
        world.finish(*world.running("first"))
        world.run(10)
        deadlines = {key.name: (record.phase, record.deadline) for key, record in world.records.items()}
        return world.writes, (sorted(world.running()), len(world.placeholders), world.usage(), deadlines)

    writes, expected = play(None)
    assert writes > 30 and len(expected[0]) == 4
    for last in range(1, writes + 1):
        assert play(lambda count, last=last: count == last)[1] == expected, f"killed after write {last}"
    assert play(lambda _: True)[1] == expected
