import signal

import pytest

from muster.kube.client import MERGE, ApiError, path
from tests.cluster.objects import driver, executor, gang, job, pod, pods, priority_class, queue, replicated


def gang_of_replicas(name, size, cpu, **notes):
    labels, notes = {"muster.sh/gang": name}, {"muster.sh/gang-size": str(size), **notes}
    return replicated("ReplicaSet", name, size, cpu, labels=labels, notes=notes)


async def test_after_a_drain_the_gangs_replacement_gets_the_node_before_the_queue(lab):
    await lab.nodes(4, 4)
    await lab.create(gang_of_replicas("g", 2, 4))
    await lab.until_running("g", 2)
    await lab.create(pod("next", 4))
    await lab.kubectl("drain", "n0")
    await lab.until_reason("g", "lost a seat")
    await lab.cordon("n0", False)
    await lab.until_running("g", 2)
    assert lab.gated("next")


async def test_a_gang_that_stays_broken_is_evicted_whole_at_its_timeout(lab):
    await lab.nodes(4, 4)
    await lab.create(*gang("g", 2, 4, notes={"muster.sh/timeout": "3s"}))
    await lab.until_running("g", 2)
    await lab.create(pod("next", 4))
    await lab.kubelets.remove_node("n0")
    await lab.until_running("next", 1)
    assert "was not whole again within 3s" in (await lab.until(lambda: lab.events("Evicted")))[0]


async def test_a_seat_that_is_stolen_while_the_scheduler_restarts_is_repaired(lab):
    await lab.nodes(1, 2, 2)
    await lab.create(driver("app", (1, 2)))
    await lab.until(lambda: lab.running() and len(lab.held()) == len(lab.placeholders()) == 1)
    seat, scheduler = lab.held()[0].spec.node_name, lab.box.plane.processes["kube-scheduler"]
    scheduler.kill()
    await lab.create(executor("app", 1, 2))
    await lab.until(lambda: lab.pod("app-exec-1") and not lab.gated())
    await lab.create(pod("thief", 2, nodeName=seat), ns=lab.outside)
    scheduler.start()
    assert (await lab.until_running("app-exec", 1))[0].spec.node_name != seat


async def test_a_member_that_an_outsider_preempts_is_replaced(lab):
    await lab.nodes(2, 2, 2)
    await lab.create(priority_class(100), gang_of_replicas("g", 2, 2))
    where = {"kubernetes.io/hostname": (await lab.until_running("g", 2))[0].spec.node_name}
    await lab.create(pod("urgent", 2, priorityClassName="priority-100", nodeSelector=where), ns=lab.outside)
    await lab.until(lambda: lab.running("urgent") and len(lab.running("g")) == 2)


async def test_with_muster_down_pods_and_namespaces_can_be_changed_and_deleted(lab):
    await lab.nodes(2)
    await lab.create(*gang("g", 2), pod("waiting"))
    await lab.until_running("g", 2)
    await lab.until_phase("g", "Running")
    for replica in (lab.box.webhook, lab.box.reconciler):
        replica.process.kill()
    await lab.kubectl("label", "pod", "g-0", "team=ml")
    await lab.kubectl("delete", "pod", "waiting", "g-0")
    await lab.kubectl("delete", "namespace", lab.ns, "--timeout=60s")
    assert not lab.pods()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["stopped", "hanging"])
async def test_without_a_webhook_only_managed_pods_are_refused_and_slipped_executors_are_counted(lab, fault):
    await lab.nodes(8)
    await lab.queues(queue("default", max=3))
    await lab.create(driver("app", (1, 1)))
    await lab.until_running("app", 1)
    lab.box.webhook.process.send(fault)
    try:
        await lab.create(pod("outside"), ns=lab.outside)
        for namespace in ("kube-system", "muster-system"):
            await lab.api.create(path("pods", namespace) + "?dryRun=All", locked_down(pod("own")))
        with pytest.raises(ApiError, match=r"pods\.muster\.sh"):
            await lab.api.once("POST", path("pods", lab.ns), pod("managed"))
        await lab.create(*(executor("app", n) for n in range(3)))
    finally:
        lab.box.webhook.process.kill()
    await lab.until(lambda: lab.events("Evicted"))
    await lab.until(lambda: len(lab.running("app")) == 3 and not lab.placeholders())
    await lab.until_equal(lab.used, 3)


def locked_down(body):
    body["spec"]["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    body["spec"]["containers"][0]["securityContext"] = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    return body


async def test_opting_in_charges_running_pods_and_opting_out_releases_waiting_ones(lab):
    await lab.nodes(8)
    await lab.queues(queue("default", max=2))
    await lab.create(*pods("early", 3), ns=lab.outside)
    await lab.until_running("early", 3)
    await lab.kubectl("label", "namespace", lab.outside, "muster.sh/enabled=true")
    await lab.until_equal(lab.used, 3)
    await lab.create(pod("late"), job("held", 2, as_gang=True), ns=lab.outside)
    await lab.until_reason("late", "max of 2 cpu")
    await lab.api.patch(
        path("namespaces", name=lab.outside), {"metadata": {"labels": {"muster.sh/enabled": None}}}, MERGE
    )
    await lab.until_running("", 6)


async def test_the_audit_finds_no_drift_while_gangs_come_and_go(lab, reconciler_with):
    await reconciler_with("--audit-every=200ms")
    await lab.nodes(4, 4)
    await lab.create(*(each for n in range(8) for each in gang(f"g{n}", 3, seconds=0.5)))
    await lab.until(lambda: len(lab.in_phase("Succeeded")) == 24)
    metric = lab.box.reconciler.metric
    assert await metric("muster_audits_total") > 3 and not await metric("muster_audit_drift_total")
