"""The node groups that a Volcano Queue may use, as flavors and limits. The rules are the nodegroup plugin's."""

from typing import Any, NamedTuple

from muster import names
from muster.dialects.imports.output import OTHER_NODES
from muster.dialects.marks import quoted
from muster.dialects.queue_file.reader import Reader
from muster.dialects.yaml_nodes import Node
from muster.kube.objects import REQUIRED

_LABEL = "volcano.sh/nodegroup-name"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_SIDES = ("nodeGroupAffinity", "nodeGroupAntiAffinity")


class Affinity(NamedTuple):
    named: frozenset[str] = frozenset()
    allowed: frozenset[str] = frozenset({OTHER_NODES})


def read_affinity(reader: Reader, queue: str, node: Node) -> Affinity:
    reader.mapping(node, "affinity", _SIDES)
    lists = []
    for side in _SIDES:
        reader.mapping(node.get(side), side, (REQUIRED, _PREFERRED))
        lists += [frozenset(reader.texts(node.get(side).get(key), key)) for key in (REQUIRED, _PREFERRED)]
    required, preferred, forbidden, avoided = lists
    if not (named := required | preferred | forbidden | avoided):
        return Affinity()
    for name in named:
        if name in ("", OTHER_NODES) or not names.is_label_value(name):
            reader.error(node, f"{quoted(name)} cannot be the name of a node group")
    allowed = (required | preferred) - forbidden | avoided
    if not allowed:
        reader.warn(node, f"Queue {quoted(queue)}: its affinity allows no node group, so as in Volcano it runs nothing")
    elif len(allowed) > 1:
        what = "node groups are tried in the order of their names, and a gang stays within one"
        reader.warn(node, f"Queue {quoted(queue)}: {what}")
    return Affinity(named, allowed)


def flavors(groups: list[str]) -> list[dict[str, Any]]:
    return [*({"name": name, "nodeSelector": {_LABEL: name}} for name in groups), {"name": OTHER_NODES}]


def limits(affinity: Affinity, groups: list[str]) -> dict[str, int]:
    """Returns a max of zero `pods` on each flavor that is not allowed. That stops a pod whatever it asks for."""
    return {f"pods@{name}": 0 for name in (*groups, OTHER_NODES) if name not in affinity.allowed}
