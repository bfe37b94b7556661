"""Who may use a queue, and how much of it: ACLs and limits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from muster.core.values.queues import EVERYONE, Acl, Limit, QueueSpec
from muster.core.values.resources import Amounts, show_amount
from muster.dialects.marks import quoted
from muster.dialects.queue_file.reader import Reader
from muster.dialects.yaml_nodes import Node

_NAMES_COPIED = 100
_LIMIT_KEYS = ("limit", "users", "groups", "maxresources", "maxapplications")


def excess(smaller: Amounts, larger: Amounts) -> str:
    """Describes the first resource in which `smaller` exceeds `larger`. One that `larger` leaves out has no bound."""
    over = (name for name, amount in smaller.items() if amount > larger.get(name, amount))
    name = next(over, None)
    return f"{name} {show_amount(name, smaller[name])} > {show_amount(name, larger[name])}" if name else ""


def read_acls(reader: Reader, queue: Node) -> tuple[Acl, Acl]:
    """Returns who may submit to the queue, which includes its administrators, and who administers it."""
    submit, admin = (_one_acl(reader, queue.get(key), key) for key in ("submitacl", "adminacl"))
    if sum(len(each.users) + len(each.groups) for each in (submit, admin)) > _NAMES_COPIED:
        return replace(submit, also=admin), admin
    return Acl(submit.users | admin.users, submit.groups | admin.groups), admin


def _one_acl(reader: Reader, node: Node, key: str) -> Acl:
    """Reads one ACL. A YAML alias can give one long list to thousands of queues, so long ones are cached."""
    if isinstance(node.value, str) and len(node.value) > _NAMES_COPIED and node.value in reader.acls:
        return reader.acls[node.value]
    text = reader.text(node, key)
    users, _, groups = text.rstrip().partition(" ")
    if " " in groups:
        reader.error(node, f"{key} must be users, one space, then groups, as in 'ann,bob ops'")
    elif users.endswith(",") and groups:
        reader.warn(node, f"{key}: {quoted(groups)} follows the space, so it is read as groups")
    reader.acls[text] = Acl(frozenset(filter(None, users.split(","))), frozenset(filter(None, groups.split(","))))
    return reader.acls[text]


def with_limits(reader: Reader, node: Node, spec: QueueSpec, ancestors: Sequence[QueueSpec]) -> QueueSpec:
    found: dict[str, dict[str, Limit]] = {"users": {}, "groups": {}}
    for entry in reader.items(node, "limits"):
        reader.mapping(entry, "a limit", _LIMIT_KEYS)
        limit = Limit(
            reader.resources(entry.get("maxresources"), "maxresources"),
            reader.max_applications(entry.get("maxapplications")),
        )
        if limit == Limit():
            reader.error(entry, "a limit needs maxresources or maxapplications above zero")
        if over := _limit_excess(limit, Limit(spec.max, spec.max_applications)):
            reader.error(entry, f"this limit exceeds the max of queue {spec.path} ({over})")
        subjects = {kind: reader.texts(entry.get(kind), kind) for kind in found}
        if not any(subjects.values()):
            reader.error(entry, "a limit needs users or groups")
        for kind, listed in subjects.items():
            above = {each.path: each.user_limits if kind == "users" else each.group_limits for each in ancestors}
            for name in listed:
                if problem := _problem(name, limit, found[kind], above):
                    reader.error(entry.get(kind), f"the limit for {quoted(name)} in {kind} of {spec.path} {problem}")
                found[kind][name] = limit
    return replace(spec, user_limits=found["users"], group_limits=found["groups"])


def _problem(name: str, limit: Limit, before: Mapping[str, Limit], above: Mapping[str, Mapping[str, Limit]]) -> str:
    if name.split() != [name]:
        return "has a blank in its name"
    if name in before:
        return "is a duplicate"
    if EVERYONE in before:
        return "must come before the one for '*'"
    for path, limits in above.items():
        if over := _limit_excess(limit, limits.get(name) or limits.get(EVERYONE) or Limit()):
            return f"exceeds its limit in {path} ({over})"
    return ""


def _limit_excess(limit: Limit, bound: Limit) -> str:
    if 0 < bound.max_applications < limit.max_applications:
        return f"maxapplications {limit.max_applications} > {bound.max_applications}"
    return excess(limit.max, bound.max)
