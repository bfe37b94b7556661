"""The real Dask operator under its chart's RBAC. It asks the scheduler which workers to retire, so those run too."""

import asyncio
import json
import random
from pathlib import Path

import pytest

from muster.bundled import bundled
from muster.kube.client import MERGE, path
from muster.sandbox.kubelet import sleeper
from tests.clients.installed import PATIENCE, package, program
from tests.cluster.objects import pods
from tests.cluster.test_install import helm

EXAMPLE = bundled("examples") / "dask" / "cluster.yaml"
CLUSTERS = "kubernetes.dask.org/v1/daskclusters"
# Dask's ports are fixed, so each run takes a loopback address of its own.
ADDRESS = f"127.1.{random.randrange(256)}.{random.randrange(1, 255)}"
ENV = {"SCHEDULER_IP": ADDRESS, "PYTHONPATH": str(Path(__file__).with_name("cluster_dns"))}
FLAGS = {
    "scheduler": ("--host", ADDRESS, "--dashboard-address", f"{ADDRESS}:8787"),
    "worker": ("--host", ADDRESS, "--dashboard-address", f"{ADDRESS}:0", "--no-dashboard", "--no-nanny"),
}


@pytest.fixture(scope="module")
async def operator(box):
    chart = package("dask", "dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
    await box.kubectl("apply", "--server-side", "-f", chart / "crds")
    await box.kubectl("wait", "--for=condition=Established", "-f", chart / "crds")
    await box.add_namespace("dask", opted_in=False)
    await helm(box, "install", "dask", chart, "--namespace=dask", "--skip-crds", "--set=serviceAccount.name=operator")
    await box.kubectl("-n", "dask", "delete", "deployments", "--all", "--cascade=foreground")  # It runs here instead.
    command = program("dask", "kopf"), "run", "-m", "dask_kubernetes.operator.controller", "--all-namespaces"
    process = box.plane.run(
        "dask-operator", command, KUBECONFIG=str(await box.kubeconfig_of("dask", "operator")), **ENV
    )
    yield
    process.kill()


class Dask:
    def __init__(self, lab):
        self.lab = lab
        lab.kubelets.runtime = self._run
        lab.cleanups.append(lambda: lab.kubectl("delete", "daskclusters", "--all", "--cascade=foreground"))

    async def _run(self, pod):
        meta = pod.metadata
        if not (role := meta.labels.get("dask.org/component")) or meta.namespace != self.lab.ns:
            return await sleeper(pod)
        (container,) = (await self.lab.api.get(path("pods", meta.namespace, meta.name)))["spec"]["containers"]
        env, text = {each["name"]: each["value"] for each in container.get("env", ())}, json.dumps(container["args"])
        for name, value in env.items():
            text = text.replace(f"$({name})", value)
        name, *arguments = json.loads(text)
        process = self.lab.box.plane.run(meta.name, [program("dask", name), *arguments, *FLAGS[role]], **env, **ENV)
        try:
            await asyncio.Event().wait()  # A Deployment's pod does not end with its process.
        finally:
            process.kill()

    async def until_connected(self, count):
        (scheduler,) = await self.lab.until_running("frames-scheduler", 1, PATIENCE)

        def registered():
            process = self.lab.box.plane.processes.get(scheduler.metadata.name)
            return process and process.output().count("Register worker") == count

        await self.lab.until(registered, PATIENCE)

    async def scale(self, replicas):
        change = {"spec": {"worker": {"replicas": replicas}}}
        await self.lab.api.patch(path(CLUSTERS, self.lab.ns, "frames"), change, MERGE)


@pytest.fixture
def dask(operator, lab):
    return Dask(lab)


def uids(found):
    return {pod.metadata.uid for pod in found}


async def test_a_cluster_waits_whole_and_starts_whole(dask, lab):
    await lab.nodes(2, 2)
    await lab.create(*pods("other", 1))
    await lab.until_running("other", 1)
    await lab.kubectl("apply", "-f", EXAMPLE)
    await lab.until(lambda: len(lab.gated("frames")) == 4, PATIENCE)
    await lab.until_reason("frames", "cpu")
    await lab.stays(lambda: len(lab.gated("frames")) == 4 and not lab.placeholders(), 2)

    await lab.finish("other")
    await lab.until_running("frames", 4)
    await dask.until_connected(3)
    assert lab.checker.started == {(lab.ns, "frames")}
    assert not await lab.events("LargerThanSeat")


async def test_scaling_down_evicts_nothing_and_frees_the_room(dask, lab):
    await lab.nodes(2, 2)
    text = EXAMPLE.read_text().replace("  annotations:\n", "  annotations:\n    muster.sh/timeout: 10s\n")
    await lab.kubectl("apply", "-f", "-", stdin=text)
    await dask.until_connected(3)
    before = uids(lab.running("frames"))

    await dask.scale(1)
    await lab.until(lambda: len(lab.pods("frames")) == 2, PATIENCE)
    kept = uids(lab.pods("frames"))
    assert kept < before
    await lab.create(*pods("other", 2))
    await lab.until_running("other", 2, timeout=8)  # Sooner than a lost member's room would come back.
    await lab.stays(lambda: uids(lab.running("frames")) == kept, 12)  # A broken gang is evicted at its timeout.
    assert not await lab.events("Evicted") and not await lab.events("GangTimedOut")
    assert (await lab.record("frames"))["phase"] == "Running"
