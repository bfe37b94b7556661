"""Gives a simulated job its queue and its flavors, as the webhook would."""

from contextlib import suppress
from dataclasses import replace

from muster.catalog import python_patterns
from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.core.values.constraints import Shape
from muster.core.values.queues import Tree
from muster.dialects.marks import quoted
from muster.dialects.native import with_flavors
from muster.simulator.jobs import Arrival, SlurmJob


class Placing:
    def __init__(self, tree: Tree, warnings: dict[str, str]) -> None:
        """Each warning is added to `warnings`, with the name of the first job that gets it."""
        self._placer, self._warnings = Placer(tree, python_patterns.search), warnings
        self._flavors = [each.name for each in tree.flavors]
        self._leaves = [path for path, spec in tree.queues.items() if not spec.is_parent]

    def shape_of(self, arrival: Arrival) -> Shape:
        """Returns the shape of the job's pods. Slurm's type of GPU stands for the flavor of that name."""
        job = arrival.job
        if not (isinstance(job, SlurmJob) and job.gpu_types and self._flavors):
            return arrival.shape
        if named := tuple(name for name in self._flavors if name.lower() in job.gpu_types):
            return with_flavors(arrival.shape, named)
        self._warnings.setdefault(f"no flavor is named {quoted(job.gpu_types[0])}, so any GPU will do", job.name)
        return arrival.shape

    def queue_of(self, arrival: Arrival) -> str:
        """Raises `Unplaced` for a job that would be refused."""
        job, known = arrival.job, self._flavors
        if known and (unknown := set(arrival.shape.flavors).difference(known)):
            raise Unplaced(f"it names the flavor {min(unknown)[:80]!r}, and the flavors are {', '.join(known)}")
        if arrival.shape.flavors and not known:
            self._warnings.setdefault("its flavor has no effect, since the queue file has no flavors", job.name)
        submission = Submission(job.user, job.groups, job.queue, {"namespace": job.namespace})
        if isinstance(job, SlurmJob) and (queue := self._named_by_slurm(job, submission)):
            return queue
        try:
            placed = self._placer.place(submission)
        except Unplaced:
            if job.queue or not arrival.traced:
                raise
            return self._only_leaf(arrival, submission)
        if placed.warning:
            self._warnings.setdefault(placed.warning, job.name)
        return placed.queue

    def _named_by_slurm(self, job: SlurmJob, submission: Submission) -> str:
        """Returns the queue that has the name of the job's account, or else of its partition, if one takes the job."""
        for name in filter(None, (job.account, job.partition)):
            with suppress(Unplaced):
                placed = self._placer.place(replace(submission, queue=name))
                if not placed.warning:
                    return placed.queue
        return ""

    def _only_leaf(self, arrival: Arrival, submission: Submission) -> str:
        """A log cannot name a queue of this file, and with one leaf there is no doubt which is meant."""
        job = arrival.job
        if len(self._leaves) == 1:
            if not self._placer.takes(self._leaves[0], submission):
                raise Unplaced(f'the job\'s user may not submit to queue {self._leaves[0]}: give it submitacl: "*"')
            return self._leaves[0]
        cause = "the trace names no queue"
        if isinstance(job, SlurmJob) and (names := [quoted(each) for each in (job.account, job.partition) if each]):
            cause = f"no leaf named {' or '.join(names)} is open to its user"
        remedy = "give the queue file one leaf, a leaf root.default, or a rule"
        raise Unplaced(f"{cause}, and no placement rule takes the job: {remedy}")
