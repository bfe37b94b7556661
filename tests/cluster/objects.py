"""Builders for Kubernetes objects."""

import json
import time

from muster.core.values.dates import rfc3339

YK = "yunikorn.apache.org/"
GPU = "nvidia.com/gpu"
LIMIT, KUEUE_LIMIT = "muster.sh/time-limit", "kueue.x-k8s.io/max-exec-time-seconds"
OPPORTUNISTIC = "muster.sh/opportunistic"


def container(cpu=1, name="main", seconds=None, gpu=0, memory=None, **fields):
    resources = {"requests": {"cpu": str(cpu)} if cpu else {}}
    if memory:
        resources["requests"]["memory"] = memory
    if gpu:
        resources["limits"] = {GPU: str(gpu)}
    command = {"command": ["sleep", str(seconds)]} if seconds is not None else {}
    return {"name": name, "image": "busybox", "resources": resources, **command, **fields}


def pod(name, cpu=1, *, queue=None, labels=None, notes=None, seconds=None, gpu=0, memory=None, owner=None, **spec):
    meta = {"name": name, "labels": dict(labels or {}), "annotations": dict(notes or {})}
    if queue:
        meta["labels"]["muster.sh/queue"] = queue
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        meta["ownerReferences"] = [{**reference, "controller": True, **_identity(owner)}]
    main = container(cpu, seconds=seconds, gpu=gpu, memory=memory)
    spec = {"containers": [main], "restartPolicy": "Never", **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def _identity(owner):
    return {key: owner["metadata"][key] for key in ("name", "uid")}


def pods(prefix, count, cpu=1, **fields):
    return [pod(f"{prefix}-{index}", cpu, **fields) for index in range(count)]


def gang(name, size, cpu=1, *, count=None, labels=None, notes=None, **fields):
    labels, notes = {"muster.sh/gang": name, **(labels or {})}, {"muster.sh/gang-size": str(size), **(notes or {})}
    return pods(name, size if count is None else count, cpu, labels=labels, notes=notes, **fields)


def task_groups(**groups):
    """Each group is (count, CPUs), or (count, minResource)."""
    return json.dumps(
        [
            {"name": name, "minMember": count, "minResource": size if isinstance(size, dict) else {"cpu": size}}
            for name, (count, size) in groups.items()
        ]
    )


def member(name, gang_name, group, cpu=1, *, groups=None, notes=None, **fields):
    notes = {**({"muster.sh/task-groups": groups} if groups else {}), **(notes or {})}
    return pod(name, cpu, labels={"muster.sh/gang": gang_name, "muster.sh/task-group": group}, notes=notes, **fields)


def driver(app, executors=None, *, labels=None, notes=None, **fields):
    """`executors` is what the driver declares, as for `task_groups`."""
    declared = {"muster.sh/task-groups": task_groups(driver=(1, 1), executor=executors)} if executors else {}
    labels = {"spark-role": "driver", "spark-app-selector": app, **(labels or {})}
    return pod(f"{app}-driver", labels=labels, notes={**declared, **(notes or {})}, **fields)


def executor(app, number, cpu=1, *, labels=None, **fields):
    labels = {"spark-role": "executor", "spark-app-selector": app, **(labels or {})}
    return pod(f"{app}-exec-{number}", cpu, labels=labels, **fields)


def yunikorn_pod(name, app, group, groups, cpu=1, *, policy="", **fields):
    notes = {f"{YK}task-group-name": group, f"{YK}task-groups": groups, f"{YK}schedulingPolicyParameters": policy}
    return pod(name, cpu, labels={"applicationId": app}, notes=notes, schedulerName="yunikorn", **fields)


def template_of(one):
    return {"metadata": {key: one["metadata"][key] for key in ("labels", "annotations")}, "spec": one["spec"]}


def thing(api_version, kind, name, labels=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **fields}


def job(name, size, cpu=1, *, as_gang=False, job_spec=None, **fields):
    spec = {"parallelism": size, "completions": size, "template": template_of(pod(name, cpu, **fields))}
    return thing("batch/v1", "Job", name, {"muster.sh/gang": name} if as_gang else {}, spec=spec | (job_spec or {}))


def cron_job(name, **fields):
    spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": job(name, 1, **fields)["spec"]}}
    return thing("batch/v1", "CronJob", name, spec=spec)


def limited(body, limit):
    body["metadata"].setdefault("annotations", {})[LIMIT] = limit
    return body


def opportunistic(body, value="true"):
    body["metadata"].setdefault("labels", {})[OPPORTUNISTIC] = value
    return body


def replicated(kind, name, size, cpu=1, *, labels=None, **fields):
    template = template_of(pod(name, cpu, labels={"app": name, **(labels or {})}, restartPolicy="Always", **fields))
    spec = {"replicas": size, "selector": {"matchLabels": {"app": name}}, "template": template}
    return thing("apps/v1", kind, name, spec=spec)


def priority_class(value, **fields):
    return thing("scheduling.k8s.io/v1", "PriorityClass", f"priority-{value}", value=value, **fields)


PEERS = {"volcano": "scheduling.volcano.sh/v1beta1", "coscheduling": "scheduling.x-k8s.io/v1alpha1"}


def pod_group(peer, name, size, **spec):
    return thing(PEERS[peer], "PodGroup", name, spec={"minMember": size, **spec})


def pod_group_definition(api_version):
    return definition(api_version, "PodGroup")


def definition(api_version, kind, scope="Namespaced"):
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    if kind != "PodGroup":  # Volcano's has no status subresource.
        spec["versions"][0]["subresources"] = {"status": {}}
    body = thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
    body["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return body


def resource_quota(cpu):
    return thing("v1", "ResourceQuota", "team", spec={"hard": {"requests.cpu": str(cpu)}})


def queue(name, *children, max=None, guaranteed=None, properties=None, **fields):
    """A bare number for `max` or `guaranteed` is CPUs."""
    limits = {"max": max, "guaranteed": guaranteed}
    resources = {key: size if isinstance(size, dict) else {"vcore": size} for key, size in limits.items() if size}
    return {"name": name, "resources": resources, "properties": properties or {}, "queues": list(children), **fields}


def booking(name, starts_in, duration="4h", **fields):
    return {"name": name, "start": rfc3339(time.time() + starts_in), "duration": duration, **fields}


def queue_file(*queues, acl="*", properties=None, **partition):
    root = queue("root", *queues, submitacl=acl, properties=properties)
    return json.dumps({"partitions": [{"name": "default", "queues": [root], **partition}]}, indent=1)
