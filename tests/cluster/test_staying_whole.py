"""A gang is whole or gone through all of a workload's life (P1), under the real controllers."""

import pytest

from muster.kube.client import MERGE, path
from muster.sandbox.kubelet import NEVER_STARTS
from tests.cluster.objects import (
    GPU,
    container,
    gang,
    job,
    member,
    pod,
    priority_class,
    queue,
    replicated,
    task_groups,
    thing,
)

SHORT = {"muster.sh/timeout": "3s"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def as_gang(kind, size, notes=None, **spec):
    body = replicated(
        kind, "g", size, labels={"muster.sh/gang": "g"}, notes={"muster.sh/gang-size": str(size), **(notes or {})}
    )
    body["spec"] |= spec
    return body


async def running_in_record(lab):
    return sum(each["status"]["running"] for each in (await lab.api.get(path("gangs", lab.ns)))["items"])


@pytest.mark.parametrize(
    "body",
    [
        as_gang("StatefulSet", 2, podManagementPolicy="Parallel"),
        as_gang("Deployment", 2, strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}),
    ],
    ids=lambda body: body["kind"],
)
async def test_a_rolling_update_keeps_its_seats(lab, body):
    await lab.nodes(2)
    await lab.create(body)
    before = {each.metadata.uid for each in await lab.until_running("g", 2)}
    await lab.create(pod("other"))
    await lab.until_reason("other", "not enough cpu")
    await lab.kubectl("set", "image", f"{body['kind']}/g", "main=newer")
    await lab.until(lambda: len({each.metadata.uid for each in lab.running("g")} - before) == 2)
    assert lab.gated("other")


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment", "ReplicaSet", "Job"])
async def test_scaling_down_frees_the_room_and_evicts_nothing(lab, kind):
    await lab.nodes(3)
    policy = {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    await lab.create(job("g", 3, as_gang=True) if kind == "Job" else as_gang(kind, 3, **policy))
    await lab.until_running("g", 3)
    await lab.create(pod("other"))
    await lab.api.patch(
        path(f"{kind.lower()}s", lab.ns, "g"), {"spec": {"parallelism" if kind == "Job" else "replicas": 2}}, MERGE
    )
    await lab.until(lambda: lab.running("other") and len(lab.running("g")) == 2)
    await lab.until_equal(lambda: running_in_record(lab), 2)


async def test_a_job_that_is_resumed_after_its_user_suspended_it_waits_whole(lab):
    await lab.nodes(2)
    await lab.create(job("g", 2, as_gang=True))
    await lab.until_running("g", 2)
    await lab.api.patch(path("jobs", lab.ns, "g"), {"spec": {"suspend": True}}, MERGE)
    await lab.create(pod("other"))
    await lab.until(lambda: lab.running("other") and not lab.pods("g"))
    await lab.api.patch(path("jobs", lab.ns, "g"), {"spec": {"suspend": False}}, MERGE)
    await lab.until_reason("g", "to fit 2 pods")
    await lab.finish("other")
    await lab.until_running("g", 2)


async def test_a_job_whose_pods_come_after_its_timeout_still_starts_whole(lab):
    await lab.nodes(2)
    await lab.create(job("g", 2, as_gang=True, notes=SHORT, priorityClassName="priority-9"))
    await lab.until(lambda: lab.events("GangBroken"))
    await lab.create(pod("other"))
    await lab.until_running("other", 1)
    await lab.create(priority_class(9, preemptionPolicy="Never"))
    await lab.until(lambda: "to fit 2 pods" in lab.reason("g"), 40)
    await lab.finish("other")
    await lab.until_running("g", 2)


async def test_a_member_that_never_starts_is_not_counted_and_takes_its_gang_with_it(lab):
    await lab.nodes(2)
    first, second = gang("g", 2, notes={"muster.sh/timeout": "5s"})
    second["metadata"]["annotations"][NEVER_STARTS] = "ImagePullBackOff"
    await lab.create(first, second, pod("other", 2))
    await lab.until_equal(lambda: running_in_record(lab), 1)
    await lab.until(lambda: lab.running("other") and not lab.pods("g"))
    assert await lab.until(lambda: lab.events("GangBroken")) == [
        "g-0: g-1 of its gang did not start in time: it reports ImagePullBackOff"
    ]


async def test_a_gang_with_a_dead_node_and_no_spare_goes_whole_and_comes_back_whole(lab):
    await lab.nodes(1, 1)
    await lab.create(job("g", 2, as_gang=True, notes=SHORT))
    lost, _ = await lab.until_running("g", 2)
    await lab.kubelets.cut_off(lost.spec.node_name)
    await lab.until_equal(lambda: running_in_record(lab), 1)
    await lab.until(lambda: not lab.running("g"))
    await lab.kubelets.add_node("spare", {"cpu": 1})
    await lab.until_running("g", 2)


async def test_an_ordered_stateful_set_holds_every_seat_before_its_first_pod_starts(lab):
    await lab.nodes(3)
    await lab.create(pod("holder"), as_gang("StatefulSet", 3))
    await lab.until_reason("g", "to fit 3 pods")
    await lab.finish("holder")
    await lab.until_running("g", 3)


async def test_a_task_group_of_gpus_tolerates_their_taint(lab):
    await lab.nodes(1)
    await lab.kubelets.add_node("gpus", {"cpu": 4, GPU: 2}, taints=[{"key": GPU, "effect": "NoSchedule"}])
    await lab.create(member("lead", "g", "lead", groups=task_groups(lead=(1, 1), work=(2, {"cpu": 1, GPU: 1}))))
    await lab.until_running("lead", 1)
    await lab.create(*(member(f"work-{n}", "g", "work", gpu=1) for n in range(2)))
    await lab.until_running("work", 2)


async def test_a_jobs_match_label_keys_narrow_its_prediction_as_they_do_its_pods(lab):
    await lab.nodes(2, 2)
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "x"}},
        "matchLabelKeys": ["batch.kubernetes.io/job-name"],
    }
    fields = {"labels": {"app": "x"}, "affinity": {"podAntiAffinity": {REQUIRED: [term]}}, "as_gang": True}
    if not (await lab.create(job("a", 2, **fields)))["spec"]["template"]["spec"]["affinity"]["podAntiAffinity"][
        REQUIRED
    ][0].get("matchLabelKeys"):
        pytest.skip("this Kubernetes has no matchLabelKeys in affinity")
    await lab.create(job("b", 2, **fields))
    await lab.until(lambda: lab.counts("a", "b") == (2, 2))
    assert len(lab.checker.placeholders_made) == 4


async def test_a_job_whose_toleration_comes_at_admission_is_planned_from_its_real_pods(lab):
    await lab.kubelets.add_node("tainted", {"cpu": 2}, taints=[{"key": "pool", "effect": "NoSchedule"}])
    await lab.mutate_pods(
        [{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "pool", "operator": "Exists"}}]
    )
    await lab.create(job("g", 2, as_gang=True))
    await lab.until_running("g", 2)


async def test_a_job_whose_pods_turn_out_larger_starts_whole_or_not_at_all(lab):
    await lab.nodes(4)
    await lab.create(pod("holder"))
    await lab.mutate_pods([{"op": "add", "path": "/spec/containers/-", "value": container(1, "sidecar")}])
    await lab.create(job("g", 2, as_gang=True))
    await lab.until_reason("g", "to fit 2 pods of 2 cpu")
    assert not lab.running("g")
    await lab.finish("holder")
    await lab.until_running("g", 2)


async def test_a_held_job_waits_for_its_claim_and_then_goes_where_the_volume_is(lab):
    await lab.nodes(2)
    await lab.nodes(4, labels={"disk": "here"})
    await lab.create(job("g", 2, as_gang=True, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]))
    await lab.until(lambda: lab.events("Waiting"))
    reach = {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]}}
    size, modes = {"storage": "1Gi"}, ["ReadWriteMany"]
    volume = {"capacity": size, "accessModes": modes, "local": {"path": "/data"}, "nodeAffinity": reach}
    await lab.create(thing("v1", "PersistentVolume", lab.ns, spec=volume))
    await lab.create(
        thing(
            "v1",
            "PersistentVolumeClaim",
            "data",
            spec={"accessModes": modes, "resources": {"requests": size}, "volumeName": lab.ns},
        )
    )
    await lab.until_running("g", 2, 40)
    assert len(lab.checker.placeholders_made) == 1  # The two members share it.


async def test_a_resource_that_only_another_scheduler_knows_counts_for_quota_alone(lab):
    await lab.nodes(4)
    await lab.queues(queue("default", max={"nvidia.com/gpumem": 3000}))
    sliced = [container(resources={"limits": {"nvidia.com/gpumem": "2000"}})]
    await lab.create(*(pod(name, containers=sliced, schedulerName="hami") for name in ("first", "second")))
    await lab.until_reason("second", "under its max of 3000 nvidia.com/gpumem")
    await lab.until(lambda: not lab.gated("first"))
    await lab.delete(lab.pod("first"))
    await lab.delete(lab.pod("second"))


async def test_the_sandbox_runs_pods_on_a_node_that_a_user_applies(lab):
    await lab.kubectl("apply", "-f", "-", stdin=thing("v1", "Node", "mine", status={"capacity": {"cpu": "2"}}))
    await lab.create(*gang("g", 2))
    await lab.until_running("g", 2)
    addresses = {(await lab.api.get(path("pods", lab.ns, f"g-{n}")))["status"]["podIP"] for n in range(2)}
    assert len(addresses) == 2
