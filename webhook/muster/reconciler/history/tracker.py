"""Keeps a record of each job from what the watches report. The reconciler and the views each have a tracker."""

import logging
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from muster.dialects.workloads.kinds import OPERATORS_KINDS
from muster.kube import objects as k8s
from muster.reconciler.history import progress
from muster.reconciler.history.record import KEPT_JOBS, KEPT_SECONDS, JobRecord, State, Subject, clipped
from muster.reconciler.history.sightings import DELETED, WAS_EVICTED, Ending, Member, Workload, member_of

log = logging.getLogger(__name__)
# A job of one of these kinds ends when its object says so. Any other ends with its last pod.
KINDS_WITH_OBJECTS = frozenset(("job", "deployment", "statefulset", "replicaset", *(k.name for k in OPERATORS_KINDS)))
_OF_PODS = "pods-"  # Begins the UID of a job that has none but that of its first pod.
_LINGER = 10.0  # What is gone is remembered for this long, because a watch or an eviction's answer can be late.


@dataclass(slots=True)
class Namesakes:
    """All the jobs that have had one name, and what the cluster shows of them. Each mapping is by UID."""

    members: dict[str, Member] = field(default_factory=dict)
    workloads: dict[str, Workload] = field(default_factory=dict)
    records: dict[str, JobRecord] = field(default_factory=dict)

    def members_by_job(self) -> dict[str, list[Member]]:
        found: dict[str, list[Member]] = defaultdict(list)
        for member in self.members.values():
            found[member.job_uid].append(member)
        if unsure := found.pop("", None):
            self._assign_by_time(unsure, found)
        return found

    def job_of(self, uid: str) -> str:
        """Takes the UID of a pod or a workload, and returns that of its job if it shows one."""
        return self.members[uid].job_uid if uid in self.members else uid

    def _assign_by_time(self, members: list[Member], found: dict[str, list[Member]]) -> None:
        """A pod that does not name its job is part of the one that was under way when the pod was made."""
        spans = {uid: (each.submitted, each.ended or inf) for uid, each in self.records.items()}
        for uid, each in self.workloads.items():
            spans[uid] = each.submitted, inf
        known = sorted(spans.items(), key=lambda item: item[1], reverse=True)
        new, new_ends = "", 0.0
        for member in sorted(members, key=lambda each: each.submitted):
            uid = next((uid for uid, (start, end) in known if start <= member.submitted <= end), "")
            if not uid:
                if member.submitted > new_ends:
                    new = _OF_PODS + member.uid
                uid, new_ends = new, max(new_ends, (member.ending and member.ending.at) or inf)
            found[uid].append(member)


class Tracker:
    def __init__(self, watched: Container[str] = KINDS_WITH_OBJECTS, *, records_waiting_pods: bool = True) -> None:
        """`watched` has the kinds whose objects it is told of. It learns the end of the others from stored records.

        Without `records_waiting_pods`, a bare pod gets its record only once something happens to it, to save memory.
        """
        self._records_waiting_pods = records_waiting_pods
        self._waiting_pods: dict[str, Member] = {}  # Those that have no record yet, by UID.
        self.jobs: dict[Subject, Namesakes] = {}
        self._watched = watched
        self._subjects: dict[str, Subject] = {}  # By the UID of a pod or a workload.
        self._gone: dict[str, float] = {}  # When each of those UIDs went, oldest first.
        self._stale: set[Subject] = set()
        self._changed: set[Subject] = set()
        self._ended: dict[str, dict[tuple[Subject, str], float]] = defaultdict(dict)  # Each job's end, by namespace.

    def put_pod(self, pod: k8s.Pod, now: float) -> None:
        uid = pod.metadata.uid
        before = self._member(uid)
        if before and before.ending:  # Deleting a pod that has ended does not change how it ended.
            return
        if member := member_of(pod, now):
            if not before and self._needs_no_record(member):
                self._waiting_pods.setdefault(uid, member)
                if self._waiting_pods[uid] == member:
                    return
            before = before or self._begin_record(uid)
            if before and before.subject != member.subject and before.subject.kind in KINDS_WITH_OBJECTS:
                del self._touch(uid, before.subject).members[uid]  # It has been orphaned, and runs on by itself.
            elif before:  # Otherwise a pod stays in its job, even if it loses a label.
                started = before.started or member.started
                member = member._replace(subject=before.subject, job_uid=before.job_uid, started=started)
            if member != before:
                self._touch(uid, member.subject).members[uid] = member

    def put_workload(self, workload: Workload) -> None:
        self._gone.pop(workload.uid, None)  # The watch on another version of its kind may have dropped it.
        self._touch(workload.uid, workload.subject).workloads[workload.uid] = workload

    def drop(self, uid: str, now: float) -> None:
        """Notes that a pod or a workload has been deleted."""
        self._begin_record(uid)
        if uid in self._gone or not (subject := self._subjects.get(uid)):
            return
        self._gone[uid] = now
        found = self._touch(uid, subject)
        if (member := found.members.get(uid)) and not member.ending:
            found.members[uid] = member._replace(ending=(member.leaving or DELETED)._replace(at=now))
        if (workload := found.workloads.get(uid)) and not workload.ending:
            found.workloads[uid] = workload._replace(ending=DELETED._replace(at=now))

    def keep_only(self, now: float, *, pods: Container[str] | None = None, jobs: Container[str] | None = None) -> None:
        """Takes the UIDs of a new list of pods or of batch Jobs, and drops those that it lacks."""
        for uid in [uid for uid in self._waiting_pods if pods is not None and uid not in pods]:
            self.drop(uid, now)
        for subject, found in self.jobs.items():
            gone = [uid for uid in found.members if uid not in pods] if pods is not None else []
            if jobs is not None and subject.kind == "job":
                gone += [uid for uid in found.workloads if uid not in jobs]
            for uid in gone:
                self.drop(uid, now)

    def subject_of(self, uid: str) -> Subject | None:
        """Returns the job of the pod or the workload with this UID, if the tracker follows it."""
        return self._waiting_pods[uid].subject if uid in self._waiting_pods else self._subjects.get(uid)

    def forget_namespace(self, namespace: str) -> None:
        for subject in [each for each in self.jobs if each.namespace == namespace]:
            found = self.jobs.pop(subject)
            for uid in (*found.members, *found.workloads):
                del self._subjects[uid]
                self._gone.pop(uid, None)
            self._stale.discard(subject)
            self._changed.add(subject)
        self._ended.pop(namespace, None)
        for uid in [uid for uid, member in self._waiting_pods.items() if member.subject.namespace == namespace]:
            del self._waiting_pods[uid]

    def adopt(self, namespace: str, records: Iterable[JobRecord], *, close_unseen: bool = False) -> None:
        """Takes in stored records. With `close_unseen`, a job of which the cluster shows nothing has ended."""
        for stored in records:
            subject = Subject(namespace, stored.kind, stored.name)
            self._begin_record(stored.uid)
            found = self.jobs.setdefault(subject, Namesakes())
            for own in [each for each in found.records.values() if _is_same_job(each, stored)]:
                self._remove(subject, own.uid)
                if own.ended and not stored.ended and not (found.members or found.workloads):
                    stored = _with_end_of(own, stored)
            self._keep(subject, stored)
            if close_unseen or found.members or found.workloads:
                self._stale.add(subject)

    def disown(self, namespace: str, records: Iterable[JobRecord]) -> None:
        """Forgets stored records that have been deleted. What the cluster still shows is worked out again."""
        for stored in records:
            subject = Subject(namespace, stored.kind, stored.name)
            if subject in self.jobs and stored.uid in self.jobs[subject].records:
                self._remove(subject, stored.uid)
                self._stale.add(subject)
                self._forget_if_empty(subject)

    def note_interruption(self, uid: str, text: str, now: float, *, preempted_at: float | None = None) -> None:
        """Notes that muster has evicted the pod, or stopped the workload, that has this UID."""
        self._begin_record(uid)
        if not (subject := self._subjects.get(uid)):
            return
        if subject in self._stale:
            self._settle_guarded(subject, now)
            self._stale.discard(subject)
        found = self.jobs[subject]
        latest = max(found.records.values(), key=lambda each: each.submitted, default=None)
        record = found.records.get(found.job_of(uid), latest)
        if record and preempted_at is not None and preempted_at > record.last_preempted:
            record = replace(record, preemptions=record.preemptions + 1, last_preempted=preempted_at)
            self._keep(subject, _with_cause(record.with_moment(now, "Preempted", text)))
        elif record and preempted_at is None and progress.last_interruption(record) != clipped(text):
            self._keep(subject, _with_cause(record.with_moment(now, "Evicted", text)))

    def settle(self, now: float, *, most: int | None = None) -> set[Subject]:
        """Updates the records of up to `most` names. Returns the names that have changed since the last call."""
        for _ in range(len(self._stale) if most is None else min(most, len(self._stale))):
            self._settle_guarded(self._stale.pop(), now)
        if not self._stale:
            self._forget_gone(now)
        for namespace in {each.namespace for each in self._changed}:
            self.trim(namespace, now)
        changed, self._changed = self._changed, set()
        return changed

    @property
    def is_settled(self) -> bool:
        return not self._stale

    def trim(self, namespace: str, now: float) -> None:
        """Forgets the ended jobs that are too old, or too many."""
        ended = self._ended.get(namespace, {})
        for key in sorted(ended, key=lambda key: (ended[key], key[1])):
            if len(ended) <= KEPT_JOBS and ended[key] > now - KEPT_SECONDS:
                break
            self._remove(*key)
            self._forget_if_empty(key[0])

    def _needs_no_record(self, member: Member) -> bool:
        has_news = member.started or member.leaving or member.ending or member.subject in self.jobs
        return member.subject.kind == "pod" and not (has_news or self._records_waiting_pods)

    def _begin_record(self, uid: str) -> Member | None:
        """Has a record made for a waiting pod that has none, and returns that pod."""
        if member := self._waiting_pods.pop(uid, None):
            self._touch(uid, member.subject).members[uid] = member
        return member

    def _member(self, uid: str) -> Member | None:
        return self.jobs[self._subjects[uid]].members.get(uid) if uid in self._subjects else None

    def _touch(self, uid: str, subject: Subject) -> Namesakes:
        self._subjects[uid] = subject
        self._stale.add(subject)
        return self.jobs.get(subject) or self.jobs.setdefault(subject, Namesakes())

    def _settle_guarded(self, subject: Subject, now: float) -> None:
        try:
            self._settle(subject, now)
        except Exception:  # One tenant's job must not stop the reconciler.
            log.exception("the record of %s could not be updated", subject)

    def _settle(self, subject: Subject, now: float) -> None:
        if not (found := self.jobs.get(subject)):
            return
        self._changed.add(subject)
        members = found.members_by_job()
        accepted = (uid for uid, each in found.workloads.items() if each.is_accepted)
        for uid in {*members, *accepted, *(uid for uid, each in found.records.items() if not each.ended)}:
            own, workload, record = members.get(uid, []), found.workloads.get(uid), found.records.get(uid)
            if record and record.ended and not _has_news(record, own, workload):
                continue
            if not record:
                first = workload.submitted if workload else min(each.submitted for each in own)
                record = JobRecord(uid, subject.kind, subject.name, first)
            ending = self._ending(record, own, workload)
            if ending and not (ending.at or own or uid in found.records):
                ending = ending._replace(
                    at=record.submitted
                )  # It ended long ago, and must not look new at each restart.
            self._keep(subject, _with_cause(progress.advance(record, own, workload, ending, now)))

    def _ending(self, record: JobRecord, members: list[Member], workload: Workload | None) -> Ending | None:
        if workload:
            return workload.ending
        if record.kind in KINDS_WITH_OBJECTS and not record.uid.startswith(_OF_PODS):
            if record.kind not in self._watched or not all(each.ending for each in members):
                return None
            return DELETED if members else progress.VANISHED
        return progress.ending_of_pods(members, record)

    def _keep(self, subject: Subject, record: JobRecord) -> None:
        self.jobs[subject].records[record.uid] = record
        self._changed.add(subject)
        if record.ended:
            self._ended[subject.namespace][subject, record.uid] = record.ended
        elif subject.namespace in self._ended:
            self._ended[subject.namespace].pop((subject, record.uid), None)

    def _remove(self, subject: Subject, uid: str) -> None:
        del self.jobs[subject].records[uid]
        self._ended[subject.namespace].pop((subject, uid), None)
        self._changed.add(subject)

    def _forget_gone(self, now: float) -> None:
        for uid in [uid for uid, at in self._gone.items() if at < now - _LINGER]:
            subject = self._subjects[uid]
            found = self.jobs[subject]
            decides_the_end = uid in found.workloads or (subject.kind == "spark" and not found.members[uid].is_executor)
            if decides_the_end and any(not each.ending for each in found.members_by_job()[found.job_of(uid)]):
                continue  # Its pods are still being stopped.
            del self._gone[uid], self._subjects[uid]
            found.members.pop(uid, None)
            found.workloads.pop(uid, None)
            self._forget_if_empty(subject)

    def _forget_if_empty(self, subject: Subject) -> None:
        found = self.jobs[subject]
        if not (found.members or found.workloads or found.records):
            del self.jobs[subject]


def _is_same_job(own: JobRecord, stored: JobRecord) -> bool:
    """A job that goes by its first pod may have another UID in a tracker that never saw that pod."""
    overlaps = own.submitted <= (stored.ended or inf) and stored.submitted <= (own.ended or inf)
    return own.uid == stored.uid or (own.uid.startswith(_OF_PODS) and overlaps)


def _with_end_of(own: JobRecord, stored: JobRecord) -> JobRecord:
    """Returns the stored record of a live job, with the end that this tracker has seen since."""
    assert own.ended
    record = stored if stored.started else replace(stored, started=own.started, ran=own.ran)
    ending = Ending(own.state, own.reason, own.ended)
    return _with_cause(progress.advance(replace(record, failure=""), [], None, ending, own.ended))


def _has_news(record: JobRecord, members: list[Member], workload: Workload | None) -> bool:
    """Whether an ended job goes on after all, as a workflow does between steps, or more is known of its end."""
    if not workload:
        return any(each.submitted > (record.ended or 0) for each in members)
    if not workload.ending or (record.state is State.DELETED and workload.ending.state is not State.DELETED):
        return True
    return record.state is State.FAILED and not record.failure


def _with_cause(record: JobRecord) -> JobRecord:
    """Bare pods do not come back, so if muster has evicted them, that is why their job ended."""
    if record.state is State.DELETED and record.reason.endswith(WAS_EVICTED):
        return replace(record, reason=progress.last_interruption(record) or record.reason)
    return record
