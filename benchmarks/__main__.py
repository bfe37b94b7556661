"""Runs the chosen suites, prints their figures as Markdown, and draws a chart of the comparison."""

import argparse
import os
import platform
import re
from pathlib import Path

import uvloop

from benchmarks import (
    backlog,
    chart,
    core,
    dashboard,
    failover,
    gangs,
    isolation,
    kueue,
    lingjun,
    maintenance,
    mixed,
    openb,
    preemption,
    questions,
    scale,
    sizes,
    steady,
    trace,
    trace_philly,
    waiting,
    webhook,
)
from benchmarks.contenders import MUSTER

SUITES = {
    "gangs": gangs.run,
    "jobs": gangs.run_jobs,
    "whole-nodes": gangs.run_whole_nodes,
    "rate-limited": gangs.run_rate_limited,
    "preemption": preemption.run,
    "steady": steady.run,
    "mixed": mixed.run,
    "webhook": webhook.run,
    "core": core.run,
    "waiting": waiting.run,
    "scale": scale.run,
    "failover": failover.run,
    "sizes": sizes.run,
    "backlog": backlog.run,
    "isolation": isolation.run,
    "questions": questions.run,
    "dashboard": dashboard.run,
}
_OF_TRACES = {
    "maintenance": (Path.is_file, "the path of an SWF log"),
    "trace": (Path.is_file, "the path of an SWF log, or of philly.csv"),
    "past": (Path.is_file, "the path of philly.csv"),
    "openb": (Path.is_dir, f"the directory that holds {openb.NODES} and {openb.PODS}"),
    "lingjun": (Path.is_file, "the path of Lingjun's topo.csv"),
}


def main():
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    suites = (
        f"{', '.join(SUITES)}, trace FILE with an SWF log or philly.csv, "
        "maintenance FILE, past FILE, openb DIRECTORY or lingjun FILE."
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{suites} Default: gangs.")
    parser.add_argument("--kueue", nargs=2, type=Path, metavar=("BINARY", "CRD-DIRECTORY"), help="Compare with it too.")
    parser.add_argument("--only", metavar="PATTERN", default="", help="Run the contenders whose name matches.")
    parser.add_argument("--rounds", type=int, default=3, help="Of the suites that compare.")
    parser.add_argument("--chart", type=Path, default=Path("bench.svg"), help="Of the gangs or trace suite.")
    parser.add_argument("--first", type=int, metavar="JOBS", help="Replay only so many jobs of the trace.")
    parser.add_argument("--nodes", type=int, help="Of the backlog or trace suite. Guarantees are scaled to match.")
    options = parser.parse_intermixed_args()
    for name in ("first", "nodes", "rounds"):
        if (count := getattr(options, name)) is not None and count < 1:
            parser.error(f"--{name} must be at least 1")
    paths = {}
    for name, (exists, what) in _OF_TRACES.items():
        if name in options.suites:
            after = options.suites.index(name) + 1
            if after == len(options.suites) or not exists(Path(options.suites[after])):
                parser.error(f"{name} needs {what}")
            paths[name] = Path(options.suites.pop(after))
    if unknown := set(options.suites) - {*paths, *SUITES}:
        parser.error(f"no suite is named {min(unknown)}")
    if options.kueue and not (options.kueue[0].is_file() and options.kueue[1].is_dir()):
        parser.error("--kueue needs Kueue's binary and the directory that holds its CRDs")
    everyone = MUSTER | (kueue.contenders(*(each.resolve() for each in options.kueue)) if options.kueue else {})
    options.contenders = {name: start for name, start in everyone.items() if re.search(options.only, name)}
    print(f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in options.suites or ["gangs"]:
        if name in paths:
            try:
                rows, charted = _replay(name, paths[name], options)
            except (OSError, ValueError) as error:
                parser.exit(1, f"{error}\n")
        else:
            rows = uvloop.run(SUITES[name](options))
            charted = (rows, gangs.CHARTED) if name == "gangs" else None
        print(f"\n## {name}\n\n{as_markdown(rows)}", flush=True)
        if charted:
            options.chart.write_text(chart.bars(*charted))


def _replay(name, path, options):
    if name == "past":
        return trace_philly.compare_half_lives(path, options.first or 10_000, options.nodes or 96), None
    if name == "maintenance":
        return maintenance.run(path, options.first)
    if name == "trace":
        return trace.run(path, options.first, options.nodes)
    return openb.run(path, options.rounds, options.only) if name == "openb" else lingjun.run(path, options.rounds), None


def as_markdown(rows):
    headings = list(dict.fromkeys(heading for row in rows.values() for heading in row))
    lines = [["", *headings], ["---"] * (len(headings) + 1)]
    lines += [[name, *(chart.rounded(row.get(heading, "")) for heading in headings)] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    main()
