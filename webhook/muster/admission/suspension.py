"""Tells a user's wish to suspend or resume a job from a manifest that is merely applied again.

A wish always wins, and takes muster's marks off the job. A repeat changes nothing: with Kueue's label a manifest's
`suspend: true` only means that the job queues, and its `suspend: false` does not undo what muster has done since.
"""

from collections.abc import Mapping

import msgspec

from muster import names
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.dialects import kueue
from muster.dialects.workloads.job_object import LAST_APPLIED
from muster.dialects.workloads.layout import section
from muster.kube import objects as k8s
from muster.kube.client import Json

Section = tuple[str, ...]  # The keys that lead from a spec to the section that has `suspend`.
_MUSTERS_MARKS = (names.HELD, names.EXPIRED, names.SUSPENDED_WITH)
_CLIENT_SIDE = "kubectl-client-side-apply"


class _Job(k8s.Slim, frozen=True):
    metadata: k8s.OwnedMetadata = k8s.OwnedMetadata()
    spec: Json = {}


async def mutate(_: Context, request: Request) -> Verdict:
    """Handles the update of a batch Job."""
    verdict, written = Verdict(), request.read(k8s.Object).metadata.annotations
    annotations = follow_wishes(request, (), written, verdict)
    if names.EXPIRED in written:  # On a Job, that mark explains a deadline and not a suspension.
        annotations[names.EXPIRED] = written[names.EXPIRED]
    verdict.change("/metadata/annotations", written, annotations)
    return verdict


def queue_at_creation(meta: k8s.Metadata, spec: Json, at: Section, verdict: Verdict) -> dict[str, str]:
    """Resumes an object that was created suspended for Kueue to resume. Returns the annotations to add."""
    if kueue.queue(meta) and _suspend_in(spec, at):
        verdict.put(_pointer(at), False)
    return marks_at_creation(meta, is_suspended=bool(_suspend_in(spec, at)))


def marks_at_creation(meta: k8s.Metadata, *, is_suspended: bool) -> dict[str, str]:
    return {names.APPLIED_RESUMED: "true"} if kueue.queue(meta) and not is_suspended else {}


def follow_wishes(request: Request, at: Section, annotations: Mapping[str, str], verdict: Verdict) -> dict[str, str]:
    """Undoes a change of `suspend` that is only a repeat. Returns the job's annotations, with muster's marks or not."""
    new, old, kept = request.read(_Job), request.read(_Job, old=True), dict(annotations)
    was, now = bool(_suspend_in(old.spec, at)), bool(_suspend_in(new.spec, at))
    is_musters = was and (names.HELD in kept or names.EXPIRED in kept)
    is_repeat = False
    if _is_applied_by_its_author(request, new.metadata, old.metadata):
        last_applied = _last_applied(old.metadata) if _is_client_side(request, old.metadata) else None
        queues = bool(kueue.queue(old.metadata)) and names.APPLIED_RESUMED not in old.metadata.annotations
        queues = queues and (last_applied is None or _suspend_in(last_applied, at) is True)
        said_false = not queues and (last_applied is None or _suspend_in(last_applied, at) is False)
        is_repeat = queues if now else is_musters and said_false
        if queues and not now:
            kept[names.APPLIED_RESUMED] = "true"
    if is_repeat and was != now:
        verdict.put(_pointer(at), was)
        if names.EXPIRED in kept and was:
            verdict.warnings.append("it stays suspended after its time limit; `kubectl patch` can resume it")
    is_left_to_muster = is_musters and (is_repeat or (now and not _user_suspends(request, new, old, at)))
    if extra := kept.get(names.SUSPENDED_WITH):
        _keep_field(verdict, new.spec, extra, wanted=was if is_repeat else now)
    if is_left_to_muster or (now and was and names.EXPIRED in kept):
        return kept
    if now and was and names.HELD in kept:
        verdict.warnings.append("the job leaves its queue, and stays suspended until you set suspend: false")
    marks = (names.HELD,) if now and was else _MUSTERS_MARKS
    return {key: text for key, text in kept.items() if key not in marks}


def _keep_field(verdict: Verdict, spec: Json, name: str, *, wanted: bool) -> None:
    """Keeps a field that muster has set beside `suspend` true for exactly as long as the job is suspended."""
    if name.isalpha() and bool(spec.get(name)) != wanted:
        verdict.put(f"/spec/{name}", wanted)


def _pointer(at: Section) -> str:
    return "/".join(("/spec", *at, "suspend"))


def _suspend_in(spec: object, at: Section) -> bool | None:
    for key in (*at, "suspend"):
        spec = spec.get(key) if isinstance(spec, dict) else None
    return spec if isinstance(spec, bool) else None


def _manager(request: Request) -> str:
    return request.options.field_manager if request.options else ""


def _is_applied_by_its_author(request: Request, new: k8s.OwnedMetadata, old: k8s.OwnedMetadata) -> bool:
    """Whether the request applies a whole manifest, and comes from the field manager that wrote the job's spec."""
    manager = _manager(request)
    is_server_side = any(each.operation == "Apply" for each in _authors(new) if each.manager == manager)
    if not (is_server_side or manager.startswith("helm") or _is_client_side(request, old)):
        return False
    if manager == _CLIENT_SIDE and LAST_APPLIED in old.annotations:
        return True
    return any(_tool(each.manager) == _tool(manager) for each in _authors(old))


def _is_client_side(request: Request, old: k8s.OwnedMetadata) -> bool:
    """Argo CD applies as kubectl does, under a name of its own."""
    own = (each.fields_v1.get("f:metadata", {}) for each in old.managed_fields if each.manager == _manager(request))
    return _manager(request) == _CLIENT_SIDE or any(
        f"f:{LAST_APPLIED}" in each.get("f:annotations", ()) for each in own
    )


def _authors(meta: k8s.OwnedMetadata) -> list[k8s.FieldOwner]:
    """Returns the field managers that have written more of the spec than its suspension."""
    switches = {".", "f:suspend", "f:runPolicy"}
    return [each for each in meta.managed_fields if set(each.fields_v1.get("f:spec", ())) - switches]


def _tool(manager: str) -> str:
    """kubectl has a name for each of its ways to submit a file."""
    return "kubectl" if manager in ("kubectl-create", _CLIENT_SIDE) else manager


def _last_applied(meta: k8s.Metadata) -> Json | None:
    """Returns the spec of the manifest that was last applied on the client side."""
    try:
        return msgspec.json.decode(meta.annotations[LAST_APPLIED], type=_Job).spec
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None


def _user_suspends(request: Request, new: _Job, old: _Job, at: Section) -> bool:
    """Whether the user is suspending a job that muster has suspended already. Only the way it is written shows it."""
    applied_now, applied_before = (_suspend_in(_last_applied(each.metadata), at) for each in (new, old))
    if (applied_now and not applied_before) or _suspend_owners(new, at) > _suspend_owners(old, at):
        return True
    return _manager(request) in ("", "kubectl-patch") and request.read(Json) == request.read(Json, old=True)


def _suspend_owners(job: _Job, at: Section) -> int:
    owned = (section(each.fields_v1, "f:spec", *(f"f:{key}" for key in at)) for each in job.metadata.managed_fields)
    return sum("f:suspend" in each for each in owned)
