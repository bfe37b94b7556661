import pytest

from muster.core.values.queues import Limit
from muster.core.values.reasons import BehindStarving, OverMax, TooManyApplications
from tests.unit.builders import amounts, node, queue, shape, tree
from tests.unit.world import World


def contest(cluster, queues, sizes, wants=None):
    """Every leaf's pods wait before the node comes, so that nobody has a head start."""
    world = World([], tree(*queues))
    world.check_quota = False
    for leaf, size in sizes.items():
        world.add_many(leaf, (wants or {}).get(leaf, 2 * cluster[0]), queue=leaf, shape=shape(*size))
    world.run().set_node("n", node("n", *cluster))
    return world.run()


NESTED = [queue("a"), queue("b"), queue("b.1"), queue("b.2")]
WEIGHTED = [queue("a"), queue("b", weight=3), queue("b.1"), queue("b.2", weight=2)]
CASES = {
    "A: flat DRF": ((9, 18), [queue("a"), queue("b")], {"a": (1, 4), "b": (3, 1)}, (3, 2)),
    "B: siblings that want different things": (
        (10, 10),
        NESTED,
        {"a": (1, 1), "b.1": (1, 0), "b.2": (0, 1)},
        (5, 5, 5),
    ),
    "C: one child's share must not starve the other": (
        (10, 10),
        NESTED,
        {"a": (0, 1), "b.1": (1, 0), "b.2": (0, 1)},
        (5, 10, 5),
    ),
    "D: an exhausted resource does not count": (
        (30, 30),
        [*map(queue, ("a", "b", "c", "c.1", "c.2", "d"))],
        {"a": (1, 0), "b": (1, 0), "c.1": (1, 0), "c.2": (0, 1), "d": (0, 1)},
        (10, 10, 10, 15, 15),
    ),
    "E: weights at each level": ((120, 0), WEIGHTED, {"a": (1,), "b.1": (1,), "b.2": (1,)}, (30, 30, 60)),
    "weights follow guarantees": (
        (12, 0),
        [queue("a", guaranteed=1), queue("b", guaranteed=3)],
        {"a": (1,), "b": (1,)},
        (3, 9),
    ),
    "a weight comes before a guarantee": (
        (12, 0),
        [queue("a", guaranteed=1, weight=1), queue("b", guaranteed=3, weight=1)],
        {"a": (1,), "b": (1,)},
        (6, 6),
    ),
    "an offset comes before a share": (
        (4, 0),
        [queue("a"), queue("b", priority_offset=1)],
        {"a": (1,), "b": (1,)},
        (0, 4),
    ),
}


@pytest.mark.parametrize(("cluster", "queues", "sizes", "expected"), CASES.values(), ids=CASES)
def test_shares_are_reached_and_hold_as_pods_turn_over(cluster, queues, sizes, expected):
    world = contest(cluster, queues, sizes)
    assert world.counts(*sizes) == expected
    for _ in range(25):
        for name in world.random.sample(world.running(), world.random.choice([1, 1, 3])):
            leaf = name.partition("-")[0]
            world.finish(name)
            world.add_many(leaf, 1, queue=leaf, shape=shape(*sizes[leaf]))
        assert world.run().counts(*sizes) == expected


def test_what_a_child_does_not_want_goes_to_its_sibling():
    sizes = {"a": (1,), "b.1": (1,), "b.2": (1,)}
    assert contest((120, 0), WEIGHTED, sizes, {"b.2": 20}).counts(*sizes) == (30, 70, 20)


def test_lent_room_comes_back_by_whole_gangs_as_work_ends():
    world = World([8], tree(queue("a"), queue("b")))
    for number in range(8):
        world.add_gang(f"a-{number}", 2, queue="a")
    assert world.run().counts("a") == (8,)
    for number in range(4):
        world.add_gang(f"b-{number}", 2, queue="b")
    seen = []
    for number in range(3):
        world.finish(*world.running(f"a-{number}"))
        seen.append(world.run().counts("a", "b"))
    assert seen == [(6, 2), (4, 4), (4, 4)]


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        pytest.param({}, (4, 0), id="fifo serves the older application"),
        pytest.param({"fair": True}, (2, 2), id="fair shares between applications"),
    ],
)
def test_order_within_a_leaf(properties, expected):
    world = World([], tree(queue("q", **properties)))
    for app in "ab":
        world.add_many(app, 4, member={"app": app})
    world.run().set_node("n", node("n", 4))
    assert world.run().counts("a", "b") == expected


@pytest.mark.parametrize(
    ("a", "first"),
    [
        pytest.param({}, "a", id="a pod's priority lifts its queue"),
        pytest.param({"priority_fence": True}, "b", id="a fence hides it"),
        pytest.param({"priority_fence": True, "priority_offset": 11}, "a", id="and shows the offset alone"),
    ],
)
def test_priority_between_queues(a, first):
    world = World([], tree(queue("a", **a), queue("b", priority_offset=10)))
    world.add("b", queue="b")
    world.add("a", queue="a", priority=50)
    world.run().set_node("n", node("n", 1))
    assert world.run().running() == [first]


TWO = Limit(amounts(2))


@pytest.mark.parametrize(
    ("limits", "expected", "reason"),
    [
        ({"users": {"ann": TWO}}, (2, 3), OverMax("root.q", "cpu", 1000, 2000, "user ann")),
        ({"users": {"*": TWO}}, (2, 2), OverMax("root.q", "cpu", 1000, 2000, "user ann")),
        ({"groups": {"*": TWO}}, (2, 0), OverMax("root.q", "cpu", 1000, 2000, "group *")),
        ({"groups": {"ml": TWO}}, (2, 3), OverMax("root.q", "cpu", 1000, 2000, "group ml")),
        ({"apps": 2}, (2, 0), TooManyApplications("root.q", 2)),
    ],
    ids=["one user", "each user", "all groups share", "one group", "applications"],
)
def test_limits_of_a_parent_bind_its_subtree(limits, expected, reason):
    world = World([8], tree(queue("q", **limits), queue("q.leaf")))
    world.add_many("ann", 3, queue="q.leaf", groups=("ml",))
    world.run().add_many("bob", 3, queue="q.leaf", user="bob")
    assert (world.run().counts("ann", "bob"), world.reason("ann")) == (expected, reason)


@pytest.mark.parametrize(("nodes", "most"), [([2, 2], None), ([16], 4)], ids=["on nodes", "in quota"])
def test_small_work_passes_a_gang_until_the_delay_and_then_the_gang_collects(nodes, most):
    world = World(nodes, tree(queue("q", max=most, starvation_delay=100)))
    world.add_many("small", 4, limit=1000)
    world.run().add_gang("large", 2, cpu=2)
    running = []
    for number in range(8):
        world.run(22).add_many("small", 1, user=f"user-{number}", limit=1000)  # None is known to end in time.
        world.finish(world.running("small")[0])
        running.append(world.run().counts("small", "large"))
        if most and running[-1] == (3, 0):
            assert world.reason("small") == BehindStarving("root.q")
    assert running == [(4, 0)] * 4 + [(3, 0), (2, 0), (1, 0), (0, 2)]
