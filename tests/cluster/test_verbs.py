"""hold, release, move and priority, and the same edits by kubectl."""

import json

import pytest

from muster.kube.client import path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import gang, job, pod, queue

EVERYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}


@pytest.fixture
async def member(lab):
    """Runs muster as a user with every right in the namespace. The node is full."""
    await lab.nodes(2)
    user = f"system:serviceaccount:{lab.ns}:default"
    await lab.queues(
        queue("default", submitacl="*"),
        queue("own", adminacl=user),
        queue("tiny", submitacl="*", max=1),
        queue("rich", submitacl="nobody"),
        queue("stopped", submitacl="*", properties={"paused": "true"}),
        acl="",
    )
    await lab.grant(user, EVERYTHING)
    await lab.create(pod("blocker", 2))
    await lab.until_running("blocker", 1)
    kubeconfig = await lab.box.kubeconfig_of(lab.ns, "default")

    async def run(*arguments, exits=0):
        code, output = await lab.muster(*arguments, "-n", lab.ns, kubeconfig=kubeconfig)
        assert code == exits, output
        return output

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bodies", "name"),
    [
        ([pod("w-0", 2)], "w-0"),
        (gang("w", 2), "gang/w"),
        ([job("w", 2, as_gang=True)], "job/w"),
        ([job("w", 2)], "job/w"),
    ],
    ids=["pod", "gang", "gang-job", "plain-job"],
)
async def test_held_work_is_passed_survives_a_restart_and_keeps_its_age(lab, member, bodies, name):
    await lab.create(*bodies)
    await lab.until(lambda: lab.gated("w-") or _records(lab))
    await lab.create(pod("second", 2))
    await lab.create(pod("third", 2))
    await member("hold", name)
    assert f"{lab.ns}:default put it on hold" in (await lab.until(lambda: lab.events("Held")))[0]
    if name == "gang/w":
        await lab.restart_reconciler()
    await lab.finish("blocker")
    await lab.until_running("second", 1)
    assert "on hold" in await member("explain", name)
    await member("release", name)
    await lab.until(lambda: lab.events("Released"))
    await lab.finish("second")
    await lab.until(lambda: lab.running("w-"))
    assert lab.gated("third")


async def test_work_moves_only_where_its_mover_may_submit_and_is_charged_there(lab, member):
    await lab.create(job("w", 2, as_gang=True, queue="stopped"))
    await lab.finish("blocker")
    await lab.until(lambda: _records(lab))
    assert "paused" in await member("explain", "job/w")
    assert "may not submit" in await member("move", "job/w", "rich", exits=1)
    assert "exceeds the max" in await member("move", "job/w", "tiny", exits=1)
    assert "root.own" in await member("move", "job/w", "onw", exits=1)
    await member("move", "job/w", "own")
    await lab.until_running("w-", 2)
    await lab.restart_reconciler()
    await lab.until_equal(lambda: lab.used("root.own"), 2)
    assert "moved it to queue root.own" in (await lab.events("Moved"))[0]
    assert "has started" in await member("move", "job/w", "default", exits=1)


async def test_anyone_lowers_a_priority_and_only_an_administrator_raises_one(lab, member):
    await lab.create(pod("first", 2), pod("second", 2), pod("third", 2))
    assert "adminacl" in await member("priority", "third", 5, exits=1)
    await member("priority", "first", -5)
    assert (await lab.muster("priority", "third", 5, "-n", lab.ns))[0] == 0
    await lab.until(lambda: _count(lab, "PriorityChanged", 2))
    for ending, following in (("blocker", "third"), ("third", "second"), ("second", "first")):
        await lab.finish(ending)
        await lab.until_running(following, 1)


async def _records(lab):
    return (await lab.api.get(path("gangs", lab.ns)))["items"]


async def _count(lab, reason, count):
    return len(await lab.events(reason)) == count


async def test_no_edit_by_kubectl_is_accepted_and_ignored(lab, member):
    await lab.create(pod("p", 2), job("j", 2, as_gang=True))
    await lab.grant("eve", EVERYTHING)
    forged = json.dumps({"queue": "root.rich", "priority": 9})
    for arguments, words in (
        (("label", "pod", "p", "muster.sh/queue=rich"), "muster move"),
        (("annotate", "pod", "p", "--overwrite", "muster.sh/priority=9"), "muster priority"),
        (("label", "job", "j", "kueue.x-k8s.io/queue-name=rich"), "muster move"),
        (("annotate", "job", "j", f"muster.sh/orders={forged}"), "may not submit"),
        (("annotate", "pod", "p", f"muster.sh/orders={forged}"), "may not submit"),
    ):
        with pytest.raises(SandboxError, match=words):
            await lab.kubectl("--as=eve", *arguments)
    marks = {"metadata": {"annotations": {"muster.sh/orders": forged}}}
    for part, words in (("", "may not submit"), ("status", "cannot change")):
        with pytest.raises(SandboxError, match=words):
            await lab.kubectl("--as=eve", "patch", "pod", "p", f"--subresource={part}", "-p", json.dumps(marks))


async def test_with_the_webhook_down_an_order_is_refused_and_other_updates_pass(lab, member):
    await lab.create(pod("p", 2))
    await member("hold", "p")
    lab.box.webhook.process.kill()
    assert "does not answer" in await member("release", "p", exits=1)
    await lab.kubectl("label", "pod", "p", "team=ml")
    await lab.kubectl("delete", "pod", "p")
