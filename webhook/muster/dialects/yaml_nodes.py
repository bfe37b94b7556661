"""YAML as a tree of text with line numbers, built within limits so that no file can take long to refuse."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

MAX_BYTES = 1024 * 1024  # What a ConfigMap can hold.
MAX_NESTING = 64
MAX_VALUES = 200_000  # With every alias expanded.
_NULLS = ("", "~", "null", "Null", "NULL")


class YamlError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")
        self.line, self.message = line, message


@dataclass(slots=True)
class Node:
    """A YAML value and its line. Scalars stay text, so that `no`, `010` and `1.10` are read as written."""

    value: "str | list[Node] | dict[str, Node] | None"
    line: int
    key_line: int = 0
    size: int = 1
    height: int = 0
    block: bool = False  # A `|` scalar, whose own lines are the file's.

    def get(self, key: str) -> "Node":
        found = self.value.get(key) if isinstance(self.value, dict) else None
        return found or Node(None, self.line, self.key_line)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items() if node.value is not None}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


def load_documents(text: str, first_line: int = 1) -> list[Node]:
    """Returns the documents in the text, without the empty ones."""
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise YamlError(first_line, f"the file is larger than the limit of {MAX_BYTES // 1024} KiB")
    builder = _Builder(YAML(typ="safe", pure=True).parse(text), first_line)
    try:
        return [document for document in builder.documents() if document.value is not None]
    except MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if "alias" in str(error.context):
            hint += "; put a * in quotes"
        if (blank := text.find("\xa0")) >= 0:  # As pasted from a web page. The parser trips on a later line.
            pasted = text.count("\n", 0, blank) + first_line
            hint += f"; line {pasted} has a no-break space, which YAML does not take for a space"
        raise YamlError(line + first_line, f"not valid YAML: {error.problem}{hint}") from None
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0))
        raise YamlError(line + first_line, "not valid YAML: it has a control character") from None


def whole_characters(text: str) -> str:
    """Joins surrogate pairs into characters, since JSON and Java escape each half of a pair by itself."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def objects_in(documents: list[Node]) -> list[Node]:
    """Returns the documents, with each `List` that `kubectl get -o yaml` prints replaced by its items."""
    found: list[Node] = []
    for document in documents:
        items = document.get("items").value
        found += items if isinstance(items, list) else [document]
    return found


class _Builder:
    def __init__(self, stream: Iterator[Any], first_line: int) -> None:
        self._stream, self._first_line = stream, first_line
        self._anchors: dict[str, Node] = {}
        self._values = 0

    def documents(self) -> Iterator[Node]:
        for event in self._stream:
            if isinstance(event, events.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + self._first_line
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise YamlError(line, f"alias {event.anchor[:80]!r} has no anchor before it")
            original = self._anchors[event.anchor]
            self._spend(line, original.size, depth + original.height)
            return Node(original.value, original.line, size=original.size, height=original.height)
        before = self._values
        self._spend(line, 1, depth)
        if isinstance(event, events.ScalarEvent):
            text = whole_characters(event.value) if event.style == '"' else event.value
            node = Node(None if not event.style and text in _NULLS else text, line, block=event.style == "|")
        else:
            items = list(self._until_end(depth + 1))
            node = Node(items if isinstance(event, events.SequenceStartEvent) else _mapping(items), line)
            node.size, node.height = self._values - before, 1 + max((item.height for item in items), default=0)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _until_end(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield self._node(event, depth)

    def _spend(self, line: int, values: int, depth: int) -> None:
        self._values += values
        if depth > MAX_NESTING:
            raise YamlError(line, f"nested deeper than the limit of {MAX_NESTING} levels")
        if self._values > MAX_VALUES:
            raise YamlError(line, f"more than the limit of {MAX_VALUES} values, counting what aliases stand for")


def _mapping(items: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str):
            raise YamlError(key.line, "a key must be text")
        if key.value in own:
            raise YamlError(key.line, f"duplicate key {key.value[:80]!r}, first on line {own[key.value].key_line}")
        if key.value != "<<":
            value.key_line = key.line
            own[key.value] = value
            continue
        for source in value.value if isinstance(value.value, list) else [value]:
            if not isinstance(source.value, dict):
                raise YamlError(key.line, "<< must merge a mapping")
            merged = source.value | merged
    return merged | own
