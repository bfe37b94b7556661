"""Failover, restarts and an API server that misbehaves. `make bench` times the failovers."""

import json
import signal

import pytest

from muster.kube.client import path
from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.balancer import balanced, no_pod_refused
from tests.cluster.objects import driver, executor, gang, pod, queue, thing

pytestmark = pytest.mark.slow


def leads(replica):
    return lambda: replica.metric("muster_leader")


@pytest.fixture
async def standby(lab):
    replica = await lab.box.serve("reconciler")
    await replica.ready()
    yield replica
    await replica.process.stop()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
async def test_the_standby_takes_over_with_the_same_seats(lab, standby, signal_number):
    await lab.nodes(4)
    await lab.create(driver("app", (3, 1)), pod("next"))
    await lab.until(lambda: lab.running("app") and len(lab.held()) == 3)
    assert not await leads(standby)()
    lab.box.reconciler.process.send(signal_number)
    await lab.create(*(executor("app", n) for n in range(3)))
    await lab.until_running("app", 4, timeout=40)
    assert len(lab.checker.placeholders_made) == 4 and lab.gated("next")


async def test_a_frozen_leader_that_wakes_up_deposed_decides_nothing(lab, standby):
    lab.expected_errors.append("Fatal error on SSL protocol")  # uvloop, about a connection that closed in the freeze.
    await lab.nodes(4)
    await lab.queues(queue("default", max=2))
    lab.checker.max_cpu = {"root.default": 2}
    leader = lab.box.reconciler
    leader.process.send(signal.SIGSTOP)
    try:
        await lab.create(*gang("first", 2))
        await lab.until_running("first", 2, timeout=40)
        await lab.finish("first")
        await lab.create(pod("second", 2))
        await lab.until_running("second", 1)
    finally:
        leader.process.send(signal.SIGCONT)  # It now reads of a gang that waits beside free room.
    await lab.until(lambda: any("no longer the leader" in line for line in lab.log()))
    assert len(lab.checker.placeholders_made) == 1 and not await leads(leader)()


async def test_a_leader_that_cannot_renew_its_lease_admits_nothing_until_it_can(lab):
    async def allow_on_the_lease(*verbs):
        patch = json.dumps([{"op": "replace", "path": "/rules/1/verbs", "value": verbs}])
        await lab.box.kubectl("-n", "muster-system", "patch", "role/muster-reconciler", "--type=json", "-p", patch)

    await lab.nodes(4)
    await lab.until(leads(lab.box.reconciler))
    await allow_on_the_lease("get")
    try:
        # Tries are at least half a second apart, so this many outlast the 10 s that a renewal is good for.
        await lab.until(lambda: sum("renew the Lease" in line for line in lab.log()) > 21, 60)
        await lab.create(pod("late"))
        await lab.until(lambda: lab.gated("late"))
        await lab.stays(lambda: lab.gated("late"), 2)
    finally:
        await allow_on_the_lease("get", "update")
    await lab.until_running("late", 1)


async def test_a_rolling_restart_with_gangs_in_every_phase_refuses_no_pod_and_loses_no_gang(bare):
    lab, box = bare, bare.box
    async with balanced(box) as balancer:
        reconcilers = [await box.serve("reconciler") for _ in range(2)]
        await lab.nodes(10)
        owner = queue("owner", guaranteed=2, properties={"preemption.delay": "1ms"})
        await lab.queues(queue("default"), queue("small", queue("borrower"), owner, max=2))
        slow = pod("victim", 2, queue="borrower", notes={STOP_SECONDS: "999"}, terminationGracePeriodSeconds=999)
        await lab.create(slow, *gang("finished", 2, seconds=0), driver("running", (2, 1)))
        await lab.until(lambda: lab.in_phase("Succeeded") and len(lab.running()) == 2 and len(lab.held()) == 2)
        box.plane.processes["kube-scheduler"].send(signal.SIGSTOP)
        await lab.create(*gang("preempting", 2, queue="owner"), *gang("reserving", 2), *gang("queued", 4))
        phases = ("finished", "running", "preempting", "reserving", "queued")
        for phase in phases:
            await lab.until_phase(phase, phase.title())
        seats = {each.metadata.uid for each in lab.placeholders()}

        async with no_pod_refused(lab):
            for old in reconcilers:
                await balancer.add()
                await balancer.replicas.pop(0).process.stop()
                await (await box.serve("reconciler")).ready()
                await old.process.stop()
        assert [(await lab.record(phase))["phase"].lower() for phase in phases] == list(phases)
        assert {each.metadata.uid for each in lab.placeholders()} == seats

        box.plane.processes["kube-scheduler"].send(signal.SIGCONT)
        await lab.delete(lab.pod("victim"), gracePeriodSeconds=0)
        await lab.until(lambda: lab.counts("preempting", "reserving") == (2, 2))
        await lab.finish("running")
        await lab.until_running("queued", 4)
        await lab.close()


async def test_after_an_api_server_restart_expired_watches_catch_up_with_what_they_missed(bare):
    lab, box = bare, bare.box
    lab.expected_errors.append("is forbidden")  # An API server that is starting knows nobody's rights yet.
    await box.start_muster()
    await lab.nodes(2)
    await lab.create(pod("holder", 2), *gang("g", 2))
    await lab.until_reason("g", "not enough cpu")
    box.reconciler.process.send(signal.SIGSTOP)
    for deletes in (True, False):  # The second restart forgets the history that has the deletion.
        box.plane.processes["kube-apiserver"].kill()
        box.plane.processes["kube-apiserver"].start()
        await box.plane.api_server_is_ready()
        if deletes:
            await lab.api.delete(path("pods", lab.ns, "holder"), gracePeriodSeconds=0)
    box.reconciler.process.send(signal.SIGCONT)
    await lab.until_running("g", 2, timeout=90)
    await lab.create(pod("late", 0))
    await lab.until_running("late", 1)
    assert not await box.reconciler.metric("muster_reconciler_restarts_total")
    await lab.close()


async def test_a_gang_starts_through_429s(lab):
    await lab.nodes(4, 4)
    group = "flowcontrol.apiserver.k8s.io/v1"
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    rule = {
        "subjects": [
            {"kind": "ServiceAccount", "serviceAccount": {"namespace": "muster-system", "name": "muster-reconciler"}}
        ],
        "resourceRules": [{"verbs": ["*"], "apiGroups": [""], "resources": ["*"], "namespaces": ["*"]}],
    }
    schema = {"priorityLevelConfiguration": {"name": "narrow"}, "matchingPrecedence": 10, "rules": [rule]}
    await lab.create(thing(group, "PriorityLevelConfiguration", "narrow", spec={"type": "Limited", "limited": limited}))
    await lab.create(thing(group, "FlowSchema", "narrow", spec=schema))
    await lab.kubectl("wait", "--for=condition=Dangling=False", "flowschema/narrow")
    await lab.create(*gang("g", 12, "500m"))
    await lab.until_running("g", 12, timeout=90)
    assert any("Too many requests" in line for line in lab.log())


async def test_a_rotated_token_is_picked_up(lab):
    await lab.nodes(2)
    anchor = await lab.api.create(path("secrets", "muster-system"), {"metadata": {"generateName": "anchor-"}})
    spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": anchor["metadata"]["name"]}}
    issued = await lab.api.create(
        path("serviceaccounts", "muster-system", "muster-reconciler", "token"), {"spec": spec}
    )
    lab.box.plane.write_kubeconfig("muster-system.muster-reconciler", issued["status"]["token"])
    await lab.restart_reconciler()

    await lab.box.kubeconfig_of("muster-system", "muster-reconciler")
    await lab.api.delete(path("secrets", "muster-system", anchor["metadata"]["name"]))  # That revokes the old token.
    await lab.until(lambda: any("Unauthorized" in line for line in lab.log()))
    await lab.create(*gang("g", 2))
    await lab.until_running("g", 2)
