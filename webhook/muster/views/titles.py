"""Tells from an object's own metadata which job it is part of, as KIND/NAME."""

from collections.abc import Mapping

from muster.dialects import spark
from muster.dialects.workloads.kinds import OPERATORS_KINDS, operators_kind
from muster.dialects.workloads.stamp import job_stamp
from muster.kube.objects import Metadata
from muster.reconciler.read import owners


def title_of(pod: Metadata) -> str:
    """Returns the work that the pod's user submitted, or "" for a pod that was submitted by itself."""
    if title := operators_object_of(pod, {}):
        return title
    return f"spark/{spark.app_name(pod) or spark.application(pod)}" if spark.role(pod) else owners.title_of(pod)


def operators_object_of(meta: Metadata, jobs: Mapping[str, Metadata]) -> str:
    """Returns the operator's object that a pod, Job or part belongs to, or "". `jobs` has batch Jobs by UID.

    Without a stamp, as on a Spark executor or a pod from before an upgrade, that is the nearest such object.
    """
    if stamp := job_stamp(meta):
        return stamp.title
    for owner in meta.owner_references:
        if kind := operators_kind(owner.api_version, owner.kind):
            return f"{kind.name}/{owner.name}"
    for kind in OPERATORS_KINDS:
        if name := meta.labels.get(kind.name_label):
            return f"{kind.name}/{name}"
    job = jobs.get(meta.controller.uid)
    return operators_object_of(job, {}) if job else ""
