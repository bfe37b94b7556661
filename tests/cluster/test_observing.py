"""`muster queues`, `muster gangs`, snapshots, metrics and what is built on them."""

import json
import os
import re
import sys
from pathlib import Path
from string import Template

import pytest
from ruamel.yaml import YAML

from muster.bundled import bundled
from muster.sandbox import binaries
from muster.sandbox.cluster import Replica
from muster.sandbox.processes import free_port
from tests.cluster.objects import container, gang, job, pod, pods, queue, queue_file

pytestmark = pytest.mark.slow

MONITORING = bundled("manifests") / "monitoring"


async def busy(lab):
    await lab.nodes(8)
    await lab.queues(queue("ml", queue("nlp", guaranteed=2), max=4))
    await lab.create(*gang("first", 3, queue="nlp"), *gang("second", 2, queue="nlp"))
    await lab.until_phase("second", "Queued")
    await lab.until_equal(lambda: lab.used("root.ml.nlp"), 3)


async def test_queues_and_gangs_show_the_records_as_text_as_json_and_through_kubectl(lab, monkeypatch):
    await busy(lab)
    queues = {each["path"]: each for each in json.loads((await lab.muster("queues", "-o", "json"))[1])["queues"]}
    assert (queues["root.ml"]["used"]["cpu"], queues["root.ml"]["max"]) == ("3", {"cpu": "4"})
    assert re.search(r"└─ ml +cpu +█{15}·{5} +3 +- +4 ", (await lab.muster("queues"))[1])
    assert re.search(r"root +cpu +█{8}·{12} +3 of 8 ", (await lab.muster("queues", "nlp"))[1])
    gangs = json.loads((await lab.muster("gangs", "-n", lab.ns, "-o", "json"))[1])["gangs"]
    assert [(each["name"], each["queue"]) for each in gangs] == [("second", "root.ml.nlp"), ("first", "root.ml.nlp")]

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for name, arguments, expected in (
        ("plugin", ["muster", "gangs", "-A"], "under its max of 4 cpu"),
        ("completion", ["__complete", "muster", "ex"], "explain\n"),
    ):
        command = [lab.box.plane.programs / "kubectl", *arguments]
        process = lab.box.plane.run(name, command, PATH=path, KUBECONFIG=str(lab.box.plane.kubeconfig))
        assert await process.ended(30) == 0 and expected in process.output()


async def test_a_member_sees_their_queues_and_all_that_waits_and_is_told_what_is_missing_or_old(lab):
    await lab.queues(queue("ours", properties={"paused": "true"}), queue("theirs"))
    await lab.create(job("plain", 3, queue="ours"))
    await lab.until(lambda: len(lab.gated("plain")) == 3)
    viewer = await lab.viewer()

    async def shows_ours(kubeconfig=None):
        output = (await lab.muster("queues", "-n", lab.ns, kubeconfig=kubeconfig))[1]
        return "ours (paused)" in output and "theirs" not in output and "muster:" not in output

    await lab.until(lambda: shows_ours(viewer))
    assert await shows_ours()
    assert "ClusterRole muster-viewer" in (await lab.muster("gangs", "-A", kubeconfig=viewer))[1]
    code, output = await lab.muster("gangs", "-n", f"{lab.ns}x")
    assert code == 1 and f"did you mean {lab.ns}?" in output

    await lab.box.reconciler.process.stop()
    code, output = await lab.muster("gangs", "-n", lab.ns, kubeconfig=viewer)
    assert code == 0 and re.search(r"job/plain +root.ours +3 ", output)
    assert re.search(r"out of date since \S+Z .*reconciler has stopped", output)


async def test_watching_shows_each_change(lab):
    await busy(lab)
    command = [sys.executable, "-m", "muster", "gangs", "--watch", "-n", lab.ns]
    watching = lab.box.plane.run("watching", command, KUBECONFIG=str(lab.box.plane.kubeconfig))
    await lab.until(lambda: "Queued" in watching.output())
    await lab.finish("first")
    await lab.until(lambda: re.search(r"second +root.ml.nlp +Running", watching.output()))
    watching.kill()


async def test_a_snapshot_holds_no_secret_and_shows_whom_a_new_tree_would_evict(lab, tmp_path):
    await lab.nodes(3)
    await lab.queues(queue("a"), queue("b"))
    secretive = [container(env=[{"name": "KEY", "value": "hunter2"}], args=["hunter2"])]
    marks = {"notes": {"token": "hunter2"}, "labels": {"token": "hunter2"}}
    await lab.create(*pods("a", 3, queue="a", containers=secretive, **marks), pod("b", queue="b"))
    await lab.until(lambda: len(lab.running("a")) == 3 and "not enough cpu" in lab.reason("b"))
    code, snapshot = await lab.muster("simulate", "--snapshot")
    assert code == 0 and "hunter2" not in snapshot
    files = {"now": queue_file(queue("a"), queue("b")), "new": queue_file(queue("a"), queue("b", guaranteed=1))}
    for name, text in (files | {"snapshot": snapshot}).items():
        (tmp_path / name).write_text(text)
    _, output = await lab.muster("simulate", *(tmp_path / name for name in (*files, "snapshot")))
    assert f"1 eviction only with {tmp_path / 'new'}" in output and f"{lab.ns}/a-2: preempted for {lab.ns}/b" in output


async def test_metrics_follow_the_work_and_have_every_name_that_alerts_and_grafana_use(lab, tmp_path):
    reconciler, webhook = lab.box.reconciler, lab.box.webhook
    counted = ("muster_pod_wait_seconds_count", "muster_gang_admission_seconds_count")
    before = [await reconciler.metric(name) for name in counted]
    await busy(lab)
    assert [await reconciler.metric(name) - was for name, was in zip(counted, before, strict=True)] == [3, 1]
    assert await reconciler.metric("muster_queue_used", queue="root.ml", resource="cpu") == 3
    assert await reconciler.metric("muster_queue_waiting", queue="root.ml.nlp") == 1
    assert await webhook.metric("muster_webhook_duration_seconds_count", route="mutate") >= 5

    (group,) = YAML(typ="safe").load(MONITORING / "alerts.yaml")["groups"]
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    chosen = {"__rate_interval": "5m", "queue": ".*", "resource": "cpu"}
    queries = [Template(target["expr"]).substitute(chosen) for panel in panels for target in panel["targets"]]
    rules = group["rules"] + [{"record": f"panel{n}", "expr": query} for n, query in enumerate(queries)]
    used = {name for rule in rules for name in re.findall(r"muster_\w+", rule["expr"])}
    served = await reconciler.get("/metrics") + await webhook.get("/metrics")
    assert used <= set(re.findall(r"^muster_\w+", served, re.MULTILINE))
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    targets = [{"targets": [f"127.0.0.1:{each.status_port}" for each in (reconciler, webhook)]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules"],
        "scrape_configs": [
            {"job_name": "muster", "static_configs": targets, "authorization": {"credentials": webhook.token}}
        ],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    port, program = free_port(), await binaries.fetch("prometheus", ["prometheus"]) / "prometheus"
    flags = f"--config.file={tmp_path / 'config'}", f"--web.listen-address=127.0.0.1:{port}"
    prometheus = Replica(lab.box.plane.run("prometheus", [program, *flags]), 0, port)

    async def evaluated():
        full = await prometheus.get("/api/v1/query?query=panel2==0.75")  # root.ml against its max.
        return "root.ml" in full and json.loads(await prometheus.get("/api/v1/rules"))["data"]["groups"][0]["rules"]

    results = await lab.until(evaluated, 60)
    prometheus.process.kill()
    assert [each["health"] for each in results] == ["ok"] * len(rules)
