"""SparkApplication and its scheduled form, with a stand-in for the Spark operator."""

import pytest

from muster.kube.client import path
from muster.kube.shapes import request_of
from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.objects import GPU, container, pod, queue
from tests.cluster.operators import SparkOperator
from tests.cluster.operators.objects import scheduled_spark_application, spark_application
from tests.cluster.operators.spark import state_of
from tests.cluster.operators.steps import (
    apply,
    is_suspended,
    occupy,
    preempt,
    queues_of,
    record_releases,
    set_up,
    stored,
    uids,
    until_waiting,
)

FOR_YUNIKORN = {"labels": {}, "batchScheduler": "yunikorn", "batchSchedulerOptions": {"queue": "root.team"}}


@pytest.fixture
async def spark(lab):
    return await SparkOperator.start(lab)


async def test_in_yunikorn_mode_a_driver_waits_for_its_executors_gpus_and_sidecars(lab, spark):
    await lab.nodes(8, **{GPU: 4})
    await lab.queues(queue("team", max={GPU: 2}))
    await occupy(lab, 0, gpu=1, queue="team")
    executor = {"gpu": {"name": GPU, "quantity": 1}, "sidecars": [container("500m", "logs")]}
    await lab.create(spark_application(executor=executor, **FOR_YUNIKORN))
    await until_waiting(lab, "train", 1, f"max of 2 {GPU}")
    async with spark.paused:
        await lab.finish("holder")
        await lab.until_running("train-driver", 1)
        await lab.until_equal(lambda: lab.used("root.team"), 4)
        assert sum(request_of(each.spec).get(GPU, 0) for each in lab.held()) == 2
    await lab.until_running("train", 3)
    assert not await lab.events("LargerThanSeat")


@pytest.mark.slow
@pytest.mark.parametrize("marks", [FOR_YUNIKORN, {"labels": {"muster.sh/queue": "team"}}], ids=["yunikorn", "label"])
async def test_preemption_does_not_fail_an_application_that_is_never_restarted(lab, spark, marks):
    await set_up(lab, 3)
    await lab.create(body := spark_application(**marks))
    await lab.until_running("train", 3)
    await preempt(lab, 3)
    await until_waiting(lab, "train", 1)
    await lab.finish("claim")
    assert queues_of(await lab.until_running("train", 3)) == {"root.team"}
    assert state_of(await stored(lab, body)) == "RUNNING" and not spark.failures


@pytest.mark.slow
async def test_an_application_that_can_spare_an_executor_is_not_suspended(lab, spark):
    await set_up(lab, 3)
    await lab.create(spark_application())
    before = await lab.until_running("train", 3)
    await preempt(lab, 1)
    assert uids(await lab.until_running("train", 2)) < uids(before) and lab.running("train-driver")
    assert not spark.suspended and not spark.failures


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["preempted", "drained"])
async def test_an_executor_that_a_dying_driver_makes_never_runs(lab, spark, cause):
    await set_up(lab, 3)
    await lab.create(body := spark_application(driver={"annotations": {STOP_SECONDS: "3600"}}))
    await lab.until_running("train", 3)
    driver = lab.pod("train-driver")
    await (lab.create(pod("claim", 3, queue="owner")) if cause == "preempted" else lab.evict(driver))
    await lab.until(lambda: lab.pod("train-driver").metadata.deletion_timestamp and not lab.pods("train-exec"))

    released = record_releases(lab, "train-exec")
    late = await spark.make_executor(await stored(lab, body), await lab.api.get(path("pods", lab.ns, "train-driver")))
    await lab.kubelets.end(driver, 143)
    await lab.delete(driver, gracePeriodSeconds=0)
    await lab.until(lambda: driver.metadata.uid not in lab.kubelets.pods and not lab.pod(late))
    assert not released
    if cause == "preempted":
        await lab.until_running("claim", 1)
        await until_waiting(lab, "train", 1)
    else:
        await lab.until(lambda: spark.failures)
        await lab.until_equal(lab.usage, {})


@pytest.mark.slow
async def test_a_schedules_runs_have_its_queue_and_its_creator(lab, spark):
    await set_up(lab, 3)
    assert "Warning" not in await lab.create_as("ann", scheduled_spark_application())
    running = await lab.until_running("train", 3)
    assert queues_of(running) == {"root.team"}
    assert lab.pod("train-1-driver").metadata.annotations["muster.sh/user"] == "ann"


@pytest.mark.slow
async def test_a_paused_schedule_stays_paused_though_it_has_kueues_label(lab, spark):
    await set_up(lab, 3)
    body = scheduled_spark_application(suspend=True)
    assert "Warning" not in await apply(lab, body)
    assert await is_suspended(lab, body)
