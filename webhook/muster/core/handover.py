"""Releases members onto their seats, and follows them until they are bound."""

from collections import defaultdict

from muster.core.actions import HandOver, Nominate, Resume
from muster.core.asks import demand_for
from muster.core.cluster import Cluster
from muster.core.fit import plan
from muster.core.gang import Gang, Release, Seat, membership, seat_for
from muster.core.model import Phase, Pod
from muster.core.reasons import NoRoom

BIND_PATIENCE = 5.0
STALL_PATIENCE = 10.0


def is_whole(gang: Gang) -> bool:
    return all(gang.holds(seat) for seat in gang.open_seats())


def ready_seats(gang: Gang) -> list[Seat]:
    if gang.phase not in (Phase.RESERVING, Phase.RUNNING) or gang.evicting:
        return []
    if not is_whole(gang) and not (gang.spec.elastic and gang.phase is Phase.RUNNING):
        return [seat for seat in gang.seats if seat.extra and gang.holds(seat)]
    return [seat for seat in gang.seats if seat.pod and gang.holds(seat)]


def start_job(cluster: Cluster, gang: Gang) -> None:
    """A Job has no pods to release. It starts by being resumed."""
    if gang.job and gang.phase is Phase.RESERVING and is_whole(gang):
        _start(gang)
    if gang.job and gang.job.held and gang.phase is Phase.RUNNING and gang.resumed is not gang.job:
        gang.resumed = gang.job
        cluster.actions.append(Resume(gang.job))


def hand_over(cluster: Cluster) -> None:
    """One batch per node at a time: a nominated pod and its placeholder count twice, which unseats a neighbour."""
    batches: dict[str, list[tuple[Gang, Seat]]] = defaultdict(list)
    for gang in cluster.ready:
        seats = ready_seats(gang)
        if any(gang.want(seat).shape.order_matters for seat in seats):
            unbound = any(uid in cluster.binding.get(release.node, ()) for uid, release in gang.released.items())
            seats = [] if unbound else seats[:1]
        for seat in seats:
            if not _is_busy(cluster, gang, seat.node):
                batches[seat.node].append((gang, seat))
    handed: dict[Gang, set[Seat]] = defaultdict(set)
    for node, batch in batches.items():
        holders = tuple(name for _, seat in batch for name in (seat.holder, *seat.replaces) if name)
        owners = tuple(dict.fromkeys(gang.key for gang, _ in batch))
        cluster.actions.append(HandOver(node, tuple(gang.pods[seat.pod] for gang, seat in batch), holders, owners))
        cluster.binding[node] = {seat.pod: float("inf") for _, seat in batch}
        for gang, seat in batch:
            gang.released[seat.pod] = Release(node, cluster.now, seat.holder)
            if seat.holder:
                gang.dropping[seat.holder] = None
            handed[gang].add(seat)
    for gang, done in handed.items():
        gang.seats = [seat for seat in gang.seats if seat not in done]
        _start(gang)
        cluster.charge(gang)
        cluster.dirty[gang] = None


def _start(gang: Gang) -> None:
    gang.phase = Phase.RUNNING
    gang.failures, gang.reason, gang.avoid = 0, None, frozenset()


def _is_busy(cluster: Cluster, gang: Gang, node: str) -> bool:
    until = max(cluster.binding.get(node, {}).values(), default=0)
    cluster.wake_at(gang, until)
    return until > cluster.now


def follow_released(cluster: Cluster, gang: Gang) -> None:
    """A gate cannot be put back, so a member that loses its seat after release is nominated to another."""
    for pod in gang.admitted():
        if pod.node:
            gang.released.pop(pod.uid, None)
        elif not pod.gated and pod.gone_by is None and not membership(pod).adopted:
            _follow(cluster, gang, pod, gang.released.setdefault(pod.uid, Release(pod.nominated, cluster.now)))


def _follow(cluster: Cluster, gang: Gang, pod: Pod, release: Release) -> None:
    batch = cluster.binding.get(release.node, {})
    cluster.wake_at(gang, batch.get(pod.uid))
    if batch.get(pod.uid, float("inf")) <= cluster.now:
        cluster.stop_waiting_for(pod.uid)
    if release.stalled or (release.node and not pod.unschedulable):
        return
    if not release.node or not cluster.ledger.can_keep(release.node, pod.shape):
        _renominate(cluster, gang, pod, release)
    elif cluster.now >= release.since + STALL_PATIENCE:
        # The plan sees room and kube-scheduler does not. A pod that is on its own stops holding the node.
        release.stalled = True
        if not any(gang.minimum.values()):
            release.node = ""
            cluster.actions.append(Nominate(pod, ""))
    else:
        cluster.wake_at(gang, release.since + STALL_PATIENCE)
        wanted = "" if pod.shape.order_matters else release.node
        if pod.nominated != wanted and not release.corrected:
            release.corrected = True
            cluster.actions.append(Nominate(pod, wanted))


def _renominate(cluster: Cluster, gang: Gang, pod: Pod, release: Release) -> None:
    cluster.stop_waiting_for(pod.uid)
    release.node = ""
    cluster.charge_one(gang, pod.uid, gang.pod_claim(pod))
    result = plan(cluster.ledger, demand_for(cluster, gang, [seat_for(pod)]))
    if not isinstance(result, NoRoom):
        release.node, release.since, release.corrected = result[0], cluster.now, True
        cluster.charge_one(gang, pod.uid, gang.pod_claim(pod))
        cluster.actions.append(Nominate(pod, release.node))
        cluster.wake_at(gang, release.since + STALL_PATIENCE)
