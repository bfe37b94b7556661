"""Stamps the pods and workloads that an operator makes for a job with that job, its gang, its user and its queue."""

from contextlib import suppress

from msgspec.structs import replace

from muster import names
from muster.admission.identity import stamps
from muster.admission.links import Link
from muster.admission.review import Caller
from muster.dialects import kueue
from muster.dialects.marks import Invalid
from muster.dialects.pods import read_declared, requested_queue
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.stamp import JobStamp
from muster.kube.objects import Metadata

_WRITTEN = (names.USER, names.GROUPS, names.JOB, names.JOB_GANG, names.ACCEPTED_QUEUE)


def of_pod(link: Link, pod: Metadata) -> dict[str, str]:
    """Returns the annotations that a pod gets from its job."""
    meta = link.job.metadata
    found = {
        names.JOB: _stamp_of_pod(link, pod).encode(),
        names.WORKLOAD_PRIORITY: "" if kueue.priority_class(pod) else kueue.priority_class(meta),
        names.FLAVOR: "" if pod.marker(names.FLAVOR) else meta.marker(names.FLAVOR),
    }
    return {key: text for key, text in found.items() if text}


def _stamp_of_pod(link: Link, pod: Metadata) -> JobStamp:
    job, stamp = link.job, replace(link.stamp, gang="", group="", queue=link.accepted.queue if link.accepted else "")
    if link.followed.cleans_up(pod):
        return replace(stamp, cleans_up=True)
    if not _takes_its_gang_from_the_job(job, pod):
        return stamp
    if not (place := link.followed.place_of(pod)):
        if problem := (link.followed.part or job).problem:
            raise Invalid(f"{job.title} cannot be a gang: {problem}")
        return stamp
    stem = job.metadata.marker(names.GANG) or job.metadata.name
    gang = stamp.gang_name(stem, *filter(None, (place.copy.name, str(place.stage or ""))))
    return replace(stamp, gang=gang, group=place.group)


def _takes_its_gang_from_the_job(job: JobObject, pod: Metadata) -> bool:
    """A gang that the pod declares itself goes first, unless that is a PodGroup which its operator has made."""
    if not job.is_stamped or job.kind.pods_declare_the_gang:
        return False
    if declared := read_declared(pod):
        return declared.pod_group is not None and not any(map(declares_a_gang, job.templates))
    return names.JOB_GANG in job.metadata.annotations


def declares_a_gang(template: Metadata) -> bool:
    with suppress(Invalid):  # A malformed declaration gets a warning of its own.
        return bool(template.marker(names.TASK_GROUP) or read_declared(template))
    return True


def queue_of_pod(link: Link, pod: Metadata) -> str:
    """Returns the queue that the pod asks for. Its operator may have copied a marker that has been edited since."""
    return link.job.queue if link.job.names_a_queue else requested_queue(pod) or link.job.queue


def of_template(link: Link, template: Metadata, caller: Caller) -> dict[str, str]:
    """Returns the annotations for the pod template of a Job or StatefulSet that an operator makes."""
    annotations = {key: text for key, text in template.annotations.items() if key not in _WRITTEN}
    annotations |= stamps(link.submitter or caller) | {names.JOB: link.stamp.encode()}
    if link.job.queue and not requested_queue(template):  # The workload may outlive the job, as a clean-up Job does.
        annotations[names.QUEUE] = link.job.queue
    if link.accepted and requested_queue(template) in ("", link.job.queue):
        annotations[names.ACCEPTED_QUEUE] = link.accepted.queue
    return annotations
