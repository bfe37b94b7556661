"""Releases members onto their seats, and follows them until they are bound."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from muster.core.gangs.clock import start_clock
from muster.core.gangs.holding import is_new_job, placeholders_of, stop_sharing
from muster.core.gangs.prediction import STAGE_PATIENCE
from muster.core.gangs.whereabouts import demand_now
from muster.core.room.fit import plan
from muster.core.state.gang import Gang, Retry
from muster.core.state.members import Member, Release
from muster.core.state.phases import Step
from muster.core.state.seats import Seat, seat_for
from muster.core.state.whole import State
from muster.core.values.actions import HandOver, Move, Nominate
from muster.core.values.model import Phase, membership
from muster.core.values.needs import Awaited, Need
from muster.core.values.reasons import NoRoom
from muster.core.values.timing import NEVER

BIND_PATIENCE = 5.0
STALL_PATIENCE = 10.0


def is_whole(gang: Gang) -> bool:
    return not gang.seats.minimum.loose and not awaits_blocked_member(gang)


def awaits_blocked_member(gang: Gang) -> bool:
    """Whether a seat is vacant because its member exists and cannot start."""
    return bool(gang.members.blocked) and any(gang.members.of(group).blocked for group in gang.seats.vacant)


def releases_minimum(state: State, gang: Gang) -> bool:
    if gang.spec.elastic and gang.phase is Phase.RUNNING:
        return True
    return is_whole(gang) and not awaits_pods_under_quota(state, gang) and not _awaits_sharers(gang)


def _awaits_sharers(gang: Gang) -> bool:
    """Whether a Job lacks pods whose seats share a placeholder. A hand-over would delete it, and lose those seats."""
    return bool(gang.seats.shared_and_vacant) and is_new_job(gang)


def follow_sharers(state: State, gang: Gang) -> None:
    """If a Job has stopped making pods, holds its vacant seats one by one, so that the pods that it has can start."""
    if not (_awaits_sharers(gang) and gang.seats.ready and is_whole(gang)) or awaits_pods_under_quota(state, gang):
        return
    until = gang.members.newest + STAGE_PATIENCE
    if state.now < until:
        state.look_again(gang, until)
    else:
        stop_sharing(gang, [seat.placeholder for seat in gang.seats if not seat.pod])


def awaits_pods_under_quota(state: State, gang: Gang) -> bool:
    """Whether a Job that has not started lacks pods which a ResourceQuota could refuse. No seat holds that quota."""
    return is_new_job(gang) and bool(gang.seats.vacant) and gang.key.namespace in state.ledger.resource_quotas


def may_hand_over(state: State, gang: Gang) -> bool:
    if not gang.seats.ready or gang.evicting:
        return False
    return releases_minimum(state, gang) or len(gang.seats) > gang.seats.minimum.open


def hand_over(state: State) -> None:
    """Releases the members whose seats are firm.

    A node has one batch at a time, because a nominated pod and its placeholder count twice and would unseat another.
    """
    batches: dict[str, list[tuple[Gang, Seat]]] = defaultdict(list)
    since = state.time_budget.read()
    for gang in state.agenda.hand_overs.take():
        if gang.touched or state.time_budget.defers(gang, state.agenda.hand_overs, gang):  # It is due again later.
            continue
        busy: list[Awaited] = []
        for node, ids in _next_seats(state, gang).items():
            if node in state.shared.batches:
                busy.append((Need.FREE_NODE, node))
            else:
                seats = gang.touched_seats(ids)
                batches[node] += ((gang, seat) for seat in seats if seat.extra or releases_minimum(state, gang))
        state.agenda.hand_overs.sleep(gang, tuple(busy))
    state.time_budget.renew(since)
    is_over = False
    for node, batch in batches.items():
        if is_over:
            state.agenda.hand_overs.due.update((gang, None) for gang, _ in batch)
        elif batch:
            _release(state, node, batch)
            is_over = state.time_budget.is_over()


def _next_seats(state: State, gang: Gang) -> dict[str, dict[str, None]]:
    """Returns the seats to hand over, by node. If their order matters, it returns one, once the last one is bound."""
    if not may_hand_over(state, gang):
        return {}
    if not gang.seats.in_order:
        return gang.seats.ready
    releases = (member.release for member in gang.touched_members(gang.members.in_transition))
    if any(release and release.awaited_until is not None for release in releases):
        return {}
    ready = (seat for seat in gang.seats.all.values() if seat.pod and seat.state.is_firm)
    return next(({seat.node: {seat.id: None}} for seat in ready if seat.extra or releases_minimum(state, gang)), {})


def _release(state: State, node: str, batch: list[tuple[Gang, Seat]]) -> None:
    pods = tuple(gang.members.all[seat.pod].pod for gang, seat in batch)
    for gang, _ in batch:
        start_clock(state, gang)
    found, moves = state.ledger.node(node), {}
    for (gang, seat), pod in zip(batch, pods, strict=True):
        pinning = state.ledger.flavors.pinning(pod.shape, found) if found else None
        moves[pod.uid] = Move(
            gang.owner, "" if gang.lone else gang.key.name, placeholders_of(seat), gang.clock.run, pinning
        )
    placeholders = tuple(name for move in moves.values() for name in move.placeholders)
    state.do(HandOver(node, pods, placeholders, tuple(dict.fromkeys(gang.key for gang, _ in batch)), moves))
    for gang, seat in batch:
        if seat.placeholder:
            gang.placeholder_is_leaving(seat.placeholder)
        gang.remove_seat(seat)
        release = Release(node, state.now, seat.placeholder, awaited_until=NEVER)
        gang.put_member(replace(gang.members.all[seat.pod], release=release))
        start(state, gang)


def start(state: State, gang: Gang) -> None:
    if gang.phase is Phase.RESERVING:
        gang.move(Step.STARTED)
    if state.now >= gang.retry.at:
        gang.set_retry(Retry())


def follow_released(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Follows released members until they are bound. A gate cannot be put back, so they can only be renominated."""
    for member in gang.touched_members(touched):
        pod, release = member.pod, member.release
        if pod.node or not member.is_admitted:
            continue
        if release and release.awaited_until is not None:
            state.look_again(gang, release.awaited_until)
            if pod.unschedulable or state.now >= release.awaited_until:
                release = replace(release, awaited_until=None)
        if not (pod.gated or member.eviction or membership(pod).adopted) and pod.gone_by is None:
            release = _follow(state, gang, member, release or Release(pod.nominated, state.now))
        if release != member.release:
            gang.put_member(replace(member, release=release))


def _follow(state: State, gang: Gang, member: Member, release: Release) -> Release:
    pod = member.pod
    if release.stalled or (release.node and not pod.unschedulable):
        return release
    if not release.node or not state.ledger.can_keep(release.node, pod.shape):
        return _renominate(state, gang, member, release)
    if state.now >= release.since + STALL_PATIENCE:
        # The plan sees room and kube-scheduler does not. No autoscaler helps a pod that is nominated.
        state.do(Nominate(pod, ""))
        return replace(release, stalled=True, node=release.node if any(gang.minimum.values()) else "")
    state.look_again(gang, release.since + STALL_PATIENCE)
    wanted = "" if pod.shape.order_matters else release.node
    if pod.nominated == wanted or release.corrected:
        return release
    state.do(Nominate(pod, wanted))
    return replace(release, corrected=True)


def _renominate(state: State, gang: Gang, member: Member, release: Release) -> Release:
    if gang.seats.find(member.pod.uid):  # Victims are leaving a node for it.
        return release
    with state.ledger.what_if():
        state.ledger.put(member.pod.uid, None)
        result = plan(state.ledger, demand_now(state, gang, [seat_for(member.pod)]))
    if isinstance(result, NoRoom):
        return replace(release, node="", awaited_until=None)
    state.do(Nominate(member.pod, result[0]))
    return Release(result[0], state.now, release.placeholder, corrected=True)
