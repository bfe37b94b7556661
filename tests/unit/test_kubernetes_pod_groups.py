"""How Kubernetes' own PodGroup is read, in each of its versions."""

import msgspec
import pytest

from muster import names
from muster.dialects import unhonoured
from muster.dialects.marks import Invalid
from muster.dialects.pod_groups import from_pod_group, pod_groups_named
from muster.dialects.pods import read_marks
from muster.kube.objects import Metadata, OwnerReference, Pod, PodGroup
from muster.reconciler.read.group_preemption import GroupPreemption
from tests.unit.builders import queue, tree
from tests.unit.world import World

GANG, BASIC = {"schedulingPolicy": {"gang": {"minCount": 3}}}, {"schedulingPolicy": {"basic": {}}}
RACK = {"schedulingConstraints": {"topology": [{"key": "rack"}]}}


def of_a_job(labels=(), annotations=()):
    owners = (OwnerReference("Job", "train", "12345678-9", controller=True),)
    annotations = {names.POD_GROUP: "made-for-it", **dict(annotations)}
    return Metadata(labels=dict(labels), annotations=annotations, owner_references=owners)


def group(spec):
    return msgspec.convert({"spec": spec}, PodGroup)


def test_every_version_is_looked_for():
    versions = [resource.split("/")[1] for resource, _ in pod_groups_named(of_a_job())]
    assert versions == ["v1", "v1beta1", "v1alpha3", "v1alpha2"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (GANG | RACK, (3, "rack", False)),
        (GANG | {"disruptionMode": "Pod"}, (3, "", False)),
        (GANG | {"disruptionMode": "PodGroup"}, (3, "", True)),
        (GANG | {"disruptionMode": {"single": {}}}, (3, "", False)),
        (GANG | {"disruptionMode": {"all": {}}}, (3, "", True)),
        (BASIC | RACK, (1, "rack", False)),
        (BASIC, None),
    ],
)
def test_the_gang_that_a_pod_group_declares(spec, expected):
    found = from_pod_group(read_marks(of_a_job()), group(spec), of_a_job()).spec
    assert (found and (found.groups[0].minimum, found.topology, found.indivisible)) == expected


@pytest.mark.parametrize(
    ("labels", "annotations", "gang"),
    [
        pytest.param({}, {names.JOB_GANG: "train"}, "train-12345678", id="a gang Job"),
        pytest.param({}, {names.WORKLOAD_GANG: '{"size":2}'}, "train-12345678", id="a peer's marker on the Job"),
        pytest.param({names.GANG: "both"}, {names.GANG_SIZE: "4"}, "both", id="a gang of several Jobs"),
        pytest.param({names.GANG: "both", names.TASK_GROUP: "workers"}, {}, "both", id="another pod's gang"),
    ],
)
def test_the_pod_group_that_a_job_is_given_does_not_replace_its_gang(labels, annotations, gang):
    meta = of_a_job(labels, annotations)
    assert (read_marks(meta).gang, read_marks(meta).pod_group) == (gang, None)
    assert not unhonoured.warnings(meta, pod_group=group(GANG).spec)
    (warning,) = unhonoured.warnings(meta, pod_group=group(GANG | RACK | {"disruptionMode": {"all": {}}}).spec)
    assert "schedulingConstraints, the PodGroup's disruptionMode" in warning


def test_the_label_that_the_webhook_adds_does_not_take_a_pod_out_of_its_pod_group():
    assert read_marks(of_a_job({names.GANG: "made-for-it", names.TASK_GROUP: "workers"})).pod_group


def test_pods_wait_and_do_not_each_get_a_claim_that_they_should_have_shared():
    shared = {"resourceClaims": [{"name": "link", "resourceClaimTemplateName": "link"}]}
    with pytest.raises(Invalid, match="name a ResourceClaim"):
        from_pod_group(read_marks(of_a_job()), group(GANG | shared), of_a_job())


def test_a_composite_group_gets_a_warning():
    (warning,) = unhonoured.warnings(of_a_job(), pod_group=group(GANG | {"parentCompositePodGroupName": "all"}).spec)
    assert "parentCompositePodGroupName" in warning


@pytest.mark.parametrize(("preemptor", "is_kept"), [("podgroup", True), ("pod", False)])
async def test_the_room_of_a_groups_victim_is_kept_until_the_group_has_its_nodes(preemptor, is_kept):
    def real_pod(uid, spec, **status):
        return msgspec.convert({"metadata": {"uid": uid, "namespace": "other"}, "spec": spec, "status": status}, Pod)

    world = World([1], tree(queue("q"))).run()
    preemption, link = GroupPreemption(world.core, lambda: None), {"schedulingGroup": {"podGroupName": "urgent"}}
    message = f"default-scheduler: preempting to accommodate a higher priority {preemptor}"
    condition = {"type": "DisruptionTarget", "reason": "PreemptionByScheduler", "message": message}
    spec = {"nodeName": "n0", "containers": [{"resources": {"requests": {"cpu": 1}}}]}
    preemption.put(real_pod("urgent", link))
    preemption.remove("victim", real_pod("victim", spec, conditions=[condition]))
    world.add("next")
    assert bool(world.run().gated()) == is_kept
    preemption.put(real_pod("urgent", link | {"nodeName": "elsewhere"}))
    world.decide()
    assert world.run().running() == ["next"]
