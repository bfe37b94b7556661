"""The changes that muster makes to users' objects. Each names the UID, so it cannot hit a successor of that name."""

import msgspec

from muster import names
from muster.kube.client import JSON_PATCH, MERGE, STRATEGIC, Api, ApiError, Json, path
from muster.kube.objects import OwnedMetadata, Pod, Slim

JOB_TRACKING = "batch.kubernetes.io/job-tracking"
NOT_WAITING: Json = {"labels": {names.WAITING: None}, "annotations": {names.CAUSE: None}}
_SUSPENDED_MARK = f"/metadata/annotations/{names.HELD.replace('/', '~1')}"  # As a JSON pointer.
FIELD_MANAGER = "muster-suspension"


class _Patched(Slim, frozen=True):
    metadata: OwnedMetadata = OwnedMetadata()


async def nominate(api: Api, namespace: str, name: str, uid: str, node: str, *, may_be_bound: bool = True) -> None:
    body = {"metadata": {"uid": uid}, "status": {"nominatedNodeName": node or None}}
    # 422 is for a pod that has been bound meanwhile, and also what an admission policy answers.
    expected = {404, 409, 422} if may_be_bound else {404, 409}
    await api.unless(expected, "PATCH", path("pods", namespace, name, "status"), body, content_type=MERGE)


async def lift_gate(
    api: Api, namespace: str, name: str, uid: str, metadata: Json | None = None, spec: Json | None = None
) -> None:
    gates = [{"$patch": "delete", "name": names.GATE}]
    body = {"metadata": {"uid": uid, **(metadata or {})}, "spec": {"schedulingGates": gates, **(spec or {})}}
    await api.patch(path("pods", namespace, name), body)


async def suspend_job(api: Api, namespace: str, name: str, uid: str) -> None:
    """Suspends a Job and marks it as suspended by muster. A Job that its user has suspended is left alone."""
    url = path("jobs", namespace, name)
    running: Json = {"/metadata/uid": uid, "/spec/suspend": False}
    suspend = {"op": "add", "path": "/spec/suspend", "value": True}
    answer = await _patch_if(api, url, running, {"op": "add", "path": _SUSPENDED_MARK, "value": "true"}, suspend)
    if not answer:
        first_annotation = {"op": "add", "path": "/metadata/annotations", "value": {names.HELD: "true"}}
        answer = await _patch_if(api, url, running | {"/metadata/annotations": None}, first_annotation, suspend)
    await give_up_ownership(api, url, answer)


async def resume_job(api: Api, namespace: str, name: str, uid: str) -> None:
    """Resumes a Job, but only if it is marked as suspended by muster."""
    marked = {"/metadata/uid": uid, _SUSPENDED_MARK: "true"}
    resume = {"op": "add", "path": "/spec/suspend", "value": False}
    url, unmark = path("jobs", namespace, name), {"op": "remove", "path": _SUSPENDED_MARK}
    await give_up_ownership(api, url, await _patch_if(api, url, marked, unmark, resume))


async def unmark_job(api: Api, namespace: str, name: str, uid: str) -> None:
    """Removes muster's mark from a Job that its user resumed, or their next suspension would pass for muster's."""
    remove = {"op": "remove", "path": _SUSPENDED_MARK}
    await _patch_if(api, path("jobs", namespace, name), {"/metadata/uid": uid, "/spec/suspend": False}, remove)


async def untrack(api: Api, namespace: str, name: str, uid: str, marks: Json | None = None) -> None:
    """Removes the Job's finalizer, as the Job controller does when it suspends, so the pod's end costs no retry."""
    annotations = {names.UNTRACKED: "true", **(marks or {})}
    meta = {"uid": uid, "annotations": annotations, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}
    await api.unless({404, 409}, "PATCH", path("pods", namespace, name), {"metadata": meta}, content_type=STRATEGIC)


async def mark_stop(api: Api, namespace: str, name: str, uid: str, when: str | None, *, is_uncounted: bool) -> None:
    """Writes or removes the time of the pod's stop. While `is_uncounted`, its Job counts no exit of the pod."""
    if is_uncounted:
        await untrack(api, namespace, name, uid, {names.STOPS_AT: when})
        return
    body = {"metadata": {"uid": uid, "annotations": {names.STOPS_AT: when}}}
    try:
        answer = await api.call("PATCH", path("pods", namespace, name), body, content_type=MERGE)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        return
    pod = msgspec.json.decode(answer, type=Pod)
    if names.UNTRACKED in pod.metadata.annotations and not pod.has_ended:
        await track(api, namespace, name, uid)


async def track(api: Api, namespace: str, name: str, uid: str) -> None:
    """Undoes `untrack` for a pod that stays. Its success would otherwise go uncounted."""
    meta = {"uid": uid, "annotations": {names.UNTRACKED: None}, "finalizers": [JOB_TRACKING]}
    try:
        await api.unless({404, 409}, "PATCH", path("pods", namespace, name), {"metadata": meta}, content_type=STRATEGIC)
    except ApiError as error:
        if "is being deleted" not in error.message:
            raise


async def open_pod_group(api: Api, url: str, version: str) -> None:
    """Sets a Volcano PodGroup to Inqueue, as Volcano's scheduler would. Its controllers make no pods until then."""
    body = {"metadata": {"resourceVersion": version}, "status": {"phase": "Inqueue"}}
    if not await api.unless({404, 409}, "PATCH", f"{url}/status", body, content_type=MERGE):
        await api.unless({404, 409}, "PATCH", url, body, content_type=MERGE)  # The CRD may have no status subresource.


async def _patch_if(api: Api, url: str, expected: Json, *steps: Json) -> bytes | None:
    """Applies a JSON patch if each pointer in `expected` has its value. Returns the answer if it was applied."""
    tests = [{"op": "test", "path": pointer, "value": value} for pointer, value in expected.items()]
    try:
        return await api.call(
            "PATCH", url, [*tests, *steps], content_type=JSON_PATCH, params={"fieldManager": FIELD_MANAGER}
        )
    except ApiError as error:
        has_failed_a_test = error.message.startswith("the server rejected our request")  # A policy has its own words.
        if error.status not in (404, 409) and not has_failed_a_test:
            raise
        return None


async def give_up_ownership(api: Api, url: str, answer: bytes | None) -> None:
    """Takes muster off the managedFields of an object that it has just patched, if somebody applies that object.

    The next server-side apply would otherwise conflict with muster over `suspend`, before any webhook is asked.
    """
    owners = msgspec.json.decode(answer, type=_Patched).metadata.managed_fields if answer else ()
    own = next((index for index, each in enumerate(owners) if each.manager == FIELD_MANAGER), None)
    if own is not None and any(each.operation == "Apply" for each in owners):
        pointer = f"/metadata/managedFields/{own}"
        await _patch_if(api, url, {f"{pointer}/manager": FIELD_MANAGER}, {"op": "remove", "path": pointer})


async def expire(api: Api, resource: str, namespace: str, name: str, uid: str, why: str) -> None:
    """Gives a pod or a Job a deadline that has passed, so that its kubelet or its controller fails it.

    No disruption budget applies, and the grace period does. A pod's deadline can only be lowered, and 1 is the least.
    """
    body = {"metadata": {"uid": uid, "annotations": {names.EXPIRED: why}}, "spec": {"activeDeadlineSeconds": 1}}
    await api.unless({404, 409}, "PATCH", path(resource, namespace, name), body, content_type=MERGE)
