"""Remembers the pods that ended before this reconciler led, so that it can count usage that no leader has counted."""

from datetime import datetime

from muster.core.values.actions import Charge
from muster.core.values.model import Pod
from muster.core.values.resources import on_flavor
from muster.kube import objects as k8s


class EndedPods:
    def __init__(self) -> None:
        self._pods: dict[str, tuple[Charge, float]] = {}  # By UID, with the time of the end.
        self._is_taken = False

    def note_finished(self, pod: k8s.Pod, fact: Pod) -> None:
        if fact.outcome and not self._is_taken and (end := _finished_at(pod)):
            self.note(fact, end)

    def note(self, fact: Pod, end: float) -> None:
        """Records a pod that ran until it finished, or until this standby saw it deleted."""
        if fact.member and fact.node and not self._is_taken:
            charge = Charge(fact.member.owner, on_flavor(fact.shape.plain_charge, fact.flavor), fact.counted_since)
            self._pods[fact.uid] = charge, end

    def forget_before(self, moment: float) -> None:
        self._pods = {uid: (charge, end) for uid, (charge, end) in self._pods.items() if end >= moment}

    def take(self) -> list[tuple[Charge, float]]:
        """Returns each pod with its end. From then on this reconciler leads, and its core counts the pods that end."""
        pods, self._pods, self._is_taken = self._pods, {}, True
        return list(pods.values())


def _finished_at(pod: k8s.Pod) -> float | None:
    """Returns when its last container ended. A pod that failed with its node shows that only in a condition."""
    status = pod.status
    states = [each.state for each in (*status.container_statuses, *status.init_container_statuses)]
    times = [state.terminated.finished_at for state in states if state.terminated]
    if not any(times) or any(state.running for state in states):
        times += [each.last_transition_time for each in status.conditions]
    last = max(filter(None, times), default="")
    return datetime.fromisoformat(last).timestamp() + 0.5 if last else None  # Kubernetes rounds down to seconds.
