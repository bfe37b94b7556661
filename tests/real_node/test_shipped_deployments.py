"""The image, the Deployments and the hand-over, on a real kubelet."""

import asyncio
from contextlib import suppress

from muster.kube.client import path
from muster.sandbox.cluster import sandbox
from muster.sandbox.control_plane import API_SERVICE
from muster.settings import Settings
from muster.setup.install import as_yaml, manifests
from tests.cluster.balancer import refusal
from tests.cluster.checker import seats_of
from tests.cluster.conftest import VERSION
from tests.cluster.lab import Lab
from tests.cluster.objects import gang, queue
from tests.real_node.isolate import ADDRESS, run
from tests.real_node.node import IMAGE, PAUSE, build_images, start_node


async def forward_the_api_service(port):
    """What kube-proxy would do for the Service named kubernetes."""

    async def copy(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)
        writer.close()

    async def forward(reader, writer):
        from_server, to_server = await asyncio.open_connection(ADDRESS, port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    run("ip", "address", "add", f"{API_SERVICE}/32", "dev", "lo")
    return await asyncio.start_server(forward, API_SERVICE, 443)


def real_gang(name):
    pods = gang(name, 3, "200m", terminationGracePeriodSeconds=1)
    for pod in pods:
        pod["spec"]["containers"][0]["image"] = PAUSE
    return pods


async def test_the_shipped_deployments_run_gangs_in_turn():
    archives = build_images()
    # Without kube-proxy, the API server must call the webhook's pods and not its Service's address.
    async with sandbox(VERSION, ["--enable-aggregator-routing"], ADDRESS) as box:
        lab = Lab(box)
        await lab.open()
        forwarder = await forward_the_api_service(int(box.plane.url.rpartition(":")[2]))
        await start_node(box, archives)
        await box.kubectl("apply", "-f", "-", stdin=as_yaml(manifests(Settings(placeholder_image=PAUSE), IMAGE)))
        for role in ("webhook", "reconciler"):
            await box.kubectl("-n", "muster-system", "rollout", "status", f"deploy/muster-{role}", "--timeout=180s")
        await lab.until_equal(lambda: refusal(lab), "")
        await lab.queues(queue("default", max="600m"))

        await lab.create(*real_gang("first"), *real_gang("second"))
        await lab.until_running("first", 3, timeout=60)
        await lab.until_reason("second", "under its max")
        await box.kubectl("-n", "muster-system", "rollout", "restart", "deploy/muster-reconciler")
        for pod in lab.pods("first"):
            await lab.delete(pod)
        await lab.until_running("second", 3, timeout=90)
        await lab.until(lambda: not lab.placeholders())
        assert len(lab.checker.started) == 2
        assert sum(map(seats_of, lab.checker.placeholders_made)) == 6 and not lab.checker.broken

        await box.kubectl("-n", "muster-system", "rollout", "status", "deploy/muster-reconciler", "--timeout=180s")
        code, output = await lab.muster("doctor")
        assert code == 0, output
        own = (await lab.api.get(path("pods", "muster-system")))["items"]
        assert not any(each["restartCount"] for pod in own for each in pod["status"]["containerStatuses"])
        forwarder.close()
