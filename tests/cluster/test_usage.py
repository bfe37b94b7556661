import csv
import io
import json
import time

import pytest

from muster.kube.client import path
from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.objects import GPU, driver, pod, queue


async def seconds(lab, by="namespace", resource="cpu", column="hours", **options):
    code, output = await lab.muster("usage", "-n", lab.ns, "--by", by, "-o", "json", **options)
    assert code == 0, output
    return {row[by]: row[column] * 3600 for row in json.loads(output)["usage"] if row["resource"] == resource}


@pytest.mark.slow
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


@pytest.mark.slow
async def test_a_clean_restart_loses_no_seat_no_preemption_and_no_pod_that_ends_meanwhile(lab):
    await lab.nodes(8)
    await lab.queues(queue("owner", guaranteed=8), queue("guest"), properties={"preemption.delay": "1s"})
    earliest = time.time()
    await lab.create(driver("app", (2, 1), queue="owner"), pod("short", memory="1Gi", queue="owner"))
    await lab.create(pod("victim", 4, queue="guest", notes={STOP_SECONDS: "3600"}, terminationGracePeriodSeconds=3600))
    await lab.until(lambda: len(lab.running()) == 3 and len(lab.held()) == 2)
    all_there_at = time.time()
    await lab.create(pod("asker", 4, queue="owner"))
    await lab.until_reason("asker", "preempted")
    await lab.until(lambda: not lab.running("victim"))

    await lab.box.reconciler.process.stop()
    await lab.delete(lab.pod("victim"), gracePeriodSeconds=0)
    await lab.stays(lambda: len(lab.held()) == 2, 3)
    ending_at = time.time()
    await lab.finish("short")
    ended_at = time.time()
    await lab.start_reconciler()
    await lab.until_running("asker", 1)
    stopping_at = time.time()
    await lab.box.reconciler.process.stop()  # The reports are then complete.

    idle = (await seconds(lab, "queue", column="unusedSeatHours"))["root.owner"]
    # The asker's own seat counts too, for the moment before it is bound.
    assert 2 * (stopping_at - all_there_at) - 1 <= idle <= 2 * (time.time() - earliest) + 8
    short = (await seconds(lab, "queue", "memory"))["root.owner"]
    assert ending_at - all_there_at - 1 <= short <= ended_at - earliest + 1
    lost, used = [(await seconds(lab, "queue", column=each))["root.guest"] for each in ("preemptedHours", "hours")]
    assert 2 < lost <= used
    await lab.start_reconciler()


async def test_a_member_sees_every_user_and_resource_of_a_day_that_is_too_large_for_one_copy(lab):
    resources = {f"example.com/device-{number}": 1 for number in range(50)}
    await lab.nodes(8, **dict.fromkeys(resources, 2))
    viewer = await lab.viewer()
    for user in ("ann", "bob"):
        body = pod(user)
        body["spec"]["containers"][0]["resources"]["limits"] = resources
        await lab.create_as(user, body)
    await lab.until_running("", 2)

    async def shown():
        _, output = await lab.muster("usage", "--by", "user", "-n", lab.ns, "-o", "json", kubeconfig=viewer)
        return sorted((row["user"], row["resource"]) for row in json.loads(output)["usage"])

    await lab.until_equal(shown, sorted((user, name) for user in ("ann", "bob") for name in ("cpu", *resources)))
    assert len((await lab.api.get(path("usagereports", lab.ns)))["items"]) == 2


@pytest.mark.slow
async def test_a_standby_counts_a_pod_until_it_saw_it_deleted_after_the_leader_died(lab):
    standby = await lab.box.serve("reconciler")
    lab.cleanups.append(standby.process.stop)
    await standby.ready()
    await lab.nodes(1)
    earliest = time.time()
    await lab.create(pod("deleted"))
    (running,) = await lab.until_running("deleted", 1)
    running_at = time.time()
    await lab.until(lambda: seconds(lab))
    lab.box.reconciler.process.kill()
    await lab.stays(lab.running, 5)
    deleting_at = time.time()
    await lab.delete(running, gracePeriodSeconds=0)
    await lab.until(lambda: not lab.pods())
    latest = time.time()
    await lab.until(lambda: standby.metric("muster_leader"), 40)
    await standby.process.stop()
    assert deleting_at - running_at - 1 <= (await seconds(lab))[lab.ns] <= latest - earliest + 2
    await lab.start_reconciler()


@pytest.mark.slow
@pytest.mark.parametrize("has_new_leader", [False, True])
async def test_a_namespaces_new_usage_is_not_written_behind_the_copies_of_idle_namespaces(lab, has_new_leader):
    await lab.nodes(64)
    idle = [await lab.namespace() for _ in range(60)]  # Their copies take half a minute.
    if has_new_leader:  # It writes the copy of every namespace that has usage again.
        for namespace in idle:
            await lab.create(pod("earlier"), ns=namespace)
        await lab.until_running("earlier", len(idle))
        for namespace in idle:
            await lab.api.delete(path("pods", namespace), gracePeriodSeconds=0)
        await lab.until_equal(lab.usage, {})
        await lab.box.reconciler.process.stop()
        for namespace in idle:
            await lab.api.delete(path("usagereports", namespace))
        await lab.start_reconciler()
    latest = await lab.namespace()
    await lab.create(pod("work"), ns=latest)

    async def with_copies():
        return {each["metadata"].get("namespace") for each in (await lab.api.get(path("usagereports")))["items"]}

    async def has_its_copy():
        return latest in await with_copies()

    await lab.until(has_its_copy)
    assert not await with_copies() >= set(idle)
