"""Tries, on the cluster itself, two things that muster relies on and that Kubernetes does not promise."""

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
_NAMESPACE = names.PLACEHOLDER_NAMESPACE
_TIMEOUT = 15.0
_OUTSIDER_TRIES_WITHIN = 3.0  # kube-scheduler's first back-offs are one and two seconds.


async def _polls(seconds: float = _TIMEOUT) -> AsyncIterator[None]:
    """Yields at once and then ten times a second, until the time is up."""
    give_up_at = time.monotonic() + seconds
    yield
    while time.monotonic() < give_up_at:
        await asyncio.sleep(0.1)
        yield


class _Pods:
    """Pods that request nothing and repel each other, so that a node is a seat for exactly one of them."""

    def __init__(self, api: Api, image: str) -> None:
        self._id, self._api, self._image = secrets.token_hex(4), api, image

    def url(self, role: str) -> str:
        return path("pods", _NAMESPACE, f"probe-{self._id}-{role}")

    async def create(self, role: str, node: str = "", **spec: object) -> Json:
        pod = idle_pod(f"probe-{self._id}-{role}", self._image)
        apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {_LABEL: self._id}}}
        pin = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
        affinity = {"podAntiAffinity": {k8s.REQUIRED: [apart]}, "nodeAffinity": {k8s.REQUIRED: pin} if node else None}
        pod["metadata"]["labels"] = {_LABEL: self._id}
        pod["spec"] |= {"affinity": affinity, "activeDeadlineSeconds": 120, **spec}
        return await self._api.create(path("pods", _NAMESPACE), pod)

    async def wait(self, role: str, is_done: Callable[[k8s.Pod], object], seconds: float = _TIMEOUT) -> k8s.Pod:
        """Returns the pod once `is_done` is true of it, or as it is when the time is up."""
        async for _ in _polls(seconds):
            if is_done(pod := msgspec.convert(await self._api.get(self.url(role)), k8s.Pod)):
                break
        return pod


def _scheduler_verdict(pod: k8s.Pod) -> str:
    return pod.spec.node_name or pod.unschedulable


async def hand_over(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    """Checks that kube-scheduler keeps a node's room for a gated pod that is nominated to the node."""
    pods = _Pods(api, settings.placeholder_image)
    try:
        yield await _try_hand_over(api, pods)
    except ApiError as error:
        if "cannot create resource" in error.message:
            raise
        fix = f"exempt namespace {_NAMESPACE} from the policy that refuses it"
        yield Finding(Level.FAULT, f"a placeholder was refused: {error.message}", fix)
    finally:
        for role in ("seat", "outsider", "member"):
            await api.unless({403, 404}, "DELETE", pods.url(role), {"gracePeriodSeconds": 0})


async def _try_hand_over(api: Api, pods: _Pods) -> Finding:
    await pods.create("seat")
    seat = await pods.wait("seat", _scheduler_verdict)
    if seat.unschedulable:
        return Finding(Level.WARNING, f"the hand-over was not probed: {seat.unschedulable}", "add a node, or free one")
    if not (node := seat.spec.node_name):
        return Finding(Level.FAULT, "kube-scheduler does not schedule placeholders", "check that it runs")
    await pods.create("outsider", node)
    await pods.wait("outsider", _scheduler_verdict)
    meta = (await pods.create("member", node, schedulingGates=[{"name": _LABEL}]))["metadata"]
    await edits.nominate(api, meta["namespace"], meta["name"], meta["uid"], node)
    await api.delete(pods.url("seat"), gracePeriodSeconds=0)
    outsider = await pods.wait("outsider", lambda pod: pod.spec.node_name, _OUTSIDER_TRIES_WITHIN)
    await api.patch(pods.url("member"), {"spec": {"schedulingGates": None}})
    if not outsider.spec.node_name and (await pods.wait("member", lambda pod: pod.spec.node_name)).spec.node_name:
        return Finding(Level.OK, "kube-scheduler kept a seat for its nominated pod through a hand-over")
    fix = "run the stock kube-scheduler, of a supported version, with its default plugins"
    return Finding(Level.FAULT, "kube-scheduler does not keep a seat for a gated pod that is nominated to it", fix)


async def uncounted_eviction(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    """Checks that the Job controller does not count a pod that muster evicts against the Job's backoffLimit."""
    name = f"probe-{secrets.token_hex(4)}"
    pod = idle_pod(name, settings.placeholder_image)["spec"] | {"schedulingGates": [{"name": _LABEL}]}
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": 120, "ttlSecondsAfterFinished": 0, "template": {"spec": pod}}
    try:
        await api.create(path("jobs", _NAMESPACE), {"metadata": {"name": name}, "spec": spec})
        yield await _try_eviction(api, name)
    except ApiError as error:
        if "cannot create resource" in error.message:
            raise
        yield Finding(Level.WARNING, f"not probed: {error.message}", f"exempt namespace {_NAMESPACE} from that policy")
    finally:
        await api.unless({403, 404}, "DELETE", path("jobs", _NAMESPACE, name), {"propagationPolicy": "Background"})


async def _try_eviction(api: Api, job: str) -> Finding:
    if not (first := await _wait_for_pod_of(api, job)):
        fix = f"check that the Job controller runs, and may create pods in {_NAMESPACE}"
        return Finding(Level.WARNING, "not probed: a Job got no pod", fix)
    await edits.untrack(api, first.namespace, first.name, first.uid)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first.name}}
    await api.create(path("pods", first.namespace, first.name, "eviction"), eviction)
    if await _wait_for_pod_of(api, job, other_than=first.uid):
        return Finding(Level.OK, "a Job without retries replaced a pod that was evicted as muster evicts it")
    fix = "run a supported version of Kubernetes, or give Jobs a podFailurePolicy that ignores DisruptionTarget"
    return Finding(Level.FAULT, "preemption uses up a Job's retries here", fix)


async def _wait_for_pod_of(api: Api, job: str, other_than: str = "") -> k8s.Metadata | None:
    async for _ in _polls():
        found = await api.get(path("pods", _NAMESPACE), labelSelector=f"job-name={job}")
        for each in msgspec.convert(found["items"], list[k8s.Object]):
            if each.metadata.uid != other_than:
                return each.metadata
    return None
