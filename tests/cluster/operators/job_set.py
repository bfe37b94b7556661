"""JobSet 0.12: child Jobs, dependsOn, suspension, and the pod webhook for exclusive placement."""

from muster.kube.client import path
from muster.kube.objects import REQUIRED
from tests.cluster.operators.base import (
    Operator,
    child,
    conditions,
    digest,
    extended,
    has_condition,
    labels_of,
    name_of,
    notes_of,
)

JOB_SET = "jobset.sigs.k8s.io/"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_JOB_KEY, _PRIORITY = f"{JOB_SET}job-key", f"{JOB_SET}priority"
_INDEX = "batch.kubernetes.io/job-completion-index"


class JobSets(Operator):
    name = "jobset"
    kinds = ("JobSet",)
    makes = ("Job",)
    rights = {"pods": ["get", "list", "watch", "delete"], "nodes": ["get"]}

    async def reconcile(self, job_set):
        spec, jobs = job_set["spec"], self.owned(job_set, "Job")
        self.failures.update(f"{name}: {n}" for name, job in jobs.items() if (n := job["status"].get("failed")))
        if job_set.get("status", {}).get("terminalState"):
            await self.delete(*(each for each in jobs.values() if not has_condition(each, "Complete", "Failed")))
            return
        if suspend := spec.get("suspend", False):
            self.note_suspension(job_set)

        reached = {}  # The statuses that all of a replicated job's Jobs have reached, by its name.
        for each in spec["replicatedJobs"]:
            names = [f"{name_of(job_set)}-{each['name']}-{index}" for index in range(each.get("replicas", 1))]
            may_start = all(one["status"] in reached[one["name"]] for one in each.get("dependsOn", ()))
            for index, name in enumerate(names):
                if name not in jobs and may_start:
                    await self.create(_job(job_set, each, index, name))
                elif name in jobs and not has_condition(jobs[name], "Complete", "Failed"):
                    await self.set_suspend(jobs[name], suspend)  # It resumes a Job whoever suspended it.
            reached[each["name"]] = {"Ready", "Complete"}.intersection(*(_reached(jobs.get(name)) for name in names))

        if any(has_condition(each, "Failed") for each in jobs.values()):
            await self.set_status(job_set, terminalState="Failed", conditions=conditions(Failed=True))
        elif all("Complete" in each for each in reached.values()):
            await self.set_status(job_set, terminalState="Completed", conditions=conditions(Completed=True))
        else:
            await self.set_status(job_set, conditions=conditions(Suspended=suspend))

    async def review_pod(self, pod):
        """A Job's first pod claims a domain by affinity. The others are refused until it has a node, and follow it."""
        labels, notes, spec = labels_of(pod), notes_of(pod), pod["spec"]
        if _JOB_KEY in labels:
            labels[_PRIORITY] = str(spec.get("priority", 0))
        if not (key := notes.get(EXCLUSIVE)):
            return None
        if notes.get(_INDEX) == "0":
            spec["affinity"] = spec.get("affinity", {}) | _exclusive_affinity(key, labels)
            return None
        for each in self.lab.box.pods(self.ns):
            is_leader = each.metadata.labels.get(_JOB_KEY) == labels[_JOB_KEY] and each.metadata.labels[_INDEX] == "0"
            if is_leader and each.spec.node_name:
                node = await self.api.get(path("nodes", name=each.spec.node_name))
                spec["nodeSelector"] = spec.get("nodeSelector", {}) | {key: labels_of(node)[key]}
                return None
        return "the leader pod has no node yet"


def _job(job_set, replicated, index, name):
    template = replicated["template"]
    marks = {
        f"{JOB_SET}jobset-name": name_of(job_set),
        f"{JOB_SET}jobset-uid": job_set["metadata"]["uid"],
        f"{JOB_SET}replicatedjob-name": replicated["name"],
        f"{JOB_SET}replicatedjob-replicas": str(replicated.get("replicas", 1)),
        f"{JOB_SET}job-index": str(index),
        f"{JOB_SET}restart-attempt": "0",
        _JOB_KEY: digest([job_set["metadata"]["namespace"], name]),
    }
    notes = marks | {key: text for key, text in (notes_of(job_set) | notes_of(template)).items() if key == EXCLUSIVE}
    pod = extended(template["spec"]["template"], marks, notes)
    pod["spec"].setdefault("restartPolicy", "OnFailure")
    spec = {"completionMode": "Indexed", **template["spec"], "template": pod}
    spec["suspend"] = job_set["spec"].get("suspend", False)
    return child(job_set, "Job", name, labels_of(template) | marks, notes_of(template) | notes, spec=spec)


def _reached(job):
    if job and has_condition(job, "Complete"):
        return {"Ready", "Complete"}
    return {"Ready"} if job and job["status"].get("ready", 0) >= job["spec"]["parallelism"] else set()


def _exclusive_affinity(topology, labels):
    def required(*expressions):
        selector = {"matchExpressions": [{"key": k, "operator": how, "values": v} for k, how, v in expressions]}
        return {REQUIRED: [{"topologyKey": topology, "labelSelector": selector, "namespaceSelector": {}}]}

    own, priority = [labels[_JOB_KEY]], [labels[_PRIORITY]]
    return {
        "podAffinity": required((_JOB_KEY, "In", own)),
        "podAntiAffinity": required((_JOB_KEY, "Exists", []), (_JOB_KEY, "NotIn", own), (_PRIORITY, "In", priority)),
    }
