"""Looks for the set-ups in which muster's promises have known limits."""

from collections.abc import AsyncIterator

from muster import names
from muster.catalog.directory import is_opted_in
from muster.dialects.workloads.stamp import job_stamp
from muster.doctor.finding import Finding, Level, some, warnings_about
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.watch import list_all
from muster.settings import Settings
from muster.views.in_force import is_autoscaling

_HIGHEST_USER_PRIORITY = 10**9


def _name(each: k8s.Object) -> str:
    return f"{each.metadata.namespace}/{each.metadata.name}"


async def known_limits(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    namespaces = await list_all(api, path("namespaces"), k8s.Object)
    managed = {each.metadata.name for each in namespaces if is_opted_in(each.metadata)}
    if not managed:
        yield Finding(Level.WARNING, "no namespace has opted in", f"kubectl label namespace NAME {names.ENABLED}=true")
        return
    pods = [pod for pod in await list_all(api, path("pods"), k8s.Pod) if not pod.has_ended]
    inside = [pod for pod in pods if pod.metadata.namespace in managed]
    lowest = min((pod.spec.priority for pod in inside), default=0)
    preemptors = [
        p for p in pods if lowest < p.spec.priority <= _HIGHEST_USER_PRIORITY and p.spec.preemption_policy != "Never"
    ]
    claims = await list_all(api, path("persistentvolumeclaims"), k8s.VolumeClaim)
    unbound = {(each.metadata.namespace, each.metadata.name) for each in claims if not each.spec.volume_name}
    quotas = await list_all(api, path("resourcequotas"), k8s.ResourceQuota)
    operators = {stamp.untrusted_operator for pod in inside if (stamp := job_stamp(pod.metadata))}
    warnings = warnings_about(
        (
            [each for each in operators if each and each not in settings.trusted_controllers],
            "these operators run in an opted-in namespace, so their pods get neither their job's user nor suspension",
            "list each with --trusted-controller if no tenant can act as it, or move it to a namespace of its own",
        ),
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
    )
    for finding in warnings or [Finding(Level.OK, "no known limit applies")]:
        yield finding


async def unseen_autoscaler(api: Api, _: Settings) -> AsyncIterator[Finding]:
    if not await is_autoscaling(api) and (found := await _autoscalers(api)):
        problem = f"{some(found)} adds no node for a pod that waits at the gate, and --autoscaling is off"
        yield Finding(Level.WARNING, problem, "set --autoscaling, or the chart's value autoscaling")


async def may_get_nodes(api: Api) -> bool:
    return await is_autoscaling(api) or bool(await _autoscalers(api))


async def _autoscalers(api: Api) -> list[str]:
    nodes = await list_all(api, path("nodes"), k8s.Object)
    marks = {key for node in nodes for key in (*node.metadata.labels, *node.metadata.annotations)}
    deployments = " ".join(each.metadata.name for each in await list_all(api, path("deployments"), k8s.Object))
    has_status = await api.find(path("configmaps", "kube-system", "cluster-autoscaler-status"))
    signs = {
        "Cluster Autoscaler": has_status or "cluster-autoscaler" in deployments,
        "Karpenter": "karpenter.sh/nodepool" in marks or "karpenter" in deployments,
    }
    return [name for name, is_there in signs.items() if is_there]
