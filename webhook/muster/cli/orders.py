"""hold, release, move and priority. Each is an edit with the caller's own rights, which the webhook judges."""

from typing import Annotated, Any

import typer

from muster.cli import access
from muster.cli.options import say

Work = Annotated[str, typer.Argument(metavar="WORK", help="Waiting work: NAME, or KIND/NAME such as job/train.")]


def hold(target: access.Target, work: Work, namespace: access.Namespace = None) -> None:
    """Keep waiting work from starting. It keeps its age."""
    _order(work, "is on hold", namespace, target, held_by="you")


def release(target: access.Target, work: Work, namespace: access.Namespace = None) -> None:
    """Let work that is on hold start."""
    _order(work, "is released", namespace, target, held_by="")


def move(
    target: access.Target,
    work: Work,
    queue: Annotated[str, typer.Argument(metavar="QUEUE", help="A leaf that you may submit to.")],
    namespace: access.Namespace = None,
) -> None:
    """Move waiting work to another queue. It keeps its age."""
    if not queue:
        raise typer.BadParameter("it is empty", param_hint="QUEUE")
    _order(work, f"has moved to queue {queue}", namespace, target, queue=queue)


def priority(
    target: access.Target,
    work: Work,
    number: Annotated[int, typer.Argument(metavar="NUMBER", min=-(10**9), max=10**9, help="Higher goes first.")],
    namespace: access.Namespace = None,
) -> None:
    """Change the priority of waiting work. Raising it needs the queue's adminacl, or a cluster administrator."""
    _order(work, f"has priority {number}", namespace, target, priority=number)


def _order(work: str, result: str, namespace: str | None, target: access.Target, **change: Any) -> None:
    from muster.views.orders import order

    name = access.with_cluster(lambda api: order(api, work, change), target, namespace)
    say(f"{name} {result}")
