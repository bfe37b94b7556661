"""The ways to declare a time limit. The shortest of them is the work's limit."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from muster import names
from muster.core.quota.acceptance import TimeLimit
from muster.dialects import kueue
from muster.dialects.durations import LONGEST_LIMIT, parse_limit
from muster.dialects.marks import Invalid, quoted
from muster.kube.objects import Metadata


def parse_seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII) or not int(text):
        raise Invalid(f"{quoted(text)} is not a whole number of seconds above zero")
    return min(int(text), LONGEST_LIMIT)


def _written(meta: Metadata, stamped: bool) -> Iterator[tuple[str, str, Callable[[str], float]]]:
    if text := meta.marker(names.TIME_LIMIT):
        yield names.TIME_LIMIT, text, parse_limit
    if text := meta.labels.get(kueue.MAX_EXEC_TIME, ""):
        yield kueue.MAX_EXEC_TIME, text, parse_seconds
    if stamped and (text := meta.annotations.get(names.WORKLOAD_TIME_LIMIT, "")):
        yield names.WORKLOAD_TIME_LIMIT, text, parse_limit


def markers(meta: Metadata) -> list[tuple[str, str]]:
    """Returns the key and the text of each limit that a user has written on the object."""
    return [(key, text) for key, text, _ in _written(meta, stamped=False)]


def declared(*places: Metadata, stamped: bool = True) -> TimeLimit | None:
    """Returns the shortest limit on a pod, a workload or its templates. Raises `Invalid` for a malformed one."""
    found = []
    for meta in places:
        for key, text, parse in _written(meta, stamped):
            try:
                found.append(TimeLimit(parse(text), key))
            except Invalid as error:
                raise Invalid(f"{key}: {error}") from None
    return min(found, key=lambda each: each.seconds, default=None)


def readable(meta: Metadata, *, stamped: bool = True) -> float | None:
    """Returns the shortest limit of work that exists already, where a malformed one must not hide the others."""
    found = []
    for _, text, parse in _written(meta, stamped):
        with suppress(Invalid):
            found.append(parse(text))
    return min(found, default=None)


def readable_seconds(text: str) -> float | None:
    try:
        return parse_seconds(text) if text else None
    except Invalid:
        return None
