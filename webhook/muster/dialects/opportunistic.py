"""The marker for work that runs only on room that no other work wants. One "true" outweighs any "false"."""

from muster import names
from muster.dialects.marks import Invalid, quoted
from muster.kube.objects import Metadata


def _written(meta: Metadata) -> list[str]:
    return [marks[names.OPPORTUNISTIC] for marks in (meta.labels, meta.annotations) if names.OPPORTUNISTIC in marks]


def check(*places: Metadata) -> None:
    """Raises `Invalid` if the marker is neither true nor false on a pod, a workload or one of its templates."""
    for meta in places:
        for text in _written(meta):
            if text.lower() not in ("true", "false"):
                raise Invalid(f'{names.OPPORTUNISTIC} must be "true" or "false", not {quoted(text)}')


def check_edit(before: list[Metadata], after: list[Metadata]) -> None:
    """Like `check`, but a value that was there already passes. Nobody checked it if it is older than the opt-in."""
    if list(map(_written, before)) != list(map(_written, after)):
        check(*after)


def is_set(*places: Metadata, stamped: bool = True) -> bool:
    """Whether one of the places says "true". With `stamped`, the copy that a workload has handed down counts too."""
    if stamped and any(meta.annotations.get(names.WORKLOAD_OPPORTUNISTIC) == "true" for meta in places):
        return True
    return any(text.lower() == "true" for meta in places for text in _written(meta))


def is_declined(*places: Metadata) -> bool:
    return any(text.lower() == "false" for meta in places for text in _written(meta))
