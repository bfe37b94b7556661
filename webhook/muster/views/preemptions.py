"""Preemptions, from Events. A victim has an Event for each pod and one for its Job, and is shown once."""

from collections.abc import Hashable, Iterable

import msgspec

from muster import names
from muster.core.values.actions import Preemption
from muster.kube.client import Json
from muster.kube.objects import Metadata, Object


class Involved(Metadata, frozen=True):
    kind: str = ""


class Event(Object, frozen=True):
    involved_object: Involved = Involved()
    message: str = ""


def preemptions_of(events: Iterable[Event]) -> list[Json]:
    """Returns a row for each victim, latest first. An Event without details gets its own row, with no queues."""
    found: dict[Hashable, Json] = {}
    pods: dict[Hashable, set[str]] = {}
    for event in sorted(events, key=lambda each: each.metadata.created):
        meta, about, details = event.metadata, event.involved_object, _details_of(event)
        key = (meta.namespace, details.victim, details.asker, details.at) if details else (meta.namespace, meta.name)
        row = found[key] = found.get(key) or _row(event, details)
        if details and details.seat:
            row["seats"] += 1
        elif about.kind == "Pod":
            pods.setdefault(key, set()).add(about.uid or about.name)
            row |= {"pods": len(pods[key]), "message": event.message}
    return [*reversed(found.values())]


def _row(event: Event, details: Preemption | None) -> Json:
    meta, asker = event.metadata, details.asker if details else None
    return {
        "id": meta.uid,
        "namespace": meta.namespace,
        "name": event.involved_object.name,
        "message": event.message,
        "time": meta.creation_timestamp,
        "victim": details.victim.name if details else event.involved_object.name,
        "victimJob": (details.victim.job or None) if details else None,
        "queue": details.victim.queue if details else None,
        "for": f"{asker.namespace}/{asker.name}" if asker else None,
        "forJob": f"{asker.namespace}/{asker.job}" if asker and asker.job else None,
        "forQueue": asker.queue if asker else None,
        "booking": (details.booking or None) if details else None,
        "pods": 0,
        "seats": 0,
    }


def _details_of(event: Event) -> Preemption | None:
    try:
        return msgspec.json.decode(event.metadata.annotations.get(names.PREEMPTION, ""), type=Preemption)
    except (msgspec.DecodeError, RecursionError):  # An earlier release wrote it, or a user did.
        return None
