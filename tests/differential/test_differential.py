"""Opting in changes only when pods start (P11).

Each random workload runs as twins, one in a plain namespace and one in a namespace that has opted in. Both get the same
steps. After each step both must come to rest in the same state, and only then is the next step taken.
"""

import asyncio
import difflib
import os
import time
from collections import Counter

import pytest
import yaml

from muster.kube.client import ApiError
from muster.sandbox.cluster import sandbox
from tests.cluster.conftest import VERSION
from tests.cluster.lab import Lab
from tests.differential.cases import make_case
from tests.differential.twins import Cluster, Twin, eventually

SEEDS = os.environ.get("DIFFERENTIAL_SEEDS", "1,2,3").split(",")
WORKLOADS = int(os.environ.get("DIFFERENTIAL_WORKLOADS", "100"))
ONLY = [int(number) for number in os.environ.get("DIFFERENTIAL_ONLY", "").split(",") if number]
IS_CONTROL = bool(os.environ.get("DIFFERENTIAL_CONTROL"))  # Neither namespace opts in, which tests the test.
RUNNING_AT_ONCE, STARTING_AT_ONCE = 60, 8  # So a slow machine starts workloads more slowly.
# A Job's own deadline runs on the wall clock. A case that misses it is played again with the next one.
SHORT_DEADLINES = (15, 45, 135)


class TooSlow(Exception):
    """The machine did not get to the first step before the Job's deadline, so the outcome was left to chance."""


class Play:
    """Takes one case's steps on both twins."""

    def __init__(self, cluster, namespaces, case):
        self.case, self.steps_taken = case, 0
        self.twins = self.plain, self.opted_in = [Twin(cluster, namespace, case) for namespace in namespaces]

    async def run(self, starts):
        async with starts:
            await self._start()
        await self._settle()
        for step in self.case.steps[1:]:
            await self._take(step)
            await self._settle()
        assert not self.plain.refusals, "the case has an edit that Kubernetes itself refuses"

    async def _start(self):
        """Creates the twins, and takes the first step."""
        began = time.monotonic()

        def check_pace():
            if self.case.short_deadline and time.monotonic() - began > self.case.short_deadline - 2:
                raise TooSlow

        await self._on_both("create")
        await self._until_alike(check_pace)
        await self._take(self.case.steps[0])
        check_pace()

    async def _take(self, step):
        self.steps_taken += 1
        await self._on_both(step.action, **step.arguments)

    async def _settle(self):
        """A Job is compared twice: while its deleted pods are terminating, and once they have stopped."""
        await self._until_alike()
        if not self.plain.pods_linger:
            await self._on_both("let_pods_stop")
            await self._until_alike()

    async def _on_both(self, action, **arguments):
        await asyncio.gather(*(getattr(twin, action)(**arguments) for twin in self.twins))

    async def _until_alike(self, check_pace=lambda: None):
        def are_alike():
            check_pace()
            return all(twin.is_at_rest() for twin in self.twins) and self.plain.outcome() == self.opted_in.outcome()

        await eventually(are_alike)

    def report(self, error):
        plain, opted_in = (
            yaml.safe_dump({"at rest": bool(twin.is_at_rest()), **twin.outcome()}).splitlines() for twin in self.twins
        )
        steps = [f"  {number}. {step}" for number, step in enumerate(self.case.steps, 1)]
        waiting = {pod.status.condition("PodScheduled").message for pod in self.opted_in.pods()} - {""}
        return [
            f"After step {self.steps_taken}: {error!r}",
            yaml.safe_dump(self.case.manifest),
            f"Steps, with edits sent by {self.case.tool}:",
            *steps,
            *difflib.unified_diff(plain, opted_in, "plain", "opted in", lineterm="", n=len(plain)),
            *(["Both outcomes:", *plain] if plain == opted_in else []),
            *(f"A pod waits: {reason}" for reason in waiting),
        ]


class Comparison:
    """Plays the cases of one seed, many at a time."""

    def __init__(self, cluster, namespaces, seed):
        self.cluster, self.namespaces, self.seed = cluster, namespaces, seed
        self.tally = Counter()
        self._slots, self._starts = asyncio.Semaphore(RUNNING_AT_ONCE), asyncio.Semaphore(STARTING_AT_ONCE)

    async def compare(self, number):
        """Returns a report if the twins differ."""
        async with self._slots:
            return await self._play(number, *SHORT_DEADLINES)

    async def _play(self, number, deadline, *longer):
        play = Play(self.cluster, self.namespaces, make_case(self.seed, number, deadline))
        try:
            await play.run(self._starts)
            pods = play.plain.outcome()["pods that ever ran"]
            self.tally.update({f"{play.plain.kind}s": 1, "steps": play.steps_taken, "pods": pods})
            return None
        except (TooSlow, TimeoutError, ApiError, AssertionError) as error:
            if not (isinstance(error, TooSlow) and longer):
                again = f"DIFFERENTIAL_SEEDS={self.seed} DIFFERENTIAL_ONLY={number} make differential"
                heading = f"Seed {self.seed}, workload {number}. To run it alone: {again}"
                return "\n".join([heading, *play.report(error)])
        finally:
            await asyncio.gather(*(twin.remove() for twin in play.twins))
        self.tally["replays"] += 1
        return await self._play(number, *longer)


@pytest.mark.parametrize("seed", SEEDS)
async def test_twins_end_the_same_way(seed):
    async with sandbox(VERSION) as box:
        await box.start_muster()
        lab = Lab(box)
        namespaces = await lab.namespace(opted_in=False), await lab.namespace(opted_in=not IS_CONTROL)
        comparison = Comparison(Cluster(box), namespaces, seed)
        results = await asyncio.gather(*map(comparison.compare, ONLY or range(WORKLOADS)))
        print(f"\nseed {seed}: alike {dict(sorted(comparison.tally.items()))}")
        if reports := list(filter(None, results)):
            pytest.fail("\n\n".join([f"{len(reports)} of {len(results)} workloads differ.", *reports]), pytrace=False)
        await lab.close()  # Nothing is left behind, and muster logged no error.
