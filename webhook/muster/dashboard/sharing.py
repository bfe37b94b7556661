"""Shares costly answers for a few seconds, and tells pages how long to wait before they ask again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable

import msgspec

from muster.dashboard.viewers import FAILURES
from muster.kube.client import ApiError, Json
from muster.views.lookup import CannotDo
from muster.views.rights import role_to_ask_for

_LONGEST_PAUSE = 60
_OPEN_FOR = 2  # A question counts as being on somebody's screen for this many pauses.


class SharedAnswers:
    def __init__(self, lasts: float, per_second: float) -> None:
        """The pause grows with the number of different questions, so that about `per_second` are worked out."""
        self._lasts, self._per_second = lasts, per_second
        self._answers: dict[Hashable, asyncio.Task[bytes]] = {}
        self._asked_at: dict[Hashable, float] = {}  # The oldest comes first.

    async def get(self, key: Hashable, work: Callable[[], Awaitable[Json]]) -> bytes:
        """Returns JSON with `asOf`, `againIn`, and either the answer or a `problem`. Callers with one key share it."""
        if key not in self._answers:
            self._answers[key] = asyncio.create_task(self._work_out(key, work))
        return await asyncio.shield(self._answers[key])

    async def _work_out(self, key: Hashable, work: Callable[[], Awaitable[Json]]) -> bytes:
        self._asked_at.pop(key, None)
        self._asked_at[key] = time.monotonic()
        try:
            answer = await work()
        except (CannotDo, *FAILURES) as error:
            advice = role_to_ask_for(error) if isinstance(error, ApiError) else ""
            answer = {"problem": advice or str(error) or "the cluster does not answer"}
        finally:
            asyncio.get_running_loop().call_later(self._lasts, self._answers.pop, key)
        return msgspec.json.encode(answer | {"asOf": time.time(), "againIn": self._pause()})

    def _pause(self) -> float:
        pause = min(max(self._lasts + 1, len(self._asked_at) / self._per_second), _LONGEST_PAUSE)
        since = time.monotonic() - _OPEN_FOR * pause
        while (oldest := next(iter(self._asked_at), None)) and self._asked_at[oldest] < since:
            del self._asked_at[oldest]
        return pause
