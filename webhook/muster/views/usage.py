"""Resource-hours, from the cluster's UsageReports or, for a member, from the namespace's own."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from muster.core.values.resources import unflavored
from muster.kube.client import Api, ApiError, Json, path
from muster.reconciler import usage_records
from muster.reconciler.usage_records import COPY, DAY, DAYS_KEPT, Row, Sheet, day_name
from muster.views.finding_work import check_namespace

_IN_GIB = ("memory", "ephemeral-storage", "hugepages-")
COLUMNS = ("hours", "preemptedHours", "unusedSeatHours")


def days_since(seconds: float, now: float) -> range:
    """Whole days in UTC, of which the last is today."""
    return range(int(now // DAY) - min(math.ceil(seconds / DAY), DAYS_KEPT), int(now // DAY) + 1)


async def read(api: Api, days: range, namespace: str | None) -> tuple[list[tuple[int, Sheet]], str | None]:
    """Also returns the namespace that it is limited to, as asked or by the caller's rights."""
    if namespace:
        await check_namespace(api)
    try:
        found = await usage_records.of_days(api, days)
    except ApiError as error:
        if error.status != 403:
            raise
        namespace = namespace or api.namespace
        found = list(filter(None, [await api.find(path("usagereports", namespace, COPY))]))
    return [(day, sheet) for each in found for day, sheet in usage_records.sheets_in(each) if day in days], namespace


def unit_of(resource: str) -> str:
    return "GiB-hours" if resource.startswith(_IN_GIB) else "hours"


def summary(sheets: Iterable[tuple[int, Sheet]], by: str, namespace: str | None, now: float) -> list[Json]:
    """One entry for each resource of each queue, user, namespace or day."""
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for day, sheet in sheets:
        for row in (row for row in sheet.rows if namespace in (None, row.who.namespace)):
            name = day_name(day) if by == "day" else getattr(row.who, by)
            for resource, column, amount in _amounts(row, now - sheet.as_of if day == now // DAY else 0):
                scale = 1000 if unflavored(resource) == "cpu" else 2**30 if resource.startswith(_IN_GIB) else 1
                sums[name, resource][column] += amount / scale / 3600  # type: ignore[assignment]
    return [
        {by: name, "resource": resource, "unit": unit_of(resource), **{each: round(found[each], 6) for each in COLUMNS}}
        for (name, resource), found in sorted(sums.items())
        if unflavored(resource) != "pods"
    ]


def _amounts(row: Row, since: float) -> Iterator[tuple[str, str, float]]:
    """What was in use when the sheet was written has gone on since."""
    for column, counted, rates in zip(
        COLUMNS, (row.used, row.preempted, row.seats), (row.using, {}, row.holding), strict=True
    ):
        for resource in counted.keys() | rates.keys():
            yield resource, column, counted.get(resource, 0) + rates.get(resource, 0) * max(since, 0)
