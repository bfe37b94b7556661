"""Jobs whose minimum is below their size."""

import pytest

from tests.cluster.objects import job
from tests.cluster.operators import TrainingOperator
from tests.cluster.operators.objects import IN_TEAM, pytorch_job
from tests.cluster.operators.steps import occupy, preempt, record_releases, set_up, uids

pytestmark = pytest.mark.slow

SIZE = "muster.sh/gang-size"


def plain_job(labels, notes):
    body = job("train", 4)
    body["metadata"] |= {"labels": labels, "annotations": notes}
    return body


# Each has 4 pods of 1 CPU, of which 3 must start together.
THREE_OF_FOUR = {
    "gang-size on a Job": plain_job({"muster.sh/gang": "train", "muster.sh/queue": "team"}, {SIZE: "3"}),
    "job-min-parallelism": plain_job(IN_TEAM, {"kueue.x-k8s.io/job-min-parallelism": "3"}),
    "gang-size on an object": pytorch_job(workers=3, notes={SIZE: "3"}),
    "minReplicas": pytorch_job(workers=3, elasticPolicy={"minReplicas": 2, "maxReplicas": 3}),
    "minAvailable": pytorch_job(workers=3, runPolicy={"schedulingPolicy": {"minAvailable": 3}}),
}
each_way = pytest.mark.parametrize("body", THREE_OF_FOUR.values(), ids=THREE_OF_FOUR)


@pytest.fixture
async def training(lab):
    return await TrainingOperator.start(lab)


@each_way
async def test_the_minimum_starts_whole_and_the_rest_comes_last_and_goes_first(lab, training, body):
    await set_up(lab, 4)
    await occupy(lab, 1, "first")
    await occupy(lab, 1, "second")
    released = record_releases(lab, "train")
    await lab.create(body)
    await lab.until(lambda: lab.events("Waiting"))
    assert not released
    await lab.finish("first")
    core = await lab.until_running("train", 3)
    assert body["kind"] == "Job" or lab.running("train-master")
    await lab.finish("second")
    await lab.until_running("train", 4)

    await preempt(lab, 1)
    await lab.until(lambda: lab.gated("train"))
    assert len(uids(lab.running("train"))) == len(core) and uids(lab.running("train")) <= released
    assert len(released) == 4 and not training.suspended
    assert body["kind"] == "Job" or lab.running("train-master")
    await lab.finish("claim")
    await lab.until_running("train", 4)


@each_way
async def test_a_job_is_accepted_if_its_minimum_fits_the_queues_max(lab, training, body):
    await set_up(lab, 4, max=3)
    lab.checker.max_cpu["root.team"] = 3
    await lab.create(body)
    await lab.until_running("train", 3)
    await lab.until_reason("train", "max of 3 cpu")


async def test_a_job_that_one_lost_worker_would_fail_is_preempted_whole(lab, training):
    await set_up(lab, 4)
    await lab.create(pytorch_job(workers=3, restart="Never", notes={SIZE: "3"}))
    before = await lab.until_running("train", 4)
    await preempt(lab, 1)
    await lab.until(lambda: len(uids(lab.running("train")) - uids(before)) == 3)
    assert training.suspended == {"train"} and not training.failures
