"""Spark's pods and objects, as spark-submit and the operator make them. tests/spark runs Spark itself."""

import json

import pytest

from muster.kube.shapes import request_of
from tests.cluster.conftest import OPERATOR
from tests.cluster.objects import GPU, YK, driver, executor, pod, pod_group, queue, task_groups, thing
from tests.spark_cases import CASES

SECRET = "s3cr3t-key"


def fresh(captured, name=None):
    meta = {key: captured["metadata"].get(key, {}) for key in ("labels", "annotations")}
    body = {**captured, "metadata": {"name": name or captured["metadata"]["name"], **meta}, "status": None}
    if "spec" in body:
        dropped = ("schedulingGates", "priority", "priorityClassName", "serviceAccountName", "serviceAccount")
        body["spec"] = {key: value for key, value in body["spec"].items() if key not in dropped}
    return body


def plain_driver(app, **fields):
    return driver(app, volumes=[{"name": "spark-conf-volume-driver", "configMap": {"name": app}}], **fields)


def conf(app, **values):
    lines = [f"spark.{key.replace('_', '.')}={value}" for key, value in {"s3a_secret": SECRET, **values}.items()]
    return thing("v1", "ConfigMap", app, data={"spark.properties": "\n".join(lines)})


@pytest.mark.parametrize("name", CASES)
async def test_the_seats_held_equal_the_executors_that_spark_made(lab, name):
    case = CASES[name]
    selectors = [case[key]["spec"].get("nodeSelector", {}) for key in ("driver_pod", "executor_pod")]
    for labels in selectors:
        await lab.nodes(64, labels=labels, memory="256Gi", **{GPU: 32, "ephemeral-storage": "1Ti"})
    await lab.create(fresh(case["driver_pod"]), *map(fresh, case["config_maps"]))
    await lab.until(lambda: lab.running() and len(lab.placeholders()) == len(lab.held()) == case["initial_executors"])
    seats = sorted((each.spec.node_name, sorted(request_of(each.spec).items())) for each in lab.held())
    await lab.create(*(fresh(case["executor_pod"], f"exec-{n}") for n in range(case["initial_executors"])))
    executors = await lab.until_running("exec", case["initial_executors"])
    assert sorted((each.spec.node_name, sorted(request_of(each.spec).items())) for each in executors) == seats
    assert not lab.placeholders()


@pytest.mark.parametrize("scheduler", ["yunikorn", "volcano", "kube-scheduler", None])
async def test_the_operators_pods_are_a_gang_with_any_batch_scheduler(lab, peers, scheduler):
    await lab.nodes(8)
    await lab.queues(queue("default"), queue("etl"))
    await lab.create(pod_group("volcano", "spark-pi-pg", 1, queue="etl"), pod_group("coscheduling", "pi-pg", 1))

    def marks(role):
        labels = {"sparkoperator.k8s.io/app-name": "pi", "sparkoperator.k8s.io/launched-by-spark-operator": "true"}
        groups = task_groups(**{"spark-driver": (1, 1), "spark-executor": (3, {"cpu": 1, "memory": "1408Mi"})})
        declared = {
            f"{YK}task-group-name": f"spark-{role}",
            **({f"{YK}task-groups": groups} if role == "driver" else {}),
        }
        return {
            "yunikorn": {"labels": labels | {"queue": "root.etl"}, "notes": declared, "schedulerName": "yunikorn"},
            "volcano": {"notes": {"scheduling.k8s.io/group-name": "spark-pi-pg"}, "schedulerName": "volcano"},
            "kube-scheduler": {"labels": labels | {"scheduling.x-k8s.io/pod-group": "pi-pg"}},
        }.get(scheduler, {"labels": labels})

    await lab.create_as(OPERATOR, plain_driver("pi", **marks("driver")))
    await lab.create(conf("pi", executor_instances=3))
    await lab.until(lambda: lab.running() and len(lab.placeholders()) == len(lab.held()) == 3)
    await lab.create(*(executor("pi", n, memory="1408Mi", **marks("executor")) for n in range(3)))
    await lab.until(lambda: len(lab.running()) == 4 and not lab.placeholders())
    await lab.until_equal(lambda: lab.used("root.etl" if scheduler in ("yunikorn", "volcano") else "root.default"), 4)


async def test_an_inferred_gang_shrinks_to_its_queue_and_says_so(lab):
    await lab.nodes(16)
    await lab.queues(queue("default", max=4))
    await lab.create(plain_driver("app"), conf("app", executor_instances=10))
    await lab.until(lambda: lab.running() and len(lab.held()) == 3)
    assert "only 3 of 10 executor pods" in (await lab.until(lambda: lab.events("GangShrunk")))[0]


async def test_a_missing_or_unreadable_conf_falls_back_and_leaks_nothing(lab):
    await lab.nodes(4)
    await lab.create(plain_driver("missing"), plain_driver("odd"), conf("odd", executor_memory=SECRET))
    await lab.create(plain_driver("off", labels={"muster.sh/infer": "false"}), conf("off"))
    await lab.until_running("", 3)
    await lab.until(lambda: lab.events("SparkSizeUnknown"))

    async def causes():
        return sorted(each.partition(", so")[0] for each in await lab.events("SparkSizeUnknown"))

    expected = ["missing-driver: ConfigMap missing did not appear within 10s"]
    await lab.until_equal(causes, [*expected, "odd-driver: spark.executor.memory is not a size such as 512m"])
    assert not lab.checker.placeholders_made and SECRET not in json.dumps(lab.log())


async def test_a_waiting_driver_shows_its_reason_in_a_label_until_it_starts(lab):
    await lab.nodes(3)
    await lab.create(pod("holder", 2), plain_driver("app"), conf("app"))
    await lab.until(lambda: lab.pod("app-driver").metadata.labels.get("muster.sh/waiting") == "no-room-on-nodes-cpu")
    await lab.until_running("holder", 1)
    await lab.finish("holder")
    assert "muster.sh/waiting" not in (await lab.until_running("app", 1))[0].metadata.labels


async def test_fewer_executors_are_no_broken_gang_and_a_crashed_driver_leaves_none_waiting(lab):
    await lab.nodes(3)
    await lab.create(driver("app", (2, 1)), *(executor("app", n) for n in range(2)))
    await lab.until_running("app", 3)
    await lab.delete(lab.pod("app-exec-0"))
    await lab.until_equal(lab.used, 2)
    await lab.create(executor("app", 8, 2), executor("app", 9, 2))
    await lab.until_reason("app-exec-9", "not enough cpu")
    await lab.finish("app-driver", exit_code=137)
    await lab.until(lambda: not lab.gated())
    assert [each.metadata.name for each in lab.running()] == ["app-exec-1"]


async def test_client_mode_executors_are_ordinary_pods_of_one_application(lab):
    await lab.nodes(3)
    await lab.queues(queue("default", maxapplications=1))
    await lab.create(*(executor("client", n) for n in range(4)), pod("other", 0))
    await lab.until_running("client", 3)
    await lab.until_reason("other", "maxapplications")


@pytest.mark.parametrize(("most", "running"), [(None, 2), ("10Gi", 1)])
async def test_executors_larger_than_their_seats_are_charged_what_they_ask(lab, most, running):
    await lab.nodes(4, 4, memory="8Gi")
    await lab.queues(queue("default", max=most and {"memory": most}))
    await lab.create(driver("app", (2, {"cpu": 1, "memory": "4Gi"})))
    await lab.until_running("app", 1)
    await lab.create(*(executor("app", n, memory="6Gi") for n in range(2)))
    await lab.until_running("app-exec", running)
    await lab.until_equal(lambda: lab.used(resource="memory"), running * 6 * 2**30)
    event = (await lab.until(lambda: lab.events("LargerThanSeat")))[0]
    assert "6Gi memory" in event and "4Gi memory" in event
    if most:
        await lab.until_reason("app", "under its max of 10Gi memory")
