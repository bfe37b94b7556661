"""How the marker muster.sh/opportunistic reaches a run, and what it then does."""

import pytest

from muster.dialects.timing import run_of
from muster.kube.client import MERGE, ApiError, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import OPPORTUNISTIC, cron_job, driver, executor, job, opportunistic, pod, queue, replicated


def marks(lab, prefix):
    return [run_of(each).opportunistic for each in lab.running(prefix)]


@pytest.mark.parametrize("restart", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_it_uses_idle_room_and_yields_at_once_to_a_queue_with_no_guarantee(lab, restart):
    await lab.nodes(2)
    await lab.queues(queue("idle"), queue("plain"), properties={"preemption.delay": "1h"})
    await lab.create(opportunistic(job("filler", 2, as_gang=True, queue="idle")))
    await lab.until_running("filler", 2)
    assert "this run is opportunistic" in (await lab.muster("explain", "filler", "-n", lab.ns))[1]
    assert "a run keeps the one it began with" in await lab.kubectl("label", "job/filler", f"{OPPORTUNISTIC}-")
    if restart:
        await lab.restart_reconciler()
    await lab.create(job("real", 2, as_gang=True, queue="plain"))
    await lab.until(lambda: lab.counts("filler", "real") == (0, 2))
    await lab.finish("real")
    await lab.until(lambda: marks(lab, "filler") == [False, False])  # The edit counts from the next run.


async def test_the_marker_works_on_every_kind_of_work(lab):
    await lab.nodes(16)
    await lab.create(
        pod("plain"),
        pod("bare", notes={OPPORTUNISTIC: "true"}),
        opportunistic(job("batch", 1)),
        job("template", 1, as_gang=True, labels={OPPORTUNISTIC: "true"}),
        opportunistic(cron_job("cron")),
        opportunistic(replicated("Deployment", "web", 1)),
        opportunistic(replicated("StatefulSet", "store", 1)),
        opportunistic(driver("app", (1, 1))),
    )
    await lab.kubectl("create", "job", "nightly", "--from=cronjob/cron")
    await lab.until_running("app-driver", 1)
    await lab.create(executor("app", 1))
    await lab.until_running("", 9)
    assert [each.metadata.name for each in lab.running() if not run_of(each).opportunistic] == ["plain"]

    await lab.kubectl("label", "--overwrite", "deployment/web", "cronjob/cron", f"{OPPORTUNISTIC}=false")
    await lab.kubectl("create", "job", "later", "--from=cronjob/cron")
    await lab.until(lambda: marks(lab, "web") == marks(lab, "later") == [False])
    await lab.grant("ann", {"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]})
    with pytest.raises(SandboxError, match="cannot change once a pod exists"):
        await lab.kubectl("--as=ann", "annotate", "pod/bare", f"{OPPORTUNISTIC}-")


async def test_another_value_is_refused_and_one_without_effect_gets_a_warning(lab):
    async def apply(body):
        return await lab.kubectl("create", "-f", "-", stdin=body)

    await lab.queues(queue("default"), queue("spare", properties={"opportunistic": "true"}))
    wrong = f'{OPPORTUNISTIC} must be "true" or "false"'
    bodies = [opportunistic(each, "yes") for each in (pod("p"), job("j", 1), cron_job("c"), driver("app"))]
    for body in (*bodies, replicated("Deployment", "d", 1, notes={OPPORTUNISTIC: ""})):
        with pytest.raises(ApiError, match=wrong):
            await lab.create(body)
    assert "Warning" not in await apply(opportunistic(job("fine", 1)))
    with pytest.raises(ApiError, match=wrong):
        await lab.api.patch(path("jobs", lab.ns, "fine"), {"metadata": {"annotations": {OPPORTUNISTIC: ""}}}, MERGE)
    assert f"did you mean {OPPORTUNISTIC}?" in await apply(pod("typo", labels={"muster.sh/oportunistic": "true"}))
    assert '"false" has no effect' in await apply(opportunistic(job("both", 1, labels={OPPORTUNISTIC: "false"})))
    for body in (pod("declines", queue="spare"), job("declines", 1, queue="spare")):
        assert "all work in queue root.spare is opportunistic" in await apply(opportunistic(body, "false"))
    await lab.create(replicated("ReplicaSet", "set", 1))
    assert "made from now on" in await lab.kubectl("label", "replicaset/set", f"{OPPORTUNISTIC}=true")
