"""Parses a queue file, bare, in a ConfigMap or in Helm values, into a tree or a list of all that is wrong with it."""

from dataclasses import dataclass

from muster import names
from muster.core.values.queues import Rule, Tree
from muster.dialects.marks import quoted
from muster.dialects.queue_file.bookings import read_bookings
from muster.dialects.queue_file.hardware import read_flavors, read_levels
from muster.dialects.queue_file.hierarchy import read_queues
from muster.dialects.queue_file.reader import Finding, Reader
from muster.dialects.queue_file.rules import read_rule
from muster.dialects.yaml_nodes import Node, YamlError, load_documents, objects_in

_PARTITION_KEYS = ("name", "queues", "placementrules", "limits", "preemption", "nodesortpolicy", "usergroupresolver")
_OUR_OWN_KEYS = ("flavors", "topology", "bookings")
_HELM_KEY = "yunikornDefaults"


@dataclass(frozen=True, slots=True)
class QueueFile:
    tree: Tree | None  # None if any finding is an error.
    findings: tuple[Finding, ...]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_error]


def parse_queue_file(text: str) -> QueueFile:
    """Parses a file on disk, which may hold the queue file's ConfigMap among other objects."""
    try:
        documents = objects_in(load_documents(text))
        wrapped = [inner for each in documents if (inner := _wrapped_in(each)).value is not None]
        bare = [each for each in documents if _is_bare(each)]
        if not wrapped and not bare and documents:
            raise YamlError(documents[0].line, f"no ConfigMap here has the key {names.QUEUES_KEY}")
        if not wrapped or bare or len(wrapped) > 1:
            return _parse(sorted(wrapped + bare, key=lambda node: node.line))
    except YamlError as error:
        return _refusal(error)
    (inner,) = wrapped
    if not isinstance(inner.value, str):
        return _refusal(YamlError(inner.key_line, f"{names.QUEUES_KEY} must be text: put a | after the colon"))
    if inner.block:
        return parse_queues(inner.value, inner.line + 1)
    parsed = parse_queues(inner.value)
    return QueueFile(parsed.tree, tuple(Finding(inner.line, f"in its text, {f}", f.is_error) for f in parsed.findings))


def _helm_settings(document: Node) -> Node | None:
    """Returns YuniKorn's settings in Helm values. A chart that depends on YuniKorn's has them one level down."""
    if not isinstance(document.value, dict) or "partitions" in document.value:
        return None
    for values in (document, *document.value.values()):
        if isinstance(values.value, dict) and _HELM_KEY in values.value:
            return values.value[_HELM_KEY]
    return None


def _wrapped_in(document: Node) -> Node:
    """Returns the queue file that a ConfigMap or Helm values have as text. Its value is None if there is none."""
    if not (settings := _helm_settings(document)):
        return document.get("data").get(names.QUEUES_KEY)
    group = settings.get("service.policyGroup").value
    key = f"{group}.yaml" if isinstance(group, str) else names.QUEUES_KEY
    if settings.get(key).value is None:
        raise YamlError(settings.key_line, f"{_HELM_KEY} has no key {quoted(key)}, so these values have no queues")
    return settings.get(key)


def _is_bare(document: Node) -> bool:
    return document.get("kind").value is None and not document.get("data").value and not _helm_settings(document)


def parse_queues(text: str, first_line: int = 1, *, is_stored: bool = False) -> QueueFile:
    """Parses the text that the ConfigMap has under its key."""
    try:
        return _parse(load_documents(text, first_line), is_stored)
    except YamlError as error:
        return _refusal(error)


def _refusal(error: YamlError) -> QueueFile:
    return QueueFile(None, (Finding(error.line, error.message),))


def _parse(documents: list[Node], is_stored: bool = False) -> QueueFile:
    if not documents:
        raise YamlError(1, "the file is empty; it needs partitions")
    if len(documents) > 1:
        raise YamlError(documents[1].line, f"a second queue file starts here, after line {documents[0].line}; keep one")
    reader = Reader(is_stored=is_stored)
    partition = _default_partition(reader, documents[0])
    tree = _tree(reader, partition) if partition else None
    return QueueFile(None if reader.has_errors else tree, tuple(sorted(reader.findings)))


def _default_partition(reader: Reader, top: Node) -> Node | None:
    reader.mapping(top, "the file", ("partitions", "checksum"))
    by_name: dict[str, Node] = {}
    for node in reader.items(top.get("partitions"), "partitions"):
        name = reader.text(node.get("name"), "the name of a partition").lower() or "default"
        if by_name.setdefault(name, node) is not node:
            reader.error(node, f"duplicate partition {quoted(name)}")
        elif name != "default":
            reader.warn(node, f"partition {quoted(name)} is ignored: pods only ever use the one named default")
    if "default" not in by_name:
        reader.error(top.get("partitions"), "partitions must list a partition named default")
    return by_name.get("default")


def _tree(reader: Reader, partition: Node) -> Tree:
    reader.mapping(partition, "a partition", _PARTITION_KEYS + _OUR_OWN_KEYS)
    for key, why in (("nodesortpolicy", "muster packs tightly"), ("usergroupresolver", "the API server gives groups")):
        if partition.get(key).value:
            reader.warn(partition.get(key), f"{key} does not apply: {why}")
    flavors = read_flavors(reader, partition.get("flavors"))
    reader.flavors = [each.name for each in flavors]
    queues = read_queues(reader, partition)
    listed = reader.items(partition.get("placementrules"), "placementrules")
    switches = partition.get("preemption")
    reader.mapping(switches, "preemption", ("enabled", "quotapreemptionenabled"))
    return Tree(
        queues,
        tuple(read_rule(reader, node, queues) for node in listed) or (Rule("provided"),),
        reader.flag(switches.get("enabled"), "preemption.enabled", default=True),
        reader.flag(switches.get("quotapreemptionenabled"), "preemption.quotapreemptionenabled"),
        flavors,
        read_levels(reader, partition.get("topology")),
        read_bookings(reader, partition.get("bookings"), queues),
    )
