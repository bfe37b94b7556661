"""DRA, with the real scheduler and claim controller."""

import json

import pytest

from muster.bundled import bundled
from muster.kube import dra
from muster.kube.client import MERGE, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.conftest import MINOR
from tests.cluster.objects import GPU, container, gang, job, member, pod, pods, queue, task_groups, thing

API, DRIVER, GPUS = "resource.k8s.io/v1", "gpu.example.com", "deviceclass/gpu"
LARGE = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("80Gi")) >= 0'


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name, *expressions, **spec):
    return thing(
        API, "DeviceClass", name, spec={"selectors": selectors(f'device.driver == "{DRIVER}"', *expressions), **spec}
    )


def wanted(count=1, *expressions, of="gpu", memory=None, **more):
    exactly = {"deviceClassName": of, "count": count, "selectors": selectors(*expressions), **more}
    if memory:
        exactly["capacity"] = {"requests": {"memory": memory}}
    return {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}


def template(name, *arguments, **settings):
    return thing(API, "ResourceClaimTemplate", name, spec={"spec": wanted(*arguments, **settings)})


def by_template(name):
    return {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": name}]}


def either(name, **counts):
    options = [{"name": each, "deviceClassName": each, "count": count} for each, count in counts.items()]
    spec = {"spec": {"devices": {"requests": [{"name": "gpus", "firstAvailable": options}]}}}
    return thing(API, "ResourceClaimTemplate", name, spec=spec)


def behind_a_decoy(devices):
    """Kubernetes 1.34 looks for a request's capacity on the first device of a slice too, so that one must have room."""
    taints = [{"key": "example.com/decoy", "effect": "NoSchedule"}]
    decoy = {"name": "decoy", "capacity": {"memory": {"value": "1Ti"}}, "taints": taints}
    decoy["attributes"] = {"policy": {"bool": False}}
    return [decoy, *devices] if MINOR == 34 else devices


async def devices_in_use(lab):
    claims = (await lab.api.get(path(dra.CLAIMS, lab.ns)))["items"]
    allocations = filter(None, (each.get("status", {}).get("allocation") for each in claims))
    return {(given["pool"], given["device"]) for each in allocations for given in each["devices"]["results"]}


async def set_devices(lab, node, *devices):
    listed = [{"name": f"device-{number}", **each} for number, each in enumerate(devices)]
    await lab.api.patch(path(dra.SLICES, name=f"{node}-{DRIVER}"), {"spec": {"devices": listed}}, MERGE)


@pytest.fixture
async def has_dra(lab):
    if not await lab.api.find(path(dra.SLICES)):
        pytest.skip("this Kubernetes has no resource.k8s.io/v1")
    lab.cleanups.append(lambda: lab.api.delete(path(dra.SLICES)))
    yield
    for resource in ("jobs", "deployments", "replicasets"):
        await lab.api.delete(path(resource, lab.ns), propagationPolicy="Background")
    await lab.api.delete(path("pods", lab.ns), gracePeriodSeconds=0)  # The lab cannot add up what claims are charged.


@pytest.fixture
async def nodes(lab, has_dra):
    """n0 has two large devices, and n1 two small ones."""
    await lab.nodes(8, 8, 8)
    for name, memory in (("n0", "80Gi"), ("n1", "40Gi")):
        await lab.kubelets.add_devices(name, DRIVER, [{"capacity": {"memory": {"value": memory}}}] * 2)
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
    with pytest.raises(SandboxError, match=r"only kube-scheduler|resourceclaims/binding"):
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


async def test_an_alternative_that_no_node_can_serve_is_not_charged(lab, nodes):
    await lab.queues(queue("default", max={GPUS: 1}))
    either = [{"name": name, "deviceClassName": "gpu", "count": count} for name, count in (("many", 3), ("few", 1))]
    spec = {"spec": {"devices": {"requests": [{"name": "gpus", "firstAvailable": either}]}}}
    await lab.create(thing(API, "ResourceClaimTemplate", "either", spec=spec), pod("p", **by_template("either")))
    await lab.until_running("p", 1)
    await lab.until_equal(lambda: lab.used("root", GPUS), 1)


async def test_a_gang_with_alternatives_is_planned_and_the_alternative_that_is_used_up_costs_nothing(lab, nodes):
    await lab.queues(queue("default", max={"deviceclass/large": 2}), queue("other"))
    await lab.create(device_class("large", LARGE), device_class("small", f"!({LARGE})"), either("e", large=2, small=1))
    await lab.create(*gang("too-many", 4, queue="other", **by_template("e")))
    await lab.until_reason("too-many", "even in an empty cluster")
    await lab.create(template("large", 2, of="large"), pod("first", **by_template("large")))
    await lab.until_running("first", 1)
    await lab.create(*gang("g", 2, **by_template("e")))
    await lab.until_running("g", 2)
    await lab.until_equal(lambda: lab.used("root", "deviceclass/small"), 2)


BY_IMPLICIT_NAME = {
    "containers": [container() | {"resources": {"limits": {"deviceclass.resource.kubernetes.io/gpu": "1"}}}]
}


@pytest.mark.parametrize("limited", [GPUS, GPU, "deviceclass/served"])
async def test_a_limit_on_any_name_of_a_device_applies_however_a_pod_asks(lab, nodes, limited):
    await lab.create(device_class("served", extendedResourceName=GPU))
    await lab.queues(queue("default", max={limited: 1}))
    await lab.create(pod("p0", **by_template("one")))
    await lab.until_running("p", 1)
    await lab.create(pod("p1", gpu=1), pod("p2", **BY_IMPLICIT_NAME))
    await lab.create(member("roles", "roles", "w", gpu=1, groups=task_groups(w=(1, {"cpu": 1, GPU: 1}))))
    for name in ("p1", "p2", "roles"):
        await lab.until_reason(name, f"max of 1 {limited}")
    await lab.delete(lab.pod("roles"))
    for leaving, following in (("p0", "p1"), ("p1", "p2")):
        if following == "p2" and MINOR < 35:  # The scheduler of 1.34 gives it no device.
            break
        await lab.delete(lab.pod(leaving))
        await lab.until_running(following, 1)
        assert [await lab.used("root", each) for each in (GPUS, GPU)] == [1, 1]


async def test_of_two_classes_with_one_extended_name_only_one_serves_it(lab, nodes):
    await lab.create(
        device_class("older", extendedResourceName=GPU), device_class("newer", LARGE, extendedResourceName=GPU)
    )
    await lab.create(*gang("too-many", 3, gpu=1), *gang("g", 2, gpu=1))
    await lab.until_reason("too-many", "even in an empty cluster")
    assert {each.spec.node_name for each in await lab.until_running("g", 2)} == {"n0"}


async def test_a_device_plugin_serves_no_claim(lab, has_dra):
    await lab.kubelets.add_node("dra", {"cpu": 8})
    await lab.kubelets.add_node("plugin", {"cpu": 8, GPU: 4})
    await lab.kubelets.add_devices("dra", DRIVER, [{}])
    await lab.create(device_class("gpu", extendedResourceName=GPU), template("one"))
    await lab.create(*gang("claims", 2, **by_template("one")), *gang("limits", 5, gpu=1))
    await lab.until_reason("claims", "even in an empty cluster")
    await lab.until_running("limits", 5)
    await lab.until_equal(lambda: lab.used("root", GPUS), 1)
    assert await lab.used("root", GPU) == 5


async def test_a_tainted_device_is_free_only_for_a_claim_that_tolerates_it(lab, nodes):
    sick = {"taints": [{"key": "example.com/sick", "effect": "NoSchedule"}]}
    await set_devices(lab, "n0", sick, {})
    await lab.create(template("brave", tolerations=[{"key": "example.com/sick", "operator": "Exists"}]))
    await lab.create(*gang("g", 4, **by_template("one")))
    await lab.until_reason("g", f"not enough {GPUS}")
    await lab.create(*gang("brave", 4, **by_template("brave")))
    await lab.until_running("brave", 4)
    await set_devices(lab, "n0", {}, {})
    await lab.finish("brave")
    await lab.until_running("g", 4)


@pytest.mark.skipif(MINOR != 34, reason="later versions have a gate for DeviceTaintRules, which is off")
async def test_a_device_taint_rule_counts_as_a_taint(lab, nodes):
    url = path("resource.k8s.io/v1alpha3/devicetaintrules")
    spec = {"deviceSelector": {"pool": "n1"}, "taint": {"key": "example.com/sick", "effect": "NoSchedule"}}
    await lab.api.create(url, thing("resource.k8s.io/v1alpha3", "DeviceTaintRule", "sick", spec=spec))
    lab.cleanups.append(lambda: lab.api.delete(url))
    await lab.create(*gang("g", 3, **by_template("one")))
    await lab.until_reason("g", f"not enough {GPUS}")
    await lab.api.delete(url)
    await lab.until_running("g", 3)


async def test_shares_are_charged_their_fraction_and_packed(lab, nodes):
    shared = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "80Gi"}}}
    for name in ("n0", "n1"):
        await set_devices(lab, name, *behind_a_decoy([shared, shared]))
    await lab.queues(queue("default", max={GPUS: 1}), queue("other"))
    await lab.create(template("quarter", memory="20Gi"), *pods("book", 3, **by_template("quarter")))
    await lab.until_running("book", 3)
    await lab.until_equal(lambda: lab.used("root", GPUS), 0.75)
    await lab.create(template("half", memory="40Gi"), pod("half", **by_template("half")))
    await lab.until_reason("half", f"0.5 {GPUS}")
    await lab.restart_reconciler()
    await lab.create(*gang("whole", 3, queue="other", **by_template("one")), pod("book-3", **by_template("quarter")))
    await lab.until_running("", 7)
    assert len(await devices_in_use(lab)) == 4
    await lab.finish("book-0")
    await lab.until_equal(lambda: lab.used("root", GPUS), 3.75)
    assert "3.75" in (await lab.muster("queues"))[1]

    async def is_explained():
        return "has 0.25 left under its max of 1" in (await lab.muster("explain", "-n", lab.ns, "half"))[1]

    await lab.until(is_explained)


async def test_a_peers_fraction_is_refused_with_the_remedy(lab):
    fields = {"notes": {"gpu-fraction": "0.5"}, "schedulerName": "kai-scheduler"}
    for body in (pod("p", **fields), job("j", 2, as_gang=True, **fields)):
        with pytest.raises(SandboxError, match=r"gpu-fraction.*capacity\.requests"):
            await lab.kubectl("create", "-f", "-", stdin=body)


@pytest.mark.slow
async def test_the_fleet_example_does_what_its_readme_says(lab, has_dra):
    async def apply(*names):
        await lab.box.kubectl("apply", *(f"--filename={bundled('examples') / 'fleet' / name}.yaml" for name in names))

    lab.cleanups.append(lambda: lab.api.delete(path(dra.CLASSES)))
    await apply("nodes", "queues")
    await lab.until(lambda: lab.api.find(path("queueusages", name="root.notebooks")))
    for name in ("pretrain", "sweep", "notebooks"):
        await lab.kubectl("apply", "-f", bundled("examples") / "fleet" / f"{name}.yaml")
    for name, count, flavor in (("pretrain", 4, "h100"), ("sweep", 2, "a100"), ("notebook", 4, "l40")):
        assert all(each.spec.node_name.startswith(flavor) for each in await lab.until_running(name, count))
    await lab.until_equal(lambda: lab.used("root.notebooks", GPU), 1)
    assert len(await devices_in_use(lab)) == 1
    await lab.kubectl("scale", "deployment", "notebook", "--replicas=7")
    await lab.until_running("notebook", 6)
    await lab.until_reason("notebook", f"max of 1.5 {GPU}")
    assert len(await devices_in_use(lab)) == 2


@pytest.mark.skipif(MINOR not in (32, 33), reason="only Kubernetes 1.32 and 1.33 have the beta API alone")
async def test_a_gang_with_claims_of_the_beta_api(lab):
    beta = "resource.k8s.io/v1beta1"
    await lab.nodes(8)
    devices = [{"name": f"d{n}", "basic": {"capacity": {"memory": {"value": f"{n}Gi"}}}} for n in (40, 80, 90)]
    pool = {"name": "n0", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": "n0", "pool": pool, "devices": devices}
    await lab.api.create(slices := path(f"{beta}/resourceslices"), thing(beta, "ResourceSlice", "n0", spec=spec))
    lab.cleanups.append(lambda: lab.api.delete(slices))
    claim = {"devices": {"requests": [{"name": "gpus", "deviceClassName": "gpu"}]}}
    await lab.create(device_class("gpu", LARGE) | {"apiVersion": beta})
    await lab.create(thing(beta, "ResourceClaimTemplate", "one", spec={"spec": claim}))
    await lab.create(*gang("too-many", 3, **by_template("one")), *gang("g", 2, **by_template("one")))
    await lab.until_reason("too-many", f"not enough {GPUS}")
    await lab.until_running("g", 2)
    await lab.until_equal(lambda: lab.used("root", GPUS), 2)
