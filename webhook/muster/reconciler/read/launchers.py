"""Finds the launcher Jobs that are still suspended although their job has been resumed."""

from collections.abc import Callable

from muster.catalog.job_objects import JobObjects
from muster.dialects.workloads.job_object import JobObject
from muster.dialects.workloads.kinds import operators_kind
from muster.kube import objects as k8s


class Launchers:
    def __init__(self, objects: JobObjects, changed: Callable[[], None]) -> None:
        self.left_behind: dict[str, tuple[k8s.Metadata, JobObject]] = {}  # Each with its job, by the Job's UID.
        self._suspended: dict[str, k8s.Metadata] = {}  # By the UID of the Job.
        self._objects, self._changed = objects, changed

    def put(self, job: k8s.Job) -> None:
        meta, owner = job.metadata, job.metadata.controller
        self.forget(meta.uid)
        kind = operators_kind(owner.api_version, owner.kind)
        if kind and kind.needs_its_jobs_resumed and job.spec.suspend:
            self._suspended[meta.uid] = meta
            self.job_changed(owner.uid)

    def forget(self, uid: str) -> None:
        self._suspended.pop(uid, None)
        self.left_behind.pop(uid, None)

    def job_changed(self, uid: str) -> None:
        job = self._objects.by_uid.get(uid)
        if job and not (job.is_suspended or job.has_ended):
            for meta in self._suspended.values():
                if (meta.controller.uid, meta.namespace) == (uid, job.metadata.namespace):
                    self.left_behind[meta.uid] = meta, job
                    self._changed()
