"""Opportunistic work, and budgets, which make work opportunistic or let it wait. The world's clock starts at 1000."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from muster.core.values.dates import Period
from muster.core.values.facts import BudgetSpent
from muster.core.values.flavors import Flavor
from muster.core.values.queues import Budget, Limit
from muster.core.values.resources import FrozenMap
from tests.unit.builders import amounts, node, queue, shape, tree
from tests.unit.world import World

HOUR, DAY = 3600, 86400
MONDAY, FEBRUARY = 4 * DAY, 31 * DAY


def filled(*queues, cpus=(4,), **settings):
    world = World(cpus, tree(*(queues or [queue("q"), queue("idle")]), **settings))
    world.add_many("filler", sum(cpus), queue="idle", opportunistic=True)
    assert world.run().counts("filler") == (sum(cpus),)
    return world


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("idle", "fields", "settings"),
    [
        ({}, {}, {}),
        ({}, {"queue": "idle"}, {}),
        ({"guaranteed": 4}, {}, {}),
        ({"shielded": True}, {"priority": -5, "may_preempt": False}, {}),
        ({}, {}, {"preemption": False}),
    ],
)
def test_any_other_work_takes_the_room_at_once_and_no_more_than_it_needs(idle, fields, settings, restarts):
    world = filled(queue("q"), queue("idle", **idle), **settings)
    if restarts:
        world.restart()
    world.add_gang("g", 3, **fields)
    assert world.run().counts("g", "filler") == (3, 1)


@pytest.mark.parametrize("limits", [{"max": 4}, {"users": {"*": Limit(amounts(4))}}, {"apps": 4}])
def test_it_counts_against_every_limit_and_yields_that_too(limits):
    world = World([9], tree(queue("q", **limits)))
    world.add_many("filler", 5, opportunistic=True)
    assert world.run().counts("filler") == (4,)
    world.add("p")
    assert world.run().running("p") and world.counts("filler") == (3,)


def test_nothing_is_preempted_for_work_that_could_not_start_anyway_or_from_outside_a_fence():
    world = filled(queue("q", preemption_fence=True), queue("idle"), queue("other", max=1))
    world.add("fenced")
    world.add("too-large", 2, queue="other")
    assert not world.run(HOUR).victims


def test_it_preempts_nothing_has_no_reservation_and_goes_last():
    world = World([2], tree(queue("q"), queue("idle", guaranteed=2, opportunistic=True, starvation_delay=1)))
    world.add("busy", 2)
    world.run().add("filler", 2, queue="idle", priority=9)
    world.run(HOUR).add("later", 2)
    assert not world.victims and not world.queue_records["root.idle"].reservations
    world.run().finish("busy")
    assert world.run().running() == ["later"] and not world.victims


def test_it_is_the_first_victim_and_does_not_use_up_its_queues_guarantee():
    world = World([4], tree(queue("q", guaranteed=2, preemption_delay=1), queue("other")))
    world.add_many("borrower", 3, queue="other")
    world.add("filler", opportunistic=True)
    world.run(5).add("first")
    assert world.run(5).victims == ["filler"]
    world.add("second")
    assert world.run(5).running("second") and world.counts("borrower") == (2,)


def test_it_counts_towards_no_fair_share():
    world = World([node("n0", 2, gpu=8)], tree(queue("a"), queue("b"), queue("c")))
    world.add("filler", shape=shape(0, gpu=8), queue="a", opportunistic=True)
    world.add("b-0", queue="b")
    world.add("busy", queue="c")
    world.run().add("b-1", queue="b")
    world.add("a-0", queue="a")
    world.run().finish("busy")
    assert world.run().counts("a", "b") == (1, 1)


def waiting_for_all(**settings):
    world = World([1] * 4, tree(queue("q", starvation_delay=5, **settings), queue("idle")))
    world.add_gang("busy", 2, limit=HOUR)
    world.run().add_gang("wide", 4)
    world.run(10).add_many("filler", 2, queue="idle", opportunistic=True, service=True)
    return world.run()


def test_it_passes_a_reservation_without_delaying_it_and_without_letting_others_past():
    world = waiting_for_all()
    world.add("long", limit=DAY)
    assert world.run(60).counts("filler") == (2,) and world.reason("long").cause().code == "RoomIsKept"
    assert world.record("wide").expected_start.at == 1000 + HOUR
    world.add("short", limit=60)
    assert world.run().running("short")
    assert world.run(HOUR - 70).counts("wide") == (4,)


def test_it_does_not_pass_a_holder_that_a_fence_keeps_from_preempting_it():
    assert waiting_for_all(preemption_fence=True).counts("filler") == (0,)


def test_it_asks_no_autoscaler_for_nodes():
    world = World([1], autoscaling=True)
    world.add_gang("g", 2, opportunistic=True)
    assert not world.run(60).placeholders


def with_budget(*budgets, nodes=(8,), **settings):
    return World(nodes, tree(replace(queue("team"), budgets=budgets), queue("team.q"), queue("other"), **settings))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("per", "renewed"), [(Period.WEEK, MONDAY), (Period.MONTH, FEBRUARY)])
def test_once_a_budget_is_spent_new_work_waits_for_the_next_period_and_running_work_goes_on(per, renewed, restarts):
    world = with_budget(Budget("cpu", 10, per, waits=True))
    world.add_gang("running", 2, queue="team.q")
    world.run().run(5 * HOUR - 1).add("in-time", 0.001, queue="team.q")
    assert world.run().running("in-time")
    world.run(2)
    if restarts:
        world.restart()
    world.add_gang("late", 2, queue="team.q")
    world.add("elsewhere", queue="other")
    world.add("no-cpu", shape=shape(0), queue="team.q")
    world.add_gang("running", 2, pods=1, queue="team.q")
    assert world.run(60).gated() == world.gated("late") and world.counts("running") == (3,)
    assert "root.team has spent its budget of 10 hours of cpu" in str(world.reason("late"))
    assert world.record("late").expected_start.at == renewed
    assert [world.run(step).counts("late") for step in (renewed - world.now - 1, 1)] == [(0,), (2,)]


def test_by_default_work_beyond_a_budget_is_opportunistic_also_if_it_waited_already():
    world = with_budget(Budget("cpu", 8))
    world.add("first", 8, queue="team.q", limit=2 * HOUR)
    world.add("second", 8, queue="team.q")
    assert world.run(HOUR + 10).running() == ["first"] and not world.queue_records["root.team.q"].reservations
    assert world.run(HOUR).running() == ["second"]
    world.restart().add("p", queue="other")
    assert world.run().victims == ["second"]


def test_a_budget_on_one_flavor_sends_work_to_another():
    flavors = Flavor("new", FrozenMap(kind="new")), Flavor("old", FrozenMap(kind="old"))
    world = with_budget(
        Budget("cpu@new", 0), nodes=[node("n0", 1, kind="new"), node("n1", 1, kind="old")], flavors=flavors
    )
    for name in ("first", "second"):
        world.add(name, queue="team.q")
        world.run()
    assert [(pod.node, pod.run.opportunistic) for pod in world.live()] == [("n1", False), ("n0", True)]


def test_an_edit_keeps_what_is_spent_and_the_reports_add_what_came_before_the_budget():
    world = with_budget(budget := Budget("cpu", 10, waits=True))
    world.core.observe(BudgetSpent("root.team", budget, 10, world.now))
    world.add("p", queue="team.q")
    assert world.run().gated("p")
    world.set_tree(with_budget(replace(budget, hours=11)).tree)
    assert world.run().running("p")
    world.run(HOUR).add("later", queue="team.q")
    assert world.run().gated("later")


@pytest.mark.parametrize(
    ("per", "moment", "start", "end"),
    [
        (Period.MONTH, (2026, 12, 31, 23, 59), (2026, 12, 1), (2027, 1, 1)),
        (Period.MONTH, (2028, 2, 1), (2028, 2, 1), (2028, 3, 1)),
        (Period.WEEK, (2027, 1, 3, 23), (2026, 12, 28), (2027, 1, 4)),
    ],
)
def test_periods_follow_the_calendar_in_utc(per, moment, start, end):
    moment, start, end = (datetime(*each, tzinfo=UTC).timestamp() for each in (moment, start, end))
    assert per.around(moment) == (start, end)
