"""The order of writes: those that admit work go at once, and those that only inform wait for a quiet moment."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from functools import partial

from muster.kube.client import ApiError

log = logging.getLogger(__name__)
Write = Callable[[], Awaitable[object]]

_COALESCE_FOR = 0.2
_QUIET_AFTER = 0.05
_OVERDUE_AFTER = 3.0
_AT_ONCE_WHEN_QUIET = 4
_TICK = 0.02
_CROWD = 16
_LONGEST_PAUSE = 60


async def refusal_of(write: Write) -> str | None:
    """The refuser's words. A write to something that is gone, or going with its namespace, is not refused."""
    try:
        await write()
    except ApiError as error:
        if error.status != 404 and "is being terminated" not in error.message:
            return error.message
    return None


class WriteOrder:
    """Writes that share a key are made in order. All others overlap."""

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._last: dict[Hashable, asyncio.Task[None]] = {}
        self._urgent = 0
        self._quiet_at = 0.0

    @property
    def is_quiet(self) -> bool:
        return not self._urgent and time.monotonic() >= self._quiet_at

    @property
    def is_crowded(self) -> bool:
        return self._urgent > _CROWD

    def start(self, keys: Iterable[Hashable], write: Write, *, urgent: bool = True) -> asyncio.Task[None]:
        keys = tuple(keys)
        self._urgent += urgent
        task = self._tasks.create_task(self._run(keys, {self._last[k] for k in keys if k in self._last}, write, urgent))
        self._last.update(dict.fromkeys(keys, task))
        return task

    async def _run(self, keys: Iterable[Hashable], before: set[asyncio.Task[None]], write: Write, urgent: bool) -> None:
        if before:
            await asyncio.wait(before)
        if (words := await refusal_of(write)) is not None:
            log.error("a write was refused: %s", words)
        for key in keys:
            if self._last.get(key) is asyncio.current_task():
                del self._last[key]
        if urgent:
            self._urgent, self._quiet_at = self._urgent - 1, time.monotonic() + _QUIET_AFTER


class Outbox:
    """Only the last write for a key is made. Kinds take turns, so that a flood of one does not hold up the others."""

    def __init__(self, order: WriteOrder) -> None:
        self._order = order
        self._kinds: dict[str, OrderedDict[Hashable, tuple[float, Write]]] = {}
        self._writing: set[asyncio.Task[None]] = set()
        self._filled = asyncio.Event()

    def put(self, kind: str, key: Hashable, write: Write) -> None:
        waiting = self._kinds.setdefault(kind, OrderedDict())
        waiting[key] = waiting[key][0] if key in waiting else time.monotonic(), write
        self._filled.set()

    def insist(self, kind: str, key: Hashable, write: Write, refused: Callable[[str], None] = lambda _: None) -> None:
        """For a write that the core does not know of: tries until it is taken, and tells of the first refusal."""

        async def try_once(failures: int) -> None:
            if (words := await refusal_of(write)) is not None:
                log.warning("a write for %s was refused: %s", kind, words)
                if not failures:
                    refused(words)
                pause, again = min(2 ** min(failures, 10), _LONGEST_PAUSE), partial(try_once, failures + 1)
                asyncio.get_running_loop().call_later(pause, self.put, kind, key, again)

        self.put(kind, key, partial(try_once, 0))

    def trim(self, kind: str, most: int) -> int:
        """Drops the oldest of that kind. Returns how many."""
        waiting = self._kinds.get(kind, OrderedDict())
        excess = max(len(waiting) - most, 0)
        for _ in range(excess):
            waiting.popitem(last=False)
        return excess

    def cancel(self, kind: str, key: Hashable) -> None:
        if kind in self._kinds:
            self._kinds[kind].pop(key, None)

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            quiet = self._order.is_quiet
            if len(self._writing) >= (_AT_ONCE_WHEN_QUIET if quiet else 1):
                self._writing = (await asyncio.wait(self._writing, return_when=asyncio.FIRST_COMPLETED))[1]
            elif not self._start_one(time.monotonic() - (_COALESCE_FOR if quiet else _OVERDUE_AFTER)):
                await asyncio.sleep(_TICK)
                if not any(self._kinds.values()):
                    self._filled.clear()

    def _start_one(self, older_than: float) -> bool:
        for kind, waiting in self._kinds.items():
            if waiting and next(iter(waiting.values()))[0] <= older_than:
                key, (_, write) = waiting.popitem(last=False)
                self._writing.add(self._order.start([(kind, key)], write, urgent=False))
                self._kinds[kind] = self._kinds.pop(kind)
                return True
        return False
