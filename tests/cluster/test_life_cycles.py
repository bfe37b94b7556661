"""What holds for every kind of operator's object, from its creation to its deletion."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from muster.dialects.timing import run_of
from muster.kube.client import ApiError, path
from tests.cluster.objects import LIMIT, OPPORTUNISTIC
from tests.cluster.operators import OPERATOR_OF, objects
from tests.cluster.operators.steps import (
    add_rival,
    delete,
    events_on,
    is_suspended,
    occupy,
    preempt,
    queues_of,
    record_releases,
    set_up,
    stored,
    until_expired,
    until_replaced,
    until_waiting,
)

pytestmark = pytest.mark.slow


class Case(NamedTuple):
    make: Callable
    worker: str  # Part of a worker's name.
    pods: int = 3
    cpu: float = 3
    first_pods: int = 3  # How many exist while it waits.
    is_service: bool = False


CASES = {
    "RayCluster": Case(objects.ray_cluster, "-worker-"),
    "RayJob": Case(objects.ray_job, "-worker-", pods=4, cpu=3.5),
    "RayService": Case(objects.ray_service, "-worker-", is_service=True),
    "PyTorchJob": Case(objects.pytorch_job, "-worker-"),
    "MPIJob": Case(objects.mpi_job, "-worker-"),
    "JobSet": Case(objects.job_set, "-worker-"),
    "TrainJob": Case(objects.train_job, "-node-"),
    "LeaderWorkerSet": Case(objects.leader_worker_set, "-0-", is_service=True),
    "SparkApplication": Case(objects.spark_application, "-exec-", first_pods=1),
}
BATCH_KINDS = [kind for kind, case in CASES.items() if not case.is_service]


async def prepare(lab, kind, **fields):
    """Starts the kind's operator, and returns it with an object named `train`."""
    operator = await OPERATOR_OF[kind].start(lab)
    if kind == "TrainJob":
        await lab.create(objects.training_runtime(lab.ns))
        fields["runtime"] = lab.ns
    return operator, CASES[kind].make(**fields)


@pytest.mark.parametrize(("kind", "restarts"), [*((kind, False) for kind in CASES), ("PyTorchJob", True)])
async def test_a_job_waits_starts_is_repaired_is_preempted_and_resumes_whole(lab, kind, restarts):
    async def maybe_restart():
        if restarts:
            await lab.restart_reconciler()

    case = CASES[kind]
    await set_up(lab, 4)
    await occupy(lab, 2)
    operator, body = await prepare(lab, kind)
    released = record_releases(lab, "train")
    await lab.create(body)
    await until_waiting(lab, "train", case.first_pods)
    await lab.until(lambda: events_on(lab, body, "Waiting"))
    await maybe_restart()
    assert not released and not await is_suspended(lab, body)

    await lab.finish("holder")
    running = await lab.until_running("train", case.pods)
    assert queues_of(running) == {"root.team"}
    await lab.until_equal(lambda: lab.used("root.team"), case.cpu)

    await add_rival(lab, 5 - case.cpu)  # It would fit if the lost pod's room were given up.
    await maybe_restart()
    lost = next(each for each in running if case.worker in each.metadata.name)
    await lab.evict(lost)
    await until_replaced(lab, lost, "train", case.pods)
    assert lab.gated("rival")
    await lab.delete(lab.pod("rival"))

    if kind in ("JobSet", "TrainJob"):  # The Job controller counts the eviction only after it has replaced the pod.
        await lab.until(lambda: operator.failures)
    failures = set(operator.failures)
    await preempt(lab, 4)
    await lab.until(lambda: events_on(lab, body, "Preempted"))  # A leader that is killed loses its unwritten Events.
    await maybe_restart()
    await until_waiting(lab, "train", case.first_pods)
    assert not await is_suspended(lab, body)
    await lab.finish("claim")
    await lab.until_running("train", case.pods)
    if not case.is_service:
        assert "train" in operator.suspended and operator.failures == failures
    assert objects.templates_in((await stored(lab, body))["spec"]) == objects.templates_in(body["spec"])

    await delete(lab, body)
    await lab.until(lambda: not lab.pods("train") and not lab.placeholders())
    await lab.until_equal(lab.usage, {})

    async def records():
        return (await lab.api.get(path("gangs", lab.ns)))["items"]

    await lab.until_equal(records, [])


@pytest.mark.parametrize("kind", BATCH_KINDS)
async def test_a_time_limit_suspends_a_job_for_good(lab, kind):
    await set_up(lab, 4)
    operator, body = await prepare(lab, kind, notes={LIMIT: "3s"})
    released = record_releases(lab, "train")
    await lab.create(body)
    await until_expired(lab, body)
    await lab.until(lambda: events_on(lab, body, "TimeLimitExceeded"))
    if kind == "PyTorchJob":
        await lab.restart_reconciler()

    await occupy(lab, 4, "next")  # By now muster has had its chance to resume the job.
    assert await is_suspended(lab, body) and not lab.pods("train")
    assert 0 < len(released) <= CASES[kind].pods and not operator.failures


@pytest.mark.parametrize("kind", CASES)
async def test_the_opportunistic_marker_of_an_object_reaches_every_pod(lab, kind):
    await set_up(lab, 4)
    _, body = await prepare(lab, kind, notes={OPPORTUNISTIC: "yes"})
    with pytest.raises(ApiError, match='must be "true" or "false"'):
        await lab.create(body)
    body["metadata"]["annotations"][OPPORTUNISTIC] = "true"
    await lab.create(body)
    running = await lab.until_running("train", CASES[kind].pods)
    assert all(run_of(each).opportunistic for each in running)
    assert "is for its next run" in await lab.kubectl("annotate", f"{kind}/train", f"{OPPORTUNISTIC}-")
