"""Jobs: as gangs, and as victims."""

from muster import names
from muster.core.values.model import GangSpec, TaskGroup
from muster.core.values.resources import FrozenMap
from muster.dialects import native
from muster.dialects.marks import MAX_MEMBERS, MEMBERS, Invalid
from muster.dialects.templates import Defaults, predicted_shape
from muster.kube import objects as k8s

IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


def survives_eviction(spec: k8s.JobSpec) -> bool:
    """The first rule that matches decides, and an evicted pod has an exit code too. So this one must come first."""
    first = spec.pod_failure_policy.rules[0] if spec.pod_failure_policy and spec.pod_failure_policy.rules else None
    return bool(
        first and first.action == "Ignore" and any(c.type == "DisruptionTarget" for c in first.on_pod_conditions)
    )


def can_ignore_disruption(spec: k8s.JobSpec) -> bool:
    """Whether the API server takes that rule, and the user has none of their own.

    The rule needs podReplacementPolicy: Failed. The other value says nothing, since the API server fills it in.
    """
    return spec.template.spec.restart_policy == "Never" and spec.pod_failure_policy is None


def is_finished(job: k8s.Job) -> bool:
    endings = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
    return any(job.status.condition(name).status == "True" for name in endings)


def gang_spec(job: k8s.Job, defaults: Defaults) -> GangSpec:
    spec, template = job.spec, job.spec.template
    size = (
        spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions - job.status.succeeded)
    )
    if size > MAX_MEMBERS:
        raise Invalid(f"parallelism is {size}, and a gang can have at most {MAX_MEMBERS} members")
    labels = {**template.metadata.labels, names.GANG: gang_name(job)}
    group = TaskGroup(MEMBERS, max(size, 0), predicted_shape(template.spec, labels, defaults), FrozenMap(labels))
    return native.with_options(native.with_options(GangSpec((group,)), template.metadata), job.metadata)


def gang_name(job: k8s.Job) -> str:
    label = job.spec.template.metadata.annotations.get(names.JOB_GANG)
    return native.gang_of_job(label, job.metadata.uid) if label else ""
