"""Limits, history, backfill and expected starts, on the real control plane."""

import json
import secrets
import time
from datetime import datetime

import pytest

from muster.kube.client import path
from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.objects import KUEUE_LIMIT, LIMIT, driver, executor, gang, job, limited, pod, pods, queue, thing

HISTORY = path("configmaps", "muster-system", "muster-history")
RESERVES_AT_ONCE = {"starvation.delay": "1ms"}


def run_of(one):
    return json.loads(one.metadata.annotations["muster.sh/run"])


def seconds(date):
    return datetime.fromisoformat(date).timestamp()


async def submit(lab, *bodies):
    """As a new user, of whom no earlier test has left a history."""
    listed = {"apiVersion": "v1", "kind": "List", "items": bodies}
    await lab.kubectl(
        f"--as=u{secrets.token_hex(4)}", "--as-group=system:masters", "create", "--validate=false", "-f-", stdin=listed
    )


async def until_stopped(lab, prefix, count):
    await lab.until(
        lambda: [each.status.reason for each in lab.in_phase("Failed", prefix)] == ["DeadlineExceeded"] * count
    )


async def until_job_fails(lab, name):
    async def failure():
        status = (await lab.api.get(path("jobs", lab.ns, name)))["status"]
        return [each["reason"] for each in status.get("conditions", ()) if each["type"] == "Failed"]

    await lab.until_equal(failure, ["DeadlineExceeded"])


async def explained(lab, subject, *flags, kubeconfig=None):
    code, output = await lab.muster("explain", subject, "-n", lab.ns, *flags, kubeconfig=kubeconfig)
    assert code == 0, output
    return json.loads(output) if flags else output


async def test_pods_stop_at_their_limit_with_their_grace_period_whatever_budgets_say(lab):
    await lab.nodes(16)
    await lab.queues(queue("default"), queue("timed", properties={"time.limit.default": "2s"}))
    budget = thing("policy/v1", "PodDisruptionBudget", "all", spec={"minAvailable": "100%", "selector": {}})
    peers = {"kueue.x-k8s.io/pod-group-name": "peer", KUEUE_LIMIT: "2"}
    counted = await lab.box.reconciler.metric("muster_expired_pods_total")
    ends = {}
    lab.kubelets.listeners.append(lambda one, _: one.has_ended and ends.setdefault(one.metadata.name, time.time()))
    await lab.create(
        budget,
        pod("service", queue="timed", restartPolicy="Always"),
        pod("forger", notes={"muster.sh/run": '{"started": 1, "limit": 1}'}),
        limited(pod("longer", queue="timed"), "1h"),
        limited(pod("bare", notes={STOP_SECONDS: "1"}), "2s"),
        pod("defaulted", queue="timed"),
        *pods("peer", 2, labels=peers, notes={"kueue.x-k8s.io/pod-group-total-count": "2"}),
        # It takes a moment to stop, since a waiting executor is deleted once its driver has ended.
        limited(driver("app", (2, 1), notes={STOP_SECONDS: "1"}), "3s"),
        executor("app", 1),
        executor("app", 2),
        executor("app", 3, cpu=64),
    )
    for prefix, count in {"bare": 1, "defaulted": 1, "peer": 2, "app": 4}.items():
        await until_stopped(lab, prefix, count)
    assert 3 <= ends["bare"] - run_of(lab.pod("bare"))["started"] < 8
    assert {each.metadata.name for each in lab.running()} == {"service", "forger", "longer"}
    events = await lab.until(lambda: lab.events("TimeLimitExceeded"))
    assert sum(each.startswith("bare: ") for each in events) == 1
    assert await lab.box.reconciler.metric("muster_expired_pods_total") == counted + 8
    assert "muster stopped it" in await explained(lab, "bare")
    assert "its time limit of 1h ends it at" in await explained(lab, "longer")


async def test_a_job_fails_at_its_limit_and_is_not_tried_again(lab):
    await lab.nodes(8)
    made = set()
    lab.kubelets.listeners.append(lambda one, _: one.metadata.namespace == lab.ns and made.add(one.metadata.uid))
    await lab.create(limited(job("plain", 1), "2s"), limited(job("gang", 2, as_gang=True), "2s"))
    for name in ("plain", "gang"):
        await until_job_fails(lab, name)
    await lab.until_equal(lab.used, 0)
    assert len(made) == 3 and not lab.running() and not lab.placeholders()


async def test_a_limit_that_is_raised_while_a_job_waits_is_the_one_that_counts(lab):
    await lab.create(limited(job("plain", 1), "1s"), limited(job("gang", 2, as_gang=True), "1s"))
    await lab.until(lambda: lab.gated("plain"))
    await lab.kubectl("annotate", "--overwrite", "job/plain", "job/gang", f"{LIMIT}=1h")
    await lab.nodes(4)
    assert [run_of(each)["limit"] for each in await lab.until_running("", 3)] == [3600] * 3


async def test_limits_and_history_survive_a_restart(lab):
    async def is_remembered():
        return f"{lab.ns}/nightly" in json.dumps(await lab.api.find(HISTORY))

    await lab.nodes(4)
    await lab.api.apply(HISTORY, thing("v1", "ConfigMap", "muster-history", data={"history.json": "{broken"}))
    await lab.restart_reconciler()
    await submit(lab, pod("nightly-1", seconds=2))
    await lab.until(is_remembered)
    await lab.create(*gang("g", 2, notes={LIMIT: "6s"}))
    started = run_of((await lab.until_running("g", 2))[0])["started"]
    lab.box.reconciler.process.kill()
    await lab.until(lambda: time.time() > started + 4)
    await lab.start_reconciler()
    restarted = time.time()
    await until_stopped(lab, "g", 2)
    assert started + 6 <= time.time() < restarted + 5  # Begun anew, it would have had all 6 seconds.
    await submit(lab, limited(pod("nightly-2"), "1h"))
    assert 2 <= run_of((await lab.until_running("nightly-2", 1))[0])["estimate"] < 5


async def test_a_short_job_passes_a_reservation_and_a_long_one_is_told_what_would(lab):
    await lab.nodes(4)
    await lab.queues(queue("default", properties=RESERVES_AT_ONCE))
    await submit(lab, limited(pod("first", 3), "1h"))
    started = run_of((await lab.until_running("first", 1))[0])["started"]
    await submit(lab, *gang("wide", 4, notes={LIMIT: "10m"}))

    async def with_expected_start():
        return "expectedStart" in (status := await lab.record("wide")) and status

    status = await lab.until(with_expected_start)
    assert seconds(status["expectedStart"]) == pytest.approx(started + 3600, abs=61)
    assert status["expectedFrom"] == "Limits"

    await submit(lab, limited(pod("long"), "2h"))
    await lab.until_reason("long", "or less would let this pass")
    watched = path("gangs", lab.ns, "wide"), path("pods", lab.ns, "wide-0")
    versions = [(await lab.api.get(url))["metadata"]["resourceVersion"] for url in watched]
    told = (await explained(lab, "long", "-ojson"))["limitToPassSeconds"]
    assert 1800 <= told <= 3600
    await submit(lab, limited(pod("short"), f"{told}s"))
    await lab.until_running("short", 1)
    await lab.finish("short")

    found = await explained(lab, "wide", "-ojson")
    assert seconds(found["expectedStart"]) == pytest.approx(seconds(status["expectedStart"]), abs=61)
    assert found["expectedFrom"].startswith("time limits")
    text = await explained(lab, "wide", kubeconfig=await lab.viewer())
    assert f"Expected:   {status['expectedStart']} (in " in text and "from time limits" in text
    assert ", from limits" in (await lab.muster("gangs", "-n", lab.ns))[1]
    assert status["expectedStart"] in await lab.kubectl("get", "gangs")
    assert [(await lab.api.get(url))["metadata"]["resourceVersion"] for url in watched] == versions

    await lab.finish("first")
    await lab.until_running("wide", 4)
    await lab.until_phase("wide", "Running")
    status = await lab.record("wide")
    assert lab.gated("long") and "expectedStart" not in status and status["timeLimitSeconds"] == 600


async def test_behind_a_service_the_start_is_unknown_and_nobody_is_kept_back(lab):
    await lab.nodes(4)
    await lab.queues(queue("default", properties=RESERVES_AT_ONCE))
    await lab.create(pod("service", 3, restartPolicy="Always"), *gang("wide", 4))
    await lab.until_reason("wide", "service")
    await submit(lab, limited(pod("long"), "7d"))
    await lab.until_running("long", 1)
    assert (await explained(lab, "wide", "-ojson"))["expectedStart"] is None
    assert "Expected:   unknown: " in await explained(lab, "wide")
    assert "unknown" in (await lab.muster("gangs", "-n", lab.ns))[1]
