"""What the writer must know about gated pods in order to patch them. The pod watch keeps it up to date."""

import asyncio
import sys

from muster import names
from muster.dialects.pods import stored_message
from muster.kube import objects as k8s
from muster.kube.memo import Memo

_Rules = tuple[tuple[k8s.Toleration, ...], k8s.Affinity | None]


class GatedPods:
    def __init__(self, versions: dict[str, str]) -> None:
        self.versions = versions  # The resourceVersion of every watched pod. All three maps are by UID.
        self.messages: dict[str, str] = {}  # The reason for waiting that each pod shows now.
        self.rules: dict[str, _Rules] = {}
        self._shared_rules = Memo[_Rules]()  # Most pods have the same, so they share one copy.
        self._nominated: set[str] = set()
        self._awaited: dict[str, asyncio.Event] = {}

    def put(self, pod: k8s.Pod) -> None:
        meta, message = pod.metadata, stored_message(pod)
        rules = pod.spec.tolerations, pod.spec.affinity
        self.rules[meta.uid] = self._shared_rules.get(rules, lambda: rules)
        self.messages[meta.uid] = sys.intern(message) if names.CAUSE in meta.annotations else ""
        if pod.status.nominated_node_name:
            self._nominated.add(meta.uid)
            self._wake(meta.uid)
        else:
            self._nominated.discard(meta.uid)

    async def until_nominated(self, uid: str) -> None:
        """Returns once the watch shows the pod with a nomination, or no longer at the gate."""
        if uid in self.messages and uid not in self._nominated:
            await self._awaited.setdefault(uid, asyncio.Event()).wait()

    def _wake(self, uid: str) -> None:
        if awaited := self._awaited.pop(uid, None):
            awaited.set()

    def forget(self, uid: str) -> None:
        self._nominated.discard(uid)
        self._wake(uid)
        self.messages.pop(uid, None)
        self.rules.pop(uid, None)
