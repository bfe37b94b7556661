"""What opting in would change in one namespace. Its workloads and pods go through the real admission, offline."""

from collections import defaultdict
from collections.abc import AsyncIterator

import msgspec

from muster import names
from muster.admission.context import Context
from muster.admission.observing import rehearse
from muster.admission.review import Caller, Kind, Request
from muster.catalog.directory import Directory
from muster.core.quota.acceptance import RECOVERY_QUEUE
from muster.core.values.resources import Tally, add, show, tally
from muster.dialects import jobs, kueue
from muster.dialects.workloads.kinds import BUILT_IN_KINDS, OPERATORS_KINDS, kind_of
from muster.doctor.finding import Finding, Level, some, warnings_about
from muster.kube import objects as k8s
from muster.kube.client import Api, Json, path
from muster.kube.shapes import request_of
from muster.kube.watch import list_all
from muster.settings import Settings
from muster.views.objects import objects_of_kind

_A_CONTROLLER = Caller("system:kube-controller-manager")


async def what_would_change(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    directory, namespace = Directory(api, settings.queues_from), api.namespace
    await directory.read_once()
    if not directory.namespaces.get(namespace):
        yield Finding(Level.FAULT, f"there is no namespace {namespace}", "correct the name after -n")
        return
    context = Context(settings, directory)
    directory.queues.settled.set()
    placed: dict[str, list[str]] = defaultdict(list)
    used: dict[str, Tally] = defaultdict(tally)
    findings = []
    async for name, pod, is_running in _pods_to_try(api, namespace):
        request = Request("", Kind("Pod"), "CREATE", namespace, _A_CONTROLLER, msgspec.Raw(msgspec.json.encode(pod)))
        stored, verdict = await rehearse(context, request)
        queue = stored["metadata"].get("annotations", {}).get(names.ASSIGNED_QUEUE, "")
        if is_running:
            add(used[queue or RECOVERY_QUEUE], request_of(msgspec.convert(pod["spec"], k8s.PodSpec)))
            continue
        if verdict.refusal:
            problem = f"the pods of {name} would be refused: {verdict.refusal}"
            findings.append(Finding(Level.WARNING, problem, "correct it first"))
            continue
        placed[queue].append(name)
        for warning in verdict.warnings:
            findings.append(Finding(Level.WARNING, f"{name}: {warning}", "change the workload, or accept this"))
        if (scheduler := pod["spec"].get("schedulerName")) != stored["spec"].get("schedulerName"):
            findings.append(Finding(Level.OK, f"the pods of {name} would go to the default scheduler, not {scheduler}"))
    for queue, workloads in placed.items():
        yield _placement(queue, workloads)
    for queue, amounts in used.items():
        if over := directory.exceeded_max(namespace, queue, amounts):
            has, most = (show({over.resource: amount}) for amount in (over.needs, over.limit))
            problem = f"running pods would stay, and take {over.queue} to {has}, past its max of {most}"
            findings.append(Finding(Level.WARNING, f"{problem}; new ones would wait", "raise the max first"))
    findings += await _older_objects(api)
    for finding in (*findings, *await _other_effects(api, namespace)):
        yield finding
    if not (placed or findings):
        yield Finding(Level.OK, f"namespace {namespace} has no older workload that opting in would affect")


async def _pods_to_try(api: Api, namespace: str) -> AsyncIterator[tuple[str, Json, bool]]:
    """Yields a name, a pod and whether it runs: for each workload without a submitter, and each running pod."""
    for kind in BUILT_IN_KINDS:
        for each in (await api.get(path(kind.resource(), namespace)))["items"]:
            meta = msgspec.convert(each["metadata"], k8s.Metadata)
            template = each["spec"].get("jobTemplate", each)["spec"]["template"]
            own = template.get("metadata", {})
            is_over = kind.name == "job" and jobs.is_finished(msgspec.convert(each, k8s.Job))
            is_part = kind_of(meta.controller.api_version, meta.controller.kind) in BUILT_IN_KINDS
            if not (is_over or is_part or names.USER in own.get("annotations", {})):
                yield f"{kind.name}/{meta.name}", {"metadata": own, "spec": template["spec"]}, False
    for each in (await api.get(path("pods", namespace)))["items"]:
        pod = msgspec.convert(each, k8s.Pod)
        if pod.spec.node_name and not pod.has_ended and pod.metadata.controller.kind != "DaemonSet":
            yield f"pod/{pod.metadata.name}", each, True


async def _older_objects(api: Api) -> list[Finding]:
    """Warns of operators' objects that the webhook has not seen created, in this release or an earlier one."""
    older = [
        each.title
        for kind in OPERATORS_KINDS
        for each in await objects_of_kind(api, kind)
        if not (each.is_stamped or each.gangs_on_templates or each.parent or each.has_ended)
    ]
    problem = "these older objects have no submitter, so new pods count as their operator's, and no label makes a gang"
    return warnings_about((older, problem, "let them finish first, or create them again after opting in"))


def _placement(queue: str, workloads: list[str]) -> Finding:
    message = "older workloads have no submitter, so no ACL applies to them; "
    message += f"new pods of {some(workloads)} would go to {queue}"
    if queue == RECOVERY_QUEUE:
        return Finding(Level.WARNING, f"{message}, which has no limits", "give them a queue, or add a rule for them")
    return Finding(Level.OK, message)


async def _other_effects(api: Api, namespace: str) -> list[Finding]:
    async def names_of(resource: str) -> list[str]:
        return [each.metadata.name for each in await list_all(api, path(resource, namespace), k8s.Object)]

    waiting_for_kueue = [
        job.metadata.name
        for job in await list_all(api, path("jobs", namespace), k8s.Job)
        if job.spec.suspend and kueue.queue(job.metadata) and names.HELD not in job.metadata.annotations
    ]
    quotas, budgets = await names_of("resourcequotas"), await names_of("poddisruptionbudgets")
    resubmit = "let them finish first, or create them again"
    return warnings_about(
        (waiting_for_kueue, "muster would not resume these Jobs, which wait for Kueue", resubmit),
        (quotas, "these ResourceQuotas would count waiting pods too", "use a queue's max instead"),
        (budgets, "these disruption budgets would keep their pods from being preempted", "give their queue a max"),
    )
