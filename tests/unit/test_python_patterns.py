"""The first release took Python's syntax in a placement rule's filter. A file that it stored keeps its meaning."""

import re

import pytest

from muster.catalog import python_patterns
from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.dialects.queue_file.parse import parse_queues
from tests.cluster.objects import queue, queue_file

PATTERNS = ["^(?!system:)", "(?<=-)ops\\Z", r"^(\w)\1", "^admin.{,3}$", "(?x) ^ a n+ $", r"^\w++$", "^(?>a|an)n$"]
NAMES = ["ann", "an", "aaron", "system:node", "ml-ops", "ml-ops\n", "admin", "admin123", "admin1234", "éé", "ANN"]
BACKTRACKING = "^(?!root)([a-z0-9]+[-.:]?)+@corp$"


def file_with(**rule_filter):
    rules = [{"name": "fixed", "value": "special", "filter": rule_filter}, {"name": "fixed", "value": "others"}]
    closed = queue("closed", max=1, submitacl="ann")
    return queue_file(
        queue("special", max=4, submitacl="*"), queue("others", submitacl="*"), closed, acl="", placementrules=rules
    )


def stored(**rule_filter):
    return Placer(parse_queues(file_with(**rule_filter), is_stored=True).tree, python_patterns.search)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_new_file_is_refused_and_a_stored_one_keeps_its_quotas_and_acls(pattern):
    assert "RE2's syntax" in parse_queues(file_with(users=[pattern])).errors[0].message
    placer = stored(users=[pattern])
    assert placer.tree.queues["root.special"].max == {"cpu": 4000}
    assert placer.takes("root.closed", Submission("ann")) and not placer.takes("root.closed", Submission("bob"))


@pytest.mark.parametrize("kind", ["allow", "deny"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_stored_pattern_lets_through_the_same_users_and_groups_as_before(pattern, kind):
    by_user, by_group = stored(type=kind, users=[pattern]), stored(type=kind, groups=[pattern])
    before = {name for name in NAMES if bool(re.search(pattern, name)) == (kind == "allow")}
    assert 0 < len(before) < len(NAMES)
    assert {name for name in NAMES if by_user.place(Submission(name)).queue == "root.special"} == before
    assert {name for name in NAMES if by_group.place(Submission("eve", (name,))).queue == "root.special"} == before


@pytest.mark.parametrize("kind", ["allow", "deny"])
def test_a_name_that_would_take_years_is_refused_and_others_are_placed(kind):
    placer = stored(type=kind, users=[BACKTRACKING])
    with pytest.raises(Unplaced, match="takes too long"):
        placer.place(Submission("system:serviceaccount:" + "a" * 200))
    assert placer.place(Submission("ann@corp")).queue == {"allow": "root.special", "deny": "root.others"}[kind]
