"""Writes that only inform, and that are tried until they are taken."""

import asyncio
import gc
import weakref

import pytest

from muster.kube.client import ApiError
from muster.reconciler.write.ordering import Outbox, WriteOrder


@pytest.fixture
def no_search_for_cycles():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_search_for_cycles")
@pytest.mark.parametrize("refusals", [[], ["not now"]])
async def test_a_write_that_was_taken_is_freed_at_once(refusals):
    left, told, freed = list(refusals), [], asyncio.Event()

    async def write():
        if left:
            raise ApiError(403, left.pop().encode())

    weakref.finalize(write, freed.set)
    async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
        outbox = Outbox(WriteOrder(tasks))
        running = tasks.create_task(outbox.run())
        outbox.insist("usage", "", write, told.append)
        del write
        await freed.wait()
        running.cancel()
    assert (left, told) == ([], refusals)
