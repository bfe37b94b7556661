import csv
import io
import json
import time

import pytest

from muster.kube.client import path
from tests.cluster.objects import GPU, driver, pod, queue


async def seconds(lab, by="namespace", resource="cpu", column="hours", **options):
    code, output = await lab.muster("usage", "-n", lab.ns, "--by", by, "-o", "json", **options)
    assert code == 0, output
    return {row[by]: row[column] * 3600 for row in json.loads(output)["usage"] if row["resource"] == resource}


async def test_usage_adds_up_across_a_crash_and_a_member_sees_their_own(lab):
    await lab.nodes(8, **{GPU: 2})
    await lab.queues(queue("ml", max=6), queue("other"))
    earliest = time.time()
    await lab.create_as("ann", pod("long", 4, gpu=2, queue="ml"))
    await lab.create(pod("theirs", queue="other"), ns=await lab.namespace())
    await lab.until_running("", 2)
    running_at = time.time()
    await lab.until(lambda: seconds(lab))
    await lab.restart_reconciler()
    ending_at = time.time()
    await lab.finish("long")
    await lab.until_equal(lambda: lab.used("root.ml"), 0)
    latest = time.time()

    async def has_stopped(**options):
        first = await seconds(lab, "user", GPU, **options)
        return first == await seconds(lab, "user", GPU, **options) and first

    used = await lab.until(has_stopped)
    assert used.keys() == {"ann"} and 2 * (ending_at - running_at) - 2 <= used["ann"] <= 2 * (latest - earliest) + 2
    viewer = await lab.viewer()
    assert await lab.until(lambda: has_stopped(kubeconfig=viewer)) == pytest.approx(used, abs=0.01)
    rows = csv.DictReader(io.StringIO((await lab.muster("usage", "-n", lab.ns, "-o", "csv", kubeconfig=viewer))[1]))
    assert {row["queue"] for row in rows} == {"root.ml"}
    shown = json.loads((await lab.api.get(path("usagereports", lab.ns, "muster")))["status"]["queues"])
    assert {each["spec"]["path"]: each["spec"]["max"] for each in shown} == {"root": {}, "root.ml": {"cpu": "6"}}


async def test_preempted_work_and_unused_seats_show_as_waste(lab):
    await lab.nodes(4)
    await lab.queues(queue("owner", guaranteed=4), queue("guest"), properties={"preemption.delay": "1s"})
    await lab.create(pod("victim", 4, queue="guest"))
    await lab.until_running("victim", 1)
    await lab.create(driver("app", (2, 1), queue="owner"))
    await lab.until(lambda: lab.running("app") and len(lab.held()) == 2)

    async def wasted():
        lost, idle = [await seconds(lab, "queue", column=each) for each in ("preemptedHours", "unusedSeatHours")]
        return [{name for name, amount in each.items() if amount > 1} for each in (lost, idle)]

    await lab.until_equal(wasted, [{"root.guest"}, {"root.owner"}])
