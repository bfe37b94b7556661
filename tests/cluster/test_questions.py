"""Questions reach the leader only through the API server, and its answers show what the caller may see."""

import asyncio
import json
import ssl

import aiohttp
import msgspec
import pytest

from muster.catalog.question_key import CONFIGURATION, HOOK, key_in
from muster.dialects.questions import RESOURCE, Asked, LikePods, Nodes, Unsubmitted, WhatIf, WhyWaiting
from muster.kube import objects as k8s
from muster.kube.client import JSON_PATCH, ApiError, connect, path
from muster.views.questions import NoAnswer, ask
from tests.cluster.objects import GPU, LIMIT, gang, job, pod, pods, queue

READS_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}


async def json_of(lab, *arguments, kubeconfig=None):
    code, output = await lab.muster(*arguments, "-n", lab.ns, "-o", "json", kubeconfig=kubeconfig)
    assert code == 0, output
    return json.loads(output)


async def test_an_answer_names_the_work_of_each_namespace_that_the_caller_may_see(lab):
    await lab.nodes(3)
    shared, secret = await lab.namespace(), await lab.namespace()
    await lab.create(pod("seen"), ns=shared)
    await lab.create(pod("unseen", 2), ns=secret)
    await lab.until_running("", 2)
    await lab.create(pod("mine"))
    await lab.until_reason("mine", "not enough cpu")
    await lab.grant(f"system:serviceaccount:{lab.ns}:default", READS_PODS, ns=shared)
    kubeconfig = await lab.viewer()
    found, nodes = [await json_of(lab, *words, kubeconfig=kubeconfig) for words in (("explain", "mine"), ("nodes",))]
    assert found["holders"] == [f"{shared}/seen holds 1 cpu", "work in other namespaces holds 2 cpu"]
    assert [(each["work"], each["jobs"]) for each in nodes["nodes"]] == [([f"{shared}/pod/seen"], 2)]
    assert secret not in json.dumps([found, nodes])

    async with connect(str(kubeconfig)) as api:
        await lab.create(pod("theirs", 2), ns=secret)
        await lab.until_reason("theirs", "not enough cpu")
        assert not (await ask(api, WhyWaiting(lab.pod("theirs").metadata.uid), lab.ns)).explanations
        with pytest.raises(NoAnswer, match="you may not create questions"):
            await ask(api, Nodes(), secret)


async def test_a_forged_file_reveals_no_other_queue_and_no_other_namespace(lab):
    await lab.nodes(1)
    await lab.queues(queue("default", submitacl="*"), queue("rich", submitacl="nobody", max=1), acl="")
    stored = await lab.api.create(path("pods", lab.ns) + "?dryRun=All", pod("p", 2))
    async with connect(str(await lab.viewer())) as api:
        for change, refusal in (
            ({"annotations": {"muster.sh/assigned-queue": "root.rich"}}, "you may not submit to queue"),
            ({"namespace": lab.outside}, "is not in namespace"),
        ):
            forged = msgspec.convert(stored | {"metadata": stored["metadata"] | change}, k8s.Pod)
            with pytest.raises(NoAnswer, match=refusal):
                await ask(api, WhatIf([Unsubmitted("pod p", [LikePods(forged)])]), lab.ns)


async def test_neither_port_answers_a_caller_who_only_claims_to_be_an_administrator(lab):
    user = {"username": "admin", "groups": ["system:masters"]}
    body = {"metadata": {}, "question": msgspec.json.encode(Nodes()).decode()}
    review = {"request": {"uid": "1", "namespace": lab.ns, "userInfo": user, "dryRun": True, "object": body}}
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    webhook = f"https://127.0.0.1:{lab.box.webhook_port}/questions"
    key = key_in(await lab.api.get(CONFIGURATION))
    for guess, status in (("", 404), ("0" * len(key), 404), (key, 200)):
        async with aiohttp.ClientSession() as session, session.post(f"{webhook}/{guess}", json=review, ssl=tls) as got:
            assert got.status == status
    leader = f"http://127.0.0.1:{lab.box.reconciler.status_port}/questions"
    async with aiohttp.request("POST", leader, data=msgspec.json.encode(Asked(lab.ns, user, Nodes()))) as got:
        assert got.status == 403


async def test_a_question_is_never_stored_and_its_webhook_comes_back_when_it_is_removed(lab):
    with pytest.raises(ApiError, match="never stored"):
        body = {"apiVersion": "muster.sh/v1alpha1", "kind": "Question", "metadata": {"name": "q"}}
        await lab.api.create(path(RESOURCE, lab.ns), body)
    index = [each["name"] for each in (await lab.api.get(CONFIGURATION))["webhooks"]].index(HOOK)
    await lab.api.patch(CONFIGURATION, [{"op": "remove", "path": f"/webhooks/{index}"}], JSON_PATCH)

    async def is_back():
        hooks = (await lab.api.get(CONFIGURATION))["webhooks"]
        is_whole = any(each["name"] == HOOK and each["clientConfig"].get("caBundle") for each in hooks)
        return is_whole and (await lab.muster("nodes"))[0] == 0

    await lab.until(is_back)


@pytest.mark.slow
@pytest.mark.parametrize("role", ["reconciler", "webhook"])
async def test_without_an_answer_explain_gives_the_recorded_reason_and_says_so(lab, role):
    await lab.nodes(1)
    await lab.create(pod("first"), pod("second"))
    await lab.until_reason("second", "not enough cpu")
    key = key_in(await lab.api.get(CONFIGURATION))
    getattr(lab.box, role).process.kill()
    found = await json_of(lab, "explain", "second")
    assert "not enough cpu" in found["cause"] and f"last recorded, because muster's {role} does not" in found["note"]
    code, output = await lab.muster("nodes")
    assert code == 1 and f"muster's {role} does not answer" in output and key not in output
    if role == "reconciler":
        await lab.start_reconciler()


async def test_a_flood_from_one_namespace_is_turned_away_and_another_gets_its_answer(lab):
    await lab.nodes(1)
    other = await lab.namespace()
    flood = [asyncio.create_task(ask(lab.api, Nodes(), lab.ns)) for _ in range(80)]
    assert (await ask(lab.api, Nodes(), other)).nodes
    results = await asyncio.gather(*flood, return_exceptions=True)
    assert any("too many questions" in str(each) for each in results if isinstance(each, NoAnswer))
    assert any(not isinstance(each, Exception) for each in results)


async def test_nodes_shows_why_free_gpus_do_not_take_a_large_pod(lab):
    await lab.nodes(8, 8, 8, **{GPU: 8})
    for node in ("n0", "n1"):
        await lab.create(pod(f"on-{node}", gpu=3, nodeSelector={"kubernetes.io/hostname": node}))
    await lab.cordon("n2")
    await lab.until_running("on-", 2)
    await lab.create(pod("wide", gpu=8))
    await lab.until_reason("wide", "cordoned")
    kubeconfig = await lab.viewer()
    found = await json_of(lab, "nodes", kubeconfig=kubeconfig)
    assert [(each["name"], each["free"][GPU], each["cordoned"]) for each in found["nodes"]] == [
        ("n0", "5", False),
        ("n1", "5", False),
        ("n2", "8", True),
    ]
    assert [found["flavors"][0][key][GPU] for key in ("free", "unusable", "largestPod")] == ["10", "8", "5"]
    why = await json_of(lab, "explain", "wide", kubeconfig=kubeconfig)
    assert f"at most 5 {GPU} on one; another 8 {GPU} cannot be used" in why["numbers"]
    assert "toleration" not in why["remedy"]


async def test_work_that_is_kept_back_names_the_reservations_holder(lab):
    await lab.nodes(2)
    await lab.queues(queue("default", properties={"starvation.delay": "1ms"}))
    await lab.create(pod("holder", notes={LIMIT: "1h"}), *gang("wide", 2))
    await lab.until_reason("wide", "not enough cpu")
    await lab.create(*pods("long", 1, notes={LIMIT: "9h"}))
    await lab.until_reason("long", "is kept for")
    assert (await json_of(lab, "explain", "long-0"))["keptFor"][0].startswith(f"{lab.ns}/gang/wide, which should start")


@pytest.mark.slow
async def test_explain_tells_what_became_of_a_job_that_has_been_deleted(lab):
    await lab.nodes(1)
    await lab.create(job("train", 1, job_spec={"backoffLimit": 0}))
    await lab.until_running("train", 1)
    await lab.finish("train", exit_code=3)
    await lab.kubectl("wait", "--for=condition=Failed", "job/train")
    await lab.kubectl("delete", "job", "train")
    kubeconfig = await lab.viewer()

    async def explained():
        code, output = await lab.muster("explain", "job/train", "-n", lab.ns, kubeconfig=kubeconfig)
        return code == 0 and output

    output = await lab.until(explained)
    assert "has failed" in output and "code 3" in output and "submitted to" in output
