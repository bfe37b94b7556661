"""Kubernetes' own workloads as the webhook reads them, and the stamps that it keeps on their pod templates."""

from msgspec.structs import replace

from muster import names
from muster.admission.review import Caller
from muster.core.quota.acceptance import TimeLimit
from muster.dialects import time_limits
from muster.dialects.marks import Invalid
from muster.dialects.pods import stamped_groups
from muster.kube import objects as k8s
from muster.kube.client import Json

HANDED_DOWN = (names.QUEUE, names.WORKLOAD_PRIORITY, names.WORKLOAD_GANG, names.FLAVOR)
_TIMING = (names.WORKLOAD_TIME_LIMIT, names.WORKLOAD_DEADLINE, names.WORKLOAD_NOTICE, names.WORKLOAD_OPPORTUNISTIC)
STAMPS = (names.USER, names.GROUPS, names.JOB, names.JOB_GANG, names.ACCEPTED_QUEUE, *_TIMING, *HANDED_DOWN)


class _UpdateStrategy(k8s.Slim, frozen=True):
    type: str = ""


class _Spec(k8s.Slim, frozen=True):
    template: k8s.Pod | None = None
    job_template: "Workload | None" = None
    active_deadline_seconds: int | None = None
    update_strategy: _UpdateStrategy = _UpdateStrategy()


class Workload(k8s.Object, frozen=True):
    spec: _Spec = _Spec()

    def template(self) -> tuple[str, k8s.Metadata]:
        if self.spec.job_template:
            pointer, meta = self.spec.job_template.template()
            return f"/spec/jobTemplate{pointer}", meta
        if not self.spec.template:
            raise Invalid("the workload has no pod template")
        return "/spec/template/metadata", self.spec.template.metadata

    @property
    def maker(self) -> "Workload":
        """What makes the pods: the workload itself, or the Job in a CronJob."""
        return self.spec.job_template or self

    @property
    def pod(self) -> k8s.Pod:
        return self.maker.spec.template or k8s.Pod()

    def written(self) -> list[k8s.Metadata]:
        """Returns its own metadata, and that of each template in it without muster's stamps."""
        templates = [self.pod.metadata, *([self.maker.metadata] if self.spec.job_template else [])]
        return [self.metadata, *(replace(each, annotations=without_stamps(each.annotations)) for each in templates)]

    def limit(self) -> TimeLimit | None:
        """Returns the shortest limit that the user wrote on the workload or on a template in it."""
        return time_limits.declared(*self.written())


def without_stamps(annotations: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if key not in STAMPS}


def markers_of(section: Json) -> k8s.Metadata:
    return k8s.Metadata(labels=section.get("labels") or {}, annotations=section.get("annotations") or {})


def submitter_of(template: k8s.Metadata) -> Caller:
    return Caller(template.annotations.get(names.USER, ""), stamped_groups(template))
