"""How much of a decision's budget is spent, and whose work rests because it took more than its share.

The core reads no clock. Whoever calls it may lend it a stopwatch, and without one a decision is never cut short.
"""

from collections.abc import Callable, Generator, Hashable
from typing import Any, TypeVar

from muster.core.state.agenda import NEVER, Agenda, WorkList
from muster.core.state.gang import Gang

T = TypeVar("T")
Item = TypeVar("Item", bound=Hashable)
Stopwatch = Callable[[], float]  # Seconds of work, from any origin.
Steps = Generator[None, None, T]  # Work that may be left at any yield, and go on later.
Tenant = tuple[str, str]  # A namespace and a queue.
Piece = tuple[WorkList[Any], Hashable]

SLICE = 0.05
_HEAVY = 0.1
_CATCH_UP, _LONGEST_CATCH_UP = 0.01, 1.0


def finish(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as done:
        result: T = done.value
        return result


def tenant_of(gang: Gang) -> Tenant:
    return gang.key.namespace, gang.owner.queue


class Pace:
    def __init__(self, agenda: Agenda) -> None:
        self.resting: dict[Tenant, dict[Piece, None]] = {}  # With what has been put off.
        self.culprits: dict[Tenant, dict[Piece, bool]] = {}  # What caused its rests, and whether that is due again.
        self._under_way: Piece | None = None
        self._agenda, self._owed = agenda, dict[Tenant, float]()
        self._stopwatch: Stopwatch | None = None
        self._ends = self._behind_since = NEVER

    def begin(self, now: float, stopwatch: Stopwatch | None) -> None:
        self._stopwatch = stopwatch
        self.renew()
        # Tenants whose rests ended by turns would leave no time for anyone after them in the order.
        is_behind = self._behind_since <= now < self._behind_since + _LONGEST_CATCH_UP
        for tenant in self._agenda.rests.take():
            if rest := self._owed.pop(tenant, 0) or _CATCH_UP * is_behind:
                self._agenda.rests.sleep(tenant, until=now + rest)
            else:
                self._behind_since = NEVER
                self._resume(tenant, now)

    def _resume(self, tenant: Tenant, now: float) -> None:
        """What caused a rest goes last, or it could take every turn that its tenant gets."""
        put_off, culprits = self.resting.pop(tenant, {}), self.culprits.pop(tenant, {})
        culprits.update((piece, True) for piece in put_off if piece in culprits)
        if others := [piece for piece in put_off if piece not in culprits]:
            self.culprits[tenant] = culprits
            self._agenda.rests.sleep(tenant, until=now + SLICE)
        for work, item in others or (piece for piece, is_due in culprits.items() if is_due):
            work.due[item] = None

    def end(self, now: float, *, is_done: bool) -> None:
        self._stopwatch, self._ends = None, NEVER
        self._behind_since = NEVER if is_done else min(self._behind_since, now)

    def read(self) -> float:
        return self._stopwatch() if self._stopwatch else 0

    def renew(self, after: float | None = None) -> None:
        """For the next part of a decision. One that took long to set up, `after` that reading, gets as long to work."""
        if self._stopwatch:
            now = self._stopwatch()
            self._ends = now + (SLICE if after is None else max(SLICE, now - after))

    def is_over(self) -> bool:
        return self._stopwatch is not None and self._stopwatch() >= self._ends

    def charge(self, gang: Gang, since: float) -> None:
        """One piece of work cannot be cut short. After a slice others catch up, and after more have as long again."""
        piece, self._under_way = self._under_way, None
        if self._stopwatch and (spent := self._stopwatch() - since) >= SLICE:
            tenant = tenant_of(gang)
            self.resting.setdefault(tenant, {})
            self._owed[tenant] = self._owed.get(tenant, 0) + spent * (spent > _HEAVY)
            self._agenda.rests.due[tenant] = None
            if piece:
                self.culprits.setdefault(tenant, {}).setdefault(piece, False)

    def puts_off(self, gang: Gang, work: WorkList[Item], item: Item) -> bool:
        if not self.resting or (waiting := self.resting.get(tenant_of(gang))) is None:
            self._under_way = work, item
            return False
        waiting[work, item] = None
        return True

    def has_put_off(self, gang: Gang, work: WorkList[Item], item: Item) -> bool:
        tenant, piece = tenant_of(gang), (work, item)
        return piece in self.resting.get(tenant, ()) or self.culprits.get(tenant, {}).get(piece, False)

    def advance(self, steps: Steps[T]) -> T | None:
        """For one slice. Returns its result, or None if it has more to do."""
        ends = self.read() + SLICE
        try:
            while self.read() < ends:
                next(steps)
        except StopIteration as done:
            result: T = done.value
            return result
        return None
