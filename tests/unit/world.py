"""A model of the world around the core: slow watches, interleaved writes, a scheduler, and crashes.

It checks the promises after every single write, from its own state and never from the core's.
"""

import itertools
import random
from collections import Counter, deque
from dataclasses import replace

from muster.core import outcomes
from muster.core.actions import (
    Announce,
    Evict,
    Explain,
    Fail,
    HandOver,
    Nominate,
    Preempt,
    Reserve,
    Resume,
    Save,
)
from muster.core.cluster import Cluster
from muster.core.decide import decide
from muster.core.model import Key, Membership, OnTimeout, Outcome, Owner, Placeholder, Pod
from muster.core.queues import QUEUE_PER_NAMESPACE, lineage
from muster.core.recovery import recover
from muster.core.report import take_queue_changes
from muster.core.resources import FrozenMap, covers, total
from tests.unit.builders import node, shape, sized


class World:
    def __init__(self, nodes, tree=QUEUE_PER_NAMESPACE, seed=0, grace=0, autoscaling=False):
        """`nodes` are `Node`s, or numbers of CPUs."""
        self.random = random.Random(seed)
        nodes = [node(f"n{i}", each) if isinstance(each, int) else each for i, each in enumerate(nodes)]
        self.nodes = {each.name: each for each in nodes}
        self.tree, self.grace, self.autoscaling = tree, grace, autoscaling
        self.now = 1000.0
        self.pods, self.placeholders, self.records, self.queue_records = {}, {}, {}, {}
        self.jobs, self.budgets, self.quotas = {}, {}, {}
        self.reasons, self.events, self.evicted, self.made = {}, [], [], []
        self.refuse_eviction, self.refusing_nodes, self.refuse_placeholders = set(), set(), ""
        self.queue_of, self.started = {}, set()
        self.crash_after, self.writes = None, 0
        self.check_starts = self.check_quota = True
        self.before_eviction = lambda action: None
        self.serial = itertools.count()
        self.restart()

    def restart(self):
        self.watch, self.tasks = deque(), []
        core = self.core = Cluster(autoscaling=self.autoscaling)
        core.set_tree(self.tree)
        for each in self.nodes.values():
            core.set_node(each.name, each)
        for job in self.jobs.values():
            core.set_job(job.uid, job)
        for name, budget in self.budgets.items():
            core.set_budget("ns", name, budget)
        for name, left in self.quotas.items():
            core.set_resource_quota("ns", name, left)
        for pod in self.pods.values():
            core.put_pod(pod)
        for placeholder in self.placeholders.values():
            core.put_placeholder(placeholder)
        recover(core, self.records, self.queue_records.values(), self.now)
        self._decide()

    # What users and faults do

    def add(self, name, cpu=1, queue="q", user="ann", member=None, **fields):
        """A lone pod, unless `member` has the fields of a gang's `Membership`."""
        owner = Owner(f"root.{queue}", "ns", user, fields.pop("groups", ()))
        fields.setdefault("shape", shape(cpu))
        fields["labels"] = FrozenMap(fields.get("labels", {}))
        created = self.now + next(self.serial) * 1e-6
        self.write(
            Pod(name, "ns", name, member=Membership(owner, **(member or {})), created=created, gated=True, **fields)
        )
        if member and member.get("gang"):
            self.queue_of.setdefault(member["gang"], owner.queue)

    def add_many(self, prefix, count, **fields):
        for _ in range(count):
            self.add(f"{prefix}-{next(self.serial)}", **fields)

    def join(self, gang, name, group="members", spec=None, leader=False, **fields):
        self.add(name, member={"gang": gang, "group": group, "spec": spec, "leader": leader}, **fields)

    def add_gang(self, gang, size, pods=None, spec=None, **fields):
        for _ in range(size if pods is None else pods):
            self.join(gang, f"{gang}-{next(self.serial)}", spec=spec or sized(size), **fields)

    def add_outsider(self, name, cpu, node="", **fields):
        self.write(Pod(name, "other", name, fields.pop("shape", shape(cpu)), node=node, **fields))

    def write(self, pod, **changes):
        pod = self.pods[pod.uid] = replace(pod, **changes)
        self.watch.append(lambda core: core.put_pod(pod))

    def finish(self, *names, outcome=Outcome.SUCCEEDED):
        for name in names:
            self.write(self.pods[name], outcome=outcome)

    def delete(self, *names, **last_state):
        for name in names:
            pod = replace(self.pods.pop(name), **last_state)
            self.watch.append(lambda core, pod=pod: core.remove_pod(pod))

    def delete_placeholder(self, name):
        if placeholder := self.placeholders.pop(name, None):
            self.watch.append(lambda core: core.remove_placeholder(placeholder))

    def set_node(self, name, new):
        self.nodes[name] = new
        if new is None:
            del self.nodes[name]
        self.watch.append(lambda core: core.set_node(name, new))

    def set_tree(self, tree):
        self.tree = tree
        self.watch.append(lambda core: core.set_tree(tree))

    def set_job(self, job):
        self.jobs[job.uid] = job
        if job.member:
            self.queue_of[job.member.gang] = job.member.owner.queue
        self.watch.append(lambda core: core.set_job(job.uid, job))

    def set_budget(self, name, budget):
        self.budgets[name] = budget
        self.watch.append(lambda core: core.set_budget("ns", name, budget))

    def set_quota(self, name, left):
        self.quotas[name] = left
        self.watch.append(lambda core: core.set_resource_quota("ns", name, left))

    # What tests look at

    def live(self, prefix=""):
        return [pod for pod in self.pods.values() if pod.name.startswith(prefix) and not pod.outcome]

    def running(self, prefix=""):
        return [pod.name for pod in self.live(prefix) if pod.node and pod.gone_by is None]

    def gated(self, prefix=""):
        return [pod.name for pod in self.live(prefix) if pod.gated]

    def counts(self, *prefixes):
        return tuple(len(self.running(f"{prefix}-")) for prefix in prefixes)

    def reason(self, prefix):
        return self.reasons[self.gated(prefix)[0]]

    def record(self, gang):
        return self.records[Key("ns", gang)]

    def usage(self):
        """By queue. A placeholder whose member is already through the gate would count twice, as it should."""
        held = [(self._queue(pod), pod.shape.request) for pod in self.live() if pod.member and not pod.gated]
        held = [
            each for each, pod in zip(held, self._admitted(), strict=True) if not pod.node or pod.node in self.nodes
        ]
        for each in self.placeholders.values():
            if gang := self.queue_of.get(each.gang.name):
                held.append((gang, each.shape.request))
        paths = {step for path, _ in held for step in lineage(path)}
        return {path: total(request for leaf, request in held if path in lineage(leaf)) for path in paths}

    def _admitted(self):
        return [pod for pod in self.live() if pod.member and not pod.gated]

    def _queue(self, pod):
        return self.queue_of.get(pod.member.gang, pod.member.owner.queue)

    def assert_ledger_matches(self):
        used = {path: record.used for path, record in self.queue_records.items() if record.used}
        assert used == self.usage()

    def assert_clean(self):
        """P7, once every pod is deleted."""
        self.delete(*list(self.pods))
        self.run(1)
        assert not self.placeholders and not self.records
        core = self.core
        assert not (core.gangs or core.gang_of or core.ledger.claims or core.line.lanes or core.binding or core.pods_of)
        assert not (core.ready or core.wants_room or core.scaling or core.line.active)
        assert not any(record.used or record.waiting for record in self.queue_records.values())

    # Time

    def run(self, seconds=0):
        end = self.now + seconds
        for _ in range(100_000):
            if self.tick():
                continue
            if self.now >= end:
                return self
            due = [self.core.next_timer(), *(pod.gone_by for pod in self.pods.values())]
            self.now = min([end, *(when for when in due if when is not None and when > self.now)])
            for pod in list(self.pods.values()):
                if pod.gone_by is not None and pod.gone_by <= self.now and "stuck" not in pod.labels:
                    self.delete(pod.uid)
            self._decide()
        raise AssertionError("the world never came to rest")

    def tick(self):
        """Lets one thing happen, chosen at random. Returns whether there was one."""
        return any(happen() for happen in self.random.sample([self._deliver, self._write_once, self._schedule], 3))

    def _deliver(self):
        if not self.watch:
            return False
        for _ in range(
            self.random.choice([1, len(self.watch)]) if self.random.random() < self.lag else len(self.watch)
        ):
            self.watch.popleft()(self.core)
        self._decide()
        return True

    lag = 0  # How often the core decides before it has seen all that has happened.

    def _decide(self):
        for action in decide(self.core, self.now):
            self.tasks.append((_lanes(action), self._perform(action)))
        for path, record in take_queue_changes(self.core).items():
            self.queue_records[path] = record
            if record is None:
                del self.queue_records[path]

    def _write_once(self):
        free, taken = [], set()
        for task in self.tasks:
            if taken.isdisjoint(task[0]):
                free.append(task)
            taken |= task[0]
        if not free:
            return False
        task, before = self.random.choice(free), self.usage() if self.check_quota else {}
        if next(task[1], "done") == "done":
            self.tasks.remove(task)
            self._decide()
            return True
        self._check_quota(before)
        self.writes += 1
        if self.crash_after and self.crash_after(self.writes):
            self.restart()
        return True

    def _check_quota(self, before):
        for path, used in self.usage().items() if self.check_quota else ():
            for name, limit in self.tree.spec(path).max.items():
                assert used.get(name, 0) <= max(limit, before.get(path, {}).get(name, 0)), f"P3: {path} is over its max"

    # kube-scheduler

    def _schedule(self):
        pending = [each for each in self.placeholders.values() if not each.bound]
        pending += [pod for pod in self.live() if not (pod.gated or pod.node or pod.other_gates)]
        self.random.shuffle(pending)
        for each in pending:
            is_pod = isinstance(each, Pod)
            wanted = [each.nominated, *self.nodes] if is_pod else [each.node] if each.node else list(self.nodes)
            found = next((name for name in wanted if self._fits(each, name)), None)
            if is_pod and (found or not each.unschedulable):
                self.write(each, node=found or "", nominated="", unschedulable="" if found else "no room")
                return True
            if not is_pod and (found or not each.refusal):
                self._put_placeholder(
                    replace(each, node=found or each.node, bound=bool(found), refusal="" if found else "no")
                )
                return True
        return False

    def _fits(self, each, name):
        if name not in self.nodes or name in self.refusing_nodes or not each.shape.nodes.allows(self.nodes[name]):
            return False
        there = [pod for pod in self.live() if (pod.node or pod.nominated) == name and pod is not each]
        there += [other for other in self.placeholders.values() if other.bound and other.node == name]
        return covers(self.nodes[name].allocatable, total(other.shape.request for other in (*there, each)))

    def _put_placeholder(self, placeholder):
        self.placeholders[placeholder.name] = placeholder
        self.watch.append(lambda core: core.put_placeholder(placeholder))

    # The reconciler. Each `yield` follows one write.

    def _perform(self, action):
        match action:
            case Reserve():
                yield from self._reserve(action)
            case HandOver():
                yield from self._hand_over(action)
            case Nominate(pod, where):
                if pod.uid in self.pods and not self.pods[pod.uid].node:
                    self.write(self.pods[pod.uid], nominated=where)
                yield
            case Evict():
                yield from self._evict(action, [], {})
            case Preempt():
                self.records[action.gang] = action.record
                yield
                self.before_eviction(action)
                evicted, refused = [], {}
                for each in action.evictions:
                    yield from self._evict(each, evicted, refused)
                outcomes.preempted(self.core, action, self.now, evicted, refused)
            case Resume(job):
                self.set_job(replace(self.jobs[job.uid], held=False))
                yield
            case Fail(pod):
                if pod.uid in self.pods:
                    self.finish(pod.uid, outcome=Outcome.FAILED)
                yield
            case Save(key, record):
                self.records[key] = record
                if record is None:
                    del self.records[key]
                yield
            case Explain(pod, reason):
                self.reasons[pod.uid] = reason
            case Announce(about, reason, _):
                self.events.append((about.name, reason))

    def _reserve(self, action):
        for name in action.drop:
            self.delete_placeholder(name)
            yield
        for new in action.create if not self.refuse_placeholders else ():
            self.made.append(new.name)
            self._put_placeholder(Placeholder(new.name, action.gang, new.group, new.shape, new.node, new.deadline))
            yield
        outcomes.reserved(self.core, action, self.now, self.refuse_placeholders)

    def _hand_over(self, action):
        for pod in action.pods:
            self._check_start(pod)
        for pod in action.pods:
            if pod.uid in self.pods and pod.nominated != action.node:
                self.write(self.pods[pod.uid], nominated=action.node)
                yield
        for name in action.placeholders:
            self.delete_placeholder(name)
            yield
        for pod in action.pods:
            if pod.uid in self.pods:
                self.write(self.pods[pod.uid], gated=False)
                yield
        outcomes.handed_over(self.core, action, self.now, {})

    def _check_start(self, pod):
        gang, spec = pod.member.gang, pod.member.spec
        if not (self.check_starts and spec) or gang in self.started or spec.on_timeout is OnTimeout.DISBAND:
            return
        self.started.add(gang)
        held = Counter(each.group for each in self.placeholders.values() if each.bound and each.gang.name == gang)
        held.update(
            each.member.group for each in self.live() if each.member and each.member.gang == gang and each.nominated
        )
        if sum(group.minimum for group in spec.groups) > 1:
            assert all(held[group.name] >= group.minimum for group in spec.groups), f"P1: {gang} starts with {held}"

    def _evict(self, action, evicted, refused):
        for job in action.suspend if not refused else ():
            self.set_job(replace(self.jobs[job.uid], held=True))
            self.delete(*(pod.uid for pod in self.live() if pod.controller == job.uid))
            evicted += [pod.uid for pod in action.pods if pod.controller == job.uid]
            yield
        for pod in action.pods:
            current = self.pods.get(pod.uid)
            if refused or current is None or current.gone_by is not None:
                continue
            if pod.uid in self.refuse_eviction:
                refused[pod.uid] = "a budget forbids it"
                continue
            evicted.append(pod.uid)
            self.evicted.append(pod.uid)
            if self.grace and current.node:
                self.write(current, gone_by=self.now + self.grace, disrupted=True)
            else:
                self.delete(pod.uid, disrupted=True)
            yield


def _lanes(action):
    match action:
        case Reserve():
            return {("placeholders", action.gang)}
        case Save() | Preempt():
            return {("record", action.gang)}
        case HandOver():
            return {pod.uid for pod in action.pods}
        case Nominate() | Fail() | Explain():
            return {action.pod.uid}
    return set()
