"""Plays examples/preemption with kubectl, and shows the counts that the cluster then has."""

import time
from typing import NamedTuple

from muster import names
from muster.bundled import bundled
from muster.cli.tables import console
from muster.kube.client import path
from muster.sandbox.cluster import Sandbox
from muster.sandbox.processes import until

EXAMPLE = bundled("examples") / "preemption"
NAMESPACE = "preemption"
LEAVES = ("system-low", "tenant-low", "tenant-normal", "tenant-high")
_STILL_FOR = 4.0  # Longer than the example's preemption.delay.


class Step(NamedTuple):
    verb: str
    file: str
    lesson: str


STEPS = (
    Step("apply", "1-fill.yaml", "Two queues without a guarantee borrow all ten slots."),
    Step("apply", "2-normal.yaml", "tenant-normal preempts up to its guarantee of 3, and no further."),
    Step("delete", "job/low", "Freed room is lent again."),
    Step("apply", "4-high.yaml", "tenant-normal keeps its guarantee, and system-low is outside the fence."),
    Step("delete", "job/normal", "Freed room is lent again."),
    Step("apply", "6-urgent.yaml", "A PriorityClass outweighs tenant-high's offset, but not its guarantee."),
)


def counts(box: Sandbox) -> tuple[int, ...]:
    running = [p for p in box.pods(NAMESPACE) if p.status.phase == "Running" and not p.metadata.deletion_timestamp]
    queues = [pod.metadata.annotations[names.ASSIGNED_QUEUE].rpartition(".")[2] for pod in running]
    return tuple(map(queues.count, LEAVES))


async def take(box: Sandbox, step: Step) -> None:
    arguments = ["-f", EXAMPLE / step.file] if step.verb == "apply" else [step.file]
    await box.kubectl("-n", NAMESPACE, step.verb, *arguments)


async def _settled(box: Sandbox) -> tuple[int, ...]:
    last, since = counts(box), time.monotonic()

    def is_still() -> bool:
        nonlocal last, since
        if counts(box) != last:
            last, since = counts(box), time.monotonic()
        return time.monotonic() > since + _STILL_FOR

    await until(is_still, 60)
    return last


async def play(box: Sandbox) -> None:
    out, seen = console(), set[str]()
    out.print(
        "\nroot.sandbox has a max of ten slots. The tenants share a fence; normal and high are guaranteed 3 each."
    )
    for number, step in enumerate(STEPS, 1):
        out.print(f"\n{number}. kubectl {step.verb} {'-f ' if step.verb == 'apply' else ''}{step.file}", style="bold")
        await take(box, step)
        for leaf, count in zip(LEAVES, await _settled(box), strict=True):
            out.print(f"   {leaf:14}{count}  {'██ ' * count}")
        for event in (await box.api.get(path("events", NAMESPACE), fieldSelector="reason=Preempted"))["items"]:
            if event["metadata"]["uid"] not in seen:
                seen.add(event["metadata"]["uid"])
                out.print(f"   {event['involvedObject']['name']} was {event['message']}", style="magenta")
        out.print(f"   {step.lesson}")
