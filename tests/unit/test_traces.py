"""Traces into the simulator, figures by job out of it, and the benchmark that rests on both."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from benchmarks import chart, trace_model
from benchmarks import trace as bench
from muster.cli import simulate as command
from muster.core.values.model import GangSpec, Job, Key, Membership, Owner, Pod, TaskGroup
from muster.core.values.timing import Basis, ExpectedStart, Timing
from muster.dialects.queue_file.parse import parse_queue_file
from muster.simulator import trace
from muster.simulator.engine import Simulation
from muster.simulator.job_results import JobResult, job_summary
from muster.simulator.snapshot import Snapshot
from muster.simulator.workload import parse_workload
from tests.cluster.objects import queue, queue_file
from tests.unit.test_commands import muster

NODES = "nodes: [{count: 4, resources: {cpu: 1}}]\n"
ONE_LEAF = queue_file(queue("a"))
TABLE = "name,queue,user,pods,at,runs,limit,cpu\nfirst,a,ann,4,0,1m,2m,1\nsecond,a,bob,2,10,90.5,,500m\n"


def swf(number, at=0, runs=60, used=1, requested=-1, limit=-1, status=1, user=7):
    return f"{number} {at} 0 {runs} {used} -1 -1 {requested} {limit} -1 {status} {user} 1 -1 -1 -1 -1 -1\n"


def jobs(*lines):
    return "jobs:\n" + "".join(f"  - {{queue: a, resources: {{cpu: 1}}, {line}}}\n" for line in lines)


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return trace.read_trace(tmp_path / name, {"cpu", "nvidia.com/gpu"})

    return read


@pytest.fixture
def play(tmp_path):
    def play(workload, *options, queues=ONE_LEAF):
        (tmp_path / "q").write_text(queues)
        (tmp_path / "w").write_text(workload if workload.startswith("{") else NODES + workload)
        result = muster("simulate", tmp_path / "q", tmp_path / "w", "--jobs", tmp_path / "out.csv", *options)
        result.rows = (tmp_path / "out.csv").read_text().splitlines()[1:] if not result.exit_code else None
        return result

    return play


def report(result):
    (run,) = json.loads(result.stdout)["runs"]
    return run


def times(result):
    """Without `expected`, which is the core's to say."""
    return [row.rpartition(",")[0] for row in result.rows]


# Reading


def test_swf_takes_requested_processors_and_knows_what_is_unknown(read):
    arrivals, _ = read("; Note\n" + swf(1, 5, 60, 3, 4, 100) + swf(2, 9, 0, used=2, user=-1), "log")
    found = [(each.name, each.at, each.runs, each.job.pods, each.limit, each.job.user) for each in arrivals]
    assert found == [("1", 5, 60, 4, 100, "7"), ("2", 9, 0, 2, None, "someone")]


def test_skipped_jobs_are_counted_by_cause(play, tmp_path):
    (tmp_path / "t.swf").write_text(swf(1) + swf(1, status=2) + swf(2, runs=-1) + swf(3, runs=-1) + swf(4, used=-1))
    result = play("trace: t.swf")
    assert times(result) == ["1,root.a,0,0,60"]
    for note in ("2 jobs with no run time, first on line 3", "1 job with no number of", "1 job listed as a partial"):
        assert f"skipped {note}" in result.stderr


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param("\ufeff" + TABLE.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param(TABLE.replace("\n", "\r"), id="CR"),
        pytest.param(TABLE.replace(",", ";").replace("90.5", "90,5"), id="semicolons and a decimal comma"),
        pytest.param(TABLE.replace(",", "\t"), id="tabs"),
        pytest.param(TABLE.replace("2,10,90.5,,500m", "2.0E+00,1e+01,9.05E+01,,5e-01"), id="exponents"),
        pytest.param(TABLE.replace(",", ";").replace("90.5", "9,050E+01"), id="an exponent with a decimal comma"),
        pytest.param(TABLE.replace("\n", ",,\n,,,\n\n"), id="empty rows and columns"),
        pytest.param(TABLE.replace("name,queue", " Name , QUEUE").replace("cpu", "CPU "), id="untidy headings"),
        pytest.param("Jobs of May,,\n\n" + TABLE, id="a title"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, saved):
    found = [(e.name, e.job.queue, e.job.pods, e.at, e.runs, e.limit, e.shape.request["cpu"]) for e in read(saved)[0]]
    assert found == [("first", "a", 4, 0, 60, 120, 1000), ("second", "a", 2, 10, 90.5, None, 500)]


def test_a_table_takes_every_key_of_a_job(read):
    (one, two), _ = read("name,groups,Node Selector,gang,count,every,vcore\nx,ops ml,zone=a,FALSE,2,1d12h,1")
    assert (one.job.groups, one.job.node_selector, one.job.gang) == (("ops", "ml"), {"zone": "a"}, False)
    assert (two.name, two.at) == ("x#2", 36 * 3600)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "name,nvidia.com/gpus\na,1", "did you mean nvidia.com/gpu"),
        ("t.csv", "name,cpus\na,1", "no column names a resource.*'cpus'.*did you mean cpu"),
        ("t.csv", "name,runs,cpu\na,1e+09,1", "line 2: .* is longer than the limit of ten years"),
        ("t.csv", "name,cpu,CPU\na,1,1", "two columns are named 'cpu'"),
        ("t.csv", "name,runs\na,1", "no column names a resource"),
        ("t.csv", "a,1,1\nb,1,1", "line 1: the first row must name the columns"),
        ("t.csv", "name,runs,cpu\n\na,soon,1", "line 3: 'soon' is not a duration .* in `runs`"),
        ("t.csv", "name,pods,cpu\na,0,1", "line 2: `pods` must be a whole number from 1"),
        ("t.csv", "name,cpu\na,lots", "line 2: 'lots' is not a quantity .* in `cpu`"),
        ("t.csv", "name,cpu\na,", "line 2: the job asks for no resource"),
        ("t.csv", "name,cpu\na,1\nb,2\nTotal,3", "line 4: this looks like a row of totals"),
        ("t.csv", "name,cpu\n,1", "line 2: the job has no name"),
        ("t.csv", "name,cpu\na,1,5", "line 2: '5' is in column 3, which has no heading"),
        ("t.csv", "name,cpu,runs\na,1", "line 2: the header has 3 columns, and this row has 2"),
        ("t.csv", "name,cpu\na,1\na,1", "line 3: the name 'a' is taken by the job on line 2"),
        ("t.csv", 'name,cpu\n"a,1\nb,1', "line 2: not valid CSV"),
        ("t.csv", "name;runs;cpu\na;1.500;1", "line 2: '1.500' in `runs` can be read two ways"),
        ("t.csv", b"name,cpu\n\xe9,1", "line 2: this is not UTF-8"),
        ("t.csv", "name,count,cpu\na,999999999,1", "line 2: a trace can have at most"),
        ("t.csv", "name,cpu\n", "has no job to play"),
        pytest.param("t.swf", "\n" * 1_200_000, "too many lines", id="too long"),
        ("t.swf", swf(1) + "2 0 0 60", "line 2: a job in SWF has 18 columns"),
        ("t.swf", swf(1, runs="nan"), r"line 1: column 4 \(run time\) must be a number"),
    ],
)
def test_a_bad_trace_gets_its_line_and_cause(read, name, content, cause):
    with pytest.raises(trace.TraceError, match=cause):
        read(content, name)


@pytest.mark.parametrize("heading", ["Remarks", "Comment", "Account", "Notes/Links", "limt"])
@pytest.mark.parametrize("is_first", [False, True])
def test_an_unknown_column_changes_nothing_and_is_named(read, heading, is_first):
    cells = (heading, '"slow, as usual"', "7")
    rows = [[cell, row] if is_first else [row, cell] for row, cell in zip(TABLE.splitlines(), cells, strict=True)]
    arrivals, (note,) = read("\n".join(map(",".join, rows)))
    assert arrivals == read(TABLE)[0] and f"the column '{heading}' is no key" in note
    assert heading != "limt" or "did you mean limit" in note


def test_a_resource_that_no_node_has_is_pointed_out(read):
    (note,) = read("name,cpu,memory\na,1,1Gi")[1]
    assert "no node has 'memory'" in note


def test_from_standard_input_a_trace_is_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("q").write_text(ONE_LEAF)
    Path("t.csv").write_text(TABLE)
    result = muster("simulate", "q", "-", "-o", "json", stdin=NODES + "trace: t.csv\n" + jobs("name: own, runs: 1s"))
    assert report(result)["jobs"]["ended"] == 3


# Playing


def test_a_trace_of_years_plays_to_its_end(play, tmp_path):
    (tmp_path / "t.swf").write_text(swf(1, used=4) + swf(2, at=10, used=2) + swf(3, at=10**8, runs=0))
    result = play("trace: t.swf")
    assert times(result) == ["1,root.a,0,0,60", "2,root.a,10,60,120", "3,root.a" + ",100000000" * 3]


@pytest.mark.parametrize(
    ("queues", "cause"),
    [(queue_file(queue("a"), queue("b")), "the trace names no queue"), (queue_file(queue("a"), acl=""), "submitacl")],
    ids=["two leaves", "no ACL"],
)
def test_a_trace_that_no_queue_takes_is_refused_in_one_line(play, tmp_path, queues, cause):
    (tmp_path / "t.swf").write_text("".join(swf(number, user=number) for number in range(30)))
    result = play("trace: t.swf", queues=queues)
    (line,) = (line for line in result.stdout.splitlines() if "Refused" in line)
    assert "0 and 29 more" in line and cause in line and result.rows[0] == "0,,0,,,"


def simulation(workload):
    return Simulation(parse_queue_file(ONE_LEAF).tree, parse_workload(NODES + workload))


def test_the_core_is_told_limits_and_not_run_times():
    world = simulation(jobs("name: x, runs: 7m, limit: 1d, count: 2", "name: y, runs: 9m, service: true"))
    world.run(60)
    told = {pod.name: pod.member.timing for pod in world.pods.values()}
    assert told == {"x#1-0": Timing(86400, series="x"), "x#2-0": Timing(86400, series="x"), "y-0": Timing(service=True)}


def test_the_first_expected_start_is_the_one_that_counts():
    world = simulation(jobs("name: x, pods: 4, runs: 1m", "name: y, pods: 2, at: 1s, runs: 1m"))
    world.core.decide = lambda *when, decide=world.core.decide: replace(decide(*when), expected_starts={})
    for now, at in ((5, 90), (6, 60)):
        world.at(now, lambda at=at: world.expected(Key("default", "y"), "", ExpectedStart(at, Basis.LIMITS)))
    result = world.run(None)
    starts = result.summary()["jobs"]["expectedStarts"]
    assert [job.expected for job in result.jobs] == [0, 90]
    assert (starts["waited"], starts["given"], starts["startedByThen"], starts["errorSeconds"]["p50"]) == (1, 1, 1, 30)


@pytest.mark.parametrize("pods", [1, 2])
@pytest.mark.parametrize(
    ("keys", "stopped"),
    [("runs: 5h", 0), ("runs: 9h", 1), ("service: true", 1)],
    ids=["exactly its limit", "longer", "for ever"],
)
def test_a_job_ends_at_its_limit_and_so_does_the_run(play, pods, keys, stopped):
    result = play(jobs(f"name: x, pods: {pods}, limit: 5h, {keys}"), "-o", "json")
    assert result.rows == ["x,root.a,0,0,18000,0"]
    assert (report(result)["jobs"]["stoppedAtLimit"], report(result)["seconds"]) == (stopped, 18000)


@pytest.mark.parametrize("keys", ["pods: 1", "pods: 2", "pods: 2, gang: false"])
def test_a_waiting_job_is_expected_at_the_limit_of_what_runs(play, keys):
    result = play(jobs("name: x, pods: 4, runs: 1h, limit: 2h", f"name: y, at: 1s, runs: 1m, {keys}"))
    assert result.rows[1] == "y,root.a,1,3600,3660,7200"


def test_a_preempted_job_keeps_its_first_start_and_its_last_end(play):
    workload = jobs("name: x, pods: 4, runs: 10m") + "  - {name: y, queue: b, resources: {cpu: 1}, at: 30s, runs: 1m}"
    result = play(workload, "-o", "json", queues=queue_file(queue("a"), queue("b", guaranteed=2)))
    assert times(result) == ["x,root.a,0,0,720", "y,root.b,30,60,120"]
    assert [each["jobs"]["boundedSlowdown"] for each in report(result)["queues"]] == [1.2, 1.5]


def test_a_snapshots_held_jobs_count_their_wait(play):
    workload = parse_workload(NODES + jobs("name: x"))
    shape, owner = workload.arrivals[0].shape, Owner("root.a", "default", "ann")
    running = [Pod(n.name, "default", n.name, shape, member=Membership(owner), node=n.name) for n in workload.nodes]
    members = {
        name: Membership(owner, name, name, "all", GangSpec((TaskGroup("all", size, shape),)))
        for name, size in (("fits", 4), ("huge", 9))
    }
    held = [Job(name, "default", name, held=True, member=member, created=900) for name, member in members.items()]
    snapshot = msgspec.json.encode(Snapshot(1, 1000, workload.nodes, {}, {}, held, running, [], [])).decode()
    result = play(snapshot, "--runs=5m", "--until=1h", "-o", "json")
    (leaf,) = report(result)["queues"]
    assert (leaf["meanWaitSeconds"], leaf["waiting"], leaf["stillWaitingSeconds"]) == (300, 9, 3600)
    assert times(result)[:2] == ["fits,root.a,0,300,600", "huge,root.a,0,,"]
    assert (leaf["jobs"]["waitSeconds"]["mean"], leaf["jobs"]["neverStarted"]) == (300, 1)


# Reporting


def test_work_that_never_starts_shows_how_long_it_waited(play):
    workload = jobs("name: huge, pods: 5, at: 1d", "name: gone, pods: 5, deleted: 1h", "name: late, at: 8d")
    result = play(workload, "--until=7d")
    assert result.rows == ["huge,root.a,86400,,,", "gone,root.a,0,,3600,", "late,,,,,"]
    assert "- >6d" in " ".join(result.stdout.split()) and "never started had waited up to 6d" in result.stdout
    figures = report(play(workload, "--until=7d", "-o", "json"))["jobs"]
    assert (figures["neverStarted"], figures["waitSeconds"]["p50"], figures["boundedSlowdown"]) == (2, None, None)


def test_slowdown_is_bounded_and_percentiles_go_by_rank():
    def job(wait, runs):
        return JobResult("", "", "root.a", 0, wait, wait + runs, ran=runs)

    assert job_summary([job(0, 1), job(49, 1), job(200, 100)], 0)["boundedSlowdown"] == (1 + 5 + 3) / 3
    waits = job_summary([job(wait, 1) for wait in range(100, 0, -1)], 0)["waitSeconds"]
    assert waits == {"mean": 50.5, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def test_names_stay_text_and_tell_jobs_apart(play):
    result = play(jobs("name: '=1+1'", "name: '@x'", "name: 'a,b'", "name: n", "name: n, namespace: other"))
    assert [row.partition(",root")[0] for row in result.rows] == ["'=1+1", "'@x", '"a,b"', "default/n", "other/n"]


def test_the_table_of_jobs_does_not_overwrite_the_trace(play, tmp_path):
    (tmp_path / "out.csv").write_text(TABLE)
    assert "would be overwritten" in play("trace: out.csv").stderr
    assert (tmp_path / "out.csv").read_text() == TABLE


def test_the_table_of_jobs_is_of_one_queue_file():
    result = muster("simulate", "old", "new", "workload", "--jobs", "out.csv")
    assert result.exit_code == 2 and "--jobs" in result.stderr


def test_only_a_long_run_shows_progress_without_a_terminal(play, monkeypatch):
    workload = jobs("name: x, runs: 1h, count: 2, every: 1h")
    assert play(workload).stderr == ""
    monkeypatch.setattr(command, "_PROGRESS_EVERY", 0)
    result = play(workload, "-o", "json")
    assert "simulated 1h of about 2h\n" in result.stderr and report(result)["seconds"] == 7200


# The benchmark


@pytest.mark.parametrize(("backfill", "starts"), [(False, [0, 100, 110, 110, 110]), (True, [0, 100, 110, 3, 13])])
def test_the_model_backfills_by_limits_and_by_spare_nodes(backfill, starts):
    log = [(0, 3, 100, 100), (1, 4, 10, 10), (2, 2, 5, 500), (3, 2, 10, 10), (4, 1, 500, 500)]
    assert trace_model.starts([trace_model.Job(*job) for job in log], 5, backfill=backfill) == starts


def test_the_benchmark_replays_a_prefix_of_a_log(tmp_path):
    log = swf(1, used=4, limit=99) + swf(2, at=10, used=3, runs=80, limit=50) + swf(3, at=11, used=4)
    (tmp_path / "t.swf").write_text("; MaxProcs: 4\n" + log)
    rows, charted = bench.run(tmp_path / "t.swf", 2)
    assert [(row[bench.SLOWDOWN], row[bench.WIDE], row[bench.LONGEST]) for row in rows.values()] == [(1.5, 25, 50)] * 4
    assert "muster, no limits" in chart.bars(*charted)


def test_the_benchmark_gives_each_virtual_cluster_its_guarantee(tmp_path):
    (tmp_path / "philly_vc.csv").write_text("vc,node num\naa,1\nbb,1\n")
    (tmp_path / "philly.csv").write_text(
        "timestamp,duration,num_gpus,gpu_time,cluster\n"
        "2017-10-09 07:01:00,60.0,8,0,aa\n2017-10-09 07:00:00,900.0,12,0,cc\n"
    )
    rows, _ = bench.run(tmp_path / "philly.csv")
    assert (rows["aa"]["Mean wait (s)"], rows["cc"]["Pods preempted"], rows["cc"]["Use (%)"]) == (30, 2, 75)


def test_the_benchmark_scales_guarantees_with_the_cluster(tmp_path):
    (tmp_path / "philly_vc.csv").write_text("vc,node num\naa,6\nbb,2\n")
    (tmp_path / "philly.csv").write_text(
        "timestamp,duration,num_gpus,gpu_time,cluster\n"
        "2017-10-09 07:01:00,60.0,4,0,bb\n2017-10-09 07:00:00,900.0,16,0,cc\n"
    )
    full, small = (bench.run(tmp_path / "philly.csv", nodes=nodes)[0]["bb"] for nodes in (None, 2))
    assert [(row["Guarantee (%)"], row["Mean wait (s)"]) for row in (full, small)] == [(25, 0), (25, 30)]


def test_a_job_that_lands_in_another_queue_than_it_names_gets_the_webhooks_warning():
    queues = parse_queue_file(queue_file(queue("default"), queue("nlp"))).tree
    workload = parse_workload(
        "nodes: [{count: 1, resources: {cpu: 1}}]\njobs: [{name: a, queue: npl, resources: {cpu: 1}, runs: 1s}]"
    )
    (warning,) = Simulation(queues, workload).run(None).summary()["warnings"]
    assert warning.startswith("a: ") and "root.default" in warning
