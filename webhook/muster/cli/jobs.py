"""`muster jobs`."""

import csv
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from muster.cli import access
from muster.cli.options import seconds_of, warn
from muster.cli.usage import Format
from muster.core.values.dates import rfc3339
from muster.text import printable
from muster.views.times import roughly

if TYPE_CHECKING:
    from muster.kube.client import Api
    from muster.views.work import Row

_COLUMNS = (
    *("name", "namespace", "queue", "user", "state", "reason", "submitted", "started", "ended", "preemptions"),
    *("pods", "size", "waitSeconds", "runSeconds", "stopsAt", "uid"),
)
_STYLES = {"Waiting": "yellow", "Running": "green", "Failed": "red", "TimedOut": "red", "Deleted": "dim"}
_GAPS = {
    "pods": "this may lack waiting jobs, as you may not list pods",
    "history": "this lacks deleted jobs and preemptions, as you may not list jobhistories.muster.sh",
}


def jobs(
    target: access.Target,
    since: Annotated[
        str, typer.Option(metavar="DURATION", help="Leave out jobs that ended longer ago than this.")
    ] = "7d",
    user: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this user's jobs. Repeatable.")] = None,
    queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only jobs in this queue or below it. Repeatable.")
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STATES", help="Only these, with commas: Waiting, Running, Succeeded, Failed, TimedOut or Deleted."
        ),
    ] = None,
    output: Annotated[Format, typer.Option("-o", "--output", help="The format.")] = Format.TEXT,
    namespace: access.Namespace = None,
    everywhere: access.AllNamespaces = False,
) -> None:
    """List waiting, running and ended jobs, with why each one waits or has ended."""
    from muster.cli.inspect import show_with_age
    from muster.dialects.durations import parse_time
    from muster.views.lookup import check_namespace
    from muster.views.work_watch import WorkWatch

    earliest, states = time.time() - seconds_of(since, "--since", parse_time), _states_of(state or [])

    def is_wanted(row: "Row") -> bool:
        if (row.ended and row.ended < earliest) or (states and row.state not in states):
            return False
        return (not user or row.user in user) and (not queue or any(_is_in(row.queue, each) for each in queue))

    async def work(api: "Api") -> None:
        source = WorkWatch(api, "" if everywhere else api.namespace, lambda *_: None, running=True)
        await source.read()
        if not ((rows := source.rows()) or everywhere):
            await check_namespace(api)
        wanted = sorted(filter(is_wanted, rows), key=_order)

        def show() -> None:
            if wanted or output is not Format.TEXT:
                _print(wanted, output, everywhere=everywhere)
            elif rows:
                typer.echo(f"No jobs match, of the {len(rows)} that are known.")
            else:
                typer.echo("No jobs." if everywhere else f"No jobs in namespace {api.namespace}; -A shows all.")
            for name in _GAPS.keys() & source.hidden.keys():
                warn(f"{_GAPS[name]}; {source.hidden[name]}")

        await show_with_age(api, source.watches, show, None)

    access.with_cluster(work, target, namespace)


def _states_of(given: list[str]) -> set[str]:
    from muster.reconciler.history.record import State

    known = {state.lower(): state for state in State}
    written = [word.strip() for each in given for word in each.split(",")]
    for word in written:
        if word.lower() not in known:
            raise typer.BadParameter(f"{word!r} is not one of {', '.join(State)}", param_hint="--state")
    return {known[word.lower()] for word in written}


def _is_in(path: str, queue: str) -> bool:
    """Whether the path leads through the queue, which is given by its full path or by its last parts."""
    return f".{queue.lower()}." in f".{path.lower()}."


def _order(row: "Row") -> tuple[int, float, str]:
    """Puts waiting jobs first, then running ones, each oldest first, and then ended ones with the latest first."""
    if row.ended:
        return 2, -row.ended, row.id
    return int(row.state == "Running"), row.submitted or 0, row.id


def _fields(row: "Row", now: float) -> dict[str, Any]:
    values = (
        *(f"{row.kind}/{row.name}", row.namespace, row.queue, row.user, row.state.value, row.reason),
        *(_date(row.submitted), _date(row.started), _date(row.ended), row.preemptions, row.pods, row.size),
        *(round(row.wait_time(now)), round(row.run_time(now)), _date(row.stops_at), row.uid),
    )
    return dict(zip(_COLUMNS, values, strict=True))


def _date(seconds: float | None) -> str | None:
    return rfc3339(seconds) if seconds else None


def _print(rows: list["Row"], output: Format, *, everywhere: bool) -> None:
    from muster.simulator.job_results import as_text

    now = time.time()
    if output is Format.JSON:
        access.print_json({"jobs": [_fields(row, now) | {"story": _story(row)} for row in rows]})
    elif output is Format.CSV:
        out = csv.writer(sys.stdout, lineterminator="\n")
        out.writerow(_COLUMNS)
        for row in rows:
            cells = _fields(row, now).values()
            out.writerow(as_text(printable(cell)) if isinstance(cell, str) else cell for cell in cells)
    else:
        _print_table(rows, now, everywhere=everywhere)


def _story(row: "Row") -> list[dict[str, str]]:
    return [{"time": rfc3339(each.at), "what": each.what, "text": each.text} for each in row.story]


def _print_table(rows: list["Row"], now: float, *, everywhere: bool) -> None:
    from rich.text import Text

    from muster.cli.tables import console, table

    headings = "NAMESPACE", "JOB", "USER", "QUEUE", "STATE", "PODS", "SIZE", "WAIT", "RUN", "PREEMPTED", "ENDED", "WHY"
    cells = (
        (
            *(row.namespace, f"{row.kind}/{row.name}", row.user or "-", row.queue or "-"),
            *(Text(row.state, _STYLES.get(row.state, "")), row.pods or "-", row.size or "-"),
            *(roughly(row.wait_time(now)), roughly(row.run_time(now)) if row.started else "-", row.preemptions),
            *(f"{roughly(now - row.ended)} ago" if row.ended else "-", row.reason),
        )
        for row in rows
    )
    console().print(table(headings, cells, without=None if everywhere else "NAMESPACE"))
