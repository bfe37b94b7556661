"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager, on loopback."""

import asyncio
import json
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from muster.admission import issuing
from muster.kube.client import TRANSPORT_ERRORS, ApiError, connect
from muster.sandbox.binaries import SandboxError, feature_gates, minor_version
from muster.sandbox.processes import Process, free_port, until

API_SERVICE = "10.96.0.1"  # Where pods on a real node look for the API server.
_USERS = {"admin": "system:masters", "system:kube-scheduler": "", "system:kube-controller-manager": ""}
_CONTROLLERS = (
    *("job", "cronjob", "deployment", "replicaset", "statefulset", "daemonset", "disruption", "resourcequota"),
    *("garbage-collector", "pod-garbage-collector", "namespace", "serviceaccount", "persistentvolume-binder"),
    *("clusterrole-aggregation", "root-ca-certificate-publisher", "endpoints", "endpointslice", "ephemeral-volume"),
    "resourceclaim",
)
_GATES = {  # Each is set in the versions that have it.
    "WatchList": False,  # conda-forge's etcd cannot serve streaming lists.
    "DRAExtendedResource": True,
}
_SHARING = ("DRAConsumableCapacity", "DRADeviceTaints", "DRAPartitionableDevices")
_DRA = {  # By minor version: the gates and the API that bring its DRA closest to that of 1.36.
    32: (("DynamicResourceAllocation",), "v1beta1"),
    33: (("DynamicResourceAllocation",), "v1beta1"),
    34: (_SHARING, "v1alpha3"),
    35: (_SHARING, "v1alpha3"),
}
# The default of 50 requests a second would hide every other cost.
_CLIENT_FLAGS = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=2000", "--kube-api-burst=2000")


class ControlPlane:
    def __init__(self, programs: Path, folder: Path, stack: AsyncExitStack, address: str) -> None:
        self.programs, self.folder = programs, folder
        self.processes: dict[str, Process] = {}
        self._stack, self._address, self._port = stack, address, free_port()
        self.url = f"https://{address}:{self._port}"
        self._tokens = {user: secrets.token_hex(16) for user in _USERS}
        self.kubeconfig = self.write_kubeconfig("admin", self._tokens["admin"])

    def run(self, name: str, command: Sequence[object], **env: str) -> Process:
        process = self.processes[name] = Process(command, self.folder / f"{name}.log", env)
        self._stack.callback(process.kill)
        return process

    def write_kubeconfig(self, name: str, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.folder / issuing.BUNDLE)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
        }
        file = self.folder / f"{name.removeprefix('system:')}.kubeconfig"
        file.write_text(json.dumps(config))
        return file

    async def start(self, api_flags: Sequence[str], more_gates: Sequence[str]) -> None:
        known = feature_gates(self.programs / "kube-apiserver")
        gates = [f"--feature-gates={name}={str(is_on).lower()}" for name, is_on in _GATES.items() if name in known]
        if dra := _DRA.get(minor_version(self.programs)):
            gates += (f"--feature-gates={name}=true" for name in dra[0])
            api_flags = [f"--runtime-config=resource.k8s.io/{dra[1]}=true", *api_flags]
        common_flags = [*gates, *(f"--feature-gates={name}=true" for name in more_gates if name in known)]
        self._write_credentials()
        self._start_api_server(self._start_etcd(), [*api_flags, *common_flags])
        self.api = await self._stack.enter_async_context(connect(str(self.kubeconfig)))
        await self.api_server_is_ready()
        controllers = ",".join(f"{name}-controller" for name in _CONTROLLERS)
        own_flags = {
            "kube-scheduler": [],
            "kube-controller-manager": [
                f"--controllers={controllers}",
                "--use-service-account-credentials",  # So that pods arrive from the same users as in a real cluster.
                "--terminated-pod-gc-threshold=0",  # Finished pods stay, however many there are.
                f"--root-ca-file={issuing.BUNDLE}",
            ],
        }
        for name, flags in own_flags.items():
            kubeconfig = self.write_kubeconfig(name, self._tokens[f"system:{name}"])
            self.run(name, [self.programs / name, f"--kubeconfig={kubeconfig}", *_CLIENT_FLAGS, *flags, *common_flags])

    async def api_server_is_ready(self) -> None:
        async def is_ready() -> bool:
            self.check_alive("etcd", "kube-apiserver")
            try:
                return bool(await self.api.once("GET", "/readyz", timeout=2))
            except (ApiError, *TRANSPORT_ERRORS):
                return False

        await until(is_ready, 120, 0.1)

    def check_alive(self, *names: str) -> None:
        for name in names:
            if self.processes[name].exit_code is not None:
                raise SandboxError(f"{name} has stopped. Its log ends:\n{self.processes[name].output()[-2000:]}")

    async def kubectl(self, *arguments: object, stdin: str = "") -> str:
        """Runs kubectl as the administrator, and returns its output, warnings included."""
        child = await asyncio.create_subprocess_exec(
            self.programs / "kubectl",
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.folder / 'kubectl'}",
            *map(str, arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await child.communicate(stdin.encode()))[0].decode()
        if child.returncode:
            raise SandboxError(output)
        return output

    def _write_credentials(self) -> None:
        files = issuing.renew({}, [self._address, API_SERVICE], datetime.now(UTC), timedelta(days=365))
        for name, content in files.items():
            (self.folder / name).write_bytes(content)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        (self.folder / "accounts.key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*form))
        rows = (f"{self._tokens[user]},{user},{user},{group}".rstrip(",") for user, group in _USERS.items())
        (self.folder / "tokens.csv").write_text("\n".join(rows))

    def _start_etcd(self) -> str:
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        flags = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
            "quota-backend-bytes": 8 * 2**30,
        }
        self.run("etcd", [self.programs / "etcd", *(f"--{key}={value}" for key, value in flags.items())])
        return client

    def _start_api_server(self, etcd: str, more: Sequence[str]) -> None:
        flags = {
            "etcd-servers": etcd,
            "bind-address": self._address,
            "advertise-address": self._address,
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": issuing.LEAF,
            "tls-private-key-file": issuing.KEY,
            "token-auth-file": "tokens.csv",
            "authorization-mode": "Node,RBAC",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": "sandbox",
            "service-cluster-ip-range": "10.96.0.0/16",
            # No node has such an address, so `kubectl logs` does not dial whatever has the kubelet's port on this host.
            "kubelet-preferred-address-types": "ExternalDNS",
            "enable-admission-plugins": "ExtendedResourceToleration",
            # These plugins add a taint and finalizers, which no controller here would remove.
            "disable-admission-plugins": "TaintNodesByCondition,StorageObjectInUseProtection",
        }
        written = (f"--{key}={value}" for key, value in flags.items())
        self.run("kube-apiserver", [self.programs / "kube-apiserver", *written, *more])
