"""The commands that read queue files."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from muster.cli.options import fail, say
from muster.core.values.queues import QueueSpec, Tree, parent_of
from muster.core.values.resources import show
from muster.core.values.timing import Timing, show_duration
from muster.dialects.imports.output import Imported
from muster.dialects.queue_file.parse import parse_queue_file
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
    for finding in findings:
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
    """Check a queues.yaml, bare or inside a ConfigMap, and draw its tree. Exits 1 if it has errors."""
    tree = read_tree(file)
    drawn = branches(tree.queues)
    width = max(map(len, drawn.values()))
    for path, branch in drawn.items():
        say(f"{branch:{width}}  {'; '.join(_settings(tree.queues[path]))}".rstrip())
    for flavor in tree.flavors:
        labels = ", ".join(f"{key}={value}" for key, value in flavor.selector.items())
        say(f"flavor {flavor.name}: {f'nodes with {labels}' if labels else 'all other nodes'}")


def _settings(queue: QueueSpec) -> Iterable[str]:
    settings = queue.properties
    default_limit = Timing().limit_in(settings) if settings.default_time_limit else None
    descriptions = {
        f"guaranteed {show(queue.guaranteed)}": queue.guaranteed,
        f"max {show(queue.max)}": queue.max,
        f"at most {queue.max_applications} applications": queue.max_applications,
        f"weight {settings.weight or 0:g}": settings.weight,
        f"priority {settings.priority_offset:+}": settings.priority_offset,
        f"time limit {show_duration(default_limit or 0)} by default": default_limit,
        f"time limit at most {show_duration(settings.max_time_limit or 0)}": settings.max_time_limit,
        "priority fence": settings.priority_fence,
        "preemption fence": settings.preemption_fence,
        "never preempted": settings.shielded,
        f"no victim for its first {show_duration(settings.min_runtime)}": settings.min_runtime,
        f"limits for {', '.join([*queue.user_limits, *queue.group_limits])}": queue.user_limits or queue.group_limits,
    }
    return (text for text, applies in descriptions.items() if applies)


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
