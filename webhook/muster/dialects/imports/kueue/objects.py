"""Finds Kueue's objects in a file, and reads their fields so that each finding names its object."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass

from muster import names
from muster.dialects.marks import quoted
from muster.dialects.queue_file.reader import Reader, suggestion
from muster.dialects.yaml_nodes import Node

_GROUP = "kueue.x-k8s.io"
_VERSIONS = ("v1beta2", "v1beta1", "v1alpha1")
_KINDS = ("ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor", "Topology", "Namespace")
_NO_SETTINGS = ("Workload", "WorkloadPriorityClass")  # muster reads the classes from the cluster.
_LONGEST_NAME = 63


@dataclass(frozen=True, slots=True, eq=False)
class Object:
    reader: Reader
    kind: str
    name: str
    node: Node
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {quoted(f'{self.namespace}/{self.name}' if self.namespace else self.name)}"

    @property
    def spec(self) -> Node:
        return self.node.get("spec")

    def warn(self, where: Node, what: str) -> None:
        self.reader.warn(where, f"{self}: {what}")

    def error(self, where: Node, what: str) -> None:
        self.reader.error(where, f"{self}: {what}")

    def expect(self, node: Node, what: str, *keys: str) -> Node:
        for key, value in self.reader.mapping(node, what).items():
            if key not in keys:
                self.warn(value, f"unknown field {quoted(key)} in {what} is left out{suggestion(key, keys)}")
        return node

    def section(self, key: str, *keys: str) -> Node:
        return self.expect(self.spec.get(key), key, *keys)

    def choice(self, parent: Node, key: str, *choices: str) -> str:
        """Returns which of the choices the field has, ignoring case. The first choice is the default."""
        text = self.reader.text(parent.get(key), key).strip() or choices[0]
        if not (found := _spelled_as(text, choices)):
            self.error(parent.get(key), f"{key} must be one of {', '.join(choices)}, not {quoted(text)}")
        return found or choices[0]

    def reference(self, node: Node, what: str) -> str:
        name = self.reader.text(node, what)
        if name and not names.is_object_name(name):
            self.error(node, f"{what} must be the name of an object, not {quoted(name)}")
        return name


class Objects:
    def __init__(self, reader: Reader, nodes: list[Node]) -> None:
        self._reader = reader
        self._found: dict[str, dict[tuple[str, str], Object]] = {kind: {} for kind in _KINDS}
        for node in nodes:
            if kind := self._kind_of(node):
                self._add(kind, node)

    def all(self, kind: str) -> list[Object]:
        return list(self._found[kind].values())

    def named(self, kind: str, name: str) -> Object | None:
        return self._found[kind].get(("", name))

    def _kind_of(self, node: Node) -> str:
        written, api = (node.get(key).value for key in ("kind", "apiVersion"))
        group, _, version = api.partition("/") if isinstance(api, str) else ("", "", "")
        kind = _spelled_as(written, _KINDS) if isinstance(written, str) else ""
        if kind == "Namespace":
            return kind if group in ("", "v1") else ""
        if kind and group in ("", _GROUP):
            if group and version not in _VERSIONS:
                self._reader.warn(node, f"version {quoted(version)} is unknown, and is read as {_VERSIONS[0]}")
            return kind
        if kind:
            self._reader.warn(node, f"this {kind} is left out: its apiVersion is not in {_GROUP}")
        elif group.endswith(_GROUP) and written not in _NO_SETTINGS:
            what = f"kind {quoted(written)}" if isinstance(written, str) else "an object without a kind"
            self._reader.warn(node, f"{what} is not imported")
        return ""

    def _add(self, kind: str, node: Node) -> None:
        reader, metadata = self._reader, node.get("metadata")
        name = reader.text(metadata.get("name"), "metadata.name")
        if not names.is_object_name(name):
            problem = f"cannot be named {quoted(name)}: use lower-case letters, digits, - and dots"
            reader.error(metadata.get("name"), f"a {kind} {problem if name else 'needs metadata.name'}")
            return
        namespace = self._namespace(name, metadata.get("namespace")) if kind == "LocalQueue" else ""
        new = Object(reader, kind, name, node, namespace)
        new.expect(node, "the object", "apiVersion", "kind", "metadata", "spec", "status")
        first = self._found[kind].setdefault((namespace, name), new)
        if first.spec.plain() != new.spec.plain():  # Files that are joined often repeat a flavor.
            reader.error(node, f"duplicate {new}, which differs from the one on line {first.node.line}")

    def _namespace(self, name: str, node: Node) -> str:
        namespace = self._reader.text(node, "metadata.namespace")
        if not namespace:
            self._reader.warn(node, f"LocalQueue {quoted(name)} names no namespace, and is taken to be in 'default'")
        elif not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
            self._reader.error(node, f"{quoted(namespace)} is not the name of a namespace")
        return namespace or "default"


def _spelled_as(text: str, known: Collection[str]) -> str:
    return next((each for each in known if each.lower() == text.lower()), "")


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """Cuts a name, which Kubernetes lets have 253 characters. A digest keeps two long names apart."""
    if len(name) <= longest:
        return name
    return f"{name[: longest - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def queue_name(name: str) -> str:
    return shortened(name.replace(".", "_dot_"), _LONGEST_NAME + 1)
