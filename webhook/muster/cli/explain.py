"""`muster explain`."""

import time
from typing import Annotated

import typer

from muster import names
from muster.cli import access
from muster.cli.access import Format, print_json, with_cluster
from muster.cli.options import fail, printable


def explain(
    name: Annotated[
        str, typer.Argument(metavar="POD", help="A pod, gang, Job or Spark application: NAME, or KIND/NAME.")
    ],
    output: access.Output = Format.TEXT,
    namespace: access.Namespace = None,
    kubeconfig: access.Kubeconfig = None,
    context: access.Context = None,
) -> None:
    """Say why something waits, who holds the room, and what would let it start."""
    from muster.core.values.timing import show_duration
    from muster.views import times
    from muster.views.explain import NotFound, as_json, investigate, waits

    try:
        found = with_cluster(lambda api: investigate(api, name), kubeconfig, context, namespace)
    except NotFound as error:
        fail(error)
    if output is Format.JSON:
        return print_json(as_json(found))
    typer.echo(printable(f"{found.subject} {found.state}"))
    passing = found.limit_to_pass and f"declare {names.TIME_LIMIT}: {show_duration(int(found.limit_to_pass))}, or less"
    lines = {
        "Queue": found.queue,
        "Cause": found.cause,
        "Numbers": found.numbers,
        "Flavors": "; ".join(found.flavors),
        "In line": found.place,
        "Fair share": found.share,
        "Held by": "; ".join(found.holders),
        "Preemption": found.preemption,
        "Expected": times.expected(found.expected_start, found.expected_from, time.time()) if waits(found) else "",
        "To start": found.remedy,
        "To pass": passing,
        "Note": found.note,
    }
    for heading, text in lines.items():
        if text:
            typer.echo(f"  {heading + ':':12}{printable(text)}")
    return None
