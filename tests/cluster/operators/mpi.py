"""Kubeflow's MPI operator, for MPIJob v2beta1. Workers are pods, and the launcher is a Job."""

from tests.cluster.operators.base import (
    Operator,
    child,
    conditions,
    extended,
    has_condition,
    is_ready,
    name_of,
    pod_from,
)
from tests.cluster.operators.training import KUBEFLOW


class MpiOperator(Operator):
    name = "mpi-operator"
    kinds = ("MPIJob",)
    makes = ("Pod", "Job")

    async def reconcile(self, job):
        spec, pods, name = job["spec"], self.owned(job, "Pod"), name_of(job)
        launcher = self.owned(job, "Job").get(f"{name}-launcher", {})
        if launcher.get("status", {}).get("failed"):
            self.failures.add(name_of(launcher))
        if has_condition(launcher, "Complete", "Failed"):  # The default cleanPodPolicy leaves the workers running.
            ends = {"Succeeded": has_condition(launcher, "Complete"), "Failed": has_condition(launcher, "Failed")}
            await self.set_status(job, conditions=conditions(Created=True, Running=False, **ends))
            return

        if suspend := spec.get("runPolicy", {}).get("suspend", False):
            self.note_suspension(job)
        self.failures.update(each.metadata.uid for each in self.lost(job))
        count = 0 if suspend else spec["mpiReplicaSpecs"].get("Worker", {}).get("replicas", 0)
        wanted = [f"{name}-worker-{index}" for index in range(count)]
        for index, each in enumerate(wanted):
            if each not in pods:
                template = extended(_template(job, "Worker", "Never"), {f"{KUBEFLOW}replica-index": str(index)})
                await self.create(pod_from(job, each, template))

        are_ready = all(each in pods and is_ready(pods[each]) for each in wanted)
        if launcher:
            # The real operator has no right to clear the status of a launcher that has run, and so never resumes it.
            if suspend or not launcher.get("status", {}).get("startTime"):
                await self.set_suspend(launcher, suspend)
        elif are_ready or spec.get("launcherCreationPolicy") != "WaitForWorkersReady":
            template = _template(job, "Launcher", "OnFailure")
            made = {"suspend": suspend, "podReplacementPolicy": "Failed", "template": template}
            await self.create(child(job, "Job", f"{name}-launcher", {"app": name}, spec=made))
        await self.delete(*(pod for each, pod in pods.items() if each not in wanted))
        is_running = not suspend and are_ready and launcher.get("status", {}).get("ready")
        await self.set_status(job, conditions=conditions(Created=True, Running=is_running, Suspended=suspend))


def _template(job, role, default_policy):
    """Unlike the training-operator, it names the role in `job-role`, and sets no `replica-type`."""
    spec = job["spec"]["mpiReplicaSpecs"][role]
    labels = {"operator-name": "mpi-operator", "job-name": name_of(job), "job-role": role.lower()}
    labels = {KUBEFLOW + key: value for key, value in labels.items()}
    return extended(spec["template"], labels, restartPolicy=spec.get("restartPolicy", default_policy))
