"""For each cause, a real pod waits for it and `muster explain` names it."""

import json
from datetime import datetime, timedelta

import pytest

from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.objects import GPU, cron_job, driver, gang, job, pod, pods, queue, replicated, thing


async def explained(lab, subject, cause, waiting=None, kubeconfig=None):
    if waiting != "":
        await lab.until_reason(waiting or subject, cause)
    code, output = await lab.muster("explain", subject, "-n", lab.ns, "-o", "json", kubeconfig=kubeconfig)
    assert code == 0, output
    found = json.loads(output)
    assert cause in found["cause"] and found["remedy"], found
    return found


async def test_quota_with_its_numbers_its_holders_and_the_place_in_line(lab):
    await lab.nodes(16, **{GPU: 16})
    await lab.queues(queue("ml", queue("a"), queue("b"), max={GPU: 8}))
    await lab.create(*gang("train", 3, gpu=2, queue="a"), *gang("early", 2, gpu=2, queue="b"))
    await lab.create(*gang("late", 2, gpu=2, queue="b"))
    await lab.until_running("train", 3)
    found = await explained(lab, "gang/late", "root.ml has left under its max", "late")
    assert found["numbers"] == f"needs 4 {GPU}; root.ml has 2 left under its max of 8"
    assert found["holders"] == [f"{lab.ns}/train holds 6 {GPU}"]
    assert found["place"].startswith("2 of 2 in queue root.ml.b") and "no guarantee" in found["preemption"]
    assert "have the limit raised" in found["remedy"]
    assert "does not wait" in (await lab.muster("explain", "train-0", "-n", lab.ns))[1]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"limits": [{"users": ["*"], "maxresources": {"cpu": 1}}]}, "user admin in queue root.default"),
        ({"limits": [{"groups": ["system:masters"], "maxresources": {"cpu": 1}}]}, "group system:masters"),
        ({"maxapplications": 1}, "maxapplications"),
    ],
    ids=["user", "group", "applications"],
)
async def test_limits(lab, settings, cause):
    await lab.nodes(4)
    await lab.queues(queue("default", **settings))
    await lab.create(pod("first"), pod("second"))
    assert (await explained(lab, "second", cause))["holders"] == [f"{lab.ns}/first holds 1 cpu"]


async def test_fair_share(lab):
    await lab.nodes(4)
    await lab.queues(queue("a"), queue("b"))
    await lab.create(*pods("a", 3, queue="a"), pod("b", queue="b"), pod("more", queue="a"), pod("rival", queue="b"))
    await lab.until_reason("rival", "not enough cpu")
    found = await explained(lab, "more", "not enough cpu")
    assert "root.a holds 75% of the shared room against a fair share of 50%" in found["share"]
    assert "the one matching node has 0 cpu free" in found["numbers"]


@pytest.mark.parametrize(
    ("fields", "cause", "remedy"),
    [
        ({"nodeSelector": {"pool": "none"}}, "(pool)", "correct the selector"),
        ({"nodeSelector": {"kubernetes.io/hostname": "tainted"}}, "does not tolerate the taint repair", "toleration"),
        ({"gpu": 1, "nodeSelector": {"kubernetes.io/hostname": "n0"}}, f"not enough {GPU}", "add nodes"),
        (
            {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]},
            "Claim data",
            "create the claim",
        ),
    ],
    ids=["selector", "taint", "resource", "volume"],
)
async def test_node_fit_and_volumes(lab, fields, cause, remedy):
    await lab.nodes(4)
    await lab.kubelets.add_node("tainted", {"cpu": 4}, taints=[{"key": "repair", "effect": "NoSchedule"}])
    await lab.create(pod("p", **fields))
    assert remedy in (await explained(lab, "p", cause))["remedy"]


async def test_missing_members(lab):
    await lab.create(*gang("g", 3, count=2))
    assert "create the missing members" in (await explained(lab, "g", "all 3 members"))["remedy"]


async def test_a_resource_quota_for_a_spark_application_and_for_a_job_without_pods(lab):
    await lab.nodes(8)
    await lab.add_quota(2)
    await lab.create(driver("app", (3, 1)), job("j", 3, as_gang=True))
    found = await explained(lab, "spark/app", "ResourceQuota team", "app")
    assert found["numbers"].startswith("needs 3 cpu; ResourceQuota team has 1 cpu left")
    await explained(lab, "job/j", "ResourceQuota team", waiting="")


async def test_what_kube_scheduler_said_of_a_placeholder(lab, reconciler_with):
    await reconciler_with("--autoscaling")
    await lab.nodes(1)
    await lab.create(*gang("g", 2))
    await lab.until(lambda: lab.held() and any(each.unschedulable for each in lab.placeholders()))
    found = await explained(lab, "g", "autoscaler")
    assert "1 of 2 seats are held; kube-scheduler said: 0/1 nodes are available" in found["numbers"]


async def test_a_gang_that_has_waited_longer(lab):
    await lab.nodes(8)
    await lab.queues(queue("default", max=2, properties={"starvation.delay": "1ms"}))
    await lab.create(pod("holder"), *gang("large", 2))
    await lab.until_reason("large", "max of 2")
    await lab.create(pod("small", restartPolicy="Always"))  # No estimate from another test's runs lets a service pass.
    await explained(lab, "small", "starvation.delay")


async def test_why_preemption_does_not_apply_and_then_that_it_does(lab):
    await lab.nodes(2)
    owner = queue("owner", guaranteed=2, properties={"preemption.delay": "1ms", "preemption.policy": "fence"})
    await lab.queues(owner, queue("borrower"))
    await lab.create(pod("victim", 2, queue="borrower", notes={STOP_SECONDS: "999"}), pod("claim", queue="owner"))
    assert "outside the fence at root.owner" in (await explained(lab, "claim", "not enough cpu"))["preemption"]
    del owner["properties"]["preemption.policy"]
    await lab.queues(owner, queue("borrower"))
    await explained(lab, "claim", "waiting for preempted pods")


async def test_a_user_with_rights_in_one_namespace_learns_no_names_from_others(lab):
    await lab.nodes(8)
    await lab.queues(queue("default", max=3))
    theirs = await lab.namespace()
    await lab.create(*gang("secret-project", 2), ns=theirs)
    await lab.create(pod("own"), *gang("g", 2))
    kubeconfig = await lab.viewer()

    found = await explained(lab, "g", "max of 3 cpu", kubeconfig=kubeconfig)
    assert found["holders"] == [f"{lab.ns}/own holds 1 cpu", "work in other namespaces holds 2 cpu"]
    as_administrator = await explained(lab, "g", "max of 3 cpu")
    assert f"{theirs}/secret-project holds 2 cpu" in as_administrator["holders"]
    for field in ("cause", "numbers", "place", "preemption", "remedy"):
        assert found[field] and found[field] == as_administrator[field]
    first, second = (datetime.fromisoformat(each["expectedStart"]) for each in (found, as_administrator))
    assert abs(second - first) < timedelta(minutes=1)  # They were forecast at different moments.
    assert theirs not in json.dumps(found) and "secret-project" not in json.dumps(found)
    code, output = await lab.muster("gangs", "-A", kubeconfig=kubeconfig)
    assert (code, output.count("\n")) == (1, 1) and "you lack the right" in output


async def test_such_a_user_sees_the_line_in_the_order_of_submission_and_not_of_names(lab):
    await lab.create(*(pod(name) for name in "dcba"))
    found = await explained(lab, "a", "", kubeconfig=await lab.viewer())
    assert found["place"].startswith("4 of 4")


async def test_the_reason_on_a_pod_is_written_only_when_its_cause_changes(lab):
    await lab.nodes(4)
    await lab.create(*pods("small", 3), pod("large", 4))
    await lab.until_reason("large", "not enough cpu")
    version = lab.pod("large").metadata.resource_version
    for left in (2, 1):
        await lab.kubelets.end(lab.running("small")[0])
        await lab.until_equal(lab.used, left)
    assert lab.pod("large").metadata.resource_version == version
    assert "not enough cpu" in await lab.kubectl("describe", "pod", "large")


async def test_pods_that_were_refused_and_a_rollout_that_waits_for_itself(lab):
    await lab.nodes(4)
    await lab.queues(queue("team", max=2))
    await lab.create(job("j", 1, queue="taem"), replicated("Deployment", "web", 2, queue="team"))
    await lab.until_running("web", 2)
    assert (await explained(lab, "job/j", "root.team", waiting=""))["code"] == "PodsRefused"
    await lab.kubectl("set", "image", "deployment/web", "main=newer")
    found = await explained(lab, "deploy/web", "max of 2 cpu", "web")
    assert "keeps 2 old pods" in found["cause"] and "maxUnavailable to 1" in found["remedy"]
    await lab.kubectl(
        "patch", "deployment", "web", "-p", '{"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}'
    )
    await lab.kubectl("rollout", "status", "deployment/web", "--timeout=60s")


async def test_a_file_is_explained_before_it_is_submitted_and_then_goes_that_way(lab, tmp_path):
    await lab.nodes(8)
    await lab.queues(queue("ml", max=4), queue("default"))
    await lab.create(pod("holder", 2, queue="ml", notes={"muster.sh/time-limit": "1h"}))
    await lab.until_running("holder", 1)
    bodies = [
        thing("v1", "Service", "unrelated"),
        *gang("pair", 2),
        job("train", 3, as_gang=True, queue="ml"),
        replicated("Deployment", "web", 5),
        job("huge", 5, as_gang=True, queue="ml"),
        cron_job("nightly", queue="lm", nodeSelector={"pool": "none"}),
    ]
    (file := tmp_path / "work.yaml").write_text("\n---\n".join(map(json.dumps, bodies)))
    code, output = await lab.muster("explain", "-f", file, "-n", lab.ns, "-o", "json")
    pair, train, web, huge, nightly = found = json.loads(output)["work"]
    assert [each["state"].removeprefix("would ") for each in found] == [
        "start now",
        "wait",
        "wait",
        "be refused",
        "wait",
    ]
    assert (pair["queue"], train["queue"], code) == ("root.default", "root.ml", 1) and train["expectedStart"]
    assert web["note"].startswith("4 of its 5 pods") and "exceeds the max" in huge["cause"]
    assert nightly["code"] == "NoNodeMatches" and "root.default" in nightly["warnings"][0]
    assert len(lab.pods()) == 1 and not lab.checker.placeholders_made

    await lab.create(*bodies[1:3])
    await lab.until_running("pair", 2)
    await lab.create(*bodies[3:5])
    await lab.until(lambda: lab.counts("web", "train") == (4, 0) and lab.reason("web"))
    await lab.grant(f"system:serviceaccount:{lab.ns}:default", {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})
    kubeconfig = await lab.box.kubeconfig_of(lab.ns, "default")
    output = (await lab.muster("explain", "-f", file, "-n", lab.ns, kubeconfig=kubeconfig))[1]
    assert f"job {lab.ns}/train would wait\n  Queue:      root.ml" in output
