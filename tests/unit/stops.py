"""Checks P12 in the state machines: every stop has a limit, a needed preemption or an impossible repair behind it.

It judges from the world's own state, by rules that are simpler than the core's and share no code with them. Where
those rules cannot be sure, as while a watch lags, it checks only what holds in any case.
"""

from collections import Counter

from muster.core.values.actions import Announce, Evict, Expire, Explain, Preempt, Save, SaveHistory, SaveQueue
from muster.core.values.queues import lineage
from muster.core.values.timing import NEVER
from tests.unit.world import World, Write

_ONLY_INFORMS = Explain | Announce | Save | SaveQueue | SaveHistory


class JudgedWorld(World):
    timeout = 0  # Of every gang.
    may_show_old_marks = False

    def __init__(self, *arguments):
        self.sizes, self.last_whole, self.first_ran, self.queue_limits = {}, {}, {}, set()
        self.declared, self.judged, self.booked_from = {}, Counter(), NEVER
        super().__init__(*arguments)
        self.set_tree(self.tree)

    def set_tree(self, tree):
        for spec in tree.queues.values():
            properties = spec.properties
            self.queue_limits |= {(spec.path, properties.default_time_limit), (spec.path, properties.max_time_limit)}
        self.booked_from = min((each.start for each in tree.bookings), default=self.booked_from)
        super().set_tree(tree)

    def set_job(self, job):
        if job.member:
            self.declared[job.member.gang] = job.member
        super().set_job(job)

    def put_pod(self, pod):
        if pod.member and not pod.gated:
            self.first_ran.setdefault(pod.member.gang or pod.uid, pod.run.started if pod.run else self.now)
        super().put_pod(pod)

    def advance(self, now):
        for gang, size in self.sizes.items():
            if len(self._started(gang)) >= size:
                self.last_whole[gang] = now
        return super().advance(now)

    def decide(self):
        is_writing = any(not isinstance(action, _ONLY_INFORMS) for action, _ in self.tasks)
        is_sure = not (is_writing or self.pending or any(self.watches.values()) or self.refusing or self.stopwatch)
        earlier = len(self.tasks)
        super().decide()
        actions = [action for action, _ in self.tasks[earlier:]]
        is_sure = is_sure and not (self.tree.flavors or any(each.promises for each in self.records.values()))
        stops = [each for each in actions if isinstance(each, Expire | Preempt | Evict)]
        for action in actions:
            match action:
                case Expire():
                    self._check_limit(action)
                case Preempt():
                    self._check_preemption(action, is_sure and actions[0] is action)
                case Evict(preempted=True) if action.preemption and action.preemption.booking:
                    self.judged["booking"] += 1
                    assert self.now >= self.booked_from, "P12: the booking has not started"
                case Evict(preempted=True) if action.preemption and not action.preemption.asker and is_sure:
                    self._check_lowered_max(action)
                case Announce(about, "GangBroken"):
                    self._check_break_up(about.member.gang, is_sure and len(stops) == 1)

    def evicted(self, pods, action):
        """A pod that asks for notice is not preempted before the time that it shows."""
        for pod in pods:
            if action.preempted and pod.member.timing.notice and pod.stops_at and not self.may_show_old_marks:
                self.judged["notice"] += 1
                assert self.now >= pod.stops_at, f"{pod.name} is preempted before its notice has ended"
        super().evicted(pods, action)

    def refusal(self, write, name):
        message = super().refusal(write, name)
        self.may_show_old_marks |= bool(message) and write is Write.NOTIFY
        return message

    def _check_limit(self, action):
        self.judged["limit"] += 1
        # A gang Job declares the limit for its pods.
        members = [(self.declared.get(each.member.gang, each.member), each.uid) for each in action.pods]
        for member, uid in members:
            if (started := self.first_ran.get(member.gang or uid)) is not None and not member.orphan:
                of_queue = [limit for path, limit in self.queue_limits if limit and path == member.owner.queue]
                limits = [member.timing.limit] if member.timing.limit else of_queue
                assert limits and self.now >= started + min(limits) - 1e-6, f"P12: {uid} has not reached any limit"
        for job in action.jobs:
            assert job.member or job.has_one_completion, f"P12: one pod's limit stops all of {job.name}"

    def _check_preemption(self, action, is_sure):
        self.judged["preemption"] += 1
        record, asker = action.record, action.gang.name.removeprefix("pod:")
        if not any(self.limits[path].guaranteed for path in lineage(record.queue)):
            for pod in (pod for each in action.evictions for pod in each.pods if pod.run):
                assert pod.run.opportunistic, f"P12: {asker} has no guarantee"
        (promise,) = (each for each in record.promises if each.pod == action.promise)
        pods = [pod for pod in self.live(asker) if not pod.node]
        if not is_sure or record.elastic or self.tree.bookings:
            return
        assert pods or action.promise != "repair", f"P12: {asker} preempts for a pod that has not come"
        if pods and self._has_quota(record.queue, len(promise.nodes) * pods[0].shape.request["cpu"]):
            self.judged["needed"] += 1
            assert self._seats_for(pods[0], []) < len(promise.nodes), f"P12: {asker} preempts beside free room"

    def _check_lowered_max(self, action):
        usage, paths = self.usage(), lineage(action.preemption.victim.queue)
        seats = any(group.open for record in self.records.values() for group in record.groups)
        is_over = any(usage[path]["cpu"] > self.limits[path].max.get("cpu", 10**9) for path in paths)
        assert self.tree.quota_preemption and (is_over or seats), "P12: its queue is within its max"

    def _check_break_up(self, gang, is_sure):
        self.judged["break-up"] += 1
        broken_for = self.now - self.last_whole.get(gang, 0)
        assert broken_for >= self.timeout - 1e-6, f"P12: {gang} was whole {broken_for}s ago"
        if not is_sure or gang not in self.sizes or self.tree.bookings:
            return
        pods = self.live(gang)
        slow = [pod for pod in pods if self._answers(pod) and pod.pending_since is not None and not pod.start_error]
        missing = self.sizes[gang] - len(self._started(gang))
        if len(slow) >= missing:
            self.judged["slow"] += 1
            assert self.now >= min(pod.pending_since for pod in slow) + 4 * self.timeout, f"P12: {gang} is only slow"
            assert len(self.gated()) > len(self.gated(gang)) or self.jobs or self._has_lost_seats(but=gang), (
                f"P12: nothing waits for the room of {gang}"
            )
        ready = [pod for pod in pods if pod.gated and not (pod.member.hold or pod.other_gates)]
        if len(ready) >= missing and len(pods) == len(ready) + len(self._started(gang)):
            self.judged["impossible"] += 1
            leaving = [each for each in self.placeholders.values() if each.gang.name == gang] + self._easy_victims(gang)
            assert self._seats_for(ready[0], leaving) < missing, f"P12: {gang} could have been repaired"

    def _started(self, gang):
        pods = (pod for pod in self.live(gang) if self._answers(pod))
        return [pod for pod in pods if pod.pending_since is None and pod.gone_by is None]

    def _answers(self, pod):
        return pod.node in self.nodes and self.nodes[pod.node].answers

    def _has_lost_seats(self, but=""):
        return any(group.lost for key, record in self.records.items() if key.name != but for group in record.groups)

    def _has_quota(self, leaf, cpu):
        usage, specs = self.usage(), [self.limits[path] for path in lineage(leaf)]
        if self._has_lost_seats() or any(spec.max_applications for spec in specs):
            return False
        return all(usage.get(spec.path, {}).get("cpu", 0) + cpu <= spec.max.get("cpu", 10**9) for spec in specs)

    def _easy_victims(self, gang):
        """Pods by themselves that nothing protects, if the gang's queue stays within its guarantee."""
        pod = self.live(gang)[0]
        leaf = self.limits[pod.member.owner.queue]
        missing = (self.sizes[gang] - len(self._started(gang))) * pod.shape.request["cpu"]
        is_owed = self.usage()[leaf.path]["cpu"] + missing <= leaf.guaranteed.get("cpu", 0)
        is_opportunistic = any(each.run and each.run.opportunistic for each in self.live(gang))
        if not is_owed or is_opportunistic or self.budgets or self._has_lost_seats(but=gang):
            return []

        def is_unprotected(other):
            spec = self.limits[other.member.owner.queue]
            is_alone = not (other.member.gang or other.controller)
            return is_alone and other.priority <= pod.priority and not (spec.guaranteed or spec.properties.min_runtime)

        return [other for other in self.live() if other.member and other.node and is_unprotected(other)]

    def _seats_for(self, pod, leaving):
        """How many such pods the nodes would take, once those pods and placeholders have left."""
        taken = Counter()
        for each in (*self.live(), *self.placeholders.values()):
            if each not in leaving:
                taken[each.node or getattr(each, "nominated", "")] += each.shape.request["cpu"]
        usable = (node for node in self.nodes.values() if pod.shape.nodes.allows(node))
        return sum(max(node.allocatable["cpu"] - taken[node.name], 0) // pod.shape.request["cpu"] for node in usable)
