"""Exponential back-off: how often something has failed lately, and when to try it again."""

from collections.abc import Hashable
from typing import NamedTuple

from muster.core.values.timing import doubling

LONGEST_PAUSE = 60.0
_REMEMBERED_FOR = 5  # A streak is forgotten after this many times the longest pause.


class _Streak(NamedTuple):
    failures: int
    until: float
    forgotten_at: float
    message: str


class BackOffs:
    """Streaks of failures, by key. They are kept outside the gangs, because a gang may end at each try."""

    def __init__(self) -> None:
        self._streaks: dict[Hashable, _Streak] = {}
        self._tidy_at = 0

    def __bool__(self) -> bool:
        return bool(self._streaks)

    def until(self, key: Hashable) -> float:
        return self._streaks[key].until if key in self._streaks else 0

    def failures(self, key: Hashable, now: float) -> int:
        streak = self._streaks.get(key)
        return streak.failures if streak and now < streak.forgotten_at else 0

    def restore(self, key: Hashable, failures: int, until: float, longest: float) -> None:
        self._streaks[key] = _Streak(failures, until, until + _REMEMBERED_FOR * longest, "")

    def is_news(self, key: Hashable, message: str, now: float) -> bool:
        streak = self._streaks.get(key)
        return streak is None or streak.message != message or now >= streak.forgotten_at

    def fail(
        self, key: Hashable, now: float, message: str = "", first: float = 1, longest: float = LONGEST_PAUSE
    ) -> float:
        """Records a failure, and returns when to try again. All failures during one pause count as one."""
        streak = self._streaks.get(key)
        if streak and now < streak.until:
            self._streaks[key] = streak._replace(message=message)
            return streak.until
        failures = self.failures(key, now)
        until = now + doubling(failures, first, longest)
        self._streaks[key] = _Streak(failures + 1, until, until + _REMEMBERED_FOR * longest, message)
        if len(self._streaks) > self._tidy_at:
            self._streaks = {key: each for key, each in self._streaks.items() if now < each.forgotten_at}
            self._tidy_at = 2 * len(self._streaks)
        return until

    def succeed(self, key: Hashable, now: float) -> None:
        if now >= self.until(key):
            self._streaks.pop(key, None)
