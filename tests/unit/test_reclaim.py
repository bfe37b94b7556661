"""Guarantees that the default rules of preemption cannot take back, and guarantees on one flavor."""

import pytest

from muster.core.values.flavors import Flavor
from muster.core.values.resources import FrozenMap
from tests.unit.builders import amounts, node, queue, shape, tree
from tests.unit.world import World


def teams(cpus=4, **settings):
    return World([cpus], tree(*(queue(name, guaranteed=2, preemption_delay=1, **settings) for name in "abc")))


BORROWERS = {
    "too large": lambda world: world.add_gang("borrower", 4, queue="a"),
    "higher priority": lambda world: world.add_many("borrower", 4, queue="a", priority=9),
}


@pytest.mark.parametrize("borrow", BORROWERS.values(), ids=BORROWERS)
def test_by_default_the_reason_names_the_borrower_and_the_remedy(borrow):
    borrow(world := teams())
    world.run().add_gang("owed", 2, queue="b")
    reason = str(world.run(60).reason("owed"))
    assert not world.victims and "ns/borrower" in reason and "preemption.reclaim: any" in reason


@pytest.mark.parametrize(("borrow", "left"), list(zip(BORROWERS.values(), (0, 2), strict=True)), ids=BORROWERS)
def test_with_reclaim_any_a_queue_gets_its_guarantee_and_the_borrower_does_not_take_it_back(borrow, left):
    borrow(world := teams(reclaims_any=True))
    world.run().add_gang("owed", 2, queue="b")
    assert world.run(60).counts("owed", "borrower") == (2, left)
    world.add_gang("again", 4, queue="a", priority=9)
    assert world.run(600).counts("owed") == (2,)


def test_it_stops_at_the_victim_that_brings_a_queue_down_to_its_guarantee():
    world = teams(3, reclaims_any=True)
    world.add_many("borrower", 3, queue="a")
    world.run().add_gang("owed", 2, queue="b")
    assert not world.run(60).victims


def test_it_prefers_victims_that_leave_every_guarantee_whole():
    world = teams(8, reclaims_any=True)
    world.add_many("small", 4, queue="c", priority=9)
    world.run(600).add_gang("large", 4, queue="a")
    world.run().add_gang("owed", 2, queue="b")
    assert world.run(60).counts("owed", "large", "small") == (2, 4, 2)


@pytest.mark.parametrize(("most", "left"), [(3, 3), (1, 2)])
def test_a_lowered_max_sheds_down_to_a_guarantee_that_is_on_one_flavor(most, left):
    def queues(cpus):
        leaf = queue("q", max=cpus, guaranteed=FrozenMap({"cpu@new": 2000}), quota_preemption_delay=5)
        return tree(leaf, quota_preemption=True, flavors=(Flavor("new", FrozenMap(kind="new")),))

    world = World([node("n0", 4, kind="new")], queues(4))
    world.add_many("p", 4)
    world.run().set_tree(queues(most))
    assert world.run(10).counts("p") == (left,)


@pytest.mark.parametrize(
    ("memory_on_the_node", "others", "victims"),
    [(99, 0, ["borrower"]), (99, 1, ["other"]), (4, 0, [])],
    ids=["nobody lacks memory", "another victim crosses no guarantee", "the asker lacks memory too"],
)
def test_a_guarantee_of_memory_shields_borrowed_cpus_only_if_memory_is_short(memory_on_the_node, others, victims):
    queues = queue("a", guaranteed=amounts(1, memory=4)), queue("b", guaranteed=1, preemption_delay=1), queue("c")
    world = World([node("n0", 2 + others, memory=memory_on_the_node)], tree(*queues))
    world.add_many("other", others, queue="c")
    world.run().run(600).add_many("borrower", 2, queue="a", shape=shape(1, memory=2))
    world.run().add("owed", queue="b", shape=shape(1, memory=1))
    assert [name.partition("-")[0] for name in world.run(60).victims] == victims
