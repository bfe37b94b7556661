"""Pods that grow and shrink in place."""

import asyncio
import json

import pytest

from muster.kube.client import ApiError, path
from tests.cluster.objects import container, gang, pod, queue


@pytest.fixture(autouse=True)
async def nodes(lab):
    if "pods/resize" not in json.dumps(await lab.api.get("/api/v1")):
        pytest.skip("this version of Kubernetes cannot resize pods")
    await lab.nodes(16)


async def resize(lab, name, cpu, **params):
    """Returns the refusal, or "" if the pod was resized."""
    patch = {"spec": {"containers": [{"name": "main", "resources": container(cpu)["resources"]}]}}
    url, strategic = path("pods", lab.ns, name, "resize"), "application/strategic-merge-patch+json"
    try:
        await lab.api.once("PATCH", url, patch, content_type=strategic, params=params)
    except ApiError as error:
        return error.message
    return ""


async def test_growth_within_the_max_is_charged_and_keeps_other_work_out(lab):
    await lab.queues(queue("default", max=4))
    await lab.create(*gang("g", 2))
    await lab.until_running("g", 2)
    assert not await resize(lab, "g-0", 3, dryRun="All")
    assert not await resize(lab, "g-1", 3)
    assert "more than queue root.default has left under its max of 4 cpu" in await resize(lab, "g-0", 2)
    await lab.create(pod("late"))
    await lab.until_reason("late", "max of 4")
    assert not await resize(lab, "g-1", 2)
    await lab.until_running("late", 1)


async def test_pods_that_grow_at_the_same_moment_do_not_pass_the_max_together(lab):
    await lab.queues(queue("default", max=8))
    await lab.create(*(pod(f"p-{number}") for number in range(6)))
    await lab.until_running("p-", 6)
    refusals = await asyncio.gather(*(resize(lab, f"p-{number}", 2) for number in range(6)))
    assert refusals.count("") == 2
    await lab.until_equal(lab.used, 8)


@pytest.mark.slow
@pytest.mark.parametrize("down", [["reconciler"], ["reconciler", "webhook"]], ids=["reconciler", "both"])
async def test_while_muster_is_down_only_growth_under_a_max_is_refused(lab, down):
    await lab.queues(queue("team", queue("capped"), max=8), queue("team-b", max={"nvidia.com/gpu": 1}))
    await lab.create(pod("capped", 2, queue="capped"), pod("free", queue="team-b"))
    await lab.until_running("", 2)

    async def knows_the_max():
        return 'root.team.\\"' in json.dumps(await lab.api.get(path("validatingwebhookconfigurations", name="muster")))

    await lab.until(knows_the_max)
    for role in down:
        getattr(lab.box, role).process.kill()
    assert not await resize(lab, "free", 4)
    assert await resize(lab, "capped", 3)
    assert not await resize(lab, "capped", 1)
    await lab.start_reconciler()


async def test_a_pod_that_muster_never_admitted_may_grow(lab):
    await lab.create(pod("old"), ns=lab.outside)
    await lab.until_running("old", 1)
    await lab.kubectl("label", "namespace", lab.outside, "muster.sh/enabled=true")
    lab.ns = lab.outside
    assert not await resize(lab, "old", 2)
