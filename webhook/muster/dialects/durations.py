"""Parses durations and times, wherever a user writes one. Every result is in seconds."""

import re
from datetime import datetime
from functools import lru_cache

from muster.dialects.marks import Invalid, quoted

DAY = 86400
LONGEST_LIMIT = 3650 * DAY  # So that the end of every run can be written as a date.
LONGEST_TIME = 10 * 366 * DAY
_LAST_YEAR = 2200

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": DAY}
_PART = r"(\d{1,12}(?:\.\d{0,9})?|\.\d{1,9})(ns|us|µs|ms|s|m|h|d)"


def parse_duration(text: str, *, days: bool = False) -> float:
    """Parses Go's form, such as 30s or 1h30m. Go has no unit for days, so `d` is allowed only with `days`."""
    text = text.strip()
    is_valid = len(text) < 100 and re.fullmatch(f"(?:{_PART})+", text, re.ASCII) and (days or "d" not in text)
    if text != "0" and not is_valid:
        examples = "30s, 1h30m or 7d" if days else "30s, 15m or 1h30m"
        raise Invalid(f"{quoted(text)} is not a duration such as {examples}")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


@lru_cache(maxsize=256)
def parse_limit(text: str) -> float:
    """Parses a time limit, which is at least a second long."""
    seconds = parse_duration(text, days=True)
    if not 1 <= seconds <= LONGEST_LIMIT:
        raise Invalid(f"{quoted(text)} is not between 1s and {LONGEST_LIMIT // DAY}d")
    return seconds


def parse_time(text: str) -> float:
    """Parses a time in a simulation, or the period of a report. It may be zero, and `7d0` means `7d`."""
    seconds = parse_duration(re.sub("d0$", "d", text.strip()), days=True)
    if seconds > LONGEST_TIME:
        raise Invalid(f"{quoted(text)} is longer than the limit of ten years; times count from the start of the run")
    return seconds


def parse_moment(text: str) -> float:
    """Parses a date and time with its zone, such as 2027-01-12T08:00:00Z. The result is in seconds since 1970."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise Invalid(f"{quoted(text)} is not a time such as 2027-01-12T08:00:00Z") from None
    if moment.tzinfo is None:
        raise Invalid(f"{quoted(text)} has no time zone; end it with Z for UTC, or with an offset such as +01:00")
    if not 1970 <= moment.year <= _LAST_YEAR:
        raise Invalid(f"{quoted(text)} is not between the years 1970 and {_LAST_YEAR}")
    return moment.timestamp()
