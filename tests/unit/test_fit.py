import random
from collections import Counter

import pytest
from kubernetes.utils import parse_quantity

from muster.core.inspection import miscounted
from muster.core.room.demand import Demand, Want
from muster.core.room.fit import plan
from muster.core.room.ledger import Claim, Ledger
from muster.core.room.ranking import Ranking
from muster.core.values.constraints import NodeFilter, NodeTerm, Requirement, Taint, Toleration
from muster.core.values.model import Owner
from muster.core.values.reasons import NoRoom
from muster.core.values.resources import parse_amount, show_amount
from tests.unit.builders import GPU, amounts, node, shape


def planned(nodes, shapes, **demand):
    ledger = Ledger()
    for each in nodes:
        ledger.set_node(each.name, each)
    result = plan(ledger, Demand("ns", [Want(each) for each in shapes], **demand))
    return result if isinstance(result, NoRoom) else Counter(result.values())


TAINTED = node("t", 2, taints=(Taint("gpu", "", "NoSchedule"),))
TOLERANT = NodeFilter(tolerations=(Toleration("gpu", "Exists"),))
NEWER = NodeFilter((NodeTerm((Requirement("generation", "Gt", ("4",)),)),))


@pytest.mark.parametrize(
    ("nodes", "shapes", "expected"),
    [
        pytest.param([node("a", 8), node("b", 2)], [shape(1)] * 2, {"b": 2}, id="the tightest node"),
        pytest.param([node("a", 1, 1), node("b", 8)], [shape(1)], {"b": 1}, id="a free GPU keeps its CPUs"),
        pytest.param([node("a", pods=1), node("b")], [shape(1)] * 3, {"a": 1, "b": 2}, id="pod slots"),
        pytest.param([TAINTED, node("b")], [shape(1), shape(2, nodes=TOLERANT)], {"t": 1, "b": 1}, id="taints"),
        pytest.param([node("a", generation="4"), node("b", generation="10")], [shape(nodes=NEWER)], {"b": 1}, id="Gt"),
        pytest.param(
            [node("a", 7), node("b", 7)],
            [shape(3)] * 2 + [shape(2)] * 4,
            {"a": 3, "b": 3},
            id="where largest-first fails, it searches",
        ),
        pytest.param([node("a", 3)] * 1, [shape(2)] * 2, NoRoom(2, shape(2).request, ("cpu",)), id="all or nothing"),
        pytest.param([node("a")], [shape(1, 1)], NoRoom(1, shape(1, 1).request, (GPU,)), id="names what lacks"),
    ],
)
def test_the_plan(nodes, shapes, expected):
    assert planned(nodes, shapes) == expected


def test_a_topology_takes_the_tightest_domain_that_fits_it_all():
    nodes = [node(f"{rack}{n}", 1, rack=rack) for rack, size in (("a", 4), ("b", 1), ("c", 2)) for n in range(size)]
    assert planned([*nodes, node("loose", 2)], [shape(1)] * 2, topology="rack") == {"c0": 1, "c1": 1}


@pytest.mark.parametrize("text", ["0", "1.5", "500m", ".5", "1e3", "2k", "1G", "1Gi", "1.5Mi", "100n", "7E"])
def test_quantities_agree_with_the_kubernetes_client_and_survive_being_shown(text):
    for resource, scale in (("cpu", 1000), ("memory", 1)):
        amount = parse_amount(resource, text)
        assert amount - 1 < parse_quantity(text) * scale <= amount
        assert parse_amount(resource, show_amount(resource, amount)) == amount


def test_a_trial_is_undone_and_the_audit_sees_a_miscount():
    ledger, claim = Ledger(), Claim(shape(1), "ns", "a", owner=Owner("root.q", "ns"))
    ledger.set_node("a", node("a"))
    ledger.put("kept", claim)
    with ledger.what_if():
        ledger.put("kept", None)
        ledger.put("tried", claim)
    assert (list(ledger.claims), ledger.rooms["a"].free["cpu"], miscounted(ledger)) == (["kept"], 3000, [])
    ledger.accounts.queues["root.q"].used.update(amounts(5))
    assert miscounted(ledger) == ["queue root.q"]


@pytest.mark.parametrize("seed", range(10))
def test_a_ranking_that_is_kept_up_equals_one_that_is_made_afresh(seed):
    rng, ledger = random.Random(seed), Ledger()
    shapes = [shape(1), shape(3), shape(2, gpu=1)]
    for _ in range(300):
        name = f"n{rng.randrange(12)}"
        if rng.random() < 0.3:
            ledger.set_node(name, rng.choice([None, node(name, rng.randint(2, 8), gpu=rng.randint(0, 2))]))
        else:
            ledger.put(f"p{rng.randrange(20)}", rng.choice([None, Claim(rng.choice(shapes), "ns", name)]))
        wanted = rng.choice(shapes)
        fresh, kept = Ranking(wanted.request), ledger.ranking(wanted)
        for room in ledger.rooms.values():
            fresh.update(room.name, room.free if room.node else None)
        assert (kept.with_room, +kept.short) == (fresh.with_room, +fresh.short)
