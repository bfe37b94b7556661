"""Events, as muster writes them."""

import hashlib
import secrets
from datetime import UTC, datetime
from typing import NamedTuple

from muster.core.values.events import NORMAL, EventReason
from muster.kube.client import Api, path
from muster.kube.objects import Reference
from muster.text import printable

LONGEST_MESSAGE = 1000
_NORMAL_REASONS = {reason for reason in EventReason if reason.type == NORMAL}


class Event(NamedTuple):
    about: Reference
    reason: str  # An `EventReason`, unless a later release stored the order that the Event is for.
    message: str
    when: float
    once: bool = False  # Its name is derived from its content, so a second write creates no second Event.
    annotations: dict[str, str] | None = None  # What the message says, in a form that programs can read.


async def write_event(api: Api, event: Event) -> None:
    about, stamp = event.about, f"{datetime.fromtimestamp(event.when, UTC):%Y-%m-%dT%H:%M:%SZ}"
    suffix = hashlib.sha256(repr(event).encode()).hexdigest()[:16] if event.once else secrets.token_hex(8)
    body = {
        "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{suffix}", "annotations": event.annotations},
        "involvedObject": about,
        "type": "Normal" if event.reason in _NORMAL_REASONS else "Warning",
        "reason": event.reason,
        "message": printable(event.message)[:LONGEST_MESSAGE],
        "source": {"component": "muster"},
        "reportingComponent": "muster",
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }
    await api.ensure(path("events", about.namespace or "default"), body)
