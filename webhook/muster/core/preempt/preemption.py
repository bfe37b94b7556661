"""Plans a preemption, and carries it out. Nothing is evicted until the whole ask is known to fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from muster.core.gangs.asks import take_seats
from muster.core.gangs.eviction import AFTER_THE_RECORD, action_for, evict, evict_whole, party_of, preemption_of
from muster.core.gangs.holding import give_back, remove_seats
from muster.core.gangs.telling import record_of
from muster.core.preempt.rights import Rights
from muster.core.preempt.searching import Found, release_leavers, search, search_within_budget
from muster.core.preempt.victims import Victim
from muster.core.room.fit import Plan
from muster.core.state.agenda import NEVER, Need, Wait
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, Gang, PromisedRoom
from muster.core.state.members import Eviction
from muster.core.state.pace import finish
from muster.core.state.phases import Step
from muster.core.state.seats import Promised
from muster.core.state.whole import State
from muster.core.values.actions import Announce, Evict, Preempt
from muster.core.values.model import Phase

EVICTION_PATIENCE, _PATIENCE_PER_POD = 30.0, 0.05
_PROMISES_AT_ONCE = 100  # Each rewrites the gang's record, with all the others in it.
BETWEEN_SLICES = 0.02
_REST_PER_THOUSAND_PODS = 0.4  # A search that fails has looked at every pod, so it is not repeated at each event.


@dataclass(frozen=True, slots=True)
class Objection:
    """Why an ask does not preempt now, and what could change that."""

    words: str
    waits: tuple[Wait, ...] = ()
    until: float = NEVER

    def __str__(self) -> str:
        return self.words


_TURNED_OFF = Objection("the queue file turns preemption off")
_NO_GUARANTEE = Objection("its queue has no guarantee, and only a guarantee gives the right to preempt")
_NEVER_PREEMPTS = Objection("its PriorityClass says preemptionPolicy: Never")
# The loss may have failed its Job, or its node may come back. Then the victims would have gone for nothing.
_NO_REPLACEMENT = Objection("no pod has come yet to replace the one that the gang lost")


@contextmanager
def without_leavers(state: State) -> Iterator[None]:
    with state.ledger.what_if():
        finish(release_leavers(state.ledger, state.now))
        yield


def _rights(state: State, ask: Ask) -> Rights | Objection:
    accounts = state.ledger.accounts
    leaf = accounts.leaf(ask.owner)
    guarantors = [queue.path for queue in leaf.lineage() if queue.guaranteed]
    if not accounts.tree.preemption:
        return _TURNED_OFF
    if not (leaf.properties.preempt_within or guarantors):
        return _NO_GUARANTEE
    if not ask.may_preempt:
        return _NEVER_PREEMPTS
    if not ask.is_repair and state.now < (due := ask.created + leaf.properties.preemption_delay):
        return Objection(f"not for another {due - state.now:.0f}s (preemption.delay)", until=due)
    if state.ledger.resource_quota_blocker(ask.owner.namespace, ask.unborn):
        return Objection(
            "its ResourceQuota would not let it start anyway", ((Need.RESOURCE_QUOTA, ask.owner.namespace),)
        )
    if len(ask.gang.promised) >= _PROMISES_AT_ONCE:
        return Objection("many of its gang's pods are waiting for their victims already", (Need.VICTIMS,))
    rights = Rights(accounts, ask)
    if not rights.owed and not leaf.properties.preempt_within:
        words = "it would take its queue past its guarantee, or asks for nothing that is guaranteed"
        return Objection(words, tuple((Need.QUOTA, path) for path in guarantors))
    if ask.is_repair and not any(seat.pod or seat.extra for seat in ask.seats):
        return _NO_REPLACEMENT
    return rights


def awaits_replacement_to_preempt(state: State, ask: Ask) -> bool:
    """Whether a repair will have the right to preempt once the gang's controller has replaced the lost pod."""
    return _rights(state, ask) is _NO_REPLACEMENT


def when_it_could_preempt(state: State, ask: Ask) -> Objection:
    """For an ask that fits now, and would need victims if other work took the room first."""
    rights = _rights(state, ask)
    return rights if isinstance(rights, Objection) else Objection("it needs no victims", (Need.VICTIMS,))


def plan_preemption(state: State, ask: Ask) -> tuple[Rights, list[Victim], Plan] | Objection:
    """Changes nothing. Returns the victims and the nodes, or why there are none."""
    rights = _rights(state, ask)
    return rights if isinstance(rights, Objection) else _judged(ask, rights, finish(search(state, ask, rights)))


def _judged(ask: Ask, rights: Rights, found: Found) -> tuple[Rights, list[Victim], Plan] | Objection:
    if found.where and (found.victims or rights.owed):
        return rights, found.victims, found.where
    words = "it would not fit even after every eviction that guarantees, min-runtime and PodDisruptionBudgets allow"
    if not found.any_within_reach:
        words = f"all other work is outside the fence at {rights.fence.path}, has a higher priority, or is shielded"
    return Objection(words, (Need.VICTIMS, Need.NEIGHBOURS) if ask.by_labels else (Need.VICTIMS,))


def try_preemption(state: State, ask: Ask, may_take: Callable[[Plan], bool] = lambda _: True) -> Objection | None:
    """`may_take` judges a plan that evicts nobody, and only waits for pods that are leaving anyway."""
    rights, lane = _rights(state, ask), ask.findings
    if isinstance(rights, Objection):
        return rights
    if ask.lane.search and ask.lane.search.ask is not ask:
        return Objection("it is searching for victims on another flavor", (Need.VICTIMS,), state.now + 1)
    if state.now < lane.searches_at:
        return Objection("it has just searched for victims", until=lane.searches_at)
    if not (found := search_within_budget(state, ask, rights)):
        return Objection("it is searching for victims", until=state.now + BETWEEN_SLICES)
    planned = _judged(ask, rights, found)
    if isinstance(planned, Objection):
        lane.searches_at = state.now + len(state.ledger.claims) // 1000 * _REST_PER_THOUSAND_PODS
        return (
            Objection(planned.words, planned.waits, max(lane.searches_at, state.now + 1)) if found.is_dated else planned
        )
    _, victims, where = planned
    if not victims and not may_take(where):
        return Objection("the room that is coming free is kept for a reservation", (Need.VICTIMS,))
    who = f"{ask.owner.namespace}/{ask.gang.members.all[ask.name].pod.name if ask.gang.lone else ask.gang.key.name}"
    evictions = []
    for victim in victims:
        message = f"preempted for {who}: {rights.rule(_gang_of(state, victim))}"
        eviction = Eviction(message, AFTER_THE_RECORD, preempted=True, asker=party_of(ask.gang), decided=state.now)
        evictions.append(evict_victim(state, victim, eviction))
    patience = EVICTION_PATIENCE + _PATIENCE_PER_POD * sum(len(victim.pods) for victim in victims)
    promise(state, ask, where, [each for each in evictions if each.pods], state.now + int(patience))
    return None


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
    seats = tuple(gang.put_seat(replace(seat, hold=Promised(node))).id for seat, node in take_seats(state, ask, where))
    victims = tuple(dict.fromkeys(pod.uid for each in evictions for pod in each.pods))
    whole = tuple(uid for uid in victims if state.gang_of[uid].evicting)
    gang.promised[ask.name] = PromisedRoom(
        seats, tuple(map(where.__getitem__, sorted(where))), victims, whole, deadline, ask.request
    )
    if ask.name == MINIMUM:
        gang.deadline = None
        gang.move(Step.PROMISED)
    gang.touch()
    if evictions:
        gang.saved = record_of(state, gang)
        state.do(Preempt(gang.key, ask.name, gang.saved, tuple(evictions)))
