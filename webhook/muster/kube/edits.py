"""The changes that muster makes to users' objects. Each names the UID, so it cannot hit a successor of that name."""

from muster import names
from muster.kube.client import MERGE, STRATEGIC, Api, Json, path

NOT_WAITING: Json = {"labels": {names.WAITING: None}, "annotations": {names.CAUSE: None}}


async def nominate(api: Api, namespace: str, name: str, uid: str, node: str, *, may_be_bound: bool = True) -> None:
    body = {"metadata": {"uid": uid}, "status": {"nominatedNodeName": node or None}}
    # 422 is for a pod that has been bound meanwhile, and also what an admission policy answers.
    expected = {404, 409, 422} if may_be_bound else {404, 409}
    await api.unless(expected, "PATCH", path("pods", namespace, name, "status"), body, content_type=MERGE)


async def lift_gate(api: Api, namespace: str, name: str, uid: str, metadata: Json | None = None) -> None:
    gates = [{"$patch": "delete", "name": names.GATE}]
    body = {"metadata": {"uid": uid, **(metadata or {})}, "spec": {"schedulingGates": gates}}
    await api.patch(path("pods", namespace, name), body, STRATEGIC)


async def hold_job(api: Api, namespace: str, name: str, uid: str, held: bool) -> None:
    body = {"metadata": {"uid": uid, "annotations": {names.HELD: "true" if held else None}}, "spec": {"suspend": held}}
    await api.unless({404, 409}, "PATCH", path("jobs", namespace, name), body, content_type=MERGE)


async def expire(api: Api, resource: str, namespace: str, name: str, uid: str, why: str) -> None:
    """Gives a pod or a Job a deadline that has passed, so that its kubelet or its controller fails it.

    No disruption budget applies, and the grace period does. A pod's deadline can only be lowered, and 1 is the least.
    """
    body = {"metadata": {"uid": uid, "annotations": {names.EXPIRED: why}}, "spec": {"activeDeadlineSeconds": 1}}
    await api.unless({404, 409}, "PATCH", path(resource, namespace, name), body, content_type=MERGE)
