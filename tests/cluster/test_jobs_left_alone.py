"""Opting in changes only when a Job's pods start (P11)."""

import pytest

from muster.kube import edits
from muster.kube.client import MERGE, path
from tests.cluster.objects import job, pod, pods, priority_class, queue, replicated, thing

QUICK = {"preemption.delay": "1s"}
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
KUEUE = "kueue.x-k8s.io/"


async def stored(lab, name="j"):
    return await lab.api.get(path("jobs", lab.ns, name))


async def is_unmarked(lab):
    return "muster.sh/held" not in (await stored(lab))["metadata"]["annotations"]


async def queued(lab, body):
    """Applied behind a pod that fills the cluster."""
    await lab.nodes(2)
    await lab.create(pod("holder", 2))
    await lab.until_running("holder", 1)
    await lab.kubectl("apply", "-f", "-", stdin=body)
    await lab.until(lambda: lab.events("Waiting"))


async def test_a_jobs_policies_stay_as_written_and_a_drain_counts_as_without_muster(lab):
    await lab.nodes(2)
    body = job("j", 1, job_spec={"podReplacementPolicy": "TerminatingOrFailed", "backoffLimit": 0})
    for _ in range(2):
        await lab.kubectl("apply", "-f", "-", stdin=body)
    spec = (await stored(lab))["spec"]
    assert (spec["podReplacementPolicy"], spec.get("podFailurePolicy")) == ("TerminatingOrFailed", None)
    await lab.evict(*await lab.until_running("j", 1))
    await lab.kubectl("wait", "--for=condition=Failed", "job/j")


@pytest.mark.parametrize("as_gang", [False, True])
async def test_a_pod_that_stays_terminating_on_a_dead_node_is_replaced_also_at_the_max(lab, as_gang):
    await lab.nodes(1, 1, 1)
    await lab.queues(queue("default", max=2))
    await lab.create(job("j", 2, as_gang=as_gang))
    lost, _ = await lab.until_running("j", 2)
    lab.checker.lost_nodes.add(lost.spec.node_name)
    await lab.kubelets.cut_off(lost.spec.node_name)
    await lab.evict(lost)
    await lab.until(lambda: len(lab.running("j")) == 2 and len(lab.pods("j")) == 3, 40)  # The Job backs off for 10s.


@pytest.mark.parametrize(
    "fields",
    [
        {"job_spec": {"backoffLimit": 0}},
        {"job_spec": {"backoffLimit": 0}, "restartPolicy": "OnFailure"},
        {"job_spec": {"completionMode": "Indexed", "backoffLimitPerIndex": 0}},
        {"job_spec": {"backoffLimit": 0, "podFailurePolicy": {"rules": [IGNORE]}}},  # As an earlier release left it.
    ],
    ids=["never", "on-failure", "indexed", "rewritten"],
)
async def test_part_of_a_job_is_preempted_with_no_lost_retry_and_no_back_off(lab, fields):
    await lab.nodes(8)
    await lab.queues(queue("p", queue("a", guaranteed=3), queue("b", guaranteed=3), max=6), properties=QUICK)
    await lab.create(job("j", 6, queue="a", **fields))
    await lab.until_running("j", 6)
    await lab.create(*pods("claim", 3, queue="b"))
    await lab.until(lambda: lab.counts("j", "claim") == (3, 3))
    await lab.finish("claim")
    await lab.until_running("j", 6)  # Three failures would back off for 40s.
    assert not (await stored(lab))["status"].get("failed")


async def test_a_pod_whose_eviction_never_came_gets_its_finalizer_back_after_a_crash(lab):
    await lab.nodes(1)
    await lab.create(job("j", 1))
    (running,) = await lab.until_running("j", 1)
    lab.box.reconciler.process.kill()
    await edits.untrack(lab.api, lab.ns, running.metadata.name, running.metadata.uid)
    await lab.until(lambda: not lab.running("j")[0].metadata.finalizers)
    await lab.start_reconciler()
    await lab.until(lambda: lab.running("j")[0].metadata.finalizers == (edits.JOB_TRACKING,))
    await lab.finish("j")
    await lab.kubectl("wait", "--for=condition=Complete", "job/j")


async def test_a_pod_whose_eviction_is_refused_keeps_its_finalizer(lab):
    await lab.nodes(1)
    await lab.queues(queue("a"), queue("b", guaranteed=1), properties=QUICK)
    await lab.forbid("pods/eviction", "request.dryRun || object.?deleteOptions.?dryRun.hasValue()", "not now")
    await lab.create(job("j", 1, queue="a"))
    await lab.until_running("j", 1)
    await lab.create(pod("claim", queue="b"))
    await lab.until(lambda: lab.events("PreemptionReplanned"))
    meta = (await lab.api.get(path("pods", lab.ns, lab.running("j")[0].metadata.name)))["metadata"]
    assert meta["finalizers"] == [edits.JOB_TRACKING] and "muster.sh/untracked" not in meta["annotations"]


@pytest.mark.parametrize("how", ["patch", "client", "apply", "server-side", "resume-first", "while-muster-is-down"])
async def test_a_user_suspends_a_job_that_muster_holds(lab, how):
    body, url = job("j", 2, as_gang=True), path("jobs", lab.ns, "j")
    await queued(lab, body)
    body["spec"]["suspend"] = True
    if how == "while-muster-is-down":
        lab.box.webhook.process.kill()
    if how in ("resume-first", "while-muster-is-down"):
        await lab.api.patch(url, {"spec": {"suspend": False}}, MERGE)
        await lab.until(lambda: is_unmarked(lab))
    match how:
        case "patch":
            assert "leaves its queue" in await lab.kubectl("patch", "job/j", "-p", '{"spec": {"suspend": true}}')
        case "apply":
            await lab.kubectl("apply", "-f", "-", stdin=body)
        case "server-side":
            await lab.kubectl("apply", "--server-side", "--field-manager=flux", "-f", "-", stdin=body)
        case _:
            await lab.api.patch(url, {"spec": {"suspend": True}}, MERGE)
    if how == "while-muster-is-down":
        lab.box.webhook.process.start()
        await lab.box.webhook.ready()
    await lab.finish("holder")
    await lab.create(pod("after", 2))
    await lab.until_running("after", 1)
    await lab.finish("after")
    assert (await stored(lab))["spec"]["suspend"] and not lab.running("j")
    await lab.api.patch(url, {"spec": {"suspend": False}}, MERGE)
    await lab.until_running("j", 2)


async def test_other_edits_leave_a_held_job_in_its_queue(lab):
    body = job("j", 2, as_gang=True)
    await queued(lab, body)
    await lab.kubectl("apply", "-f", "-", stdin=body)
    for _ in range(2):
        await lab.kubectl("label", "--overwrite", "job/j", "team=ml")
        await lab.kubectl("apply", "--server-side", "--field-manager=flux", "-f", "-", stdin=body)
    await lab.finish("holder")
    await lab.until_running("j", 2)


@pytest.mark.parametrize(
    "marks",
    [{"labels": {"airflow_version": "3.3.2", "muster.sh/gang": "j"}}, {"notes": {"muster.sh/wait-as": "pods"}}],
    ids=["airflow", "annotation"],
)
async def test_a_job_can_wait_as_pods_that_keep_their_labels(lab, marks):
    await lab.nodes(3)
    await lab.queues(queue("default"), queue("b", guaranteed=2), properties=QUICK)
    await lab.create(pod("holder", 2), job("j", 2, as_gang=True, job_spec={"backoffLimit": 0}, **marks))
    await lab.until_reason("j", "to fit 2 pods")
    await lab.finish("holder")
    assert all(
        marks.get("labels", {}).items() <= each.metadata.labels.items() for each in await lab.until_running("j", 2)
    )
    assert "does not wait" in (await lab.muster("explain", "-n", lab.ns, "job/j"))[1]
    await lab.create(pod("claim", 2, queue="b"))
    await lab.until(lambda: lab.running("claim") and len(lab.gated("j")) == len(lab.pods("j")) == 2)
    found = await stored(lab)
    assert found["metadata"]["generation"] == 1 and not found["status"].get("failed")
    await lab.finish("claim")
    await lab.until_running("j", 2)


async def test_a_job_for_kueue_is_a_gang_in_its_queue_and_survives_being_applied_again(lab):
    await lab.queues(queue("default"), queue("team"))
    body = job("j", 2, job_spec={"suspend": True})
    body["metadata"]["labels"] = {f"{KUEUE}queue-name": "team"}
    await queued(lab, body)
    assert not lab.pods("j")
    await lab.finish("holder")
    await lab.until_running("j", 2)
    await lab.until_equal(lambda: lab.used("root.team"), 2)
    await lab.kubectl("apply", "-f", "-", stdin=body)
    assert not (await stored(lab))["spec"]["suspend"]


@pytest.mark.parametrize("kind", ["WorkloadPriorityClass", "PriorityClass"])
async def test_kueues_priority_label_orders_the_queue(lab, kind):
    await lab.nodes(2)
    await lab.install_kinds("kueue.x-k8s.io/v1beta1", "WorkloadPriorityClass", scope="Cluster")
    of_kueue = thing("kueue.x-k8s.io/v1beta1", kind, "priority-7", value=7)
    await lab.create(priority_class(7) if kind == "PriorityClass" else of_kueue, pod("holder", 2))
    low, high = job("low", 2), job("high", 2)
    low["metadata"]["labels"] = {f"{KUEUE}queue-name": "q"}
    high["metadata"]["labels"] = {f"{KUEUE}queue-name": "q", f"{KUEUE}priority-class": "priority-7"}

    async def is_known():
        return "no effect" not in await lab.kubectl("create", "--dry-run=server", "-f", "-", stdin=high)

    await lab.until(is_known)
    await lab.create(low, high)
    await lab.until(lambda: lab.events("Waiting"))

    async def priorities():
        return sorted(each["spec"]["priority"] for each in (await lab.api.get(path("gangs", lab.ns)))["items"])

    await lab.until_equal(priorities, [0, 7])
    await lab.finish("holder")
    assert {each.metadata.annotations["muster.sh/priority"] for each in await lab.until_running("high", 2)} == {"7"}


async def test_a_job_that_something_else_manages_holds_no_seats(lab):
    await lab.nodes(2)
    found = await lab.create(job("j", 2, as_gang=True, job_spec={"managedBy": "kueue.x-k8s.io/multikueue"}))
    if "managedBy" not in found["spec"]:
        pytest.skip("this Kubernetes has no managedBy")
    await lab.create(pod("after", 2))
    await lab.until_running("after", 1)
    assert not found["spec"]["suspend"] and not lab.checker.placeholders_made


@pytest.mark.parametrize("key", ["muster.sh/queue", f"{KUEUE}queue-name"])
async def test_a_deployment_follows_its_queue_label_under_apply(lab, key):
    await lab.nodes(4)
    await lab.queues(queue("default"), queue("a"), queue("b"))
    body = replicated("Deployment", "web", 1)
    for name in ("a", "b", None):
        body["metadata"]["labels"] = {key: name} if name else {}
        await lab.kubectl("apply", "-f", "-", stdin=body)
        await lab.until_equal(lambda name=name: lab.used(f"root.{name or 'default'}"), 1)
