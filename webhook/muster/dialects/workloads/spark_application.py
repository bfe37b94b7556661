"""The Spark operator's SparkApplication. Its driver declares the gang, as it does under spark-submit."""

import dataclasses

import msgspec
from msgspec.structs import replace

from muster.core.values.model import GangSpec, TaskGroup
from muster.core.values.resources import FrozenMap
from muster.dialects import spark, spark_conf
from muster.dialects.spark_operator import Additions
from muster.dialects.templates import Defaults, predicted_shape
from muster.dialects.workloads.layout import Json, Layout, PodSet, Status, section
from muster.kube import objects as k8s

# The conf key of each field of a role. A driver's size follows the same rules as an executor's.
_CONF_KEYS = {
    "cores": "executor.cores",
    "coreRequest": "kubernetes.executor.request.cores",
    "memory": "executor.memory",
    "memoryOverhead": "executor.memoryOverhead",
    "instances": "executor.instances",
}


def of_application(_: k8s.Metadata, spec: Json, pointer: str = "/spec") -> Layout:
    driver = _role(spec, spark.DRIVER, pointer)._replace(size=1, is_vital=True, is_leader=True)
    executors = _role(spec, spark.EXECUTOR, pointer)._replace(minimum=0, made_at_once=0)  # Spark can run with fewer.
    return Layout((driver, executors), queue=str(section(spec, "batchSchedulerOptions").get("queue") or ""))


def of_schedule(meta: k8s.Metadata, spec: Json) -> Layout:
    return of_application(meta, spec["template"], "/spec/template")


def _role(spec: Json, name: str, pointer: str) -> PodSet:
    role, conf = section(spec, name), _conf(spec, name)
    template = msgspec.convert(section(role, "template"), k8s.Pod)
    own = k8s.Container(resources=k8s.Requirements(spark_conf.requests_of(conf, str(spec.get("sparkVersion", "")))))
    pod = replace(template.spec, containers=(*template.spec.containers[1:], own))
    pod = replace(pod, node_selector=pod.node_selector | msgspec.convert(section(spec, "nodeSelector"), dict[str, str]))
    markers = msgspec.convert({key: section(role, key) for key in ("labels", "annotations")}, k8s.Metadata)
    found = k8s.Pod(markers, msgspec.convert(role, Additions).added_to(pod))
    return PodSet(name, found, spark_conf.count_of(conf), f"{pointer}/{name}" if name in spec else "")


def _conf(spec: Json, name: str) -> dict[str, str]:
    """Returns the conf that the operator will submit, with the role's settings under the executor's keys."""
    conf = {key: str(value) for key, value in section(spec, "sparkConf").items()}
    if name == spark.DRIVER:
        conf = {key.replace(".driver.", ".executor."): value for key, value in conf.items() if ".driver." in key}
    is_jvm, role = spec.get("type") not in ("Python", "R"), section(spec, name)
    fields = {f"dynamicAllocation.{key}": value for key, value in section(spec, "dynamicAllocation").items()}
    fields |= {key: role.get(field) for field, key in _CONF_KEYS.items()}
    fields["kubernetes.memoryOverheadFactor"] = spec.get("memoryOverheadFactor")
    fields["kubernetes.resource.type"] = str(spec.get("type", "")).lower()
    defaults = {"spark.executor.instances": "1"} if not section(spec, "dynamicAllocation").get("enabled") else {}
    defaults["spark.kubernetes.memoryOverheadFactor"] = "0.1" if is_jvm else "0.4"
    return defaults | conf | {f"spark.{key}": str(value) for key, value in fields.items() if value is not None}


def sets_of(pod: k8s.Metadata) -> tuple[str, ...]:
    return (spark.role(pod),)


def has_ended(status: Status) -> bool:
    return status.application_state.get("state") in ("COMPLETED", "FAILED")


def with_real_sizes(spec: GangSpec, layout: Layout, defaults: Defaults) -> GangSpec:
    """Raises the executors' declared size to the application's own. The operator leaves out GPUs and sidecars."""
    executors = layout.named(spark.EXECUTOR)
    assert executors
    own = predicted_shape(executors.template.spec, {}, defaults)

    def raised(group: TaskGroup) -> TaskGroup:
        if not group.shape or spark.EXECUTOR not in group.name.lower():
            return group
        declared, nodes = group.shape.request, group.shape.nodes
        request = {name: max(declared.get(name, 0), own.request.get(name, 0)) for name in (*declared, *own.request)}
        tolerations = tuple(dict.fromkeys(nodes.tolerations + own.nodes.tolerations))
        nodes = dataclasses.replace(nodes, tolerations=tolerations)
        return dataclasses.replace(
            group, shape=dataclasses.replace(group.shape, request=FrozenMap(request), nodes=nodes)
        )

    return dataclasses.replace(spec, groups=tuple(map(raised, spec.groups)))
