"""What `muster doctor` makes of a queue file, the nodes and the bookings."""

import pytest

from muster.core.values.bookings import BookingRecord
from muster.core.values.constraints import Node
from muster.core.values.overview import BookingView, SomeWork
from muster.core.values.resources import FrozenMap, on_flavor, total
from muster.dialects.queue_file.parse import parse_queues
from muster.doctor.bookings import findings_about
from muster.doctor.capacity import compare
from tests.cluster.objects import GPU, queue, queue_file

FLAVORS = [{"name": name, "nodeSelector": {"gpu": name}} for name in ("a100", "h100", "spot")]
NODES = [Node(name, FrozenMap({"cpu": 64_000, GPU: 8}), FrozenMap({"gpu": name})) for name in ("a100", "h100")]
TYPO = {f"{GPU}s": 64}
MEANT = f"no node has {GPU}s (did you mean {GPU}?), which is in"


def found_in(*queues, nodes=NODES, may_grow=False):
    tree = parse_queues(queue_file(*queues, flavors=FLAVORS)).tree
    capacity = total(on_flavor(node.allocatable, node.labels["gpu"]) for node in nodes)
    return [f"{each.level}: {each.message}" for each in compare(tree, capacity, may_grow=may_grow)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max": TYPO}, f"fault: {MEANT} the max of root.a"),
        ({"guaranteed": TYPO}, f"fault: {MEANT} the guarantee of root.a"),
        ({"budgets": [{"resource": f"{GPU}s", "hours": 5}]}, f"fault: {MEANT} a budget of root.a"),
        ({"limits": [{"users": ["*"], "maxresources": TYPO}]}, f"fault: {MEANT} a limit of root.a"),
        ({"parent": True, "childtemplate": {"resources": {"max": TYPO}}}, f"fault: {MEANT} the childtemplate of"),
        ({"max": {f"{GPU}s": 0, "cpu": 1}}, f"warning: {MEANT} the max"),
        ({"max": {f"{GPU}s@h100": 4}}, f"fault: no node has {GPU}s@h100 (did you mean {GPU}@h100?)"),
        ({"max": {f"{GPU}@spot": 4}}, f"warning: no node has {GPU}@spot, which"),
    ],
)
def test_a_resource_that_no_node_has_is_named_with_the_nearest_one(fields, expected):
    (finding,) = found_in(queue("a", **fields))
    assert finding.startswith(expected)


@pytest.mark.parametrize(
    ("queues", "sums"),
    [
        pytest.param([queue("a", guaranteed=64, max=999), queue("b", guaranteed=64)], [], id="all that there is"),
        pytest.param([queue("p", queue("a", guaranteed=100), guaranteed=100)], [], id="a child counts once"),
        pytest.param([queue("p", queue("a", guaranteed=100)), queue("b", guaranteed=29)], ["129 cpu"], id="nested"),
        pytest.param([queue("a", guaranteed={f"{GPU}@h100": 9})], [f"9 {GPU}@h100"], id="one flavor"),
        pytest.param(
            [queue("a", guaranteed={f"{GPU}@h100": 8}), queue("b", guaranteed={GPU: 9})],
            [f"17 {GPU}"],
            id="a flavor is part of the whole",
        ),
    ],
)
def test_guarantees_may_add_up_to_what_the_nodes_have(queues, sums):
    assert [each.partition(",")[0] for each in found_in(*queues)] == [
        f"fault: the guarantees add up to {each}" for each in sums
    ]


@pytest.mark.parametrize("cluster", [{"may_grow": True}, {"nodes": []}])
def test_nothing_is_a_fault_where_nodes_may_still_come(cluster):
    found = found_in(queue("a", max=TYPO), queue("b", guaranteed=960), **cluster)
    assert [each.partition(":")[0] for each in found] == ["warning", "warning"]


@pytest.mark.parametrize(("for_queue", "count"), [("root.llm", 1), ("", 0)])
def test_a_cordoned_node_matters_to_a_queues_booking_and_not_to_maintenance(for_queue, count):
    view = BookingView(BookingRecord("b", 0, 60, for_queue), ["n0", "n1"], ["n1"], SomeWork([], 0))
    assert [each.message.endswith("cannot use: n1") for each in findings_about(view)] == [True] * count
