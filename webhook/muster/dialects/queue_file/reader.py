"""Reads typed values from YAML nodes, and collects every problem so that all can be shown at once."""

import difflib
import re
from collections.abc import Collection
from typing import NamedTuple

from muster import names
from muster.core.values.queues import Acl
from muster.core.values.resources import (
    DEVICE_CLASS,
    IMPLICIT_RESOURCE,
    LARGEST,
    NOTHING,
    Amount,
    FrozenMap,
    Resources,
    parse_quota,
    unflavored,
)
from muster.dialects.marks import STANDARD_RESOURCES, is_pod_resource, quoted
from muster.dialects.yaml_nodes import Node, YamlError

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_GPU = "nvidia.com/gpu"
_INT32 = 2**31
MAX_READ, _PER_VALUE = 64 * 2**20, 50


class Finding(NamedTuple):
    line: int
    message: str
    is_error: bool = True

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}"


def suggestion(word: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(word[:80].lower(), known, n=1)
    return f" (did you mean {near[0]}?)" if near else ""


def _kubernetes_name(key: str) -> str:
    if key.startswith(IMPLICIT_RESOURCE):
        return DEVICE_CLASS + key.removeprefix(IMPLICIT_RESOURCE)
    return "cpu" + key.removeprefix("vcore") if unflavored(key) == "vcore" else key


class Reader:
    """A method that finds a problem records it and returns a harmless value, so that reading can go on."""

    def __init__(self, *, is_stored: bool = False) -> None:
        self.is_stored = is_stored  # The file is in the cluster already, so an earlier release may have accepted it.
        self.findings: set[Finding] = set()
        self.acls: dict[str, Acl] = {}
        self.flavors: list[str] = []
        self._read = 0

    @property
    def has_errors(self) -> bool:
        return any(finding.is_error for finding in self.findings)

    def _spend(self, node: Node, size: int) -> None:
        self._read += size + _PER_VALUE
        if self._read > MAX_READ:
            limit = f"{MAX_READ // 2**20} MiB of text, counting each use of an alias or template"
            raise YamlError(node.line, f"more than the limit of {limit}")

    def error(self, node: Node, message: str) -> None:
        self.findings.add(Finding(node.key_line or node.line, message))

    def warn(self, node: Node, message: str) -> None:
        self.findings.add(Finding(node.key_line or node.line, message, is_error=False))

    def mapping(self, node: Node, what: str, keys: Collection[str] | None = None) -> dict[str, Node]:
        if not isinstance(node.value, dict):
            if node.value is not None:
                self.error(node, f"{what} must be a mapping of keys to values")
            return {}
        self._spend(node, sum(len(key) + _PER_VALUE for key in node.value))
        if keys is not None:
            for key in node.value.keys() - keys:
                self.error(node.value[key], f"unknown key {quoted(key)} in {what}{suggestion(key, keys)}")
        return node.value

    def items(self, node: Node, what: str) -> list[Node]:
        if node.value is not None and not isinstance(node.value, list):
            self.error(node, f"{what} must be a list")
        return node.value if isinstance(node.value, list) else []

    def text(self, node: Node, what: str) -> str:
        if node.value is not None and not isinstance(node.value, str):
            self.error(node, f"{what} must be a single value, not a list or mapping")
        text = node.value if isinstance(node.value, str) else ""
        self._spend(node, len(text))
        return text

    def texts(self, node: Node, what: str) -> tuple[str, ...]:
        return tuple(self.text(item, f"an entry of {what}") for item in self.items(node, what))

    def choice(self, node: Node, what: str, choices: Collection[str], default: str) -> str:
        text = self.text(node, what).strip().lower() or default
        if text not in choices:
            self.error(node, f"{what} must be one of {', '.join(choices)}, not {quoted(text)}")
        return text if text in choices else default

    def flag(self, node: Node, what: str, *, default: bool = False) -> bool:
        text = self.text(node, what).strip().lower()
        if text and text not in BOOLEANS:
            self.error(node, f"{what} must be true or false, not {quoted(text)}")
        return BOOLEANS.get(text, default)

    def integer(self, node: Node, what: str, lowest: int = 0) -> int:
        text = self.text(node, what).strip() or "0"
        if re.fullmatch(r"[-+]?\d{1,10}", text, re.ASCII) and lowest <= int(text) < _INT32:
            return int(text)
        self.error(node, f"{what} must be a whole number from {lowest} to {_INT32 - 1}, not {quoted(text)}")
        return 0

    def max_applications(self, node: Node) -> int:
        if isinstance(node.value, str) and re.fullmatch(r"[-+]?0+", node.value.strip()):
            self.warn(node, 'maxapplications: 0 is no limit, as in YuniKorn; a queue with paused: "true" admits none')
        return self.integer(node, "maxapplications")

    def resources(self, node: Node, what: str) -> Resources:
        written = dict(self.mapping(node, what))
        if {"cpu", "vcore"} <= written.keys():
            self.warn(written.pop("cpu"), f"{what} has both cpu and vcore; vcore counts, as in YuniKorn")
        problems = len(self.findings)
        found = {_kubernetes_name(key): self._amount(key, each, what) for key, each in written.items()}
        amounts = FrozenMap({name: amount for name, amount in found.items() if amount is not None})
        if amounts and not any(amounts.values()) and not any("@" in name for name in amounts):
            if len(self.findings) == problems:
                hint = "to forbid a resource, add another above zero, such as pods: 10000"
                self.warn(node, f"{what} has only zeros, which sets nothing, as in YuniKorn; {hint}")
            return NOTHING
        return amounts

    def resource_name(self, key: str, node: Node, what: str) -> str | None:
        """Returns the resource's name in Kubernetes, with its flavor if it has one."""
        name, at, flavor = _kubernetes_name(key).partition("@")
        if at and flavor not in self.flavors:
            hint = suggestion(flavor, self.flavors) if self.flavors else "; list it in the partition's flavors"
            self.error(node, f"{what}: there is no flavor {quoted(flavor)}{hint}")
            return None
        if not names.is_label_key(name):
            self.error(node, f"{what} is no resource")
            return None
        if not is_pod_resource(name):
            meant = suggestion(_GPU if name.lower() in ("gpu", "gpus") else name, (*STANDARD_RESOURCES, _GPU))
            self.warn(node, f"{what} is not a resource that pods use{meant}")
        return _kubernetes_name(key)

    def _amount(self, key: str, node: Node, what: str) -> Amount | None:
        text, what = self.text(node, f"a quantity in {what}").strip(), f"{quoted(key)} in {what}"
        if not (name := unflavored(self.resource_name(key, node, what) or "")):
            return None
        try:
            amount = parse_quota(name, text)
        except ValueError as error:
            self.error(node, f"{what}: {error}")
            return None
        if amount > LARGEST or (name != "cpu" and text[-1] in "num"):
            cause = "is too large" if amount > LARGEST else "is a fraction of one unit; use M or Mi for millions"
            self.error(node, f"{what}: {quoted(text)} {cause}")
            return None
        if name == "memory" and 0 < amount < 2**20:
            self.warn(node, f"{what} is {amount} bytes; add a unit such as Mi or Gi if that is not meant")
        return amount
