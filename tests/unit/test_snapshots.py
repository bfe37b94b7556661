"""A simulation that starts from a snapshot goes on as the cluster would have."""

from dataclasses import replace

import msgspec
import pytest

from muster.core.values.bookings import Booking, BookingRecord
from muster.core.values.constraints import NodeFilter, NodeTerm, Requirement
from muster.core.values.flavors import Flavor
from muster.core.values.model import DisruptionBudget, Key, Namespace
from muster.core.values.queues import Budget
from muster.core.values.records import BudgetRecord, QueueRecord
from muster.core.values.resources import FrozenMap
from muster.simulator.engine import Simulation
from muster.simulator.snapshot import BadSnapshot, Snapshot, parse_snapshot, take_snapshot
from tests.unit.builders import amounts, node, queue, shape, sized, tree
from tests.unit.world import World

HOUR = 3600


def text_of(world):
    return msgspec.json.encode(take_snapshot(world.core)).decode()


def simulation(world, queues=None, runs=None):
    return Simulation(queues or world.tree, parse_snapshot(text_of(world)), runs)


def running(simulated):
    return {pod.name: pod.node for pod in simulated.pods.values() if pod.node and not pod.outcome}


def any_of(key, *values):
    return tuple(NodeTerm((Requirement(key, "In", (value,)),)) for value in values)


def test_every_part_of_a_snapshot_is_restored():
    world = World([4], tree(queue("q", fair=True, half_life=HOUR, starvation_delay=1)))
    world.set_namespace("ns", Namespace())
    world.set_budget(Key("ns", "budget"), DisruptionBudget((), 1))
    world.set_quota(Key("ns", "quota"), amounts(100))
    world.add("earlier")
    world.run(60).finish("earlier")
    world.scale("web", 1)
    world.add_replica("web", sized(1), limit=HOUR)
    world.add_job("seated", 2, limit=HOUR)
    world.run().add_job("wide", 4)
    before = parse_snapshot(text_of(world.run(60)))
    assert any(each.reservations and each.past for each in before.queues)
    after = take_snapshot(Simulation(world.tree, before).core)
    for field in Snapshot.__struct_fields__:
        assert getattr(before, field), f"this test leaves {field} empty"
        if field not in ("records", "hashed_labels"):  # A record is worked out again in the first decision.
            assert getattr(after, field) == getattr(before, field), field


def test_estimates_come_from_the_snapshots_history():
    world = World([1], tree(queue("q")))
    world.add("earlier")
    world.run(123).finish("earlier")
    world.run().add("next")
    world.run().add("last")
    simulated = simulation(world.run(), runs=10)
    simulated.run(15)
    assert simulated.pods["last"].run.estimate == 123


def test_past_usage_orders_the_simulated_users():
    world = World([4], tree(queue("q", fair=True, half_life=HOUR, starvation_delay=10**6)))
    world.add("earlier", 4, user="ann")
    world.run(HOUR).finish("earlier")
    world.run().add("lately", 4, user="bob")
    world.run(60).add("heavy", 4, user="ann")
    world.run().add("light", 4, user="bob")
    simulated = simulation(world.run(40), runs=100)
    simulated.run(150)
    assert list(running(simulated)) == ["light"]


def test_a_resource_quota_keeps_a_job_back_until_the_pods_that_fill_it_end():
    world = World([8], tree(queue("q")))
    world.add("filler", 2)
    world.set_quota(Key("ns", "quota"), amounts(1))
    world.run().add_job("job", 2)
    result = simulation(world.run(), runs=100).run(None)
    assert result.queue("root.q").waits == [100, 100]


def test_a_queue_in_which_nothing_changes_has_its_share():
    world = World([4], tree(queue("q")))
    world.add("pod", 1)
    assert simulation(world.run()).run(HOUR).mean_part("root.q", "cpu") == 0.25


def test_a_label_that_only_a_later_list_of_terms_uses_is_kept():
    world = World([node("a", 1, zone="a"), node("b", 1, zone="b")], tree(queue("q")))
    only_in_b = shape(1, nodes=NodeFilter(also=(any_of("zone", "b", "c"),)))
    world.add_many("pod", 2, shape=only_in_b)
    result = simulation(world.run(), runs=100).run(None)
    assert result.queue("root.q").finished == 2 and result.queue("root.q").waits == pytest.approx([100])


def test_a_new_queue_file_can_use_labels_that_the_snapshot_does_not_show():
    nodes = [node(f"n{n}", 1, chip=chip, rack=f"secret-{n // 2}") for n, chip in enumerate(("old", "fast", "old"))]
    world = World(nodes, tree(queue("q", paused=True)))
    world.add("pod", shape=shape(1, flavors=("new",)))
    assert not any(word in text_of(world.run()) for word in ("chip", "fast", "secret"))
    simulated = simulation(
        world, tree(queue("q"), flavors=(Flavor("new", FrozenMap(chip="fast")),), topology=("rack",))
    )
    assert simulated.run(10).capacity["cpu@new"] == 1000 and running(simulated) == {"pod": "n1"}
    first, second, third = (each.labels["rack"] for each in simulated.nodes.values())
    assert first == second != third


def test_a_new_booking_selects_nodes_by_labels_that_the_snapshot_does_not_show():
    world = World([node(f"n{n}", 1, rack=f"secret-{n}") for n in range(2)], tree(queue("q", paused=True)))
    world.add_many("pod", 2)
    assert "secret" not in text_of(world.run())
    closed = Booking("firmware", world.now, HOUR, selector=FrozenMap(rack="secret-0"))
    simulated = simulation(world, replace(tree(queue("q")), bookings=(closed,)))
    simulated.run(10)
    assert list(running(simulated).values()) == ["n1"]


@pytest.mark.parametrize(
    "fields",
    [
        {"budgets": (BudgetRecord(Budget("cpu", 1), 1e18),)},
        {"budgets": (BudgetRecord(Budget("cpu", 1), 0, spent=-1),)},
        {"budgets": (BudgetRecord(Budget("cpu", 1), 0, using=2**63),)},
        {"budgets": (BudgetRecord(Budget("cpu", -1), 0),)},
        {"bookings": (BookingRecord("b", 0, 1e18),)},
        {"bookings": (BookingRecord("b", 2, 1),)},
        {"bookings": (BookingRecord("b", 0, 1, wanted=-1),)},
    ],
)
def test_a_budget_or_booking_that_no_cluster_can_have_is_refused(fields):
    snapshot = Snapshot(1, 0, [], {}, {}, [], [], [], [], queues=[QueueRecord("root", **fields)])
    with pytest.raises(BadSnapshot, match="out of range"):
        parse_snapshot(msgspec.json.encode(snapshot).decode())
