"""Turns one pod into the core's fact about it."""

import sys
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from muster import names
from muster.catalog import priority
from muster.catalog.directory import Directory
from muster.core.values.causes import Code
from muster.core.values.constraints import Shape
from muster.core.values.model import LONGEST_GRACE, Membership, Outcome, Pod
from muster.core.values.reasons import Waiting
from muster.core.values.resources import FrozenMap
from muster.dialects import gpu_fractions, native, notice, timing, yunikorn
from muster.dialects.orders import NONE, orders_of
from muster.dialects.pods import submitted
from muster.kube import edits
from muster.kube import objects as k8s
from muster.kube.memo import Memo
from muster.kube.shapes import TooIntricate, as_counted, request_of, shape_of
from muster.reconciler.read.dependencies import Dependencies
from muster.reconciler.read.members import Members, is_node_pod, set_aside_member
from muster.reconciler.read.pending_events import PendingEvents
from muster.reconciler.read.surroundings import Surroundings

_OUTCOMES = {"Succeeded": Outcome.SUCCEEDED, "Failed": Outcome.FAILED}
_labels = Memo[FrozenMap[str]]()  # Pods with the same labels share one copy.


class PodReader:
    def __init__(self, directory: Directory, around: Surroundings, members: Members, pending: PendingEvents) -> None:
        self._directory, self._surroundings, self._members, self._pending = directory, around, members, pending

    def read(self, pod: k8s.Pod, depends_on: Dependencies) -> Pod:
        meta, gated = pod.metadata, pod.is_gated_by(names.GATE)
        member = self._members.of(pod, gated, depends_on) if self._directory.manages(meta.namespace) else None
        bare, shape, blocker = self.shapes(pod, depends_on)
        if gated and (problem := gpu_fractions.problem_of(pod)):  # The webhook never refuses a Spark executor.
            blocker = Waiting(problem, Code.INVALID)
        if member and blocker and not member.hold:
            member = replace(member, hold=blocker)
        if member and member.gang and gated and shape is not bare and meta.controller.uid:
            size = sum(group.minimum for group in member.spec.groups) if member.spec else 0
            member = replace(member, coming=self._surroundings.siblings_of(pod, bare, size, depends_on))
        fact = fact_of(pod, shape, member)
        if member and (orders := self._members.orders(meta, [])) != NONE:
            if orders.priority is not None:
                fact = replace(fact, priority=orders.priority)
            self._pending.add_orders(k8s.Reference("v1", "Pod", meta.namespace, meta.name, meta.uid), orders_of(meta))
        if not member and self._directory.observes(meta.namespace):
            fact = replace(fact, observed=self._members.observed(pod, depends_on))
        if pod.spec.resource_claims or pod.status.extended_resource_claim_status:
            fact = self._with_devices(pod, fact, depends_on)
        return self._with_extended_resources(pod, fact, depends_on)

    def _with_extended_resources(self, pod: k8s.Pod, fact: Pod, depends_on: Dependencies) -> Pod:
        """Adds the devices behind extended resources, to the pod and to the members that its gang expects."""
        devices, member, shape = self._surroundings.devices, fact.member, fact.shape
        # A pod that was bound without a claim has its devices from a device plugin.
        if not (pod.spec.node_name or pod.spec.resource_claims or pod.status.extended_resource_claim_status):
            shape = devices.with_extended_resources(shape, depends_on)
        if member and member.spec and (spec := devices.for_gang(member.spec, depends_on)) is not member.spec:
            member = replace(member, spec=spec)
        if member and member.coming:
            member = replace(member, coming=tuple(devices.with_extended_resources(s, []) for s in member.coming))
        return fact if shape is fact.shape and member is fact.member else replace(fact, shape=shape, member=member)

    def read_size_alone(self, pod: k8s.Pod, blocker: Waiting) -> Pod:
        """Returns just enough of a fact to count the room of a pod that `read` has failed on."""
        meta = pod.metadata
        return Pod(
            *(meta.uid, meta.namespace, meta.name, _size_alone(pod.spec)),
            member=set_aside_member(meta, blocker) if self._directory.manages(meta.namespace) else None,
            gated=pod.is_gated_by(names.GATE),
            node=pod.spec.node_name,
            outcome=_OUTCOMES.get(pod.status.phase),
        )

    def shapes(self, pod: k8s.Pod, depends_on: Dependencies) -> tuple[Shape, Shape, Waiting | None]:
        """Returns the pod's shape without its volumes, its shape with them, and its blocker if it has one."""
        meta = pod.metadata
        try:
            shape = shape_of(as_counted(pod), meta.namespace, meta.labels)
        except ValueError as error:
            shape = _size_alone(pod.spec)
            message = str(error) if isinstance(error, TooIntricate) else f"a resource request cannot be read: {error}"
            return shape, shape, Waiting(message, Code.INVALID)
        if named := native.flavors(meta):
            shape = native.with_flavors(shape, named)
        if pod.spec.scheduler_name not in ("", "default-scheduler"):
            shape = self._surroundings.for_another_scheduler(shape, depends_on)
        found = self._surroundings.with_volumes(shape, pod.spec, meta.namespace, depends_on, meta.name)
        return (shape, shape, found) if isinstance(found, Waiting) else (shape, found, None)

    def _with_devices(self, pod: k8s.Pod, fact: Pod, depends_on: Dependencies) -> Pod:
        member = fact.member
        found = self._surroundings.devices.of_pod(pod, fact, depends_on)
        if member and fact.gated:
            spec, coming = member.spec, member.coming or ((found.own,) if found.own != found.shape else ())
            if spec and 1 < sum(group.minimum for group in spec.groups) <= found.sharers:
                spec = replace(spec, topology="kubernetes.io/hostname")  # The whole gang shares one node's devices.
            member = replace(member, hold=member.hold or found.blocker, spec=spec, coming=coming)
        return replace(
            fact, shape=found.shape, member=member, shares_devices=found.shared_with_others, devices=found.allocations
        )


def _size_alone(spec: k8s.PodSpec) -> Shape:
    try:
        return Shape(request_of(spec))
    except ValueError:  # No node would take it.
        return Shape(FrozenMap(pods=1))


def fact_of(pod: k8s.Pod, shape: Shape, member: Membership | None) -> Pod:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    gated, grace = pod.is_gated_by(names.GATE), meta.deletion_grace_period_seconds
    return Pod(
        meta.uid,
        sys.intern(meta.namespace),
        meta.name,
        shape,
        _labels.get(meta.labels, lambda: FrozenMap(meta.labels)),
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
        stops_at=notice.stops_at(meta) if member else None,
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
        with suppress(ValueError):  # The API server takes years that Python does not, such as 0000.
            return datetime.fromisoformat(scheduled.last_transition_time).timestamp()
    return None


def _pending_since(pod: k8s.Pod) -> float | None:
    """Returns since when a bound pod has run nothing. An init container counts: it may fetch data for hours."""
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
    # Kubernetes rounds these times down to whole seconds.
    return 1 + max((datetime.fromisoformat(each).timestamp() for each in times), default=pod.metadata.created)
