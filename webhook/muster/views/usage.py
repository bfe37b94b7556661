"""Resource-hours, from the cluster's UsageReports or, for a member, from the namespace's own."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import TypeVar

from muster.core.values.resources import is_in_bytes, unflavored, unit_size
from muster.kube.client import Api, Json
from muster.reconciler.usage import reports
from muster.reconciler.usage.months import MONTHS_KEPT, Months, kept_months
from muster.reconciler.usage.reports import DAY, DAYS_KEPT, OTHERS, Row, Sheet, day_name, day_of
from muster.views.lookup import CannotDo, check_namespace
from muster.views.rights import unless_forbidden

T = TypeVar("T")
COLUMNS = ("hours", "preemptedHours", "unusedSeatHours")
_SERIES = 5


def days_since(seconds: float, now: float) -> range:
    """Returns the numbers of as many UTC days as `seconds` is long, rounded up. Today is the last of them."""
    earlier_days = min(max(math.ceil(seconds / DAY) - 1, 0), DAYS_KEPT)
    return range(day_of(now) - earlier_days, day_of(now) + 1)


def days_of_month(month: str, now: float) -> range:
    """Returns the numbers of the days of a month such as 2026-12. Raises ValueError unless that month is kept."""
    kept = kept_months(day_of(now))
    first, *_, last = kept
    if not re.fullmatch("[0-9]{4}-(0[1-9]|1[0-2])", month):
        raise ValueError(f"{month!r} is not a month such as {last}")
    if month > last:
        raise ValueError(f"{month} has not begun; in UTC it is now {last}")
    if month < first:
        raise ValueError(f"{month} is no longer kept; usage goes back {MONTHS_KEPT} months, to {first}")
    return kept[month]


async def read(api: Api, days: range, namespace: str | None) -> tuple[list[tuple[int, Sheet]], str | None]:
    """Returns the sheets of those days, and the namespace that was asked for or that the caller's rights allow."""
    return await _as_far_as_allowed(api, namespace, partial(reports.read_days, api, days))


async def read_month(
    api: Api, days: range, namespace: str | None, *, by_day: bool
) -> tuple[list[tuple[int, Sheet]], str | None]:
    """The same for a whole month. With `by_day`, it refuses a month of which some days are kept only as a sum."""
    (sheets, summed_until), namespace = await _as_far_as_allowed(
        api, namespace, lambda source: Months(api, source).read(days)
    )
    if by_day and summed_until is not None:
        raise CannotDo(
            f"days are kept for {DAYS_KEPT} days, and {day_name(days.start)} to {day_name(summed_until)} are now "
            "one sum; leave day out of --by, or use --since"
        )
    return sheets, namespace


async def _as_far_as_allowed(
    api: Api, namespace: str | None, read_from: Callable[[str | None], Awaitable[T]]
) -> tuple[T, str | None]:
    """Reads from the cluster's reports, or else from a namespace's copy."""
    if namespace:
        await check_namespace(api)
    with unless_forbidden():
        return await read_from(None), namespace
    namespace = namespace or api.namespace
    return await read_from(namespace), namespace


def unit_of(resource: str) -> str:
    return "GiB-hours" if is_in_bytes(resource) else "hours"


def summary(sheets: Iterable[tuple[int, Sheet]], by: str, namespace: str | None, now: float) -> list[Json]:
    """Returns an entry for each resource of each queue, user, namespace or day. `by` may name several, with commas."""
    keys = by.split(",")
    sums: dict[tuple[tuple[str, ...], str], dict[str, float]] = defaultdict(lambda: dict.fromkeys(COLUMNS, 0.0))
    for day, sheet in sheets:
        unwritten_seconds = now - sheet.as_of if day == day_of(now) else 0
        for row in (row for row in sheet.rows if namespace in (None, row.submitter.namespace)):
            names = tuple(day_name(day) if key == "day" else getattr(row.submitter, key) for key in keys)
            for resource, column, amount in _amounts(row, unwritten_seconds):
                sums[names, resource][column] += amount / unit_size(resource) / 3600
    for found in sums.values():
        # Reports of earlier releases have all of a victim's hours on the day of its preemption.
        found["preemptedHours"] = min(found["preemptedHours"], found["hours"])
    return [
        {
            **dict(zip(keys, names, strict=True)),
            "resource": resource,
            "unit": unit_of(resource),
            **{each: round(found[each], 6) for each in COLUMNS},
        }
        for (names, resource), found in sorted(sums.items())
        if unflavored(resource) != "pods" and any(found.values())
    ]


def _amounts(row: Row, since: float) -> Iterator[tuple[str, str, float]]:
    """Yields a resource, a column and an amount. Running work is counted for `since` more seconds."""
    for column, counted, rates in zip(
        COLUMNS, (row.used, row.preempted, row.seats), (row.using, {}, row.holding), strict=True
    ):
        for resource in counted.keys() | rates.keys():
            yield resource, column, counted.get(resource, 0) + rates.get(resource, 0) * max(since, 0)


def by_day(sheets: Sequence[tuple[int, Sheet]], days: range, namespace: str | None, now: float) -> Json:
    """Returns a chart for each resource: the daily hours of the largest branches where the tree first forks."""
    rows = {day: summary([each for each in sheets if each[0] == day], "queue", namespace, now) for day in days}
    paths = {row["queue"] for each in rows.values() for row in each} - {OTHERS}
    levels = zip(*(path.split(".") for path in paths), strict=False)
    depth = 1 + sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
    hours: dict[str, dict[str, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    for day, each in rows.items():
        for row in each:
            hours[row["resource"]][".".join(row["queue"].split(".")[:depth])][day] += row["hours"]
    charts = [{"resource": name, "unit": unit_of(name), "series": _series(hours[name], days)} for name in sorted(hours)]
    return {"days": [day_name(day) for day in days], "charts": charts}


def _series(hours: dict[str, Counter[int]], days: range) -> list[Json]:
    ranked = sorted(hours.keys() - {OTHERS}, key=lambda queue: (-hours[queue].total(), queue))
    groups = {queue: [queue] for queue in sorted(ranked[:_SERIES])}
    groups[OTHERS] = [*ranked[_SERIES:], *hours.keys() & {OTHERS}]
    return [
        {"queue": name, "hours": [sum(hours[queue][day] for queue in queues) for day in days]}
        for name, queues in groups.items()
        if queues
    ]
