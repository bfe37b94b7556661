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
from muster.core.values.queues import ROOT, parent_of
from muster.core.values.timing import show_duration
from muster.kube.client import Json
from muster.text import printable
from muster.views.queues import flags
from muster.views.records import bars
from muster.views.times import from_now
from muster.views.work import Row

_BAR = 20
_ANY_WIDTH = 1_000_000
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
        width=shutil.get_terminal_size().columns if sys.stdout.isatty() else _ANY_WIDTH,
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
    any_observed = any(queue.get("observed") for queue in queues)
    rows, parents = [], set(map(parent_of, by_path))
    for path, branch in drawn.items():
        queue, marks = by_path[path], flags(by_path[path])
        name = Text.assemble(printable(branch), (f" ({', '.join(marks)})" * bool(marks), "yellow"))
        most = f" of {queue['maxApplications']}" * bool(queue["maxApplications"])
        counts = [f"{queue['applications']}{most}", queue["waiting"]]
        for each in bars(queue, queues[0]):
            shown = each["shown"]
            used = shown["used"] + (f" of {shown['capacity']}" if path == ROOT and "capacity" in shown else "")
            cells = [each["resource"], bar(each["filled"], each["mark"]), Text(used, "red" * each["over"])]
            cells += [shown.get(key, "-") for key in ("guaranteed", "max", *["observed"] * any_observed)]
            rows.append([name, *cells, *counts])
            name, counts = Text(_below(branch, is_parent=path in parents)), ["", ""]
    headings = "QUEUE", "RESOURCE", "", "USED", "GUARANTEED", "MAX", *["OBSERVED"] * any_observed, "APPS", "WAITING"
    return table(headings, rows)


def _below(branch: str, *, is_parent: bool) -> str:
    """The lines of the tree that go on past a queue's further resources."""
    lead, fork, _ = branch.rpartition("─ ")
    return lead.replace("├", "│").replace("└", " ") + " " * len(fork) + "│" * is_parent


def waiting_table(rows: list[Row]) -> Table:
    now = time.time()
    cells = (
        (
            row.namespace,
            f"{row.kind}/{row.name}",
            row.queue,
            row.waiting,
            roughly(now - (row.since or now)),
            row.message,
        )
        for row in rows
    )
    return table(("NAMESPACE", "WORK", "QUEUE", "PODS", "WAITED", "REASON"), cells)


def roughly(seconds: float) -> str:
    return show_duration(max(int(seconds), 0) if seconds < 600 else seconds // 60 * 60)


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
