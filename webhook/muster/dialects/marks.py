"""`Marks`, which every dialect reads from a pod, and the limits and helpers that the dialects share."""

import re
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from muster.core.values.model import GangSpec
from muster.kube.objects import Metadata

T = TypeVar("T")
MAX_MEMBERS = 20_000
MEMBERS = "members"  # The one task group of a gang of like pods.
MAX_LEVELS = 16  # The most levels that a topology can have.
LONGEST_TIMEOUT = 30 * 86400
STANDARD_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")


class Invalid(ValueError):
    """Something a user wrote cannot be used. The text says why."""


@dataclass(frozen=True, slots=True)
class Marks:
    """What a pod's labels and annotations say about its gang and its task group."""

    gang: str = ""
    group: str = ""
    spec: GangSpec | None = None
    optional: bool = False  # `gang` names an application, which is a gang only if one of its pods declares one.
    pod_group: tuple[str, str] | None = None  # The resource and name of a peer's object that gives the size.
    warnings: tuple[str, ...] = ()


def quoted(text: str) -> str:
    """Returns a user's text for a message: shortened, in quotes, and with control characters escaped."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def json_annotation(meta: Metadata, key: str, kind: type[T], complaint: str) -> T | None:
    """Decodes an annotation, if it is there. `complaint` is the error's text, with {} for the cause."""
    if key not in meta.annotations:
        return None
    try:
        return msgspec.json.decode(meta.annotations[key], type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(complaint.format(error)) from None


def is_pod_resource(name: str) -> bool:
    return name in STANDARD_RESOURCES or "/" in name or name.startswith("hugepages-")


def parse_size(key: str, text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text.strip(), re.ASCII) or int(text) < 1:
        raise Invalid(f"{key} must be a whole number of at least 1, not {quoted(text)}")
    if int(text) > MAX_MEMBERS:
        raise Invalid(f"{key} is {int(text)}, and a gang can have at most {MAX_MEMBERS} members")
    return int(text)
