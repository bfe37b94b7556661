"""The changes that muster makes to users' objects. Each names the UID, so it cannot hit a successor of that name."""

from muster import names
from muster.kube.client import JSON_PATCH, MERGE, STRATEGIC, Api, ApiError, Json, path

JOB_TRACKING = "batch.kubernetes.io/job-tracking"
NOT_WAITING: Json = {"labels": {names.WAITING: None}, "annotations": {names.CAUSE: None}}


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
    await api.patch(path("pods", namespace, name), body, STRATEGIC)


async def hold_job(api: Api, namespace: str, name: str, uid: str, held: bool) -> None:
    """Does nothing to a Job that its user has suspended, however lately."""
    url, mark = path("jobs", namespace, name), _annotation(names.HELD)
    suspend = {"op": "add", "path": "/spec/suspend", "value": held}
    if not held:
        await _patch_if(api, url, {"/metadata/uid": uid, mark: "true"}, {"op": "remove", "path": mark}, suspend)
        return
    runs: Json = {"/metadata/uid": uid, "/spec/suspend": False}
    if not await _patch_if(api, url, runs, {"op": "add", "path": mark, "value": "true"}, suspend):
        first = {"op": "add", "path": "/metadata/annotations", "value": {names.HELD: "true"}}
        await _patch_if(api, url, runs | {"/metadata/annotations": None}, first, suspend)


async def unmark_job(api: Api, namespace: str, name: str, uid: str) -> None:
    """For a Job that its user resumed. With the mark left on, their next suspension would pass for muster's."""
    remove = {"op": "remove", "path": _annotation(names.HELD)}
    await _patch_if(api, path("jobs", namespace, name), {"/metadata/uid": uid, "/spec/suspend": False}, remove)


async def untrack(api: Api, namespace: str, name: str, uid: str) -> None:
    """As the Job controller does when it suspends: the pod's end then costs no retry and no back-off."""
    meta = {"uid": uid, "annotations": {names.UNTRACKED: "true"}, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}
    await api.unless({404, 409}, "PATCH", path("pods", namespace, name), {"metadata": meta}, content_type=STRATEGIC)


async def track(api: Api, namespace: str, name: str, uid: str) -> None:
    """Undoes `untrack` for a pod that stays. Its success would otherwise go uncounted."""
    meta = {"uid": uid, "annotations": {names.UNTRACKED: None}, "finalizers": [JOB_TRACKING]}
    try:
        await api.unless({404, 409}, "PATCH", path("pods", namespace, name), {"metadata": meta}, content_type=STRATEGIC)
    except ApiError as error:
        if "is being deleted" not in error.message:
            raise


async def open_pod_group(api: Api, url: str, version: str) -> None:
    """Volcano's controllers make no pods until its scheduler says this. Its CRD may have no status subresource."""
    body = {"metadata": {"resourceVersion": version}, "status": {"phase": "Inqueue"}}
    if not await api.unless({404, 409}, "PATCH", f"{url}/status", body, content_type=MERGE):
        await api.unless({404, 409}, "PATCH", url, body, content_type=MERGE)


def _annotation(key: str) -> str:
    return f"/metadata/annotations/{key.replace('/', '~1')}"


async def _patch_if(api: Api, url: str, expected: Json, *steps: Json) -> bool:
    tests = [{"op": "test", "path": pointer, "value": value} for pointer, value in expected.items()]
    try:
        return await api.unless({404, 409}, "PATCH", url, [*tests, *steps], content_type=JSON_PATCH)
    except ApiError as error:
        if not error.message.startswith("the server rejected our request"):  # A policy's 422 has its own words.
            raise
        return False


async def expire(api: Api, resource: str, namespace: str, name: str, uid: str, why: str) -> None:
    """Gives a pod or a Job a deadline that has passed, so that its kubelet or its controller fails it.

    No disruption budget applies, and the grace period does. A pod's deadline can only be lowered, and 1 is the least.
    """
    body = {"metadata": {"uid": uid, "annotations": {names.EXPIRED: why}}, "spec": {"activeDeadlineSeconds": 1}}
    await api.unless({404, 409}, "PATCH", path(resource, namespace, name), body, content_type=MERGE)
