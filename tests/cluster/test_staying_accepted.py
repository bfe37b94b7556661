"""Accepted means honoured (P13): a marker or an edit takes effect or is answered, and a job's later pods get in."""

import asyncio
import json

import pytest

from muster.kube.client import MERGE, path
from tests.cluster.objects import (
    LIMIT,
    cron_job,
    driver,
    job,
    limited,
    member,
    pod,
    priority_class,
    queue,
    replicated,
    task_groups,
)

SYSTEM = "system-node-critical"


async def until_refused(lab, body):
    """The webhook has the new queue file once it refuses this."""
    await lab.until_equal(lambda: lab.api.unless({403}, "POST", path("pods", lab.ns) + "?dryRun=All", body), False)


async def test_work_in_a_queue_that_is_renamed_goes_on_and_its_later_pods_are_accepted(lab):
    await lab.nodes(7)
    await lab.queues(queue("old", max=6))
    await lab.create(job("train", 2, as_gang=True, queue="old"), replicated("Deployment", "web", 1, queue="old"))
    leader = member("roles-0", "roles", "leader", groups=task_groups(leader=(1, 1), worker=(1, 1)), queue="old")
    await lab.create(leader)
    await lab.until(lambda: lab.counts("train", "web", "roles") == (2, 1, 1))
    await lab.until_phase("roles", "Running")
    await lab.create(job("waiting", 3, as_gang=True, queue="old"))
    await lab.queues(queue("new"))
    await until_refused(lab, pod("probe", queue="old"))
    await lab.restart_reconciler()

    lost = [lab.running("train")[0], lab.running("web")[0]]
    for each in lost:
        await lab.delete(each)
    await lab.create(member("roles-1", "roles", "worker", queue="old"))
    await lab.until(lambda: not any(lab.pod(each.metadata.name) for each in lost))
    await lab.until(lambda: lab.counts("train", "web", "roles", "waiting") == (2, 1, 2, 0), 40)
    await lab.finish("train")
    await lab.until_running("waiting", 3)
    await lab.until_equal(lambda: lab.used("root.old"), 6)


async def test_a_tenant_cannot_forge_an_earlier_acceptance(lab):
    await lab.nodes(4)
    await lab.queues(queue("open", submitacl="*"), queue("closed"), acl="")
    forged = {"queue": "closed", "notes": {"muster.sh/accepted-queue": "root.closed"}}
    with pytest.raises(Exception, match="may not submit"):
        await lab.create_as("eve", pod("p", **forged))
    assert "its pods will be refused" in await lab.create_as("eve", replicated("Deployment", "web", 1, **forged))
    stored = await lab.api.get(path("deployments", lab.ns, "web"))
    assert "muster.sh/accepted-queue" not in stored["spec"]["template"]["metadata"]["annotations"]


async def test_a_waiting_job_keeps_its_limit_when_the_max_falls_below_it(lab):
    await lab.nodes(2)
    await lab.queues(queue("team"))
    await lab.create(pod("first", 2, queue="team"))
    await lab.until_running("first", 1)
    await lab.create(limited(job("train", 2, as_gang=True, queue="team"), "1h"))
    await lab.queues(queue("team", properties={"time.limit.max": "10m"}))
    await until_refused(lab, limited(pod("probe", queue="team"), "1h"))
    await lab.finish("first")
    first, _ = await lab.until_running("train", 2)
    assert json.loads(first.metadata.annotations["muster.sh/run"])["limit"] == 3600


async def test_a_move_is_judged_like_a_submission(lab):
    await lab.queues(queue("long"), queue("short", properties={"time.limit.max": "10s"}))
    await lab.create(limited(job("train", 2, as_gang=True, queue="long"), "1h"), limited(pod("p", queue="long"), "1h"))
    for work in ("job/train", "p"):
        code, said = await lab.muster("move", "-n", lab.ns, work, "short")
        assert code and "longer than the time.limit.max of queue root.short" in " ".join(said.split())


async def test_a_marker_that_has_no_effect_gets_a_warning(lab):
    async def apply(body):
        return await lab.kubectl("apply", "-f", "-", stdin=body)

    assert "did you mean muster.sh/time-limit?" in await apply(pod("p", notes={"muster.sh/timelimit": "7d"}))
    assert "did you mean muster.sh/flavor?" in await apply(cron_job("nightly", labels={"muster.sh/flavour": "a"}))
    assert "make it an annotation" in await apply(pod("q", labels={"muster.sh/timeout": "1h"}))
    body = job("train", 1)
    assert "Warning" not in await apply(body)
    body["metadata"]["annotations"] = {"muster.sh/timelimit": "7d", "muster.sh/gang-size": "2"}
    said = await apply(body)
    assert "did you mean muster.sh/time-limit?" in said and "put it on the pod template" in said
    body["metadata"]["annotations"] = {LIMIT: "7d"}
    assert "Warning" not in await apply(body)


async def test_no_pod_is_refused_at_the_instant_of_the_opt_in(lab):
    """Somebody else's slow webhook holds a pod between muster's two, while the namespace opts in."""
    has_come, may_go = asyncio.Event(), asyncio.Event()

    async def hold(review):
        if review["name"] == "early":
            has_come.set()
            await may_go.wait()

    lab.ns = lab.outside
    await lab.mutate_pods([], hold)
    early = asyncio.create_task(lab.create(pod("early")))
    await has_come.wait()
    await lab.api.patch(path("namespaces", name=lab.ns), {"metadata": {"labels": {"muster.sh/enabled": "true"}}}, MERGE)

    async def is_gated():
        return "schedulingGates" in (await lab.api.create(path("pods", lab.ns) + "?dryRun=All", pod("p")))["spec"]

    await lab.until(is_gated)
    may_go.set()
    assert "schedulingGates" not in (await early)["spec"]


async def test_only_an_administrator_or_the_queue_gives_work_a_system_class(lab):
    await lab.queues(queue("team"), queue("infra", properties={"priority.class": SYSTEM}))
    named = {"queue": "team", "priorityClassName": SYSTEM}
    bodies = pod("p", **named), job("j", 1, **named), cron_job("c", **named), replicated("StatefulSet", "s", 1, **named)
    for body in bodies:
        with pytest.raises(Exception, match="is for Kubernetes' own pods"):
            await lab.create_as("eve", body)
    await lab.create_as("eve", pod("label", queue="team", labels={"kueue.x-k8s.io/priority-class": SYSTEM}))
    await lab.create_as("eve", pod("entitled", queue="infra"))
    await lab.create(job("admin", 1, **named))
    await lab.until(lambda: len(lab.pods()) == 3)
    assert [lab.pods(name)[0].spec.priority_class_name for name in ("label", "entitled", "admin")] == [
        "",
        *[SYSTEM] * 2,
    ]


@pytest.mark.parametrize(("value", "asked", "is_allowed"), [(-1000, 0, False), (1000, 500, True)])
async def test_a_change_of_priority_starts_from_the_class_that_kueues_label_names(lab, value, asked, is_allowed):
    body = job("train", 2, as_gang=True)
    body["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = f"priority-{value}"
    await lab.create(priority_class(value))
    await lab.create_as("ann", body)
    order = {
        "annotations": {"muster.sh/orders": json.dumps({"priority": asked})},
    }
    patch = lab.kubectl("--as=ann", "patch", "job", "train", "--type=merge", "-p", json.dumps({"metadata": order}))
    if is_allowed:
        await patch
    else:
        with pytest.raises(Exception, match=f"raising a priority, here from {value}"):
            await patch


async def test_a_driver_that_loses_its_role_while_its_conf_is_awaited_is_no_error(lab):
    # There are no nodes, so the pod stays gated and muster goes on waiting for its conf.
    volumes = [{"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}}]
    await lab.create(driver("app", volumes=volumes))
    await lab.until_reason("app", "reading the Spark conf")
    await lab.kubectl("label", "pod", "app-driver", "spark-role-")
    await lab.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "conf"}})
    await lab.until(lambda: lab.events("SparkSizeUnknown"))
    assert "reading the Spark conf" not in lab.reason("app")
