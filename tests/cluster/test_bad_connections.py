"""The reconciler's requests are throttled, slow, failing or left without an answer."""

import asyncio
import time
from collections import Counter

import pytest

from tests.cluster.objects import gang, pod, pods
from tests.cluster.relay import refusal, relayed

pytestmark = pytest.mark.slow


@pytest.fixture
async def relay(lab):
    process = lab.box.reconciler.process
    env = process.env
    async with relayed(lab.box) as relay:
        relay.reroute(process)
        await lab.until(lambda: lab.box.reconciler.metric("muster_leader"), 40)
        yield relay
        process.env = env
        await lab.restart_reconciler()


async def test_a_list_waits_as_long_as_it_is_told_to(lab, relay):
    tries = []

    async def throttle(request):
        if request.path.endswith("/nodes") and len(tries) < 2:
            tries.append(time.monotonic())
            return refusal(429, "too many requests", **{"Retry-After": "2"})
        return None

    relay.rules.append(throttle)
    await lab.restart_reconciler()
    assert tries[1] - tries[0] >= 2


async def test_a_watch_that_dies_in_silence_is_made_anew(lab, relay):
    await lab.nodes(1)
    relay.stall("/pods")
    await lab.create(pod("p"))
    await lab.until_running("p", 1, timeout=45)


@pytest.mark.parametrize("trouble", ["hangs", "fails"])
async def test_one_namespaces_writes_take_no_slot_from_another(lab, relay, trouble):
    await lab.nodes(*[1] * 62)
    theirs, seen, is_over = await lab.namespace(), set(), asyncio.Event()

    async def rule(request):
        if f"/namespaces/{lab.ns}/pods/" in request.path and not is_over.is_set():
            seen.add(request.path)
            if trouble == "fails":
                return refusal(500, "an internal error")
            await is_over.wait()
        return None

    relay.rules.append(rule)
    await lab.create(*pods("stuck", 60))
    await lab.until(lambda: len(seen) > 30)
    await lab.create(*gang("other", 2), pod("wide", 2), ns=theirs)
    await lab.until_running("other", 2)
    await lab.until_reason("wide", "no node can fit")
    if trouble == "fails":
        assert "an internal error" in (await lab.until(lambda: lab.events("WriteRefused")))[0]
    is_over.set()
    await lab.until_running("stuck", 60, timeout=60)


async def test_a_placeholder_whose_answer_was_lost_does_not_come_back_after_its_hand_over(lab, relay):
    await lab.nodes(1, 1)
    tries = Counter()

    async def lose_answers(request):
        if request.method != "POST" or not request.path.endswith("/muster-placeholders/pods"):
            return None
        tries[name := (await request.json())["metadata"]["name"]] += 1
        if tries[name] > 1:
            return None
        (await relay.send(request)).close()
        return refusal(504, "the answer was lost", **{"Retry-After": "2"})

    relay.rules.append(lose_answers)
    await lab.create(*gang("g", 2))
    await lab.until(lambda: list(tries.values()) == [2, 2] and len(lab.running("g")) == 2)
    await lab.stays(lambda: len(lab.checker.placeholders_made) == 2, 0.5)
