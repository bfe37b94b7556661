"""The commands that show what a cluster is doing."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from muster.cli import access
from muster.cli.access import Format, print_json, with_cluster
from muster.cli.explain import explain as explain
from muster.cli.options import fail

if TYPE_CHECKING:
    from muster.kube.client import Api
    from muster.kube.watch import Mirror
    from muster.views.overview import Changed, Record

Watching = Annotated[bool, typer.Option("-w", "--watch", help="Show it again whenever it changes.")]
_REDRAW_AFTER = 0.5


def queues(
    watch: Watching = False,
    output: access.Output = Format.TEXT,
    namespace: access.Namespace = None,
    kubeconfig: access.Kubeconfig = None,
    context: access.Context = None,
) -> None:
    """Show the queue tree, with what each queue uses, is guaranteed and may use at most."""
    from muster.cli.tables import console, queue_table
    from muster.views.overview import queue_records, queues_in

    def show(records: "Mirror[Record]") -> None:
        found = queues_in(records)
        if output is Format.JSON:
            print_json({"queues": found})
        else:
            console().print(queue_table(found) if found else "No queues yet: the reconciler has not started.")

    with_cluster(
        lambda api: _show(lambda changed: queue_records(api, changed), show, watch), kubeconfig, context, namespace
    )


def gangs(
    watch: Watching = False,
    output: access.Output = Format.TEXT,
    namespace: access.Namespace = None,
    everywhere: access.AllNamespaces = False,
    kubeconfig: access.Kubeconfig = None,
    context: access.Context = None,
) -> None:
    """List gangs, with their seats and why they wait."""
    from muster.cli.tables import console, gang_table
    from muster.views.overview import gang_records, gangs_in

    async def work(api: "Api") -> None:
        def show(records: "Mirror[Record]") -> None:
            found, hint = gangs_in(records), "" if everywhere else f" in namespace {api.namespace}; -A shows all"
            if output is Format.JSON:
                print_json({"gangs": found})
            else:
                console().print(gang_table(found) if found else f"No gangs{hint}.")

        await _show(lambda changed: gang_records(api, "" if everywhere else api.namespace, changed), show, watch)

    with_cluster(work, kubeconfig, context, namespace)


async def _show(
    mirror: Callable[["Changed"], "Mirror[Record]"], show: Callable[["Mirror[Record]"], None], watch: bool
) -> None:
    from muster.cli.tables import console

    changed = asyncio.Event()
    records = mirror(lambda *_: changed.set())
    await records.list()
    if not watch:
        return show(records)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(records.run())
        while True:
            changed.clear()
            console().clear()
            show(records)
            await changed.wait()
            await asyncio.sleep(_REDRAW_AFTER)


def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. With 0, any free port.")] = 8765,
    namespace: Annotated[str | None, typer.Option("-n", "--namespace", help="Default: all.")] = None,
    kubeconfig: access.Kubeconfig = None,
    context: access.Context = None,
) -> None:
    """Serve a live, read-only page of queues, gangs and preemptions to this machine alone."""
    from muster.dashboard.server import serve

    def announce(url: str) -> None:
        typer.echo(f"The dashboard is at {url} (Ctrl-C stops it)")

    try:
        with_cluster(lambda api: serve(api, namespace or "", port, announce), kubeconfig, context, namespace)
    except OSError as error:
        fail(f"cannot listen on port {port}: {error.strerror}; choose another with --port")
