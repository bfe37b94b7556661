"""Honest tenants, whose jobs must all finish, and one who tries to stop them."""

import asyncio
import itertools
import json
from contextlib import suppress

from muster.kube.client import ApiError, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import driver, executor, gang, job, member, pod, pod_group, task_groups, thing

SHORT = {"muster.sh/timeout": "45s"}


class Work:
    """Keeps a backlog of every kind of job."""

    def __init__(self, lab, rng):
        self.lab, self.rng, self.submitted, self.drivers = lab, rng, 0, {}

    async def run(self):
        while True:
            await self.make_executors()
            if len(self.lab.gated()) < 25:
                await self.submit(f"w{self.submitted}x")
            await asyncio.sleep(self.rng.uniform(0, 0.6))

    async def submit(self, name):
        rng, self.submitted = self.rng, self.submitted + 1
        size, cpu = rng.randint(2, 4), rng.randint(1, 2)
        common = {"queue": rng.choice(["x", "y", "b"]), "seconds": rng.randint(2, 6)}
        match rng.choice(["lone", "gang", "gang", "job", "spark"]):
            case "lone":
                await self.create(pod(name, cpu, **common))
            case "gang":
                await self.create(*gang(name, size, cpu, notes=SHORT, **common))
            case "job":
                await self.create(job(name, size, cpu, as_gang=True, notes=SHORT, **common))
            case "spark":
                size = min(size, 3)  # With its driver it must fit the smallest max.
                self.drivers[name] = size, cpu, common["queue"]
                await self.create(driver(name, (size, cpu), notes=SHORT, **common | {"seconds": 8}))

    async def make_executors(self):
        for name in [name for name in self.drivers if self.lab.running(f"{name}-driver")]:
            size, cpu, leaf = self.drivers.pop(name)
            await self.create(*(executor(name, number, cpu, queue=leaf, seconds=3) for number in range(size)))

    async def create(self, *bodies):
        """Tries again as a controller would, and is not cut off in the middle of a gang."""

        async def is_created(body):
            try:
                return await self.lab.create(body)
            except ApiError as error:
                assert error.status in (403, 409, 500) and "denied the request" not in error.message, error.message
                return error.status == 409

        async def create_all():
            for body in bodies:
                await self.lab.until(lambda body=body: is_created(body), 120)

        await asyncio.shield(create_all())


class Hostile:
    """Has every right in one namespace, and a queue of 2 CPUs. Most of what it tries is refused."""

    def __init__(self, lab, rng, namespace):
        self.lab, self.rng, self.ns, self.serial = lab, rng, namespace, itertools.count()

    async def kubectl(self, *arguments, stdin=""):
        with suppress(SandboxError):
            await self.lab.box.kubectl("-n", self.ns, "--as=eve", "--request-timeout=15s", *arguments, stdin=stdin)

    async def create(self, body):
        await self.kubectl("create", "--validate=false", "-f", "-", stdin=json.dumps(body))

    async def act(self):
        rng, name, own = self.rng, f"h{next(self.serial)}", {"queue": "hostile"}
        if len(pods := self.lab.box.pods(self.ns)) > 12:
            await self.kubectl(
                "delete", "pods,podgroups.scheduling.volcano.sh,quota", "--all", "--force", "--wait=false"
            )
            return
        target = rng.choice(pods).metadata.name if pods else "none"
        spread = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "minDomains": rng.choice([-1, 3])}]
        (group,) = json.loads(task_groups(workers=(rng.choice([300, 19_999]), {"memory": "1"})))
        conf = [{"name": "spark-conf-volume-driver", "configMap": {"name": "../../../../../healthz"}}]
        large = pod(name, **own)
        large["spec"]["containers"][0]["env"] = [{"name": "A", "value": "<" * 300_000}]
        bodies = [
            member(name, name, "workers", groups=json.dumps([group | {"topologySpreadConstraints": spread}]), **own),
            member(name, name, "workers", groups=json.dumps([group | {"minMember": 19_999}]), **own),
            driver(name, volumes=conf, **own),
            pod(name, terminationGracePeriodSeconds=10**8, **own),
            pod(name, nodeName="n0", notes={"muster.sh/assigned-queue": "root.b"}, **own),
            large,
            pod_group("volcano", name, "two"),
            thing("v1", "ResourceQuota", name, spec={"hard": {"requests.storage": rng.choice(["1e102", "7" * 500])}}),
            thing("apps/v1", "ControllerRevision", name, revision=1, data={}),
        ]
        patches = [
            ("--subresource=status", {"status": {"phase": "Succeeded"}}),
            ("--subresource=status", {"status": {"nominatedNodeName": "n0"}}),
            ("--type=merge", {"spec": {"schedulingGates": None}}),
            ("--type=merge", {"metadata": {"labels": {"spark-role": "driver", "spark-app-selector": name}}}),
        ]
        if rng.random() < 0.7:
            await self.create(rng.choice(bodies))
        else:
            flag, patch = rng.choice(patches)
            await self.kubectl("patch", "pod", target, flag, "-p", json.dumps(patch))


async def bystander(lab):
    """P8: whatever has become of muster, it is never why an update, or a pod elsewhere, fails."""
    for count in itertools.count():
        writes = [("POST", path("pods", lab.outside) + "?dryRun=All", pod("elsewhere"))]
        patch = [{"op": "add", "path": "/metadata/labels/touched", "value": str(count)}]
        writes += [("PATCH", path("pods", lab.ns, each.metadata.name), patch) for each in lab.running("steady")]
        for method, url, body in writes:
            try:
                options = {"content_type": "application/json-patch+json"} if method == "PATCH" else {}
                await lab.api.call(method, url, body, **options)
            except ApiError as error:
                assert "muster" not in error.message, error.message
        await asyncio.sleep(2)
