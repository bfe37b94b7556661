"""The rows that the page and `muster gangs --watch` keep up to date from their watches."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from muster.sandbox.kubelet import NEVER_STARTS
from muster.views.work_watch import WorkWatch
from tests.cluster.objects import pod, queue


@asynccontextmanager
async def watching(lab, running):
    work = WorkWatch(lab.api, lab.ns, lambda *_: None, running=running)
    await work.read()
    tasks = [asyncio.create_task(each.run()) for each in work.watches]
    try:
        yield work
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def until_shown(lab, work, text):
    await lab.until(lambda: [text in row.message for row in work.rows()] == [True])


@pytest.mark.parametrize("running", [True, False], ids=["the page", "the command"])
async def test_a_row_follows_each_new_reason_of_a_pod_that_goes_on_waiting(lab, running):
    await lab.nodes(1)
    await lab.queues(queue("a", properties={"paused": "true"}))
    async with watching(lab, running) as work:
        await lab.create(pod("p", 2, queue="a"))
        await until_shown(lab, work, "paused")
        await lab.queues(queue("a"))
        await until_shown(lab, work, "cpu")


async def test_a_row_follows_a_pod_from_the_queue_to_a_container_that_cannot_start(lab):
    await lab.queues(queue("a", properties={"paused": "true"}))
    await lab.nodes(1)
    async with watching(lab, running=True) as work:
        await lab.create(pod("p", queue="a", notes={NEVER_STARTS: "ErrImagePull"}))
        await until_shown(lab, work, "paused")
        await lab.queues(queue("a"))
        await until_shown(lab, work, "cannot start: ErrImagePull")
