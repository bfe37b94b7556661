"""muster's records as the commands and the dashboard show them, read with the caller's own credentials."""

from collections.abc import Callable
from datetime import datetime

from muster.core.values.resources import parse_amount
from muster.kube.client import Api, Json, path
from muster.kube.objects import Metadata, Object
from muster.kube.watch import Mirror

Changed = Callable[..., None]
_PHASES = ("Preempting", "Reserving", "Queued", "Running", "Finished")


class Record(Object, frozen=True):
    spec: Json = {}
    status: Json = {}


class Event(Object, frozen=True):
    involved_object: Metadata = Metadata()
    message: str = ""
    last_timestamp: datetime | None = None


def queue_records(api: Api, changed: Changed = lambda *_: None) -> Mirror[Record]:
    return Mirror(api, path("queueusages"), Record, changed)


def gang_records(api: Api, namespace: str, changed: Changed = lambda *_: None) -> Mirror[Record]:
    return Mirror(api, path("gangs", namespace), Record, changed)


def preemption_events(api: Api, namespace: str, changed: Changed) -> Mirror[Event]:
    return Mirror(api, path("events", namespace), Event, changed, only="reason=Preempted,source=muster")


def _shown(fields: Json) -> Json:
    """Without what is stored only for a restart."""
    return {
        key: value
        for key, value in fields.items()
        if key not in ("promises", "reservations", "drainsUnder", "pastUsage")
    }


def queues_in(records: Mirror[Record]) -> list[Json]:
    """Parents first."""
    queues = [_shown(each.spec | each.status) for each in records.everything() if "used" in each.status]
    return sorted(queues, key=lambda queue: queue["path"].split("."))


def gangs_in(records: Mirror[Record]) -> list[Json]:
    """Those that wait come first."""
    gangs = [
        {
            "namespace": each.metadata.namespace,
            "created": each.metadata.creation_timestamp,
            **each.spec,
            **_shown(each.status),
        }
        for each in records.everything()
        if "phase" in each.status
    ]
    return sorted(gangs, key=lambda gang: (_PHASES.index(gang["phase"]), gang["created"], gang["name"]))


def preemptions_in(events: Mirror[Event]) -> list[Json]:
    """The latest first."""
    return [
        {
            "namespace": each.metadata.namespace,
            "name": each.involved_object.name,
            "message": each.message,
            "time": each.metadata.creation_timestamp,
        }
        for each in sorted(events.everything(), key=lambda event: -event.metadata.created)
    ]


def bars(queue: Json, root: Json) -> list[Json]:
    """For each resource that the queue limits, else for CPU: fractions of its max, or of what the whole tree uses."""
    limited = {*queue["max"], *queue["guaranteed"]}
    found = []
    for name in sorted(limited or {"cpu"}, key=lambda name: (name != "cpu", name)):
        used, guaranteed, most, overall = (
            parse_amount(name, each.get(name, "0"))
            for each in (queue["used"], queue["guaranteed"], queue["max"], root["used"])
        )
        whole = (most if name in queue["max"] else max(overall, guaranteed)) or 1
        found.append(
            {
                "resource": name,
                "used": queue["used"].get(name, "0"),
                "guaranteed": queue["guaranteed"].get(name),
                "max": queue["max"].get(name),
                "filled": min(used / whole, 1),
                "mark": min(guaranteed / whole, 1),
            }
        )
    return found
