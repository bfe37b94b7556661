import json
import random
import ssl

import aiohttp
import pytest

from muster.admission.serving import SECRET, files_of
from muster.kube.client import ApiError, path
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import (
    YK,
    executor,
    gang,
    member,
    pod,
    priority_class,
    queue,
    replicated,
    task_groups,
    thing,
    yunikorn_pod,
)


async def test_a_pod_is_gated_and_stamped_and_keeps_its_other_gates(lab):
    await lab.queues(queue("ml", queue("nlp", properties={"priority.class": "priority-50"})))
    await lab.create(priority_class(50), priority_class(70))

    async def has_class():
        found = await lab.api.create(path("pods", lab.ns) + "?dryRun=All", pod("probe", queue="nlp"))
        return found["spec"]["priority"] == 50

    await lab.until(has_class)
    stored = await lab.create(gang("g", 2, queue="nlp", schedulingGates=[{"name": "example.com/data"}])[0])
    meta, notes = stored["metadata"], stored["metadata"]["annotations"]
    assert [notes[f"muster.sh/{key}"] for key in ("assigned-queue", "priority", "user")] == [
        "root.ml.nlp",
        "50",
        "admin",
    ]
    assert (meta["labels"]["muster.sh/gang"], meta["labels"]["muster.sh/task-group"]) == ("g", "members")
    assert [gate["name"] for gate in stored["spec"]["schedulingGates"]] == ["example.com/data", "muster.sh/admission"]
    assert (await lab.create(pod("own", queue="nlp", priorityClassName="priority-70")))["spec"]["priority"] == 70


async def test_pods_outside_and_those_of_daemon_sets_are_untouched(lab):
    await lab.nodes(4)
    daemons = replicated("DaemonSet", "daemon", 1)
    del daemons["spec"]["replicas"]
    await lab.create(daemons)
    await lab.create(pod("outside"), ns=lab.outside)
    assert not any(each.metadata.annotations for each in await lab.until_running("", 2))
    await lab.until_equal(lab.used, 0)


async def test_without_a_queue_file_each_namespace_is_a_queue(lab):
    stored = await lab.create(pod("p", queue="root.elsewhere"))
    assert stored["metadata"]["annotations"]["muster.sh/assigned-queue"] == f"root.{lab.ns}"


def declaring(groups):
    return member("p", "g", "w", groups=groups, queue="nlp")


REFUSALS = [
    (pod("p", queue="root.ml.npl"), "did you mean root.ml.nlp?"),
    (pod("p", queue="root.ml"), "only leaves take work"),
    (pod("p"), "names no queue"),
    (gang("g", 9, queue="nlp")[0], "exceeds the max of 8 cpu for queue root.ml"),
    (gang("g", 0, count=1, queue="nlp")[0], "whole number of at least 1"),
    (gang("g", 10**9, count=1, queue="nlp")[0], "at most 20000 members"),
    (gang("g", 2, queue="nlp", notes={"muster.sh/timeout": "15"})[0], "not a duration"),
    (pod("p", queue="nlp", labels={"muster.sh/gang": "g"}), "has no size"),
    (declaring("[{"), "must be a JSON list"),
    (declaring("[" * 30_000), "must be a JSON list"),
    (declaring(" " * 200_000 + "[]"), "the limit is 65536"),
    (declaring(task_groups(w=("2", 1))), "Expected `int`, got `str`"),
    (declaring(task_groups(w=(2, "lots"))), "'lots' is not a quantity"),
    (declaring(task_groups(a=(1, 1), b=(1, 1))), "declares a, b"),
    (yunikorn_pod("p", "app", "w", task_groups(w=(-1, 1)), queue="nlp"), "cannot be negative"),
    (pod("p", queue="nlp", notes={"muster.sh/user": "ceo"}), "not a trusted controller"),
    (pod("p", queue="nlp", notes={f"{YK}user.info": '{"user": "ceo"}'}), "not a trusted controller"),
]


async def test_bad_pods_are_refused_with_the_cause_but_executors_never_are(lab):
    await lab.queues(queue("ml", queue("nlp"), max=8))
    for body, cause in REFUSALS:
        with pytest.raises(ApiError) as refusal:
            await lab.create(body)
        assert (refusal.value.status, cause in refusal.value.message) == (403, True), refusal.value.message
    await lab.create(executor("app", 1, queue="nowhere", notes={"muster.sh/task-groups": "[{"}))
    await lab.until_reason("app", "no queue takes this pod")


async def test_applying_the_same_manifests_again_changes_nothing(lab):
    await lab.nodes(4, 4)
    bodies = [
        *gang("g", 2, schedulerName="yunikorn"),
        pod("pinned", nodeName="n1"),
        pod("waits", 9, nodeName="n0"),
        replicated("Deployment", "web", 1),
    ]
    manifest = {"apiVersion": "v1", "kind": "List", "items": bodies}
    await lab.kubectl("apply", "-f", "-", stdin=manifest)
    await lab.until_running("", 4)
    await lab.kubectl("apply", "-f", "-", stdin=manifest)
    assert lab.pod("pinned").spec.node_name == "n1" and lab.gated("waits")
    assert (await lab.api.get(path("deployments", lab.ns, "web")))["metadata"]["generation"] == 1


async def test_an_invalid_queue_file_is_refused_at_apply_with_line_and_cause(lab):
    text = "partitions:\n  - queues:\n      - name: a\n        resources: {max: {cpu: lots}}\n"
    with pytest.raises(SandboxError, match=r"line 4: .*'lots' is not a quantity"):
        config_map = thing("v1", "ConfigMap", "muster-queues", data={"queues.yaml": text})
        await lab.box.kubectl("apply", "-n", "muster-system", "-f", "-", stdin=json.dumps(config_map))


def places(value, trail=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [trail, *(place for key, child in children for place in places(child, (*trail, key)))]


async def test_no_malformed_review_gets_a_500(lab):
    trust = ssl.create_default_context(cadata=files_of(await lab.api.get(SECRET))["ca.crt"].decode())
    rng = random.Random(1)
    bodies = [b"", b"[]", b"\xff", b'{"request": null}', b"[" * 100_000, b" " * 8 * 2**20]
    for subject in (declaring(task_groups(w=(2, 1))), pod("p", nodeName="n"), replicated("Job", "j", 1)):
        request = {"uid": "1", "kind": {"kind": subject["kind"]}, "operation": "CREATE", "namespace": lab.ns}
        review = {"request": {**request, "userInfo": {"username": "ann"}, "object": subject}}
        for *trail, last in places(review)[1:]:
            spoilt = parent = json.loads(json.dumps(review))
            for key in trail:
                parent = parent[key]
            parent[last] = rng.choice([None, -7, "\x1b[2J", [1], {"a": {}}, True])
            bodies.append(json.dumps(spoilt).encode())
    refusals = 0
    async with aiohttp.ClientSession(f"https://127.0.0.1:{lab.box.webhook_port}") as session:
        for body in bodies:
            for route in ("/mutate", "/validate"):
                async with session.post(route, data=aiohttp.BytesPayload(body), ssl=trust) as response:
                    assert response.status in (200, 400, 413), body[:500]
                    if response.ok and not (verdict := (await response.json())["response"])["allowed"]:
                        refusals += 1
                        assert verdict["status"]["message"].isprintable()
    assert refusals > 100
