"""Removes muster with the caller's own rights, so that it works while muster is down."""

import asyncio
import time
from collections.abc import Callable

from muster import names
from muster.kube import edits
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, Json, path
from muster.kube.watch import Mirror
from muster.settings import Settings
from muster.setup.install import manifests, url_of

# In this order: nothing is gated any more, anyone may lift a gate, and a reconciler that still runs has no rights.
_DISARMING = (
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
    "ValidatingAdmissionPolicyBinding",
    "ClusterRoleBinding",
    "RoleBinding",
)
_MADE_AT_RUN_TIME = (
    ("secrets", names.CERTIFICATE_SECRET),
    ("configmaps", names.LAST_GOOD_CONFIGMAP),
    ("configmaps", names.HISTORY_CONFIGMAP),
    ("leases", names.LEASE),
)
_SETTLES_IN = 2.0  # API servers go by cached webhooks, policies and rights.
_ROUNDS = 15
_GOES_IN = 60.0


async def uninstall(api: Api, settings: Settings, say: Callable[[str], None], *, release_only: bool = False) -> None:
    objects = manifests(settings)
    for kind in _DISARMING:
        for each in (each for each in objects if each["kind"] == kind):
            await api.delete(url_of(each))
    say("Removed the webhooks, the policies and muster's rights.")
    released: set[str] = set()
    for rounds_left in reversed(range(_ROUNDS)):
        await asyncio.sleep(_SETTLES_IN)
        try:
            if not (found := await _release(api)):
                break
            released |= found
        except ApiError as error:
            if not rounds_left or "ValidatingAdmissionPolicy" not in error.message:
                raise
    await api.call("DELETE", path("priorityclasses"), params={"labelSelector": f"{names.PLACEHOLDER}=true"})
    say(f"Removed the placeholders, and released {len(released)} waiting pods and Jobs.")
    if release_only:
        return
    keeps_queues = await api.find(path("configmaps", names.SYSTEM_NAMESPACE, names.QUEUES_CONFIGMAP))
    if keeps_queues:
        objects = [each for each in objects if url_of(each) != path("namespaces", name=names.SYSTEM_NAMESPACE)]
    for each in reversed(objects):
        await api.delete(url_of(each))
    for resource, name in _MADE_AT_RUN_TIME:
        await api.delete(path(resource, names.SYSTEM_NAMESPACE, name))
    for each in await _lingering(api, objects):
        say(f"{each['kind']} {each['metadata']['name']} is still terminating. Let it go before you install again.")
    kept = f" Namespace {names.SYSTEM_NAMESPACE} stays, because it holds your queue file." if keeps_queues else ""
    say(f"muster is uninstalled.{kept}")


async def _lingering(api: Api, deleted: list[Json]) -> list[Json]:
    """Waits for what Kubernetes must empty first, which would break the next install. Returns what has not gone."""
    left = [each for each in deleted if each["kind"] in ("Namespace", "CustomResourceDefinition")]
    deadline = time.monotonic() + _GOES_IN
    while (left := [each for each in left if await api.find(url_of(each))]) and time.monotonic() < deadline:
        await asyncio.sleep(0.2)
    return left


async def _release(api: Api) -> set[str]:
    """Returns the UIDs of what it found held."""
    await api.delete(path("pods", names.PLACEHOLDER_NAMESPACE), gracePeriodSeconds=0)
    pods, jobs = Mirror(api, path("pods"), k8s.Pod), Mirror(api, path("jobs"), k8s.Job)
    await pods.list()
    await jobs.list()
    gated = [pod.metadata for pod in pods.everything() if pod.is_gated_by(names.GATE)]
    held = [job.metadata for job in jobs.everything() if names.HELD in job.metadata.annotations]
    for meta in gated:
        try:
            await edits.lift_gate(api, meta.namespace, meta.name, meta.uid, edits.NOT_WAITING)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
    for meta in (pod.metadata for pod in pods.everything() if names.UNTRACKED in pod.metadata.annotations):
        await edits.track(api, meta.namespace, meta.name, meta.uid)
    for meta in held:
        await edits.hold_job(api, meta.namespace, meta.name, meta.uid, False)
    return {meta.uid for meta in gated + held}
