"""In a namespace that muster only observes: runs the real admission, refuses nothing, and says what it would refuse."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable

import jsonpatch
import msgspec
from msgspec.structs import replace

from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.admission.workload_acceptance import REFUSED
from muster.core.quota.acceptance import NotAccepted
from muster.core.quota.placement import Unplaced
from muster.dialects.marks import Invalid
from muster.kube import objects as k8s
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json
from muster.kube.events import Event, write_event
from muster.kube.shapes import TooIntricate

log = logging.getLogger(__name__)

Judge = Callable[[Context, Request], Awaitable[Verdict]]
_WAITING_AT_MOST = 1000


async def rehearse(context: Context, request: Request, mutate: Judge, validate: Judge) -> tuple[Json, Verdict]:
    """Returns the object as it would be stored, and the verdict. That its pods would be refused is a refusal too."""
    body = request.read(Json)
    try:
        verdict = await mutate(context, request)
        body = jsonpatch.apply_patch(body, msgspec.json.decode(msgspec.json.encode(verdict.patch)))
        if request.kind.kind == "Pod":
            changed = replace(request, object=msgspec.Raw(msgspec.json.encode(body)))
            verdict.warnings += (await validate(context, changed)).warnings
    except (Invalid, Unplaced, NotAccepted, TooIntricate) as error:
        return body, Verdict(str(error))
    refusal = next((each for each in verdict.warnings if each.startswith(REFUSED)), "")
    return body, Verdict(refusal.removeprefix(REFUSED), [each for each in verdict.warnings if each != refusal])


class Observer:
    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=_WAITING_AT_MOST)
        self._filled = asyncio.Event()

    def note(self, request: Request, verdict: Verdict) -> Verdict:
        if not verdict.refusal:
            return Verdict(warnings=[f"once this namespace opts in: {each}" for each in verdict.warnings])
        meta, kind = request.read(k8s.Object).metadata, request.kind
        if not request.dry_run:
            version = f"{kind.group}/{kind.version}".lstrip("/")
            about = k8s.Reference(version, kind.kind, request.namespace, meta.name, meta.uid)
            self._events.append(Event(about, "WouldRefuse", verdict.refusal, time.time()))
            self._filled.set()
        return Verdict(warnings=[f"once this namespace opts in, this would be refused: {verdict.refusal}"])

    async def run(self, api: Api) -> None:
        """Apart from answering, which makes no request."""
        while await self._filled.wait():
            self._filled.clear()
            while self._events:
                try:
                    await write_event(api, self._events.popleft())
                except (ApiError, *TRANSPORT_ERRORS) as error:
                    log.warning("an Event was not written: %r", error)
