"""Each row of the wake-up table has a story that comes out right with it, and wrong without it."""

from dataclasses import replace

import pytest

from muster.core.incremental import screening
from muster.core.state import agenda
from muster.core.state.agenda import Change, Whom
from muster.core.values.bookings import Booking
from muster.core.values.constraints import PodTerm, Requirement
from muster.core.values.model import DisruptionBudget, Job, Key, Namespace
from muster.core.values.needs import Need
from muster.core.values.resources import FrozenMap
from tests.unit.builders import CORDON, node, queue, roles, shape, sized, tree
from tests.unit.world import World, Write

STORIES, DAY = {}, 86400
ROWS = [(change, woken) for change, row in agenda.WAKES.items() for woken in row]
OWNER = queue("owner", guaranteed=2, preemption_delay=1)
NOISY = (Requirement("noisy", "Exists"),)


def story(*rows):
    return lambda play: STORIES.update(dict.fromkeys(rows, play))


def starts_only_after(world, name, change):
    """Nothing else happens for an hour, so no timer can hide a missing wake-up."""
    if world.run(3600).running(name):
        raise RuntimeError(f"{name} runs already, so the story shows nothing")
    change()
    assert world.run(10).running(name)


@story((Change.GANG_CHANGED, Whom.THE_GANG))
def a_pod_arrives():
    world = World([1])
    starts_only_after(world, "p", lambda: world.add("p"))


@story((Change.ANSWER_CHANGED, Whom.THE_GANG))
def a_waiting_gang_loses_the_only_node_that_could_fit_it():
    world = World([2, 1])
    world.add_outsider("out", 1, "n0")
    world.add_gang("g", 3)
    world.run().set_node("n1", None)
    assert world.run().reason("g").is_hopeless()


@story((Change.WORKLOAD_SCALED, Need.OTHER_SIZE))
def a_deleted_member_turns_out_to_be_a_scale_down():
    world = World([2])
    world.scale("set", 2)
    for name in ("g-0", "g-1"):
        world.add(name, controller="set", member={"gang": "g", "group": "members", "spec": sized(2), "workload": "set"})
    world.run().delete("g-1")
    world.run().add("other")
    if world.run(10).running("other"):
        raise RuntimeError("the seat was not kept, so the story shows nothing")
    world.scale("set", 1)
    assert world.run().running("other")


@story((Change.JOB_CHANGED, Whom.THE_JOB))
def a_victim_job_without_pods_is_seen():
    world = World([1]).run()
    world.set_job(Job("j", "ns", "j", held=True))
    assert not world.run().jobs["j"].held


def with_a_rigid_job(guaranteed, **settings):
    world = World([4], tree(OWNER, queue("q", guaranteed=guaranteed)), **settings)
    world.set_job(Job("j", "ns", "j", survives_eviction=False))
    world.add_many("j", 2, cpu=2, controller="j")
    world.run().add("claim", 2, queue="owner")
    return world


@story((Change.JOB_CHANGED, Need.VICTIMS))
def a_job_that_could_only_go_whole_is_deleted_and_leaves_its_pods():
    world = with_a_rigid_job(guaranteed=2)
    starts_only_after(world, "claim", lambda: world.delete_job("j"))


@story((Change.LAST_POD_GONE, Need.NO_PODS))
def a_suspended_victims_pods_take_time_to_stop():
    world = with_a_rigid_job(guaranteed=None, grace=30)
    assert world.run(10).jobs["j"].held and not world.run(60).jobs["j"].held


@story((Change.BATCH_BOUND, Need.FREE_NODE))
def a_pod_is_granted_a_node_that_is_in_the_middle_of_a_hand_over():
    world = World([2]).run()
    for name in "ab":
        world.add(name)
        world.deliver()
    assert world.run(60).running() == ["a", "b"]


@story((Change.ROOM_FREED, Need.ROOM), (Change.ROOM_FOR_SIZE, Need.SEATS))
def a_pod_leaves_the_node():
    world = World([1])
    world.add("first")
    world.run().add("p")
    starts_only_after(world, "p", lambda: world.delete("first"))


@story((Change.QUOTA_FREED, Need.QUOTA))
def work_ends_in_a_sibling_under_the_same_max():
    world = World([8], tree(queue("a", max=1), queue("a.x"), queue("a.y")))
    world.add("first", queue="a.x")
    world.run().add("p", queue="a.y")
    starts_only_after(world, "p", lambda: world.finish("first"))


def with_a_reservation(**settings):
    """Three of four CPUs are in use for a day, and all four are reserved from then on."""
    world = World([4], tree(queue("q", starvation_delay=10), queue("other", starvation_delay=10)), **settings)
    world.add("long", 3, limit=DAY)
    world.run().add("large", 4, limit=DAY)
    return world.run(20)


@story((Change.USAGE_CHANGED, Need.USAGE))
def work_ends_early_and_brings_a_reservation_forward():
    world = World([4], tree(queue("q", starvation_delay=10)))
    world.add("long", 2, limit=DAY)
    world.add("short", 1, limit=100)
    world.run().add("large", 4)
    world.run(20).finish("long")
    world.run().add("small", limit=1000, user="bob")
    assert not world.run().running("small")


@story((Change.END_MOVED, Need.USAGE))
def a_pod_is_deleted_and_brings_a_reservation_forward():
    world = with_a_reservation()
    world.edit("long", gone_by=world.now + 30)
    world.run().add("small", limit=1000, user="bob")
    assert not world.run().running("small")


@story((Change.HOLDER_LEFT, Whom.THE_RESERVATION), (Change.RESERVATION_CHANGED, Need.KEPT_ROOM))
def the_work_that_room_is_kept_for_is_deleted():
    world = with_a_reservation()
    world.add("small", limit=2 * DAY)
    starts_only_after(world, "small", lambda: world.delete("large"))


@story((Change.RESERVATION_ENDED, Need.TURN_TO_RESERVE), (Change.LINE_CHANGED, Whom.THE_LINE))
def a_reservation_passes_to_the_next_in_line():
    world = with_a_reservation()
    world.add("next", 4, user="bob")
    world.run(20).delete("large")
    assert [each.pod for each in world.run().queue_records["root.q"].reservations] == ["next"]


@story((Change.TURN_TAKEN, Need.NEXT_TURN))
def room_for_two_comes_free_where_too_many_wait_to_be_woken_at_once():
    world = World([2])
    world.add("large", 2)
    for number in range(screening.LONG_BACKLOG + 5):
        world.add(f"small-{number}", user=f"u{number}")
    world.run().finish("large")
    assert len(world.run().running()) == 2


def with_a_long_backlog(world):
    for number in range(screening.LONG_BACKLOG):
        world.add(f"huge-{number}", 1000 + number)
    return world


@story((Change.RESERVATION_CHANGED, Need.OTHER_RESERVATION))
def a_reservation_ends_beside_a_long_backlog():
    world = with_a_long_backlog(World([4], tree(queue("q", starvation_delay=10), queue("calm", starvation_delay=DAY))))
    world.add("long", 3, limit=DAY / 2)
    world.run().add("large", 4)
    world.run(20).add("small", queue="calm", limit=2 * DAY)
    starts_only_after(world, "small", lambda: world.delete("large"))


@story((Change.HISTORY_CHANGED, Need.OTHER_HISTORY))
def a_shared_estimate_falls_with_no_room_freed():
    world = with_a_long_backlog(World([4], tree(queue("q", starvation_delay=10))))
    world.add("long", 3, limit=DAY)
    world.add("earlier", user="bob")
    history = world.run().core._state.history
    member = world.pods["earlier"].member

    def note_run(seconds):
        history.note(member.owner, member.timing, "", seconds)

    note_run(2 * DAY)
    world.run().add("large", 4)
    world.run(20).add("small", user="bob")
    world.run().delete("earlier")
    starts_only_after(world, "small", lambda: [note_run(60) for _ in range(2)])


@story((Change.ESTIMATE_CHANGED, Need.OTHER_ESTIMATE))
def a_users_first_run_ends_in_another_queue():
    world = World([99], tree(queue("q", max=4, starvation_delay=10), queue("other")))
    world.add("earlier")  # So that the queue's median is two days.
    world.run().run(2 * DAY).finish("earlier")
    world.run().add("long", 3, limit=DAY)
    world.add("elsewhere", queue="other", user="bob")
    world.run().add("large", 4)
    world.run(20).add("small", user="bob")
    starts_only_after(world, "small", lambda: world.finish("elsewhere"))


@story((Change.HISTORY_CHANGED, Whom.THE_HISTORYS_RECORD))
def a_run_ends():
    world = World([1])
    world.add("p")
    world.run(60).finish("p")
    assert world.run().history.runs


@story((Change.QUEUE_CHANGED, Whom.THE_FORECAST))
def a_gang_joins_the_line():
    world = with_a_reservation()
    world.add_gang("g", 2)
    assert world.run(60).record("g").expected_start


@story((Change.NODE_CHANGED, Whom.THE_FORECAST))
def a_node_that_a_gang_counted_on_is_cordoned():
    world = World([2, 2])
    world.add("short", 2, limit=1000)
    world.add("long", 2, limit=DAY)
    world.run().add_gang("g", 2)
    name = world.run(60).pods["short"].node
    world.set_node(name, replace(world.nodes[name], taints=CORDON))
    assert world.run(60).record("g").expected_start.at == 1000 + DAY


@story((Change.CLAIM_CHANGED, Need.VICTIMS))
def a_queue_grows_past_its_guarantee():
    world = World([2, 1, 1], tree(OWNER, queue("q", guaranteed=2)))
    world.add("victim", 2)
    world.run().add("claim", 2, queue="owner")
    starts_only_after(world, "claim", lambda: world.add_many("more", 2))


def add_running(world, name, **member):
    """As a pod from before its namespace opted in."""
    world.add(name, member={"adopted": True, **member})
    pod = world.pods[name]
    world.watches.clear()
    world.put_pod(replace(pod, gated=False, node="n0"))


@story((Change.APPLICATION_STARTED, Need.APPLICATION))
def a_running_pod_of_a_waiting_application_is_found():
    world = World([8], tree(queue("q", apps=1)))
    world.add("first")
    world.run().add("p", member={"app": "second"})
    starts_only_after(world, "p", lambda: add_running(world, "old", app="second"))


def with_a_resource_quota(cpu):
    world = World([8])
    world.set_quota(Key("ns", "team"), {"cpu": 1000 * cpu})
    world.run().join("first", "first-driver", "driver", roles(("driver", 1, 1), ("executor", 2, 1), timeout=9999), True)
    world.run().join("p", "p-driver", "driver", roles(("driver", 1, 1), ("executor", 2, 1)), True)
    return world


@story((Change.UNCREATED_SEAT_CHANGED, Need.RESOURCE_QUOTA))
def seats_that_counted_against_a_resource_quota_go():
    world = with_a_resource_quota(2)
    starts_only_after(world, "p", lambda: world.delete("first-driver"))


@story((Change.RESOURCE_QUOTA_CHANGED, Need.RESOURCE_QUOTA))
def a_resource_quota_is_raised():
    world = with_a_resource_quota(2)
    starts_only_after(world, "p", lambda: world.set_quota(Key("ns", "team"), {"cpu": 4000}))


@story((Change.NEIGHBOUR_CHANGED, Need.NEIGHBOURS))
def the_pod_that_anti_affinity_objects_to_is_relabelled():
    world = World([4])
    world.add("first", labels={"noisy": "yes"})
    world.run().add("p", shape=shape(anti_affinity=(PodTerm("host", NOISY, ("ns",)),)))
    starts_only_after(world, "p", lambda: world.edit("first", labels=FrozenMap()))


@story((Change.NAMESPACE_RELABELLED, Need.NEIGHBOURS))
def the_namespace_that_anti_affinity_objects_to_is_relabelled():
    world = World([4])
    world.set_namespace("other", Namespace(FrozenMap(noisy="yes")))
    world.add_outsider("out", 1, "n0")
    world.run().add("p", shape=shape(anti_affinity=(PodTerm("host", (), (), NOISY),)))
    starts_only_after(world, "p", lambda: world.set_namespace("other", Namespace()))


@story((Change.DAEMON_CHANGED, Need.OTHER_NODES))
def the_daemon_that_leaves_no_node_large_enough_is_deleted():
    world = World([4])
    world.add_outsider("daemon", 1, "n0", daemon=True)
    world.add("p", 4)
    starts_only_after(world, "p", lambda: world.delete("daemon"))


@story((Change.LASTING_WORK_CHANGED, Need.LASTING_WORK))
def an_outsider_makes_a_guessed_size_impossible():
    world = World([5])
    world.add("first")
    world.run().join("p", "p-driver", "driver", roles(("driver", 1, 1), ("executor", 2, 2), estimated=True), True)
    starts_only_after(world, "p", lambda: world.add_outsider("out", 1, "n0"))


@story((Change.NODE_CHANGED, Whom.THE_QUEUES_RECORD))
def the_cluster_grows():
    world = World([1]).run()
    world.set_node("n1", node("n1", 2))
    assert world.run().queue_records["root"].capacity["cpu"] == 3000


@story((Change.NODE_CHANGED, Need.ROOM))
def a_node_is_added_for_a_gang_that_has_lost_one():
    world = World([1, 1])
    world.add_gang("g", 2)
    world.run().set_node("n0", None)
    world.run(10).set_node("n2", node("n2", 1))
    assert world.run(10).placeholders


@story((Change.NODE_CHANGED, Need.OTHER_NODES))
def the_only_node_is_uncordoned():
    world = World([node("n0", taints=CORDON)])
    world.add("p")
    starts_only_after(world, "p", lambda: world.set_node("n0", node("n0")))


@story((Change.NODE_CHANGED, Need.VICTIMS))
def a_node_is_added_for_work_that_needs_victims_for_quota():
    world = World(
        [1, 1, 2], tree(queue("a", max=2), queue("a.x"), replace(OWNER, path="root.a.owner"), queue("b", shielded=True))
    )
    world.add("firm", 2, queue="b")
    world.run()
    world.add_many("victim", 2, queue="a.x")
    world.run().add("claim", 2, queue="a.owner")
    starts_only_after(world, "claim", lambda: world.set_node("n3", node("n3", 2)))


@story((Change.BUDGET_CHANGED, Need.VICTIMS))
def a_disruption_budget_recovers():
    world = World([2], tree(OWNER, queue("q")))
    world.set_budget(Key("ns", "all"), DisruptionBudget((), 0))
    world.add("victim", 2)
    world.run().add("claim", 2, queue="owner")
    starts_only_after(world, "claim", lambda: world.set_budget(Key("ns", "all"), DisruptionBudget((), 1)))


@story((Change.SPARING_ENDED, Need.VICTIMS))
def what_refused_an_eviction_is_removed():
    world = World([2], tree(OWNER, queue("q")))
    world.add("victim", 2)
    world.refuse(Write.EVICT)
    world.run().add("claim", 2, queue="owner")
    world.run(10).refusing.clear()
    assert world.run(30).running() == ["claim"]


@story((Change.SCALE_UP_ENDED, Need.TURN_TO_SCALE_UP))
def one_gang_gets_its_new_node_while_another_waits_for_its_turn():
    world = World([], autoscaling=True)
    world.add_gang("first", 2)
    world.run().add_gang("second", 2, cpu=3)
    world.run().set_node("n0", node("n0", 2))
    world.deliver()
    assert [each.gang.name for each in world.run(10).placeholders.values()] == ["second"] * 2


@story((Change.QUEUE_CHANGED, Whom.THE_QUEUES_RECORD))
def usage_changes():
    world = World([1]).run()
    world.add("p")
    assert "root.q" in world.run().queue_records


@story((Change.QUEUE_CHANGED, Whom.THE_QUEUES_MAX))
def a_running_pod_is_found_that_takes_its_queue_over_the_max():
    world = World([2], tree(queue("q", max=1, quota_preemption_delay=5), quota_preemption=True))
    world.add("p")
    add_running(world.run(), "old")
    assert world.run(10).victims == ["p"]


@story((Change.WORK_WAITS, Need.WAITING_WORK))
def work_comes_that_wants_the_room_of_a_slow_gang():
    world = World([2])
    world.add_gang("slow", 2)
    world.edit(world.run().running("slow")[0], pending_since=world.now)
    world.run(DAY)
    starts_only_after(world, "p", lambda: world.add("p"))


@story((Change.TREE_CHANGED, Whom.EVERYONE))
def a_max_is_raised():
    world = World([2], tree(queue("q", max=1)))
    world.add("p", 2)
    starts_only_after(world, "p", lambda: world.set_tree(tree(queue("q", max=2))))


@story((Change.RULES_CHANGED, Whom.EVERYONE))
def a_booking_closes():
    world = World([1], tree(queue("q"), bookings=(Booking("work", 0, 1000 + 3605),)))
    world.add("p", opportunistic=True)
    starts_only_after(world, "p", lambda: None)


@story((Change.OPPORTUNISTIC_WORK_CAME, Need.OPPORTUNISTIC_WORK))
def opportunistic_work_takes_part_of_the_room_that_other_work_waits_for():
    world = World([2], tree(queue("q", starvation_delay=DAY)))
    world.add("first")
    world.run().add("p", 2)
    world.run().add("filler", opportunistic=True)
    starts_only_after(world, "p", lambda: world.finish("first"))


def test_the_table_has_the_rows_that_the_stories_need():
    assert set(STORIES) == set(ROWS) and set(agenda.WAKES) == set(Change)


@pytest.mark.parametrize(("change", "woken"), STORIES)
def test_a_story_comes_out_right_and_only_with_its_row(change, woken, monkeypatch):
    STORIES[change, woken]()
    monkeypatch.setitem(agenda.WAKES, change, tuple(each for each in agenda.WAKES[change] if each != woken))
    with pytest.raises(AssertionError):
        STORIES[change, woken]()
