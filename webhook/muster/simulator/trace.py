"""A trace file, in any format, as arrivals."""

import re
from collections.abc import Collection
from pathlib import Path

from muster.dialects.marks import quoted
from muster.simulator import sacct_table, trace_csv, trace_sacct, trace_swf
from muster.simulator.jobs import Arrival, BadLine, Rows, arrivals_of

MAX_BYTES, MAX_JOBS, MAX_PODS = 128 * 2**20, 1_000_000, 20_000_000
_TOO_MANY = f"a trace can have at most {MAX_JOBS} jobs and {MAX_PODS} pods"
_SPARE_LINES = 100_000  # For comments and empty rows.


class TraceError(ValueError):
    """The text names the file, and the line if there is one."""


def read_trace(
    file: Path, resources: Collection[str], taken: Collection[tuple[str, str]] = ()
) -> tuple[list[Arrival], list[str]]:
    """Returns the arrivals, and what the user should know of them. `resources` are those that the nodes have."""
    notes: list[str] = []
    arrivals: list[Arrival] = []
    lines: dict[tuple[str, str], int] = {}
    line = pods = 0
    content = _read(file)
    try:
        for line, job in _jobs_in(file, content, resources, notes):
            pods += job.count * job.pods
            if pods > MAX_PODS or len(arrivals) + job.count > MAX_JOBS:
                raise ValueError(_TOO_MANY)
            for arrival in arrivals_of(job, traced=True):
                key = job.namespace, arrival.name
                if key in taken or lines.setdefault(key, line) != line:
                    other = f"the job on line {lines[key]}" if key in lines else "a job of the workload file"
                    raise ValueError(f"the name {quoted(arrival.name)} is taken by {other}")
                arrivals.append(arrival)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise TraceError(f"{file}: line {line}: this is not UTF-8 text; save the file as CSV UTF-8") from None
    except ValueError as error:
        raise TraceError(f"{file}: line {error.line if isinstance(error, BadLine) else line}: {error}") from None
    if not arrivals:
        raise TraceError("; ".join([f"{file} has no job to play", *notes]))
    return arrivals, [f"{file}: {note}" for note in notes]


def _jobs_in(file: Path, content: bytes, resources: Collection[str], notes: list[str]) -> Rows:
    # Other bytes than UTF-8 can be in SWF's comments and in the names of Slurm's jobs, and neither is used.
    text = content.decode("utf-8-sig", "replace")
    if _is_swf(file, content):
        return trace_swf.jobs_in(text, notes)
    if header := sacct_table.find_header(text):
        return trace_sacct.jobs_in(text, header, resources, notes)
    if re.match(r"\s*\d[\d_+]*\|", text):
        raise BadLine(1, f"the first row must name the columns; for Slurm's jobs, run {sacct_table.COMMAND}")
    return trace_csv.jobs_in(content.decode("utf-8-sig"), resources, notes)


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise TraceError(f"cannot read the trace {file}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise TraceError(f"{file} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_JOBS + _SPARE_LINES:
        raise TraceError(f"{file} has too many lines: {_TOO_MANY}")
    if b"\0" in content:
        raise TraceError(f"{file} is not UTF-8 text; unpack it, or save it as CSV UTF-8")
    return content


def _is_swf(file: Path, content: bytes) -> bool:
    if (suffix := file.suffix.lower()) in (".swf", ".csv", ".tsv"):
        return suffix == ".swf"
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*(;[^;\n]*\n|\d+\s+-?\d)", content[:4096]))
