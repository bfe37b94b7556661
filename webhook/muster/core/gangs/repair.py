"""A running gang: keeps a seat for each member that is lost, and ends up whole or evicted."""

import dataclasses
from collections.abc import Collection, Iterable
from itertools import chain, islice

from msgspec.structs import replace

from muster.core.gangs import seating
from muster.core.gangs.eviction import evict, evict_whole
from muster.core.gangs.handover import awaits_member_on_hold
from muster.core.gangs.holding import remove_seats
from muster.core.state.gang import Gang
from muster.core.state.members import Eviction, Member
from muster.core.state.seats import Seat, Unplaced
from muster.core.state.whole import State
from muster.core.values.model import membership
from muster.core.values.reasons import Refused


def note_stranded(state: State, gang: Gang, touched: Iterable[str]) -> None:
    for member in gang.touched_members(touched) if gang.spec.groups else ():
        if member.stranded != (bool(member.pod.node) and not state.ledger.node(member.pod.node)):
            gang.put_member(member := replace(member, stranded=not member.stranded))
            if member.stranded:
                gang.lost += (member,)


def keep_whole(state: State, gang: Gang, touched: Collection[str]) -> None:
    lost, gang.lost = gang.lost, ()
    state.decision.seats_lost += 0 if gang.lone else len(lost)
    for member in lost:
        _reopen(gang, member)
    if gang.seats.all:
        seating.match_members(state, gang, touched)
        seating.check_holds(state, gang, touched)
        _drop_unused(state, gang)
    _balance(gang)
    _check_slipped(state, gang, touched)
    if is_broken := _is_broken(gang):
        gang.repair_deadline = gang.repair_deadline or state.now + gang.timeout
    elif not gang.members.at_the_gate:  # A gate that is refused each time must not restart the clock each time.
        gang.repair_deadline = None
    if gang.seats.all and seating.replan(state, gang, touched):
        extras = [seat for seat in gang.touched_seats(gang.seats.unplaced) if seat.extra]
        if extras and isinstance(gang.retry.reason, Refused) and state.now >= gang.retry.at:
            gang.back_off(gang.retry.reason, state.now)
        remove_seats(gang, extras)
        gang.set_retry(replace(gang.retry, avoid=frozenset()))
    if is_broken and gang.repair_deadline is not None and state.now >= gang.repair_deadline:
        _give_up(state, gang)
    if gang.seats.minimum.open == gang.seats.minimum.lost:
        gang.deadline = None


def _reopen(gang: Gang, member: Member) -> None:
    pod, group = member.pod, member.group
    if gang.members.of(group).running + gang.seats.of(group).open < gang.minimum.get(group, 0):
        stands_for = pod.uid if member.stranded else ""
        gang.add_seat(Seat(group, pod.shape, pod.labels, lost=True, hold=Unplaced(pod.node), stands_for=stands_for))


def _drop_unused(state: State, gang: Gang) -> None:
    if gang.seats.minimum.open > gang.seats.minimum.lost and (gang.deadline is None or state.now >= gang.deadline):
        vacant = gang.seats.vacant.items()
        ids = [each for group, ids in vacant if gang.spec.elastic or not gang.members.of(group).on_hold for each in ids]
        remove_seats(gang, (seat for seat in gang.touched_seats(ids) if not seat.lost))


def _balance(gang: Gang) -> None:
    """Open seats and running members add up to the minimum. A gap that has no seat lowers it."""
    for group, minimum in gang.minimum.items():
        running, seats = gang.members.of(group).running, gang.seats.of(group).open
        if running + seats < minimum:
            gang.minimum[group] = running + seats
        elif surplus := min(running + seats - minimum, seats):
            vacant = map(gang.seats.all.__getitem__, reversed(gang.seats.vacant.get(group, {})))
            filled = (s for s in reversed(gang.seats.all.values()) if s.group == group and s.pod and not s.extra)
            remove_seats(gang, islice(chain(vacant, filled), surplus))  # Other members have taken their place.


def _check_slipped(state: State, gang: Gang, touched: Iterable[str]) -> None:
    for member in gang.touched_members(touched):
        pod = member.pod
        if membership(pod).slipped and member.is_running:
            checked = dataclasses.replace(pod, member=dataclasses.replace(membership(pod), slipped=False))
            gang.put_member(replace(member, pod=checked))
            with state.ledger.what_if():
                for name in gang.placeholders.leaving:
                    state.ledger.put(name, None)
                for uid, each in gang.members.all.items():
                    if each.eviction or membership(each.pod).slipped:
                        state.ledger.put(uid, None)
                over = state.ledger.exceeded(gang.owner, pod.shape.request)
            if over:
                evict(gang, [pod], Eviction(f"it started while the webhook was down, and {over}", state.now))


def _is_broken(gang: Gang) -> bool:
    seats = gang.seats.minimum
    if seats.lost or (seats.loose and seats.filled):
        return True
    if gang.spec.elastic:
        return False
    return awaits_member_on_hold(gang) or any(
        count.adrift and count.running - count.adrift + gang.seats.of(group).open < gang.minimum.get(group, 0)
        for group, count in gang.members.groups.items()
    )


def _give_up(state: State, gang: Gang) -> None:
    # A Job decides by itself whether to replace a pod. If it made none, nothing is missing.
    is_settled = not gang.members.waiting and not any(member.release for member in gang.members)
    if gang.spec.elastic or (gang.job and is_settled):
        remove_seats(gang, (seat for seat in gang.seats if not seat.extra and not (seat.pod and seat.hold.is_firm)))
        gang.repair_deadline = None
    else:
        message = f"its gang lost a seat and was not whole again within {gang.timeout:g}s"
        evict_whole(gang, Eviction(message, state.now))
