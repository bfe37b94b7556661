"""Builds the whole queue file from the text of Kueue's objects."""

from collections.abc import Iterator, Mapping

from muster.core.values.queues import ROOT
from muster.core.values.resources import LARGEST
from muster.dialects.imports.kueue.hardware import Hardware, topology
from muster.dialects.imports.kueue.local_queues import by_cluster_queue, leaves_of
from muster.dialects.imports.kueue.objects import Objects, queue_name
from muster.dialects.imports.kueue.policies import properties_of, weight_of
from muster.dialects.imports.kueue.quotas import QuotaOwner, read_quota_tree
from muster.dialects.imports.output import Branch, Imported, queue_file, run_import, without_empty, written_amounts
from muster.dialects.queue_file.reader import Finding, Reader
from muster.dialects.yaml_nodes import Node

_ABOVE_ZERO = {"muster.sh/unused": 1}  # A max of only zeros would set nothing.
_MOST_LIMITS = 100_000  # Queues times resources times flavors. It bounds the time that a file can take.


def import_queues(text: str) -> Imported:
    return run_import(text, _convert)


def _convert(reader: Reader, nodes: list[Node]) -> str | None:
    objects = Objects(reader, nodes)
    if not (queues := objects.all("ClusterQueue")):
        if not reader.has_errors:
            reader.findings.add(Finding(1, "there is no object of kind ClusterQueue here"))
        return None
    tops, first, levels = read_quota_tree(objects), queues[0].node, topology(objects)
    if not tops:
        return None
    owners = [owner for top in tops for owner in top.subtree()]
    hardware = Hardware(objects, owners)
    # With no quota at all, Kueue admits nothing that asks for anything.
    resources = sorted({pair.resource for top in tops for pair in top.nominal}) or ["cpu", "memory"]
    if len(owners) * len(resources) * (len(hardware.flavors) + 1) > _MOST_LIMITS:
        reader.error(first, f"queues, resources and flavors make more than {_MOST_LIMITS} combinations")
    if reader.has_errors:
        return None
    root = Branch(children=_Builder(objects, hardware, resources).branches(tops))
    if reader.has_errors:
        return None
    rules = [{"name": "fixed", "value": path} for path in _default_leaves(ROOT, root)]
    reader.warn(first, "a resource that no queue here covers has no limit, whereas Kueue holds work that asks for one")
    if rules:
        reader.warn(first, "work that names no queue, or a wrong one, goes to its namespace's 'default' or is refused")
    else:
        message = "work that names no queue is refused where muster is enabled, whereas Kueue can leave it alone"
        reader.warn(first, message)
    placement = [{"name": "provided"}, *rules] if rules else []
    return queue_file(reader, first.line, root, flavors=hardware.written(), topology=levels, placementrules=placement)


def _default_leaves(path: str, branch: Branch, *, is_open: bool = False) -> Iterator[str]:
    is_open = is_open or "submit.namespaces" in branch.properties
    if is_open and not branch.children and path.endswith(".default"):
        yield path
    for name, child in branch.children.items():
        yield from _default_leaves(f"{path}.{name}", child, is_open=is_open)


class _Builder:
    def __init__(self, objects: Objects, hardware: Hardware, resources: list[str]) -> None:
        self._objects, self._hardware, self._resources = objects, hardware, resources
        self._local_queues = by_cluster_queue(objects)

    def branches(self, siblings: list[QuotaOwner]) -> dict[str, Branch]:
        weights = [weight_of(each.source) for each in siblings]
        queues = {each.source.name for each in siblings if not each.is_cohort}
        branches = {}
        for owner, weight in zip(siblings, weights, strict=True):
            name = owner.source.name
            name = queue_name(f"cohort:{name}" if owner.is_cohort and name in queues else name)
            branches[name] = self._branch(owner)
            if any(weights):  # A queue without a weight would be weighted by its guarantee.
                branches[name].properties["weight"] = weight or "1"
        return branches

    def _branch(self, owner: QuotaOwner) -> Branch:
        source = owner.source
        if owner.is_cohort:
            children = self.branches(owner.children)
        else:
            children = leaves_of(source, self._local_queues[source.name], self._objects)
        settings = {"parent": owner.is_cohort and not children, "resources": self._limits(owner)}
        return Branch(settings, properties_of(owner, len(children)), children)

    def _limits(self, owner: QuotaOwner) -> dict[str, dict[str, str | int]]:
        # Pods are the one resource that Kueue leaves uncounted where it is not covered.
        counting = [any(p.resource == "pods" for p in each.quotas) for each in owner.subtree() if not each.is_cohort]
        if any(counting) and not all(counting):
            owner.source.warn(owner.source.node, "its total of pods is left out, as only some of its queues count them")
        resources = [name for name in self._resources if name != "pods" or (counting and all(counting))]
        nominal = {pair: amount for pair, amount in owner.nominal.items() if pair.resource in resources}
        guaranteed = _written(self._hardware.as_guarantee(nominal))
        most = _written(self._hardware.as_max(owner.ceilings(), resources))
        if most and not any(most.values()):
            most |= _ABOVE_ZERO
        return without_empty({"guaranteed": guaranteed if any(guaranteed.values()) else {}, "max": most})


def _written(amounts: Mapping[str, int]) -> dict[str, str | int]:
    """Leaves out amounts beyond 64 bits, which is how Kueue's users write that there is no limit."""
    return written_amounts({name: amount for name, amount in amounts.items() if amount <= LARGEST})
