"""Flavors and preferred topology on the real control plane."""

import json

import pytest

from muster.kube.client import MERGE, ApiError, path
from tests.cluster.objects import GPU, gang, job, pod, queue

FLAVORS = [
    {"name": "h100", "nodeSelector": {"model": "h100"}, "tolerations": [{"key": "dear", "operator": "Exists"}]},
    {"name": "a100", "nodeSelector": {"model": "a100"}},
    {"name": "spot", "nodeSelector": {"life": "spot"}},
]


@pytest.fixture
async def fleet(lab):
    dear = [{"key": "dear", "effect": "NoSchedule"}]
    await lab.kubelets.add_node("h", {"cpu": 8, GPU: 4}, {"model": "h100"}, taints=dear)
    await lab.kubelets.add_node("a", {"cpu": 8, GPU: 4}, {"model": "a100"})
    await lab.kubelets.add_node("plain", {"cpu": 8})
    await lab.queues(queue("default", max={f"{GPU}@h100": 2, f"{GPU}@a100": 4}), flavors=FLAVORS)


async def test_members_are_charged_by_flavor_and_tied_to_it(lab, fleet):
    own = {"tolerations": [{"key": "mine", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}]}
    first = gang("first", 2, gpu=1, **own)
    for body in (*first, plain := pod("plain")):
        await lab.kubectl("apply", "-f", "-", stdin=body)
    assert {each.spec.node_name for each in await lab.until_running("first", 2)} == {"h"}
    await lab.create(job("second", 2, as_gang=True, gpu=2))
    assert {each.spec.node_name for each in await lab.until_running("second", 2)} == {"a"}
    await lab.create(pod("third", gpu=1))
    tied = lab.pod("first-0")
    assert tied.spec.node_selector == {"model": "h100"} and {"mine", "dear"} <= {
        each.key for each in tied.spec.tolerations
    }
    assert lab.pod("plain").spec.node_name == "plain" and lab.pod("plain").spec.affinity
    for body in (first[0], plain):
        await lab.kubectl("apply", "-f", "-", stdin=body)
    await lab.until_reason("third", f"max of 2 {GPU}@h100")
    explained = json.loads((await lab.muster("explain", "third", "-n", lab.ns, "-o", "json"))[1])
    assert [each.partition(":")[0] for each in explained["flavors"]] == ["h100", "a100"]
    assert "no node has the flavor spot" in (await lab.muster("doctor"))[1]

    await lab.api.patch(path("nodes", name="a"), {"metadata": {"labels": {"model": "h100"}}}, MERGE)
    await lab.until_equal(lambda: lab.used("root.default", f"{GPU}@h100"), 6)
    await lab.restart_reconciler()
    assert (await lab.used("root", GPU), await lab.used("root", f"{GPU}@a100")) == (6, 0)


async def test_a_job_names_its_flavors(lab, fleet):
    for body, words in (
        (pod("p", notes={"muster.sh/flavor": "h10"}), "the flavors are h100, a100, spot"),
        (gang("g", 3, gpu=1, notes={"muster.sh/flavor": "h100"})[0], f"exceeds the max of 2 {GPU}@h100"),
    ):
        with pytest.raises(ApiError, match=words):
            await lab.create(body)
    named = job("named", 2, gpu=1)
    named["metadata"]["annotations"] = {"muster.sh/flavor": "a100, h100"}
    await lab.create(named)
    assert {each.spec.node_name for each in await lab.until_running("named", 2)} == {"a"}


@pytest.mark.parametrize("key", ["muster.sh/topology-preferred", "kueue.x-k8s.io/podset-preferred-topology"])
async def test_a_gang_goes_to_one_rack_if_it_can_and_starts_anyway(lab, key):
    for rack in "abbc":
        await lab.nodes(1, labels={"rack": rack})
    await lab.create(job("close", 2, as_gang=True, notes={key: "rack"}))
    assert {each.spec.node_name for each in await lab.until_running("close", 2)} == {"n1", "n2"}
    await lab.create(*gang("required", 2, notes={"kueue.x-k8s.io/podset-required-topology": "rack"}))
    await lab.until_reason("required", "one value of node label rack")
    await lab.create(*gang("apart", 2, notes={key: "rack"}))
    await lab.until_running("apart", 2)
