"""Asks `muster explain` about a row. For an administrator that replays the cluster, so it has a process of its own."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress

import msgspec

from muster.kube.client import Json
from muster.kube.kubeconfig import Target
from muster.views.work import Row

_AT_ONCE, _PATIENCE = 2, 300


class Explainer:
    def __init__(self, target: Target) -> None:
        """`target` names the context, since the current one can change while the page is served."""
        self.context, self._flags = target.context or "", target.flags()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def explain(self, row: Row) -> Json:
        """Has `explanation` or `problem`."""
        command = [sys.executable, "-P", "-m", "muster", "explain", "--output=json", *self._flags]
        command += [f"--namespace={row.namespace}", "--", f"{row.kind}/{row.name}"]
        async with self._turns:
            child = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
            try:
                answer, complaint = await asyncio.wait_for(child.communicate(), _PATIENCE)
            except TimeoutError:
                return {"problem": "muster explain did not answer in time"}
            finally:  # Also when the row has been closed.
                with suppress(ProcessLookupError):
                    child.kill()
        if child.returncode:
            last = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            return {"problem": last.removeprefix("muster: ") or "muster explain failed"}
        return {"explanation": msgspec.json.decode(answer)}
