"""A pod's effective request and hard constraints, read as kube-scheduler reads them."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec.structs import replace

from muster.core.values import constraints as core
from muster.core.values.bounds import MAX_PORTS, MAX_RESOURCES, MAX_RULES, MAX_VALUES, excess
from muster.core.values.constraints import MATCHES_NOTHING, NodeFilter, NodeTerm, PodTerm, Requirement, Selector, Shape
from muster.core.values.flavors import equalities
from muster.core.values.resources import LARGEST, FrozenMap, Resources, add, parse_amount, tally, total
from muster.kube import objects as k8s
from muster.kube.memo import Memo

_parse = lru_cache(maxsize=4096)(parse_amount)


def amounts(quantities: k8s.Quantities) -> Resources:
    return FrozenMap({name: _parse(name, str(quantity)) for name, quantity in quantities.items()})


_MOST_VOLUMES_MEMOIZED = 16
_plain_shapes = Memo[Shape]()


class TooIntricate(ValueError):
    pass


def check_size(spec: k8s.PodSpec) -> None:
    """Raises TooIntricate if the pod exceeds a limit. It only counts, since parsing large constraints is costly."""
    affinity = spec.affinity or k8s.Affinity()
    by_node = affinity.node_affinity and affinity.node_affinity.required
    by_pods = [term for each in (affinity.pod_affinity, affinity.pod_anti_affinity) if each for term in each.required]
    terms: list[k8s.PodAffinityTerm | k8s.SpreadConstraint] = [*by_pods, *spec.topology_spread_constraints]
    selectors = [*filter(None, (*(t.label_selector for t in terms), *(t.namespace_selector for t in by_pods)))]
    node_terms = by_node.node_selector_terms if by_node else ()
    expressions = [each for term in node_terms for each in term.match_expressions + term.match_fields]
    expressions += (each for selector in selectors for each in selector.match_expressions)
    claims = [each for each in spec.volumes if each.persistent_volume_claim or each.ephemeral]
    rules = sum(map(len, (spec.node_selector, spec.tolerations, node_terms, terms, claims, spec.resource_claims)))
    values = sum(max(len(e.values or ()), 1) for e in expressions) + sum(len(s.match_labels) for s in selectors)
    values += sum(len(t.namespaces + t.mismatch_label_keys) for t in by_pods)
    values += sum(len(t.match_label_keys) for t in terms) + len(spec.node_selector) * len(node_terms)
    containers = spec.containers + spec.init_containers
    resources = {name for c in containers for name in (*c.resources.requests, *c.resources.limits)}
    if message := excess(
        kinds_of_resource=(len(resources), MAX_RESOURCES),
        scheduling_rules_and_volume_claims=(rules, MAX_RULES),
        values_in_its_scheduling_rules=(values, MAX_VALUES),
        host_ports=(sum(1 for _ in _host_ports(spec)), MAX_PORTS),
    ):
        raise TooIntricate(f"the pod is too intricate to plan: {message}")


def request_of(spec: k8s.PodSpec) -> Resources:
    running, peak = tally(), tally()
    for container in spec.init_containers:
        own = _requested(container.resources)
        peak.update({name: max(peak[name], running[name] + amount) for name, amount in own.items()})
        if container.restart_policy == "Always":
            add(running, own)
    for container in spec.containers:
        add(running, _requested(container.resources))
    request = {name: max(amount, peak.get(name, 0)) for name, amount in running.items()}
    if spec.resources:
        request = {**amounts(spec.resources.limits), **request, **amounts(spec.resources.requests)}
    summed = total([request, amounts(spec.overhead)])
    return FrozenMap({**{name: min(amount, LARGEST) for name, amount in summed.items() if amount}, "pods": 1})


def _requested(resources: k8s.Requirements) -> Resources:
    # The API server fills in a missing request from the limit, but only on pods and not on templates.
    return amounts({**resources.limits, **resources.requests})


def as_counted(pod: k8s.Pod) -> k8s.PodSpec:
    """Returns the pod's spec as kube-scheduler counts it: during a resize, the larger of asked and allocated."""
    spec, statuses = pod.spec, (*pod.status.container_statuses, *pod.status.init_container_statuses)
    has = {each.name: each for each in statuses if each.resources and each.resources.requests}
    if not (has or pod.status.resources):
        return spec
    is_refused = pod.status.condition("PodResizePending").reason == "Infeasible"

    def largest(wanted: k8s.Quantities, applied: k8s.Quantities, allocated: k8s.Quantities) -> k8s.Quantities:
        found: k8s.Quantities = {}
        for each in ({} if is_refused else wanted, applied, allocated):
            found |= {n: q for n, q in each.items() if _parse(n, str(q)) >= _parse(n, str(found.get(n, 0)))}
        return found

    def counted(container: k8s.Container) -> k8s.Container:
        status, wanted = has.get(container.name), container.resources.requests
        if not (status and status.resources) or status.resources.requests == wanted:
            return container
        requests = largest(wanted, status.resources.requests, status.allocated_resources)
        return replace(container, resources=k8s.Requirements(requests))

    if spec.resources and pod.status.resources:
        found = largest(spec.resources.requests, pod.status.resources.requests, pod.status.allocated_resources)
        requests = {name: found.get(name, wanted) for name, wanted in spec.resources.requests.items()}
        spec = replace(spec, resources=replace(spec.resources, requests=requests))
    return replace(
        spec, containers=tuple(map(counted, spec.containers)), init_containers=tuple(map(counted, spec.init_containers))
    )


def shape_of(spec: k8s.PodSpec, namespace: str, labels: Mapping[str, str]) -> Shape:
    claims = len(spec.volumes) + len(spec.resource_claims)
    if spec.affinity or spec.topology_spread_constraints or claims > _MOST_VOLUMES_MEMOIZED:
        return _shape_of(spec, namespace, labels)
    parts = spec.containers, spec.init_containers, spec.resources, spec.overhead, spec.node_selector, spec.tolerations
    return _plain_shapes.get((parts, spec.host_network, spec.host_users), lambda: _shape_of(spec, namespace, labels))


def _shape_of(spec: k8s.PodSpec, namespace: str, labels: Mapping[str, str]) -> Shape:
    check_size(spec)
    affinity = spec.affinity or k8s.Affinity()
    tolerations = (core.Toleration(t.key, t.operator or "Equal", t.value, t.effect) for t in spec.tolerations)
    nodes = NodeFilter((NodeTerm(equalities(spec.node_selector)),), tuple(tolerations), (), tuple(_features(spec)))
    if affinity.node_affinity and affinity.node_affinity.required:
        nodes = nodes.restricted_to(node_terms(affinity.node_affinity.required))
    hard_spread = (each for each in spec.topology_spread_constraints if each.when_unsatisfiable == "DoNotSchedule")
    shape = Shape(
        request_of(spec),
        nodes,
        _pod_terms(affinity.pod_affinity, namespace, labels),
        _pod_terms(affinity.pod_anti_affinity, namespace, labels),
        tuple(_spread(each, namespace, labels) for each in hard_spread),
        tuple(_host_ports(spec)),
    )
    return _shared(shape)


@lru_cache(maxsize=4096)
def _shared(shape: Shape) -> Shape:
    """Returns one shared copy of equal shapes. The pods of a job are alike, so this saves memory."""
    return shape


def selector_of(selector: k8s.LabelSelector | None) -> Selector:
    if selector is None:
        return MATCHES_NOTHING
    return equalities(selector.match_labels) + _requirements(selector.match_expressions)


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
    ready = next((each.status for each in node.status.conditions if each.type == "Ready"), "True")
    if ready != "True":  # The node controller follows with this taint.
        taints.append(core.Taint(core.NOT_READY if ready == "False" else core.UNREACHABLE, "", "NoSchedule"))
    return core.Node(
        node.metadata.name,
        amounts(node.status.allocatable),
        FrozenMap(node.metadata.labels),
        tuple(dict.fromkeys(taints)),
        features=node.status.declared_features,
    )


def quota_left(quota: k8s.ResourceQuota) -> Resources:
    """Returns what new pods may still request. A quota with scopes may not apply to them, so it limits nothing."""
    if quota.spec.scopes or quota.spec.scope_selector:
        return FrozenMap()
    left: dict[str, int] = {}
    for key, hard in quota.status.hard.items():
        name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
        amount = _parse(name, str(hard)) - _parse(name, str(quota.status.used.get(key, 0)))
        left[name] = min(amount, left.get(name, amount))
    return FrozenMap(left)


def _requirements(expressions: Iterable[k8s.Expression]) -> Selector:
    return tuple(Requirement(each.key, each.operator, each.values or ()) for each in expressions)


def _pod_terms(affinity: k8s.PodAffinity | None, namespace: str, labels: Mapping[str, str]) -> tuple[PodTerm, ...]:
    if not affinity:
        return ()
    return tuple(
        PodTerm(
            term.topology_key,
            _narrowed(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys),
            term.namespaces or (() if term.namespace_selector else (namespace,)),
            selector_of(term.namespace_selector) if term.namespace_selector else None,
        )
        for term in affinity.required
    )


def _narrowed(
    selector: k8s.LabelSelector | None, labels: Mapping[str, str], like: Iterable[str], unlike: Iterable[str] = ()
) -> Selector:
    """Adds matchLabelKeys and mismatchLabelKeys to a selector. The API server does so for pods, but not templates."""
    found = selector_of(selector)
    keys = (*((key, "In") for key in like), *((key, "NotIn") for key in unlike))
    done = {each.key for each in found}
    return found + tuple(
        Requirement(k, operator, (labels[k],)) for k, operator in keys if k in labels and k not in done
    )


def _spread(spread: k8s.SpreadConstraint, namespace: str, labels: Mapping[str, str]) -> core.Spread:
    return core.Spread(
        PodTerm(spread.topology_key, _narrowed(spread.label_selector, labels, spread.match_label_keys), (namespace,)),
        max(spread.max_skew, 1),
        max(spread.min_domains or 1, 1),
        honours_affinity=spread.node_affinity_policy != "Ignore",
        honours_taints=spread.node_taints_policy == "Honor",
    )


def _features(spec: k8s.PodSpec) -> Iterable[str]:
    """Yields the features that kube-scheduler, from 1.35, wants a node to declare before it takes the pod."""
    containers = spec.containers + spec.init_containers
    if any(rule.action == "RestartAllContainers" for each in containers for rule in each.restart_policy_rules or ()):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and spec.host_users is False:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for each in containers for mount in each.volume_mounts or ()):
        yield "VolumeBindMountOptions"


def _host_ports(spec: k8s.PodSpec) -> Iterable[core.HostPort]:
    for container in (*spec.containers, *(each for each in spec.init_containers if each.restart_policy == "Always")):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield core.HostPort(number, port.protocol, "" if port.host_ip == "0.0.0.0" else port.host_ip)
