"""The sleeping lanes of a long backlog, indexed by their size. `incremental/screening.py` finds which can start."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from muster.core.values.columns import Column, Rows, first_of
from muster.core.values.constraints import NodeFilter
from muster.core.values.indexes import count, discard_under

if TYPE_CHECKING:
    from muster.core.state.backlog import Ask, Lane, LaneTree

UNLIMITED = 2**32  # Stands for the limit or the estimate of work that has none, in seconds.


class Pool(NamedTuple):
    """What the lanes of one index have in common."""

    nodes: NodeFilter
    on_nodes: tuple[str, ...]  # The resources that each pod requests.
    in_quota: tuple[str, ...]
    is_opportunistic: bool


class Figures(NamedTuple):
    """What the index knows of an ask. Of several kinds of pod it has the most numerous."""

    pod: tuple[int, ...]  # In the order of `Pool.on_nodes`.
    pods: int
    quota: tuple[int, ...]  # In the order of `Pool.in_quota`.
    estimate: int  # Its limit, if the estimate is one that its peers share.
    limit: int
    rank: int  # Its place among its peers.


@dataclass(eq=False, slots=True)
class Peers:
    """Lanes to which the same quotas, reservations and rights apply, and which differ only in their figures."""

    index: "SizeIndex"
    key: Hashable
    shared_estimate: str  # The key in the run history from which they all take their estimate, if any.
    listed: "Lane"  # The one that stands for them in the fair order.
    rows: Rows = 0


class Entry(NamedTuple):
    ask: "Ask"  # The lane's head, on one choice of flavors.
    figures: Figures
    peers: Peers


@dataclass(eq=False, slots=True)
class SizeIndex:
    pool: Pool
    order: "LaneTree"  # One lane of each set of peers.
    # How many sets of peers each of those lanes stands for. A lane has a row for each of its choices of flavors.
    listings: dict["Lane", int] = field(default_factory=dict)
    entries: list[Entry | None] = field(default_factory=list)  # By row.
    peers: dict[Hashable, Peers] = field(default_factory=dict)
    peers_in: dict[str, dict[Peers, None]] = field(default_factory=dict)  # By leaf.
    by_priority: dict[int, Rows] = field(default_factory=dict)
    rows: Rows = 0
    undecided: Rows = 0  # Those that have been neither woken nor ruled out since the last change in the cluster.
    may_preempt: Rows = 0  # Those that may start without free room.
    between_searches: Rows = 0  # Those that have a timer for their next search for victims.
    screen: object = None  # What has been found out since that change.
    pod: list[Column] = field(init=False)
    quota: list[Column] = field(init=False)
    pods: Column = field(default_factory=Column)
    estimate: Column = field(default_factory=Column)
    limit: Column = field(default_factory=Column)
    rank: Column = field(default_factory=Column)

    def __post_init__(self) -> None:
        self.pod, self.quota = [Column() for _ in self.pool.on_nodes], [Column() for _ in self.pool.in_quota]

    def first(self, among: Rows) -> Entry:
        entry = self.entries[first_of(among)]
        assert entry
        return entry

    def add(self, ask: "Ask", figures: Figures, key: Hashable, shared_estimate: str) -> int:
        """Returns the ask's row."""
        if not (peers := self.peers.get(key)):
            peers = self.peers[key] = Peers(self, key, shared_estimate, ask.lane)
            self.peers_in.setdefault(ask.owner.queue, {})[peers] = None
            self._list(ask.lane)
        row = first_of(~self.rows)
        self.entries[row : row + 1] = [Entry(ask, figures, peers)]
        columns = *self.pod, self.pods, *self.quota, self.estimate, self.limit, self.rank
        values = *figures.pod, figures.pods, *figures.quota, figures.estimate, figures.limit, figures.rank
        for column, value in zip(columns, values, strict=True):
            column.put(row, value)
        self.rows |= 1 << row
        peers.rows |= 1 << row
        self.by_priority[ask.priority] = self.by_priority.get(ask.priority, 0) | 1 << row
        self.screen = None
        return row

    def remove(self, row: int) -> Peers:
        ask, _, peers = self.first(1 << row)
        self.entries[row], others = None, ~(1 << row)
        self.rows &= others
        self.undecided &= others
        self.may_preempt &= others
        self.between_searches &= others
        peers.rows &= others
        self.by_priority[ask.priority] &= others
        if not self.by_priority[ask.priority]:
            del self.by_priority[ask.priority]
        if peers.listed is ask.lane:
            self._unlist(ask.lane)
            if peers.rows:
                peers.listed = self.first(self.rank.least(peers.rows)).ask.lane
                self._list(peers.listed)
        if not peers.rows:
            del self.peers[peers.key]
            discard_under(self.peers_in, ask.owner.queue, peers)
        return peers

    def _list(self, lane: "Lane") -> None:
        if lane not in self.listings:
            self.order.add(lane)
        count(self.listings, lane, 1)

    def _unlist(self, lane: "Lane") -> None:
        count(self.listings, lane, -1)
        if lane not in self.listings:
            self.order.remove(lane)

    def at_least_as_large(self, pod: Iterable[int], pods: int, among: Rows) -> Rows:
        among = self.pods.at_least(pods, among)
        for column, amount in zip(self.pod, pod, strict=True):
            among = column.at_least(amount, among)
        return among
