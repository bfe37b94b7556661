"""Opting in a namespace that is in use."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, STDOUT
from pathlib import Path

import pytest

from muster.kube.client import MERGE, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import cron_job, gang, job, pod, queue, replicated, thing
from tests.cluster.test_guides import ROOT, shows, steps


async def label(lab, value, ns=None):
    patch = {"metadata": {"labels": {"muster.sh/enabled": value}}}
    await lab.api.patch(path("namespaces", name=ns or lab.ns), patch, MERGE)


def queues_of(found):
    return {each.metadata.annotations.get("muster.sh/assigned-queue") for each in found}


@pytest.mark.slow
async def test_the_migration_page_works_as_written_and_loses_no_pod(lab, tmp_path):
    await lab.nodes(8)
    lab.namespaces.append("research")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    folders = Path(sys.executable).parent, lab.box.plane.programs, "/usr/bin", "/bin"
    env = os.environ | {"PATH": ":".join(map(str, folders)), "KUBECONFIG": str(lab.box.plane.kubeconfig)}
    outputs, notebooks = [], set()

    async def works(command, expected):
        shell = await asyncio.create_subprocess_shell(command, cwd=tmp_path, env=env, stdout=PIPE, stderr=STDOUT)
        outputs.append((await shell.communicate())[0].decode())
        return shell.returncode == 0 and shows(outputs[-1], expected) is not None

    assert len(steps("migration")) > 12
    for command, expected in steps("migration"):
        tries = 10 if expected else 1  # These only read, and the cluster takes a moment.
        while not await works(command, expected):
            assert (tries := tries - 1), (command, outputs[-1])
        notebooks |= {each.metadata.uid for each in lab.pods("notebook")}
    assert {each.metadata.uid for each in lab.running("notebook")} == notebooks and len(notebooks) == 2


async def test_observing_touches_nothing_and_says_what_would_happen(lab):
    await lab.nodes(8)
    await lab.queues(queue("small", max=2, submitacl="ann"), queue("closed", submitacl="bob"), acl="")
    await label(lab, "observe")
    await lab.until(lambda: is_warned(lab))
    await lab.create_as("ann", pod("first", 2, queue="small"))
    await lab.create_as("ann", job("second", 2, as_gang=True, queue="small"))
    assert "would be refused" in await lab.create_as("ann", pod("third", queue="closed"))
    await lab.until_running("", 4)
    await lab.until(lambda: lab.events("WouldRefuse"))
    would_wait = await lab.until(lambda: lab.events("WouldWait"))
    assert [each.startswith("second") and "needs 2 cpu" in each for each in would_wait] == [True], would_wait

    async def observed():
        found = json.loads((await lab.muster("queues", "-o", "json"))[1])["queues"]
        return next((each.get("observed", {}).get("cpu"), each["used"]) for each in found if "small" in each["path"])

    await lab.until_equal(observed, ("4", {}))
    lab.box.webhook.process.kill()
    await lab.create(*gang("unseen", 3, count=1))
    await lab.until_running("unseen", 1)
    assert not any("muster.sh/submitted" in each.metadata.annotations for each in lab.pods())
    assert not lab.checker.placeholders_made


async def is_warned(lab):
    return "would be refused" in await lab.kubectl("create", "--dry-run=server", "-f", "-", stdin=pod("probe"))


async def test_older_workloads_go_on_whatever_the_acls_say(lab):
    await lab.nodes(8)
    await lab.queues(queue("team", submitacl="ann"), acl="")
    await label(lab, None)
    await lab.until(lambda: lab.api.unless({400}, "POST", path("pods", lab.ns) + "?dryRun=All", pod("probe")))
    for body in (replicated("Deployment", "placed", 1, queue="team"), replicated("Deployment", "nowhere", 1)):
        await lab.create(body)
    await lab.create(cron_job("nightly", queue="team"))
    old = await lab.until_running("", 2)
    await lab.create(thing("v1", "ConfigMap", "cluster-autoscaler-status"), ns="kube-system")
    lab.cleanups.append(lambda: lab.api.delete(path("configmaps", "kube-system", "cluster-autoscaler-status")))
    said = (await lab.muster("doctor", "-n", lab.ns))[1]
    assert "Cluster Autoscaler adds no node" in said
    assert (
        "cronjob/nightly, deployment/placed would go to root.team" in said and "root.@recovery@, which has no" in said
    )

    await label(lab, "true")
    await lab.until_equal(lab.used, 2)
    await asyncio.gather(*map(lab.delete, old))
    await lab.until(lambda: queues_of(lab.running()) == {"root.team", "root.@recovery@"})
    await lab.kubectl("patch", "cronjob", "nightly", "-p", '{"spec": {"suspend": false, "schedule": "* * * * *"}}')
    earlier = json.dumps({"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}})
    await lab.kubectl("patch", "cronjob", "nightly", "--subresource=status", "-p", earlier)
    assert queues_of(await lab.until_running("nightly", 1)) == {"root.team"}


async def test_an_outsider_may_restart_a_workload_but_not_take_it_over(lab):
    await lab.nodes(4)
    await lab.queues(queue("team", submitacl="ann"), acl="")
    await lab.create_as("ann", replicated("Deployment", "web", 1, queue="team"))
    (old,) = await lab.until_running("web", 1)
    await lab.grant("bob", {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})
    await lab.kubectl("--as=bob", "rollout", "restart", "deployment/web")
    await lab.until(lambda: [each.metadata.uid != old.metadata.uid for each in lab.running("web")] == [True])
    assert lab.running("web")[0].metadata.annotations["muster.sh/user"] == "ann"
    with pytest.raises(SandboxError, match="becomes their submitter"):
        await lab.kubectl("--as=bob", "set", "image", "deployment/web", "main=other")


async def test_a_pod_from_a_backup_counts_as_the_restorers(lab):
    await lab.nodes(4)
    await lab.create_as("ann", pod("saved"))
    await lab.until_running("saved", 1)
    saved = await lab.api.get(path("pods", lab.ns, "saved"))
    copy = pod("restored", notes=saved["metadata"]["annotations"], labels=saved["metadata"].get("labels"))
    assert "now counts as yours" in await lab.create_as("velero", copy)
    assert (await lab.until_running("restored", 1))[0].metadata.annotations["muster.sh/user"] == "velero"


async def test_a_shared_operator_needs_no_trust_and_its_pods_are_one_application(lab):
    await lab.nodes(8)
    mine, theirs = ({"submit.namespaces": each} for each in (f"{lab.ns[:5]}*", "elsewhere"))
    await lab.queues(queue("mine", properties=mine, maxapplications=1), queue("theirs", properties=theirs))
    with pytest.raises(SandboxError, match="does not list it"):
        await lab.create_as("operator", pod("stolen", queue="theirs"))
    top = await lab.create(thing("v1", "ConfigMap", "cluster"))
    for name in ("worker-a", "worker-b", "worker-c"):
        body = replicated("Deployment", name, 1, queue="mine")
        body["metadata"]["ownerReferences"] = pod("", owner=top)["metadata"]["ownerReferences"]
        await lab.create_as("operator", body)
    await lab.until_running("worker", 3)
    await lab.create_as("operator", pod("other", queue="mine"))
    await lab.until_reason("other", "maxapplications")


async def test_a_gang_job_that_lands_in_another_queue_is_told(lab):
    await lab.queues(queue("default"), queue("research"))
    assert "root.default" in await lab.create_as("ann", job("j", 2, as_gang=True, queue="reserach"))
