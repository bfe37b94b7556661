"""Whichever write is refused, muster backs off, says why on the user's object, and goes on once it is taken."""

import pytest

from muster.core.gangs.prediction import STAGE_PATIENCE
from muster.core.values.causes import Code
from muster.core.values.model import Job, OnTimeout, Outcome, Phase
from muster.core.values.reasons import cause_of
from tests.unit.builders import queue, sized, tree
from tests.unit.world import POLICY, World, Write

HOUR = 3600
QUEUES = tree(queue("owner", guaranteed=2, preemption_delay=1), queue("q"), queue("quick", by_nomination=True))


def a_gang(world):
    world.add_gang("g", 2)
    return lambda: world.counts("g") == (2,)


def a_gang_job(world):
    world.add_job("g", 2)
    return lambda: not world.jobs["g"].held


def a_waiting_pod(world):
    world.add("g", 99)
    return lambda: "g" in world.reasons


def a_hard_gang_that_times_out(world):
    world.add_gang("g", 2, cpu=99, spec=sized(2, timeout=1, on_timeout=OnTimeout.FAIL))
    return lambda: all(pod.outcome is Outcome.FAILED for pod in world.pods.values())


def a_broken_gang(world):
    world.add_gang("g", 2, spec=sized(2, timeout=1))
    world.delete(world.run().running()[0], disrupted=True)
    return lambda: not world.live()


def a_broken_gang_job(world):
    world.add_job("g", 2, timeout=1)
    world.run().play_job("g")
    world.run().delete(world.running()[0])
    world.run().join("g", "g-held", controller="g", other_gates=True)
    return lambda: not world.running()


def a_preemptor(world):
    world.add("victim", 2)
    world.run().add_gang("g", 2, queue="owner")
    return lambda: world.counts("g") == (2,)


def a_suspended_victim(world):
    world.set_job(Job("g", "ns", "g", held=True))
    return lambda: not world.jobs["g"].held


def a_stale_nomination(world):
    world.add("g", 99, nominated="n0")
    return lambda: not world.pods["g"].nominated


def a_pod_past_its_limit(world):
    world.add("g", limit=10)
    return lambda: not world.live()


CASES = [
    (Write.EXPIRE, a_pod_past_its_limit),
    (Write.LIFT_GATE, a_gang),
    (Write.DELETE_PLACEHOLDER, a_gang),
    (Write.RESUME, a_gang_job),
    (Write.RESUME, a_suspended_victim),
    (Write.REASON, a_waiting_pod),
    (Write.FAIL, a_hard_gang_that_times_out),
    (Write.EVICT, a_broken_gang),
    (Write.SUSPEND, a_broken_gang_job),
    (Write.GANG_RECORD, a_preemptor),
    (Write.NOMINATE, a_stale_nomination),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("write", "case"), CASES)
def test_a_refused_write_is_told_and_tried_at_most_a_few_times_a_minute_until_it_is_taken(write, case, seed):
    world = World([2], QUEUES, seed)
    world.refuse(write)
    is_done = case(world)
    world.run(600)
    assert not is_done()
    assert 1 <= len(world.said("WriteRefused")) <= 4 and all(POLICY in each for each in world.said("WriteRefused"))
    before = world.tries[write], len(world.made)
    world.run(600)
    assert world.tries[write] - before[0] <= 60 and len(world.made) - before[1] <= 22
    world.refusing.clear()
    world.run(61)
    assert is_done()
    world.assert_clean()


def test_a_job_that_cannot_be_resumed_is_not_said_to_run_and_gives_its_seats_back_at_its_timeout():
    world = World([2])
    world.refuse(Write.RESUME)
    world.add_job("j", 2, timeout=100)
    world.run().add("next", 2)
    record = world.run(99).record("j")
    assert (record.phase, record.cause.code) == (Phase.RESERVING, Code.WRITE_REFUSED) and POLICY in record.message
    assert world.run(2).running() == ["next"]


def test_a_gang_whose_pods_take_no_update_backs_off_holds_nothing_and_has_the_words_in_its_record():
    world = World([4])
    world.refuse(Write.LIFT_GATE, Write.NOMINATE, Write.REASON, of="g")
    world.add_gang("g", 2)
    assert len(world.run(25).made) <= 12 and not world.placeholders and POLICY in world.record("g").message
    world.add("other", 4)
    assert world.run().running() == ["other"]


def test_the_words_are_on_the_pods_where_only_the_gate_is_refused():
    world = World([4])
    world.refuse(Write.LIFT_GATE)
    world.add_gang("g", 2)
    assert POLICY in str(world.run(20).reason("g")) and cause_of(world.reason("g")).code == Code.WRITE_REFUSED
    assert not any(pod.nominated for pod in world.live())


def test_one_member_whose_gate_stays_does_not_leave_the_other_running_for_good():
    world = World([4])
    world.add_gang("g", 2, spec=sized(2, timeout=100))
    world.refuse(Write.LIFT_GATE, of=world.gated()[0])
    assert world.run(99).counts("g") == (1,) and world.run(2).counts("g") == (0,)


def test_a_gang_that_cannot_be_nominated_falls_back_on_placeholders():
    world = World([2], QUEUES)
    world.refuse(Write.NOMINATE)
    world.add_gang("g", 2, queue="quick")
    assert world.run(2).counts("g") == (2,) and len(world.made) == 2


def test_nobody_is_evicted_for_a_plan_that_could_not_be_saved_and_a_victims_seats_stay():
    world = World([2], QUEUES)
    world.add_job("victim", 2, timeout=2 * HOUR)
    world.run().join("victim", "victim-0", controller="victim")
    world.run(STAGE_PATIENCE + 1).refuse(Write.GANG_RECORD, of="claim")
    world.run().add_gang("claim", 2, queue="owner")
    assert not world.run(HOUR).victims and len(world.placeholders) == 1 and POLICY in str(world.reason("claim"))


def test_history_is_written_once_it_may_be():
    world = World([2])
    world.refuse(Write.HISTORY)
    world.add("p")
    world.run(10).finish("p")
    assert world.run(600).tries[Write.HISTORY] <= 22 and not world.history.runs
    world.refusing.clear()
    assert world.run(61).history.runs["user:ann"] == (10,)


@pytest.mark.parametrize("write", [Write.GANG_RECORD, Write.QUEUE_RECORD])
def test_a_record_is_written_and_deleted_once_it_may_be(write):
    world = World([2])

    def stored():
        return bool(world.records) if write is Write.GANG_RECORD else "root.q" in world.queue_records

    for change, expected in ((lambda: world.add_gang("g", 2), True), (lambda: world.delete(*world.running()), False)):
        world.refuse(write)
        change()
        before = world.run(600).tries[write]
        assert stored() != expected and world.run(600).tries[write] - before <= 22
        world.refusing.clear()
        world.run(61)
        assert stored() == expected
    world.assert_clean()
