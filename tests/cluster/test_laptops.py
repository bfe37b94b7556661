"""The commands that read a cluster, without what Windows, Alpine or the newest Python lack."""

import json
import os
import re

import aiohttp
import pytest

from tests import laptop
from tests.cluster.objects import gang, pod, queue

pytestmark = pytest.mark.slow


async def test_every_command_that_reads_a_cluster_works(lab, tmp_path):
    kubeconfig = os.pathsep.join([str(tmp_path / "not there"), str(lab.box.plane.kubeconfig)])

    async def muster(*arguments, **options):
        code, output = await laptop.muster(*arguments, "-n", lab.ns, kubeconfig=kubeconfig, **options)
        assert code == 0, output
        return output

    await lab.nodes(4)
    await lab.queues(queue("default", max=2))
    await lab.create(pod("first", 2))
    await lab.until_running("first", 1)
    await lab.create(*gang("second", 2))
    await lab.until_phase("second", "Queued")
    assert "max" in await muster("explain", "gang/second")
    assert "would wait" in await muster("explain", "-f", "-", stdin=json.dumps(pod("third")))
    assert "default" in await muster("queues")
    assert "second" in await muster("gangs")
    assert json.loads(await muster("usage", "-o", "json")) is not None
    assert "second" in await muster("hold", "gang/second") and "second" in await muster("release", "gang/second")
    assert "certificate" in (await laptop.muster("doctor", kubeconfig=kubeconfig))[1]
    code, snapshot = await laptop.muster("simulate", "--snapshot", kubeconfig=kubeconfig)
    assert code == 0 and "second" in snapshot

    dashboard = await laptop.start("dashboard", "--port=0", "-n", lab.ns, kubeconfig=kubeconfig)
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/", (await dashboard.stdout.readline()).decode())[0]
        async with aiohttp.request("GET", f"{url}state") as answer:
            assert "second" in await answer.text()
    finally:
        dashboard.kill()
        await dashboard.wait()
