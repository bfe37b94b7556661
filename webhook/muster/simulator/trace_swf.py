"""The Standard Workload Format of the Parallel Workloads Archive. Each processor is a pod of one CPU."""

import io
import re

from muster.dialects.marks import MAX_MEMBERS, quoted
from muster.simulator.jobs import ANYONE, BadLine, JobSpec, Rows, Tallies

_COLUMNS = {1: "job", 2: "submit time", 4: "run time", 5: "processors", 8: "processors", 9: "time", 11: "status"}
_USER, _WIDTH = 12, 18
_NUMBER = re.compile(r"-1(\.0*)?|\d{1,12}(\.\d{0,9})?", re.ASCII)
_PARTS = (2, 3, 4)  # The statuses of a swapped job's pieces. Another line has the job as a whole.
_ONE_CPU = {"cpu": "1"}


def jobs_in(text: str, notes: list[str]) -> Rows:
    skipped = Tallies()
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if not (cells := content.partition(";")[0].split()):
            continue
        job = _job(line, cells)
        if isinstance(job, str):
            skipped.add(f"skipped {{}} {job}", line)
        else:
            yield line, job
    notes += skipped.lines()


def _job(line: int, cells: list[str]) -> JobSpec | str:
    """Returns the job on that line, or the reason for skipping it."""
    if not _USER <= len(cells) <= _WIDTH:
        raise BadLine(line, f"a job in SWF has {_WIDTH} columns between blanks, and this has {len(cells)}")
    for column, meaning in _COLUMNS.items():
        if not _NUMBER.fullmatch(cell := cells[column - 1]):
            raise BadLine(line, f"column {column} ({meaning}) must be a number, or -1 for unknown, not {quoted(cell)}")
    _, at, runs, used, requested, limit, status = (float(cells[column - 1]) for column in _COLUMNS)
    pods = requested if requested > 0 else used
    if pods % 1:
        raise BadLine(line, f"{pods} is not a whole number of processors")
    if status in _PARTS:
        return "listed as a partial run (status 2, 3 or 4)"
    if at < 0:
        return "with no submit time"
    if runs < 0:
        return "with no run time"
    if pods < 1:
        return "with no number of processors"
    if pods > MAX_MEMBERS:
        return f"with more than {MAX_MEMBERS} processors"
    return JobSpec(
        cells[0],
        _ONE_CPU,
        user=ANYONE if cells[_USER - 1] == "-1" else cells[_USER - 1],
        pods=int(pods),
        at=cells[1] + "s",
        runs=cells[3] + "s",
        limit=cells[8] + "s" if limit > 0 else None,
    )
