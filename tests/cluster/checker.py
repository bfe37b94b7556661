"""Checks the promises against the API server's own history of pods. It shares no logic with muster's core."""

import json
from collections import Counter, defaultdict

from kubernetes.utils import parse_quantity

GATE = "muster.sh/admission"


def is_gated(pod):
    return any(gate.name == GATE for gate in pod.spec.scheduling_gates)


def cpu_of(pod):
    return sum(parse_quantity(each.resources.requests.get("cpu", 0)) for each in pod.spec.containers)


def gang_of(pod):
    if seat := pod.metadata.annotations.get("muster.sh/seat"):
        seat = json.loads(seat)
        return seat["namespace"], seat["gang"]
    return pod.metadata.namespace, pod.metadata.labels.get("muster.sh/gang")


def node_of(pod):
    return pod.spec.node_name or json.loads(pod.metadata.annotations.get("muster.sh/seat", "{}")).get("node")


def is_placeholder(pod):
    return pod.metadata.labels.get("muster.sh/placeholder") == "true"


def seats_of(placeholder):
    return len(json.loads(placeholder.metadata.annotations.get("muster.sh/seat", "{}")).get("sharedBy", [0]))


def declared_size(pod):
    notes = pod.metadata.annotations
    if groups := notes.get("muster.sh/task-groups"):
        return sum(group["minMember"] for group in json.loads(groups))
    return int(notes.get("muster.sh/gang-size", 0))


class Checker:
    def __init__(self):
        self.max_cpu = {}  # By queue.
        self.broken = []
        self.placeholders_made = []
        self.peak_cpu = Counter()
        self.started, self.lost_nodes = set(), set()
        self.unnominated = set()  # Pods whose nomination was refused. A hand-over goes on without it.
        self._live, self._queues, self._most_held = {}, {}, Counter()
        self._kin = defaultdict(dict)

    def __call__(self, pod, is_last):
        uid, before, gang = pod.metadata.uid, self._live.get(pod.metadata.uid), gang_of(pod)
        if before and is_gated(before) and not is_gated(pod) and not pod.has_ended:
            self._check_start(pod)
        if is_last or pod.has_ended:
            self._live.pop(uid, None)
            self._kin[gang].pop(uid, None)
            return
        self._live[uid] = self._kin[gang][uid] = pod
        if is_placeholder(pod) and not before:
            self.placeholders_made.append(pod)
        if gang[1] and gang not in self.started:
            placeholders, nominations = self._seats(gang)
            self._most_held[gang] = max(self._most_held[gang], (placeholders | nominations).total())
        if queue := pod.metadata.annotations.get("muster.sh/assigned-queue"):
            self._queues.setdefault(gang, queue)
        if self.max_cpu and not is_gated(pod) and (not before or is_gated(before)):
            self._check_quota(pod)

    def _seats(self, gang):
        kin = self._kin[gang].values()
        bound = (each.spec.node_name for each in kin if is_placeholder(each) for _ in range(seats_of(each)))
        nominated = (each.status.nominated_node_name for each in kin if is_gated(each))
        return Counter(filter(None, bound)), Counter(filter(None, nominated))

    def _check_start(self, pod):
        """P1. In a hand-over a seat shows as a placeholder, a nomination or both, so it is counted just before too."""
        gang = gang_of(pod)
        if not gang[1] or gang in self.started:
            return
        if (size := max(map(declared_size, self._kin[gang].values()), default=0)) < 2:  # One member may declare it.
            return
        self.started.add(gang)
        placeholders, nominations = self._seats(gang)
        excused = sum(each.metadata.name in self.unnominated for each in self._kin[gang].values())
        if (held := min(self._most_held[gang], (placeholders + nominations).total() + excused)) < size:
            self.broken.append(f"P1: {pod.metadata.name} started with {held} of {size} seats held")

    def _check_quota(self, cause):
        """P3. Only the queues of the pod that was just admitted are looked at."""
        leaf = self._queue_of(cause)
        for queue, most in self.max_cpu.items():
            if f"{leaf}.".startswith(f"{queue}."):
                admitted = (
                    each for each in self._live.values() if not is_gated(each) and node_of(each) not in self.lost_nodes
                )
                used = sum(cpu_of(each) for each in admitted if f"{self._queue_of(each)}.".startswith(f"{queue}."))
                self.peak_cpu[queue] = max(self.peak_cpu[queue], used)
                if used > most:
                    self.broken.append(f"P3: {cause.metadata.name} took {queue} to {used} CPUs, past {most}")

    def _queue_of(self, pod):
        own = pod.metadata.annotations.get("muster.sh/assigned-queue", "")
        return self._queues.get(gang_of(pod), "") if is_placeholder(pod) else own
