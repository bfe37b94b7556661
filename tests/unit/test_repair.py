"""A lost seat is a request like any other, and the first in line. A gang is broken up only when that has failed."""

from dataclasses import replace

import pytest

from muster.core.values.explanation import Explanation
from muster.core.values.model import DisruptionBudget, Key, Outcome
from muster.core.values.queues import Limit
from muster.core.values.reasons import PAUSED
from muster.simulator.world import Write
from tests.unit.builders import CORDON, amounts, node, queue, shape, sized, tree
from tests.unit.world import World

TIMEOUT = 100
OWNER_AND_BORROWER = tree(queue("q", guaranteed=16, preemption_delay=3600), queue("other"))
TWO_QUEUES = tree(queue("q"), queue("other"))


def add_replica(world, gang="g", size=2, **fields):
    return world.add_replica(gang, sized(size, timeout=TIMEOUT), cpu=4, **fields)


def start_gang(world, gang="g", size=2, **fields):
    world.scale(gang, size)
    names = [add_replica(world, gang, size, **fields) for _ in range(size)]
    assert world.run().running(gang) == names
    return names


def drain_under(world, name):
    world.drain(world.pods[name].node)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("grace", [0, 30, 5 * TIMEOUT])
def test_a_drained_gang_within_its_guarantee_preempts_a_borrower_at_once(restarts, grace):
    world = World([4, 4, 4], OWNER_AND_BORROWER)
    lost, kept = start_gang(world)
    world.add("borrower", 4, queue="other")
    drain_under(world.run(), lost)
    world.grace = grace
    new = add_replica(world)
    assert world.run().victims == ["borrower"]
    if restarts:
        world.restart()
    assert world.run(grace + TIMEOUT).running() == [kept, new] and world.victims == ["borrower"]
    world.assert_clean()


def test_killed_after_any_one_write_a_repair_preempts_the_same_gang_whole():
    def play(crash_after):
        world = World([4, 4, 4], OWNER_AND_BORROWER)
        lost, _ = start_gang(world)
        world.add_gang("borrower", 2, cpu=2, queue="other")
        world.run().writes, world.crash_after, world.check_starts = 0, crash_after, False
        drain_under(world, lost)
        add_replica(world)
        return world.run(10).writes, world.counts("g", "borrower")

    writes, counts = play(None)
    assert counts == (2, 0)
    assert {play(lambda count, last=last: count == last)[1] for last in range(1, writes + 1)} == {counts}


def test_nothing_is_preempted_for_a_replacement_that_never_comes():
    world = World([4, 4, 4], OWNER_AND_BORROWER)
    lost, kept = start_gang(world)
    world.add("borrower", 4, queue="other")
    drain_under(world.run(), lost)
    assert world.run(2 * TIMEOUT).victims == [kept]
    assert "not enough cpu" in world.said("GangBroken")[0]


def test_nothing_is_preempted_unless_every_lost_seat_then_has_room():
    world = World([4] * 4, OWNER_AND_BORROWER)
    *lost, kept = start_gang(world, size=3)
    world.add("borrower", 4, queue="other")
    for name in lost:
        drain_under(world.run(), name)
    for _ in lost:
        add_replica(world, size=3)
    assert world.run(2 * TIMEOUT).victims == [kept]


@pytest.mark.parametrize("obstacle", ["no guarantee", "budget", "higher priority"])
def test_a_repair_keeps_to_the_laws_of_preemption(obstacle):
    world = World([4, 4, 4], TWO_QUEUES if obstacle == "no guarantee" else OWNER_AND_BORROWER)
    lost, _ = start_gang(world)
    world.add("borrower", 4, queue="other", priority=int(obstacle == "higher priority"))
    if obstacle == "budget":
        world.set_budget(Key("ns", "all"), DisruptionBudget((), 0))
    drain_under(world.run(), lost)
    add_replica(world)
    assert "borrower" in world.run(TIMEOUT + 1).running() and world.said("GangBroken")


def test_a_member_that_loses_its_node_after_its_release_preempts_too():
    world = World([4, 4, 4], OWNER_AND_BORROWER)
    lost, kept = start_gang(world)
    world.add("borrower", 4, queue="other")
    home = world.run().pods[lost].node
    world.delete(lost)
    new = add_replica(world)
    while world.pods[new].gated:
        assert world.tick()
    world.set_node(home, replace(world.nodes[home], taints=CORDON))
    assert world.run(2 * TIMEOUT).running() == [kept, new] and world.victims == ["borrower"]
    world.assert_clean()


@pytest.mark.parametrize("restarts", [False, True])
def test_small_jobs_do_not_take_the_room_that_a_lost_seat_waits_for(restarts):
    world = World([4, 4, 4], TWO_QUEUES)
    lost, kept = start_gang(world)
    world.add_many("first", 4, queue="other")
    world.run().add_many("next", 20, queue="other", priority=10)
    drain_under(world.run(), lost)
    new = add_replica(world)
    for name in world.run().running("first"):
        world.finish(name)
        (world.run().restart() if restarts else world).run(10)
    assert world.running() == [kept, new] and not world.victims


def test_a_repair_takes_a_reservation_over_and_its_holder_gets_the_next():
    world = World([4, 4, 4], tree(queue("q"), queue("other", starvation_delay=1)))
    lost, _ = start_gang(world)
    world.add("first", 4, queue="other", limit=50)
    world.run().add_gang("wide", 2, cpu=4, queue="other")
    drain_under(world.run(5), lost)
    add_replica(world)
    assert [each.pod for each in world.run().queue_records["root.q"].reservations] == ["repair"]
    assert world.run(60).counts("g") == (2,)
    assert [each.gang for each in world.queue_records["root.other"].reservations] == ["wide"]


@pytest.mark.parametrize(("limit", "is_repaired"), [(3 * TIMEOUT, True), (5 * TIMEOUT, False), (None, False)])
def test_a_gang_outlives_its_timeout_only_for_room_that_is_certain_to_come_within_four(limit, is_repaired):
    world = World([4, 4, 4], TWO_QUEUES)
    lost, kept = start_gang(world)
    world.add("other", 4, queue="other", limit=limit)
    drain_under(world.run(), lost)
    add_replica(world)
    assert (kept in world.run(TIMEOUT + 1).running()) == is_repaired
    assert world.run(2 * TIMEOUT + 5).counts("g") == (2 * is_repaired,)


@pytest.mark.parametrize("grace", [0, 30])
def test_of_two_gangs_that_lose_a_seat_together_the_younger_gives_way(grace):
    world = World([4] * 4, TWO_QUEUES)
    old = start_gang(world, "old")
    young = start_gang(world.run(10), "young", queue="other")
    for name in (old[0], young[0]):
        drain_under(world, name)
    world.grace = grace
    add_replica(world, "old")
    add_replica(world, "young", queue="other")
    assert world.run(3 * TIMEOUT).counts("old", "young") == (2, 0) and world.victims == [young[1]]


@pytest.mark.parametrize("replaced_after", [0, TIMEOUT - 20])
def test_time_without_a_leader_does_not_count_against_a_repair(replaced_after):
    world = World([4, 4], TWO_QUEUES)
    lost, kept = start_gang(world)
    world.finish(lost, outcome=Outcome.FAILED)
    world.run(10).outage(10 * TIMEOUT)
    new = add_replica(world.run(replaced_after))
    assert world.run(TIMEOUT).running() == [kept, new]


def test_a_repair_that_can_be_granted_at_the_deadline_is():
    world = World([4, 4], TWO_QUEUES)
    lost, kept = start_gang(world)
    world.refuse(Write.CREATE_PLACEHOLDER)
    world.finish(lost, outcome=Outcome.FAILED)
    new = add_replica(world)
    world.run(TIMEOUT - 1).refusing.clear()
    assert world.run(TIMEOUT).running() == [kept, new]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lowered_max_does_not_take_a_lost_seat_from_its_gang(restarts):
    world = World([4, 4, 4], TWO_QUEUES)
    lost, kept = start_gang(world)
    world.set_tree(tree(queue("q", max=6)))
    world.run().check_quota = False
    if restarts:
        world.outage(5, lambda: drain_under(world, lost))
    else:
        drain_under(world, lost)
    new = add_replica(world)
    assert world.run(2 * TIMEOUT).running() == [kept, new]


def test_with_an_autoscaler_a_lost_seat_preempts_if_it_may_and_else_asks_for_a_node():
    for queues, victims in ((OWNER_AND_BORROWER, ["borrower"]), (TWO_QUEUES, [])):
        world = World([4, 4, 4], queues, autoscaling=True)
        lost, _ = start_gang(world)
        world.add("borrower", 4, queue="other")
        drain_under(world.run(), lost)
        add_replica(world.run(5))
        assert world.run().victims == victims
        assert [each.node for each in world.placeholders.values()] == ([] if victims else [""])
        world.set_node("new", node("new"))
        assert world.run(2 * TIMEOUT).counts("g") == (2,)


def test_explain_says_what_a_lost_seat_waits_for():
    world = World([4, 4, 4], TWO_QUEUES)
    lost, _ = start_gang(world)
    world.add("other", 4, queue="other", limit=50)
    drain_under(world.run(), lost)
    new, found = add_replica(world), Explanation("", "")
    world.run().core.explain(found, new)
    assert "lost a seat" in found.cause and found.place.startswith("first") and found.expected_start == world.now + 50
    assert found.holders == ["ns/other holds 4 cpu"] and "no guarantee" in found.preemption


@pytest.mark.parametrize(
    ("error", "rival", "timeouts"),
    [
        pytest.param("ImagePullBackOff", None, 1, id="an error"),
        pytest.param("", {"cpu": 4}, 4, id="slow, and its room is wanted"),
        pytest.param("", None, None, id="slow, and nothing waits"),
        pytest.param("", {"cpu": 40}, None, id="slow, and what waits could never fit"),
        pytest.param("", {"shape": shape(0, gpu=1)}, None, id="slow, and what waits lacks other nodes"),
    ],
)
def test_how_long_a_member_may_take_to_start(error, rival, timeouts):
    world = World([4, 4, node("gpu", 0, gpu=1)], TWO_QUEUES)
    world.add("render", shape=shape(0, gpu=1), queue="other")
    slow, _ = start_gang(world)
    world.edit(slow, pending_since=world.now, start_error=error)
    if rival:
        world.add("rival", queue="other", **rival)
    assert not world.run((timeouts or 50) * TIMEOUT - 1).victims
    assert len(world.run(2).victims) == (2 if timeouts else 0)
    assert len(world.said("SlowToStart")) == (0 if error else 1)


def test_an_error_after_a_long_pull_has_a_whole_timeout():
    world = World([4, 4], TWO_QUEUES)
    slow, _ = start_gang(world)
    world.edit(slow, pending_since=world.now)
    world.run(3 * TIMEOUT).edit(slow, start_error="ErrImagePull")
    assert not world.run(TIMEOUT - 1).victims and world.run(2).victims


def test_a_member_that_no_scheduler_judges_is_reported_and_gives_way_to_waiting_work():
    world = World([4, 4], TWO_QUEUES)
    world.schedule = lambda each, real=world.schedule: not getattr(each, "uid", "").startswith("g") and real(each)
    world.scale("g", 2)
    names = [add_replica(world) for _ in range(2)]
    assert "schedulerName" in world.run(10 * TIMEOUT).said("SlowToStart")[0] and not world.victims
    world.add("rival", 4, queue="other")
    assert world.run(1).running() == ["rival"] and sorted(world.victims) == names


def test_an_ordered_workload_is_not_broken_up_while_its_pods_keep_coming():
    world = World([4] * 4, TWO_QUEUES)
    world.scale("g", 4)
    for _ in range(4):
        add_replica(world, size=4)
        world.run(TIMEOUT - 10)
    assert world.counts("g") == (4,) and not world.victims


def test_a_gang_from_before_the_opt_in_replaces_a_pod_without_waiting_for_room_for_all():
    world = World([4, 4, 4], TWO_QUEUES)
    world.scale("g", 3)
    for index in range(2):
        world.add(f"old-{index}", 4, member={"adopted": True, "started_gang": "g"})
        world.edit(f"old-{index}", gated=False, node=f"n{index}")
    world.check_starts = False
    new = add_replica(world, size=3)
    assert new in world.run().running()


@pytest.mark.parametrize("outage", [False, True])
def test_a_paused_queue_replaces_lost_pods_and_admits_no_others(outage):
    world = World([4, 4], tree(queue("q")))
    world.add_many("web", 2, controller="web")
    world.add_many("sweep", 1, controller="sweep")
    world.run().set_tree(tree(queue("q", paused=True)))
    world.run().add("new", controller="new")
    world.run().finish(*world.running("sweep"))
    world.run()

    def lose_one_and_scale_up():
        world.delete(world.running("web")[0], disrupted=True)
        world.add_many("web", 2, controller="web")
        world.add_many("sweep", 1, controller="sweep")

    world.outage(5, lose_one_and_scale_up) if outage else lose_one_and_scale_up()
    assert world.run().counts("web", "sweep") == (2, 0)
    assert [world.reasons[name] for name in world.gated()] == [PAUSED] * 3


def test_a_queue_that_is_removed_during_an_outage_keeps_all_its_limits():
    removed = queue("q", max_time_limit=50, users={"*": Limit(amounts(1))})
    world = World([4], tree(removed)).run()

    def submit_and_remove():
        world.add_many("p", 2)
        world.set_tree(tree(queue("other")))

    assert len(world.outage(5, submit_and_remove).run().running()) == 1
    assert world.run(51).said("TimeLimitExceeded")


def test_a_job_that_a_resource_quota_lets_make_only_some_pods_starts_none_and_queues_with_their_real_size():
    world = World([8], tree(queue("q")))
    world.set_quota(Key("ns", "team"), amounts(3))
    world.add_job("j", 2)
    world.scale("j", 2)
    assert not world.run().jobs["j"].held
    world.join("j", "j-0", cpu=2, controller="j")
    world.set_quota(Key("ns", "team"), amounts(1))
    assert not world.run(1).running() and world.run(5).jobs["j"].held and not world.live()
    world.set_quota(Key("ns", "team"), amounts(3))
    assert "ResourceQuota" in world.run(TIMEOUT).record("j").message and not world.placeholders
    world.set_quota(Key("ns", "team"), amounts(4))
    assert not world.run().jobs["j"].held


@pytest.mark.parametrize("restarts", [False, True])
def test_a_removed_queue_keeps_its_max_for_a_workload_that_has_no_pods_just_now(restarts):
    world = World([8], tree(queue("q", max=2), queue("other")))
    world.accept("web", "q")
    world.run().set_tree(tree(queue("other")))
    world.run(100)
    if restarts:
        world.restart()
    world.add_many("web", 4)
    assert world.run().counts("web") == (2,)
    world.assert_clean()


def test_a_replacement_that_came_early_and_waits_for_a_new_node_takes_the_lost_seat():
    world = World([4, 4, 4], OWNER_AND_BORROWER, autoscaling=True)
    lost, kept = start_gang(world)
    world.add("borrower", 4, queue="other")
    world.run()
    new = add_replica(world)
    assert not world.run().victims and [each.node for each in world.placeholders.values()] == [""]
    drain_under(world, lost)
    assert world.run(10).running() == [kept, new] and world.victims == ["borrower"]


def test_a_job_that_waits_for_its_resource_quota_is_resumed_once_its_template_can_never_fit():
    world = World([4, 4])
    world.set_quota(Key("ns", "team"), {"cpu": 1000})
    world.add_job("j", 2, cpu=4)
    assert world.run().jobs["j"].held
    world.set_node("n1", None)
    assert not world.run().jobs["j"].held
