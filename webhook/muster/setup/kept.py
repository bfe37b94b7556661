"""What outlives muster unless the administrator asks to delete it: their own files, and the usage history."""

from muster import names
from muster.admission import issuing
from muster.admission.serving import SECRET, files_of
from muster.core.values.model import Key
from muster.kube.client import Api, Json, path

_DEFINITIONS = "apiextensions.k8s.io/v1/customresourcedefinitions"
_REPORTS = path(_DEFINITIONS, name="usagereports.muster.sh")
_QUEUE_RECORDS = path(_DEFINITIONS, name="queueusages.muster.sh")
_JOBS = path(_DEFINITIONS, name="jobhistories.muster.sh")
_RUN_TIMES = path("configmaps", names.SYSTEM_NAMESPACE, names.HISTORY_CONFIGMAP)
USAGE_HISTORY = (_REPORTS, _QUEUE_RECORDS, _JOBS, _RUN_TIMES)
LAST_GOOD_QUEUES = path("configmaps", names.SYSTEM_NAMESPACE, names.LAST_GOOD_CONFIGMAP)
_SCRAPERS_TOKEN = path("secrets", names.SYSTEM_NAMESPACE, "muster-metrics-token")  # It goes with its ServiceAccount.
_MUSTERS_OWN = (_RUN_TIMES, LAST_GOOD_QUEUES, SECRET, _SCRAPERS_TOKEN)
_IN_EVERY_NAMESPACE = "kube-root-ca.crt"


async def find_kept(api: Api, queue_file: Key) -> dict[str, str]:
    """Returns a description of each object that must stay, by its URL."""
    kept = await _queue_file(api, queue_file) | await _usage_history(api)
    if issuing.is_foreign(files_of(await api.find(SECRET))):
        kept[SECRET] = f"your certificate, in Secret {names.SYSTEM_NAMESPACE}/{names.CERTIFICATE_SECRET}"
    for namespace in (names.SYSTEM_NAMESPACE, names.PLACEHOLDER_NAMESPACE):
        kept = await _files_in(api, namespace) | kept
        has_reports = namespace == names.SYSTEM_NAMESPACE and _REPORTS in kept
        if has_reports or any(f"/namespaces/{namespace}/" in url for url in kept):
            kept[path("namespaces", name=namespace)] = f"namespace {namespace}, for what it holds"
    return kept


async def _queue_file(api: Api, where: Key) -> dict[str, str]:
    url = path("configmaps", where.namespace, where.name)
    if not (file := await api.find(url)):
        return {}
    kept = {url: f"the queue file, in ConfigMap {where}"}
    last_good = await api.find(LAST_GOOD_QUEUES)
    if last_good and _queues_in(last_good) != _queues_in(file):
        copy = Key(names.SYSTEM_NAMESPACE, names.LAST_GOOD_CONFIGMAP)
        kept[LAST_GOOD_QUEUES] = f"the queue file that was last in force, which differs, in ConfigMap {copy}"
    return kept


def _queues_in(config_map: Json) -> object:
    return config_map.get("data", {}).get(names.QUEUES_KEY)


async def _usage_history(api: Api) -> dict[str, str]:
    kept = {}
    if await _items(api, f"{path('usagereports')}?limit=1"):
        kept[_REPORTS] = "the usage history, in the UsageReports and their CRD"
    if any(each.get("status", {}).get("pastUsage") for each in await _items(api, path("queueusages"))):
        kept[_QUEUE_RECORDS] = "the past usage that fair share goes by, in the QueueUsages and their CRD"
    if await _items(api, f"{path('jobhistories')}?limit=1"):
        kept[_JOBS] = "the history of jobs, in the JobHistories and their CRD"
    if await api.find(_RUN_TIMES):
        kept[_RUN_TIMES] = f"the history of run times, in ConfigMap {names.SYSTEM_NAMESPACE}/{names.HISTORY_CONFIGMAP}"
    return kept


async def _files_in(api: Api, namespace: str) -> dict[str, str]:
    """Describes the ConfigMaps and Secrets that muster did not make, such as a pull secret or an old queue file."""
    found = {}
    for kind, resource in (("ConfigMap", "configmaps"), ("Secret", "secrets")):
        for name in (each["metadata"]["name"] for each in await _items(api, path(resource, namespace))):
            url = path(resource, namespace, name)
            if name != _IN_EVERY_NAMESPACE and url not in _MUSTERS_OWN:
                found[url] = f"{kind} {namespace}/{name}, which muster did not make"
    return found


async def _items(api: Api, url: str) -> list[Json]:
    """Returns the objects at that URL, or none if their kind is not installed."""
    return list((await api.find(url) or {}).get("items", ()))
