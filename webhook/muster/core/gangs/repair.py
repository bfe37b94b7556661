"""A running gang: keeps a seat for each member that is lost, and ends up whole or evicted."""

import dataclasses
from collections.abc import Collection, Hashable, Iterable
from itertools import chain, islice

from msgspec.structs import replace

from muster.core.gangs import losses, seating
from muster.core.gangs.eviction import evict, evict_whole
from muster.core.gangs.handover import awaits_member_on_hold
from muster.core.gangs.holding import give_back, remove_seats
from muster.core.state.gang import Gang
from muster.core.state.members import Eviction, Member
from muster.core.state.seats import Seat, Unplaced
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.causes import Code
from muster.core.values.model import membership
from muster.core.values.reasons import BROKE_UP, Refused

_FIRST_PAUSE, _LONGEST_PAUSE = 1 / 15, 4  # In timeouts: by default from a minute to an hour.


def keep_whole(state: State, gang: Gang, touched: Collection[str]) -> None:
    lost, gang.lost = gang.lost, ()
    state.decision.seats_lost += 0 if gang.lone else len(lost)
    for group in spec.groups if gang.job and (spec := membership(gang.job).spec) else ():
        gang.minimum[group.name] = min(group.minimum, gang.minimum.get(group.name, 0))  # It may have been scaled down.
    for member in lost:
        _reopen(state, gang, member)
    if gang.seats.all:
        seating.match_members(state, gang, touched)
        seating.check_holds(state, gang, touched)
        losses.drop_unwanted_seats(state, gang)
        if _is_past_deadline(state, gang) and not gang.spec.elastic and _lacks_wanted_pods(state, gang):
            _break_up(state, gang, f"its gang's pods were not all created within {gang.timeout:g}s")
            return
        _drop_unused(state, gang)
    _balance(gang)
    _check_slipped(state, gang, touched)
    stuck = losses.note_stuck(state, gang, touched)
    if is_broken := _is_broken(gang):
        if stuck and not gang.spec.elastic:
            _break_up(state, gang, f"{stuck.pod.name} of its gang did not start on its node within {gang.timeout:g}s")
            return
        gang.repair_deadline = gang.repair_deadline or state.now + gang.timeout
    elif not gang.members.at_the_gate:  # A gate that is refused each time must not restart the clock each time.
        gang.repair_deadline = None
    if gang.seats.all and seating.replan(state, gang, touched):
        if gang.job and gang.members.waiting and not (gang.members.running or gang.has_run):
            give_back(gang)  # Nothing has started, so it can wait whole.
            gang.deadline = gang.repair_deadline = None
            return
        extras = [seat for seat in gang.touched_seats(gang.seats.unplaced) if seat.extra]
        if extras and isinstance(gang.retry.reason, Refused) and state.now >= gang.retry.at:
            gang.back_off(gang.retry.reason, state.now)
        remove_seats(gang, extras)
        gang.set_retry(replace(gang.retry, avoid=frozenset()))
    if is_broken and gang.repair_deadline is not None and state.now >= gang.repair_deadline:
        _give_up(state, gang)
    if gang.seats.minimum.open == gang.seats.minimum.lost:
        gang.deadline = None


def _reopen(state: State, gang: Gang, member: Member) -> None:
    pod, group = member.pod, member.group
    if gang.members.of(group).running + gang.seats.of(group).open < gang.minimum.get(group, 0):
        stands_for = pod.uid if member.stranded else ""
        seat = Seat(group, pod.shape, pod.labels, lost=True, hold=Unplaced(pod.node), stands_for=stands_for)
        if pod.flavor and not state.ledger.node(pod.node):
            seat = replace(seat, shape=state.ledger.flavors.apply(pod.shape, pod.flavor))
        gang.add_seat(replace(seat, workload=membership(pod).workload))


def _is_past_deadline(state: State, gang: Gang) -> bool:
    return gang.seats.minimum.open > gang.seats.minimum.lost and (gang.deadline is None or state.now >= gang.deadline)


def _lacks_wanted_pods(state: State, gang: Gang) -> bool:
    """They would come later, one by one, to a gang that has run without them."""
    vacant = (gang.seats.all[each] for ids in gang.seats.vacant.values() for each in ids)
    return losses.pods_to_come(state, gang) > 0 and not all(seat.lost for seat in vacant)


def _drop_unused(state: State, gang: Gang) -> None:
    if _is_past_deadline(state, gang):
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
    return awaits_member_on_hold(gang) or any(
        count.adrift and count.running - count.adrift + gang.seats.of(group).open < gang.minimum.get(group, 0)
        for group, count in gang.members.groups.items()
    )


def _give_up(state: State, gang: Gang) -> None:
    if gang.spec.elastic or _lacks_nothing(state, gang):
        remove_seats(gang, (seat for seat in gang.seats if not seat.extra and not (seat.pod and seat.hold.is_firm)))
        gang.repair_deadline = None
    else:
        _break_up(state, gang, f"its gang lost a seat and was not whole again within {gang.timeout:g}s")


def _lacks_nothing(state: State, gang: Gang) -> bool:
    """A controller that has had a whole timeout to replace a pod, and is not known to want one, meant it to go."""
    members = gang.members
    if members.waiting or losses.pods_to_come(state, gang) or any(m.release or m.stuck or m.stranded for m in members):
        return False
    return gang.job is not None or (members.controlled > 0 and not any(each.failed for each in members.groups.values()))


def _break_up(state: State, gang: Gang, message: str) -> None:
    if founder := gang.founder():
        state.do(Announce(founder, "GangBroken", message))
    first, longest = max(_FIRST_PAUSE * gang.timeout, 1), _LONGEST_PAUSE * gang.timeout
    state.back_offs.fail(breaks_of(gang), state.now, first=first, longest=longest)
    evict_whole(gang, Eviction(message, state.now))


def breaks_of(gang: Gang) -> Hashable:
    return "breaks", gang.key


def restore_breaks(state: State, gang: Gang) -> None:
    if (record := gang.saved) and record.paused_until is not None:
        state.back_offs.restore(breaks_of(gang), record.breaks, record.paused_until, _LONGEST_PAUSE * record.timeout)


def pause_if_it_broke_up(state: State, gang: Gang) -> None:
    if (until := state.back_offs.until(breaks_of(gang))) > max(state.now, gang.retry.at):
        gang.set_retry(replace(gang.retry, at=until, reason=BROKE_UP))
