"""What a release left in a cluster or a file means the same to the current code, which writes no less of it.

The first release's values are spelt out here, and what the second added to the formats in test_added_formats.py.
"""

import json
from datetime import datetime

import msgspec
import pytest
from typer.testing import CliRunner

from muster.cli.main import app
from muster.core.values.actions import NewPlaceholder
from muster.core.values.model import Key
from muster.kube import objects as k8s
from muster.reconciler import placeholders, records
from muster.simulator.snapshot import is_snapshot, parse_snapshot
from tests.released import goldens
from tests.released.goldens import assert_contains
from tests.released.reading import as_json, as_the_reconciler_sees, assert_has
from tests.released.release import FIRST, RELEASES, SECOND

GANGS, QUEUES = FIRST.load("gang-records"), FIRST.load("queue-records")
each_release = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
# Each recording has a snapshot and records, under this prefix.
RECORDINGS = {"first": (FIRST, ""), "second": (SECOND, ""), "additions": (SECOND, "additions/")}
each_recording = pytest.mark.parametrize(("release", "prefix"), RECORDINGS.values(), ids=RECORDINGS)
GI, GPU, ZONE = 2**30, "nvidia.com/gpu", "topology.kubernetes.io/zone"


def at(clock):
    return datetime.fromisoformat(f"2026-12-26T{clock}Z").timestamp()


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
def test_a_gang_record_reads_as_it_did(name):
    key, record = records.gang_record(GANGS[name])
    assert_has(key, namespace="team", name=GANG_NAMES.get(name, name))
    assert_has(record, **USUAL_GANG | GANG_VALUES[name])
    assert records.gang_url(key) == f"/apis/muster.sh/v1alpha1/namespaces/team/gangs/{GANGS[name]['metadata']['name']}"


@pytest.mark.parametrize("name", QUEUES)
def test_a_queue_record_reads_as_it_did(name):
    record = records.queue_record(QUEUES[name])
    assert_has(record, path=name, **USUAL_QUEUE | QUEUE_VALUES[name])
    assert records.queue_url(name) == f"/apis/muster.sh/v1alpha1/queueusages/{QUEUES[name]['metadata']['name']}"


@each_recording
def test_every_record_is_written_back_whole(release, prefix):
    for found in release.load(f"{prefix}gang-records").values():
        assert_contains(without_metadata(found), as_json(records.gang_object(*records.gang_record(found))))
    for found in release.load(f"{prefix}queue-records").values():
        written = as_json(records.queue_object(records.queue_record(found)))
        assert_contains(goldens.opened(without_metadata(found)), goldens.opened(written))


SEAT_DEADLINE = 1798315605.6133635


def read_placeholder():
    return placeholders.read_all(msgspec.json.decode(FIRST.text("placeholder"), type=k8s.Pod))[0]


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
    golden = FIRST.load("placeholder")
    del golden["spec"]["nodeName"], golden["status"]
    assert_has(placeholders.read_all(msgspec.convert(golden, k8s.Pod))[0], node="gpu-a", bound=False)


def test_a_new_placeholder_has_the_labels_and_annotations_of_a_released_one():
    seat = read_placeholder()
    new = NewPlaceholder(seat.name, "worker", seat.shape, "gpu-a", 0, SEAT_DEADLINE, {"role": "worker"}, "")
    built = as_json(placeholders.build(Key("team", "seated"), [new], "pause", SEAT_DEADLINE - 900, ()))
    assert_contains(goldens.marks_of(FIRST.load("placeholder")), goldens.marks_of(built))


@pytest.fixture(scope="module")
async def seen(tmp_path_factory):
    objects = {"pods": [FIRST.load("stamped-pod")], "jobs": [FIRST.load("held-job")]}
    return await as_the_reconciler_sees(tmp_path_factory.mktemp("released"), FIRST.text("queue-file"), **objects)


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


@each_recording
def test_a_snapshot_parses_and_loses_no_field(release, prefix):
    text = release.text(f"{prefix}snapshot")
    assert is_snapshot(text)
    assert_contains(json.loads(text), as_json(parse_snapshot(text)))


@each_release
def test_a_snapshot_has_a_placeholder_as_the_pod_itself_reads(release):
    (seat,) = placeholders.read_all(msgspec.json.decode(release.text("placeholder"), type=k8s.Pod))
    assert seat in parse_snapshot(release.text("snapshot")).placeholders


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
        for figures in (run, *run["queues"]):
            if jobs := figures.get("jobs"):
                jobs.update((key, sorted(jobs[key])) for key in ("expectedStarts", "waitSeconds"))
                jobs.update((key, isinstance(jobs[key], int | float)) for key in ("ended", "boundedSlowdown"))
        for queue in run["queues"]:
            queue["finished"] += queue.pop("running")
            queue["reason"] = queue["reason"].partition("; it would fit only")[0]
            queue.update((key, isinstance(queue[key], int | float)) for key in ("meanWaitSeconds", "maxWaitSeconds"))
    return report


@each_release
def test_the_snapshot_simulates_as_it_did(release, monkeypatch):
    monkeypatch.chdir(release.goldens)
    assert_contains(outline(release.load("simulate-snapshot")), outline(simulate(*goldens.SNAPSHOT_RUN)))


@each_release
@pytest.mark.parametrize("name", goldens.EXAMPLE_RUNS)
def test_an_example_simulates_as_it_did(release, name, monkeypatch, tmp_path):
    release.extract(tmp_path, "examples")
    monkeypatch.chdir(tmp_path)
    assert_contains(outline(release.load(name)), outline(simulate(*goldens.EXAMPLE_RUNS[name])))
