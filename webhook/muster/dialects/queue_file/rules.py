"""Reads a partition's `placementrules`."""

import re
from collections.abc import Mapping

from muster.core.quota.placement import QUEUE_NAME, is_pattern, pattern_problem
from muster.core.values.queues import ROOT, Filter, QueueSpec, Rule, Tree
from muster.dialects.marks import quoted
from muster.dialects.queue_file.reader import Reader
from muster.dialects.yaml_nodes import Node

_TAGS = ("namespace", "namespace.parentqueue")


def read_rule(reader: Reader, node: Node, queues: Mapping[str, QueueSpec], *, as_parent: bool = False) -> Rule:
    reader.mapping(node, "a placement rule", ("name", "value", "create", "parent", "filter"))
    if node.get("name").value is None:
        reader.error(node, "a placement rule needs a name: provided, user, tag or fixed")
    parent = node.get("parent")
    rule = Rule(
        reader.choice(node.get("name"), "the name of a placement rule", ("provided", "user", "tag", "fixed"), "user"),
        reader.text(node.get("value"), "value").strip().lower(),
        reader.flag(node.get("create"), "create"),
        read_rule(reader, parent, queues, as_parent=True) if parent.value is not None else None,
        _filter(reader, node.get("filter")),
    )
    if rule.name in ("tag", "fixed") and not rule.value:
        reader.error(node, f"a {rule.name} rule needs a value")
    elif rule.name == "tag" and rule.value not in _TAGS:
        reader.warn(node, f"tag {quoted(rule.value)} never matches; the tags are {' and '.join(_TAGS)}")
    elif rule.name == "fixed" and (problem := _fixed_problem(rule, Tree(queues), as_parent=as_parent)):
        reader.error(node, f"fixed rule {quoted(rule.value)} {problem}")
    return rule


def _is_full_path(rule: Rule) -> bool:
    return rule.value == ROOT or rule.value.startswith("root.")


def _fixed_path(rule: Rule) -> str:
    """Returns the queue that the rule always gives, or an empty string if that depends on the pod."""
    if rule.name != "fixed":
        return ""
    if _is_full_path(rule):
        return rule.value
    parent = _fixed_path(rule.parent) if rule.parent else ROOT
    return f"{parent}.{rule.value}" if parent else ""


def _fixed_problem(rule: Rule, tree: Tree, *, as_parent: bool) -> str:
    if not all(map(QUEUE_NAME.fullmatch, rule.value.split("."))):
        return "is not a valid queue path"
    if _is_full_path(rule) and rule.parent:
        return "is a full path, so it cannot have a parent rule"
    if not (path := _fixed_path(rule)):
        return ""
    nearest = tree.nearest(path)
    if not nearest.is_parent and (as_parent or nearest.path != path):
        return f"puts queues below {nearest.path}, which is a leaf; give that queue parent: true"
    if nearest.path != path and not rule.create:
        return "names a queue that does not exist; add the queue, or create: true"
    if nearest.path == path and nearest.is_parent and not as_parent:
        return "names a parent queue, and only leaves take work"
    return ""


def _filter(reader: Reader, node: Node) -> Filter:
    reader.mapping(node, "a filter", ("type", "users", "groups"))
    lists = {kind: reader.texts(node.get(kind), kind) for kind in ("users", "groups")}
    for kind, entries in lists.items():
        if not is_pattern(entries):
            if patterns := [entry for entry in entries if is_pattern((entry,))]:
                reader.warn(node.get(kind), f"{quoted(patterns[0])} is a plain name here; a pattern must stand alone")
        elif problem := pattern_problem(entries[0]):
            report = reader.warn if reader.is_stored and _is_python_pattern(entries[0]) else reader.error
            message = f"{quoted(entries[0])} in a filter is not a regular expression in RE2's syntax: {problem}"
            report(node.get(kind), message)
    deny = reader.choice(node.get("type"), "the type of a filter", ("allow", "deny"), "allow") == "deny"
    return Filter(deny, lists["users"], lists["groups"])


def _is_python_pattern(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True
