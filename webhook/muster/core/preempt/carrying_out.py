"""Carries out a preemption that the policy has decided: marks the victims, and promises their room to the asker."""

from msgspec.structs import replace

from muster.core.gangs.asks import take_seats
from muster.core.gangs.eviction import AFTER_THE_RECORD, action_for, evict, evict_whole, party_of, preemption_of
from muster.core.gangs.holding import give_back, remove_seats
from muster.core.gangs.status import note_saved, record_of
from muster.core.preempt.rights import Rights
from muster.core.preempt.victims import Victim
from muster.core.room.demand import Plan
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, Gang, PromisedRoom
from muster.core.state.members import Eviction
from muster.core.state.phases import Step
from muster.core.state.seats import Promised
from muster.core.state.whole import State
from muster.core.values.actions import Announce, Evict, Preempt
from muster.core.values.model import Phase

# How long victims have to begin stopping before the preemptor plans again.
_EVICTION_PATIENCE, _PATIENCE_PER_POD = 30.0, 0.05


def preempt_for(state: State, ask: Ask, rights: Rights, victims: list[Victim], where: Plan) -> None:
    asker, evictions = party_of(ask.gang), []
    for victim in victims:
        message = f"preempted for {asker}: {rights.rule(_gang_of(state, victim))}"
        eviction = Eviction(message, AFTER_THE_RECORD, preempted=True, asker=asker, decided=state.now)
        evictions.append(evict_victim(state, victim, eviction))
    patience = _EVICTION_PATIENCE + _PATIENCE_PER_POD * sum(len(victim.pods) for victim in victims)
    promise(state, ask, where, [each for each in evictions if each.pods], state.now + int(patience))


def _gang_of(state: State, victim: Victim) -> Gang:
    return state.gang_of[victim.pods[0].uid] if victim.pods else [*victim.whole, *dict(victim.seats)][0]


def evict_victim(state: State, victim: Victim, eviction: Eviction) -> Evict:
    """Takes the victim's unused seats, and marks its pods so that their room is counted as leaving."""
    gang = _gang_of(state, victim)
    if not victim.pods and (founder := gang.founder()):
        message = f"a seat that it was not using yet was {eviction.message}"
        state.do(Announce(founder, "Preempted", message, preemption_of(gang, eviction, seat=True)))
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


def promise(state: State, ask: Ask, where: Plan, evictions: list[Evict], deadline: float) -> None:
    gang = ask.gang
    seats = tuple(gang.put_seat(replace(seat, state=Promised(node))).id for seat, node in take_seats(state, ask, where))
    victims = tuple(dict.fromkeys(pod.uid for each in evictions for pod in each.pods))
    whole = tuple(uid for uid in victims if state.gang_of[uid].evicting)
    gang.promised[ask.name] = PromisedRoom(
        seats, tuple(map(where.__getitem__, sorted(where))), victims, whole, deadline, ask.request
    )
    if ask.name == MINIMUM:
        gang.deadlines.move_for_seats(None)
        gang.move(Step.PROMISED)
    gang.touch()
    if evictions:
        note_saved(gang, record := record_of(state, gang))
        state.do(Preempt(gang.key, ask.name, record, tuple(evictions)))
