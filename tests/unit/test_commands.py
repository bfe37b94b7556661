"""The commands that need no cluster, and what the others say without one."""

import json
import re
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from muster.bundled import bundled
from muster.cli.main import app
from muster.sandbox.processes import free_port
from tests.cluster.objects import queue, queue_file

EXAMPLE = bundled("examples") / "queues"


def muster(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


@pytest.mark.parametrize(
    "values",
    [
        "replicaCount: 1\nyunikornDefaults:\n  queues.yaml: |\n",
        "yunikornDefaults:\n  service.policyGroup: mine\n  mine.yaml: |\n",
        "yunikorn:\n  yunikornDefaults:\n    queues.yaml: |\n",
    ],
    ids=["plain", "a policy group", "a subchart"],
)
def test_check_reads_yunikorns_helm_values(values):
    bare = "partitions:\n  - queues: [{name: root, submitacl: ann, queues: [{name: team}]}]\n"
    inner = "".join(f"      {line}\n" for line in bare.splitlines())
    result = muster("check", "-", stdin=values + inner)
    assert (result.exit_code, result.stderr, result.stdout) == (0, "", muster("check", "-", stdin=bare).stdout)
    assert "line 4: unknown key 'oops'" in muster("check", "-", stdin=f"{values}      oops: 1\n{inner}").stderr


def test_check_says_when_helm_values_have_no_queues():
    result = muster("check", "-", stdin="image: {}\nyunikornDefaults: {}")
    assert result.exit_code == 1 and "line 2: yunikornDefaults has no key 'queues.yaml'" in result.stderr


def test_check_draws_a_valid_tree():
    result = muster("check", EXAMPLE / "queues.yaml")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "│  │  ├─ nlp" in result.stdout and "max 24 cpu, 12 nvidia.com/gpu" in result.stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"partitions:\n  - queues: [{name: a, parent: maybe}]", "line 2: parent must be true or false"),
        ("partitions: []".encode("utf-16"), "save the file as UTF-8"),
        (b'partitions: [{"\\e[2J": 1}]', "unknown key '\\x1b[2J'"),
        (b" " * 2**21, "larger than the limit"),
    ],
    ids=["a bad value", "UTF-16", "a control sequence", "too large"],
)
def test_check_exits_1_with_the_cause(content, cause):
    result = muster("check", "-", stdin=content)
    assert result.exit_code == 1 and cause in result.stderr


def test_check_warns_of_what_would_limit_nothing():
    result = muster("check", "-", stdin=queue_file(queue("a", max={"gpu": 1}, maxapplications=0)))
    assert result.exit_code == 0
    assert "maxapplications: 0 is no limit" in result.stderr and "did you mean nvidia.com/gpu?" in result.stderr


def test_help_names_no_python_type_and_cuts_nothing_off(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    names = [each.callback.__name__ for each in app.registered_commands]
    helps = {name: muster(*name.split(), "--help").stdout for name in ("", "import", "import kueue", *names)}
    assert all(text.startswith("Usage:") and not re.search(r"[<>…{}]", text) for text in helps.values())
    assert "muster-system/muster-queues" in helps["serve"] and "text|json" in helps["queues"]
    assert re.fullmatch(r"muster \d\S+\n", muster("--version").stdout)


def test_what_import_prints_passes_check():
    imported = muster("import", "volcano", stdin="kind: Queue\nmetadata: {name: a}\nspec: {priority: 1}")
    assert "warning" in imported.stderr and muster("check", "-", stdin=imported.stdout).exit_code == 0


def test_simulate_reports_waits_shares_and_a_chart(tmp_path):
    workload = """
        nodes: [{resources: {cpu: 4}}]
        jobs:
          - {name: first, queue: a, pods: 4, resources: {cpu: 1}, runs: 1m}
          - {name: second, queue: b, pods: 2, resources: {cpu: 1}, runs: 1m, at: 10s}
          - {name: lost, queue: c, resources: {cpu: 1}}
    """
    (tmp_path / "q").write_text(queue_file(queue("a"), queue("b")))
    result = muster("simulate", tmp_path / "q", "-", "-o", "json", "--chart", tmp_path / "c.svg", stdin=workload)
    (run,) = json.loads(result.stdout)["runs"]
    assert (run["seconds"], run["utilisation"], list(run["refused"])) == (120, {"cpu": 0.75}, ["lost"])
    assert [(q["maxWaitSeconds"], q["shares"]["cpu"]) for q in run["queues"]] == [(0, 0.5), (50, 0.25)]
    assert "root.b" in ElementTree.parse(tmp_path / "c.svg").getroot().itertext()


@pytest.mark.parametrize(
    ("workload", "cause"),
    [
        ("nodes: []\njobs:\n  - {name: a, resources: {}, podz: 2}", "line 3: Object contains unknown field `podz`"),
        ("nodes: []\njobs:\n  - {name: a, resources: {}, runs: 5}", "line 3: '5' is not a duration"),
        ("nodes: []\njobs:\n  - name: a\n    resources:\n      cpu:\n", "line 5: `cpu` has no amount"),
        ("nodes: [{resources: {cpu: }}]\njobs: []", "line 1: `cpu` has no amount"),
        ("nodes: []\njobs:\n  - {name: a, resources: {}, limit: 0s}", "line 3: a limit must be longer than 0s"),
        ("nodes: []\njobs: []\nuntil: 4000d", "line 3: '4000d' is longer than the limit"),
        ("nodes: []\njobs: []\ntrace:", "line 3: `trace` must be the path"),
        ("nodes: []", "needs `jobs`, a `trace` or both"),
        ("nodes: []\ntrace: absent.swf", "cannot read the trace absent.swf"),
        ("nodes: [{count: 99999999, resources: {}}]\njobs: []", "at most 10000 nodes"),
    ],
)
def test_simulate_refuses_a_bad_workload(workload, cause):
    result = muster("simulate", EXAMPLE / "queues.yaml", "-", stdin=workload)
    assert result.exit_code == 1 and cause in result.stderr


@pytest.mark.parametrize("command", ["queues", "gangs", "explain p", "doctor", "uninstall", "dashboard --port=0"])
def test_without_a_cluster_a_command_says_so_in_one_line(command, tmp_path):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
    }
    (tmp_path / "silent").write_text(json.dumps(config))
    for file, cause in (("missing", "no cluster to talk to"), ("silent", "cannot reach the cluster")):
        result = muster(*command.split(), "--kubeconfig", tmp_path / file)
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1) and cause in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: [", "not valid YAML"),
        ("- 1", "not a Kubernetes object"),
        ("apiVersion: v1\nkind: Pod", "no metadata"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {name: !secret x}", "line 3: it cannot be turned into JSON"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {name: 2026-13-45}", "cannot be turned into JSON"),
    ],
)
def test_a_file_to_explain_that_is_no_manifest_gets_its_cause(text, cause):
    result = muster("explain", "-f", "-", stdin=text)
    assert result.exit_code == 1 and cause in result.output
