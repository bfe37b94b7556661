"""Under default settings muster stops only what it must (P12), and Kubernetes' own deadlines stay Kubernetes' (P11)."""

import pytest

from muster.kube.client import MERGE, path
from muster.sandbox.kubelet import NEVER_STARTS
from tests.cluster.objects import KUEUE_LIMIT, gang, job, limited, pod, queue, replicated

TIMEOUT = "muster.sh/timeout"
AT_ONCE = {"preemption.delay": "1s"}


async def job_of(lab, name):
    return await lab.api.get(path("jobs", lab.ns, name))


async def until_job(lab, name, condition):
    async def has_it():
        found = await job_of(lab, name)
        return condition in [each["type"] for each in found["status"].get("conditions", ())] and found

    return await lab.until(has_it, 40)


def deployment_gang(name, size, cpu, **fields):
    notes = {"muster.sh/gang-size": str(size), **fields.pop("notes", {})}
    return replicated("Deployment", name, size, cpu, labels={"muster.sh/gang": name}, notes=notes, **fields)


async def drain(lab, victim):
    await lab.cordon(victim.spec.node_name)
    await lab.evict(victim)


@pytest.mark.slow
async def test_a_deadline_on_a_jobs_pods_lets_the_job_try_again(lab):
    await lab.nodes(4)
    await lab.create(job("retry", 1, activeDeadlineSeconds=2))
    await lab.until(lambda: lab.in_phase("Failed", "retry") and lab.running("retry"), 40)
    await lab.finish("retry")
    assert "activeDeadlineSeconds" not in (await until_job(lab, "retry", "Complete"))["spec"]


async def test_a_deadline_that_is_raised_is_not_enforced_at_its_old_value(lab):
    await lab.nodes(4)
    await lab.create(job("long", 2, as_gang=True, job_spec={"activeDeadlineSeconds": 6}))
    await lab.until_running("long", 2)
    await lab.api.patch(path("jobs", lab.ns, "long"), {"spec": {"activeDeadlineSeconds": 3600}}, MERGE)
    await lab.stays(lambda: len(lab.running("long")) == 2, 7)
    assert (await job_of(lab, "long"))["spec"]["activeDeadlineSeconds"] == 3600


async def test_one_slow_trial_does_not_fail_a_sweep(lab):
    await lab.nodes(4)
    sweep = job("sweep", 3, job_spec={"parallelism": 1, "completionMode": "Indexed", "backoffLimitPerIndex": 0})
    await lab.create(limited(sweep, "3s"))
    for index in (1, 2):
        await lab.until_running(f"sweep-{index}", 1)
        await lab.finish(f"sweep-{index}")
    status = (await until_job(lab, "sweep", "Failed"))["status"]
    assert (status["completedIndexes"], status["failedIndexes"]) == ("1,2", "0")


async def test_a_bare_pod_that_always_restarts_is_bound_by_the_max_and_told_so(lab):
    await lab.nodes(4)
    await lab.queues(queue("short", properties={"time.limit.default": "1s", "time.limit.max": "2s"}))
    said = await lab.kubectl("create", "-f", "-", stdin=pod("bare", queue="short", restartPolicy="Always"))
    assert "it will be stopped after 2s" in said
    await lab.until_equal(lambda: lab.events("TimeLimitExceeded"), ["bare: it has run for its time limit of 2s"])


@pytest.mark.slow
async def test_kueues_limit_adds_up_across_a_preemption_and_a_restart(lab):
    await lab.nodes(2)
    await lab.queues(queue("low"), queue("owner", guaranteed=2, properties=AT_ONCE))
    body = job("train", 2, as_gang=True, queue="low")
    body["metadata"]["labels"][KUEUE_LIMIT] = "600"
    await lab.create(body)
    name = (await lab.until_running("train", 2))[0].metadata.labels["muster.sh/gang"]
    await lab.create(pod("owner", 2, queue="owner"))
    await lab.until_running("owner", 1)
    await lab.until_phase(name, "Queued")
    ran = (await lab.record(name))["ranBeforeSeconds"]
    await lab.restart_reconciler()
    await lab.finish("owner")

    async def limit():
        return (await lab.record(name)).get("timeLimitSeconds")

    assert ran >= 1 and await lab.until(limit) == pytest.approx(600 - ran)


async def test_a_drained_gang_takes_its_guarantee_back_and_keeps_its_other_member(lab):
    await lab.nodes(4, 4, 4)
    await lab.queues(queue("owner", guaranteed=8, properties={"preemption.delay": "1h"}), queue("low"))
    await lab.create(deployment_gang("train", 2, 4, queue="owner"))
    lost, kept = await lab.until_running("train", 2)
    await lab.create(pod("borrower", 4, queue="low"))
    await lab.until_running("borrower", 1)
    await drain(lab, lost)
    await lab.until(lambda: not lab.pods("borrower") and lab.counts("train") == (2,))
    assert lab.pod(kept.metadata.name) in lab.running("train") and not await lab.events("GangBroken")


@pytest.mark.slow
async def test_a_gang_is_repaired_by_a_reconciler_that_returns_after_its_timeout(lab):
    await lab.nodes(4, 4)
    members = gang("train", 2, 4, count=3, notes={TIMEOUT: "4s"})
    await lab.create(*members[:2])
    await lab.until_running("train", 2)
    await lab.finish("train-0", exit_code=1)

    async def is_broken():
        return "repairDeadline" in await lab.record("train")

    await lab.until(is_broken)
    lab.box.reconciler.process.kill()
    await lab.create(members[2])
    await lab.until(lambda: lab.gated("train-2"))
    await lab.stays(lambda: lab.gated("train-2"), 5)
    await lab.start_reconciler()
    assert sorted(each.metadata.name for each in await lab.until_running("train", 2)) == ["train-1", "train-2"]


@pytest.mark.parametrize(
    "slow", [{"notes": {NEVER_STARTS: "ContainerCreating"}}, {"schedulerName": "nobody"}], ids=["pull", "no scheduler"]
)
async def test_slow_members_keep_their_room_until_other_work_waits_for_it(lab, slow):
    await lab.nodes(2)
    await lab.create(*gang("slow", 2, **slow | {"notes": {TIMEOUT: "1s", **slow.get("notes", {})}}))
    await lab.until(lambda: lab.events("SlowToStart"))
    await lab.stays(lambda: len(lab.pods("slow")) == 2, 5)
    await lab.create(pod("rival", 2))
    await lab.until_running("rival", 1)
    assert "did not start in time" in (await lab.until(lambda: lab.events("GangBroken")))[0]


async def test_a_gang_from_before_the_opt_in_gets_one_pod_replaced(lab):
    await lab.nodes(3)
    await lab.create(deployment_gang("web", 3, 1), ns=lab.outside)
    first, *_ = await lab.until_running("web", 3)
    await lab.api.patch(path("namespaces", name=lab.outside), {"metadata": {"labels": {"muster.sh/enabled": "true"}}})
    await lab.until_equal(lab.used, 3)
    lab.kubelets.listeners.clear()  # The checker would take one pod of three for a gang that starts in part.
    await lab.delete(first)
    await lab.until(lambda: not lab.pod(first.metadata.name) and lab.counts("web") == (3,), 9)


async def test_two_jobs_that_admission_makes_larger_take_turns_under_a_resource_quota(lab):
    await lab.nodes(16)
    await lab.add_quota(5)
    await lab.mutate_pods([{"op": "add", "path": "/spec/containers/0/resources/requests/cpu", "value": "2"}])
    lab.box.reconciler.process.kill()  # So that both are resumed before either has shown its real size.
    await lab.create(job("one", 2, as_gang=True), job("two", 2, as_gang=True))
    await lab.start_reconciler()
    seen = set()
    await lab.until(lambda: seen.add(lab.counts("one", "two")) or 2 in lab.counts("one", "two"), 40)
    first, second = ("one", "two") if lab.counts("one") == (2,) else ("two", "one")
    assert not lab.running(second) and (1, 1) not in seen
    await lab.finish(first)
    await lab.until_running(second, 2, 40)


async def test_a_paused_queue_replaces_a_drained_pod_and_admits_nothing_new(lab):
    await lab.nodes(4, 4)
    await lab.queues(queue("team"))
    await lab.create(replicated("Deployment", "web", 1, queue="team"))
    (lost,) = await lab.until_running("web", 1)
    await lab.queues(queue("team"), properties={"paused": "true"})
    await lab.create(pod("new", queue="team"))
    await lab.until_reason("new", "paused")
    await drain(lab, lost)
    await lab.until(lambda: not lab.pod(lost.metadata.name) and lab.running("web"))
    assert lab.gated("new")
