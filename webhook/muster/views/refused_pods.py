"""Why a workload's controller could not create its pods. The API server's refusal goes only to that controller."""

from muster.dialects import jobs
from muster.kube.client import Api, Json, path
from muster.views.lookup import Work
from muster.views.rights import unless_forbidden


async def refusal_of_pods(api: Api, work: Work) -> str:
    """Returns the refusal that the controller last reported, or "" if there is none that the caller may read."""
    with unless_forbidden():
        return (await _refusal(api, work)).removeprefix("Error creating: ")
    return ""


async def _refusal(api: Api, work: Work) -> str:
    live = sum(not each.has_ended for each in work.pods)
    if work.job:
        is_short = not jobs.is_finished(work.job) and live < jobs.pods_wanted(work.job)
        return await _failed_create(api, work.job.metadata.uid) if is_short else ""
    if work.kind not in ("deployment", "replicaset", "statefulset"):
        return ""
    found: Json = await api.find(path(f"{work.kind}s", api.namespace, work.name)) or {}
    if work.kind == "statefulset":
        return await _failed_create(api, found["metadata"]["uid"]) if found and live < found["spec"]["replicas"] else ""
    conditions = found.get("status", {}).get("conditions", ())
    return str(next((each["message"] for each in conditions if each["type"] == "ReplicaFailure"), ""))


async def _failed_create(api: Api, uid: str) -> str:
    events = (await api.get(path("events", api.namespace), fieldSelector=f"involvedObject.uid={uid}"))["items"]
    tries = [each for each in events if each.get("reason") in ("FailedCreate", "SuccessfulCreate")]
    last: Json = max(
        tries, key=lambda each: (each.get("lastTimestamp") or "", each["reason"] == "FailedCreate"), default={}
    )
    return str(last["message"]) if last.get("reason") == "FailedCreate" else ""
