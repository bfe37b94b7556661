"""An availability profile: how much of one thing will be free from each moment on."""

import heapq
from bisect import bisect_left, bisect_right

from muster.core.values.timing import NEVER


class Profile:
    """Call `release` for the ends of running work first, and then `first_gap` and `take` for the waiting work.

    The free amounts are worked out only as far ahead as a call has looked. Beyond that room is only freed, so those
    moments wait in a heap, and work that is placed at the end of a long line does not have to pass them all.
    Amounts are added and subtracted many times, so they must be numbers for which that is exact.
    """

    def __init__(self, now: float, free: float) -> None:
        self._times, self._free = [now], [free]
        self._later_releases: list[tuple[float, float]] = []  # A heap of moments after the last time, with amounts.
        self._first_free: dict[float, float] = {}  # By amount: no earlier moment has that much free.

    def release(self, at: float, amount: float) -> None:
        heapq.heappush(self._later_releases, (at, amount))
        self._work_out(until=self._times[-1])

    def take(self, start: float, end: float, amount: float) -> None:
        first = self._split(start)
        if end <= self._times[-1]:
            last = self._split(end)
        else:
            last = len(self._times)
            if end < NEVER:
                heapq.heappush(self._later_releases, (end, amount))
        self._free[first:last] = [each - amount for each in self._free[first:last]]

    def free_at(self, moment: float) -> float:
        return self._free[self._index_at(moment)]

    def first_gap(self, earliest: float, length: float, amount: float) -> float:
        """Returns the first start from which the amount stays free for that long, or NEVER."""
        start = max(earliest, self._first_moment_with(amount))
        if start == NEVER:
            return NEVER
        times, free, index = self._times, self._free, self._index_at(start)
        while index < len(times) and times[index] < start + length:
            if free[index] < amount:
                start = self._moment_after(index)
            index += 1
        return start

    def _first_moment_with(self, amount: float) -> float:
        """Waiting work only ever takes room, so each search goes on from where the last one ended."""
        moment = self._first_free.get(amount, self._times[0])
        index = bisect_left(self._times, moment)
        while moment < NEVER and self._free[index] < amount:
            moment = self._moment_after(index)
            index += 1
        self._first_free[amount] = moment
        return moment

    def _moment_after(self, index: int) -> float:
        if index + 1 == len(self._times):
            if not self._later_releases:
                return NEVER
            self._work_out(until=self._later_releases[0][0])
        return self._times[index + 1]

    def _index_at(self, moment: float) -> int:
        self._work_out(until=moment)
        return bisect_right(self._times, moment) - 1

    def _split(self, moment: float) -> int:
        """Returns the index of exactly that moment, which is added if it is new."""
        index = self._index_at(moment)
        if self._times[index] == moment:
            return index
        self._times.insert(index + 1, moment)
        self._free.insert(index + 1, self._free[index])
        return index + 1

    def _work_out(self, until: float) -> None:
        while self._later_releases and self._later_releases[0][0] <= until:
            at, amount = heapq.heappop(self._later_releases)
            if at > self._times[-1]:
                self._times.append(at)
                self._free.append(self._free[-1])
            self._free[-1] += amount
