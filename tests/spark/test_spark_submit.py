"""Real spark-submit, drivers and executors. Its exit code says nothing of the job, so the driver is asked."""

import os

import pytest

from muster.bundled import bundled
from muster.sandbox.spark import SparkRuntime, spark_home
from tests.cluster.checker import cpu_of
from tests.cluster.conftest import box, lab  # noqa: F401

EXAMPLE = bundled("examples") / "spark"
PATIENCE = 300


class Spark:
    def __init__(self, lab):  # noqa: F811
        self.lab, self.plane = lab, lab.box.plane
        self.runtime = lab.kubelets.runtime = SparkRuntime(lab.box, spark_home())
        self.executors = {}
        lab.kubelets.listeners.append(self._note)

    def _note(self, pod, _):
        if pod.metadata.labels.get("spark-role") == "executor" and pod.status.phase == "Running":
            self.executors[pod.metadata.uid] = pod

    def run(self, name, command):
        path = f"{self.plane.programs}{os.pathsep}{self.runtime.env['PATH']}"
        env = self.runtime.env | {"KUBECONFIG": str(self.plane.kubeconfig), "PATH": path}
        return self.plane.run(f"submit-{name}", command, **env)

    def submit_plain(self, script, **conf):
        conf = {
            "kubernetes.namespace": "spark",
            "kubernetes.authenticate.driver.serviceAccountName": "spark",
            "kubernetes.container.image": "spark",
            "driver.memory": "512m",
            "executor.memory": "512m",
            "ui.enabled": "false",
        } | {key.replace("_", "."): value for key, value in conf.items()}
        flags = [part for key, value in conf.items() for part in ("--conf", f"spark.{key}={value}")]
        target = ("--master", f"k8s://{self.plane.url}", "--deploy-mode", "cluster")
        return self.run("plain", [spark_home() / "bin" / "spark-submit", *target, *flags, f"local://{script}"])

    def drivers(self):
        return [pod for pod in self.lab.pods() if pod.metadata.labels["spark-role"] == "driver"]

    async def until_succeeded(self, count):
        await self.lab.until(lambda: sum(pod.has_ended for pod in self.drivers()) == count, PATIENCE)
        for pod in self.drivers():
            output = self.plane.processes[pod.metadata.name].output()
            assert pod.status.phase == "Succeeded" and "Pi is roughly 3.1" in output, output[-3000:]
        await self.lab.until(lambda: not self.lab.placeholders())

    def seats(self, group):
        made = self.lab.checker.placeholders_made
        return [pod for pod in made if pod.metadata.labels["muster.sh/task-group"] == group]


@pytest.fixture
async def spark(lab):  # noqa: F811
    await lab.box.kubectl("apply", "-f", EXAMPLE / "rbac.yaml")
    lab.namespaces.append("spark")
    return Spark(lab)


async def test_three_jobs_with_the_example_templates_take_turns_on_room_for_one(spark):
    await spark.lab.nodes(3)
    submits = [spark.run(number, [EXAMPLE / "submit.sh"]) for number in range(3)]
    await spark.until_succeeded(3)
    assert len(spark.executors) == len(spark.seats("executor")) == 6
    assert not await spark.lab.events("LargerThanSeat", "spark")
    assert any("muster.sh/waiting -> no-room-on-nodes-cpu" in each.output() for each in submits)


async def test_a_plain_job_sizes_itself(spark):
    await spark.lab.nodes(2, 2)
    spark.submit_plain(EXAMPLE / "pi.py", executor_instances=3)
    await spark.until_succeeded(1)
    seats, (executor, *_) = spark.seats("executor"), spark.executors.values()
    assert len(seats) == 3
    assert seats[0].spec.containers[0].resources.requests == executor.spec.containers[0].resources.requests


async def test_dynamic_allocation_grows_past_the_seats(spark, tmp_path):
    await spark.lab.nodes(4)
    script = tmp_path / "growing.py"
    wait = "sc = spark.sparkContext\nsc.parallelize(range(40), 40).foreach(lambda _: __import__('time').sleep(1))\n"
    script.write_text((EXAMPLE / "pi.py").read_text().replace("throws =", f"{wait}throws ="))
    spark.submit_plain(
        script,
        dynamicAllocation_enabled="true",
        dynamicAllocation_shuffleTracking_enabled="true",
        dynamicAllocation_initialExecutors=1,
        dynamicAllocation_maxExecutors=5,
    )
    await spark.until_succeeded(1)
    assert len(spark.seats("executor")) == 1 and len(spark.executors) == 3


async def test_a_job_that_sets_its_size_in_code_is_not_stranded(spark, tmp_path):
    await spark.lab.nodes(3, 3)
    script = tmp_path / "larger.py"
    larger = 'builder.config("spark.executor.cores", 2).config("spark.executor.memory", "700m")'
    script.write_text((EXAMPLE / "pi.py").read_text().replace("builder", larger))
    spark.submit_plain(script)
    await spark.until_succeeded(1)
    assert [cpu_of(pod) for pod in spark.seats("executor")] == [1, 1]
    assert [cpu_of(pod) for pod in spark.executors.values()] == [2, 2]
    assert await spark.lab.events("LargerThanSeat", "spark")
