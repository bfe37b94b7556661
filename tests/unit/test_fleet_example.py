"""examples/fleet does what its README says, and the fleet benchmarks count correctly."""

import csv
import json

import msgspec
import pytest
import yaml

from benchmarks import lingjun, openb
from muster.bundled import bundled
from muster.dialects import jobs
from muster.dialects.templates import Defaults
from muster.kube import objects as k8s
from tests.unit.test_commands import muster

EXAMPLE = bundled("examples") / "fleet"


def test_the_queue_file_passes_check():
    result = muster("check", EXAMPLE / "queues.yaml")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "flavor spot: nodes with example.com/capacity=spot" in result.stdout


def test_a_borrower_has_its_minimum_run_and_then_moves_to_spot(tmp_path):
    files = EXAMPLE / "queues.yaml", EXAMPLE / "workload.yaml"
    (run,) = json.loads(muster("simulate", *files, "-o", "json", "--jobs", tmp_path / "jobs.csv").stdout)["runs"]
    rows = csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines())
    minutes = {row["name"]: (int(row["started"]) / 60, int(row["ended"]) / 60) for row in rows}
    assert minutes == {
        "notebook": (0, 180),
        "prepare": (0, 60),
        "sweep#1": (0, 120),
        "sweep#2": (5, 125),
        "sweep#3": (10, 150),
        "pretrain": (30, 210),
    }
    used = {
        each["path"]: {name.partition("@")[2] for name, share in each["shares"].items() if share and "@" in name}
        for each in run["queues"]
    }
    assert used == {"root.training": {"h100"}, "root.research": {"h100", "a100", "spot"}, "root.notebooks": {"l40"}}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("pretrain", (("h100",), "example.com/block", ("example.com/rack",))), ("sweep", (("a100", "spot"), "", ()))],
)
def test_the_jobs_say_where_they_run(name, expected):
    job = msgspec.convert(yaml.safe_load((EXAMPLE / f"{name}.yaml").read_text()), k8s.Job)
    spec = jobs.gang_spec(job, Defaults("default"))
    assert (spec.flavors, spec.topology, spec.preferred) == expected


def test_the_openb_benchmark_keeps_pods_to_their_models(tmp_path, monkeypatch):
    monkeypatch.setattr(openb, "tune_collector", lambda: None)
    (tmp_path / openb.NODES).write_text("sn,cpu_milli,memory_mib,gpu,model\na,8000,99,2,T4\nb,8000,99,6,G2\n")
    (tmp_path / openb.PODS).write_text("cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n500,1,1,1000,T4\n9,1,1,50,\n")
    assert [row[openb.ALLOCATED] for row in openb.run(tmp_path, 1).values()] == [25] * 3 + [100] * 3


def test_the_lingjun_benchmark_tells_racks_of_one_name_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(lingjun, "tune_collector", lambda: None)
    monkeypatch.setattr(lingjun, "_WARM_UP", 0)
    (tmp_path / "topo.csv").write_text("ip,PSW,ASW\na,P1,S1\nb,P2,S1\nc,P3,S1\n")
    rows = lingjun.run(tmp_path / "topo.csv", 1, gangs=5)
    assert [(row[lingjun.RACKS], row[lingjun.LEAST]) for row in rows.values()] == [(2, 2)] * 2
    with pytest.raises(ValueError, match="has no column ip"):
        lingjun.run(EXAMPLE / "queues.yaml", 1)
