"""Gang and QueueUsage objects, to and from the core's records."""

from dataclasses import asdict
from datetime import UTC, datetime

from muster import names
from muster.core.model import Key, OnTimeout, Phase
from muster.core.records import GangRecord, GroupRecord, PromiseRecord, QueueRecord
from muster.core.resources import quantities
from muster.kube.client import Api, Json, path
from muster.kube.shapes import amounts


def gang_url(key: Key) -> str:
    return path("gangs", key.namespace, names.object_name(key.name))


def queue_url(queue: str) -> str:
    return path("queueusages", name=names.object_name(queue))


def gang_object(key: Key, record: GangRecord) -> Json:
    spec = {
        "name": key.name,
        "queue": record.queue,
        "user": record.user,
        "priority": record.priority,
        "timeoutSeconds": record.timeout,
        "onTimeout": record.on_timeout,
        "topology": record.topology or None,
        "elastic": record.elastic,
    }
    status = {
        "phase": record.phase,
        "message": record.message,
        "minimum": sum(group.minimum for group in record.groups),
        "held": record.held,
        "running": sum(group.running for group in record.groups),
        "waiting": record.waiting,
        "deadline": _stamp(record.deadline),
        "repairDeadline": _stamp(record.repair_deadline),
        "evicting": record.evicting or None,
        "groups": record.groups,
        "promises": [asdict(each) | {"deadline": _stamp(each.deadline)} for each in record.promises] or None,
    }
    return _object("Gang", spec, status)


def gang_record(found: Json) -> tuple[Key, GangRecord]:
    spec, status = found["spec"], found["status"]
    promises = tuple(
        PromiseRecord(p["pod"], tuple(p["nodes"]), tuple(p["victims"]), tuple(p["whole"]), _time(p["deadline"]) or 0)
        for p in status.get("promises", ())
    )
    return Key(found["metadata"]["namespace"], spec["name"]), GangRecord(
        Phase(status["phase"]),
        spec["queue"],
        spec["user"],
        spec["priority"],
        spec["timeoutSeconds"],
        OnTimeout(spec["onTimeout"]),
        tuple(GroupRecord(**group) for group in status["groups"]),
        status["held"],
        status["waiting"],
        status["message"],
        spec.get("topology", ""),
        spec["elastic"],
        _time(status.get("deadline")),
        _time(status.get("repairDeadline")),
        status.get("evicting", ""),
        promises,
    )


def queue_object(record: QueueRecord) -> Json:
    spec = {
        "path": record.path,
        "max": quantities(record.max),
        "guaranteed": quantities(record.guaranteed),
        "maxApplications": record.max_applications,
        "configured": record.configured,
    }
    status = {
        "used": quantities(record.used),
        "applications": record.applications,
        "waiting": record.waiting,
        "draining": record.draining,
        "overMaxSince": _stamp(record.over_max_since),
    }
    return _object("QueueUsage", spec, status)


def queue_record(found: Json) -> QueueRecord:
    spec, status = found["spec"], found["status"]
    return QueueRecord(
        spec["path"],
        amounts(status["used"]),
        amounts(spec["max"]),
        amounts(spec["guaranteed"]),
        spec["maxApplications"],
        status["applications"],
        status["waiting"],
        spec["configured"],
        status["draining"],
        _time(status.get("overMaxSince")),
    )


async def stored(api: Api, resource: str, namespace: str = "") -> list[Json]:
    """Objects that someone made by hand, without a status, are passed over."""
    items = (await api.get(path(resource, namespace)))["items"]
    return [each for each in items if "waiting" in each.get("status", ()) and "spec" in each]


def _object(kind: str, spec: Json, status: Json) -> Json:
    def present(fields: Json) -> Json:
        return {key: value for key, value in fields.items() if value is not None}

    return {"apiVersion": names.API_VERSION, "kind": kind, "spec": present(spec), "status": present(status)}


def _stamp(when: float | None) -> str | None:
    return None if when is None else f"{datetime.fromtimestamp(when, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def _time(stamp: str | None) -> float | None:
    return datetime.fromisoformat(stamp).timestamp() if stamp else None
