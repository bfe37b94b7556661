"""Gives an order to waiting work. A Job takes it for all its pods, and other work pod by pod."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from muster import names
from muster.dialects.orders import orders_of
from muster.dialects.pods import assigned_gang
from muster.kube import objects as k8s
from muster.kube.client import MERGE, Api, ApiError, path
from muster.views.lookup import CannotDo, Work, find_work, is_gated


async def order(api: Api, subject: str, change: Mapping[str, Any]) -> str:
    """Sets the fields of `change` in the orders of the work that `subject` names. Returns the work's full name."""
    work = await find_work(api, subject)
    name, targets = f"{work.kind} {api.namespace}/{work.name}", await _targets(api, work)
    waits = any(map(is_gated, work.pods)) or (work.job and work.job.spec.suspend)
    if change.get("held_by") == "":
        if not (targets := [(resource, meta) for resource, meta in targets if orders_of(meta).held_by]):
            raise CannotDo(f"{name} is not on hold")
    elif not waits or (work.gang.get("phase") == "Running" and work.gang["minimum"] and "held_by" not in change):
        raise CannotDo(f"{name} {'has started' if work.pods else 'does not wait'}, and this is only for waiting work")
    try:
        if len(targets) > 1:  # A dry run comes first, so that a refusal does not leave a gang half changed.
            await _patch(api, targets, change, dryRun="All")
        await _patch(api, targets, change)
    except ApiError as error:
        if "failed calling webhook" in error.message:
            raise CannotDo("muster's webhook does not answer, and has to judge this; try `muster doctor`") from None
        if refusal := error.message.partition("denied the request: ")[2]:
            raise CannotDo(f"{name}: {refusal}") from None
        raise
    return name


async def _patch(api: Api, targets: list[tuple[str, k8s.Metadata]], change: Mapping[str, Any], **params: str) -> None:
    for resource, meta in targets:
        wanted = replace(orders_of(meta), **change).encode()
        patch = {"uid": meta.uid, "labels": {names.ORDERED: "true"}, "annotations": {names.ORDERS: wanted}}
        url = path(resource, meta.namespace, meta.name)
        await api.call("PATCH", url, {"metadata": patch}, content_type=MERGE, params=params)


async def _targets(api: Api, work: Work) -> list[tuple[str, k8s.Metadata]]:
    """Returns the resource and metadata of each object to edit. A member's name stands for its whole gang."""
    pod, job = work.pod, work.job
    if pod and not job and names.JOB_GANG in pod.metadata.annotations and pod.metadata.controller.kind == "Job":
        job = (await find_work(api, f"job/{pod.metadata.controller.name}")).job
    if job and work.kind != "cronjob" and all(each.metadata.controller.uid == job.metadata.uid for each in work.pods):
        return [("jobs", job.metadata)]
    pods = work.pods
    if pod and work.kind == "pod" and work.gang.get("phase") != "Running" and (gang := assigned_gang(pod.metadata)):
        pods = [each for each in work.namespace_pods if assigned_gang(each.metadata) == gang]
    waiting = [("pods", each.metadata) for each in pods if is_gated(each)]
    return waiting or ([("jobs", job.metadata)] if job else [])
