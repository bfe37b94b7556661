"""PodGroups and other peers' markers, on pods that are made as their controllers would. No operator runs here."""

import pytest

from muster.kube.client import path
from muster.kube.shapes import request_of
from tests.cluster.objects import GPU, container, pod, pod_group, pods, queue, replicated, thing
from tests.cluster.test_spark_pods import conf, plain_driver

IN_GROUP = {"notes": {"scheduling.k8s.io/group-name": "group"}, "schedulerName": "volcano"}


async def test_markers_without_effect_get_a_warning(lab):
    web = replicated("Deployment", "web", 1, notes={"volcano.sh/preemptable": "false"})
    web["metadata"]["labels"] = {"kueue.x-k8s.io/priority-class": "missing"}
    said = await lab.kubectl("apply", "-f", "-", stdin=web)
    assert "does not honour it: 'volcano.sh/preemptable'" in said and "is named 'missing'" in said
    (event,) = await lab.until(lambda: lab.events("MarkerIgnored"))
    assert "volcano.sh/preemptable" in event


async def test_a_volcano_pod_group_is_opened_where_the_namespace_opted_in(lab, peers):
    await lab.create(pod_group("volcano", "group", 2), ns=lab.outside)
    await lab.create(pod_group("volcano", "group", 2) | {"status": {"phase": "Pending"}})

    async def phase(ns=lab.ns):
        return (await lab.api.get(path("scheduling.volcano.sh/v1beta1/podgroups", ns, "group"))).get("status")

    await lab.until_equal(phase, {"phase": "Inqueue"})
    assert await phase(lab.outside) is None


async def test_volcanos_min_member_below_the_tasks_sum_is_the_minimum(lab, peers):
    await lab.nodes(8, **{GPU: 4})
    await lab.create(pod_group("volcano", "group", 2, minTaskMember={"worker": 6}))
    await lab.create(*pods("worker", 6, gpu=1, labels={"volcano.sh/task-spec": "worker"}, **IN_GROUP))
    await lab.until_running("worker", 4)


async def test_a_launcher_that_comes_once_its_workers_run_has_a_seat_of_its_own_size(lab, peers):
    await lab.nodes(4, 4, 1)
    await lab.create(pod_group("volcano", "group", 3, minResources={"cpu": "9", "count/pods": "3", "limits.cpu": "20"}))
    await lab.create(*pods("worker", 2, 4, **IN_GROUP))
    await lab.until_running("worker", 2)
    await lab.create(pod("other"), pod("launcher", **IN_GROUP))
    await lab.until_running("launcher", 1)
    assert lab.gated("other")


@pytest.mark.parametrize("key", ["scheduling.volcano.sh/group-min-member", "kai.scheduler/batch-min-member"])
async def test_a_minimum_on_a_plain_workload_makes_a_gang(lab, key):
    await lab.nodes(3)
    web = replicated("Deployment", "web", 3)
    web["metadata"]["annotations"] = {key: "3"}
    await lab.create(pod("holder"), web)
    await lab.until_reason("web", "to fit 3 pods")
    await lab.finish("holder")
    await lab.until_running("web", 3)


async def test_kais_queue_and_pod_group(lab):
    await lab.nodes(2)
    await lab.queues(queue("default"), queue("team"))
    await lab.install_kinds("scheduling.run.ai/v2alpha2", "PodGroup")
    await lab.create(thing("scheduling.run.ai/v2alpha2", "PodGroup", "group", spec={"minMember": 2}), pod("holder"))
    marks = {"labels": {"kai.scheduler/queue": "team"}, "notes": {"pod-group-name": "group"}}
    await lab.create(*pods("member", 2, schedulerName="kai-scheduler", **marks))
    await lab.until_reason("member", "to fit 2 pods")
    await lab.finish("holder")
    await lab.until_running("member", 2)
    await lab.until_equal(lambda: lab.used("root.team"), 2)


async def test_a_spark_applications_executors_have_what_the_operator_will_add(lab):
    await lab.nodes(4)
    taints = [{"key": "pool", "effect": "NoSchedule"}]
    await lab.kubelets.add_node("gpus", {"cpu": 16, GPU: 4}, {"gpu": "a100"}, taints=taints)
    executor = {
        "gpu": {"name": GPU, "quantity": 1},
        "tolerations": [{"key": "pool", "operator": "Exists"}],
        "nodeSelector": {"gpu": "a100"},
        "sidecars": [container("500m", "logs")],
    }
    await lab.install_kinds("sparkoperator.k8s.io/v1beta2", "SparkApplication")
    for name in ("one", "two"):
        await lab.create(thing("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, spec={"executor": executor}))
        labels = {"sparkoperator.k8s.io/app-name": name}
        await lab.create(
            conf(name, executor_instances=4), plain_driver(name, labels=labels, schedulerName="kube-scheduler")
        )
        await lab.until_running("one", 1)
    await lab.until_reason("two", f"not enough {GPU}")
    assert [(each.spec.node_name, request_of(each.spec)["cpu"]) for each in lab.held()] == [("gpus", 1500)] * 4
