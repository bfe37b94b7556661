"""A set of lanes by their place in the queue tree, as the fair order reads it."""

from typing import TYPE_CHECKING

from muster.core.state.shared import count
from muster.core.values.queues import lineage, parent_of

if TYPE_CHECKING:
    from muster.core.state.backlog import Lane


class LaneTree:
    def __init__(self) -> None:
        self.lanes: dict[Lane, None] = {}
        self.by_leaf: dict[str, dict[Lane, None]] = {}
        self.branches: dict[str, dict[str, None]] = {}  # The children with a lane below them, by parent.
        self.wanted: dict[str, int] = {}  # Lanes, by resource.
        self.moved: set[str] = set()  # Leaves whose lanes or usage have changed since the order last looked.
        self.order: object = None  # A wait list keeps its fair order here from one decision to the next.

    def add(self, lane: "Lane") -> None:
        self._count(lane, 1)
        self.lanes[lane] = self.by_leaf.setdefault(lane.queue, {})[lane] = None
        for path in lineage(lane.queue):
            self.branches.setdefault(parent_of(path), {})[path] = None

    def remove(self, lane: "Lane") -> None:
        self._count(lane, -1)
        del self.lanes[lane], self.by_leaf[lane.queue][lane]
        if not self.by_leaf[lane.queue]:
            del self.by_leaf[lane.queue]
        for path in lineage(lane.queue):
            if path in self.by_leaf or path in self.branches:
                break
            del self.branches[parent_of(path)][path]
            if not self.branches[parent_of(path)]:
                del self.branches[parent_of(path)]

    def _count(self, lane: "Lane", sign: int) -> None:
        self.moved.add(lane.queue)
        for name in lane.request:
            count(self.wanted, name, sign)
