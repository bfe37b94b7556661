"""Keeps muster out of the room that kube-scheduler has freed for a PodGroup of a namespace that has not opted in.

A pod that preempts is nominated to its node, which keeps the room. Kubernetes 1.36 nominates nobody when a whole
group preempts. Work that muster started in that room would be preempted in its turn.
"""

import asyncio
import time
from collections.abc import Callable

from muster.core.door import Core
from muster.core.values.constraints import Shape
from muster.core.values.facts import PodGone
from muster.core.values.model import Pod
from muster.kube import objects as k8s
from muster.kube.shapes import request_of

_KEPT_FOR = 15.0  # kube-scheduler tries the group again within its longest back-off, which is 10 s by default.


class GroupPreemption:
    def __init__(self, core: Core, changed: Callable[[], None]) -> None:
        self._core, self._changed = core, changed
        self._waiting: set[str] = set()  # The pods of such groups that have neither a node nor a nomination.
        self._kept: dict[str, asyncio.TimerHandle] = {}  # By the UID of a pod fact that stands in for a victim.

    def put(self, pod: k8s.Pod) -> None:
        spec = pod.spec
        if pod.has_ended:
            self.remove(pod.metadata.uid, pod)
        elif spec.scheduling_group and not (spec.node_name or pod.status.nominated_node_name or spec.scheduling_gates):
            self._waiting.add(pod.metadata.uid)
        else:
            self._forget(pod.metadata.uid)

    def remove(self, uid: str, last: k8s.Pod | None) -> None:
        """Notes that a pod has ended or is gone. If a group has preempted it, its room stays taken for a while."""
        self._forget(uid)
        if last and self._waiting:
            self._keep_room_of(last)

    def _keep_room_of(self, pod: k8s.Pod) -> None:
        disruption, uid = pod.status.condition("DisruptionTarget"), f"after-{pod.metadata.uid}"
        is_victim = disruption.reason == "PreemptionByScheduler" and disruption.message.endswith("podgroup")
        if is_victim and uid not in self._kept:
            meta, shape = pod.metadata, Shape(request_of(pod.spec))
            until = time.time() + _KEPT_FOR
            self._core.observe(Pod(uid, meta.namespace, meta.name, shape, node=pod.spec.node_name, gone_by=until))
            self._kept[uid] = asyncio.get_running_loop().call_later(_KEPT_FOR, self._give_up, uid)

    def _forget(self, uid: str) -> None:
        self._waiting.discard(uid)
        if not self._waiting:
            for kept in list(self._kept):
                self._give_up(kept)

    def _give_up(self, uid: str) -> None:
        self._kept.pop(uid).cancel()
        self._core.observe(PodGone(uid))
        self._changed()
