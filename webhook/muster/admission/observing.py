"""In a namespace that muster only observes: runs the real admission, refuses nothing, and says what it would refuse."""

import asyncio
import logging
import time
from collections import deque

import jsonpatch
import msgspec
from msgspec.structs import replace

from muster.admission.context import Context
from muster.admission.dispatch import REFUSALS, mutate, validate
from muster.admission.review import Request, Verdict
from muster.admission.workload_acceptance import REFUSED
from muster.core.values.events import EventReason
from muster.kube import objects as k8s
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json
from muster.kube.events import Event, write_event

log = logging.getLogger(__name__)

_WAITING_AT_MOST = 1000


async def rehearse(context: Context, request: Request) -> tuple[Json, Verdict]:
    """Returns the object as it would be stored, and the verdict. A workload whose pods would be refused is refused."""
    body = request.read(Json)
    try:
        verdict = await mutate(context, request)
        body = jsonpatch.apply_patch(body, msgspec.json.decode(msgspec.json.encode(verdict.patch)))
        if request.kind.kind == "Pod":
            changed = replace(request, object=msgspec.Raw(msgspec.json.encode(body)))
            verdict.warnings += (await validate(context, changed)).warnings
    except REFUSALS as error:
        return body, Verdict(str(error))
    refusal = next((each for each in verdict.warnings if each.startswith(REFUSED)), "")
    return body, Verdict(refusal.removeprefix(REFUSED), [each for each in verdict.warnings if each != refusal])


class Observer:
    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=_WAITING_AT_MOST)
        self._filled = asyncio.Event()

    def as_warnings(self, request: Request, verdict: Verdict) -> Verdict:
        if not verdict.refusal:
            return Verdict(warnings=[f"once this namespace opts in: {each}" for each in verdict.warnings])
        meta, kind = request.read(k8s.Object).metadata, request.kind
        if not request.dry_run:
            about = k8s.Reference(kind.api_version, kind.kind, request.namespace, meta.name, meta.uid)
            self._events.append(Event(about, EventReason.WOULD_REFUSE, verdict.refusal, time.time()))
            self._filled.set()
        return Verdict(warnings=[f"once this namespace opts in, this would be refused: {verdict.refusal}"])

    async def run(self, api: Api) -> None:
        """Writes the queued Events. It is a task of its own, so that answering a review makes no API call."""
        while await self._filled.wait():
            self._filled.clear()
            while self._events:
                try:
                    await write_event(api, self._events.popleft())
                except (ApiError, *TRANSPORT_ERRORS) as error:
                    log.warning("an Event was not written: %r", error)
