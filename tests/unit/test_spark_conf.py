import msgspec
import pytest

from muster.dialects import spark_conf
from muster.dialects.marks import Invalid
from muster.dialects.templates import Defaults
from muster.kube import objects as k8s
from muster.kube.shapes import shape_of
from tests.spark_cases import CASES
from tests.unit.builders import GPU, node


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_inferred_group_is_what_spark_made(case):
    driver, real = (msgspec.convert(case[key], k8s.Pod) for key in ("driver_pod", "executor_pod"))
    maps = {each["metadata"]["name"]: each["data"] for each in case["config_maps"]}
    conf, template = (
        maps.get(spark_conf.config_map_name(driver, volume), {}).get(key)
        for volume, key in (spark_conf.CONF, spark_conf.TEMPLATE)
    )
    group = spark_conf.executor_group(driver.metadata, conf, template, Defaults("ns"))
    made = shape_of(real.spec, "ns", real.metadata.labels)
    assert (group.minimum, group.shape.request) == (case["initial_executors"], made.request)
    assert group.shape.nodes.terms == made.nodes.terms


def infer(conf, version="4.0.0", template=None):
    lines = "\r\n".join(f"spark.{entry}" for entry in conf.split())
    return spark_conf.executor_group(k8s.Metadata(labels={"spark-version": version}), lines, template, Defaults("ns"))


@pytest.mark.parametrize(
    ("conf", "mebibytes"),
    [
        ("", 1408),
        ("kubernetes.memoryOverheadFactor=0.4", 1433),
        ("executor.memory=2900MB executor.memoryOverheadFactor=0.29 kubernetes.memoryOverheadFactor=0.4", 3740),
        ("executor.minMemoryOverhead=1g", 2048),
        ("executor.memoryOverhead=${spark.team.mem} team.mem=100", 1124),
        ("memory.offHeap.size=3000000", 1408),
        ("memory.offHeap.size=3000000 memory.offHeap.enabled=TRUE", 1410),
        ("executor.pyspark.memory=100", 1408),
        ("executor.pyspark.memory=100 kubernetes.resource.type=python", 1508),
    ],
)
def test_memory(conf, mebibytes):
    assert infer(conf).shape.request["memory"] == mebibytes * 2**20


def test_spark_3_ignores_the_least_overhead():
    assert infer("executor.minMemoryOverhead=1g", "3.5.1").shape.request["memory"] == 1408 * 2**20


@pytest.mark.parametrize(
    ("conf", "count"),
    [
        ("", 2),
        ("executor.instances=7 dynamicAllocation.minExecutors=9", 7),
        ("dynamicAllocation.enabled=true", 0),
        ("dynamicAllocation.enabled=true dynamicAllocation.minExecutors=2 executor.instances=3", 3),
    ],
)
def test_count(conf, count):
    assert infer(conf).minimum == count


def test_the_template_keeps_its_sidecars_and_devices_and_the_conf_overrides_the_rest():
    template = f"""
        spec:
          nodeSelector: {{pool: old, disk: ssd}}
          containers:
            - {{name: logs, resources: {{limits: {{cpu: 250m}}}}}}
            - {{name: own, resources: {{requests: {{cpu: 9}}, limits: {{{GPU}: 1}}}}}}
    """
    conf = "kubernetes.executor.podTemplateContainerName=own executor.cores=4 kubernetes.executor.request.cores=0.5"
    shape = infer(f"{conf} kubernetes.node.selector.pool=new", template=template).shape
    assert (shape.request["cpu"], shape.request[GPU]) == (750, 1)
    assert [shape.nodes.allows(node("n", pool=pool, disk="ssd")) for pool in ("old", "new")] == [False, True]


def test_properties_are_read_as_java_reads_them():
    text = "# note\n! note\na\\:b = c\\=d\\u00e9\nlong: one \\\n   two\nbare value\n"
    assert spark_conf.parse_properties(text) == {"a:b": "c=dé", "long": "one two", "bare": "value"}


@pytest.mark.parametrize("key", ["executor.memory", "executor.instances", "kubernetes.executor.request.cores"])
def test_an_error_names_the_key_and_never_the_value(key):
    with pytest.raises(Invalid, match=key) as error:
        infer(f"{key}=hunter2")
    assert "hunter2" not in str(error.value)
