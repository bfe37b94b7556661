"""With this folder on PYTHONPATH, Python lacks all that it lacks on Windows, on Alpine or in version 3.15."""

import asyncio
import os
import signal
import sys
import warnings

for name in ("fcntl", "termios", "pty", "pwd", "grp", "resource", "uvloop", "re2", "cel_expr_python", "rattler"):
    sys.modules[name] = None
for name in ("SIGHUP", "SIGALRM", "SIGVTALRM", "SIGUSR1", "SIGPIPE", "SIGWINCH", "SIGSTOP", "setitimer", "alarm"):
    delattr(signal, name)
for name in ("setsid", "killpg", "fork", "getuid", "geteuid"):
    delattr(os, name)
asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler
warnings.filterwarnings("error", category=EncodingWarning, module="muster")
