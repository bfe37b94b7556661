"""Asks `muster explain` about a row. For an administrator that replays the cluster, so it has a process of its own."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress

import msgspec
from kubernetes_asyncio import config

from muster.kube.client import Json
from muster.views.work import Row

_AT_ONCE, _PATIENCE = 2, 300


class Explainer:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        # The current context can change while the page is served, and the answer would be another cluster's.
        self.context = context or _current_context(kubeconfig or os.environ.get("KUBECONFIG"))
        given = {"kubeconfig": kubeconfig, "context": self.context}
        self._flags = [f"--{name}={value}" for name, value in given.items() if value]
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


def _current_context(kubeconfig: str | None) -> str:
    if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
        return ""
    _, current = config.list_kube_config_contexts(kubeconfig)
    return str(current["name"]) if current else ""
