"""Bookings and budgets on a real control plane, and what explain and doctor say of them."""

import asyncio
import json
import os
import time

import pytest

from muster.bundled import bundled
from muster.kube.client import path
from muster.kube.watch import list_all
from muster.views.preemptions import Event, preemptions_of
from tests.cluster.objects import GPU, booking, job, limited, pod, queue, replicated

pytestmark = pytest.mark.slow
EXAMPLE = bundled("examples") / "bookings"


async def picked(lab):
    status = (await lab.api.get(path("queueusages", name="root")))["status"]
    return {each["name"]: each["picked"] for each in status.get("bookings", ()) if each.get("picked")}


async def explained(lab, *what, kubeconfig=None):
    code, output = await lab.muster("explain", *what, "-n", lab.ns, "-o", "json", kubeconfig=kubeconfig)
    assert code == 0, output
    found = json.loads(output)
    return found["work"][0] if "work" in found else found


async def tenant(lab):
    await lab.grant(f"system:serviceaccount:{lab.ns}:default", {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})
    return await lab.box.kubeconfig_of(lab.ns, "default")


async def findings(lab, check):
    code, output = await lab.muster("doctor", "-o", "json")
    return code, [
        f"{each['level']}: {each['message']}" for each in json.loads(output)["findings"] if each["check"] == check
    ]


async def test_work_that_would_overlap_is_told_the_booking_and_a_limit_while_shorter_work_starts(lab, tmp_path):
    await lab.nodes(4)
    await lab.queues(queue("default"), bookings=[booking("firmware", 3600)])
    long = limited(job("long", 2, as_gang=True), "2h")
    (file := tmp_path / "long.json").write_text(json.dumps(long))
    foreseen = await explained(lab, "-f", file)
    await lab.create(long, limited(pod("lone"), "2h"), limited(job("short", 2, as_gang=True), "30m"))
    await lab.until_running("short", 2)
    await lab.until_reason("lone", "firmware")
    assert not lab.running("lo")
    of_admin, of_tenant = await explained(lab, "long"), await explained(lab, "long", kubeconfig=await tenant(lab))
    for found in (foreseen, of_admin, of_tenant):
        assert found["code"] == "Booked" and "firmware" in found["cause"] and "limit" in found["cause"], found
    assert 1800 < of_admin["limitToPassSeconds"] <= 3600 and of_admin["expectedStart"]
    await lab.kubectl("annotate", "--overwrite", "job/long", "muster.sh/time-limit=30m")
    await lab.until_running("long", 2)


async def test_picked_nodes_are_the_same_after_a_restart(lab):
    await lab.nodes(2, 2, 2, 2)
    await lab.create(pod("busy-0", 2, nodeName="n0"), pod("busy-1", 2, nodeName="n1"))
    await lab.until_running("busy", 2)
    await lab.queues(queue("default"), queue("llm"), bookings=[booking("launch", 3600, queue="llm", nodes=2)])
    before = await lab.until(lambda: picked(lab))
    await lab.finish("busy")  # A fresh pick would now be free to differ.
    await lab.restart_reconciler()
    await lab.create(*(limited(pod(f"long-{n}", 2), "2h") for n in range(3)))
    await lab.until_reason("long", "launch")
    running = await lab.until_running("long", 2)
    assert await picked(lab) == before and len(before["launch"]) == 2
    assert {each.spec.node_name for each in running}.isdisjoint(before["launch"])


async def test_the_example_plays_as_its_readme_says(lab):
    for zone in "abab":
        await lab.nodes(8, labels={"topology.kubernetes.io/zone": zone}, **{GPU: 4})
    notebook, *jobs = sorted(EXAMPLE.glob("*.yaml"))
    await lab.kubectl("apply", "-f", notebook)
    await lab.until_running("notebook", 1)
    soon = os.environ | {"FIRMWARE_IN": "35", "LAUNCH_IN": "40"}
    began = time.time()
    script = await asyncio.create_subprocess_exec(EXAMPLE / "queues.sh", env=soon, stdout=asyncio.subprocess.PIPE)
    await lab.box.kubectl("apply", "-f", "-", stdin=(await script.communicate())[0].decode())
    assert "Warning" not in await lab.kubectl("apply", *(f"--filename={each}" for each in jobs))
    await lab.until(lambda: len(lab.in_phase("Succeeded", "short")) == 2)
    launch = await lab.until_running("launch", 2, 70)
    assert time.time() > began + 39
    assert sorted(each.spec.node_name for each in launch) == sorted((await picked(lab))["launch"]) == ["n1", "n3"]
    assert not lab.running("long") and not lab.running("notebook")
    assert (await explained(lab, "long"))["code"] == "Booked"
    events = await list_all(lab.api, path("events", lab.ns), Event)
    assert [each["booking"] for each in preemptions_of(events) if each["queue"]] == ["launch"]


async def test_doctor_warns_of_bookings_that_lack_nodes_and_lists_the_work_that_will_meet_one(lab):
    await lab.nodes(4, labels={"rack": "r1"})
    await lab.create(replicated("Deployment", "web", 1), limited(pod("brief"), "10m"))
    await lab.until_running("", 2)
    bookings = [booking("launch", 3600, queue="llm", nodes=3), booking("typo", 86400, nodeSelector={"rack": "rl"})]
    await lab.queues(queue("default"), queue("llm"), bookings=bookings)
    code, (short, meets, empty) = await findings(lab, "bookings")
    assert code == 0 and short.startswith("warning: booking launch") and short.endswith("can have only 1")
    assert meets.endswith(f"unless it ends first: {lab.ns}/deployment/web")
    assert "booking typo" in empty and empty.endswith("has no node")


async def test_doctor_finds_a_misspelled_resource_and_guarantees_beyond_the_nodes(lab):
    await lab.nodes(64, 64, **{GPU: 8})
    await lab.queues(queue("a", max={f"{GPU}s": 64}), queue("b", guaranteed=960))
    assert await findings(lab, "capacity") == (
        1,
        [
            f"fault: no node has {GPU}s (did you mean {GPU}?), which is in the max of root.a",
            "fault: the guarantees add up to 960 cpu, and the nodes have 128",
        ],
    )
    await lab.kubelets.add_node("scaled", {"cpu": 1}, {"karpenter.sh/nodepool": "default"})
    code, found = await findings(lab, "capacity")
    assert code == 0 and [each.partition(":")[0] for each in found] == ["warning", "warning"]


async def test_a_spent_budget_is_explained_to_an_administrator_and_to_a_tenant(lab, tmp_path):
    await lab.nodes(4)
    name = lab.ns  # A budget counts what earlier tests have used in a queue of the same name.
    await lab.queues(queue(name, budgets=[{"resource": "cpu", "hours": 0.001, "whenSpent": "wait"}]))
    await lab.create(pod("spender", 2, queue=name))
    await lab.until_running("spender", 1)
    (file := tmp_path / "late.json").write_text(json.dumps(pod("late", queue=name)))
    kubeconfig = await tenant(lab)

    async def would_wait():
        return (await explained(lab, "-f", file, kubeconfig=kubeconfig))["code"] == "BudgetSpent"

    await lab.until(would_wait, 60)
    assert (await explained(lab, "-f", file))["code"] == "BudgetSpent"
    await lab.create(pod("late", queue=name))
    await lab.until_reason("late", "budget")
    of_admin, of_tenant = await explained(lab, "late"), await explained(lab, "late", kubeconfig=kubeconfig)
    assert of_admin["code"] == of_tenant["code"] == "BudgetSpent" and "budget raised" in of_tenant["remedy"]
    spent, _, rest = of_tenant["numbers"].partition(" ")
    assert float(spent) >= 0.001 and rest == "of 0.001 hours are spent" and lab.running("spender")
