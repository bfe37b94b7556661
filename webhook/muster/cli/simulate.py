"""`muster simulate`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from muster.cli import access
from muster.cli.files import read_text, read_tree
from muster.cli.options import fail, seconds_of, warn
from muster.core.values.queues import Tree
from muster.dialects.yaml_nodes import YamlError
from muster.text import printable, printable_json

if TYPE_CHECKING:
    from muster.simulator.result import Result
    from muster.simulator.snapshot import Snapshot
    from muster.simulator.workload import Workload

_USAGE = "QUEUES [OTHER-QUEUES] WORKLOAD"
_PROGRESS_EVERY = 5.0  # Seconds between lines, where there is no terminal to draw a bar on.


def simulate(
    target: access.Target,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar=_USAGE, help="One queue file, or two to compare; then a workload file or a snapshot."),
    ] = None,
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="Print a snapshot of the cluster, and do no more.")
    ] = False,
    until: Annotated[str | None, typer.Option(metavar="DURATION", help="How much time to simulate.")] = None,
    runs: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long a pod runs if the input does not say. Default: for ever."),
    ] = None,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Write a chart of usage over time.")] = None,
    output: access.Output = access.Format.TEXT,
    jobs: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write when each job was submitted, started and ended.")
    ] = None,
) -> None:
    """Run a workload, or a snapshot of a cluster, against a queue file in virtual time. It needs no cluster."""
    from muster.cli.simulation_report import show
    from muster.dialects.durations import parse_time
    from muster.simulator import chart as charts
    from muster.simulator.job_results import job_table

    if snapshot and not files:
        _print_snapshot(target)
        return
    if snapshot or not files or len(files) not in (2, 3):
        raise typer.BadParameter("give these files, or --snapshot alone", param_hint=_USAGE)
    if jobs and len(files) == 3:
        raise typer.BadParameter("the table is of one run, so give one queue file", param_hint="--jobs")
    trees, start = [read_tree(file) for file in files[:-1]], _read_start(files[-1])
    seconds = seconds_of(until, "--until", parse_time) if until else getattr(start, "until", None)
    lasts = seconds_of(runs, "--runs", parse_time) if runs else None
    for file in filter(None, (chart, jobs)):
        _check_writable(file, [*files, *filter(None, [getattr(start, "trace", None)])])
    titles = [f"{file} again" if file in files[:index] else str(file) for index, file in enumerate(files[:-1])]
    results = {title: _run(title, tree, start, seconds, lasts) for title, tree in zip(titles, trees, strict=True)}
    for result in results.values():  # Shares can be compared only over the same length of time.
        result.seconds = max(each.seconds for each in results.values())
    summaries = {title: result.summary() for title, result in results.items()}
    if output is access.Format.JSON:
        access.print_json({"runs": [{"queueFile": title, **summary} for title, summary in summaries.items()]})
    else:
        show(summaries)
    if chart:
        _write(chart, charts.chart(results))
    if jobs:
        _write(jobs, job_table(results[titles[0]].jobs))


def _check_writable(file: Path, inputs: list[Path]) -> None:
    """Fails now, and not after a run that may take minutes, if the file cannot or should not be written."""
    _write(file, "", "a")
    if any(each.exists() and file.samefile(each) for each in inputs):
        fail(f"{file} is an input of this run, and would be overwritten")


def _write(file: Path, text: str, mode: str = "w") -> None:
    try:
        with file.open(mode, encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        fail(f"cannot write {file}: {error.strerror}")


def _print_snapshot(target: access.Target) -> None:
    from muster.simulator.snapshot import take_snapshot
    from muster.views.whole_cluster import read_cluster

    snapshot = take_snapshot(access.with_cluster(read_cluster, target))
    typer.echo(printable_json(msgspec.json.encode(snapshot).decode()))


def _read_start(file: Path) -> "Workload | Snapshot":
    from muster.simulator.snapshot import MAX_BYTES, BadSnapshot, is_snapshot, parse_snapshot
    from muster.simulator.trace import TraceError
    from muster.simulator.workload import parse_workload

    text = read_text(file, MAX_BYTES)
    try:
        start = parse_snapshot(text) if is_snapshot(text) else parse_workload(text, file.parent)
    except (YamlError, msgspec.DecodeError, BadSnapshot) as error:
        fail(f"{file}: {error}")
    except TraceError as error:
        fail(error)
    for note in getattr(start, "notes", ()):
        warn(note)
    return start


def _run(title: str, tree: Tree, start: "Workload | Snapshot", until: float | None, runs: float | None) -> "Result":
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from muster.simulator.engine import Simulation

    errors = Console(stderr=True)
    expected = until or max((each.at + (each.runs or 0) for each in getattr(start, "arrivals", ())), default=None)
    if not errors.is_terminal:
        return Simulation(tree, start, runs).run(until, _progress_lines(title, expected))
    with Progress(console=errors, transient=True) as bar:
        task = bar.add_task(escape(printable(title)), total=expected)
        return Simulation(tree, start, runs).run(until, lambda seconds: bar.update(task, completed=seconds))


def _progress_lines(title: str, expected: float | None) -> Callable[[float], None]:
    from muster.simulator.chart import clock

    last = time.monotonic()

    def show(seconds: float) -> None:
        nonlocal last
        if time.monotonic() - last >= _PROGRESS_EVERY:
            last = time.monotonic()
            whole = f" of about {clock(expected)}" if expected and seconds <= expected else ""
            warn(f"{title}: simulated {clock(seconds)}{whole}")

    return show
