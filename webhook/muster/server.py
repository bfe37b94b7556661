"""`muster serve`: the roles, the status port, logs and signals."""

import asyncio
import gc
import ipaddress
import json
import logging
import signal
import socket
import uuid
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from muster.kube.client import Api, connect, connect_to
from muster.kube.lease import Lease
from muster.kube.proxies import proxy_for
from muster.kube.side_thread import SideThread
from muster.kube.token_review import TokenReviewer
from muster.settings import Address, Settings

log = logging.getLogger(__name__)

_LARGEST_QUESTION = 8 * 2**20
_READS_METRICS = {"nonResourceAttributes": {"verb": "get", "path": "/metrics"}}


@dataclass(frozen=True)
class Process:
    """The settings of one `muster serve` process, which may differ between replicas."""

    webhook: bool
    reconciler: bool
    webhook_address: Address
    status_address: Address
    certificate_lifetime: timedelta
    audit_every: float


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line)


def tune_collector() -> None:
    """Makes garbage collection rare. Reference counts free nearly everything, and a collection walks every pod."""
    gc.freeze()
    gc.set_threshold(10_000, 20, 20)


async def serve(settings: Settings, process: Process) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    readiness = {role: asyncio.Event() for role in ("webhook", "reconciler") if getattr(process, role)}
    async with AsyncExitStack() as stack:
        side, side_stack = stack.enter_context(SideThread()), AsyncExitStack()
        stack.push_async_callback(lambda: side.run(side_stack.aclose()))
        api = await stack.enter_async_context(connect())
        side_api = await side.run(side_stack.enter_async_context(connect_to(api.selection)))
        app = _status_app(readiness, side, TokenReviewer(side_api, _READS_METRICS))
        if process.reconciler:  # Each role loads its own code only.
            from muster.answers.desk import Desk
            from muster.reconciler.role import Term

            term = Term()
            Desk(api, term.leaders_facts).listen_on(app)
        status = web.AppRunner(app, access_log=None)
        await side.run(status.setup())
        side_stack.push_async_callback(status.cleanup)
        await side.run(web.TCPSite(status, *process.status_address).start())
        log.info("serving the cluster at %s", api.selection)
        roles = []
        if process.webhook:
            from muster.admission.role import run_webhook

            address, lifetime = process.webhook_address, process.certificate_lifetime
            roles.append(run_webhook(api, settings, address, lifetime, readiness["webhook"]))
        if process.reconciler:
            from muster.reconciler.role import run_reconciler

            # No two live processes have the same port, so one that restarts can take its own Lease back at once.
            identity = f"{socket.gethostname()}_{uuid.getnode():x}_{status.addresses[0][0]}:{status.addresses[0][1]}"
            lease = Lease(side_api, identity, side)
            term.address = await _address_for_others(api, status.addresses)
            roles.append(run_reconciler(api, lease, settings, process.audit_every, readiness["reconciler"], term))
        tune_collector()
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(role) for role in roles]
            await stopping.wait()
            log.info("stopping")
            for task in running:
                task.cancel()


async def _address_for_others(api: Api, listening: list[tuple[str, int]]) -> str:
    """Returns the status port as HOST:PORT. If it is open on every address, the one towards the API server counts."""
    host, port, *_ = listening[0]
    if ipaddress.ip_address(host).is_unspecified:
        server = urlsplit(proxy_for(api.selection.cluster) or api.selection.cluster.server)
        route = await asyncio.get_running_loop().getaddrinfo(server.hostname, 443, type=socket.SOCK_DGRAM)
        family, *_, target = route[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)  # This sends nothing.
            host = probe.getsockname()[0]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _status_app(readiness: dict[str, asyncio.Event], side: SideThread, scrapers: TokenReviewer) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(status=503, text="stuck\n") if side.main_is_stuck() else web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        starting = [role for role, ready in readiness.items() if not ready.is_set()]
        return web.Response(status=503, text=f"not ready: {', '.join(starting)}\n") if starting else await healthz(_)

    async def metrics(request: web.Request) -> web.Response:
        verdict = await scrapers.check(request.headers.get("Authorization", ""), request.remote or "")
        if verdict.status != HTTPStatus.OK:
            challenge = {"WWW-Authenticate": "Bearer"}
            return web.Response(status=verdict.status, text=f"{verdict.message}\n", headers=challenge)
        # With thousands of queues a scrape takes long enough to delay pods.
        body = await asyncio.to_thread(generate_latest)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application(client_max_size=_LARGEST_QUESTION)
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    return app
