"""The mutating and the validating webhook, which pass each object to the module for its kind."""

from muster import names
from muster.admission import operators, pods, workloads
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.catalog import queue_source
from muster.core.quota.acceptance import NotAccepted
from muster.core.quota.placement import Unplaced
from muster.dialects import kueue
from muster.dialects.marks import Invalid
from muster.dialects.workloads.kinds import BUILT_IN_KINDS, OPERATORS_KINDS, kind_of
from muster.kube.objects import ConfigMap, Object
from muster.kube.shapes import TooIntricate

REFUSALS = (Invalid, Unplaced, NotAccepted, TooIntricate)  # The errors whose text is meant for the submitter.
_FINDINGS_SHOWN = 20


async def mutate(context: Context, request: Request) -> Verdict:
    kind = kind_of(request.kind.api_version, request.kind.kind)
    if kind in OPERATORS_KINDS:
        return await operators.mutate(context, request, kind)
    if kind in BUILT_IN_KINDS:
        return await workloads.mutate(context, request)
    if request.kind.group and kueue.queue(request.read(Object).metadata):
        return operators.resume_unknown_kind(request)
    if request.kind.kind != "Pod":
        raise Invalid(f"muster does not admit objects of kind {request.kind.kind[:40]!r}")
    if request.operation == "UPDATE":
        return pods.keep_changes(context, request)
    return await pods.mutate(context, request) if request.operation == "CREATE" else Verdict()


async def validate(context: Context, request: Request) -> Verdict:
    if request.kind.kind == "ConfigMap":
        return await _validate_queues(request.read(ConfigMap))
    if request.kind.kind != "Pod":
        raise Invalid(f"muster does not admit objects of kind {request.kind.kind[:40]!r}")
    return await pods.validate(context, request) if request.operation == "CREATE" else Verdict()


async def _validate_queues(config_map: ConfigMap) -> Verdict:
    if names.QUEUES_KEY not in config_map.data:
        if config_map.metadata.name == names.QUEUES_CONFIGMAP and config_map.data:
            raise Invalid(f"the queue file must be under the key {names.QUEUES_KEY}, not {min(config_map.data)!r}")
        return Verdict(warnings=[f"there is no {names.QUEUES_KEY}, so each namespace gets a queue without limits"])
    parsed = await queue_source.parse(config_map.data[names.QUEUES_KEY])
    shown = [f"{names.QUEUES_KEY} {finding}" for finding in (parsed.errors or parsed.findings)[:_FINDINGS_SHOWN]]
    return Verdict("\n".join(shown)) if parsed.errors else Verdict(warnings=shown)
