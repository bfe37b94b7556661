"""Prints the results of `muster simulate`. Where two runs differ, a figure shows both, as in `3 → 5`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from muster.cli.tables import console, table
from muster.kube.client import Json
from muster.simulator.chart import clock
from muster.text import counted, printable

_EVICTIONS_SHOWN, _REFUSALS_SHOWN = 20, 10
_COUNTS = ("started", "finished", "running", "waiting", "preempted")


def show(summaries: Mapping[str, Json]) -> None:
    """Takes the summary of each run, by its title."""
    runs = list(summaries.values())
    by_path = [{queue["path"]: queue for queue in run["queues"]} for run in runs]
    queues = {path: [each.get(path, {}) for each in by_path] for path in sorted(set().union(*by_path))}
    _print(f"{clock(runs[0]['seconds'])} with {' → '.join(summaries)}")
    _show_pods(runs, queues)
    _show_jobs([run["jobs"] for run in runs], queues)
    for queue in runs[-1]["queues"]:
        if queue["reason"]:
            _print(f"Still waiting in {queue['path']}: {queue['reason']}")
    for index, (title, run) in enumerate(summaries.items()):
        _show_evictions(title, run, other=runs[index - 1] if len(runs) > 1 else None)
        for line in _refusals(title, run["refused"]):
            _print(line)
        for warning in run["warnings"][:_REFUSALS_SHOWN]:
            _print(f"Warning: {warning}")


def _print(line: str) -> None:
    console().print(printable(line))


def _cell(values: list[Any], shown: Callable[[Any], str] = str) -> str:
    return " → ".join(dict.fromkeys("-" if value is None else shown(value) for value in values))


def _show_pods(runs: list[Json], queues: Mapping[str, list[Json]]) -> None:
    resources, percent = sorted({name for run in runs for name in run["utilisation"]}), "{:.0%}".format
    keys: tuple[str, ...] = _COUNTS
    if any(queue["lost"] for run in runs for queue in run["queues"]):
        keys += ("lost",)
    rows = []
    for path, found in queues.items():
        counts = (_cell([queue.get(key, 0) for queue in found]) for key in keys)
        mean = _cell([queue["meanWaitSeconds"] if queue.get("started") else None for queue in found], clock)
        shares = (_cell([queue.get("shares", {}).get(name, 0) for queue in found], percent) for name in resources)
        rows.append([path, *counts, mean, _cell([_longest_wait(queue) for queue in found]), *shares])
    console().print("", table(("QUEUE", *map(str.upper, keys), "MEAN WAIT", "MAX WAIT", *resources), rows), "")
    used = ", ".join(
        f"{name} {_cell([run['utilisation'].get(name, 0) for run in runs], percent)}" for name in resources
    )
    _print(f"Counts are pods. Shares are averages of the cluster. Utilisation: {used or '0%'}")


def _longest_wait(queue: Json) -> str | None:
    if queue.get("waiting") and queue["stillWaitingSeconds"] >= queue["maxWaitSeconds"]:
        return f">{clock(queue['stillWaitingSeconds'])}"
    return clock(queue["maxWaitSeconds"]) if queue.get("started") else None


def _job_row(name: str, found: list[Json]) -> list[str]:
    counts = (_cell([jobs.get(key, 0) for jobs in found]) for key in ("submitted", "neverStarted", "stoppedAtLimit"))
    waits = (_cell([jobs.get("waitSeconds", {}).get(key) for jobs in found], clock) for key in ("p50", "p90", "p99"))
    return [name, *counts, _cell([jobs.get("boundedSlowdown") for jobs in found], "{:.1f}".format), *waits]


def _show_jobs(totals: list[Json], queues: Mapping[str, list[Json]]) -> None:
    rows = [_job_row(path, [queue.get("jobs", {}) for queue in found]) for path, found in queues.items()]
    headings = ("JOBS OF", "SUBMITTED", "NEVER STARTED", "STOPPED AT LIMIT", "SLOWDOWN", "WAIT P50", "P90", "P99")
    console().print("", table(headings, [*(rows if len(rows) > 1 else ()), _job_row("all queues", totals)]), "")
    _print("Waits are of the jobs that started. Bounded slowdown is the mean of those that ended.")
    so_far = [jobs["neverStartedMaxWaitSeconds"] for jobs in totals]
    if any(seconds is not None for seconds in so_far):
        _print(f"Jobs that never started had waited up to {_cell(so_far, clock)}.")
    starts = [jobs["expectedStarts"] for jobs in totals]
    if any(each["given"] for each in starts):
        waited, given, kept = (_cell([each[key] for each in starts]) for key in ("waited", "given", "startedByThen"))
        median, most = (_cell([each["errorSeconds"][key] for each in starts], clock) for key in ("p50", "p90"))
        _print(f"Expected starts: {given} of the {waited} jobs that waited had one, and {kept} started by then.")
        _print(f"The first was within {median} of the start for half of them, and within {most} for nine in ten.")


def _show_evictions(title: str, run: Json, other: Json | None) -> None:
    """Lists the run's evictions, except those of pods that the other run evicts too."""
    anyway = {each["pod"] for each in other["evictions"]} if other else set()
    if evictions := [each for each in run["evictions"] if each["pod"] not in anyway]:
        heading = f"{counted(len(evictions), 'eviction')} {'only with' if other else 'with'} {title}"
        if len(evictions) > _EVICTIONS_SHOWN:
            heading += f"; the first {_EVICTIONS_SHOWN} follow, and -o json has all"
        _print("")
        _print(f"{heading}:")
        for each in evictions[:_EVICTIONS_SHOWN]:
            _print(f"  at {clock(each['second'])}, {each['pod']}: {each['why']}")


def _refusals(title: str, refused: Mapping[str, str]) -> Iterator[str]:
    """Yields a line for each cause of refusal, and not for each job, since one mistake can refuse a whole trace."""
    by_cause: dict[str, list[str]] = {}
    for job, cause in refused.items():
        by_cause.setdefault(cause, []).append(job)
    for cause, (first, *others) in list(by_cause.items())[:_REFUSALS_SHOWN]:
        yield f"Refused with {title}: {first}{f' and {len(others)} more' if others else ''}: {cause}"
    if len(by_cause) > _REFUSALS_SHOWN:
        yield f"{len(refused)} jobs were refused in all, and -o json has each."
