"""Work that waits to be admitted.

Asks that are alike stand in one `Lane`, and only its head is tried. A lane whose head does not fit sleeps until the
thing it lacks changes. So an event never costs a pass over everything that waits.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from muster.core.fit import Demand
from muster.core.gang import Gang, Seat
from muster.core.model import Owner
from muster.core.queues import lineage, parent_of
from muster.core.reasons import BehindStarving, NoRoom, OverMax, OverResourceQuota, Reason, TooManyApplications
from muster.core.resources import Resources

# What a lane can sleep on, besides a queue's path.
NODE_ROOM = "<room on nodes>"
NODE_LIST = "<the set of nodes>"


def resource_quotas_of(namespace: str) -> str:
    return f"<resource quotas of {namespace}>"


@dataclass(eq=False, slots=True)
class Ask:
    gang: Gang
    name: str  # MINIMUM, or the UID of one pod.
    owner: Owner
    seats: list[Seat]
    demand: Demand
    request: Resources
    unborn: Resources
    priority: int
    created: float
    may_preempt: bool
    by_labels: bool = False  # Whether its labels are part of what makes other asks alike.
    lane: "Lane" = field(init=False)


@dataclass(eq=False, slots=True)
class Lane:
    likeness: Hashable
    queue: str
    request: Resources
    asks: list[Ask] = field(default_factory=list)
    reason: Reason | None = None
    sleeps_on: str | None = None
    served_at: float = 0
    searches_at: float = 0  # For victims, and no sooner.
    wake_at: float = float("inf")
    never_fits: NoRoom | None = None
    checked_nodes: int = -1  # The version of the node list that `never_fits` holds for.

    @property
    def head(self) -> Ask:
        return self.asks[0]


def _order(ask: Ask) -> tuple[float, str, str]:
    return ask.created, ask.gang.key.name, ask.name


class Line:
    def __init__(self) -> None:
        self.lanes: dict[Hashable, Lane] = {}
        self.awake: dict[str, dict[Lane, None]] = {}  # By leaf.
        self.active: dict[str, dict[str, None]] = {}  # The children with a lane awake below them, by parent.
        self.waiting: Counter[str] = Counter()  # Asks, by queue and its ancestors.
        self.contending: Counter[str] = Counter()  # Sleeping lanes that lack room shared with the queue's siblings.
        self.wanted: Counter[str] = Counter()  # Lanes awake, by resource.
        self.lacking: Counter[str] = Counter()  # Lanes asleep for lack of it on nodes, by resource.
        self.moved: set[str] = set()  # Leaves whose lanes or usage have changed since the order last looked.
        self._attracted: dict[Lane, None] = {}
        self._asleep: dict[str, dict[Lane, None]] = defaultdict(dict)

    def add(self, ask: Ask, likeness: Hashable) -> None:
        lane = self.lanes.get(likeness)
        if lane is None:
            lane = self.lanes[likeness] = Lane(likeness, ask.owner.queue, ask.request)
            self._set_awake(lane, 1)
        ask.lane = lane
        insort(lane.asks, ask, key=_order)
        self.moved.add(lane.queue)
        self.waiting.update(lineage(lane.queue))
        if lane.head is ask:
            self.wake(lane)

    def remove(self, ask: Ask) -> None:
        lane = ask.lane
        if lane.head is ask:
            self.wake(lane)
        del lane.asks[lane.asks.index(ask, bisect_left(lane.asks, _order(ask), key=_order))]
        self.waiting.subtract(lineage(lane.queue))
        self.moved.add(lane.queue)
        if not lane.asks:
            self._set_awake(lane, -1)
            del self.lanes[lane.likeness]

    def put_to_sleep(self, lane: Lane, reason: Reason) -> None:
        self._set_awake(lane, -1)
        lane.reason = reason
        lane.sleeps_on = _remedy(reason, lane.head.owner)
        self._asleep[lane.sleeps_on][lane] = None
        self._count_sleeper(lane, 1)
        if isinstance(reason, NoRoom) and any(want.shape.order_matters for want in lane.head.demand.wants):
            self._attracted[lane] = None

    def wake(self, lane: Lane) -> None:
        if lane.sleeps_on is not None:
            sleepers = self._asleep[lane.sleeps_on]
            del sleepers[lane]
            if not sleepers:
                del self._asleep[lane.sleeps_on]
            self._count_sleeper(lane, -1)
            self._attracted.pop(lane, None)
            lane.sleeps_on = None
            self._set_awake(lane, 1)

    def wake_on(self, change: str) -> None:
        for lane in list(self._asleep.get(change, ())):
            self.wake(lane)

    def wake_attracted(self) -> None:
        """With pod affinity or topology spread, a pod that arrives can make room as well as one that leaves."""
        for lane in list(self._attracted):
            lane.checked_nodes = -1
            self.wake(lane)

    def wake_all(self) -> None:
        for lane in self.lanes.values():
            self.wake(lane)

    def _count_sleeper(self, lane: Lane, sign: int) -> None:
        if lane.sleeps_on == NODE_ROOM and isinstance(lane.reason, NoRoom):
            self.lacking.update(dict.fromkeys(lane.reason.lacking, sign))
        if lane.sleeps_on == NODE_ROOM or lane.sleeps_on in set(lineage(lane.queue)):
            for path in lineage(lane.queue):
                if path == lane.sleeps_on:
                    break
                self.contending[path] += sign

    def _set_awake(self, lane: Lane, sign: int) -> None:
        self.wanted.update(dict.fromkeys(lane.request, sign))
        self.moved.add(lane.queue)
        if sign > 0:
            self.awake.setdefault(lane.queue, {})[lane] = None
            for path in lineage(lane.queue):
                self.active.setdefault(parent_of(path), {})[path] = None
            return
        del self.awake[lane.queue][lane]
        if not self.awake[lane.queue]:
            del self.awake[lane.queue]
        for path in lineage(lane.queue):
            if path in self.awake or path in self.active:
                break
            del self.active[parent_of(path)][path]
            if not self.active[parent_of(path)]:
                del self.active[parent_of(path)]


def _remedy(reason: Reason, owner: Owner) -> str:
    match reason:
        case OverMax(hopeless=False) | TooManyApplications() | BehindStarving():
            return reason.queue
        case OverResourceQuota():
            return resource_quotas_of(owner.namespace)
        case NoRoom(hopeless=False):
            return NODE_ROOM
    return NODE_LIST  # A new tree wakes every lane.
