"""Removes muster with the caller's own rights, so that it works while muster is down."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from muster import names
from muster.admission.serving import SECRET
from muster.catalog.job_objects import JobObjects
from muster.core.values.model import Job
from muster.dialects.workloads.kinds import OPERATORS_KINDS
from muster.kube import edits
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, Json, path, url_of
from muster.kube.lease import LEASE
from muster.kube.watch import list_all
from muster.reconciler.write import suspending
from muster.settings import Settings
from muster.setup import kept
from muster.setup.install import manifests

# Without these, no new pod is gated, anyone may lift a gate, and a reconciler that still runs has no rights.
_DELETED_FIRST = (
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
    "ValidatingAdmissionPolicyBinding",
    "ClusterRoleBinding",
    "RoleBinding",
)
_SETTLES_IN = 2.0  # API servers go by cached webhooks, policies and rights.
_ROUNDS = 15
_DELETION_TIMEOUT = 60.0


class Removal(NamedTuple):
    release_only: bool = False  # Helm deletes the objects that it made.
    deletes_queue_file: bool = False
    deletes_usage_history: bool = False


async def uninstall(api: Api, settings: Settings, removal: Removal, say: Callable[[str], None]) -> None:
    # Helm removes the dashboard by itself, and gives its removal Job no right to.
    objects, queue_file = manifests(settings, hosted_dashboard=not removal.release_only), settings.queues_from
    await _stop_and_release(api, objects, say)
    if removal.deletes_queue_file:
        await api.delete(kept.LAST_GOOD_QUEUES)
        if await api.unless({404}, "DELETE", path("configmaps", queue_file.namespace, queue_file.name), {}):
            say(f"Deleted the queue file, ConfigMap {queue_file}.")
    if removal.deletes_usage_history:
        for url in kept.USAGE_HISTORY:
            await api.delete(url)
        await _wait_until_gone(api, [each for each in objects if url_of(each) in kept.USAGE_HISTORY], say)
        say("Deleted the usage history.")
    if removal.release_only:
        return
    staying = await kept.find_kept(api, queue_file)
    made_at_run_time = (SECRET, kept.LAST_GOOD_QUEUES, LEASE)
    for url in (*map(url_of, reversed(objects)), *made_at_run_time):
        if url not in staying:
            await api.delete(url)
    await _wait_until_gone(api, [each for each in objects if url_of(each) not in staying], say)
    for description in staying.values():
        say(f"Kept {description}.")
    say("muster is uninstalled.")


async def _stop_and_release(api: Api, objects: list[Json], say: Callable[[str], None]) -> None:
    for kind in _DELETED_FIRST:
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


async def _wait_until_gone(api: Api, deleted: list[Json], say: Callable[[str], None]) -> None:
    """Waits for the objects that Kubernetes must empty first, because they would break the next install."""
    left = [each for each in deleted if each["kind"] in ("Namespace", "CustomResourceDefinition")]
    deadline = time.monotonic() + _DELETION_TIMEOUT
    while (left := [each for each in left if await api.find(url_of(each))]) and time.monotonic() < deadline:
        await asyncio.sleep(0.2)
    for each in left:
        say(f"{each['kind']} {each['metadata']['name']} is still terminating. Let it go before you install again.")


async def _release(api: Api) -> set[str]:
    """Deletes the placeholders, lifts muster's gates and resumes its Jobs. Returns the UIDs that it released."""
    await api.delete(path("pods", names.PLACEHOLDER_NAMESPACE), gracePeriodSeconds=0)
    pods, jobs = await list_all(api, path("pods"), k8s.Pod), await list_all(api, path("jobs"), k8s.Job)
    gated = [pod.metadata for pod in pods if pod.is_gated_by(names.GATE)]
    suspended = [job.metadata for job in jobs if names.HELD in job.metadata.annotations]
    for meta in gated:
        try:
            await edits.lift_gate(api, meta.namespace, meta.name, meta.uid, edits.NOT_WAITING)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
    for meta in (pod.metadata for pod in pods if names.UNTRACKED in pod.metadata.annotations):
        await edits.track(api, meta.namespace, meta.name, meta.uid)
    for meta in suspended:
        await edits.resume_job(api, meta.namespace, meta.name, meta.uid)
    return {meta.uid for meta in gated + suspended} | await _resume_operators_objects(api)


async def _resume_operators_objects(api: Api) -> set[str]:
    objects = JobObjects(api, (kind for kind in OPERATORS_KINDS if kind.policy_at is not None))
    for watch in objects.watches:
        await watch.list()
    suspended = {uid: each for uid, each in objects.by_uid.items() if each.is_suspended_by_muster and not each.parent}
    for uid, each in suspended.items():
        meta = each.metadata
        await suspending.resume(
            api, Job(uid, meta.namespace, meta.name, kind=each.kind.name, api_version=each.api_version)
        )
    return set(suspended)
