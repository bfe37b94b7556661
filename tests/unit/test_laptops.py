"""The commands that need no cluster, without what Windows, Alpine or the newest Python lack."""

import sys

import pytest

from muster.bundled import bundled
from muster.catalog import python_patterns
from muster.core.quota import placement
from muster.core.quota.placement import Placer, Submission, Unplaced, pattern_problem
from muster.dialects import device_selectors
from muster.kube.dra import Device
from tests.cluster.objects import queue, queue_file
from tests.laptop import muster
from tests.unit.test_containment import filtered

EXAMPLE = bundled("examples") / "queues"
RULE = {"name": "fixed", "value": "q", "filter": {"users": ["^an+$"]}}


@pytest.mark.parametrize(
    ("arguments", "stdin", "code", "expected"),
    [
        (["--help"], "", 0, "simulate"),
        (["check", EXAMPLE / "queues.yaml"], "", 0, "├─ nlp"),
        (["check", "-"], queue_file(queue("q"), placementrules=[RULE]), 0, "q"),
        (["check", "-"], "partitions: [{queues: [{name: root}], 队列: 1}]", 1, "队列"),
        (["simulate", EXAMPLE / "queues.yaml", EXAMPLE / "workload.yaml"], "", 0, "nlp"),
        (["import", "volcano"], "kind: Queue\nmetadata: {name: a}\nspec: {weight: 1}", 0, "partitions"),
        (["import", "kueue", bundled("examples") / "migration/kueue.yaml"], "", 0, "partitions"),
        (["manifests", "--image=own"], "", 0, "kind: Deployment"),
        (["serve"], "", 1, "needs Linux or macOS"),
        (["sandbox"], "", 1, "needs Linux or macOS"),
        (["demo"], "", 1, "needs Linux or macOS"),
    ],
)
async def test_a_command_works_or_says_what_it_needs(arguments, stdin, code, expected):
    exit_code, output = await muster(*arguments, stdin=stdin)
    assert exit_code == code and expected in output, output


def outcome(pattern, user):
    placement._re2_search.cache_clear()
    if pattern_problem(pattern):
        return "invalid"
    try:
        return Placer(filtered(pattern).tree, python_patterns.search).place(Submission(user)).queue
    except Unplaced:
        return "no queue"
    finally:
        placement._re2_search.cache_clear()


@pytest.mark.parametrize("user", ["ann", "ANN", "zoë", "a+1", "system:x"])
@pytest.mark.parametrize(
    "pattern",
    ["^an+$", r"^\w+$", "(?i)^ann$", r"a\++", r"^\\p", "(?P<a>n){2}", "^(?!system:)", r"(n)\1", "a{,3}", "n++", "(a"],
)
def test_a_pattern_means_the_same_without_re2(monkeypatch, pattern, user):
    expected = outcome(pattern, user)
    monkeypatch.setattr(placement, "re2", None)
    assert outcome(pattern, user) == expected


@pytest.mark.parametrize("pattern", ["^[[:alpha:]]+$", r"^\pL+$", r"^\Qa.b\E", "^a(?i)b", "(?<name>a)"])
def test_a_pattern_that_only_re2_reads_names_the_missing_library(monkeypatch, pattern):
    monkeypatch.setattr(placement, "re2", None)
    assert "google-re2" in pattern_problem(pattern)


@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_a_stored_pattern_that_only_re2_reads_is_not_given_pythons_meaning(monkeypatch):
    monkeypatch.setattr(placement, "re2", None)
    placer = Placer(filtered("^[[:lower:]]*$", is_stored=True).tree, python_patterns.search)
    with pytest.raises(Unplaced, match="google-re2"):
        placer.place(Submission("a"))


def test_without_cel_a_selector_is_left_to_the_scheduler(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    device_selectors._environment.cache_clear()
    with pytest.raises(device_selectors.Undecided, match="cel_expr_python"):
        device_selectors.selects("device.driver == 'on.a.laptop'", "on.a.laptop", Device("gpu-0"))
