"""Kubeflow's training-operator 1.9, for PyTorchJob."""

from tests.cluster.operators.base import (
    Operator,
    conditions,
    extended,
    has_condition,
    is_ready,
    labels_of,
    name_of,
    phase_of,
    pod_from,
)

KUBEFLOW = "training.kubeflow.org/"


class TrainingOperator(Operator):
    name = "training-operator"
    kinds = ("PyTorchJob",)
    makes = ("Pod",)

    async def reconcile(self, job):
        roles, pods = job["spec"]["pytorchReplicaSpecs"], self.owned(job, "Pod")
        assert roles.get("Master", {"replicas": 1}).get("replicas") == 1, "the real operator wants Master's replicas: 1"
        if has_condition(job, "Succeeded", "Failed"):  # The default cleanPodPolicy leaves the other pods running.
            return
        if job["spec"].get("runPolicy", {}).get("suspend"):
            self.note_suspension(job)
            await self.delete(*pods.values())
            await self.set_status(job, conditions=conditions(Created=True, Running=False, Suspended=True))
            return

        failed = [each.metadata for each in self.lost(job) if each.status.phase == "Failed"]
        self.failures.update(each.uid for each in failed)
        policies = {role.lower(): each.get("restartPolicy", "OnFailure") for role, each in roles.items()}
        leader = pods.get(f"{name_of(job)}-{'master' if 'Master' in roles else 'worker'}-0")
        if any(policies[each.labels[f"{KUBEFLOW}replica-type"]] == "Never" for each in failed):
            await self.set_status(job, conditions=conditions(Created=True, Running=False, Failed=True))
        elif leader and phase_of(leader) == "Succeeded":
            await self.set_status(job, conditions=conditions(Created=True, Running=False, Succeeded=True))
        else:
            for role, each in roles.items():
                await self._keep_pods(job, role.lower(), each, pods)
            is_running = leader and is_ready(leader)
            await self.set_status(job, conditions=conditions(Created=True, Running=is_running, Suspended=False))

    async def _keep_pods(self, job, role, spec, pods):
        count = spec.get("replicas", 1)
        for pod in pods.values():
            labels = labels_of(pod)
            is_ours = labels.get(f"{KUBEFLOW}replica-type") == role
            if is_ours and (int(labels[f"{KUBEFLOW}replica-index"]) >= count or phase_of(pod) == "Failed"):
                await self.delete(pod)
        for index in range(count):
            if (name := f"{name_of(job)}-{role}-{index}") not in pods:
                labels = {"operator-name": "pytorchjob-controller", "job-name": name_of(job), "replica-type": role}
                labels |= {"replica-index": str(index)} | ({"job-role": role} if role == "master" else {})
                labels = {KUBEFLOW + key: value for key, value in labels.items()}
                template = extended(spec["template"], labels, restartPolicy=spec.get("restartPolicy", "OnFailure"))
                await self.create(pod_from(job, name, template))
