"""The gangs that hold room, in the order in which they are expected to end, for each queue and its ancestors."""

import itertools
from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import NamedTuple

from muster.core.state.agenda import Agenda, Change
from muster.core.state.gang import Gang
from muster.core.values.model import Key
from muster.core.values.queues import ROOT, lineage
from muster.core.values.timing import NEVER, Basis, Run

_TO_STOP = 30.0  # Kubernetes' default grace period.
# Like runs differ by about this factor. Without it, a run that is a second late would open a long gap before a
# reservation, and where work has no limits, nothing bounds the delay that the work let into that gap can cause.
_NEARLY_DONE = 1.02


class End(NamedTuple):
    at: float
    started: float
    key: Key  # So that a restart finds the same order.
    serial: int
    basis: Basis
    gang: Gang
    run: Run
    queue: str
    booked_from: float


def expected_end(run: Run, now: float) -> tuple[float, Basis]:
    """Work that outruns its estimate is expected to run as long again, up to its limit."""
    start, length, limit = run.started, run.estimate, run.longest or NEVER
    if now >= start + limit:
        start, length, limit = start + limit, _TO_STOP, NEVER
    length = length or limit
    tolerance = 1 if run.longest else _NEARLY_DONE
    while start + length * tolerance <= now:
        length *= 2
    if start + length <= now:
        length *= tolerance
    if length < limit:
        return start + length, Basis.HISTORY
    return start + limit, Basis.LIMITS if limit < NEVER else Basis.UNKNOWN


def outruns_at(end: End, moment: float) -> float:
    """Returns when work that keeps running will first be expected to end after `moment`, or on another basis."""
    at = end.at
    while at < NEVER and end.booked_from > moment:
        later, basis = expected_end(end.run, at)
        if later > moment or later <= at or basis is not end.basis:
            break
        at = later
    return at


class Timeline:
    def __init__(self, agenda: Agenda) -> None:
        self._ends: dict[Gang, End] = {}
        self._by_queue: dict[str, list[End]] = {}
        self._agenda, self._serial = agenda, itertools.count()

    def under(self, queue: str, now: float) -> Sequence[End]:
        """Returns the expected ends in or below the queue."""
        self.move_overdue_ends(now)
        return self._by_queue.get(queue, ())

    def move_overdue_ends(self, now: float) -> None:
        """Ends are moved only when somebody looks, so they need no timer."""
        while (ends := self._by_queue.get(ROOT)) and ends[0].at <= now:
            self._replace(ends[0].gang, ends[0].run, now)

    def end_of(self, gang: Gang) -> End | None:
        return self._ends.get(gang)

    def set(self, gang: Gang, run: Run | None, now: float) -> None:
        before = self._ends.get(gang)
        if (before and (before.run, before.queue, before.booked_from)) != (
            run and (run, gang.owner.queue, gang.clock.booked_from)
        ):
            self._replace(gang, run, now)

    def _replace(self, gang: Gang, run: Run | None, now: float) -> None:
        if before := self._ends.pop(gang, None):
            for path in lineage(before.queue):
                ends = self._by_queue[path]
                del ends[bisect_left(ends, before)]
                if not ends:
                    del self._by_queue[path]
        if run:
            at, basis = expected_end(run, now)
            if now < (booked_from := gang.clock.booked_from) < at:
                at, basis = booked_from, Basis.LIMITS
            end = End(at, run.started, gang.key, next(self._serial), basis, gang, run, gang.owner.queue, booked_from)
            self._ends[gang] = end
            for path in lineage(end.queue):
                insort(self._by_queue.setdefault(path, []), end)
                if before and before.at != at:
                    self._agenda.note(Change.END_MOVED, path)
