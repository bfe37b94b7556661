"""The world, with a record of what becomes of its work: waits, evictions, usage and what is left at the end."""

from muster.core.values.actions import Evict, SaveQueue
from muster.core.values.indexes import discard_under
from muster.core.values.model import LONE, Job, Key, Pod, membership
from muster.core.values.queues import Tree
from muster.core.values.resources import NOTHING, Resources
from muster.core.values.timing import ExpectedStart
from muster.simulator.journal import Journal
from muster.simulator.result import Eviction, Result
from muster.simulator.world import World

WITHOUT_AN_END = 3600.0  # How long a run goes on after the last arrival or end, while pods remain.


class RecordedWorld(World):
    def __init__(self, tree: Tree, now: float, result: Result) -> None:
        super().__init__(tree, now)
        self.result, self.began = result, now
        self.last_event = now  # When something last happened that was not muster's doing.
        self.last_move = now  # When a pod last started or was evicted.
        self.members: dict[Key, dict[str, None]] = {}  # The UIDs of each gang's pods that have not ended.
        self.job_of: dict[Key, str] = {}
        self.suspended_since: dict[Key, float] = {}  # For gang Jobs, which wait without pods.
        self._resumed: set[Key] = set()
        self._usage: dict[str, SaveQueue] = {}
        self._amounts: dict[Resources, Resources] = {}  # Shares equal amounts, which a long run repeats often.
        self._journal = Journal(result.jobs)

    @property
    def elapsed(self) -> float:
        return self.since_the_start(self.now)

    def since_the_start(self, moment: float) -> float:
        return round(moment - self.began, 6)  # A date has no finer digits, so they would be noise.

    def is_live(self, uid: str) -> bool:
        return uid in self.pods and not self.pods[uid].outcome

    def queue_of(self, pod: Pod) -> str:
        record = self.records.get(gang_of(pod))
        return record.queue if record else membership(pod).owner.queue

    def record_moment(self) -> None:
        """Records the state in which this moment has settled."""
        for path, saved in self._usage.items():
            used = saved.record.used if saved.record else NOTHING
            self.result.note_usage(path, self.elapsed, self._amounts.setdefault(used, used))
        self._usage.clear()
        for key in [key for key in self._resumed if key in self.job_of and not self.jobs[self.job_of[key]].held]:
            self.suspended_since.pop(key, None)
        self._resumed.clear()

    def count_unfinished(self, end: float) -> None:
        self.result.seconds = self.result.ended = self.since_the_start(end)
        for pod in (self.pods[uid] for members in self.members.values() for uid in members):
            queue = self.result.queue(self.queue_of(pod))
            queue.running += not pod.gated
            queue.waiting += pod.gated
            queue.reason = queue.reason or str(self.reasons.get(pod.uid, ""))
            if pod.gated:
                queue.longest_waiting = max(queue.longest_waiting, end - self._waits_since(pod))
        for key, since in self.suspended_since.items():
            if key not in self.members:
                record, member = self.records.get(key), membership(self.jobs[self.job_of[key]])
                queue = self.result.queue(record.queue if record else member.owner.queue)
                queue.waiting += sum(group.minimum for group in member.spec.groups) if member.spec else 0
                queue.longest_waiting = max(queue.longest_waiting, end - since)
                queue.reason = queue.reason or (record.message if record else "")

    def _waits_since(self, pod: Pod) -> float:
        """Returns when the pod's wait began. For a Job's pod, that is when the Job was suspended."""
        since = max(pod.created, self.began)
        return min(since, self.suspended_since.get(gang_of(pod), since))

    # Following the store

    def evicted(self, pods: list[Pod], action: Evict) -> None:
        self.last_move = self.now
        for pod in action.pods:
            name, queue = str(Key(pod.namespace, pod.name)), self.queue_of(pod)
            self.result.evictions.append(Eviction(self.elapsed, name, queue, action.message, action.preempted))

    def expected(self, gang: Key, uid: str, start: ExpectedStart) -> None:
        self._journal.expected(self.pods.get(uid) or gang, self.since_the_start(start.at))

    def stop(self, uid: str) -> None:
        if self.is_live(uid):
            self._journal.job_of(self.pods[uid]).stopped = True
            self.last_event = self.now
        super().stop(uid)

    def set_job(self, job: Job) -> None:
        super().set_job(job)
        if job.member:
            key = Key(job.namespace, job.member.gang)
            self.job_of[key] = job.uid
            if job.held:
                self.suspended_since.setdefault(key, self.now)
            else:
                self._resumed.add(key)
            if (entry := self._journal.job(key)).submitted is None:
                entry.queue, entry.submitted = job.member.owner.queue, self.elapsed

    def delete_job(self, uid: str) -> None:
        job = self.jobs[uid]
        super().delete_job(uid)
        if job.member:
            self.job_of.pop(Key(job.namespace, job.member.gang), None)
            self.suspended_since.pop(Key(job.namespace, job.member.gang), None)

    def put_pod(self, pod: Pod) -> None:
        before = self.pods.get(pod.uid)
        super().put_pod(pod)
        if not pod.member:
            return
        if pod.outcome:
            if before and not before.outcome:
                self._record_departure(pod)
            return
        if not before:
            self._journal.created(pod, self.elapsed)
            self.members.setdefault(gang_of(pod), {})[pod.uid] = None
        if has_just_started(pod, before):
            self._record_start(pod, ran_before=before is None)

    def delete_pod(self, last: Pod) -> None:
        super().delete_pod(last)
        self.reasons.pop(last.uid, None)
        if last.member and not last.outcome:
            self._record_departure(last)

    def save_queue(self, action: SaveQueue) -> None:
        self._usage[action.path] = action

    def _record_start(self, pod: Pod, *, ran_before: bool) -> None:
        job = self._journal.job_of(pod)
        if job.started is None and self.now > self.last_event + WITHOUT_AN_END:  # It has waited for a date.
            self.last_event = self.now
        self.last_move = self.now
        self._journal.started(pod, self.elapsed)
        if ran_before:
            job.ran_before = True
        else:
            self.result.queue(self.queue_of(pod)).waits.append(self.now - self._waits_since(pod))

    def _record_departure(self, pod: Pod) -> None:
        self._journal.left(pod, self.elapsed)
        discard_under(self.members, gang_of(pod), pod.uid)


def has_just_started(pod: Pod, before: Pod | None) -> bool:
    return bool(pod.node) and pod.gone_by is None and not (before and before.node)


def gang_of(pod: Pod) -> Key:
    return Key(pod.namespace, membership(pod).gang or LONE + pod.uid)
