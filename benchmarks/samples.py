"""Objects of the size that an API server really sends."""

import time

from muster import names
from muster.core.values.dates import rfc3339
from tests.cluster.objects import gang, pod

_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]


def stored_pod():
    """About 7 KB of JSON, most of which muster has no use for."""
    pod = gang("train", 8, count=1, queue="open", memory="4Gi", labels={"app": "train", "team": "ml"})[0]
    variables = [{"name": f"SETTING_{n}", "value": f"value-of-setting-number-{n}"} for n in range(36)]
    mounts = [{"name": f"volume-{n}", "mountPath": f"/mnt/volume-{n}", "readOnly": True} for n in range(4)]
    pod["spec"]["containers"][0] |= {"env": variables, "volumeMounts": mounts}
    pod["spec"] |= {
        "volumes": [{"name": each["name"], "configMap": {"name": each["name"], "defaultMode": 420}} for each in mounts],
        "tolerations": _TOLERATIONS,
        "schedulerName": "default-scheduler",
        "priority": 0,
    }
    owned = {f'k:{{"name":"{each["name"]}"}}': {".": {}, "f:name": {}, "f:value": {}} for each in variables + mounts}
    pod["metadata"] |= {
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "resourceVersion": "1",
        "managedFields": [{"manager": "kubectl", "operation": "Update", "fieldsV1": {"f:spec": {"f:env": owned}}}],
    }
    kinds = ("Initialized", "Ready", "ContainersReady", "PodScheduled", "PodReadyToStartContainers")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:00:01Z"} for kind in kinds]
    return pod | {"status": {"phase": "Running", "conditions": conditions}}


def waiting_pod(name, namespace, queue, notes=None):
    """A pod of one CPU, as the webhook has stamped and gated it. Its name is also its UID."""
    stamps = {names.ASSIGNED_QUEUE: queue, names.USER: "ann", "muster.sh/groups": '["ml"]'}
    body = pod(name, queue=queue, notes=stamps | (notes or {}), schedulingGates=[{"name": names.GATE}])
    body["metadata"] |= {"namespace": namespace, "uid": name, "resourceVersion": "1"}
    body["metadata"]["creationTimestamp"] = rfc3339(time.time())
    body["spec"]["tolerations"] = _TOLERATIONS
    return body | {"status": {"phase": "Pending"}}
