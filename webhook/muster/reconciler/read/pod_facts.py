"""Turns watched pods into the core's facts, and reads a gated pod again when something it depends on changes."""

import asyncio
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from muster import names
from muster.catalog import priority
from muster.catalog.directory import Directory
from muster.core.door import Core
from muster.core.values.actions import Announce
from muster.core.values.causes import Code
from muster.core.values.constraints import Shape
from muster.core.values.facts import PlaceholderGone, PodGone, PodsListed
from muster.core.values.model import LONGEST_GRACE, Membership, Outcome, Placeholder, Pod
from muster.core.values.reasons import Waiting
from muster.core.values.resources import FrozenMap
from muster.dialects import native, spark, timing, unhonoured, yunikorn
from muster.dialects.marks import Invalid
from muster.dialects.orders import NONE, Orders, orders_of
from muster.dialects.pods import submitted
from muster.kube import edits
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.events import Event
from muster.kube.shapes import TooIntricate, as_counted, request_of, shape_of
from muster.kube.watch import Watch, aside_message
from muster.reconciler import placeholders
from muster.reconciler.read.device_claims import RULES
from muster.reconciler.read.ended_pods import EndedPods
from muster.reconciler.read.inference import infer_executors
from muster.reconciler.read.members import READING_CONF, Driver, Members, driver_need, is_node_pod, set_aside_member
from muster.reconciler.read.surroundings import Need, Surroundings

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
_EVENTS_LAST = 3600
_OUTCOMES = {"Succeeded": Outcome.SUCCEEDED, "Failed": Outcome.FAILED}


class PodFacts:
    def __init__(self, api: Api, core: Core, directory: Directory, spawn: Spawn, changed: Callable[[], None]) -> None:
        self.watch = Watch(
            api, path("pods"), k8s.Pod, self._seen, self._deleted, is_over=_is_over, on_listed=self._listed
        )
        self.surroundings = Surroundings(api, self.read_dependants)
        self.members = Members(directory, self.surroundings)
        self.said: dict[str, str] = {}  # The reason that each gated pod shows now.
        self.rules: dict[str, tuple[tuple[k8s.Toleration, ...], k8s.Affinity | None]] = {}  # Of gated pods.
        self.abandoned: dict[str, Pod] = {}  # Gated, but not muster's to admit: opted out, or ended.
        self.untracked: dict[str, Pod] = {}  # Without their Job's finalizer, and not on their way out.
        self.notes: list[Announce] = []  # Events that reading gave rise to.
        self.events: deque[Event] = deque(maxlen=10_000)  # The same, about any object.
        self._told: deque[Event] = deque(maxlen=64)
        self.ended = EndedPods()
        self.barriers: set[str] = set()
        self.scheduled: dict[str, asyncio.Event] = {}  # By placeholder, and set once it is bound or refused.
        self.inferring: dict[str, asyncio.Task[None]] = {}
        self._api, self._core, self._directory = api, core, directory
        self._spawn, self._changed = spawn, changed
        self._placeholders: dict[str, list[Placeholder]] = {}
        self._kept: dict[str, tuple[k8s.Pod, list[Need]]] = {}
        self._dependants: dict[Need, dict[str, None]] = {}
        self._driver_needs: dict[str, Need] = {}
        self._followers: dict[str, k8s.Pod] = {}
        self._reading_again: dict[str, bool] = {}  # Whether once more, after the list that is under way.
        self._warned: deque[tuple[str, str]] = deque(maxlen=256)

    def read_dependants(self, need: Need) -> None:
        for uid in list(self._dependants.get(need, ())):
            if uid in self._kept:
                self.watch.report(self._kept[uid][0])

    async def read_namespace_again(self, namespace: str) -> None:
        """One list at a time, however often a tenant asks for one."""
        is_under_way, self._reading_again[namespace] = namespace in self._reading_again, True
        while not is_under_way and self._reading_again.pop(namespace):
            self._reading_again[namespace] = False
            for pod in sorted(await self.watch.read_again(path("pods", namespace)), key=_follows):
                self.watch.report(pod)

    def set_job_timing(self, job: k8s.Job) -> None:
        meta, timings = job.metadata, self.members.job_timings
        if names.EXPIRED in meta.annotations and meta.uid in timings:
            return
        before, timings[meta.uid] = timings.get(meta.uid), timing.of_workload(job)
        if before and before != timings[meta.uid]:  # An edit is rare, so no index of pods is kept for it.
            self._spawn(self.read_namespace_again(meta.namespace))

    def _seen(self, pod: k8s.Pod) -> None:
        if pod.metadata.namespace == names.PLACEHOLDER_NAMESPACE and self._put_placeholder(pod):
            return
        if self.watch.is_listing and _follows(pod):  # A list is in the order of names, not of creation.
            self._followers[pod.metadata.uid] = pod
        else:
            self._put(pod)

    def _listed(self, uids: set[str]) -> None:
        followers, self._followers = self._followers, {}
        for pod in (pod for uid, pod in followers.items() if uid in uids):
            self.watch.report(pod)
        for need in [need for need, driver in self.members.drivers.items() if not driver.is_live]:
            del self.members.drivers[need]
        self._core.observe(PodsListed(uids))
        self._changed()

    def _put_placeholder(self, pod: k8s.Pod) -> bool:
        if seats := placeholders.read_all(pod):
            if self._placeholders.get(pod.metadata.uid) == seats:
                return True
            self._placeholders[pod.metadata.uid] = seats
            for each in seats:
                self._core.observe(each)
            if (seats[0].bound or seats[0].refusal) and pod.metadata.name in self.scheduled:
                self.scheduled[pod.metadata.name].set()
        elif pod.is_gated_by(names.BARRIER):
            self.barriers.add(pod.metadata.name)
        self._changed()
        return bool(seats)

    def _deleted(self, uid: str, last: k8s.Pod | None) -> None:
        if seats := self._placeholders.pop(uid, None):
            for each in seats:
                self._core.observe(PlaceholderGone(each))
        elif last and (known := self._core.pod(uid)):
            self.ended.note_deleted(known, time.time())
            self._core.observe(PodGone(uid, _fact(last, known.shape, known.member)))
        else:
            self._core.observe(PodGone(uid))
        self.untracked.pop(uid, None)
        self._forget_gated(uid)
        self._keep(uid, None, [])
        self._drop_driver(uid)
        self.surroundings.devices.forget(uid)
        self.surroundings.devices.flush()
        self._changed()

    def _put(self, pod: k8s.Pod) -> None:
        """The room of a pod that cannot be read still counts. The watch sets the pod aside, and tries it again."""
        try:
            self._take(pod, *self._read(pod))
        except Exception as error:
            self._take(pod, self._least(pod, Waiting(aside_message(error), Code.SET_ASIDE)), [])
            raise
        finally:
            self.surroundings.devices.flush()

    def _least(self, pod: k8s.Pod, hold: Waiting) -> Pod:
        meta, spec, status = pod.metadata, pod.spec, pod.status
        is_managed = self._directory.manages(meta.namespace)
        return Pod(
            *(meta.uid, meta.namespace, meta.name, _size_alone(spec)),
            member=set_aside_member(meta, hold) if is_managed else None,
            gated=pod.is_gated_by(names.GATE),
            node=spec.node_name,
            outcome=_OUTCOMES.get(status.phase),
        )

    def _read(self, pod: k8s.Pod) -> tuple[Pod, list[Need]]:
        meta, needs = pod.metadata, list[Need]()
        gated = pod.is_gated_by(names.GATE)
        member = self.members.of(pod, gated, needs) if self._directory.manages(meta.namespace) else None
        bare, shape, hold = self._shape(pod, needs)
        if member and hold and not member.hold:
            member = replace(member, hold=hold)
        if member and member.gang and gated and shape is not bare and meta.controller.uid:
            size = sum(group.minimum for group in member.spec.groups) if member.spec else 0
            member = replace(member, coming=self.surroundings.siblings_of(pod, bare, size, needs))
        fact = _fact(pod, shape, member)
        if member and (orders := self.members.orders(meta, [])) != NONE:
            fact = fact if orders.priority is None else replace(fact, priority=orders.priority)
            self.note_orders(k8s.Reference("v1", "Pod", meta.namespace, meta.name, meta.uid), orders_of(meta))
        if not member and self._directory.observes(meta.namespace):
            fact = replace(fact, observed=self.members.observed(pod, needs))
        if pod.spec.resource_claims or pod.status.extended_resource_claim_status:
            fact = self._with_devices(pod, fact, needs)
        self.ended.note_finished(pod, fact)
        if member and gated and meta.controller.uid and meta.uid not in self.said:
            self._note_ignored_markers(pod, fact)
        return fact, needs

    def note_orders(self, about: k8s.Reference, orders: Orders) -> None:
        for deed in (each for each in orders.log if time.time() < each.at + _EVENTS_LAST):
            if (event := Event(about, deed.reason, deed.message, deed.at, once=True)) not in self._told:
                self._told.append(event)
                self.events.append(event)
                self._changed()

    def _with_devices(self, pod: k8s.Pod, fact: Pod, needs: list[Need]) -> Pod:
        member = fact.member
        found = self.surroundings.devices.of_pod(fact.shape, pod, member.gang if member else "", fact.gated, needs)
        if member and fact.gated:
            spec, coming = member.spec, member.coming or ((found.own,) if found.own != found.shape else ())
            if spec and 1 < sum(group.minimum for group in spec.groups) <= found.sharers:
                spec = replace(spec, topology="kubernetes.io/hostname")
            member = replace(member, hold=member.hold or found.hold, spec=spec, coming=coming)
        return replace(fact, shape=found.shape, member=member, shares_devices=found.shared_with_others)

    def _take(self, pod: k8s.Pod, fact: Pod, needs: list[Need]) -> None:
        meta, member, gated = pod.metadata, fact.member, fact.gated
        self.untracked.pop(meta.uid, None)
        if names.UNTRACKED in meta.annotations and not meta.deletion_timestamp and meta.controller.kind == "Job":
            self.untracked[meta.uid] = fact
        if self._core.observe(fact):
            self._changed()
        may_change = gated or RULES in needs or (not member and self._directory.observes(meta.namespace))
        self._keep(meta.uid, pod if may_change and not fact.outcome else None, needs)
        self.abandoned.pop(meta.uid, None)
        if gated and (member is None or fact.outcome):
            self.abandoned[meta.uid] = fact
            self._changed()
        if gated and not fact.outcome:
            message = pod.status.condition("PodScheduled").message
            self.rules[meta.uid] = pod.spec.tolerations, pod.spec.affinity
            self.said[meta.uid] = sys.intern(message) if names.CAUSE in meta.annotations else ""
        elif meta.uid in self.said:
            self._forget_gated(meta.uid)
        if spark.role(meta) == spark.DRIVER:
            self._note_driver(pod, fact)
        elif meta.uid in self._driver_needs:  # It has lost the label that made it a driver.
            self._drop_driver(meta.uid)

    def _shape(self, pod: k8s.Pod, needs: list[Need]) -> tuple[Shape, Shape, Waiting | None]:
        """Without its volumes and with them, and what it has to wait for."""
        meta = pod.metadata
        try:
            shape = shape_of(as_counted(pod), meta.namespace, meta.labels)
        except ValueError as error:
            words = str(error) if isinstance(error, TooIntricate) else f"a resource request cannot be read: {error}"
            return (shape := _size_alone(pod.spec)), shape, Waiting(words, Code.INVALID)
        if named := native.flavors(meta):
            shape = native.with_flavors(shape, named)
        if pod.spec.scheduler_name not in ("", "default-scheduler"):
            shape = self.surroundings.for_another_scheduler(shape, needs)
        found = self.surroundings.with_volumes(shape, pod.spec, meta.namespace, needs, meta.name)
        return (shape, shape, found) if isinstance(found, Waiting) else (shape, found, None)

    def _note_ignored_markers(self, pod: k8s.Pod, fact: Pod) -> None:
        """The webhook's warning went to the controller that made the pod, where nobody reads it."""
        meta, group = pod.metadata, self.members.pod_group(pod.metadata, [])
        for warning in unhonoured.warnings(meta, spec=pod.spec, pod_group=group.spec if group else None):
            if (meta.controller.uid, warning) not in self._warned:
                self._warned.append((meta.controller.uid, warning))
                self.notes.append(Announce(fact, "MarkerIgnored", warning))

    def _keep(self, uid: str, pod: k8s.Pod | None, needs: Iterable[Need]) -> None:
        for need in self._kept.pop(uid)[1] if uid in self._kept else ():
            del self._dependants[need][uid]
            if not self._dependants[need]:
                del self._dependants[need]
        if pod and (needs or spark.role(pod.metadata)):
            self._kept[uid] = pod, list(dict.fromkeys(needs))
            for need in needs:
                self._dependants.setdefault(need, {})[uid] = None

    def _forget_gated(self, uid: str) -> None:
        self.said.pop(uid, None)
        self.rules.pop(uid, None)
        self.members.inferred.pop(uid, None)
        if uid not in self.watch.versions:
            self.abandoned.pop(uid, None)
        if task := self.inferring.pop(uid, None):
            task.cancel()

    def _note_driver(self, pod: k8s.Pod, fact: Pod) -> None:
        need, drivers = driver_need(pod.metadata), self.members.drivers
        if not fact.member or (fact.outcome and not self.watch.is_listing):
            self._drop_driver(fact.uid)
            return
        before = drivers.get(need)
        if before is None or before.uid == fact.uid or (not before.is_live and not fact.outcome):
            drivers[need] = Driver(fact.uid, fact.member, is_live=not fact.outcome)
            if not fact.outcome:
                self._driver_needs[fact.uid] = need
            if before is None:
                self.read_dependants(need)
        if fact.member.hold is READING_CONF and fact.uid in self.said and fact.uid not in self.inferring:
            self.inferring[fact.uid] = self._spawn(self._infer(pod, fact))

    def _drop_driver(self, uid: str) -> None:
        need = self._driver_needs.pop(uid, None)
        if need and need in self.members.drivers and self.members.drivers[need].uid == uid:
            del self.members.drivers[need]

    async def _infer(self, driver: k8s.Pod, fact: Pod) -> None:
        try:
            group = await infer_executors(self._api, driver, self.surroundings.defaults(fact.namespace))
            self.members.inferred[fact.uid] = (group,)
        except Exception as error:
            if not isinstance(error, Invalid):
                log.exception("could not size the executors of %r", f"{fact.namespace}/{fact.name}")
            self.members.inferred[fact.uid] = ()
            cause = error if isinstance(error, Invalid) else f"its conf cannot be read ({type(error).__name__})"
            message = f"{cause}, so no room is held for executors, which are admitted one by one"
            self.notes.append(Announce(fact, "SparkSizeUnknown", message))
        del self.inferring[fact.uid]
        if fact.uid in self._kept:
            self.watch.report(self._kept[fact.uid][0])
        self._changed()


def _size_alone(spec: k8s.PodSpec) -> Shape:
    try:
        return Shape(request_of(spec))
    except ValueError:  # No node would take it.
        return Shape(FrozenMap(pods=1))


def _is_over(pod: k8s.Pod) -> bool:
    return pod.has_ended and pod.metadata.namespace != names.PLACEHOLDER_NAMESPACE and not pod.spec.scheduling_gates


def _follows(pod: k8s.Pod) -> bool:
    """Whether its gang depends on another pod."""
    meta = pod.metadata
    role = spark.role(meta)
    return role == spark.EXECUTOR or (not role and bool(yunikorn.application(meta)) and not yunikorn.declares(meta))


def _fact(pod: k8s.Pod, shape: Shape, member: Membership | None) -> Pod:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    gated, grace = pod.is_gated_by(names.GATE), meta.deletion_grace_period_seconds
    return Pod(
        meta.uid,
        sys.intern(meta.namespace),
        meta.name,
        shape,
        FrozenMap(meta.labels),
        member,
        submitted(meta),
        priority.of_existing_pod(pod),
        gated,
        other_gates=len(spec.scheduling_gates) > gated,
        node=sys.intern(spec.node_name),
        nominated=status.nominated_node_name,
        unschedulable=pod.unschedulable,
        outcome=_OUTCOMES.get(status.phase),
        gone_by=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else None,
        disrupted=status.condition("DisruptionTarget").status == "True",
        controller=meta.controller.uid,
        tracked=edits.JOB_TRACKING in meta.finalizers or names.UNTRACKED in meta.annotations,
        daemon=is_node_pod(meta),
        may_preempt=spec.preemption_policy != "Never",
        prefers_to_stay=meta.annotations.get(yunikorn.ALLOW_PREEMPTION) == "false",
        run=timing.run_of(pod, member.timing) if member else None,
        pending_since=_pending_since(pod) if member and member.gang else None,
        bound_at=_bound_at(pod) if member else None,
        start_error=_start_error(pod) if member and member.gang else "",
        flavor=meta.annotations.get(names.ASSIGNED_FLAVOR, ""),
        lingers=(spec.termination_grace_period_seconds if grace is None else grace) > LONGEST_GRACE,
    )


def _start_error(pod: k8s.Pod) -> str:
    """Returns why the kubelet cannot start a container. During an image pull it says only that it is creating one."""
    if pod.status.phase != "Pending":
        return ""
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    reasons = (each.state.waiting.reason for each in statuses if each.state.waiting)
    return next((each[:80] for each in reasons if each not in ("", "ContainerCreating", "PodInitializing")), "")


def _bound_at(pod: k8s.Pod) -> float | None:
    scheduled = pod.status.condition("PodScheduled")
    if scheduled.status == "True" and scheduled.last_transition_time:
        return datetime.fromisoformat(scheduled.last_transition_time).timestamp()
    return None


def _pending_since(pod: k8s.Pod) -> float | None:
    """A pod is Pending while its init containers run, and that is work: it may fetch data for hours."""
    if pod.status.phase != "Pending" or not pod.spec.node_name:
        return None
    sidecars = {each.name for each in pod.spec.init_containers if each.restart_policy == "Always"}
    steps = [each for each in pod.status.init_container_statuses if each.name not in sidecars]
    if any(each.state.running for each in steps):
        return None
    ends = (
        state.terminated.finished_at for each in steps for state in (each.state, each.last_state) if state.terminated
    )
    times = filter(None, (pod.status.condition("PodScheduled").last_transition_time, *ends))
    # They are whole seconds, rounded down.
    return 1 + max((datetime.fromisoformat(each).timestamp() for each in times), default=pod.metadata.created)
