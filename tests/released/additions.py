"""A second cluster, with what the stored formats gained between the first release and the second.

That is usage reports, run history, past usage, reservations, orders, runs, flavors, a placeholder that several seats
share, and the stamps on an operator's object.
"""

import json

from muster.kube.client import path
from tests.cluster.checker import seats_of
from tests.cluster.lab import PLACEHOLDERS
from tests.cluster.objects import LIMIT, gang, pod, queue, queue_file, thing
from tests.cluster.operators.objects import IN_TEAM, templates_in
from tests.cluster.operators.steps import apply
from tests.released import scenario
from tests.released.scenario import TEAM, on

QUEUES = queue_file(
    queue("main", properties={"application.sort.policy": "fair"}),
    queue("team"),
    queue("owner", guaranteed=1),
    properties={"preemption.delay": "1ms", "starvation.delay": "1s", "fairshare.half-life": "7d"},
    flavors=[{"name": "fast", "nodeSelector": {"pool": "fast"}}],
)
HISTORY = path("configmaps", "muster-system", "muster-history")
TRAINING = path("kubeflow.org/v1/pytorchjobs", TEAM, "train")


async def build(lab, muster):
    """Ends with kube-scheduler stopped, so that the shared placeholder stays. `muster` runs a command."""
    lab.ns = TEAM
    lab.namespaces.append(TEAM)
    await lab.box.add_namespace(TEAM)
    for pool, cpu in {"fast": 4, "narrow": 1, "spare": 8}.items():
        await lab.kubelets.add_node(pool, {"cpu": cpu}, {"pool": pool})
    await lab.box.set_queues(QUEUES)
    await scenario.until_the_webhook_places(lab, "main")

    await lab.create_as("ann", pod("earlier", 2, **on("fast")))
    await lab.create_as("bob", pod("victim", **on("narrow")))
    await lab.until_running("", 2)
    await lab.create(pod("timed", 2, notes={LIMIT: "2h"}, **on("fast")), pod("asker", **on("narrow", "owner")))
    await lab.until(lambda: lab.running("timed") and lab.running("asker") and not lab.pod("victim"))
    await lab.finish("earlier")
    await lab.create(*gang("wide", 2, 2, **on("fast")), pod("ordered", **on("later")))
    for order in (("move", "ordered", "team"), ("priority", "ordered", "7"), ("hold", "ordered")):
        await muster(*order, "-n", TEAM, KUBECONFIG=lab.box.plane.kubeconfig)
    await lab.install_kinds("kubeflow.org/v1", "PyTorchJob")
    await apply(lab, _training_job())

    lab.box.plane.processes["kube-scheduler"].kill()
    await lab.create(*gang("shared", 3, **on("spare")))
    await lab.until(lambda: list(map(seats_of, lab.placeholders("shared"))) == [3])
    await lab.until_phase("shared", "Reserving")
    await lab.until_reason("ordered", "on hold")

    async def has_written_all():
        status = (await scenario.queue_records(lab))["root.main"]["status"]
        wide, history = await lab.record("wide"), json.dumps(await lab.api.find(HISTORY))
        return status.get("reservations") and "expectedStart" in wide and "ann" in history

    async def has_counted_all():
        found = await usage(lab, muster)
        is_whole = found.get("bob", {}).get("preemptedHours") and found.get("admin", {}).get("unusedSeatHours")
        return is_whole and found["ann"] == (await usage(lab, muster))["ann"]

    await lab.until(has_written_all)
    await lab.until(has_counted_all, 60)


def _training_job():
    template = {"spec": pod("t")["spec"]}
    roles = {"Master": {"template": template}, "Worker": {"replicas": 2, "template": template}}
    spec = {"runPolicy": {"suspend": True}, "pytorchReplicaSpecs": roles}
    return thing("kubeflow.org/v1", "PyTorchJob", "train", IN_TEAM, spec=spec)


async def training_pods(lab):
    """The pods that the operator would make from the templates as they are stored."""
    stored = await lab.api.get(TRAINING)
    master, worker = (each["metadata"] for each in templates_in(stored["spec"]))
    return [
        pod(f"train-{index}", labels=meta.get("labels"), notes=meta["annotations"], owner=stored, **on("spare", None))
        for index, meta in enumerate((master, worker, worker))
    ]


async def usage(lab, muster):
    """The CPU rows of `muster usage`, by user."""
    answer = json.loads(await muster("usage", "--by=user", "-o", "json", KUBECONFIG=lab.box.plane.kubeconfig))
    return {row["user"]: row for row in answer["usage"] if row["resource"] == "cpu"}


def objects(lab):
    """Where the objects are that become golden files, by the name of the file."""
    (shared,) = lab.placeholders("shared")
    return {
        "history": HISTORY,
        "operators-object": TRAINING,
        "operators-pod": path("pods", TEAM, "train-0"),
        "ordered-pod": path("pods", TEAM, "ordered"),
        "released-pod": path("pods", TEAM, "timed"),
        "shared-placeholder": path("pods", PLACEHOLDERS, shared.metadata.name),
    }
