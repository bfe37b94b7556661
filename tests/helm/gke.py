"""A sandbox with GKE's rule for critical pods, in which the chart's pods really run and its Service leads to them."""

import asyncio
import json
import signal
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from muster.kube.client import path
from muster.sandbox.cluster import Replica, sandbox
from muster.sandbox.kubelet import sleeper
from muster.sandbox.processes import free_port
from tests.cluster.balancer import _copy
from tests.cluster.conftest import VERSION
from tests.cluster.lab import Lab
from tests.released.release import FIRST

SYSTEM = "muster-system"
RELEASED_IMAGE = "muster:released"  # Runs the release's code. Any other image runs today's.
PRIVATE_PORTS = {443, 10250}
_CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-node-critical", "system-cluster-critical"],
}
_QUOTA_RULE = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [{"resource": "pods", "matchScopes": [_CRITICAL]}],
}


class HelmError(Exception):
    pass


class Cluster:
    def __init__(self, lab, program):
        self.lab, self.box, self._program = lab, lab.box, program
        self.open_ports = None  # Those on which the control plane reaches pods. None is all.
        self.ran = {}  # The spec of each pod that ran in muster-system, by name.
        self._listeners = {}  # By pod name: the port that its flags ask for, and the one on loopback that it has.
        self._replicas = {}  # By pod name.

    async def helm(self, *arguments, values=None):
        plane = self.box.plane
        name = f"helm-{len(plane.processes)}"
        if values:
            (plane.folder / f"{name}.json").write_text(json.dumps(values))
            arguments = (*arguments, f"--values={name}.json")
        process = plane.run(name, [self._program, *arguments], KUBECONFIG=str(plane.kubeconfig))
        if await process.ended(180):
            raise HelmError(process.output())

    async def run_pod(self, pod):
        meta = pod.metadata
        if meta.namespace != SYSTEM:
            return await sleeper(pod)
        spec = self.ran[meta.name] = (await self.box.api.get(path("pods", SYSTEM, meta.name)))["spec"]
        (container,) = spec["containers"]
        kubeconfig = await self.box.kubeconfig_of(SYSTEM, spec["serviceAccountName"])
        own = kubeconfig.rename(kubeconfig.with_name(f"{meta.name}.kubeconfig"))
        command, port = [sys.executable, "-m", "muster", *container["args"]], free_port()
        status_port = free_port()
        if "serve" in command:
            asked = (flag.rpartition(":")[2] for flag in command if flag.startswith("--webhook-address="))
            self._listeners[meta.name] = int(next(asked, 8443)), port
            command += [f"--webhook-address=127.0.0.1:{port}", f"--status-address=127.0.0.1:{status_port}"]
        env = FIRST.environment() if container["image"] == RELEASED_IMAGE else {}
        process = self.box.plane.run(meta.name, command, KUBECONFIG=str(own), **env)
        if "serve" in command:
            self._replicas[meta.name] = Replica(process, port, status_port)
        try:
            return await process.ended()
        finally:
            self._listeners.pop(meta.name, None)
            process.send(signal.SIGTERM)

    async def has_settled(self):
        """The sandbox runs no probes, so a rollout is over before new processes listen and old ones have ended."""
        alive = {name: each for name, each in self._replicas.items() if each.process.exit_code is None}
        if alive.keys() != {pod.metadata.name for pod in self.box.pods(SYSTEM)}:
            return False
        return all([await each.get("/readyz") for each in alive.values()])

    async def scrape(self, token):
        """Returns whether each of muster's pods gives its metrics for this token."""
        replicas = [replace(self._replicas[pod.metadata.name], token=token) for pod in self.box.pods(SYSTEM)]
        return [bool(await each.get("/metrics")) for each in replicas]

    async def tunnel(self, reader, writer):
        """The API server sends all that is meant for the cluster's network here, as it does to Konnectivity."""
        with suppress(OSError, asyncio.IncompleteReadError):
            address = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            for port in await self._behind(address):
                with suppress(ConnectionRefusedError):
                    from_pod, to_pod = await asyncio.open_connection("127.0.0.1", port)
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    await asyncio.gather(_copy(reader, to_pod), _copy(from_pod, writer))
                    break
        writer.close()

    async def _behind(self, address):
        found = []
        for service in (each["spec"] for each in (await self.box.api.get(path("services", SYSTEM)))["items"]):
            targets = [
                each["targetPort"] for each in service["ports"] if f"{service['clusterIP']}:{each['port']}" == address
            ]
            for pod in self.box.pods(SYSTEM):
                name = pod.metadata.name
                if name in self._listeners and service["selector"].items() <= pod.metadata.labels.items():
                    (asked, real), ports = self._listeners[name], self.ran[name]["containers"][0]["ports"]
                    is_target = any(each["name"] in targets and each["containerPort"] == asked for each in ports)
                    found += [real] * (is_target and (self.open_ports is None or asked in self.open_ports))
        return found


def _flags(folder):
    egress = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(folder / "tunnel")}}}
    files = {
        "admission-control-config-file": {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": [{"name": "ResourceQuota", "configuration": _QUOTA_RULE}],
        },
        "egress-selector-config-file": {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": egress}],
        },
    }
    for flag, content in files.items():
        (folder / flag).write_text(json.dumps(content))
    return [f"--{flag}={folder / flag}" for flag in files]


@asynccontextmanager
async def gke(helm):
    with tempfile.TemporaryDirectory(prefix="muster-gke-") as folder:
        async with sandbox(VERSION, _flags(Path(folder))) as box:
            cluster = Cluster(Lab(box), helm)
            await cluster.lab.open()
            box.kubelets.runtime = cluster.run_pod
            server = await asyncio.start_unix_server(lambda *ends: box.spawn(cluster.tunnel(*ends)), f"{folder}/tunnel")
            try:
                yield cluster
            finally:
                server.close()
