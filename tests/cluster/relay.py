"""A way to the real API server on which muster's requests can be refused, slowed or left without an answer."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from muster.admission import issuing
from muster.sandbox.processes import free_port

_PASSED_ON = ("Authorization", "Content-Type", "Accept", "User-Agent")


class Relay:
    def __init__(self, upstream, session):
        self.rules = []  # Each may wait, or give an answer in the API server's place.
        self.port, self._upstream, self._session = free_port(), upstream, session
        self._streams = {}

    def stall(self, ending):
        """The watches of that path stay open, and nothing comes on them any more."""
        self._streams = {each: url for each, url in self._streams.items() if not url.endswith(ending)}

    def reroute(self, process):
        """Restarts one of muster's processes, so that it goes through here."""
        config = process.log.with_suffix(".kubeconfig")
        with open(process.env["KUBECONFIG"]) as original:
            config.write_text(original.read().replace(self._upstream, f"https://127.0.0.1:{self.port}"))
        process.env = process.env | {"KUBECONFIG": str(config)}
        process.kill()
        process.start()

    async def send(self, request):
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        body = await request.read() or None
        return await self._session.request(request.method, self._upstream + request.path_qs, data=body, headers=headers)

    async def forward(self, request):
        await request.read()
        for rule in list(self.rules):
            if (answer := await rule(request)) is not None:
                return answer
        answer = web.StreamResponse()
        self._streams[id(answer)] = request.path
        with suppress(aiohttp.ClientError, ConnectionError):
            async with await self.send(request) as theirs:
                answer.set_status(theirs.status)
                await answer.prepare(request)
                async for chunk in theirs.content.iter_any():
                    if id(answer) in self._streams or "watch" not in request.query:
                        await answer.write(chunk)
            if not self._streams.pop(id(answer), None) and "watch" in request.query:
                await asyncio.Event().wait()
            return answer
        self._streams.pop(id(answer), None)
        if request.transport:
            request.transport.abort()
        return answer


def refusal(status, message, **headers):
    return web.json_response({"kind": "Status", "code": status, "message": message}, status=status, headers=headers)


@asynccontextmanager
async def relayed(box):
    folder, tls = box.plane.folder, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / issuing.LEAF, folder / issuing.KEY)
    connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=folder / issuing.BUNDLE))
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        relay, app = Relay(box.plane.url, session), web.Application(client_max_size=2**22)
        app.router.add_route("*", "/{path:.*}", relay.forward)
        runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", relay.port, ssl_context=tls).start()
        try:
            yield relay
        finally:
            await runner.cleanup()
