"""Gives an order to work. A Job or an operator's object takes it for all its pods, other work pod by pod."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from muster import names
from muster.dialects import spark
from muster.dialects.orders import NONE, Orders, orders_of
from muster.dialects.pods import assigned_gang
from muster.dialects.workloads.kinds import KINDS
from muster.dialects.workloads.stamp import job_stamp
from muster.kube import objects as k8s
from muster.kube.client import MERGE, Api, ApiError, path
from muster.views.lookup import CannotDo, Work, find_work, is_gated

Target = tuple[str, k8s.Metadata]  # The resource and the metadata of an object to edit.


async def order(api: Api, subject: str, change: Mapping[str, Any]) -> str:
    """Sets the fields of `change` in the orders of the work that `subject` names. Returns the work's full name."""
    work = await find_work(api, subject)
    name, targets = f"{work.kind} {api.namespace}/{work.name}", await _targets(api, work)
    job = work.job_object
    on_object = [(job.kind.resource(job.api_version), job.metadata)] if job else []
    is_running = work.gang.get("phase") == "Running" and work.gang["minimum"]
    if change.get("held_by") == "":
        if not (targets := [(resource, meta) for resource, meta in on_object + targets if orders_of(meta).held_by]):
            raise CannotDo(f"{name} is not on hold")
        if job and orders_of(job.metadata).held_by:
            name = f"{job.kind.name} {api.namespace}/{job.metadata.name}"
    elif job and (job.has_ended or names.EXPIRED in job.metadata.annotations):
        raise CannotDo(f"{name} has ended, and this command is only for waiting work")
    elif not _waits(work) or (is_running and "held_by" not in change):
        raise CannotDo(
            f"{name} {'has started' if work.pods else 'does not wait'}, and this command is only for waiting work"
        )
    elif _object_takes_orders(work) and (not targets or await _may_patch(api, on_object[0])):
        # An earlier order on a pod would go before the one on its object.
        targets = on_object + [(resource, meta) for resource, meta in targets if names.ORDERS in meta.annotations]
    await _give(api, name, targets, change)
    return name


async def extend(api: Api, subject: str, seconds: float) -> tuple[str, float]:
    """Adds to the time limit of the work that `subject` names. Returns the work's full name and its new limit."""
    work = await find_work(api, subject)
    name, job = f"{work.kind} {api.namespace}/{work.name}", work.whole_object
    if work.kind in KINDS and KINDS[work.kind].is_schedule:
        raise CannotDo(f"{name} is a schedule; extend one of its runs, or edit its {names.TIME_LIMIT} for later ones")
    if job and job.is_stamped:
        targets = [(job.kind.resource(job.api_version), job.metadata)]
    elif work.job and all(each.metadata.controller.uid == work.job.metadata.uid for each in work.pods):
        targets = [("jobs", work.job.metadata)]
    elif not (targets := _one_pod_of_each_gang(work)):
        raise CannotDo(f"{name} has no pod that waits or runs")
    signed = await _give(api, name, targets, {"extend_by": seconds})
    if not signed.limit:  # Only the webhook sets that.
        raise CannotDo(f"muster does not manage namespace {api.namespace}, so {name} has no time limit")
    return name, signed.limit.seconds


def _one_pod_of_each_gang(work: Work) -> list[Target]:
    """A gang has one limit, so one member takes the order: the one that has the latest, or else the oldest."""
    live = [pod.metadata for pod in work.namespace_pods if not pod.has_ended and not pod.metadata.deletion_timestamp]
    named = {assigned_gang(pod.metadata) or pod.metadata.uid for pod in work.pods}
    found: dict[str, k8s.Metadata] = {}
    for meta in sorted(live, key=lambda each: -limit.at if (limit := orders_of(each).limit) else 0):
        if (gang := assigned_gang(meta) or meta.uid) in named and spark.role(meta) != spark.EXECUTOR:
            found.setdefault(gang, meta)
    return [("pods", meta) for meta in found.values()]


async def _give(api: Api, name: str, targets: list[Target], change: Mapping[str, Any]) -> Orders:
    """Returns the orders as the webhook has signed them."""
    try:
        if len(targets) > 1:  # A dry run comes first, so that a refusal does not leave a gang half changed.
            await _patch(api, targets, change, dryRun="All")
        return await _patch(api, targets, change)
    except ApiError as error:
        if "failed calling webhook" in error.message:
            raise CannotDo("muster's webhook must approve this, but does not answer; try `muster doctor`") from None
        if refusal := error.message.partition("denied the request: ")[2]:
            raise CannotDo(f"{name}: {refusal}") from None
        raise


def _waits(work: Work) -> bool:
    if any(map(is_gated, work.pods)) or (work.job and work.job.spec.suspend):
        return True
    job = work.whole_object
    return job is not None and _object_takes_orders(work) and (job.is_suspended or not work.pods)


def _object_takes_orders(work: Work) -> bool:
    """Whether the work is a whole operator's object, none of whose gangs runs, and its orders reach its pods."""
    job = work.whole_object
    if not job or job.kind.is_schedule or not job.is_stamped:
        return False
    if any((each.get("job"), each["phase"]) == (job.title, "Running") for each in work.namespace_gangs):
        return False
    waiting = (each.metadata for each in work.pods if is_gated(each))
    return all(job_stamp(meta) or spark.role(meta) == spark.EXECUTOR for meta in waiting)


async def _may_patch(api: Api, target: Target) -> bool:
    resource, meta = target
    group, _, plural = resource.split("/")
    right = {"verb": "patch", "group": group, "resource": plural, "namespace": meta.namespace, "name": meta.name}
    url = path("authorization.k8s.io/v1/selfsubjectaccessreviews")
    return bool((await api.create(url, {"spec": {"resourceAttributes": right}}))["status"]["allowed"])


async def _patch(api: Api, targets: list[Target], change: Mapping[str, Any], **params: str) -> Orders:
    signed = NONE
    for resource, meta in targets:
        wanted = replace(orders_of(meta), **change).encode()
        patch = {"uid": meta.uid, "annotations": {names.ORDERS: wanted}}
        url = path(resource, meta.namespace, meta.name)
        stored = await api.call("PATCH", url, {"metadata": patch}, content_type=MERGE, params=params)
        signed = orders_of(msgspec.json.decode(stored, type=k8s.Object).metadata)
    return signed


async def _targets(api: Api, work: Work) -> list[Target]:
    """Returns the Job or the waiting pods to edit. A member's name stands for its whole gang."""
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
