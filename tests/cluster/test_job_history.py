"""`muster jobs`, and the history that the reconciler keeps for it."""

import csv
import io
import json

import pytest

from muster.kube.client import path
from muster.sandbox.binaries import SandboxError
from muster.views.history import last_ended
from tests.cluster.objects import gang, job, limited, pod, queue, replicated
from tests.cluster.operators import TrainingOperator
from tests.cluster.operators.objects import pytorch_job
from tests.cluster.operators.steps import delete, set_up

pytestmark = pytest.mark.slow


async def listed(lab, *flags, **options):
    code, output = await lab.muster("jobs", "-n", lab.ns, "-o", "json", *flags, **options)
    assert code == 0, output
    return json.JSONDecoder().raw_decode(output)[0]["jobs"]


async def pages(lab):
    return (await lab.api.get(path("jobhistories", lab.ns)))["items"]


async def until_stored(lab, **states):
    """Waits until the history has exactly these jobs, each with its list of states."""

    async def read():
        found = {}
        records = [each for page in await pages(lab) for each in page["status"]["jobs"]]
        for each in sorted(records, key=lambda each: each["submitted"]):
            found.setdefault(each["name"], []).append(each.get("state", "Waiting"))
        return found

    await lab.until_equal(read, states)


async def test_a_viewer_sees_jobs_that_ended_were_deleted_or_ended_while_muster_was_down(lab):
    await lab.nodes(8)
    await lab.queues(queue("ml"), queue("default"))
    await lab.create_as("=ann", job("train", 2, as_gang=True, queue="ml"))
    await lab.create(limited(job("slow", 1), "2s"), job("bad", 1, job_spec={"backoffLimit": 0}), *gang("bare", 2))
    await lab.create(pod("huge", 100))
    for prefix, count in {"train": 2, "bad": 1, "bare": 2}.items():
        await lab.until_running(prefix, count)
    await lab.finish("bad", 3)
    await lab.finish("train")
    await until_stored(lab, train=["Succeeded"], slow=["TimedOut"], bad=["Failed"], bare=["Running"])
    await lab.kubectl("delete", "job", "train", "slow", "bad")
    await lab.create(job("train", 1))
    await lab.until_running("train", 1)

    lab.box.reconciler.process.kill()
    await lab.finish("bare")
    await lab.start_reconciler()
    await until_stored(lab, train=["Succeeded", "Running"], slow=["TimedOut"], bad=["Failed"], bare=["Succeeded"])

    viewer = await lab.viewer()
    found = await listed(lab, kubeconfig=viewer)
    assert [each["state"] for each in found[:2]] == ["Waiting", "Running"] and len(found) == 6
    reasons = {each["name"]: each["reason"] for each in found}
    assert "exit code 3" in reasons["job/bad"] and "time limit of 2s" in reasons["job/slow"]
    assert "100 cpu" in reasons["pod/huge"]
    flags = "--user", "=ann", "--queue", "ml", "--state", "succeeded,failed", "-o", "csv"
    (row,) = csv.DictReader(io.StringIO((await lab.muster("jobs", "-n", lab.ns, *flags, kubeconfig=viewer))[1]))
    assert (row["name"], row["user"], row["size"]) == ("job/train", "'=ann", "2 cpu")
    assert (await lab.muster("jobs", "-n", await lab.namespace(), kubeconfig=viewer))[0] == 1

    lab.api.namespace, before = lab.ns, lab.api.namespace
    try:
        assert (await last_ended(lab.api, "jobs.batch/train")).state == "Succeeded"
        assert (await last_ended(lab.api, "bare")).kind == "gang" and not await last_ended(lab.api, "pod/train")
    finally:
        lab.api.namespace = before
    with pytest.raises(SandboxError, match="only muster writes"):
        await lab.kubectl("--as==ann", "delete", "jobhistories", "jobs-0")


async def test_a_preemption_is_counted_across_a_restart_and_names_no_other_namespace(lab):
    await lab.nodes(4)
    await lab.queues(queue("owner", guaranteed=4), queue("guest"), properties={"preemption.delay": "1s"})
    await lab.create(job("victim", 2, as_gang=True, queue="guest"), pod("bare", 2, queue="guest"))
    await lab.until_running("", 3)
    other = await lab.namespace()
    await lab.create(pod("secret", 4, queue="owner"), ns=other)
    await until_stored(lab, victim=["Waiting"], bare=["Deleted"])
    await lab.restart_reconciler()
    await lab.api.delete(path("pods", other, "secret"))
    await until_stored(lab, victim=["Running"], bare=["Deleted"])
    victim, bare = await listed(lab)
    assert [each["what"] for each in victim["story"]] == ["Submitted", "Started", "Preempted", "Started"]
    assert (victim["preemptions"], bare["preemptions"]) == (1, 1)
    assert bare["reason"] == "preempted for work in another namespace"
    text = json.dumps([page["status"] for page in await pages(lab)])
    assert not any(word in text for word in ("secret", other, "owner"))


async def test_workloads_whose_pods_are_refused_have_rows(lab):
    await lab.nodes(8)
    await lab.add_quota(1)
    await lab.create(job("batch", 2, 2), replicated("Deployment", "web", 2, 2))
    await until_stored(lab, batch=["Waiting"], web=["Waiting"])

    async def refused():
        return {each["name"] for each in await listed(lab) if "exceeded quota" in each["reason"]}

    await lab.until_equal(refused, {"job/batch", "deployment/web"})
    await lab.kubectl("delete", "deployment/web")
    await until_stored(lab, batch=["Waiting"], web=["Deleted"])


async def test_an_operators_job_is_one_row_for_a_viewer_who_may_not_read_its_kind(lab):
    await TrainingOperator.start(lab)
    await set_up(lab, 4)
    await lab.create(body := pytorch_job())
    await until_stored(lab, train=["Running"])
    await lab.until_running("train", 3)
    viewer = await lab.viewer()
    assert [(each["name"], each["pods"]) for each in await listed(lab, kubeconfig=viewer)] == [("pytorchjob/train", 3)]
    await delete(lab, body)
    await until_stored(lab, train=["Deleted"])
    assert [each["state"] for each in await listed(lab, kubeconfig=viewer)] == ["Deleted"]


async def test_an_extension_is_in_the_story(lab):
    await lab.nodes(4)
    await lab.create(limited(job("train", 2, as_gang=True), "1h"))
    await until_stored(lab, train=["Running"])
    code, output = await lab.muster("extend", "job/train", "1h", "-n", lab.ns)
    assert code == 0, output

    async def moments():
        return [each["text"] for each in (await pages(lab))[0]["status"]["jobs"][0].get("moments", ())]

    await lab.until_equal(moments, ["its time limit was extended to 2h"])
