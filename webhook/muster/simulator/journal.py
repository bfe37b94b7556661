"""Follows pods, and keeps for each job when it started and ended."""

from collections import Counter

from muster.core.values.model import Key, Pod, membership
from muster.simulator.job_results import JobResult


class Journal:
    """A job is one of the workload's, or in a snapshot a gang or a lone pod. Times count from the run's start."""

    def __init__(self, results: list[JobResult]) -> None:
        self._results = results
        self._jobs: dict[str, JobResult] = {}
        self._live: Counter[str] = Counter()
        self._running_since: dict[str, float] = {}  # By pod.

    def job(self, key: Key, name: str = "") -> JobResult:
        if not (job := self._jobs.get(str(key))):
            job = self._jobs[str(key)] = JobResult(key.namespace, name or key.name)
            self._results.append(job)
        return job

    def job_of(self, pod: Pod) -> JobResult:
        return self._jobs[self._id(pod)]

    def created(self, pod: Pod, now: float) -> None:
        name = self._id(pod)
        if name not in self._jobs:
            member = membership(pod)
            job = self.job(Key(pod.namespace, name.removeprefix(f"{pod.namespace}/")), member.gang or pod.name)
            job.queue, job.submitted = member.owner.queue, now
        self._live[name] += 1
        self.goes_on(pod)

    def goes_on(self, pod: Pod) -> None:
        """Records that the pod's job has not ended, though the job may have no pod for a while."""
        job = self.job_of(pod)
        job.ended = job.ran = None

    def started(self, pod: Pod, now: float) -> None:
        self._running_since[pod.uid] = now
        job = self.job_of(pod)
        if job.started is None:
            job.started = now
            if now == job.submitted:
                job.expected = now

    def left(self, pod: Pod, now: float) -> None:
        name, since = self._id(pod), self._running_since.pop(pod.uid, None)
        self._live[name] -= 1
        if not self._live[name]:
            del self._live[name]
            job = self._jobs[name]
            job.ended, job.ran = now, None if since is None else now - since

    def expected(self, about: Pod | Key, at: float) -> None:
        job = self.job_of(about) if isinstance(about, Pod) else self._jobs.get(str(about))
        if job and job.expected is None and job.started is None:
            job.expected = at

    def _id(self, pod: Pod) -> str:
        """Returns the key of the pod's job. A lone pod is keyed by its name, which its replacement keeps."""
        if pod.controller in self._jobs:
            return pod.controller
        return f"{pod.namespace}/{membership(pod).gang or 'pod:' + pod.name}"
