"""The values that Slurm's sacct prints. Each parser raises ValueError with what it expected."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from muster.dialects.durations import DAY, LONGEST_LIMIT, parse_moment

_NO_DATE = ("", "unknown", "none")
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,2}):(\d\d)(?:\.\d{1,6})?", re.ASCII)
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d{1,9})?(?:E\+?\d\d?)?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
_GPU = "gres/gpu"


class Memory(NamedTuple):
    size: int  # In bytes.
    per: str = ""  # "c" for each CPU, "n" for each node, or empty for the whole job.


class Tres(NamedTuple):
    """Slurm's trackable resources, summed over all the nodes of a job."""

    nodes: int = 0
    cpus: int = 0
    memory: int = 0
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()


def date(text: str) -> float | None:
    """Returns seconds since 1970. sacct prints no zone unless it is asked to, and then the date is read as UTC."""
    if text.lower() in _NO_DATE:
        return None
    try:
        if re.fullmatch(r"\d{9,10}", text, re.ASCII):  # As with SLURM_TIME_FORMAT=%s.
            moment = datetime.fromtimestamp(int(text), UTC)
        else:
            moment = datetime.fromisoformat(text)
        return parse_moment(moment.replace(tzinfo=moment.tzinfo or UTC).isoformat())
    except ValueError:
        raise ValueError("a date such as 2027-01-12T08:00:00, as sacct prints it without SLURM_TIME_FORMAT") from None


def duration(text: str) -> int | None:
    if not text:
        return None
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError("a duration such as 02:00:00 or 1-02:00:00")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return days * DAY + hours * 3600 + minutes * 60 + seconds


def limit(text: str) -> int | None:
    return None if text.lower() in _NO_LIMIT else _as_limit(duration(text) or 0)


def limit_in_minutes(text: str) -> int | None:
    return None if text.lower() in _NO_LIMIT else _as_limit(60 * count(text))


def _as_limit(seconds: int) -> int | None:
    return seconds if 0 < seconds <= LONGEST_LIMIT else None


def seconds(text: str) -> int | None:
    return count(text) if text else None


def count(text: str) -> int:
    """Parses a whole number, of which sacct shortens 2048 to 2K. An empty cell is zero."""
    found = _AMOUNT.fullmatch(text or "0")
    if not found or not (found[2] or float(found[1]).is_integer()):
        raise ValueError("a whole number")
    return _scaled(found[1], found[2])


def memory(text: str) -> Memory:
    """Parses an amount such as 8G. Before Slurm 21.08, ReqMem ends in c or n, and it is 0? where it is unknown."""
    text = text.removesuffix("?")
    per = text[-1] if text.endswith(("c", "n")) else ""
    if not (found := _AMOUNT.fullmatch(text.removesuffix(per) or "0")):
        raise ValueError("an amount of memory such as 8G, 200Mc or 8Gn")
    return Memory(_scaled(found[1], found[2] or "M"), per)


def _scaled(number: str, unit: str) -> int:
    power = "KMGTP".index(unit.upper()) + 1 if unit else 0
    return round(Decimal(number) * (1 << 10 * power))


def tres(text: str) -> Tres:
    try:
        amounts = dict(item.strip().split("=") for item in text.lower().split(",") if item)
        by_type = {name.partition(":")[2]: count(n) for name, n in amounts.items() if name.startswith(f"{_GPU}:")}
        return Tres(
            count(amounts.get("node", "")),
            count(amounts.get("cpu", "")),
            memory(amounts.get("mem", "")).size,
            count(amounts.get(_GPU, "")) or sum(by_type.values()),  # The entry without a type includes the others.
            tuple(name for name, gpus in by_type.items() if gpus),
        )
    except ValueError:
        raise ValueError("a list such as cpu=4,mem=8G,node=1,gres/gpu=2") from None


def job_id(text: str) -> str:
    """Accepts a job, an array's task or range such as 12_3 or 12_[4-9], a component such as 12+1, and their steps."""
    if not re.fullmatch(r"\d{1,12}([_+]\d{1,12}|_\[.*)?(\..+)?", text, re.ASCII):
        raise ValueError("a job's number such as 11, 11_3 or 11.batch")
    return text


def state(text: str) -> str:
    """Returns the state without what may follow it, as in CANCELLED by 7."""
    if not (found := re.fullmatch(r"([A-Z_]*)(\+| BY \S+)?", text.upper())):
        raise ValueError("a state such as COMPLETED")
    return found[1]
