"""Converts the core's records to and from API objects. The structs here are the schemas of the CRDs."""

import logging
import math
import zlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Generic, Literal, TypeVar

import msgspec

from muster import names
from muster.core.values.bookings import BookingRecord
from muster.core.values.causes import Cause
from muster.core.values.dates import Period
from muster.core.values.model import Key, OnTimeout, Phase
from muster.core.values.queues import Budget, QueueSpec
from muster.core.values.records import (
    BudgetRecord,
    GangRecord,
    GroupRecord,
    PastUsage,
    PromiseRecord,
    QueueRecord,
    ReservationRecord,
)
from muster.core.values.resources import Amount, FrozenMap, Resources, decode_frozen, parse_quota, quantities
from muster.core.values.timing import Basis, ExpectedStart, HistoryRecord, Run
from muster.dialects.durations import LONGEST_LIMIT
from muster.kube.client import Api, ApiError, Json, path
from muster.kube.objects import Metadata, Quantities
from muster.text import printable

Spec = TypeVar("Spec")
Status = TypeVar("Status")
T = TypeVar("T")

log = logging.getLogger(__name__)
_NODES_LISTED, _VICTIMS_KEPT = 1000, 5000
_parse_quota = lru_cache(maxsize=1024)(parse_quota)
HISTORY_URL = path("configmaps", names.SYSTEM_NAMESPACE, names.HISTORY_CONFIGMAP)


class _Fields(msgspec.Struct, rename="camel", omit_defaults=True):
    """A field with a default is left out while it has that value."""


class _Stored(_Fields, Generic[Spec, Status]):
    spec: Spec
    status: Status
    metadata: Metadata = Metadata()


class _GangSpec(_Fields):
    name: str
    queue: str
    user: str
    priority: int
    timeout: float = msgspec.field(name="timeoutSeconds")
    on_timeout: OnTimeout
    elastic: bool
    topology: str = ""
    job: str = ""


class _Promise(_Fields):
    pod: str
    nodes: tuple[str, ...]
    victims: tuple[str, ...]
    whole: tuple[str, ...]
    deadline: datetime
    packed_nodes: bytes = b""  # In place of a long list.


class _GangStatus(_Fields):
    phase: Phase
    message: str
    minimum: int
    held: int
    running: int
    waiting: int
    groups: tuple[GroupRecord, ...]
    cause: Cause | None = None
    deadline: datetime | None = None
    repair_deadline: datetime | None = None
    evicting: str = ""
    preempted: bool = False
    promises: list[_Promise] = []
    expected_start: datetime | None = None
    expected_from: Basis | None = None
    started: datetime | None = None
    time_limit_seconds: float | None = None
    breaks: int = 0
    paused_until: datetime | None = None
    flavors: list[str] = []
    ran_before: float = msgspec.field(default=0, name="ranBeforeSeconds")
    repair_credit: float = msgspec.field(default=0, name="repairCreditSeconds")
    opportunistic: bool = False


class _Budget(_Fields):
    resource: str
    hours: float
    per: Period
    when_spent: Literal["opportunistic", "wait"]
    at: datetime
    spent: float = msgspec.field(name="spentHours")
    using: Amount = 0


class _Booking(_Fields):
    name: str
    start: datetime
    end: datetime
    count: int
    queue: str = ""
    wanted: int | None = None
    picked: tuple[str, ...] = ()


class _QueueSpec(_Fields):
    path: str
    max: Quantities
    guaranteed: Quantities
    max_applications: int
    configured: bool
    drains_under: str = ""


class _QueueStatus(_Fields):
    used: Quantities
    applications: int
    waiting: int
    draining: bool
    over_max_since: datetime | None = None
    reservations: list[ReservationRecord] = []
    paused: bool = False
    observed: Quantities = {}
    capacity: Quantities = {}
    past_usage: str = ""
    running_at_pause: dict[str, int] = {}
    opportunistic: Quantities = {}
    budgets: list[_Budget] = []
    bookings: list[_Booking] = []


def gang_url(key: Key) -> str:
    return path("gangs", key.namespace, names.object_name(key.name))


def queue_url(queue: str) -> str:
    return path("queueusages", name=names.object_name(queue))


def gang_object(key: Key, record: GangRecord) -> Json:
    expected, run = record.expected_start, record.run
    status = _copy(
        _GangStatus,
        record,
        message=printable(record.message),
        minimum=sum(group.minimum for group in record.groups),
        running=sum(group.running for group in record.groups),
        deadline=_date(record.deadline),
        repair_deadline=_date(record.repair_deadline),
        promises=[_stored_promise(each, _VICTIMS_KEPT // len(record.promises)) for each in record.promises],
        expected_start=_date(math.ceil(expected.at)) if expected else None,
        expected_from=expected.basis if expected else None,
        started=_date(run.started) if run else None,
        time_limit_seconds=run.limit if run else None,
        paused_until=_date(record.paused_until),
        flavors=list(record.flavors),
        opportunistic=run.opportunistic if run else False,
    )
    return _object("Gang", _copy(_GangSpec, record, name=key.name), status)


def gang_record(found: Json) -> tuple[Key, GangRecord]:
    stored = msgspec.convert(found, _Stored[_GangSpec, _GangStatus])
    spec, status = stored.spec, stored.status
    start, basis, run = status.expected_start, status.expected_from, None
    if status.started:
        run = Run(status.started.timestamp(), status.time_limit_seconds, opportunistic=status.opportunistic)
    return Key(stored.metadata.namespace, spec.name), _copy(
        GangRecord,
        spec,
        status,
        deadline=_seconds(status.deadline),
        repair_deadline=_seconds(status.repair_deadline),
        promises=tuple(map(_promise_record, status.promises)),
        expected_start=ExpectedStart(start.timestamp(), basis) if start and basis else None,
        run=run,
        paused_until=_seconds(status.paused_until),
        flavors=tuple(status.flavors),
    )


def _amounts(written: Quantities) -> Resources:
    return FrozenMap({name: _parse_quota(name, str(quantity)) for name, quantity in written.items()})


def _stored_promise(promise: PromiseRecord, most: int) -> _Promise:
    """Keeps at most `most` victims, since an object has 1.5 MB. After a restart, a new search finds the rest."""
    victims, is_long = promise.victims[:most], len(promise.nodes) > _NODES_LISTED
    return _Promise(
        promise.pod,
        () if is_long else promise.nodes,
        victims,
        tuple(filter(set(victims).__contains__, promise.whole)),
        datetime.fromtimestamp(promise.deadline, UTC),
        zlib.compress(msgspec.json.encode(promise.nodes)) if is_long else b"",
    )


def _promise_record(stored: _Promise) -> PromiseRecord:
    packed = stored.packed_nodes
    nodes = msgspec.json.decode(zlib.decompress(packed), type=tuple[str, ...]) if packed else stored.nodes
    return PromiseRecord(stored.pod, nodes, stored.victims, stored.whole, stored.deadline.timestamp())


def queue_object(record: QueueRecord) -> Json:
    spec = _copy(
        _QueueSpec,
        record,
        max=dict(quantities(record.max)),
        guaranteed=dict(quantities(record.guaranteed)),
        drains_under=msgspec.json.encode(record.drains_under).decode() if record.drains_under else "",
    )
    status = _copy(
        _QueueStatus,
        record,
        used=dict(quantities(record.used)),
        over_max_since=_date(record.over_max_since),
        reservations=list(record.reservations),
        observed=dict(quantities(record.observed)),
        capacity=dict(quantities(record.capacity)),
        past_usage=msgspec.json.encode(record.past).decode() if record.past else "",
        running_at_pause=dict(record.running_at_pause),
        opportunistic=dict(quantities(record.opportunistic)),
        budgets=[_stored_budget(each) for each in record.budgets],
        bookings=[_copy(_Booking, each, start=_date(each.start), end=_date(each.end)) for each in record.bookings],
    )
    return _object("QueueUsage", spec, status)


def queue_record(found: Json) -> QueueRecord:
    stored = msgspec.convert(found, _Stored[_QueueSpec, _QueueStatus])
    spec, status = stored.spec, stored.status
    return _copy(
        QueueRecord,
        spec,
        status,
        used=_amounts(status.used),
        max=_amounts(spec.max),
        guaranteed=_amounts(spec.guaranteed),
        over_max_since=_seconds(status.over_max_since),
        reservations=tuple(status.reservations),
        observed=_amounts(status.observed),
        capacity=_amounts(status.capacity),
        running_at_pause=FrozenMap(status.running_at_pause),
        opportunistic=_amounts(status.opportunistic),
        budgets=tuple(map(_budget_record, status.budgets)),
        bookings=tuple(
            _copy(BookingRecord, each, start=_seconds(each.start), end=_seconds(each.end)) for each in status.bookings
        ),
        past=msgspec.json.decode(status.past_usage or "[]", type=tuple[PastUsage, ...], dec_hook=decode_frozen),
        drains_under=msgspec.json.decode(spec.drains_under or "null", type=QueueSpec | None, dec_hook=decode_frozen),
    )


def _stored_budget(record: BudgetRecord) -> _Budget:
    when_spent = "wait" if record.budget.waits else "opportunistic"
    return _copy(_Budget, record, record.budget, at=_date(record.at), when_spent=when_spent)


def _budget_record(stored: _Budget) -> BudgetRecord:
    budget = _copy(Budget, stored, waits=stored.when_spent == "wait")
    return BudgetRecord(budget, stored.at.timestamp(), stored.spent, stored.using)


def budget_record(found: Json) -> BudgetRecord:
    """Reads one entry of a QueueUsage's `status.budgets`."""
    return _budget_record(msgspec.convert(found, _Budget))


def history_object(record: HistoryRecord) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "data": {names.HISTORY_KEY: msgspec.json.encode(record).decode()}}


async def load_history(api: Api) -> HistoryRecord:
    """Returns the saved run times. They only help estimates, so an unreadable ConfigMap counts as empty."""
    try:
        found = await api.find(HISTORY_URL) or {}
        record = msgspec.json.decode(found.get("data", {}).get(names.HISTORY_KEY, "{}"), type=HistoryRecord)
    except (ApiError, msgspec.DecodeError, RecursionError) as error:
        log.warning("ConfigMap %s cannot be read, so estimates start afresh: %s", names.HISTORY_CONFIGMAP, error)
        return HistoryRecord()
    return HistoryRecord(
        {key: runs for key, runs in record.runs.items() if all(0 < run <= LONGEST_LIMIT for run in runs)}
    )


async def stored(api: Api, resource: str, namespace: str = "") -> list[Json]:
    """Lists the records of one kind, except those that someone made by hand without a status."""
    items = (await api.get(path(resource, namespace)))["items"]
    return [each for each in items if "waiting" in each.get("status", ()) and "spec" in each]


def readable(read: Callable[[Json], T], objects: list[Json]) -> Iterator[T]:
    """Yields the records that can be read. The others are written anew from pods and placeholders."""
    for each in objects:
        try:
            yield read(each)
        except (ValueError, msgspec.DecodeError, zlib.error) as error:
            log.error("the record %r cannot be read, and is ignored: %s", each["metadata"]["name"], error)


def _copy(kind: type[T], *sources: object, **converted: object) -> T:
    """Builds a `kind`. Each field that is not in `converted` must be in one of the sources, under the same name."""
    fields = {name: getattr(each, name) for each in sources for name in type(each).__annotations__} | converted
    return kind(**{name: fields[name] for name in kind.__annotations__})


def _object(kind: str, spec: _Fields, status: _Fields) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": kind, **msgspec.to_builtins({"spec": spec, "status": status})}


def _date(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _seconds(date: datetime | None) -> float | None:
    return date.timestamp() if date else None
