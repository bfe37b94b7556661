"""Resource-hours by day, user, queue and kind of hardware, for the namespaces that a viewer may see."""

import asyncio
import time
from collections import Counter, defaultdict

from muster.core.values.resources import unflavored
from muster.dashboard.search import Search, searchable
from muster.dashboard.viewers import Sight
from muster.kube.client import Api, Json
from muster.reconciler.usage.reports import DAY, Sheet, day_name
from muster.views import usage

PERIODS = (7, 30)  # In days.
_SHEETS_LAST, _RANKS_SHOWN = 15.0, 12
Sheets = list[tuple[int, Sheet]]


class UsagePage:
    """Reads the reports only while somebody looks at them, and once for all viewers."""

    def __init__(self, api: Api) -> None:
        self._api, self._reading = api, asyncio.Lock()
        self._read: dict[range, tuple[Sheets, str | None]] = {}

    async def answer(self, namespace: str, sight: Sight, period: int, search: Search) -> Json:
        days = usage.days_since(period * DAY, time.time())
        async with self._reading:
            if days not in self._read:
                self._read[days] = await usage.read(self._api, days, namespace or None)
                asyncio.get_running_loop().call_later(_SHEETS_LAST, self._read.pop, days)
            sheets, only = self._read[days]
        return await asyncio.to_thread(charts, sheets, days, only, sight, search, time.time())


def charts(sheets: Sheets, days: range, namespace: str | None, sight: Sight, search: Search, now: float) -> Json:
    everyone = {row.submitter for _, sheet in sheets for row in sheet.rows}
    visible = [each for each in everyone if sight.all_usage or sight.sees(each.namespace)]
    found = search.among(visible, [searchable(*each) for each in visible])
    kept = {each for each in found if search.allows(each.namespace, each.queue, each.user)}
    sheets = [(day, Sheet(each.as_of, [row for row in each.rows if row.submitter in kept])) for day, each in sheets]
    by_resource: dict[str, list[Json]] = defaultdict(list)
    for entry in usage.summary(sheets, "user,queue", namespace, now):
        by_resource[entry["resource"]].append(entry)
    shown = usage.by_day(sheets, days, namespace, now)["charts"]
    for chart in shown:
        entries = by_resource[chart["resource"]]
        chart |= {column: sum(each[column] for each in entries) for column in usage.COLUMNS}
        chart |= {"users": _ranked(entries, "user"), "queues": _ranked(entries, "queue")}
    # Devices come first, since they are what people compete for.
    shown.sort(key=lambda chart: ("/" not in chart["resource"], unflavored(chart["resource"]), chart["resource"]))
    return {"days": [*map(day_name, days)], "charts": shown}


def _ranked(entries: list[Json], key: str) -> Json:
    hours: Counter[str] = Counter()
    for each in entries:
        hours[each[key]] += each["hours"]
    return {"rows": hours.most_common(_RANKS_SHOWN), "total": len(hours)}
