"""Plays the rest of the cluster for `decide`: every write succeeds at once, and an evicted pod is made again."""

import heapq
import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from muster.core import outcomes
from muster.core.actions import Action, Evict, Explain, Fail, HandOver, Nominate, Preempt, Reserve, Resume
from muster.core.cluster import Cluster
from muster.core.decide import decide
from muster.core.gang import Gang, membership
from muster.core.model import Key, Membership, Outcome, Owner, Phase, Placeholder, Pod
from muster.core.placement import Placer, Submission, Unplaced
from muster.core.queues import Tree
from muster.core.report import take_queue_changes
from muster.core.resources import FrozenMap
from muster.dialects.marks import MEMBERS
from muster.dialects.native import like_pods
from muster.simulator.result import Eviction, Result
from muster.simulator.snapshot import Snapshot
from muster.simulator.workload import Arrival, Workload

_WITHOUT_AN_END = 3600.0  # How long to go on after the last arrival or end, while pods remain.
Progress = Callable[[float], None]


class Simulation:
    def __init__(self, tree: Tree, start: Workload | Snapshot, runs: float | None = None) -> None:
        """`runs` is for pods that do not say how long they run. Without it they never end."""
        self.cluster, self._placer, self._default_runs = Cluster(), Placer(tree), runs
        self.cluster.set_tree(tree)
        self._began = self._now = start.time if isinstance(start, Snapshot) else 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._serial = itertools.count()
        self._runs: dict[str, float | None] = {}  # By controller.
        self._touched: dict[Gang, None] = {}
        self._reasons: dict[str, str] = {}
        self.result = Result()
        if isinstance(start, Snapshot):
            self._restore(start)
        else:
            for node in start.nodes:
                self.cluster.set_node(node.name, node)
            for arrival in start.arrivals:
                self._at(arrival.at, partial(self._arrive, arrival))
        self.result.capacity = FrozenMap(self.cluster.ledger.capacity)

    def run(self, until: float | None, progress: Progress = lambda _: None) -> Result:
        last_event = self._now
        while True:
            self._settle()
            end = (
                self._began + until if until is not None else last_event + _WITHOUT_AN_END * bool(self.cluster.gang_of)
            )
            timer, event = self.cluster.next_timer(), self._events[0][0] if self._events else None
            upcoming = min((when for when in (timer, event) if when is not None), default=float("inf"))
            if upcoming >= end and (until is not None or event is None):
                self._count_the_rest(end)
                return self.result
            self._now = upcoming
            while self._events and self._events[0][0] <= self._now:
                last_event = self._now
                heapq.heappop(self._events)[2]()
            progress(self._now - self._began)

    def _restore(self, snapshot: Snapshot) -> None:
        snapshot.restore(self.cluster)
        self._touched = dict.fromkeys(self.cluster.gangs.values())
        for pod in (pod for pod in snapshot.pods if pod.member):
            if pod.gone_by is not None:
                self._at(max(pod.gone_by, self._now), partial(self.cluster.forget_pod, pod.uid))
            elif pod.node:
                self._end_later(pod)

    def _at(self, when: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, (when, next(self._serial), happen))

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
        for index in range(job.pods):
            name = f"{arrival.name}-{index}"
            self._create(
                Pod("", job.namespace, name, arrival.shape, member=member, priority=job.priority, controller=controller)
            )
        if arrival.deleted is not None:
            self._at(max(arrival.deleted, self._now), partial(self._delete, controller))

    def _create(self, like: Pod) -> None:
        uid = f"{next(self._serial):09}"
        self.cluster.put_pod(replace(like, uid=uid, created=self._now, gated=True, node="", nominated=""))

    def _delete(self, controller: str) -> None:
        for uid in list(self.cluster.pods_of.get(controller, ())):
            self.cluster.forget_pod(uid)

    def _end_later(self, pod: Pod) -> None:
        if (runs := self._runs.get(pod.controller) or self._default_runs) is not None:
            self._at(self._now + runs, partial(self._end, pod.uid))

    def _end(self, uid: str) -> None:
        if pod := self.cluster.pod(uid):
            gang = self.cluster.gang_of[uid]
            self.result.queue(_queue_of(gang, pod)).finished += 1
            self.cluster.put_pod(replace(pod, outcome=Outcome.SUCCEEDED))
            for ended in [] if gang.pods else list(gang.finished):
                self.cluster.forget_pod(ended)
            if gang.job and not gang.pods:
                self.cluster.set_job(gang.job.uid, None)

    def _settle(self) -> None:
        while (actions := decide(self.cluster, self._now)) or self._touched:
            for action in actions:
                self._perform(action)
            touched, self._touched = self._touched, {}
            for gang in touched:
                self._fill_seats(gang)
        for path, record in take_queue_changes(self.cluster).items():
            self.result.note_usage(path, self._now - self._began, record.used if record else FrozenMap())

    def _fill_seats(self, gang: Gang) -> None:
        """A Spark driver or a resumed Job makes the members that seats are held for."""
        if gang.phase is Phase.RUNNING and gang.owner and not gang.waiting():
            for seat in (seat for seat in gang.open_seats() if not seat.pod):
                member = Membership(gang.owner, gang.app, gang.key.name, seat.group)
                name, controller = f"{gang.key.name}-{seat.group}", gang.job.uid if gang.job else ""
                self._create(
                    Pod(
                        "",
                        gang.key.namespace,
                        name,
                        seat.shape,
                        member=member,
                        priority=gang.priority,
                        controller=controller,
                    )
                )

    def _perform(self, action: Action) -> None:
        cluster = self.cluster
        match action:
            case Reserve(key, drop, create):
                self._drop([key], drop)
                for new in create:
                    cluster.put_placeholder(
                        Placeholder(new.name, key, new.group, new.shape, new.node, new.deadline, True)
                    )
                outcomes.reserved(cluster, action, self._now)
            case HandOver(node, pods, placeholders, gangs):
                self._drop(gangs, placeholders)
                for pod in pods:
                    self._bind(pod, node)
                outcomes.handed_over(cluster, action, self._now, {})
            case Nominate(pod, node) if current := cluster.pod(pod.uid):
                cluster.put_pod(replace(current, nominated=node, node="" if current.gated else node))
            case Preempt():
                evicted = [uid for each in action.evictions for uid in self._evict(each)]
                outcomes.preempted(cluster, action, self._now, evicted, {})
            case Evict():
                self._evict(action)
            case Resume(job):
                cluster.set_job(job.uid, replace(job, held=False))
                self._touched.update({cluster.gang_of[job.uid]: None} if job.member else {})
            case Fail(pod):
                cluster.forget_pod(pod.uid)
            case Explain(pod, reason):
                self._reasons[pod.uid] = str(reason)

    def _drop(self, gangs: Iterable[Key], names: Iterable[str]) -> None:
        for holders in (self.cluster.gang(key).holders for key in gangs):
            for name in holders.keys() & names:
                self.cluster.remove_placeholder(holders[name])

    def _bind(self, pod: Pod, node: str) -> None:
        gang = self.cluster.gang_of[pod.uid]
        self.cluster.put_pod(replace(pod, gated=False, node=node))
        self.result.queue(_queue_of(gang, pod)).waits.append(self._now - max(pod.created, self._began))
        self._reasons.pop(pod.uid, None)
        self._touched[gang] = None
        self._end_later(pod)

    def _evict(self, action: Evict) -> list[str]:
        held = [job for job in action.suspend if job.member]
        for job in held:
            self.cluster.set_job(job.uid, replace(job, held=True))
        pods = [(pod, self.cluster.gang_of[pod.uid]) for pod in action.pods if self.cluster.pod(pod.uid)]
        for pod, gang in pods:
            name = str(Key(pod.namespace, pod.name))
            self.result.evictions.append(Eviction(self._now - self._began, name, _queue_of(gang, pod), action.message))
        for pod, _ in sorted(pods, key=lambda each: membership(each[0]).leader):
            self.cluster.remove_pod(replace(pod, disrupted=True))
        for pod, gang in pods:
            is_made_for_a_seat = gang.spec.elastic and gang.evicting and not membership(pod).leader
            if not (is_made_for_a_seat or membership(pod).orphan or (gang.job and gang.job.held)):
                self._create(pod)
        return [pod.uid for pod, _ in pods]

    def _count_the_rest(self, end: float) -> None:
        self.result.seconds = end - self._began
        for gang in self.cluster.gangs.values():
            for pod in gang.pods.values():
                queue = self.result.queue(_queue_of(gang, pod))
                queue.running += not pod.gated
                queue.waiting += pod.gated
                queue.reason = queue.reason or self._reasons.get(pod.uid, "")


def _queue_of(gang: Gang, pod: Pod) -> str:
    return (gang.owner or membership(pod).owner).queue
