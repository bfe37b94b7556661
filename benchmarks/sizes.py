"""What an event and a whole simulation cost when the waiting gangs all differ in size, and when they are alike."""

import random
import statistics
import time
from unittest import mock

from benchmarks.trace_replay import nodes_of, replay
from muster.simulator.engine import Simulation
from muster.simulator.jobs import JobSpec, arrivals_of

NODES, CPUS, MEMORY, QUEUES, USERS, EVENTS = 25, 8, "64Gi", 4, 20, 60
_SIZES = [(pods, cpu) for pods in (1, 2, 3, 4, 8, 12, 16) for cpu in (1, 2, 4)]


def _arrivals(count, *, distinct):
    """All arrive at once. Distinct gangs differ in memory by at least 1Mi."""
    rng = random.Random(1)
    for number in range(count):
        (pods, cpu), user, runs = rng.choice(_SIZES), rng.randrange(USERS), rng.randint(600, 3600)
        size = {"cpu": str(cpu), "memory": f"{1024 + number * distinct}Mi"}
        owner = {"queue": f"q{user % QUEUES}", "user": f"u{user}"}
        yield from arrivals_of(JobSpec(f"job-{number}", size, pods=pods, runs=f"{runs}s", limit="1h", **owner))


def _play(count, *, distinct):
    leaves = [{"name": f"q{number}"} for number in range(QUEUES)]
    nodes = nodes_of(NODES, {"cpu": CPUS, "memory": MEMORY})
    return replay("muster", leaves, nodes, list(_arrivals(count, distinct=distinct)))


class _Enough(Exception):
    pass


def event_seconds(count, *, distinct):
    """Returns the CPU time of each moment at which work starts while there is a reservation."""
    times, settle = [], Simulation.settle

    def timed(simulation):
        backlog = simulation.core._state.backlog
        waiting, is_reserved = sum(backlog.waiting.values()), bool(backlog.reservations.held)
        began = time.process_time()
        settle(simulation)
        if is_reserved and sum(backlog.waiting.values()) < waiting:
            times.append(time.process_time() - began)
        if len(times) == EVENTS:
            raise _Enough

    with mock.patch.object(Simulation, "settle", timed):
        try:
            _play(count, distinct=distinct)
        except _Enough:
            return times
    raise AssertionError("the backlog was done before enough events had been timed")


async def run(_):
    rows = {}
    for count, distinct in ((500, True), (5000, True), (5000, False)):
        times = event_seconds(count, distinct=distinct)
        result, seconds = _play(count, distinct=distinct)
        assert result.summary()["jobs"]["ended"] == count
        rows[f"{count:,} gangs of {'distinct' if distinct else len(_SIZES)} sizes"] = {
            "One event, ms": 1000 * statistics.median(times),
            "The longest, ms": 1000 * max(times),
            "Played to the end, s": seconds,
        }
    return rows
