"""Whether the queue file accepts a job, and in which queue. The webhook and the reconciler both ask here.

A job is judged once, when it is submitted. Its later pods are accepted too, whatever has changed in the file since.
"""

from dataclasses import dataclass
from typing import NamedTuple

from muster.core.quota.placement import Placed, Placer, Submission, Unplaced
from muster.core.values.queues import Tree, lineage
from muster.core.values.reasons import OverMax
from muster.core.values.resources import NOTHING, Amounts, FrozenMap, Resources, on_flavor
from muster.core.values.timing import show_duration

RECOVERY_QUEUE = "root.@recovery@"  # For work from before the opt-in that no rule places.


class NotAccepted(ValueError):
    """The job asks for something that its queue does not allow. The text says what."""


class LimitTooLong(NotAccepted):
    pass


class TimeLimit(NamedTuple):
    seconds: float
    source: str  # The marker that declares it.


@dataclass(frozen=True, slots=True)
class Terms:
    """What a job asks of its queue."""

    limit: TimeLimit | None = None  # A service has none here, since its queue does not bound it.
    gang: str = ""
    request: Amounts = NOTHING  # Of the gang's whole minimum.
    flavors: tuple[str, ...] = ()  # The whole gang goes to one of these, if it has a single task group.
    named_flavors: tuple[str, ...] = ()  # Every flavor that the job names.


class Accepted(NamedTuple):
    """Evidence that a pod belongs to a job that was accepted earlier."""

    queue: str
    limit: float = float("inf")  # The longest time limit that the earlier acceptance covers.


def place(placer: Placer, who: Submission, earlier: Accepted | None = None) -> Placed:
    """Returns the job's queue by today's rules. If those no longer give it the queue that it names, it stays put."""
    try:
        placed = placer.place(who)
    except Unplaced:
        if earlier:
            return Placed(earlier.queue)
        if who.is_exempt:
            return Placed(RECOVERY_QUEUE)
        raise
    return Placed(earlier.queue) if earlier and placed.warning else placed


def check(
    tree: Tree, queue: str, terms: Terms, earlier: Accepted | None = None, namespace_max: Resources = NOTHING
) -> None:
    """Raises `NotAccepted` if the queue does not allow these terms."""
    if terms.limit and not (earlier and terms.limit.seconds <= earlier.limit):
        _check_limit(tree, queue, terms.limit)
    if earlier:
        return
    known = [each.name for each in tree.flavors]
    if known and (unknown := next((name for name in terms.named_flavors if name not in known), None)):
        raise NotAccepted(f"muster.sh/flavor names {unknown[:80]!r}, and the flavors are {', '.join(known)}")
    if over := exceeded_max(tree, queue, terms.request, terms.flavors, namespace_max):
        raise NotAccepted(f"gang {terms.gang[:80]!r} {over}" if terms.gang else f"it {over}")


def _check_limit(tree: Tree, queue: str, limit: TimeLimit) -> None:
    most = tree.spec(queue).properties.max_time_limit
    if most and limit.seconds > most:
        raise LimitTooLong(
            f"the time limit of {show_duration(limit.seconds)} ({limit.source}) is longer than the time.limit.max of "
            f"queue {queue}, which is {show_duration(most)}; ask for less, or submit to another queue"
        )


def exceeded_max(
    tree: Tree, queue: str, request: Amounts, flavors: tuple[str, ...] = (), namespace_max: Resources = NOTHING
) -> OverMax | None:
    """Returns the max that the request exceeds by itself. With flavors, only if it does so on each of them.

    `namespace_max` is what the namespace's annotations allow a leaf that a placement rule creates.
    """
    if known := [each.name for each in tree.flavors if each.name in flavors]:
        found = [exceeded_max(tree, queue, on_flavor(FrozenMap(request), name), (), namespace_max) for name in known]
        return found[0] if all(found) else None
    for path in lineage(queue):
        limits = tree.spec(path, is_parent=path != queue).max
        if path == queue and queue not in tree.queues and namespace_max:
            limits = namespace_max
        for name, most in limits.items():
            if request.get(name, 0) > most:
                return OverMax(path, name, request[name], most)
    return None
