"""Seats that match the pods, whatever else shapes them."""

import base64
import json
import signal
import ssl
from collections import Counter

import pytest
from aiohttp import web

from muster.kube.client import path
from muster.kube.shapes import request_of
from muster.sandbox.processes import free_port
from tests.cluster.objects import GPU, container, gang, job, member, pod, pods, queue, task_groups, thing

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
OWN = {"labelSelector": {"matchLabels": {"muster.sh/gang": "g"}}}


async def zones(lab, **cpus):
    for zone, sizes in cpus.items():
        await lab.nodes(*sizes, labels={ZONE: zone})


def nodes_of(running):
    return Counter(each.spec.node_name for each in running)


async def test_a_jobs_seats_count_init_containers_sidecars_overhead_and_limit_ranges(lab):
    await lab.kubelets.add_node("n0", {"cpu": 16, GPU: 2}, taints=[{"key": GPU, "effect": "NoSchedule"}])
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"memory": "100Mi"}}]}
    runtime = thing("node.k8s.io/v1", "RuntimeClass", "vm", handler="vm", overhead={"podFixed": {"cpu": "250m"}})
    await lab.create(runtime, thing("v1", "LimitRange", "defaults", spec=defaults))
    early = [container("500m", "sidecar", restartPolicy="Always"), container(3, "setup")]
    await lab.create(job("j", 2, gpu=1, as_gang=True, initContainers=early, runtimeClassName="vm"))
    running = await lab.until_running("j", 2)
    expected = {"cpu": 3750, "memory": 200 * 2**20, GPU: 1, "pods": 1}
    assert [request_of(each.spec) for each in running] == [expected] * 2
    (shared,) = lab.checker.placeholders_made
    assert request_of(shared.spec) == {name: 2 * amount for name, amount in expected.items()} | {"pods": 1}


async def test_pod_level_resources_size_the_seat(lab):
    await lab.nodes(4, 4)
    stored = await lab.create(*gang("g", 2, resources={"requests": {"cpu": "3"}}))
    if "resources" not in stored["spec"]:
        pytest.skip("this Kubernetes has no pod-level resources")
    assert len(nodes_of(await lab.until_running("g", 2))) == 2
    await lab.until_equal(lab.used, 6)


@pytest.fixture(params=["a-before", "z-after"])
async def injector(lab, request):
    async def inject(http):
        asked = (await http.json())["request"]
        patch = [{"op": "add", "path": "/spec/containers/-", "value": container("500m", "injected")}]
        answer = {"uid": asked["uid"], "allowed": True, "patchType": "JSONPatch"}
        answer["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer})

    app, port, folder = web.Application(), free_port(), lab.box.plane.folder
    app.router.add_post("/", inject)
    runner, tls = web.AppRunner(app, shutdown_timeout=0.1), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    hook = {
        "name": "sidecar.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": (folder / "ca.crt").read_bytes()},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.ns}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    }
    kind = "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"
    await lab.create(thing(*kind, request.param, webhooks=[hook]))

    async def is_in_force():
        return (await lab.api.create(path("pods", lab.ns) + "?dryRun=All", pod("probe")))["spec"]["containers"][1:]

    await lab.until(is_in_force)
    yield
    await runner.cleanup()


async def test_an_injected_sidecar_is_charged_and_fitted(lab, injector):
    await lab.nodes(4, 4)
    for workload in (gang("g", 2, 3), [job("j", 2, 3, as_gang=True)]):
        await lab.create(*workload)
        assert len(nodes_of(await lab.until_running("", 2))) == 2
        await lab.until_equal(lab.used, 7)
        await lab.finish("")
        await lab.until_equal(lab.used, 0)


async def test_a_strict_namespace_never_meets_a_placeholder(lab):
    await lab.nodes(4, **{GPU: 2})
    lab.ns = await lab.namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    await lab.create(thing("v1", "LimitRange", "floor", spec={"limits": [{"type": "Pod", "min": {"cpu": "1"}}]}))
    await lab.forbid("pods", "'team' in object.metadata.?labels.orValue({})", "a team label is needed")
    locked = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = {
        "containers": [container(gpu=1, image="private.example/train", securityContext=locked)],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": [{"name": "private"}],
    }
    await lab.create(*gang("g", 2, labels={"team": "ml"}, **spec))
    await lab.until_running("g", 2)


async def test_a_refused_placeholder_shows_on_the_users_pod_and_others_go_on(lab):
    await lab.nodes(4)
    rule = "!object.metadata.name.startsWith('unlucky')"
    lift = await lab.forbid("pods", rule, "not on this cluster", ns="muster-placeholders")
    await lab.create(*gang("unlucky", 2), *gang("lucky", 2))
    await lab.until_running("lucky", 2)
    await lab.until_reason("unlucky", "not on this cluster")
    await lift()
    await lab.until_running("unlucky", 2)


@pytest.mark.parametrize(
    ("fields", "spread"),
    [
        ({"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, **OWN}]}}}, {"n0": 1, "n1": 1, "n2": 1}),
        ({"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}, {"n0": 1, "n1": 1, "n2": 1}),
        ({"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": ZONE, **OWN}]}}}, {"n2": 5}),
        (
            {
                "topologySpreadConstraints": [
                    {"topologyKey": HOST, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **OWN}
                ]
            },
            {"n0": 2, "n1": 2, "n2": 2},
        ),
    ],
    ids=["anti-affinity", "host ports", "affinity", "spread"],
)
async def test_constraints_among_members_are_planned(lab, fields, spread):
    await zones(lab, a=[2, 2], b=[8])
    size = sum(spread.values())
    await lab.create(*gang("g", size, **fields))
    assert nodes_of(await lab.until_running("g", size)) == spread


async def test_another_pods_anti_affinity_keeps_seats_away(lab):
    await lab.nodes(3, 8)
    apart = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, **OWN}]}}
    await lab.create(pod("shy", affinity=apart), *gang("g", 2))
    assert nodes_of(await lab.until_running("g", 2)) == {"n1": 2}


async def test_a_member_waits_for_its_claim_and_sits_in_the_zone_of_its_volume(lab):
    await zones(lab, a=[4], b=[8])
    await lab.create(*gang("g", 2, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
    await lab.until_reason("g", "PersistentVolumeClaim data")
    in_b = {
        "required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]}
    }
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = {**shared, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "nodeAffinity": in_b}
    claim = {**shared, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": lab.ns}
    await lab.create(thing("v1", "PersistentVolume", lab.ns, spec=volume))
    await lab.create(thing("v1", "PersistentVolumeClaim", "data", spec=claim))
    assert nodes_of(await lab.until_running("g", 2, timeout=40)) == {"n1": 2}


async def test_a_topology_gang_takes_the_tightest_zone_also_when_it_preempts(lab):
    await zones(lab, a=[1, 1], b=[2, 1], c=[2, 2])
    await lab.queues(queue("default"), queue("owner", guaranteed=4), properties={"preemption.delay": "1ms"})
    together = {"muster.sh/topology": ZONE}
    await lab.create(*gang("g", 3, notes=together))
    assert nodes_of(await lab.until_running("g", 3)) == {"n2": 2, "n3": 1}
    await lab.create(*pods("filler", 6))
    await lab.until_running("filler", 6)
    await lab.create(*gang("claim", 4, queue="owner", notes=together))
    assert nodes_of(await lab.until_running("claim", 4)) == {"n4": 2, "n5": 2}
    assert lab.counts("g", "filler") == (3, 2)


async def test_a_large_gangs_placeholders_come_no_faster_than_the_scheduler_takes_them(lab):
    await lab.nodes(60)
    scheduler = lab.box.plane.processes["kube-scheduler"]
    scheduler.send(signal.SIGSTOP)
    try:
        await lab.create(member("first", "g", "workers", groups=task_groups(workers=(60, 1))))
        await lab.until(lambda: len(lab.placeholders()) == 60)  # One that is away only slows them down.
    finally:
        scheduler.send(signal.SIGCONT)
    made = [each.metadata.created for each in lab.placeholders()]
    assert max(made) - min(made) >= 2
    await lab.until_running("first", 1)
