"""`muster explain`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from muster import names
from muster.cli import access
from muster.cli.access import Format, print_json, with_cluster
from muster.cli.files import read_text
from muster.cli.options import fail, say
from muster.core.values.explanation import WAITS, WOULD_BE_REFUSED, WOULD_WAIT, Explanation
from muster.core.values.timing import show_duration
from muster.views import times


def explain(
    target: access.Target,
    name: Annotated[
        str | None, typer.Argument(metavar="WORK", help="A pod, gang or any workload: NAME, or KIND/NAME.")
    ] = None,
    output: access.Output = Format.TEXT,
    namespace: access.Namespace = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "-f",
            "--filename",
            metavar="FILE",
            help="Say what would happen to the work in this file, without submitting it.",
        ),
    ] = None,
) -> None:
    """Say why a job waits and what would let it start, or how it ended."""
    from muster.views.explain import as_json, investigate_with_story

    if (name is None) == (file is None):
        raise typer.BadParameter("name the work, or give a file with -f", param_hint="WORK")
    if file:
        found = _explain_file(file, target, namespace)
    else:
        found = [with_cluster(lambda api: investigate_with_story(api, name or ""), target, namespace)]
    if output is Format.JSON:
        print_json({"work": list(map(as_json, found))} if file else as_json(found[0]))
    else:
        for each in found:
            _show(each)
    if any(each.state == WOULD_BE_REFUSED for each in found):
        raise typer.Exit(1)


def _explain_file(file: Path, target: access.Target, namespace: str | None) -> list[Explanation]:
    from muster.dialects.yaml_nodes import YamlError
    from muster.views.dry_run import objects_of
    from muster.views.explain_file import explain_objects

    try:
        objects = objects_of(read_text(file))
        return with_cluster(lambda api: explain_objects(api, objects), target, namespace)
    except YamlError as error:
        fail(f"{file}: {error}")


def _show(found: Explanation) -> None:
    now, is_waiting = time.time(), found.state in (WAITS, WOULD_WAIT)
    say(f"{found.subject} {found.state}")
    limit = found.limit_to_pass
    since = found.since if is_waiting and not found.story else None  # Work with a story has run in between.
    lines = {
        "Queue": found.queue,
        "Cause": found.cause,
        "Numbers": found.numbers,
        "Flavors": "; ".join(found.flavors),
        "In line": found.place,
        "Fair share": found.share,
        "Held by": "; ".join(found.holders),
        "Kept for": "; ".join(found.kept_for),
        "Preemption": found.preemption,
        "Expected": times.expected(found.expected_start, found.expected_from, now) if is_waiting else "",
        "To start": found.remedy,
        "To pass": f"declare {names.TIME_LIMIT}: {show_duration(int(limit))}, or less" if limit else "",
        "Waited": show_duration(max(round(now - since), 1)) if since else "",
        "Warning": "; ".join(found.warnings),
        "Note": found.note,
    }
    for heading, text in lines.items():
        if text:
            say(f"  {heading + ':':12}{text}")
    for number, line in enumerate(found.story):
        say(f"  {'' if number else 'Story:':12}{line}")
