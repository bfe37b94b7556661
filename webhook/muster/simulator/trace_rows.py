"""What the reader of a trace format gives: jobs with their lines, or the line that is wrong."""

from collections.abc import Iterator

from muster.simulator.jobs import JobSpec

Rows = Iterator[tuple[int, JobSpec]]


class BadLine(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
