"""docs/tutorial.md, typed into a shell that was set up as `muster sandbox` says."""

import asyncio
import re
import sys
from asyncio.subprocess import PIPE, STDOUT
from pathlib import Path

import pytest

from muster.sandbox.processes import Process, until
from tests.cluster.conftest import VERSION

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def steps(page="tutorial"):
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    return re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks), re.MULTILINE)


def shows(output, expected):
    """Blanks do not count, and three dots stand for anything."""
    return re.search(".*".join(map(re.escape, "".join(expected.split()).split("..."))), "".join(output.split()))


async def test_every_command_prints_what_the_tutorial_shows(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    which = "--binaries" if VERSION.startswith("/") else "--kubernetes"
    sandbox = Process([sys.executable, "-m", "muster", "sandbox", f"{which}={VERSION}"], tmp_path / "log")
    outputs = []

    async def works(command, expected):
        options = {"cwd": tmp_path, "env": {"PATH": "/usr/bin:/bin"}, "stdout": PIPE, "stderr": STDOUT}
        shell = await asyncio.create_subprocess_shell("\n".join([*exports, command]), **options)
        outputs.append((await shell.communicate())[0].decode())
        return shell.returncode == 0 and shows(outputs[-1], expected) is not None

    try:
        await until(lambda: "Ctrl-C" in sandbox.output() or sandbox.exit_code is not None, 300)
        exports = re.findall(r"export .*", sandbox.output())
        assert len(exports) == 2 and len(steps()) > 10, sandbox.output()
        for command, expected in steps():
            tries = 10 if command.startswith("muster") else 1  # These only read, and the cluster takes a moment.
            while not await works(command, expected):
                assert (tries := tries - 1), (command, outputs[-1])
    finally:
        await sandbox.stop()
    assert not Path(exports[0].partition("=")[2]).parent.exists()
