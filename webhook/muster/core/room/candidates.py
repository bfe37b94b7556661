"""The nodes for one kind of pod, best first, without those that its spread or affinity rules out for now."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator

from muster.core.room.neighbours import Bar


class Candidates:
    """A barred domain is parked and readmitted as a whole, so that placing a seat costs no pass over its nodes."""

    def __init__(self, best_first: Iterator[str]) -> None:
        self._unseen = enumerate(best_first)
        self._heap: list[tuple[int, str, Bar | None]] = []  # Each with the bar that it was parked under.
        self._parked: dict[Bar, list[tuple[int, str]]] = defaultdict(list)
        self._barred: dict[Hashable, dict[Bar, None]] = defaultdict(dict)  # By rule.

    def best(self) -> str | None:
        if not self._heap and (entry := next(self._unseen, None)):
            self._heap.append((*entry, None))
        return self._heap[0][1] if self._heap else None

    def drop_best(self, until_lifted: Bar | None = None) -> None:
        place, name, source = heapq.heappop(self._heap)
        if until_lifted:
            heapq.heappush(self._parked[until_lifted], (place, name))
            self._barred[until_lifted[0]][until_lifted] = None
        if source and source != until_lifted:
            self._let_one_in(source)

    def lift(self, rule: Hashable) -> None:
        for bar in self._barred.pop(rule, ()):
            self._let_one_in(bar)

    def _let_one_in(self, bar: Bar) -> None:
        if parked := self._parked[bar]:
            heapq.heappush(self._heap, (*heapq.heappop(parked), bar))
