"""JobSet and TrainJob, with stand-ins for their operators and the real Job controller."""

import pytest

from muster.kube.client import ApiError
from tests.cluster.operators import JobSets, Trainer
from tests.cluster.operators.base import has_condition
from tests.cluster.operators.job_set import EXCLUSIVE
from tests.cluster.operators.objects import job_set, replicated_job, train_job, training_runtime
from tests.cluster.operators.steps import (
    add_rival,
    occupy,
    queues_of,
    record_releases,
    set_up,
    stored,
    until_waiting,
)

pytestmark = pytest.mark.slow

OWN_LABEL = {"muster.sh/queue": "team"}
WITH_POD_GROUP = {"podGroupPolicy": {"coscheduling": {"scheduleTimeoutSeconds": 60}}}


@pytest.fixture
async def job_sets(lab):
    return await JobSets.start(lab)


@pytest.fixture
async def trainer(lab):
    return await Trainer.start(lab)


async def run_both_stages(lab, body, first, second):
    """The first stage has one pod and the second has three, so that only one stage at a time fits the queue."""
    await set_up(lab, 3, max=3)
    await occupy(lab, 1)
    await lab.create(body)
    assert queues_of(await lab.until_running(first, 1)) == {"root.team"}
    await lab.until_equal(lambda: lab.used("root.team"), 1)
    await lab.finish(first)
    await until_waiting(lab, second, 3)
    await lab.finish("holder")
    assert queues_of(await lab.until_running(second, 3)) == {"root.team"}
    await lab.finish(second)

    async def has_completed():
        return has_condition(await stored(lab, body), "Completed", "Complete")

    await lab.until(has_completed)
    await lab.until_equal(lab.usage, {})


async def test_jobs_that_wait_for_another_to_complete_are_a_gang_of_their_own(lab, job_sets):
    body = job_set("train", replicated_job("fetch"), replicated_job("worker", 3, after=("fetch", "Complete")))
    await run_both_stages(lab, body, "train-fetch", "train-worker")


async def test_jobs_that_wait_for_another_to_be_ready_have_seats_from_the_start(lab, job_sets):
    await set_up(lab, 3)
    await occupy(lab, 1)
    await lab.create(job_set("train", replicated_job("leader"), replicated_job("worker", 2, after=("leader", "Ready"))))
    await until_waiting(lab, "train", 1)
    async with job_sets.paused:
        await lab.finish("holder")
        await lab.until_running("train-leader", 1)
        await add_rival(lab, 1)
    await lab.until_running("train", 3)
    assert lab.gated("rival")


async def test_with_exclusive_placement_each_job_gets_a_rack_and_all_start_together(lab, job_sets):
    for rack in "aabb":
        await lab.nodes(1, labels={"rack": rack})
    await occupy(lab, 1)
    released = record_releases(lab, "train")
    await lab.create(job_set("train", replicated_job("worker", 2, replicas=2), notes={EXCLUSIVE: "rack"}))
    await until_waiting(lab, "train", 2, "cpu")
    assert not released
    await lab.finish("holder")
    await lab.until_running("train", 4)
    nodes = [sorted(each.spec.node_name for each in lab.running(f"train-worker-{index}")) for index in range(2)]
    assert sorted(nodes) == [["n0", "n1"], ["n2", "n3"]]
    await lab.until(lambda: not lab.placeholders())


@pytest.mark.parametrize("policy", [{}, WITH_POD_GROUP], ids=["plain", "with a PodGroup"])
async def test_a_train_jobs_initializer_and_its_nodes_are_two_gangs_in_its_queue(lab, peers, trainer, policy):
    await lab.create(training_runtime(lab.ns, has_initializer=True, **policy))
    body = train_job(runtime=lab.ns, labels=OWN_LABEL)
    await run_both_stages(lab, body, "train-dataset-initializer", "train-node")


async def test_a_train_job_without_markers_is_a_gang_if_its_runtime_asks_for_a_pod_group(lab, peers, trainer):
    await lab.create(training_runtime(lab.ns, has_initializer=True, **WITH_POD_GROUP))
    await set_up(lab, 3)
    await occupy(lab, 1)
    await lab.create(train_job(runtime=lab.ns, labels={}))
    await lab.until_running("train-dataset-initializer", 1)
    await lab.finish("train-dataset-initializer")
    await until_waiting(lab, "train-node", 3)
    await lab.finish("holder")
    await lab.until_running("train-node", 3)


async def test_a_train_job_over_its_queues_max_is_refused(lab, trainer):
    await lab.create(training_runtime(lab.ns))
    await set_up(lab, 8, max=3)
    await lab.create(train_job(runtime=lab.ns, labels=OWN_LABEL))
    await lab.until_running("train", 3)
    with pytest.raises(ApiError, match="max of 3 cpu"):
        await lab.create(train_job("large", 4, runtime=lab.ns, labels=OWN_LABEL))
