"""The HTTPS routes. Every review gets a verdict with a cause; nothing gets a 500."""

import logging
import secrets
import time
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from muster import metrics
from muster.admission import dispatch, markers, observing, orders, questions, resizing, suspension, system_priority
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.catalog.question_key import ROUTE
from muster.kube.decoding import decode

log = logging.getLogger(__name__)
MAX_BODY = 40 * 2**20  # A review can carry two objects of 3 MB, and JSON takes up to six bytes for one.
Judge = Callable[[Context, Request], Awaitable[Verdict]]


class _Review(msgspec.Struct):
    request: Request


class _Identified(msgspec.Struct):
    uid: str


class _BrokenReview(msgspec.Struct):
    request: _Identified


_REVIEWS = msgspec.json.Decoder(_Review)


class Routes:
    def __init__(self, context: Context, question_key: Callable[[], str] = secrets.token_hex) -> None:
        self.draining = False
        self.observer = observing.Observer()
        self._context, self._question_key = context, question_key
        self._answer = self._handler("questions", questions.answer)
        self.app = web.Application(client_max_size=MAX_BODY)
        self.app.router.add_post("/mutate", self._handler("mutate", dispatch.mutate))
        self.app.router.add_post("/validate", self._handler("validate", dispatch.validate))
        self.app.router.add_post("/markers", self._handler("markers", markers.warn_of_edited_markers))
        self.app.router.add_post("/system-priority", self._handler("priority", system_priority.refuse_system_priority))
        self.app.router.add_post("/suspension", self._handler("suspension", suspension.mutate))
        self.app.router.add_post("/orders", self._handler("orders", orders.judge))
        self.app.router.add_post("/growth", self._handler("growth", resizing.judge))
        self.app.router.add_post("/observe", self._handler("observe", self._observe))
        self.app.router.add_post(f"{ROUTE}/{{key:[0-9a-f]+}}", self._question)

    async def _question(self, http: web.Request) -> web.Response:
        if not secrets.compare_digest(http.match_info["key"], self._question_key()):
            raise web.HTTPNotFound
        return await self._answer(http)

    async def _observe(self, context: Context, request: Request) -> Verdict:
        _, verdict = await observing.rehearse(context, request)
        return self.observer.as_warnings(request, verdict)

    def _handler(self, route: str, judge: Judge) -> Callable[[web.Request], Awaitable[web.Response]]:
        timers = {allowed: metrics.WEBHOOK_SECONDS.labels(route, str(allowed).lower()) for allowed in (True, False)}

        async def handle(http: web.Request) -> web.Response:
            started = time.perf_counter()
            uid, verdict = await self._judge(judge, await http.read())
            if route in ("observe", "markers"):  # These never refuse, even after an error of muster's own.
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
        except dispatch.REFUSALS as error:
            return request.uid, Verdict(str(error))
        except Exception as error:
            log.exception("could not judge a %r in %r", request.kind.kind, request.namespace)
            problem = f"muster could not read this object ({type(error).__name__}); its log says more"
            return request.uid, Verdict(problem)
