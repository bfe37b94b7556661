"""What a check finds."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

REINSTALL = "apply the output of `muster manifests` again, or upgrade the chart"


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAULT = "fault"


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    message: str
    fix: str = ""


def some(names: Iterable[str], most: int = 5) -> str:
    """Lists the first names, and counts the others."""
    ordered = sorted(set(names))
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")


def warnings_about(*checks: tuple[list[str], str, str]) -> list[Finding]:
    """Takes the names of affected objects, a problem and its fix. Returns a warning for each problem with a name."""
    return [Finding(Level.WARNING, f"{problem}: {some(found)}", fix) for found, problem, fix in checks if found]
