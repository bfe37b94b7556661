"""Reads a partition's `flavors` and `topology`."""

from collections.abc import Callable, Sequence

from muster import names
from muster.core.values.constraints import Toleration
from muster.core.values.flavors import Flavor
from muster.core.values.resources import FrozenMap
from muster.dialects.marks import MAX_LEVELS, quoted
from muster.dialects.queue_file.reader import Reader
from muster.dialects.yaml_nodes import Node

MAX_FLAVORS = 64
TOLERATION_KEYS = ("key", "operator", "value", "effect")
_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")


def read_flavors(reader: Reader, listed: Node) -> tuple[Flavor, ...]:
    flavors: dict[str, Flavor] = {}
    nodes = reader.items(listed, "flavors")
    if len(nodes) > MAX_FLAVORS:
        reader.error(listed, f"there are {len(nodes)} flavors, and the limit is {MAX_FLAVORS}")
    for node in nodes[:MAX_FLAVORS]:
        reader.mapping(node, "a flavor", ("name", "nodeSelector", "tolerations"))
        name = reader.text(node.get("name"), "the name of a flavor")
        selector = read_labels(reader, node, "nodeSelector", reader.error)
        if not name or not names.is_label_value(name):
            reader.error(node, f"a flavor needs a name of 1 to 63 letters, digits or - _ . and not {quoted(name)}")
        elif name in flavors:
            reader.error(node, f"duplicate flavor {name}")
        elif earlier := next((each for each in flavors.values() if each.selector.items() <= selector.items()), None):
            reader.warn(node, f"flavor {name} gets no node: {earlier.name} comes first, and matches all that it does")
        tolerations = (read_toleration(reader, each) for each in reader.items(node.get("tolerations"), "tolerations"))
        flavors[name] = Flavor(name, selector, tuple(tolerations))
    return tuple(flavors.values())


def read_labels(reader: Reader, parent: Node, field: str, report: Callable[[Node, str], None]) -> FrozenMap[str]:
    written = reader.mapping(parent.get(field), field)
    labels = {key: reader.text(value, f"a value in {field}") for key, value in written.items()}
    for key, value in labels.items():
        if not (names.is_label_key(key) and names.is_label_value(value)):
            report(written[key], f"{quoted(key)}: {quoted(value)} in {field} is not a label")
    return FrozenMap(labels)


def read_toleration(reader: Reader, node: Node) -> Toleration:
    reader.mapping(node, "a toleration", TOLERATION_KEYS)
    key, operator, value, effect = (reader.text(node.get(each), each) for each in TOLERATION_KEYS)
    if operator not in ("", "Equal", "Exists") or effect not in _EFFECTS:
        effects = ", ".join(_EFFECTS[1:])
        reader.error(node, f"a toleration's operator is Equal or Exists, and its effect one of {effects}")
    elif not names.is_label_key(key) and (key or operator != "Exists"):
        reader.error(node, f"a toleration needs the key of a taint, not {quoted(key)}")
    elif not names.is_label_value(value) or (value and operator == "Exists"):
        reader.error(node, f"a toleration cannot have the value {quoted(value)} with operator {operator or 'Equal'}")
    return Toleration(key, operator or "Equal", value, effect)


def are_levels(keys: Sequence[str]) -> bool:
    return all(map(names.is_label_key, keys)) and len(set(keys)) == len(keys) <= MAX_LEVELS


def read_levels(reader: Reader, node: Node) -> tuple[str, ...]:
    levels = reader.texts(node, "topology")
    if not are_levels(levels):
        reader.error(node, f"topology must list up to {MAX_LEVELS} different keys of node labels, narrowest first")
    return levels
