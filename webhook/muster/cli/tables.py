"""Queues and gangs, drawn for a terminal."""

import shutil
import sys
import time
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from muster.cli.files import branches
from muster.core.values.queues import ROOT, parent_of
from muster.core.values.resources import is_in_bytes
from muster.kube.client import Json
from muster.text import printable
from muster.views import times
from muster.views.queues import flags
from muster.views.records import bars
from muster.views.work import Row

_BAR = 20
_ANY_WIDTH = 1_000_000
_PHASE_STYLES = {"Queued": "yellow", "Preempting": "magenta", "Reserving": "cyan", "Running": "green"}


def console() -> Console:
    """Returns a console that prints text as it is. In a pipe it folds no line, so that a row can be searched for."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _ANY_WIDTH
    return Console(width=width, highlight=False, markup=False, emoji=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], without: str | None = None) -> Table:
    """Returns a table whose plain cells are escaped. The column with the heading `without` is left out."""
    drawn = Table(box=None, pad_edge=False, header_style="bold")
    columns = [index for index, heading in enumerate(headings) if heading != without]
    for index in columns:
        drawn.add_column(Text(printable(headings[index])), overflow="fold")
    for row in rows:
        cells = (row[index] for index in columns)
        drawn.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in cells))
    return drawn


def _bar(filled: float, mark: float) -> Text:
    """Draws a bar of usage. Room that is guaranteed, up to `mark`, and unused is shaded."""
    used = max(round(filled * _BAR), filled > 0)
    kept = max(round(mark * _BAR) - used, 0)
    within = min(used, round(mark * _BAR))
    parts = ("█" * within, "green"), ("█" * (used - within), "cyan"), ("░" * kept, "green")
    return Text.assemble(*parts, ("·" * (_BAR - used - kept), "dim"))


def queue_table(queues: list[Json]) -> Table:
    by_path = {queue["path"]: queue for queue in queues}
    rows, parents = [], set(map(parent_of, by_path))
    for path, branch in branches(by_path).items():
        queue, name = by_path[path], Text(printable(branch))
        if marks := flags(queue):
            name.append(f" ({', '.join(marks)})", "yellow")
        most = f" of {queue['maxApplications']}" if queue["maxApplications"] else ""
        counts = [f"{queue['applications']}{most}", queue["waiting"]]
        for each in bars(queue, queues[0]):
            shown = each["shown"]
            used = shown["used"] + (f" of {shown['capacity']}" if path == ROOT and "capacity" in shown else "")
            cells = [each["resource"], _bar(each["filled"], each["mark"]), Text(used, "red" if each["over"] else "")]
            rows.append([name, *cells, *(shown.get(key, "-") for key in ("guaranteed", "max", "observed")), *counts])
            name, counts = Text(_below(branch, is_parent=path in parents)), ["", ""]
    headings = "QUEUE", "RESOURCE", "", "USED", "GUARANTEED", "MAX", "OBSERVED", "APPS", "WAITING"
    return table(headings, rows, without=None if any(queue.get("observed") for queue in queues) else "OBSERVED")


def budget_table(queues: list[Json]) -> Table:
    rows = []
    for queue in queues:
        for each in queue.get("budgets", ()):
            resource = f"{each['resource']} (GiB)" if is_in_bytes(each["resource"]) else each["resource"]
            left = show_hours(each["leftHours"])
            fate = "waits" if each["whenSpent"] == "wait" else "is opportunistic"
            rows.append(
                (
                    queue["path"],
                    resource,
                    f"{each['hours']:,.12g} a {each['per']}",
                    show_hours(each["spentHours"]),
                    left if each["leftHours"] else Text(f"none, so new work {fate}", "red"),
                    each["periodEnd"].partition("T")[0],
                )
            )
    return table(("BUDGET OF", "RESOURCE", "HOURS", "SPENT", "LEFT", "RENEWS (UTC)"), rows)


def show_hours(hours: float) -> str:
    if hours < 0.0001:
        return "-"
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.2g}"


def _below(branch: str, *, is_parent: bool) -> str:
    """Returns the lines of the tree that continue beside a queue's second and later rows."""
    lead, fork, _ = branch.rpartition("─ ")
    return lead.replace("├", "│").replace("└", " ") + " " * len(fork) + ("│" if is_parent else "")


def waiting_table(work: list[Row]) -> Table:
    rows = []
    for each in work:
        waited = times.roughly(time.time() - each.since if each.since else 0)
        title = each.job or f"{each.kind}/{each.name}"
        rows.append((each.namespace, title, each.queue, each.waiting, waited, each.message))
    return table(("NAMESPACE", "WORK", "QUEUE", "PODS", "WAITED", "REASON"), rows)


def gang_table(gangs: list[Json]) -> Table:
    rows = []
    for gang in gangs:
        phase = Text(gang["phase"], _PHASE_STYLES.get(gang["phase"], "dim"))
        counts = gang["minimum"], gang["held"], gang["running"]
        names = gang["namespace"], gang.get("job") or f"gang/{gang['name']}", gang["name"]
        rows.append((*names, gang["queue"], phase, *counts, _expected(gang), gang["message"]))
    headings = "NAMESPACE", "WORK", "GANG", "QUEUE", "PHASE", "MIN", "HELD", "RUNNING", "EXPECTED", "REASON"
    return table(headings, rows, without=None if any(gang["phase"] == "Queued" for gang in gangs) else "EXPECTED")


def _expected(gang: Json) -> str:
    if start := gang.get("expectedStart"):
        return f"{times.from_now(times.parse(start), time.time())}, from {gang['expectedFrom'].lower()}"
    return "unknown" if gang["phase"] == "Queued" else "-"
