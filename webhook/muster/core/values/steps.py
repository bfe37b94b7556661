"""Long work, written as a generator so that its caller may pause it at any `yield`."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]


def finish(steps: Steps[T]) -> T:
    """Does all the steps at once, and returns their result."""
    try:
        while True:
            next(steps)
    except StopIteration as done:
        result: T = done.value
        return result
