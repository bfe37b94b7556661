"""Queues and gangs, drawn for a terminal."""

import shutil
import sys
import time
from collections.abc import Iterable
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from muster.cli.files import branches
from muster.cli.options import printable
from muster.kube.client import Json
from muster.views.overview import bars
from muster.views.times import from_now

_BAR = 20
_PHASE_STYLES = {
    "Queued": "yellow",
    "Preempting": "magenta",
    "Reserving": "cyan",
    "Running": "green",
    "Finished": "dim",
}


def console() -> Console:
    """In a pipe, lines are not folded, so that each row can be searched for."""
    return Console(
        width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 400,
        highlight=False,
        markup=False,
        emoji=False,
    )


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        drawn.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        drawn.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return drawn


def bar(filled: float, mark: float = 0) -> Text:
    """Room that is guaranteed and unused is shaded."""
    used = max(round(filled * _BAR), filled > 0)
    kept = max(round(mark * _BAR) - used, 0)
    within = min(used, round(mark * _BAR))
    parts = ("█" * within, "green"), ("█" * (used - within), "cyan"), ("░" * kept, "green")
    return Text.assemble(*parts, ("·" * (_BAR - used - kept), "dim"))


def queue_table(queues: list[Json]) -> Table:
    drawn, by_path = branches(queue["path"] for queue in queues), {queue["path"]: queue for queue in queues}
    rows = []
    for path, branch in drawn.items():
        queue = by_path[path]
        name, counts = branch + " (draining)" * queue["draining"], [queue["applications"], queue["waiting"]]
        for each in bars(queue, queues[0]):
            limits = each["guaranteed"] or "-", each["max"] or "-"
            rows.append([name, each["resource"], bar(each["filled"], each["mark"]), each["used"], *limits, *counts])
            name, counts = branch.rpartition("─ ")[0].replace("├", "│").replace("└", " "), ["", ""]
    return table(("QUEUE", "RESOURCE", "", "USED", "GUARANTEED", "MAX", "APPS", "WAITING"), rows)


def gang_table(gangs: list[Json]) -> Table:
    any_waits = any(gang["phase"] == "Queued" for gang in gangs)
    rows = (
        (
            *(gang[key] for key in ("namespace", "name", "queue")),
            Text(gang["phase"], _PHASE_STYLES[gang["phase"]]),
            *(gang[key] for key in ("minimum", "held", "running")),
            *[_expected(gang)] * any_waits,
            gang["message"],
        )
        for gang in gangs
    )
    return table(
        ("NAMESPACE", "GANG", "QUEUE", "PHASE", "MIN", "HELD", "RUNNING", *["EXPECTED"] * any_waits, "REASON"), rows
    )


def _expected(gang: Json) -> str:
    if start := gang.get("expectedStart"):
        return (
            f"{from_now(datetime.fromisoformat(start).timestamp(), time.time())}, from {gang['expectedFrom'].lower()}"
        )
    return "unknown" if gang["phase"] == "Queued" else "-"
