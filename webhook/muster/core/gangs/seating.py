"""Keeps a gang's seats held: watches their placeholders, matches them with members, and moves them."""

import dataclasses
from collections.abc import Iterable

from msgspec.structs import replace

from muster.core.gangs import scaling
from muster.core.gangs.asks import quota_to_repair
from muster.core.gangs.holding import hold_again, let_go, must_show_nomination, nominate, placeholders_of, remove_seats
from muster.core.gangs.prediction import is_predicted
from muster.core.gangs.whereabouts import demand_now
from muster.core.room.fit import plan, plan_within
from muster.core.room.storage import Storage
from muster.core.state.gang import Gang
from muster.core.state.seats import Held, Nominated, NoNode, Seat
from muster.core.state.whole import State
from muster.core.values.actions import Announce, Nominate
from muster.core.values.constraints import Shape
from muster.core.values.events import EventReason
from muster.core.values.model import Phase, Pod, age, membership
from muster.core.values.reasons import NoRoom, Reason, Refused
from muster.core.values.resources import covers, show

# kube-scheduler retries a pod after a second, and a hand-over on the same node can make its first try fail.
REFUSAL_PATIENCE = 4.0


def match_members(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Gives vacant seats to waiting members, each one a seat that suits it if there is one."""
    for seat in gang.touched_seats(touched):
        member = gang.members.all.get(seat.pod)
        if not seat.pod or (member and member.is_ready):
            continue
        if seat.extra:
            remove_seats(gang, [seat])
        else:  # A nomination goes with its member.
            gang.put_seat(replace(let_go(gang, seat) if isinstance(seat.state, Nominated) else seat, pod=""))
    for group in [name for name in gang.seats.vacant if gang.members.of(name).ready > gang.seats.of(name).filled]:
        pods = sorted((member.pod for member in gang.touched_members(gang.unseated) if member.group == group), key=age)
        for must_suit in (True, False):
            unsuited: set[Shape] = set()
            for pod in (pod for pod in pods if pod.uid in gang.unseated and pod.shape not in unsuited):
                vacant = map(gang.seats.all.__getitem__, gang.seats.vacant.get(group, ()))
                if found := next((seat for seat in vacant if not must_suit or _suits(state, seat, pod)), None):
                    gang.put_seat(replace(found, pod=pod.uid))
                else:
                    unsuited.add(pod.shape)


def _suits(state: State, seat: Seat, pod: Pod) -> bool:
    ledger = state.ledger
    shape = pod.shape if seat.shape.flavor is None else ledger.flavors.apply(pod.shape, seat.shape.flavor)
    if seat.shape == shape:
        return True
    return (
        covers(seat.shape.plain_charge, shape.plain_charge)
        and (not seat.node or seat.node in ledger.matching(shape.nodes))
        and (not pod.shape.minds_neighbours or _rules_for_neighbours(pod.shape) == _rules_for_neighbours(seat.shape))
        and _ties(pod.shape) <= _ties(seat.shape)
        and all(
            ledger.in_term(term, pod.namespace, seat.labels)
            for term in ledger.repelling
            if ledger.in_term(term, pod.namespace, pod.labels)
        )
    )


def _rules_for_neighbours(shape: Shape) -> object:
    """Returns what the shape asks of its neighbours.

    A volume that is made for the pod has no name yet, and free space changes all the time, so neither is compared.
    """
    volumes = [(each.driver, each.exclusive, each.size or each.stock) for each in shape.volumes]
    return shape.affinity, shape.anti_affinity, shape.spread, shape.ports, list(filter(any, volumes)), shape.devices


def _ties(shape: Shape) -> set[str]:
    return {each.name for each in shape.volumes if each.tie}


def check_seats(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Takes each seat that is no longer held off its node."""
    for seat in gang.touched_seats(touched):
        if isinstance(seat.state, Held):
            is_kept = _follow_placeholder(state, gang, seat, seat.state)
        else:
            is_kept = not isinstance(seat.state, Nominated) or _follow_nomination(state, gang, seat, seat.state)
        if not is_kept:
            state.decision.seats_lost += 1
            let_go(gang, gang.seats.all[seat.id])


def _follow_nomination(state: State, gang: Gang, seat: Seat, held: Nominated) -> bool:
    if not state.ledger.can_keep(held.node, seat.shape):
        return False
    if held.is_firm == must_show_nomination(gang, seat, held.node):
        nominate(state, gang, seat, held.node)
    return True


def _follow_placeholder(state: State, gang: Gang, seat: Seat, held: Held) -> bool:
    found = gang.placeholders.seen.get(held.placeholder)
    if found is None:
        return not held.seen
    refused_at = None
    if found.refusal and (held.pinned or found.ended):
        refused_at = held.refused_at or state.now
        state.look_again(gang, refused_at + REFUSAL_PATIENCE)
        if found.ended or state.now >= refused_at + REFUSAL_PATIENCE:
            gang.set_retry(replace(gang.retry, avoid=gang.retry.avoid | {found.node}, reason=Refused(found.refusal)))
            return False
    if found.ended:
        return False
    now = Held(held.placeholder, found.node if found.bound else held.node, held.pinned, True, found.bound, refused_at)
    if now != held:
        seat = gang.put_seat(replace(seat, state=now))
        if found.bound and not held.pinned and (objection := _volumes_objection(state, seat)):
            gang.back_off(Refused(objection), state.now)  # The next placeholder would be bound to the same node.
            return False
    if found.bound:  # A cordon or a new taint leaves the placeholder in place, but would keep the member out.
        return found.node in state.ledger.matching(seat.shape.nodes)
    if seat.extra and found.deadline is not None:  # The gang's own timeout is for its minimum.
        state.look_again(gang, found.deadline)
        if state.now >= found.deadline:
            scaling.no_node_came(state, gang, [seat])
            message = f"no node was added for it within {gang.timeout:g}s, so it gave its quota back and queues again"
            state.do(Announce(gang.members.all[seat.pod].pod, EventReason.GANG_TIMED_OUT, message))
            remove_seats(gang, [seat])
            return True
    return not held.pinned or state.ledger.can_keep(held.node, seat.shape)


def _volumes_objection(state: State, seat: Seat) -> str:
    """Checks a node that kube-scheduler chose for a placeholder, which mounts nothing, against the seat's volumes."""
    node = state.ledger.node(seat.node)
    if not (node and seat.shape.volumes):
        return ""
    own = state.ledger.claims.get(seat.id)
    return Storage(state.ledger, lambda claim: claim is not own).objection(seat.shape.volumes, node)


def replan(state: State, gang: Gang, touched: Iterable[str]) -> Reason | None:
    """Finds room, ahead of the line, for seats that have none or that do not suit their member.

    Returns why one of them found none. A seat of a running gang's minimum only takes back the room that it had, and
    otherwise becomes part of the gang's repair ask.
    """
    for seat in gang.touched_seats(touched):
        member = gang.members.all.get(seat.pod)
        if member and isinstance(seat.state, Held | Nominated) and not _suits(state, seat, member.pod):
            if not covers(seat.shape.plain_charge, member.pod.shape.plain_charge):
                asked, sized = show(member.pod.shape.request), show(seat.shape.request)
                message = f"asks for {asked}, but its seat was sized for {sized}"
                state.do(Announce(member.pod, EventReason.LARGER_THAN_SEAT, message))
            if gang.job and not gang.members.running:
                _size_all_like(gang, seat, member.pod)
            elif gang.phase is Phase.RUNNING:
                _refit(state, gang, seat)
            else:
                let_go(gang, seat)
    failures: dict[Shape, Reason] = {}
    for seat in gang.touched_seats(gang.seats.unplaced):
        shape = gang.want(seat).shape
        if not seat.extra and needs_repair(gang):
            _return_home(state, gang, seat)
        elif shape not in failures and (failure := _place(state, gang, seat)):
            failures[shape] = failure
    return next(iter(failures.values()), None)


def note_no_room(state: State, gang: Gang) -> None:
    """After `replan` has failed: backs off if a placeholder was refused, and gives the refusing nodes another try."""
    if isinstance(gang.retry.reason, Refused) and state.now >= gang.retry.at:
        gang.back_off(gang.retry.reason, state.now)
    gang.set_retry(replace(gang.retry, avoid=frozenset()))


def _find_node(state: State, gang: Gang, seat: Seat, giving_up: list[Seat]) -> str | Reason:
    ledger = state.ledger
    with ledger.what_if():
        for each in giving_up:
            ledger.put(each.id, None)
        demand = demand_now(state, gang, [seat], seat.home)
        result = ledger.over_quota(gang.owner, gang.app, demand.wants[0].shape.charge) or plan(ledger, demand)
    return result[0] if isinstance(result, dict) else result


def is_backing_off(state: State, gang: Gang) -> bool:
    """Whether the gang must not ask for room. With a placeholder that cannot be deleted, each try would add another."""
    return state.now < gang.retry.at or bool(gang.placeholders.stuck)


def _place(state: State, gang: Gang, seat: Seat) -> Reason | None:
    if is_backing_off(state, gang):
        return gang.retry.reason or Refused("an earlier placeholder cannot be deleted")
    node = _find_node(state, gang, seat, [seat])
    may_scale_up = not seat.extra and (gang.phase is Phase.RUNNING or gang in state.backlog.scaling)
    if isinstance(node, NoRoom) and state.autoscaling and may_scale_up and scaling.may_scale_for(gang.want(seat).shape):
        node = ""
    if not isinstance(node, str):
        return node
    hold_again(state, gang, [(replace(seat, shape=gang.want(seat).shape), node)])
    return None


def needs_repair(gang: Gang) -> bool:
    """Whether the gang has work to lose. A Job whose pods all wait at the gate has none, and can queue again."""
    has_only_waiting_pods = gang.job and gang.members.waiting and not (gang.members.running or gang.clock.has_run)
    return gang.phase is Phase.RUNNING and not has_only_waiting_pods


def _return_home(state: State, gang: Gang, seat: Seat) -> None:
    """Holds the seat on the node that it had, if that node still has the room."""
    room = state.ledger.rooms.get(seat.home)
    if room is None or is_backing_off(state, gang):
        return
    seat = replace(seat, shape=gang.want(seat).shape)
    if state.ledger.over_quota(gang.owner, gang.app, quota_to_repair(state, [seat])):
        return
    demand = demand_now(state, gang, [seat])
    if demand.domain is not None and room.node and state.ledger.domain_of(room.node, demand.topology) != demand.domain:
        return
    if isinstance(plan_within(state.ledger, demand, {room.name: room}), dict):
        hold_again(state, gang, [(seat, room.name)])


def _size_all_like(gang: Gang, seat: Seat, pod: Pod) -> None:
    """Resizes a Job's vacant seats to match its first pod. No member starts until all have such seats."""
    let_go(gang, seat)
    shape = next(iter(membership(pod).coming), pod.shape)
    for other in gang.touched_seats(list(gang.seats.vacant.get(seat.group, ()))):
        if other.shape != gang.on_its_flavor(replace(other, shape=shape), other.home).shape:
            gang.put_seat(replace(let_go(gang, other), shape=shape))


def _refit(state: State, gang: Gang, seat: Seat) -> None:
    """Finds room for a member that its seat does not suit. Its siblings' unused seats, probably wrong too, may go."""
    vacant = gang.touched_seats(gang.seats.vacant.get(seat.group, ()))
    unused = [other for other in vacant if not isinstance(other.state, NoNode)]
    if not isinstance(_find_node(state, gang, seat, [seat, *unused]), str):
        if not seat.extra and not gang.spec.elastic and (seat.lost or is_predicted(gang, seat.group)):
            let_go(gang, seat)  # The gang is broken until it has room for this member.
        else:
            remove_seats(gang, [seat])  # The member waits in line, as one beyond the minimum.
        return
    giving_up = [seat]
    while not isinstance(node := _find_node(state, gang, seat, giving_up), str):
        giving_up.append(unused.pop(0))
    for each in giving_up:
        if each.placeholder:
            gang.placeholder_is_leaving(each.placeholder)
            if each.node != node:
                gang.charge_until_gone(each.placeholder, each.shape, each.node, in_quota=False)
        if each is not seat:
            gang.remove_seat(each)
    replaces = tuple(name for each in giving_up for name in placeholders_of(each))
    gang.put_seat(replace(seat, shape=gang.want(seat).shape, state=Nominated(node, replaces=replaces)))


def drop_strays(gang: Gang, touched: Iterable[str]) -> None:
    """Deletes the placeholders that hold no seat."""
    placeholders = gang.placeholders
    for found in filter(None, map(placeholders.seen.get, touched)):
        if found.name not in placeholders.leaving and not gang.seats.find(found.name):
            gang.drop_placeholder(found.name)
            gang.charge_until_gone(found.name, found.shape, found.node)


def clear_stale_nominations(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Clears nominations that no seat backs, because kube-scheduler keeps room even for a gated nominated pod."""
    for member in gang.touched_members(touched):
        pod = member.pod
        if pod.nominated and member.is_waiting:
            seat = gang.seats.find(pod.uid)
            is_firmly_there = seat and seat.state.is_firm and seat.node == pod.nominated
            if not (is_firmly_there or (seat and isinstance(seat.state, Nominated))):
                gang.put_member(replace(member, pod=dataclasses.replace(pod, nominated="")))
                state.do(Nominate(pod, ""))
