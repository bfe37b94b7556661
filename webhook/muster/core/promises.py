"""Room that is promised to a preemptor while its victims leave."""

from dataclasses import replace

from muster.core.actions import Announce
from muster.core.asks import hold
from muster.core.cluster import Cluster
from muster.core.gang import MINIMUM, Gang, Promise
from muster.core.model import Phase
from muster.core.resources import total

# A pod is still there for a moment after its grace period.
EXIT_SLACK = 5.0


def follow(cluster: Cluster, gang: Gang) -> None:
    for name, promise in list(gang.promises.items()):
        waiting = {pod.uid for pod in gang.waiting()}
        if any(seat.pod and seat.pod not in waiting for seat in promise.seats):
            cancel(cluster, gang, name)
            continue
        victims = [pod for uid in promise.victims if (pod := cluster.pod(uid))]
        due = {pod.uid: promise.deadline if pod.gone_by is None else pod.gone_by + EXIT_SLACK for pod in victims}
        if not victims and _room_is_free(cluster, gang, promise):
            del gang.promises[name]
            for seat in promise.seats:
                seat.promised = False
            hold(cluster, gang, promise.seats)
        elif any(cluster.now >= when for when in due.values()):
            cancel(cluster, gang, name, "a preempted pod has not left in time")
        elif victims:
            cluster.wake_at(gang, min(due.values()))
        elif others := [when for when in _others_leave_by(cluster, promise) if when > cluster.now]:
            cluster.wake_at(gang, min(others))
        else:
            cancel(cluster, gang, name, "the room that was freed for it is no longer there")


def cancel(cluster: Cluster, gang: Gang, name: str, why: str = "") -> None:
    promise = gang.promises.pop(name)
    gang.remove_seats(promise.seats)
    if name == MINIMUM:
        gang.phase = Phase.QUEUED
    if why and (asker := gang.pods.get(name) or gang.founder()):
        cluster.actions.append(Announce(asker, "PreemptionReplanned", f"{why}; planning again"))
    cluster.dirty[gang] = None


def _others_leave_by(cluster: Cluster, promise: Promise) -> list[float]:
    """The plan counted on everything that was leaving already, such as another preemptor's victims."""
    ends = (claim.leaves_by or 0 for claim in cluster.ledger.leaving.values())
    return [promise.deadline if end == float("inf") else end + EXIT_SLACK for end in ends]


def _room_is_free(cluster: Cluster, gang: Gang, promise: Promise) -> bool:
    assert gang.owner
    ledger = cluster.ledger
    with ledger.what_if():
        for name in list(ledger.promised):
            ledger.put(name, None)
        if ledger.blocker(gang.owner, gang.app, total(seat.shape.request for seat in promise.seats)):
            return False
        for seat in promise.seats:
            ledger.put(seat.id, replace(gang.seat_claim(seat), promised=False))
        return all(ledger.can_keep(seat.node, seat.shape) for seat in promise.seats)
