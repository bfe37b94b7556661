"""Volumes that are made only once kube-scheduler has chosen a node must not leave a gang started in part."""

import pytest

from tests.cluster.objects import gang, job, thing
from tests.cluster.provisioner import DRIVER, HOST, STORAGE, ZONE, Provisioner, claim_spec, scratch

SHARED = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def nodes_of(pods):
    return sorted(each.spec.node_name for each in pods)


async def test_a_gang_waits_whole_until_the_driver_has_space_where_each_member_goes(lab):
    driver = await Provisioner(lab, HOST).start(tracks_capacity=True)
    await lab.nodes(1, 1)
    await driver.set_free("n0", 10)
    await driver.set_free("n1", 2)
    await lab.create(*gang("g", 2, volumes=scratch(5)))
    await lab.until_reason("g", "too little free space in StorageClass late")
    assert len(lab.gated("g")) == 2
    await driver.set_free("n1", 5)
    assert nodes_of(await lab.until_running("g", 2)) == ["n0", "n1"]


@pytest.mark.parametrize("key", [HOST, ZONE])
async def test_the_volumes_of_a_job_add_up_against_the_drivers_capacity(lab, key):
    driver = await Provisioner(lab, key).start(tracks_capacity=True)
    await lab.nodes(2, 2, labels={ZONE: "a"})
    await driver.set_free("n0" if key == HOST else "a", 8)
    await lab.create(job("train", 2, as_gang=True, volumes=scratch(5)))
    await lab.until_reason("train", "too little free space in StorageClass late")
    assert not lab.running("train")
    await lab.nodes(2, labels={ZONE: "b"})
    await driver.set_free("n2" if key == HOST else "b", 8)
    assert "n2" in nodes_of(await lab.until_running("train", 2))
    assert driver.refusals == 0


async def test_members_that_share_an_unbound_claim_for_one_node_go_to_one_node(lab):
    await Provisioner(lab, HOST).start(tracks_capacity=False)
    await lab.nodes(1, 1)
    await lab.create(thing("v1", "PersistentVolumeClaim", "data", spec=claim_spec()), *gang("g", 2, volumes=SHARED))
    await lab.until_reason("g", "/data is not bound yet")
    assert len(lab.gated("g")) == 2
    await lab.nodes(3)
    assert nodes_of(await lab.until_running("g", 2)) == ["n2", "n2"]


async def test_members_that_share_an_unbound_claim_of_a_zonal_driver_go_to_one_zone(lab):
    await Provisioner(lab, ZONE).start(tracks_capacity=False)

    async def add_node(index, zone):
        drivers = [{"name": DRIVER, "nodeID": f"n{index}", "topologyKeys": [ZONE]}]
        await lab.create(thing(STORAGE, "CSINode", f"n{index}", spec={"drivers": drivers}))
        await lab.nodes(1, labels={ZONE: zone})

    await add_node(0, "a")
    await add_node(1, "b")
    await lab.create(thing("v1", "PersistentVolumeClaim", "data", spec=claim_spec(mode="ReadWriteMany")))
    await lab.create(*gang("g", 2, volumes=SHARED))
    await lab.until_reason("g", f"must share one value of node label {ZONE}")
    await add_node(2, "b")
    assert nodes_of(await lab.until_running("g", 2)) == ["n1", "n2"]
    assert not await lab.events("GangBroken")


@pytest.mark.parametrize("is_bound", [True, False])
async def test_volumes_of_an_in_tree_class_count_against_the_attach_limit_of_its_driver(lab, is_bound):
    drivers = [{"name": "ebs.csi.aws.com", "nodeID": "n0", "allocatable": {"count": 1}}]
    in_tree = {"provisioner": "kubernetes.io/aws-ebs", "volumeBindingMode": "WaitForFirstConsumer"}
    await lab.create(
        thing(STORAGE, "CSINode", "n0", spec={"drivers": drivers}), thing(STORAGE, "StorageClass", "late", **in_tree)
    )
    await lab.nodes(4)
    for member in gang("g", 2):
        name = member["metadata"]["name"]
        claim = thing("v1", "PersistentVolumeClaim", name, spec=claim_spec())
        if is_bound:
            disk = {"awsElasticBlockStore": {"volumeID": f"vol-{name[-1]}"}, "capacity": {"storage": "1Gi"}}
            common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "late"}
            await lab.create(thing("v1", "PersistentVolume", f"{lab.ns}-{name}", spec=common | disk))
            claim["spec"]["volumeName"] = f"{lab.ns}-{name}"
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}  # The binder can be slow.
        member["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        await lab.create(claim, member)
    await lab.until_reason("g", "attach limit for ebs.csi.aws.com")
    assert len(lab.gated("g")) == 2
