"""The same three jobs twice: on the plain scheduler, and under muster. All that is shown is read from the cluster."""

import asyncio
import time
from collections import Counter
from functools import partial

from rich.text import Text

from muster import names
from muster.bundled import bundled
from muster.cli.tables import console, queue_table, table
from muster.dialects.pods import stored_message
from muster.kube.client import Json, path
from muster.kube.watch import list_all
from muster.sandbox.binaries import SandboxError
from muster.sandbox.cluster import Sandbox
from muster.sandbox.kubelet import Pod
from muster.sandbox.processes import until
from muster.views.records import Record, queues_of

_JOBS = {"train-nlp": "root.ml.nlp", "train-vision": "root.ml.vision", "etl": "root.data"}
_WORKERS, _WORK_SECONDS, _WATCH_DEADLOCK_FOR = 4, 6, 8
_MARKS = {"done": ("✔", "green"), "running": ("●", "cyan"), "pending": ("○", "red"), "gated": ("·", "yellow")}


async def play(box: Sandbox) -> None:
    out = console()
    box.kubelets.runtime = partial(_worker, box)
    for index in range(3):
        await box.kubelets.add_node(f"node-{index}", {"cpu": 6})
    out.print(
        f"\nThree nodes have room for 9 workers. Three jobs have {_WORKERS} each, which work only once all are up."
    )
    out.print(Text("   ").join(Text(f"{mark} {state}", style) for state, (mark, style) in _MARKS.items()))

    out.print("\n1. On the plain kube-scheduler\n", style="bold")
    await box.add_namespace("plain", opted_in=False)
    await _submit(box, "plain")
    await _follow(box, "plain", _WATCH_DEADLOCK_FOR)
    states = Counter(map(_state, box.pods("plain")))
    if states["done"] or not states["pending"]:
        raise SandboxError(f"the plain scheduler was expected to deadlock, but its pods are {dict(states)}")
    out.print(
        f"Deadlock: after {_WATCH_DEADLOCK_FOR}s, {states['running']} workers hold every CPU "
        f"and wait for {states['pending']} that cannot start."
    )
    await box.api.delete(path("pods", "plain"), gracePeriodSeconds=0)

    out.print("\n2. The same jobs, on the same scheduler, with muster\n", style="bold")
    await box.start_muster()
    await box.set_queues((bundled("examples") / "demo" / "queues.yaml").read_text())
    await box.add_namespace("batch")
    started = time.monotonic()
    await _submit(box, "batch")
    await until(lambda: all(_state(pod) == "running" or _reason(pod) for pod in box.pods("batch")))
    await until(partial(_show_queues, box), every=0.2)
    await _follow(box, "batch", 60)
    if any(_state(pod) != "done" for pod in box.pods("batch")):
        raise SandboxError("the jobs did not finish under muster")
    await until(lambda: not box.pods(names.PLACEHOLDER_NAMESPACE))
    out.print(
        f"All {len(_JOBS)} jobs finished in {time.monotonic() - started:.0f}s, and no placeholder is left.",
        style="bold green",
    )
    out.print("\nNext: `muster demo preemption`, `muster demo backfill`, or `muster sandbox` to try your own jobs.")


async def _worker(box: Sandbox, pod: Pod) -> int:
    """Plays a worker of a distributed training job, which does nothing until every peer is up."""
    meta = pod.metadata
    if meta.namespace == names.PLACEHOLDER_NAMESPACE:
        await asyncio.Event().wait()
    peers = partial(box.pods, meta.namespace, f"{meta.labels[names.GANG]}-")
    await until(lambda: sum(_state(each) in ("running", "done") for each in peers()) == _WORKERS, float("inf"))
    await asyncio.sleep(_WORK_SECONDS)
    return 0


def _pod(job: str, index: int) -> Json:
    meta = {
        "name": f"{job}-{index}",
        "labels": {names.GANG: job, names.QUEUE: _JOBS[job]},
        "annotations": {names.GANG_SIZE: str(_WORKERS)},
    }
    container = {"name": "worker", "image": "worker", "resources": {"requests": {"cpu": "2"}}}
    return {"metadata": meta, "spec": {"containers": [container], "restartPolicy": "Never"}}


async def _submit(box: Sandbox, namespace: str) -> None:
    """Creates the jobs' pods in turn, as three controllers would that make pods at the same time."""
    for index in range(_WORKERS):
        for job in _JOBS:
            uid = (await box.api.create(path("pods", namespace), _pod(job, index)))["metadata"]["uid"]
            await until(partial(_has_been_seen, box, uid))


def _has_been_seen(box: Sandbox, uid: str) -> bool:
    pod = box.kubelets.pods.get(uid)
    return pod is not None and bool(_state(pod) != "pending" or pod.unschedulable)


def _state(pod: Pod) -> str:
    waiting = "gated" if pod.is_gated_by(names.GATE) else "pending"
    return {"Succeeded": "done", "Running": "running"}.get(pod.status.phase, waiting)


def _reason(pod: Pod) -> str:
    return stored_message(pod).partition(". ")[0]


async def _show_queues(box: Sandbox) -> bool:
    """Prints the queues if their records count all the jobs by now, and returns whether it did."""
    queues = queues_of(await list_all(box.api, path("queueusages"), Record))
    if is_current := queues[0]["applications"] + queues[0]["waiting"] == len(_JOBS):
        console().print(queue_table(queues), "")
    return bool(is_current)


async def _follow(box: Sandbox, namespace: str, seconds: float) -> None:
    """Shows each state that lasts for half a second, until all are done or the time is up."""
    started, shown, before = time.monotonic(), None, None
    while time.monotonic() < started + seconds:
        rows = []
        for job in _JOBS:
            pods = box.pods(namespace, f"{job}-")
            marks = Text(" ").join(Text(*_MARKS[_state(pod)]) for pod in pods)
            rows.append((job, marks, next(filter(None, map(_reason, pods)), "")))
        if rows == before != shown:
            console().print(table((f"{time.monotonic() - started:.0f}s", "WORKERS", "WHY IT WAITS"), shown := rows), "")
            if all(_state(pod) == "done" for pod in box.pods(namespace)):
                return
        before = rows
        await asyncio.sleep(0.5)
