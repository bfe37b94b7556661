"""Kubeflow Trainer 2.3. It makes a JobSet from a TrainJob and its runtime, and copies none of the TrainJob's labels."""

import copy

from kubernetes.utils import parse_quantity

from muster.kube.client import path, url_of
from tests.cluster.objects import PEERS
from tests.cluster.operators.base import (
    VERSIONS,
    Operator,
    child,
    conditions,
    extended,
    has_condition,
    labels_of,
    name_of,
    notes_of,
)
from tests.cluster.operators.job_set import JobSets

STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_RUNTIME = "ClusterTrainingRuntime"


class Trainer(Operator):
    name = "trainer"
    kinds = ("TrainJob",)
    makes = ("JobSet",)
    rights = {"podgroups": ["*"], "clustertrainingruntimes": ["get", "list", "watch"]}

    async def install(self):
        self.failures = (await JobSets.start(self.lab, self.ns)).failures
        await self.lab.install_kinds(VERSIONS[_RUNTIME], _RUNTIME, scope="Cluster")
        await super().install()

    async def reconcile(self, job):
        job_set = self.owned(job, "JobSet").get(name_of(job), {})
        if suspend := job["spec"].get("suspend", False):
            self.note_suspension(job)
        if not job_set or suspend or job_set["spec"]["suspend"]:  # It leaves a JobSet that runs alone.
            await self._build(job, suspend)
        ends = {"Complete": has_condition(job_set, "Completed"), "Failed": has_condition(job_set, "Failed")}
        await self.set_status(job, conditions=conditions(Suspended=suspend, **ends))

    async def _build(self, job, suspend):
        url = path(f"{VERSIONS[_RUNTIME]}/clustertrainingruntimes", name=job["spec"]["runtimeRef"]["name"])
        runtime = (await self.api.get(url))["spec"]
        template = runtime["template"]
        spec = copy.deepcopy(template["spec"]) | {"suspend": suspend}
        for each in spec["replicatedJobs"]:
            if labels_of(each["template"]).get(STEP) == "trainer":
                _size_nodes(each["template"]["spec"], runtime.get("mlPolicy", {}) | job["spec"].get("trainer", {}))
        if "coscheduling" in runtime.get("podGroupPolicy", {}):
            await self._make_pod_group(job, [each["template"]["spec"] for each in spec["replicatedJobs"]])
        job_set = child(job, "JobSet", name_of(job), labels_of(template), notes_of(template), spec=spec)
        await self.api.apply(url_of(job_set, self.ns), job_set, fieldManager="trainer")

    async def _make_pod_group(self, job, job_specs):
        """The PodGroup counts the pods of all stages, though they never run together."""
        members = [each["template"]["spec"] for each in job_specs for _ in range(each.get("parallelism", 1))]
        cpu = sum(parse_quantity(one["resources"]["requests"]["cpu"]) for each in members for one in each["containers"])
        spec = {"minMember": len(members), "minResources": {"cpu": str(cpu)}, "scheduleTimeoutSeconds": 60}
        await self.create(child(job, "PodGroup", name_of(job), version=PEERS["coscheduling"], spec=spec))
        for each in job_specs:
            each["template"] = extended(each["template"], {"scheduling.x-k8s.io/pod-group": name_of(job)})


def _size_nodes(job_spec, wishes):
    job_spec["parallelism"] = job_spec["completions"] = wishes.get("numNodes", 1)
    for container in job_spec["template"]["spec"]["containers"]:
        if container["name"] == "node" and "resourcesPerNode" in wishes:
            container["resources"] = wishes["resourcesPerNode"]
