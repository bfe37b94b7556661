"""hold, release, move, priority and extend. Each is an edit with the caller's rights, which the webhook judges."""

from typing import Annotated, Any

import typer

from muster.cli import access
from muster.cli.options import say, seconds_of
from muster.core.values.timing import show_duration

Work = Annotated[str, typer.Argument(metavar="WORK", help="Waiting work: NAME, or KIND/NAME such as job/train.")]


def hold(target: access.Target, work: Work, namespace: access.Namespace = None) -> None:
    """Keep waiting work from starting until you release it. The time that it has waited still counts."""
    _order(work, "is on hold", namespace, target, held_by="you")


def release(target: access.Target, work: Work, namespace: access.Namespace = None) -> None:
    """Let work that is on hold start."""
    _order(work, "is released", namespace, target, held_by="")


def move(
    target: access.Target,
    work: Work,
    queue: Annotated[str, typer.Argument(metavar="QUEUE", help="A leaf queue that you may submit to.")],
    namespace: access.Namespace = None,
) -> None:
    """Move waiting work to another queue. The time that it has waited still counts."""
    if not queue:
        raise typer.BadParameter("it is empty", param_hint="QUEUE")
    _order(work, f"has moved to queue {queue}", namespace, target, queue=queue)


def priority(
    target: access.Target,
    work: Work,
    number: Annotated[
        int, typer.Argument(metavar="NUMBER", min=-(10**9), max=10**9, help="The new priority. Higher goes first.")
    ],
    namespace: access.Namespace = None,
) -> None:
    """Change the priority of waiting work. Raising it needs the queue's adminacl, or a cluster administrator."""
    _order(work, f"has priority {number}", namespace, target, priority=number)


def extend(
    target: access.Target,
    work: Annotated[str, typer.Argument(metavar="WORK", help="Waiting or running work: NAME, or KIND/NAME.")],
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="How much longer it may run, such as 2h or 1d.")],
    namespace: access.Namespace = None,
) -> None:
    """Add to the time limit of waiting or running work. A refusal says how much is possible."""
    from muster.dialects.durations import parse_limit
    from muster.views import orders

    seconds = seconds_of(duration, "DURATION", parse_limit)
    name, limit = access.with_cluster(lambda api: orders.extend(api, work, seconds), target, namespace)
    say(f"{name} now has a time limit of {show_duration(limit)}")


def _order(work: str, result: str, namespace: str | None, target: access.Target, **change: Any) -> None:
    from muster.views.orders import order

    name = access.with_cluster(lambda api: order(api, work, change), target, namespace)
    say(f"{name} {result}")
