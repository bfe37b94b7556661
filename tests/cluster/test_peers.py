"""Other schedulers' markers, on pods shaped as their controllers make them."""

import pytest

from muster.kube.client import path
from tests.cluster.objects import YK, pod, pod_group, pods, queue, task_groups

VOLCANO = {"notes": {"scheduling.k8s.io/group-name": "group"}, "schedulerName": "volcano"}
COSCHEDULING = {"scheduling.x-k8s.io/pod-group": "group"}


def volcano_job(index):
    task = "ps" if index == 0 else "worker"
    return VOLCANO | {"labels": {"volcano.sh/job-name": "train", "volcano.sh/task-spec": task}}


def kubeflow(index):
    role = {"training.kubeflow.org/replica-type": "worker" if index else "master"}
    return VOLCANO | {"labels": {"training.kubeflow.org/job-name": "train", **role}}


def job_set(index):
    labels = {"jobset.sigs.k8s.io/jobset-name": "train", "jobset.sigs.k8s.io/job-index": str(index)}
    return {"labels": labels | COSCHEDULING, "schedulerName": "scheduler-plugins-scheduler"}


def kueue(_):
    labels = {"kueue.x-k8s.io/pod-group-name": "group", "kueue.x-k8s.io/queue-name": "team"}
    return {"labels": labels, "notes": {"kueue.x-k8s.io/pod-group-total-count": "3"}}


def kuberay(index):
    group = "workers" if index else "headgroup"
    groups = task_groups(headgroup=(1, 1), workers=(2, 1), spare=(0, 1))
    notes = {f"{YK}task-groups": groups, f"{YK}task-group-name": group}
    labels = {"ray.io/cluster": "ray", "ray.io/group": group, "applicationId": "group", "queue": "root.org.team"}
    return {"labels": labels, "notes": notes, "schedulerName": "yunikorn"}


@pytest.mark.parametrize("shape", [volcano_job, kubeflow, job_set, kueue, kuberay])
async def test_a_peers_gang_waits_whole_and_starts_whole(lab, peers, shape):
    await lab.nodes(3)
    await lab.queues(queue("default"), queue("org", queue("team")))
    by_task = {"minTaskMember": {"ps": 1, "worker": 2}} if shape is volcano_job else {}
    await lab.create(pod_group("volcano", "group", 3, queue="team", **by_task), pod_group("coscheduling", "group", 3))

    async def webhook_knows_the_crd():
        stored = await lab.api.create(path("pods", lab.ns) + "?dryRun=All", pod("probe", **VOLCANO))
        return stored["metadata"]["annotations"]["muster.sh/assigned-queue"] == "root.org.team"

    await lab.until(webhook_knows_the_crd)
    await lab.create(pod("holder"), *(pod(f"member-{n}", **shape(n)) for n in range(3)))
    await lab.until_reason("member", "not enough cpu")
    assert len(lab.gated("member")) == 3
    await lab.finish("holder")
    await lab.until_running("member", 3)
    await lab.until_equal(lambda: lab.used("root.default" if shape is job_set else "root.org.team"), 3)


async def test_pods_wait_for_a_pod_group_whose_crd_comes_later(lab):
    await lab.nodes(2)
    await lab.remove_peers()
    await lab.create(*pods("member", 2, labels=COSCHEDULING))
    await lab.until_reason("member", "waiting for PodGroup 'group'")
    await lab.install_peers()
    await lab.create(pod_group("coscheduling", "group", 2))
    await lab.until_running("member", 2)


async def test_a_scheduler_name_that_is_not_replaced_is_kept_but_stays_in_quota(lab):
    await lab.nodes(2)
    stored = await lab.create(pod("theirs", schedulerName="other"))
    assert stored["spec"]["schedulerName"] == "other"
    await lab.until_equal(lab.used, 1)


@pytest.mark.slow
async def test_a_pod_gets_the_queue_of_a_pod_group_whose_crd_has_only_just_been_installed(bare):
    lab = bare
    await lab.box.start_muster()
    await lab.queues(queue("default"), queue("etl"))
    await lab.install_peers()
    await lab.create(pod_group("volcano", "group", 1, queue="etl"))
    await lab.create(pod("p", notes={"scheduling.k8s.io/group-name": "group"}))
    assert (await lab.until(lambda: lab.pods("p")))[0].metadata.annotations["muster.sh/assigned-queue"] == "root.etl"
