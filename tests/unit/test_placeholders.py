"""A placeholder may go only to nodes on which its member could run."""

import random

import msgspec
import pytest

from muster.core.values.actions import NewPlaceholder
from muster.core.values.constraints import NodeFilter, NodeTerm, Requirement
from muster.core.values.model import Key
from muster.kube import objects as k8s
from muster.kube.shapes import shape_of
from muster.reconciler import placeholders
from tests.unit.builders import node, shape


def allowed(wanted, nodes, pinned_to=""):
    """The nodes that the written pod selects, and its size."""
    new = NewPlaceholder("seat", "members", shape(nodes=wanted), pinned_to, 0, 0, {}, "")
    text = msgspec.json.encode(placeholders.build(Key("ns", "gang"), [new], "pause", 0, ()))
    written = shape_of(msgspec.json.decode(text, type=k8s.Pod).spec, "ns", {}).nodes
    return {each.name for each in nodes if written.selects(each)}, len(text)


@pytest.mark.parametrize("seed", range(40))
def test_a_placeholder_selects_the_same_nodes_as_its_member(seed):
    rng = random.Random(seed)
    nodes = [node(f"n{n}", **{key: rng.choice("uvwxyz") for key in rng.sample("abc", 2)}) for n in range(60)]

    def terms():
        operators = rng.choices(["In", "NotIn"], [4, 1], k=rng.randint(2, 5))
        return tuple(NodeTerm((Requirement(rng.choice("abc"), each, (rng.choice("uvwxyz"),)),)) for each in operators)

    wanted = NodeFilter(terms(), also=(terms(), terms()))
    expected = {each.name for each in nodes if wanted.selects(each)}
    assert allowed(wanted, nodes)[0] == expected
    assert allowed(wanted, nodes, "n0")[0] == expected & {"n0"}


def test_a_filter_that_multiplies_beyond_any_object_allows_no_wrong_node_and_keeps_its_pin(monkeypatch):
    monkeypatch.setattr("muster.kube.shapes.MAX_RULES", 10_000)  # A placeholder does not pass the webhook.
    keys = [f"key-{number}" for number in range(8)]
    first, *others = (tuple(NodeTerm((Requirement(key, "In", (str(n),)),)) for n in range(10)) for key in keys)
    wanted = NodeFilter(first, also=tuple(others))
    nodes = [node(name, **dict.fromkeys(keys, name)) for name in ("0", "9")] + [node("wrong", **{keys[0]: "0"})]
    found, size = allowed(wanted, nodes)
    assert "0" in found and "wrong" not in found and size < 100_000
    assert allowed(wanted, nodes, "9")[0] == {"9"}
