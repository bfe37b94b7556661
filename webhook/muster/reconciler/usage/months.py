"""Usage by month. A day that is too old to be kept, and so can no longer change, is added to its month's *total*.

A total is the sum of a month's days up to some day. It may need several objects, which cannot be written together, so
it is never changed. A new total is written beside it, and counts once all its parts exist. Only then are the old total
and the days deleted. So at any moment a month's usage is its latest whole total, plus the days after that total.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from muster.core.values.dates import Period
from muster.kube.client import MERGE, Api, Json, path
from muster.reconciler.usage import reports
from muster.reconciler.usage.day_book import DayBook
from muster.reconciler.usage.reports import COPIED_DAY_LABEL, COPY, DAY, DAY_LABEL, Sheet, day_name, day_of

log = logging.getLogger(__name__)

MONTHS_KEPT = 13  # Whole months, besides the current one.
_MONTH_LABEL, _COPIED_MONTH_LABEL = "muster.sh/month", "muster.sh/copy-of-month"


class Total(NamedTuple):
    last_day: int
    parts: list[Json]


_NO_TOTAL = Total(-1, [])


def month_name(day: int) -> str:
    return day_name(day)[:7]


def days_of_month(day: int) -> range:
    """Returns all days of the month that has this day."""
    return range(*map(day_of, Period.MONTH.around(day * DAY)))


def kept_months(today: int) -> dict[str, range]:
    """Returns the days of each month that is kept, by the month's name, oldest first."""
    months = [days_of_month(today)]
    for _ in range(MONTHS_KEPT):
        months.insert(0, days_of_month(months[0].start - 1))
    return {month_name(days.start): days for days in months}


class Months:
    """The months of the cluster, or of one namespace's copy. Each is summed from its own days."""

    def __init__(self, api: Api, namespace: str | None = None) -> None:
        self._api, self._namespace, self._url = api, namespace, reports.list_url(namespace)
        self._day_label = COPIED_DAY_LABEL if namespace else DAY_LABEL
        self._month_label = _COPIED_MONTH_LABEL if namespace else _MONTH_LABEL

    async def read(self, days: range) -> tuple[list[tuple[int, Sheet]], int | None]:
        """Returns the sheets of the month of those days, and the last day that is known only as part of a total."""
        # Days are read first. One that is deleted meanwhile is then in the total that is read next.
        daily = await reports.read_days(self._api, days, self._namespace)
        total = _latest_whole(await self._parts_of(month_name(days.start)))
        sheets = [each for part in total.parts for each in reports.sheets_in(part)]
        sheets += [(day, sheet) for day, sheet in daily if day > total.last_day]
        return sheets, total.last_day if total.parts else None

    async def sum_up(self, first_kept: int, today: int) -> None:
        """Adds the days before `first_kept` to their months, and deletes them. It can be cut short at any point."""
        found = await reports.labelled_other_than(self._api, self._url, self._day_label, _names(first_kept, today))
        old = [each for each in found if each["metadata"]["labels"][self._day_label] < day_name(first_kept)]
        copied = await self._copied_days_before(first_kept)
        texts: dict[str, list[str]] = defaultdict(list)
        for each in old:
            for name, text in reports.texts_in(each).items():
                texts[name].append(text)
        texts.update((name, [text]) for name, text in copied.items())  # A reader too prefers the copy.
        for month in sorted({name[:7] for name in texts}):
            await self._add_to(month, {name: each for name, each in texts.items() if name.startswith(month)})
        if self._namespace and copied:
            url = path("usagereports", self._namespace, COPY)
            await self._api.patch(url, {"status": {"days": dict.fromkeys(copied)}}, MERGE)
        await _delete(self._api, old)

    async def _copied_days_before(self, day: int) -> dict[str, str]:
        if not self._namespace:
            return {}
        found = await self._api.get(self._url, fieldSelector=f"metadata.name={COPY}")
        days = (each for copy in found["items"] for each in reports.texts_in(copy).items())
        return {name: text for name, text in days if name < day_name(day)}

    async def _add_to(self, month: str, texts: dict[str, list[str]]) -> None:
        stored = await self._parts_of(month)
        total = _latest_whole(stored)
        current = {each["metadata"]["name"] for each in total.parts}
        days = await asyncio.to_thread(_readable, texts)
        if added := [(day, sheet) for day, sheet in days if day > total.last_day]:
            last_day = max(day for day, _ in added)
            sheets = await asyncio.to_thread(_summed, total, added, last_day)
            current = set()
            for number, sheet in enumerate(sheets, 1):
                name = f"{COPY}-" if self._namespace else ""
                name += f"{month}.to-{day_name(last_day)[-2:]}.{number}-of-{len(sheets)}"
                body = reports.report(last_day, sheet) | {"metadata": {"labels": {self._month_label: month}}}
                await self._api.apply(f"{self._url}/{name}", body)
                current.add(name)
        await _delete(self._api, (each for each in stored if each["metadata"]["name"] not in current))

    async def _parts_of(self, month: str) -> list[Json]:
        return list((await self._api.get(self._url, labelSelector=f"{self._month_label}={month}"))["items"])


async def delete_old_months(api: Api, today: int) -> None:
    kept = list(kept_months(today))
    for label in (_MONTH_LABEL, _COPIED_MONTH_LABEL):
        found = await reports.labelled_other_than(api, path("usagereports"), label, kept)
        await _delete(api, (each for each in found if each["metadata"]["labels"][label] < kept[0]))


async def namespaces_with_old_days(api: Api, first_kept: int, today: int) -> set[str]:
    """Returns the namespaces that have reports of a large day before `first_kept`. They may have opted out since."""
    found = await reports.labelled_other_than(api, path("usagereports"), COPIED_DAY_LABEL, _names(first_kept, today))
    return {each["metadata"]["namespace"] for each in found}


def _names(first: int, last: int) -> list[str]:
    return [day_name(day) for day in range(first, last + 1)]


def _latest_whole(parts: Iterable[Json]) -> Total:
    """Returns the latest total of which all parts exist. A part has a name such as `2026-11.to-20.1-of-3`."""
    totals: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for part in parts:
        for last_day in reports.texts_in(part):
            totals[last_day, part["metadata"]["name"].rpartition("-of-")[2]].append(part)
    for (last_day, count), found in sorted(totals.items(), reverse=True):
        if count == str(len(found)):
            return Total(reports.day_named(last_day), found)
    return _NO_TOTAL


def _readable(texts: dict[str, list[str]]) -> list[tuple[int, Sheet]]:
    sheets = []
    for name, of_day in sorted(texts.items()):
        for text in of_day:
            try:
                sheets.append((reports.day_named(name), msgspec.json.decode(text, type=Sheet)))
            except (ValueError, msgspec.DecodeError) as error:
                log.error("a usage report of %r cannot be read, and is left out of its month: %r", name, error)
    return sheets


def _summed(total: Total, added: list[tuple[int, Sheet]], last_day: int) -> list[Sheet]:
    """Returns the parts of a new total. A month has as much room as a day, and gives up names in the same way."""
    book = DayBook(last_day, {})
    for _, sheet in (*(each for part in total.parts for each in reports.sheets_in(part)), *added):
        for row in sheet.rows:
            book.add(row)
    return book.all_sheets(book.end)


async def _delete(api: Api, found: Iterable[Json]) -> None:
    for meta in (each["metadata"] for each in found):
        await api.delete(path("usagereports", meta["namespace"], meta["name"]))
