"""How much of a decision's time is spent, and which tenants are cooling down because their work took too long.

The core reads no clock. Its caller may lend it a stopwatch, and without one a decision is never cut short.

One piece of work cannot be interrupted. A piece that took over 50 ms pauses its tenant until the others have caught up.
Over 100 ms, the pause is as long as the piece took.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from muster.core.state.agenda import Agenda, WorkList
from muster.core.state.gang import Gang
from muster.core.values.steps import Steps
from muster.core.values.timing import NEVER

T = TypeVar("T")
Item = TypeVar("Item", bound=Hashable)
Stopwatch = Callable[[], float]  # Seconds of work, from any origin.
Tenant = tuple[str, str]  # A namespace and a queue.
Piece = tuple[WorkList[Any], Hashable]  # One item of one work list.

SLICE = 0.05
_HEAVY = 0.1
_CATCH_UP, _LONGEST_CATCH_UP = 0.01, 1.0


def tenant_of(gang: Gang) -> Tenant:
    return gang.key.namespace, gang.owner.queue


class TimeBudget:
    def __init__(self, agenda: Agenda) -> None:
        self.cooldowns: dict[Tenant, dict[Piece, None]] = {}  # Each with the work that it defers.
        self.slow_items: dict[Tenant, dict[Piece, bool]] = {}  # Work that caused a cooldown, and if it is due.
        self._current: Piece | None = None
        self._agenda, self._owed = agenda, dict[Tenant, float]()  # The seconds of pause that each tenant owes.
        self._stopwatch: Stopwatch | None = None
        self._ends = NEVER
        self._behind_since = NEVER  # Since when decisions have been running out of time.

    def begin(self, now: float, stopwatch: Stopwatch | None) -> None:
        """Starts a decision, and begins or ends the cooldowns that are due."""
        self._stopwatch = stopwatch
        self.renew()
        # Cooldowns last while decisions are behind, or two slow tenants could take turns and starve the rest.
        is_behind = self._behind_since <= now < self._behind_since + _LONGEST_CATCH_UP
        for tenant in self._agenda.cooldowns.take():
            if pause := self._owed.pop(tenant, 0) or (_CATCH_UP if is_behind else 0):
                self._agenda.cooldowns.sleep(tenant, until=now + pause)
            else:
                self._behind_since = NEVER
                self._end_cooldown(tenant, now)

    def _end_cooldown(self, tenant: Tenant, now: float) -> None:
        """Makes the deferred work due. Slow items come last, or they could take every turn of the tenant."""
        deferred, slow = self.cooldowns.pop(tenant, {}), self.slow_items.pop(tenant, {})
        slow.update((piece, True) for piece in deferred if piece in slow)
        if others := [piece for piece in deferred if piece not in slow]:
            self.slow_items[tenant] = slow
            self._agenda.cooldowns.sleep(tenant, until=now + SLICE)
        for work, item in others or (piece for piece, is_due in slow.items() if is_due):
            work.due[item] = None

    def end(self, now: float, *, is_done: bool) -> None:
        self._stopwatch, self._ends = None, NEVER
        self._behind_since = NEVER if is_done else min(self._behind_since, now)

    def read(self) -> float:
        return self._stopwatch() if self._stopwatch else 0

    def renew(self, after: float | None = None) -> None:
        """Starts a new slice. With a reading `after`, the slice is at least as long as the time since then."""
        if self._stopwatch:
            now = self._stopwatch()
            self._ends = now + (SLICE if after is None else max(SLICE, now - after))

    def is_over(self) -> bool:
        return self._stopwatch is not None and self._stopwatch() >= self._ends

    def charge(self, gang: Gang, since: float) -> None:
        """Starts a cooldown for the gang's tenant if the work since that reading took a slice or more."""
        piece, self._current = self._current, None
        if self._stopwatch and (spent := self._stopwatch() - since) >= SLICE:
            tenant = tenant_of(gang)
            self.cooldowns.setdefault(tenant, {})
            self._owed[tenant] = self._owed.get(tenant, 0) + (spent if spent > _HEAVY else 0)
            self._agenda.cooldowns.due[tenant] = None
            if piece:
                self.slow_items.setdefault(tenant, {}).setdefault(piece, False)

    def defers(self, gang: Gang, work: WorkList[Item], item: Item) -> bool:
        """Returns True, and keeps the item for later, if the gang's tenant is cooling down."""
        if not self.cooldowns or (deferred := self.cooldowns.get(tenant_of(gang))) is None:
            self._current = work, item
            return False
        deferred[work, item] = None
        return True

    def has_deferred(self, gang: Gang, work: WorkList[Item], item: Item) -> bool:
        tenant, piece = tenant_of(gang), (work, item)
        return piece in self.cooldowns.get(tenant, ()) or self.slow_items.get(tenant, {}).get(piece, False)

    def advance(self, steps: Steps[T]) -> T | None:
        """Runs the steps for one slice. Returns their result, or None if they have more to do."""
        ends = self.read() + SLICE
        try:
            while self.read() < ends:
                next(steps)
        except StopIteration as done:
            result: T = done.value
            return result
        return None
