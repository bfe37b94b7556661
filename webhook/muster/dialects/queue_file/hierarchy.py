"""Reads the nested `queues` of a partition."""

from collections.abc import Mapping
from dataclasses import replace

from muster.core.quota.placement import MAX_DEPTH, QUEUE_NAME
from muster.core.values.queues import ROOT, Acl, Properties, QueueSpec, lineage
from muster.core.values.resources import NOTHING, FrozenMap, Resources, total, unflavored
from muster.dialects.marks import quoted
from muster.dialects.queue_file.access import excess, read_acls, with_limits
from muster.dialects.queue_file.budgets import read_budgets
from muster.dialects.queue_file.properties import read_properties
from muster.dialects.queue_file.reader import Reader
from muster.dialects.yaml_nodes import Node

_TEMPLATE_KEYS = ("maxapplications", "properties", "resources")
_QUEUE_KEYS = (
    *_TEMPLATE_KEYS,
    "name",
    "parent",
    "submitacl",
    "adminacl",
    "childtemplate",
    "limits",
    "budgets",
    "queues",
)


def read_queues(reader: Reader, partition: Node) -> Mapping[str, QueueSpec]:
    listed = partition.get("queues")
    tops = reader.items(listed, "queues")
    if not tops:
        reader.error(listed, "a partition needs queues")
    is_rooted = len(tops) == 1 and str(tops[0].get("name").value).lower() == ROOT
    root = tops[0] if is_rooted else Node({"queues": Node(tops, listed.line)}, partition.line)
    limits = partition.get("limits")
    if limits.value and isinstance(root.value, dict):
        if root.get("limits").value and root.get("limits").plain() != limits.plain():
            reader.error(limits, "the limits of the partition and those of root differ; keep one of them")
        root = Node({**root.value, "limits": limits}, root.line)
    hierarchy = _Hierarchy(reader)
    hierarchy.read(root, ROOT, Node(None, root.line))
    if hierarchy.closed and tops:
        path, node = hierarchy.closed[0]
        others = f" or {len(hierarchy.closed) - 1} more" if len(hierarchy.closed) > 1 else ""
        reader.warn(node, f"no submitacl or adminacl lets anybody submit to {path}{others}; '*' on root opens all")
    return hierarchy.queues


def _on_all_flavors(guaranteed: Resources) -> Resources:
    """Returns the guarantee with a total over all flavors for each resource, which a limit without a flavor bounds."""
    summed = total({unflavored(name): amount} for name, amount in guaranteed.items() if "@" in name)
    return FrozenMap(guaranteed | {name: max(amount, guaranteed.get(name, 0)) for name, amount in summed.items()})


class _Hierarchy:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.queues: dict[str, QueueSpec] = {}
        self.closed: list[tuple[str, Node]] = []  # The leaves that nobody may submit to.

    def read(self, node: Node, path: str, template: Node) -> Resources:
        """Reads a queue and its subtree. Returns its guarantee, or its children's sum for a resource without one."""
        reader = self._reader
        reader.mapping(node, f"queue {path}", _QUEUE_KEYS)
        ancestors = [self.queues[step] for step in lineage(path) if step != path]
        children = reader.items(node.get("queues"), "queues")
        is_parent = reader.flag(node.get("parent"), "parent") or bool(children) or path == ROOT
        spec = self._settings(node, path, ancestors[0].properties.inherited() if ancestors else Properties())
        if path == ROOT and (spec.max or spec.guaranteed):
            problem = "root cannot have a max or guaranteed resources; set them on its children"
            reader.error(node.get("resources"), problem)
            spec = replace(spec, max=NOTHING, guaranteed=NOTHING)
        self._check_against(ancestors, spec, node)
        acl, admins = read_acls(reader, node)
        budgets = read_budgets(reader, node.get("budgets"), path)
        spec = replace(spec, is_parent=is_parent, acl=acl, admins=admins, budgets=budgets)
        if reader.mapping(node.get("childtemplate"), "childtemplate", _TEMPLATE_KEYS):
            template = node.get("childtemplate")
        if template.value and is_parent:
            spec = replace(spec, template=self._settings(template, "the childtemplate", spec.properties.inherited()))
        self.queues[path] = spec = with_limits(reader, node.get("limits"), spec, ancestors)
        has_acl = any(each.acl != Acl() for each in (spec, *ancestors))
        if not (children or has_acl or spec.properties.submit_namespaces):
            self.closed.append((path, node))
        below = total(self.read(child, name, template) for child in children if (name := self._path_of(child, path)))
        bounds = [("its guaranteed", spec.guaranteed), *((f"the max of {q.path}", q.max) for q in (spec, *ancestors))]
        for what, bound in bounds:
            if over := excess(_on_all_flavors(below), bound):
                reader.error(node, f"the guaranteed resources below {path} add up to more than {what} ({over})")
                break
        return FrozenMap({**below, **spec.guaranteed})

    def _path_of(self, node: Node, parent: str) -> str:
        name = self._reader.text(node.get("name"), "the name of a queue")
        path = f"{parent}.{name.lower()}"
        if not name:
            problem = f"a queue below {parent} has no name"
        elif not QUEUE_NAME.fullmatch(name):
            problem = f"queue name {quoted(name)} must be 1 to 64 letters, digits or _ : # / @ -, with no dot"
        elif path in self.queues:
            problem = f"duplicate queue {path}; names ignore case"
        elif path.count(".") >= MAX_DEPTH:
            problem = f"queue {quoted(name)} is deeper than the limit of {MAX_DEPTH} levels"
        else:
            return path
        self._reader.error(node, problem)
        return ""

    def _settings(self, node: Node, path: str, inherited: Properties) -> QueueSpec:
        reader, resources = self._reader, node.get("resources")
        reader.mapping(resources, "resources", ("guaranteed", "max"))
        spec = QueueSpec(
            path,
            max=reader.resources(resources.get("max"), f"the max of {path}"),
            guaranteed=reader.resources(resources.get("guaranteed"), f"guaranteed of {path}"),
            max_applications=reader.max_applications(node.get("maxapplications")),
            properties=read_properties(reader, node.get("properties"), inherited),
        )
        if over := excess(_on_all_flavors(spec.guaranteed), spec.max):
            reader.error(resources.get("guaranteed"), f"guaranteed of {path} exceeds its max ({over})")
        return spec

    def _check_against(self, ancestors: list[QueueSpec], spec: QueueSpec, node: Node) -> None:
        if above := next((each for each in ancestors if excess(spec.max, each.max)), None):
            problem = f"the max of {spec.path} exceeds the max of {above.path} ({excess(spec.max, above.max)})"
            self._reader.error(node.get("resources").get("max"), problem)
        if above := next((each for each in ancestors if 0 < each.max_applications < spec.max_applications), None):
            problem = f"maxapplications of {spec.path} exceeds the {above.max_applications} of {above.path}"
            self._reader.error(node.get("maxapplications"), problem)
