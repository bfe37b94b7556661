"""The order of writes: those that admit work go at once, and those that only inform wait for a quiet moment."""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import ExitStack
from functools import partial
from weakref import WeakValueDictionary

from muster.core.values.timing import doubling
from muster.kube.client import ApiError

log = logging.getLogger(__name__)
Write = Callable[[], Awaitable[object]]

_COALESCE_FOR = 0.2
_QUIET_AFTER = 0.05
_OVERDUE_AFTER = 3.0
_AT_ONCE_WHEN_QUIET = 4
_TICK = 0.02
_BUSY_ABOVE = 16
_LONGEST_PAUSE = 60
_SLOW_AFTER = 1.0
WRITES_AT_ONCE, _WRITES_OF_A_NAMESPACE = 48, 36


async def refusal_of(write: Write) -> str | None:
    """Makes the write, and returns the message of its refusal. An object that is gone or going refuses nothing."""
    try:
        await write()
    except Exception as error:
        if not (isinstance(error, ApiError) and (error.status == 404 or "is being terminated" in error.message)):
            return message_of(error)
    return None


def message_of(error: Exception) -> str:
    if isinstance(error, ApiError):
        return error.message
    log.error("a write could not be made", exc_info=error)
    return f"muster could not put the request together: {error!r:.200}"


class Slots:
    """Bounds the writes under way. No namespace has them all, and a slow write leaves its slot to others."""

    def __init__(self) -> None:
        self._shared = asyncio.Semaphore(WRITES_AT_ONCE)
        self._own: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def attempt(self, namespace: str, write: Write) -> str | None:
        """Makes the write once it has a slot. Returns the message of its refusal, or None."""
        async with self._own.setdefault(namespace, asyncio.Semaphore(_WRITES_OF_A_NAMESPACE)):
            await self._shared.acquire()
            with ExitStack() as slot:
                slot.callback(self._shared.release)
                slot.callback(asyncio.get_running_loop().call_later(_SLOW_AFTER, slot.close).cancel)
                return await refusal_of(write)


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
    def is_busy(self) -> bool:
        return self._urgent > _BUSY_ABOVE

    def start(self, keys: Iterable[Hashable], write: Write, *, urgent: bool = True) -> asyncio.Task[None]:
        keys = tuple(keys)
        self._urgent += urgent
        task = self._tasks.create_task(self._run(keys, {self._last[k] for k in keys if k in self._last}, write, urgent))
        self._last.update(dict.fromkeys(keys, task))
        return task

    async def _run(self, keys: Iterable[Hashable], before: set[asyncio.Task[None]], write: Write, urgent: bool) -> None:
        if before:
            await asyncio.wait(before)
        if (message := await refusal_of(write)) is not None:
            log.error("a write was refused: %s", message)
        for key in keys:
            if self._last.get(key) is asyncio.current_task():
                del self._last[key]
        if urgent:
            self._urgent, self._quiet_at = self._urgent - 1, time.monotonic() + _QUIET_AFTER


class Outbox:
    """Only the last write for a key is made. Kinds and namespaces take turns, so that no flood delays the others."""

    def __init__(self, order: WriteOrder) -> None:
        self._order = order
        self._lines: dict[tuple[str, str], OrderedDict[Hashable, tuple[float, Write]]] = {}  # By kind and namespace.
        self._counts: Counter[str] = Counter()
        self._writing: dict[asyncio.Task[None], tuple[float, str]] = {}  # Since when, and for which namespace.
        self._filled = asyncio.Event()

    def put(self, kind: str, key: Hashable, write: Write, namespace: str = "") -> None:
        waiting = self._lines.setdefault((kind, namespace), OrderedDict())
        self._counts[kind] += key not in waiting
        waiting[key] = waiting[key][0] if key in waiting else time.monotonic(), write
        self._filled.set()

    def insist(
        self,
        kind: str,
        key: Hashable,
        write: Write,
        refused: Callable[[str], None] = lambda _: None,
        namespace: str = "",
    ) -> None:
        """Retries a write that the core does not know of until it succeeds. `refused` gets the first refusal."""
        self.put(kind, key, partial(self._try, kind, key, write, refused, namespace, 0), namespace)

    async def _try(
        self, kind: str, key: Hashable, write: Write, refused: Callable[[str], None], namespace: str, failures: int
    ) -> None:
        if (message := await refusal_of(write)) is not None:
            log.warning("a write for %s was refused: %s", kind, message)
            if not failures:
                refused(message)
            again = partial(self._try, kind, key, write, refused, namespace, failures + 1)
            asyncio.get_running_loop().call_later(
                doubling(failures, 1, _LONGEST_PAUSE), self.put, kind, key, again, namespace
            )

    def trim(self, kind: str, most: int) -> int:
        """Drops the oldest writes of the busiest namespaces until `most` of that kind are left. Returns how many."""
        excess = max(self._counts[kind] - most, 0)
        for _ in range(excess):
            line = max((line for line in self._lines if line[0] == kind), key=lambda line: len(self._lines[line]))
            self.cancel(kind, next(iter(self._lines[line])), line[1])
        return excess

    def cancel(self, kind: str, key: Hashable, namespace: str = "") -> None:
        if (waiting := self._lines.get((kind, namespace))) and waiting.pop(key, None):
            self._counts[kind] -= 1
            if not waiting:
                del self._lines[kind, namespace]

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            quiet, now = self._order.is_quiet, time.monotonic()
            self._writing = {task: since for task, since in self._writing.items() if not task.done()}
            recent = [task for task, (since, _) in self._writing.items() if now - since < _SLOW_AFTER]
            if len(recent) >= (_AT_ONCE_WHEN_QUIET if quiet else 1):
                await asyncio.wait(recent, timeout=_SLOW_AFTER, return_when=asyncio.FIRST_COMPLETED)
            elif not self._start_one(now - (_COALESCE_FOR if quiet else _OVERDUE_AFTER)):
                await asyncio.sleep(_TICK)
                if not self._lines:
                    self._filled.clear()

    def _start_one(self, older_than: float) -> bool:
        now = time.monotonic()
        slow = {namespace for since, namespace in self._writing.values() if now - since >= _SLOW_AFTER}
        for (kind, namespace), waiting in self._lines.items():
            key, (since, write) = next(iter(waiting.items()))
            if since <= older_than and namespace not in slow:
                self._lines[kind, namespace] = self._lines.pop((kind, namespace))
                self.cancel(kind, key, namespace)
                self._writing[self._order.start([(kind, key)], write, urgent=False)] = now, namespace
                return True
        return False
