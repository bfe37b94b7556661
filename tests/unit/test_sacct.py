"""Slurm's `sacct` export as a trace."""

import csv
import io

import pytest

from muster.dialects.durations import parse_moment
from muster.dialects.queue_file.parse import parse_queue_file
from muster.simulator.engine import Simulation
from muster.simulator.sacct_table import COMMAND
from muster.simulator.trace import TraceError
from muster.simulator.workload import parse_workload
from tests.cluster.objects import queue, queue_file

GPU, GIB, MIB = "nvidia.com/gpu", 2**30, 2**20
NODES = "nodes: [{count: 4, resources: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}}]\n"
EXPORT = """\
JobID|JobName|User|Account|Partition|Submit|Start|End|Elapsed|Timelimit|NNodes|NCPUS|ReqMem|State|AllocTRES
11|train|ann|physics|gpu|2026-11-30T23:00:00|2026-11-30T23:05:00|2026-12-02T01:05:00|1-02:00:00|2-00:00:00|2|8|8Gn|\
COMPLETED|billing=8,cpu=8,gres/gpu:a100=4,gres/gpu=4,mem=16G,node=2
11.batch|batch||physics||2026-11-30T23:05:00|2026-11-30T23:05:00|2026-12-02T01:05:00|1-02:00:00||1|4|8Gn|\
COMPLETED|cpu=4,mem=8G,node=1
12_3|sweep|bob|biology|cpu|2026-11-30T23:01:00|2026-11-30T23:01:00|2026-11-30T23:11:00|00:10:00|UNLIMITED|1|4|200Mc|\
CANCELLED by 7|
12_[4-9%2]|sweep|bob|biology|cpu|2026-11-30T23:01:00|Unknown|Unknown|00:00:00|Partition_Limit|1|4|200Mc|PENDING|
13|oops|bob|biology|cpu,gpu|2026-11-30T23:02:00|None|2026-11-30T23:03:00|00:00:00|01:00:00|1|1|0?|CANCELLED by 7|
14+1|coupled|ann|physics|gpu|2026-12-01T00:00:00|2026-12-01T00:00:00|Unknown|00:00:30|Partition_Limit|1|1|1.50G|\
RUNNING|cpu=1,gres/gpu:v100=1,gres/gpumem=16G,mem=1.50G,node=1
"""
JOBS = [
    ("11", "ann", 0, 26 * 3600, 48 * 3600, 2, {"cpu": 4000, "memory": 8 * GIB, GPU: 2, "pods": 1}),
    ("12_3", "bob", 60, 600, None, 1, {"cpu": 4000, "memory": 800 * MIB, "pods": 1}),
    ("14+1", "ann", 3600, 30, None, 1, {"cpu": 1000, "memory": 1536 * MIB, GPU: 1, "pods": 1}),
]
ROWS = [line.split("|") for line in EXPORT.splitlines()]


@pytest.fixture
def read(tmp_path):
    def read(content, workload=NODES):
        (tmp_path / "jobs.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return parse_workload(workload + "trace: jobs.txt", tmp_path)

    return read


def jobs_of(workload):
    return [(e.name, e.job.user, e.at, e.runs, e.limit, e.job.pods, e.shape.request) for e in workload.arrivals]


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def one_job(**cells):
    cells = {"JobID": "1", "Submit": "2026-12-01T00:00:00", "Elapsed": "01:00", **cells}
    return "|".join(cells) + "\n" + "|".join(cells.values()) + "\n"


@pytest.mark.parametrize(
    "export",
    [
        pytest.param(EXPORT, id="as it is"),
        pytest.param(EXPORT.replace("\n", "|\n"), id="--parsable"),
        pytest.param("\ufeff" + EXPORT.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param("\n".join("|".join(reversed(row)) for row in ROWS), id="another order"),
        pytest.param(EXPORT.replace("train", "a|b||c").replace("|batch|", "|x|y|"), id="bars in names"),
        pytest.param(EXPORT.replace("train", '"train'), id="a quote in a name"),
        pytest.param(EXPORT.replace("train", "\xe9t\xe9").encode("latin-1"), id="a name in another encoding"),
        pytest.param(EXPORT + EXPORT, id="exports that overlap"),
        pytest.param("$ sacct -P\n\n" + EXPORT, id="with its command"),
        pytest.param(saved(ROWS), id="saved with commas"),
        pytest.param(saved(ROWS, delimiter=";", quoting=csv.QUOTE_ALL), id="saved with semicolons"),
    ],
)
def test_an_export_reads_the_same_however_it_was_made(read, export):
    workload = read(export)
    assert jobs_of(workload) == JOBS and workload.start == parse_moment("2026-11-30T23:00:00Z")


def test_what_is_not_replayed_as_it_was_is_counted(read):
    skipped, running, component = read(EXPORT).notes
    assert "skipped 2 jobs that never started, first on line 5" in skipped
    assert "1 job that had not ended" in running and "heterogeneous" in component


def test_the_workloads_own_start_moves_the_trace(read):
    workload = read(EXPORT, NODES + "start: 2027-03-01T00:00:00+01:00\n")
    assert jobs_of(workload) == JOBS and workload.start == parse_moment("2027-02-28T23:00:00Z")


@pytest.mark.parametrize(
    ("cells", "pods", "each"),
    [
        ({"ReqTRES": "cpu=4,gres/gpu=2,mem=1000M,node=2"}, 2, {"cpu": 2000, "memory": 500 * MIB, GPU: 1}),
        ({"ReqTRES": "cpu=1,node=1", "AllocTRES": "cpu=2,node=1"}, 1, {"cpu": 2000}),
        ({"AllocTRES": "cpu=3,gres/gpu:a=2,gres/gpu:b=1,node=2"}, 2, {"cpu": 1500, GPU: 2}),
        ({"NCPUS": "2K", "NNodes": "1K", "ReqMem": "1T"}, 1024, {"cpu": 2000, "memory": GIB}),
        ({"AllocCPUS": "4.0", "AllocNodes": "2E+00", "ReqMem": "8Gn"}, 2, {"cpu": 2000, "memory": 8 * GIB}),
    ],
)
def test_a_jobs_resources_are_divided_among_its_nodes(read, cells, pods, each):
    (job,) = read(one_job(**cells)).arrivals
    assert (job.job.pods, job.shape.request) == (pods, each | {"pods": 1})


def test_resources_go_by_what_the_nodes_list(read):
    workload = read(EXPORT, "nodes: [{resources: {cpu: 8, amd.com/gpu: 4}}]\n")
    assert workload.arrivals[0].shape.request == {"cpu": 4000, "amd.com/gpu": 2, "pods": 1}
    assert any("no node lists memory, so it is left out of 3 jobs" in note for note in workload.notes)


def test_raw_columns_requeued_jobs_and_dependencies(read):
    workload = read(
        "JobIDRaw|Submit|Eligible|Start|End|TimelimitRaw|NCPUS\n"
        "1|1800000000|Unknown|1800000010|1800000070|90|1\n"
        "1|1800000070|1800000200|1800000200|1800000205|UNLIMITED|1\n"
    )
    assert [job[:5] for job in jobs_of(workload)] == [("1", "someone", 0, 60, 5400), ("1#2", "someone", 200, 5, None)]


def test_the_command_that_errors_give_makes_an_export_that_is_read(read):
    known = {"JobID": "1", "Submit": "2026-12-01T00:00:00", "Elapsed": "00:01:00", "AllocTRES": "cpu=1,node=1"}
    cells = dict.fromkeys(COMMAND.split()[-1].split(","), "") | known | {"Start": known["Submit"]}
    workload = read(one_job(**cells))
    assert len(workload.arrivals) == 1 and not workload.notes


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        ("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n", "no column Submit or Elapsed; run TZ=UTC sacct"),
        (one_job(), "no column AllocTRES; run TZ=UTC sacct"),
        ("JobID     JobName  State\n------- --------- ------\n", "without --parsable2.*run TZ=UTC sacct"),
        (EXPORT.partition("\n")[2], "line 1: the first row must name the columns.*run TZ=UTC sacct"),
        (one_job(NCPUS="1", Submit="01/02/2026 10:00"), "line 2: `Submit` must be a date .*'01/02/2026 10:00'"),
        (one_job(NCPUS="1", Elapsed="90"), "line 2: `Elapsed` must be a duration"),
        (one_job(AllocTRES="cpu=8,me+"), "line 2: `AllocTRES` must be a list"),
        (one_job(NCPUS="1") + "2|2026-12-01T00:00:00", "line 3: the header has 4 columns, and this row has 2"),
        (one_job(NCPUS="1", JobName="a|b", User="ann", Constraints="c"), "line 2: .* can be read in several ways"),
    ],
)
def test_a_bad_export_gets_its_line_and_cause(read, export, cause):
    with pytest.raises(TraceError, match=cause):
        read(export)


@pytest.mark.parametrize(
    ("leaves", "placed"),
    [
        (["physics", "gpu", "cpu"], ["root.physics", "root.cpu", "root.physics"]),
        (["batch"], ["root.batch"] * 3),
        (["gpu", "default"], ["root.gpu", "root.default", "root.gpu"]),
        (["gpu", "other"], ["root.gpu", "", "root.gpu"]),
    ],
)
def test_a_job_goes_to_the_queue_of_its_account_or_else_its_partition(read, leaves, placed):
    result = Simulation(parse_queue_file(queue_file(*map(queue, leaves))).tree, read(EXPORT)).run(None)
    assert [job.queue for job in result.jobs] == placed
    assert result.jobs[0].ended == 26 * 3600
    assert all("no leaf named 'biology' or 'cpu'" in cause for cause in result.refused.values())


@pytest.mark.parametrize(("asked", "where"), [("gres/gpu:a100=1", "node-1"), ("gres/gpu=1", "node-0")])
def test_a_type_of_gpu_is_the_flavor_of_that_name_if_the_job_asked_for_it(read, asked, where):
    chips = ("v100", "a100")
    nodes = "".join(f"  - {{resources: {{cpu: 1, {GPU}: 1}}, labels: {{chip: {chip}}}}}\n" for chip in chips)
    queues = queue_file(queue("a"), flavors=[{"name": chip, "nodeSelector": {"chip": chip}} for chip in chips])
    export = one_job(ReqTRES=f"cpu=1,{asked}", AllocTRES="cpu=1,gres/gpu:a100=1,gres/gpu=1")
    world = Simulation(parse_queue_file(queues).tree, read(export, f"nodes:\n{nodes}"))
    world.run(1)
    assert [pod.node for pod in world.pods.values()] == [where]
