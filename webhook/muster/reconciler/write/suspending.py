"""Suspends, resumes and stops a whole job. For an operator's object that is done through its own suspend field."""

from collections.abc import Callable

from muster import names
from muster.core.values.model import BATCH_JOB, Job
from muster.dialects.workloads.job_object import JobObject, is_suspended
from muster.dialects.workloads.kinds import KINDS, Kind
from muster.kube import edits
from muster.kube.client import MERGE, Api, ApiError, Json, path
from muster.kube.objects import Metadata

_TRIES = 8  # The operator writes the object's status all the while, and a write in between fails ours.
_PARAMETERS = {"fieldManager": edits.FIELD_MANAGER, "fieldValidation": "Strict"}
Change = Callable[[Json, dict[str, str]], tuple[Json, Json] | None]  # From spec and annotations, a patch for each.


async def suspend(api: Api, job: Job) -> bool:
    """Suspends a job for muster to resume. Returns False if its operator is too old to know of suspension."""
    if job.kind == BATCH_JOB:
        await edits.suspend_job(api, job.namespace, job.name, job.uid)
        return True

    def change(spec: Json, _: dict[str, str]) -> tuple[Json, Json] | None:
        if is_suspended(KINDS[job.kind], spec):  # If its user has suspended it, only its user resumes it.
            return None
        return _suspension(KINDS[job.kind], spec, {names.HELD: "true"})

    return await _edit(api, job, change)


async def expire(api: Api, job: Job, why: str) -> bool:
    """Stops a job for good. Returns False if its operator is too old to know of suspension."""
    if job.kind == BATCH_JOB:
        await edits.expire(api, "jobs", job.namespace, job.name, job.uid, why)
        return True
    marks = {names.EXPIRED: why, names.HELD: None}
    if await _edit(api, job, lambda spec, _: _suspension(KINDS[job.kind], spec, marks)):
        return True
    await _edit(api, job, lambda *_: ({}, marks))  # The mark alone keeps its next pods from starting.
    return False


async def resume(api: Api, job: Job) -> None:
    """Resumes a job, but only if it is marked as suspended by muster."""
    if job.kind == BATCH_JOB:
        await edits.resume_job(api, job.namespace, job.name, job.uid)
        return

    def change(_: Json, annotations: dict[str, str]) -> tuple[Json, Json] | None:
        if names.HELD not in annotations:
            return None
        extra = annotations.get(names.SUSPENDED_WITH)
        spec = _with_suspend(KINDS[job.kind], value=False) | ({extra: False} if extra else {})
        return spec, {names.HELD: None, names.SUSPENDED_WITH: None}

    await _edit(api, job, change)


async def resume_launcher(api: Api, launcher: Metadata, job: JobObject) -> None:
    """Resumes a Job as its operator means to. The job is read anew, as the watch may not show a suspension yet."""
    found = await api.find(path(job.kind.resource(job.api_version), launcher.namespace, job.metadata.name))
    if found and found["metadata"]["uid"] == job.metadata.uid and not is_suspended(job.kind, found.get("spec", {})):
        body = {"metadata": {"uid": launcher.uid}, "spec": {"suspend": False}}
        await api.unless({404, 409}, "PATCH", path("jobs", launcher.namespace, launcher.name), body, content_type=MERGE)


async def unmark(api: Api, job: Job) -> None:
    """Removes muster's mark from a job that its user resumed, or their next suspension would pass for muster's."""
    if job.kind == BATCH_JOB:
        await edits.unmark_job(api, job.namespace, job.name, job.uid)
    else:
        await _edit(api, job, lambda spec, _: None if is_suspended(KINDS[job.kind], spec) else ({}, {names.HELD: None}))


def _suspension(kind: Kind, spec: Json, marks: Json) -> tuple[Json, Json]:
    if extra := kind.needed_to_suspend(spec):
        return _with_suspend(kind, value=True) | {extra: True}, marks | {names.SUSPENDED_WITH: extra}
    return _with_suspend(kind, value=True), marks


def _with_suspend(kind: Kind, *, value: bool) -> Json:
    patch: Json = {"suspend": value}
    for key in reversed(kind.policy_at or ()):
        patch = {key: patch}
    return patch


async def _edit(api: Api, job: Job, change: Change) -> bool:
    """Patches the object as it is now. Returns False if its CRD does not have a field of the patch."""
    url = path(KINDS[job.kind].resource(job.api_version), job.namespace, job.name)
    for tries_left in reversed(range(_TRIES)):
        found = await api.find(url)
        if not found or found["metadata"]["uid"] != job.uid:
            break
        meta = found["metadata"]
        if not (patches := change(found.get("spec", {}), meta.get("annotations", {}))):
            break
        body = {"metadata": {"resourceVersion": meta["resourceVersion"], "annotations": patches[1]}, "spec": patches[0]}
        try:
            answer = await api.call("PATCH", url, body, content_type=MERGE, params=_PARAMETERS)
        except ApiError as error:
            if "unknown field" in error.message:
                return False
            if error.status not in (404, 409) or not tries_left:
                raise
        else:
            await edits.give_up_ownership(api, url, answer)
            break
    return True
