"""A fair order that is kept up to date as lanes come and go, so that a turn need not rank them all again."""

import heapq
import itertools
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field

from muster.core.policy.fair_order import FairOrder
from muster.core.quota.accounts import Queue
from muster.core.state.backlog import Lane, LaneTree
from muster.core.state.past_usage import RESOLUTION
from muster.core.state.whole import View
from muster.core.values.queues import ROOT, lineage, parent_of

_Entry = tuple[tuple[float, ...], int, Queue]  # A child's place, and its number in `LaneTree.branches` for a tie.
_RANKING_KEPT_ABOVE = 8  # Children. Fewer are quicker to sort anew.


@dataclass(slots=True)
class _Ranking:
    """The children of one queue, in fair order."""

    moved: set[str]  # The children whose entry may be missing or out of date.
    entries: list[_Entry] = field(default_factory=list)
    entry_of: dict[str, _Entry] = field(default_factory=dict)


class KeptOrder(FairOrder):
    def __init__(self, state: View, among: LaneTree) -> None:
        super().__init__(state, among)
        self._heaps: dict[str, list[tuple[tuple[float, ...], int, Lane]]] = {}  # By leaf.
        self._rankings: dict[str, _Ranking] = {}  # By parent.
        self._serial = itertools.count()
        self._made_for = state.ledger.accounts, state.cluster.version
        self._good_until = state.now + RESOLUTION * state.past_usage.shortest_half_life

    @classmethod
    def of_wait_list(cls, state: View, lanes: LaneTree) -> "KeptOrder":
        """Returns the wait list's order. It is reused until the queues, the nodes or past usage change."""
        order, made_for = lanes.order, (state.ledger.accounts, state.cluster.version)
        if not (isinstance(order, cls) and order._made_for == made_for and state.now <= order._good_until):
            order = lanes.order = cls(state, lanes)
        return order

    def next_lane(self) -> Lane | None:
        self._forget_what_moved()
        return super().next_lane()

    def leaves(self, queue: Queue) -> Iterator[Queue]:
        if not queue.parent:
            self._forget_what_moved()
        return super().leaves(queue)

    def leaves_without_a_lead(self, queue: Queue) -> Iterator[Queue]:
        self._forget_what_moved()
        return super().leaves_without_a_lead(queue)

    def _ranked(self, queue: Queue) -> Iterator[Queue]:
        """Ranks again only the children that have moved. Use up the result before the order is asked anything else."""
        branches = self._among.branches.get(queue.path, {})
        if len(branches) <= _RANKING_KEPT_ABOVE:
            self._rankings.pop(queue.path, None)
            return super()._ranked(queue)
        if queue.path not in self._rankings:
            self._rankings[queue.path] = _Ranking(set(branches))
        ranking = self._rankings[queue.path]
        while ranking.moved:
            path = ranking.moved.pop()
            if before := ranking.entry_of.pop(path, None):
                del ranking.entries[bisect_left(ranking.entries, before)]
            if path in branches:
                child = queue.children[path]
                entry = ranking.entry_of[path] = self._place_among_siblings(child), branches[path], child
                insort(ranking.entries, entry)
        return (child for _, _, child in ranking.entries)

    def _first_in(self, leaf: Queue) -> Lane:
        """Takes the lane from a heap, whose entries are checked as they come to the top."""
        lanes, heap = self._among.by_leaf[leaf.path], self._heaps.setdefault(leaf.path, [])
        if not heap:
            heap += sorted((self.place_in_leaf(leaf, lane.head), next(self._serial), lane) for lane in lanes)
        while True:
            place, _, lane = heap[0]
            if lane not in lanes:
                heapq.heappop(heap)
            elif (current := self.place_in_leaf(leaf, lane.head)) != place:
                heapq.heapreplace(heap, (current, next(self._serial), lane))
            else:
                return lane

    def _forget_what_moved(self) -> None:
        """Forgets the figures of the branches that have changed. Most turns change only one."""
        moved = self._among.moved
        paths = {step for leaf in moved for step in lineage(leaf)} if self._places or self._rankings else set()
        if self._among in (self._backlog.turns, self._backlog.last_turns):
            self._add_woken_lanes()
        else:
            for leaf in moved:
                self._heaps.pop(leaf, None)
        moved.clear()
        queues = list(filter(None, map(self._ledger.accounts.queues.get, {ROOT, *paths})))
        if any(queue in self._ignored and self._ignored[queue] != self._exhausted(queue) for queue in queues):
            self._ignored.clear()
            paths.update(self._among.branches)  # Only the shares of parents leave out exhausted resources.
            queues = list(filter(None, map(self._ledger.accounts.queues.get, {ROOT, *paths})))
        for path in paths:
            if ranking := self._rankings.get(parent_of(path)):
                ranking.moved.add(path)
        for queue in queues:
            for figures in (self._standings, self._shares, self._places):
                figures.pop(queue, None)

    def _add_woken_lanes(self) -> None:
        for lane in self._among.newly_woken:
            if lane.asks and (heap := self._heaps.get(lane.queue)):
                place = self.place_in_leaf(self._ledger.accounts.queues[lane.queue], lane.head)
                heapq.heappush(heap, (place, next(self._serial), lane))
        self._among.newly_woken.clear()
