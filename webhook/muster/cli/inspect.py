"""The commands that show what a cluster is doing."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from muster.cli import access
from muster.cli.access import Format, print_json, with_cluster
from muster.cli.options import warn
from muster.core.values.dates import rfc3339
from muster.views.times import roughly

if TYPE_CHECKING:
    from muster.kube.client import Api
    from muster.kube.watch import Watch
    from muster.views.freshness import Stale

Watching = Annotated[bool, typer.Option("-w", "--watch", help="Show it again whenever it changes.")]
_REDRAW_AFTER = 0.5
_OTHERS_SHOWN = 50
_FOR_ALL_QUEUES = "to see all, ask for the ClusterRole muster-viewer, bound cluster-wide"


def queues(
    target: access.Target,
    watch: Watching = False,
    output: access.Output = Format.TEXT,
    namespace: access.OnlyNamespace = None,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Only this queue, with those above and below it.")
    ] = None,
) -> None:
    """Show the queue tree, with each queue's usage, guarantee, max and budgets."""
    from muster.cli.tables import budget_table, console, queue_table
    from muster.views.lookup import check_namespace
    from muster.views.queues import Queues, named

    async def work(api: "Api") -> None:
        changed = asyncio.Event()
        source = Queues(api, namespace or "", lambda *_: changed.set())
        await source.read()
        if namespace:
            await check_namespace(api)

        def show() -> None:
            found = source.all()
            found = named(found, name) if name and found else found
            if output is Format.JSON:
                print_json({"queues": found, "namespace": source.namespace or None})
            elif found:
                console().print(queue_table(found))
                if any("budgets" in each for each in found):
                    console().print("", budget_table(found))
                if source.is_copy and not namespace:
                    warn(f"these are the queues of namespace {source.namespace}; {_FOR_ALL_QUEUES}")
            elif source.namespace:
                typer.echo(f"No queues for namespace {source.namespace}; is it labelled muster.sh/enabled=true?")
            else:
                typer.echo("No queues yet.")

        await show_with_age(api, source.watches, show, changed if watch else None)

    with_cluster(work, target, namespace)


def gangs(
    target: access.Target,
    watch: Watching = False,
    output: access.Output = Format.TEXT,
    namespace: access.Namespace = None,
    everywhere: access.AllNamespaces = False,
) -> None:
    """List gangs, with their seats and why they wait, and the other work that waits."""
    from muster.cli.tables import console, gang_table, waiting_table
    from muster.core.values.model import LONE
    from muster.views.lookup import check_namespace
    from muster.views.records import gangs_in
    from muster.views.work import as_json
    from muster.views.work_watch import WorkWatch

    async def work(api: "Api") -> None:
        changed = asyncio.Event()
        source = WorkWatch(api, "" if everywhere else api.namespace, lambda *_: changed.set(), running=False)
        await source.read()
        if not (everywhere or source.rows()):
            await check_namespace(api)

        def show() -> None:
            found, hint = gangs_in(source.gangs), "" if everywhere else f" in namespace {api.namespace}; -A shows all"
            recorded = {(each["namespace"], each["name"]) for each in found}
            others = [row for row in source.rows() if row.waits and (row.namespace, row.gang) not in recorded]
            if output is Format.JSON:
                known = "pods" not in source.hidden
                print_json({"gangs": found, "otherWaiting": [*map(as_json, others)] if known else None})
                return
            found = [each for each in found if not each["name"].startswith(LONE)]
            console().print(gang_table(found) if found else f"No gangs{hint}.")
            if others:
                console().print("\nOther work that waits:", waiting_table(others[:_OTHERS_SHOWN]))
            if more := others[_OTHERS_SHOWN:]:
                typer.echo(f"And {len(more)} more; -o json lists them all.")
            if "pods" in source.hidden:
                warn(f"what waits outside gangs is unknown, as you may not list pods; {source.hidden['pods']}")

        await show_with_age(api, source.watches, show, changed if watch else None)

    with_cluster(work, target, namespace)


async def show_with_age(
    api: "Api", watches: Sequence["Watch[Any]"], show: Callable[[], None], changed: asyncio.Event | None
) -> None:
    """Calls `show` once. With `changed`, calls it again whenever the data or the warnings about its age change."""
    from muster.cli.tables import console
    from muster.views.freshness import CHECK_EVERY, Freshness

    freshness = Freshness(api, watches)
    await freshness.check()
    if not changed:
        show()
        return _warn_of(freshness.problems())
    async with asyncio.TaskGroup() as tasks:
        for each in watches:
            tasks.create_task(each.run())
        while True:
            changed.clear()
            console().clear()
            show()
            _warn_of(shown := freshness.problems())
            while not changed.is_set() and [p.why for p in shown] == [p.why for p in freshness.problems()]:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), CHECK_EVERY)
                await freshness.check()
            await asyncio.sleep(_REDRAW_AFTER)


def _warn_of(problems: list["Stale"]) -> None:
    for each in problems:
        state = "may be out of date"
        if each.since:
            state = f"is out of date since {rfc3339(each.since)} ({roughly(time.time() - each.since)} ago)"
        warn(f"this {state}: {each.why}")
