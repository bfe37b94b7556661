"""`muster usage`."""

import csv
import sys
import time
from enum import StrEnum
from typing import Annotated

import typer

from muster.cli import access
from muster.cli.options import seconds_of, warn
from muster.text import printable


class By(StrEnum):
    QUEUE = "queue"
    USER = "user"
    NAMESPACE = "namespace"
    DAY = "day"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def usage(
    target: access.Target,
    since: Annotated[
        str, typer.Option(metavar="DURATION", help="Rounded up to whole days in UTC, of 40 at most.")
    ] = "7d",
    by: By = By.QUEUE,
    output: Annotated[Format, typer.Option("-o", "--output")] = Format.TEXT,
    namespace: access.OnlyNamespace = None,
) -> None:
    """Show resource-hours, and what preemption and unused seats wasted."""
    from muster.cli.tables import console, table
    from muster.dialects.durations import parse_time
    from muster.reconciler.usage.reports import OTHERS, day_name
    from muster.simulator.job_results import as_text
    from muster.views import usage as view

    days = view.days_since(seconds_of(since, "--since", parse_time), time.time())
    sheets, namespace = access.with_cluster(lambda api: view.read(api, days, namespace), target, namespace)
    rows, first = view.summary(sheets, by, namespace, time.time()), day_name(days[0])
    if output is Format.JSON:
        access.print_json({"since": f"{first}T00:00:00Z", "by": by, "namespace": namespace, "usage": rows})
    elif output is Format.CSV:
        out = csv.DictWriter(sys.stdout, (by, "resource", "unit", *view.COLUMNS), lineterminator="\n")
        out.writeheader()
        out.writerows(row | {key: as_text(printable(row[key])) for key in (by, "resource")} for row in rows)
    else:
        where = f" in namespace {namespace}" if namespace else ""
        typer.echo(f"{'Usage' if rows else 'Nothing has run'}{where} since {first} (UTC).")
        cells = []
        for row in rows:
            resource = row["resource"] if row["unit"] == "hours" else f"{row['resource']} (GiB)"
            cells.append((row[by] or "(unknown)", resource, *(_hours(row[column]) for column in view.COLUMNS)))
        if rows:
            console().print(table((by.upper(), "RESOURCE", "HOURS", "LOST TO PREEMPTION", "UNUSED SEATS"), cells))
    submitters = (row.submitter for _, sheet in sheets for row in sheet.rows)
    if any(OTHERS in each for each in submitters if namespace in (None, each.namespace)):
        warn(f"a day had more names than its reports hold, so some are summed as {OTHERS}")


def _hours(hours: float) -> str:
    if hours < 0.0001:
        return "-"
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.2g}"
