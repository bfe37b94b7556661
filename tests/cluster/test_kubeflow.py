"""PyTorchJob and MPIJob, with stand-ins for the training-operator and the MPI operator."""

import pytest

from muster.kube.client import ApiError
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import LIMIT, pod, queue
from tests.cluster.operators import MpiOperator, TrainingOperator
from tests.cluster.operators.base import has_condition
from tests.cluster.operators.objects import KUEUE_QUEUE, mpi_job, pytorch_job, template
from tests.cluster.operators.steps import (
    add_rival,
    apply,
    is_suspended,
    occupy,
    patch,
    preempt,
    queues_of,
    record_releases,
    set_up,
    stored,
    until_waiting,
)

SUSPENDED = {"runPolicy": {"suspend": True}}
TOPOLOGY = "muster.sh/topology"


@pytest.fixture
async def training(lab):
    return await TrainingOperator.start(lab)


@pytest.fixture
async def mpi(lab):
    return await MpiOperator.start(lab)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("marks", "queue_path"),
    [
        pytest.param({"labels": {"muster.sh/queue": "team"}}, "root.team", id="queue label"),
        pytest.param({"labels": {}, "notes": {"muster.sh/queue": "team"}}, "root.team", id="queue annotation"),
        pytest.param({"labels": {"muster.sh/gang": "train"}}, "root.default", id="gang label"),
        pytest.param({"labels": {}, "notes": {"muster.sh/gang-size": "3"}}, "root.default", id="gang size"),
    ],
)
async def test_musters_own_markers_make_an_object_a_gang(lab, training, marks, queue_path):
    await set_up(lab, 3)
    await occupy(lab, 1)
    await lab.create(pytorch_job(**marks))
    await until_waiting(lab, "train", 3)
    await lab.finish("holder")
    assert queues_of(await lab.until_running("train", 3)) == {queue_path}


@pytest.mark.slow
async def test_the_pods_of_an_object_without_markers_are_admitted_one_by_one(lab, training):
    await set_up(lab, 2)
    await lab.create(pytorch_job(labels={}))
    await lab.until(lambda: len(lab.running("train")) == 2 and len(lab.gated("train")) == 1)


@pytest.mark.slow
async def test_only_kueues_label_lifts_a_suspension_at_creation(lab, training):
    await set_up(lab, 6)
    paused = pytorch_job("paused", labels={"muster.sh/queue": "team"}, **SUSPENDED)
    await lab.create(paused, pytorch_job(**SUSPENDED))
    await lab.until_running("train", 3)
    assert await is_suspended(lab, paused) and not lab.pods("paused")


async def test_a_wrong_queue_size_or_limit_is_refused_at_creation(lab, training):
    await lab.queues(queue("team", max=4, properties={"time.limit.max": "1h"}))
    for body, words in (
        (pytorch_job(labels={KUEUE_QUEUE: "teem"}), "teem"),
        (pytorch_job(labels={"muster.sh/queue": "teem"}), "teem"),
        (pytorch_job(workers=4), "max of 4 cpu"),
        (pytorch_job(notes={LIMIT: "2h"}), "1h"),
    ):
        with pytest.raises(ApiError, match=words):
            await lab.create(body)


@pytest.mark.slow
async def test_a_queue_name_that_leads_to_the_default_queue_gets_a_warning(lab, training):
    await set_up(lab, 3)
    said = await apply(lab, pytorch_job(labels={KUEUE_QUEUE: "teem"}))
    assert "Warning" in said and "teem" in said
    assert queues_of(await lab.until_running("train", 3)) == {"root.default"}


@pytest.mark.slow
async def test_a_waiting_job_that_is_cut_down_starts_at_its_new_size(lab, training):
    await set_up(lab, 7)
    await occupy(lab, 3)
    await apply(lab, pytorch_job(workers=6))
    await until_waiting(lab, "train", 7)
    await apply(lab, pytorch_job(workers=3))
    await lab.until_running("train", 4)
    await lab.until_equal(lambda: lab.used("root.team"), 4)


@pytest.mark.slow
async def test_an_edit_past_the_queues_max_gets_a_warning_and_the_job_never_starts_in_part(lab, training):
    await set_up(lab, 6, max=4)
    await occupy(lab, 4)
    released = record_releases(lab, "train")
    await apply(lab, pytorch_job())
    await until_waiting(lab, "train", 3)
    said = await apply(lab, pytorch_job(workers=4))
    assert "Warning" in said and "max of 4 cpu" in said
    await until_waiting(lab, "train", 5, "exceeds the max of 4 cpu")
    await lab.finish("holder")
    await occupy(lab, 6, "passer")
    assert not released
    with pytest.raises(SandboxError, match="max of 4 cpu"):
        await apply(lab, pytorch_job("again", workers=4))


@pytest.mark.slow
async def test_a_queue_label_that_is_changed_while_the_job_is_suspended_takes_effect(lab, training):
    await set_up(lab, 3)
    await lab.create(body := pytorch_job())
    await lab.until_running("train", 3)
    await patch(lab, body, spec=SUSPENDED)
    await lab.until(lambda: not lab.pods("train"))
    await patch(lab, body, metadata={"labels": {KUEUE_QUEUE: "owner"}})
    await patch(lab, body, spec={"runPolicy": {"suspend": False}})
    assert queues_of(await lab.until_running("train", 3)) == {"root.owner"}
    await lab.until_equal(lambda: lab.used("root.owner"), 3)


@pytest.mark.slow
async def test_a_queue_label_that_is_changed_while_the_job_waits_takes_effect(lab, training):
    await set_up(lab, 4, max=3)
    await occupy(lab, 1, queue="team")
    await lab.create(body := pytorch_job())
    await until_waiting(lab, "train", 3, "max of 3 cpu")
    await patch(lab, body, metadata={"labels": {KUEUE_QUEUE: "owner"}})
    await lab.until_running("train", 3)
    await lab.until_equal(lambda: lab.used("root.owner"), 3)


async def test_preemption_does_not_fail_a_job_that_never_restarts_its_pods(lab, training):
    await set_up(lab, 3)
    await lab.create(body := pytorch_job(restart="Never"))
    await lab.until_running("train", 3)
    await preempt(lab, 1)
    await until_waiting(lab, "train", 3)
    await lab.finish("claim")
    await lab.until_running("train", 3)
    assert not has_condition(await stored(lab, body), "Failed") and not training.failures


@pytest.mark.slow
async def test_a_victims_event_names_the_job_that_asked_by_its_kind(lab, training):
    await set_up(lab, 3)
    await occupy(lab, 3, queue="team")
    await lab.create(pytorch_job(labels={KUEUE_QUEUE: "owner"}))
    await lab.until_running("train", 3)
    assert "pytorchjob/train" in (await lab.until(lambda: lab.events("Preempted")))[0]


@pytest.mark.slow
@pytest.mark.parametrize("key", [TOPOLOGY, "kueue.x-k8s.io/podset-required-topology"])
async def test_a_topology_on_the_workers_template_does_not_bind_the_launcher(lab, mpi, key):
    await lab.nodes(1, labels={"role": "login"})
    for rack in "abb":
        await lab.nodes(1, labels={"rack": rack})
    await lab.create(mpi_job(launcher=template(nodeSelector={"role": "login"}), worker=template(notes={key: "rack"})))
    await lab.until_running("train", 3)
    assert {each.spec.node_name for each in lab.running("train-worker")} == {"n2", "n3"}


@pytest.mark.slow
async def test_a_topology_on_the_object_binds_every_pod(lab, mpi):
    for rack, cpu in (("a", 2), ("b", 1), ("b", 1), ("b", 1)):
        await lab.nodes(cpu, labels={"rack": rack})
    await lab.create(mpi_job(notes={TOPOLOGY: "rack"}))
    assert {each.spec.node_name for each in await lab.until_running("train", 3)} == {"n1", "n2", "n3"}


@pytest.mark.slow
async def test_a_launcher_that_waits_for_its_workers_has_a_seat_from_the_start(lab, mpi):
    await set_up(lab, 4)
    await occupy(lab, 1)
    await lab.create(mpi_job(launcher=template(2), launcherCreationPolicy="WaitForWorkersReady"))
    await until_waiting(lab, "train", 2)
    async with mpi.paused:
        await lab.finish("holder")
        await lab.until_running("train-worker", 2)
        await add_rival(lab, 1)
    await lab.until_running("train-launcher", 1)
    assert lab.gated("rival")


@pytest.mark.slow
async def test_an_mpi_job_has_no_workers_unless_it_says_so(lab, mpi):
    await set_up(lab, 2)
    body = mpi_job()
    del body["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"]
    await lab.create(body)
    await lab.until_running("train-launcher", 1)
    await lab.create(pod("next"))
    await lab.until_running("next", 1)
    await lab.until_equal(lambda: lab.used("root.team"), 1)
