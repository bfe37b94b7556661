import json

import pytest

from muster.cli.demo_preemption import EXAMPLE, LEAVES, NAMESPACE, STEPS, counts, take
from muster.kube.client import path
from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.objects import GPU, driver, executor, gang, job, pod, pods, priority_class, queue, thing

TABLE = [(5, 5, 0, 0), (5, 2, 3, 0), (5, 0, 5, 0), (5, 0, 3, 2), (5, 0, 0, 5), (5, 0, 2, 3)]
AT_ONCE = {"preemption.delay": "1ms"}


async def set_up_example(lab, without=""):
    await lab.nodes(4, 4)
    await lab.box.kubectl("apply", "-f", "-", stdin=(EXAMPLE / "setup.yaml").read_text().replace(without, ""))
    lab.namespaces.append(NAMESPACE)
    await lab.until(lambda: lab.api.find(path("queueusages", name="root.sandbox.tenants")))


async def settles_at(lab, expected, still_for=3):
    await lab.until(lambda: counts(lab.box) == expected)
    await lab.stays(lambda: counts(lab.box) == expected, still_for)


@pytest.mark.slow
async def test_the_six_steps_give_the_table_and_the_simulator_agrees(lab):
    await set_up_example(lab)
    for minute, (step, expected) in enumerate(zip(STEPS, TABLE, strict=True)):
        await take(lab.box, step)
        await settles_at(lab, expected)
        files = EXAMPLE / "setup.yaml", EXAMPLE / "workload.yaml"
        _, output = await lab.muster("simulate", *files, f"--until={minute}m50s", "-o", "json")
        running = {q["path"].rpartition(".")[2]: q["running"] for q in json.loads(output)["runs"][0]["queues"]}
        assert tuple(running.get(leaf, 0) for leaf in LEAVES) == expected
    events = await lab.events("Preempted", NAMESPACE)
    assert len(events) == 3 + 2 + 2 and all("is below its guarantee" in each for each in events)
    assert any(each.startswith("low-") and "preempted for job/normal in namespace" in each for each in events)


async def test_without_the_fence_the_high_tenant_reaches_its_guarantee(lab):
    await set_up_example(lab, without="preemption.policy: fence")
    for step, expected in zip(STEPS, TABLE[:3], strict=False):
        await take(lab.box, step)
        await lab.until(lambda expected=expected: sum(counts(lab.box)) == 10 and counts(lab.box)[2] >= expected[2])
    await take(lab.box, STEPS[3])
    await lab.until(lambda: counts(lab.box)[3] == 3 and sum(counts(lab.box)) == 10)
    await lab.stays(lambda: counts(lab.box)[2] >= 3 and counts(lab.box)[3] == 3, 3)


async def test_without_the_priority_class_nothing_is_preempted(lab):
    await set_up_example(lab)
    for step in (STEPS[0], STEPS[2], STEPS[3]):
        await take(lab.box, step)
    await settles_at(lab, TABLE[4], 0)
    plain = (EXAMPLE / STEPS[5].file).read_text().replace("priorityClassName: urgent", "")
    await lab.box.kubectl("apply", "-f", "-", stdin=plain)
    await lab.until(lambda: len(lab.gated("urgent")) == 10)
    await settles_at(lab, TABLE[4], 4)


async def two_queues(lab, guaranteed):
    await lab.queues(queue("owner", guaranteed=guaranteed), queue("borrower"), properties=AT_ONCE)


async def test_nobody_is_evicted_for_a_pod_that_would_not_fit_and_kube_scheduler_does_not_step_in(lab):
    await lab.nodes(1, 1, 1, 1, **{GPU: 8})
    shielded = queue("shielded", properties={"preemption.policy": "disabled"})
    await lab.queues(queue("owner", guaranteed={GPU: 16}), queue("borrower"), shielded, properties=AT_ONCE)
    await lab.create(priority_class(1000), *pods("firm", 4, 0, gpu=6, queue="shielded"))
    await lab.create(*pods("loose", 4, 0, gpu=2, queue="borrower"))
    await lab.until_running("", 8)
    await lab.create(pod("large", 0, gpu=8, queue="owner", priorityClassName="priority-1000"))
    await lab.until_reason("large", f"not enough {GPU}")
    await lab.stays(lambda: lab.counts("firm", "loose") == (4, 4), 2)
    await lab.create(pod("small", 0, gpu=1, queue="owner"))
    await lab.until_running("small", 1)
    assert lab.counts("firm", "loose") == (4, 3)


@pytest.mark.parametrize(
    ("minimum", "lone", "left"), [(1, 0, (10, 0)), (11, 0, (0, 0)), (10, 1, (10, 0))], ids=["extra", "whole", "cheaper"]
)
async def test_a_victim_gang_keeps_its_minimum_or_goes_whole(lab, minimum, lone, left):
    await lab.nodes(11)
    await two_queues(lab, 1)
    await lab.create(*pods("lone", lone, queue="borrower"), *gang("g", minimum, count=11 - lone, queue="borrower"))
    await lab.until_running("", 11)
    await lab.create(pod("claim", queue="owner"))
    await lab.until_running("claim", 1)
    assert lab.counts("g", "lone") == left


async def test_a_victim_that_will_not_leave_leads_to_a_new_plan_after_its_grace_period(lab):
    await lab.nodes(4, 4)
    await two_queues(lab, 4)
    stubborn = pod("stubborn", 4, queue="borrower", notes={STOP_SECONDS: "999"}, terminationGracePeriodSeconds=2)
    await lab.create(pod("older", 4, queue="borrower"), stubborn)
    await lab.until_running("", 2)
    await lab.create(pod("claim", 4, queue="owner"))
    await lab.until(lambda: lab.pod("stubborn").metadata.deletion_timestamp)
    await lab.stays(lambda: lab.running("older") and lab.gated("claim"), 2)
    (claim,) = await lab.until_running("claim", 1)
    assert claim.spec.node_name != lab.pod("stubborn").spec.node_name
    assert await lab.until(lambda: lab.events("PreemptionReplanned"))


async def test_the_room_stays_the_preemptors_across_a_restart(lab):
    await lab.nodes(4)
    await two_queues(lab, 4)
    await lab.create(*pods("victim", 2, 2, queue="borrower", notes={STOP_SECONDS: "999"}))
    quick, slow = await lab.until_running("victim", 2)
    await lab.create(pod("earlier", 2, queue="borrower"), *gang("claim", 2, 2, queue="owner"))
    await lab.until(lambda: not lab.running("victim"))
    lab.box.reconciler.process.kill()
    await lab.delete(quick, gracePeriodSeconds=0)
    await lab.start_reconciler()
    await lab.stays(lambda: lab.gated("earlier"), 1)
    await lab.delete(slow, gracePeriodSeconds=0)
    await lab.until_running("claim", 2)


async def test_a_disruption_budget_counts_over_all_victims(lab):
    await lab.nodes(3)
    await two_queues(lab, 3)
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "kept"}}}
    await lab.create(*pods("kept", 3, queue="borrower", labels={"app": "kept"}))
    await lab.create(thing("policy/v1", "PodDisruptionBudget", "budget", spec=spec))

    async def allowed():
        return (await lab.api.get(path("poddisruptionbudgets", lab.ns, "budget")))["status"]["disruptionsAllowed"]

    await lab.until_equal(allowed, 1)
    await lab.create(*gang("two", 2, queue="owner"))
    await lab.until_reason("two", "not enough cpu")
    await lab.stays(lambda: len(lab.running("kept")) == 3, 1)
    await lab.create(pod("one", queue="owner"))
    await lab.until_running("one", 1)
    assert len(lab.running("kept")) == 2


async def test_victims_are_evicted_side_by_side_but_one_at_a_time_under_a_disruption_budget(lab):
    under_way, together = set(), set()

    async def allowed():
        return (await lab.api.get(path("poddisruptionbudgets", lab.ns, "budget")))["status"]["disruptionsAllowed"]

    async def watch_evictions(review):
        if review.get("subResource") and not review["object"]["deleteOptions"].get("dryRun"):
            under_way.add(review["name"])
            together.add(tuple(sorted(name.partition("-")[0] for name in under_way)))
            await lab.until(lambda: ("free",) * 4 + ("kept",) in together)
            under_way.remove(review["name"])
        return []

    await lab.add_pod_webhook(lab.ns, watch_evictions, more=["pods/eviction"])
    await lab.nodes(8)
    await two_queues(lab, 8)
    await lab.create(*pods("free", 4, queue="borrower"), *pods("kept", 4, queue="borrower", labels={"app": "kept"}))
    spec = {"minAvailable": 0, "selector": {"matchLabels": {"app": "kept"}}}
    await lab.create(thing("policy/v1", "PodDisruptionBudget", "budget", spec=spec))
    await lab.until_equal(allowed, 4)
    await lab.create(*gang("claim", 8, queue="owner"))
    await lab.until_running("claim", 8)
    assert max(each.count("free") for each in together) == 4 and max(each.count("kept") for each in together) == 1


async def test_a_victim_whose_eviction_is_refused_is_passed_over(lab):
    await lab.nodes(3)
    await two_queues(lab, 2)
    await lab.forbid("pods/eviction", "request.name != 'victim-2'", "this one stays")
    await lab.create(*pods("victim", 3, queue="borrower"))
    await lab.until_running("victim", 3)
    await lab.create(*gang("claim", 2, queue="owner"))
    await lab.until_running("claim", 2)
    assert [each.metadata.name for each in lab.running("victim")] == ["victim-2"]


@pytest.mark.parametrize("restart_policy", ["Never", "OnFailure"])
@pytest.mark.parametrize("as_gang", [False, True], ids=["plain", "gang"])
async def test_a_preempted_job_with_no_retries_runs_again_and_completes(lab, restart_policy, as_gang):
    await lab.nodes(4)
    await two_queues(lab, 4)
    fields = {"queue": "borrower", "restartPolicy": restart_policy, "job_spec": {"backoffLimit": 0}}
    await lab.create(job("victim", 4, as_gang=as_gang, **fields))
    await lab.until_running("victim", 4)
    # One victim is enough. The Job controller waits 10s before it replaces one, and twice as long for each further one.
    await lab.create(*gang("claim", 2, "500m", queue="owner"))
    await lab.until_running("claim", 2)
    await lab.finish("claim")
    await lab.until_running("victim", 4)
    await lab.finish("victim")
    await lab.kubectl("wait", "--for=condition=Complete", "job/victim")


async def test_unused_seats_go_first_then_executors_and_the_driver_stays(lab):
    await lab.nodes(4)
    await two_queues(lab, 3)
    await lab.create(driver("app", (3, 1), queue="borrower"), executor("app", 1), executor("app", 2))
    await lab.until(lambda: len(lab.running()) == 3 and len(lab.held()) == 1)
    for number, left in enumerate([3, 2, 1]):
        await lab.create(pod(f"claim-{number}", queue="owner"))
        await lab.until_running("claim", number + 1)
        assert len(lab.running("app")) == left and lab.running("app-driver") and not lab.placeholders()


async def test_priority_preempts_within_a_leaf_only_where_that_is_switched_on(lab):
    await lab.nodes(1)
    await lab.queues(queue("default"), properties=AT_ONCE)
    await lab.create(priority_class(10), pod("low"))
    await lab.until_running("low", 1)
    await lab.create(pod("high", priorityClassName="priority-10"))
    await lab.until_reason("high", "not enough cpu")
    await lab.stays(lambda: lab.running("low"), 1)
    await lab.queues(queue("default", properties={"preemption.within-queue": "true"}), properties=AT_ONCE)
    await lab.until_running("high", 1)


async def test_a_lowered_max_preempts_after_its_delay_where_that_is_switched_on(lab):
    await lab.nodes(4)
    await lab.queues(queue("default", max=4))
    await lab.create(*pods("p", 4))
    await lab.until_running("p", 4)
    lowered = queue("default", max=2, properties={"quota.preemption.delay": "1s"})
    await lab.queues(lowered, preemption={"quotapreemptionenabled": True})
    assert sorted(each.metadata.name for each in await lab.until_running("p", 2)) == ["p-0", "p-1"]
