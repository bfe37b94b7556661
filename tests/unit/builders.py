"""Small builders for the core's types. CPUs are whole CPUs here."""

from muster.core.values.constraints import Node, NodeFilter, NodeTerm, Requirement, Shape, Taint
from muster.core.values.model import GangSpec, TaskGroup
from muster.core.values.queues import ROOT, Properties, QueueSpec, Tree, parent_of
from muster.core.values.resources import FrozenMap

GPU = "nvidia.com/gpu"
CORDON = (Taint("cordon", "", "NoSchedule"),)


def amounts(cpu=0, gpu=0, **others):
    return FrozenMap({name: n for name, n in {"cpu": int(cpu * 1000), GPU: gpu, **others}.items() if n})


def shape(cpu=1, gpu=0, memory=0, **constraints):
    return Shape(amounts(cpu, gpu, memory=memory, pods=1), **constraints)


def on(host):
    return NodeFilter((NodeTerm((Requirement("host", "In", (host,)),)),))


def node(name, cpu=4, gpu=0, memory=0, pods=1000, taints=(), **labels):
    return Node(name, amounts(cpu, gpu, memory=memory, pods=pods), FrozenMap({"host": name, **labels}), taints)


def queue(path, max=None, guaranteed=None, apps=0, users=None, groups=None, **properties):
    """A bare number for `max` or `guaranteed` is CPUs."""
    limits = [value if isinstance(value, dict) else amounts(value or 0) for value in (max, guaranteed)]
    return QueueSpec(
        f"root.{path}",
        False,
        *limits,
        apps,
        Properties(**properties),
        user_limits=users or {},
        group_limits=groups or {},
    )


def tree(*queues, **settings):
    specs = {ROOT: QueueSpec(ROOT, is_parent=True)}
    for spec in queues:
        assert parent_of(spec.path) in specs
        specs[spec.path] = spec
    return Tree(specs, **settings)


def sized(size, **settings):
    return GangSpec((TaskGroup("members", size),), **settings)


def pod_sets(gang, *sets, **settings):
    """The gang of an operator's object. Each set is (name, count, CPUs), and may end with more `TaskGroup` fields."""
    groups = (
        TaskGroup(name, count, shape(cpu), **{"workload": f"{gang}/{name}", "made_at_once": count, **dict(*more)})
        for name, count, cpu, *more in sets
    )
    return GangSpec(tuple(groups), **settings)


def roles(*groups, **settings):
    """Each group is (name, count, CPUs)."""
    return GangSpec(tuple(TaskGroup(name, count, shape(cpu)) for name, count, cpu in groups), **settings)
