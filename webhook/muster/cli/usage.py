"""`muster usage`."""

import csv
import sys
import time
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from muster.cli import access
from muster.cli.options import seconds_of, warn
from muster.text import printable

_KEYS = ("queue", "user", "namespace", "day")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def usage(
    target: access.Target,
    since: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How far back, in whole UTC days including today. Default: 7d"),
    ] = None,
    month: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM", help="A calendar month in UTC, in place of --since. The last 13 are kept."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEYS", help="Group by queue, user, namespace or day, or several with commas. Default: queue"
        ),
    ] = None,
    output: Annotated[Format, typer.Option("-o", "--output", help="The format.")] = Format.TEXT,
    namespace: access.OnlyNamespace = None,
) -> None:
    """Show the hours of each resource that were used, and how many were lost to preemption or held unused."""
    from muster.cli.tables import console, show_hours, table
    from muster.dialects.durations import parse_time
    from muster.reconciler.usage.reports import OTHERS, day_name, day_of
    from muster.simulator.job_results import as_text
    from muster.views import usage as view

    keys = _keys_of(by or ["queue"])
    if month is None:
        days = view.days_since(seconds_of("7d" if since is None else since, "--since", parse_time), time.time())
        read = partial(view.read, days=days, namespace=namespace)
        period, dates = f"since {day_name(days.start)}", {}
    elif since is not None:
        raise typer.BadParameter("give either --month or --since, not both", param_hint="--month")
    else:
        try:
            days = view.days_of_month(month, time.time())
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--month") from None
        read = partial(view.read_month, days=days, namespace=namespace, by_day="day" in keys)
        period = f"in {month} so far" if day_of(time.time()) in days else f"in {month}"
        dates = {"until": f"{day_name(days.stop)}T00:00:00Z", "month": month}
    sheets, namespace = access.with_cluster(read, target, namespace)
    rows = view.summary(sheets, ",".join(keys), namespace, time.time())
    if output is Format.JSON:
        dates = {"since": f"{day_name(days.start)}T00:00:00Z", **dates}
        access.print_json({**dates, "by": ",".join(keys), "namespace": namespace, "usage": rows})
    elif output is Format.CSV:
        out = csv.DictWriter(sys.stdout, (*keys, "resource", "unit", *view.COLUMNS), lineterminator="\n")
        out.writeheader()
        out.writerows(row | {key: as_text(printable(row[key])) for key in (*keys, "resource")} for row in rows)
    else:
        where = f" in namespace {namespace}" if namespace else ""
        typer.echo(f"{'Usage' if rows else 'Nothing has run'}{where} {period} (UTC).")
        cells = []
        for row in rows:
            names = (row[key] or "(unknown)" for key in keys)
            resource = row["resource"] if row["unit"] == "hours" else f"{row['resource']} (GiB)"
            cells.append((*names, resource, *(show_hours(row[column]) for column in view.COLUMNS)))
        if rows:
            headings = *map(str.upper, keys), "RESOURCE", "HOURS", "LOST TO PREEMPTION", "UNUSED SEATS"
            console().print(table(headings, cells))
    submitters = (row.submitter for _, sheet in sheets for row in sheet.rows)
    if any(OTHERS in each for each in submitters if namespace in (None, each.namespace)):
        warn(f"a day or a month had more names than its reports hold, so some are summed as {OTHERS}")


def _keys_of(given: list[str]) -> list[str]:
    keys = [key.strip() for each in given for key in each.split(",")]
    for key in keys:
        if key not in _KEYS:
            raise typer.BadParameter(f"{key!r} is not one of {', '.join(_KEYS)}", param_hint="--by")
    return list(dict.fromkeys(keys))
