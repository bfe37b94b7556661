"""UsageReport objects. The cluster's are split by day and shard, so that none grows and only today's are written."""

import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from muster import names
from muster.kube.client import Api, Json, path

DAY, DAYS_KEPT, SHARDS = 86400, 40, 16
DAY_LABEL = "muster.sh/day"
COPY = "muster"  # The name of a namespace's own report.
OTHERS = "(others)"


class Who(NamedTuple):
    queue: str
    namespace: str
    user: str

    @property
    def shard(self) -> int:
        return zlib.crc32("\0".join(self).encode()) % SHARDS


class Row(msgspec.Struct, omit_defaults=True):
    """In seconds times the resource's unit, which for CPU is a millicore."""

    who: Who
    used: dict[str, float] = {}  # By pods.
    seats: dict[str, float] = {}  # Held for members that were not running.
    preempted: dict[str, float] = {}  # What pods had used when they were preempted.
    using: dict[str, int] = {}  # At the sheet's time, as is the next.
    holding: dict[str, int] = {}


class Sheet(msgspec.Struct, rename="camel"):
    as_of: float
    rows: list[Row]


def day_name(day: int) -> str:
    return f"{datetime.fromtimestamp(day * DAY, UTC):%Y-%m-%d}"


def shard_url(day: int, shard: int) -> str:
    return path("usagereports", names.SYSTEM_NAMESPACE, f"{day_name(day)}.{shard}")


def report(day: int, sheet: Sheet, **status: object) -> Json:
    days = {day_name(day): msgspec.json.encode(sheet).decode()}
    return {"apiVersion": names.API_VERSION, "kind": "UsageReport", "status": {"days": days, **status}}


def sheets_in(found: Json) -> Iterator[tuple[int, Sheet]]:
    for name, text in found.get("status", {}).get("days", {}).items():
        yield int(datetime.fromisoformat(f"{name}T00:00Z").timestamp()) // DAY, msgspec.json.decode(text, type=Sheet)


async def of_days(api: Api, days: range) -> list[Json]:
    selector = f"{DAY_LABEL} in ({','.join(map(day_name, days))})"
    return list((await api.get(path("usagereports", names.SYSTEM_NAMESPACE), labelSelector=selector))["items"])
