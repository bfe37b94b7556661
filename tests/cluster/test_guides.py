"""The `console` blocks of docs/guides, typed into a shell that was set up as `muster sandbox --company` says."""

import asyncio
import os
import re
import shutil
import sys
from asyncio.subprocess import PIPE, STDOUT
from pathlib import Path

import pytest

from muster.sandbox.company import queue_manifest
from muster.sandbox.processes import Process, until
from muster.sandbox.spark import spark_home
from tests.cluster.conftest import VERSION

ROOT = Path(__file__).parents[2]
# The guides of a row share a sandbox, so only the last of them may disturb the work that runs from the start.
SHARING = [("billing", "run-a-job", "slurm", "troubleshoot", "design-queues"), ("maintenance", "install"), ("spark",)]
ONLY_READS = re.compile(r"muster (jobs|gangs|queues|nodes|explain|usage|doctor)|kubectl (-n \S+ )?get|.*explain -f")
REFUSAL = re.compile(r"^(muster: job|Error from server|-: error)", re.MULTILINE)
VARIES = re.compile(
    r"""\d{4}-\d\d(-\d\d)?([T\ ][\d:]{5,8}Z?)?                # A date.
    | (?<!\ of\ )(?<!\ to\ )(?<!\ is\ )\b(\d+[dhms])+\b   # A duration, unless it is a limit.
    | \b\d[\d,]*\.\d+(e-\d+)?\b | \de-\d+ | (?<=\ )-(?=\s)   # Hours of usage, or none yet.
    | (?<=\w-)([0-9a-f]{8,}|[b-df-hj-np-tv-z2-9]{5})\b    # The random part of a name.
    """,
    re.VERBOSE,
)


def steps(page):
    """Returns each command of the page with the output that is shown for it."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE)


def shows(output, expected):
    """Blanks do not count, and three dots stand for anything."""
    return re.search(".*".join(map(re.escape, "".join(expected.split()).split("..."))), "".join(output.split()))


async def follow(guide, exports, folder):
    env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "LANG": "C.UTF-8"}
    env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")  # So that `muster` is the code under test.

    async def run(command):
        script = "\n".join([*exports, command])
        shell = await asyncio.create_subprocess_shell(script, stdout=PIPE, stderr=STDOUT, cwd=folder, env=env)
        return (await shell.communicate())[0].decode(), shell.returncode

    assert steps(f"guides/{guide}")
    for command, expected in steps(f"guides/{guide}"):
        deadline = asyncio.get_running_loop().time() + (120 if ONLY_READS.match(command) else 0)
        while True:
            output, status = await run(command)
            is_refused = bool(REFUSAL.search(expected))
            if bool(status) == is_refused and shows(VARIES.sub("#", output), VARIES.sub("#", expected)):
                break
            assert asyncio.get_running_loop().time() < deadline, f"{guide}.md: {command}\nexit {status}\n{output}"
            await asyncio.sleep(0.5)


def test_every_guide_is_followed():
    pages = [page.stem for page in (ROOT / "docs/guides").glob("*.md")]
    assert sorted(pages) == sorted(guide for guides in SHARING for guide in guides)


@pytest.mark.slow
@pytest.mark.parametrize("guides", SHARING, ids="+".join)
async def test_every_command_prints_what_its_guide_shows(guides, tmp_path):
    if "spark" in guides and not (spark_home() and shutil.which("java", path="/usr/bin:/bin")):
        pytest.skip("the Spark guide needs pyspark and Java")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "examples/company/queues.yaml").write_text(queue_manifest())  # The real window could be open today.
    which = "--binaries" if VERSION.startswith("/") else "--kubernetes"
    sandbox = Process([sys.executable, "-m", "muster", "sandbox", "--company", f"{which}={VERSION}"], tmp_path / "log")
    try:
        await until(lambda: "Ctrl-C" in sandbox.output() or sandbox.exit_code is not None, 300)
        exports = re.findall(r"export .*", sandbox.output())
        assert len(exports) == 2, sandbox.output()
        for guide in guides:
            await follow(guide, exports, tmp_path)
    finally:
        await sandbox.stop()
    assert not Path(exports[0].partition("=")[2]).parent.exists()
