"""Warnings for labels and annotations that look like muster's and would have no effect."""

import difflib
from collections.abc import Iterator

from muster import names
from muster.dialects.marks import quoted
from muster.kube.objects import Metadata

_PREFIX = "muster.sh/"
_LABEL_OR_ANNOTATION = (
    names.QUEUE,
    names.GANG,
    names.GANG_SIZE,
    names.TASK_GROUP,
    names.TIME_LIMIT,
    names.FLAVOR,
    names.INFER,
)
_ANNOTATION_ONLY = (names.TASK_GROUPS, names.TIMEOUT, names.TOPOLOGY, names.TOPOLOGY_PREFERRED, names.WAIT_AS)
_FOR_USERS = (*_LABEL_OR_ANNOTATION, *_ANNOTATION_ONLY)
_KNOWN = {value for value in vars(names).values() if isinstance(value, str) and value.startswith(_PREFIX)}
_SHOWN = 5

# What muster reads on the workload itself. It reads all the others on pods and pod templates.
_ON_ANY_WORKLOAD = (names.QUEUE, names.TIME_LIMIT, names.FLAVOR)
_ON_A_JOB = (*_ON_ANY_WORKLOAD, names.GANG, names.TIMEOUT, names.TOPOLOGY, names.TOPOLOGY_PREFERRED, names.WAIT_AS)


def warnings(*places: Metadata) -> list[str]:
    """Returns a warning for each unknown key, with the nearest known one, and for each annotation set as a label."""
    found = dict.fromkeys(warning for meta in places for warning in _mistakes(meta))
    return list(found)[:_SHOWN]


def misplaced(workload: Metadata, template: Metadata, *, is_job: bool) -> list[str]:
    """Returns a warning for each marker on a workload that muster reads only on its pods."""
    read_here = _ON_A_JOB if is_job else _ON_ANY_WORKLOAD
    keys = [key for key in _FOR_USERS if key not in read_here and workload.marker(key) and not template.marker(key)]
    found = [f"{key} has no effect on the workload itself; put it on the pod template" for key in keys]
    if is_job and names.GANG in workload.annotations and names.GANG not in workload.labels:
        found.append(f"{names.GANG} has no effect as a Job's annotation; make it a label")
    return found


def _mistakes(meta: Metadata) -> Iterator[str]:
    unknown = [key for key in (*meta.labels, *meta.annotations) if _looks_like_ours(key) and key not in _KNOWN]
    for key in unknown[:_SHOWN]:
        name = key.rpartition("/")[2].lower()[:80]
        (nearest,) = difflib.get_close_matches(name, [each.removeprefix(_PREFIX) for each in _FOR_USERS], 1, 0)
        yield f"{quoted(key)} is not a marker that muster knows, and has no effect; did you mean {_PREFIX}{nearest}?"
    for key in _ANNOTATION_ONLY:
        if key in meta.labels and key not in meta.annotations:
            yield f"{key} has no effect as a label; make it an annotation"


def _looks_like_ours(key: str) -> bool:
    return key.startswith((_PREFIX, "muster/", "muster.io/"))
