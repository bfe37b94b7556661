"""Tries the hand-over on the cluster's own scheduler. Kubernetes does not promise what it relies on.

Three pods that request nothing repel each other, so that one node is a seat for exactly one of them.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable

import msgspec

from muster import names
from muster.doctor.finding import Finding, Level
from muster.kube import edits
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, Json, path
from muster.reconciler.placeholders import idle_pod
from muster.settings import Settings

_LABEL = "muster.sh/probe"
_HOST = "kubernetes.io/hostname"
_PATIENCE = 15.0
_OUTSIDER_TRIES_WITHIN = 3.0  # kube-scheduler's first back-offs are one and two seconds.


class _Probe:
    def __init__(self, api: Api, image: str) -> None:
        self.id, self._api, self._image = secrets.token_hex(4), api, image

    def url(self, role: str) -> str:
        return path("pods", names.PLACEHOLDER_NAMESPACE, f"probe-{self.id}-{role}")

    async def create(self, role: str, node: str = "", **spec: object) -> Json:
        pod, required = (
            idle_pod(f"probe-{self.id}-{role}", self._image),
            "requiredDuringSchedulingIgnoredDuringExecution",
        )
        apart = {"topologyKey": _HOST, "labelSelector": {"matchLabels": {_LABEL: self.id}}}
        pin = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
        affinity = {"podAntiAffinity": {required: [apart]}, "nodeAffinity": {required: pin} if node else None}
        pod["metadata"]["labels"] = {_LABEL: self.id}
        pod["spec"] |= {"affinity": affinity, "activeDeadlineSeconds": 120, **spec}
        return await self._api.create(path("pods", names.PLACEHOLDER_NAMESPACE), pod)

    async def wait(self, role: str, is_done: Callable[[k8s.Pod], object], seconds: float = _PATIENCE) -> k8s.Pod:
        give_up_at = time.monotonic() + seconds
        while not is_done(pod := msgspec.convert(await self._api.get(self.url(role)), k8s.Pod)):
            if time.monotonic() > give_up_at:
                break
            await asyncio.sleep(0.1)
        return pod


def _is_judged(pod: k8s.Pod) -> str:
    return pod.spec.node_name or pod.unschedulable


async def hand_over(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    probe = _Probe(api, settings.placeholder_image)
    try:
        yield await _run(api, probe)
    except ApiError as error:
        if "cannot create resource" in error.message:
            raise
        fix = f"exempt namespace {names.PLACEHOLDER_NAMESPACE} from the policy that refuses it"
        yield Finding(Level.FAULT, f"a placeholder was refused: {error.message}", fix)
    finally:
        for role in ("seat", "outsider", "member"):
            await api.unless({403, 404}, "DELETE", probe.url(role), {"gracePeriodSeconds": 0})


async def _run(api: Api, probe: _Probe) -> Finding:
    await probe.create("seat")
    seat = await probe.wait("seat", _is_judged)
    if not (node := seat.spec.node_name):
        if seat.unschedulable:
            return Finding(
                Level.WARNING, f"the hand-over was not probed: {seat.unschedulable}", "add a node, or free one"
            )
        return Finding(Level.FAULT, "kube-scheduler does not schedule placeholders", "check that it runs")
    await probe.create("outsider", node)
    await probe.wait("outsider", _is_judged)
    meta = (await probe.create("member", node, schedulingGates=[{"name": _LABEL}]))["metadata"]
    await edits.nominate(api, meta["namespace"], meta["name"], meta["uid"], node)
    await api.delete(probe.url("seat"), gracePeriodSeconds=0)
    outsider = await probe.wait("outsider", lambda pod: pod.spec.node_name, _OUTSIDER_TRIES_WITHIN)
    await api.patch(probe.url("member"), {"spec": {"schedulingGates": None}})
    if not outsider.spec.node_name and (await probe.wait("member", lambda pod: pod.spec.node_name)).spec.node_name:
        return Finding(Level.OK, "kube-scheduler kept a seat for its nominated pod through a hand-over")
    problem = "kube-scheduler does not keep a seat for a gated pod that is nominated to it"
    return Finding(
        Level.FAULT, problem, "run the stock kube-scheduler, of a supported version, with its default plugins"
    )
