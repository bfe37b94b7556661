"""A shared cluster as a Hypothesis state machine: users, controllers, administrators and faults in any order.

`World` checks P1 and P3 after every write, and `JudgedWorld` P12 at every stop. The webhook's own code judges each job
and each of its later pods (P13). The checks here are made at rest, by plain rules that share no code with
the core's.
"""

import random
from dataclasses import replace
from functools import partial
from itertools import accumulate, repeat
from typing import NamedTuple
from unittest import mock

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from muster.core.incremental import screening
from muster.core.quota import acceptance
from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.core.values.bookings import Booking
from muster.core.values.causes import Code
from muster.core.values.constraints import UNREACHABLE, Taint
from muster.core.values.flavors import Flavor
from muster.core.values.model import DisruptionBudget, Job, Key, Namespace, OnTimeout, Outcome, Phase
from muster.core.values.queues import Budget, lineage
from muster.core.values.reasons import TIMED_OUT, Refused, Waiting
from muster.core.values.resources import FrozenMap
from muster.core.values.timing import NEVER, Timing
from tests.unit.builders import CORDON, node, on, pod_sets, queue, roles, shape, sized, tree
from tests.unit.stops import JudgedWorld
from tests.unit.world import Write

LEAVES = ("a.x", "a.y", "b.x", "b.y")
EFFORTS = (0.11, *[0.03] * 20, *[0] * 100)
TIMEOUT, LONGEST_BACK_OFF = 100, 61
ODD, ON_ODD = (Flavor("odd", FrozenMap(kind="1")),), FrozenMap({"cpu@odd": 2000})
NO_VOLUME = Waiting("waiting for PersistentVolumeClaim data", Code.NO_VOLUME)


class Work(NamedTuple):
    kind: str
    size: int
    cpu: int
    queue: str
    priority: int
    limit: int | None = None
    deadline: int | None = None  # The model never enforces it, so a stop for it would be muster's.
    opportunistic: bool = False
    notice: int | None = None

    @property
    def terms(self):
        limit = acceptance.TimeLimit(self.limit, "its marker") if self.limit else None
        pods = 0 if self.kind in ("lone", "nowhere", "plain job") else self.size
        return acceptance.Terms(limit, "gang", {"cpu": 1000 * self.cpu * pods})

    @property
    def fields(self):
        names = "queue", "priority", "limit", "deadline", "opportunistic", "notice"
        return {name: getattr(self, name) for name in names}


def one_of(*values):
    return st.sampled_from(values)


def random_tree(number, flavors=()):
    choose = random.Random(number).choice
    parents = [queue(path, max=choose([None, 6, 10]), weight=choose([None, 2])) for path in "ab"]
    leaves = [
        queue(
            path,
            max=choose([None, None, 4, 6]),
            guaranteed=choose([None, 2, 4]),
            apps=choose([0, 0, 0, 2]),
            fair=choose([False, False, True]),
            by_nomination=choose([False, False, True]),
            starvation_delay=choose([20, 20, 600]),
            preemption_delay=2,
            quota_preemption_delay=choose([0, 5]),
            max_time_limit=choose([*[None] * 5, 250]),
            reclaims_any=number % 3 == 0,
        )
        for path in LEAVES
    ]
    if flavors:
        leaves = [
            replace(
                each,
                max=FrozenMap(each.max | choose([{}, {"cpu@odd": 4000}])),
                guaranteed=choose([each.guaranteed, ON_ODD]),
            )
            for each in leaves
        ]
    leaves = [replace(each, properties=replace(each.properties, min_runtime=choose([0, 0, 30]))) for each in leaves]
    if number % 4 == 0:
        parents, leaves = (
            [replace(q, properties=replace(q.properties, half_life=5)) for q in qs] for qs in (parents, leaves)
        )
    return tree(*parents, *leaves, quota_preemption=choose([False, True]), flavors=flavors)


KINDS = ("lone", "gang", "gang", "extras", "replicas", "job", "plain job", "spark", "soft", "hard", "nowhere")
KINDS += ("deployment", "ordered", "operators job")
WORK = st.builds(
    Work,
    one_of(*KINDS),
    st.integers(1, 4),
    st.integers(1, 3),
    one_of(*LEAVES),
    one_of(0, 0, 5),
    one_of(None, None, 40, 300),
    one_of(None, None, 20),
    one_of(False, False, False, True),
    one_of(None, None, 10, 45),
)
ANY = st.integers(0, 1000)


def pick(items, number):
    items = list(items)
    return items[number % len(items)] if items else None


class Healthy(RuleBasedStateMachine):
    """Work comes and goes, the tree changes and muster crashes, but nothing is taken from under it."""

    autoscaling = False

    @initialize(cpus=st.lists(one_of(2, 4, 4, 6), min_size=1, max_size=4), queues=ANY, seed=ANY, grace=one_of(0, 2))
    def open(self, cpus, queues, seed, grace):
        self.any_backlog_is_long = mock.patch.multiple(
            screening, LONG_BACKLOG=seed % 2 * screening.LONG_BACKLOG, MANY_QUEUES=seed % 4 * screening.MANY_QUEUES
        )
        self.any_backlog_is_long.start()
        self.flavors = ODD * (seed % 5 < 2)
        nodes = [node(f"n{index}", cpu, kind=str(index % 2)) for index, cpu in enumerate(cpus)]
        self.world = JudgedWorld(nodes, random_tree(queues, self.flavors), seed, grace, self.autoscaling)
        self.world.lag, self.world.timeout = 0.7, TIMEOUT
        if seed % 3 == 0:  # Decisions are cut short anywhere, and now and then a piece of work is long.
            self.world.stopwatch = partial(next, accumulate(map(random.Random(seed).choice, repeat(EFFORTS))))
        self.work, self.is_over, self.removed = {}, set(), {}

    # Users

    @rule(
        batch=st.lists(WORK, min_size=1, max_size=3),
        held_by=one_of(None, None, None, "volume", "gate"),
        ticks=one_of(0, 5, 40),
    )
    def submit(self, batch, held_by, ticks):
        world = self.world
        for work in filter(self._is_accepted, batch):
            name = f"j{len(self.work):02}"
            self.work[name] = work
            common = work.fields
            if work.kind in ("job", "deployment", "ordered", "replicas", "operators job"):
                world.sizes[name] = work.size
            if work.kind in ("plain job", "deployment", "ordered", "replicas"):
                world.accept(name, work.queue)
            match work.kind:
                case "lone":
                    world.add(f"{name}-0", work.cpu, **common)
                case "nowhere":
                    world.add(f"{name}-0", shape=shape(work.cpu, nodes=on("none")), **common)
                case "job":
                    timing = Timing(work.limit, deadline=work.deadline, opportunistic=work.opportunistic)
                    timing = replace(timing, notice=work.notice)
                    world.add_job(name, work.size, work.cpu, work.queue, work.priority, timing=timing, timeout=TIMEOUT)
                case "plain job":
                    world.set_job(Job(name, "ns", name, survives_eviction=False, has_one_completion=work.size == 1))
                case "operators job":
                    world.add_object(name, self._pod_sets(name))
                case "spark":
                    spec = roles(("driver", 1, 1), ("executor", work.size, work.cpu), elastic=True, timeout=TIMEOUT)
                    world.join(name, f"{name}-driver", "driver", spec, leader=True, **common)
                case "deployment" | "ordered":
                    world.scale(name, work.size)
                case "gang" | "extras" | "soft" | "hard":
                    self._add_members(name, work.size + 2 * (work.kind == "extras"))
            self._play(name)
            if held_by and (last := world.gated(name)[-1:]):
                if held_by == "volume":
                    world.set_hold(*last, NO_VOLUME)
                elif work.kind not in ("lone", "nowhere", "plain job"):
                    world.edit(*last, other_gates=True)
                world.check_starts = False  # The core may see the pod once before it is held.
        for _ in range(ticks):
            world.tick()

    def _is_accepted(self, work, earlier=None):
        """The webhook's verdict."""
        tree = self.world.tree
        try:
            placed = acceptance.place(Placer(tree), Submission("", queue=f"root.{work.queue}"), earlier)
            acceptance.check(tree, placed.queue, work.terms, earlier, {})
        except (Unplaced, acceptance.NotAccepted):
            return False
        return placed.queue == f"root.{work.queue}"

    def _add_members(self, name, count):
        work = self.work[name]
        style = {"soft": OnTimeout.DISBAND, "hard": OnTimeout.FAIL}.get(work.kind, OnTimeout.REQUEUE)
        spec = sized(work.size, timeout=TIMEOUT, on_timeout=style)
        self.world.add_gang(name, work.size, count, spec, cpu=work.cpu, **work.fields)

    def _pod_sets(self, name):
        return pod_sets(name, ("members", self.work[name].size, self.work[name].cpu), timeout=TIMEOUT)

    def _play(self, name):
        """What the work's controller does."""
        world, work = self.world, self.work[name]
        common, missing = work.fields, work.size - len(world.live(f"{name}-"))
        if any(each.about.name.startswith(name) and each.reason == "TimeLimitExceeded" for each in world.announcements):
            self.is_over.add(name)
            if work.kind == "plain job" and name in world.jobs:  # Its pods' failures have used up its retries.
                world.delete_job(name)
        if name in self.is_over or (work.kind.endswith("job") and name not in world.jobs):
            return
        if missing > 0:
            assert self._is_accepted(work, acceptance.Accepted(f"root.{work.queue}")), f"P13: {name}'s pods are refused"
        if work.kind == "job":
            world.play_job(name)
        elif work.kind == "replicas":
            self._add_members(name, missing)
        elif work.kind in ("deployment", "ordered"):
            if work.kind == "ordered":
                missing = min(missing, len(world.running(f"{name}-")) == len(world.live(f"{name}-")))
            for _ in range(missing):
                world.add_replica(name, sized(work.size, timeout=TIMEOUT), cpu=work.cpu, **common)
        elif work.kind == "operators job":
            for _ in range(0 if world.jobs[name].held else missing):
                world.add_part(name, self._pod_sets(name), "members", **common)
        elif work.kind == "plain job" and not world.jobs[name].held:
            world.add_many(name, missing, cpu=work.cpu, controller=name, member={"app": name}, **common)
        elif work.kind == "spark" and world.running(f"{name}-driver"):
            for _ in range(missing + 1):
                world.join(name, f"{name}-{next(world.serial)}", "executor", cpu=work.cpu, **common)
        elif work.kind == "spark" and not world.live(f"{name}-driver"):
            self._end(name)

    def _end(self, name):
        world = self.world
        self.is_over.add(name)
        world.finish(*(pod.uid for pod in world.live(name) if pod.node))
        world.delete(*(pod.uid for pod in world.live(name)))
        if name in world.jobs:
            world.delete_job(name)
        for workload in world.workloads.keys() & {name, f"{name}/members"}:
            world.scale(workload, 0)
        if name in world.accepted:
            world.accept(name, None)

    def _rest(self, seconds=0):
        for pause in (0, seconds):
            self.world.run(pause)
            for name in self.work:
                self._play(name)
        self.world.run()

    @rule(seconds=one_of(0, 3, 30, 130))
    def time_passes(self, seconds):
        self._rest(seconds)

    @rule(number=ANY)
    def work_ends(self, number):
        self._rest()
        if name := pick((name for name in self.work if self.world.running(name)), number):
            self._end(name)

    @rule(number=ANY)
    def a_pod_exits_on_its_notice(self, number):
        if pod := pick((pod for pod in self.world.live("j") if pod.stops_at and pod.gone_by is None), number):
            self.world.check_starts = False
            self.world.finish(pod.uid, outcome=Outcome.FAILED)

    @rule()
    def volumes_are_bound_and_gates_lifted(self):
        for pod in self.world.live():
            if pod.member and (pod.member.hold or pod.other_gates):
                self.world.edit(pod.uid, other_gates=False, member=replace(pod.member, hold=None))

    # Administrators

    @rule(queues=ANY, without=one_of(None, None, *LEAVES))
    def the_tree_changes(self, queues, without):
        self._rest()  # A write that was decided under the old tree would be judged under the new.
        queues = random_tree(queues, self.flavors)
        kept = {path: spec for path, spec in queues.queues.items() if path != f"root.{without}"}
        self.world.set_tree(replace(queues, queues=kept))
        self.world.lag, lag = 0, self.world.lag
        self.world.run().lag = lag

    @rule(leaf=one_of(*LEAVES), seconds=one_of(0, 30))
    def a_queue_is_paused_for_a_while(self, leaf, seconds):
        self._rest()
        world, before = self.world, self.world.tree
        if spec := before.queues.get(f"root.{leaf}"):
            paused = replace(spec, properties=replace(spec.properties, paused=True))
            world.lag, lag = 0, world.lag
            world.set_tree(replace(before, queues=before.queues | {spec.path: paused}))
            world.run().add(name := f"paused-{next(world.serial)}", queue=leaf)
            assert world.run(seconds).gated(name)
            world.delete(name)
            world.set_tree(before)
            world.run().lag = lag

    @rule(leaf=one_of("", *LEAVES), nodes=one_of(None, 1, 2), starts_in=one_of(0, 20, 60), hours=one_of(0, 0.05, 99))
    def nodes_are_booked_and_a_budget_is_set_for_a_while(self, leaf, nodes, starts_in, hours):
        self._rest()
        world, before = self.world, self.world.tree
        owner = f"root.{leaf}" if f"root.{leaf}" in before.queues else ""
        booking = Booking("b", world.now + starts_in, 50, selector=FrozenMap(kind="0"), nodes=nodes, queue=owner)
        parent = replace(before.queues["root.a"], budgets=(Budget("cpu", hours, waits=starts_in == 20),))
        world.lag, lag, world.check_starts = 0, world.lag, False
        world.set_tree(replace(before, queues=before.queues | {parent.path: parent}, bookings=(booking,)))
        for _ in range(4):
            self._rest(30)
            self.waking_everything_starts_nothing()
        world.set_tree(before)
        world.run().lag = lag

    @rule(cpu=one_of(0, 2, 1000, None))
    def the_resource_quota_changes(self, cpu):
        self.world.set_quota(Key("ns", "team"), None if cpu is None else {"cpu": 1000 * cpu})

    @rule(allowed=one_of(0, 1, 1000, None))
    def the_budget_changes(self, allowed):
        self.world.set_budget(Key("ns", "all"), None if allowed is None else DisruptionBudget((), allowed))

    @rule(exists=st.booleans())
    def the_namespace_is_made_or_deleted(self, exists):
        self.world.set_namespace("ns", Namespace(FrozenMap(team="a")) if exists else None)

    @rule(number=ANY)
    def work_is_deleted_whatever_its_state(self, number):
        if name := pick(sorted(self.work.keys() - self.is_over), number):
            self.world.check_starts = False  # It may be in the middle of its hand-over.
            self._end(name)

    @rule(seconds=one_of(5, 3 * TIMEOUT), without=one_of(None, *LEAVES))
    def muster_is_down_for_a_while(self, seconds, without):
        world = self.world
        self._rest()
        kept = {path: spec for path, spec in world.tree.queues.items() if path != f"root.{without}"}
        world.outage(seconds, lambda: world.set_tree(replace(world.tree, queues=kept)))

    @rule(writes=st.integers(1, 12))
    def muster_is_killed_soon(self, writes):
        last = self.world.writes + writes
        self.world.crash_after = lambda count: count == last

    # Checks

    def _what_has_started(self):
        world = self.world
        resumed = {job.uid for job in world.jobs.values() if not job.held}
        return {pod.uid for pod in world.pods.values() if pod.member and not pod.gated} | resumed, len(world.victims)

    def _let_imminent_stops_happen(self):
        """A check can take a moment, and a notice that ended in it would start the preemptor."""
        while any(0 < (pod.stops_at or 0) - self.world.now <= 2 for pod in self.world.live()):
            self._rest(2 + self.world.grace)

    @rule()
    def waking_everything_starts_nothing(self):
        self._rest()
        self._let_imminent_stops_happen()
        world, before = self.world, (self._what_has_started(), len(self.world.made))
        world.crash_after = None
        world.core.wake_all()
        world.decide()
        world.run()
        assert (self._what_has_started(), len(world.made)) == before

    @rule()
    def a_restart_starts_nothing(self):
        """A back-off is not stored, so a restart may cut one short."""
        world = self.world
        world.refusing.clear()
        world.crash_after = None
        self._rest(LONGEST_BACK_OFF)
        for _ in range(200):
            reasons = [world.reasons.get(name) for name in world.gated()] + [r.message for r in world.records.values()]
            if not any(isinstance(each, Refused) or each in (TIMED_OUT, str(TIMED_OUT)) for each in reasons):
                break
            self._rest(1)
        self._let_imminent_stops_happen()
        before = self._what_has_started()
        world.restart().run()
        assert self._what_has_started() == before

    @rule()
    def everything_at_rest_has_a_cause(self):
        self.world.refusing.clear()
        self._rest(LONGEST_BACK_OFF)
        world = self.world
        assert all(name in world.reasons for name in world.gated())  # P9
        if not world.budgets:  # A disruption budget can delay the stop for a booking.
            assert all((pod.stops_at or NEVER) >= world.now - world.grace - 1 for pod in world.live())
        reserving = [key for key, record in world.records.items() if record.phase is Phase.RESERVING]
        assert sum(world.records[key].groups[0].open > 1 for key in reserving) <= self.autoscaling  # P2
        for pod in (world.pods[name] for name in world.gated()):
            if not (pod.member.gang or pod.member.hold) and self._has_idle_room(pod):
                self._assert_room_is_kept_for_starving_work(pod)  # P5

    def _has_idle_room(self, pod):
        world, cpu = self.world, pod.shape.request["cpu"]
        for path in lineage(pod.member.owner.queue):
            record, spec = world.queue_records[path], world.limits[path]
            if (
                record.used.get("cpu", 0) + cpu > spec.max.get("cpu", 10**9)
                or 0 < spec.max_applications <= record.applications
            ):
                return False
        is_moving = any(record.promises for record in world.records.values()) or world.pending
        leaf = pod.member.owner.queue
        is_full = world.queue_records[leaf].used.get("cpu@odd", 0) + cpu > world.limits[leaf].max.get("cpu@odd", 10**9)
        return not is_moving and any(world.fits(pod, n) and not (is_full and world.flavor_at(n)) for n in world.nodes)

    def _assert_room_is_kept_for_starving_work(self, pod):
        world = self.world
        kept = [(path, each) for path, record in world.queue_records.items() for each in record.reservations]
        assert kept, f"{pod.name} waits beside idle room: {world.reasons[pod.uid]}"
        assert any(each.node for each in world.live()) or world.placeholders, "room is kept in an idle cluster"
        for _, each in kept:
            asker = world.pods.get(each.pod) or world.jobs.get(each.gang) or world.live(each.gang)[0]
            assert (world.now - asker.created >= 20 - 1e-3 and each.pod != pod.uid) or kept[1:]

    def _can_ever_fit(self, name):
        world, work = self.world, self.work[name]
        size = 1 if work.kind in ("lone", "plain job", "soft") else work.size
        driver = int(work.kind == "spark")
        room = [(each.allocatable["cpu"] // 1000, world.flavor_at(name)) for name, each in world.nodes.items()]
        if self.autoscaling and not work.opportunistic:  # Opportunistic work asks for no nodes.
            room += [(4, "")] * 5
        on_odd = world.limits[f"root.{work.queue}"].max.get("cpu@odd", 10**9) // 1000
        seats = max(
            sum(
                (cpus - driver * (index == beside)) // work.cpu
                for index, (cpus, has) in enumerate(room)
                if has == flavor
            )
            for beside in range(len(room))
            for flavor in ("", "odd")
            if not flavor or size * work.cpu + driver <= on_odd
        )
        most = min(world.limits[path].max.get("cpu", 10**9) for path in lineage(f"root.{work.queue}"))
        return work.kind != "nowhere" and seats >= size and 1000 * (size * work.cpu + driver) <= most

    def _heal(self):
        self.world.refusing.clear()
        self.volumes_are_bound_and_gates_lifted()
        self.the_resource_quota_changes(1000)

    def teardown(self):
        if not hasattr(self, "world"):
            return
        try:
            self._check_the_end()
        finally:
            self.any_backlog_is_long.stop()

    def _check_the_end(self):
        self.waking_everything_starts_nothing()
        self.a_restart_starts_nothing()
        self._heal()
        world, idle_rounds = self.world, 0
        # A lone pod that no new node helps holds its quota for a timeout on each flavor, twice, before it leaves a gap.
        while idle_rounds < ((40 if self.flavors else 12) if self.autoscaling else 2):
            self._drain_round()
            running = [name for name in self.work if world.running(name)]
            idle_rounds = 0 if running else idle_rounds + 1
            for name in running:
                self._assert_whole(name)
                self._end(name)
        for name, work in self.work.items():  # P5
            has_all = name in world.jobs or len(world.gated(name)) >= (work.size if work.kind in self.LIKE_PODS else 1)
            assert not (has_all and self._can_ever_fit(name)), (name, work, world.reasons)
        if not self.autoscaling:
            assert world.core.next_timer() is None or world.gated() or world.jobs
            world.assert_ledger_matches()
        world.assert_clean()

    LIKE_PODS = ("gang", "extras", "replicas", "deployment", "soft", "hard")

    def _drain_round(self):
        for _ in range(4):  # An ordered workload's controller has to make all its pods within one timeout.
            self._rest(TIMEOUT / 4 + 3)

    def _assert_whole(self, name):
        """P1, for work whose lost members come back."""
        work, record = self.work[name], self.world.records.get(Key("ns", name))
        if work.kind in ("job", "deployment") and not (record.repair_deadline or record.evicting):
            assert len(self.world.live(name)) == work.size


class Faulty(Healthy):
    """Writes are refused, and pods, placeholders and nodes are lost."""

    def _strike(self):
        self.world.check_starts = False  # A fault can come between the decision and the write.
        return self.world

    @rule(writes=st.sets(one_of(*Write), min_size=1, max_size=4), of=one_of("", "", "j00", "j01", "j02", "j03"))
    def a_policy_refuses(self, writes, of):
        self._strike().refuse(*writes, of=of)

    @rule()
    def the_policy_is_lifted(self):
        self.world.refusing.clear()

    @rule(number=ANY, how=one_of("evicted", "fails", "deleted"))
    def a_pod_is_lost(self, number, how):
        world = self._strike()
        if pod := pick((pod for pod in world.live("j") if pod.node or how == "deleted"), number):
            if how == "fails":
                world.finish(pod.uid, outcome=Outcome.FAILED)
            else:
                world.delete(pod.uid, disrupted=how == "evicted")

    @rule(number=ANY)
    def a_placeholder_is_lost(self, number):
        self._strike().delete_placeholder(pick(self.world.placeholders, number) or "")

    @rule(number=ANY)
    def a_node_is_cordoned_or_uncordoned(self, number):
        if found := pick(self.world.nodes.values(), number):
            self._strike().set_node(found.name, replace(found, taints=() if found.taints else CORDON))

    @rule(number=ANY)
    def a_node_stops_answering(self, number):
        if found := pick(self.world.nodes.values(), number):
            self._strike().set_node(found.name, replace(found, taints=(Taint(UNREACHABLE, "", "NoSchedule"),)))

    @rule(number=ANY, error=one_of("", "ImagePullBackOff"))
    def a_member_does_not_start(self, number, error):
        world = self._strike()
        if name := pick(world.running("j"), number):
            world.edit(name, pending_since=world.now, start_error=error)

    @rule(number=ANY, seconds=one_of(0, 10, 130))
    def a_node_is_drained(self, number, seconds):
        self._rest()
        world = self._strike()
        if busy := pick((pod.node for pod in world.live("j") if pod.node in world.nodes and pod.member.gang), number):
            world.drain(busy)
            self._rest(world.grace)
            self._rest(seconds)

    @precondition(lambda self: len(self.work) < 6)
    @rule(number=ANY)
    def a_node_is_drained_while_borrowers_fill_the_cluster(self, number):
        """A gang on two nodes, within its guarantee, can then be repaired only by preemption."""
        world = self.world
        self._rest()
        queues = queue("a"), queue("a.x", guaranteed=4, preemption_delay=2), queue("a.y"), queue("b"), queue("b.x")
        world.lag, lag = 0, world.lag
        world.set_tree(tree(*queues, queue("b.y"), flavors=self.flavors))
        world.run().lag = lag
        self.submit([Work("job", 3, 1, "a.x", 0)], None, 0)
        self._rest()
        self.submit([Work("lone", 1, 1, "b.x", 0)] * 12, None, 0)
        self.a_node_is_drained(number, 130)

    @rule(number=ANY)
    def a_node_is_deleted(self, number):
        if found := pick(self.world.nodes.values(), number):
            self.removed[found.name] = found
            self._strike().set_node(found.name, None)

    @precondition(lambda self: self.removed)
    @rule()
    def a_node_registers_again(self):
        self.world.set_node(*self.removed.popitem())

    @rule(number=ANY, daemon=st.booleans())
    def an_outsider_comes_or_goes(self, number, daemon):
        world, name = self._strike(), f"out-{number % 2}"
        if name in world.pods:
            world.delete(name)
        else:
            world.add_outsider(name, 1, daemon=daemon)

    def _heal(self):
        super()._heal()
        world = self.world
        world.delete(*(pod.uid for pod in world.live("out")))
        for each in (*world.nodes.values(), *self.removed.values()):
            world.set_node(each.name, replace(each, taints=()))


class Autoscaling(Faulty):
    autoscaling = True

    @rule()
    def the_autoscaler_looks(self):
        """It adds a node of 4 CPUs for each placeholder that one would help."""
        world = self.world.run()
        for each in list(world.pending.values()):
            new = node(f"new{next(world.serial)}", 4, kind=str(int(each.shape.flavor == "odd")))
            if each.name in world.placeholders and not each.node and each.shape.nodes.allows(new):
                world.set_node(new.name, new)

    def _drain_round(self):
        for _ in range(2):
            self.the_autoscaler_looks()
            self._rest(TIMEOUT / 2 - 1)
