"""The releases, taken from this repository's history and run as child processes.

They borrow this interpreter's dependencies, so they need no network.
"""

import asyncio
import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from muster.sandbox.cluster import Replica
from muster.sandbox.processes import free_port, until

ROOT = Path(__file__).resolve().parents[2]
_WHERE = "import muster, muster.bundled as b; print(muster.__file__, b.bundled('manifests'), sep='\\n')"


class ReleaseMissing(Exception):
    pass


class Release:
    def __init__(self, commit):
        self.commit, self.name = commit, commit[:7]
        self.goldens = Path(__file__).parent / "golden" / self.name

    def text(self, name):
        """A golden file, which this release wrote."""
        return (self.goldens / f"{name}.json").read_text()

    def load(self, name):
        return json.loads(self.text(name))

    def extract(self, into, *paths):
        """Writes the release's files, or only those under `paths`, into a folder."""
        try:
            archive = subprocess.run(["git", "-C", ROOT, "archive", self.commit, *paths], capture_output=True)
        except FileNotFoundError:
            raise ReleaseMissing("these tests take the release from the repository's history, and need git") from None
        if archive.returncode:
            raise ReleaseMissing(
                f"these tests take the release from commit {self.name}, which this checkout lacks. In a shallow clone, "
                f"run `git fetch --unshallow`. git said: {archive.stderr.decode().strip()}"
            )
        subprocess.run(["tar", "-x", "-C", into], input=archive.stdout, check=True)

    @cached_property
    def folder(self):
        """The whole release, for as long as this process lives."""
        found = Path(tempfile.mkdtemp(prefix="muster-release-")).resolve()
        atexit.register(shutil.rmtree, found, ignore_errors=True)
        self.extract(found)
        used = subprocess.check_output([sys.executable, "-c", _WHERE], env=os.environ | _preferring(found), text=True)
        expected = [str(found / "webhook/muster/__init__.py"), str(found / "manifests")]
        assert used.splitlines() == expected, f"another muster wins over the release:\n{used}"
        return found

    def environment(self):
        """The variables under which `muster` is this release."""
        return _preferring(self.folder)

    async def muster(self, *arguments, cwd=None, **env):
        return await run("-m", "muster", *arguments, cwd=cwd, **env, **self.environment())

    async def start(self, box):
        """Installs the release's manifests in a sandbox, and runs its roles, each under its own ServiceAccount."""
        manifests = await self.muster("manifests", f"--url=https://127.0.0.1:{box.webhook_port}")
        await box.kubectl("apply", "-f", "-", stdin=manifests)
        box.webhook = await self._serve(box, "webhook", box.webhook_port)
        box.reconciler = await self._serve(box, "reconciler", free_port())
        await box.webhook.ready()
        await box.reconciler.ready()
        await until(lambda: box.reconciler.metric("muster_leader"), every=0.1)

    async def _serve(self, box, role, port):
        status, kubeconfig = free_port(), await box.kubeconfig_of("muster-system", f"muster-{role}")
        addresses = f"--webhook-address=127.0.0.1:{port}", f"--status-address=127.0.0.1:{status}"
        command = [sys.executable, "-m", "muster", "serve", f"--role={role}", *addresses]
        variables = self.environment() | {"KUBECONFIG": str(kubeconfig)}
        return Replica(box.plane.run(f"muster-released-{role}", command, **variables), port, status)


FIRST = Release("bc4ff4e895508ef0535c0dcd1b2249d7b50f4a15")
SECOND = Release("74502dab0dd0388c32fb5b31ab54307ac64736ed")
RELEASES = {each.name: each for each in (FIRST, SECOND)}


def _preferring(folder):
    # PYTHONPATH comes before an editable install. Without the other, the working directory would come before both.
    return {"PYTHONPATH": str(folder / "webhook"), "PYTHONSAFEPATH": "1"}


async def run(*arguments, cwd=None, **env):
    """Runs this interpreter, which must succeed, and returns its standard output."""
    child = await asyncio.create_subprocess_exec(
        sys.executable,
        *map(str, arguments),
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in env.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    output, errors = (each.decode() for each in await child.communicate())
    assert child.returncode == 0, f"{arguments} exited with {child.returncode}:\n{output}{errors}"
    return output
