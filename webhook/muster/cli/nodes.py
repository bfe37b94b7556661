"""`muster nodes`."""

from typing import TYPE_CHECKING, Annotated

import typer

from muster.cli import access
from muster.cli.access import Format, print_json, with_cluster
from muster.cli.options import fail
from muster.core.values.overview import NodeView
from muster.core.values.resources import Amount, show_roughly

if TYPE_CHECKING:
    from rich.table import Table

_NO_FLAVOR = "-"


def nodes(
    target: access.Target,
    output: access.Output = Format.TEXT,
    namespace: access.Namespace = None,
    flavor: Annotated[str | None, typer.Option("--flavor", metavar="NAME", help="Only this kind of hardware.")] = None,
) -> None:
    """Show what is free on each node and flavor, how much of it is usable, and the largest pod that fits now."""
    from muster.cli.tables import console
    from muster.dialects.questions import Nodes
    from muster.dialects.queue_file.reader import suggestion
    from muster.views.nodes import as_json
    from muster.views.questions import ask

    answer = with_cluster(lambda api: ask(api, Nodes()), target, namespace)
    found = [node for node in answer.nodes if flavor in (None, node.flavor)]
    if flavor and not found:
        fail(f"no node has the flavor {flavor}{suggestion(flavor, [node.flavor for node in answer.nodes])}")
    if output is Format.JSON:
        print_json(as_json(found, answer.now))
    elif found:
        console().print(_node_table(found, answer.now), "", _flavor_table(found, answer.now))
    else:
        typer.echo("The cluster has no nodes.")


def _node_table(found: list[NodeView], now: float) -> "Table":
    from muster.cli.tables import table
    from muster.views.nodes import resources_shown, state_of

    shown, rows = resources_shown(found), []
    for node in found:
        free = (_out_of(name, node.free.get(name, 0), node.allocatable.get(name, 0)) for name in shown)
        rows.append((node.name, node.flavor or _NO_FLAVOR, *free, node.work.count, state_of(node, now)))
    headings = "NODE", "FLAVOR", *(f"FREE {name}" for name in shown), "JOBS", "STATE"
    return table(headings, rows, without=None if any(node.flavor for node in found) else "FLAVOR")


def _flavor_table(found: list[NodeView], now: float) -> "Table":
    from muster.cli.tables import table
    from muster.views.nodes import by_flavor

    rows = []
    for summary in by_flavor(found, now):
        first = [summary["flavor"] or _NO_FLAVOR, summary["nodes"]]
        for name, allocatable in summary["allocatable"].items():
            amounts = (summary["reserved"], summary["unusable"], summary["largestPod"] or {})
            others = (show_roughly(name, each.get(name, 0)) for each in amounts)
            rows.append((*first, name, _out_of(name, summary["free"][name], allocatable), *others))
            first = ["", ""]
    headings = "FLAVOR", "NODES", "RESOURCE", "FREE", "OF THAT RESERVED", "FREE BUT UNUSABLE", "LARGEST POD NOW"
    return table(headings, rows, without=None if any(node.flavor for node in found) else "FLAVOR")


def _out_of(resource: str, free: Amount, allocatable: Amount) -> str:
    return f"{show_roughly(resource, free)} of {show_roughly(resource, allocatable)}" if allocatable else "-"
