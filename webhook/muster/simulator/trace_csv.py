"""A table of jobs as a spreadsheet saves it. Its columns are a job's keys and the names of resources."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any

import msgspec

from muster.dialects.marks import MAX_MEMBERS, quoted
from muster.simulator.jobs import BadLine, JobSpec, Rows

_KEYS = {field.encode_name for field in msgspec.structs.fields(JobSpec)} - {"resources"}
_TIMES = ("at", "runs", "deleted", "every", "limit")
_TEXTS = ("name", "queue", "namespace", "user", "flavor", "topology", "topologyPreferred")
_EXPECTED = {
    "pods": f"a whole number from 1 to {MAX_MEMBERS}",
    "count": "a whole number of at least 1",
    "priority": "a whole number",
    "gang": "true or false",
    "service": "true or false",
    "opportunistic": "true or false",
}
_STANDARD = ("cpu", "memory", "ephemeral-storage")
HEADER_WITHIN = 20  # Rows, to leave room for a title.
_IGNORED = None  # In the place of a column that has a heading and no meaning.
_EXTENDED_RESOURCE = re.compile(r"[\w-]+(\.[\w-]+)+/[\w.-]+", re.ASCII)
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_BARE = re.compile(r"[\d.]+", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_DECIMAL_COMMA = re.compile(r"\d+,\d+([eE][+-]?\d+)?", re.ASCII)
_EXPONENT = re.compile(r"\d+(\.\d*)?[eE][+-]?\d{1,2}", re.ASCII)


def jobs_in(text: str, resources: Collection[str], notes: list[str]) -> Rows:
    delimiter, start, header = _header(text)
    columns = _columns(start, header, resources, notes)
    width = max(index for index, column in enumerate(columns) if column) + 1
    for line, cells in rows_in(text, delimiter):
        if line <= start or cells == header:  # Files that were joined repeat the header.
            continue
        try:
            named = dict(_named(columns, cells))
            if not named:
                continue
            if len(cells) < width:
                raise ValueError(f"the header has {width} columns, and this row has {len(cells)}")
            job = _job(named, delimiter)
        except ValueError as error:
            raise BadLine(line, str(error)) from None
        yield line, job


def rows_in(text: str, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that are not empty, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadLine(line, f"not valid CSV: {error}; check the quotes") from None


def _header(text: str) -> tuple[str, int, list[str]]:
    """Returns the delimiter that makes `name` a column, and that row's line and cells. A title may come first."""
    for delimiter in ",;\t|":
        for line, cells in itertools.islice(rows_in(text[:65536], delimiter, strict=False), HEADER_WITHIN):
            if len(cells) > 1 and "name" in map(str.lower, cells):
                return delimiter, line, cells
            if sum(map(bool, cells)) > 2:
                break
    raise BadLine(1, "the first row must name the columns, `name` among them, as in name,queue,pods,at,runs,cpu")


def _columns(line: int, header: list[str], resources: Collection[str], notes: list[str]) -> list[str | None]:
    known = {_folded(name): name for name in (*_STANDARD, *_KEYS)} | {"vcore": "cpu"}
    known |= {name.lower(): name for name in resources if name.lower() not in known}
    columns: list[str | None] = []
    for cell in header:
        column = known.get(cell.lower()) or known.get(_folded(cell)) or cell
        if column and column not in _KEYS and column not in resources:
            near = difflib.get_close_matches(cell.lower()[:80], {*_KEYS, *resources} - {column}, n=1)
            hint = f" (did you mean {near[0]}?)" if near else ""
            unknown = f"the column {quoted(cell)} is no key of a job, and no resource of a node"
            if column not in _STANDARD and not _EXTENDED_RESOURCE.fullmatch(column):
                notes.append(f"{unknown}, so it is ignored{hint}")
                columns.append(_IGNORED)
                continue
            if column not in _STANDARD and near:
                raise BadLine(line, unknown + hint)
            notes.append(f"no node has {quoted(column)}, so a job that asks for it never starts")
        if column and column in columns:
            raise BadLine(line, f"two columns are named {quoted(column)}")
        columns.append(column)
    if set(columns) <= {"", _IGNORED, *_KEYS}:
        raise BadLine(line, "; ".join(["no column names a resource, such as cpu", *notes[:3]]))
    return columns


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _named(columns: list[str | None], cells: list[str]) -> Iterator[tuple[str, str]]:
    for number, (column, cell) in enumerate(itertools.zip_longest(columns, cells, fillvalue=""), 1):
        if cell and column == "":
            raise ValueError(f"{quoted(cell)} is in column {number}, which has no heading")
        if cell and column:
            yield column, cell


def _job(cells: dict[str, str], delimiter: str) -> JobSpec:
    fields: dict[str, Any] = {"resources": {}}
    for column, cell in cells.items():
        if column in _TEXTS:
            fields[column] = cell
        elif column == "groups":
            fields[column] = re.findall(r"[^\s,;]+", cell)
        elif column == "nodeSelector":
            fields[column] = _selector(cell)
        else:
            value = cell if delimiter == "," else _with_a_point(column, cell, delimiter)
            value = _as_duration(value) if column in _TIMES else value
            (fields if column in _KEYS else fields["resources"])[column] = value
    if "name" not in fields:
        raise ValueError("the job has no name")
    if _TOTAL.fullmatch(fields["name"]) and cells.keys().isdisjoint(("queue", "namespace", "user")):
        raise ValueError("this looks like a row of totals; delete it, or give the job another name")
    if not fields["resources"]:
        raise ValueError("the job asks for no resource; write 0 if that is meant")
    try:
        return msgspec.convert(fields, JobSpec, strict=False)
    except msgspec.ValidationError as error:
        key = str(error).rpartition("`$.")[2].rstrip("`")
        raise ValueError(f"`{key}` must be {_EXPECTED[key]}, not {quoted(cells[key])}") from None


def _as_duration(cell: str) -> str:
    """Reads a bare number as seconds. It may have an exponent: R saves 100000 as 1e+05, as can a spreadsheet."""
    if _EXPONENT.fullmatch(cell):
        return f"{Decimal(cell):f}s"
    return cell + "s" if _BARE.fullmatch(cell) else cell


def _selector(cell: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in re.findall(r"[^\s,;]+", cell)]
    if not all(key and equals for key, equals, _ in pairs):
        raise ValueError(f"`nodeSelector` must be as in zone=a disk=ssd, not {quoted(cell)}")
    return {key: value for key, _, value in pairs}


def _with_a_point(column: str, cell: str, delimiter: str) -> str:
    """Returns the number with a decimal point, or refuses it if its mark could also group thousands.

    Spreadsheets separate cells by semicolons where the comma is the decimal mark. There, a point may group thousands.
    """
    if _GROUPED.fullmatch(cell) and ("," in cell or delimiter == ";"):
        whole = cell[:-4] + cell[-3:]
        raise ValueError(f"{quoted(cell)} in `{column}` can be read two ways; write {whole}, or {cell}0 for a fraction")
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
