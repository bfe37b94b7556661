"""`muster simulate`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from muster.cli import access
from muster.cli.files import read_text, read_tree
from muster.cli.options import fail, printable, seconds_of
from muster.dialects.yaml_nodes import YamlError

if TYPE_CHECKING:
    from muster.core.values.queues import Tree
    from muster.simulator.result import Result
    from muster.simulator.snapshot import Snapshot
    from muster.simulator.workload import Workload

_USAGE = "QUEUES [OTHER-QUEUES] WORKLOAD"
_EVICTIONS_SHOWN = 20
_COUNTS = ("started", "finished", "running", "waiting", "preempted")


def simulate(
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
    kubeconfig: access.Kubeconfig = None,
    context: access.Context = None,
) -> None:
    """Run a workload, or a snapshot of a cluster, against a queue file in virtual time. It needs no cluster."""
    from muster.simulator import chart as charts

    if snapshot and not files:
        return _print_snapshot(kubeconfig, context)
    if snapshot or not files or len(files) not in (2, 3):
        raise typer.BadParameter("give these files, or --snapshot alone", param_hint=_USAGE)
    trees, start = [read_tree(file) for file in files[:-1]], _read_start(files[-1])
    seconds = seconds_of(until, "--until") if until else getattr(start, "until", None)
    lasts = seconds_of(runs, "--runs") if runs else None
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
    try:
        if chart:
            chart.write_text(charts.chart(results), encoding="utf-8")
    except OSError as error:
        fail(f"cannot write {chart}: {error.strerror}")
    return None


def _print_snapshot(kubeconfig: str | None, context: str | None) -> None:
    from muster.simulator.snapshot import take_snapshot
    from muster.views.replay import read_cluster

    typer.echo(msgspec.json.encode(take_snapshot(access.with_cluster(read_cluster, kubeconfig, context))))


def _read_start(file: Path) -> "Workload | Snapshot":
    from muster.simulator.snapshot import MAX_BYTES, is_snapshot, parse_snapshot
    from muster.simulator.workload import parse_workload

    text = read_text(file, MAX_BYTES)
    try:
        return parse_snapshot(text) if is_snapshot(text) else parse_workload(text)
    except (YamlError, msgspec.DecodeError) as error:
        fail(f"{file}: {error}")


def _run(title: str, tree: "Tree", start: "Workload | Snapshot", until: float | None, runs: float | None) -> "Result":
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from muster.simulator.engine import Simulation

    errors = Console(stderr=True)
    expected = until or max((each.at + (each.runs or 0) for each in getattr(start, "arrivals", ())), default=None)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(escape(printable(title)), total=expected)
        return Simulation(tree, start, runs).run(until, lambda seconds: bar.update(task, completed=seconds))


def _show(summaries: Mapping[str, Any]) -> None:
    from muster.cli.tables import console, table
    from muster.simulator.chart import clock

    out, runs = console(), list(summaries.values())
    by_path = [{queue["path"]: queue for queue in run["queues"]} for run in runs]
    resources = sorted({name for run in runs for name in run["utilisation"]})

    def cell(values: list[Any], shown: Callable[[Any], str] = str) -> str:
        return " → ".join(dict.fromkeys(map(shown, values)))

    def row(path: str) -> list[str]:
        found = [queues.get(path, {}) for queues in by_path]
        return [
            path,
            *(cell([queue.get(key, 0) for queue in found]) for key in _COUNTS),
            *(cell([queue.get(key, 0) for queue in found], clock) for key in ("meanWaitSeconds", "maxWaitSeconds")),
            *(cell([queue.get("shares", {}).get(name, 0) for queue in found], "{:.0%}".format) for name in resources),
        ]

    out.print(printable(f"{clock(runs[0]['seconds'])} with {' → '.join(summaries)}\n"))
    headings = ("QUEUE", *map(str.upper, _COUNTS), "MEAN WAIT", "MAX WAIT", *resources)
    out.print(table(headings, map(row, sorted({path for queues in by_path for path in queues}))))
    used = (f"{name} {cell([run['utilisation'].get(name, 0) for run in runs], '{:.0%}'.format)}" for name in resources)
    out.print(
        printable(f"\nCounts are pods. Shares are averages of the cluster. Utilisation: {', '.join(used) or '0%'}")
    )
    for queue in (queue for queue in runs[-1]["queues"] if queue["reason"]):
        out.print(printable(f"Still waiting in {queue['path']}: {queue['reason']}"))
    for index, (title, run) in enumerate(summaries.items()):
        anyway = {each["pod"] for each in runs[index - 1]["evictions"]} if runs[1:] else set()
        evictions = [each for each in run["evictions"] if each["pod"] not in anyway]
        lines = [f"  at {clock(each['second'])}, {each['pod']}: {each['why']}" for each in evictions[:_EVICTIONS_SHOWN]]
        more = f"; the first {_EVICTIONS_SHOWN} follow, and -o json has all" * (len(evictions) > _EVICTIONS_SHOWN)
        if evictions:
            out.print(
                printable(
                    "\n".join([f"\n{len(evictions)} evictions {'only ' * bool(runs[1:])}with {title}{more}:", *lines])
                )
            )
        for job, cause in run["refused"].items():
            out.print(printable(f"Refused with {title}: {job}: {cause}"))
