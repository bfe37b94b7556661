"""The simulator's model of the world, made hostile: slow watches, interleaved writes, refusals and crashes.

It checks P1 and P3 after every single write, from its own state and never from the core's.
"""

import random
from collections import Counter, defaultdict, deque
from dataclasses import replace

from muster.core.values.actions import HandOver, Preempt, Reserve, Resume, Save, SaveQueue
from muster.core.values.facts import BudgetSeen, NamespaceSeen, WorkloadAccepted, WorkloadScaled
from muster.core.values.flavors import flavor_of
from muster.core.values.model import Job, Key, Membership, OnTimeout, Outcome, Owner, Pod
from muster.core.values.queues import QUEUE_PER_NAMESPACE, lineage
from muster.core.values.resources import FrozenMap, on_flavor, total
from muster.core.values.timing import Timing
from muster.simulator import world
from muster.simulator.store import keep
from muster.simulator.world import Write
from tests.unit.builders import CORDON, node, roles, shape, sized

POLICY = "the policy says no"


class World(world.World):
    lag = 0  # How often the core decides before it has seen all that has happened.

    def __init__(self, nodes, tree=QUEUE_PER_NAMESPACE, seed=0, grace=0, autoscaling=False):
        """`nodes` are `Node`s, or numbers of CPUs."""
        super().__init__(tree, 1000.0, autoscaling=autoscaling, grace=grace)
        self.random, self.watches = random.Random(seed), defaultdict(deque)
        self.refusing = {}  # By kind of write: the start of the names that it is refused for.
        self.announcements, self.victims, self.made, self.tries = [], [], [], Counter()
        self.queue_of, self.started, self.limits = {}, set(), dict(tree.queues)
        self.crash_after, self.writes, self.decisions = None, 0, 0
        self.granted_before = {}  # A max was lowered. Seats that were held by then are still handed over.
        self.check_starts = self.check_quota = True
        for index, each in enumerate(nodes):
            each = node(f"n{index}", each) if isinstance(each, int) else each
            self.set_node(each.name, each)
        self.restart()

    # What users and faults do

    def add(self, name, cpu=1, queue="q", user="ann", member=None, **fields):
        """A lone pod, unless `member` has the fields of a gang's `Membership`."""
        owner = Owner(f"root.{queue}", "ns", user, fields.pop("groups", ()))
        fields.setdefault("shape", shape(cpu))
        fields["labels"] = FrozenMap(fields.get("labels", {}))
        timing = Timing(**{key: fields.pop(key) for key in Timing.__dataclass_fields__ if key in fields})
        member = Membership(owner, **(member or {}), timing=timing)
        self.put_pod(Pod(name, "ns", name, member=member, created=self._stamp(), gated=True, **fields))
        if member.gang:
            self.queue_of.setdefault(member.gang, owner.queue)

    def add_many(self, prefix, count, **fields):
        for _ in range(count):
            self.add(f"{prefix}-{next(self.serial)}", **fields)

    def join(self, gang, name, group="members", spec=None, leader=False, hold=None, **fields):
        self.add(name, member={"gang": gang, "group": group, "spec": spec, "leader": leader, "hold": hold}, **fields)

    def add_gang(self, gang, size, pods=None, spec=None, **fields):
        for _ in range(size if pods is None else pods):
            self.join(gang, f"{gang}-{next(self.serial)}", spec=spec or sized(size), **fields)

    def add_replica(self, gang, spec, **fields):
        """A member that a workload of the gang's name has made."""
        member = {"gang": gang, "group": "members", "spec": spec, "workload": gang}
        self.add(name := f"{gang}-{next(self.serial)}", member=member, controller=gang, **fields)
        return name

    def add_job(self, name, size, cpu=1, queue="q", priority=0, limit=None, timing=None, **settings):
        """A gang Job, suspended as the webhook leaves it. `play_job` is its controller."""
        member = Membership(
            Owner(f"root.{queue}", "ns", "ann"), "", name, "members", roles(("members", size, cpu), **settings)
        )
        member = replace(member, timing=timing or Timing(limit))
        self.set_job(Job(name, "ns", name, held=True, member=member, created=self._stamp(), priority=priority))
        self.queue_of[name] = member.owner.queue

    def play_job(self, name, **fields):
        job = self.jobs[name]
        (group,) = job.member.spec.groups
        common = {
            "queue": job.member.owner.queue[5:],
            "shape": group.shape,
            "priority": job.priority,
            "controller": name,
        }
        for _ in range(0 if job.held else group.minimum - len(self.live(f"{name}-"))):
            self.join(name, f"{name}-{next(self.serial)}", **common, **fields)

    def add_object(self, name, spec, **fields):
        """An operator's object that wants all the pods of `spec`. `add_part` makes them."""
        fields = {"survives_eviction": False, "kind": "pytorchjob", **fields}
        self.set_job(Job(name, "ns", name, created=self._stamp(), **fields))
        for group in spec.groups:
            self.scale(group.workload, group.minimum)

    def add_part(self, job, spec, group, *, is_vital=False, **fields):
        found = next(each for each in spec.groups if each.name == group)
        member = {"gang": job, "group": group, "spec": spec, "workload": found.workload, "job": job}
        member |= {"is_vital": is_vital, "title": f"pytorchjob/{job}"}
        fields.setdefault("shape", found.shape)
        self.add(name := f"{job}-{group}-{next(self.serial)}", member=member, controller=job, **fields)
        return name

    def add_outsider(self, name, cpu, node="", **fields):
        self.put_pod(
            Pod(name, fields.pop("namespace", "other"), name, fields.pop("shape", shape(cpu)), node=node, **fields)
        )

    def edit(self, name, **changes):
        self.put_pod(replace(self.pods[name], **changes))

    def set_hold(self, name, hold):
        self.edit(name, member=replace(self.pods[name].member, hold=hold))

    def finish(self, *names, outcome=Outcome.SUCCEEDED):
        for name in names:
            self.edit(name, outcome=outcome)

    def delete(self, *names, **last_state):
        for name in names:
            self.delete_pod(replace(self.pods[name], **last_state))

    def drain(self, name):
        self.set_node(name, replace(self.nodes[name], taints=CORDON))
        for pod in self.live():
            if pod.node == name and pod.gone_by is None:
                self.terminate(pod, disrupted=True)

    def refuse(self, *writes, of=""):
        self.refusing.update(dict.fromkeys(writes, of))

    def set_tree(self, tree):
        """A queue that is removed keeps its limits while it has work."""
        busy = {path for each in self._work() for path in lineage(each.member.owner.queue)}
        busy |= {path for leaf in self.accepted.values() for path in lineage(leaf)}
        self.limits = {path: spec for path, spec in self.limits.items() if path in busy} | dict(tree.queues)
        self.granted_before = self.usage()
        self.tree = tree
        self.publish("tree", tree)

    def set_namespace(self, name, namespace):
        keep(self.namespaces, name, namespace)
        self.publish(("namespace", name), NamespaceSeen(name, namespace))

    def set_budget(self, key, budget):
        keep(self.budgets, key, budget)
        self.publish(("budget", key), BudgetSeen(*key, budget))

    def scale(self, workload, pods):
        self.workloads[workload] = pods
        self.publish(("workload", workload), WorkloadScaled(workload, pods))

    def accept(self, workload, queue):
        """With None, the workload is deleted."""
        keep(self.accepted, workload, queue and f"root.{queue}")
        self.publish(("workload", workload), WorkloadAccepted(workload, self.accepted.get(workload, "")))

    def _work(self):
        return [each for each in (*self.live(), *self.jobs.values()) if each.member]

    def _stamp(self):
        return self.now + next(self.serial) * 1e-6

    # What the model asks of a subclass

    def publish(self, key, fact):
        self.watches[key[0] if isinstance(key, tuple) else "pods"].append(fact)

    def refusal(self, write, name):
        self.tries[write] += 1
        name = name.name if isinstance(name, Key) else name
        return POLICY if write in self.refusing and name.startswith(self.refusing[write]) else ""

    def evicted(self, pods, action):
        self.victims += [pod.uid for pod in pods]

    def announced(self, event):
        self.announcements.append(event)

    def put_placeholder(self, placeholder):
        self.made += [] if placeholder.name in self.placeholders else [placeholder.name]
        super().put_placeholder(placeholder)

    def restart(self, last_led=None):
        self.watches.clear()
        super().restart(last_led)
        self.decide()
        return self

    def outage(self, seconds, meanwhile=lambda: None):
        """No reconciler runs for that long."""
        last_led = self.now
        meanwhile()
        self.advance(self.now + seconds)
        return self.restart(last_led)

    def decide(self):
        self.decisions += 1
        super().decide()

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

    def said(self, reason):
        return [f"{each.about.name}: {each.message}" for each in self.announcements if each.reason == reason]

    def usage(self):
        """By queue. A placeholder whose member is already through the gate would count twice, as it should."""
        admitted = (pod for pod in self.live() if pod.member and not pod.gated)
        held = [(self.queue_of.get(pod.member.gang, pod.member.owner.queue), pod) for pod in admitted]
        held = [(leaf, pod) for leaf, pod in held if not self._is_written_off(pod)]
        for each in self.placeholders.values():
            lone = self.pods.get(each.gang.name.removeprefix("pod:"))
            if leaf := lone.member.owner.queue if lone else self.queue_of.get(each.gang.name):
                held.append((leaf, each))
        paths = {step for path, _ in held for step in lineage(path)}
        return {path: total(self._charge(each) for leaf, each in held if path in lineage(leaf)) for path in paths}

    def flavor_at(self, name):
        return flavor_of(self.tree.flavors, self.nodes[name].labels)

    def _charge(self, each):
        """A pod that is released has its flavor on it, and a placeholder in its shape."""
        own = each.flavor if isinstance(each, Pod) else each.shape.flavor
        flavor = self.flavor_at(each.node) if each.node in self.nodes else own
        return on_flavor(each.shape.request, flavor if self.tree.flavors else "")

    def _is_written_off(self, pod):
        found = self.nodes.get(pod.node)
        return pod.node and (not found or (not found.answers and pod.gone_by is not None))

    def assert_ledger_matches(self):
        assert {path: record.used for path, record in self.queue_records.items() if record.used} == self.usage()

    def assert_clean(self):
        """P7, once every pod and Job is deleted. Nothing may be left in the core's memory either."""
        self.refusing.clear()
        self.delete(*list(self.pods))
        for uid in list(self.jobs):
            self.delete_job(uid)
        for name in list(self.workloads):
            self.scale(name, 0)
        for name in list(self.accepted):
            self.accept(name, None)
        self.run(61)
        assert not self.placeholders and not self.records
        assert set(self.queue_records) == set(self.tree.queues)
        assert not any(record.used or record.waiting or record.reservations for record in self.queue_records.values())
        state = self.core._state
        owners = (state, state.backlog, state.backlog.reservations, state.shared, state.cluster, state.timeline)
        left = {name: held for each in owners for name, held in vars(each).items() if isinstance(held, dict) and held}
        assert left.keys() <= {"saved_queues", "budgets"}, left
        agenda = state.agenda
        assert not (agenda._sleepers or agenda._timers or any(work.due or work.times for work in agenda._lists))
        assert not state.ledger.claims and not state.ledger.app_usage

    # Time

    def run(self, seconds=0):
        end = self.now + seconds
        for _ in range(100_000):
            if self.tick():
                continue
            if self.now >= end and not self._is_catching_up():
                self.granted_before = self.granted_before and self.usage()
                return self
            moment = max(self.next_moment(), self.now)
            self.advance(moment if self.now >= end else min(end, moment))
            self.decide()
        raise AssertionError("the world never came to rest")

    def _is_catching_up(self):
        state = self.core._state
        searches = (not lane.search.result for lane in state.backlog.lanes.values() if lane.search)
        return state.is_unfinished or state.time_budget.cooldowns or state.time_budget.slow_items or any(searches)

    def tick(self):
        """Lets one thing happen, chosen at random. Returns whether there was one."""
        return any(happen() for happen in self.random.sample([self.deliver, self._write_once, self._schedule], 3))

    def deliver(self):
        if not (watches := [each for each in self.watches.values() if each]):
            return False
        if self.random.random() < self.lag:
            self.core.observe(self.random.choice(watches).popleft())
        else:
            for watch in watches:
                while watch:
                    self.core.observe(watch.popleft())
        self.decide()
        return True

    def _write_once(self):
        free, taken = [], set()
        for task in self.tasks:
            if taken.isdisjoint(keys := _ordered_by(task[0])):
                free.append(task)
            taken |= keys
        if not free:
            return False
        task, before = self.random.choice(free), self.usage() if self.check_quota else {}
        self._check_start(task[0])
        if next(task[1], "done") == "done":
            self.tasks.remove(task)
            self.decide()
            return True
        self._check_quota(before)
        self.writes += 1
        if self.crash_after and self.crash_after(self.writes):
            self.restart()
        return True

    def _schedule(self):
        return any(map(self.schedule, self.random.sample(list(self.pending.values()), len(self.pending))))

    def _check_quota(self, before):
        earlier = before, self.granted_before
        for path, used in self.usage().items() if self.check_quota else ():
            for name, limit in self.limits[path].max.items() if path in self.limits else ():
                assert used.get(name, 0) <= max(limit, *(each.get(path, {}).get(name, 0) for each in earlier)), (
                    f"P3: {path} is over its max"
                )

    def _is_too_wide(self, group):
        seats = Counter()
        for name, each in self.nodes.items():
            seats[self.flavor_at(name)] += each.allocatable["cpu"] // group.shape.request["cpu"]
        return max(seats.values(), default=0) < group.minimum

    def _check_start(self, action):
        starters = action.pods if isinstance(action, HandOver) else [action.job] if isinstance(action, Resume) else ()
        for member in (each.member for each in starters if each.member):
            gang, spec = member.gang, member.spec
            if not spec or spec.estimated or gang in self.started or spec.on_timeout is OnTimeout.DISBAND:
                continue
            if isinstance(action, Resume) and self._is_too_wide(*spec.groups):
                continue  # Its pods wait at the gate, where their real size is known.
            self.started.add(gang)
            held = Counter(each.group for each in self.placeholders.values() if each.bound and each.gang.name == gang)
            held.update(pod.member.group for pod in self.live(gang) if pod.member and pod.nominated)
            if self.check_starts and sum(group.minimum for group in spec.groups) > 1:
                assert all(held[group.name] >= group.minimum for group in spec.groups), f"P1: {gang} starts with {held}"


def _ordered_by(action):
    """As in the reconciler, writes that share a key are made in order."""
    match action:
        case Reserve():
            return {("placeholders", action.gang)}
        case Save():
            return {("record", action.gang)}
        case Preempt():
            return {("record", action.gang), *(job.uid for each in action.evictions for job in each.suspend)}
        case SaveQueue():
            return {("queue", action.path)}
        case HandOver():
            return {pod.uid for pod in action.pods}
    subjects = [getattr(action, name) for name in ("pod", "job") if hasattr(action, name)]
    return {each.uid for each in (*subjects, *getattr(action, "suspend", ()))}


__all__ = ["POLICY", "World", "Write"]
