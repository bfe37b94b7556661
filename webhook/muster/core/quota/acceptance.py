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

RECOVERY_QUEUE = "root.@recovery@"  # For work that is older than its namespace's opt-in, and that no rule places.


class NotAccepted(ValueError):
    """The job asks for something that its queue does not allow. The text says what."""


class LimitTooLong(NotAccepted):
    pass


class TimeLimit(NamedTuple):
    seconds: float
    source: str  # The label, annotation or field that declares the limit.


@dataclass(frozen=True, slots=True)
class Terms:
    """What a job asks of its queue."""

    limit: TimeLimit | None = None  # A service has none here, since its queue does not bound it.
    gang: str = ""
    request: Amounts = NOTHING  # The request of the gang's whole minimum.
    flavors: tuple[str, ...] = ()  # The whole gang goes to one of these, if it has a single task group.
    named_flavors: tuple[str, ...] = ()  # Every flavor that the job names.


class Accepted(NamedTuple):
    """Evidence that a pod belongs to a job that was accepted earlier."""

    queue: str
    limit: float = float("inf")  # The longest time limit that the earlier acceptance covers.


def place(placer: Placer, job: Submission, earlier: Accepted | None) -> Placed:
    """Returns the job's queue by today's rules. An accepted job keeps its queue if they now refuse or divert it."""
    try:
        placed = placer.place(job)
    except Unplaced:
        if earlier:
            return Placed(earlier.queue)
        if job.is_exempt:
            return Placed(RECOVERY_QUEUE)
        raise
    return Placed(earlier.queue) if earlier and placed.warning else placed


def check(tree: Tree, queue: str, terms: Terms, earlier: Accepted | None, namespace_max: Resources) -> None:
    """Raises `NotAccepted` if the queue does not allow these terms."""
    if terms.limit and not (earlier and terms.limit.seconds <= earlier.limit):
        (seconds, source), most = terms.limit, tree.spec(queue).properties.max_time_limit
        if most and seconds > most:
            raise LimitTooLong(
                f"the time limit of {show_duration(seconds)} ({source}) is longer than the time.limit.max of "
                f"queue {queue}, which is {show_duration(most)}; ask for less, or submit to another queue"
            )
    if earlier:
        return
    known = [each.name for each in tree.flavors]
    if known and (unknown := next((name for name in terms.named_flavors if name not in known), None)):
        raise NotAccepted(f"muster.sh/flavor names {unknown[:80]!r}, and the flavors are {', '.join(known)}")
    if over := exceeded_max(tree, queue, terms.request, terms.flavors, namespace_max):
        raise NotAccepted(f"gang {terms.gang[:80]!r} {over}" if terms.gang else f"it {over}")


def exceeded_max(
    tree: Tree, queue: str, request: Amounts, flavors: tuple[str, ...], namespace_max: Resources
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
