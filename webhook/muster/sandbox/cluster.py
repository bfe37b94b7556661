"""The sandbox: a real control plane, simulated nodes, and muster installed as a user would install it."""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from muster import names
from muster.kube.client import TRANSPORT_ERRORS, ApiError, Json, path
from muster.sandbox import binaries
from muster.sandbox.control_plane import ControlPlane
from muster.sandbox.kubelet import Kubelets, Pod
from muster.sandbox.processes import Process, free_port, until
from muster.settings import Settings
from muster.setup.install import as_yaml, manifests


@dataclass
class Replica:
    process: Process
    webhook_port: int
    status_port: int
    token: str = ""  # For /metrics.

    async def get(self, route: str) -> str:
        """Returns the body from that route of the status port, or "" if the request does not succeed."""
        url, timeout = f"http://127.0.0.1:{self.status_port}{route}", aiohttp.ClientTimeout(total=5)
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            async with aiohttp.request("GET", url, headers=headers, timeout=timeout) as response:
                return await response.text() if response.ok else ""
        except TRANSPORT_ERRORS:
            return ""

    async def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(await self.get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    async def ready(self) -> None:
        await until(lambda: self.get("/readyz") if self.process.exit_code is None else True, 120, 0.1)
        if self.process.exit_code is not None:
            raise binaries.SandboxError(f"muster has stopped. Its log ends:\n{self.process.output()[-2000:]}")


class Sandbox:
    webhook: Replica
    reconciler: Replica

    def __init__(self, plane: ControlPlane) -> None:
        self.plane, self.api, self.kubectl = plane, plane.api, plane.kubectl
        self.kubelets = Kubelets(plane.api, self.spawn)
        self.settings = Settings()
        self.webhook_port = free_port()
        self.tasks: set[asyncio.Task[object]] = set()

    def spawn(self, work: Awaitable[object]) -> asyncio.Task[object]:
        task: asyncio.Task[object] = asyncio.ensure_future(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def pods(self, namespace: str, prefix: str = "") -> list[Pod]:
        pods = self.kubelets.pods.values()
        return [pod for pod in pods if pod.metadata.namespace == namespace and pod.metadata.name.startswith(prefix)]

    async def install(self, settings: Settings | None = None) -> None:
        self.settings = settings or self.settings
        objects = manifests(self.settings, url=f"https://127.0.0.1:{self.webhook_port}")
        await self.kubectl("apply", "-f", "-", stdin=as_yaml(objects))

    async def start_muster(self, settings: Settings | None = None) -> None:
        await self.install(settings)
        await self.start_roles()

    async def start_roles(self) -> None:
        self.webhook = await self.serve("webhook", port=self.webhook_port)
        self.reconciler = await self.serve("reconciler")
        await self.webhook.ready()
        await self.reconciler.ready()
        await until(lambda: self.reconciler.metric("muster_leader"), every=0.1)

    async def serve(self, role: str, *flags: str, port: int = 0) -> Replica:
        """Starts one role under its own ServiceAccount, and does not wait for it."""
        port, status = port or free_port(), free_port()
        kubeconfig = await self.kubeconfig_of(names.SYSTEM_NAMESPACE, f"muster-{role}")
        command = [sys.executable, "-m", "muster", "serve", f"--role={role}", f"--webhook-address=127.0.0.1:{port}"]
        command += [f"--status-address=127.0.0.1:{status}", *self.settings.flags(), *flags]
        token = await self.token_of(names.SYSTEM_NAMESPACE, "muster-metrics")
        process = self.plane.run(f"muster-{role}-{status}", command, KUBECONFIG=str(kubeconfig))
        return Replica(process, port, status, token)

    async def token_of(self, namespace: str, account: str) -> str:
        url, request = path("serviceaccounts", namespace, account, "token"), {"spec": {"expirationSeconds": 90 * 86400}}
        return str((await self.api.create(url, request))["status"]["token"])

    async def kubeconfig_of(self, namespace: str, account: str) -> Path:
        return self.plane.write_kubeconfig(f"{namespace}.{account}", await self.token_of(namespace, account))

    async def add_namespace(self, name: str, *, opted_in: bool = True, **metadata: Json) -> None:
        labels = {**({names.ENABLED: "true"} if opted_in else {}), **metadata.get("labels", {})}
        await self.api.ensure(path("namespaces"), {"metadata": {**metadata, "name": name, "labels": labels}})
        await self.api.ensure(path("serviceaccounts", name), {"metadata": {"name": "default"}})

    async def set_queues(self, text: str | None) -> None:
        """Returns once the reconciler has the tree in force."""
        source = path("configmaps", *self.settings.queues_from)
        if text is None:
            await self.api.delete(source)
        else:
            await self.api.apply(source, {"apiVersion": "v1", "kind": "ConfigMap", "data": {names.QUEUES_KEY: text}})
        await self.queues_are_in_force(text)

    async def queues_are_in_force(self, text: str | None) -> None:
        await until(lambda: self._is_in_force(text), every=0.05)

    async def _is_in_force(self, text: str | None) -> bool:
        found = await self.api.find(path("configmaps", names.SYSTEM_NAMESPACE, names.LAST_GOOD_CONFIGMAP))
        return bool((found and found["data"][names.QUEUES_KEY]) == text)

    async def _stop_tasks(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)


@asynccontextmanager
async def sandbox(
    version: str = binaries.DEFAULT_VERSION,
    api_flags: Sequence[str] = (),
    address: str = "127.0.0.1",
    gates: Sequence[str] = (),
) -> AsyncIterator[Sandbox]:
    """Starts a cluster that has no nodes and no muster yet, and removes it afterwards.

    `version` can be the absolute path of a directory of programs. Each of `gates` is turned on if that version has it.
    """
    programs = await binaries.kubernetes(version)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muster-sandbox-")))
        plane = ControlPlane(programs, folder, stack, address)
        await plane.start(api_flags, gates)
        box = Sandbox(plane)
        stack.push_async_callback(box._stop_tasks)
        box.spawn(box.kubelets.watch.run())
        box.spawn(box.kubelets.node_watch.run())
        try:
            yield box
        except ApiError as error:
            raise binaries.SandboxError(error.message) from error
