"""The pods of a job are alike, and each is seen several times. What is worked out from one serves them all."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")
_ENTRIES, _LONGEST_KEY = 1024, 4096
_encode = msgspec.json.Encoder().encode


class Memo(Generic[T]):
    """For arguments that cannot be hashed, as watched objects cannot."""

    def __init__(self) -> None:
        self._known: dict[bytes, T] = {}

    def get(self, arguments: object, work_out: Callable[[], T]) -> T:
        if (found := self._known.get(key := _encode(arguments))) is None:
            found = work_out()
            if len(self._known) >= _ENTRIES:
                self._known.clear()
            if len(key) <= _LONGEST_KEY:
                self._known[key] = found
        return found
