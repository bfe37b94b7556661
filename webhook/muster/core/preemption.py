"""Who may preempt whom, and carrying out a plan. Nothing is evicted until the whole ask is known to fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, takewhile

from muster.core.accounts import Queue
from muster.core.actions import Announce, Evict, Preempt
from muster.core.asks import take_seats
from muster.core.cluster import Cluster
from muster.core.eviction import doom, doom_whole, eviction
from muster.core.fit import Plan, plan
from muster.core.gang import MINIMUM, Gang, Promise
from muster.core.lifecycle import give_back
from muster.core.line import Ask
from muster.core.model import Phase
from muster.core.promises import EXIT_SLACK
from muster.core.reasons import NoRoom
from muster.core.report import record_of
from muster.core.resources import Amounts
from muster.core.victim_search import VictimSearch
from muster.core.victims import Bounds, Victim, candidates

# Victims come and go without freeing room, as when a budget recovers, so an entitled ask looks again by itself.
LOOK_AGAIN_AFTER = 3.0
EVICTION_PATIENCE = 30.0
_REST_PER_THOUSAND_PODS = 0.4  # A search that fails has looked at every pod, so it is not repeated at each event.
_AFTER_THE_RECORD = float("inf")
_NOT_OWED = "it would take its queue past its guarantee, or asks for nothing that is guaranteed"


class _Rights:
    """The three laws, for one ask."""

    def __init__(self, cluster: Cluster, ask: Ask) -> None:
        self._accounts, self._ask = cluster.ledger.accounts, ask
        self.leaf = self._accounts.leaf(ask.owner)
        self._lineage = list(self.leaf.lineage())
        self.fence = next((q for q in self._lineage if q.properties.preemption_fence), self._lineage[-1])
        with without_leavers(cluster):
            self.owed = _owed(self._lineage, ask.request)

    def floors(self, leaf: Queue) -> list[Queue]:
        """The queues that lose the room. Above them it only changes hands."""
        return list(takewhile(lambda queue: queue not in self._lineage, leaf.lineage()))

    def allow(self, gang: Gang, priority: int) -> bool:
        assert gang.owner
        leaf = self._accounts.leaf(gang.owner)
        if leaf.properties.shielded or gang is self._ask.gang:
            return False
        if leaf is self.leaf:
            return leaf.properties.preempt_within and priority < self._ask.priority and gang.app != self._ask.gang.app
        theirs = self.floors(leaf)
        if not theirs or self.fence not in leaf.lineage():
            return False
        ours = list(takewhile(lambda queue: queue is not theirs[-1].parent, self._lineage))
        return self.owed in ours and _rank(theirs, priority) <= _rank(ours, self._ask.priority)

    def rule(self, victim: Gang) -> str:
        if (victim.owner and self._accounts.leaf(victim.owner) is self.leaf) or not self.owed:
            return f"it has a higher priority, and queue {self.leaf.path} sets preemption.within-queue"
        return f"queue {self.owed.path} is below its guarantee"


def _owed(lineage: list[Queue], request: Amounts) -> Queue | None:
    """The queue that the ask brings towards its guarantee. A leaf takes the guarantees it lacks from its ancestors."""
    guarantors = {name: queue for queue in reversed(lineage) for name in queue.guaranteed if name in request}
    if any(queue.used[name] + request[name] > queue.guaranteed[name] for name, queue in guarantors.items()):
        return None
    return next((queue for queue in lineage if queue in guarantors.values()), None)


def _rank(queues: list[Queue], priority: int) -> int:
    for queue in queues:
        priority = queue.properties.seen_from_parent(priority)
    return priority


@contextmanager
def without_leavers(cluster: Cluster) -> Iterator[None]:
    """As the cluster will be once terminating pods are gone. One that is overdue is not counted on."""
    with cluster.ledger.what_if():
        for name, claim in list(cluster.ledger.leaving.items()):
            if cluster.now < (claim.leaves_by or 0) + EXIT_SLACK:
                cluster.ledger.put(name, None)
        yield


def _without_rights(cluster: Cluster, ask: Ask) -> str:
    leaf = cluster.ledger.accounts.leaf(ask.owner)
    if not cluster.ledger.accounts.tree.preemption:
        return "the queue file turns preemption off"
    if not (leaf.properties.preempt_within or any(queue.guaranteed for queue in leaf.lineage())):
        return "its queue has no guarantee, and only a guarantee gives the right to preempt"
    return "" if ask.may_preempt else "its PriorityClass says preemptionPolicy: Never"


def _due(cluster: Cluster, ask: Ask) -> float:
    return ask.created + cluster.ledger.accounts.leaf(ask.owner).properties.preemption_delay


def plan_preemption(cluster: Cluster, ask: Ask) -> tuple[_Rights, list[Victim], Plan] | str:
    """Changes nothing. Returns the victims and the nodes, or why there are none."""
    ledger = cluster.ledger
    if objection := _without_rights(cluster, ask):
        return objection
    if cluster.now < _due(cluster, ask):
        return f"not for another {_due(cluster, ask) - cluster.now:.0f}s (preemption.delay)"
    if ledger.resource_quota_blocker(ask.owner.namespace, ask.unborn):
        return "its ResourceQuota would not let it start anyway"
    rights = _Rights(cluster, ask)
    if not rights.owed and not rights.leaf.properties.preempt_within:
        return _NOT_OWED
    choices = candidates(cluster, (gang for gang in cluster.gangs.values() if gang.claims), rights.allow)
    first = list(islice(choices, 1))
    bounds = Bounds(cluster, rights.floors, ask.request, _short_of(cluster, ask))
    with without_leavers(cluster):
        found = VictimSearch(ledger, ask, chain(first, choices), bounds).cheapest()
    if found and (found[0] or rights.owed):
        return rights, *found
    if not first:
        return f"all other work is outside the fence at {rights.fence.path}, has a higher priority, or is shielded"
    return "it would not fit even after every eviction that guarantees and PodDisruptionBudgets allow"


def try_preemption(cluster: Cluster, ask: Ask) -> bool:
    if _without_rights(cluster, ask):
        return False
    if cluster.now < (due := max(_due(cluster, ask), ask.lane.searches_at)):
        cluster.wake_at(ask.lane, due)
        return False
    planned = plan_preemption(cluster, ask)
    if isinstance(planned, str):
        if planned is not _NOT_OWED:
            rest = len(cluster.ledger.claims) // 1000 * _REST_PER_THOUSAND_PODS
            ask.lane.searches_at = cluster.now + rest
            cluster.wake_at(ask.lane, cluster.now + max(rest, LOOK_AGAIN_AFTER))
        return False
    rights, victims, where = planned
    who = f"{ask.owner.namespace}/{ask.gang.pods[ask.name].name if ask.gang.lone else ask.gang.key.name}"
    evictions = [
        condemn(cluster, victim, f"preempted for {who}: {rights.rule(_gang_of(cluster, victim))}", _AFTER_THE_RECORD)
        for victim in victims
    ]
    deadline = cluster.now + EVICTION_PATIENCE
    promise(cluster, ask, where, [each for each in evictions if each.pods], deadline)
    return True


def _short_of(cluster: Cluster, ask: Ask) -> set[str]:
    short = {
        name
        for account in cluster.ledger.accounts.of(ask.owner)
        for name, limit in account.max.items()
        if account.used[name] + ask.request.get(name, 0) > limit
    }
    result = plan(cluster.ledger, ask.demand)
    return short.union(result.lacking) if isinstance(result, NoRoom) else short


def _gang_of(cluster: Cluster, victim: Victim) -> Gang:
    return cluster.gang_of[victim.pods[0].uid] if victim.pods else [*victim.whole, *dict(victim.seats)][0]


def condemn(cluster: Cluster, victim: Victim, message: str, ask_at: float) -> Evict:
    """Takes the victim's unused seats, and marks its pods so that their room is counted as leaving."""
    gang = _gang_of(cluster, victim)
    if not victim.pods and (founder := gang.founder()):
        cluster.actions.append(Announce(founder, "Preempted", f"a seat that it was not using yet was {message}"))
    for holder, seat in victim.seats:
        holder.remove_seats([seat])
    for each in victim.whole:
        if each.phase is Phase.RUNNING and each.admitted():
            doom_whole(cluster, each, message, ask_at)
        else:
            give_back(each)
    if not victim.whole:
        doom(cluster, gang, victim.pods, message, ask_at)
    for each in victim.whole or [gang]:
        cluster.dirty[each] = None
        cluster.charge(each)
    return eviction(cluster, victim.pods, message)


def promise(cluster: Cluster, ask: Ask, where: Plan, evictions: list[Evict], deadline: float) -> None:
    gang = ask.gang
    seats = take_seats(cluster, ask, where)
    for seat in seats:
        seat.promised = True
    victims = tuple(dict.fromkeys(pod.uid for each in evictions for pod in each.pods))
    whole = tuple(uid for uid in victims if cluster.gang_of[uid].evicting)
    gang.promises[ask.name] = Promise(seats, tuple(seat.node for seat in ask.seats), victims, whole, deadline)
    if ask.name == MINIMUM:
        gang.phase, gang.deadline = Phase.PREEMPTING, None
    cluster.charge(gang)
    if evictions:
        gang.saved = record_of(gang)
        cluster.actions.append(Preempt(gang.key, ask.name, gang.saved, tuple(evictions)))
