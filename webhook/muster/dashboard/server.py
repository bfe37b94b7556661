"""Serves the page, and the state that it polls for, from watches made with the user's own credentials."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError
from muster.kube.watch import Mirror
from muster.views import overview

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_FILES = {"/": "index.html", "/page.js": "page.js", "/page.css": "page.css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_PREEMPTIONS_SHOWN = 50


class _State:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self.version = secrets.token_hex(8)
        self._queues = overview.queue_records(api, self._changed)
        self._gangs = overview.gang_records(api, namespace, self._changed)
        self._events = overview.preemption_events(api, namespace, self._changed)
        self._hidden: list[str] = []

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Gangs must be readable. A user with rights in one namespace goes without the rest."""
        mirrors: dict[str, Mirror[Any]] = {"gangs": self._gangs, "queues": self._queues, "preemptions": self._events}
        for name, mirror in mirrors.items():
            try:
                await mirror.list()
            except ApiError as error:
                if error.status != 403 or mirror is self._gangs:
                    raise
                self._hidden.append(name)
            else:
                tasks.create_task(mirror.run())

    def _changed(self, *_: object) -> None:
        self.version = secrets.token_hex(8)

    async def respond(self, request: web.Request) -> web.Response:
        try:  # Watches retry in silence, and the page must not look live while they do.
            await self._api.once("GET", "/version", timeout=3)
        except (ApiError, *TRANSPORT_ERRORS):
            raise web.HTTPBadGateway(text="The cluster does not answer.") from None
        if request.query.get("since") == self.version:
            return web.Response(status=204)
        queues = overview.queues_in(self._queues)
        state = {
            "version": self.version,
            "namespace": self._namespace,
            "hidden": self._hidden,
            "queues": [queue | {"bars": overview.bars(queue, queues[0])} for queue in queues],
            "gangs": overview.gangs_in(self._gangs),
            "preemptions": overview.preemptions_in(self._events)[:_PREEMPTIONS_SHOWN],
        }
        return web.Response(body=msgspec.json.encode(state), content_type="application/json")


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A foreign site can point its own name at 127.0.0.1, and would then read the cluster with the user's rights.
    if request.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden(text="The dashboard answers only to 127.0.0.1 and localhost.")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


async def _file(request: web.Request) -> web.FileResponse:
    return web.FileResponse(Path(__file__).parent / _FILES[request.path])


async def serve(api: Api, namespace: str, port: int, announce: Callable[[str], None]) -> None:
    state, app = _State(api, namespace), web.Application(middlewares=[_guard])
    app.add_routes([web.get("/state", state.respond), *(web.get(route, _file) for route in _FILES)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        async with asyncio.TaskGroup() as tasks:
            await state.start(tasks)
            announce(f"http://127.0.0.1:{runner.addresses[0][1]}/")
    finally:
        await runner.cleanup()
