"""A running gang keeps a seat for each member that it loses, and asks for room for the seats that have none."""

import dataclasses
from collections.abc import Collection, Iterable
from itertools import chain, islice

from msgspec.structs import replace

from muster.core.gangs import asks, losses, seating, starting
from muster.core.gangs.breaking_up import break_up
from muster.core.gangs.eviction import evict
from muster.core.gangs.handover import awaits_blocked_member
from muster.core.gangs.holding import give_back, remove_seats
from muster.core.state.gang import REPAIR, Gang
from muster.core.state.members import Eviction
from muster.core.state.seats import NoNode, Seat
from muster.core.state.whole import State
from muster.core.values.causes import Code
from muster.core.values.model import membership


def keep_whole(state: State, gang: Gang, touched: Collection[str]) -> None:
    _follow_its_job(gang)
    open_lost_seats(state, gang)
    if gang.seats.all:
        _take_back_extras_without_a_node(gang)
        seating.match_members(state, gang, touched)
        seating.check_seats(state, gang, touched)
        losses.drop_unwanted_seats(state, gang)
        _follow_unused_seats(state, gang)
    if gang.evicting:
        return
    _balance(gang)
    _check_slipped(state, gang, touched)
    stuck = starting.follow_starts(state, gang, touched)
    if _is_broken(gang):
        if stuck and not gang.spec.elastic:
            cause = starting.why_it_has_not_started(stuck)
            break_up(state, gang, f"{stuck.pod.name} of its gang did not start in time: {cause}")
            return
        gang.deadlines.start_for_repair(state.now + gang.timeout)
    elif not gang.members.at_the_gate:  # A gate that is refused each time must not restart the clock each time.
        gang.deadlines.move_for_repair(None)
    if gang.seats.all and seating.replan(state, gang, touched):
        _give_back_what_has_no_room(state, gang)
    if gang.seats.minimum.open == gang.seats.minimum.lost:
        gang.deadlines.move_for_seats(None)


def _follow_its_job(gang: Gang) -> None:
    """Updates the minimum and the deadlines after the running Job was scaled down, or its timeout was edited."""
    spec = membership(gang.job).spec if gang.job else None
    if spec is None:
        return
    for group in spec.groups:
        gang.minimum[group.name] = min(group.minimum, gang.minimum.get(group.name, 0))
    if longer := spec.timeout - gang.spec.timeout:
        gang.set_declaration(gang.declared._replace(spec=dataclasses.replace(gang.spec, timeout=spec.timeout)))
        gang.deadlines.postpone(longer)
        gang.touched.update(gang.members.in_transition)
        gang.touch()


def open_lost_seats(state: State, gang: Gang) -> None:
    lost = gang.take_lost()
    state.decision.seats_lost += 0 if gang.lone else len(lost)
    for member in lost:
        pod, group = member.pod, member.group
        if gang.members.of(group).running + gang.seats.of(group).open < gang.minimum.get(group, 0):
            stands_for = pod.uid if member.stranded else ""
            seat = Seat(group, pod.shape, pod.labels, lost=True, state=NoNode(pod.node), stands_for=stands_for)
            if pod.flavor and not state.ledger.node(pod.node):
                seat = replace(seat, shape=state.ledger.flavors.apply(pod.shape, pod.flavor))
            gang.add_seat(replace(seat, workload=membership(pod).workload))


def _take_back_extras_without_a_node(gang: Gang) -> None:
    """A replacement can come before its predecessor is seen to go. It then takes the lost seat, which may preempt."""
    if gang.seats.vacant and len(gang.seats) > gang.seats.minimum.open:
        remove_seats(gang, (s for s in gang.seats if s.extra and s.pod and not s.node and s.group in gang.seats.vacant))


def _give_back_what_has_no_room(state: State, gang: Gang) -> None:
    if not seating.needs_repair(gang):
        give_back(gang)  # Nothing has started, so the gang can wait whole.
        gang.deadlines.clear()
        return
    seating.note_no_room(state, gang)
    remove_seats(gang, (seat for seat in gang.touched_seats(gang.seats.unplaced) if seat.extra))


def ask_for_repair(state: State, gang: Gang) -> None:
    """Keeps one ask in the backlog for all the seats that the gang lacks room for, or none if it lacks nothing."""
    ask = state.backlog.asks_of(gang).get(REPAIR)
    may_ask = seating.needs_repair(gang) and gang.founder() and not (gang.evicting or REPAIR in gang.promised)
    seats = seats_to_repair(gang) if may_ask and not seating.is_backing_off(state, gang) else []
    if not seats:
        if ask:
            state.backlog.remove(ask)
        return
    if ask and ask.lane.reason and not ask.lane.search:
        # No other node has room, so the nodes that refused a placeholder get another try.
        gang.set_retry(replace(gang.retry, avoid=frozenset()))
    asks.set_ask(state, gang, REPAIR, seats)


def seats_to_repair(gang: Gang) -> list[Seat]:
    """Returns the seats of the minimum that have no node. A gang needs them all, so it asks for them together."""
    if not (gang.seats.unplaced or gang.members.nodeless):
        return []
    unplaced = (seat for seat in gang.touched_seats(gang.seats.unplaced) if not seat.extra)
    seats = [replace(seat, shape=gang.want(seat).shape) for seat in unplaced]
    if gang.spec.elastic:  # Spark can use any one of its seats.
        return sorted(seats, key=lambda seat: not seat.pod)[:1]
    missing = {group: _missing_from(gang, group) for group in gang.minimum}
    for member in gang.touched_members(gang.members.in_transition):
        if member.lacks_a_node and missing.get(member.group, 0) > 0:
            missing[member.group] -= 1
            pod = member.pod
            seats.append(Seat(member.group, pod.shape, pod.labels, extra=True, stands_for=pod.uid))
    return seats


def _missing_from(gang: Gang, group: str) -> int:
    """Returns how many of the group's minimum have no seat, and no member that is on its way to running."""
    count = gang.members.of(group)
    return gang.minimum.get(group, 0) - (count.running - count.failing_to_start) - gang.seats.of(group).open


def _follow_unused_seats(state: State, gang: Gang) -> None:
    """At the gang's deadline, seats that no member has come for are dropped, unless the gang cannot do without."""
    count, deadline = gang.seats.minimum, gang.deadlines.seats
    if count.open <= count.lost or (deadline is not None and state.now < deadline):
        return
    if not lacks_wanted_pods(state, gang):
        _drop_unused(gang)
    elif _makes_the_rest_later(gang):
        gang.deadlines.move_for_seats(state.now + gang.timeout)
    elif state.now < gang.members.newest + gang.timeout:
        gang.deadlines.move_for_seats(gang.members.newest + gang.timeout)
    else:
        break_up(state, gang, f"its gang's pods were not all created, and none has come for {gang.timeout:g}s")


def _makes_the_rest_later(gang: Gang) -> bool:
    """Whether the missing pods are not due yet. An ordered workload or a launcher waits for other pods to start."""
    if any(count.starting > count.failing_to_start for count in gang.members.groups.values()):
        return True
    groups = map(gang.group_named, gang.seats.vacant)
    return gang.follows_an_object and all(gang.members.of(group.name).running >= group.made_at_once for group in groups)


def lacks_wanted_pods(state: State, gang: Gang) -> bool:
    """Whether the gang's workload has yet to make some of its first pods, which will need their seats."""
    if gang.spec.elastic or not losses.pods_to_come(state, gang):
        return False
    return any(not gang.seats.all[each].lost for ids in gang.seats.vacant.values() for each in ids)


def _drop_unused(gang: Gang) -> None:
    for group, ids in list(gang.seats.vacant.items()):
        if gang.spec.elastic or not gang.members.of(group).blocked:
            remove_seats(gang, (seat for seat in gang.touched_seats(ids) if not seat.lost))


def _balance(gang: Gang) -> None:
    """Makes open seats and running members add up to the minimum, by lowering the minimum or removing seats."""
    for group, minimum in gang.minimum.items():
        running, seats = gang.members.of(group).running, gang.seats.of(group).open
        if running + seats < minimum:
            gang.minimum[group] = running + seats
        elif surplus := min(running + seats - minimum, seats):
            vacant = map(gang.seats.all.__getitem__, reversed(gang.seats.vacant.get(group, {})))
            filled = (s for s in reversed(gang.seats.all.values()) if s.group == group and s.pod and not s.extra)
            remove_seats(gang, islice(chain(vacant, filled), surplus))  # Other members have taken their place.


def _check_slipped(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Evicts each pod that started while the webhook was down, if it has no queue or takes its queue past a max."""
    for member in gang.touched_members(touched):
        pod = member.pod
        if membership(pod).slipped and member.is_running:
            checked = dataclasses.replace(pod, member=dataclasses.replace(membership(pod), slipped=False))
            gang.put_member(replace(member, pod=checked))
            charged = state.ledger.claims[pod.uid].charged
            with state.ledger.what_if():
                for name in gang.placeholders.leaving:
                    state.ledger.put(name, None)
                for uid, each in gang.members.all.items():
                    if each.eviction or membership(each.pod).slipped:
                        state.ledger.put(uid, None)
                over = state.ledger.exceeded(gang.owner, charged)
            hold = membership(pod).hold
            if cause := hold if hold and hold.code == Code.NO_QUEUE else over:
                evict(gang, [pod], Eviction(f"it started while the webhook was down, and {cause}", state.now))


def _is_broken(gang: Gang) -> bool:
    seats = gang.seats.minimum
    if seats.lost or (seats.loose and seats.filled):
        return True
    if gang.spec.elastic:
        return False
    groups = gang.members.groups.items()
    return awaits_blocked_member(gang) or any(
        count.failing_to_start and _missing_from(gang, name) > 0 for name, count in groups
    )
