"""Carries out a preemption that the policy has decided: marks the victims, and promises their room to the asker."""

from msgspec.structs import replace

from muster.core.gangs.asks import take_seats
from muster.core.gangs.eviction import (
    AFTER_THE_RECORD,
    action_for,
    evict,
    evict_whole,
    party_of,
    patience_for,
    preemption_of,
)
from muster.core.gangs.holding import give_back, remove_seats
from muster.core.gangs.notice import preemption_time
from muster.core.gangs.status import note_saved, record_of
from muster.core.preempt.rights import Rights
from muster.core.preempt.victims import Victim
from muster.core.room.demand import Plan
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, Gang, PromisedRoom
from muster.core.state.members import Eviction
from muster.core.state.phases import Step
from muster.core.state.seats import Promised
from muster.core.state.stops import Stop, ToldVictims
from muster.core.state.whole import State
from muster.core.values.actions import Announce, Evict, Preempt
from muster.core.values.events import EventReason
from muster.core.values.model import Phase


def preempt_for(state: State, ask: Ask, rights: Rights, victims: list[Victim], where: Plan) -> None:
    asker, evictions = party_of(ask.gang), []
    stop_times = [preemption_time(state, victim.pods) for victim in victims]
    notice_ends = end_of_notice(state, stop_times)
    for victim, stops_at in zip(victims, stop_times, strict=True):
        message = f"preempted for {asker}: {rights.rule(_gang_of(state, victim))}"
        eviction = Eviction(message, AFTER_THE_RECORD, preempted=True, asker=asker, decided=state.now)
        if notice_ends and victim.pods:
            eviction = replace(eviction, awaits_notice=True, stops_at=stops_at)
        evictions.append(evict_victim(state, victim, eviction))
    deadline = state.now + patience_for(sum(len(victim.pods) for victim in victims))
    promise(state, ask, where, [each for each in evictions if each.pods], deadline, notice_ends)


def end_of_notice(state: State, stop_times: list[float | None]) -> float:
    """Returns when the last victim's notice ends, or 0 if all can be evicted now."""
    return max((at for at in stop_times if at is not None and at > state.now), default=0)


def add_stops(stops: dict[Gang, list[Stop]], state: State, victim: Victim, at: float, message: str) -> None:
    """Adds the stops that the victim's pods are to be told of."""
    for gang in victim.whole:
        stops.setdefault(gang, []).append(Stop(at, f"it is {message}"))
    if not victim.whole:
        for pod in victim.pods:
            stops.setdefault(state.gang_of[pod.uid], []).append(Stop(at, f"it is {message}", pod.uid))


def _gang_of(state: State, victim: Victim) -> Gang:
    return state.gang_of[victim.pods[0].uid] if victim.pods else [*victim.whole, *dict(victim.seats)][0]


def evict_victim(state: State, victim: Victim, eviction: Eviction) -> Evict:
    """Takes the victim's unused seats, and marks its pods so that their room is counted as leaving."""
    gang = _gang_of(state, victim)
    if not victim.pods and (founder := gang.founder()):
        message = f"a seat held for a member that had not started was {eviction.message}"
        state.do(Announce(founder, EventReason.PREEMPTED, message, preemption_of(gang, eviction, seat=True)))
    for holder, seat in victim.seats:
        remove_seats(holder, holder.touched_seats([seat.id]))
    for each in victim.whole:
        if each.phase is Phase.RUNNING and each.members.running:
            # With no pod to evict, no result will come to confirm it.
            evict_whole(each, eviction if victim.pods else replace(eviction, ask_at=state.now))
        else:
            give_back(each)
    if not victim.whole:
        evict(gang, victim.pods, eviction)
    return action_for(state, victim.pods, eviction)


def promise(state: State, ask: Ask, where: Plan, evictions: list[Evict], deadline: float, notice_ends: float) -> None:
    """Promises the room. The evictions are asked for now, unless victims have notice until `notice_ends`."""
    gang = ask.gang
    seats = tuple(gang.put_seat(replace(seat, state=Promised(node))).id for seat, node in take_seats(state, ask, where))
    victims = tuple(dict.fromkeys(pod.uid for each in evictions for pod in each.pods))
    whole = tuple(uid for uid in victims if state.gang_of[uid].evicting)
    nodes = tuple(map(where.__getitem__, sorted(where)))
    if notice_ends:
        deadline = max(deadline, notice_ends + patience_for(len(victims)))
        state.giving_notice.setdefault(gang, {})[ask.name] = ToldVictims(victims, notice_ends)
    gang.promised = gang.promised or {}
    gang.promised[ask.name] = PromisedRoom(seats, nodes, victims, whole, deadline, ask.request)
    if ask.name == MINIMUM:
        gang.deadlines.move_for_seats(None)
        gang.move(Step.PROMISED)
    gang.touch()
    if evictions:
        note_saved(gang, record := record_of(state, gang))
        state.do(Preempt(gang.key, ask.name, record, () if notice_ends else tuple(evictions)))
