"""Finds out what a file's objects would be once created, by dry runs with the caller's own rights."""

import secrets
from dataclasses import dataclass, field

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from muster import names
from muster.dialects import jobs
from muster.dialects.marks import MAX_MEMBERS
from muster.dialects.yaml_nodes import YamlError, load_documents, objects_in
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, Json, url_of

_WORKLOADS = ("Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")
_DEPENDENCIES = ("PodGroup", "PersistentVolumeClaim")


@dataclass
class Outcome:
    subject: str
    namespace: str
    refusal: str = ""
    warnings: list[str] = field(default_factory=list)
    job: k8s.Job | None = None
    pods: list[k8s.Pod] = field(default_factory=list)
    dependency: Json | None = None  # An object that pods may wait for.


def objects_of(text: str) -> list[Json]:
    for each in objects_in(load_documents(text)):  # This reader enforces size limits, and knows line numbers.
        if not all(isinstance(each.get(key).value, str) for key in ("apiVersion", "kind")):
            raise YamlError(each.line, "this is not a Kubernetes object, which has an apiVersion and a kind")
        if not isinstance(each.get("metadata").value, dict):
            raise YamlError(each.line, "the object has no metadata")
    yaml = YAML(typ="safe", pure=True)
    yaml.version = 1, 1  # As kubectl reads it.
    try:
        documents = msgspec.json.decode(msgspec.json.encode(list(yaml.load_all(text))))
    except (YAMLError, TypeError, ValueError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise YamlError(line, f"it cannot be turned into JSON: {getattr(error, 'problem', error)}") from None
    opened = (each["items"] if isinstance(each.get("items"), list) else [each] for each in documents if each)
    return [item for items in opened for item in items]


def is_understood(body: Json) -> bool:
    is_built_in = body["apiVersion"] in ("v1", "apps/v1", "batch/v1")
    return body["kind"] in _DEPENDENCIES or (is_built_in and body["kind"] in ("Pod", *_WORKLOADS))


async def rehearse(api: Api, body: Json) -> Outcome:
    kind, meta = body["kind"], body["metadata"]
    namespace, name = str(meta.get("namespace") or api.namespace), meta.get("name") or meta.get("generateName", "")
    outcome = Outcome(f"{kind.lower()} {namespace}/{name}", namespace)
    try:
        stored = await _create(api, body, outcome)
        if kind == "CronJob":
            made = stored["spec"]["jobTemplate"]
            job = {"apiVersion": "batch/v1", "kind": "Job", **made, "metadata": _metadata_from(stored, made)}
            stored = await _create(api, job, outcome)
        if kind in _DEPENDENCIES:
            outcome.dependency = stored
        elif kind == "Pod":
            outcome.pods = [msgspec.convert(stored, k8s.Pod)]
        else:
            await _add_pods(api, stored, outcome)
    except ApiError as error:
        if error.status == 401 or (error.status >= 500 and "webhook" not in error.message):
            raise
        outcome.refusal = error.message.partition("denied the request: ")[2] or error.message
    return outcome


async def _add_pods(api: Api, workload: Json, outcome: Outcome) -> None:
    count, template = workload["spec"].get("replicas", 1), workload["spec"]["template"]
    if workload["kind"] == "Job":
        outcome.job = msgspec.convert(workload, k8s.Job)
        count = jobs.size(outcome.job)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata_from(workload, template), "spec": template["spec"]}
    first = msgspec.convert(await _create(api, pod, outcome), k8s.Pod)
    for number in range(min(count, MAX_MEMBERS)):
        meta = first.metadata
        meta = msgspec.structs.replace(meta, uid=f"{meta.uid}-{number}", name=f"{meta.name}-{number}")
        outcome.pods.append(msgspec.structs.replace(first, metadata=meta))


def _metadata_from(owner: Json, template: Json) -> Json:
    """Returns the metadata that the owner's controller would give an object made from the template.

    The submitter's annotations are left out, because the caller stands in for the controller and is stamped anew.
    """
    meta, own = owner["metadata"], template.get("metadata", {})
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {key: meta[key] for key in ("name", "uid")}
    annotations = {
        key: text for key, text in own.get("annotations", {}).items() if key not in (names.USER, names.GROUPS)
    }
    made = {"generateName": f"{meta['name']}-", "ownerReferences": [reference | {"controller": True}]}
    return {"labels": own.get("labels", {}), "annotations": annotations} | made


async def _create(api: Api, body: Json, outcome: Outcome) -> Json:
    """Returns the object as the API server would store it. If its name is taken, another name is tried."""
    url, meta = url_of(body, outcome.namespace, named=False), body["metadata"]
    try:
        async with api.open("POST", url, body, params={"dryRun": "All"}) as response:
            warnings = (each.partition('"')[2].removesuffix('"') for each in response.headers.getall("Warning", ()))
            unquoted = [each.replace('\\"', '"') for each in warnings]
            outcome.warnings = list(dict.fromkeys((*outcome.warnings, *unquoted)))
            return msgspec.json.decode(await response.read(), type=Json)
    except ApiError as error:
        if error.status != 409 or not meta.get("name"):
            raise
    renamed = meta | {"name": f"{meta['name'][:45]}-{secrets.token_hex(3)}"}
    return await _create(api, body | {"metadata": renamed}, outcome)
