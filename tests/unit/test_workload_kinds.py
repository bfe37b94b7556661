"""The manifests name every API group that the dialects' tables do."""

from pathlib import Path

from ruamel.yaml import YAML

from muster.dialects.operators import GROUPS
from muster.dialects.pod_groups import POD_GROUP_RESOURCES


def objects_in(name):
    return list(YAML(typ="safe").load_all(Path(__file__).parents[2] / "manifests/base" / name))


def test_the_webhook_is_called_for_each_operators_group():
    rules = [rule for each in objects_in("webhooks.yaml") for hook in each["webhooks"] for rule in hook["rules"]]
    assert [set(rule["apiGroups"]) for rule in rules if "ray.io" in rule["apiGroups"]] == [set(GROUPS)]


def test_both_roles_may_watch_each_kind_of_pod_group():
    rules = [rule for each in objects_in("rbac.yaml") for rule in each.get("rules", ())]
    watched = [set(rule["apiGroups"]) for rule in rules if rule.get("resources") == ["podgroups"]]
    assert watched == [{resource.partition("/")[0] for resource in POD_GROUP_RESOURCES}] * 2
