"""Whose work an operator's pods are, and which pods belong to a job."""

import uuid

import pytest

from muster.kube.client import path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import job, pod, queue, replicated, thing
from tests.cluster.operators import TrainingOperator
from tests.cluster.operators.base import labels_of, notes_of
from tests.cluster.operators.objects import pytorch_job
from tests.cluster.operators.steps import (
    NO_ROOM,
    queues_of,
    set_up,
    stored,
    until_replaced,
    until_waiting,
    users_of,
)
from tests.cluster.test_life_cycles import CASES, prepare

USER = "muster.sh/user"


@pytest.fixture
async def training(lab):
    return await TrainingOperator.start(lab)


async def test_each_users_jobs_count_against_that_users_limit(lab, training):
    limit = {"limit": "each user", "users": ["*"], "maxresources": {"vcore": 3}}
    await set_up(lab, 9, limits=[limit])
    await lab.create_as("ann", pytorch_job("first"))
    assert users_of(await lab.until_running("first", 3)) == {"ann"}
    await lab.create_as("ann", pytorch_job("second"))
    await lab.create_as("bob", pytorch_job("third"))
    assert users_of(await lab.until_running("third", 3)) == {"bob"}
    await until_waiting(lab, "second", 3, "user ann")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in CASES if kind != "PyTorchJob"])
async def test_every_pod_is_the_creators_in_a_queue_that_the_operator_may_not_use(lab, kind):
    await lab.nodes(4)
    await lab.queues(queue("team", submitacl=" analysts"), acl="")
    _, body = await prepare(lab, kind)
    await lab.create_as("ann", body, "analysts")
    assert notes_of(await stored(lab, body))[USER] == "ann"
    running = await lab.until_running("train", CASES[kind].pods)
    members = [each for each in running if "-exec-" not in each.metadata.name]  # Executors take the driver's user.
    assert users_of(members) == {"ann"}
    await lab.until_equal(lambda: lab.used("root.team"), CASES[kind].cpu)


@pytest.mark.slow
async def test_an_operator_with_rights_in_one_namespace_only_passes_the_user_on(lab):
    await set_up(lab, 3)
    await TrainingOperator.start(lab, cluster_wide=False)
    await lab.create_as("ann", pytorch_job())
    running = await lab.until_running("train", 3)
    assert (users_of(running), queues_of(running)) == ({"ann"}, {"root.team"})


@pytest.mark.slow
async def test_an_object_without_markers_passes_its_user_on_too(lab, training):
    await set_up(lab, 3)
    await lab.create_as("ann", pytorch_job(labels={}))
    assert users_of(await lab.until_running("train", 3)) == {"ann"}


@pytest.mark.slow
async def test_an_object_cannot_name_another_user(lab, training):
    await set_up(lab, 4)
    await lab.create_as("bob", body := pytorch_job(notes={USER: "ann"}))
    assert users_of(await lab.until_running("train", 3)) == {"bob"}
    await unless_refused(lab.kubectl("--as=bob", "annotate", "--overwrite", "pytorchjob/train", f"{USER}=ann"))
    larger = '{"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 3}}}}'
    await lab.kubectl("--as=bob", "patch", "pytorchjob/train", "--type=merge", "-p", larger)
    assert users_of(await lab.until_running("train", 4)) == {"bob"}
    assert notes_of(await stored(lab, body))[USER] == "bob"


async def unless_refused(request):
    """Returns whether the request was accepted. Only admission may refuse it."""
    try:
        await request
    except SandboxError as error:
        assert "denied" in str(error), error
        return False
    return True


def imitations(member, owner):
    """Work that claims to belong to a job in each way that its real member does. None of it asks for a queue."""
    labels, notes = (
        {key: text for key, text in marks.items() if key != "muster.sh/queue"}
        for marks in (labels_of(member), notes_of(member))
    )
    operators = {key: text for key, text in labels.items() if not key.startswith("muster.sh/")}
    gangs = {key: text for key, text in labels.items() if key.startswith("muster.sh/")}
    link = {"muster.sh/job": notes["muster.sh/job"]}
    child_job = job("fake-job", 1, labels=operators)
    child_job["metadata"]["ownerReferences"] = member["metadata"]["ownerReferences"]
    return [
        pod("fake-owner", labels=operators, owner=owner),
        pod("fake-labels", labels=operators),
        pod("fake-gang", labels=gangs),
        pod("fake-link", notes=link),
        pod("fake-all-but-user", labels=labels, notes=link, owner=owner),
        pod("fake-all", labels=labels, notes=notes, owner=owner),
        child_job,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("tenant", ["bob", "system:serviceaccount:{ns}:default"], ids=["person", "service account"])
async def test_a_pod_that_only_claims_to_belong_to_a_job_gains_no_user_queue_or_seat(lab, training, tenant):
    tenant = tenant.format(ns=lab.ns)
    await set_up(lab, 3)
    await lab.create_as("ann", body := pytorch_job())
    await lab.until_running("train", 3)
    lost, member = lab.pod("train-worker-1"), await lab.api.get(path("pods", lab.ns, "train-worker-1"))

    async with training.paused:  # So that the lost pod's seat stays open.
        await lab.evict(lost)
        await lab.until(lambda: not lab.pod("train-worker-1"))
        fakes = imitations(member, await stored(lab, body))
        accepted = sum([await unless_refused(lab.create_as(tenant, each)) for each in fakes])
        await until_waiting(lab, "fake", accepted, NO_ROOM)
        assert (users_of(lab.pods("fake")), queues_of(lab.pods("fake"))) == ({tenant}, {"root.default"})
    await until_replaced(lab, lost, "train", 3)
    assert len(lab.gated("fake")) == accepted


def stand_in_owner(api_version, kind, name):
    """An owner of a kind that is not installed, so that nothing collects what it owns."""
    owner = thing(api_version, kind, name)
    owner["metadata"]["uid"] = str(uuid.uuid4())
    return owner


async def test_a_tekton_run_and_its_affinity_assistant_are_one_application(lab):
    await lab.nodes(4)
    await lab.queues(queue("default", maxapplications=1))

    def task(run, name):
        owner = stand_in_owner("tekton.dev/v1", "TaskRun", f"{run}-{name}")
        labels = {"tekton.dev/pipelineRun": run, "tekton.dev/taskRun": f"{run}-{name}"}
        return pod(f"{run}-{name}-pod", labels=labels, owner=owner)

    labels = {"tekton.dev/pipelineRun": "build", "app.kubernetes.io/component": "affinity-assistant"}
    assistant = replicated("StatefulSet", "affinity-assistant", 1, 0.05, labels=labels)
    owned = pod("assistant", owner=stand_in_owner("tekton.dev/v1", "PipelineRun", "build"))
    assistant["metadata"] |= {"labels": labels, "ownerReferences": owned["metadata"]["ownerReferences"]}
    await lab.create(assistant)
    await lab.until_running("affinity-assistant", 1)
    await lab.create(task("other", "clone"), task("build", "clone"), task("build", "test"))
    await lab.until_running("build", 2)
    await lab.until_reason("other", "maxapplications")
