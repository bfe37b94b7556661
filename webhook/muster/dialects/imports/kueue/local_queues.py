"""Turns LocalQueues into leaves. A leaf is open to each namespace that has a LocalQueue of its name."""

from collections import defaultdict
from typing import NamedTuple

from muster.core.values.constraints import Requirement, Selector, selects
from muster.core.values.queues import ROOT
from muster.core.values.resources import FrozenMap
from muster.dialects.imports.kueue.objects import Object, Objects, queue_name
from muster.dialects.imports.kueue.policies import stopping, weight_of
from muster.dialects.imports.output import Branch
from muster.dialects.marks import quoted

_NAME_LABEL = "kubernetes.io/metadata.name"


class _Leaf(NamedTuple):
    namespace: str
    properties: dict[str, str]


def by_cluster_queue(objects: Objects) -> dict[str, list[Object]]:
    found: dict[str, list[Object]] = defaultdict(list)
    for each in objects.all("LocalQueue"):
        node = each.expect(each.spec, "spec", "clusterQueue", "stopPolicy", "fairSharing").get("clusterQueue")
        if not (name := each.reference(node, "clusterQueue")):
            each.error(node, "it needs spec.clusterQueue")
        elif objects.named("ClusterQueue", name):
            found[name].append(each)
        else:
            each.warn(node, f"it is left out, as ClusterQueue {quoted(name)} is not in the file")
    return found


def leaves_of(queue: Object, local_queues: list[Object], objects: Objects) -> dict[str, Branch]:
    by_name: dict[str, list[_Leaf]] = defaultdict(list)
    for each in _selected(queue, local_queues, objects):
        name, weight = queue_name(each.name), weight_of(each)
        if name != each.name.replace(".", "_dot_") or each.name.partition(".")[0] == ROOT:
            each.warn(each.node, f"its name cannot stand for a queue, so work must give the path of the leaf {name}")
        by_name[name].append(_Leaf(each.namespace, stopping(each) | ({"weight": weight} if weight else {})))
    branches: dict[str, Branch] = {}
    for name, leaves in by_name.items():
        if all(leaf.properties == leaves[0].properties for leaf in leaves):
            namespaces = ",".join(leaf.namespace for leaf in leaves)
            branches[name] = Branch(properties={"submit.namespaces": namespaces} | leaves[0].properties)
            continue
        for namespace, properties in leaves:  # Work finds its leaf by name, so each needs a parent of its own.
            own = Branch(properties={"submit.namespaces": namespace} | properties, children={name: Branch()})
            branches[queue_name(f"{namespace}/{name}")] = own
    return branches


def _selected(queue: Object, local_queues: list[Object], objects: Objects) -> list[Object]:
    node, selector = queue.spec.get("namespaceSelector"), _selector(queue)
    if node.value is None or not local_queues:
        cause = "it has no namespaceSelector" if node.value is None else "no LocalQueue in the file names it"
        queue.warn(queue.node, f"{cause}, so it takes no work, as in Kueue; submit.namespaces opens it")
        return []
    selected = []
    for each in local_queues:
        labels, checked = {_NAME_LABEL: each.namespace}, selector
        if namespace := objects.named("Namespace", each.namespace):
            written = queue.reader.mapping(namespace.node.get("metadata").get("labels"), "labels")
            labels = {key: queue.reader.text(value, "a label") for key, value in written.items()} | labels
        elif (checked := tuple(term for term in selector if term.key == _NAME_LABEL)) != selector:
            what = "namespaces that are not in the file are taken to have the labels that namespaceSelector asks for"
            queue.warn(node, what)
        if selects(checked, FrozenMap(labels)):
            selected.append(each)
        else:
            each.warn(each.node, f"it is left out, as the namespaceSelector of {queue} does not select its namespace")
    return selected


def _selector(queue: Object) -> Selector:
    reader, node = queue.reader, queue.section("namespaceSelector", "matchLabels", "matchExpressions")
    labels = reader.mapping(node.get("matchLabels"), "matchLabels")
    terms = [Requirement(key, "In", (reader.text(value, "a label"),)) for key, value in labels.items()]
    for each in reader.items(node.get("matchExpressions"), "matchExpressions"):
        queue.expect(each, "an expression", "key", "operator", "values")
        operator = queue.choice(each, "operator", "In", "NotIn", "Exists", "DoesNotExist")
        key, values = reader.text(each.get("key"), "key"), reader.texts(each.get("values"), "values")
        terms.append(Requirement(key, operator, values))
    return tuple(terms)
