"""Everything the core knows. Facts only mark what they touch; `decide` does the work."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from muster.core.actions import Action
from muster.core.constraints import Node
from muster.core.gang import Gang, membership
from muster.core.ledger import Claim, Ledger
from muster.core.line import NODE_LIST, NODE_ROOM, Ask, Lane, Line, resource_quotas_of
from muster.core.model import DisruptionBudget, Job, Key, Namespace, Outcome, Phase, Placeholder, Pod
from muster.core.queues import QueueSpec, Tree, lineage
from muster.core.resources import Amounts
from muster.core.starvation import Collectors

T = TypeVar("T")
_LONE = "pod:"  # No label value has a colon, so no gang can take a lone pod's name.


class Alarm:
    """A timer that only brings `decide` back."""

    wake_at = float("inf")


class Cluster:
    def __init__(self, *, autoscaling: bool = False) -> None:
        self.autoscaling = autoscaling
        self.now = 0.0
        self.ledger = Ledger()
        self.line = Line()
        self.collectors = Collectors(self.ledger)
        self.gangs: dict[Key, Gang] = {}
        self.gang_of: dict[str, Gang] = {}  # By the UID of a pod or Job.
        self.jobs: dict[str, Job] = {}
        self.held_jobs: dict[str, Job] = {}  # Suspended as victims, and to be resumed once their pods are gone.
        self.pods_of: dict[str, dict[str, Gang]] = {}  # By controller.
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}  # By namespace and name.
        self.nodes_version = 0
        self.seats_lost = 0  # Since whoever counts them last looked.

        self.actions: list[Action] = []
        self.dirty: dict[Gang, None] = {}
        self.untold: dict[Gang, None] = {}
        self.ready: dict[Gang, None] = {}  # With seats to hand over.
        self.wants_room: dict[Gang, None] = {}  # Ahead of the line: under repair, or promised.
        self.incomplete: dict[str, dict[Gang, None]] = defaultdict(dict)  # Short of members, by namespace.
        self.ended: dict[Gang, None] = {}  # With only finished pods, oldest first.
        self.scaling: dict[Gang, None] = {}  # Holding a part, and waiting for new nodes.
        self.binding: dict[str, dict[str, float]] = {}  # The batch in hand-over on each node, and how long to wait.
        self.unevictable: dict[str, float] = {}  # Pods whose eviction was refused, and until when to believe it.
        self.over_max_since: dict[str, float] = {}
        self.changed_queues: set[str] = set()
        self.alarm = Alarm()
        self._timers: list[tuple[float, int, Gang | Lane | Alarm]] = []
        self._sequence = itertools.count()

    # Facts

    def set_tree(self, tree: Tree, draining: Iterable[QueueSpec] = ()) -> None:
        """A configured queue that the new tree lacks keeps its limits for as long as it has work."""
        old = self.ledger.accounts
        removed = {
            path: spec
            for path, spec in {**old.draining, **old.tree.queues}.items()
            if path in old.queues and (old.queues[path].applications or self.line.waiting[path])
        }
        removed.update((spec.path, spec) for spec in draining)
        for lane in list(self.line.lanes.values()):
            for ask in list(lane.asks):
                self.withdraw(ask)
                self.dirty[ask.gang] = None
        self.ledger.configure(tree, {path: spec for path, spec in removed.items() if path not in tree.queues})
        self.dirty.update(self.wants_room)
        self.changed_queues.update(old.queues, self.ledger.accounts.queues)

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        before = self.ledger.namespaces.pop(name, Namespace())
        if namespace:
            self.ledger.namespaces[name] = namespace
        if namespace and namespace.quota != before.quota:
            self.set_tree(self.ledger.accounts.tree)

    def set_node(self, name: str, node: Node | None) -> None:
        if self.ledger.node(name) == node:
            return
        if room := self.ledger.rooms.get(name):
            self._mark_claimants(claim for claim in room.claims.values() if claim.planned or node is None)
        self.ledger.set_node(name, node)
        self.nodes_version += 1
        self.line.wake_on(NODE_LIST)
        self._room_freed()

    def set_resource_quota(self, namespace: str, name: str, left: Amounts | None) -> None:
        _set_nested(self.ledger.resource_quotas, namespace, name, left)
        self.line.wake_on(resource_quotas_of(namespace))
        self.dirty.update(self.incomplete.get(namespace, {}))

    def set_budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        _set_nested(self.budgets, namespace, name, budget)

    def set_job(self, uid: str, job: Job | None) -> None:
        self.jobs.pop(uid, None)
        self.held_jobs.pop(uid, None)
        if gang := self.gang_of.pop(uid, None):
            gang.job = None
            self.dirty[gang] = None
        if job:
            self.jobs[uid] = job
            if job.member:
                self.gang_of[uid] = gang = self.gang(Key(job.namespace, job.member.gang))
                gang.job = job
            elif job.held:
                self.held_jobs[uid] = job

    def put_placeholder(self, placeholder: Placeholder) -> None:
        self.gang(placeholder.gang).holders[placeholder.name] = placeholder

    def remove_placeholder(self, placeholder: Placeholder) -> None:
        gang = self.gang(placeholder.gang)
        gang.holders.pop(placeholder.name, None)
        gang.dropping.pop(placeholder.name, None)
        for seat in gang.seats:
            if seat.holder == placeholder.name:
                seat.seen = True

    def put_pod(self, pod: Pod) -> None:
        if pod.node or pod.unschedulable:
            self.stop_waiting_for(pod.uid)
        gang = self.gang_of.get(pod.uid)
        before = gang.pods.get(pod.uid) if gang else None
        if gang and before and pod.member and (gang.is_admitted(before) or membership(before).orphan):
            pod = replace(pod, member=before.member) if pod.member != before.member else pod
        elif gang and (not pod.member or (before and self._key(pod) != gang.key)):
            self.forget_pod(pod.uid)
        if pod.member is None:
            node = "" if pod.outcome else pod.node or pod.nominated
            claim = Claim(pod.shape, pod.namespace, node, pod.labels, leaves_by=pod.gone_by, daemon=pod.daemon)
            self._put_unmanaged(pod.uid, claim if node else None)
            return
        if pod.uid not in self.gang_of:
            self._put_unmanaged(pod.uid, None)
            if pod.outcome and not pod.member.gang:
                return
            self.gang_of[pod.uid] = self.gang(self._key(pod))
        gang = self.gang_of[pod.uid]
        self.dirty[gang] = None
        if pod.outcome is None:
            gang.pods[pod.uid] = pod
            if pod.controller:
                self.pods_of.setdefault(pod.controller, {})[pod.uid] = gang
            return
        self._depart(gang, pod)
        if gang.lone:
            del self.gang_of[pod.uid]
        else:
            gang.finished[pod.uid] = pod

    def remove_pod(self, pod: Pod) -> None:
        """Takes the pod's last state, which tells an eviction from a plain deletion."""
        if gang := self.gang_of.get(pod.uid):
            self._depart(gang, pod)
        self.forget_pod(pod.uid)

    def forget_pod(self, uid: str) -> None:
        if gang := self.gang_of.pop(uid, None):
            if pod := gang.pods.get(uid):
                self._depart(gang, pod)
            gang.finished.pop(uid, None)
            if gang.claims.pop(uid, None):
                self._apply({uid: None})
            self.dirty[gang] = None
        else:
            self._put_unmanaged(uid, None)

    # For the rest of the core

    def gang(self, key: Key) -> Gang:
        gang = self.gangs.get(key)
        if gang is None:
            gang = self.gangs[key] = Gang(key, lone=key.name.startswith(_LONE))
        self.dirty[gang] = None
        return gang

    def pod(self, uid: str) -> Pod | None:
        gang = self.gang_of.get(uid)
        return gang.pods.get(uid) if gang else None

    def withdraw(self, ask: Ask) -> None:
        del ask.gang.asks[ask.name]
        self.line.remove(ask)
        self.changed_queues.add(ask.owner.queue)
        if self.collectors.stop(ask):
            self.line.wake_all()

    def charge(self, gang: Gang) -> None:
        """Brings the ledger in step with the gang, and wakes whatever waits for the room that this frees."""
        before, gang.claims = gang.claims, dict(gang.wanted_claims())
        changes: dict[str, Claim | None] = dict.fromkeys(before.keys() - gang.claims.keys())
        changes.update((name, claim) for name, claim in gang.claims.items() if before.get(name) != claim)
        self._apply(changes)

    def charge_one(self, gang: Gang, name: str, claim: Claim) -> None:
        gang.claims[name] = claim
        self._apply({name: claim})

    def wake_at(self, sleeper: Gang | Lane | Alarm, when: float | None) -> None:
        if when is not None and self.now < when < sleeper.wake_at:
            sleeper.wake_at = when
            heapq.heappush(self._timers, (when, next(self._sequence), sleeper))

    def next_timer(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def advance(self, now: float) -> None:
        self.now = now
        while self._timers and self._timers[0][0] <= now:
            when, _, sleeper = heapq.heappop(self._timers)
            if sleeper.wake_at == when:
                sleeper.wake_at = float("inf")
                if isinstance(sleeper, Lane):
                    self.line.wake(sleeper)
                elif isinstance(sleeper, Gang) and self.gangs.get(sleeper.key) is sleeper:
                    self.dirty[sleeper] = None

    def _key(self, pod: Pod) -> Key:
        member = membership(pod)
        key = Key(pod.namespace, member.gang)
        gang = self.gangs.get(key)
        joins = gang is not None and not self._is_lone(pod.uid) and bool(gang.pods or gang.job)
        return key if member.gang and (joins or not member.optional) else Key(pod.namespace, _LONE + pod.uid)

    def _is_lone(self, uid: str) -> bool:
        return uid in self.gang_of and self.gang_of[uid].lone

    def _depart(self, gang: Gang, last: Pod) -> None:
        pod = gang.pods.pop(last.uid, None)
        if pod is None:
            return
        failed = last.disrupted or (last.outcome is Outcome.FAILED and last.gone_by is None)
        if failed and gang.is_admitted(pod) and pod.uid not in gang.doomed and pod.uid not in gang.stranded:
            gang.lost.append(pod)
        self.stop_waiting_for(pod.uid)
        if release := gang.released.pop(pod.uid, None):
            gang.charge_until_gone(release.holder, pod.shape, release.node)
        gang.doomed.pop(pod.uid, None)
        self.unevictable.pop(pod.uid, None)
        _set_nested(self.pods_of, pod.controller, pod.uid, None)
        if membership(pod).leader and not gang.lone:
            self._orphan_members(gang)

    def _orphan_members(self, gang: Gang) -> None:
        """The gang ends with its leader. Members that run stay charged, each on its own."""
        for pod in list(gang.pods.values()):
            if not membership(pod).leader:
                release, doomed = gang.released.get(pod.uid), pod.uid in gang.doomed
                member = replace(membership(pod), owner=gang.owner or membership(pod).owner, gang="", spec=None)
                self.forget_pod(pod.uid)
                self.put_pod(replace(pod, member=replace(member, orphan=True, slipped=False)))
                alone = self.gang_of[pod.uid]
                if release:
                    alone.released[pod.uid] = release
                if doomed:
                    alone.doomed[pod.uid], alone.doom = self.now, gang.doom
        if gang.phase is not Phase.RUNNING:
            gang.phase = Phase.FINISHED

    def stop_waiting_for(self, uid: str) -> None:
        gang = self.gang_of.get(uid)
        if release := gang and gang.released.get(uid):
            _set_nested(self.binding, release.node, uid, None)

    def _put_unmanaged(self, uid: str, claim: Claim | None) -> None:
        if self.ledger.claims.get(uid) != claim:
            self._apply({uid: claim})

    def _apply(self, changes: Mapping[str, Claim | None]) -> None:
        if not changes:
            return
        old = [self.ledger.claims[name] for name in changes if name in self.ledger.claims]
        new = [claim for claim in changes.values() if claim]
        for name, claim in changes.items():
            self.ledger.put(name, claim)
        # A seat that turns into its pod frees nothing, and so wakes nobody.
        if old and _on_nodes(old) - _on_nodes(new):
            self._room_freed()
        for owner in {owner for owner, _ in _in_quota(old) - _in_quota(new)} if old else ():
            self.dirty.update(self.wants_room)
            for path in lineage(owner):
                self.line.wake_on(path)
        if any(claim.promised for claim in old):
            self.dirty.update(self.wants_room)
        for namespace in {claim.namespace for claim in old if claim.unborn}:
            self.line.wake_on(resource_quotas_of(namespace))
        charged = {claim.owner.queue for claim in old + new if claim.owner}
        self.changed_queues |= charged
        self.line.moved |= charged
        for node in {claim.node for claim in new if claim.node and not claim.planned}:
            room = self.ledger.rooms[node]
            if min(room.free.values(), default=0) < 0:
                self._mark_claimants(claim for claim in room.claims.values() if claim.planned)
        if any(claim.node for claim in new):
            self.line.wake_attracted()

    def _room_freed(self) -> None:
        self.line.wake_on(NODE_ROOM)
        self.dirty.update(self.wants_room)

    def _mark_claimants(self, claims: Iterable[Claim]) -> None:
        self.dirty.update((self.gangs[claim.gang], None) for claim in claims if claim.gang)


def _on_nodes(claims: list[Claim]) -> Counter[tuple[str, Amounts]]:
    return Counter((claim.node, claim.shape.request) for claim in claims if claim.node)


def _in_quota(claims: list[Claim]) -> Counter[tuple[str, Amounts]]:
    return Counter((claim.owner.queue, claim.shape.request) for claim in claims if claim.owner)


def _set_nested(outer: dict[str, dict[str, T]], first: str, second: str, value: T | None) -> None:
    if value is not None:
        outer.setdefault(first, {})[second] = value
    elif first in outer:
        outer[first].pop(second, None)
        if not outer[first]:
            del outer[first]
