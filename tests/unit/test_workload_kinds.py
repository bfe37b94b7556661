"""The manifests name every API group that the dialects' tables do."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from muster.dialects.pod_groups import POD_GROUP_RESOURCES
from tests import generate_manifests


def objects_in(name):
    return list(YAML(typ="safe").load_all(Path(__file__).parents[2] / "manifests/base" / name))


@pytest.mark.parametrize("file", generate_manifests.FILES, ids=lambda file: file.name)
def test_the_rules_for_operators_kinds_are_up_to_date(file):
    assert "rayclusters" in file.read_text()
    assert file.read_text() == generate_manifests.generated(file.read_text()), "run `make manifests`"


def test_both_roles_may_watch_each_kind_of_pod_group():
    rules = [rule for each in objects_in("rbac.yaml") for rule in each.get("rules", ())]
    watched = [set(rule["apiGroups"]) for rule in rules if rule.get("resources") == ["podgroups"]]
    assert watched == [{resource.partition("/")[0] for resource in POD_GROUP_RESOURCES}] * 2
