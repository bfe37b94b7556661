"""A cache for results computed from pods. The pods of a job are alike, and each is seen several times."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")
_ENTRIES, _LONGEST_KEY = 1024, 4096
_encode = msgspec.json.Encoder().encode


class Memo(Generic[T]):
    """A cache keyed by the JSON of its arguments, because watched objects cannot be hashed."""

    def __init__(self) -> None:
        self._known: dict[bytes, T] = {}

    def get(self, arguments: object, compute: Callable[[], T]) -> T:
        if (found := self._known.get(key := _encode(arguments))) is None:
            found = compute()
            if len(self._known) >= _ENTRIES:
                self._known.clear()
            if len(key) <= _LONGEST_KEY:
                self._known[key] = found
        return found
