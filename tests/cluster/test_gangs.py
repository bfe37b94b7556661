import asyncio
import time

import pytest

from muster.kube.client import path
from tests.cluster.checker import cpu_of, gang_of, seats_of
from tests.cluster.objects import (
    driver,
    executor,
    gang,
    member,
    pod,
    pods,
    priority_class,
    queue,
    task_groups,
    yunikorn_pod,
)


async def test_ten_spark_jobs_on_room_for_one_take_turns(lab):
    await lab.nodes(3)

    async def play(app):
        await lab.create(driver(app, (1, 2)))
        await lab.until_running(f"{app}-driver", 1, timeout=90)
        assert len(lab.running()) == 1 and len(lab.placeholders(app)) == len(lab.placeholders()) == 1
        await lab.create(executor(app, 1, 2))
        await lab.until_running(app, 2)
        await lab.finish(f"{app}-exec")
        await lab.finish(app)

    await asyncio.gather(*(play(f"app{n}") for n in range(10)))
    await lab.until(lambda: len(lab.in_phase("Succeeded")) == 20 and not lab.placeholders())


@pytest.mark.parametrize("queues", [("a", "a"), ("a", "b")], ids=["one queue", "two queues"])
async def test_interleaved_gangs_run_one_after_the_other(lab, queues):
    await lab.nodes(4, 4, 4, 4)
    await lab.queues(queue("a"), queue("b"))
    for pair in zip(gang("first", 4, 4, queue=queues[0]), gang("second", 4, 4, queue=queues[1]), strict=True):
        await lab.create(*pair)
    await lab.until_running("first", 4)
    await lab.until_reason("second", "waiting for nodes with room")
    assert len(lab.gated("second")) == 4 and not lab.placeholders()
    await lab.until_phase("first", "Running")
    await lab.until_phase("second", "Queued")
    table = (await lab.kubectl("get", "gangs")).splitlines()
    assert table[0].split() == ["NAME", "QUEUE", "PHASE", "MIN", "HELD", "RUNNING", "AGE", "EXPECTED", "REASON"]
    assert table[2].split()[:6] == ["second", f"root.{queues[1]}", "Queued", "4", "0", "0"]

    await lab.finish("first")
    await lab.until_running("second", 4)
    await lab.until_phase("first", "Finished")


@pytest.mark.parametrize("ending", ["succeeds", "fails", "is deleted while muster is down"])
async def test_seats_go_when_the_driver(lab, ending):
    await lab.nodes(4, 4)
    await lab.create(driver("app", (4, 1)))
    (running,) = await lab.until_running("app-driver", 1)
    await lab.until_equal(lab.used, 5)
    if ending in ("succeeds", "fails"):
        await lab.finish("app", exit_code=int(ending == "fails"))
    else:
        lab.box.reconciler.process.kill()
        await lab.delete(running, gracePeriodSeconds=0)
        await lab.start_reconciler()
    await lab.until(lambda: not lab.placeholders())
    await lab.until_equal(lab.used, 0)


@pytest.mark.parametrize("fault", ["evicted", "node lost", "preempted"])
async def test_a_lost_placeholder_is_replaced_and_the_gang_starts_whole(lab, fault):
    await lab.nodes(4, 4, 4)
    groups = task_groups(head=(1, 0), worker=(2, 4))
    await lab.create(member("head", "g", "head", 0, groups=groups, nodeSelector={"kubernetes.io/hostname": "n2"}))
    await lab.until(lambda: lab.running("head") and len(lab.held()) == 2)
    lost = next(each for each in lab.held() if each.spec.node_name != "n2")
    node = lost.spec.node_name
    if fault == "evicted":
        await lab.cordon(node)
        await lab.api.delete(path("pods", "muster-placeholders", lost.metadata.name))
    elif fault == "node lost":
        await lab.kubelets.remove_node(node)
    else:
        urgent = pod("daemon", 4, priorityClassName="priority-1000", nodeSelector={"kubernetes.io/hostname": node})
        await lab.create(priority_class(1000), urgent, ns=lab.outside)
    others = {"n0", "n1", "n2"} - {node}
    await lab.until(lambda: {each.spec.node_name for each in lab.held()} == others)

    await lab.create(*(member(f"worker-{n}", "g", "worker", 4) for n in range(2)))
    assert {each.spec.node_name for each in await lab.until_running("worker", 2)} == others


async def test_a_gang_needs_its_resource_quota_only_once(lab):
    await lab.nodes(4, 4, 4, 4)
    await lab.add_quota(4)
    await lab.create(*gang("g", 4))
    await lab.until_running("g", 4)


async def test_half_made_gangs_name_the_resource_quota_that_blocks_them(lab):
    await lab.nodes(4, 4, 4, 4)
    await lab.add_quota(4)
    await lab.create(*gang("a", 4, count=2), *gang("b", 4, count=2))
    await lab.until_reason("a", "ResourceQuota team")
    await lab.until_reason("b", "ResourceQuota team")


async def test_declared_gangs_take_turns_in_a_resource_quota(lab):
    await lab.nodes(4, 4, 4, 4)
    await lab.add_quota(5)
    await lab.create(driver("a", (3, 1)), driver("b", (3, 1)))
    await lab.until_running("a", 1)
    await lab.until_reason("b", "ResourceQuota team")
    await lab.create(*(executor("a", n) for n in range(3)))
    await lab.until_running("a", 4)
    await lab.finish("a")
    await lab.until(lambda: lab.running("b") and len(lab.held("b")) == 3)


async def test_no_outsider_gets_in_during_a_hand_over_on_an_exactly_full_node(lab):
    await lab.nodes(5, pods=5)
    lab.kubelets.stop_seconds = 2
    await lab.create(driver("app", (4, 1)))
    await lab.until(lambda: lab.running("app") and len(lab.held()) == 4)
    await lab.create(*pods("outsider", 5), ns=lab.outside)
    await lab.until(lambda: all(each.unschedulable for each in lab.pods("outsider")))
    for number in range(4):
        await lab.create(executor("app", number))
        await lab.create(pod(f"outsider-late{number}"), ns=lab.outside)
    await lab.until_running("app", 5)
    assert not any(each.spec.node_name for each in lab.pods("outsider"))


async def test_forty_members_that_arrive_one_by_one_all_get_their_seats(lab):
    await lab.nodes(7, 7, 7, 7, 8, 8)
    apps = ["a", "b", "c", "d"]
    await lab.create(*(driver(app, (10, 1)) for app in apps))
    await lab.until(lambda: len(lab.running()) == 4 and len(lab.held()) == 40)
    assert len({(each.spec.node_name, gang_of(each)) for each in lab.held()}) > 6  # Gangs share nodes.
    await lab.create(*pods("outsider", 10), ns=lab.outside)
    await lab.until(lambda: all(each.unschedulable for each in lab.pods("outsider")))
    for number in range(10):
        await lab.create(*(executor(app, number) for app in apps))
    await lab.until(lambda: len(lab.running()) == 44, 60)
    assert not any(each.spec.node_name for each in lab.pods("outsider"))


async def test_a_hard_gang_that_cannot_fit_fails_clearly_and_its_id_can_be_used_again(lab):
    await lab.nodes(4)
    policy = "placeholderTimeoutInSeconds=2 gangSchedulingStyle=Hard"
    for attempt in range(2):
        groups = task_groups(w=(3, 2))
        await lab.create(*(yunikorn_pod(f"try{attempt}-{n}", "id", "w", groups, 2, policy=policy) for n in range(3)))
        await lab.until(lambda attempt=attempt: len(lab.in_phase("Failed", f"try{attempt}")) == 3)
    assert {each.status.reason for each in lab.pods()} == {"ResourceReservationTimeout"}
    assert "even in an empty cluster" in lab.pods()[0].status.message
    await lab.until(lambda: not lab.gated())
    assert len(await lab.until(lambda: lab.events("GangTimedOut"))) <= 2
    assert not lab.checker.placeholders_made

    await lab.create(*(yunikorn_pod(f"good-{n}", "id", "w", task_groups(w=(2, 2)), 2, policy=policy) for n in range(2)))
    assert {each.spec.scheduler_name for each in await lab.until_running("good", 2)} == {"default-scheduler"}


async def test_a_soft_gang_goes_on_as_lone_pods_after_its_timeout(lab):
    await lab.nodes(4)
    groups, policy = task_groups(w=(3, 2), idle=(0, 1)), "placeholderTimeoutInSeconds=2"
    started = time.monotonic()
    await lab.create(*(yunikorn_pod(f"soft-{n}", "id", "w", groups, 2, policy=policy) for n in range(3)))
    await lab.until_running("soft", 2)
    assert time.monotonic() - started >= 2
    await lab.finish("soft")
    await lab.until_running("soft", 1)


async def test_an_app_id_without_task_groups_is_no_gang(lab):
    await lab.nodes(2)
    await lab.create(*pods("app", 3, labels={"applicationId": "app"}))
    await lab.until_running("app", 2)
    assert not lab.checker.placeholders_made and not await lab.record("app")


async def test_unused_seats_are_dropped_at_the_timeout(lab):
    await lab.nodes(4)
    await lab.create(driver("app", (3, 1), notes={"muster.sh/timeout": "4s"}), executor("app", 1))
    await lab.until(lambda: len(lab.running()) == 2 and len(lab.held()) == 2)
    await lab.create(pod("next", 2))
    await lab.until_running("next", 1)
    assert len(lab.running("app")) == 2 and not lab.placeholders()


async def test_members_beyond_the_minimum_start_one_by_one(lab):
    await lab.nodes(4)
    await lab.create(*gang("g", 2, count=1))
    await lab.until_reason("g", "waiting for all 2 members")
    await lab.create(*gang("g", 2, count=6)[1:])
    first, *_ = await lab.until_running("g", 4)
    await lab.until_reason("g", "not enough cpu")
    await lab.kubelets.end(first)
    await lab.until(lambda: len(lab.running()) == 4 and len(lab.gated()) == 1)


async def test_lone_pods_are_packed_so_that_whole_nodes_stay_free(lab):
    await lab.nodes(4, 4, 4, 4)
    await lab.create(*pods("small", 4))
    assert len({each.spec.node_name for each in await lab.until_running("small", 4)}) == 1
    assert not lab.checker.placeholders_made
    await lab.create(*gang("large", 3, 4))
    await lab.until_running("large", 3)


async def test_a_gang_in_a_nominating_queue_needs_no_placeholders_unless_members_are_missing(lab):
    await lab.nodes(4, 4)
    await lab.queues(queue("default", properties={"gang.reservation": "nomination"}))
    await lab.create(*gang("whole", 4))
    await lab.until_running("whole", 4)
    assert not lab.checker.placeholders_made
    await lab.create(driver("app", (2, 1)))
    await lab.until(lambda: lab.running("app") and len(lab.held()) == 2)


async def test_one_gang_that_cannot_start_stalls_nobody(lab):
    await lab.nodes(4)
    await lab.create(*gang("nowhere", 2, nodeSelector={"pool": "none"}), *gang("short", 3, count=1), *gang("good", 2))
    await lab.until_running("good", 2)
    await lab.until_reason("nowhere", "node selector, node affinity or volumes (pool)")
    assert any(each.startswith("nowhere-0: ") for each in await lab.until(lambda: lab.events("Waiting")))


async def test_a_restart_keeps_seats_deadlines_and_the_order_of_the_line(lab):
    await lab.nodes(4)
    await lab.create(driver("app", (3, 1)), *gang("second", 2, 2), *gang("third", 2, 2))
    await lab.until(lambda: lab.running("app") and len(lab.held()) == 3 and "cpu" in lab.reason("third"))
    await lab.until_phase("app", "Running")
    before, held = await lab.record("app"), {each.metadata.uid for each in lab.held()}
    await lab.restart_reconciler()
    await lab.create(executor("app", 1))
    await lab.until_running("app", 2)
    assert {each.metadata.uid for each in lab.held()} < held
    assert (await lab.record("app"))["deadline"] == before["deadline"]
    await lab.finish("app")
    await lab.until_running("second", 2)
    assert len(lab.gated("third")) == 2


async def test_members_on_one_node_share_a_placeholder_of_their_summed_size(lab):
    await lab.nodes(3, 2)
    await lab.create(*gang("g", 5))
    await lab.until_running("g", 5)
    assert sorted((cpu_of(each), seats_of(each)) for each in lab.checker.placeholders_made) == [(2, 2), (3, 3)]
