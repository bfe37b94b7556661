"""Splits the output of Slurm's `sacct --parsable2` into records."""

import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from muster.dialects.marks import quoted
from muster.simulator import slurm_fields as fields
from muster.simulator.jobs import BadLine
from muster.simulator.trace_csv import HEADER_WITHIN, rows_in

COMMAND = (
    "TZ=UTC sacct --allusers --allocations --parsable2 --noconvert --starttime now-30days "
    "--format JobID,User,Group,Account,Partition,Submit,Eligible,Start,Elapsed,Timelimit,State,ReqTRES,AllocTRES"
)
_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("jobid", "jobidraw"), fields.job_id),
    **dict.fromkeys(("user", "uid", "group", "account", "partition"), str),
    **dict.fromkeys(("submit", "eligible", "start", "end"), fields.date),
    **dict.fromkeys(("alloccpus", "ncpus", "reqcpus", "allocnodes", "nnodes", "reqnodes"), fields.count),
    **dict.fromkeys(("alloctres", "reqtres"), fields.tres),
    "elapsed": fields.duration,
    "elapsedraw": fields.seconds,
    "timelimit": fields.limit,
    "timelimitraw": fields.limit_in_minutes,
    "reqmem": fields.memory,
    "state": fields.state,
}
# What a replay needs, and the sets of columns that can give it.
_NEEDED = {
    "JobID": ({"jobid"}, {"jobidraw"}),
    "Submit": ({"submit"},),
    "Elapsed": ({"elapsed"}, {"elapsedraw"}, {"start", "end"}),
    "AllocTRES": ({"alloctres"}, {"reqtres"}, {"alloccpus"}, {"ncpus"}, {"reqcpus"}),
}
# sacct neither quotes nor escapes, so a bar in one of these columns looks like the start of another column.
_FREE_TEXT = (
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "extra", "licenses"),
    *("submitline", "workdir", "wckey", "stdin", "stdout", "stderr"),
)
_MOST_READINGS = 200

Record = dict[str, Any]  # The parsed cells of one job, by their heading in lower case.


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]

    @property
    def columns(self) -> list[str]:
        return [cell.lower() for cell in self.cells]


def find_header(text: str) -> Header | None:
    """Returns the first row that has headings of sacct's, unless it is that of a table of muster's own."""
    for delimiter in "|,;\t ":
        for line, cells in itertools.islice(_rows(text[:65536], delimiter, strict=False), HEADER_WITHIN):
            header = Header(line, delimiter, cells)
            if "name" in header.columns and len(cells) > 1:
                return None
            if len({*_PARSERS, "jobname"}.intersection(header.columns)) > 1 and _has_a_slurm_word(header):
                return header
    return None


def _has_a_slurm_word(header: Header) -> bool:
    return not {"jobid", "jobidraw", "jobname", "submit", "elapsed", "alloctres"}.isdisjoint(header.columns)


def records_in(text: str, header: Header) -> Iterator[tuple[int, Record]]:
    """Yields each job with its line. Steps are left out, since they run within their job's allocation."""
    columns = header.columns
    if header.delimiter == " ":
        raise BadLine(header.line, f"without --parsable2, sacct cuts long values short; run {COMMAND}")
    if missing := [name for name, ways in _NEEDED.items() if not any(way.issubset(columns) for way in ways)]:
        raise BadLine(header.line, f"this export of sacct has no column {' or '.join(missing)}; run {COMMAND}")
    for line, cells in _rows(text, header.delimiter):
        if line <= header.line or cells == header.cells:  # Files that were joined repeat the header.
            continue
        try:
            record = _record(header, columns, cells)
        except ValueError as error:
            raise BadLine(line, str(error)) from None
        if record:
            yield line, record


def _rows(text: str, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that are not empty. Quotes count only in a file that a spreadsheet has saved again."""
    if delimiter != "|" or text.startswith('"'):
        yield from rows_in(text, delimiter, strict=strict)
        return
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if any(cells := [cell.strip() for cell in content.split("|")]):
            yield line, cells


def _record(header: Header, columns: list[str], cells: list[str]) -> Record | None:
    if len(cells) == len(columns):
        return _parsed(header, columns, cells)
    found: list[Record | None] = []
    if header.delimiter == "|":
        for reading in _readings(columns, cells):
            try:
                record = _parsed(header, columns, reading)
            except ValueError:
                continue
            if record not in found:
                found.append(record)
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(f"this row has a | within a text, and can be read in several ways; run {COMMAND}")
    raise ValueError(f"the header has {len(columns)} columns, and this row has {len(cells)}; run {COMMAND}")


def _readings(columns: list[str], cells: list[str]) -> Iterator[list[str]]:
    """Yields a cell for each column, for every way in which the columns of free text can have the surplus bars."""
    surplus = len(cells) - len(columns)
    if not 0 < surplus <= _MOST_READINGS:
        return
    texts = [index for index, column in enumerate(columns) if column in _FREE_TEXT]
    ways = list(itertools.islice(itertools.combinations_with_replacement(texts, surplus), _MOST_READINGS + 1))
    if len(ways) > _MOST_READINGS:
        return
    for owners in ways:
        reading = list(cells)
        for index in owners:  # No text is used, so its other pieces can be dropped.
            del reading[index + 1]
        yield reading


def _parsed(header: Header, columns: list[str], cells: list[str]) -> Record | None:
    """Returns None for a step."""
    if "." in cells[columns.index("jobid" if "jobid" in columns else "jobidraw")].partition("[")[0]:
        for column in ("jobid", "jobidraw"):
            if column in columns:
                _value(header, columns.index(column), column, cells)
        return None
    return {column: _value(header, index, column, cells) for index, column in enumerate(columns) if column in _PARSERS}


def _value(header: Header, index: int, column: str, cells: list[str]) -> Any:
    try:
        return _PARSERS[column](cells[index])
    except ValueError as error:
        raise ValueError(f"`{header.cells[index]}` must be {error}, not {quoted(cells[index])}") from None
