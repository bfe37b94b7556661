"""The pods that an operator will make for an object, as sets of like pods."""

from typing import Any, NamedTuple

import msgspec

from muster import names
from muster.dialects.marks import Invalid
from muster.kube import objects as k8s

Json = dict[str, Any]
MAX_SETS = 256
CLEAN_UP = "<clean-up>"  # The set of a pod that tidies up after its job. It asks for room only for itself.


class PodSet(NamedTuple):
    name: str
    template: k8s.Pod
    size: int
    metadata_at: str = ""  # The JSON pointer to the template's metadata, if the object has that template.
    minimum: int | None = None  # How many of its pods must start with the job, if not all.
    stage: int = 0  # Sets of different stages never run together.
    made_at_once: int | None = None  # How many pods the operator makes without waiting for others, if not all.
    is_vital: bool = False  # The operator fails the job if one of these pods is evicted.
    is_leader: bool = False  # Even an elastic job needs all of these pods.
    is_helper: bool = False  # It does none of the job's work, so muster.sh/gang-size does not count it.
    topology: str = ""  # The node label whose value its pods must share.


class Layout(NamedTuple):
    sets: tuple[PodSet, ...]
    minimum: int | None = None  # How many pods must start together, if not all.
    topology: str = ""  # The node label whose value all pods must share.
    copies: int = 1  # How many gangs of these sets the object wants.
    queue: str = ""  # The queue that the spec names for another scheduler.

    def named(self, name: str) -> PodSet | None:
        return next((each for each in self.sets if each.name == name), None)


class Copy(NamedTuple):
    """One of the like gangs that an object runs side by side."""

    layout: Layout
    slot: str = ""  # A later copy with the same slot replaces this one.
    name: str = ""
    is_wanted: bool = True


class Status(k8s.Status, frozen=True):
    """The fields in which operators say that a job has ended, and how."""

    job_deployment_status: str = ""
    application_state: Json = {}
    state: Any = None
    job_status: Any = None
    reason: Any = None
    message: Any = None
    end_time: Any = None
    termination_time: Any = None

    def has_condition(self, *types: str) -> bool:
        return any(self.condition(name).status == "True" for name in types)


def pod_set(name: str, pointer: str, parent: Json, size: object, key: str = "template") -> PodSet:
    """Returns the set whose template is `parent[key]`. `pointer` leads to the parent."""
    template = msgspec.convert(parent[key], k8s.Pod)
    return PodSet(names.label_value(name), template, count(size), f"{pointer}/{key}/metadata")


def count(value: object, default: int = 0) -> int:
    return default if value is None else max(msgspec.convert(value, int), 0)


def section(parent: Json, *keys: str) -> Json:
    """Returns the nested object, or an empty one if any key is missing or null."""
    for key in keys:
        parent = parent.get(key) or {}
    return parent


def check_number_of_sets(number: int) -> None:
    if number > MAX_SETS:
        raise Invalid(f"it has {number} sets of pods, and a gang can have at most {MAX_SETS}")
