"""Runs a function in a copy of this process.

The copy sees the state of one moment. It may take long, and may change what it likes, and the leader goes on
admitting work. The kernel copies a page of memory only when one of the two writes to it.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable
from typing import NoReturn

log = logging.getLogger(__name__)
_NICENESS = 10
_LONGEST_LIFE = 30  # In seconds, should the leader die before it can end the copy.
_FIRST_OWN_FILE = 3


class Copy:
    """Making one starts the process. `result` must then be awaited, which also ends it."""

    def __init__(self, work: Callable[[], bytes]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                _work_and_exit(work, theirs)

    async def result(self) -> bytes | None:
        """Returns what the function returned, or None if the copy failed."""
        self._socket.setblocking(False)
        loop, received = asyncio.get_running_loop(), bytearray()
        try:
            while part := await loop.sock_recv(self._socket, 2**20):
                received += part
        finally:
            self._socket.close()
            os.kill(self._pid, signal.SIGKILL)
            loop.run_in_executor(None, os.waitpid, self._pid, 0)
        return bytes(received[:-1]) if received.endswith(b"\0") else None


def _work_and_exit(work: Callable[[], bytes], channel: socket.socket) -> NoReturn:
    try:
        gc.disable()  # A collection would write to every page.
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_LONGEST_LIFE)
        os.nice(_NICENESS)
        # The copy must not keep the leader's ports and connections open.
        os.closerange(_FIRST_OWN_FILE, channel.fileno())
        os.closerange(channel.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        channel.sendall(work() + b"\0")  # The last byte shows that nothing is missing.
        channel.close()
    except Exception:
        log.exception("could not answer a question")
    finally:
        os._exit(0)
