"""What the release left in a cluster or a file means the same to the current code, which writes no less of it."""

import json
from datetime import datetime

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from typer.testing import CliRunner

from muster.cli.main import app
from muster.core.values.actions import NewPlaceholder
from muster.core.values.model import Key
from muster.kube import objects as k8s
from muster.kube.client import connect
from muster.reconciler import placeholders, records
from muster.simulator.snapshot import is_snapshot, parse_snapshot, take_snapshot
from muster.views.replay import read_cluster
from tests.released import goldens, release
from tests.released.goldens import assert_contains

GANGS, QUEUES = goldens.load("gang-records"), goldens.load("queue-records")
GI, GPU, ZONE = 2**30, "nvidia.com/gpu", "topology.kubernetes.io/zone"


def as_json(value):
    """For the core's types, that is their attributes by name."""
    return json.loads(msgspec.json.encode(value))


def at(clock):
    return datetime.fromisoformat(f"2026-12-26T{clock}Z").timestamp()


def assert_has(value, **expected):
    """By attribute, so that it does not go through the encoding under test. A dict stands for a nested object."""
    for name, wanted in expected.items():
        _assert_is(getattr(value, name), wanted, name)


def _assert_is(found, wanted, where):
    if isinstance(wanted, dict) and not hasattr(found, "keys"):
        for name, each in wanted.items():
            _assert_is(getattr(found, name), each, f"{where}.{name}")
    elif isinstance(wanted, list):
        assert len(found) == len(wanted), where
        for index, pair in enumerate(zip(found, wanted, strict=True)):
            _assert_is(*pair, f"{where}[{index}]")
    else:
        assert found == wanted, where


def group(name, minimum, **counts):
    return {"name": name, "minimum": minimum, "running": 0, "open": 0, "lost": 0, "failed": 0, **counts}


def one_of(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


USUAL_GANG = {
    "queue": "root.main",
    "user": "admin",
    "priority": 0,
    "timeout": 900,
    "on_timeout": "Requeue",
    "held": 0,
    "waiting": 0,
    "message": "",
    "topology": "",
    "elastic": False,
    "deadline": None,
    "repair_deadline": None,
    "evicting": "",
    "promises": [],
}
OVER_MAX = "needs 2 cpu, more than queue root.capped has left under its max of 2 cpu"
VICTIMS = ["dd8c9466-47c9-4d50-8b85-8fdd8abae2f1", "ce47a666-ef1e-443a-8a51-530295ea3ac3"]
SOLO, BORROWED = "6665d1e8-4443-4148-87a0-3b415b00ea37", ["d4c7b8fb-b68d-4964-9c64-04b7cf5e4ffb"]
GANG_NAMES = {"held": "held-dfc6a395", "solo": f"pod:{SOLO}"}
GANG_VALUES = {
    "queued": {
        "phase": "Queued",
        "queue": "root.capped",
        "groups": [group("members", 2)],
        "waiting": 2,
        "message": OVER_MAX,
    },
    "held": {"phase": "Queued", "queue": "root.capped", "groups": [group("members", 2)], "message": OVER_MAX},
    "partial": {
        "phase": "Queued",
        "groups": [group("members", 3)],
        "waiting": 2,
        "message": "waiting for all 3 members of the gang to be created",
    },
    "reserving": {
        "phase": "Reserving",
        "priority": 100,
        "timeout": 3600,
        "topology": ZONE,
        "groups": [group("members", 2, open=2)],
        "waiting": 2,
        "deadline": at("20:51:53.842591"),
        "message": "admitted; waiting until placeholders hold a seat for every member of the gang",
    },
    "claim": {
        "phase": "Preempting",
        "queue": "root.owner",
        "groups": [group("members", 2, open=2)],
        "waiting": 2,
        "message": "waiting for preempted pods to leave the room that was promised to it",
        "promises": [
            {"pod": "", "nodes": ["wide"] * 2, "victims": VICTIMS, "whole": VICTIMS, "deadline": at("19:52:16.183309")}
        ],
    },
    "solo": {
        "phase": "Preempting",
        "queue": "root.owner",
        "groups": [],
        "waiting": 1,
        "promises": [
            {
                "pod": SOLO,
                "nodes": ["narrow"],
                "victims": BORROWED,
                "whole": BORROWED,
                "deadline": at("19:52:16.300504"),
            }
        ],
    },
    "seated": {
        "phase": "Running",
        "groups": [group("leader", 1, running=1), group("worker", 2, open=2)],
        "held": 2,
        "deadline": at("20:06:45.613364"),
    },
    "spark": {
        "phase": "Running",
        "elastic": True,
        "groups": [group("driver", 1, running=1), group("executor", 1, open=1)],
        "held": 1,
        "deadline": at("20:06:45.665143"),
    },
    "broken": {
        "phase": "Running",
        "timeout": 7200,
        "groups": [group("members", 2, running=1, open=1, lost=1, failed=1)],
        "held": 1,
        "repair_deadline": at("21:51:46.140006"),
        "message": "the gang lost a seat; waiting until every seat is held again",
    },
    "victim": {
        "phase": "Running",
        "queue": "root.borrower",
        "groups": [group("members", 2, running=2)],
        "evicting": "preempted for team/claim: queue root.owner is below its guarantee",
        "message": "the gang is being evicted as a whole, and queues again once its pods are gone",
    },
    "done": {"phase": "Finished", "timeout": 600, "on_timeout": "Fail", "groups": [group("all", 2)]},
}

USUAL_QUEUE = {
    "max": {},
    "guaranteed": {},
    "max_applications": 0,
    "applications": 1,
    "waiting": 0,
    "configured": True,
    "draining": False,
    "over_max_since": None,
}
QUEUE_VALUES = {
    "root": {"used": {"cpu": 23000, "memory": 2 * GI, GPU: 2, "pods": 16}, "applications": 12, "waiting": 5},
    "root.main": {"used": {"cpu": 12000, "memory": 2 * GI, GPU: 2, "pods": 10}, "applications": 5, "waiting": 2},
    "root.capped": {
        "used": {"cpu": 2000, "pods": 1},
        "max": {"cpu": 2000, "memory": 8 * GI},
        "max_applications": 5,
        "waiting": 3,
    },
    "root.owner": {"used": {}, "guaranteed": {"cpu": 6000}, "applications": 2},
    "root.borrower": {"used": {"cpu": 6000, "pods": 3}, "applications": 2},
    "root.shrunk": {"used": {"cpu": 2000, "pods": 1}, "max": {"cpu": 1000}, "over_max_since": at("19:51:46.065690")},
    "root.retired": {"used": {"cpu": 1000, "pods": 1}, "max": {"cpu": 4000}, "configured": False, "draining": True},
}


def without_metadata(found):
    return {key: value for key, value in found.items() if key != "metadata"}


@pytest.mark.parametrize("name", GANGS)
def test_a_gang_record_reads_as_it_did_and_is_written_back_whole(name):
    key, record = records.gang_record(GANGS[name])
    assert_has(key, namespace="team", name=GANG_NAMES.get(name, name))
    assert_has(record, **USUAL_GANG | GANG_VALUES[name])
    assert_contains(without_metadata(GANGS[name]), as_json(records.gang_object(key, record)))
    assert records.gang_url(key) == f"/apis/muster.sh/v1alpha1/namespaces/team/gangs/{GANGS[name]['metadata']['name']}"


@pytest.mark.parametrize("name", QUEUES)
def test_a_queue_record_reads_as_it_did_and_is_written_back_whole(name):
    record = records.queue_record(QUEUES[name])
    assert_has(record, path=name, **USUAL_QUEUE | QUEUE_VALUES[name])
    assert_contains(without_metadata(QUEUES[name]), as_json(records.queue_object(record)))
    assert records.queue_url(name) == f"/apis/muster.sh/v1alpha1/queueusages/{QUEUES[name]['metadata']['name']}"


SEAT_DEADLINE = 1798315605.6133635


def read_placeholder():
    return placeholders.read(msgspec.json.decode(goldens.text("placeholder"), type=k8s.Pod))


def test_a_placeholder_reads_back_whole():
    seat = read_placeholder()
    assert_has(seat, name="seated-53208d3c105a7a1f", gang=("team", "seated"), group="worker", node="gpu-a")
    assert_has(seat, deadline=SEAT_DEADLINE, bound=True, refusal="", ended=False)
    workers = {"selector": [one_of("role", "worker")], "namespaces": ["team"], "namespace_selector": None}
    skew = {"max_skew": 2, "min_domains": 1, "honours_affinity": True, "honours_taints": False}
    assert_has(
        seat.shape,
        request={"cpu": 2000, "memory": GI, GPU: 1, "pods": 1},
        nodes={
            "terms": [{"labels": [one_of("pool", "gpu")], "fields": []}],
            "tolerations": [{"key": "dedicated", "operator": "Equal", "value": "ml", "effect": "NoSchedule"}],
        },
        affinity=[],
        anti_affinity=[{"topology_key": "kubernetes.io/hostname", **workers}],
        spread=[{"term": {"topology_key": ZONE, **workers}, **skew}],
        ports=[],
    )


def test_a_placeholder_that_is_not_bound_yet_is_on_the_node_that_it_is_pinned_to():
    golden = goldens.load("placeholder")
    del golden["spec"]["nodeName"], golden["status"]
    assert_has(placeholders.read(msgspec.convert(golden, k8s.Pod)), node="gpu-a", bound=False)


def test_a_new_placeholder_has_the_labels_and_annotations_of_a_released_one():
    def opened(meta):
        notes = meta["annotations"]
        return {"labels": meta["labels"], **notes} | {
            k: json.loads(notes[k]) for k in ("muster.sh/seat", "muster.sh/shape")
        }

    seat = read_placeholder()
    new = NewPlaceholder(seat.name, "worker", seat.shape, "gpu-a", 0, SEAT_DEADLINE, {"role": "worker"}, "")
    built = as_json(placeholders.build(Key("team", "seated"), new, "pause", SEAT_DEADLINE - 900))
    assert_contains(opened(goldens.load("placeholder")["metadata"]), opened(built["metadata"]))


@pytest.fixture(scope="module")
async def seen(tmp_path_factory):
    """The stamped pod and the held Job as the reconciler sees them, read from a stand-in that only lists objects."""

    def named(name, **meta):
        return {"name": name, "uid": name, "resourceVersion": "1", **meta}

    in_force = named("muster-queues-in-force", namespace="muster-system")
    lists = {
        "namespaces": [{"metadata": named("team", labels={"muster.sh/enabled": "true"})}],
        "configmaps": [{"metadata": in_force, "data": {"queues.yaml": goldens.text("queue-file")}}],
        "pods": [goldens.load("stamped-pod")],
        "jobs": [goldens.load("held-job")],
    }

    async def answer(request):
        *_, before, last = request.path.split("/")
        if before == "configmaps":
            return web.json_response(lists[before][0])
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": lists.get(last, [])})

    routes = web.Application()
    routes.router.add_get("/{path:.*}", answer)
    kubeconfig = tmp_path_factory.mktemp("released") / "kubeconfig"
    async with Server(routes, host="127.0.0.1") as server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
        }
        kubeconfig.write_text(json.dumps(config))
        async with connect(str(kubeconfig)) as api:
            api.is_patient = False
            return take_snapshot(await read_cluster(api))


ADMIN = {"namespace": "team", "user": "admin", "groups": ["system:masters", "system:authenticated"]}
ON_GENERAL = {"request": {"cpu": 1000, "pods": 1}, "nodes": {"terms": [{"labels": [one_of("pool", "general")]}]}}


async def test_a_stamped_pod_reads_as_it_did(seen):
    (pod,) = seen.pods
    assert_has(pod, uid="3264eb98-4695-49b4-ac58-464a44d9f8a7", namespace="team", name="reserving-0", shape=ON_GENERAL)
    assert_has(pod, created=1798314713.818905, priority=100, may_preempt=False, gated=True, other_gates=False, node="")
    assert_has(
        pod.member, owner={"queue": "root.main", **ADMIN}, app="team/reserving", gang="reserving", group="members"
    )
    assert_has(pod.member, hold=None, optional=False, leader=False, adopted=False)
    assert_has(pod.member.spec, groups=[{"name": "members", "minimum": 2}], timeout=3600, topology=ZONE)
    assert_has(pod.member.spec, on_timeout="Requeue", elastic=False, estimated=False)


async def test_a_held_job_reads_as_it_did(seen):
    (job,) = seen.jobs
    assert_has(job, uid="dfc6a395-b573-476d-adef-b9d525a2f0e8", namespace="team", name="held", created=at("19:51:46"))
    assert_has(job, held=True, survives_eviction=True, priority=0, may_preempt=True)
    assert_has(job.member, owner={"queue": "root.capped", **ADMIN}, gang="held-dfc6a395", group="members")
    assert_has(job.member.spec, groups=[{"name": "members", "minimum": 2, "shape": ON_GENERAL}], timeout=900)


def test_a_snapshot_parses_and_loses_no_field():
    text = goldens.text("snapshot")
    assert is_snapshot(text)
    snapshot = parse_snapshot(text)
    assert_contains(json.loads(text), as_json(snapshot))
    assert read_placeholder() in snapshot.placeholders


def simulate(*arguments):
    result = CliRunner().invoke(app, ["simulate", *arguments, "-o", "json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def outline(report):
    """What ran and what did not. How long each waited follows from the policy, which is free to get better."""
    for run in report["runs"]:
        for figures in (run["utilisation"], *(queue["shares"] for queue in run["queues"])):
            figures.update((name, isinstance(share, int | float)) for name, share in figures.items())
        for eviction in run["evictions"]:  # Which of a job's pods goes depends on the work that each would lose.
            eviction["pod"] = eviction["pod"].rstrip("0123456789")
        for queue in run["queues"]:
            queue["finished"] += queue.pop("running")
            queue["reason"] = queue["reason"].partition("; it would fit only")[0]
            queue.update((key, isinstance(queue[key], int | float)) for key in ("meanWaitSeconds", "maxWaitSeconds"))
    return report


def test_the_snapshot_simulates_as_it_did(monkeypatch):
    monkeypatch.chdir(goldens.FOLDER)
    assert_contains(outline(goldens.load("simulate-snapshot")), outline(simulate(*goldens.SNAPSHOT_RUN)))


@pytest.mark.parametrize("name", goldens.EXAMPLE_RUNS)
def test_an_example_simulates_as_it_did(name, monkeypatch, tmp_path):
    release.extract(tmp_path, "examples")
    monkeypatch.chdir(tmp_path)
    assert_contains(outline(goldens.load(name)), outline(simulate(*goldens.EXAMPLE_RUNS[name])))
