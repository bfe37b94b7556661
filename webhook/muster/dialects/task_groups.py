"""The task-groups JSON, which muster's own annotation shares with YuniKorn's."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from muster import names
from muster.core.values.bounds import gang_excess
from muster.core.values.constraints import Selector, Shape
from muster.core.values.model import TaskGroup
from muster.core.values.resources import LARGEST, FrozenMap
from muster.dialects.marks import MAX_MEMBERS, Invalid, is_pod_resource, quoted
from muster.dialects.templates import tolerating_its_devices
from muster.kube import objects as k8s
from muster.kube.shapes import TooIntricate, shape_of

MAX_BYTES = 64 * 1024
MAX_GROUPS = 64
_VALUE_COUNTS = {"In": None, "NotIn": None, "Exists": 0, "DoesNotExist": 0, "Gt": 1, "Lt": 1}  # None is one or more.


class _Group(k8s.Slim, frozen=True):
    name: str
    min_member: int
    min_resource: k8s.Quantities
    node_selector: dict[str, str] = {}
    tolerations: tuple[k8s.Toleration, ...] = ()
    affinity: k8s.Affinity | None = None
    topology_spread_constraints: tuple[k8s.SpreadConstraint, ...] = ()
    labels: dict[str, str] = {}
    annotations: dict[str, Any] = {}


_SPELLING = {field.encode_name.lower(): field.encode_name for field in msgspec.structs.fields(_Group)}


@lru_cache(maxsize=256)
def parse_task_groups(key: str, text: str, namespace: str) -> tuple[TaskGroup, ...]:
    if len(text) > MAX_BYTES:
        raise Invalid(f"{key} has {len(text)} bytes, and the limit is {MAX_BYTES}")
    try:
        written = msgspec.json.decode(text, type=list[dict[str, Any]])
        # YuniKorn, as any Go program, ignores the case of field names and takes null for absent.
        respelt = [{_SPELLING.get(k.lower(), k): v for k, v in each.items() if v is not None} for each in written]
        declared = msgspec.convert(respelt, list[_Group])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise Invalid(f"{key} must be a JSON list of {{name, minMember, minResource}}: {error}") from None
    if not 0 < len(declared) <= MAX_GROUPS:
        raise Invalid(f"{key} must list 1 to {MAX_GROUPS} task groups, not {len(declared)}")
    groups: dict[str, TaskGroup] = {}
    for each in declared:
        try:
            group = _group(each, namespace)
        except ValueError as error:
            raise Invalid(f"{key}: task group {quoted(each.name)}: {error}") from None
        if groups.setdefault(group.name, group) is not group:
            raise Invalid(f"{key}: task group {quoted(each.name)} is declared twice")
    if (members := sum(group.minimum for group in groups.values())) > MAX_MEMBERS:
        raise Invalid(f"{key}: minMember adds up to {members}, and a gang can have at most {MAX_MEMBERS} members")
    kinds: Counter[Shape] = Counter()
    for group in groups.values():
        if group.shape:
            kinds[group.shape] += group.minimum
    if excess := gang_excess(kinds):
        raise Invalid(f"{key}: the gang is too intricate to plan: {excess}")
    return tuple(groups.values())


def _group(group: _Group, namespace: str) -> TaskGroup:
    if not group.name:
        raise Invalid("its name is empty")
    if group.min_member < 0:
        raise Invalid(f"minMember is {group.min_member}, and cannot be negative")
    if "pods" in group.min_resource or {"cpu", "vcore"} <= group.min_resource.keys():
        raise Invalid("minResource can name neither pods nor both cpu and vcore")
    resources = {"cpu" if name == "vcore" else name: amount for name, amount in group.min_resource.items()}
    for name in resources:
        if not (names.is_label_key(name) and is_pod_resource(name)):
            raise Invalid(f"minResource names {quoted(name)}, which is not a resource such as cpu or nvidia.com/gpu")
    for spread in group.topology_spread_constraints:
        if not all(0 < each < 2**31 for each in (spread.max_skew, spread.min_domains) if each is not None):
            raise Invalid("maxSkew and minDomains of a spread constraint must be at least 1, and fit 32 bits")
    spec = k8s.PodSpec(
        containers=(k8s.Container(resources=k8s.Requirements(resources)),),
        node_selector=group.node_selector,
        affinity=group.affinity,
        tolerations=group.tolerations,
        topology_spread_constraints=group.topology_spread_constraints,
    )
    try:
        shape = shape_of(tolerating_its_devices(spec), namespace, group.labels)
    except TooIntricate:
        raise
    except ValueError as error:
        raise Invalid(f"minResource: {error}") from None
    if any(amount * max(group.min_member, 1) > LARGEST for amount in shape.request.values()):
        raise Invalid("minResource is too large")
    _check_constraints(shape)
    if named := str(group.annotations.get(names.FLAVOR) or "").replace(",", " ").split():
        shape = replace(shape, flavors=tuple(named))
    return TaskGroup(names.label_value(group.name), group.min_member, shape, FrozenMap(group.labels))


def _check_constraints(shape: Shape) -> None:
    """Checks what the API server checks in a pod, since it never looks inside this annotation."""
    for term in shape.nodes.terms:
        _check_selector(term.labels + term.fields)
    for pod_term in (*shape.affinity, *shape.anti_affinity, *(spread.term for spread in shape.spread)):
        if not names.is_label_key(pod_term.topology_key):
            raise Invalid(f"topologyKey {quoted(pod_term.topology_key)} is not a label key")
    for toleration in shape.nodes.tolerations:
        if toleration.operator not in ("Equal", "Exists"):
            raise Invalid(f"toleration operator {quoted(toleration.operator)} is neither Equal nor Exists")


def _check_selector(selector: Selector) -> None:
    for each in selector:
        if not names.is_label_key(each.key) or not all(map(names.is_label_value, each.values)):
            raise Invalid(f"{quoted(each.key)} in its node selector or affinity has an invalid key or value")
        count = _VALUE_COUNTS.get(each.operator, -1)
        if len(each.values) != count and (count is not None or not each.values):
            raise Invalid(f"operator {quoted(each.operator)} with {len(each.values)} values is not a node requirement")
