"""Faults of processes and nodes, one at a time, and beside them faults of the reconciler's connection."""

import asyncio
import itertools
import signal
from contextlib import suppress

from muster.kube.client import TRANSPORT_ERRORS
from tests.cluster.relay import refusal

_WRITTEN = (
    "/muster-placeholders/pods",
    "/status",
    "/pods/",
    "/eviction",
    "/jobs/",
    "/gangs/",
    "/queueusages/",
    "/events",
)


def in_random_order(rng, kinds):
    while True:
        yield from rng.sample(kinds, len(kinds))


class Faults:
    def __init__(self, lab, rng, balancer, reconcilers, relay):
        self.lab, self.rng, self.balancer, self.reconcilers = lab, rng, balancer, reconcilers
        self.relay, self.added = relay, itertools.count()

    async def leader(self):
        async def find():
            return [each for each in self.reconcilers if await each.metric("muster_leader")]

        return (await self.lab.until(find, 90))[0]

    async def restart(self, process, down_for):
        process.kill()
        await asyncio.sleep(self.rng.uniform(0, down_for))
        process.start()

    async def freeze(self, process, seconds):
        process.send(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        process.send(signal.SIGCONT)

    async def kill_leader(self):
        await self.restart((await self.leader()).process, self.rng.choice([0, 25]))

    async def stop_leader(self):
        process = (await self.leader()).process
        await process.stop()
        process.start()

    async def freeze_leader(self):
        await self.freeze((await self.leader()).process, self.rng.choice([4, 20]))

    async def kill_webhook(self):
        replica = self.rng.choice(self.balancer.replicas)
        await self.restart(replica.process, 2)
        await replica.ready()

    async def freeze_webhook(self):
        await self.freeze(self.rng.choice(self.balancer.replicas).process, 5)

    async def restart_api_server(self):
        await self.restart(self.lab.box.plane.processes["kube-apiserver"], 2)
        await self.lab.box.plane.api_server_is_ready()

    async def restart_scheduler(self):
        await self.restart(self.lab.box.plane.processes["kube-scheduler"], 3)

    def any_node(self):
        return self.rng.choice([name for name in self.lab.kubelets.nodes if name != "steady"])

    async def remove_node(self, name=None):
        await self.lab.kubelets.remove_node(name or self.any_node())
        await self.lab.kubelets.add_node(f"new{next(self.added)}", {"cpu": 4})

    async def kill_node(self):
        await self.lab.kubelets.cut_off(name := self.any_node())
        await asyncio.sleep(self.rng.uniform(2, 12))
        await self.remove_node(name)

    async def stall_watch(self):
        self.relay.stall(self.rng.choice(["/pods", "/nodes", "/jobs"]))

    def heavy(self):
        kinds = [self.kill_leader, self.stop_leader, self.freeze_leader, self.kill_webhook, self.freeze_webhook]
        kinds += [self.restart_api_server, self.restart_scheduler, self.remove_node, self.kill_node, self.stall_watch]
        return in_random_order(self.rng, kinds)


class WriteFaults:
    """Each lasts a moment, for one kind of write. It returns how many it hit."""

    def __init__(self, rng, relay):
        self.rng, self.relay, self.unnominated = rng, relay, set()

    async def during(self, treat):
        part, hit = self.rng.choice(_WRITTEN), []

        async def rule(request):
            if request.method == "GET" or part not in request.path:
                return None
            hit.append(request)
            return await treat(request)

        self.relay.rules.append(rule)
        await asyncio.sleep(self.rng.uniform(0.5, 2))
        self.relay.rules.remove(rule)
        return len(hit)

    async def refuse_writes(self):
        status, words = self.rng.choice([(403, "a policy says no"), (500, "an internal error"), (429, "slow down")])

        async def refuse(request):
            if b"nominatedNodeName" in await request.read():
                self.unnominated.add(request.path.split("/")[-2])
            return refusal(status, words)

        return await self.during(refuse)

    async def slow_writes(self):
        return await self.during(lambda _: asyncio.sleep(self.rng.uniform(0.5, 4)))

    async def lose_answers(self):
        async def write_and_fail(request):
            with suppress(*TRANSPORT_ERRORS):
                (await self.relay.send(request)).close()
            return refusal(504, "the answer was lost")

        return await self.during(write_and_fail)
