"""From the text of Kueue's objects to the whole queue file."""

from collections.abc import Iterator, Mapping

from muster.core.values.queues import ROOT
from muster.core.values.resources import LARGEST, quantities
from muster.dialects.imported import Branch, Imported, has_errors, queue_file, refusal
from muster.dialects.kueue_queues.hardware import Hardware, topology
from muster.dialects.kueue_queues.local_queues import by_cluster_queue, leaves_of
from muster.dialects.kueue_queues.objects import Objects, queue_name
from muster.dialects.kueue_queues.policies import properties_of, weight_of
from muster.dialects.kueue_queues.quotas import Holder, read_holders
from muster.dialects.queue_file.reader import Finding, Reader
from muster.dialects.yaml_nodes import YamlError, load_documents, objects_in

_ABOVE_ZERO = {"muster.sh/unused": 1}  # A max of only zeros would set nothing.
_MOST_LIMITS = 100_000  # Queues times resources times flavors. It bounds the time that a file can take.


def import_queues(text: str) -> Imported:
    try:
        reader = Reader()
        return _import(reader, Objects(reader, objects_in(load_documents(text))))
    except YamlError as error:
        return Imported(None, (Finding(error.line, error.message),))


def _import(reader: Reader, objects: Objects) -> Imported:
    if not (queues := objects.all("ClusterQueue")):
        if not has_errors(reader):
            reader.findings.add(Finding(1, "there is no object of kind ClusterQueue here"))
        return refusal(reader)
    tops, first, levels = read_holders(objects), queues[0].node, topology(objects)
    if not tops:
        return refusal(reader)
    holders = [holder for top in tops for holder in top.subtree()]
    hardware = Hardware(objects, holders)
    # With no quota at all, Kueue admits nothing that asks for anything.
    resources = sorted({pair.resource for top in tops for pair in top.nominal}) or ["cpu", "memory"]
    if len(holders) * len(resources) * (len(hardware.flavors) + 1) > _MOST_LIMITS:
        reader.error(first, f"queues, resources and flavors make more than {_MOST_LIMITS} combinations")
    if has_errors(reader):
        return refusal(reader)
    root = Branch(children=_Builder(objects, hardware, resources).branches(tops))
    if has_errors(reader):
        return refusal(reader)
    rules = [{"name": "fixed", "value": path} for path in _default_leaves(ROOT, root)]
    reader.warn(first, "a resource that no queue here covers has no limit, whereas Kueue holds work that asks for one")
    if rules:
        reader.warn(first, "work that names no queue, or a wrong one, goes to its namespace's 'default' or is refused")
    else:
        reader.warn(
            first, "work that names no queue is refused where muster is enabled, whereas Kueue can leave it alone"
        )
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

    def branches(self, siblings: list[Holder]) -> dict[str, Branch]:
        weights = [weight_of(each.source) for each in siblings]
        queues = {each.source.name for each in siblings if not each.is_cohort}
        branches = {}
        for holder, weight in zip(siblings, weights, strict=True):
            name = holder.source.name
            name = queue_name(f"cohort:{name}" if holder.is_cohort and name in queues else name)
            branches[name] = self._branch(holder)
            if any(weights):  # Without one, a sibling's weight would follow its guarantee.
                branches[name].properties["weight"] = weight or "1"
        return branches

    def _branch(self, holder: Holder) -> Branch:
        source = holder.source
        if holder.is_cohort:
            children = self.branches(holder.children)
        else:
            children = leaves_of(source, self._local_queues[source.name], self._objects)
        settings = {"parent": holder.is_cohort and not children, "resources": self._limits(holder)}
        return Branch(settings, properties_of(holder, len(children)), children)

    def _limits(self, holder: Holder) -> dict[str, dict[str, str | int]]:
        # Pods are the one resource that Kueue leaves uncounted where it is not covered.
        counting = [any(p.resource == "pods" for p in each.quotas) for each in holder.subtree() if not each.is_cohort]
        if any(counting) and not all(counting):
            holder.source.warn(
                holder.source.node, "its total of pods is left out, as only some of its queues count them"
            )
        resources = [name for name in self._resources if name != "pods" or (counting and all(counting))]
        nominal = {pair: amount for pair, amount in holder.nominal.items() if pair.resource in resources}
        guaranteed = _written(self._hardware.as_guarantee(nominal))
        most = _written(self._hardware.as_max(holder.ceilings(), resources))
        limits = {
            "guaranteed": guaranteed if any(guaranteed.values()) else {},
            "max": most | _ABOVE_ZERO if most and not any(most.values()) else most,
        }
        return {key: amounts for key, amounts in limits.items() if amounts}


def _written(amounts: Mapping[str, int]) -> dict[str, str | int]:
    """An amount beyond 64 bits is how Kueue's users write that there is no limit."""
    shown = quantities({name: amount for name, amount in amounts.items() if amount <= LARGEST})
    return {name: int(text) if text.isdigit() else text for name, text in shown.items()}
