"""The commands take and give KIND/NAME for operators' objects."""

import json

import pytest

from tests.cluster.operators import OPERATOR_OF, KubeRay, LeaderWorkerSets, SparkOperator, Trainer, TrainingOperator
from tests.cluster.operators import objects as make
from tests.cluster.operators.steps import occupy, patch, queues_of, set_up, stored, until_expired, until_waiting

pytestmark = pytest.mark.slow

ORDERS = "muster.sh/orders"
# Each object, another way to write its kind, and how many pods it has while it waits.
KINDS = {
    "rayjob": (make.ray_job(), "rayjobs.ray.io", 3),
    "rayservice": (make.ray_service(), "rayservices", 3),
    "leaderworkerset": (make.leader_worker_set(), "lws", 3),
    "trainjob": (make.train_job(runtime="plain"), "TrainJob", 3),
    "sparkapplication": (make.spark_application(), "spark", 1),
}


async def run(lab, *arguments, exits=0, kubeconfig=None):
    code, output = await lab.muster(*arguments, "-n", lab.ns, kubeconfig=kubeconfig)
    assert code == exits, output
    return output


async def explain(lab, *arguments, **options):
    return json.loads(await run(lab, "explain", *arguments, "-o", "json", **options))


async def foresee(lab, folder, *bodies, **options):
    file = folder / "work.yaml"
    file.write_text("\n---\n".join(map(json.dumps, bodies)))
    return (await explain(lab, "-f", file, **options))["work"]


async def has_orders(lab, body):
    return ORDERS in (await stored(lab, body))["metadata"]["annotations"]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_job_is_foreseen_explained_and_ordered_by_its_kind_and_name(lab, tmp_path, kind):
    body, spelling, pods = KINDS[kind]
    await OPERATOR_OF[body["kind"]].start(lab)
    if kind == "trainjob":
        await lab.create(make.training_runtime("plain"))
    await set_up(lab, 4)
    first, second = await foresee(lab, tmp_path, body, body | {"metadata": body["metadata"] | {"name": "next"}})
    assert (first["state"], first["queue"], second["state"]) == ("would start now", "root.team", "would wait"), first[
        "note"
    ]
    assert second["holders"][0].startswith(f"{lab.ns}/{kind}/train holds")

    await occupy(lab, 2)
    await lab.create(body)
    await until_waiting(lab, "train", pods)
    for name in (f"{spelling}/train", "train", lab.gated("train")[-1].metadata.name):
        found = await explain(lab, name)
        assert (found["subject"], found["state"]) == (f"{kind} {lab.ns}/train", "waits")
    assert f"is part of {kind}/train" in found["note"]
    assert found["numbers"].partition(";")[0] == second["numbers"].partition(";")[0]
    assert f" {kind}/train " in await run(lab, "gangs")

    await run(lab, "hold", f"{kind}/train")
    await run(lab, "move", f"{kind}/train", "default")
    assert await has_orders(lab, body)
    await lab.until_reason("train", "on hold")
    await lab.finish("holder")
    await run(lab, "release", f"{kind}/train")
    await lab.until(lambda: len(lab.running("train")) >= 3)
    assert "has started" in await run(lab, "priority", f"{kind}/train", 1, exits=1)


async def test_parts_lead_to_their_job_also_for_a_user_who_may_not_read_it(lab):
    await KubeRay.start(lab)
    await set_up(lab, 4)
    await occupy(lab, 2)
    body = await lab.create(make.ray_job())
    await until_waiting(lab, "train", 3)
    cluster, viewer = lab.gated("train")[0].metadata.controller.name, await lab.viewer()
    for kubeconfig in (None, viewer):
        found = await explain(lab, f"raycluster/{cluster}", kubeconfig=kubeconfig)
        assert (found["subject"], found["state"]) == (f"rayjob {lab.ns}/train", "waits")
    assert "may not read rayjobs" in (await explain(lab, "rayjob/other", kubeconfig=viewer))["note"]
    assert "there is no rayjob 'other'" in await run(lab, "explain", "rayjob/other", exits=1)

    user = f"system:serviceaccount:{lab.ns}:default"
    await lab.grant(user, {"apiGroups": ["", "ray.io"], "resources": ["*"], "verbs": ["list"]})
    await lab.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", f"--user={user}")
    await run(lab, "move", "rayjob/train", "default", kubeconfig=viewer)
    assert not await has_orders(lab, body) and all(ORDERS in each.metadata.annotations for each in lab.gated("train"))
    await run(lab, "move", "rayjob/train", "owner")
    await lab.finish("holder")
    await lab.until_running("train", 4)
    await lab.until(lambda: lab.used("root.owner"))
    assert (await explain(lab, "job/train"))["note"] == "job/train is part of rayjob/train"


async def test_an_object_without_pods_says_why_and_takes_an_order(lab):
    training = await TrainingOperator.start(lab)
    await set_up(lab, 4)
    body = make.pytorch_job(notes={"muster.sh/time-limit": "2s"})
    async with training.paused:
        await lab.create(body)
        assert (await explain(lab, "pytorchjob/train"))["state"] == "has no pods"
        await patch(lab, body, spec={"runPolicy": {"suspend": True}})
    await run(lab, "move", "train", "default")
    found = await explain(lab, "train")
    assert (found["state"], found["queue"]) == ("is suspended, and not by muster", "root.default")
    await patch(lab, body, spec={"runPolicy": {"suspend": False}})
    await until_expired(lab, body)
    assert (await explain(lab, "train"))["state"] == "has reached its time limit"
    assert "has ended" in await run(lab, "hold", "train", exits=1)


async def test_only_the_waiting_group_of_a_running_set_takes_an_order(lab, tmp_path):
    await LeaderWorkerSets.start(lab)
    await set_up(lab, 4)
    body = make.leader_worker_set(replicas=2)
    assert "3 of its 6 pods would start now" in (await foresee(lab, tmp_path, body))[0]["note"]
    await lab.create(body)
    await lab.until_running("train", 3)
    await lab.until(lambda: len(lab.gated("train")) == 3 and "not enough cpu" in lab.reason("train"))
    await run(lab, "hold", "lws/train")
    await lab.until_reason("train", "on hold")
    assert not await has_orders(lab, body)
    found = await explain(lab, lab.running("train")[0].metadata.name)
    assert found["state"].startswith("does not wait") and "part of leaderworkerset/train" in found["note"]


async def test_a_schedule_stands_for_the_pods_of_its_runs(lab, tmp_path):
    await SparkOperator.start(lab)
    await set_up(lab, 2)
    body = make.scheduled_spark_application()
    assert (await foresee(lab, tmp_path, body))[0]["queue"] == "root.team"
    await occupy(lab, 2)
    await lab.create(body)
    await until_waiting(lab, "train", 1, reason="")
    assert (await explain(lab, "scheduledsparkapp/train"))["state"] == "waits"
    await run(lab, "hold", "scheduledsparkapplication/train")
    await lab.until_reason("train", "on hold")


async def test_a_file_gets_the_webhooks_verdict_and_may_bring_its_runtime(lab, tmp_path):
    await Trainer.start(lab)
    await set_up(lab, 4, max=3)
    runtime, body = make.training_runtime("staged", has_initializer=True), make.train_job(runtime="staged")
    assert "its runtime does not exist" in (await foresee(lab, tmp_path, body))[0]["note"]
    (found,) = await foresee(lab, tmp_path, runtime, body)
    assert found["state"] == "would start now" and "first stage" in found["note"]
    (found,) = await foresee(lab, tmp_path, make.job_set("wide", make.replicated_job("worker", 4)), exits=1)
    assert "max of 3 cpu" in found["cause"]


async def test_objects_from_before_the_opt_in_are_found_by_ownership_and_listed_by_doctor(lab):
    await KubeRay.start(lab, lab.outside)
    await set_up(lab, 4)
    await lab.create(make.ray_job(labels={}), ns=lab.outside)
    head = (await lab.until_running("train", 4))[0].metadata.name
    _, output = await lab.muster("explain", head, "-n", lab.outside)
    assert output.startswith(f"rayjob {lab.outside}/train does not wait"), output
    _, output = await lab.muster("doctor", "-n", lab.outside)
    assert "makes a gang: rayjob/train" in " ".join(output.split()) and "raycluster/" not in output


async def test_doctor_warns_of_an_operator_in_an_opted_in_namespace(lab):
    lab.outside = lab.ns  # The stand-in's ServiceAccount is made there.
    await TrainingOperator.start(lab, cluster_wide=False)
    await set_up(lab, 4)
    await lab.create(make.pytorch_job())
    assert queues_of(await lab.until_running("train", 3)) == {"root.team"}
    _, output = await lab.muster("doctor")
    assert f"nor suspension: system:serviceaccount:{lab.ns}:" in " ".join(output.split())
