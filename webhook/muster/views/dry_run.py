"""Finds out what a file's objects would be once created, by dry runs with the caller's own rights."""

import secrets
from dataclasses import dataclass, field

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from muster import names
from muster.admission.workload_acceptance import REFUSED
from muster.answers import object_pods
from muster.dialects import jobs
from muster.dialects.marks import Invalid
from muster.dialects.questions import LikePods, Unsubmitted
from muster.dialects.workloads import job_object, job_set
from muster.dialects.workloads.gangs import stages_of
from muster.dialects.workloads.job_object import JobObject, Stored
from muster.dialects.workloads.kinds import BUILT_IN_KINDS, TRAIN_JOB, Kind, kind_of, operators_kind
from muster.dialects.yaml_nodes import YamlError, load_documents, objects_in
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, Json, path, url_of
from muster.views.rights import unless_forbidden

_DEPENDENCIES = ("PodGroup", "PersistentVolumeClaim")


@dataclass
class Outcome:
    work: Unsubmitted
    namespace: str
    refusal: str = ""
    warnings: list[str] = field(default_factory=list)
    dependency: Json | None = None  # An object that pods may wait for.
    job_object: JobObject | None = None
    unknown: str = ""  # Why the pods of an operator's object cannot be foreseen.
    note: str = ""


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
    named = body["apiVersion"], body["kind"]
    is_workload = kind_of(*named) in BUILT_IN_KINDS or operators_kind(*named) is not None
    return is_workload or named == ("v1", "Pod") or body["kind"] in _DEPENDENCIES


async def rehearse(api: Api, body: Json, file: list[Json]) -> Outcome:
    """`file` has all the objects that would be applied together with this one."""
    operators = operators_kind(body["apiVersion"], body["kind"])
    kind, meta = body["kind"], body["metadata"]
    namespace, name = str(meta.get("namespace") or api.namespace), meta.get("name") or meta.get("generateName", "")
    outcome = Outcome(Unsubmitted(f"{operators.name if operators else kind.lower()} {namespace}/{name}"), namespace)
    try:
        stored = await _create(api, body, outcome)
        if kind == "CronJob":
            made = stored["spec"]["jobTemplate"]
            job = {"apiVersion": "batch/v1", "kind": "Job", **made, "metadata": _metadata_from(stored, made)}
            stored = await _create(api, job, outcome)
        if operators:
            await _add_object(api, operators, stored, file, outcome)
        elif kind in _DEPENDENCIES:
            outcome.dependency = stored
        elif kind == "Pod":
            outcome.work.pods = [LikePods(msgspec.convert(stored, k8s.Pod))]
        else:
            await _add_pods(api, stored, outcome)
    except ApiError as error:
        if error.status == 401 or (error.status >= 500 and "webhook" not in error.message):
            raise
        outcome.refusal = _cause_of(error)
        if operators and error.status == 404 and "namespaces" not in error.message:
            outcome.refusal = f"the cluster does not serve {kind} in {body['apiVersion']}; is its operator installed?"
    return outcome


def _cause_of(error: ApiError) -> str:
    return error.message.partition("denied the request: ")[2] or error.message


async def _add_object(api: Api, kind: Kind, stored: Json, file: list[Json], outcome: Outcome) -> None:
    """Adds an operator's object and its first pods. The caller tries those, and may lack rights of the operator's."""
    runtime = await _runtime_of(api, stored, file) if kind is TRAIN_JOB else None
    work = outcome.work
    work.kind, work.api_version, work.runtime = kind.name, stored["apiVersion"], runtime
    work.operators_object = msgspec.convert(stored, Stored)
    job = job_object.read(kind, work.api_version, work.operators_object, runtime)
    job = outcome.job_object = object_pods.as_foreseen(job)
    outcome.refusal = next((each for each in outcome.warnings if each.startswith(REFUSED)), "")
    if not job.layout:
        outcome.unknown = job.problem or "its runtime does not exist, or you may not read it"
    elif len(stages_of(job.layout)) > 1:
        outcome.note = "this is for its first stage, and each later one queues when its turn comes"
    try:
        for each in object_pods.first_sets(job):
            # The object's own warnings cover its pods, which would get others for being bare.
            pod, unheard = object_pods.pod_to_try(job, stored, each), Outcome(work, outcome.namespace)
            work.pods.append(LikePods(msgspec.convert(await _create(api, pod, unheard), k8s.Pod), pod_set=each.name))
    except ApiError as error:
        work.pods, outcome.unknown = [], f"a dry run of one in your name was refused: {_cause_of(error)}"
    except Invalid as error:
        work.pods, outcome.unknown = [], str(error)


async def _runtime_of(api: Api, train_job: Json, file: list[Json]) -> Json | None:
    kind, name = job_set.runtime_named(train_job.get("spec", {}))
    found = next((each for each in file if (each["kind"], each["metadata"].get("name")) == (kind, name)), None)
    if not found and kind in job_set.RUNTIMES and names.is_object_name(name):
        namespace = "" if kind.startswith("Cluster") else train_job["metadata"]["namespace"]
        with unless_forbidden():
            found = await api.find(path(job_set.RUNTIMES[kind], namespace, name))
    return found.get("spec") if found else None


async def _add_pods(api: Api, workload: Json, outcome: Outcome) -> None:
    count, template = workload["spec"].get("replicas", 1), workload["spec"]["template"]
    if workload["kind"] == "Job":
        outcome.work.job = msgspec.convert(workload, k8s.Job)
        count = jobs.size(outcome.work.job)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata_from(workload, template), "spec": template["spec"]}
    first = msgspec.convert(await _create(api, pod, outcome), k8s.Pod)
    if count:
        outcome.work.pods.append(LikePods(first, count))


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
