"""What the importers share: a tree under construction, and the checked `queues.yaml` that it becomes."""

import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import SingleQuotedScalarString

from muster.core.values.queues import ROOT
from muster.core.values.resources import Amount, quantities
from muster.dialects.queue_file.parse import parse_queues
from muster.dialects.queue_file.reader import Finding, Reader
from muster.dialects.yaml_nodes import Node, YamlError, load_documents, objects_in

OTHER_NODES = "other_nodes"  # The flavor of all other nodes. No ResourceFlavor can have a name with an underscore.
# The nearest to a queue in which nothing passes the oldest work: that work has a reservation at once.
STRICT_ORDER = {"application.sort.policy": "fifo", "starvation.delay": "1s"}
STRICT_ORDER_DIFFERS = (
    "becomes fifo with a starvation.delay of 1s; work that does not delay the first in line can still pass"
)
_NOT_TEXT_IN_YAML_1_1 = re.compile(r"y|n|yes|no|on|off|[\d:_.]+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Imported:
    text: str | None  # None if any finding is an error.
    findings: tuple[Finding, ...]


@dataclass(slots=True)
class Branch:
    settings: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, str] = field(default_factory=dict)
    children: dict[str, "Branch"] = field(default_factory=dict)

    def written(self, name: str) -> dict[str, Any]:
        queues = [child.written(name) for name, child in self.children.items()]
        return without_empty({"name": name, **self.settings, "properties": self.properties, "queues": queues})


def run_import(text: str, convert: Callable[[Reader, list[Node]], str | None]) -> Imported:
    """Runs an importer on the objects in a YAML file. `convert` returns the queue file, or None after an error."""
    reader = Reader()
    try:
        written = convert(reader, objects_in(load_documents(text)))
    except YamlError as error:
        return Imported(None, (Finding(error.line, error.message),))
    return Imported(None if reader.has_errors else written, tuple(sorted(reader.findings)))


def queue_file(reader: Reader, line: int, root: Branch, **settings: Any) -> str:
    """Returns a queue file with the tree and the partition's `settings`. Any error in it is reported on `line`."""
    partition = {"name": "default", **without_empty(settings), "queues": [root.written(ROOT)]}
    out, yaml = io.StringIO(), YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.dump(_kept_as_text({"partitions": [partition]}), out)
    for problem in parse_queues(out.getvalue()).errors:
        reader.findings.add(Finding(line, f"the result is not valid: {problem.message}"))
    return out.getvalue()


def without_empty(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def written_amounts(amounts: Mapping[str, Amount]) -> dict[str, str | int]:
    return {name: int(text) if text.isdigit() else text for name, text in quantities(amounts).items()}


def _kept_as_text(value: Any) -> Any:
    """Quotes the strings that YAML 1.1 misreads. ruamel writes YAML 1.2, but to Helm a bare `no` is false."""
    if isinstance(value, dict):
        return {_kept_as_text(key): _kept_as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_kept_as_text(each) for each in value]
    is_misread = isinstance(value, str) and _NOT_TEXT_IN_YAML_1_1.fullmatch(value)
    return SingleQuotedScalarString(value) if is_misread else value
