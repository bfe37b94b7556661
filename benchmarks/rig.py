"""A fresh control plane with one contender on it, and the meters that every suite reads."""

import asyncio
import os
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from muster.kube.client import path
from muster.sandbox.cluster import sandbox
from muster.sandbox.processes import until
from tests.cluster.objects import job, pod

NAMESPACE = "bench"
AT_ONCE = 32


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


async def side_by_side(work, items):
    pending = iter(items)

    async def worker():
        for item in pending:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


class Rig:
    """A contender adds its `processes`, and sets `marks` and `job_labels`, which put a gang or a Job in its queues."""

    def __init__(self, box, nodes, cpus):
        self.box, self.api, self.nodes, self.cpus = box, box.api, nodes, cpus
        self.processes, self.holds_quota = [], ["pods"]
        self.marks = lambda name, size, queue: ({}, {})
        self.job_labels = lambda name: {}
        self.created_at, self.bound_at = {}, {}
        self._binds_of_job = defaultdict(dict)
        box.kubelets.listeners.append(self._note)

    def _note(self, seen, _):
        if seen.spec.node_name and seen.metadata.namespace == NAMESPACE:
            self.bound_at.setdefault(seen.metadata.name, time.perf_counter())
            if name := seen.metadata.labels.get("batch.kubernetes.io/job-name"):
                self._binds_of_job[name][seen.metadata.name] = self.bound_at[seen.metadata.name]

    def gang(self, name, size, cpu=1, queue="open", seconds=None):
        labels, notes = self.marks(name, size, queue)
        return [pod(f"{name}-{index}", cpu, labels=labels, notes=notes, seconds=seconds) for index in range(size)]

    def job(self, name, size, cpu):
        body = job(name, size, cpu)
        body["metadata"]["labels"] = self.job_labels(name)
        return body

    async def create(self, body):
        self.created_at[body["metadata"]["name"]] = time.perf_counter()
        await self.api.once("POST", path("pods", NAMESPACE), body)

    async def time_to_bind(self, pods, timeout=900):
        started, unbound = time.perf_counter(), [each["metadata"]["name"] for each in pods]

        def all_are_bound():
            while unbound and unbound[-1] in self.bound_at:
                unbound.pop()
            return not unbound

        await side_by_side(self.create, pods)
        await until(all_are_bound, timeout)
        return max(self.bound_at[each["metadata"]["name"]] for each in pods) - started

    async def time_to_bind_jobs(self, jobs, timeout=900):
        started = time.perf_counter()
        binds = [(self._binds_of_job[each["metadata"]["name"]], each["spec"]["parallelism"]) for each in jobs]
        await side_by_side(lambda body: self.api.once("POST", path("jobs", NAMESPACE), body), jobs)
        await until(lambda: all(len(bound) >= size for bound, size in binds), timeout)
        return max(max(bound.values()) for bound, _ in binds) - started

    async def limit_the_scheduler(self):
        """Restarts kube-scheduler with its default rate limit, of 50 calls a second."""
        scheduler = self.box.plane.processes["kube-scheduler"]
        scheduler.kill()
        scheduler.command = [word for word in scheduler.command if not word.startswith("--kube-api-")]
        scheduler.start()

    def cpu_seconds(self):
        return sum(map(cpu_seconds, self.processes))

    async def until_idle(self):
        """Records and Events are written after the work that they describe, and must be counted too."""
        before, server = -1, self.box.plane.processes["kube-apiserver"]
        while (now := self.cpu_seconds() + cpu_seconds(server)) > before + 0.1:
            before = now
            await asyncio.sleep(1)

    async def counter(self, name, wanted):
        text = (await self.api.once("GET", "/metrics")).decode()
        families = text_string_to_metric_families("\n".join(x for x in text.splitlines() if x.startswith(f"{name}{{")))
        return sum(sample.value for family in families for sample in family.samples if wanted(sample.labels))

    async def api_calls(self):
        return await self.counter(
            "apiserver_request_total", lambda by: by["verb"] != "WATCH" and by["resource"] not in ("", "leases")
        )


@asynccontextmanager
async def rig_of(contender, nodes, cpus):
    async with sandbox() as box:
        rig = Rig(box, nodes, cpus)
        room = {"cpu": cpus}
        await side_by_side(lambda n: box.kubelets.add_node(f"node-{n}", room, {"pool": "bench"}), range(nodes))
        await box.add_namespace(NAMESPACE)
        await contender(rig)
        await rig.time_to_bind(rig.gang("warm-up", 2), 120)
        for resource in rig.holds_quota:
            await box.api.delete(path(resource, NAMESPACE), gracePeriodSeconds=0)
        await until(lambda: not box.pods(NAMESPACE), 60)
        await rig.until_idle()
        yield rig
