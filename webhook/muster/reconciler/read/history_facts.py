"""Passes watched pods and workloads to the tracker of jobs. An error there never affects the work itself."""

import logging
import time
from collections.abc import Callable

from muster.catalog.directory import Directory
from muster.kube import objects as k8s
from muster.kube.watch import Follower
from muster.reconciler.history.sightings import Workload, of_job
from muster.reconciler.history.tracker import Tracker

log = logging.getLogger(__name__)


class HistoryFacts:
    """Anyone can forge muster's stamps in a namespace that has not opted in, so no job begins there."""

    def __init__(self, directory: Directory) -> None:
        self.tracker = Tracker(records_waiting_pods=False)
        self._directory = directory
        self.pods = Follower(self._put_pod, self.drop, lambda uids: self.tracker.keep_only(time.time(), pods=uids))
        self.jobs = Follower(self._put_job, self.drop, lambda uids: self.tracker.keep_only(time.time(), jobs=uids))

    def _put_job(self, job: k8s.Job) -> None:
        self.put_workload(job.metadata, lambda: of_job(job))

    def _put_pod(self, pod: k8s.Pod) -> None:
        meta = pod.metadata
        try:
            if self.tracker.subject_of(meta.uid) or self._directory.manages(meta.namespace):
                self.tracker.put_pod(pod, time.time())
        except Exception:
            log.exception("pod %s/%s is left out of the history of jobs", meta.namespace, meta.name)

    def put_workload(self, meta: k8s.Metadata, read: Callable[[], Workload | None]) -> None:
        try:
            if workload := read():
                is_accepted = workload.is_accepted and self._directory.manages(meta.namespace)
                self.tracker.put_workload(workload._replace(is_accepted=is_accepted))
        except Exception:
            log.exception("%s/%s is left out of the history of jobs", meta.namespace, meta.name)

    def drop(self, uid: str) -> None:
        self.tracker.drop(uid, time.time())
