"""The marker that asks for notice of a stop, and the mark that gives it. Of several markers the longest counts."""

from contextlib import suppress

from muster import names
from muster.dialects.durations import parse_limit, parse_moment
from muster.dialects.marks import Invalid
from muster.kube.objects import Metadata


def written(*places: Metadata) -> list[str]:
    found = (marks.get(names.NOTICE) for meta in places for marks in (meta.labels, meta.annotations))
    return [text for text in found if text is not None]


def check(*places: Metadata) -> None:
    """Raises `Invalid` if the marker is malformed on a pod, a workload or one of its templates."""
    for text in written(*places):
        try:
            parse_limit(text)
        except Invalid as error:
            raise Invalid(f"{names.NOTICE}: {error}") from None


def check_edit(before: list[Metadata], after: list[Metadata]) -> None:
    """Like `check`, but a value that was there already passes. Nobody checked it if it is older than the opt-in."""
    if written(*before) != written(*after):
        check(*after)


def asked(*places: Metadata, stamped: bool = True) -> float | None:
    """Returns the longest readable notice. With `stamped`, the copy that a workload has handed down counts too."""
    texts, found = written(*places), []
    if stamped:
        texts += filter(None, (meta.annotations.get(names.WORKLOAD_NOTICE) for meta in places))
    for text in texts:
        with suppress(Invalid):
            found.append(parse_limit(text))
    return max(found, default=None)


def stops_at(meta: Metadata) -> float | None:
    """Returns the time that muster has written on a pod."""
    if text := meta.annotations.get(names.STOPS_AT):
        with suppress(Invalid):
            return parse_moment(text)
    return None
