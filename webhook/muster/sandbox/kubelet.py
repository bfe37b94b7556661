"""Simulated nodes. Nothing runs on them: a pod whose command is `sleep N` succeeds after N seconds."""

import asyncio
import ipaddress
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime

from muster.core.values.constraints import UNREACHABLE
from muster.core.values.resources import FrozenMap, Resources, Tally, add, tally
from muster.kube import dra
from muster.kube import objects as k8s
from muster.kube.client import STRATEGIC, Api, Json, path
from muster.kube.shapes import amounts, request_of
from muster.kube.watch import Watch

STOP_SECONDS = "sandbox.muster.sh/stop-seconds"  # How long a pod takes to stop, whatever its grace period.
NEVER_STARTS = "sandbox.muster.sh/never-starts"  # The reason that its containers wait for, such as ImagePullBackOff.
_WRITES_AT_ONCE = 16
_POD_ADDRESSES = ipaddress.IPv4Network("127.128.0.0/9")  # On loopback, so that a client that calls one stays here.
_ADDRESSES = [{"type": "InternalIP", "address": "127.0.0.1"}]
_READY = [{"type": "Ready", "status": "True"}]
_ROOM = {"memory": "64Gi", "pods": "110"}


class Container(k8s.Container, frozen=True):
    command: tuple[str, ...] = ()


class PodSpec(k8s.PodSpec, frozen=True):
    containers: tuple[Container, ...] = ()


class Pod(k8s.Pod, frozen=True):
    spec: PodSpec = PodSpec()


class _NodeStatus(k8s.NodeStatus, frozen=True):
    capacity: k8s.Quantities = {}
    node_info: dict[str, object] = {}
    addresses: tuple[dict[str, str], ...] = ()


class _Node(k8s.Node, frozen=True):
    status: _NodeStatus = _NodeStatus()


Runtime = Callable[[Pod], Awaitable[int]]  # Runs a pod, and returns its exit code.
Shutdown = Callable[[Pod, float], Awaitable[None]]  # Given a pod and its grace period, returns once it has stopped.


async def sleeper(pod: Pod) -> int:
    match pod.spec.containers[0].command:
        case ("sleep", seconds) if seconds.replace(".", "", 1).isdecimal():
            await asyncio.sleep(float(seconds))
        case _:
            await asyncio.Event().wait()
    return 0


class Kubelets:
    def __init__(self, api: Api, spawn: Callable[[Awaitable[object]], asyncio.Task[object]]) -> None:
        self.pods: dict[str, Pod] = {}  # Every pod in the cluster, by UID.
        # Each listener gets every state of a pod, and whether it is gone.
        self.listeners: list[Callable[[Pod, bool], None]] = []
        self.turned_away: list[str] = []  # The pods that overfilled a node, each with the reason.
        self.stop_seconds = 0.0
        self.runtime: Runtime = sleeper
        self.shutdown: Shutdown = self._wind_down  # For a pod that is deleted or has reached its deadline.
        self.nodes: dict[str, Resources] = {}
        self.watch = Watch(api, path("pods"), Pod, self._seen, self._deleted, on_listed=self._listed)
        self.node_watch = Watch(api, path("nodes"), _Node, self._node_seen, self._node_deleted)
        self._api, self._spawn = api, spawn
        self._made: set[str] = set()  # The names of the nodes that `add_node` made.
        self._adopted: dict[str, str] = {}  # The names of the nodes that a user made, by UID.
        self._used: dict[str, Tally] = defaultdict(tally)
        self._admitted: dict[str, tuple[str, Resources]] = {}
        self._runs: dict[str, asyncio.Task[object]] = {}
        self._stopping: set[str] = set()
        self._deadlines: dict[str, tuple[float, asyncio.Timeout]] = {}  # Each running pod's start and timer.
        self._slots = asyncio.Semaphore(_WRITES_AT_ONCE)

    async def add_node(
        self, name: str, resources: Mapping[str, object], labels: Mapping[str, str] | None = None, **spec: object
    ) -> None:
        self._made.add(name)
        room = _ROOM | {resource: str(amount) for resource, amount in resources.items()}
        self.nodes[name] = amounts(dict(room))
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
            "spec": spec,
            "status": {"capacity": room, "allocatable": room, "conditions": _READY, "addresses": _ADDRESSES},
        }
        await self._api.ensure(path("nodes"), node)

    async def add_devices(self, node: str, driver: str, devices: Sequence[Json]) -> None:
        """Publishes devices as a DRA driver on that node would. A device without a name is given one."""
        listed = [{"name": f"device-{number}", **each} for number, each in enumerate(devices)]
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": listed}
        await self._api.ensure(path(dra.SLICES), {"metadata": {"name": f"{node}-{driver}"}, "spec": spec})

    async def remove_node(self, name: str) -> None:
        """Deletes the node. Its pods stay until Kubernetes collects them, as when a machine vanishes."""
        self._switch_off(name)
        await self._api.delete(path("nodes", name=name))

    async def cut_off(self, name: str) -> None:
        """Makes the node stop answering, and marks it as the node controller would."""
        self._switch_off(name)
        url, unknown = path("nodes", name=name), [{"type": "Ready", "status": "Unknown"}]
        taints = [{"key": UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
        await self._api.patch(f"{url}/status", {"status": {"conditions": unknown}})
        await self._api.patch(url, {"spec": {"taints": taints}})

    def _switch_off(self, name: str) -> None:
        self.nodes.pop(name, None)
        for uid in [uid for uid, (node, _) in self._admitted.items() if node == name]:
            self._release(uid)

    def _node_seen(self, node: _Node) -> None:
        """A node that a user applies gets a simulated kubelet, unless it has a real one."""
        meta, status = node.metadata, node.status
        if meta.name in self._made or status.node_info.get("kubeletVersion"):
            return
        is_new, room = meta.uid not in self._adopted, {**_ROOM, **status.capacity, **status.allocatable}
        if is_new or meta.name in self.nodes:
            self._adopted[meta.uid], self.nodes[meta.name] = meta.name, amounts(room)
        if is_new:
            filled: Json = {"allocatable": room, "addresses": status.addresses or _ADDRESSES}
            if not status.conditions:
                filled["conditions"] = _READY
            body = {"metadata": {"labels": {"kubernetes.io/hostname": meta.name, **meta.labels}}, "status": filled}
            url = path("nodes", name=meta.name, subresource="status")
            self._spawn(self._api.unless({404}, "PATCH", url, body, content_type=STRATEGIC))
            self._listed(set())

    def _node_deleted(self, uid: str, _: object) -> None:
        if name := self._adopted.pop(uid, ""):
            self._switch_off(name)

    async def end(self, pod: Pod, exit_code: int = 0, reason: str = "") -> None:
        ending = {"exitCode": exit_code, "finishedAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
        state = {"terminated": ending | {"reason": "Error" if exit_code else "Completed"}}
        await self._report(pod, "Failed" if exit_code else "Succeeded", state, reason)

    def _seen(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        self.pods[uid] = pod
        if pod.has_ended:
            self._release(uid)
        if not self.watch.is_listing:  # Until a list is complete, pods that are gone would still take room.
            self._sync(pod)
        for listener in self.listeners:
            listener(pod, False)

    def _listed(self, _: set[str]) -> None:
        for pod in self.pods.values():
            self._sync(pod)

    def _sync(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if pod.spec.node_name in self.nodes:
            if pod.metadata.deletion_timestamp and uid not in self._stopping:
                self._stopping.add(uid)
                self._spawn(self._stop(pod))
            elif not pod.has_ended and uid not in self._runs and uid not in self._stopping:
                self._runs[uid] = self._spawn(self._admit(pod))
            elif uid in self._deadlines:
                self._set_deadline(pod)

    def _set_deadline(self, pod: Pod) -> None:
        started, timeout = self._deadlines[pod.metadata.uid]
        if pod.spec.active_deadline_seconds and not timeout.expired():
            timeout.reschedule(started + pod.spec.active_deadline_seconds)

    def _deleted(self, uid: str, last: Pod | None) -> None:
        self._release(uid)
        self._stopping.discard(uid)
        known = self.pods.pop(uid, None)
        if pod := last or known:
            for listener in self.listeners:
                listener(pod, True)

    def _release(self, uid: str) -> None:
        if uid in self._admitted:
            node, request = self._admitted.pop(uid)
            add(self._used[node], request, -1)
        if run := self._runs.pop(uid, None):
            run.cancel()

    def _admit(self, pod: Pod) -> Awaitable[None]:
        """Returns the pod's run. As a real kubelet does, it fails a pod that overfills its node."""
        node, request = pod.spec.node_name, request_of(pod.spec)
        if pod.status.extended_resource_claim_status:
            request = FrozenMap({name: n for name, n in request.items() if name in self.nodes[node] or "/" not in name})
        for name, amount in request.items():
            if self._used[node][name] + amount > self.nodes[node].get(name, 0):
                self.turned_away.append(f"{pod.metadata.name}: OutOf{name}")
                return self.end(pod, 1, f"OutOf{name}")
        self._admitted[pod.metadata.uid] = node, request
        add(self._used[node], request)
        return self._run(pod)

    async def _run(self, pod: Pod) -> None:
        if reason := pod.metadata.annotations.get(NEVER_STARTS):
            await self._report(pod, "Pending", {"waiting": {"reason": reason}})
            return
        await self._report(pod, "Running", {"running": {}})
        try:
            exit_code = await self._run_until_deadline(pod)
        except TimeoutError:
            await self.shutdown(pod, pod.spec.termination_grace_period_seconds)
            await self.end(pod, 137, "DeadlineExceeded")
        else:
            await self.end(pod, exit_code)

    async def _run_until_deadline(self, pod: Pod) -> int:
        """Returns the exit code. activeDeadlineSeconds counts from the pod's start, even if it is set later."""
        uid = pod.metadata.uid
        async with asyncio.timeout(None) as timeout:
            self._deadlines[uid] = asyncio.get_running_loop().time(), timeout
            try:
                self._set_deadline(self.pods.get(uid, pod))
                return await self.runtime(pod)
            finally:
                del self._deadlines[uid]

    async def _wind_down(self, pod: Pod, grace: float) -> None:
        await asyncio.sleep(float(pod.metadata.annotations.get(STOP_SECONDS, min(self.stop_seconds, grace))))

    async def _stop(self, pod: Pod) -> None:
        meta = pod.metadata
        grace = meta.deletion_timestamp.timestamp() - time.time() if meta.deletion_timestamp else 0
        if not pod.has_ended:
            await self.shutdown(pod, grace)
            await self.end(pod, 143)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
        async with self._slots:
            await self._api.unless({404, 409}, "DELETE", path("pods", meta.namespace, meta.name), options)

    async def _report(self, pod: Pod, phase: str, state: Json, reason: str = "") -> None:
        meta, ready = pod.metadata, phase == "Running"
        state = {"running": None, "waiting": None, **state}
        # The API server takes `resources` as the sign of a node that can resize pods.
        containers = [{"name": c.name, "ready": ready, "state": state, "resources": {}} for c in pod.spec.containers]
        status = {
            "phase": phase,
            "reason": reason,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": containers,
            "hostIP": _ADDRESSES[0]["address"],
            "podIP": str(_POD_ADDRESSES[1 + uuid.UUID(meta.uid).int % (_POD_ADDRESSES.num_addresses - 2)]),
            **({"startTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"} if ready else {}),
        }
        url, body = path("pods", meta.namespace, meta.name, "status"), {"metadata": {"uid": meta.uid}, "status": status}
        async with self._slots:
            if meta.uid in self.pods and not self.pods[meta.uid].has_ended:
                await self._api.unless({404, 409, 422}, "PATCH", url, body, content_type=STRATEGIC)
