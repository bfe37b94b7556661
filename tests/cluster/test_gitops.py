"""Applying an unchanged manifest changes nothing, whichever tool applies it."""

import pytest

from tests.cluster.objects import LIMIT, job
from tests.cluster.operators import KubeRay
from tests.cluster.operators.objects import IN_TEAM, ray_cluster
from tests.cluster.operators.steps import (
    EXPIRED,
    apply,
    is_suspended,
    occupy,
    set_up,
    stored,
    uids,
    until_expired,
)

FLUX = ("--server-side", "--force-conflicts", "--field-manager=kustomize-controller")
TOOLS = {
    "client-side": (),
    "client-side with a name": ("--field-manager=argocd-controller",),
    "server-side": ("--server-side",),
    "server-side with force": FLUX,
}
each_tool = pytest.mark.parametrize("flags", TOOLS.values(), ids=TOOLS)


@pytest.fixture
async def kuberay(lab):
    return await KubeRay.start(lab)


def kueue_job(suspend):
    body = job("batch", 3, job_spec={"suspend": suspend})
    body["metadata"]["labels"] = IN_TEAM
    return body


async def start_both(lab, flags):
    """Applies a Job and a RayCluster that say `suspend: true`, and returns them once they run."""
    await set_up(lab, 6)
    bodies = kueue_job(suspend=True), ray_cluster(suspend=True)
    for body in bodies:
        await apply(lab, body, *flags)
    await lab.until_running("", 6)
    return bodies


async def assert_applying_changes_nothing(lab, body, flags):
    before = await stored(lab, body)
    for _ in range(2):  # The first time can change who owns the field.
        await apply(lab, body, *flags)
        after = await stored(lab, body)
        assert (after["spec"], after["metadata"]["generation"]) == (before["spec"], before["metadata"]["generation"])


@pytest.mark.parametrize(
    "flags",
    [pytest.param(flags, id=name, marks=() if flags is FLUX else pytest.mark.slow) for name, flags in TOOLS.items()],
)
async def test_applying_suspend_true_again_does_not_stop_running_work(lab, kuberay, flags):
    bodies = await start_both(lab, flags)
    before = uids(lab.running())
    for body in bodies:
        await assert_applying_changes_nothing(lab, body, flags)
    assert uids(lab.running()) == before and not kuberay.suspended


@pytest.mark.slow
@each_tool
async def test_applying_suspend_true_again_leaves_a_waiting_job_in_its_queue(lab, flags):
    await set_up(lab, 3)
    await occupy(lab, 1)
    await apply(lab, body := kueue_job(suspend=True), *flags)
    await lab.until(lambda: lab.events("Waiting"))
    await assert_applying_changes_nothing(lab, body, flags)
    await lab.finish("holder")
    await lab.until_running("batch", 3)
    await assert_applying_changes_nothing(lab, body, flags)


@pytest.mark.slow
@each_tool
async def test_applying_suspend_false_again_does_not_restart_work_that_reached_its_limit(lab, kuberay, flags):
    await set_up(lab, 3)
    await apply(lab, body := ray_cluster(suspend=False, notes={LIMIT: "1s"}), *flags)
    await until_expired(lab, body)
    await assert_applying_changes_nothing(lab, body, flags)
    assert EXPIRED in (await stored(lab, body))["metadata"]["annotations"]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["patch", "another manager"])
async def test_a_suspension_that_comes_another_way_is_the_users_wish(lab, kuberay, way):
    bodies = await start_both(lab, FLUX)
    for body in bodies:
        if way == "patch":
            name = f"{body['kind'].lower()}/{body['metadata']['name']}"
            await lab.kubectl("patch", name, "--type=merge", "-p", '{"spec": {"suspend": true}}')
        else:
            await apply(lab, body, "--server-side", "--force-conflicts", "--field-manager=ann")
    await lab.until(lambda: not lab.pods())
    await occupy(lab, 1, "next")  # By now muster has had its chance to resume them.
    for body in bodies:
        await apply(lab, body, *FLUX)
        assert await is_suspended(lab, body)


@pytest.mark.slow
async def test_a_manifest_that_is_changed_to_suspend_true_suspends(lab, kuberay):
    await set_up(lab, 6)
    for suspend, count in ((False, 6), (True, 0)):
        for body in (kueue_job(suspend), ray_cluster(suspend=suspend)):
            await apply(lab, body, *FLUX)
        await lab.until_running("", count)
