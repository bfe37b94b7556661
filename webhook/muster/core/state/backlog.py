"""Work that waits to be admitted.

Asks that are alike stand in one `Lane`, and only its head is tried. A lane whose head does not fit sleeps on the
agenda. So an event never costs a pass over everything that waits.
"""

import itertools
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import cast

from muster.core.room.demand import Demand
from muster.core.state.agenda import Agenda, Change
from muster.core.state.gang import REPAIR, Gang
from muster.core.state.reservations import Choice, Holder, Reservations
from muster.core.state.seats import Seat
from muster.core.state.size_index import Figures, Pool, SizeIndex
from muster.core.values.constraints import Shape, kinds_of
from muster.core.values.indexes import count, discard_under
from muster.core.values.model import Owner
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import ROOT, lineage, parent_of
from muster.core.values.reasons import BehindStarving, NoRoom, OverMax, Reason, TooManyApplications
from muster.core.values.resources import FrozenMap, Resources
from muster.core.values.timing import NEVER, ExpectedStart, Timing

Size = tuple[Shape, int]  # A pod shape, and a number of such pods.
_HELPS_AN_INDEX = (Need.ROOM, (Need.QUOTA, ROOT), Need.OTHER_RESERVATION, Need.OTHER_HISTORY)
_NO_ASKS: Mapping[str, "Ask"] = {}


@dataclass(eq=False, slots=True)
class Ask:
    gang: Gang
    name: str  # MINIMUM, REPAIR, or the UID of one pod.
    owner: Owner
    seats: list[Seat]
    demand: Demand
    request: Resources  # The quota that it needs. Lost seats have kept theirs, so a repair often needs none.
    uncreated: Resources
    priority: int
    created: float
    may_preempt: bool
    timing: Timing
    is_opportunistic: bool = False
    by_labels: bool = False  # Whether pod labels affect its fit, so that it shares a lane only with equal labels.
    shapes: Counter[Shape] = field(init=False)
    lane: "Lane" = field(init=False)
    places: dict[str, int] | None = field(init=False, default=None)  # Each member's index in `seats`, by UID.
    choice: Choice = field(init=False, default=())  # Its flavors, if it is one of another ask's `variants`.
    variants: tuple[object, dict[Choice, "Ask"]] | None = field(init=False, default=None)  # Per `Flavors.token`.
    first_forecast: tuple[float, float] | None = field(init=False, default=None)  # When it was made, and its wait.
    off_booked_nodes: "Ask | None" = field(init=False, default=None)  # The copy that `policy/bookings.py` made last.

    def __post_init__(self) -> None:
        self.shapes = kinds_of(want.shape for want in self.demand.wants)

    @property
    def is_repair(self) -> bool:
        return self.name == REPAIR

    @property
    def uses(self) -> Resources:
        """The request, with a zero for each resource that the pods use but need no further quota of."""
        if not self.is_repair:
            return self.request
        return FrozenMap({name: self.request.get(name, 0) for shape in self.shapes for name in shape.charge})

    @property
    def size(self) -> Size:
        """The shape and the count of one kind of its pods. The ask cannot fit without room for those."""
        return next(iter(self.shapes.items()))


@dataclass(slots=True)
class Findings:
    """What earlier turns found out about a lane's asks on one choice of flavors. Only `incremental` reads it."""

    never_fits: NoRoom | None = None
    nodes_version: int = -1  # The version of the empty cluster that `never_fits` is true for.
    is_behind_lasting_work: bool = False
    lasting_version: int = -1
    next_search_at: float = 0  # The lane does not search for victims again before then.


@dataclass(eq=False, slots=True)
class Lane:
    """Asks that would all get the same answer, oldest first, and the last answer that they got."""

    likeness: Hashable
    queue: str
    request: Resources
    is_repair: bool
    is_opportunistic: bool
    asks: list[Ask] = field(default_factory=list)
    is_asleep: bool = False
    served_at: float = 0  # When one of its asks was last granted.
    backfills_for: float | None = None  # Its estimated run time, if it fits only by passing a reservation.
    reason: Reason | None = None
    choice: Choice = ()  # The flavors that `reason` is about.
    reasons: dict[Choice, Reason] = field(default_factory=dict)  # By choice of flavors, if there are flavors.
    # The rest saves work, and the policy does not read it.
    wait_lists: tuple[Hashable, ...] = ()
    rows: tuple[tuple[SizeIndex, int], ...] = ()  # Where it sleeps in size indexes, one for each choice of flavors.
    findings: dict[Choice, Findings] = field(default_factory=dict)
    search: object = None  # A search for victims that goes on from one decision to the next.

    @property
    def head(self) -> Ask:
        return self.asks[0]


class LaneTree:
    """A set of lanes, indexed by their place in the queue tree for the fair order."""

    def __init__(self) -> None:
        self.lanes: dict[Lane, None] = {}
        self.by_leaf: dict[str, dict[Lane, None]] = {}
        # The children with a lane below them, by parent. Each is numbered in the order in which it came.
        self.branches: dict[str, dict[str, int]] = {}
        self._serial = itertools.count()
        self.wanted: dict[str, int] = {}  # How many lanes request each resource.
        self.moved: set[str] = set()  # Leaves whose lanes or usage have changed since the order last looked.
        self.newly_woken: list[Lane] = []  # Lanes that woke or got a new head since the order last looked.
        self.order: object = None  # A wait list keeps its fair order here from one decision to the next.

    def add(self, lane: Lane) -> None:
        self._count(lane, 1)
        self.lanes[lane] = self.by_leaf.setdefault(lane.queue, {})[lane] = None
        for path in lineage(lane.queue):
            self.branches.setdefault(parent_of(path), {}).setdefault(path, next(self._serial))

    def remove(self, lane: Lane) -> None:
        self._count(lane, -1)
        del self.lanes[lane]
        discard_under(self.by_leaf, lane.queue, lane)
        for path in lineage(lane.queue):
            if path in self.by_leaf or path in self.branches:
                break
            discard_under(self.branches, parent_of(path), path)

    def _count(self, lane: Lane, sign: int) -> None:
        self.moved.add(lane.queue)
        for name in lane.request:
            count(self.wanted, name, sign)


def _order(ask: Ask) -> tuple[float, str, str]:
    return ask.created, ask.gang.key.name, ask.name


class Backlog:
    def __init__(self, agenda: Agenda) -> None:
        self.lanes: dict[Hashable, Lane] = {}
        self.reservations = Reservations(agenda)
        self.scaling: dict[Gang, None] = {}  # Gangs that hold some seats and wait for new nodes for the rest.
        self.waiting: dict[str, int] = {}  # How many asks wait in or below each queue.
        self.expected: dict[Holder, ExpectedStart] = {}  # The expected starts that were last reported.
        self.forecasts_at = 0.0  # The earliest time of the next forecast.
        # The rest is what the fair order reads.
        self.turns = LaneTree()  # The lanes that are awake, apart from opportunistic ones.
        self.last_turns = LaneTree()  # The opportunistic lanes that are awake. They go when no other lane is.
        self.repairs: dict[Lane, None] = {}  # The awake lanes that ask for lost seats. They go first.
        self.wait_lists: dict[Hashable, LaneTree] = {}  # Lanes that sleep for the same thing, and are woken singly.
        self.indexes: dict[Pool, SizeIndex] = {}
        self.contending: dict[str, int] = {}  # By queue: sleeping lanes that lack room which siblings share.
        self.lacking: dict[str, int] = {}  # By resource: how many lanes sleep because the nodes lack it.
        self._deferred: dict[Lane, None] = {}  # The awake lanes that fit only by passing a reservation.
        self._asks: dict[Gang, dict[str, Ask]] = {}
        self._agenda = agenda

    @property
    def is_any_awake(self) -> bool:
        return bool(self.turns.lanes or self.last_turns.lanes)

    def asks_of(self, gang: Gang) -> Mapping[str, Ask]:
        return self._asks.get(gang, _NO_ASKS)

    def add(self, ask: Ask, likeness: Hashable) -> None:
        lane = self.lanes.get(likeness)
        if lane is None:
            lane = self.lanes[likeness] = Lane(likeness, ask.owner.queue, ask.uses, ask.is_repair, ask.is_opportunistic)
            self._join_turns(lane)
        ask.lane = lane
        insort(lane.asks, ask, key=_order)
        self._asks.setdefault(ask.gang, {})[ask.name] = ask
        self._count_waiting(ask, 1)
        if lane.head is ask:
            self.wake(lane)

    def remove(self, ask: Ask) -> None:
        lane, ask = ask.lane, self._asks[ask.gang][ask.name]
        if lane.head is ask:
            self.wake(lane)
        del lane.asks[lane.asks.index(ask, bisect_left(lane.asks, _order(ask), key=_order))]
        discard_under(self._asks, ask.gang, ask.name)
        self._count_waiting(ask, -1)
        self._agenda.note(Change.TURN_TAKEN)
        if (holder := (ask.gang.key, ask.name)) in self.reservations.held:
            self._agenda.note(Change.HOLDER_LEFT, holder)
        if not lane.asks:
            self.reservations.leave_line(lane)
            self._leave_turns(lane)
            self.wait_for(lane, ())
            del self.lanes[lane.likeness]

    def wait_for(self, lane: Lane, waits: tuple[Awaited, ...], until: float = NEVER) -> None:
        """Sets what the lane waits for. Free seats of a pod size are watched only while a lane waits for them."""
        agenda = self._agenda
        before = agenda.lanes.waits.get(lane, ())
        agenda.lanes.sleep(lane, waits, until)
        if before == waits:
            return
        for wait in (*before, *waits):
            if isinstance(wait, tuple) and wait[0] is Need.SEATS:
                size = cast(Size, wait[1])
                if not agenda.is_awaited(wait):
                    agenda.sizes.sleep(size)
                elif size not in agenda.sizes.waits:
                    agenda.sizes.sleep(size, (Need.ROOM,))

    def put_to_sleep(self, lane: Lane, reason: Reason | None) -> None:
        self._leave_turns(lane)
        lane.reason, lane.is_asleep, lane.backfills_for = reason, True, None
        self._count_sleeper(lane, 1)

    def wake(self, lane: Lane) -> None:
        self._turns_of(lane).newly_woken.append(lane)
        if lane.is_asleep:
            self._count_sleeper(lane, -1)
            lane.is_asleep = False
            for key in lane.wait_lists:
                self.wait_lists[key].remove(lane)
                if not self.wait_lists[key].lanes:
                    del self.wait_lists[key]
            lane.wait_lists = ()
            self._remove_from_indexes(lane)
            self._join_turns(lane)

    def defer(self, lane: Lane, estimate: float) -> None:
        lane.backfills_for, self._deferred[lane] = estimate, None

    def end_deferrals(self) -> None:
        """Gives lanes their own places back once a reservation has ended. One of them may be next to have one."""
        deferred, self._deferred = self._deferred, {}
        for lane in deferred:
            lane.backfills_for = None
            self.wake(lane)

    def note_moved(self, leaf: str) -> None:
        """Marks the leaf for sorting again in every fair order, because its usage or waiting work has changed."""
        self.turns.moved.add(leaf)
        self.last_turns.moved.add(leaf)
        for wait_list in self.wait_lists.values():
            wait_list.moved.add(leaf)
        for index in self.indexes.values():
            index.order.moved.add(leaf)

    def join_wait_list(self, key: Hashable, lane: Lane) -> None:
        if lane.is_asleep and key not in lane.wait_lists and not lane.is_opportunistic:
            self.wait_lists.setdefault(key, LaneTree()).add(lane)
            lane.wait_lists += (key,)

    def add_to_index(
        self, pool: Pool, ask: Ask, figures: Figures, peers_key: Hashable, shared_estimate: str
    ) -> tuple[SizeIndex, int]:
        """Returns the index and the row of the ask, whose lane has to be asleep."""
        if not (index := self.indexes.get(pool)):
            index = self.indexes[pool] = SizeIndex(pool, LaneTree())
            self._agenda.indexes.sleep(index, _HELPS_AN_INDEX)
        ask.lane.rows += ((index, index.add(ask, figures, peers_key, shared_estimate)),)
        return ask.lane.rows[-1]

    def _remove_from_indexes(self, lane: Lane) -> None:
        for index, row in lane.rows:
            if not (peers := index.remove(row)).rows:
                self._agenda.preemptors.sleep(peers)
            if not index.rows:
                del self.indexes[index.pool]
                self._agenda.indexes.sleep(index)
                self._agenda.next_in_index.sleep(index)
        lane.rows = ()

    def set_scaling(self, gang: Gang, is_scaling: bool) -> None:
        if is_scaling:
            self.scaling[gang] = None
        elif gang in self.scaling:
            del self.scaling[gang]
            self._agenda.note(Change.SCALE_UP_ENDED)

    def _count_waiting(self, ask: Ask, sign: int) -> None:
        self.note_moved(ask.owner.queue)
        for path in lineage(ask.owner.queue):
            count(self.waiting, path, sign)
        self._agenda.note(Change.QUEUE_CHANGED, ask.owner.queue)

    def _count_sleeper(self, lane: Lane, sign: int) -> None:
        if lane.is_opportunistic:
            return
        match lane.reason:
            case NoRoom(hopeless=False, lacking=lacking):
                limiting = ""
                for name in lacking:
                    count(self.lacking, name, sign)
            case OverMax(limiting, hopeless=False) | TooManyApplications(limiting) | BehindStarving(limiting):
                pass
            case _:
                return
        for path in lineage(lane.queue):
            if path == limiting:
                break
            count(self.contending, path, sign)

    def _turns_of(self, lane: Lane) -> LaneTree:
        return self.last_turns if lane.is_opportunistic else self.turns

    def _join_turns(self, lane: Lane) -> None:
        self._turns_of(lane).add(lane)
        if lane.is_repair and not lane.is_opportunistic:
            self.repairs[lane] = None

    def _leave_turns(self, lane: Lane) -> None:
        self._turns_of(lane).remove(lane)
        self.repairs.pop(lane, None)
        self._deferred.pop(lane, None)
        self._agenda.note(Change.TURN_TAKEN)
