"""Explains a row, or the bookings. That can replay the whole cluster, so each question has a process of its own."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress

import msgspec

from muster.kube.client import Json
from muster.kube.kubeconfig import Target
from muster.views.work import Row

_AT_ONCE, _TIMEOUT = 2, 300


class Explainer:
    def __init__(self, target: Target) -> None:
        """`target` names the context, since the current one can change while the page is served."""
        self.context, self._target = target.context or "", target
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def explain(self, row: Row) -> Json:
        """Returns an object with the key `explanation`, or with the key `problem` if the command failed."""
        flags = ["--output=json", *self._target.flags(), f"--namespace={row.namespace}"]
        answer = await self._ask("muster explain", "muster", "explain", *flags, "--", f"{row.kind}/{row.name}")
        return answer if "problem" in answer else {"explanation": answer}

    async def bookings(self, namespace: str) -> Json:
        """Returns an object with the key `bookings`, or with the key `problem`."""
        target = msgspec.json.encode(self._target).decode()
        return await self._ask("the replay", "muster.dashboard.booking_replay", target, namespace)

    async def _ask(self, name: str, module: str, *arguments: str) -> Json:
        command = [sys.executable, "-P", "-m", module, *arguments]
        async with self._slots:
            child = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
            try:
                answer, errors = await asyncio.wait_for(child.communicate(), _TIMEOUT)
            except TimeoutError:
                return {"problem": f"{name} did not answer in time"}
            finally:  # This also ends the command when the user closes the row.
                with suppress(ProcessLookupError):
                    child.kill()
        if child.returncode:
            last = errors.decode(errors="replace").strip().rpartition("\n")[2]
            return {"problem": last.removeprefix("muster: ") or f"{name} failed"}
        return msgspec.json.decode(answer, type=Json)
