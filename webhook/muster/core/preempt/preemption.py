"""Plans a preemption, and carries it out. Nothing is evicted until the whole ask is known to fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from muster.core.gangs.asks import take_seats
from muster.core.gangs.eviction import AFTER_THE_RECORD, action_for, evict, evict_whole
from muster.core.gangs.holding import give_back, remove_seats
from muster.core.gangs.losses import EXIT_SLACK
from muster.core.gangs.telling import record_of
from muster.core.preempt.rights import Rights
from muster.core.preempt.victim_search import VictimSearch
from muster.core.preempt.victims import Bounds, Victim, candidates, holds_room
from muster.core.room.fit import Plan, plan
from muster.core.state.agenda import NEVER, Need, Wait
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, Gang, PromisedRoom
from muster.core.state.members import Eviction
from muster.core.state.phases import Step
from muster.core.state.seats import Promised
from muster.core.state.whole import State
from muster.core.values.actions import Announce, Evict, Preempt
from muster.core.values.model import Phase
from muster.core.values.reasons import NoRoom

EVICTION_PATIENCE = 30.0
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


@contextmanager
def without_leavers(state: State) -> Iterator[None]:
    """As the cluster will be once terminating pods are gone. One that is overdue is not counted on."""
    with state.ledger.what_if():
        for name, claim in list(state.ledger.leaving.items()):
            if state.now < (claim.leaves_by or 0) + EXIT_SLACK:
                state.ledger.put(name, None)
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
    if state.now < (due := ask.created + leaf.properties.preemption_delay):
        return Objection(f"not for another {due - state.now:.0f}s (preemption.delay)", until=due)
    if state.ledger.resource_quota_blocker(ask.owner.namespace, ask.unborn):
        return Objection(
            "its ResourceQuota would not let it start anyway", ((Need.RESOURCE_QUOTA, ask.owner.namespace),)
        )
    rights = Rights(accounts, ask)
    if not rights.owed and not leaf.properties.preempt_within:
        words = "it would take its queue past its guarantee, or asks for nothing that is guaranteed"
        return Objection(words, tuple((Need.QUOTA, path) for path in guarantors))
    return rights


def when_it_could_preempt(state: State, ask: Ask) -> Objection:
    """For an ask that fits now, and would need victims if other work took the room first."""
    rights = _rights(state, ask)
    return rights if isinstance(rights, Objection) else Objection("it needs no victims", (Need.VICTIMS,))


def _search(state: State, ask: Ask, rights: Rights) -> tuple[Rights, list[Victim], Plan] | Objection:
    within_reach = [gang for gang in state.gangs.values() if holds_room(gang) and rights.might_allow(gang)]
    bounds = Bounds(state, rights.floors, ask.request, _short_of(state, ask))
    choices = candidates(state, filter(bounds.might_allow_part_of, within_reach), rights.allow)
    with without_leavers(state):
        found = VictimSearch(state.ledger, ask, choices, bounds).cheapest()
    if found and (found[0] or rights.owed):
        return rights, *found
    words = "it would not fit even after every eviction that guarantees and PodDisruptionBudgets allow"
    if not within_reach:
        words = f"all other work is outside the fence at {rights.fence.path}, has a higher priority, or is shielded"
    return Objection(words, (Need.VICTIMS, Need.NEIGHBOURS) if ask.by_labels else (Need.VICTIMS,))


def plan_preemption(state: State, ask: Ask) -> tuple[Rights, list[Victim], Plan] | Objection:
    """Changes nothing. Returns the victims and the nodes, or why there are none."""
    rights = _rights(state, ask)
    return rights if isinstance(rights, Objection) else _search(state, ask, rights)


def try_preemption(state: State, ask: Ask, may_take: Callable[[Plan], bool] = lambda _: True) -> Objection | None:
    """`may_take` judges a plan that evicts nobody, and only waits for pods that are leaving anyway."""
    rights = _rights(state, ask)
    if isinstance(rights, Objection):
        return rights
    if state.now < ask.lane.searches_at:
        return Objection("it has just searched for victims", until=ask.lane.searches_at)
    planned = _search(state, ask, rights)
    if isinstance(planned, Objection):
        ask.lane.searches_at = state.now + len(state.ledger.claims) // 1000 * _REST_PER_THOUSAND_PODS
        return planned
    _, victims, where = planned
    if not victims and not may_take(where):
        return Objection("the room that is coming free is kept for a reservation", (Need.VICTIMS,))
    who = f"{ask.owner.namespace}/{ask.gang.members.all[ask.name].pod.name if ask.gang.lone else ask.gang.key.name}"
    evictions = []
    for victim in victims:
        message = f"preempted for {who}: {rights.rule(_gang_of(state, victim))}"
        evictions.append(evict_victim(state, victim, Eviction(message, AFTER_THE_RECORD, preempted=True)))
    promise(state, ask, where, [each for each in evictions if each.pods], state.now + EVICTION_PATIENCE)
    return None


def _short_of(state: State, ask: Ask) -> set[str]:
    short = {
        name
        for account in state.ledger.accounts.of(ask.owner)
        for name, limit in account.max.items()
        if account.used[name] + ask.request.get(name, 0) > limit
    }
    result = plan(state.ledger, ask.demand)
    return short.union(result.lacking) if isinstance(result, NoRoom) else short


def _gang_of(state: State, victim: Victim) -> Gang:
    return state.gang_of[victim.pods[0].uid] if victim.pods else [*victim.whole, *dict(victim.seats)][0]


def evict_victim(state: State, victim: Victim, eviction: Eviction) -> Evict:
    """Takes the victim's unused seats, and marks its pods so that their room is counted as leaving."""
    gang = _gang_of(state, victim)
    if not victim.pods and (founder := gang.founder()):
        state.do(Announce(founder, "Preempted", f"a seat that it was not using yet was {eviction.message}"))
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
        seats, tuple(map(where.__getitem__, sorted(where))), victims, whole, deadline
    )
    if ask.name == MINIMUM:
        gang.deadline = None
        gang.move(Step.PROMISED)
    gang.touch()
    if evictions:
        gang.saved = record_of(state, gang)
        state.do(Preempt(gang.key, ask.name, gang.saved, tuple(evictions)))
