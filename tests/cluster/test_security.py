"""A user with every right in their own namespace tries to get round a max of 2 CPUs."""

import json

import pytest

from muster.kube.client import ApiError, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import container, driver, executor, gang, member, pod, queue, replicated, thing


@pytest.fixture
async def full(lab):
    await lab.nodes(16)
    await lab.queues(queue("default", max=2, submitacl="*"), queue("rich", submitacl="admin"), acl="")
    lab.checker.max_cpu = {"root.default": 2}
    await lab.create_as("eve", pod("running", 2))
    await lab.create_as("eve", pod("waiting"))
    await lab.until(lambda: lab.running() and "max of 2 cpu" in lab.reason("waiting"))


async def test_what_muster_wrote_cannot_be_changed(lab, full):
    richer = {"metadata": {"annotations": {"muster.sh/assigned-queue": "root.rich"}}}
    attempts = [
        ("waiting", {"spec": {"schedulingGates": None}}, "", "only muster lifts"),
        ("waiting", richer, "", "cannot change"),
        ("waiting", richer, "status", "cannot change"),
        ("running", {"metadata": {"annotations": {"muster.sh/user": None}}}, "", "cannot change"),
        ("running", {"metadata": {"labels": {"muster.sh/placeholder": "true"}}}, "status", "cannot change"),
    ]
    if "pods/resize" in json.dumps(await lab.api.get("/api/v1")):
        attempts.append(("running", {"spec": {"containers": [container(8)]}}, "resize", "cannot grow"))
    for name, patch, part, cause in attempts:
        with pytest.raises(SandboxError, match=cause):
            await lab.kubectl("--as=eve", "patch", "pod", name, f"--subresource={part}", "-p", json.dumps(patch))
    await lab.kubectl("--as=eve", "label", "pod", "waiting", "team=ml")
    with pytest.raises(SandboxError, match="schedulingGates"):
        await lab.create_as("eve", thing("v1", "Binding", "waiting", target={"name": "n0"}))


async def test_relabelling_a_waiting_pod_as_an_executor_does_not_move_it(lab, full):
    await lab.kubectl("--as=eve", "label", "pod", "running", "spark-role=executor", "spark-app-selector=x")
    await lab.kubectl(
        "--as=eve", "label", "pod", "waiting", "spark-role=executor", "spark-app-selector=x", "queue=rich"
    )
    await lab.stays(lambda: lab.gated("waiting"), 1)


async def test_no_disguise_gets_a_new_pod_past_the_max(lab, full):
    daemons = replicated("DaemonSet", "daemons", 1, nodeSelector={"no": "node"})
    del daemons["spec"]["replicas"]
    stamps = {"muster.sh/assigned-queue": "root.rich", "muster.sh/user": "admin"}
    disguises = [
        pod("x-pinned", nodeName="n0"),
        pod("x-scheduler", schedulerName="mine"),
        pod("x-daemon", owner=await lab.create(daemons)),
        pod("x-placeholder", labels={"muster.sh/placeholder": "true"}),
        pod("x-stamped", notes={"muster.sh/assigned-queue": "root.rich"}),
        executor("x", 1, notes=stamps),
        executor("x", 2, nodeName="n0"),
    ]
    for body in disguises:
        await lab.create_as("eve", body)
    await lab.until(lambda: sum("max of 2" in p.status.condition("PodScheduled").message for p in lab.gated("x")) == 7)


async def test_gangs_and_drivers_of_other_namespaces_cannot_be_joined(lab, full):
    theirs = await lab.namespace()
    await lab.create(driver("app", (2, 1), queue="rich"), ns=theirs)
    await lab.until(lambda: lab.running("app") and len(lab.held()) == 2)
    await lab.create_as("eve", executor("app", 1))
    await lab.create_as("eve", member("joiner", "app", "executor"))
    await lab.until_reason("app-exec", "max of 2 cpu")
    await lab.until_reason("joiner", "declares its size")
    assert len(lab.held()) == 2


async def test_placeholder_classes_and_records_are_musters_alone(lab):
    await lab.nodes(2)
    await lab.create(*gang("g", 2))
    await lab.until_phase("g", "Running")
    with pytest.raises(SandboxError, match="for muster's placeholders only"):
        await lab.create_as("eve", pod("p", priorityClassName="muster-placeholder-0"))
    with pytest.raises(SandboxError, match="only muster writes Gang records"):
        await lab.kubectl("--as=eve", "patch", "gang", "g", "--type=merge", "-p", '{"spec": {"queue": "root.rich"}}')


@pytest.mark.parametrize(
    ("role", "forbidden"),
    [
        ("webhook", ["create pods", "patch pods", "list pods", "get secrets", "get configmaps"]),
        ("reconciler", ["create pods", "delete pods", "get secrets", "list configmaps", "patch nodes"]),
    ],
)
async def test_neither_role_has_rights_that_it_does_not_use(lab, role, forbidden):
    for verb, resource in map(str.split, forbidden):
        asked = {"namespace": lab.ns, "verb": verb, "resource": resource}
        spec = {"user": f"system:serviceaccount:muster-system:muster-{role}", "resourceAttributes": asked}
        review = await lab.api.create(path("authorization.k8s.io/v1/subjectaccessreviews"), {"spec": spec})
        assert not review["status"]["allowed"], asked


async def test_an_executor_cannot_look_admitted_while_the_webhook_is_down(lab):
    lab.box.webhook.process.kill()
    with pytest.raises(ApiError, match="written by muster's webhook"):
        await lab.create(executor("app", 1, notes={"muster.sh/assigned-queue": "root.rich"}))
