"""EASY backfill and strict order on one pool of like nodes. It shares no code with muster's core."""

import heapq
from collections import deque
from typing import NamedTuple


class Job(NamedTuple):
    at: float
    nodes: int
    runs: float
    limit: float


def starts(jobs, nodes, *, backfill):
    """The start of each job. They come in order of arrival, and each fits the pool."""
    started, arriving, waiting, ends, free = {}, deque(range(len(jobs))), deque(), [], nodes

    def start(index):
        nonlocal free
        started[index], free = now, free - jobs[index].nodes
        heapq.heappush(ends, (now + jobs[index].runs, index))

    while arriving or waiting:
        now = min(jobs[arriving[0]].at if arriving else float("inf"), ends[0][0] if ends else float("inf"))
        while ends and ends[0][0] <= now:
            free += jobs[heapq.heappop(ends)[1]].nodes
        while arriving and jobs[arriving[0]].at <= now:
            waiting.append(arriving.popleft())
        while waiting and jobs[waiting[0]].nodes <= free:
            start(waiting.popleft())
        if backfill and waiting and free:
            releases = sorted((started[index] + jobs[index].limit, jobs[index].nodes) for _, index in ends)
            reserved, spare = _reservation(jobs[waiting[0]].nodes, free, releases)
            for index in list(waiting)[1:]:
                job = jobs[index]
                ends_in_time = now + job.limit <= reserved
                if job.nodes <= free and (ends_in_time or job.nodes <= spare):
                    spare -= 0 if ends_in_time else job.nodes
                    waiting.remove(index)
                    start(index)
    return [started[index] for index in range(len(jobs))]


def _reservation(needed, free, releases):
    """When the first in line fits by the limits of what runs, and how many nodes are then to spare."""
    reserved = None
    for when, nodes in releases:
        if free >= needed and when > reserved:
            break
        reserved, free = when, free + nodes
    return reserved, free - needed
