import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from muster.sandbox.binaries import DEFAULT_VERSION, minor_version
from muster.sandbox.cluster import sandbox
from muster.settings import Settings
from tests.cluster.lab import Lab

if directory := os.environ.get("KUBERNETES_BINARIES"):
    VERSION = os.path.abspath(directory)  # `sandbox` takes that in place of a version.
    MINOR = minor_version(Path(VERSION))
else:
    VERSION = os.environ.get("KUBERNETES_VERSION", DEFAULT_VERSION)
    MINOR = int(VERSION.split(".")[1])
OPERATOR = "system:serviceaccount:operators:spark-operator"


def since(minor, feature):
    """Returns a mark that skips a test on versions before that one."""
    return pytest.mark.skipif(minor > MINOR, reason=f"Kubernetes has {feature} only from 1.{minor}")


@pytest.fixture(scope="session")
async def box():
    async with sandbox(VERSION) as box:
        await box.start_muster(Settings(trusted_controllers=(OPERATOR,)))
        yield box


@asynccontextmanager
async def opened(box):
    lab = Lab(box)
    await lab.open()
    try:
        yield lab
    finally:
        await lab.close()


@pytest.fixture
async def lab(box):
    async with opened(box) as lab:
        yield lab
        stopped = [each for each in (box.webhook, box.reconciler) if each.process.exit_code is not None]
        for replica in stopped:
            replica.process.start()
        await asyncio.gather(*(replica.ready() for replica in stopped))
        await lab.assert_usage_matches_pods()


@pytest.fixture
async def peers(lab):
    await lab.install_peers()


@pytest.fixture
async def reconciler_with(lab):
    """Restarts the reconciler with more flags, for one test."""
    process = lab.box.reconciler.process
    command = process.command

    async def restart(*flags):
        process.command = [*command, *flags]
        await lab.restart_reconciler()

    yield restart
    await restart()


@pytest.fixture
async def bare():
    """A cluster of its own without muster, for tests that install, break or remove it."""
    async with sandbox(VERSION) as box:
        lab = Lab(box)
        await lab.open()
        yield lab
