"""The one entry point to the core's decisions."""

from muster.core.actions import Action, Resume
from muster.core.admission import try_lane
from muster.core.cluster import Cluster
from muster.core.fairness import FairOrder
from muster.core.handover import hand_over
from muster.core.lifecycle import step
from muster.core.lowered_max import enforce_maxima
from muster.core.report import tell
from muster.core.retention import retire


def decide(cluster: Cluster, now: float) -> list[Action]:
    """Works through what has changed since the last call. Call it again by `cluster.next_timer()`."""
    cluster.advance(now)
    _settle(cluster)
    retire(cluster)
    enforce_maxima(cluster)
    order = FairOrder(cluster.ledger, cluster.line)
    while True:
        # Gangs that hold room come first, so that repairs and promises are served ahead of the line.
        _settle(cluster)
        if lane := order.next_lane():
            try_lane(cluster, order, lane)
            continue
        hand_over(cluster)
        if not cluster.dirty and not cluster.line.awake:
            break
    for uid in [uid for uid in cluster.held_jobs if uid not in cluster.pods_of]:
        cluster.actions.append(Resume(cluster.held_jobs.pop(uid)))
    for gang in cluster.untold:
        tell(cluster, gang)
    cluster.untold.clear()
    actions, cluster.actions = cluster.actions, []
    return actions


def _settle(cluster: Cluster) -> None:
    while cluster.dirty:
        gangs, cluster.dirty = cluster.dirty, {}
        for gang in gangs:
            step(cluster, gang)
