"""Runs the command as on a laptop: with no POSIX modules, none of the server's libraries, and a Windows code page."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE
from pathlib import Path


async def start(*arguments, kubeconfig=os.devnull):
    env = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
        "PYTHONIOENCODING": "cp1252",
        "PYTHONWARNDEFAULTENCODING": "1",
        "KUBECONFIG": str(kubeconfig),
    }
    command = sys.executable, "-m", "muster", *map(str, arguments)
    return await asyncio.create_subprocess_exec(*command, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE)


async def muster(*arguments, stdin="", **options):
    """Returns the exit code and all that the command printed, which must be UTF-8 and no traceback."""
    child = await start(*arguments, **options)
    output = b"".join(await child.communicate(stdin.encode())).decode()
    assert "Traceback" not in output, output
    return child.returncode, output
