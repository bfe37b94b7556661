"""Plays a workload or a snapshot in the model of the world, as its users and their controllers would."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from muster.core.quota.placement import Unplaced
from muster.core.values.actions import Evict, SaveQueue
from muster.core.values.constraints import Node, Shape
from muster.core.values.flavors import flavor_of
from muster.core.values.model import LONE, Job, Key, Membership, Outcome, Owner, Phase, Placeholder, Pod, membership
from muster.core.values.queues import Tree
from muster.core.values.resources import NOTHING, Resources, on_flavor, total
from muster.core.values.timing import ExpectedStart, Timing
from muster.dialects.marks import MEMBERS
from muster.dialects.native import like_pods, with_options
from muster.simulator.horizon import Horizon
from muster.simulator.jobs import Arrival
from muster.simulator.journal import Journal
from muster.simulator.placing import Placing
from muster.simulator.result import Eviction, Result
from muster.simulator.snapshot import Snapshot
from muster.simulator.workload import Workload
from muster.simulator.world import World

_WITHOUT_AN_END = 3600.0  # How long to go on after the last arrival or end, while pods remain.
Progress = Callable[[float], None]


@dataclass(slots=True)
class _Due:
    """An event for one pod. It is dropped if the pod ends first."""

    uid: str
    happen: Callable[[str], object]
    planned: float  # When the pod started.

    def __call__(self) -> None:
        self.happen(self.uid)


@dataclass(slots=True)
class _NodeChange:
    """An event for nodes. It does not make a run longer that has no work left."""

    nodes: list[Node]
    happen: Callable[[list[Node]], None]

    def __call__(self) -> None:
        self.happen(self.nodes)


class Simulation(World):
    """Every write succeeds at once, and a pod that is evicted or loses its node is made again."""

    def __init__(self, tree: Tree, start: Workload | Snapshot, runs: float | None = None) -> None:
        """`runs` is how long a pod runs if its job does not say. Without it, such a pod never ends."""
        self.result = Result()
        date = start.time if isinstance(start, Snapshot) else start.start
        if date is None:
            tree = self._without_dates(tree)
        super().__init__(tree, date or 0.0)
        self._placing, self._default_runs, self._began = Placing(tree, self.result.warnings), runs, self.now
        self._horizon = Horizon(tree)
        self._last_event = self.now
        self._last_move = self.now  # When a pod last started or was evicted.
        self._failures: Counter[str] = Counter()  # How many failures keep each node down.
        self._runs: dict[str, float | None] = {}  # How long each controller's pods run.
        self._saved: dict[Key, float] = {}  # The seconds of work in each pod's checkpoint, by controller and name.
        self._members: dict[Key, dict[str, None]] = {}  # The UIDs of each gang's pods that have not ended.
        self._seats: dict[Key, dict[str, None]] = {}
        self._job_of: dict[Key, str] = {}
        self._started: dict[Key, None] = {}  # Gangs that may have members to make.
        self._ended: dict[Key, list[str]] = {}
        self._shape_before_flavor: dict[Shape, Shape] = {}
        self._usage: dict[str, SaveQueue] = {}
        self._amounts: dict[Resources, Resources] = {}  # Shares equal amounts, which a long run repeats often.
        self._suspended_since: dict[Key, float] = {}  # For gang Jobs, which wait without pods.
        self._resumed: set[Key] = set()
        self._journal = Journal(self.result.jobs)
        if isinstance(start, Snapshot):
            self._restore(start)
        else:
            self._plan_arrivals(start)
        nodes = self.nodes.values()
        self.result.capacity = total(on_flavor(n.allocatable, flavor_of(tree.flavors, n.labels)) for n in nodes)
        self.restart()

    def _without_dates(self, tree: Tree) -> Tree:
        """Returns the tree for a workload that has no start, and warns of what that means."""
        remedy = "give the workload file the date of its time 0, as in `start: 2027-01-04T00:00:00Z`"
        if tree.bookings:
            self.result.warnings[f"the bookings are left out, since the run has no date; {remedy}"] = ""
        if Horizon(tree).periods:
            self.result.warnings[f"budgets count as if the run began on Thursday, 1 January; {remedy}"] = ""
        return replace(tree, bookings=())

    @property
    def _elapsed(self) -> float:
        return self._since_the_start(self.now)

    def _since_the_start(self, moment: float) -> float:
        return round(moment - self._began, 6)  # A date has no finer digits, so they would be noise.

    def run(self, until: float | None, progress: Progress = lambda _: None) -> Result:
        while True:
            self._settle_with_controllers()
            self._drop_lapsed_events()
            upcoming = self.next_moment()
            end = self._natural_end(upcoming) if until is None else self._began + until
            if end is not None and upcoming >= end:
                if until is None:
                    self._warn_of_endless_work()
                self._count_unfinished(end)
                return self.result
            if self.advance(upcoming):
                self._last_event = upcoming
            progress(self._elapsed)

    def _natural_end(self, upcoming: float) -> float | None:
        """Returns when a run without `until` ends if nothing more happens, or None if it has to go on."""
        has_work = bool(self._members or self._job_of)
        horizon = self._horizon.after(self._last_event)
        if any(self._is_awaited(event, has_work, horizon) for _, _, event in self.events):
            return None
        if horizon is not None and upcoming <= horizon + _WITHOUT_AN_END and self._has_work_that_may_start():
            return None
        return max(self._last_event + (_WITHOUT_AN_END if has_work else 0), self._last_move)

    def _is_awaited(self, event: Callable[[], None], has_work: bool, horizon: float | None) -> bool:
        if isinstance(event, _NodeChange):
            return has_work
        if isinstance(event, _Due):
            # Work that still starts over beyond the horizon is longer than any gap between bookings, and never ends.
            return self._is_live(event.uid) and (horizon is None or event.planned <= horizon + _WITHOUT_AN_END)
        return True

    def _warn_of_endless_work(self) -> None:
        if not any(each.every for each in self.tree.bookings):
            return
        quiet_since = self._since_the_start(self._last_event)
        preemptions = Counter(each.pod for each in self.result.evictions if each.second > quiet_since)
        if pod := next((name for name, count in preemptions.items() if count > 1), ""):
            self.result.warnings["the run ends here, since bookings preempt it each time before it can finish"] = pod

    def _has_work_that_may_start(self) -> bool:
        for members in self._members.values():
            for uid in members:
                reason = self.reasons.get(uid)
                if self.pods[uid].gated and not (reason and reason.is_hopeless()):
                    return True
        return bool(self._suspended_since)

    def _drop_lapsed_events(self) -> None:
        """Drops the next events if their pods have ended, so that they do not make the run longer."""
        while self.events and isinstance(due := self.events[0][2], _Due) and not self._is_live(due.uid):
            heapq.heappop(self.events)

    def _is_live(self, uid: str) -> bool:
        return uid in self.pods and not self.pods[uid].outcome

    def _settle_with_controllers(self) -> None:
        self.settle()
        while started := self._started:
            self._started = {}
            for key in started:
                self._fill_seats(key)
            if self.unseen:
                self.settle()
        for path, saved in self._usage.items():
            used = saved.record.used if saved.record else NOTHING
            self.result.note_usage(path, self._elapsed, self._amounts.setdefault(used, used))
        self._usage.clear()
        for key in [key for key in self._resumed if key in self._job_of and not self.jobs[self._job_of[key]].held]:
            self._suspended_since.pop(key, None)
        self._resumed.clear()

    def _plan_arrivals(self, workload: Workload) -> None:
        for node in workload.nodes:
            self.set_node(node.name, node)
        for arrival in workload.arrivals:
            self._journal.job(Key(arrival.job.namespace, arrival.name))
            self.at(self._began + arrival.at, partial(self._arrive, arrival))
        for nodes, at, lasts in workload.failures:
            self.at(self._began + at, _NodeChange(nodes, self._fail_nodes))
            if lasts is not None:
                self.at(self._began + at + lasts, _NodeChange(nodes, self._bring_back))

    def _restore(self, snapshot: Snapshot) -> None:
        snapshot.restore(self)
        # The core saves a queue's record only when it changes, so the report starts from these.
        self._usage = {path: SaveQueue(path, record) for path, record in self.queue_records.items()}
        self._started.update((placeholder.gang, None) for placeholder in snapshot.placeholders)
        for pod in snapshot.pods:
            if pod.member and pod.gone_by is not None:
                self.at(max(pod.gone_by, self.now), partial(self.remove, pod.uid))

    # Nodes

    def _fail_nodes(self, nodes: list[Node]) -> None:
        names = {node.name for node in nodes}
        for node in nodes:
            self._failures[node.name] += 1
            self.set_node(node.name, None)
        for name in [name for name, each in self.placeholders.items() if each.node in names]:
            self.delete_placeholder(name)
        lost = [pod for pod in self.pods.values() if pod.node in names and not pod.outcome]
        for pod in lost:
            self.result.queue(self._queue_of(pod)).lost += 1
            self.terminate(pod, disrupted=True)
        self._make_again(lost)

    def _bring_back(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._failures[node.name] -= 1
            if not self._failures[node.name]:
                self.set_node(node.name, node)

    # Users and controllers

    def _arrive(self, arrival: Arrival) -> None:
        job, key = arrival.job, Key(arrival.job.namespace, arrival.name)
        controller, entry = str(key), self._journal.job(key)
        entry.submitted = self._elapsed
        try:
            entry.queue = self._placing.queue_of(arrival)
        except Unplaced as error:
            self.result.refused.setdefault(job.name, str(error))
            return
        series = job.name if job.count > 1 else ""
        timing = Timing(arrival.limit, job.service, series, opportunistic=job.opportunistic, notice=arrival.notice)
        member = Membership(Owner(entry.queue, job.namespace, job.user, job.groups), controller, timing=timing)
        if job.gang and job.pods > 1:
            member = replace(
                member, gang=arrival.name, group=MEMBERS, spec=with_options(like_pods(job.pods), job.marks())
            )
        self._runs[controller] = arrival.runs
        shape = self._placing.shape_of(arrival)
        like = Pod("", job.namespace, "", shape, member=member, priority=job.priority, controller=controller)
        for index in range(job.pods):
            self._create(like, f"{arrival.name}-{index}")
        if arrival.deleted is not None:
            self.at(max(self._began + arrival.deleted, self.now), partial(self._delete, controller))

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
        """Creates the members for which seats are held, as a Spark driver or a resumed Job would."""
        job = self.jobs.get(self._job_of.get(key, ""))
        if key not in self._seats:
            if job and not (job.held or key in self._members):
                self._make_pods_of(job)
            return
        record, pods = self.records.get(key), [self.pods[uid] for uid in self._members.get(key, ())]
        if record and record.phase is Phase.RUNNING and (job or pods) and not record.waiting:
            lead = membership(job or pods[0])
            for seat in [self.placeholders[name] for name in self._seats[key]]:
                member = Membership(replace(lead.owner, queue=record.queue), lead.app, key.name, seat.group)
                member = replace(member, timing=lead.timing)
                like = Pod("", key.namespace, "", seat.shape, member=member, priority=record.priority)
                self._create(replace(like, controller=job.uid if job else ""), f"{key.name}-{seat.group}")

    def _make_pods_of(self, job: Job) -> None:
        """Creates the pods of a Job that waits as gated pods, and not suspended."""
        member = membership(job)
        if not member.spec:
            return
        for group in member.spec.groups:
            if group.shape:
                like = Pod("", job.namespace, "", group.shape, group.labels, replace(member, spec=None))
                for _ in range(group.minimum):
                    self._create(
                        replace(like, priority=job.priority, controller=job.uid), f"{member.gang}-{group.name}"
                    )

    def evicted(self, pods: list[Pod], action: Evict) -> None:
        self._last_move = self.now
        for pod in action.pods:
            name, queue = str(Key(pod.namespace, pod.name)), self._queue_of(pod)
            self.result.evictions.append(Eviction(self._elapsed, name, queue, action.message, action.preempted))
        for pod in pods:
            if pod.run and pod.stops_at is not None and membership(pod).timing.notice:  # It has made a checkpoint.
                key = Key(pod.controller, pod.name)
                self._saved[key] = self._saved.get(key, 0) + self.now - max(pod.run.started, pod.created)
        self._make_again(pods)

    def _make_again(self, pods: list[Pod]) -> None:
        """Replaces the pods that have been taken away, where their controllers would."""
        whole = {_gang_of(pod) for pod in pods if membership(pod).leader}
        for pod in pods:
            key, member = _gang_of(pod), membership(pod)
            is_made_for_a_seat = key in whole and not member.leader and self.records[key].elastic
            is_suspended = key in self._job_of and self.jobs[self._job_of[key]].held
            if not (is_made_for_a_seat or member.orphan or is_suspended):
                self._create(
                    replace(
                        pod,
                        run=None,
                        stops_at=None,
                        flavor="",
                        shape=self._shape_before_flavor.get(pod.shape, pod.shape),
                    ),
                    pod.name,
                )
            elif key in self._job_of:
                self._journal.goes_on(pod)

    def expected(self, gang: Key, uid: str, start: ExpectedStart) -> None:
        self._journal.expected(self.pods.get(uid) or gang, self._since_the_start(start.at))

    def stop(self, uid: str) -> None:
        if self._is_live(uid):
            self._journal.job_of(self.pods[uid]).stopped = True
            self._last_event = self.now
        super().stop(uid)

    # Following the store

    def set_job(self, job: Job) -> None:
        super().set_job(job)
        if job.member:
            key = Key(job.namespace, job.member.gang)
            self._job_of[key], self._started[key] = job.uid, None
            if job.held:
                self._suspended_since.setdefault(key, self.now)
            else:
                self._resumed.add(key)
            if (entry := self._journal.job(key)).submitted is None:
                entry.queue, entry.submitted = job.member.owner.queue, self._elapsed

    def delete_job(self, uid: str) -> None:
        job = self.jobs[uid]
        super().delete_job(uid)
        if job.member:
            self._job_of.pop(Key(job.namespace, job.member.gang), None)
            self._suspended_since.pop(Key(job.namespace, job.member.gang), None)

    def put_placeholder(self, placeholder: Placeholder) -> None:
        super().put_placeholder(placeholder)
        self._seats.setdefault(placeholder.gang, {})[placeholder.name] = None

    def _remove_seat(self, placeholder: Placeholder) -> None:
        super()._remove_seat(placeholder)
        del self._seats[key := placeholder.gang][placeholder.name]
        if not self._seats[key]:
            del self._seats[key]

    def put_pod(self, pod: Pod) -> None:
        before = self.pods.get(pod.uid)
        super().put_pod(pod)
        if not before and not pod.outcome:
            self._charge_quotas(pod, 1)
        elif before and pod.outcome and not before.outcome:
            self._charge_quotas(pod, -1)
        if before and before.shape is not pod.shape:
            self._shape_before_flavor[pod.shape] = before.shape
        if pod.member and (not before or pod.node or pod.outcome):  # A nomination or a lifted gate changes no result.
            self._follow_member(pod, before)

    def _follow_member(self, pod: Pod, before: Pod | None) -> None:
        """Records that a managed pod was created, has started or has ended."""
        key = _gang_of(pod)
        if pod.outcome:
            self._ended.setdefault(key, []).append(pod.uid)
            if before and not before.outcome:
                self._journal.left(pod, self._elapsed)
            self._leave(pod)
            return
        if not before:
            self._journal.created(pod, self._elapsed)
        self._members.setdefault(key, {})[pod.uid] = None
        if pod.node and pod.gone_by is None and not (before and before.node):
            is_first_start = self._journal.job_of(pod).started is None
            if is_first_start and self.now > self._last_event + _WITHOUT_AN_END:  # It has waited for a date.
                self._last_event = self.now
            self._last_move = self.now
            self._journal.started(pod, self._elapsed)
            if before:
                self.result.queue(self._queue_of(pod)).waits.append(self.now - self._waits_since(pod))
                self._started[key] = None
            else:
                self._journal.job_of(pod).ran_before = True
            self._plan_the_end(pod)

    def _charge_quotas(self, pod: Pod, times: int) -> None:
        """A ResourceQuota counts a pod from its creation until its end."""
        for key, left in list(self.quotas.items()):
            if key.namespace == pod.namespace:
                self.set_quota(key, {name: n - times * pod.shape.request.get(name, 0) for name, n in left.items()})

    def _waits_since(self, pod: Pod) -> float:
        """Returns when the pod's wait began. For a Job's pod, that is when the Job was suspended."""
        since = max(pod.created, self._began)
        return min(since, self._suspended_since.get(_gang_of(pod), since))

    def _plan_the_end(self, pod: Pod) -> None:
        runs = self._runs.get(pod.controller)
        if (runs := self._default_runs if runs is None else runs) is not None:
            left = max(runs - self._saved.get(Key(pod.controller, pod.name), 0), 0)
            self.at(self.now + left, _Due(pod.uid, self._end, self.now))
        elif pod.run and pod.run.limit:  # The core stops it. This keeps the run going until then.
            self.at(max(pod.run.started + pod.run.limit, self.now), _Due(pod.uid, lambda _: None, self.now))

    def delete_pod(self, last: Pod) -> None:
        super().delete_pod(last)
        if not last.outcome:
            self._charge_quotas(last, -1)
        self.reasons.pop(last.uid, None)
        if last.member and not last.outcome:
            self._journal.left(last, self._elapsed)
            self._leave(last)

    def _leave(self, pod: Pod) -> None:
        """Forgets a member. With a gang's last member, its finished pods and its Job are deleted too."""
        key = _gang_of(pod)
        self._members.get(key, {}).pop(pod.uid, None)
        if not self._members.get(key):
            self._members.pop(key, None)
            if pod.disrupted:  # Its replacement needs the finished members, to make up the gang's size.
                return
            for uid in self._ended.pop(key, ()):
                self.remove(uid)
            if pod.outcome and key in self._job_of:
                self.delete_job(self._job_of[key])

    def save_queue(self, action: SaveQueue) -> None:
        self._usage[action.path] = action

    def _count_unfinished(self, end: float) -> None:
        self.result.seconds = self.result.ended = self._since_the_start(end)
        for pod in (self.pods[uid] for members in self._members.values() for uid in members):
            queue = self.result.queue(self._queue_of(pod))
            queue.running += not pod.gated
            queue.waiting += pod.gated
            queue.reason = queue.reason or str(self.reasons.get(pod.uid, ""))
            if pod.gated:
                queue.longest_waiting = max(queue.longest_waiting, end - self._waits_since(pod))
        for key, since in self._suspended_since.items():
            if key not in self._members:
                record, member = self.records.get(key), membership(self.jobs[self._job_of[key]])
                queue = self.result.queue(record.queue if record else member.owner.queue)
                queue.waiting += sum(group.minimum for group in member.spec.groups) if member.spec else 0
                queue.longest_waiting = max(queue.longest_waiting, end - since)
                queue.reason = queue.reason or (record.message if record else "")

    def _queue_of(self, pod: Pod) -> str:
        record = self.records.get(_gang_of(pod))
        return record.queue if record else membership(pod).owner.queue


def _gang_of(pod: Pod) -> Key:
    return Key(pod.namespace, membership(pod).gang or LONE + pod.uid)
