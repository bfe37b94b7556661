"""A pod's effective request and hard constraints, read as kube-scheduler reads them."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from muster.core.values import constraints as core
from muster.core.values.constraints import MATCHES_NOTHING, NodeFilter, NodeTerm, PodTerm, Requirement, Selector, Shape
from muster.core.values.resources import FrozenMap, Resources, parse_amount, total
from muster.kube import objects as k8s

_parse = lru_cache(maxsize=4096)(parse_amount)


def amounts(quantities: k8s.Quantities) -> Resources:
    return FrozenMap({name: _parse(name, str(quantity)) for name, quantity in quantities.items()})


def request_of(spec: k8s.PodSpec) -> Resources:
    sidecars: list[Resources] = []
    init_peaks = []
    for container in spec.init_containers:
        init_peaks.append(total([_requested(container.resources), *sidecars]))
        if container.restart_policy == "Always":
            sidecars.append(_requested(container.resources))
    request = dict(total([*(_requested(container.resources) for container in spec.containers), *sidecars]))
    for peak in init_peaks:
        request.update((name, max(amount, request.get(name, 0))) for name, amount in peak.items())
    if spec.resources:
        request = {**amounts(spec.resources.limits), **request, **amounts(spec.resources.requests)}
    summed = total([request, amounts(spec.overhead)])
    return FrozenMap({**{name: amount for name, amount in summed.items() if amount}, "pods": 1})


def _requested(resources: k8s.Requirements) -> Resources:
    # The API server fills in a missing request from the limit, but only on pods and not on templates.
    return amounts({**resources.limits, **resources.requests})


def shape_of(spec: k8s.PodSpec, namespace: str, labels: Mapping[str, str]) -> Shape:
    affinity = spec.affinity or k8s.Affinity()
    tolerations = (core.Toleration(t.key, t.operator or "Equal", t.value, t.effect) for t in spec.tolerations)
    nodes = NodeFilter((NodeTerm(_equalities(spec.node_selector)),), tuple(tolerations))
    if affinity.node_affinity and affinity.node_affinity.required:
        nodes = nodes.restricted_to(node_terms(affinity.node_affinity.required))
    hard_spread = (each for each in spec.topology_spread_constraints if each.when_unsatisfiable == "DoNotSchedule")
    shape = Shape(
        request_of(spec),
        nodes,
        _pod_terms(affinity.pod_affinity, namespace),
        _pod_terms(affinity.pod_anti_affinity, namespace),
        tuple(_spread(each, namespace, labels) for each in hard_spread),
        tuple(_host_ports(spec)),
    )
    return _shared(shape)


@lru_cache(maxsize=4096)
def _shared(shape: Shape) -> Shape:
    """The pods of a job are alike, and one copy serves them all."""
    return shape


def selector_of(selector: k8s.LabelSelector | None) -> Selector:
    if selector is None:
        return MATCHES_NOTHING
    return _equalities(selector.match_labels) + _requirements(selector.match_expressions)


def node_terms(selector: k8s.NodeSelector) -> tuple[NodeTerm, ...]:
    terms = (
        NodeTerm(_requirements(t.match_expressions), _requirements(t.match_fields))
        for t in selector.node_selector_terms
    )
    return tuple(term for term in terms if term != NodeTerm())  # An empty term matches no node.


def node_of(node: k8s.Node) -> core.Node:
    taints = [core.Taint(t.key, t.value, t.effect) for t in node.spec.taints if t.effect != "PreferNoSchedule"]
    cordon = core.Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
    if node.spec.unschedulable and cordon not in taints:
        taints.append(cordon)
    return core.Node(
        node.metadata.name, amounts(node.status.allocatable), FrozenMap(node.metadata.labels), tuple(taints)
    )


def quota_left(quota: k8s.ResourceQuota) -> Resources:
    """What new pods may still request. A quota with scopes may not apply to them, so it is left out."""
    left: dict[str, int] = {}
    for key, hard in () if quota.spec.scopes or quota.spec.scope_selector else quota.status.hard.items():
        name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
        amount = _parse(name, str(hard)) - _parse(name, str(quota.status.used.get(key, 0)))
        left[name] = min(amount, left.get(name, amount))
    return FrozenMap(left)


def _equalities(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def _requirements(expressions: Iterable[k8s.Expression]) -> Selector:
    return tuple(Requirement(each.key, each.operator, each.values or ()) for each in expressions)


def _pod_terms(affinity: k8s.PodAffinity | None, namespace: str) -> tuple[PodTerm, ...]:
    return tuple(
        PodTerm(
            term.topology_key,
            selector_of(term.label_selector),
            term.namespaces or (() if term.namespace_selector else (namespace,)),
            selector_of(term.namespace_selector) if term.namespace_selector else None,
        )
        for term in (affinity.required if affinity else ())
    )


def _spread(spread: k8s.SpreadConstraint, namespace: str, labels: Mapping[str, str]) -> core.Spread:
    own = _equalities({key: labels[key] for key in spread.match_label_keys if key in labels})
    return core.Spread(
        PodTerm(spread.topology_key, selector_of(spread.label_selector) + own, (namespace,)),
        spread.max_skew,
        spread.min_domains or 1,
        honours_affinity=spread.node_affinity_policy != "Ignore",
        honours_taints=spread.node_taints_policy == "Honor",
    )


def _host_ports(spec: k8s.PodSpec) -> Iterable[core.HostPort]:
    for container in (*spec.containers, *(each for each in spec.init_containers if each.restart_policy == "Always")):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield core.HostPort(number, port.protocol, "" if port.host_ip == "0.0.0.0" else port.host_ip)
