"""What the importers share: a tree under construction, and the checked `queues.yaml` that it becomes."""

import io
import re
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import SingleQuotedScalarString

from muster.core.values.queues import ROOT
from muster.dialects.queue_file.parse import parse_queues
from muster.dialects.queue_file.reader import Finding, Reader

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
        whole = {"name": name, **self.settings, "properties": self.properties, "queues": queues}
        return {key: value for key, value in whole.items() if value}


def has_errors(reader: Reader) -> bool:
    return any(finding.is_error for finding in reader.findings)


def refusal(reader: Reader) -> Imported:
    return Imported(None, tuple(sorted(reader.findings)))


def queue_file(reader: Reader, line: int, root: Branch, **settings: Any) -> Imported:
    """`settings` are the partition's. A fault of the result as a whole is reported on `line`."""
    partition = {"name": "default", **{key: value for key, value in settings.items() if value}}
    out, yaml = io.StringIO(), YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.dump(_kept_as_text({"partitions": [partition | {"queues": [root.written(ROOT)]}]}), out)
    problems = parse_queues(out.getvalue()).errors
    reader.findings.update(Finding(line, f"the result is not valid: {each.message}") for each in problems)
    return refusal(reader) if problems else Imported(out.getvalue(), tuple(sorted(reader.findings)))


def _kept_as_text(value: Any) -> Any:
    """ruamel quotes for YAML 1.2, but the file may go through Helm, to which a bare `no` is false."""
    if isinstance(value, dict):
        return {_kept_as_text(key): _kept_as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_kept_as_text(each) for each in value]
    is_misread = isinstance(value, str) and _NOT_TEXT_IN_YAML_1_1.fullmatch(value)
    return SingleQuotedScalarString(value) if is_misread else value
