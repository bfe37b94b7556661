"""KubeRay 1.7: RayCluster, RayJob and RayService. No Ray runs, so a RayJob ends when its submitter does."""

import copy
import secrets
from collections import Counter

from kubernetes.utils import parse_quantity

from tests.cluster.objects import PEERS
from tests.cluster.operators.base import (
    Operator,
    child,
    conditions,
    digest,
    extended,
    has_condition,
    is_leaving,
    is_ready,
    labels_of,
    name_of,
    notes_of,
    phase_of,
    pod_from,
)

CLUSTER, GROUP, NODE_TYPE = "ray.io/cluster", "ray.io/group", "ray.io/node-type"
FAULT_TOLERANT = "ray.io/ft-enabled"
VOLCANO_QUEUE = "volcano.sh/queue-name"
_FROM_NAME, _FROM_KIND = "ray.io/originated-from-cr-name", "ray.io/originated-from-crd"
_POD_HASH, _CLUSTER_HASH = "ray.io/upgrade-strategy-recreate-hash", "ray.io/hash-without-replicas-and-workers-to-delete"
_REDIS_FINALIZER, _JOB_FINALIZER = "ray.io/gcs-ft-redis-cleanup-finalizer", "ray.io/rayjob-finalizer"
_CREATED_BY = {"app.kubernetes.io/created-by": "kuberay-operator"}
_SUBMITTER = {
    "name": "ray-job-submitter",
    "image": "busybox",
    "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
}


class KubeRay(Operator):
    name = "kuberay"
    kinds = ("RayCluster", "RayJob", "RayService")
    makes = ("Pod", "Job")
    rights = {"podgroups": ["*"]}
    uses_volcano = False  # As with --batch-scheduler=volcano.

    async def reconcile(self, body):
        await {"RayCluster": self._cluster, "RayJob": self._job, "RayService": self._service}[body["kind"]](body)

    async def _set_finalizers(self, body, *finalizers):
        await self.update(body | {"metadata": body["metadata"] | {"finalizers": finalizers}})

    # RayCluster

    async def _cluster(self, cluster):
        spec, pods = cluster["spec"], list(self.owned(cluster, "Pod").values())
        if is_leaving(cluster):
            await self._clean_redis(cluster, pods)
        elif notes_of(cluster).get(FAULT_TOLERANT) == "true" and not cluster["metadata"].get("finalizers"):
            await self._set_finalizers(cluster, _REDIS_FINALIZER)
        elif spec.get("suspend") or (pods and has_condition(cluster, "RayClusterSuspending")):
            self.note_suspension(cluster)
            await self.delete(*pods)
            states = conditions(RayClusterSuspending=pods, RayClusterSuspended=not pods)
            await self.set_status(cluster, state="" if pods else "suspended", conditions=states)
        elif _must_recreate(spec, pods):
            await self.delete(*pods)
        else:
            await self._keep_pods(cluster, pods)

    async def _keep_pods(self, cluster, pods):
        spec, name = cluster["spec"], name_of(cluster)
        self.failures.update(each.metadata.name for each in self.lost(cluster))
        if labels_of(cluster).get(_FROM_KIND) != "RayJob":
            await self._make_pod_group(cluster, spec)
        await self.delete(*(each for each in pods if phase_of(each) in ("Failed", "Succeeded")))
        for group, template, count in _groups(spec):
            present = [each for each in pods if labels_of(each)[GROUP] == group]
            await self.delete(*[each for each in present if not is_leaving(each)][count:])
            prefix = f"{name}-head-" if group == "headgroup" else f"{name}-{group}-worker-"
            for _ in range(count - len(present)):
                await self.create(pod_from(cluster, prefix, self._template(cluster, group, template)))
        is_whole = sum(map(is_ready, pods)) == sum(count for *_, count in _groups(spec))
        states = conditions(RayClusterProvisioned=is_whole, RayClusterSuspended=False)
        await self.set_status(cluster, state="ready" if is_whole else "", conditions=states)

    def _template(self, cluster, group, template):
        role = "head" if group == "headgroup" else "worker"
        labels = {CLUSTER: name_of(cluster), GROUP: group, NODE_TYPE: role, "ray.io/is-ray-node": "yes", **_CREATED_BY}
        notes = {_POD_HASH: _hash(cluster["spec"])} if role == "head" else {}
        return self._for_volcano(cluster, group, extended(template, labels, notes))

    async def _clean_redis(self, cluster, pods):
        await self.delete(*pods)
        if job := next(iter(self.owned(cluster, "Job").values()), None):
            if has_condition(job, "Complete", "Failed"):
                await self._set_finalizers(cluster)
        elif not any(labels_of(each)[NODE_TYPE] == "head" for each in pods):
            head = self._template(cluster, "headgroup", cluster["spec"]["headGroupSpec"]["template"])
            size = {"cpu": "200m", "memory": "256Mi"}
            main = head["spec"]["containers"][0] | {"resources": {"requests": size, "limits": size}}
            template = extended(head, {NODE_TYPE: "redis-cleanup"}, containers=[main], restartPolicy="Never")
            spec = {"backoffLimit": 0, "activeDeadlineSeconds": 300, "template": template}
            name = f"{name_of(cluster)}-redis-cleanup"
            await self.create(child(cluster, "Job", name, labels_of(template), notes_of(template), spec=spec))

    # RayJob

    async def _job(self, job):
        spec, state = job["spec"], job.get("status", {}).get("jobDeploymentStatus", "")
        children = [*self.owned(job, "RayCluster").values(), *self.owned(job, "Job").values()]
        if is_leaving(job):
            await self._set_finalizers(job)
        elif spec.get("suspend") and not spec.get("shutdownAfterJobFinishes"):  # No state follows this one.
            self.failures.add("ValidationFailed")
            await self.set_status(job, jobDeploymentStatus="ValidationFailed", reason="ValidationFailed")
        elif not job["metadata"].get("finalizers"):
            await self._set_finalizers(job, _JOB_FINALIZER)
        elif not state or (state == "Suspended" and not spec.get("suspend")):
            await self.set_status(job, jobDeploymentStatus="Initializing", rayClusterName=_cluster_name(job))
        elif state in ("Initializing", "Running") and spec.get("suspend"):
            self.note_suspension(job)
            await self.set_status(job, jobDeploymentStatus="Suspending")
        elif state == "Suspending" and children:
            await self.delete(*children)
        elif state == "Suspending":
            await self.set_status(job, jobDeploymentStatus="Suspended", rayClusterName=None, jobStatus=None)
        elif state == "Initializing":
            await self._initialize(job)
        elif state == "Running":
            await self._follow(job)
        elif state in ("Complete", "Failed") and spec.get("shutdownAfterJobFinishes"):
            await self.delete(*self.owned(job, "RayCluster").values())

    async def _initialize(self, job):
        spec, name = job["spec"], job["status"]["rayClusterName"]
        submitter = spec.get("submitterPodTemplate", {"spec": {"containers": [_SUBMITTER], "restartPolicy": "Never"}})
        await self._make_pod_group(job, spec["rayClusterSpec"], submitter)
        if not (cluster := self.owned(job, "RayCluster").get(name)):
            labels = labels_of(job) | _origin(job) | {"ray.io/job-submission-mode": "K8sJobMode"}
            await self.create(child(job, "RayCluster", name, labels, notes_of(job), spec=spec["rayClusterSpec"]))
        elif cluster.get("status", {}).get("state") == "ready":
            labels = _origin(job) | _CREATED_BY
            template = self._for_volcano(job, "submittergroup", extended(submitter, labels))
            await self.create(child(job, "Job", name_of(job), labels, spec={"backoffLimit": 2, "template": template}))
            await self.set_status(job, jobDeploymentStatus="Running", jobStatus="RUNNING")

    async def _follow(self, job):
        cluster = self.owned(job, "RayCluster").get(job["status"]["rayClusterName"])
        submitter = self.owned(job, "Job").get(name_of(job), {})
        has_lost_head = not cluster or any(each.metadata.labels[NODE_TYPE] == "head" for each in self.lost(cluster))
        if has_condition(submitter, "Complete"):
            await self.set_status(job, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED", succeeded=1)
        elif has_lost_head or has_condition(submitter, "Failed"):
            self.failures.add(name_of(job))
            await self.set_status(job, jobDeploymentStatus="Failed", jobStatus="FAILED", failed=1)

    # RayService

    async def _service(self, service):
        """A changed hash builds a second cluster, and the first goes once that is ready."""
        wanted, clusters = service["spec"]["rayClusterConfig"], self.owned(service, "RayCluster").values()
        current = next((each for each in clusters if notes_of(each)[_CLUSTER_HASH] == _hash(wanted)), None)
        if service["spec"].get("suspend"):
            self.note_suspension(service)
            await self.delete(*clusters)
            await self.set_status(service, conditions=conditions(Suspending=clusters, Suspended=not clusters))
        elif not current:
            labels, notes = labels_of(service) | _origin(service), notes_of(service) | {_CLUSTER_HASH: _hash(wanted)}
            await self.create(child(service, "RayCluster", _cluster_name(service), labels, notes, spec=wanted))
        elif current.get("status", {}).get("state") == "ready":
            await self.delete(*(each for each in clusters if each is not current))
            active = {"rayClusterName": name_of(current)}
            await self.set_status(service, activeServiceStatus=active, conditions=conditions(Ready=True))

    # Volcano mode

    async def _make_pod_group(self, owner, cluster_spec, *helpers):
        """A submitter counts in minResources, and not in minMember."""
        if not self.uses_volcano:
            return
        members = [template for _, template, count in _groups(cluster_spec) for _ in range(count)]
        total = Counter()
        for template in (*members, *helpers):
            for container in template["spec"]["containers"]:
                total.update({name: parse_quantity(n) for name, n in container["resources"]["requests"].items()})
        spec = {"minMember": len(members), "minResources": {name: str(amount) for name, amount in total.items()}}
        spec["queue"] = labels_of(owner).get(VOLCANO_QUEUE, "default")
        fields = {"version": PEERS["volcano"], "spec": spec, "status": {"phase": "Pending"}}
        await self.create(child(owner, "PodGroup", _pod_group_name(owner), notes=notes_of(owner), **fields))

    def _for_volcano(self, owner, group, template):
        if not self.uses_volcano:
            return template
        labels = {key: value for key, value in labels_of(owner).items() if key == VOLCANO_QUEUE}
        notes = {"scheduling.k8s.io/group-name": _pod_group_name(owner), "volcano.sh/task-spec": group}
        return extended(template, labels, notes, schedulerName="volcano")


def _groups(spec):
    """Yields the name, template and number of pods of the head and of each worker group."""
    yield "headgroup", spec["headGroupSpec"]["template"], 1
    for group in spec.get("workerGroupSpecs", ()):
        replicas = min(max(group.get("replicas", 0), group.get("minReplicas", 0)), group.get("maxReplicas", 2**31))
        yield group["groupName"], group["template"], replicas * group.get("numOfHosts", 1)


def _hash(spec):
    """It leaves out the numbers of replicas, and includes the templates' annotations."""
    spec = copy.deepcopy(spec)
    spec.pop("upgradeStrategy", None)
    for group in spec.get("workerGroupSpecs", ()):
        for key in ("replicas", "minReplicas", "maxReplicas"):
            group.pop(key, None)
    return digest(spec)


def _must_recreate(spec, pods):
    is_outdated = any(notes_of(each).get(_POD_HASH, _hash(spec)) != _hash(spec) for each in pods)
    return is_outdated and spec.get("upgradeStrategy", {}).get("type") == "Recreate"


def _origin(owner):
    return {_FROM_NAME: name_of(owner), _FROM_KIND: owner["kind"]}


def _cluster_name(owner):
    return f"{name_of(owner)}-{secrets.token_hex(3)[:5]}"


def _pod_group_name(owner):
    labels = labels_of(owner)
    return f"ray-{labels[_FROM_NAME] if labels.get(_FROM_KIND) == 'RayJob' else name_of(owner)}-pg"
