"""The ways to say how long work may run. The least of them is its limit."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from muster import names
from muster.dialects import kueue
from muster.dialects.marks import Invalid, parse_duration, quoted
from muster.kube.objects import Metadata

LONGEST = 3650 * 86400  # So that every end is a date.


class Declared(NamedTuple):
    seconds: float
    source: str


@lru_cache(maxsize=256)
def parse_limit(text: str) -> float:
    seconds = parse_duration(text.strip(), days=True)
    if not 1 <= seconds <= LONGEST:
        raise Invalid(f"{quoted(text)} is not between 1s and {LONGEST // 86400}d")
    return seconds


def _parse_seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII) or not int(text):
        raise Invalid(f"{quoted(text)} is not a whole number of seconds above zero")
    return min(int(text), LONGEST)


def _written(meta: Metadata, stamped: bool) -> Iterator[tuple[str, str, Callable[[str], float]]]:
    if text := meta.marker(names.TIME_LIMIT):
        yield names.TIME_LIMIT, text, parse_limit
    if text := meta.labels.get(kueue.MAX_EXEC_TIME, ""):
        yield kueue.MAX_EXEC_TIME, text, _parse_seconds
    if stamped and (text := meta.annotations.get(names.WORKLOAD_TIME_LIMIT, "")):
        yield names.WORKLOAD_TIME_LIMIT, text, parse_limit


def _deadline(meta: Metadata, seconds: int | None) -> list[Declared]:
    """The deadline by which muster stopped the work is not the user's word."""
    if seconds is None or names.EXPIRED in meta.annotations:
        return []
    return [Declared(min(max(seconds, 1), LONGEST), "activeDeadlineSeconds")]


def declared(meta: Metadata, deadline: int | None = None) -> Declared | None:
    """Of a pod or a workload, with its activeDeadlineSeconds. Raises `Invalid` for a malformed one."""
    found = _deadline(meta, deadline)
    for key, text, parse in _written(meta, stamped=True):
        try:
            found.append(Declared(parse(text), key))
        except Invalid as error:
            raise Invalid(f"{key}: {error}") from None
    return min(found, key=lambda each: each.seconds, default=None)


def readable(meta: Metadata, deadline: int | None = None, *, stamped: bool = True) -> float | None:
    """The same for work that exists already, where a malformed one must not hide the others."""
    found = [each.seconds for each in _deadline(meta, deadline)]
    for _, text, parse in _written(meta, stamped):
        with suppress(Invalid):
            found.append(parse(text))
    return min(found, default=None)
