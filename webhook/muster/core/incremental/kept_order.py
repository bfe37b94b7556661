"""A fair order that is kept up to date as lanes come and go, so that a turn need not rank them all again."""

import heapq
import itertools
from collections.abc import Iterator

from muster.core.policy.fair_order import FairOrder
from muster.core.quota.accounts import Queue
from muster.core.state.backlog import Lane, LaneTree
from muster.core.state.past_usage import RESOLUTION
from muster.core.state.whole import View
from muster.core.values.queues import ROOT, lineage


class KeptOrder(FairOrder):
    def __init__(self, state: View, among: LaneTree) -> None:
        super().__init__(state, among)
        self._heaps: dict[str, list[tuple[tuple[float, ...], int, Lane]]] = {}  # By leaf.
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
        paths = {step for leaf in moved for step in lineage(leaf)} if self._places else set()
        if self._among in (self._backlog.turns, self._backlog.last_turns):
            self._add_woken_lanes()
        else:
            for leaf in moved:
                self._heaps.pop(leaf, None)
        moved.clear()
        queues = list(filter(None, map(self._ledger.accounts.queues.get, {ROOT, *paths})))
        if any(queue in self._ignored and self._ignored[queue] != self._exhausted(queue) for queue in queues):
            self._ignored.clear()
            queues = list(self._standings)
        for queue in queues:
            for figures in (self._standings, self._shares, self._places):
                figures.pop(queue, None)

    def _add_woken_lanes(self) -> None:
        for lane in self._among.newly_woken:
            if lane.asks and (heap := self._heaps.get(lane.queue)):
                place = self.place_in_leaf(self._ledger.accounts.queues[lane.queue], lane.head)
                heapq.heappush(heap, (place, next(self._serial), lane))
        self._among.newly_woken.clear()
