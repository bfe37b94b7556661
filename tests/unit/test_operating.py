"""Paused queues, observed work, orders and fair share by past usage."""

from dataclasses import replace

import msgspec
import pytest

from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.core.values.model import Membership, Owner
from muster.core.values.queues import ROOT, Properties
from muster.core.values.reasons import PAUSED
from muster.dialects.orders import Orders
from muster.dialects.queue_file.parse import parse_queue_file
from tests.cluster.objects import queue as written
from tests.cluster.objects import queue_file
from tests.unit.builders import node, queue, shape, sized, tree
from tests.unit.world import World

HOUR = 3600


def test_a_paused_queue_admits_nothing_keeps_no_room_and_is_still_repaired():
    world = World([1, 1, 1], tree(queue("q", starvation_delay=1), queue("other")))
    world.add_gang("g", 2, controller="c")
    world.run().add_gang("wide", 3)
    world.run(5).set_tree(tree(queue("q", starvation_delay=1, paused=True), queue("other")))
    world.run().delete(world.running("g")[0], disrupted=True)
    world.run().add_gang("g", 2, pods=1, controller="c")
    world.add("passer", queue="other")
    assert len(world.run().running("g")) == 2 and world.running("passer") and world.reason("wide") == PAUSED
    world.finish(*world.running())
    assert not world.run(60).restart().run().running()
    world.set_tree(tree(queue("q"), queue("other")))
    assert len(world.run().running("wide")) == 3


def observe(world, name, cpu=1, node="n0", **member):
    world.add_outsider(name, cpu, node, observed=Membership(Owner("root.q", "other"), **member), created=world.now)
    return world.run(1)


def test_observed_work_is_judged_as_if_it_were_managed_and_holds_back_nobody():
    world = World([8], tree(queue("q", max=3)))
    observe(world, "first", 2)
    observe(world, "second", 2)
    observe(world, "third", 1)
    assert [each.partition(":")[0] for each in world.said("WouldWait")] == ["second"]
    world.add("managed", 3)
    record = world.restart().run().queue_records["root.q"]
    assert (record.observed["cpu"], record.used["cpu"]) == (5000, 3000) and len(world.said("WouldWait")) == 1
    world.assert_clean()


def test_an_observed_gang_that_the_nodes_cannot_hold_is_told_once():
    world = World([2], tree(queue("q")))
    for number in range(3):
        observe(world, f"g-{number}", node="n0" * (number < 2), gang="g", group="members", spec=sized(3))
    assert ["3 pods of 1 cpu" in each for each in world.said("WouldWait")] == [True]


def order(world, prefix, **orders):
    for pod in world.live(prefix):
        world.edit(pod.uid, member=Orders(**orders).applied_to(replace(pod.member, hold=None)))
    world.queue_of[prefix] = world.live(prefix)[0].member.owner.queue


@pytest.mark.parametrize("restarts", [False, True])
def test_a_gang_that_is_moved_while_its_victims_leave_gives_up_that_room(restarts):
    world = World(
        [2], tree(queue("owner", guaranteed=2, preemption_delay=1), queue("q"), queue("tiny", max=1)), grace=30
    )
    world.add("victim", 2)
    world.run().add_gang("g", 2, queue="owner")
    assert world.run(5).victims
    order(world, "g", queue="root.tiny")
    world.add("next", 2)
    (world.restart() if restarts else world).run(60)
    assert world.running() == ["next"] and "max of 1 cpu" in str(world.reason("g"))


def test_work_on_hold_loses_its_reservation_and_keeps_its_age():
    world = World([2], tree(queue("q", starvation_delay=1)))
    world.add("running")
    world.run().add_gang("wide", 2)
    world.run(5).add("small")
    assert not world.run().running("small")
    order(world, "wide", held_by="ann")
    assert world.run().running("small")
    world.add("later", 2)
    order(world.run(), "wide")
    world.run().finish("running", "small")
    assert len(world.run().running("wide")) == 2


def remembering(*queues, half_life=HOUR):
    queues = tree(*queues)
    return replace(
        queues, queues=queues.queues | {ROOT: replace(queues.queues[ROOT], properties=Properties(half_life=half_life))}
    )


def who_goes_first(world, rest, **owners):
    """The first owner has had the cluster for an hour, and the second for a minute after the rest. Then both ask."""
    heavy, light = ({key: pair[index] for key, pair in owners.items()} for index in (0, 1))
    world.add("earlier", 4, **heavy)
    world.run(HOUR).finish("earlier")
    world.run(rest).add("lately", 4, **light)
    world.run(60).add("heavy", 4, **heavy)
    world.run().add("light", 4, **light)
    world.run(40).restart().run().finish("lately")
    return world.run().running()


@pytest.mark.parametrize(
    ("half_life", "rest", "first"), [(0, 0, "heavy"), (HOUR, 0, "light"), (HOUR, 9 * HOUR, "heavy")]
)
def test_past_usage_orders_siblings_until_it_has_decayed(half_life, rest, first):
    world = World(
        [4], remembering(queue("a", starvation_delay=10**6), queue("b", starvation_delay=10**6), half_life=half_life)
    )
    assert who_goes_first(world, rest, queue="ab") == [first]


def test_past_usage_counts_against_a_parent_whichever_child_used_it():
    leaves = (queue(path, starvation_delay=10**6) for path in ("a.x", "a.y", "b"))
    world = World([4], remembering(queue("a"), *leaves))
    world.add("earlier", 4, queue="a.x")
    world.run(HOUR).add("sibling", 4, queue="a.y")
    world.run().add("other", 4, queue="b")
    world.run().finish("earlier")
    assert world.run().running() == ["other"]


@pytest.mark.parametrize(("half_life", "first"), [(0, "heavy"), (HOUR, "light")])
def test_past_usage_orders_the_users_of_a_fair_leaf(half_life, first):
    world = World([4], tree(queue("q", fair=True, half_life=half_life, starvation_delay=10**6)))
    assert who_goes_first(world, 0, user=("ann", "bob")) == [first]


def test_a_record_keeps_the_past_usage_of_the_users_with_the_largest_shares_of_any_resource(monkeypatch):
    monkeypatch.setattr("muster.core.state.past_usage._BYTES_STORED", 1000)
    world = World([node("n", 100, gpu=8)], tree(queue("q", fair=True, half_life=HOUR)))
    world.add("training", user="ann", shape=shape(0.1, gpu=8))
    for number in range(20):
        world.add(f"other-{number}", 1, user=f"user-{number}")
    past = world.run(60).queue_records["root.q"].past
    assert past[0].user == "ann" and len(msgspec.json.encode(past)) < 1000


def test_past_usage_is_forgotten_in_the_end():
    world = World([1], remembering(queue("q", fair=True, half_life=HOUR)))
    world.add("p")
    world.run(60).finish("p")
    assert world.run(HOUR).queue_records["root.q"].past
    assert not world.run(11 * HOUR).queue_records["root.q"].past
    world.assert_clean()


@pytest.mark.parametrize(
    ("namespace", "user", "is_placed"),
    [("ml-nlp", "anyone", True), ("ops", "anyone", True), ("ml", "admin", False), ("xml-a", "admin", False)],
)
def test_submit_namespaces_outweighs_every_acl(namespace, user, is_placed):
    text = queue_file(written("ml", written("team"), properties={"submit.namespaces": "ml-*, ops"}), acl="admin")
    placer, who = Placer(parse_queue_file(text).tree), Submission(user, (), "team", {"namespace": namespace})
    if is_placed:
        assert placer.place(who).queue == "root.ml.team"
    else:
        with pytest.raises(Unplaced, match="does not list it"):
            placer.place(who)
