"""The commands that start a sandbox."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from muster.bundled import bundled
from muster.cli.options import require_posix, warn
from muster.sandbox.binaries import DEFAULT_VERSION, SandboxError, minor_version
from muster.text import printable

if TYPE_CHECKING:
    from muster.sandbox.cluster import Sandbox

Version = Annotated[
    str | None,
    typer.Option("--kubernetes", metavar="VERSION", help=f"From conda-forge, 1.30 to 1.34. Default: {DEFAULT_VERSION}"),
]
Binaries = Annotated[
    Path | None,
    typer.Option(
        metavar="DIRECTORY",
        help="Use the etcd, kube-apiserver, kube-scheduler, kube-controller-manager and kubectl in this directory.",
    ),
]


class Demo(StrEnum):
    GANGS = "gangs"
    PREEMPTION = "preemption"
    BACKFILL = "backfill"


def demo(
    which: Annotated[Demo, typer.Argument(help="What to show.")] = Demo.GANGS,
    version: Version = None,
    binaries: Binaries = None,
) -> None:
    """Watch gangs, preemption or backfill on a real control plane that runs on this machine."""
    require_posix("muster demo")
    from muster.cli import demo_backfill, demo_gangs, demo_preemption

    async def play_example(box: "Sandbox") -> None:
        for index in range(2):
            await box.kubelets.add_node(f"node-{index}", {"cpu": 4})
        await box.start_muster()
        await box.kubectl("apply", "-f", bundled("examples") / which / "setup.yaml")
        play = demo_preemption.play if which is Demo.PREEMPTION else demo_backfill.play
        await play(box)

    if not _in_sandbox(version, binaries, demo_gangs.play if which is Demo.GANGS else play_example):
        raise typer.Exit(130)


def sandbox(
    nodes: Annotated[
        int, typer.Option(metavar="N", min=0, max=5000, help="Simulated nodes, in two zones. At most 5000.")
    ] = 4,
    cpus: Annotated[int, typer.Option(metavar="N", min=1, help="CPUs in each node, with 4Gi of memory per CPU.")] = 8,
    gpus: Annotated[int, typer.Option(metavar="N", min=0, help="GPUs in each node.")] = 4,
    company: Annotated[
        bool,
        typer.Option(
            "--company", help="In place of those nodes, start the example that the guides use: six teams on 64 GPUs."
        ),
    ] = False,
    version: Version = None,
    binaries: Binaries = None,
) -> None:
    """Keep a real control plane up on this machine, with simulated nodes and muster installed."""
    require_posix("muster sandbox")
    from muster.sandbox.company import set_up
    from muster.sandbox.spark import SparkRuntime, spark_home

    async def keep_up(box: "Sandbox") -> None:
        for index in range(0 if company else nodes):
            room = {"cpu": cpus, "memory": f"{4 * cpus}Gi", "nvidia.com/gpu": gpus}
            await box.kubelets.add_node(f"node-{index}", room, {"topology.kubernetes.io/zone": "ab"[index % 2]})
        if home := spark_home():
            box.kubelets.runtime = SparkRuntime(box, home)
        await box.start_muster()
        if company:
            await set_up(box)
            holds = "the nodes, teams and first jobs of examples/company"
            guide = "docs/guides/run-a-job.md goes on from here."
        else:
            await box.add_namespace("default")
            await box.kubectl("label", "namespace", "default", "muster.sh/enabled=true")
            holds = f"{nodes} nodes, and the namespace default has opted in"
            guide = "To follow docs/guides/run-a-job.md, start the sandbox with --company."
        typer.echo(
            f"The sandbox is ready: {holds}. In another terminal:\n\n"
            f"  export KUBECONFIG={box.plane.kubeconfig}\n"
            f'  export PATH="{box.plane.programs}:{Path(sys.executable).parent}:$PATH"\n\n'
            f"{guide}\nLogs are in {box.plane.folder}. Ctrl-C stops everything and removes it."
        )
        while True:
            box.plane.check_alive("etcd", "kube-apiserver", "kube-scheduler")
            await asyncio.sleep(1)

    _in_sandbox(version, binaries, keep_up)


def _in_sandbox(version: str | None, binaries: Path | None, work: Callable[["Sandbox"], Awaitable[None]]) -> bool:
    """Starts a sandbox and runs `work` in it. Returns False if a signal stopped it."""
    from muster.sandbox.cluster import sandbox as start

    if version and binaries:
        raise typer.BadParameter("give --kubernetes or --binaries, not both")
    version = version or DEFAULT_VERSION

    async def run() -> None:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        if binaries:
            typer.echo(printable(f"Starting Kubernetes 1.{minor_version(binaries)} from {binaries} on loopback."))
        else:
            typer.echo(f"Starting Kubernetes {version} on loopback. The first run fetches it from conda-forge.")
        async with start(str(binaries.absolute()) if binaries else version) as box:
            await work(box)

    try:
        asyncio.run(run())
    except asyncio.CancelledError:
        return False
    except (SandboxError, TimeoutError) as error:
        cause, *log = str(error).split("\n")
        warn(f"the sandbox failed: {cause}")
        for line in log:
            typer.echo(printable(line), err=True)
        raise typer.Exit(1) from None
    return True
