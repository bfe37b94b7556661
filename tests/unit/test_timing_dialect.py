import json

import msgspec
import pytest

from muster.core.values.timing import Run, Timing, show_duration
from muster.dialects import opportunistic, time_limits, timing
from muster.dialects.durations import parse_duration
from muster.dialects.marks import Invalid
from muster.kube import objects as k8s
from tests.cluster.objects import driver, job, pod

LIMIT, COPY, KUEUE = "muster.sh/time-limit", "muster.sh/workload-time-limit", "kueue.x-k8s.io/max-exec-time-seconds"
OPPORTUNISTIC, HANDED_DOWN = "muster.sh/opportunistic", "muster.sh/workload-opportunistic"


def read(body, kind=k8s.Pod, **metadata):
    return msgspec.convert(body | {"metadata": body["metadata"] | metadata}, kind)


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "uid": "u", "controller": True}]}


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        pytest.param({}, None, id="none"),
        pytest.param({"notes": {LIMIT: " 1d12h "}}, 129_600, id="days"),
        pytest.param({"notes": {LIMIT: "1m", COPY: "2m"}, "activeDeadlineSeconds": 90}, 60, id="its own"),
        pytest.param({"notes": {LIMIT: "1h", COPY: "2m"}}, 120, id="its workload's"),
        pytest.param({"notes": {LIMIT: "1h"}, "activeDeadlineSeconds": 90}, 3600, id="a deadline is no limit"),
        pytest.param({"notes": {LIMIT: "1h"}, "labels": {KUEUE: "30"}}, 30, id="Kueue's"),
        pytest.param({"notes": {LIMIT: "1h"}, "labels": {KUEUE: "soon"}}, 3600, id="a malformed one hides no other"),
        pytest.param({"notes": {"muster.sh/expired": "x"}, "activeDeadlineSeconds": 1}, None, id="muster's deadline"),
    ],
)
def test_the_least_limit_counts(fields, limit):
    assert timing.of_pod(read(pod("p", **fields))).limit == limit


@pytest.mark.parametrize("text", ["2", "2 hours", "-1h", "0", "10ms", "1w", "9999999d", "٢h", "1h\n2m"])
def test_a_malformed_limit_is_named(text):
    with pytest.raises(Invalid, match=f"{LIMIT}: '"):
        time_limits.declared(read(pod("p", notes={LIMIT: text})).metadata)


def test_what_a_job_says_now_replaces_the_copy_but_not_the_pods_own_limit():
    edited = Timing(600, series="j")
    assert timing.of_pod(read(pod("p", notes={COPY: "1m"})), edited) == edited
    assert timing.of_pod(read(pod("p", notes={COPY: "1m", LIMIT: "2m"})), edited).limit == 120


def test_a_jobs_deadlines_are_kept_apart_from_its_limit():
    body = job("j", 2, job_spec={"activeDeadlineSeconds": 30}, notes={LIMIT: "1m"}, activeDeadlineSeconds=10)
    assert timing.of_job(read(body, k8s.Job)) == Timing(60, series="j", deadline=30, pod_deadline=10)


def test_only_kueues_limit_adds_up():
    kueues = read(job("j", 2, notes={LIMIT: "1m"}), k8s.Job, labels={KUEUE: "90"})
    assert timing.of_job(kueues) == Timing(60, series="j", total_limit=90)


@pytest.mark.parametrize(("deadline", "limit"), [(15, None), (None, 15)])
def test_a_deadline_that_the_second_format_wrote_as_a_limit_is_not_enforced(deadline, limit):
    note = json.dumps({"pod": "own", "started": 1.7e9, "limit": 15, "estimate": 15, "passed": []})
    notes = {"muster.sh/assigned-queue": "root.a", "muster.sh/run": note}
    assert timing.run_of(read(pod("p", notes=notes, activeDeadlineSeconds=deadline), uid="own")).limit == limit


def test_only_a_pod_that_always_restarts_is_a_service():
    policies = ("Always", "OnFailure", "Never")
    assert [timing.of_pod(read(pod("p", restartPolicy=each))).service for each in policies] == [True, False, False]


@pytest.mark.parametrize(
    ("body", "metadata", "series"),
    [
        (pod("report"), {}, "report"),
        (pod("train-gpt2-17"), {}, "train-gpt2"),
        (pod("etl-2026-03-01"), {}, "etl"),
        (pod("build-3fa9c01"), {}, "build"),
        (pod("run-123e4567-e89b-12d3-a456-426614174000"), {}, "run"),
        (pod("20260301"), {}, ""),
        (pod("sweep-7x7k2p"), {"generateName": "sweep-7"}, "sweep-7"),
        (pod("p"), {"generateName": "nightly-29012345-", **owned_by("Job", "nightly-29012345")}, "nightly"),
        (pod("p"), owned_by("Workflow", "ingest-x7k2p"), "ingest"),
        (driver("spark-0a1b", labels={"spark-app-name": "daily-sales"}), {}, "daily-sales"),
    ],
)
def test_the_runs_of_a_recurring_pod_share_a_series(body, metadata, series):
    assert timing.of_pod(read(body, **metadata)).series == series


@pytest.mark.parametrize(
    ("metadata", "series"),
    [(owned_by("CronJob", "shard-3"), "shard-3"), ({"generateName": "shard-3-"}, "shard-3"), ({}, "shard")],
)
def test_the_runs_of_a_recurring_job_share_a_series(metadata, series):
    assert timing.of_job(read(job("shard-3-29012345", 1), k8s.Job, **metadata)).series == series


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({}, False, id="none"),
        pytest.param({"labels": {OPPORTUNISTIC: "true"}}, True, id="a label"),
        pytest.param({"notes": {OPPORTUNISTIC: "True"}}, True, id="an annotation, as Python writes it"),
        pytest.param({"notes": {OPPORTUNISTIC: "false"}}, False, id="false"),
        pytest.param({"notes": {OPPORTUNISTIC: "false", HANDED_DOWN: "true"}}, True, id="its workload's"),
        pytest.param({"notes": {OPPORTUNISTIC: "yes"}}, False, id="a malformed one"),
    ],
)
def test_one_true_makes_a_pod_opportunistic(fields, expected):
    assert timing.of_pod(read(pod("p", **fields))).opportunistic is expected


@pytest.mark.parametrize("text", ["", "yes", "1", "true\n"])
def test_a_value_other_than_true_or_false_is_named(text):
    meta = read(pod("p", labels={OPPORTUNISTIC: "true"}, notes={OPPORTUNISTIC: text})).metadata
    with pytest.raises(Invalid, match='must be "true" or "false", not '):
        opportunistic.check(meta)


def test_whether_a_job_is_opportunistic_now_replaces_the_copy_on_its_template():
    body = job("j", 2, notes={HANDED_DOWN: "true"})
    assert not timing.of_job(read(body, k8s.Job)).opportunistic
    assert timing.of_job(read(job("j", 2), k8s.Job, labels={OPPORTUNISTIC: "true"})).opportunistic


def test_a_run_that_an_earlier_release_wrote_is_not_opportunistic():
    note = json.dumps({"pod": "own", "started": 1.7e9, "limit": 15, "estimate": 9, "passed": [], "deadline": None})
    notes = {"muster.sh/assigned-queue": "root.a", "muster.sh/run": note, OPPORTUNISTIC: "true"}
    assert timing.run_of(read(pod("p", notes=notes), uid="own")) == Run(1.7e9, 15, 9)


RUN = Run(1.7e9, 60, 30, ((2**62, 1.8e9),), opportunistic=True, like="ann 2 cpu 60")
STAMPED = {"muster.sh/assigned-queue": "root.a", "muster.sh/run": timing.run_annotation("own", RUN)}


def test_a_run_reads_back_from_the_pod_that_it_was_written_on():
    assert timing.run_of(read(pod("p", notes=STAMPED), uid="own")) == RUN


@pytest.mark.parametrize(
    ("body", "uid"),
    [
        pytest.param(pod("p", notes=STAMPED), "other", id="copied from another pod"),
        pytest.param(pod("p", notes=STAMPED, schedulingGates=[{"name": "muster.sh/admission"}]), "own", id="gated"),
        pytest.param(pod("p", notes={"muster.sh/run": STAMPED["muster.sh/run"]}), "own", id="never admitted"),
        *(
            pytest.param(pod("p", notes=STAMPED | {"muster.sh/run": text}), "own", id=text)
            for text in ("", "[]", '{"pod": "own"}', json.dumps({"pod": "own", "started": 1e300}))
        ),
    ],
)
def test_any_other_run_is_not_believed(body, uid):
    assert timing.run_of(read(body, uid=uid)) is None


@pytest.mark.parametrize("text", ["0s", "1s500ms", "1h30m", "7d", "1d1s"])
def test_a_duration_is_shown_as_it_is_written(text):
    assert show_duration(parse_duration(text, days=True)) == text
