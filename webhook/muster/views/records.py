"""muster's records as the commands and the dashboard show them, read with the caller's own credentials."""

import time
from collections.abc import Callable, Iterable

from muster.core.values.dates import rfc3339
from muster.core.values.resources import parse_quota, show_roughly, unflavored
from muster.kube.client import Api, Json, path
from muster.kube.objects import Object
from muster.kube.watch import Mirror
from muster.reconciler.records import budget_record

Changed = Callable[..., None]
_PHASES = ("Preempting", "Reserving", "Queued", "Running", "Finished")
_ONLY_FOR_A_RESTART = ("promises", "reservations", "drainsUnder", "pastUsage", "runningAtPause")


class Record(Object, frozen=True):
    spec: Json = {}
    status: Json = {}


def gang_records(api: Api, namespace: str, changed: Changed = lambda *_: None) -> Mirror[Record]:
    return Mirror(api, path("gangs", namespace), Record, changed)


def _shown(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key not in _ONLY_FOR_A_RESTART}


def queues_of(records: Iterable[Record]) -> list[Json]:
    """Returns the fields of each QueueUsage record, with parents before their children."""
    queues = [_shown(each.spec | each.status) for each in records if "used" in each.status]
    now = time.time()
    for queue in queues:
        if "budgets" in queue:
            queue["budgets"] = [budget_at(each, now) for each in queue["budgets"]]
    return sorted(queues, key=lambda queue: queue["path"].split("."))


def budget_at(stored: Json, now: float) -> Json:
    """Returns a stored budget as it stands now. Its record is not written again while its usage stays the same."""
    record = budget_record(stored)
    spent = record.spent_by(now)
    return {
        **{key: stored[key] for key in ("resource", "hours", "per", "whenSpent")},
        "spentHours": round(spent, 6),
        "leftHours": round(max(record.budget.hours - spent, 0.0), 6),
        "periodEnd": rfc3339(record.budget.per.around(now)[1]),
    }


def gangs_in(records: Mirror[Record]) -> list[Json]:
    """Returns the fields of each Gang record, with waiting gangs first. Incomplete records are left out."""
    gangs = [
        {"namespace": r.metadata.namespace, "created": r.metadata.creation_timestamp} | r.spec | _shown(r.status)
        for r in records.everything()
        if r.spec and "phase" in r.status
    ]
    return sorted(gangs, key=lambda gang: (_PHASES.index(gang["phase"]), gang["created"], gang["name"]))


def bars(queue: Json, root: Json) -> list[Json]:
    """Returns a bar for each resource that the queue uses or limits. Its full length is the max or the capacity."""
    capacity, limited = root.get("capacity", {}), {*queue["max"], *queue["guaranteed"]}
    seen = {*queue["used"], *queue.get("observed", ()), *filter(_is_scarce, queue.get("capacity", ()))}
    # Where flavors are kinds of device, the CPU and memory of each flavor would only lengthen the table.
    if any("/" in name and name != unflavored(name) for name in seen):
        seen = {name for name in seen if "/" in name or name == unflavored(name)}
    shown = limited | {name for name in seen if unflavored(name) != "pods"}
    ordered = sorted(shown or {"cpu"}, key=lambda name: (unflavored(name) != "cpu", unflavored(name), name))
    return [_bar(name, queue, capacity) for name in ordered]


def _is_scarce(resource: str) -> bool:
    """Whether to show a resource that is neither used nor limited. Nodes also list what few pods ask for."""
    return resource in ("cpu", "memory") or "/" in resource


def _bar(name: str, queue: Json, capacity: Json) -> Json:
    written = {key: queue.get(key, {}).get(name) for key in ("used", "guaranteed", "max", "observed")}
    written |= {"used": written["used"] or "0", "capacity": capacity.get(name)}
    amounts = {key: parse_quota(name, text) for key, text in written.items() if text is not None}
    used, whole = amounts["used"], min((amounts[key] for key in ("max", "capacity") if key in amounts), default=None)
    return {
        "resource": name,
        **written,
        "filled": 0 if whole is None else min(used / (whole or 1), 1),
        "mark": min(amounts.get("guaranteed", 0) / whole, 1) if whole else 0,
        "over": used > amounts.get("max", used),
        "shown": {key: show_roughly(name, amount) for key, amount in amounts.items()},
    }
