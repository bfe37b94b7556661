"""What the writer must know about gated pods in order to patch them. The pod watch keeps it up to date."""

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

    def put(self, pod: k8s.Pod) -> None:
        meta, message = pod.metadata, stored_message(pod)
        rules = pod.spec.tolerations, pod.spec.affinity
        self.rules[meta.uid] = self._shared_rules.get(rules, lambda: rules)
        self.messages[meta.uid] = sys.intern(message) if names.CAUSE in meta.annotations else ""

    def forget(self, uid: str) -> None:
        self.messages.pop(uid, None)
        self.rules.pop(uid, None)
