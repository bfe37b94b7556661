"""Looks for the set-ups in which muster's promises have known limits."""

from collections.abc import AsyncIterator
from typing import Any

from muster import names
from muster.catalog.directory import is_opted_in
from muster.doctor.finding import Finding, Level, some
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.lease import LEASE
from muster.kube.watch import Mirror
from muster.settings import Settings

_HIGHEST_USER_PRIORITY = 10**9


async def _all(api: Api, resource: str, kind: type[k8s.Object]) -> list[Any]:
    mirror = Mirror(api, path(resource), kind)
    await mirror.list()
    return mirror.everything()


def _name(each: k8s.Object) -> str:
    return f"{each.metadata.namespace}/{each.metadata.name}"


async def known_limits(api: Api, _: Settings) -> AsyncIterator[Finding]:
    managed = {each.metadata.name for each in await _all(api, "namespaces", k8s.Object) if is_opted_in(each.metadata)}
    if not managed:
        yield Finding(Level.WARNING, "no namespace has opted in", f"kubectl label namespace NAME {names.ENABLED}=true")
        return
    pods: list[k8s.Pod] = [pod for pod in await _all(api, "pods", k8s.Pod) if not pod.has_ended]
    inside = [pod for pod in pods if pod.metadata.namespace in managed]
    lowest = min((pod.spec.priority for pod in inside), default=0)
    preemptors = [
        p for p in pods if lowest < p.spec.priority <= _HIGHEST_USER_PRIORITY and p.spec.preemption_policy != "Never"
    ]
    claims = await _all(api, "persistentvolumeclaims", k8s.VolumeClaim)
    unbound = {(each.metadata.namespace, each.metadata.name) for each in claims if not each.spec.volume_name}
    quotas = await _all(api, "resourcequotas", k8s.ResourceQuota)
    limits = [
        (
            [pod.spec.priority_class_name for pod in preemptors if pod.metadata.namespace not in managed],
            "kube-scheduler can take any seat for unmanaged pods of these PriorityClasses",
            "opt their namespaces in, or give the classes preemptionPolicy: Never",
        ),
        (
            [pod.spec.priority_class_name for pod in preemptors if pod.metadata.namespace in managed],
            "if its node vanishes, kube-scheduler can preempt across a fence for a pod of these PriorityClasses",
            "give the classes preemptionPolicy: Never, unless muster is to preempt for them",
        ),
        (
            [_name(quota) for quota in quotas if quota.metadata.namespace in managed],
            "these ResourceQuotas count gated pods, so half-created gangs can block each other",
            "use a queue's max instead, or submit gangs as Jobs or with task groups",
        ),
        (
            [_name(pod) for pod in pods if pod.spec.resource_claims and pod.metadata.namespace not in managed],
            "a placeholder cannot hold a DRA device, so unmanaged pods such as these can take one that is planned",
            "opt their namespaces in",
        ),
        (
            [
                _name(pod)
                for pod in inside
                for volume in pod.spec.volumes
                if volume.persistent_volume_claim
                and (pod.metadata.namespace, volume.persistent_volume_claim.claim_name) in unbound
            ],
            "a placeholder cannot hold the unbound volumes of these pods",
            "bind the claims first, or make sure that their StorageClass serves every zone",
        ),
    ]
    for found, problem, fix in limits:
        if found:
            yield Finding(Level.WARNING, f"{problem}: {some(found)}", fix)
    if not any(found for found, _, _ in limits):
        yield Finding(Level.OK, "no known limit applies")


async def unseen_autoscaler(api: Api, _: Settings) -> AsyncIterator[Finding]:
    lease = await api.find(LEASE) or {}
    if lease.get("metadata", {}).get("annotations", {}).get(names.AUTOSCALING) == "true":
        return
    marks = {
        key
        for node in await _all(api, "nodes", k8s.Object)
        for key in (*node.metadata.labels, *node.metadata.annotations)
    }
    deployments = " ".join(each.metadata.name for each in await _all(api, "deployments", k8s.Object))
    has_status = await api.find(path("configmaps", "kube-system", "cluster-autoscaler-status"))
    signs = {
        "Cluster Autoscaler": has_status or "cluster-autoscaler" in deployments,
        "Karpenter": "karpenter.sh/nodepool" in marks or "karpenter" in deployments,
    }
    if found := [name for name, is_there in signs.items() if is_there]:
        problem = f"{some(found)} adds no node for a pod that waits at the gate, and --autoscaling is off"
        yield Finding(Level.WARNING, problem, "set --autoscaling, or the chart's value autoscaling")
