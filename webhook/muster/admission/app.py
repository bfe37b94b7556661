"""The HTTPS routes. Every review gets a verdict with a cause; nothing gets a 500."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from aiohttp import web

from muster import metrics, names
from muster.admission import markers, observing, operators, orders, pods, suspension, system_priority, workloads
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.catalog import queue_source
from muster.core.quota.acceptance import NotAccepted
from muster.core.quota.placement import Unplaced
from muster.dialects.marks import Invalid
from muster.dialects.operators import GROUPS
from muster.kube.client import Json
from muster.kube.decoding import decode
from muster.kube.objects import ConfigMap
from muster.kube.shapes import TooIntricate

log = logging.getLogger(__name__)
MAX_BODY = 40 * 2**20  # A review can carry two objects of 3 MB, and JSON takes up to six bytes for one.
_FINDINGS_SHOWN = 20
Judge = Callable[[Context, Request], Awaitable[Verdict]]


class _Review(msgspec.Struct):
    request: Request


class _Identified(msgspec.Struct):
    uid: str


class _BrokenReview(msgspec.Struct):
    request: _Identified


_REVIEWS = msgspec.json.Decoder(_Review)


async def _mutate(context: Context, request: Request) -> Verdict:
    if request.kind.group in GROUPS:
        return await operators.mutate(context, request)
    if request.kind.kind in workloads.KINDS:
        return await workloads.mutate(context, request)
    if request.kind.kind != "Pod":
        raise Invalid(f"muster does not admit objects of kind {request.kind.kind[:40]!r}")
    if request.operation == "UPDATE":
        return pods.keep_changes(context, request)
    return await pods.mutate(context, request) if request.operation == "CREATE" else Verdict()


async def _validate(context: Context, request: Request) -> Verdict:
    if request.kind.kind == "ConfigMap":
        return await _validate_queues(request.read(ConfigMap))
    if request.kind.kind != "Pod":
        raise Invalid(f"muster does not admit objects of kind {request.kind.kind[:40]!r}")
    return await pods.validate(context, request) if request.operation == "CREATE" else Verdict()


async def _validate_queues(config_map: ConfigMap) -> Verdict:
    if names.QUEUES_KEY not in config_map.data:
        if config_map.metadata.name == names.QUEUES_CONFIGMAP and config_map.data:
            raise Invalid(f"the queue file must be under the key {names.QUEUES_KEY}, not {min(config_map.data)!r}")
        return Verdict(warnings=[f"there is no {names.QUEUES_KEY}, so each namespace gets a queue without limits"])
    parsed = await queue_source.parse(config_map.data[names.QUEUES_KEY])
    shown = [f"{names.QUEUES_KEY} {finding}" for finding in (parsed.errors or parsed.findings)[:_FINDINGS_SHOWN]]
    return Verdict("\n".join(shown)) if parsed.errors else Verdict(warnings=shown)


async def rehearse(context: Context, request: Request) -> tuple[Json, Verdict]:
    return await observing.rehearse(context, request, _mutate, _validate)


class Routes:
    def __init__(self, context: Context) -> None:
        self.draining = False
        self.observer = observing.Observer()
        self._context = context
        self.app = web.Application(client_max_size=MAX_BODY)
        self.app.router.add_post("/mutate", self._handler("mutate", _mutate))
        self.app.router.add_post("/validate", self._handler("validate", _validate))
        self.app.router.add_post("/markers", self._handler("markers", markers.warn_of_edited_markers))
        self.app.router.add_post("/system-priority", self._handler("priority", system_priority.refuse_system_priority))
        self.app.router.add_post("/suspension", self._handler("suspension", suspension.mutate))
        self.app.router.add_post("/orders", self._handler("orders", orders.judge))
        as_administrator = partial(orders.judge, is_administrator=True)
        self.app.router.add_post("/administrators-orders", self._handler("orders", as_administrator))
        self.app.router.add_post("/observe", self._handler("observe", self._observe))

    async def _observe(self, context: Context, request: Request) -> Verdict:
        return self.observer.note(request, (await rehearse(context, request))[1])

    def _handler(self, route: str, judge: Judge) -> Callable[[web.Request], Awaitable[web.Response]]:
        timers = {allowed: metrics.WEBHOOK_SECONDS.labels(route, str(allowed).lower()) for allowed in (True, False)}

        async def handle(http: web.Request) -> web.Response:
            started = time.perf_counter()
            uid, verdict = await self._judge(judge, await http.read())
            if route in ("observe", "markers"):  # Not even for an error of muster's own.
                verdict.refusal = ""
            response = web.Response(body=verdict.encode(uid), content_type="application/json")
            if self.draining:  # Closing an idle connection would race with the API server's next request on it.
                response.force_close()
            timers[not verdict.refusal].observe(time.perf_counter() - started)
            return response

        return handle

    async def _judge(self, judge: Judge, body: bytes) -> tuple[str, Verdict]:
        try:
            request = decode(_REVIEWS, body).request
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            problem = f"not a valid AdmissionReview: {error}"
            try:
                return msgspec.json.decode(body, type=_BrokenReview).request.uid, Verdict(problem)
            except (ValueError, msgspec.DecodeError, RecursionError):
                raise web.HTTPBadRequest(text=problem) from None
        try:
            return request.uid, await judge(self._context, request)
        except (Invalid, Unplaced, NotAccepted, TooIntricate) as error:
            return request.uid, Verdict(str(error))
        except Exception as error:
            log.exception("could not judge a %r in %r", request.kind.kind, request.namespace)
            return request.uid, Verdict(
                f"muster could not read this object ({type(error).__name__}); its log says more"
            )
