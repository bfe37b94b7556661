"""Works out a Spark application's executors from its driver's conf and executor template.

The conf holds credentials, so nothing here keeps it, and no error quotes a value.
"""

import re
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from muster.core.values.bounds import MAX_RULES
from muster.core.values.model import TaskGroup
from muster.core.values.resources import FrozenMap, parse_amount
from muster.dialects import spark
from muster.dialects.marks import MAX_MEMBERS, Invalid
from muster.dialects.spark_operator import Additions
from muster.dialects.templates import Defaults, predicted_shape
from muster.dialects.yaml_nodes import YamlError, load_documents, whole_characters
from muster.kube import objects as k8s
from muster.kube.shapes import TooIntricate

CONF = ("spark-conf-volume-driver", "spark.properties")
TEMPLATE = ("pod-template-volume", "podspec-configmap-key")

MAX_TEMPLATE = 256 * 1024
_MIB = 2**20
_UNITS = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40, "p": 2**50}
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_ENTRY = re.compile(r"((?:\\.|[^\\=:\s])*+)\s*+[=:]?\s*+(.*)")


def config_map_name(driver: k8s.Pod, volume: str) -> str:
    return next((each.config_map.name for each in driver.spec.volumes if each.name == volume and each.config_map), "")


def parse_properties(text: str) -> dict[str, str]:
    """Parses Java's properties format."""

    def unescape(part: str) -> str:
        return re.sub(
            r"\\(?:u([0-9a-fA-F]{4})|(.))", lambda m: chr(int(m[1], 16)) if m[1] else _ESCAPES.get(m[2], m[2]), part
        )

    entries = filter(None, map(_ENTRY.match, _logical_lines(text)))
    return {whole_characters(unescape(entry[1])): whole_characters(unescape(entry[2])).strip() for entry in entries}


def _logical_lines(text: str) -> Iterator[str]:
    parts: list[str] = []
    for line in map(str.lstrip, re.split(r"\r\n|\r|\n", text)):
        if not parts and line[:1] in "#!":
            continue
        continues = (len(line) - len(line.rstrip("\\"))) % 2
        parts.append(line[:-1] if continues else line)
        if not continues:
            yield "".join(parts)
            parts = []


class _Conf:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values

    def text(self, key: str, default: str = "") -> str:
        value = self._values.get(f"spark.{key}", default)
        for _ in range(5):  # A value may name other keys, whose values may do the same.
            value = re.sub(r"\$\{([^}$]+)\}", lambda m: self._values.get(m[1], m[0])[:200], value[:1000])
        return value[:1000]

    def flag(self, key: str) -> bool:
        return self.text(key).lower() == "true"

    def count(self, key: str, default: int = 0) -> int:
        return int(self._match(key, r"\+?\d{1,9}", str(default), "a whole number")[0])

    def fraction(self, key: str, default: str) -> float:
        return float(self._match(key, r"(\d{1,9}(\.\d*)?|\.\d+)(e[-+]?\d)?", default, "a number")[0])

    def mebibytes(self, key: str, default: str = "0", bare: str = "m") -> int:
        size = self._match(key, r"(\d{1,18})(?:(b)|([kmgtp])i?b?)?", default, "a size such as 512m")
        return int(size[1]) * _UNITS[size[2] or size[3] or bare] // _MIB

    def prefixed(self, prefix: str) -> dict[str, str]:
        keys = [key.removeprefix("spark.") for key in self._values if key.startswith(f"spark.{prefix}")]
        if len(keys) > MAX_RULES:
            raise Invalid(f"the conf has {len(keys)} keys spark.{prefix}*, and the limit is {MAX_RULES}")
        return {key.removeprefix(prefix): self.text(key) for key in keys}

    def _match(self, key: str, pattern: str, default: str, expected: str) -> re.Match[str]:
        if match := re.fullmatch(pattern, self.text(key, default).lower(), re.ASCII):
            return match
        raise Invalid(f"spark.{key} is not {expected}")


def executor_group(
    driver: k8s.Metadata, properties: str, template: str | None, defaults: Defaults, operator: Additions | None = None
) -> TaskGroup:
    values = parse_properties(properties)
    conf = _Conf(values)
    pod = _template(template)
    wanted = conf.text("kubernetes.executor.podTemplateContainerName")
    containers = list(pod.spec.containers) or [k8s.Container()]
    own = containers.pop(next((i for i, each in enumerate(containers) if each.name == wanted), 0))
    requests = requests_of(values, driver.labels.get("spark-version", ""))
    own = replace(own, resources=k8s.Requirements({**own.resources.requests, **requests}, own.resources.limits))
    selector = conf.prefixed("kubernetes.node.selector.") | conf.prefixed("kubernetes.executor.node.selector.")
    spec = replace(pod.spec, containers=(*containers, own), node_selector=pod.spec.node_selector | selector)
    labels = {
        **pod.metadata.labels,
        **conf.prefixed("kubernetes.executor.label."),
        "spark-role": spark.EXECUTOR,
        **{key: value for key, value in driver.labels.items() if key in ("spark-app-selector", "spark-app-name")},
    }
    labels = {key: value.replace("{{APP_ID}}", spark.application(driver)) for key, value in labels.items()}
    try:
        shape = predicted_shape(operator.added_to(spec) if operator else spec, labels, defaults)
    except TooIntricate as error:
        raise Invalid(f"for its executors, {error}") from None
    except ValueError:
        raise Invalid("the executor template has a resource quantity that cannot be read") from None
    return TaskGroup(spark.EXECUTOR, count_of(values), shape, FrozenMap(labels))


def _template(text: str | None) -> k8s.Pod:
    if len(text or "") > MAX_TEMPLATE:
        raise Invalid(f"the executor template is larger than the limit of {MAX_TEMPLATE // 1024} KiB")
    try:
        documents = load_documents(text or "")
        # People write `value: true` or `pool: 1`, and Spark's YAML reader takes those as text. So does this one.
        return msgspec.convert(documents[0].plain() if documents else {}, k8s.Pod, strict=False)
    except (YamlError, msgspec.ValidationError):
        raise Invalid("the executor template is not a pod") from None


def requests_of(values: Mapping[str, str], spark_version: str) -> k8s.Quantities:
    """Returns the requests of an executor's own container."""
    conf = _Conf(values)
    return {"cpu": _cpu(conf), "memory": f"{_memory(conf, spark_version)}Mi", **_devices(conf)}


def count_of(values: Mapping[str, str]) -> int:
    """Returns how many executors the application starts with."""
    conf = _Conf(values)
    keys = ("dynamicAllocation.minExecutors", "dynamicAllocation.initialExecutors", "executor.instances")
    is_dynamic = conf.flag("dynamicAllocation.enabled")
    return min(max(map(conf.count, keys)) if is_dynamic else conf.count("executor.instances", 2), MAX_MEMBERS - 1)


def _cpu(conf: _Conf) -> str:
    cpu = conf.text("kubernetes.executor.request.cores") or str(conf.count("executor.cores", 1))
    try:
        parse_amount("cpu", cpu)
    except ValueError:
        raise Invalid("spark.kubernetes.executor.request.cores is not a quantity") from None
    return cpu


def _memory(conf: _Conf, version: str) -> int:
    heap = conf.mebibytes("executor.memory", "1g")
    python = conf.text("kubernetes.resource.type") == "python"
    default_factor = conf.fraction("kubernetes.memoryOverheadFactor", "0.1")
    factor = conf.fraction("executor.memoryOverheadFactor", str(default_factor))
    floor = 384 if version.startswith(("2.", "3.")) else conf.mebibytes("executor.minMemoryOverhead", "384")
    return (
        heap
        + conf.mebibytes("executor.memoryOverhead", str(max(int(factor * heap), floor)))
        + (conf.mebibytes("memory.offHeap.size", bare="b") if conf.flag("memory.offHeap.enabled") else 0)
        + (conf.mebibytes("executor.pyspark.memory") if python else 0)
    )


def _devices(conf: _Conf) -> dict[str, str]:
    kinds = [key.removesuffix(".amount") for key in conf.prefixed("executor.resource.") if key.endswith(".amount")]
    return {
        f"{vendor}/{kind}": str(conf.count(f"executor.resource.{kind}.amount"))
        for kind in kinds
        if (vendor := conf.text(f"executor.resource.{kind}.vendor"))
    }
