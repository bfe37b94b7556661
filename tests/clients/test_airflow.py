"""Airflow's real operators, with the tasks of the example DAG, on a queue that has room for two pods of three."""

import json
from pathlib import Path

import pytest

from muster.bundled import bundled
from muster.kube.client import path
from tests.clients.installed import PATIENCE, program
from tests.cluster.checker import seats_of
from tests.cluster.objects import pods, queue

EXAMPLE = bundled("examples") / "airflow" / "dag.py"
RIGHTS = {"apiGroups": ["", "batch"], "resources": ["pods", "events", "jobs", "jobs/status"], "verbs": ["*"]}


@pytest.fixture
async def start(lab, tmp_path):
    await lab.nodes(8)
    await lab.queues(queue("etl", max=3))
    await lab.create(*pods("other", 1, queue="etl"))
    await lab.until_running("other", 1)
    await lab.grant(f"system:serviceaccount:{lab.ns}:default", RIGHTS)
    env = {"KUBECONFIG": str(await lab.box.kubeconfig_of(lab.ns, "default")), "AIRFLOW_HOME": str(tmp_path)}
    started = []

    def start(task, **attributes):
        runner = program("airflow", "python"), Path(__file__).with_name("run_task.py")
        command = *runner, EXAMPLE, task, json.dumps({"namespace": lab.ns, **attributes})
        started.append(lab.box.plane.run(f"airflow-{lab.ns}-{task}", command, **env))
        return started[-1]

    yield start
    for task in started:
        task.kill()


async def until_waiting(lab, task, prefix, count):
    await lab.until(lambda: len(lab.gated(prefix)) == count or task.exit_code is not None, PATIENCE)
    assert task.exit_code is None, task.output()[-3000:]
    await lab.until_reason(prefix, "root.etl")
    await lab.stays(lambda: len(lab.gated(prefix)) == count and task.exit_code is None, 3)


async def the_job(lab):
    (job,) = (await lab.api.get(path("jobs", lab.ns)))["items"]
    return job


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        pytest.param("train", {}, id="gang in labels"),
        pytest.param("score", {}, id="gang on the Job alone"),
        pytest.param("train", {"annotations": {"muster.sh/wait-as": "pods"}}, id="told to wait as pods"),
    ],
)
async def test_a_job_queues_as_gated_pods_and_its_task_succeeds(lab, start, name, attributes):
    task = start(name, **attributes)
    await until_waiting(lab, task, f"job-{name}", 3)
    assert not (await the_job(lab))["spec"]["suspend"]

    await lab.finish("other")
    assert await task.ended(PATIENCE) == 0, task.output()[-3000:]
    job = await the_job(lab)
    assert job["status"]["succeeded"] == 3 and not job["status"].get("failed")
    assert job["metadata"]["generation"] == 1  # It was never suspended.
    assert sum(map(seats_of, lab.checker.placeholders_made)) == 3


async def test_a_job_that_waits_suspended_fails_its_task(lab, start):
    """Which is why Airflow's Jobs do not, unless they ask to."""
    task = start("train", annotations={"muster.sh/wait-as": "suspended"})
    assert await task.ended(PATIENCE) != 0
    assert "No pods running with labels" in task.output()
    assert (await the_job(lab))["spec"]["suspend"]


async def test_a_pod_waits_and_then_runs(lab, start):
    await lab.create(*pods("more", 2, queue="etl"))
    await lab.until_running("more", 2)
    task = start("report")
    await until_waiting(lab, task, "report", 1)

    await lab.finish("other")
    await lab.until(lambda: lab.pods("report") and not lab.gated("report"))
    assert await task.ended(PATIENCE) == 0, task.output()[-3000:]
