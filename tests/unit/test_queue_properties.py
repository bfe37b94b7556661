"""The table of queue properties agrees with the core's `Properties` and with the manual."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from muster.core.values.queues import Properties
from muster.dialects.queue_file.parse import parse_queue_file
from muster.dialects.queue_file.properties import PROPERTIES
from tests.cluster.objects import queue, queue_file

KEYS = sorted({row.key for row in PROPERTIES})
# Every kind of property takes one of these, or a choice that the manual lists.
SAMPLES = ["7", "7m"]


def manual():
    """Returns the manual's columns "Values" and "Inherited", by key."""
    text = (Path(__file__).parents[2] / "docs/reference/queue-file.md").read_text()
    lines = text[text.index("| Property |") :].partition("\n\n")[0].splitlines()[2:]
    rows = [[cell.strip() for cell in line.split("|")[1:4]] for line in lines]
    return {key: (values, inherited) for keys, values, inherited in rows for key in re.findall("`(.+?)`", keys)}


def changed_fields(properties):
    return {each.name for each in fields(Properties) if getattr(properties, each.name) != each.default}


def test_every_field_has_one_row():
    assert sorted(row.field for row in PROPERTIES) == sorted(each.name for each in fields(Properties))


def test_the_manual_lists_every_row_and_no_other():
    assert sorted(manual()) == KEYS


def test_the_defaults_that_the_manual_gives_change_nothing():
    stated = {key: re.search(r"(?:^|\. |default is )`(.+?)`", values) for key, (values, _) in manual().items()}
    defaults = {key: found[1] for key, found in stated.items() if found}
    assert defaults["preemption.delay"] == "30s"
    assert (
        parse_queue_file(queue_file(queue("a", properties=defaults))).tree.queues["root.a"].properties == Properties()
    )


@pytest.mark.parametrize("key", KEYS)
def test_a_key_sets_its_own_fields_and_is_inherited_as_the_manual_says(key):
    values, inherited = manual()[key]
    changed = set()
    for value in re.findall("`(.+?)`", values) + SAMPLES:
        tree = parse_queue_file(queue_file(queue("a", queue("b"), properties={key: value}))).tree
        if tree:
            own, of_child = (changed_fields(tree.queues[path].properties) for path in ("root.a", "root.a.b"))
            assert of_child == (own if inherited in ("yes", f"only `{value}`") else set())
            changed |= own
    assert changed == {row.field for row in PROPERTIES if row.key == key}
