"""`muster explain`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from muster import names
from muster.cli import access
from muster.cli.access import Format, print_json, with_cluster
from muster.cli.files import read_text
from muster.cli.options import fail
from muster.text import printable

if TYPE_CHECKING:
    from muster.core.values.explanation import Explanation


def explain(
    target: access.Target,
    name: Annotated[
        str | None, typer.Argument(metavar="WORK", help="A pod, gang or any workload: NAME, or KIND/NAME.")
    ] = None,
    output: access.Output = Format.TEXT,
    namespace: access.Namespace = None,
    file: Annotated[
        Path | None, typer.Option("-f", "--filename", metavar="FILE", help="Work that is not submitted yet.")
    ] = None,
) -> None:
    """Say why something waits, who holds the room, and what would let it start."""
    from muster.dialects.yaml_nodes import YamlError
    from muster.views.dry_run import objects_of
    from muster.views.explain import NotFound, as_json, investigate
    from muster.views.explain_file import REFUSED, foresee

    if (name is None) == (file is None):
        raise typer.BadParameter("name the work, or give a file with -f", param_hint="WORK")
    try:
        if file:
            objects = objects_of(read_text(file))
            found = with_cluster(lambda api: foresee(api, objects), target, namespace)
        else:
            found = [with_cluster(lambda api: investigate(api, name or ""), target, namespace)]
    except NotFound as error:
        fail(error)
    except YamlError as error:
        fail(f"{file}: {error}")
    if output is Format.JSON:
        print_json({"work": list(map(as_json, found))} if file else as_json(found[0]))
    for each in found if output is Format.TEXT else ():
        _show(each)
    if any(each.state == REFUSED for each in found):
        raise typer.Exit(1)


def _show(found: "Explanation") -> None:
    from muster.core.values.timing import show_duration
    from muster.views import times
    from muster.views.explain import waits
    from muster.views.explain_file import WOULD_WAIT

    now, is_waiting = time.time(), waits(found) or found.state == WOULD_WAIT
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
        "Expected": times.expected(found.expected_start, found.expected_from, now) if is_waiting else "",
        "To start": found.remedy,
        "To pass": passing,
        "Waited": show_duration(max(round(now - found.since), 1)) if found.since and is_waiting else "",
        "Warning": "; ".join(found.warnings),
        "Note": found.note,
    }
    for heading, text in lines.items():
        if text:
            typer.echo(f"  {heading + ':':12}{printable(text)}")
