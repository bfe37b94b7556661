"""Puts a seat on a node, by a placeholder or a nomination, and takes it off again."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from muster.core.state.gang import REPAIR, Gang
from muster.core.state.members import Release
from muster.core.state.phases import Step
from muster.core.state.seats import Held, Nominated, NoNode, Seat
from muster.core.state.whole import State
from muster.core.values.actions import NewPlaceholder, Nominate, Reserve, pod_of
from muster.core.values.constraints import Shape
from muster.core.values.model import Phase


def hold_seats(state: State, gang: Gang, placed: list[tuple[Seat, str]]) -> None:
    """Starts to hold seats that were just granted, each on its node. One without a node is left to an autoscaler."""
    if not placed[0][0].extra:
        if gang.deadlines.seats is None or not gang.retry.failures:
            gang.deadlines.move_for_seats(state.now + gang.timeout)
        gang.move(Step.GRANTED)
    by_nomination = state.ledger.accounts.leaf(gang.owner).properties.by_nomination
    allowed = len(placed) == 1 or (by_nomination and not gang.retry.without_nomination)
    if allowed and all(seat.pod and node for seat, node in placed):
        for seat, node in placed:
            nominate(state, gang, seat, node)
        return
    names = _shared_names(state, gang, placed)
    for seat, node in placed:
        create_placeholder(state, gang, seat, node, names.get(seat.id, ""))


def hold_again(state: State, gang: Gang, placed: list[tuple[Seat, str]]) -> None:
    """Puts seats that had lost their room on these nodes. A seat without a node is left to an autoscaler."""
    for seat, node in placed:
        member = gang.members.all.get(seat.pod)
        if seat.extra and seat.stands_for:
            _move_released_member(state, gang, seat, node)
        elif node and member and (seat.extra or member.pod.nominated == node):
            nominate(state, gang, seat, node)  # The member's own nomination would keep a placeholder off the node.
        else:
            create_placeholder(state, gang, seat, node)


def _move_released_member(state: State, gang: Gang, seat: Seat, node: str) -> None:
    """A member that is past the gate needs no placeholder. Without a node, an autoscaler sees the member itself."""
    if seat.id in gang.seats.all:
        gang.remove_seat(seat)
    member = gang.members.all[seat.stands_for]
    assert member.release
    state.do(Nominate(member.pod, node))
    release = Release(node, state.now, member.release.placeholder, corrected=True, stalled=not node)
    gang.put_member(replace(member, release=release))


def drop_promise(gang: Gang, name: str) -> None:
    """Gives up room that victims were leaving. Lost seats keep their quota, and all other seats go."""
    for seat in gang.touched_seats(gang.promised.pop(name).seats):
        if name == REPAIR and not seat.extra:
            gang.put_seat(replace(seat, state=NoNode()))
        else:
            remove_seats(gang, [seat])


def _shared_names(state: State, gang: Gang, placed: list[tuple[Seat, str]]) -> dict[str, str]:
    """Returns placeholder names by seat. Like members on one node are released together, so they can share one.

    Members that do not exist yet share only in a Job, whose controller makes them all without waiting for any to run.
    """
    if gang.spec.elastic or any(seat.shape.order_matters for seat, _ in placed):
        return {}
    alike: dict[tuple[str, str, Shape], list[Seat]] = defaultdict(list)
    for seat, node in placed:
        if (seat.pod or is_new_job(gang)) and node and not seat.shape.minds_neighbours:
            alike[node, seat.group, seat.shape].append(seat)
    pods = ((_new_name(state, gang, seats[0], node), seats) for (node, *_), seats in alike.items() if seats[1:])
    return {seat.id: f"{pod}#{number}" for pod, seats in pods for number, seat in enumerate(seats)}


def is_new_job(gang: Gang) -> bool:
    """Whether the gang is a Job of which no member has been released."""
    return gang.job is not None and not (gang.clock.has_run or gang.members.running)


def stop_sharing(gang: Gang, placeholders: Iterable[str]) -> None:
    """Takes every seat off its node that shares a pod with one of these placeholders. Each is then held by itself."""
    if pods := {pod_of(name) for name in placeholders if name != pod_of(name)}:
        for seat in gang.seats:
            if pod_of(seat.placeholder) in pods:
                let_go(gang, seat)


def _new_name(state: State, gang: Gang, seat: Seat, node: str) -> str:
    # A create can succeed and still time out, and its retry must not reserve twice. So the name is fixed, and
    # since it covers the node and the size, a placeholder that has it already is the one that was meant.
    name, seen = "", gang.placeholders.seen
    while not name or name in seen or f"{name}#0" in seen:
        identity = (*gang.key, seat.group, node, sorted(seat.shape.request.items()), gang.next_serial(), int(state.now))
        name = f"{_stem(gang.key.name)}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
    return name


@lru_cache(maxsize=64)
def _stem(name: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "-" for c in name.lower()[:40]).strip("-") or "gang"


def create_placeholder(state: State, gang: Gang, seat: Seat, node: str, name: str = "") -> None:
    seat, placeholders = gang.on_its_flavor(seat, node), gang.own_placeholders()
    name = name or _new_name(state, gang, seat, node)
    deadline = None if seat.extra else gang.deadlines.repair if seat.lost else gang.deadlines.seats
    if deadline is None or (seat.lost and deadline <= state.now):
        deadline = state.now + gang.timeout
    labels, topologies = gang.want(seat).labels, (gang.spec.topology, gang.group_named(seat.group).topology)
    if seat.former in placeholders.leaving:  # Two placeholders for one seat could pass a max.
        placeholders.to_drop.append(seat.former)
    placeholders.to_create.append(
        NewPlaceholder(name, seat.group, seat.shape, node, gang.priority, deadline, labels, *topologies)
    )
    gang.put_seat(replace(seat, state=Held(name, node, pinned=bool(node))))


def must_show_nomination(gang: Gang, seat: Seat, node: str) -> bool:
    """Whether the member's nomination has yet to be written. A gang starts only once kube-scheduler sees them all."""
    is_one_of_many = gang.phase is Phase.RESERVING and sum(gang.minimum.values()) > 1
    return is_one_of_many and gang.members.all[seat.pod].pod.nominated != node


def nominate(state: State, gang: Gang, seat: Seat, node: str) -> None:
    if asks := must_show_nomination(gang, seat, node):
        state.do(Nominate(gang.members.all[seat.pod].pod, node))
    gang.put_seat(replace(seat, state=Nominated(node, is_firm=not asks)))


def let_go(gang: Gang, seat: Seat) -> Seat:
    """Takes the seat off its node, and returns it. The seat keeps its quota."""
    for name in placeholders_of(seat):
        gang.drop_placeholder(name)
    return gang.put_seat(replace(seat, state=NoNode(seat.home), former=seat.placeholder or seat.former))


def remove_seats(gang: Gang, seats: Iterable[Seat]) -> None:
    """Removes the seats from the gang. Their room stays charged until their placeholders are gone."""
    for seat in list(seats):
        for name in placeholders_of(seat):
            gang.drop_placeholder(name)
        gang.charge_until_gone(seat.placeholder or seat.former, seat.shape, seat.home)
        gang.remove_seat(seat)


def give_back(gang: Gang) -> None:
    gang.promised.clear()
    remove_seats(gang, gang.seats)
    if gang.phase not in (Phase.QUEUED, Phase.FINISHED):
        gang.move(Step.GAVE_BACK)


def placeholders_of(seat: Seat) -> tuple[str, ...]:
    match seat.state:
        case Held(placeholder):
            return (placeholder,)
        case Nominated(replaces=replaces):
            return replaces
    return ()


def write_placeholders(state: State, gang: Gang) -> None:
    placeholders = gang.placeholders
    if placeholders.to_drop or placeholders.to_create:
        stop_sharing(gang, placeholders.to_drop)  # A seat must not look firm while its pod is being deleted.
        dropped = dict.fromkeys(placeholders.to_drop)
        wanted = tuple(new for new in placeholders.to_create if new.name not in dropped)
        state.do(Reserve(gang.key, tuple(dropped), wanted))
        placeholders.to_drop, placeholders.to_create = [], []
