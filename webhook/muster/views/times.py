"""Times, as records store them and as users read them."""

import math
from datetime import datetime

from muster.core.values.dates import rfc3339
from muster.core.values.timing import Basis, show_duration

RESTS_ON: dict[str, str] = {Basis.LIMITS: "time limits", Basis.HISTORY: "estimated run times"}


def from_now(seconds: float, now: float) -> str:
    left = math.ceil(seconds - now)
    return f"in {show_duration(left if left < 600 else round(left / 60) * 60)}" if left > 0 else "due now"


def roughly(seconds: float) -> str:
    return show_duration(max(int(seconds), 0) if seconds < 600 else seconds // 60 * 60)


def moment(seconds: float, now: float) -> str:
    return f"{rfc3339(seconds)} ({from_now(seconds, now)})"


def expected(start: float | None, basis: str, now: float) -> str:
    """Describes an expected start. `basis` is what the start rests on, or why there is none."""
    if start is None:
        return f"unknown: {basis}" if basis else "unknown"
    return f"{moment(start, now)}, from {basis}"


def parse(text: str) -> float:
    """Returns an RFC 3339 time in seconds since the epoch."""
    return datetime.fromisoformat(text).timestamp()
