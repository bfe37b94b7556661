"""What every dialect reads from a pod, and the values that they share."""

import re
from dataclasses import dataclass

from muster.core.values.model import GangSpec

MAX_MEMBERS = 20_000
MEMBERS = "members"  # The one task group of a gang of like pods.
MAX_LEVELS = 16  # Of topology.
LONGEST_TIMEOUT = 30 * 86400

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,12}(?:\.\d{0,9})?|\.\d{1,9})(ns|us|µs|ms|s|m|h|d)"


class Invalid(ValueError):
    """Something a user wrote cannot be used. The text says why."""


@dataclass(frozen=True, slots=True)
class Marks:
    gang: str = ""
    group: str = ""
    spec: GangSpec | None = None
    optional: bool = False  # It names an application, which is a gang only if one of its pods says so.
    pod_group: tuple[str, str] | None = None  # The resource and name of a peer's object that gives the size.
    warnings: tuple[str, ...] = ()


def quoted(text: str) -> str:
    """Users' text for a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def parse_duration(text: str, *, days: bool = False) -> float:
    """Go's form, such as 30s or 1h30m, in seconds. Go has no days."""
    is_valid = len(text) < 100 and re.fullmatch(f"(?:{_PART})+", text, re.ASCII) and (days or "d" not in text)
    if text != "0" and not is_valid:
        examples = "30s, 1h30m or 7d" if days else "30s, 15m or 1h30m"
        raise Invalid(f"{quoted(text)} is not a duration such as {examples}")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


def parse_size(key: str, text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text.strip(), re.ASCII) or int(text) < 1:
        raise Invalid(f"{key} must be a whole number of at least 1, not {quoted(text)}")
    if int(text) > MAX_MEMBERS:
        raise Invalid(f"{key} is {int(text)}, and a gang can have at most {MAX_MEMBERS} members")
    return int(text)
