"""Serves the page, and the answers that it asks for."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from aiohttp import web

from muster.dashboard.bookings import BookingDetails
from muster.dashboard.explainer import Explainer
from muster.dashboard.live import Live
from muster.dashboard.selection import ROWS_AT_FIRST, Query, select
from muster.kube.client import Api, Json
from muster.views import records

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}  # A system's MIME table may lack these.
_FILES = {f"/{each.name}".removesuffix("index.html"): each for each in _STATIC.iterdir() if each.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Answers:
    def __init__(self, live: Live, explainer: Explainer, tasks: asyncio.TaskGroup) -> None:
        self._live, self._explainer = live, explainer
        self._bookings = BookingDetails(explainer, tasks)
        self.ready = asyncio.Event()

    async def view(self, request: web.Request) -> web.Response:
        """Answers the page's poll. The request has the same query as the page's own address."""
        await self.ready.wait()
        live, query = self._live, request.query
        counts = {name: query.get(name, "") for name in ROWS_AT_FIRST}
        wanted = Query(
            query.get("q", ""),
            set(query.getall("fold", ())),
            set(query.getall("unfold", ())),
            query.get("open", ""),
            {name: int(count) for name, count in counts.items() if count.isdecimal() and len(count) < 9},
        )
        about = {
            "now": time.time(),
            "cluster": self._explainer.context,
            "namespace": live.namespace,
            "queuesOf": live.queues.namespace,
            "knowsReservations": not live.queues.is_copy,
            "hidden": live.hidden,
            "stale": live.problems(),
            "usage": live.usage,
        }
        shown = select(live.contents(), wanted)
        return _json(about | shown | {"bookings": self._bookings.added_to(shown["bookings"], live.namespace)})

    async def state(self, request: web.Request) -> web.Response:
        """Returns all queues, gangs and preemptions, for programs."""
        await self.ready.wait()
        live, stale = self._live, self._live.problems()
        if any(each["code"] == "cluster" for each in stale):
            raise web.HTTPBadGateway(text="The cluster does not answer.")
        contents = live.contents()
        version = "".join([live.version, *(each["code"] for each in stale)])
        if request.query.get("since") == version:
            return web.Response(status=204)
        state = {
            "version": version,
            "namespace": live.namespace,
            "hidden": [*live.hidden],
            "stale": stale,
            "queues": [queue | {"bars": records.bars(queue, contents.queues[0])} for queue in contents.queues],
            "gangs": records.gangs_in(live.work.gangs),
            "preemptions": contents.preemptions,
        }
        return _json(state)

    async def explain(self, request: web.Request) -> web.Response:
        # A foreign site cannot read the answer, but could have the cluster listed again and again.
        if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise web.HTTPForbidden(text="Only the dashboard's own page may ask this.")
        await self.ready.wait()
        row = next((row for row in self._live.contents().rows if row.id == request.query.get("open")), None)
        answer = await self._explainer.explain(row) if row else {"problem": "it neither waits nor runs any more"}
        return _json(answer | {"asOf": time.time()})


def _json(value: Json) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A foreign site can point its own name at 127.0.0.1, and would then read the cluster with the user's rights.
    if request.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden(text="The dashboard answers only to 127.0.0.1 and localhost.")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


async def _file(request: web.Request) -> web.Response:
    file = _FILES[request.path]
    return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8")


async def serve(api: Api, namespace: str, port: int, announce: Callable[[str], None]) -> None:
    live, app = Live(api, namespace), web.Application(middlewares=[_guard])
    tasks = asyncio.TaskGroup()
    answers = _Answers(live, Explainer(api.selection.target), tasks)
    routes: dict[str, Handler] = {"/view": answers.view, "/state": answers.state, "/explain": answers.explain}
    app.add_routes(web.get(route, handler) for route, handler in (routes | dict.fromkeys(_FILES, _file)).items())
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        async with tasks:
            await live.start(tasks)
            answers.ready.set()
            announce(f"http://127.0.0.1:{runner.addresses[0][1]}/")
    finally:
        await runner.cleanup()
