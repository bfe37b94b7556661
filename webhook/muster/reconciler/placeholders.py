"""Builds placeholder pods, and reads them back."""

import hashlib
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

import msgspec

from muster import names
from muster.core.values.actions import NewPlaceholder, pod_of
from muster.core.values.constraints import (
    MATCHES_NOTHING,
    NodeFilter,
    NodeTerm,
    PodTerm,
    Requirement,
    Selector,
    Shape,
    all_of,
    selects,
)
from muster.core.values.model import Key, Placeholder
from muster.core.values.resources import DEVICE_CLASS, decode_frozen, quantities
from muster.kube import objects as k8s
from muster.kube.client import Json

_HIGHEST_PRIORITY = 10**9  # Classes above this are Kubernetes' own.
_OUTLIVES_DEADLINE_BY = 60
_LONGEST_SHAPE = 100_000  # Annotations have 256 KiB in all.
_LONGEST_AFFINITY = 50_000
_KEEP_THE_NODE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


class _Seat(msgspec.Struct, omit_defaults=True, rename="camel"):
    namespace: str
    gang: str
    group: str
    node: str
    deadline: float
    shared_by: tuple[int, ...] = ()  # The numbers of its seats, if it holds several.


def priority_class(priority: int) -> Json:
    """Returns a class of that priority that never preempts. A pod cannot override its class's policy."""
    value = min(priority, _HIGHEST_PRIORITY)
    return {
        "metadata": {"name": f"{names.PLACEHOLDER_CLASS}{value}", "labels": {names.PLACEHOLDER: "true"}},
        "value": value,
        "preemptionPolicy": "Never",
        "description": "For muster's placeholders only.",
    }


def idle_pod(name: str, image: str, request: dict[str, str] | None = None) -> Json:
    """Returns a pod that does nothing, and passes `restricted` Pod Security."""
    request = request or {}
    limits = {resource: amount for resource, amount in request.items() if resource not in ("cpu", "memory")}
    container = {
        "name": "pause",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": request, "limits": limits},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    spec = {
        "containers": [container],
        "serviceAccountName": names.PLACEHOLDER_ACCOUNT,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "securityContext": {"runAsNonRoot": True, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    return {"metadata": {"name": name}, "spec": spec}


def build(gang: Key, seats: Sequence[NewPlaceholder], image: str, now: float, served_by_dra: Container[str]) -> Json:
    """Returns the pod that holds these like seats. It takes no DRA device, which a hand-over would not free at once."""
    new, shape = seats[0], seats[0].shape
    numbers = tuple(int(number) for each in seats if (number := each.name.partition("#")[2]))
    left_out = (name for name in shape.request if name in served_by_dra or name.startswith(DEVICE_CLASS))
    held = shape.request.keys() - {"pods", *left_out}
    pod = idle_pod(pod_of(new.name), image, quantities({name: shape.request[name] * len(seats) for name in held}))
    seat_of = hashlib.sha256(str(gang).encode()).hexdigest()[:16]
    seat = _Seat(*gang, new.group, new.node, new.deadline, numbers)
    pod["metadata"] |= {
        "labels": {names.PLACEHOLDER: "true", names.SEAT_OF: seat_of, names.TASK_GROUP: new.group},
        "annotations": {names.SEAT: msgspec.json.encode(seat).decode(), names.SHAPE: _encode(shape), **_KEEP_THE_NODE},
    }
    pod["spec"] |= {
        "priorityClassName": priority_class(new.priority)["metadata"]["name"],
        "activeDeadlineSeconds": max(int(new.deadline - now), 0) + _OUTLIVES_DEADLINE_BY,
        "tolerations": shape.nodes.tolerations,
        "affinity": _node_affinity(shape.nodes, new.node),
    }
    if not new.node:  # For a pinned one, the plan has looked at the neighbours already.
        _add_neighbours(pod["spec"], gang, new, Requirement(names.SEAT_OF, "In", (seat_of,)))
    return pod


def _node_affinity(nodes: NodeFilter, node: str) -> Json:
    terms, is_whole = _as_one_list(nodes)
    if node:
        # A list that was cut short may lack the node. The plan has checked that the node matches the whole filter.
        pin = NodeTerm(fields=(Requirement("metadata.name", "In", (node,)),))
        terms = NodeFilter(terms if is_whole else nodes.terms).restricted_to((pin,)).terms
    if NodeTerm() in terms:
        return {}
    written = [{"matchExpressions": term.labels, "matchFields": term.fields} for term in terms]
    return {"nodeAffinity": {k8s.REQUIRED: {"nodeSelectorTerms": written or [{}]}}}


@lru_cache(maxsize=256)
def _as_one_list(nodes: NodeFilter) -> tuple[tuple[NodeTerm, ...], bool]:
    """Multiplies the filter's lists of terms out, since a pod's affinity has only one.

    Also returns whether the list is whole. One that had to be cut short allows fewer nodes, and never a wrong one.
    """
    terms, is_whole = nodes.terms, True
    for others in nodes.also:
        combined: dict[NodeTerm, None] = {}
        size = 0
        for one, other in product(terms, others):
            both = NodeTerm(all_of(one.labels, other.labels), all_of(one.fields, other.fields))
            if _is_satisfiable(both.labels) and _is_satisfiable(both.fields):
                size += len(msgspec.json.encode(both))
                if combined and size > _LONGEST_AFFINITY:
                    is_whole = False
                    break
                combined[both] = None
        terms = tuple(combined)
    return terms, is_whole


def _is_satisfiable(selector: Selector) -> bool:
    """Returns False if the selector allows a label only values that it also rules out, such as two different zones."""
    for listing in {each.key: each for each in selector if each.operator == "In"}.values():
        on_that_key = tuple(each for each in selector if each.key == listing.key)
        if not any(selects(on_that_key, {listing.key: value}) for value in listing.values):
            return False
    return True


def _add_neighbours(spec: Json, gang: Key, new: NewPlaceholder, same_gang: Requirement) -> None:
    """Turns the constraints among a gang's own pods into constraints among its placeholders."""
    shape, siblings = new.shape, (same_gang, Requirement(names.TASK_GROUP, "In", (new.group,)))

    def is_own(term: PodTerm) -> bool:
        here = gang.namespace in term.namespaces or term.namespace_selector is not None
        return here and selects(term.selector, new.labels)

    def among(selector: Selector, key: str) -> PodTerm:
        return PodTerm(key, selector, ())

    together = [among(siblings, term.topology_key) if is_own(term) else term for term in shape.affinity]
    if new.topology:
        together.append(among((same_gang,), new.topology))
    if new.group_topology:
        together.append(among(siblings, new.group_topology))
    apart = [*shape.anti_affinity, *(among(siblings, t.topology_key) for t in shape.anti_affinity if is_own(t))]
    if shape.ports:
        apart.append(among(siblings, "kubernetes.io/hostname"))
    for kind, terms in (("podAffinity", together), ("podAntiAffinity", apart)):
        spec["affinity"][kind] = {k8s.REQUIRED: [_pod_term(term) for term in terms]}
    spec["topologySpreadConstraints"] = [
        {
            "topologyKey": spread.term.topology_key,
            "maxSkew": spread.max_skew,
            "minDomains": spread.min_domains,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": _selector(siblings),
        }
        for spread in shape.spread
        if is_own(spread.term)
    ]


def _pod_term(term: PodTerm) -> Json:
    return {
        "topologyKey": term.topology_key,
        "labelSelector": _selector(term.selector),
        "namespaces": term.namespaces,
        "namespaceSelector": _selector(term.namespace_selector),
    }


def _selector(selector: Selector | None) -> Json | None:
    return None if selector in (None, MATCHES_NOTHING) else {"matchExpressions": selector}


def read_all(pod: k8s.Pod) -> list[Placeholder]:
    """Returns a Placeholder for each seat that the pod holds, and none if it is not a placeholder."""
    annotations, status = pod.metadata.annotations, pod.status
    try:
        seat, shape = msgspec.json.decode(annotations[names.SEAT], type=_Seat), _decode(annotations[names.SHAPE])
    except (KeyError, msgspec.DecodeError):
        return []
    turned_away = status.phase == "Failed" and status.reason != "DeadlineExceeded"
    whole = Placeholder(
        pod.metadata.name,
        Key(seat.namespace, seat.gang),
        seat.group,
        shape,
        pod.spec.node_name or seat.node,
        seat.deadline,
        bound=bool(pod.spec.node_name),
        refusal=f"the kubelet said {status.reason}: {status.message}" if turned_away else _scheduler_refusal(pod),
        ended=pod.has_ended or pod.metadata.deletion_timestamp is not None,
    )
    return [replace(whole, name=f"{whole.name}#{number}") for number in seat.shared_by] or [whole]


def _scheduler_refusal(pod: k8s.Pod) -> str:
    return f"kube-scheduler said: {pod.unschedulable.partition(' preemption:')[0]}" if pod.unschedulable else ""


@lru_cache(maxsize=256)
def _encode(shape: Shape) -> str:
    """Returns the shape as JSON. A long one loses its rules, since after a restart the member's own shape counts."""
    text = msgspec.json.encode(shape).decode()
    if len(text) > _LONGEST_SHAPE:
        size_alone = replace(shape, nodes=NodeFilter(), affinity=(), anti_affinity=(), spread=(), volumes=())
        text = msgspec.json.encode(size_alone).decode()
    _decode(text)  # What cannot be read back is not written.
    return text


@lru_cache(maxsize=256)
def _decode(text: str) -> Shape:
    return msgspec.json.decode(text, type=Shape, dec_hook=decode_frozen)
