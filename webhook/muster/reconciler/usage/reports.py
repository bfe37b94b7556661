"""The stored form of usage: what a UsageReport object holds, and where the objects are.

The cluster's reports are in muster's own namespace. Each holds one *sheet*, which is a part of one day's rows. A day
has several sheets so that no object grows too large, and so that a change rewrites only a small one.

Each opted-in namespace has a copy of its own rows, for users who may not read the cluster's. The report named `COPY`
holds all its days. A day that is too large for that has reports of its own in the namespace.

Older days are summed by month, in reports of the same form: see `months`.
"""

from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from muster import names
from muster.core.values.resources import Amount
from muster.kube.client import Api, Json, path

DAY = 86400
DAYS_KEPT = 40
DAY_LABEL = "muster.sh/day"  # On the cluster's reports.
COPIED_DAY_LABEL = "muster.sh/copy-of-day"  # On a namespace's reports of one large day.
COPY = "muster"
OTHERS = "(others)"  # Stands for the users, queues, namespaces or resources that a full day could not name.


class Submitter(NamedTuple):
    queue: str
    namespace: str
    user: str


class Row(msgspec.Struct, omit_defaults=True):
    """One user's usage, by resource. A user can have rows in several sheets of a day, and a reader adds them up.

    The first three columns are in seconds times the resource's unit, which for CPU is a millicore.
    """

    submitter: Submitter = msgspec.field(name="who")
    used: dict[str, float] = {}  # By pods that were bound to a node.
    seats: dict[str, float] = {}  # Held for members that were not running.
    preempted: dict[str, float] = {}  # The part of `used` that was used by pods that were later preempted.
    using: dict[str, Amount] = {}  # What pods had at the sheet's time. A reader counts it on from then.
    holding: dict[str, Amount] = {}  # The same for seats.


class Sheet(msgspec.Struct, rename="camel"):
    as_of: float  # The time up to which the rows are counted.
    rows: list[Row]


def day_of(moment: float) -> int:
    """Days are numbered from 1970, in UTC."""
    return int(moment // DAY)


def day_name(day: int) -> str:
    return f"{datetime.fromtimestamp(day * DAY, UTC):%Y-%m-%d}"


def day_named(name: str) -> int:
    return day_of(datetime.fromisoformat(f"{name}T00:00Z").timestamp())


def sheet_url(day: int, number: int) -> str:
    return path("usagereports", names.SYSTEM_NAMESPACE, f"{day_name(day)}.{number}")


def sheet_number(found: Json) -> int:
    return int(found["metadata"]["name"].rpartition(".")[2])


def encoded(sheet: Sheet) -> str:
    return msgspec.json.encode(sheet).decode()


def report(day: int, sheet: Sheet, label: str = DAY_LABEL) -> Json:
    """Returns the object that holds one sheet."""
    return {
        "apiVersion": names.API_VERSION,
        "kind": "UsageReport",
        "metadata": {"labels": {label: day_name(day)}},
        "status": {"days": {day_name(day): encoded(sheet)}},
    }


def texts_in(found: Json) -> dict[str, str]:
    """Returns the object's encoded sheets, by the name of the day."""
    return dict(found.get("status", {}).get("days", {}))


def sheets_in(found: Json) -> Iterator[tuple[int, Sheet]]:
    """Yields each day that the object holds, with its sheet."""
    for name, text in texts_in(found).items():
        yield day_named(name), msgspec.json.decode(text, type=Sheet)


def list_url(namespace: str | None) -> str:
    """Returns where the namespace's copy is, or without a namespace the cluster's reports."""
    return path("usagereports", namespace or names.SYSTEM_NAMESPACE)


async def of_days(api: Api, days: range, namespace: str | None = None) -> list[Json]:
    """Returns the cluster's reports of those days, or the namespace's reports of those of them that were large."""
    selector = f"{COPIED_DAY_LABEL if namespace else DAY_LABEL} in ({','.join(map(day_name, days))})"
    return list((await api.get(list_url(namespace), labelSelector=selector))["items"])


async def labelled_other_than(api: Api, url: str, label: str, values: Iterable[str]) -> list[Json]:
    return list((await api.get(url, labelSelector=f"{label},{label} notin ({','.join(values)})"))["items"])


async def read_days(api: Api, days: range, namespace: str | None = None) -> list[tuple[int, Sheet]]:
    """Returns the sheets of those days, from the cluster's reports or from the namespace's copy."""
    copy = await api.find(path("usagereports", namespace, COPY)) if namespace else None
    sheets = _sheets([copy] if copy else [], days)
    other_days = set(days) - {day for day, _ in sheets}
    return sheets + _sheets(await of_days(api, days, namespace), other_days)


def _sheets(found: Iterable[Json], days: Container[int]) -> list[tuple[int, Sheet]]:
    return [(day, sheet) for each in found for day, sheet in sheets_in(each) if day in days]
