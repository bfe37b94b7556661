"""Kubernetes' own PodGroup, on a control plane that has it, and on any other with its fields in a peer's PodGroup."""

import base64
import json

import aiohttp
import jsonpatch
import pytest

from muster import names
from muster.kube.client import path
from muster.sandbox.binaries import SandboxError
from muster.sandbox.cluster import sandbox
from tests.cluster.conftest import MINOR, VERSION, opened, since
from tests.cluster.objects import gang, job, pod, pods, priority_class, queue, thing

IS_REAL = MINOR >= 36
OWN = "scheduling.k8s.io/v1alpha2" if MINOR == 36 else "scheduling.k8s.io/v1beta1"
API = OWN if IS_REAL else "scheduling.x-k8s.io/v1alpha1"
WHOLE = "PodGroup" if MINOR == 36 else {"all": {}}
GATES = ("GenericWorkload", "GangScheduling", "WorkloadAwarePreemption", "WorkloadWithJob")
GATES += ("TopologyAwareWorkloadScheduling", "TaintTolerationComparisonOperators")
needs_the_real_one = since(36, "its own PodGroup")


@pytest.fixture(scope="module")
async def box_with_groups(box):
    if not IS_REAL:
        yield box
        return
    flags = [f"--runtime-config={API}=true", "--disable-admission-plugins=PodGroupProtection"]
    async with sandbox(VERSION, flags, gates=GATES) as own:
        await own.start_muster()
        yield own


@pytest.fixture
async def lab(box_with_groups):
    async with opened(box_with_groups) as lab:
        if not IS_REAL:
            await lab.install_peers()
        yield lab
        await lab.assert_usage_matches_pods()


def group(name, minimum=0, **spec):
    policy = {"gang": {"minCount": minimum}} if minimum else {"basic": {}}
    return thing(API, "PodGroup", name, spec={"schedulingPolicy": policy, **spec})


def members(name, count, cpu=1, **fields):
    if IS_REAL:
        return pods(name, count, cpu, schedulingGroup={"podGroupName": name}, **fields)
    return pods(name, count, cpu, labels=fields.pop("labels", {}) | {"scheduling.x-k8s.io/pod-group": name}, **fields)


async def mutated(lab, body, old=None):
    request = {"uid": "1", "kind": {"kind": "Pod"}, "namespace": lab.ns, "object": body, "oldObject": old}
    review = {"request": request | {"operation": "UPDATE" if old else "CREATE"}}
    url = f"https://127.0.0.1:{lab.box.webhook_port}/mutate"
    async with aiohttp.ClientSession() as session, session.post(url, json=review, ssl=False) as answer:
        patch = (await answer.json())["response"].get("patch")
    return jsonpatch.apply_patch(body, json.loads(base64.b64decode(patch))) if patch else body


async def test_kube_scheduler_never_sees_a_group_in_which_muster_keeps_pods_gated(lab):
    link = {"schedulingGroup": {"podGroupName": "g"}}
    stored = await mutated(lab, pod("member", **link))
    assert "schedulingGroup" not in stored["spec"]
    assert stored["metadata"]["annotations"][names.POD_GROUP] == "g"
    assert await mutated(lab, stored | {"spec": stored["spec"] | link}, stored) == stored
    assert "workloadRef" not in (await mutated(lab, pod("member", workloadRef={"name": "w", "podGroup": "g"})))["spec"]


async def test_a_gang_waits_for_its_group_and_for_quota_and_starts_without_its_extras(lab):
    await lab.nodes(4, 4)
    await lab.queues(queue("team", max={"cpu": 2}))
    await lab.create(pod("holder", queue="team"), *members("g", 3, queue="team"))
    await lab.until_reason("g", "waiting for PodGroup 'g'")
    await lab.create(group("g", 2))
    await lab.until_reason("g", "root.team")
    assert len(lab.gated("g")) == 3
    await lab.finish("holder")
    await lab.until_running("g", 2)
    assert len(lab.gated("g")) == 1


async def test_the_pods_of_a_basic_group_go_one_by_one_in_the_queues_class(lab):
    await lab.nodes(4)
    high = priority_class(100)
    await lab.create(high, group("g"))
    await lab.queues(queue("team", max={"cpu": 1}, properties={"priority.class": high["metadata"]["name"]}))
    await lab.create(*members("g", 2, queue="team"))
    (first,) = await lab.until_running("g", 1)
    assert first.spec.priority == 100
    await lab.finish("g")
    await lab.until(lambda: lab.running("g") and not lab.gated("g"))


async def test_a_gang_that_is_handed_over_seat_by_seat_starts_on_its_seats(lab):
    await lab.nodes(4, 4)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "g"}}}
    spread = [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    await lab.create(group("g", 8), *members("g", 8, labels={"app": "g"}, topologySpreadConstraints=spread))
    await lab.until_running("g", 8)


async def test_a_basic_group_keeps_to_its_topology(lab):
    await lab.nodes(1, labels={"rack": "a"})
    await lab.nodes(1, labels={"rack": "b"})
    await lab.create(group("g", schedulingConstraints={"topology": [{"key": "rack"}]}), *members("g", 2))
    await lab.until_running("g", 1)
    await lab.until_reason("g", "must share one value of node label rack")


@pytest.mark.parametrize(("mode", "left"), [({}, 1), ({"disruptionMode": WHOLE}, 0)], ids=["single", "all"])
async def test_preemption_follows_the_disruption_mode(lab, mode, left):
    await lab.nodes(2)
    await lab.queues(queue("owner", guaranteed={"cpu": 2}, properties={"preemption.delay": "1s"}), queue("other"))
    await lab.create(group("g", 1, **mode), *members("g", 2, queue="other"))
    await lab.until_running("g", 2)
    await lab.create(pod("claimant", queue="owner"))
    await lab.until_running("claimant", 1)
    await lab.until(lambda: len(lab.pods("g")) == left)


@needs_the_real_one
@pytest.mark.parametrize("flag", ["--server-side=false", "--server-side"])
async def test_a_manifest_can_be_applied_again_but_not_with_another_group(lab, flag):
    await lab.nodes(1)
    await lab.create(group("g", 1))
    (member,) = members("g", 1)
    for _ in range(2):
        await lab.kubectl("apply", flag, "-f", "-", stdin=member)
        await lab.until_running("g", 1)
    member["spec"]["schedulingGroup"]["podGroupName"] = "another"
    with pytest.raises(SandboxError, match="pod updates may not change"):
        await lab.kubectl("apply", flag, "-f", "-", stdin=member)


@needs_the_real_one
@pytest.mark.parametrize("as_gang", [True, False])
async def test_a_job_that_gets_a_group_of_its_own_is_one_gang(lab, as_gang):
    await lab.nodes(1)
    await lab.create(job("train", 2, as_gang=as_gang, job_spec={"completionMode": "Indexed", "completions": 2}))

    async def phases():
        records = (await lab.api.get(path("gangs", lab.ns)))["items"]
        return [each.get("status", {}).get("phase") for each in records]

    await lab.until_equal(phases, ["Queued"])
    assert not lab.running()
    await lab.nodes(1)
    running = await lab.until_running("train", 2)
    assert all(names.POD_GROUP in each.metadata.annotations for each in running)
    await lab.until_equal(phases, ["Running"])
    await lab.finish("train")


@needs_the_real_one
async def test_an_outside_group_that_preempts_keeps_the_room_that_it_has_made(lab):
    await lab.nodes(2, 2)
    await lab.create(high := priority_class(1000))
    await lab.create(*pods("victim", 2, 2))
    await lab.until_running("victim", 2)
    await lab.create(*pods("next", 6, 2))
    urgent = {"priorityClassName": high["metadata"]["name"]}
    await lab.create(group("urgent", 2, **urgent), *members("urgent", 2, 2, **urgent), ns=lab.outside)
    await lab.until_running("urgent", 2)
    assert len(lab.gated("next")) == 6


@needs_the_real_one
async def test_a_gang_goes_only_where_kube_scheduler_finds_its_feature_and_tolerates_the_number(lab):
    for name, level in (("low", "900"), ("old", "1000"), ("new", "1000")):
        taints = [{"key": "sla", "value": level, "effect": "NoSchedule"}]
        await lab.kubelets.add_node(name, {"cpu": 3 if name == "new" else 2}, taints=taints)
    declared = {"status": {"declaredFeatures": ["RestartAllContainersOnContainerExits"]}}
    await lab.api.patch(path("nodes", "", "low", "status"), declared)
    first, second = gang("g", 2, tolerations=[{"key": "sla", "operator": "Gt", "value": "900"}])
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}
    second["spec"]["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [rule]}
    await lab.create(first, second)
    await lab.until(lambda: len(lab.gated("g")) == 2 and "can fit" in lab.reason("g"))
    await lab.api.patch(path("nodes", "", "new", "status"), declared)
    await lab.until_running("g", 2)
    assert lab.pod("g-1").spec.node_name == "new"
