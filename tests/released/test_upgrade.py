"""A cluster that a release runs, with work in every state, is handed to the current code."""

import asyncio
from itertools import groupby

import pytest

from muster.core.values.causes import Code, remedy
from muster.kube.client import path
from muster.sandbox.binaries import SandboxError
from muster.sandbox.cluster import sandbox
from tests.cluster.checker import is_gated
from tests.cluster.conftest import VERSION
from tests.cluster.lab import Lab
from tests.cluster.objects import executor, gang, pod, queue, queue_file
from tests.cluster.operators import KubeRay, TrainingOperator
from tests.cluster.operators.objects import pytorch_job, ray_cluster, templates_in
from tests.cluster.operators.steps import add_rival, apply, stored, uids, until_replaced, until_waiting
from tests.released import additions, scenario
from tests.released.goldens import assert_contains, opened, steady
from tests.released.release import FIRST, RELEASES, SECOND, run

pytestmark = pytest.mark.slow

# The first release garbled these sentences.
CORRECTED = {
    "explain-no-node": {
        "numbers": "needs 1 cpu; no node matches",
        "preemption": "no: it would not fit even if all other work left",
    },
    "explain-no-room": {"numbers": "needs 2 cpu; the one matching node has 0 cpu free"},
}
# The releases gave a viewer a poorer answer. It is now an administrator's, without other namespaces' names.
HOLDERS_FOR_A_VIEWER = {
    "explain-no-room": ["team/filler holds 1 cpu", "work in other namespaces holds 1 cpu"],
    "explain-over-max": ["work in other namespaces holds 2 cpu"],
    "explain-held-job": ["work in other namespaces holds 2 cpu"],
}


@pytest.fixture
async def bare():
    async with sandbox(VERSION) as box:
        lab = Lab(box)
        await lab.open()
        yield lab


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
async def test_an_upgrade_loses_no_gang_and_changes_no_output(bare, release):
    lab = bare
    await release.start(lab.box)
    await scenario.build(lab)
    lab.checker.max_cpu["root.capped"] = 2
    await scenario.stall(lab)
    before, admitted, held = await state_of(lab), admitted_pods(lab), await held_job(lab)
    seats_made = len(lab.checker.placeholders_made)

    await upgrade(lab)
    answers = await scenario.ask(lab, current)
    assert_contains(before, await state_of(lab))
    assert_contains(held, await held_job(lab))
    assert admitted_pods(lab) == admitted  # Versions and all.
    assert len(lab.checker.placeholders_made) == seats_made

    lab.box.plane.processes["kube-scheduler"].start()
    await lab.until_running("reserving", 2)
    answers["doctor"] = await scenario.ask_doctor(lab, current)
    await everything_starts(lab)
    await assert_healthy(lab)

    # Last, so that a changed word cannot hide a lost gang.
    expected = {name: comparable(name, release.load(name)) for name in answers}
    if release is FIRST:
        correct(expected)
    for name, holders in HOLDERS_FOR_A_VIEWER.items():
        expected[f"{name}-as-viewer"] = expected[name] | {"holders": holders}
    for answer in expected.values():
        if answer.get("expectedStart", "") is None:  # The release gave none behind work with no limit and no history.
            del answer["expectedStart"], answer["expectedFrom"]
    assert_contains(expected, {name: comparable(name, answer) for name, answer in answers.items()})


async def test_an_upgrade_keeps_usage_history_orders_runs_shared_seats_and_operators_stamps(bare):
    lab = bare
    await SECOND.start(lab.box)
    await additions.build(lab, SECOND.muster)
    before, admitted, used = await state_of(lab), admitted_pods(lab), await additions.usage(lab, SECOND.muster)
    history = opened((await lab.api.get(additions.HISTORY))["data"])

    await upgrade(lab)
    assert_contains(before, await state_of(lab))
    assert admitted_pods(lab) == admitted  # The shared placeholder is among them.
    after = await additions.usage(lab, current)
    assert after["ann"] == used["ann"] and 0 < after["bob"]["preemptedHours"] <= after["bob"]["hours"]
    assert all(after["admin"][column] > used["admin"][column] for column in ("hours", "unusedSeatHours"))

    lab.box.plane.processes["kube-scheduler"].start()
    await lab.until_running("shared", 3)
    await lab.create(*await additions.training_pods(lab))
    await lab.until_running("train", 3)
    await lab.kubelets.add_node("later", {"cpu": 1}, {"pool": "later"})
    await lab.finish("timed")
    await lab.until_running("wide", 2)
    assert "on hold" in lab.reason("ordered")
    await current("release", "ordered", "-n", lab.ns, KUBECONFIG=lab.box.plane.kubeconfig)
    await lab.until_running("ordered", 1)
    await lab.until_equal(lambda: lab.used("root.team"), 4)

    async def newer_history():
        found = opened((await lab.api.get(additions.HISTORY))["data"])
        return found != history and found["history.json"]["runs"]

    assert (await lab.until(newer_history))["user:ann"] == history["history.json"]["runs"]["user:ann"]
    await assert_healthy(lab)


async def test_objects_whose_templates_a_release_stamped_keep_them_and_follow_their_edits(bare):
    def cluster(workers):
        return ray_cluster("ray", workers, suspend=True, upgradeStrategy={"type": "Recreate"})

    async def templates():
        return [templates_in((await stored(lab, body))["spec"]) for body in bodies]

    lab, bodies = bare, (cluster(2), pytorch_job(workers=6))
    operators = await KubeRay.start(lab), await TrainingOperator.start(lab)
    await SECOND.start(lab.box)
    await lab.nodes(7)
    await lab.queues(queue("main"), queue("default"), queue("team"))
    await scenario.until_the_webhook_places(lab, "main")
    await apply(lab, bodies[0])
    running = uids(await lab.until_running("ray", 3))
    await apply(lab, bodies[1])
    await until_waiting(lab, "train", 7)
    stamped = await templates()
    assert all("muster.sh/workload-gang" in each["metadata"]["annotations"] for found in stamped for each in found)

    await upgrade(lab)
    assert await templates() == stamped
    for body in bodies:
        await apply(lab, body)
    assert await templates() == stamped

    await add_rival(lab, 5)  # It would fit if the lost pod's room were given up.
    lost = next(each for each in lab.running("ray-small") if each.metadata.uid in running)
    await lab.evict(lost)
    await until_replaced(lab, lost, "ray", 3)
    assert len({each.metadata.labels["muster.sh/gang"] for each in lab.running("ray")}) == 1
    assert lab.gated("rival") and len(running & uids(lab.running("ray"))) == 2

    running = uids(lab.running("ray"))
    await apply(lab, cluster(3))
    assert running < uids(await lab.until_running("ray", 4))
    assert await templates() == stamped and len(lab.gated("train")) == 7

    await apply(lab, pytorch_job(workers=2))
    await lab.until_running("train", 3)
    await lab.until_equal(lambda: lab.used("root.team"), 7)
    assert await templates() == stamped
    assert not any(each.refusals or each.suspended for each in operators)
    await assert_healthy(lab)


async def test_a_queue_file_with_a_pattern_that_only_python_takes_keeps_its_rules_quotas_and_acls(bare):
    lab = bare
    await FIRST.start(lab.box)
    await lab.nodes(8)
    people = {"name": "fixed", "value": "main", "filter": {"users": ["^(?!bot)([a-z]+-?)+$"]}}
    queues = queue("main", max=1, submitacl="*"), queue("private", submitacl="bot-1")
    await lab.box.set_queues(queue_file(*queues, acl="", placementrules=[people, {"name": "provided"}]))

    await upgrade(lab)
    for name in ("first", "second"):
        await lab.create_as("ann", pod(name))
    await lab.until_reason("second", "max of 1 cpu")
    await lab.create_as("bot-1", pod("allowed", queue="private"))
    await lab.until_equal(lambda: lab.used("root.private"), 1)
    with pytest.raises(SandboxError, match="may not submit"):
        await lab.create_as("bot-2", pod("forbidden", queue="private"))
    with pytest.raises(SandboxError, match="takes too long"):
        await lab.create_as("a" * 60 + "1", pod("slow"))
    assert "an edit of it would be refused" in (await lab.muster("doctor"))[1]
    await assert_healthy(lab)


def correct(expected):
    """Puts right what the first release said wrongly."""
    # The release said that room would be kept for it, though a pod that may never end is in its way.
    no_room = expected["explain-no-room"]
    no_room["cause"] += "; it would fit only if a service or an unmanaged pod ended, so no room is kept for it"
    no_room["remedy"] = remedy(Code.BEHIND_SERVICE)
    for name, corrected in CORRECTED.items():
        expected[name] |= corrected


async def current(*arguments, **env):
    return await run("-m", "muster", *arguments, **env)


async def upgrade(lab):
    """Returns once the new reconciler has decided, and written what it decided."""
    box = lab.box
    await box.install()
    await asyncio.gather(box.webhook.process.stop(), box.reconciler.process.stop())
    await box.start_roles()
    await lab.create(*gang("canary", 2, 0.1, count=1, queue="main"))
    await lab.until_phase("canary", "Queued")
    await lab.delete(await lab.until(lambda: lab.pod("canary-0")))
    await lab.until_equal(lambda: lab.record("canary"), {})


async def assert_healthy(lab):
    await lab.assert_usage_matches_pods()
    assert not lab.checker.broken and not lab.kubelets.turned_away
    assert not [line for line in lab.log() if '"level": "error"' in line or not line.startswith("{")]


def admitted_pods(lab):
    return {uid: each for uid, each in lab.kubelets.pods.items() if not is_gated(each)}


async def held_job(lab):
    job = await lab.api.get(path("jobs", scenario.TEAM, "held"))
    return [job["metadata"]["annotations"], job["spec"]]


async def state_of(lab):
    """A record that was deleted and made again, or a pod that was, has another UID."""
    gangs, queues = await scenario.gang_records(lab), await scenario.queue_records(lab)
    for each in gangs.values():
        each["status"].pop("message")  # The commands' output has it.
        for promise in each["status"].get("promises", ()):
            del promise["deadline"]  # A new leader may give the evictions a little more time.
    for each in queues.values():  # The averages move with time, so only their users are compared.
        each["status"]["pastUsage"] = sorted(past["user"] for past in opened(each["status"].get("pastUsage", "[]")))
    return {
        "names": [sorted(gangs), sorted(queues)],
        "records": {
            name: [each["metadata"]["uid"], each["spec"], each["status"]] for name, each in (gangs | queues).items()
        },
        "waiting": sorted([pod.metadata.name, pod.metadata.uid, pod.status.nominated_node_name] for pod in lab.gated()),
    }


def comparable(name, answer):
    """Gangs of one phase are listed by age in whole seconds, and later releases may have more checks."""
    answer = steady(answer)
    if name.startswith("gangs"):
        phases = [phase for phase, _ in groupby(each["phase"] for each in answer["gangs"])]
        return answer | {"gangs": {each["name"]: each for each in answer["gangs"]}, "order": phases}
    if name == "doctor":
        checks = groupby(answer["findings"], lambda each: each["check"])
        return answer | {"findings": {check: list(findings) for check, findings in checks}}
    return answer


async def everything_starts(lab):
    stayers = {pod.metadata.uid for pod in lab.running() if pod.metadata.name not in ("holder", "filler", "outsider")}

    # Members take the seats that the release held for them, and those on the GPU nodes are the only room there is.
    replacement = scenario.broken(3)[-1]
    await lab.create(
        scenario.worker(0), scenario.worker(1), executor("spark", 1, **scenario.on("general")), replacement
    )
    await lab.until(lambda: lab.counts("seated", "spark", "broken") == (3, 2, 2) and not lab.placeholders())

    assert len(lab.gated("claim")) == 2 and lab.gated("solo")
    for victim in (*lab.pods("victim"), lab.pod("borrowed")):
        await lab.delete(victim, gracePeriodSeconds=0)
    await lab.until(lambda: len(lab.running("claim")) == 2 and lab.running("solo"))

    # root.capped has room for one of these at a time. The Job is first in line, and then the lone pod may pass the
    # gang, because the Job's pods do not end in the same instant.
    await lab.finish("holder")
    await lab.until_running("held", 2)
    await lab.finish("held")
    left = {"queued": 2, "lone": 1}
    while left:
        name = await lab.until(lambda: next((name for name in left if len(lab.running(name)) == left[name]), None))
        await lab.finish(name)
        del left[name]

    await lab.create(scenario.partial()[-1])
    await lab.finish("filler")
    await lab.finish("outsider")
    await lab.kubelets.add_node("new", {"cpu": 1}, {"pool": "none"})
    await lab.until(lambda: len(lab.running("partial")) == 3 and lab.running("crowded") and lab.running("nowhere"))
    await lab.until(lambda: not lab.gated() and not lab.placeholders())
    assert stayers <= {pod.metadata.uid for pod in lab.running()}
