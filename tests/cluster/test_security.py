"""A user with every right in their own namespace tries to get round a max of 2 CPUs."""

import json
import time

import pytest

from muster.kube.client import ApiError, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import YK, driver, executor, gang, member, pod, queue, replicated, thing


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
    for status in (
        {"phase": "Succeeded"},
        {"nominatedNodeName": "n0"},
        {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]},
        {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1m"}}}]},
    ):
        attempts.append(("waiting", {"status": status}, "status", "only nodes and the cluster's controllers"))
    for name, patch, part, cause in attempts:
        with pytest.raises(SandboxError, match=cause):
            await lab.kubectl("--as=eve", "patch", "pod", name, f"--subresource={part}", "-p", json.dumps(patch))
    await lab.kubectl("--as=eve", "label", "pod", "waiting", "team=ml")
    ready = json.dumps({"status": {"conditions": [{"type": "example.com/ready", "status": "True"}]}})
    await lab.kubectl("--as=eve", "patch", "pod", "running", "--subresource=status", "-p", ready)
    with pytest.raises(SandboxError, match="schedulingGates"):
        await lab.create_as("eve", thing("v1", "Binding", "waiting", target={"name": "n0"}))


async def test_relabelling_a_waiting_pod_as_an_executor_does_not_move_it(lab, full):
    await lab.kubectl("--as=eve", "label", "pod", "running", "spark-role=executor", "spark-app-selector=x")
    await lab.kubectl("--as=eve", "label", "pod", "waiting", "spark-role=executor", "spark-app-selector=x")
    with pytest.raises(SandboxError, match="muster move"):
        await lab.kubectl("--as=eve", "label", "pod", "waiting", "queue=rich")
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
    with pytest.raises(SandboxError, match="only muster writes Gang records"):
        await lab.kubectl("--as=eve", "delete", "gang", "g")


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


async def test_no_side_door_changes_whose_a_pod_is(lab, full):
    stamps = {"annotations": {"muster.sh/user": "admin"}}
    revision = thing(
        "apps/v1", "ControllerRevision", "r", revision=1, data={"spec": {"template": {"metadata": stamps}}}
    )
    with pytest.raises(SandboxError, match="only controllers write one"):
        await lab.create_as("eve", revision)
    binding = thing("v1", "Binding", "waiting", target={"name": "n0"})
    binding["metadata"] |= stamps
    with pytest.raises(SandboxError, match="copied to the pod"):
        await lab.create_as("eve", binding)
    for marks in ({"labels": {"muster.sh/enabled": None}}, {"annotations": {f"{YK}namespace.quota": '{"cpu": "9"}'}}):
        for part in ("", "status"):
            with pytest.raises(SandboxError, match="only who may edit every namespace"):
                patch = json.dumps({"metadata": marks})
                await lab.kubectl("--as=eve", "patch", "namespace", lab.ns, f"--subresource={part}", "-p", patch)
    await lab.kubectl("--as=eve", "label", "namespace", lab.ns, "team=ml")


async def test_no_size_or_depth_gets_an_executor_past_the_webhook(lab, full):
    large, deep = executor("x", 1, queue="rich"), executor("x", 2, queue="rich")
    large["spec"]["containers"][0]["env"] = [{"name": "A", "value": "<" * 1_300_000}]
    owner = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "?"}
    deep["metadata"]["managedFields"] = [owner]
    for body in (json.dumps(large), json.dumps(deep).replace('"?"', '{"f:a":' * 2000 + "{}" + "}" * 2000)):
        await lab.kubectl("--as=eve", "create", "--raw", path("pods", lab.ns), "-f", "-", stdin=body)
    await lab.until(lambda: len(lab.gated("x")) == 2)


async def test_an_executor_that_slips_by_gets_no_queue_that_is_closed_to_strangers(lab):
    await lab.nodes(4)
    await lab.queues(queue("rich", submitacl="admin"), acl="")
    await lab.create_as("eve", thing("v1", "ConfigMap", "first"), r"corp\staff")
    lab.box.webhook.process.kill()
    gate = [{"name": "muster.sh/admission"}]
    for notes in ({"muster.sh/user": "admin"}, {"muster.sh/groups": '["admins"]'}):
        with pytest.raises(SandboxError, match="must be the caller's own"):
            await lab.create_as("eve", executor("x", 1, queue="rich", notes=notes, schedulingGates=gate))
    own = {"muster.sh/groups": json.dumps([r"corp\staff", "system:authenticated"], separators=",:")}
    await lab.create_as("eve", executor("x", 2, queue="rich", notes=own, schedulingGates=gate), r"corp\staff")
    with pytest.raises(SandboxError, match="keeps its labels"):
        await lab.kubectl("--as=eve", "label", "pod", "x-exec-2", "spark-role-")
    await lab.until(lambda: time.time() > lab.opened_at + 2)  # An older pod would pass for one from before the opt-in.
    await lab.create_as("eve", executor("x", 3, queue="rich"))
    assert "may not submit to queue root.rich" in (await lab.until(lambda: lab.events("Evicted")))[0]
    await lab.until(lambda: not lab.pod("x-exec-3"))
