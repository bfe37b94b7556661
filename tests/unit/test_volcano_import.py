import json

import pytest

from muster.core.quota.placement import Placer, Submission
from muster.core.values.queues import Properties
from muster.dialects.imports.volcano import import_queues
from muster.dialects.queue_file.parse import parse_queues
from tests.unit.builders import amounts, node, shape
from tests.unit.world import World


def volcano(name, hierarchy=None, weights=None, **spec):
    notes = {"volcano.sh/hierarchy": hierarchy, "volcano.sh/hierarchy-weights": weights}
    return json.dumps({"kind": "Queue", "metadata": {"name": name, "annotations": notes}, "spec": spec})


def imported(*objects):
    return import_queues("\n---\n".join(objects))


def test_parents_limits_and_settings_carry_over_and_workloads_keep_their_queue_names():
    result = imported(
        volcano("team.a", parent="org", deserved={"cpu": "2"}, weight=1, reclaimable=False),
        volcano("org", capability={"cpu": "8", "memory": "0"}, weight=3),
        volcano("root"),
    )
    tree = parse_queues(result.text).tree
    org, team = tree.queues["root.org"], tree.queues["root.org.team_dot_a"]
    assert (org.max, org.properties) == (amounts(8), Properties(weight=3))
    assert (team.guaranteed, team.properties) == (amounts(2), Properties(shielded=True, reclaims_any=True))
    assert Placer(tree).place(Submission("ann", queue="team.a")).queue == team.path and not result.findings


@pytest.mark.parametrize(("reclaimable", "counts"), [(True, (2, 0)), (False, (0, 4))])
def test_a_deserved_share_comes_back_from_any_work_that_is_reclaimable(reclaimable, counts):
    queues = volcano("a", deserved={"cpu": "2"}), volcano("b", deserved={"cpu": "2"}, reclaimable=reclaimable)
    world = World([4], parse_queues(imported(*queues).text).tree)
    world.add_gang("b", 4, queue="b", priority=100)
    world.run().add_many("a", 2, queue="a")
    assert world.run(60).counts("a", "b") == counts


def test_the_fifo_strategy_gives_the_oldest_work_a_reservation_at_once():
    tree = parse_queues(imported(volcano("a", dequeueStrategy="fifo")).text).tree
    assert tree.queues["root.a"].properties == Properties(by_arrival=True, starvation_delay=1)


def test_the_older_hierarchy_gives_inner_queues_their_first_weight():
    result = imported(volcano("a", "root/eng/a", "1/3/2"), volcano("b", "eng/b", "5/0.5"))
    weights = {path: spec.properties.weight for path, spec in parse_queues(result.text).tree.queues.items()}
    assert weights == {"root": None, "root.eng": 3, "root.eng.a": 2, "root.eng.b": 1}


def groups(side="nodeGroupAffinity", **lists):
    return {side: {f"{key}DuringSchedulingIgnoredDuringExecution": list(names) for key, names in lists.items()}}


@pytest.mark.parametrize(
    ("affinity", "parents", "where"),
    [
        (groups(required="a"), None, "a"),
        (groups(required="a", preferred="b"), None, "ab"),
        (groups(required="ab") | groups("nodeGroupAntiAffinity", required="b", preferred="c"), None, "ac"),
        (None, groups(required="b"), "b"),
        (groups(required="a"), groups(required="b"), "a"),
        (None, None, "x"),
    ],
)
def test_work_stays_on_the_node_groups_that_volcano_allows_it(affinity, parents, where):
    others = volcano("org", affinity=parents), volcano("other", affinity=groups(required="abc"))
    tree = parse_queues(imported(volcano("q", parent="org", affinity=affinity), *others).text).tree
    world = World([*(node(name, 1, **{"volcano.sh/nodegroup-name": name}) for name in "abc"), node("x", 1)], tree)
    world.add_many("p", 4, queue="org.q", shape=shape(1))
    assert "".join(sorted(pod.node for pod in world.run(2).live("p-") if pod.node)) == where


def test_what_does_not_carry_over_is_said():
    result = imported(volcano("a", guarantee={"resource": {"cpu": "1"}}, priority=5, extendClusters=[{"name": "x"}]))
    assert parse_queues(result.text).tree.queues["root.a"].guaranteed == amounts(1)
    said = " ".join(finding.message for finding in result.findings)
    assert all(text in said for text in ("not kept idle", "among its siblings only", "'extendClusters' has no equal"))


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([volcano("a", parent="b"), volcano("b", parent="a")], "makes a cycle"),
        ([volcano("a", affinity=groups(required=["a b"]))], "cannot be the name of a node group"),
        ([volcano("a", parent="gone")], "is not in the file"),
        ([volcano("a"), volcano("a")], "duplicate Queue"),
        ([volcano("a", "root/a", "1")], "one number for each step"),
        ([volcano("a", capability={"cpu": "1"}, deserved={"cpu": "2"})], "exceeds its max"),
        (["kind: Pod"], "no object of kind Queue"),
    ],
)
def test_bad_input_gives_no_file(objects, cause):
    result = imported(*objects)
    assert result.text is None and any(cause in finding.message for finding in result.findings)


def test_a_kind_in_lower_case_is_a_queue_too():
    result = imported(volcano("a"), volcano("b").replace('"Queue"', '"queue"'))
    assert list(parse_queues(result.text).tree.queues) == ["root", "root.a", "root.b"]


@pytest.mark.parametrize(
    ("others", "lines"),
    [
        pytest.param([volcano("b", deserved={"cpu": "1"})], [1], id="only the queue without a guarantee"),
        pytest.param([volcano("b")], [1, 3], id="the weight is 1 by default"),
        pytest.param([volcano("b", deserved={"cpu": "1"}, reclaimable=False)], [], id="nobody to reclaim from"),
    ],
)
def test_reclaim_by_weight_alone_is_said_to_be_lost(others, lines):
    findings = imported(volcano("a", weight=3), *others).findings
    assert [each.line for each in findings if "takes no room back" in each.message] == lines
