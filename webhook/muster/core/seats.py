"""Keeps a gang's open seats held: watches their placeholders, matches them with members, and moves them."""

from collections import defaultdict
from dataclasses import replace

from muster.core.actions import Announce, Nominate
from muster.core.asks import demand_for
from muster.core.cluster import Cluster
from muster.core.constraints import Shape
from muster.core.fit import plan
from muster.core.gang import Gang, Seat, membership
from muster.core.ledger import Claim
from muster.core.model import Phase, Pod
from muster.core.neighbours import is_repelled
from muster.core.reasons import NoRoom, Reason, Refused
from muster.core.resources import covers, show

# kube-scheduler retries a pod after a second, and a hand-over on the same node can make its first try fail.
REFUSAL_PATIENCE = 4.0


def check_holders(cluster: Cluster, gang: Gang) -> None:
    """Takes every seat that is no longer held off its node."""
    for seat in gang.seats:
        if seat.planned and not seat.promised and not _is_kept(cluster, gang, seat):
            cluster.seats_lost += 1
            gang.let_go(seat, keep_claim=False)


def drop_strays(gang: Gang) -> None:
    in_use = {seat.holder for seat in gang.seats}
    for name, holder in gang.holders.items():
        if name not in in_use and name not in gang.dropping:
            gang.dropping[name] = None
            gang.charge_until_gone(name, holder.shape, holder.node)
            gang.to_drop.append(name)


def _is_kept(cluster: Cluster, gang: Gang, seat: Seat) -> bool:
    if not seat.holder:
        return bool(seat.pod) and cluster.ledger.can_keep(seat.node, seat.shape)
    holder = gang.holders.get(seat.holder)
    if holder is None:
        return not seat.seen
    seat.seen = True
    if holder.refusal and (seat.pinned or holder.ended):
        seat.refused_at = seat.refused_at or cluster.now
        cluster.wake_at(gang, seat.refused_at + REFUSAL_PATIENCE)
        if holder.ended or cluster.now >= seat.refused_at + REFUSAL_PATIENCE:
            gang.avoid |= {holder.node}
            gang.reason = Refused(holder.refusal)
            return False
    if holder.ended:
        return False
    if holder.bound:
        seat.node = holder.node
        # A cordon or a new taint leaves the placeholder in place, but would keep the member out.
        return holder.node in cluster.ledger.matching(seat.shape.nodes)
    return not seat.pinned or cluster.ledger.can_keep(seat.node, seat.shape)


def match_members(cluster: Cluster, gang: Gang) -> None:
    """Gives open seats to waiting members, each one a seat that suits it if there is one."""
    waiting = {pod.uid: pod for pod in gang.waiting() if not membership(pod).hold}
    vacant: dict[str, dict[Seat, None]] = defaultdict(dict)
    for seat in gang.seats:
        if waiting.pop(seat.pod, None) is None:
            seat.pod = ""
            if not seat.extra:
                vacant[seat.group][seat] = None
    gang.remove_seats([seat for seat in gang.seats if seat.extra and not seat.pod])
    for fussy in (True, False):
        unsuited: set[tuple[str, Shape]] = set()
        for pod in list(waiting.values()):
            group = membership(pod).group
            if (group, pod.shape) in unsuited:
                continue
            found = next((seat for seat in vacant[group] if not fussy or _suits(cluster, seat, pod)), None)
            if found is None:
                unsuited.add((group, pod.shape))
                continue
            found.pod = pod.uid
            del vacant[group][found], waiting[pod.uid]


def _suits(cluster: Cluster, seat: Seat, pod: Pod) -> bool:
    if seat.shape == pod.shape:
        return True
    return (
        covers(seat.shape.request, pod.shape.request)
        and (not seat.node or seat.node in cluster.ledger.matching(pod.shape.nodes))
        and not pod.shape.minds_neighbours
        and not is_repelled(cluster.ledger, pod.namespace, pod.labels)
    )


def replan(cluster: Cluster, gang: Gang) -> Reason | None:
    """Finds room, ahead of the line, for seats that have none or that do not suit their member."""
    failures: dict[Shape, Reason] = {}
    for seat in list(gang.seats):
        pod = gang.pods.get(seat.pod)
        if seat.promised or seat.id not in gang.claims:
            continue
        if seat.planned and pod and not _suits(cluster, seat, pod):
            _announce_size(cluster, seat, pod)
            if gang.phase is Phase.RUNNING:
                _refit(cluster, gang, seat)
                continue
            gang.let_go(seat, keep_claim=False)
        shape = gang.want(seat).shape
        if not seat.planned and shape not in failures and (failure := _place(cluster, gang, seat)):
            failures[shape] = failure
    for seat in gang.seats:
        if gang.phase is Phase.RESERVING and seat.node and not (seat.holder or seat.seen or gang.holds(seat)):
            seat.seen = True
            cluster.actions.append(Nominate(gang.pods[seat.pod], seat.node))
    return next(iter(failures.values()), None)


def find_node(cluster: Cluster, gang: Gang, seat: Seat, giving_up: list[Seat]) -> str | Reason:
    assert gang.owner
    ledger = cluster.ledger
    with ledger.what_if():
        for each in giving_up:
            ledger.put(each.id, None)
        demand = demand_for(cluster, gang, [seat], prefer=seat.node or seat.home)
        result = ledger.blocker(gang.owner, gang.app, demand.wants[0].shape.request) or plan(ledger, demand)
    return result[0] if isinstance(result, dict) else result


def _place(cluster: Cluster, gang: Gang, seat: Seat) -> Reason | None:
    if cluster.now < gang.retry_at:
        return gang.reason
    node = find_node(cluster, gang, seat, [seat])
    if isinstance(node, NoRoom) and cluster.autoscaling and (gang.phase is Phase.RUNNING or gang in cluster.scaling):
        node = ""
    if not isinstance(node, str):
        return node
    seat.node, seat.shape = node, gang.want(seat).shape
    pod = gang.pods.get(seat.pod)
    # A member's own nomination would keep its placeholder off the node.
    if not (node and pod and (seat.extra or pod.nominated == node)):
        gang.reserve(seat, cluster.now)
    cluster.charge_one(gang, seat.id, gang.seat_claim(seat))
    return None


def _refit(cluster: Cluster, gang: Gang, seat: Seat) -> None:
    """For a member that differs from its seat. Its siblings' unused seats are probably wrong too, so they can go."""
    unused = [other for other in gang.seats if other.group == seat.group and not other.pod and other.planned]
    if not isinstance(find_node(cluster, gang, seat, [seat, *unused]), str):
        gang.remove_seats([seat])  # The member waits in line, as one beyond the minimum.
        return
    giving_up = [seat]
    while not isinstance(node := find_node(cluster, gang, seat, giving_up), str):
        giving_up.append(unused.pop(0))
    replaces: list[str] = []
    for each in giving_up:
        replaces += each.replaces
        if each.holder:
            replaces.append(each.holder)
            room = Claim(each.shape, gang.key.namespace, each.node, leaves_by=float("inf"))
            gang.dropping[each.holder] = room if each.node != node else None
        each.holder, each.replaces = "", ()
    gang.remove_seats(giving_up[1:])
    seat.node, seat.shape, seat.replaces = node, gang.want(seat).shape, tuple(replaces)
    cluster.charge(gang)


def _announce_size(cluster: Cluster, seat: Seat, pod: Pod) -> None:
    if not covers(seat.shape.request, pod.shape.request):
        message = f"asks for {show(pod.shape.request)}, but its seat was sized for {show(seat.shape.request)}"
        cluster.actions.append(Announce(pod, "LargerThanSeat", message))


def clear_stale_nominations(cluster: Cluster, gang: Gang) -> None:
    """kube-scheduler keeps room for a nominated pod, even a gated one."""
    seated = {seat.pod for seat in gang.seats if seat.node and not seat.holder and not seat.promised}
    for pod in gang.waiting():
        if pod.nominated and pod.uid not in seated and not _awaits_hand_over(gang, pod):
            gang.pods[pod.uid] = replace(pod, nominated="")
            cluster.actions.append(Nominate(pod, ""))


def _awaits_hand_over(gang: Gang, pod: Pod) -> bool:
    return any(seat.pod == pod.uid and seat.node == pod.nominated and gang.holds(seat) for seat in gang.seats)
