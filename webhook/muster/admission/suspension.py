"""A user's own suspend and resume always win: this takes muster's mark off a Job whose `suspend` they set."""

import msgspec

from muster import names
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.dialects import kueue, operators
from muster.kube import objects as k8s
from muster.kube.client import Json

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class _Job(k8s.Job, frozen=True):
    metadata: k8s.OwnedMetadata = k8s.OwnedMetadata()


class _Applied(k8s.Slim, frozen=True):
    spec: Json = {}


async def mutate(_: Context, request: Request) -> Verdict:
    new, old, verdict = request.read(_Job), request.read(_Job, old=True), Verdict()
    if new.spec.suspend and not old.spec.suspend and is_applied_again(request, old.metadata):
        verdict.put("/spec/suspend", False)
    stays_suspended = new.spec.suspend and old.spec.suspend
    if names.HELD in new.metadata.annotations and (not stays_suspended or _user_suspends(request, new, old)):
        verdict.remove_annotation(names.HELD)
        if stays_suspended:
            verdict.warnings.append("the Job leaves its queue, and stays suspended until you set suspend: false")
    return verdict


def is_applied_again(request: Request, old: k8s.Metadata) -> bool:
    """Whether kubectl is applying a Kueue manifest again, in which `suspend: true` only means that work queues."""
    return bool(kueue.queue(old)) and _manager(request) == "kubectl-client-side-apply" and _was_applied_suspended(old)


def _manager(request: Request) -> str:
    return request.options.field_manager if request.options else ""


def _was_applied_suspended(meta: k8s.Metadata) -> bool:
    try:
        spec = msgspec.json.decode(meta.annotations.get(_LAST_APPLIED, "{}"), type=_Applied).spec
    except (msgspec.DecodeError, RecursionError):
        return False
    return bool(operators.suspension_of(spec))


def _user_suspends(request: Request, new: _Job, old: _Job) -> bool:
    """Whether the user is suspending a Job that muster has suspended already. Only the way it is written shows it."""
    is_newly_applied = _was_applied_suspended(new.metadata) and not _was_applied_suspended(old.metadata)
    if is_newly_applied or _suspend_owners(new) > _suspend_owners(old):
        return True
    return _manager(request) in ("", "kubectl-patch") and request.read(Json) == request.read(Json, old=True)


def _suspend_owners(job: _Job) -> int:
    return sum("f:suspend" in each.fields_v1.get("f:spec", ()) for each in job.metadata.managed_fields)
