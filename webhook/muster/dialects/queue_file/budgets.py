"""Reads a queue's `budgets`."""

import re

from muster.core.values.dates import Period
from muster.core.values.queues import Budget
from muster.dialects.marks import quoted
from muster.dialects.queue_file.reader import Reader
from muster.dialects.yaml_nodes import Node

MAX_BUDGETS = 16
_HOURS = re.compile(r"\d{1,15}(\.\d{1,9})?", re.ASCII)


def read_budgets(reader: Reader, listed: Node, path: str) -> tuple[Budget, ...]:
    nodes = reader.items(listed, "budgets")
    if len(nodes) > MAX_BUDGETS:
        reader.error(listed, f"{path} has {len(nodes)} budgets, and the limit is {MAX_BUDGETS}")
        return ()
    found: dict[tuple[str, Period], Budget] = {}
    for node in nodes:
        budget = _budget(reader, node, f"a budget of {path}")
        if budget and found.setdefault((budget.resource, budget.per), budget) is not budget:
            reader.error(node, f"{path} has two budgets of {budget.resource} per {budget.per}")
    return tuple(found.values())


def _budget(reader: Reader, node: Node, what: str) -> Budget | None:
    reader.mapping(node, what, ("resource", "hours", "per", "whenSpent"))
    per = reader.choice(node.get("per"), "per", list(Period), Period.MONTH)
    when_spent = reader.choice(node.get("whenSpent"), "whenSpent", ("opportunistic", "wait"), "opportunistic")
    hours = reader.text(node.get("hours"), "hours").strip()
    if not (written := reader.text(node.get("resource"), "resource").strip()):
        reader.error(node, f"{what} needs a resource, such as nvidia.com/gpu")
        return None
    resource = reader.resource_name(written, node.get("resource"), f"{quoted(written)} in {what}")
    if not _HOURS.fullmatch(hours):
        reader.error(node.get("hours"), f"{what} needs hours as a plain number such as 5000, not {quoted(hours)}")
        return None
    return Budget(resource, float(hours), Period(per), waits=when_spent == "wait") if resource else None
