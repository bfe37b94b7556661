"""Expected starts and ends, in words."""

import math
from datetime import UTC, datetime

from muster.core.values.timing import Basis, show_duration

RESTS_ON: dict[str, str] = {Basis.LIMITS: "time limits", Basis.HISTORY: "estimates from earlier runs"}


def rfc3339(seconds: float) -> str:
    return f"{datetime.fromtimestamp(math.ceil(seconds), UTC):%Y-%m-%dT%H:%M:%SZ}"


def from_now(seconds: float, now: float) -> str:
    left = math.ceil(seconds - now)
    return f"in {show_duration(left if left < 600 else round(left / 60) * 60)}" if left > 0 else "due now"


def moment(seconds: float, now: float) -> str:
    return f"{rfc3339(seconds)} ({from_now(seconds, now)})"


def expected(start: float | None, basis: str, now: float) -> str:
    """`basis` is what the start rests on, or why there is none."""
    if start is None:
        return f"unknown: {basis}" if basis else "unknown"
    return f"{moment(start, now)}, from {basis}"
