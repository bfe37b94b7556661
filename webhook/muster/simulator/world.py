"""The one model of the world around the core, for the simulator and the tests: the store, time, and muster's writes."""

import heapq
import itertools
from collections.abc import Callable, Generator, Hashable, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from muster.core.door import Core
from muster.core.values.actions import (
    RECORD,
    Action,
    Announce,
    Evict,
    Expire,
    Explain,
    Fail,
    HandOver,
    Nominate,
    Notify,
    Preempt,
    Reserve,
    Result,
    Resume,
    RewriteRun,
    Save,
    SaveHistory,
    SaveQueue,
    by_pod,
)
from muster.core.values.model import Key, Outcome, Placeholder, Pod, membership
from muster.core.values.queues import Tree
from muster.core.values.reasons import Reason
from muster.core.values.timing import ExpectedStart
from muster.simulator.store import Store, keep


class Write(Enum):
    CREATE_PLACEHOLDER = auto()
    DELETE_PLACEHOLDER = auto()
    NOMINATE = auto()
    LIFT_GATE = auto()
    EVICT = auto()
    SUSPEND = auto()
    RESUME = auto()
    FAIL = auto()
    REASON = auto()
    EVENT = auto()
    GANG_RECORD = auto()
    QUEUE_RECORD = auto()
    EXPIRE = auto()
    HISTORY = auto()
    NOTIFY = auto()


Writes = Generator[None, None, None]  # Yields after each write.


class World(Store):
    def __init__(self, tree: Tree, now: float = 0, *, autoscaling: bool = False, grace: float = 0) -> None:
        super().__init__(tree)
        self.now, self.autoscaling, self.grace = now, autoscaling, grace
        self.core = Core(autoscaling=autoscaling)
        self.stopwatch: Callable[[], float] | None = None
        self.reasons: dict[str, Reason] = {}
        self.tasks: list[tuple[Action, Writes]] = []
        self.events: list[tuple[float, int, Callable[[], None]]] = []
        self.serial = itertools.count()

    # What a subclass adds

    def refusal(self, write: Write, name: Hashable) -> str:
        """Returns the message with which the API server refuses that write to that object, or "" if it accepts it."""
        return ""

    def evicted(self, pods: list[Pod], action: Evict) -> None:
        """Is called with the pods that an eviction has begun to terminate."""

    def announced(self, event: Announce) -> None:
        """Is called for each Event that is written."""

    def failed(self, gang: Key, error: Exception) -> None:
        """Is called when the core sets a gang aside. It raises, since a simulation that went on would mislead."""
        raise error

    def expected(self, gang: Key, uid: str, start: ExpectedStart) -> None:
        """Is called with the expected start of the gang's minimum or, if `uid` is given, of that pod."""

    # Time

    def at(self, when: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self.events, (when, next(self.serial), happen))

    def next_moment(self) -> float:
        timer = self.core.next_timer()
        return min(self.events[0][0] if self.events else float("inf"), float("inf") if timer is None else timer)

    def advance(self, now: float) -> bool:
        """Runs the events that are due by `now`, and returns whether there were any. muster's timers do not count."""
        self.now, happened = now, False
        while self.events and self.events[0][0] <= now:
            heapq.heappop(self.events)[2]()
            happened = True
        return happened

    def restart(self, last_led: float | None = None) -> None:
        """Starts a new core, and loses the writes under way. `last_led` is when an outage began, if there was one."""
        self.core, self.tasks = Core(autoscaling=self.autoscaling), []
        self.unseen.clear()
        for fact in self.listed():
            self.core.observe(fact)
        self.core.recover(self.records, self.queue_records.values(), self.now, self.history, last_led)

    def decide(self) -> None:
        decision = self.core.decide(self.now, self.stopwatch)
        for gang, error in decision.errors:
            self.failed(gang, error)
        self.tasks += ((action, self._perform(action)) for action in decision.actions)
        for (gang, uid), start in decision.expected_starts.items():
            self.expected(gang, uid, start)

    def settle(self) -> None:
        """Runs until nothing moves. Writes take no time, and the core sees each round of them whole."""
        while True:
            for each in list(self.pending.values()):
                self.schedule(each)
            facts, self.unseen = self.unseen, {}
            for fact in facts.values():
                self.core.observe(fact)
            self.decide()
            if not self.tasks:
                return
            tasks, self.tasks = self.tasks, []
            for _ in itertools.chain.from_iterable(writes for _, writes in tasks):
                pass

    # The reconciler's writes

    def _perform(self, action: Action) -> Writes:
        refused: dict[str, str] = {}
        evicted: list[str] = []

        def may(write: Write, name: Hashable, *names: str) -> bool:
            """Whether the write to the object `name` is accepted. A refusal is reported for each of `names`."""
            if message := self.refusal(write, name):
                refused.update(dict.fromkeys(names, message))
            return not message

        yield from self._writes(action, may, refused, evicted)
        self.core.report(Result(action, refused, tuple(evicted)), self.now)

    def _writes(self, action: Action, may: Callable[..., bool], refused: dict[str, str], evicted: list[str]) -> Writes:
        match action:
            case Reserve(gang, drop, create):
                yield from self._drop(drop, may)
                for seats in by_pod(create).values():
                    if refused or not may(Write.CREATE_PLACEHOLDER, gang, seats[0].name):
                        break
                    for new in seats:
                        self.put_placeholder(Placeholder(new.name, gang, new.group, new.shape, new.node, new.deadline))
                    yield
            case HandOver():
                yield from self._hand_over(action, may, refused)
            case Nominate(pod, node) if may(Write.NOMINATE, pod.uid, pod.uid):
                self._nominate(pod.uid, node)
                yield
            case Evict():
                yield from self._evict(action, may, evicted, lambda: False)
            case Preempt(gang, _, record, evictions) if may(Write.GANG_RECORD, gang, RECORD):
                self.records[gang] = record
                yield
                for each in evictions:
                    yield from self._evict(each, may, evicted, lambda: bool(refused))
            case Expire():
                yield from self._expire(action, may)
            case Notify(pod, at) if pod.uid in self.pods and may(Write.NOTIFY, pod.uid, pod.uid):
                self.put_pod(replace(self.pods[pod.uid], stops_at=at))
                yield
            case RewriteRun(pod, run) if pod.uid in self.pods and may(Write.NOTIFY, pod.uid, pod.uid):
                self.put_pod(replace(self.pods[pod.uid], run=run))
                yield
            case SaveHistory(history) if may(Write.HISTORY, "", RECORD):
                self.history = history
            case Resume(job) if job.uid in self.jobs and may(Write.RESUME, job.uid, job.uid):
                self.set_job(replace(self.jobs[job.uid], held=False))
                yield
            case Fail(pod) if pod.uid in self.pods and may(Write.FAIL, pod.uid, pod.uid):
                self.put_pod(replace(self.pods[pod.uid], outcome=Outcome.FAILED))
                yield
            case Explain(pod, reason) if pod.uid in self.pods and may(Write.REASON, pod.uid, pod.uid):
                self.reasons[pod.uid] = reason
            case Announce(about) if may(Write.EVENT, about.uid, RECORD):
                self.announced(action)
            case Save(gang, stored) if may(Write.GANG_RECORD, gang, RECORD):
                keep(self.records, gang, stored)
                yield
            case SaveQueue(path) if may(Write.QUEUE_RECORD, path, RECORD):
                self.save_queue(action)

    def save_queue(self, action: SaveQueue) -> None:
        keep(self.queue_records, action.path, action.record)

    def _hand_over(self, action: HandOver, may: Callable[..., bool], refused: dict[str, str]) -> Writes:
        for pod in action.pods:
            if pod.nominated != action.node and may(Write.NOMINATE, pod.uid):
                self._nominate(pod.uid, action.node)
                yield
        yield from self._drop(action.placeholders, may)
        for pod in action.released(refused):
            if pod.uid in self.pods and may(Write.LIFT_GATE, pod.uid, pod.uid):
                self.reasons.pop(pod.uid, None)
                released, move = self.pods[pod.uid], action.moves[pod.uid]
                if move.pinning:
                    released = replace(
                        released, shape=move.pinning.applied_to(released.shape), flavor=move.pinning.flavor
                    )
                self.put_pod(replace(released, gated=False, run=move.run))
                yield

    def _nominate(self, uid: str, node: str) -> None:
        if uid in self.pods and not self.pods[uid].node:
            self.put_pod(replace(self.pods[uid], nominated=node))

    def _drop(self, names: tuple[str, ...], may: Callable[..., bool]) -> Iterator[None]:
        for name in names:
            if name in self.placeholders and may(Write.DELETE_PLACEHOLDER, self.placeholders[name].gang, name):
                self.delete_placeholder(name)
                yield

    def _evict(self, action: Evict, may: Callable[..., bool], evicted: list[str], stop: Callable[[], bool]) -> Writes:
        gone: list[Pod] = []
        for job in (job for job in action.suspend if job.uid in self.jobs):
            uids = [pod.uid for pod in action.pods if pod.belongs_to([job.uid])]
            if not stop() and may(Write.SUSPEND, job.uid, job.uid, *uids):
                self.set_job(replace(self.jobs[job.uid], held=True))
                live = [self.pods[uid] for uid in self.pods_of.get(job.uid, ()) if not self.pods[uid].outcome]
                gone += (self.terminate(pod, disrupted=False) for pod in live if pod.gone_by is None)
                evicted += uids
                yield
        suspended = {job.uid for job in action.suspend}
        for pod in sorted(action.pods, key=lambda pod: membership(pod).leader):
            if pod.belongs_to(suspended) or stop():
                continue
            current = self.pods.get(pod.uid)
            if current is None or (current.gone_by is not None and self.grace):
                evicted.append(pod.uid)
            elif may(Write.EVICT, pod.uid, pod.uid):
                gone.append(self.terminate(current, disrupted=True))
                evicted.append(pod.uid)
                yield
        self.evicted(gone, action)

    def _expire(self, action: Expire, may: Callable[..., bool]) -> Writes:
        failed = {job.uid for job in action.jobs}
        for uid in failed & self.jobs.keys():
            uids = list(self.pods_of.get(uid, ()))
            if may(Write.EXPIRE, uid, uid, *uids):
                self.delete_job(uid)
                for each in uids:
                    self.stop(each)
                yield
        for pod in action.pods:
            if not pod.belongs_to(failed) and may(Write.EXPIRE, pod.uid, pod.uid):
                self.stop(pod.uid)
                yield

    def stop(self, uid: str) -> None:
        """Fails the pod once its grace period is over."""

        def fail() -> None:
            if uid in self.pods and not self.pods[uid].outcome:
                self.put_pod(replace(self.pods[uid], outcome=Outcome.FAILED))

        if self.grace:
            self.at(self.now + self.grace, fail)
        else:
            fail()

    def terminate(self, pod: Pod, *, disrupted: bool) -> Pod:
        if self.grace and pod.node:
            self.put_pod(replace(pod, gone_by=self.now + self.grace, disrupted=disrupted))
            self.at(self.now + self.grace, partial(self.remove, pod.uid))
        else:
            self.delete_pod(replace(pod, disrupted=disrupted))
        return pod

    def remove(self, uid: str) -> None:
        if uid in self.pods:
            self.delete_pod(self.pods[uid])
