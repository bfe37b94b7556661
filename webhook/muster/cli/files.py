"""The commands that read queue files."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from muster.cli.options import fail, say
from muster.core.values.bookings import Booking
from muster.core.values.dates import rfc3339
from muster.core.values.queues import QueueSpec, Tree, parent_of
from muster.core.values.resources import show
from muster.core.values.timing import show_duration
from muster.dialects.imports.output import Imported
from muster.dialects.queue_file.grouping import grouped
from muster.dialects.queue_file.parse import parse_queue_file
from muster.dialects.queue_file.properties import PROPERTIES
from muster.dialects.queue_file.reader import Finding
from muster.dialects.yaml_nodes import MAX_BYTES
from muster.text import printable

File = Annotated[Path, typer.Argument(metavar="FILE", help="A path, or - for standard input.")]


def read_text(file: Path, limit: int = MAX_BYTES) -> str:
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            content = stream.read(limit + 1)
        if len(content) > limit:
            fail(f"{file} is larger than the limit of {limit // 1024} KiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        fail(f"cannot read {file}: {error.strerror}")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        fail(f"{file}: line {line}: this is not UTF-8 text; save the file as UTF-8, and not as UTF-16 or ANSI")


def report(file: Path, findings: Iterable[Finding]) -> None:
    for finding in grouped(findings):
        typer.echo(printable(f"{file}: {'error' if finding.is_error else 'warning'}: {finding}"), err=True)


def read_tree(file: Path) -> Tree:
    parsed = parse_queue_file(read_text(file))
    report(file, parsed.findings)
    if parsed.tree is None:
        raise typer.Exit(1)
    return parsed.tree


def branches(paths: Iterable[str]) -> dict[str, str]:
    """Returns each path's last name behind the lines of a drawn tree, by path and in drawing order."""
    children: dict[str, list[str]] = {}
    known = list(paths)
    for path in known:
        children.setdefault(parent_of(path), []).append(path)
    drawn: dict[str, str] = {}

    def draw(path: str, lead: str, below: str) -> None:
        drawn[path] = lead + path.rpartition(".")[2]
        for child in children.get(path, ()):
            last = child == children[path][-1]
            draw(child, below + ("└─ " if last else "├─ "), below + ("   " if last else "│  "))

    for parent in children.keys() - known:
        for path in children[parent]:
            draw(path, "", "")
    return drawn


def check(file: File) -> None:
    """Check a queues.yaml, bare, in a ConfigMap or in Helm values, and draw its tree. Exits 1 if it has errors."""
    tree = read_tree(file)
    drawn = branches(tree.queues)
    width = max(map(len, drawn.values()))
    for path, branch in drawn.items():
        say(f"{branch:{width}}  {'; '.join(_settings(tree.queues[path]))}".rstrip())
    for flavor in tree.flavors:
        labels = ", ".join(f"{key}={value}" for key, value in flavor.selector.items())
        say(f"flavor {flavor.name}: {f'nodes with {labels}' if labels else 'all other nodes'}")
    for booking in sorted(tree.bookings, key=lambda each: each.start):
        say(_describe_booking(booking))


def _describe_booking(booking: Booking) -> str:
    labels = ", ".join(f"{key}={value}" for key, value in booking.selector.items())
    nodes = f"{booking.nodes} of the nodes" if booking.nodes else "all nodes"
    which = f"{nodes} with {labels}" if labels else nodes
    when = f"from {rfc3339(booking.start)} for {show_duration(booking.duration)}"
    repeats = f", every {show_duration(booking.every)}" if booking.every else ""
    return f"booking {booking.name}: {which} for {booking.queue or 'maintenance'}, {when}{repeats}"


def _settings(queue: QueueSpec) -> Iterator[str]:
    if queue.guaranteed:
        yield f"guaranteed {show(queue.guaranteed)}"
    if queue.max:
        yield f"max {show(queue.max)}"
    if queue.max_applications:
        yield f"at most {queue.max_applications} applications"
    for budget in queue.budgets:
        then = "waits" if budget.waits else "is opportunistic"
        yield f"{budget.hours:.15g} hours of {budget.resource} a {budget.per}, and then new work {then}"
    for row in PROPERTIES:
        if row.describe and getattr(queue.properties, row.field):
            yield row.describe(queue.properties)
    if limited := [*queue.user_limits, *queue.group_limits]:
        yield f"limits for {', '.join(limited)}"


def import_volcano(file: File = Path("-")) -> None:
    """Turn Volcano Queue objects into a queues.yaml, and say what does not carry over."""
    from muster.dialects.imports.volcano import import_queues

    _print_imported(file, import_queues(read_text(file)))


def import_kueue(file: File = Path("-")) -> None:
    """Turn Kueue's queues, cohorts, flavors and topologies into a queues.yaml, and say what does not carry over."""
    from muster.dialects.imports.kueue.tree import import_queues

    _print_imported(file, import_queues(read_text(file)))


def _print_imported(file: Path, imported: Imported) -> None:
    report(file, imported.findings)
    if imported.text is None:
        raise typer.Exit(1)
    typer.echo(imported.text, nl=False)
