"""Preemptions, from Events. A victim has one for each pod and one for its Job, and counts once."""

from collections.abc import Hashable, Iterable
from datetime import datetime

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
    last_timestamp: datetime | None = None


def preemptions_of(events: Iterable[Event]) -> list[Json]:
    """The latest first. An Event that says nothing as data stands by itself, and its queues are unknown."""
    found: dict[Hashable, Json] = {}
    pods: dict[Hashable, set[str]] = {}
    for event in sorted(events, key=lambda each: each.metadata.created):
        meta, about, note = event.metadata, event.involved_object, _note_on(event)
        key = (meta.namespace, note.victim, note.asker, note.at) if note else (meta.namespace, meta.name)
        row = found[key] = found.get(key) or _row(event, note)
        if note and note.seat:
            row["seats"] += 1
        elif about.kind == "Pod":
            pods.setdefault(key, set()).add(about.uid or about.name)
            row |= {"pods": len(pods[key]), "message": event.message}
    return [*reversed(found.values())]


def _row(event: Event, note: Preemption | None) -> Json:
    meta, asker = event.metadata, note.asker if note else None
    return {
        "id": meta.uid,
        "namespace": meta.namespace,
        "name": event.involved_object.name,
        "message": event.message,
        "time": meta.creation_timestamp,
        "victim": note.victim.name if note else event.involved_object.name,
        "queue": note.victim.queue if note else None,
        "for": f"{asker.namespace}/{asker.name}" if asker else None,
        "forQueue": asker.queue if asker else None,
        "pods": 0,
        "seats": 0,
    }


def _note_on(event: Event) -> Preemption | None:
    try:
        return msgspec.json.decode(event.metadata.annotations.get(names.PREEMPTION, ""), type=Preemption)
    except (msgspec.DecodeError, RecursionError):  # An earlier release wrote it, or a user did.
        return None
