"""Serves the page and its routes: to this machine with the user's own credentials, or to anyone with a token."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError

from muster.dashboard import viewers
from muster.dashboard.live import Live
from muster.dashboard.routes import Routes
from muster.dashboard.search import Search
from muster.dashboard.viewers import NotSignedIn, Viewer, Viewers
from muster.kube.client import Api, ApiError
from muster.views.lookup import CannotDo

log = logging.getLogger(__name__)
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Route = Callable[[web.Request, Viewer], Awaitable[web.Response]]
_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}  # A system's MIME table may lack these.
_FILES = {f"/{each.name}".removesuffix("index.html"): each for each in _STATIC.iterdir() if each.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LONGEST_HEADER = 65536  # A token with many groups, or a proxy's cookies, can be long.


class Site(NamedTuple):
    host: str
    port: int
    rights_last: float | None = None  # Only a hosted page has this.


class _Door:
    """Finds out whom a request is from, before any route sees it."""

    def __init__(self, live: Live) -> None:
        self._live, self.ready = live, asyncio.Event()
        self.viewers: Viewer | Viewers

    async def let_in(self, route: Route, request: web.Request) -> web.Response:
        # A foreign site cannot read an answer, but could have the leader asked again and again.
        if request.path != "/state" and request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise web.HTTPForbidden(text="Only the dashboard's own page may ask this.")
        await self.ready.wait()
        if isinstance(self.viewers, Viewer):
            return await route(request, self.viewers)
        named = [request.query.get("open", "").partition("/")[0]]
        named.append(Search(request.query.get("q", "")).exact.get("namespace", ""))
        try:
            viewer = await self.viewers.viewer(viewers.token_in(request.headers), self._live.known(named))
        except NotSignedIn as error:
            raise web.HTTPUnauthorized(text=str(error), headers={"WWW-Authenticate": "Bearer"}) from None
        except viewers.FAILURES as error:
            log.warning("a viewer's rights could not be reviewed: %s", type(error).__name__)
            raise web.HTTPServiceUnavailable(text="the cluster cannot say what you may read") from None
        return await route(request, viewer)

    async def readiness(self, _: web.Request) -> web.Response:
        return web.Response(status=200 if self.ready.is_set() else 503)


@web.middleware
async def _only_this_machine(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A foreign site can point its own name at 127.0.0.1, and would then read the cluster with the user's rights.
    if request.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden(text="The dashboard answers only to 127.0.0.1 and localhost.")
    return await handler(request)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _file(request: web.Request) -> web.Response:
    file = _FILES[request.path]
    return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8")


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the offending line, which can hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def _own_viewer(api: Api, live: Live) -> Viewer:
    name = ""
    with suppress(ApiError):  # Without a name, the page opens on all jobs.
        name = (await viewers.identity_of(api)).get("username", "")
    return Viewer(name, api, asks_in=live.namespace or api.namespace)


async def serve(api: Api, namespace: str, site: Site, announce: Callable[[str], None]) -> None:
    live = Live(api, namespace, is_hosted=site.rights_last is not None)
    door, routes = _Door(live), Routes(api, live)
    app = web.Application(middlewares=[] if live.is_hosted else [_only_this_machine])
    app.on_response_prepare.append(_add_headers)
    app.add_routes([web.get("/readyz", door.readiness), *(web.get(name, _file) for name in _FILES)])
    for route in (routes.view, routes.state, routes.explain, routes.room, routes.nodes, routes.plans, routes.usage):
        app.router.add_get(f"/{route.__name__}", partial(door.let_in, route))
    log.addFilter(_quotes_no_request)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=log,
        handler_cancellation=True,
        shutdown_timeout=0.5,
        max_field_size=_LONGEST_HEADER,
    )
    async with AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, site.host or None, site.port).start()
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        await live.start(tasks)
        if site.rights_last is None:
            door.viewers = await _own_viewer(api, live)
        elif live.hidden:
            raise CannotDo(f"a hosted page needs the ClusterRole muster-dashboard, to read {', '.join(live.hidden)}")
        else:
            connect = await stack.enter_async_context(viewers.connections_for_viewers(api))
            door.viewers = Viewers(connect, live.candidates, site.rights_last)
            tasks.create_task(door.viewers.forget_idle())
        door.ready.set()
        announce(f"http://{site.host or '0.0.0.0'}:{runner.addresses[0][1]}/")
        await asyncio.Event().wait()
