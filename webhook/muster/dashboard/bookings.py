"""Adds to the root's booking records what only a replay shows: all their nodes, and the work that will meet them."""

import asyncio
import time

from muster.dashboard.explainer import Explainer
from muster.kube.client import Json

_PAUSE, _PAUSE_FACTOR = 5.0, 5  # The next replay waits for 5s plus five times what the last one took.


class BookingDetails:
    def __init__(self, explainer: Explainer, tasks: asyncio.TaskGroup) -> None:
        self._explainer, self._tasks = explainer, tasks
        self._answer: Json = {}
        self._due = 0.0

    def added_to(self, shown: Json, namespace: str) -> Json:
        """Returns the page's list with the latest details. Only this starts a replay, so a closed page costs none."""
        if shown["rows"] and time.monotonic() >= self._due:
            self._due = float("inf")
            self._tasks.create_task(self._replay(namespace))
        details = self._answer.get("bookings", {})
        rows = [row | details.get(row["name"], {}) for row in shown["rows"]]
        return shown | {"rows": rows, "problem": self._answer.get("problem"), "asOf": self._answer.get("asOf")}

    async def _replay(self, namespace: str) -> None:
        began = time.monotonic()
        self._answer = await self._explainer.bookings(namespace) | {"asOf": time.time()}
        self._due = time.monotonic() + _PAUSE + _PAUSE_FACTOR * (time.monotonic() - began)
