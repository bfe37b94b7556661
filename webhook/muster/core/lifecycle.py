"""One step in a gang's life: Queued, perhaps Preempting, Reserving, Running, Finished.

A step looks at the gang as it is and not at what just happened, so it does the same after a restart.
"""

from collections import Counter
from dataclasses import replace

from muster.core import handover, promises, seats
from muster.core.actions import Announce, Fail, Reserve
from muster.core.asks import declared_minimum, minimum_seats, set_asks
from muster.core.cluster import Cluster
from muster.core.eviction import doom, doom_whole, evict_doomed
from muster.core.gang import MINIMUM, Gang, Seat, membership, seat_for
from muster.core.line import NODE_ROOM
from muster.core.model import OnTimeout, Outcome, Phase
from muster.core.reasons import TIMED_OUT, UNDECLARED, MissingMembers, Reason, Refused, is_hopeless
from muster.core.retention import note_ended

Asks = dict[str, list[Seat]]


def step(cluster: Cluster, gang: Gang) -> None:
    cluster.incomplete[gang.key.namespace].pop(gang, None)
    _note_stranded(cluster, gang)
    if _has_ended(gang) or gang.phase is Phase.FINISHED:
        _end_run(gang)
    if gang.lone and gang.pods:
        _stand_alone(cluster, gang)
    promises.follow(cluster, gang)
    if gang.phase is Phase.RESERVING:
        _reserve(cluster, gang)
    asks = _queue(cluster, gang) if gang.phase is Phase.QUEUED else {}
    if not gang.evicting:
        handover.start_job(cluster, gang)
    if gang.phase is Phase.RUNNING and not gang.evicting:
        asks = _run(cluster, gang)
    cluster.seats_lost += 0 if gang.lone else len(gang.lost)
    gang.lost.clear()
    evict_doomed(cluster, gang)
    seats.drop_strays(gang)
    seats.clear_stale_nominations(cluster, gang)
    cluster.charge(gang)
    set_asks(cluster, gang, asks)
    _file(cluster, gang)


def give_back(gang: Gang) -> None:
    gang.promises.clear()
    gang.remove_seats(gang.seats)
    gang.phase = Phase.QUEUED


def _note_stranded(cluster: Cluster, gang: Gang) -> None:
    if gang.spec.groups:
        stranded = [pod for pod in gang.pods.values() if pod.node and not cluster.ledger.node(pod.node)]
        gang.lost += [pod for pod in stranded if pod.uid not in gang.stranded]
        gang.stranded = frozenset(pod.uid for pod in stranded)


def _has_ended(gang: Gang) -> bool:
    if not gang.pods and not gang.job:
        return True
    if gang.phase is not Phase.RUNNING or gang.admitted():
        return False
    return gang.evicting or not (gang.disbanded or gang.job)


def _end_run(gang: Gang) -> None:
    """Members that still wait make a new run."""
    succeeded = any(pod.outcome is Outcome.SUCCEEDED and not pod.disrupted for pod in gang.finished.values())
    gang.left_over = gang.phase is Phase.RUNNING and succeeded and not gang.evicting and bool(gang.waiting())
    give_back(gang)
    gang.phase = Phase.QUEUED if gang.job or gang.waiting() else Phase.FINISHED
    gang.evicting = gang.disbanded = False
    gang.minimum = {group.name: group.minimum for group in gang.spec.groups}
    gang.deadline = gang.repair_deadline = gang.reason = gang.shrunk_to = None
    gang.failures, gang.retry_at, gang.avoid = 0, 0, frozenset()


def _stand_alone(cluster: Cluster, gang: Gang) -> None:
    (pod,) = gang.pods.values()
    member = membership(pod)
    if gang.owner != member.owner:
        give_back(gang)
    gang.adopt(member, pod.priority)
    gang.phase, gang.disbanded = Phase.RUNNING, True
    if member.orphan and not gang.is_admitted(pod) and pod.uid not in gang.doomed:
        doom(cluster, gang, [pod], "its driver has ended", cluster.now)


def _queue(cluster: Cluster, gang: Gang) -> Asks:
    founder = gang.founder()
    assert founder
    gang.adopt(membership(founder), founder.priority)
    gang.minimum = declared_minimum(gang)
    waiting = gang.waiting()
    wanted: list[Seat] | Reason | None = next(filter(None, (membership(pod).hold for pod in waiting)), None)
    wanted = wanted or (minimum_seats(cluster, gang) if gang.spec.groups else UNDECLARED)
    if gang.left_over and not (isinstance(wanted, list) and all(seat.pod for seat in wanted)):
        wanted = []  # Too few for another run, and no more will come.
    gang.left_over = False
    if not isinstance(wanted, list):
        gang.reason, gang.deadline = wanted, None
        if isinstance(wanted, MissingMembers):
            cluster.incomplete[gang.key.namespace][gang] = None
        return {}
    if not wanted:
        _disband(gang)
        return {}
    if ask := gang.asks.get(MINIMUM):
        time_the_wait(cluster, gang, ask.lane.reason)
    if gang.deadline is not None and cluster.now >= gang.deadline:
        _time_out(cluster, gang)
        cluster.dirty[gang] = None
        return {}
    return {MINIMUM: wanted} if cluster.now >= gang.retry_at else {}


def time_the_wait(cluster: Cluster, gang: Gang, reason: Reason | None) -> None:
    """The timeout does not run during ordinary waiting. It does for a gang that could not fit the empty cluster."""
    if reason and is_hopeless(reason) and gang.spec.on_timeout is not OnTimeout.REQUEUE:
        gang.deadline = gang.deadline or cluster.now + gang.timeout
        cluster.wake_at(gang, gang.deadline)
    elif reason:
        gang.deadline = None


def _reserve(cluster: Cluster, gang: Gang) -> None:
    seats.match_members(cluster, gang)
    seats.check_holders(cluster, gang)
    cluster.charge(gang)
    unsized = {group.name for group in gang.spec.groups if group.shape is None}
    if any(not seat.pod and seat.group in unsized for seat in gang.seats):
        give_back(gang)
    elif seats.replan(cluster, gang):
        # Holding a part while waiting for the rest is how gangs deadlock.
        give_back(gang)
        if isinstance(gang.reason, Refused) and cluster.now >= gang.retry_at:
            gang.back_off(gang.reason, cluster.now)
        gang.avoid = frozenset()
    elif gang.deadline is not None and cluster.now >= gang.deadline and not _can_start(gang):
        _time_out(cluster, gang)


def _can_start(gang: Gang) -> bool:
    return handover.is_whole(gang) and bool(gang.job or handover.ready_seats(gang))


def _time_out(cluster: Cluster, gang: Gang) -> None:
    ask = gang.asks.get(MINIMUM)
    cause = (ask and ask.lane.reason) or gang.reason or "its placeholders were not all scheduled"
    message = f"the gang could not hold its seats within {gang.timeout:g}s: {cause}"
    give_back(gang)
    gang.deadline, gang.avoid = None, frozenset()
    if founder := gang.founder():
        cluster.actions.append(Announce(founder, "GangTimedOut", message))
    match gang.spec.on_timeout:
        case OnTimeout.REQUEUE:
            gang.back_off(TIMED_OUT, cluster.now)
            if cluster.autoscaling:  # Or a gang that no new node can fit would hold its part nearly all the time.
                gang.retry_at = cluster.now + gang.timeout
        case OnTimeout.DISBAND:
            _disband(gang)
        case OnTimeout.FAIL:
            for pod in gang.waiting():
                cluster.actions.append(Fail(pod, message))
                cluster.put_pod(replace(pod, outcome=Outcome.FAILED))
            _end_run(gang)


def _disband(gang: Gang) -> None:
    gang.phase, gang.disbanded, gang.reason, gang.retry_at = Phase.RUNNING, True, None, 0
    gang.minimum = dict.fromkeys(gang.minimum, 0)


def _run(cluster: Cluster, gang: Gang) -> Asks:
    for pod in gang.lost:
        _reopen(gang, Seat(membership(pod).group, pod.shape, pod.labels, lost=True, home=pod.node))
    seats.match_members(cluster, gang)
    seats.check_holders(cluster, gang)
    if gang.deadline is None or cluster.now >= gang.deadline:
        gang.remove_seats([seat for seat in gang.open_seats() if not seat.pod and not seat.lost])
    _balance(gang)
    cluster.charge(gang)
    _check_slipped(cluster, gang)
    handover.follow_released(cluster, gang)
    if _is_broken(gang):
        gang.repair_deadline = gang.repair_deadline or cluster.now + gang.timeout
    else:
        gang.repair_deadline = None
    failure = seats.replan(cluster, gang)
    if any(seat.extra and not seat.planned for seat in gang.seats) and isinstance(gang.reason, Refused):
        gang.back_off(gang.reason, cluster.now)
    gang.remove_seats([seat for seat in gang.seats if seat.extra and not seat.planned])
    if failure:
        gang.avoid = frozenset()
    if gang.repair_deadline is not None and cluster.now >= gang.repair_deadline:
        _give_up_repair(cluster, gang)
    if gang.evicting:
        return {}
    _balance(gang)
    if not any(not seat.lost for seat in gang.open_seats()):
        gang.deadline = None
    admitted = gang.admitted()
    if cluster.now < gang.retry_at or (admitted and not gang.lone and all(p.gone_by is not None for p in admitted)):
        return {}  # Pods that arrive while the last ones terminate belong to the next run.
    if not gang.asks and any(not seat.extra for seat in handover.ready_seats(gang)):
        return {}  # The minimum goes first.
    seated = {seat.pod for seat in gang.seats}
    extras = (pod for pod in gang.waiting() if pod.uid not in seated and pod.uid not in gang.doomed)
    return {pod.uid: [seat_for(pod, extra=True)] for pod in extras if not membership(pod).hold}


def _reopen(gang: Gang, seat: Seat) -> None:
    have = gang.running()[seat.group] + sum(other.group == seat.group for other in gang.open_seats())
    if have < gang.minimum.get(seat.group, 0):
        gang.add_seat(seat)


def _balance(gang: Gang) -> None:
    """Open seats and running members add up to the minimum. A gap that has no seat lowers it."""
    have = gang.running()
    for seat in sorted(gang.open_seats(), key=lambda seat: not seat.pod):
        if have[seat.group] < gang.minimum.get(seat.group, 0):
            have[seat.group] += 1
        else:
            gang.let_go(seat, keep_claim=False)  # Another member has taken its place, and is charged for it.
            gang.seats.remove(seat)
    gang.minimum = {group: min(minimum, have[group]) for group, minimum in gang.minimum.items()}


def _check_slipped(cluster: Cluster, gang: Gang) -> None:
    for pod in gang.admitted():
        member = membership(pod)
        if member.slipped and gang.owner:
            gang.pods[pod.uid] = replace(pod, member=replace(member, slipped=False))
            with cluster.ledger.what_if():
                for uid in gang.pods:
                    if uid in gang.doomed or membership(gang.pods[uid]).slipped:
                        cluster.ledger.put(uid, None)
                over = cluster.ledger.exceeded(gang.owner, pod.shape.request)
            if over:
                doom(cluster, gang, [pod], f"it started while the webhook was down, and {over}", cluster.now)


def _is_broken(gang: Gang) -> bool:
    if any(seat.lost or (seat.pod and not gang.holds(seat)) for seat in gang.open_seats()):
        return True
    if not handover.is_whole(gang) and any(seat.pod for seat in gang.open_seats()):
        return True
    adrift = Counter(
        membership(gang.pods[uid]).group
        for uid, release in gang.released.items()
        if release.stalled or not release.node
    )
    if not adrift or gang.spec.elastic:
        return False
    have = gang.running() + Counter(seat.group for seat in gang.open_seats())
    return any(have[group] - count < gang.minimum.get(group, 0) for group, count in adrift.items())


def _give_up_repair(cluster: Cluster, gang: Gang) -> None:
    # A Job decides by itself whether to replace a pod. If it made none, nothing is missing.
    if gang.spec.elastic or (gang.job and not gang.waiting() and not gang.released):
        gang.remove_seats([seat for seat in gang.open_seats() if not seat.pod or not gang.holds(seat)])
        gang.repair_deadline = None
    else:
        doom_whole(cluster, gang, f"its gang lost a seat and was not whole again within {gang.timeout:g}s", cluster.now)


def _file(cluster: Cluster, gang: Gang) -> None:
    """Puts the gang on the lists, and the timers, that bring it back for another step."""
    if gang.to_drop or gang.to_create:
        dropped = set(gang.to_drop)
        wanted = tuple(new for new in gang.to_create if new.name not in dropped)
        cluster.actions.append(Reserve(gang.key, tuple(gang.to_drop), wanted))
        gang.to_drop, gang.to_create = [], []
    unplaced = any(not seat.planned for seat in gang.seats)
    adrift = any(not release.node and not release.stalled for release in gang.released.values())
    _list(cluster.wants_room, gang, unplaced or adrift or bool(gang.promises))
    _list(cluster.ready, gang, bool(handover.ready_seats(gang)))
    scaling = gang.phase is Phase.RESERVING and len(gang.seats) > 1 and any(not seat.node for seat in gang.seats)
    if gang in cluster.scaling and not scaling:
        cluster.line.wake_on(NODE_ROOM)
    _list(cluster.scaling, gang, scaling)
    for when in (gang.deadline, gang.repair_deadline, gang.retry_at):
        cluster.wake_at(gang, when)
    note_ended(cluster, gang)
    cluster.untold[gang] = None


def _list(gangs: dict[Gang, None], gang: Gang, belongs: bool) -> None:
    if belongs:
        gangs[gang] = None
    else:
        gangs.pop(gang, None)
