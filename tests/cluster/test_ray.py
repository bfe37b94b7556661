"""RayCluster, RayJob and RayService, with a stand-in for KubeRay."""

import pytest

from muster.kube.client import path, url_of
from tests.cluster.objects import GPU, gang, queue
from tests.cluster.operators import KubeRay
from tests.cluster.operators.kuberay import CLUSTER, FAULT_TOLERANT, VOLCANO_QUEUE
from tests.cluster.operators.objects import ray_cluster, ray_job, ray_service, template, templates_in
from tests.cluster.operators.steps import (
    add_rival,
    apply,
    delete,
    is_suspended,
    occupy,
    patch,
    preempt,
    queues_of,
    record_releases,
    set_up,
    stored,
    uids,
    until_expired,
    until_waiting,
)

RECREATE = {"upgradeStrategy": {"type": "Recreate"}}


@pytest.fixture
async def kuberay(lab):
    return await KubeRay.start(lab)


def submitters(lab, prefix):
    return [each for each in lab.running(prefix) if CLUSTER not in each.metadata.labels]


async def test_scaling_a_cluster_changes_no_template_and_deletes_no_pod(lab, kuberay):
    await set_up(lab, 4)
    await lab.create(ray_cluster(**RECREATE))
    before = await lab.until_running("train", 3)
    larger = ray_cluster(workers=3, **RECREATE)
    await patch(lab, larger, spec=larger["spec"])
    assert uids(before) < uids(await lab.until_running("train", 4))
    assert (await stored(lab, larger))["spec"] == larger["spec"]


@pytest.mark.slow
async def test_a_service_builds_a_second_cluster_only_for_a_new_template_and_that_waits_whole(lab, kuberay):
    await set_up(lab, 6)
    await occupy(lab, 1)
    await lab.create(ray_service())
    first = await lab.until_running("train", 3)
    larger = ray_service(workers=3)
    await patch(lab, larger, spec=larger["spec"])
    assert templates_in((await stored(lab, larger))["spec"]) == templates_in(larger["spec"])

    changed = ray_service(worker=template(notes={"version": "2"}))
    await patch(lab, changed, spec=changed["spec"])
    await lab.until(lambda: len(lab.gated("train")) == 3 and "not enough cpu" in lab.reason("train"))
    assert uids(lab.running("train")) == uids(first)
    assert len((await lab.api.get(path("ray.io/v1/rayclusters", lab.ns)))["items"]) == 2
    await lab.finish("holder")
    await lab.until(lambda: len(uids(lab.running("train")) - uids(first)) == len(lab.pods("train")) == 3)
    assert queues_of(lab.running("train")) == {"root.team"}


async def test_a_jobs_submitter_has_the_jobs_queue_where_there_is_no_default_queue(lab, kuberay):
    await lab.nodes(4)
    await lab.queues(queue("team"))
    await lab.create(ray_job())
    assert queues_of(await lab.until_running("train", 4)) == {"root.team"}


@pytest.mark.slow
async def test_a_jobs_cluster_does_not_start_without_room_for_its_submitter(lab, kuberay):
    await set_up(lab, 4)
    await occupy(lab, 1)
    await lab.create(ray_job())
    await until_waiting(lab, "train", 3)
    await lab.finish("holder")
    await lab.until_running("train", 4)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["kueue", "volcano"])
async def test_two_jobs_whose_clusters_would_fill_their_queue_take_turns(lab, peers, kuberay, mode):
    kuberay.uses_volcano = mode == "volcano"
    marks = {"labels": {VOLCANO_QUEUE: "team"}} if kuberay.uses_volcano else {}
    await set_up(lab, 8, max=6)
    lab.checker.max_cpu["root.team"] = 6
    await lab.create(ray_job("one", **marks), ray_job("two", **marks))
    await lab.until(lambda: sorted(lab.counts("one", "two")) == [0, 4])
    first, second = ("one", "two") if lab.running("one") else ("two", "one")
    await until_waiting(lab, second, 3, "max of 6 cpu")
    await lab.kubelets.end(*submitters(lab, first))
    assert queues_of(await lab.until_running(second, 4)) == {"root.team"}


@pytest.mark.slow
async def test_a_queues_longest_limit_stops_a_job_and_not_a_service(lab, kuberay):
    await set_up(lab, 8, properties={"time.limit.max": "2s"})
    await lab.create(ray_service("serve"))
    serving = await lab.until_running("serve", 3)
    await lab.create(ray_job())
    await until_expired(lab, ray_job())
    assert uids(lab.running("serve")) == uids(serving)


@pytest.mark.slow
async def test_work_behind_a_job_gets_a_reservation(lab, kuberay):
    await lab.nodes(4)
    await lab.queues(queue("team"), properties={"starvation.delay": "1ms"})
    await lab.create(ray_job())
    await lab.until_running("train", 4)
    await lab.create(*gang("wide", 2, 2, queue="team"))

    async def has_a_start_time():
        return "expectedStart" in await lab.record("wide")

    await lab.until(has_a_start_time)


@pytest.mark.slow
async def test_the_redis_clean_up_job_has_the_clusters_queue_and_asks_only_for_itself(lab, kuberay):
    await set_up(lab, 3)
    body = ray_cluster(notes={FAULT_TOLERANT: "true"})
    await lab.create(body)
    await lab.until_running("train", 3)
    await add_rival(lab, 2)
    await delete(lab, body)
    await lab.until_running("rival", 1)
    assert queues_of(await lab.until_running("train-redis-cleanup", 1)) == {"root.team"}
    await lab.until_equal(lambda: lab.used("root.team"), 0.2)
    await lab.finish("train-redis-cleanup")
    await lab.until_equal(lambda: lab.api.find(url_of(body, lab.ns)), None)


@pytest.mark.slow
async def test_the_head_and_the_workers_can_have_different_flavors(lab, kuberay):
    await lab.nodes(2, labels={"pool": "plain"})
    await lab.nodes(2, labels={"pool": "gpu"}, **{GPU: 2})
    flavors = [{"name": name, "nodeSelector": {"pool": name}} for name in ("plain", "gpu")]
    await lab.queues(queue("team"), flavors=flavors)
    head, worker = template(nodeSelector={"pool": "plain"}), template(gpu=1, nodeSelector={"pool": "gpu"})
    await lab.create(ray_cluster(head=head, worker=worker))
    assert sorted(each.spec.node_name for each in await lab.until_running("train", 3)) == ["n0", "n1", "n1"]
    await lab.until_equal(lambda: lab.used("root.team", f"{GPU}@gpu"), 2)


@pytest.mark.slow
async def test_a_waiting_cluster_that_is_raised_waits_for_its_new_size(lab, kuberay):
    await set_up(lab, 6)
    await occupy(lab, 2, "brief")
    await occupy(lab, 2)
    released = record_releases(lab, "train")
    await apply(lab, ray_cluster(workers=3))
    await until_waiting(lab, "train", 4)
    await apply(lab, ray_cluster(workers=5))
    await until_waiting(lab, "train", 6)
    await lab.finish("brief")
    await occupy(lab, 4, "passer")  # It takes the room that the old size would have fitted.
    assert not released
    await lab.finish("passer")
    await lab.finish("holder")
    await lab.until_running("train", 6)


@pytest.mark.slow
@pytest.mark.parametrize("state", ["waiting", "running"])
async def test_a_cluster_that_is_scaled_to_no_workers_keeps_no_seats_for_them(lab, kuberay, state):
    await set_up(lab, 3)
    if state == "waiting":
        await occupy(lab, 1)
    await lab.create(body := ray_cluster())
    await (until_waiting(lab, "train", 3) if state == "waiting" else lab.until_running("train", 3))
    await patch(lab, body, spec=ray_cluster(workers=0)["spec"])
    await lab.until(lambda: len(lab.pods("train")) == len(lab.running("train-head")) == 1)
    await lab.finish("holder")
    await occupy(lab, 2, "next")
    await lab.until_equal(lambda: lab.used("root.team"), 1)


@pytest.mark.slow
async def test_a_job_that_keeps_its_cluster_survives_preemption_and_still_keeps_it(lab, kuberay):
    """KubeRay fails a suspended RayJob for good, unless it has shutdownAfterJobFinishes."""
    await set_up(lab, 4)
    await lab.create(body := ray_job(shutdownAfterJobFinishes=False))
    await lab.until_running("train", 4)
    await preempt(lab, 4)
    await until_waiting(lab, "train", 3)
    assert not await is_suspended(lab, body)
    assert not (await stored(lab, body))["spec"].get("shutdownAfterJobFinishes")
    await lab.finish("claim")
    await lab.until_running("train", 4)
    assert kuberay.suspended == {"train"} and not kuberay.failures

    await lab.kubelets.end(*submitters(lab, "train"))
    await lab.until_equal(lambda: lab.used("root.team"), 3)
    assert len(lab.running("train")) == 3
