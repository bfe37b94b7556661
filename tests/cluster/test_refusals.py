"""Somebody else's admission policy refuses muster's writes, and is then removed."""

import json

from muster.kube.client import MERGE, path
from tests.cluster.checker import seats_of
from tests.cluster.objects import gang, job, pod, pods, queue

NOT_MUSTER = "!request.userInfo.username.endsWith('muster-reconciler')"
WORDS = "change freeze until Monday"


async def until_told(lab, text=WORDS, ns=None):
    async def told():
        return [each for each in await lab.events("WriteRefused", ns) if text in each]

    return await lab.until(told)


async def test_a_job_whose_resumption_is_refused_says_so_and_starts_later(lab):
    await lab.nodes(2)
    lift = await lab.forbid("jobs", NOT_MUSTER, WORDS, operation="UPDATE")
    await lab.create(job("j", 2, as_gang=True))
    assert "could not resume the Job" in (await until_told(lab))[0]

    async def recorded():
        return [each["status"] for each in (await lab.api.get(path("gangs", lab.ns)))["items"] if WORDS in str(each)]

    assert (await lab.until(recorded))[0]["phase"] == "Reserving"
    found = json.loads((await lab.muster("explain", "job/j", "-n", lab.ns, "-o", "json"))[1])
    assert WORDS in found["cause"] and found["code"] == "WriteRefused" and "policy" in found["remedy"]
    await lift()
    await lab.until_running("j", 2)


async def test_a_gang_whose_pods_take_no_update_backs_off_with_the_policys_words(lab):
    await lab.nodes(4)
    lift = await lab.forbid("pods pods/status", f"{NOT_MUSTER} || request.name == 'other'", WORDS, operation="UPDATE")
    await lab.create(*gang("g", 2), pod("other"))
    await lab.until_running("other", 1)
    assert {each.partition(":")[0] for each in await until_told(lab)} <= {"g-0", "g-1"}
    await lab.stays(lambda: len(lab.checker.placeholders_made) <= 8, 3)
    assert any(WORDS in line for line in lab.log())
    assert await lab.box.reconciler.metric("muster_refused_writes_total", action="HandOver")
    lab.checker.unnominated |= {"g-0", "g-1"}  # The policy may go between a refused nomination and the gate's lift.
    await lift()
    await lab.until_running("g", 2)
    assert not any("muster.sh/cause" in each.metadata.annotations for each in lab.pods())


async def test_nobody_is_evicted_while_the_preemptors_record_is_refused(lab):
    await lab.nodes(2)
    await lab.queues(queue("owner", guaranteed=2), queue("borrower"), properties={"preemption.delay": "1ms"})
    await lab.create(*pods("victim", 2, queue="borrower"))
    await lab.until_running("victim", 2)
    lift = await lab.forbid("gangs", "false", WORDS)
    await lab.create(*gang("claim", 2, queue="owner"))
    await lab.until_reason("claim", WORDS)
    assert lab.counts("victim") == (2,)
    await lift()
    await lab.until_running("claim", 2)


async def test_placeholders_that_cannot_be_deleted_hold_up_nobody_else(lab):
    await lab.nodes(*[1] * 56, 4, 4)
    rule = "!request.name.startsWith('stuck')"
    lift = await lab.forbid("pods", rule, WORDS, ns="muster-placeholders", operation="DELETE")
    await lab.create(*gang("stuck", 60))
    await lab.until_reason("stuck", WORDS)
    await lab.create(*gang("other", 2))
    await lab.until_running("other", 2)
    assert sum(map(seats_of, lab.placeholders("stuck"))) == 60
    await lift()
    await lab.until_running("stuck", 60, timeout=60)


async def test_a_pod_is_released_from_a_namespace_that_opted_out_once_the_policy_lets_it(lab):
    await lab.create(pod("p"))
    await lab.until_reason("p", "no nodes")
    lift = await lab.forbid("pods", NOT_MUSTER, WORDS, operation="UPDATE")
    await lab.api.patch(path("namespaces", name=lab.ns), {"metadata": {"labels": {"muster.sh/enabled": None}}}, MERGE)
    await until_told(lab)
    await lift()
    await lab.until(lambda: not lab.gated())


async def test_a_gang_waits_whole_until_another_controller_lifts_its_gate(lab):
    await lab.nodes(2)
    first, second = gang("g", 2)
    second["spec"]["schedulingGates"] = [{"name": "example.com/data"}]
    await lab.create(first, second)
    await lab.until_reason("g-0", "other scheduling gate")
    gates = [{"$patch": "delete", "name": "example.com/data"}]
    assert not lab.placeholders() and len(lab.gated()) == 2
    await lab.api.patch(path("pods", lab.ns, "g-1"), {"spec": {"schedulingGates": gates}})
    await lab.until_running("g", 2)
