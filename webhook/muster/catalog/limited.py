"""Where a max applies to the resources that a pod can change in place."""

from muster.catalog.directory import Directory
from muster.core.values.queues import QueueSpec, lineage
from muster.core.values.resources import Amounts, unflavored

RESIZABLE = ("cpu", "memory")


def limited_queues(directory: Directory) -> list[str]:
    """Returns the highest queues that have such a max, for themselves, a user, a group or the leaves below them."""
    limited = {path for path, spec in directory.tree.queues.items() if _has_a_max(spec)}
    return sorted(path for path in limited if len(limited.intersection(lineage(path))) == 1)


def limited_namespaces(directory: Directory) -> list[str]:
    """Returns the namespaces whose annotations give their queue such a max."""
    known = (each.metadata.name for each in directory.namespaces.everything())
    return sorted(name for name in known if _binds(directory.namespace_max(name)))


def is_under_a_max(directory: Directory, namespace: str, queue: str) -> bool:
    specs = filter(None, map(directory.tree.queues.get, lineage(queue)))
    return any(map(_has_a_max, specs)) or _binds(directory.namespace_max(namespace))


def _has_a_max(spec: QueueSpec) -> bool:
    limits = (*spec.user_limits.values(), *spec.group_limits.values())
    is_limited = _binds(spec.max) or any(_binds(limit.max) for limit in limits)
    return is_limited or (spec.template is not None and _has_a_max(spec.template))


def _binds(limits: Amounts) -> bool:
    return any(unflavored(name) in RESIZABLE for name in limits)
