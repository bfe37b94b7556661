"""The core's work lists and timers, and the table that says which change wakes which work.

Work that cannot go on sleeps, and names what it needs. The owner of a piece of state notes its changes. Neither
knows of the other: `WAKES` says which change meets which need.
"""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterator
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from muster.core.values.indexes import discard_under
from muster.core.values.needs import Awaited, Need
from muster.core.values.timing import NEVER

if TYPE_CHECKING:  # These modules report their changes to the agenda, so they import it.
    from muster.core.state.backlog import Lane, Size
    from muster.core.state.gang import Gang
    from muster.core.state.reservations import Holder, Line
    from muster.core.state.size_index import Peers, SizeIndex
    from muster.core.state.time_budget import Tenant

T = TypeVar("T", bound=Hashable)


class Change(StrEnum):
    """What happened. A change may come with a subject, which its comment names first."""

    GANG_CHANGED = auto()  # The gang whose member, seat, placeholder, Job or phase has changed.
    ANSWER_CHANGED = auto()  # The gang, whose minimum waits for another reason than before.
    JOB_CHANGED = auto()  # The Job's UID.
    WORKLOAD_SCALED = auto()  # The workload.
    LAST_POD_GONE = auto()  # The controller's UID.
    BATCH_BOUND = auto()  # The node.
    ROOM_FREED = auto()
    ROOM_FOR_SIZE = auto()  # A shape and a count, for which the nodes now have enough seats.
    QUOTA_FREED = auto()  # The queue, and again each ancestor.
    USAGE_CHANGED = auto()  # The queue, and again each ancestor. The root stands for the nodes too.
    END_MOVED = auto()  # As above. Running work there is now expected to end at another time.
    CLAIM_CHANGED = auto()  # No subject. A claim has changed in any way, such as by starting to leave.
    APPLICATION_STARTED = auto()  # The application.
    UNCREATED_SEAT_CHANGED = auto()  # The namespace.
    NEIGHBOUR_CHANGED = auto()  # No subject. A pod or seat came to a node, left it, or was relabelled.
    DAEMON_CHANGED = auto()
    LASTING_WORK_CHANGED = auto()  # No subject. A service or an unmanaged pod has changed.
    NODE_CHANGED = auto()  # The root queue, whose record has the cluster's size.
    NAMESPACE_RELABELLED = auto()
    RESOURCE_QUOTA_CHANGED = auto()  # The namespace.
    BUDGET_CHANGED = auto()
    SPARING_ENDED = auto()  # No subject. A pod that was safe from preemption for a while no longer is.
    OPPORTUNISTIC_WORK_CAME = auto()  # No subject. A claim has become opportunistic.
    RESERVATION_CHANGED = auto()  # The reservation's holder.
    HOLDER_LEFT = auto()  # The holder of a reservation, whose ask is granted, changed or gone.
    RESERVATION_ENDED = auto()  # No subject. A reservation has ended, or is now for other room.
    LINE_CHANGED = auto()  # The line of lanes that wait for a reservation on the same room.
    ESTIMATE_CHANGED = auto()  # The user's, recurring job's or queue's key in the history.
    HISTORY_CHANGED = auto()
    SCALE_UP_ENDED = auto()
    WORK_WAITS = auto()  # No subject. A lane waits for another reason than before.
    TURN_TAKEN = auto()  # No subject. A lane has been served, has gone to sleep, or has gone.
    QUEUE_CHANGED = auto()  # The queue whose usage, waiting work or reservations have changed.
    TREE_CHANGED = auto()
    RULES_CHANGED = auto()  # No subject. A booking has opened, closed or moved, or a budget is spent or renewed.


class Whom(StrEnum):
    """Work that a change wakes although it waits for no need. Each value names a work list of the `Agenda`."""

    THE_GANG = "changed"
    THE_JOB = "jobs"
    THE_QUEUES_RECORD = "queues"
    THE_QUEUES_MAX = "maxima"
    THE_RESERVATION = "reservations"
    THE_LINE = "lines"
    THE_FORECAST = "forecast"
    THE_HISTORYS_RECORD = "history"
    EVERYONE = "everyone"


WAKES: dict[Change, tuple[Need | Whom, ...]] = {
    Change.GANG_CHANGED: (Whom.THE_GANG,),
    Change.ANSWER_CHANGED: (Whom.THE_GANG,),
    Change.JOB_CHANGED: (Whom.THE_JOB, Need.VICTIMS),
    Change.WORKLOAD_SCALED: (Need.OTHER_SIZE,),
    Change.LAST_POD_GONE: (Need.NO_PODS,),
    Change.BATCH_BOUND: (Need.FREE_NODE,),
    Change.ROOM_FREED: (Need.ROOM,),
    Change.ROOM_FOR_SIZE: (Need.SEATS,),
    Change.QUOTA_FREED: (Need.QUOTA,),
    Change.USAGE_CHANGED: (Need.USAGE,),
    Change.END_MOVED: (Need.USAGE,),
    Change.CLAIM_CHANGED: (Need.VICTIMS,),
    Change.APPLICATION_STARTED: (Need.APPLICATION,),
    Change.UNCREATED_SEAT_CHANGED: (Need.RESOURCE_QUOTA,),
    Change.NEIGHBOUR_CHANGED: (Need.NEIGHBOURS,),
    Change.DAEMON_CHANGED: (Need.OTHER_NODES,),
    Change.LASTING_WORK_CHANGED: (Need.LASTING_WORK,),
    Change.NODE_CHANGED: (Need.ROOM, Need.OTHER_NODES, Need.VICTIMS, Whom.THE_FORECAST, Whom.THE_QUEUES_RECORD),
    Change.NAMESPACE_RELABELLED: (Need.NEIGHBOURS,),
    Change.RESOURCE_QUOTA_CHANGED: (Need.RESOURCE_QUOTA,),
    Change.BUDGET_CHANGED: (Need.VICTIMS,),
    Change.SPARING_ENDED: (Need.VICTIMS,),
    Change.OPPORTUNISTIC_WORK_CAME: (Need.OPPORTUNISTIC_WORK,),
    Change.RESERVATION_CHANGED: (Need.KEPT_ROOM, Need.OTHER_RESERVATION),
    Change.HOLDER_LEFT: (Whom.THE_RESERVATION,),
    Change.RESERVATION_ENDED: (Need.TURN_TO_RESERVE,),
    Change.LINE_CHANGED: (Whom.THE_LINE,),
    Change.ESTIMATE_CHANGED: (Need.OTHER_ESTIMATE,),
    Change.HISTORY_CHANGED: (Whom.THE_HISTORYS_RECORD, Need.OTHER_HISTORY),
    Change.SCALE_UP_ENDED: (Need.TURN_TO_SCALE_UP,),
    Change.WORK_WAITS: (Need.WAITING_WORK,),
    Change.TURN_TAKEN: (Need.NEXT_TURN,),
    Change.QUEUE_CHANGED: (Whom.THE_QUEUES_RECORD, Whom.THE_QUEUES_MAX, Whom.THE_FORECAST),
    Change.TREE_CHANGED: (Whom.EVERYONE,),
    Change.RULES_CHANGED: (Whom.EVERYONE,),
}


class WorkList(Generic[T]):
    """One kind of work: what is due, and what sleeps."""

    __slots__ = ("_agenda", "due", "times", "waits")

    def __init__(self, agenda: "Agenda") -> None:
        self.due: dict[T, None] = {}
        self.waits: dict[T, tuple[Awaited, ...]] = {}
        self.times: dict[T, float] = {}
        self._agenda = agenda

    def take(self) -> dict[T, None]:
        due, self.due = self.due, {}
        return due

    def each(self, until: Callable[[], bool]) -> Iterator[T]:
        """Yields the due items, at least one. Once `until` is true, the rest stay due and come first next time."""
        if not self.due:
            return
        due = iter(self.take())
        for item in due:
            yield item
            if until():
                self.due = dict.fromkeys(due) | self.due
                return

    def sleep(self, item: T, waits: tuple[Awaited, ...] = (), until: float = NEVER) -> None:
        """Sets what the item waits for, in place of what it waited for. With no need or time, it is forgotten."""
        if waits != self.waits.get(item, ()):
            self._agenda.enrol(self, item, self.waits.pop(item, ()), waits)
            if waits:
                self.waits[item] = waits
        if until == NEVER:
            self.times.pop(item, None)
        elif until != self.times.get(item):
            self.times[item] = until
            self._agenda.set_timer(self, item, until)


class Agenda:
    def __init__(self) -> None:
        self.changed: WorkList[Gang] = WorkList(self)  # Gangs whose touched parts are to be looked at.
        self.gangs: WorkList[Gang] = WorkList(self)  # Gangs that a timer or a need has woken. See `Gang.wake`.
        self.hand_overs: WorkList[Gang] = WorkList(self)  # Gangs that have seats to hand over.
        self.overdue_repairs: WorkList[Gang] = WorkList(self)  # Gangs still broken after their timeout.
        self.stale_status: WorkList[Gang] = WorkList(self)  # Gangs whose reasons or record may be out of date.
        self.lanes: WorkList[Lane] = WorkList(self)
        self.jobs: WorkList[str] = WorkList(self)  # The UIDs of Jobs that may have to be resumed.
        self.queues: WorkList[str] = WorkList(self)  # Queues whose record may be out of date.
        self.maxima: WorkList[str] = WorkList(self)  # Queues that may be over their max.
        self.sizes: WorkList[Size] = WorkList(self)  # Pod sizes for which the nodes may now have room.
        self.indexes: WorkList[SizeIndex] = WorkList(self)  # Indexes whose lanes a change may have helped.
        self.next_in_index: WorkList[SizeIndex] = WorkList(self)  # Indexes that may have another lane to wake.
        self.preemptors: WorkList[Peers] = WorkList(self)  # Indexed lanes that may now have rights or victims.
        self.reservations: WorkList[Holder] = WorkList(self)  # Reservations to plan again.
        self.lines: WorkList[Line] = WorkList(self)  # Lines whose first lane may now get a reservation.
        self.forecast: WorkList[str | None] = WorkList(self)  # Expected starts may have moved.
        self.history: WorkList[None] = WorkList(self)  # The run history has to be saved.
        self.retries: WorkList[Hashable] = WorkList(self)  # Keys of `State.refused` whose back-off has ended.
        self.cooldowns: WorkList[Tenant] = WorkList(self)  # Tenants whose cooldown begins or ends.
        self.calendar: WorkList[None] = WorkList(self)  # A booking opens or closes, or its nodes may have changed.
        self.booked_nodes: WorkList[str] = WorkList(self)  # Nodes whose work may be in the way of a booking.
        self.spending: WorkList[str] = WorkList(self)  # Queues whose budgets have to be brought up to date.
        self.everyone: WorkList[None] = WorkList(self)
        self._lists: list[WorkList[Any]] = [each for each in vars(self).values() if isinstance(each, WorkList)]
        self._list_of: dict[Need | Whom, WorkList[Any]] = {whom: getattr(self, whom) for whom in Whom}
        self._sleepers: dict[object, dict[WorkList[Any], dict[Any, None]]] = {}
        self._timers: list[tuple[float, int, WorkList[Any], Any]] = []
        self._sequence = itertools.count()

    def note(self, change: Change, subject: Hashable = None) -> None:
        for woken in WAKES[change]:
            if work := self._list_of.get(woken):
                work.due[subject] = None
            elif sleepers := self._sleepers.get(woken) or self._sleepers.get((woken, subject)):
                for work, items in sleepers.items():
                    work.due.update(items)

    def sleepers(self, wait: Awaited, work: WorkList[T]) -> dict[T, None]:
        return self._sleepers.get(wait, {}).get(work, {})

    def is_awaited(self, wait: Awaited) -> bool:
        return wait in self._sleepers

    def wake_sleepers(self) -> None:
        for work in self._lists:
            work.due.update(dict.fromkeys(work.waits))

    def advance(self, now: float) -> None:
        while (when := self.next_timer()) is not None and when <= now:
            _, _, work, item = heapq.heappop(self._timers)
            del work.times[item]
            work.due[item] = None

    def next_timer(self) -> float | None:
        while self._timers:
            when, _, work, item = self._timers[0]
            if work.times.get(item) == when:
                return when
            heapq.heappop(self._timers)
        return None

    def set_timer(self, work: WorkList[T], item: T, when: float) -> None:
        heapq.heappush(self._timers, (when, next(self._sequence), work, item))

    def drop_dead_timers(self) -> None:
        """Drops timers that were replaced. They would stay in the heap and keep their gang in memory until due."""
        if self._timers and len(self._timers) > 2 * sum(len(work.times) for work in self._lists):
            live = {(work, item): (when, n) for when, n, work, item in self._timers if work.times.get(item) == when}
            self._timers = sorted((*timer, *sleeper) for sleeper, timer in live.items())

    def enrol(self, work: WorkList[T], item: T, before: tuple[Awaited, ...], after: tuple[Awaited, ...]) -> None:
        for wait in dict.fromkeys(before):
            discard_under(self._sleepers[wait], work, item)
            if not self._sleepers[wait]:
                del self._sleepers[wait]
        for wait in after:
            self._sleepers.setdefault(wait, {}).setdefault(work, {})[item] = None

    @property
    def has_work(self) -> bool:
        return any(work.due for work in self._lists)
