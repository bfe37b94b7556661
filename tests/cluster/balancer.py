"""What a Service does for several webhook replicas, and a steady stream of pods through them."""

import asyncio
import itertools
from contextlib import asynccontextmanager, suppress

from muster.kube.client import TRANSPORT_ERRORS, ApiError, path
from tests.cluster.objects import pod


class Balancer:
    def __init__(self, box):
        self.box, self.replicas, self._turns = box, [], itertools.count()

    async def add(self, *flags):
        replica = await self.box.serve("webhook", *flags)
        await replica.ready()
        self.replicas.append(replica)

    async def forward(self, reader, writer):
        with suppress(OSError):
            replica = self.replicas[next(self._turns) % len(self.replicas)]
            from_replica, to_replica = await asyncio.open_connection("127.0.0.1", replica.webhook_port)
            await asyncio.gather(_copy(reader, to_replica), _copy(from_replica, writer))
        writer.close()


async def _copy(reader, writer):
    with suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
    writer.close()


@asynccontextmanager
async def balanced(box, *flags):
    """Installs muster with two webhook replicas, and no reconciler yet."""
    await box.install()
    balancer = Balancer(box)
    await asyncio.gather(balancer.add(*flags), balancer.add(*flags))
    server = await asyncio.start_server(balancer.forward, "127.0.0.1", box.webhook_port)
    try:
        yield balancer
    finally:
        server.close()


async def refusal(lab, **fields):
    """Why the API server would not take a managed pod just now, if it would not. There is no second try."""
    try:
        await lab.api.once("POST", path("pods", lab.ns) + "?dryRun=All", pod("probe", **fields))
    except (ApiError, *TRANSPORT_ERRORS) as error:
        return repr(error)
    return ""


@asynccontextmanager
async def no_pod_refused(lab):
    answers = []

    async def stream():
        while True:
            answers.extend(await asyncio.gather(refusal(lab), refusal(lab)))
            await asyncio.sleep(0.2)  # Ten pods a second.

    streaming = asyncio.create_task(stream())
    try:
        yield
    finally:
        streaming.cancel()
    assert answers and not any(answers), set(answers)
