"""muster's records as the commands and the dashboard show them, read with the caller's own credentials."""

from collections.abc import Callable, Iterable

from muster.core.values.resources import is_for_fit_alone, parse_amount, show_roughly, unflavored
from muster.kube.client import Api, Json, path
from muster.kube.objects import Object
from muster.kube.watch import Mirror
from muster.views.preemptions import Event as Event
from muster.views.preemptions import preemptions_of

Changed = Callable[..., None]
_PHASES = ("Preempting", "Reserving", "Queued", "Running", "Finished")


class Record(Object, frozen=True):
    spec: Json = {}
    status: Json = {}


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
        if key not in ("promises", "reservations", "drainsUnder", "pastUsage", "runningAtPause")
    }


def queues_in(records: Mirror[Record]) -> list[Json]:
    return queues_of(records.everything())


def queues_of(records: Iterable[Record]) -> list[Json]:
    """Parents first."""
    queues = [_shown(each.spec | each.status) for each in records if "used" in each.status]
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
    return preemptions_of(events.everything())


def bars(queue: Json, root: Json) -> list[Json]:
    """For each resource that the queue uses or limits: fractions of its max, or of the cluster if that is less."""
    capacity, limited = root.get("capacity", {}), {*queue["max"], *queue["guaranteed"]}
    seen = {*queue["used"], *queue.get("observed", ()), *filter(_is_scarce, queue.get("capacity", ()))}
    shown = limited | {name for name in seen if unflavored(name) != "pods" and not is_for_fit_alone(name)}
    ordered = sorted(shown or {"cpu"}, key=lambda name: (unflavored(name) != "cpu", unflavored(name), name))
    return [_bar(name, queue, capacity) for name in ordered]


def _is_scarce(resource: str) -> bool:
    """Nodes also list what few pods ask for. A flavor's CPUs are of no interest until they are used or limited."""
    return resource in ("cpu", "memory") or "/" in resource


def _bar(name: str, queue: Json, capacity: Json) -> Json:
    written = {key: queue.get(key, {}).get(name) for key in ("used", "guaranteed", "max", "observed")}
    written |= {"used": written["used"] or "0", "capacity": capacity.get(name)}
    amounts = {key: parse_amount(name, text) for key, text in written.items() if text is not None}
    used, whole = amounts["used"], min((amounts[key] for key in ("max", "capacity") if key in amounts), default=None)
    return {
        "resource": name,
        **written,
        "filled": 0 if whole is None else min(used / (whole or 1), 1),
        "mark": min(amounts.get("guaranteed", 0) / whole, 1) if whole else 0,
        "over": used > amounts.get("max", used),
        "shown": {key: show_roughly(name, amount) for key, amount in amounts.items()},
    }
