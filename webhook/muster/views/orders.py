"""Gives an order to waiting work. A Job takes it for all its pods, and other work pod by pod."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from muster import names
from muster.dialects.orders import orders_of
from muster.dialects.pods import assigned_gang
from muster.kube import objects as k8s
from muster.kube.client import MERGE, Api, ApiError, path
from muster.views.lookup import Work, find_work, is_gated


class Refused(Exception):
    pass


async def order(api: Api, subject: str, change: Mapping[str, Any]) -> str:
    """Returns the work's name."""
    work = await find_work(api, subject)
    name, targets = f"{work.kind} {api.namespace}/{work.name}", await _targets(api, work)
    waits = any(map(is_gated, work.pods)) or (work.job and work.job.spec.suspend)
    if change.get("held_by") == "":
        if not (targets := [each for each in targets if orders_of(each[1]).held_by]):
            raise Refused(f"{name} is not on hold")
    elif not waits or (work.gang.get("phase") == "Running" and work.gang["minimum"] and "held_by" not in change):
        raise Refused(f"{name} {'has started' if work.pods else 'does not wait'}, and this is only for waiting work")
    # All are tried first, so that a gang is not left half changed.
    for params in ({"dryRun": "All"}, {}) if targets[1:] else ({},):
        for resource, meta in targets:
            wanted = replace(orders_of(meta), **change).encode()
            marks = {"uid": meta.uid, "labels": {names.ORDERED: "true"}, "annotations": {names.ORDERS: wanted}}
            try:
                await api.call(
                    "PATCH",
                    path(resource, meta.namespace, meta.name),
                    {"metadata": marks},
                    content_type=MERGE,
                    params=params,
                )
            except ApiError as error:
                if "failed calling webhook" in error.message:
                    raise Refused(
                        "muster's webhook does not answer, and has to judge this; try `muster doctor`"
                    ) from None
                if "denied the request: " not in error.message:
                    raise
                raise Refused(f"{name}: {error.message.partition('denied the request: ')[2]}") from None
    return name


async def _targets(api: Api, work: Work) -> list[tuple[str, k8s.Metadata]]:
    """To name one member is to name its gang."""
    pod, job = work.pod, work.job
    if pod and not job and names.JOB_GANG in pod.metadata.annotations and pod.metadata.controller.kind == "Job":
        job = (await find_work(api, f"job/{pod.metadata.controller.name}")).job
    if job and work.kind != "cronjob" and all(each.metadata.controller.uid == job.metadata.uid for each in work.pods):
        return [("jobs", job.metadata)]
    gang = pod and work.gang.get("phase") != "Running" and assigned_gang(pod.metadata)
    pods = (
        [each for each in work.neighbours if assigned_gang(each.metadata) == gang]
        if work.kind == "pod" and gang
        else work.pods
    )
    waiting = [("pods", each.metadata) for each in pods if is_gated(each)]
    return waiting or ([("jobs", job.metadata)] if job else [])
