"""`muster simulate`."""

import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from muster.cli import access
from muster.cli.files import read_text, read_tree
from muster.cli.options import fail, seconds_of
from muster.dialects.yaml_nodes import YamlError
from muster.text import printable, printable_json

if TYPE_CHECKING:
    from muster.core.values.queues import Tree
    from muster.simulator.result import Result
    from muster.simulator.snapshot import Snapshot
    from muster.simulator.workload import Workload

_USAGE = "QUEUES [OTHER-QUEUES] WORKLOAD"
_EVICTIONS_SHOWN, _REFUSALS_SHOWN = 20, 10
_PROGRESS_EVERY = 5.0  # Seconds between lines, where there is no terminal to draw a bar on.
_COUNTS = ("started", "finished", "running", "waiting", "preempted")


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
        typer.Option(metavar="DURATION", help="How long pods run, where that is unknown. Default: for ever."),
    ] = None,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Write a chart of usage over time.")] = None,
    output: access.Output = access.Format.TEXT,
    jobs: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write when each job was submitted, started and ended.")
    ] = None,
) -> None:
    """Run a workload, or a snapshot of a cluster, against a queue file in virtual time. It needs no cluster."""
    from muster.dialects.durations import parse_time
    from muster.simulator import chart as charts
    from muster.simulator.job_results import job_table

    if snapshot and not files:
        return _print_snapshot(target)
    if snapshot or not files or len(files) not in (2, 3):
        raise typer.BadParameter("give these files, or --snapshot alone", param_hint=_USAGE)
    if jobs and len(files) == 3:
        raise typer.BadParameter("the table is of one run, so give one queue file", param_hint="--jobs")
    trees, start = [read_tree(file) for file in files[:-1]], _read_start(files[-1])
    seconds = seconds_of(until, "--until", parse_time) if until else getattr(start, "until", None)
    lasts = seconds_of(runs, "--runs", parse_time) if runs else None
    for file in filter(None, (chart, jobs)):
        _check_writable(file, [*files, *filter(None, [getattr(start, "trace", None)])])
    titles = [str(file) + " again" * (files.index(file) < index) for index, file in enumerate(files[:-1])]
    results: dict[str, Result] = {}
    for title, tree in zip(titles, trees, strict=True):
        results[title] = _run(title, tree, start, seconds, lasts)
    for result in results.values():  # Shares compare only over the same time.
        result.seconds = max(each.seconds for each in results.values())
    summaries = {title: result.summary() for title, result in results.items()}
    if output is access.Format.JSON:
        access.print_json({"runs": [{"queueFile": title, **summary} for title, summary in summaries.items()]})
    else:
        _show(summaries)
    if chart:
        _write(chart, charts.chart(results))
    if jobs:
        _write(jobs, job_table(results[titles[0]].jobs))
    return None


def _check_writable(file: Path, inputs: list[Path]) -> None:
    """Before the run, which may take minutes."""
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
    from muster.views.replay import read_cluster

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
        typer.echo(f"muster: {printable(note)}", err=True)
    return start


def _run(title: str, tree: "Tree", start: "Workload | Snapshot", until: float | None, runs: float | None) -> "Result":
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
            typer.echo(f"muster: {printable(title)}: simulated {clock(seconds)}{whole}", err=True)

    return show


def _cell(values: list[Any], shown: Callable[[Any], str] = str) -> str:
    """One figure of each run, or once if they agree."""
    return " → ".join(dict.fromkeys("-" if value is None else shown(value) for value in values))


def _show(summaries: Mapping[str, Any]) -> None:
    from muster.cli.tables import console, table
    from muster.simulator.chart import clock

    out, runs = console(), list(summaries.values())
    by_path = [{queue["path"]: queue for queue in run["queues"]} for run in runs]
    resources = sorted({name for run in runs for name in run["utilisation"]})

    def longest(queue: Any) -> str | None:
        if queue.get("waiting") and queue["stillWaitingSeconds"] >= queue["maxWaitSeconds"]:
            return f">{clock(queue['stillWaitingSeconds'])}"
        return clock(queue["maxWaitSeconds"]) if queue.get("started") else None

    def row(path: str) -> list[str]:
        found = [queues.get(path, {}) for queues in by_path]
        return [
            path,
            *(_cell([queue.get(key, 0) for queue in found]) for key in _COUNTS),
            _cell([queue["meanWaitSeconds"] if queue.get("started") else None for queue in found], clock),
            _cell([longest(queue) for queue in found]),
            *(_cell([queue.get("shares", {}).get(name, 0) for queue in found], "{:.0%}".format) for name in resources),
        ]

    out.print(printable(f"{clock(runs[0]['seconds'])} with {' → '.join(summaries)}") + "\n")
    headings = ("QUEUE", *map(str.upper, _COUNTS), "MEAN WAIT", "MAX WAIT", *resources)
    out.print(table(headings, map(row, sorted({path for queues in by_path for path in queues}))))
    used = (f"{name} {_cell([run['utilisation'].get(name, 0) for run in runs], '{:.0%}'.format)}" for name in resources)
    out.print(
        "\n" + printable(f"Counts are pods. Shares are averages of the cluster. Utilisation: {', '.join(used) or '0%'}")
    )
    out.print()
    _show_jobs(runs, by_path)
    for queue in (queue for queue in runs[-1]["queues"] if queue["reason"]):
        out.print(printable(f"Still waiting in {queue['path']}: {queue['reason']}"))
    for index, (title, run) in enumerate(summaries.items()):
        anyway = {each["pod"] for each in runs[index - 1]["evictions"]} if runs[1:] else set()
        evictions = [each for each in run["evictions"] if each["pod"] not in anyway]
        lines = [f"  at {clock(each['second'])}, {each['pod']}: {each['why']}" for each in evictions[:_EVICTIONS_SHOWN]]
        more = f"; the first {_EVICTIONS_SHOWN} follow, and -o json has all" * (len(evictions) > _EVICTIONS_SHOWN)
        counted = f"{len(evictions)} eviction{'s' * bool(evictions[1:])}"
        if evictions:
            heading = f"{counted} {'only ' * bool(runs[1:])}with {title}{more}:"
            out.print("", *map(printable, (heading, *lines)), sep="\n")
        for line in (*_refusals(title, run["refused"]), *(f"Warning: {w}" for w in run["warnings"][:_REFUSALS_SHOWN])):
            out.print(printable(line))


def _show_jobs(runs: list[Any], by_path: list[dict[str, Any]]) -> None:
    from muster.cli.tables import console, table
    from muster.simulator.chart import clock

    def row(name: str, found: list[Any]) -> list[str]:
        return [
            name,
            *(_cell([jobs.get(key, 0) for jobs in found]) for key in ("submitted", "neverStarted", "stoppedAtLimit")),
            _cell([jobs.get("boundedSlowdown") for jobs in found], "{:.1f}".format),
            *(_cell([jobs.get("waitSeconds", {}).get(key) for jobs in found], clock) for key in ("p50", "p90", "p99")),
        ]

    out, totals = console(), [run["jobs"] for run in runs]
    paths = sorted({path for queues in by_path for path in queues})
    rows = [row(path, [queues.get(path, {}).get("jobs", {}) for queues in by_path]) for path in paths]
    headings = ("JOBS OF", "SUBMITTED", "NEVER STARTED", "STOPPED AT LIMIT", "SLOWDOWN", "WAIT P50", "P90", "P99")
    out.print(table(headings, [*(rows if rows[1:] else ()), row("all queues", totals)]))
    out.print("\nWaits are of the jobs that started. Bounded slowdown is the mean of those that ended.")
    so_far = [jobs["neverStartedMaxWaitSeconds"] for jobs in totals]
    if any(seconds is not None for seconds in so_far):
        out.print(f"Jobs that never started had waited up to {_cell(so_far, clock)}.")
    starts = [jobs["expectedStarts"] for jobs in totals]
    if any(each["given"] for each in starts):
        waited, given, kept = (_cell([each[key] for each in starts]) for key in ("waited", "given", "startedByThen"))
        median, most = (_cell([each["errorSeconds"][key] for each in starts], clock) for key in ("p50", "p90"))
        out.print(f"Expected starts: {given} of the {waited} jobs that waited had one, and {kept} started by then.")
        out.print(f"The first was within {median} of the start for half of them, and within {most} for nine in ten.")


def _refusals(title: str, refused: Mapping[str, str]) -> Iterator[str]:
    """By cause, since one mistake can refuse a whole trace."""
    by_cause: dict[str, list[str]] = {}
    for job, cause in refused.items():
        by_cause.setdefault(cause, []).append(job)
    for cause, (first, *others) in list(by_cause.items())[:_REFUSALS_SHOWN]:
        yield f"Refused with {title}: {first}{f' and {len(others)} more' if others else ''}: {cause}"
    if len(by_cause) > _REFUSALS_SHOWN:
        yield f"{len(refused)} jobs were refused in all, and -o json has each."
