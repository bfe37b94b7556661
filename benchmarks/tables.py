"""Reads a trace that is a CSV file."""

import csv


def rows_of(file, *columns):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        reader = csv.DictReader(stream, restval="")
        if missing := [name for name in columns if name not in (reader.fieldnames or ())]:
            raise ValueError(f"{file} has no column {missing[0]}")
        if not (rows := list(reader)):
            raise ValueError(f"{file} has no rows")
        return rows
