"""Tries, on the cluster's own Job controller, how muster preempts a Job's pod. Kubernetes does not promise it."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator

import msgspec

from muster import names
from muster.doctor.finding import Finding, Level
from muster.kube import edits
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, path
from muster.reconciler.placeholders import idle_pod
from muster.settings import Settings

_PATIENCE = 15.0


async def uncounted_eviction(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    name, namespace = f"probe-{secrets.token_hex(4)}", names.PLACEHOLDER_NAMESPACE
    pod = idle_pod(name, settings.placeholder_image)["spec"] | {"schedulingGates": [{"name": "muster.sh/probe"}]}
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": 120, "ttlSecondsAfterFinished": 0, "template": {"spec": pod}}
    try:
        await api.create(path("jobs", namespace), {"metadata": {"name": name}, "spec": spec})
        yield await _run(api, name)
    except ApiError as error:
        if "cannot create resource" in error.message:
            raise
        yield Finding(Level.WARNING, f"not probed: {error.message}", f"exempt namespace {namespace} from that policy")
    finally:
        await api.unless({403, 404}, "DELETE", path("jobs", namespace, name), {"propagationPolicy": "Background"})


async def _run(api: Api, job: str) -> Finding:
    if not (first := await _a_pod_of(api, job)):
        fix = f"check that the Job controller runs, and may create pods in {names.PLACEHOLDER_NAMESPACE}"
        return Finding(Level.WARNING, "not probed: a Job got no pod", fix)
    await edits.untrack(api, first.namespace, first.name, first.uid)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first.name}}
    await api.create(path("pods", first.namespace, first.name, "eviction"), eviction)
    if await _a_pod_of(api, job, but=first.uid):
        return Finding(Level.OK, "a Job without retries replaced a pod that was evicted as muster evicts it")
    fix = "run a supported version of Kubernetes, or give Jobs a podFailurePolicy that ignores DisruptionTarget"
    return Finding(Level.FAULT, "preemption uses up a Job's retries here", fix)


async def _a_pod_of(api: Api, job: str, but: str = "") -> k8s.Metadata | None:
    give_up_at = time.monotonic() + _PATIENCE
    while time.monotonic() < give_up_at:
        found = await api.get(path("pods", names.PLACEHOLDER_NAMESPACE), labelSelector=f"job-name={job}")
        for each in msgspec.convert(found["items"], list[k8s.Object]):
            if each.metadata.uid != but:
                return each.metadata
        await asyncio.sleep(0.1)
    return None
