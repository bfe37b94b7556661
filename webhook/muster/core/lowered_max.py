"""Opt-in preemption for a queue that stays above its max, after `quota.preemption.delay`."""

from muster.core.accounts import Queue
from muster.core.cluster import Cluster
from muster.core.gang import Gang
from muster.core.preemption import LOOK_AGAIN_AFTER, condemn
from muster.core.queues import lineage
from muster.core.victims import Bounds, Victim, candidates


def enforce_maxima(cluster: Cluster) -> None:
    accounts = cluster.ledger.accounts
    if not accounts.tree.quota_preemption:
        cluster.over_max_since.clear()
        return
    touched = {step for path in cluster.changed_queues for step in lineage(path)}
    for path in sorted(touched | cluster.over_max_since.keys(), key=len, reverse=True):
        delay = accounts.queues[path].properties.quota_preemption_delay if path in accounts.tree.queues else 0
        if not delay or not _excess(cluster, accounts.queues[path], []):
            if cluster.over_max_since.pop(path, None) is not None:
                cluster.changed_queues.add(path)
            continue
        due = cluster.over_max_since.setdefault(path, cluster.now) + delay
        if cluster.now >= due:
            _shed(cluster, accounts.queues[path])
        cluster.wake_at(cluster.alarm, due if cluster.now < due else cluster.now + LOOK_AGAIN_AFTER)


def _excess(cluster: Cluster, queue: Queue, victims: list[Victim]) -> set[str]:
    """The resources in which the queue is still over its max once these victims, and all other leavers, are gone."""
    if all(queue.used[name] <= limit for name, limit in queue.max.items()):
        return set()
    with cluster.ledger.what_if():
        for name in [*cluster.ledger.leaving, *(name for victim in victims for name in victim.claims)]:
            cluster.ledger.put(name, None)
        return {name for name, limit in queue.max.items() if queue.used[name] > limit}


def _shed(cluster: Cluster, queue: Queue) -> None:
    ledger = cluster.ledger

    def allowed(gang: Gang, _priority: int) -> bool:
        leaf = ledger.accounts.leaf(gang.owner) if gang.owner else None
        return leaf is not None and queue in leaf.lineage() and not leaf.properties.shielded

    def floors(leaf: Queue) -> list[Queue]:
        return [each for each in leaf.lineage() if queue in each.lineage()]

    over = _excess(cluster, queue, [])
    bounds = Bounds(cluster, floors, over, over)
    chosen: list[Victim] = []
    for victim in candidates(cluster, (gang for gang in cluster.gangs.values() if gang.claims), allowed):
        if not over:
            break
        helps = any(not over.isdisjoint(ledger.claims[name].shape.request) for name in victim.claims)
        if helps and bounds.allow([victim]):
            bounds.take([victim])
            chosen.append(victim)
            over = _excess(cluster, queue, chosen)
    for victim in reversed(chosen) if not over else ():
        if not _excess(cluster, queue, others := [other for other in chosen if other is not victim]):
            chosen = others
    message = f"preempted because queue {queue.path} has stayed above its max past quota.preemption.delay"
    for victim in chosen:
        condemn(cluster, victim, message, cluster.now)
