"""Plays examples/backfill with kubectl. All that is shown is read from the cluster."""

import time
from functools import partial

from rich.text import Text

from muster import names
from muster.bundled import bundled
from muster.cli.tables import console, table
from muster.dialects import timing
from muster.kube.client import Json
from muster.reconciler import records
from muster.sandbox.binaries import SandboxError
from muster.sandbox.cluster import Sandbox
from muster.sandbox.kubelet import Pod
from muster.sandbox.processes import until
from muster.views import times

EXAMPLE = bundled("examples") / "backfill"
NAMESPACE = "backfill"
_JOBS = ("first", "wide", "long", "short")


class _Jobs:
    def __init__(self, box: Sandbox) -> None:
        self.began = time.time()
        self.submitted: dict[str, float] = {}
        self.ended: dict[str, float] = {}
        self._box = box
        box.kubelets.listeners.append(self._note_end)

    async def submit(self, job: str, what: str) -> None:
        number = _JOBS.index(job) + 1
        file = EXAMPLE / f"{number}-{job}.yaml"
        console().print(f"\n{number}. kubectl apply -f {file.name}: {what}", style="bold")
        await self._box.kubectl("apply", "-f", file)
        self.submitted[job] = time.time()

    def say(self, text: str, when: float | None = None) -> None:
        console().print(f"   {(when or time.time()) - self.began:3.0f}s  {text}")

    async def start_of(self, job: str) -> float:
        await until(lambda: self.started(job), 40)
        return self.started(job)

    def started(self, job: str) -> float:
        return min((run.started for run in map(timing.run_of, self._pods(job)) if run), default=0)

    async def status(self, job: str, key: str) -> Json:
        """Waits until the status of the job's Gang record has that key, and returns the status."""

        async def read() -> Json:
            gangs = await records.stored(self._box.api, "gangs", NAMESPACE)
            return next((g["status"] for g in gangs if g["spec"]["name"].startswith(job) and g["status"].get(key)), {})

        return dict(await until(read, 20, 0.1))

    async def has_reservation(self) -> bool:
        return any(each["status"].get("reservations") for each in await records.stored(self._box.api, "queueusages"))

    def _pods(self, job: str) -> list[Pod]:
        return self._box.pods(NAMESPACE, f"{job}-")

    def _note_end(self, pod: Pod, _: bool) -> None:
        job = pod.metadata.controller.name
        if pod.has_ended and names.RUN in pod.metadata.annotations and all(p.has_ended for p in self._pods(job)):
            self.ended.setdefault(job, time.time())

    def timeline(self) -> list[tuple[str, Text]]:
        rows, now = [], time.time()
        for job in _JOBS:
            moments = self.submitted[job], self.started(job), self.ended.get(job, now)
            came, started, ended = (round(2 * (each - self.began)) for each in moments)
            came = min(came, started)
            waited, ran = "·" * (started - came), "█" * max(ended - started, 1)
            rows.append((job, Text.assemble(" " * came, (waited, "yellow"), (ran, "cyan"))))
        return rows


async def play(box: Sandbox) -> None:
    out = console()
    out.print("\nThe queue has eight slots. Work that has waited for a second gets a reservation.")
    jobs = _Jobs(box)

    await jobs.submit("first", "6 pods, with a limit of 25s")
    jobs.say("first has started, and two slots are free", await jobs.start_of("first"))

    await jobs.submit("wide", "a gang of 8")
    await until(jobs.has_reservation, 20, 0.1)
    status = await jobs.status("wide", "expectedStart")
    expected = times.parse(status["expectedStart"])
    basis = times.RESTS_ON[status["expectedFrom"]]
    jobs.say(f"wide has a reservation. Expected start: {times.expected(expected, basis, time.time())}")

    await jobs.submit("long", "2 pods, with a limit of 1h")
    jobs.say(f"long waits: {(await jobs.status('long', 'cause'))['message']}")

    await jobs.submit("short", "2 pods, with a limit of 8s")
    jobs.say("short has started", await jobs.start_of("short"))
    for job in ("short", "first"):
        jobs.say(f"{job} has ended", await until(partial(jobs.ended.get, job), 40))
    wide = await jobs.start_of("wide")
    jobs.say(f"wide has started, and was expected by {expected - jobs.began:.0f}s", wide)
    jobs.say("long has started", long := await jobs.start_of("long"))
    if not jobs.started("short") < wide <= min(expected, long):
        raise SandboxError("short was expected to pass wide, and wide to start on time and before long")
    out.print("", table(("JOB", "· WAITS  █ RUNS"), jobs.timeline()))
    out.print("\nshort used slots that would have stood idle, and wide started on time.", style="bold green")
