"""Runs `muster explain` for a row. That can replay the whole cluster, so it has a process of its own."""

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
        self.context, self._flags = target.context or "", target.flags()
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def explain(self, row: Row) -> Json:
        """Returns an object with the key `explanation`, or with the key `problem` if the command failed."""
        command = [sys.executable, "-P", "-m", "muster", "explain", "--output=json", *self._flags]
        command += [f"--namespace={row.namespace}", "--", f"{row.kind}/{row.name}"]
        async with self._slots:
            child = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
            try:
                answer, errors = await asyncio.wait_for(child.communicate(), _TIMEOUT)
            except TimeoutError:
                return {"problem": "muster explain did not answer in time"}
            finally:  # This also ends the command when the user closes the row.
                with suppress(ProcessLookupError):
                    child.kill()
        if child.returncode:
            last = errors.decode(errors="replace").strip().rpartition("\n")[2]
            return {"problem": last.removeprefix("muster: ") or "muster explain failed"}
        return {"explanation": msgspec.json.decode(answer)}
