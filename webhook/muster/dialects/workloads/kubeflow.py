"""Kubeflow's jobs with `...ReplicaSpecs`: PyTorchJob, TFJob, MPIJob and the like."""

from muster.dialects.workloads.layout import Json, Layout, Status, count, pod_set, section
from muster.kube import objects as k8s

_WORKER, _LAUNCHER = "worker", "launcher"


def of_job(_: k8s.Metadata, spec: Json) -> Layout:
    key = next((key for key in spec if key.endswith("ReplicaSpecs")), "")
    is_mpi, sets = key == "mpiReplicaSpecs", []
    for role, each in spec[key].items():
        name, escaped = role.lower(), role.replace("~", "~0").replace("/", "~1")
        size = count(each.get("replicas"), 0 if is_mpi and name == _WORKER else 1)
        restart_policy = each.get("restartPolicy") or (
            "OnFailure" if key.startswith(("pytorch", "paddle")) else "Never"
        )
        found = pod_set(name, f"/spec/{key}/{escaped}", each, size)
        found = found._replace(is_leader=name != _WORKER, is_vital=name != _WORKER or restart_policy == "Never")
        if name == _LAUNCHER:  # It may be made only once the workers are ready.
            found = found._replace(made_at_once=0)
        if name == _WORKER and (least := section(spec, "elasticPolicy").get("minReplicas")) is not None:
            found = found._replace(minimum=count(least))
        sets.append(found)
    policy = section(spec, "runPolicy", "schedulingPolicy")
    return Layout(tuple(sets), count(policy.get("minAvailable")) or None, queue=str(policy.get("queue") or ""))


def sets_of(pod: k8s.Metadata) -> tuple[str, ...]:
    """The MPI operator has only the second label."""
    labels = pod.labels
    role = labels.get("training.kubeflow.org/replica-type") or labels.get("training.kubeflow.org/job-role", "")
    return (role.lower(),)


def has_ended(status: Status) -> bool:
    return status.has_condition("Succeeded", "Failed")
