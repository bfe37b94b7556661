"""A second event loop for the Lease and the health check, which must be on time however busy the main one is."""

import asyncio
import threading
import time
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

T = TypeVar("T")

STUCK_AFTER = 60.0


class SideThread:
    def __init__(self) -> None:
        self._main, self._loop = asyncio.get_running_loop(), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._asked_at: float | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def main_is_stuck(self) -> bool:
        """Returns whether the main loop has ignored a callback for a minute. A standby should then get the Lease."""
        if (asked_at := self._asked_at) is None:
            self._asked_at = asked_at = time.monotonic()
            self._main.call_soon_threadsafe(setattr, self, "_asked_at", None)
        return time.monotonic() - asked_at > STUCK_AFTER
