"""Whatever one tenant's objects hold, the others' work starts, the state is not rebuilt, and a restart works."""

import json

import pytest

from muster.kube.client import MERGE, ApiError, path
from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.objects import driver, gang, job, member, pod, pod_group, pods, queue, task_groups, thing

pytestmark = pytest.mark.slow

YEAR = 365 * 86400


async def others_go_on(lab, restart=True):
    theirs = await lab.namespace()
    for name in ("before", "after")[: 1 + restart]:
        if name == "after":
            await lab.restart_reconciler()
        await lab.create(*gang(name, 2, "1m"), ns=theirs)
        await lab.until_running(name, 2)
        assert not await lab.box.reconciler.metric("muster_reconciler_restarts_total")


def declaring(**fields):
    (group,) = json.loads(task_groups(workers=(2, 1)))
    return member("g-0", "g", "workers", groups=json.dumps([group | fields]))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (declaring(topologySpreadConstraints=[{"topologyKey": "a", "minDomains": -1}]), "must be at least 1"),
        (declaring(minMember=19_999, tolerations=[{}] * 4000), "4000 scheduling rules .* the limit is 256"),
        (declaring(minMember=19_999, tolerations=[{}] * 200), "in all its members, and the limit is 1000000"),
        (pod("p", nodeSelector={f"k{n}": "v" for n in range(300)}), "the limit is 256"),
        (job("j", 2, as_gang=True, nodeSelector={f"k{n}": "v" for n in range(300)}), "the limit is 256"),
    ],
    ids=["minDomains", "tolerations", "members", "pod", "job"],
)
async def test_input_past_a_limit_is_refused_with_the_limit(lab, body, words):
    with pytest.raises(ApiError, match=words):
        await lab.create(body)


async def test_a_conf_volume_leads_to_no_other_path(lab):
    await lab.nodes(4)
    await lab.create(thing("v1", "ConfigMap", "private", data={"spark.properties": "spark.a=b"}), ns=lab.outside)
    for app, name in (("up", "../../../../../healthz"), ("across", f"../../{lab.outside}/configmaps/private")):
        await lab.create(driver(app, volumes=[{"name": "spark-conf-volume-driver", "configMap": {"name": name}}]))
    await lab.until(lambda: lab.counts("up", "across") == (1, 1))

    async def are_told():
        return sum("no ConfigMap can be called" in each for each in await lab.events("SparkSizeUnknown")) == 2

    await lab.until(are_told)
    assert not lab.checker.placeholders_made
    await others_go_on(lab, restart=False)


async def test_odd_objects_are_read_or_set_aside_and_taken_back_when_they_change(lab, peers):
    await lab.nodes(4)
    lab.expected_errors.append("is set aside")
    for name, storage in (("large", "1e102"), ("long", "7" * 500)):
        await lab.create(
            thing("v1", "ResourceQuota", name, spec={"hard": {"requests.storage": storage}}), ns=lab.outside
        )
    deep = json.loads('{"f:a":' * 400 + "{}" + "}" * 400)
    owner = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": deep}
    ancient = {"metadata": {"managedFields": [owner | {"time": "0000-01-01T00:00:00Z"}]}}
    await lab.api.patch(path("namespaces", name=lab.ns), ancient, MERGE)
    nested = json.dumps(pod_group("volcano", "deep", 1, extra="?")).replace('"?"', "[" * 5000 + "]" * 5000)
    await lab.kubectl(
        "create", "--raw", path("scheduling.volcano.sh/v1beta1/podgroups", lab.ns), "-f", "-", stdin=nested
    )
    await lab.create(pod_group("volcano", "odd", "two"))
    await lab.create(*(pod(f"{name}-0", notes={"scheduling.k8s.io/group-name": name}) for name in ("odd", "deep")))
    await others_go_on(lab)
    await lab.until_running("deep", 1)

    def aside(resource):
        return lambda: lab.box.reconciler.metric("muster_set_aside_objects", resource=resource)

    await lab.until_equal(aside("resourcequotas"), 1)
    assert "minMember" in (await lab.until(lambda: lab.events("SetAside")))[0] and await aside("podgroups")() == 1
    await lab.kubectl(
        "patch", "podgroups.scheduling.volcano.sh", "odd", "--type=merge", "-p", '{"spec":{"minMember":1}}'
    )
    await lab.api.delete(path("resourcequotas", lab.outside))
    await lab.until_running("odd", 1)
    await lab.until_equal(aside("podgroups"), 0)
    await lab.until_equal(aside("resourcequotas"), 0)
    await lab.api.delete(path("scheduling.volcano.sh/v1beta1/podgroups", lab.ns))


async def test_a_pod_that_cannot_be_read_is_set_aside_and_its_room_counts(lab):
    await lab.nodes(3)
    lab.expected_errors.append("is set aside")
    await lab.create(*gang("g", 2, notes={"sandbox.muster.sh/never-starts": "ContainerCreating"}))
    await lab.until(lambda: sum(bool(each.status.container_statuses) for each in lab.pods("g")) == 2)
    ancient = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": "0000-01-01T00:00:00Z"}]
    await lab.api.patch(path("pods", lab.ns, "g-0", "status"), {"status": {"conditions": ancient}})
    assert (await lab.until(lambda: lab.events("SetAside")))[0].startswith("g-0: muster could not read it")
    await lab.restart_reconciler()
    await lab.create(pod("wide", 2), pod("narrow"))
    await lab.until_running("narrow", 1)
    await lab.until_reason("wide", "not enough cpu")
    assert await lab.box.reconciler.metric("muster_set_aside_objects", resource="pods") == 1


async def test_a_pod_that_is_too_large_to_change_keeps_nobody_off_its_node(lab):
    body = pod("huge")
    body["spec"]["containers"][0]["args"] = ["x" * 1_400_000]
    await lab.create(body)
    await lab.until_reason("huge", "no nodes")
    url, fits, too_much = path("pods", lab.ns, "huge"), 0, 200_000
    while too_much - fits > 1:
        size = (fits + too_much) // 2
        try:
            await lab.api.once("PATCH", url, {"metadata": {"annotations": {"pad": "x" * size}}}, content_type=MERGE)
            fits = size
        except ApiError:
            too_much = size
    await lab.nodes(2)
    assert "too large" in " ".join(await lab.until(lambda: lab.events("WriteRefused")))
    await others_go_on(lab, restart=False)
    await lab.api.patch(url, {"metadata": {"annotations": {"pad": None}}}, MERGE)
    await lab.until_running("huge", 1)


async def test_many_zoned_volumes_cost_no_more_than_their_number(lab):
    await lab.nodes(2, labels={"topology.kubernetes.io/zone": "a"})
    names, size = [f"{lab.ns}-{n}" for n in range(18)], {"storage": "1Gi"}
    for index, name in enumerate(names):
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        terms = [{"matchExpressions": [{"key": f"{key}{index}", "operator": "DoesNotExist"}]} for key in "ab"]
        volume = {
            "capacity": size,
            "hostPath": {"path": "/x"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        }
        labels = {"topology.kubernetes.io/zone": f"a__z{index}"}
        await lab.create(thing("v1", "PersistentVolume", name, labels, spec=common | volume))
        claim = thing(
            "v1", "PersistentVolumeClaim", name, spec=common | {"resources": {"requests": size}, "volumeName": name}
        )
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        await lab.create(claim)
    await lab.create(*gang("g", 2, volumes=[{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in names]))
    await lab.until_running("g", 2)


async def test_a_years_grace_earns_no_preemption_and_blocks_no_guarantee(lab):
    await lab.nodes(1, 1)
    await lab.queues(queue("a", guaranteed=1), queue("b"), properties={"preemption.delay": "1ms"})
    slow = {"terminationGracePeriodSeconds": YEAR, "notes": {STOP_SECONDS: "600"}}
    await lab.create(pod("first", queue="a", **slow), *pods("theirs", 1, queue="b", **slow))
    await lab.until(lambda: len(lab.running()) == 2)
    first = lab.pod("first")
    await lab.delete(first)
    await lab.create(
        pod("second", queue="a", nodeSelector={"kubernetes.io/hostname": lab.pod("theirs-0").spec.node_name})
    )
    await lab.until_reason("second", "not enough cpu")
    await lab.stays(lambda: lab.running("theirs"), 1)
    await lab.delete(first, gracePeriodSeconds=0)
    await lab.until(lambda: lab.pod("theirs-0").metadata.deletion_grace_period_seconds == 3600)
    await lab.delete(lab.pod("theirs-0"), gracePeriodSeconds=0)
    await lab.until_running("second", 1)
