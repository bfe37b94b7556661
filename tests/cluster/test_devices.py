"""DRA, with the real scheduler and claim controller."""

import json

import pytest

from muster.kube import dra
from muster.kube.client import MERGE, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import gang, job, pod, pods, queue, thing

API, DRIVER, GPUS = "resource.k8s.io/v1", "gpu.example.com", "deviceclass/gpu"
LARGE = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("80Gi")) >= 0'


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name, *expressions, **spec):
    return thing(
        API, "DeviceClass", name, spec={"selectors": selectors(f'device.driver == "{DRIVER}"', *expressions), **spec}
    )


def wanted(count=1, *expressions, of="gpu"):
    exactly = {"deviceClassName": of, "count": count, "selectors": selectors(*expressions)}
    return {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}


def template(name, *arguments, **settings):
    return thing(API, "ResourceClaimTemplate", name, spec={"spec": wanted(*arguments, **settings)})


def by_template(name):
    return {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": name}]}


@pytest.fixture
async def nodes(lab):
    """n0 has two large devices, and n1 two small ones."""
    if not await lab.api.find(path(dra.SLICES)):
        pytest.skip("this Kubernetes has no resource.k8s.io/v1")
    await lab.nodes(8, 8, 8)
    for name, memory in (("n0", "80Gi"), ("n1", "40Gi")):
        await lab.kubelets.add_devices(name, DRIVER, [{"capacity": {"memory": {"value": memory}}}] * 2)
    lab.cleanups.append(lambda: lab.api.delete(path(dra.SLICES)))
    await lab.create(device_class("gpu"), template("one"), template("two", 2))


async def test_a_gang_starts_only_when_all_its_devices_are_free_and_they_count_for_quota(lab, nodes):
    await lab.queues(queue("default", max={GPUS: 4}), queue("small", max={GPUS: 1}))
    await lab.create(*pods("lone", 2, queue="small", **by_template("one")))
    await lab.until_reason("lone", f"max of 1 {GPUS}")
    await lab.create(job("j", 2, as_gang=True, **by_template("two")), *gang("g", 2, **by_template("two")))
    await lab.until_reason("g", f"not enough {GPUS}")
    await lab.restart_reconciler()
    assert not lab.pods("j") and not lab.placeholders() and await lab.used("root", GPUS) == 1
    for each in (*lab.gated("lone"), *lab.running("lone")):
        await lab.delete(each)
    await lab.until(lambda: lab.counts("j", "g") in ((2, 0), (0, 2)))
    await lab.until_equal(lambda: lab.used("root.default", GPUS), 4)
    await lab.finish("")
    await lab.until(lambda: len(lab.running()) == len(lab.in_phase("Succeeded")) == 2)


async def test_selectors_and_overlapping_classes_tell_devices_apart(lab, nodes):
    await lab.create(device_class("large", LARGE), template("by-class", of="large"), template("by-selector", 1, LARGE))
    await lab.create(*gang("too-many", 3, **by_template("by-selector")), pod("first", **by_template("by-class")))
    await lab.until_reason("too-many", "even in an empty cluster")
    await lab.create(pod("second", **by_template("by-selector")))
    await lab.until(lambda: [each.spec.node_name for each in lab.running()] == ["n0", "n0"])
    await lab.create(*gang("any", 3, **by_template("one")))
    await lab.until_reason("any", "waiting for nodes with room")
    await lab.finish("first")
    await lab.until_running("any", 3)
    await lab.until_equal(lambda: lab.used("root", GPUS), 4)


async def test_a_shared_claim_counts_once(lab, nodes):
    await lab.queues(queue("default", max={GPUS: 2}))
    shared = {"resourceClaims": [{"name": "gpus", "resourceClaimName": "shared"}]}
    await lab.create(*gang("g", 2, 3, **shared), pod("lone", **shared))
    await lab.until_reason("lone", "ResourceClaim shared")
    await lab.create(thing(API, "ResourceClaim", "shared", spec=wanted(2)))
    assert len({each.spec.node_name for each in await lab.until_running("", 3)}) == 1
    await lab.finish("g")
    await lab.create(pod("more", **by_template("one")))
    await lab.until_reason("more", f"max of 2 {GPUS}")
    await lab.grant("eve", {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})
    with pytest.raises(SandboxError, match="only kube-scheduler"):
        freed = json.dumps({"status": {"allocation": None, "reservedFor": None}})
        await lab.kubectl(
            "--as=eve", "patch", "resourceclaim", "shared", "--subresource=status", "--type=merge", "-p", freed
        )
    await lab.finish("lone")
    await lab.until_running("more", 1)


async def test_a_preemptor_waits_until_its_victims_devices_are_free(lab, nodes):
    await lab.queues(queue("owner", guaranteed={GPUS: 4}), queue("borrower"), properties={"preemption.delay": "1ms"})
    await lab.create(pod("victim", queue="borrower", **by_template("two")))
    await lab.until_running("victim", 1)
    (claim,) = (await lab.api.get(path(dra.CLAIMS, lab.ns)))["items"]
    url = path(dra.CLAIMS, lab.ns, claim["metadata"]["name"], "status")
    slow = {"apiGroup": "example.com", "resource": "driver", "name": "slow", "uid": "1"}
    await lab.api.patch(url, {"status": {"reservedFor": [*claim["status"]["reservedFor"], slow]}}, MERGE)
    await lab.create(*gang("g", 2, queue="owner", **by_template("two")))
    await lab.until(lambda: not lab.pods("victim"))
    await lab.stays(lambda: len(lab.gated("g")) == 2 and not lab.placeholders(), 2)
    await lab.api.patch(url, {"status": {"reservedFor": None, "allocation": None}}, MERGE)
    await lab.until_running("g", 2)


async def test_an_extended_resource_that_a_class_serves_needs_no_allocatable(lab, nodes):
    await lab.create(device_class("served", extendedResourceName="nvidia.com/gpu"))
    await lab.create(*gang("g", 3, gpu=1))
    await lab.until_running("g", 3)
    await lab.create(*gang("next", 2, gpu=1))
    await lab.until_reason("next", "not enough nvidia.com/gpu")
    for each in lab.pods("g"):  # Kubernetes 1.34 frees these devices only then.
        await lab.delete(each)
    await lab.until_running("next", 2)


async def test_what_is_not_modelled_counts_for_quota_and_is_left_to_the_scheduler(lab, nodes):
    either = [{"name": name, "deviceClassName": "gpu", "count": count} for name, count in (("many", 3), ("few", 1))]
    spec = {"spec": {"devices": {"requests": [{"name": "gpus", "firstAvailable": either}]}}}
    await lab.create(thing(API, "ResourceClaimTemplate", "either", spec=spec), pod("p", **by_template("either")))
    await lab.until_running("p", 1)
    await lab.until_equal(lambda: lab.used("root", GPUS), 1)
