"""The names of 0.1.0 that have no direct heir. A parameter `state` is given as `cluster`: see `arguments`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from muster.compat import classes
from muster.core import door, inspection, loop, queue_records, results
from muster.core.gangs import asks, handover, holding, jobs, seating, telling
from muster.core.gangs import eviction as evicting
from muster.core.preempt import preemption
from muster.core.state import gang as gangs
from muster.core.state import members, seats
from muster.core.state.whole import State
from muster.core.values import model
from muster.core.values.actions import Action, HandOver, Preempt, Reserve, Result, SaveQueue
from muster.core.values.causes import Code, remedy
from muster.core.values.records import GangRecord, QueueRecord
from muster.reconciler.write import ordering

T = TypeVar("T")
LOOK_AGAIN_AFTER = 3.0
Asks = dict[str, list[seats.Seat]]
Cluster, Alarm, Gang, Seat, Lane, Line = (
    door.Core,
    classes.Alarm,
    classes.Gang,
    classes.Seat,
    classes.Lane,
    classes.Line,
)
Release, Promise = members.Release, gangs.PromisedRoom
Lanes, Backlog = ordering.WriteOrder, ordering.Outbox
NODE_ROOM, NODE_LIST, resource_quotas_of = classes.NODE_ROOM, classes.NODE_LIST, classes.resource_quotas_of
membership, age, seat_for, miscounted = model.membership, model.age, seats.seat_for, inspection.miscounted
check_holders, evict_doomed, start_job = seating.check_holds, evicting.follow_evictions, jobs.start_job

_queue_changes: WeakKeyDictionary[State, dict[str, QueueRecord | None]] = WeakKeyDictionary()


def _without_queues(state: State, actions: list[Action]) -> list[Action]:
    changes = _queue_changes.setdefault(state, {})
    changes.update((each.path, each.record) for each in actions if isinstance(each, SaveQueue))
    return [each for each in actions if not isinstance(each, SaveQueue)]


def decide(state: State, now: float) -> list[Action]:
    return _without_queues(state, loop.decide(state, now).actions)


def take_queue_changes(state: State) -> dict[str, QueueRecord | None]:
    queue_records.save_queues(state)
    state.decision.actions = _without_queues(state, state.decision.actions)
    return _queue_changes.pop(state)


def reserved(state: State, action: Reserve, now: float, refusal: str = "") -> None:
    results.take_result(state, Result(action, {new.name: refusal for new in action.create if refusal}), now)


def handed_over(state: State, action: HandOver, now: float, refusals: Mapping[str, str]) -> None:
    results.take_result(state, Result(action, refusals), now)


def preempted(state: State, action: Preempt, now: float, evicted: Iterable[str], refused: Mapping[str, str]) -> None:
    results.take_result(state, Result(action, refused, tuple(evicted)), now)


def take_seats(state: State, ask: Any, plan: Any) -> list[seats.Seat]:
    placed = asks.take_seats(state, ask, plan)
    return [
        ask.gang.put_seat(replace(s, hold=seats.Nominated(node) if node else seats.Unplaced())) for s, node in placed
    ]


def hold(state: State, gang: gangs.Gang, seats: list[seats.Seat]) -> None:
    holding.hold(state, gang, [(seat, seat.node) for seat in seats])


def ready_seats(gang: gangs.Gang) -> list[seats.Seat]:
    ready = (seat for seat in gang.seats if seat.pod and seat.hold.is_firm and handover.may_hand_over(gang))
    return [seat for seat in ready if seat.extra or handover.releases_minimum(gang)]


def _eviction(message: str, ask_at: float) -> members.Eviction:
    return members.Eviction(message, ask_at, preempted=message.startswith("preempted"))


def eviction(state: State, pods: Iterable[model.Pod], message: str) -> Any:
    return evicting.action_for(state, pods, _eviction(message, state.now))


def doom(state: State, gang: gangs.Gang, pods: Iterable[model.Pod], message: str, ask_at: float) -> None:
    evicting.evict(gang, pods, _eviction(message, ask_at))


def doom_whole(state: State, gang: gangs.Gang, message: str, ask_at: float) -> None:
    evicting.evict_whole(gang, _eviction(message, ask_at))


def condemn(state: State, victim: Any, message: str, ask_at: float) -> Any:
    return preemption.evict_victim(state, victim, _eviction(message, ask_at))


def plan_preemption(state: State, ask: Any) -> Any:
    planned = preemption.plan_preemption(state, ask)
    return str(planned) if isinstance(planned, preemption.Objection) else planned


def try_preemption(state: State, ask: Any) -> bool:
    return preemption.try_preemption(state, ask) is None


def record_of(gang: gangs.Gang) -> GangRecord:
    """Only the backlog knows why a gang waits in line, so that much is as it was last saved."""
    record, saved = telling.record_of(State(), gang), gang.saved
    is_in_line = saved is not None and saved.phase is record.phase is model.Phase.QUEUED and not record.message
    return saved if saved and is_in_line else record


def count_failed(gang: gangs.Gang) -> Counter[str]:
    return +Counter({group: count.failed for group, count in gang.members.groups.items()})


_PHRASES = {
    "exceeds the max": Code.EXCEEDS_MAX,
    "has left under its max": Code.AT_MAX,
    "maxapplications": Code.AT_MAX_APPLICATIONS,
    "no node matches": Code.NO_NODE_MATCHES,
    "does not tolerate": Code.TAINTED,
    "even in an empty cluster": Code.NEVER_FITS,
    "nodes with room": Code.NO_ROOM,
    "ResourceQuota": Code.AT_RESOURCE_QUOTA,
    "members of the gang to be created": Code.MISSING_MEMBERS,
    "declares its size": Code.UNDECLARED,
    "PersistentVolumeClaim": Code.NO_VOLUME,
    "PodGroup": Code.NO_POD_GROUP,
    "kept for a gang": Code.ROOM_IS_KEPT,
    "could not hold a seat": Code.SEAT_REFUSED,
    "autoscaler": Code.SCALING_UP,
    "no queue takes": Code.NO_QUEUE,
}


def remedy_for(cause: str) -> str:
    return remedy(next((code for phrase, code in _PHRASES.items() if phrase in cause), ""))
