"""Plays a workload or a snapshot in the model of the world, as its users and their controllers would."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from muster.core.door import Core
from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.core.values.actions import Evict, SaveQueue
from muster.core.values.model import Job, Key, Membership, Outcome, Owner, Phase, Placeholder, Pod, membership
from muster.core.values.queues import Tree
from muster.core.values.resources import NOTHING, total
from muster.dialects.marks import MEMBERS
from muster.dialects.native import like_pods
from muster.simulator.result import Eviction, Result
from muster.simulator.snapshot import Snapshot
from muster.simulator.workload import Arrival, Workload
from muster.simulator.world import World

_WITHOUT_AN_END = 3600.0  # How long to go on after the last arrival or end, while pods remain.
Progress = Callable[[float], None]


class Simulation(World):
    """Every write succeeds at once, and an evicted pod is made again."""

    def __init__(self, tree: Tree, start: Workload | Snapshot, runs: float | None = None) -> None:
        """`runs` is for pods that do not say how long they run. Without it they never end."""
        super().__init__(tree, start.time if isinstance(start, Snapshot) else 0.0)
        self._placer, self._default_runs, self._began = Placer(tree), runs, self.now
        self._runs: dict[str, float | None] = {}  # By controller.
        self._members: dict[Key, dict[str, None]] = {}  # The live ones.
        self._seats: dict[Key, dict[str, None]] = {}
        self._job_of: dict[Key, str] = {}
        self._started: dict[Key, None] = {}  # Gangs that may have members to make.
        self._ended: dict[Key, list[str]] = {}
        self._usage: dict[str, SaveQueue] = {}
        self.result = Result(total(node.allocatable for node in start.nodes))
        for node in start.nodes:
            self.set_node(node.name, node)
        if isinstance(start, Snapshot):
            self._restore(start)
        for arrival in () if isinstance(start, Snapshot) else start.arrivals:
            self.at(arrival.at, partial(self._arrive, arrival))
        self.restart()

    @property
    def cluster(self) -> Core:
        return self.core

    def run(self, until: float | None, progress: Progress = lambda _: None) -> Result:
        last_event = self.now
        while True:
            self._come_to_rest()
            has_work = bool(self._members or self._job_of)
            end = self._began + until if until is not None else last_event + _WITHOUT_AN_END * has_work
            upcoming = self.next_moment()
            if upcoming >= end and (until is not None or not self.events):
                self._count_the_rest(end)
                return self.result
            last_event = upcoming if self.advance(upcoming) else last_event
            progress(self.now - self._began)

    def _come_to_rest(self) -> None:
        self.settle()
        while started := self._started:
            self._started = {}
            for key in started:
                self._fill_seats(key)
            if self.unseen:
                self.settle()
        for path, saved in self._usage.items():
            self.result.note_usage(path, self.now - self._began, saved.record.used if saved.record else NOTHING)
        self._usage.clear()

    def _restore(self, snapshot: Snapshot) -> None:
        self.namespaces, self.records = dict(snapshot.namespaces), dict(snapshot.records)
        self.budgets = {Key(ns, name): each for ns, found in snapshot.budgets.items() for name, each in found.items()}
        for job in snapshot.jobs:
            self.set_job(job)
        for placeholder in snapshot.placeholders:
            self.put_placeholder(placeholder)
            self._started[placeholder.gang] = None
        for pod in snapshot.pods:
            self.put_pod(pod)
            if pod.member and pod.gone_by is not None:
                self.at(max(pod.gone_by, self.now), partial(self.remove, pod.uid))

    # Users and controllers

    def _arrive(self, arrival: Arrival) -> None:
        job, controller = arrival.job, str(Key(arrival.job.namespace, arrival.name))
        try:
            queue = self._placer.place(Submission(job.user, job.groups, job.queue, {"namespace": job.namespace})).queue
        except Unplaced as error:
            self.result.refused.setdefault(job.name, str(error))
            return
        member = Membership(Owner(queue, job.namespace, job.user, job.groups), controller)
        if job.gang and job.pods > 1:
            member = replace(member, gang=arrival.name, group=MEMBERS, spec=like_pods(job.pods))
        self._runs[controller] = arrival.runs
        like = Pod("", job.namespace, "", arrival.shape, member=member, priority=job.priority, controller=controller)
        for index in range(job.pods):
            self._create(like, f"{arrival.name}-{index}")
        if arrival.deleted is not None:
            self.at(max(arrival.deleted, self.now), partial(self._delete, controller))

    def _create(self, like: Pod, name: str) -> None:
        uid = f"{next(self.serial):09}"
        self.put_pod(replace(like, uid=uid, name=name, created=self.now, gated=True, node="", nominated=""))

    def _delete(self, controller: str) -> None:
        for uid in list(self.pods_of.get(controller, ())):
            self.remove(uid)

    def _end(self, uid: str) -> None:
        if (pod := self.pods.get(uid)) and not pod.outcome:
            self.result.queue(self._queue_of(pod)).finished += 1
            self.put_pod(replace(pod, outcome=Outcome.SUCCEEDED))

    def _fill_seats(self, key: Key) -> None:
        """A Spark driver or a resumed Job makes the members that seats are held for."""
        record, pods = self.records.get(key), [self.pods[uid] for uid in self._members.get(key, ())]
        job = self.jobs.get(self._job_of.get(key, ""))
        if key in self._seats and record and record.phase is Phase.RUNNING and (job or pods) and not record.waiting:
            lead = membership(job or pods[0])
            for seat in [self.placeholders[name] for name in self._seats[key]]:
                member = Membership(replace(lead.owner, queue=record.queue), lead.app, key.name, seat.group)
                like = Pod("", key.namespace, "", seat.shape, member=member, priority=record.priority)
                self._create(replace(like, controller=job.uid if job else ""), f"{key.name}-{seat.group}")

    def evicted(self, pods: list[Pod], action: Evict) -> None:
        whole = {_gang_of(pod) for pod in pods if membership(pod).leader}
        for pod in action.pods:
            name = str(Key(pod.namespace, pod.name))
            self.result.evictions.append(Eviction(self.now - self._began, name, self._queue_of(pod), action.message))
        for pod in pods:
            key, member = _gang_of(pod), membership(pod)
            is_made_for_a_seat = key in whole and not member.leader and self.records[key].elastic
            if not (is_made_for_a_seat or member.orphan or key in self._job_of):
                self._create(pod, pod.name)

    # Following the store

    def set_job(self, job: Job) -> None:
        super().set_job(job)
        if job.member:
            key = Key(job.namespace, job.member.gang)
            self._job_of[key], self._started[key] = job.uid, None

    def put_placeholder(self, placeholder: Placeholder) -> None:
        super().put_placeholder(placeholder)
        self._seats.setdefault(placeholder.gang, {})[placeholder.name] = None

    def delete_placeholder(self, name: str) -> None:
        key = self.placeholders[name].gang
        super().delete_placeholder(name)
        del self._seats[key][name]
        if not self._seats[key]:
            del self._seats[key]

    def put_pod(self, pod: Pod) -> None:
        before = self.pods.get(pod.uid)
        super().put_pod(pod)
        if not pod.member:
            return
        key = _gang_of(pod)
        if pod.outcome:
            self._ended.setdefault(key, []).append(pod.uid)
            self._leave(pod)
            return
        self._members.setdefault(key, {})[pod.uid] = None
        if pod.node and pod.gone_by is None and not (before and before.node):
            if before:
                self.result.queue(self._queue_of(pod)).waits.append(self.now - max(pod.created, self._began))
                self._started[key] = None
            runs = self._runs.get(pod.controller)
            if (runs := self._default_runs if runs is None else runs) is not None:
                self.at(self.now + runs, partial(self._end, pod.uid))

    def delete_pod(self, last: Pod) -> None:
        super().delete_pod(last)
        if last.member and not last.outcome:
            self._leave(last)

    def _leave(self, pod: Pod) -> None:
        """A gang's finished pods, and its Job, go with the last that runs."""
        key = _gang_of(pod)
        self._members.get(key, {}).pop(pod.uid, None)
        if not self._members.get(key):
            self._members.pop(key, None)
            for uid in self._ended.pop(key, ()):
                self.remove(uid)
            if pod.outcome and key in self._job_of:
                self.delete_job(self._job_of.pop(key))

    def save_queue(self, action: SaveQueue) -> None:
        self._usage[action.path] = action

    def _count_the_rest(self, end: float) -> None:
        self.result.seconds = end - self._began
        for pod in (self.pods[uid] for members in self._members.values() for uid in members):
            queue = self.result.queue(self._queue_of(pod))
            queue.running += not pod.gated
            queue.waiting += pod.gated
            queue.reason = queue.reason or str(self.reasons.get(pod.uid, ""))

    def _queue_of(self, pod: Pod) -> str:
        record = self.records.get(_gang_of(pod))
        return record.queue if record else membership(pod).owner.queue


def _gang_of(pod: Pod) -> Key:
    return Key(pod.namespace, membership(pod).gang or f"pod:{pod.uid}")
