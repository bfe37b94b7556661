"""The record and the row of a job, from the pods and objects that a watch reports."""

import time

import msgspec
import pytest

from muster.core.values.dates import rfc3339
from muster.dialects.workloads import job_object
from muster.dialects.workloads.kinds import KINDS
from muster.kube import objects as k8s
from muster.reconciler.history import sightings
from muster.reconciler.history.record import JobRecord, Page, page_object
from muster.reconciler.history.tracker import Tracker
from muster.views.work import detail_of, row_of

T = int(time.time()) - 10_000
GANG = {"muster.sh/gang": "g"}
STAMPS = {"muster.sh/user": "ann", "muster.sh/accepted-queue": "root.ml"}


def pod(name, at=0, *, start=None, end=None, code=0, why="", owner=None, labels=None, notes=None, gate="", **more):
    notes = {"muster.sh/assigned-queue": "root.ml", "muster.sh/user": "ann", **(notes or {})}
    meta = {"name": name, "namespace": "ns", "uid": f"{name}@{at}", "creationTimestamp": rfc3339(T + at)}
    meta |= {"labels": labels or {}, "annotations": notes}
    spec = {"containers": [{"resources": {"requests": {"cpu": "2"}}}], "restartPolicy": "Never"}
    status = {"phase": "Pending"}
    if owner:
        version, kind, owners_name = owner
        reference = {"apiVersion": version, "kind": kind, "name": owners_name, "uid": owners_name, "controller": True}
        meta["ownerReferences"] = [reference]
    if gate:
        spec["schedulingGates"] = [{"name": gate}]
    if start is not None:
        run = {"pod": meta["uid"], "started": T + start, "limit": more.get("limit"), "deadline": None}
        notes["muster.sh/run"] = msgspec.json.encode(run).decode()
        spec["nodeName"], status = "n0", {"phase": "Running"}
    if waits := more.get("waits"):
        status = {"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": waits}}}]}
    if end is not None:
        state = {"terminated": {"exitCode": code, "reason": why, "finishedAt": rfc3339(T + end)}}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [{"state": state}]}
    if more.get("deleting"):
        meta["deletionTimestamp"] = rfc3339(T + 30)
    return msgspec.convert({"metadata": meta, "spec": spec, "status": status}, k8s.Pod)


OF_JOB = {"owner": ("batch/v1", "Job", "j")}


def job(size=1, *, condition=None, end=0, reason="", notes=None, suspend=False):
    meta = {"name": "j", "namespace": "ns", "uid": "j", "creationTimestamp": rfc3339(T), "annotations": notes or {}}
    template = {"metadata": {"annotations": STAMPS}, "spec": {"containers": [{"resources": {"requests": {"cpu": 2}}}]}}
    conditions = [{"type": condition, "status": "True", "reason": reason, "lastTransitionTime": rfc3339(T + end)}]
    body = {"metadata": meta, "spec": {"parallelism": size, "template": template, "suspend": suspend}}
    return sightings.of_job(
        msgspec.convert(body | {"status": {"conditions": conditions if condition else []}}, k8s.Job)
    )


def see(tracker, at, *seen, gone=()):
    """Returns all records, oldest first."""
    for each in seen:
        if isinstance(each, k8s.Pod):
            tracker.put_pod(each, T + at)
        else:
            tracker.put_workload(each)
    for uid in gone:
        tracker.drop(uid, T + at)
    tracker.settle(T + at)
    return sorted((r for found in tracker.jobs.values() for r in found.records.values()), key=lambda r: r.submitted)


def restarted(records, at, *seen):
    """Returns a new tracker that has listed the cluster, and then read the records in their stored form."""
    tracker = Tracker()
    see(tracker, at, *seen)
    stored = msgspec.json.decode(msgspec.json.encode(page_object(records)), type=Page)
    tracker.adopt("ns", stored.records(), close_unseen=True)
    return tracker


def times(record):
    return [each and each - T for each in (record.submitted, record.started, record.ended)]


@pytest.mark.parametrize(
    ("owner", "labels", "title"),
    [
        (None, {}, "pod/p"),
        (None, GANG, "gang/g"),
        (("batch/v1", "Job", "j"), {}, "job/j"),
        (("batch/v1", "Job", "j"), GANG, "job/j"),
        (("apps/v1", "ReplicaSet", "web-abc"), {"pod-template-hash": "abc"}, "deployment/web"),
        (("apps/v1", "ReplicaSet", "web-abc"), {"pod-template-hash": "abc", **GANG}, "deployment/web"),
        (("tekton.dev/v1", "TaskRun", "step"), {"tekton.dev/pipelineRun": "build"}, "pipelinerun/build"),
        (("example.com/v1", "Sweep", "s"), {}, "sweep/s"),
        (None, {"spark-role": "executor", "spark-app-selector": "spark-1", "spark-app-name": "etl"}, "spark/etl"),
    ],
)
def test_a_pod_is_part_of_what_its_user_submitted(owner, labels, title):
    assert [each.title for each in see(Tracker(), 1, pod("p", owner=owner, labels=labels))] == [title]


@pytest.mark.parametrize(
    ("last", "state", "reason"),
    [
        ({"end": 9}, "Succeeded", "it completed"),
        ({"end": 9, "code": 3}, "Failed", "pod p failed with exit code 3"),
        ({"end": 9, "code": 137, "why": "OOMKilled"}, "Failed", "pod p ran out of memory (OOMKilled, exit code 137)"),
        ({"end": 9, "code": 143, "notes": {"muster.sh/expired": "out of time"}}, "TimedOut", "out of time"),
        ({"end": 9, "deleting": True}, "Deleted", "pod p was deleted"),
    ],
)
def test_a_bare_pod_says_why_it_ended_also_after_its_deletion(last, state, reason):
    tracker = Tracker()
    see(tracker, 5, pod("p", start=2))
    see(tracker, 10, pod("p", start=2, **last))
    see(tracker, 50, pod("p", start=2, **last | {"deleting": True}), gone=["p@0"])
    (record,) = see(tracker, 100)
    assert (record.state, record.reason, times(record), record.ran) == (state, reason, [0, 2, 9], 7)
    assert not any(found.members for found in tracker.jobs.values())


def test_a_sweep_is_one_record_with_its_own_times_across_a_restart():
    tracker = Tracker()
    see(tracker, 6, job(2), pod("a", start=5, **OF_JOB))
    see(tracker, 20, pod("a", start=5, end=20, **OF_JOB), gone=["a@0"])
    last = pod("b", 20, start=30, **OF_JOB)
    tracker = restarted(see(tracker, 40, last), 45, job(2), last)
    (record,) = see(tracker, 60, pod("b", 20, start=30, end=50, **OF_JOB), job(2, condition="Complete", end=51))
    assert (record.state, times(record), record.ran, record.size) == ("Succeeded", [0, 5, 51], 35, "4 cpu")


def test_a_job_that_ended_while_muster_was_down_is_neither_lost_nor_doubled():
    records = see(Tracker(), 6, job(), pod("a", start=5, **OF_JOB), pod("gone", 1, start=2))
    seen = job(condition="Failed", end=21, reason="BackoffLimitExceeded"), pod("a", start=5, end=20, code=2, **OF_JOB)
    for _ in range(2):
        records = failed, gone = see(restarted(records, 100, *seen), 100)
        assert (failed.reason, times(failed)) == ("pod a failed with exit code 2 (BackoffLimitExceeded)", [0, 5, 21])
        assert gone.state == "Deleted" and "unknown" in gone.reason


def test_a_standby_keeps_the_end_that_it_saw_and_the_preemptions_that_it_did_not():
    leader, standby = Tracker(), Tracker()
    for tracker in (leader, standby):
        see(tracker, 6, job(), pod("a", start=5, **OF_JOB))
    leader.note_interruption("j", "preempted", T + 7, preempted_at=T + 7)
    see(standby, 20, job(condition="Complete", end=20), pod("a", start=5, end=19, **OF_JOB), gone=["j", "a@0"])
    see(standby, 100)
    standby.adopt("ns", see(leader, 8), close_unseen=True)
    assert [(each.state, each.preemptions, times(each)) for each in see(standby, 101)] == [("Succeeded", 1, [0, 5, 20])]


def test_two_runs_of_a_gang_with_one_name_are_two_records_even_if_the_first_pod_has_gone():
    first = [pod(name, at, start=2, end=9, labels=GANG) for at, name in enumerate("ab")]
    second = [pod(name, 20, start=22, labels=GANG) for name in "cd"]
    records = see(Tracker(), 30, *first, *second)
    assert [(each.state, each.pods) for each in records] == [("Succeeded", 2), ("Running", 2)]
    assert see(restarted(records, 40, first[1], second[1]), 40) == records


def test_a_workflow_is_one_record_across_the_gaps_between_its_steps():
    tracker, owner = Tracker(), ("argoproj.io/v1alpha1", "Workflow", "w")
    see(tracker, 10, pod("one", start=1, end=9, owner=owner))
    (record,) = see(tracker, 25, pod("two", 20, start=21, owner=owner))
    assert (record.state, times(record)) == ("Running", [0, 1, None])


def test_a_spark_application_ends_as_its_driver_does():
    app = {"spark-app-selector": "spark-1", "spark-app-name": "etl"}
    driver = pod("driver", start=1, end=9, labels=app | {"spark-role": "driver"})
    executor = pod("exec", start=2, end=5, code=137, labels=app | {"spark-role": "executor"})
    assert [each.state for each in see(Tracker(), 10, driver, executor)] == ["Succeeded"]


@pytest.mark.parametrize(
    ("kind", "status", "state", "reason"),
    [
        ("pytorchjob", {"conditions": [{"type": "Succeeded", "status": "True"}]}, "Succeeded", "it completed"),
        ("jobset", {"conditions": [{"type": "Failed", "status": "True", "message": "no"}]}, "Failed", "no"),
        ("rayjob", {"jobDeploymentStatus": "Complete", "jobStatus": "FAILED", "message": "no"}, "Failed", "no"),
        ("rayjob", {"jobDeploymentStatus": "Failed", "reason": "DeadlineExceeded"}, "TimedOut", "it failed"),
        ("sparkapplication", {"applicationState": {"state": "FAILED", "errorMessage": "no"}}, "Failed", "no"),
        ("vcjob", {"state": {"phase": "Completed", "lastTransitionTime": 7}}, "Succeeded", "it completed"),
    ],
)
def test_an_operators_object_ends_as_its_status_says(kind, status, state, reason):
    meta = {"name": "o", "namespace": "ns", "uid": "o", "creationTimestamp": rfc3339(T), "annotations": STAMPS}
    found = job_object.read(KINDS[kind], "", msgspec.convert({"metadata": meta, "status": status}, job_object.Stored))
    (record,) = see(Tracker(), 5, sightings.of_object(found))
    assert (record.title, record.user, record.state, record.reason) == (f"{kind}/o", "ann", state, reason)


def test_the_story_has_each_preemption_once_with_notice_and_extension():
    tracker = Tracker()
    see(tracker, 6, job(2), *(pod(name, start=5, limit=60, **OF_JOB) for name in "ab"))
    see(tracker, 8, pod("a", start=5, limit=120, **OF_JOB))
    see(tracker, 9, pod("a", start=5, limit=120, notes={"muster.sh/stops-at": rfc3339(T + 15)}, **OF_JOB))
    see(tracker, 15, gone=["a@0", "b@0"])
    for uid in ("j", "a@0", "b@0"):
        tracker.note_interruption(uid, "preempted for booking firmware", T + 15, preempted_at=T + 9)
    (record,) = see(tracker, 31, pod("c", 16, start=30, **OF_JOB))
    story = [(each.at - T, each.what) for each in record.story]
    assert story == [
        (0, "Submitted"),
        (5, "Started"),
        (8, "Extended"),
        (9, "Notice"),
        (15, "Preempted"),
        (30, "Started"),
    ]
    assert (record.preemptions, record.ran, record.running_since - T) == (1, 10, 30)


def test_only_the_last_thousand_jobs_of_thirty_days_are_kept():
    tracker = Tracker()
    ended = [pod(f"p{n}", n, start=n, end=n + 1) for n in range(1005)]
    records = see(tracker, 2000, *ended, pod("live", -40 * 86400, start=-40 * 86400))
    assert [each.name for each in records] == ["live", *(f"p{n}" for n in range(5, 1005))]
    assert see(restarted(records, 2001, *ended, pod("live", -40 * 86400, start=-40 * 86400)), 2001) == records
    tracker.trim("ns", T + 30 * 86400 + 1003.5)
    assert [each.name for each in see(tracker, 2002)] == ["live", "p1003", "p1004"]


@pytest.mark.parametrize("character", ["x", "<", "\x00", "\U0001f600", '"'])
def test_a_record_is_small_whatever_users_write(character):
    tracker, text = Tracker(), character * 100_000
    notes = {"muster.sh/user": text, "muster.sh/assigned-queue": text}
    see(tracker, 1, pod("p", start=1, notes=notes, owner=("a/v1", text, text)))
    for number in range(100):
        tracker.note_interruption("p@0", text, T + number, preempted_at=T + number)
    last = pod("p", start=1, end=200, code=1, notes=notes | {"muster.sh/expired": text}, owner=("a/v1", text, text))
    (record,) = see(tracker, 200, last)
    assert record.preemptions == 100
    assert len(msgspec.json.encode(record).replace(b"<", b"\\u003c")) < 8000


@pytest.mark.parametrize("state", ["Running", "Succeeded", "Failed", "TimedOut", "Deleted"])
def test_a_stored_record_keeps_every_field_when_it_is_read_and_written_again(state):
    """Clusters hold these names. A renamed field would be dropped from users' history without an error."""
    stored = {"uid": "u", "kind": "job", "name": "train", "queue": "root.ml", "user": "ann", "pods": 2, "size": "4 cpu"}
    stored |= {"state": state, "reason": "why", "failure": "exit code 1", "limit": 3600}
    stored |= {"submitted": 1, "started": 2, "ended": 9, "ran": 3, "ranUntil": 5, "runningSince": 6}
    stored |= {"preemptions": 1, "lastPreempted": 5, "moments": [{"at": 5, "what": "Preempted", "text": "for job/b"}]}
    records = msgspec.convert({"status": {"jobs": [stored]}}, Page).records()
    assert msgspec.json.decode(msgspec.json.encode(page_object(records)))["status"] == {"jobs": [stored]}


def test_a_record_that_cannot_be_read_hides_no_other():
    good = JobRecord("u", "job", "j", T)
    body = page_object([good])
    body["status"]["jobs"] += [{"uid": 5}, {"uid": "v", "kind": "job", "name": "k", "submitted": 1e300}]
    assert msgspec.convert(body, Page).records() == [good]


@pytest.mark.parametrize(
    ("seen", "state", "phase", "reason"),
    [
        ([pod("p", start=1, waits="ImagePullBackOff")], "Waiting", "Starting", "cannot start: ImagePullBackOff"),
        ([pod("p", gate="example.com/mine")], "Waiting", "Queued", "scheduling gate: example.com/mine"),
        ([pod("p", start=1, deleting=True)], "Running", "Stopping", "it is being stopped: pod p was deleted"),
        (
            [pod("p", start=1, notes={"muster.sh/stops-at": "2030-01-01T00:00:00Z"})],
            *("Running", "Stopping", "it is being stopped at 2030-01-01T00:00:00Z"),
        ),
        ([pod("p", start=1, notes={"muster.sh/stops-at": "soon"})], "Running", "Running", ""),
        (
            [job(notes={"muster.sh/expired": "out of time"}), pod("p", start=1, **OF_JOB)],
            *("Running", "Stopping", "it is being stopped: out of time"),
        ),
        (
            [job(2), pod("a", start=1, **OF_JOB), pod("b", start=1, deleting=True, **OF_JOB)],
            "Running",
            "Running",
            "1 pod",
        ),
        ([job(suspend=True)], "Waiting", "Suspended", "it is suspended"),
        ([job(condition="Complete", end=4)], "Succeeded", "Ended", "it completed"),
    ],
)
def test_a_row_says_what_its_job_is_doing(seen, state, phase, reason):
    tracker = Tracker()
    (record,) = see(tracker, 5, *seen)
    ((subject, found),) = tracker.jobs.items()
    details = {each.metadata.uid: detail_of(each) for each in seen if isinstance(each, k8s.Pod)}
    row = row_of(subject, record, list(found.members.values()), details)
    assert (row.state, row.phase, bool(row.running)) == (state, phase, state == "Running")
    assert reason in row.reason


def test_a_pod_that_is_orphaned_runs_on_as_a_job_of_its_own():
    tracker = Tracker()
    see(tracker, 6, job(), pod("a", 1, start=5, **OF_JOB))
    records = see(tracker, 20, pod("a", 1, start=5), gone=["j"])
    assert [(each.title, each.state) for each in records] == [("job/j", "Deleted"), ("pod/a", "Running")]


def test_a_deleted_spark_application_is_not_blamed_on_an_earlier_preemption_or_on_its_slow_executors():
    tracker, app = Tracker(), {"spark-app-selector": "spark-1", "spark-app-name": "etl"}
    roles = {"driver": "driver", "one": "executor", "two": "executor"}
    see(tracker, 5, *(pod(name, start=1, labels=app | {"spark-role": role}) for name, role in roles.items()))
    tracker.note_interruption("one@0", "preempted", T + 6, preempted_at=T + 6)
    see(tracker, 7, gone=["one@0"])
    see(tracker, 100, gone=["driver@0"])
    see(tracker, 120)
    (record,) = see(tracker, 130, gone=["two@0"])
    assert (record.state, record.reason, record.preemptions) == ("Deleted", "it was deleted", 1)


def test_a_job_that_was_stopped_long_ago_does_not_seem_to_end_at_each_restart():
    (record,) = see(Tracker(), 5000, job(notes={"muster.sh/expired": "out of time"}))
    assert (record.state, times(record)) == ("TimedOut", [0, None, 0])


@pytest.mark.parametrize("fate", ["starts", "is deleted", "is missing from a list"])
def test_the_leader_makes_a_waiting_pods_record_late_and_loses_nothing(fate):
    found, waiting = [], pod("p", gate="muster.sh/admission")
    for tracker in (Tracker(), Tracker(records_waiting_pods=False)):
        before = see(tracker, 1, waiting, waiting)
        if fate == "is missing from a list":
            tracker.keep_only(T + 5, pods=())
        later = [pod("p", start=5)] if fate == "starts" else []
        found.append((len(before), see(tracker, 5, *later, gone=["p@0"] if fate == "is deleted" else [])))
    assert found == [(1, found[0][1]), (0, found[0][1])] and found[0][1][0].state != "Waiting"


def test_a_service_that_is_scaled_down_has_its_present_size():
    tracker, owner = Tracker(), ("apps/v1", "StatefulSet", "web")
    (record,) = see(tracker, 1, *(pod(f"web-{number}", start=1, owner=owner) for number in range(3)))
    assert (record.pods, record.size) == (3, "6 cpu")
    (record,) = see(tracker, 40, pod("web-2", start=1, owner=owner, deleting=True))
    assert (record.pods, record.size) == (2, "4 cpu")
