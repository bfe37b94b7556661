import json

import pytest

from muster.cli.files import check
from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.core.values.queues import Properties
from muster.dialects.queue_file.parse import parse_queue_file
from tests.cluster.objects import queue, queue_file
from tests.unit.builders import amounts

CLEAN = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: a
            resources:
              max: {vcore: 2, memory: 1Gi}
          - name: b
            resources:
              max: {vcore: 2, memory: 1Gi}
"""


def wrapped(text):
    indented = "".join(f"    {line}\n" for line in text.splitlines())
    return f"apiVersion: v1\nkind: ConfigMap\ndata:\n  queues.yaml: |\n{indented}"


def tree_of(*queues, **settings):
    parsed = parse_queue_file(queue_file(*queues, **settings))
    assert not parsed.errors
    return parsed.tree


SAME = {
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "comments and document markers": f"# ours\n---\n{CLEAN}...\n---\n",
    "anchors": CLEAN.replace("max: {", "max: &size {", 1).replace("max: {vcore: 2, memory: 1Gi}", "max: {<<: *size}"),
    "a ConfigMap among other objects": f"kind: Namespace\n---\n{wrapped(CLEAN)}",
    "kubectl's JSON list": json.dumps(
        {"kind": "List", "items": [{"kind": "ConfigMap", "data": {"queues.yaml": CLEAN}}]}
    ),
    "Kubernetes' names and quantities": CLEAN.replace("vcore: 2", "cpu: 2000m").replace("1Gi", "1024 Mi"),
    "upper-case names": CLEAN.replace("name: a", "name: A"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_gives_the_same_tree(text):
    assert parse_queue_file(text) == parse_queue_file(CLEAN)
    assert parse_queue_file(text).tree.queues["root.b"].max == amounts(2, memory=2**30)


def test_all_errors_come_at_once_with_the_lines_of_the_outer_file():
    text = wrapped(CLEAN.replace("vcore: 2", "vcore: two", 1).replace("name: b", "name: b.c"))
    assert [error.line for error in parse_queue_file(text).errors] == [13, 14]


def limited(*limits, **fields):
    return queue("a", limits=list(limits), **fields)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20))
ERRORS = {
    "did you mean resources?": queue_file(queue("a", resourses={})),
    "duplicate queue root.a": queue_file(queue("a"), queue("A")),
    "guaranteed of root.a exceeds its max": queue_file(queue("a", max=1, guaranteed=2)),
    "exceeds the max of root.a": queue_file(queue("a", queue("b", queue("c", max=2)), max=1)),
    "add up to more than its guaranteed": queue_file(
        queue("a", queue("b", guaranteed=2), queue("c", queue("d", guaranteed=2)), guaranteed=3)
    ),
    "exceeds the 1 of root.a": queue_file(queue("a", queue("b", maxapplications=2), maxapplications=1)),
    "root cannot have a max": CLEAN.replace('submitacl: "*"', "resources: {max: {cpu: 1}}"),
    "users, one space, then groups": queue_file(queue("a", submitacl="a b c")),
    "a limit needs users or groups": queue_file(limited({"maxapplications": 1})),
    "must come before the one for '*'": queue_file(limited({"users": ["*", "ann"], "maxapplications": 1})),
    "this limit exceeds the max": queue_file(limited({"users": ["ann"], "maxresources": {"cpu": 2}}, max=1)),
    "must be one of fifo, fair": queue_file(queue("a", properties={"application.sort.policy": "lifo"})),
    "not a duration": queue_file(queue("a", properties={"preemption.delay": "10"})),
    "weight must be a number above zero": queue_file(queue("a", properties={"weight": "0"})),
    "is a fraction of one unit": queue_file(queue("a", max={"memory": "512m"})),
    "a tag rule needs a value": queue_file(queue("a"), placementrules=[{"name": "tag"}]),
    "names a queue that does not exist": queue_file(queue("a"), placementrules=[{"name": "fixed", "value": "b"}]),
    "not a regular expression": queue_file(queue("a"), placementrules=[{"name": "user", "filter": {"users": ["("]}}]),
    "duplicate key 'name'": CLEAN.replace("name: a", "name: a\n            name: c"),
    "not tabs": CLEAN.replace("    queues", "\tqueues", 1),
    "put a * in quotes": CLEAN.replace('"*"', "*"),
    "a second queue file": f"{CLEAN}---\n{CLEAN}",
    "the file is empty": "# nothing\n",
    "larger than the limit": "#" * 2**21,
    "nested deeper than the limit": "[" * 10_000,
    "counting what aliases stand for": BOMB,
}


@pytest.mark.parametrize(("cause", "text"), ERRORS.items(), ids=ERRORS)
def test_an_invalid_file_gives_no_tree_and_names_the_cause(cause, text):
    parsed = parse_queue_file(text)
    assert parsed.tree is None and any(cause in error.message for error in parsed.errors), parsed.errors


WARNINGS = {
    "did you mean preemption.delay?": queue_file(queue("a", properties={"preemption.dealy": "1s"})),
    "has only zeros": queue_file(queue("a", max={"vcore": 0})),
    "nodesortpolicy does not apply": queue_file(queue("a"), nodesortpolicy={"type": "fair"}),
    "is 1000 bytes": queue_file(queue("a", max={"memory": 1000})),
    "lets anybody submit": queue_file(queue("a"), acl=""),
}


@pytest.mark.parametrize(("cause", "text"), WARNINGS.items(), ids=WARNINGS)
def test_a_doubtful_file_is_taken_with_a_warning(cause, text):
    parsed = parse_queue_file(text)
    assert parsed.tree and [cause in finding.message for finding in parsed.findings] == [True]


def test_zero_forbids_only_beside_something_above_zero():
    tree = tree_of(queue("a", max={"vcore": 0}), queue("b", max={"cpu": 1.5, "nvidia.com/gpu": 0}))
    assert (tree.queues["root.a"].max, tree.queues["root.b"].max) == ({}, {"cpu": 1500, "nvidia.com/gpu": 0})


def test_children_inherit_all_properties_but_those_that_rank_siblings_and_templates_shape_created_leaves():
    properties = {"preemption.delay": "1m", "preemption.policy": "fence", "priority.offset": "5", "weight": "2"}
    template = {"resources": {"max": {"cpu": 1}}}
    tree = tree_of(queue("a", queue("b"), queue("c", parent=True), properties=properties, childtemplate=template))
    assert tree.queues["root.a.b"].properties == Properties(preemption_delay=60)
    assert (tree.spec("root.a.b").max, tree.spec("root.a.c.new").max) == ({}, amounts(1))


BY_USER = {"name": "user", "create": True}
BY_NAMESPACE = {"name": "tag", "value": "namespace", "create": True}


def place(rules, who, *more):
    queues = queue("ml", queue("nlp"), queue("shared"), submitacl="*"), queue("ops", queue("shared"), submitacl=" ops")
    bots = queue("bots", adminacl="system:serviceaccount:ci:runner")
    tags = {"namespace": "web", "namespace.parentqueue": "root.ml"}
    submission = Submission(**{"user": "svc.etl", "tags": tags} | who)
    return Placer(tree_of(*queues, bots, *more, acl="", placementrules=rules)).place(submission)


UNDER_ML = {"parent": {"name": "fixed", "value": "ml"}}


@pytest.mark.parametrize(
    ("rules", "who", "expected"),
    [
        ([], {"queue": "root.ML.nlp"}, "root.ml.nlp"),
        ([], {"queue": "nlp"}, "root.ml.nlp"),
        ([], {"queue": "root.ops.shared", "groups": ("ops",)}, "root.ops.shared"),
        ([], {"queue": "bots", "user": "system:serviceaccount:ci:runner"}, "root.bots"),
        ([BY_USER | UNDER_ML], {}, "root.ml.svc_dot_etl"),
        ([BY_NAMESPACE | {"parent": {"name": "tag", "value": "namespace.parentqueue"}}], {}, "root.ml.web"),
        ([BY_USER, BY_NAMESPACE | UNDER_ML], {}, "root.ml.web"),
        ([BY_USER | UNDER_ML | {"filter": {"users": ["^svc"]}}], {}, "root.ml.svc_dot_etl"),
        (
            [BY_USER | UNDER_ML | {"filter": {"type": "deny", "users": ["^svc"]}}, BY_NAMESPACE | UNDER_ML],
            {},
            "root.ml.web",
        ),
    ],
)
def test_placement(rules, who, expected):
    assert place(rules, who).queue == expected


@pytest.mark.parametrize(
    ("rules", "name", "cause"),
    [
        ([], "npl", "did you mean root.ml.nlp"),
        ([], "shared", "is ambiguous"),
        ([], "root.ops.shared", "may not submit"),
        ([{"name": "provided", "create": True}], "root.ml.nlp.below", "is a leaf"),
        ([{"name": "provided", "create": True}], "root.ml.a b", "not a valid queue path"),
    ],
)
def test_refusals(rules, name, cause):
    with pytest.raises(Unplaced, match=cause):
        place(rules, {"queue": name})


def test_a_pod_that_names_a_missing_queue_lands_in_default_with_a_warning():
    placed = place([], {"queue": "npl"}, queue("default", submitacl="*"))
    assert placed.queue == "root.default" and "did you mean root.ml.nlp" in placed.warning


def test_a_pasted_no_break_space_is_named_with_its_line():
    (error,) = parse_queue_file("partitions:\n  - name:\xa0default\n    queues: []\n").errors
    assert "line 2 has a no-break space" in error.message


def test_time_limits_are_inherited_capped_and_turned_off(tmp_path, capsys):
    queues = (
        queue("same"),
        queue("short", queue("long", properties={"time.limit.max": "30d"}), properties={"time.limit.max": "1h"}),
        queue("free", properties={"time.limit.default": "0", "time.limit.max": "0s"}),
    )
    file = tmp_path / "queues.yaml"
    file.write_text(queue_file(*queues, properties={"time.limit.default": "2h", "time.limit.max": "7d"}))
    check(file)
    shown = capsys.readouterr()
    assert not shown.err
    assert [" ".join(line.split("─ ")[1].split()) for line in shown.out.splitlines()[1:]] == [
        "same time limit 2h by default; time limit at most 7d",
        "short time limit 1h by default; time limit at most 1h",
        "long time limit 2h by default; time limit at most 30d",
        "free",
    ]


@pytest.mark.parametrize(
    ("properties", "is_error", "text"),
    [
        ({"time.limit.default": "2h", "time.limit.max": "1h"}, False, "above the time.limit.max of 1h, which applies"),
        ({"time.limit.max": "1 week"}, True, "time.limit.max: '1 week' is not a duration such as 30s, 1h30m or 7d"),
        ({"time.limit.default": "5ms"}, True, "not between 1s and 3650d"),
    ],
)
def test_a_time_limit_that_makes_no_sense_is_reported(properties, is_error, text):
    (finding,) = parse_queue_file(queue_file(queue("a", properties=properties))).findings
    assert (finding.is_error, text in finding.message) == (is_error, True), finding
