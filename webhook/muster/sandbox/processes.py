"""Child processes that cannot outlive the sandbox, and waiting for things to become true."""

import asyncio
import contextlib
import ctypes
import inspect
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
# Below the range that outgoing connections use, so that a port is still free when its server restarts.
_PORTS = range(15000, 32000)
_CLAIMS_KEPT = 100
_claims: list[int] = []  # The file descriptors that stand for the ports which were chosen last.
_libc = ctypes.CDLL(None)


def free_port() -> int:
    """Returns a port that nothing listens on, and that no other sandbox has chosen for a server that is starting."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket() as probe, socket.socket(socket.AF_UNIX) as claim, contextlib.suppress(OSError):
            claim.bind(f"\0muster-sandbox-port-{port}")  # Linux frees such a name when the process ends.
            probe.bind(("127.0.0.1", port))
            _claims.append(claim.detach())
            if len(_claims) > _CLAIMS_KEPT:
                os.close(_claims.pop(0))
            return port


async def until(condition: Callable[[], Any], timeout: float = 30, every: float = 0.02) -> Any:
    """Returns the first true result of the condition, which may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not true after {timeout:g}s")
        await asyncio.sleep(every)


def _die_with_parent() -> None:
    if hasattr(_libc, "prctl"):
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.command, self.log, self.env = [str(part) for part in command], log, os.environ | dict(env or {})
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as output:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.log.parent,
                env=self.env,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def send(self, number: int) -> None:
        if self.exit_code is None:
            os.killpg(self.pid, number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self._child.wait()

    async def stop(self) -> None:
        self.send(signal.SIGTERM)
        await self.ended(20)

    async def ended(self, timeout: float = float("inf")) -> int:
        await until(lambda: self.exit_code is not None, timeout)
        return self._child.returncode

    def output(self) -> str:
        return self.log.read_text(errors="replace")
