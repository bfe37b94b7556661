"""Durations as the simulator reads them: Go's form, with days."""

import re

from muster.dialects.marks import Invalid, parse_duration, quoted

DAY = 86400
LONGEST = 10 * 366 * DAY
_DAYS = re.compile(r"(\d{1,12}(?:\.\d{0,9})?)d(.*)", re.ASCII)


def parse_time(text: str) -> float:
    days = _DAYS.fullmatch(text.strip())
    try:
        seconds = float(days[1]) * DAY + parse_duration(days[2] or "0") if days else parse_duration(text.strip())
    except Invalid:
        raise Invalid(f"{quoted(text)} is not a duration such as 30s, 15m, 1h30m or 7d") from None
    if seconds > LONGEST:
        raise Invalid(f"{quoted(text)} is longer than the limit of ten years; times count from the start of the run")
    return seconds
