"""Dates in UTC, as seconds since 1970. Nothing here reads a clock."""

import math
from datetime import UTC, datetime
from enum import StrEnum

_DAY, _WEEK = 86400, 7 * 86400
_FIRST_MONDAY = 4 * _DAY


class Period(StrEnum):
    """A calendar month, or a week that begins on Monday."""

    MONTH = "month"
    WEEK = "week"

    def around(self, moment: float) -> tuple[float, float]:
        """Returns the start and the end of the period that has this moment."""
        if self is Period.WEEK:
            start = (moment - _FIRST_MONDAY) // _WEEK * _WEEK + _FIRST_MONDAY
            return start, start + _WEEK
        day = datetime.fromtimestamp(moment // _DAY * _DAY, UTC)
        this, following = (datetime(day.year + m // 12, m % 12 + 1, 1, tzinfo=UTC) for m in (day.month - 1, day.month))
        return this.timestamp(), following.timestamp()


def rfc3339(seconds: float) -> str:
    return f"{datetime.fromtimestamp(math.ceil(seconds), UTC):%Y-%m-%dT%H:%M:%SZ}"
