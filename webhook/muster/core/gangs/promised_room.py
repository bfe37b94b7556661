"""Room that is promised to a preemptor while its victims leave."""

from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from muster.core.gangs.eviction import AFTER_THE_RECORD, is_stopping, patience_for
from muster.core.gangs.holding import drop_promise, hold_again, hold_seats, remove_seats
from muster.core.gangs.losses import EXIT_SLACK
from muster.core.gangs.told_victims import evict_those_due
from muster.core.gangs.whereabouts import demand_now
from muster.core.room.fit import plan
from muster.core.room.ledger import Ledger
from muster.core.room.ranking import seats_in
from muster.core.state.gang import AS_A_WHOLE, MINIMUM, REPAIR, Gang, PromisedRoom
from muster.core.state.phases import Step
from muster.core.state.seats import Promised, Seat
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.constraints import Shape
from muster.core.values.events import EventReason
from muster.core.values.resources import FrozenMap, Tally, add, tally, total
from muster.core.values.timing import NEVER


def follow(state: State, gang: Gang, touched: Collection[str]) -> None:
    for seat in gang.touched_seats(touched):
        member = gang.members.all.get(seat.pod)
        if not isinstance(seat.state, Promised):
            continue
        if seat.extra and seat.stands_for:
            released = gang.members.all.get(seat.stands_for)
            if not (released and released.lacks_a_node):
                remove_seats(gang, [seat])
                gang.touch()
        elif seat.pod and not (member and member.is_ready):
            if seat.extra:
                cancel(state, gang, seat.pod)
            elif MINIMUM in gang.promised:
                cancel(state, gang, MINIMUM)
            else:  # A lost seat waits for the next replacement.
                gang.put_seat(replace(seat, pod=""))
    if AS_A_WHOLE in touched:
        for name, room in list(gang.promised.items()):
            _follow(state, gang, name, room)


def _follow(state: State, gang: Gang, name: str, room: PromisedRoom) -> None:
    seats = list(gang.touched_seats(room.seats))
    if not seats:  # The gang has become whole without them.
        del gang.promised[name]
        gang.touch()
        return
    victims = list(filter(None, map(state.member, room.victims)))
    evictions = [each.eviction for each in victims if each.eviction]
    due = [(each.pod.gone_by or 0) + EXIT_SLACK if each.pod.is_leaving else room.deadline for each in victims]
    placed = [] if victims else _as_promised(state, gang, room, seats)
    # Until its evictions have been asked for, a refusal could still spare the victims.
    if not placed and not any(is_stopping(each) and each.ask_at == AFTER_THE_RECORD for each in evictions):
        placed = _elsewhere(state, gang, room, seats)
    if placed:
        del gang.promised[name]
        if name == REPAIR:
            # Victims can take longer to stop than the gang's timeout, and they must not have gone for nothing.
            gang.deadlines.move_for_repair(max(gang.deadlines.repair or 0, state.now + gang.timeout))
            hold_again(state, gang, placed)
        else:
            hold_seats(state, gang, placed)
    elif any(seat.node not in state.ledger.matching(seat.shape.nodes) for seat in seats):
        cancel(state, gang, name, "a node that was being cleared for it no longer takes it")
    elif due and state.now >= min(due):
        cancel(state, gang, name, "a preempted pod has not left in time")
    elif due or (due := [when for when in _others_leave_by(state, room) if when > state.now]):
        state.look_again(gang, min(due))
        evict_those_due(state, gang, name, victims)
    else:
        cancel(state, gang, name, "the room that was freed for it is no longer there")


def cancel(state: State, gang: Gang, name: str, why: str = "") -> None:
    drop_promise(gang, name)
    if name == MINIMUM:
        gang.move(Step.GAVE_BACK)
    if why and (asker := gang.members.all[name].pod if name in gang.members.all else gang.founder()):
        state.do(Announce(asker, EventReason.PREEMPTION_REPLANNED, f"{why}; planning again"))


def _others_leave_by(state: State, room: PromisedRoom) -> list[float]:
    """Returns when each pod that is leaving should be gone. The promise counted on them all, not just its victims."""
    ends = []
    for name, claim in state.ledger.leaving.items():
        member = state.member(name)
        if claim.leaves_by != NEVER:
            ends.append((claim.leaves_by or 0) + EXIT_SLACK)
        elif member and member.eviction and member.eviction.stops_at:
            ends.append(max(room.deadline, member.eviction.stops_at + patience_for(1)))
        else:
            ends.append(room.deadline)
    return ends


def _as_promised(state: State, gang: Gang, promised: PromisedRoom, seats: list[Seat]) -> list[tuple[Seat, str]]:
    ledger = state.ledger
    with ledger.what_if():
        for name in ledger.promised.keys() - {seat.id for seat in seats}:
            ledger.put(name, None)
        places = {(seat.node, seat.shape) for seat in seats}
        is_free = not ledger.exceeded(gang.owner, promised.quota) and all(
            (room := ledger.matching(shape.nodes).get(node))
            and all(room.free[name] >= 0 for name in shape.request)
            and (not shape.devices or room.devices_needed(lambda _: True) is not None)
            for node, shape in places
        )
    return [(seat, seat.node) for seat in seats] if is_free else []


def _elsewhere(state: State, gang: Gang, promised: PromisedRoom, seats: list[Seat]) -> list[tuple[Seat, str]]:
    """Returns other nodes for the seats, if any have room. A preemptor takes whatever room comes free first."""
    ledger = state.ledger
    if _lacks_seats(ledger, seats):
        return []
    with ledger.what_if():
        for seat in seats:
            ledger.put(seat.id, None)
        request = total(seat.shape.charge for seat in seats if not (seat.extra and seat.stands_for))
        request = FrozenMap({name: request[name] for name in promised.quota if name in request})
        result = ledger.over_quota(gang.owner, gang.app, request) or plan(ledger, demand_now(state, gang, seats))
    return [(seats[index], node) for index, node in result.items()] if isinstance(result, dict) else []


def _lacks_seats(ledger: Ledger, seats: list[Seat]) -> bool:
    """Whether a count shows that the commonest seats cannot fit. It saves a plan each time that a victim leaves."""
    places = Counter((seat.node, seat.shape) for seat in seats)
    shapes: Counter[Shape] = Counter()
    own: dict[str, Tally] = defaultdict(tally)
    for (node, shape), count in places.items():
        shapes[shape] += count
        add(own[node], shape.request, count)
    ((shape, needed),) = shapes.most_common(1)
    rooms, found = ledger.matching(shape.nodes), ledger.seats_for(shape)
    for node, held in own.items():
        if room := rooms.get(node):
            add(held, room.free)
            found += seats_in(held, shape.request) - seats_in(room.free, shape.request)
    return found < needed
