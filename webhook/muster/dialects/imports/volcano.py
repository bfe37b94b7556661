"""Turns Volcano's Queue objects into a `queues.yaml`, and says what does not carry over."""

from typing import Any

from muster.core.quota.placement import MAX_DEPTH
from muster.core.values.queues import ROOT
from muster.core.values.resources import FrozenMap, Resources
from muster.dialects.imports import volcano_node_groups as node_groups
from muster.dialects.imports.output import (
    STRICT_ORDER,
    STRICT_ORDER_DIFFERS,
    Branch,
    Imported,
    queue_file,
    run_import,
    written_amounts,
)
from muster.dialects.marks import quoted
from muster.dialects.queue_file.hardware import MAX_FLAVORS
from muster.dialects.queue_file.properties import WEIGHT
from muster.dialects.queue_file.reader import Finding, Reader
from muster.dialects.yaml_nodes import Node

_CARRIED = (
    *("parent", "capability", "deserved", "guarantee", "weight"),
    *("reclaimable", "priority", "dequeueStrategy", "affinity"),
)


def import_queues(text: str) -> Imported:
    return run_import(text, _convert)


def _convert(reader: Reader, nodes: list[Node]) -> str | None:
    objects = [node for node in nodes if isinstance(kind := node.get("kind").value, str) and kind.lower() == "queue"]
    if not objects:
        reader.findings.add(Finding(1, "there is no object of kind Queue here"))
    importer = _Importer(reader, objects)
    if reader.has_errors:
        return None
    return queue_file(reader, objects[0].line, importer.root, flavors=importer.flavors)


class _Importer:
    def __init__(self, reader: Reader, objects: list[Node]) -> None:
        self._reader = reader
        self.root = Branch({"submitacl": "*"})  # Volcano has no ACLs.
        self._by_name: dict[str, Node] = {}
        for node in objects:
            name = reader.text(node.get("metadata").get("name"), "metadata.name")
            if not name or self._by_name.setdefault(name, node) is not node:
                reader.error(node, f"duplicate Queue {quoted(name)}" if name else "this Queue has no name")
        taken: dict[tuple[str, ...], str] = {}
        for name, node in self._by_name.items():
            if name == ROOT:
                if self._resources(node.get("spec").get("capability")):
                    reader.warn(node, "the capability of root is left out: the nodes are its only limit")
            elif steps := self._hierarchy(name, node) or self._parents(name, node):
                if taken.setdefault(tuple(steps), name) != name:
                    reader.error(node, f"Queues {quoted(name)} and {quoted(taken[tuple(steps)])} have the same path")
                self._fill(self._branch(steps), name, node)
        self._warn_of_weights_alone({name: self._branch(list(steps)) for steps, name in taken.items()})
        self.flavors = self._confine_to_node_groups(taken | ({(): ROOT} if ROOT in self._by_name else {}))

    def _confine_to_node_groups(self, queues: dict[tuple[str, ...], str]) -> list[dict[str, Any]]:
        """Limits each leaf by its own affinity, or else its nearest ancestor's. Returns the flavors that this needs."""
        written = {steps: self._by_name[name].get("spec").get("affinity") for steps, name in queues.items()}
        affinities = {
            steps: node_groups.read_affinity(self._reader, queues[steps], node)
            for steps, node in written.items()
            if node.value is not None
        }
        groups = sorted({name for affinity in affinities.values() for name in affinity.named})
        if len(groups) >= MAX_FLAVORS:
            self._reader.error(written[next(iter(affinities))], f"at most {MAX_FLAVORS - 1} node groups can be named")
        if not groups or self._reader.has_errors:
            return []
        for steps in queues:
            branch = self._branch(list(steps))
            if steps and not branch.children:
                lineage = (steps[:depth] for depth in range(len(steps), -1, -1))
                affinity = next((affinities[each] for each in lineage if each in affinities), node_groups.Affinity())
                branch.settings["resources"].setdefault("max", {}).update(node_groups.limits(affinity, groups))
        return node_groups.flavors(groups)

    def _warn_of_weights_alone(self, branches: dict[str, Branch]) -> None:
        """Warns of leaves without a guarantee. In Volcano's proportion plugin, a weight is enough to reclaim room."""
        leaves = {name: branch for name, branch in branches.items() if not branch.children}
        reclaimable = {name for name, leaf in leaves.items() if "preemption.policy" not in leaf.properties}
        for name, leaf in leaves.items():
            has_victims = any(other != name for other in reclaimable)
            if has_victims and "guaranteed" not in leaf.settings["resources"]:
                what = "a weight alone orders work but takes no room back; to reclaim, give it resources.guaranteed"
                self._reader.warn(self._by_name[name].get("spec").get("weight"), f"Queue {quoted(name)}: {what}")

    def _branch(self, steps: list[str]) -> Branch:
        branch = self.root
        for step in steps:
            branch = branch.children.setdefault(step.lower().replace(".", "_dot_"), Branch())
        return branch

    def _parents(self, name: str, node: Node) -> list[str]:
        steps = [name]
        while (parent := self._reader.text(node.get("spec").get("parent"), "spec.parent")) not in ("", ROOT):
            if parent not in self._by_name or parent in steps or len(steps) >= MAX_DEPTH - 1:
                cause = "is not in the file" if parent not in self._by_name else "is too deep, or makes a cycle"
                self._reader.error(node.get("spec").get("parent"), f"parent {quoted(parent)} {cause}")
                return []
            steps.insert(0, parent)
            node = self._by_name[parent]
        return steps

    def _hierarchy(self, name: str, node: Node) -> list[str]:
        """Returns the path in Volcano's older annotations. The leaf gets the Queue's name, which workloads use."""
        annotations = node.get("metadata").get("annotations")
        path, weighted = annotations.get("volcano.sh/hierarchy"), annotations.get("volcano.sh/hierarchy-weights")
        steps = self._reader.text(path, "volcano.sh/hierarchy").split("/")
        if steps in ([""], [ROOT]):
            return []
        weights = [each.strip() for each in self._reader.text(weighted, "volcano.sh/hierarchy-weights").split("/")]
        weights = ["1"] * len(steps) if weights == [""] else weights
        if len(steps) != len(weights) or not all(map(WEIGHT.fullmatch, weights)):
            self._reader.error(weighted, "volcano.sh/hierarchy-weights needs one number for each step of the hierarchy")
            return []
        if len(steps) > MAX_DEPTH:
            self._reader.error(path, f"the hierarchy is deeper than the limit of {MAX_DEPTH} levels")
            return []
        if steps[0] == ROOT:
            steps, weights = steps[1:], weights[1:]
        if steps[-1] != name:
            self._reader.warn(path, f"the leaf {quoted(steps[-1])} is named {quoted(name)}, as its workloads call it")
        steps[-1] = name
        for depth, weight in enumerate(weights, 1):
            self._branch(steps[:depth]).properties.setdefault("weight", weight if float(weight) > 1 else "1")
        return steps

    def _fill(self, branch: Branch, name: str, node: Node) -> None:
        reader, spec = self._reader, node.get("spec")

        def warn(where: Node, what: str) -> None:
            reader.warn(where, f"Queue {quoted(name)}: {what}")

        kept_free = self._resources(spec.get("guarantee").get("resource"))
        guaranteed = FrozenMap({**kept_free, **self._resources(spec.get("deserved"))})
        resources = {"guaranteed": guaranteed, "max": self._resources(spec.get("capability"))}
        branch.settings["resources"] = {key: _written(amounts) for key, amounts in resources.items() if amounts}
        if guaranteed:  # Volcano reclaims from any queue that is over its share, whatever the priority of its work.
            branch.properties["preemption.reclaim"] = "any"
        if kept_free:
            warn(spec.get("guarantee"), "guarantee is not kept idle; others may borrow it until it is claimed back")
        # Volcano fills in a weight of 1, which must not override the share that `deserved` gives.
        if (weight := reader.integer(spec.get("weight"), "weight")) > (1 if guaranteed else 0):
            branch.properties.setdefault("weight", str(weight))
        if not reader.flag(spec.get("reclaimable"), "reclaimable", default=True):
            branch.properties["preemption.policy"] = "disabled"
        if priority := reader.integer(spec.get("priority"), "priority"):
            branch.properties |= {"priority.policy": "fence", "priority.offset": str(priority)}
            warn(spec.get("priority"), "priority counts among its siblings only, not across the tree")
        if spec.get("dequeueStrategy").value == "fifo":
            branch.properties |= STRICT_ORDER
            warn(spec.get("dequeueStrategy"), f"dequeueStrategy fifo {STRICT_ORDER_DIFFERS}")
        if node.get("status").get("state").value in ("Closed", "Closing"):
            warn(node.get("status"), "it is closed, but is imported as open; remove it from the file to drain it")
        for key, value in reader.mapping(spec, "spec").items():
            if key not in _CARRIED and value.value:
                warn(value, f"{quoted(key)} has no equal, and is left out")

    def _resources(self, node: Node) -> Resources:
        """Reads a list of resources. To Volcano, zero cpu or memory means that it is not set."""
        written = self._reader.mapping(node, "a list of resources")
        kept = {name: each for name, each in written.items() if each.value != "0" or name not in ("cpu", "memory")}
        return self._reader.resources(Node(kept, node.line, node.key_line), "a list of resources")


def _written(amounts: Resources) -> dict[str, str | int]:
    return {"vcore" if name == "cpu" else name: amount for name, amount in written_amounts(amounts).items()}
