"""What came of an action, where a watch would not tell."""

from collections.abc import Iterable, Mapping

from muster.core import promises
from muster.core.actions import HandOver, Preempt, Reserve
from muster.core.cluster import Cluster
from muster.core.eviction import RETRY_AFTER
from muster.core.gang import Gang
from muster.core.handover import BIND_PATIENCE
from muster.core.reasons import Refused

REFUSAL_MEMORY = 30.0


def reserved(cluster: Cluster, action: Reserve, now: float, refusal: str = "") -> None:
    """With a refusal, none of the placeholders to create is counted on."""
    gang = cluster.gang(action.gang)
    _dropped(gang, action.drop)
    refused = {new.name for new in action.create if refusal}
    if seats := [seat for seat in gang.seats if seat.holder in refused]:
        for seat in seats:
            gang.let_go(seat, keep_claim=False)
        gang.back_off(Refused(refusal), now)


def handed_over(cluster: Cluster, action: HandOver, now: float, refusals: Mapping[str, str]) -> None:
    """`refusals` has the pods whose gate could not be lifted."""
    for key in action.gangs:
        _dropped(cluster.gang(key), action.placeholders)
    for pod in action.pods:
        if pod.uid in cluster.binding.get(action.node, ()):
            cluster.binding[action.node][pod.uid] = now + BIND_PATIENCE
        if pod.other_gates or pod.uid in refusals:
            cluster.stop_waiting_for(pod.uid)
        gang = cluster.gang_of.get(pod.uid)
        if gang and pod.uid in refusals and gang.released.pop(pod.uid, None):
            gang.lost.append(pod)
            gang.back_off(Refused(refusals[pod.uid]), now)
    cluster.dirty.update(cluster.ready)


def preempted(
    cluster: Cluster, action: Preempt, now: float, evicted: Iterable[str], refused: Mapping[str, str]
) -> None:
    """After a refusal the remaining victims are spared, except in a gang that has lost members already."""
    gone = set(evicted)
    pods = [pod for each in action.evictions for pod in each.pods if pod.uid in cluster.gang_of]
    broken = {cluster.gang_of[pod.uid] for pod in pods if pod.uid in gone}
    for each in action.evictions:
        if not gone.isdisjoint(pod.uid for pod in each.pods):
            broken.update(cluster.gang_of[pod.uid] for pod in each.pods if pod.uid in cluster.gang_of)
    for pod in pods:
        gang = cluster.gang_of[pod.uid]
        cluster.dirty[gang] = None
        if pod.uid in gone or (gang.evicting and gang in broken):
            if pod.uid in gang.doomed:
                gang.doomed[pod.uid] = now + RETRY_AFTER
        else:
            gang.doomed.pop(pod.uid, None)
            gang.evicting = False
    cluster.unevictable.update((uid, now + REFUSAL_MEMORY) for uid in refused if cluster.pod(uid))
    asker = cluster.gangs.get(action.gang)
    if refused and asker and action.promise in asker.promises:
        promises.cancel(cluster, asker, action.promise, f"an eviction was refused: {next(iter(refused.values()))}")


def _dropped(gang: Gang, names: Iterable[str]) -> None:
    for name in gang.dropping.keys() & names:
        if name in gang.holders:  # Remembered until the watch agrees, or it would look like a stray.
            gang.dropping[name] = None
        else:
            del gang.dropping[name]
