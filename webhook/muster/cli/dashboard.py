"""`muster dashboard`."""

import signal
import sys
from typing import Annotated

import typer

from muster.cli import access, options

_LOCAL_PORT, _HOSTED_ADDRESS = 8765, ":8080"


def dashboard(
    target: access.Target,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help=f"The port on 127.0.0.1, or 0 for any. Default: {_LOCAL_PORT}")
    ] = None,
    namespace: access.OnlyNamespace = None,
    hosted: Annotated[
        bool,
        typer.Option("--hosted", help="Serve behind an OIDC proxy, and show each viewer what their token may read."),
    ] = False,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help=f"With --hosted, where to listen. Default: {_HOSTED_ADDRESS}"),
    ] = None,
    rights_last: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="With --hosted, how long a viewer's rights are cached. Default: 1m"),
    ] = None,
) -> None:
    """Serve a live, read-only page of jobs, nodes, plans, queues and usage, to this machine or to a whole team."""
    from muster.dashboard.server import Site, serve

    if hosted and (namespace or port is not None):
        raise typer.BadParameter(
            "it serves all namespaces, at --address; leave out -n and --port", param_hint="--hosted"
        )
    if not hosted and (address or rights_last):
        raise typer.BadParameter("--address and --rights-last need it", param_hint="--hosted")
    site = Site("127.0.0.1", _LOCAL_PORT if port is None else port)
    if hosted:
        lasts = options.seconds_of(rights_last or "1m", "--rights-last")
        site = Site(*options.address_of(address or _HOSTED_ADDRESS, "--address"), lasts)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # A container's first process has no default handler.

    def announce(url: str) -> None:
        typer.echo(f"The dashboard is at {url} (Ctrl-C stops it)")

    try:
        access.with_cluster(lambda api: serve(api, namespace or "", site, announce), target, namespace)
    except OSError as error:
        option = "--address" if hosted else "--port"
        options.fail(f"cannot listen on port {site.port}: {error.strerror}; choose another with {option}")
