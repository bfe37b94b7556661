"""Part of a gang must not start where kube-scheduler would turn the rest away for its volumes or its affinity."""

from functools import partial

from muster.kube.client import path
from tests.cluster.objects import gang, pod, thing

DRIVER, SIZE = "disks.example.com", {"storage": "1Gi"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


async def add_claim(lab, name, mode="ReadWriteOnce", labels=None, **of_the_volume):
    common, volume = {"accessModes": [mode], "storageClassName": ""}, f"{lab.ns}-{name}"
    source = {"capacity": SIZE, "csi": {"driver": DRIVER, "volumeHandle": name}}
    wanted = {"resources": {"requests": SIZE}, "volumeName": volume}

    async def is_in_phase(url, phase):
        return (await lab.api.get(url))["status"]["phase"] == phase

    # If Kubernetes' controller sees the claim before the volume, it binds them only at a resync, every 15 s.
    await lab.create(thing("v1", "PersistentVolume", volume, labels, spec=common | source | of_the_volume))
    await lab.until(partial(is_in_phase, path("persistentvolumes", name=volume), "Available"), 60)
    await lab.create(thing("v1", "PersistentVolumeClaim", name, spec=common | wanted))
    if "claimRef" not in of_the_volume:
        await lab.until(partial(is_in_phase, path("persistentvolumeclaims", lab.ns, name), "Bound"), 60)
    return {"name": name, "persistentVolumeClaim": {"claimName": name}}


async def test_a_gang_past_a_nodes_attach_limit_waits_whole(lab):
    drivers = [{"name": DRIVER, "nodeID": "n0", "allocatable": {"count": 2}}]
    await lab.create(thing("storage.k8s.io/v1", "CSINode", "n0", spec={"drivers": drivers}))
    await lab.nodes(8)
    for member in gang("g", 3):
        member["spec"]["volumes"] = [await add_claim(lab, member["metadata"]["name"])]
        await lab.create(member)
    await lab.until_reason("g", f"attach limit for {DRIVER}")
    assert len(lab.gated("g")) == 3
    await lab.nodes(1)
    await lab.until_running("g", 3)


async def test_a_gang_waits_whole_for_a_claim_that_only_one_pod_may_use(lab):
    await lab.nodes(4)
    volumes = [await add_claim(lab, "data", "ReadWriteOncePod")]
    await lab.create(pod("user", volumes=volumes))
    await lab.until_running("user", 1)
    first, second = gang("g", 2)
    second["spec"]["volumes"] = volumes
    await lab.create(first, second)
    await lab.until_reason("g", "ReadWriteOncePod claim")
    await lab.api.delete(path("pods", lab.ns, "user"))
    await lab.until_running("g", 2)


async def test_a_gang_waits_whole_for_a_claim_that_names_a_volume_which_it_cannot_have(lab):
    await lab.nodes(4)
    first, second = gang("g", 2)
    second["spec"]["volumes"] = [await add_claim(lab, "data", claimRef={"namespace": lab.ns, "name": "another"})]
    await lab.create(first, second)
    await lab.until_reason("g", "data to be bound")
    assert len(lab.gated("g")) == 2


async def test_affinity_terms_must_all_match_one_pod(lab):
    await lab.nodes(8)
    await lab.create(pod("red", labels={"red": "y"}), pod("big", labels={"big": "y"}))
    await lab.until_running("", 2)
    terms = [
        {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {k: "y"}}} for k in ("red", "big")
    ]
    first, second = gang("g", 2)
    second["spec"]["affinity"] = {"podAffinity": {REQUIRED: terms}}
    await lab.create(first, second)
    await lab.until_reason("g", "pod affinity rules nodes out")
    await lab.create(pod("both", labels={"red": "y", "big": "y"}))
    await lab.until_running("g", 2)


async def test_a_placeholder_for_an_autoscaler_goes_only_where_its_members_volume_can_be_reached(lab, reconciler_with):
    def any_of(key):
        terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [str(n)]}]} for n in range(5)]
        return {"nodeSelectorTerms": terms}

    await reconciler_with("--autoscaling")
    await lab.nodes(8, labels={"pool": "4", "shelf": "none"})
    volume = await add_claim(lab, "data", "ReadWriteMany", nodeAffinity={"required": any_of("shelf")})
    await lab.create(*gang("g", 2, volumes=[volume], affinity={"nodeAffinity": {REQUIRED: any_of("pool")}}))
    await lab.until(lambda: [bool(each.unschedulable) for each in lab.placeholders("g")] == [True, True])
    await lab.nodes(8, labels={"pool": "4", "shelf": "4"})
    assert {each.spec.node_name for each in await lab.until_running("g", 2)} == {"n1"}
