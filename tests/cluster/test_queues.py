import asyncio
import json
import time

import pytest

from muster.bundled import bundled
from muster.kube.client import MERGE, ApiError, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.conftest import OPERATOR
from tests.cluster.objects import GPU, YK, gang, job, pod, pods, priority_class, queue, queue_file, replicated, thing


async def test_a_parents_max_binds_its_children_and_a_raise_takes_effect_live(lab):
    await lab.nodes(16)
    lab.checker.max_cpu = {"root.ml": 6}
    await lab.queues(queue("ml", queue("a"), queue("b"), max=6))
    await lab.create(*gang("first", 4, queue="a"), *gang("second", 4, queue="b"))
    await lab.until_running("first", 4)
    await lab.until_reason("second", "more than queue root.ml has left under its max of 6 cpu")
    lab.checker.max_cpu = {"root.ml": 8}
    await lab.queues(queue("ml", queue("a"), queue("b"), max=8))
    await lab.until_running("second", 4)
    assert lab.checker.peak_cpu["root.ml"] == 8


async def test_within_a_leaf_priority_goes_before_age(lab):
    await lab.nodes(1)
    await lab.create(priority_class(10), pod("holder"), pod("old"), pod("young"))
    await lab.create(pod("urgent", priorityClassName="priority-10"))
    await lab.until_reason("urgent", "not enough cpu")
    for name in ("holder", "urgent", "old", "young"):
        await lab.until_running(name, 1)
        await lab.finish(name)


async def test_hierarchical_shares_hold_under_turnover_and_the_simulator_agrees(lab, tmp_path):
    queues = queue("a"), queue("b", queue("b1"), queue("b2"))
    await lab.queues(*queues)
    sizes = {"a": {"cpu": 0, "gpu": 1}, "b1": {"cpu": 1}, "b2": {"cpu": 0, "gpu": 1}}
    await lab.create(*(each for leaf, size in sizes.items() for each in pods(leaf, 20, queue=leaf, **size)))
    await lab.until(lambda: all("no nodes" in each.status.condition("PodScheduled").message for each in lab.pods()))
    await lab.nodes(10, **{GPU: 10})
    await lab.until(lambda: lab.counts(*sizes) == (5, 10, 5))
    for turn, leaf in enumerate(["b2", "a", "b1", "b2", "b2", "a", "b2"], 1):
        await lab.kubelets.end(lab.running(f"{leaf}-")[0])
        await lab.until(lambda turn=turn: len(lab.in_phase("Succeeded")) == turn and len(lab.running()) == 20)
        assert lab.counts(*sizes) == (5, 10, 5)

    jobs = [
        {"name": leaf, "queue": leaf, "pods": 20, "gang": False, "resources": {"cpu" if size["cpu"] else GPU: 1}}
        for leaf, size in sizes.items()
    ]
    (tmp_path / "q").write_text(queue_file(*queues))
    (tmp_path / "w").write_text(json.dumps({"nodes": [{"resources": {"cpu": 10, GPU: 10}}], "jobs": jobs}))
    _, output = await lab.muster("simulate", tmp_path / "q", tmp_path / "w", "-o", "json")
    assert tuple(each["running"] for each in json.loads(output)["runs"][0]["queues"]) == lab.counts(*sizes)


async def test_work_that_can_never_fit_blocks_nobody(lab):
    await lab.nodes(4, 4)
    await lab.queues(queue("default", properties={"starvation.delay": "1ms"}))
    await lab.create(pod("huge", 6), *pods("small", 5))
    await lab.until_running("small", 5)
    await lab.until_reason("huge", "no node can fit a pod of 6 cpu, even in an empty cluster")


async def test_a_stream_of_small_jobs_does_not_starve_a_gang_and_resumes_after_it(lab):
    await lab.nodes(2, 2, 2, 2)
    await lab.queues(queue("default", properties={"starvation.delay": "3s"}))

    async def stream():
        for number in range(1000):
            await lab.until(lambda: len(lab.gated("small")) < 3, 60)
            await lab.create(pod(f"small-{number}", seconds=1.5 + number % 5 * 0.3))

    streaming = asyncio.create_task(stream())
    try:
        await lab.until_running("small", 8)
        arrived, before = time.monotonic(), len(lab.in_phase("Succeeded"))
        await lab.create(*gang("large", 4, 2))
        await lab.until_running("large", 4)
        assert time.monotonic() - arrived > 3 and len(lab.in_phase("Succeeded")) > before + 8
        await lab.finish("large")
        await lab.until_running("small", 8)
    finally:
        streaming.cancel()


async def test_acls_and_user_limits_go_by_the_true_submitter_through_controllers(lab):
    await lab.nodes(16)
    limit = {"users": ["ann"], "maxresources": {"cpu": 4}}
    await lab.queues(queue("default", submitacl=" analysts", limits=[limit]), acl="")
    timed = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("cron", 1)["spec"]}}
    for body in (
        job("job", 1),
        replicated("Deployment", "deployment", 1),
        replicated("StatefulSet", "set", 1),
        thing("batch/v1", "CronJob", "cron", spec=timed),
    ):
        await lab.create_as("ann", body, "analysts")
    # The controller catches up on a run that it believes it has missed.
    long_ago = {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}
    await lab.api.patch(path("cronjobs", lab.ns, "cron", "status"), long_ago, MERGE)
    assert {each.metadata.annotations["muster.sh/user"] for each in await lab.until_running("", 4)} == {"ann"}
    await lab.create_as("ann", pod("more"), "analysts")
    await lab.until_reason("more", "user ann in queue root.default")

    with pytest.raises(SandboxError, match="user 'bob' may not submit"):
        await lab.create_as("bob", pod("bob"))
    forged = {"muster.sh/user": "ann", "muster.sh/groups": '["analysts"]'}
    assert "its pods will be refused: " in await lab.create_as("bob", job("forged", 1, notes=forged))
    stored = await lab.api.get(path("jobs", lab.ns, "forged"))
    assert stored["spec"]["template"]["metadata"]["annotations"]["muster.sh/user"] == "bob"
    await lab.create_as(OPERATOR, pod("for-carl", notes=forged | {"muster.sh/user": "carl"}))
    assert (await lab.until_running("for-carl", 1))[0].metadata.annotations["muster.sh/user"] == "carl"


async def test_a_rule_creates_a_queue_that_takes_the_namespaces_quota(lab):
    await lab.nodes(8)
    rule = {"name": "tag", "value": "namespace", "create": True}
    await lab.queues(queue("other"), placementrules=[{"name": "provided"}, rule])
    limited = await lab.namespace(annotations={f"{YK}namespace.quota": '{"cpu": "1.5"}'})
    await lab.create(*pods("p", 2), ns=limited)
    await lab.until_reason("p", f"queue root.{limited} has left under its max of 1.5 cpu")
    assert "did you mean root.other?" in await lab.kubectl("create", "-f", "-", stdin=pod("typo", queue="otter"))


async def test_the_last_good_tree_stays_in_force_across_a_restart(lab):
    lab.expected_errors.append("the last good queue tree stays in force")
    await lab.nodes(8)
    await lab.queues(queue("default", max=2))
    lab.box.webhook.process.kill()
    await lab.api.patch(path("configmaps", "muster-system", "muster-queues"), {"data": {"queues.yaml": "nonsense: ["}})
    lab.box.webhook.process.start()
    await lab.restart_reconciler()
    await lab.box.webhook.ready()
    await lab.create(*pods("p", 3))
    await lab.until_reason("p", "max of 2 cpu")
    assert await lab.box.reconciler.metric("muster_queue_file_valid") == 0


async def test_a_removed_queue_drains_and_a_lowered_max_evicts_nothing(lab):
    await lab.nodes(8)
    await lab.queues(queue("old", max=1), queue("tight", max=4))
    await lab.create(*pods("old", 2, queue="old"), *pods("tight", 3, queue="tight"))
    await lab.until(lambda: lab.counts("old", "tight") == (1, 3))
    await lab.queues(queue("tight", max=1))
    with pytest.raises(ApiError, match="does not exist"):
        await lab.create(pod("late", queue="old"))
    await lab.restart_reconciler()
    await lab.stays(lambda: lab.counts("old", "tight") == (1, 3), 1)
    for name in ("old-0", "old-1"):
        await lab.until_running(name, 1)
        await lab.finish(name)
    await lab.until_equal(lambda: lab.api.find(path("queueusages", name="root.old")), None)


async def test_the_example_organisation_applies_without_a_warning(lab):
    assert "Warning" not in await lab.box.kubectl("apply", "-f", bundled("examples") / "queues" / "queues.yaml")
    stored = await lab.until(lambda: lab.api.find(path("queueusages", name="root.ml.research.nlp")))
    assert stored["spec"]["configured"]


async def test_without_a_queue_file_a_pod_that_names_a_queue_is_told_where_it_goes(lab):
    said = await lab.kubectl("create", "-f", "-", stdin=pod("lost", queue="nlp"))
    assert f"Warning: there is no queue file, so it goes to root.{lab.ns}" in said.replace("muster: ", "")
    assert "Warning" not in await lab.kubectl("create", "-f", "-", stdin=pod("found", queue=lab.ns))
