"""What a pod's volumes say about where it fits, read as kube-scheduler's volume filters read them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from muster.core.values.causes import Code
from muster.core.values.constraints import NodeTerm, Requirement, Shape, Stock, Volume, selects
from muster.core.values.reasons import Waiting
from muster.core.values.resources import FrozenMap
from muster.kube import objects as k8s
from muster.kube.shapes import amounts, node_terms, selector_of

LookUp = Callable[[str, str, str], Any]  # Finds an object by resource, namespace and name, and records the dependency.
Terms = tuple[NodeTerm, ...]
FREE_VOLUMES, DEFAULT_CLASS, LIMITED_DRIVER = "free volumes", "default class", "limited driver"
_ZONE_LABELS = {
    f"{old}/{kind}": f"topology.kubernetes.io/{kind}"
    for old in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for kind in ("zone", "region")
}
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"  # Until a claim has this, kube-scheduler takes it for unbound.
_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


def with_volumes(shape: Shape, spec: k8s.PodSpec, namespace: str, pod: str, look_up: LookUp) -> Shape | Waiting:
    """Returns the shape with its volumes, or a blocker. `pod` is the pod's name, or empty if it does not exist yet."""
    volumes: list[Volume] = []
    reach: dict[Terms, None] = {}
    zones: dict[Requirement, None] = {}
    for name, claim in _claims(spec, namespace, pod, look_up):
        if spec.node_name:  # It only has to be counted, whatever has become of its claims.
            if claim:
                volumes.append(_volume(claim, namespace, look_up))
            continue
        if claim is None or claim.metadata.deletion_timestamp:
            return Waiting(f"waiting for PersistentVolumeClaim {name} to be created", Code.NO_VOLUME)
        volume, storage = _volume(claim, namespace, look_up), _class_of(claim, look_up)
        bound = look_up("persistentvolumes", "", claim.spec.volume_name)
        if bound and (_BIND_COMPLETED in claim.metadata.annotations or not name):
            reach[_reach(bound)] = None
            zones.update(dict.fromkeys(_zones(bound)))
        elif name and (claim.spec.volume_name or not storage or storage.volume_binding_mode != "WaitForFirstConsumer"):
            return Waiting(f"waiting for PersistentVolumeClaim {name} to be bound to a volume", Code.NO_VOLUME)
        elif storage:
            terms, stock = _once_bound(claim, namespace, storage, look_up)
            reach[terms], volume = None, replace(volume, stock=stock)
        if volume.exclusive or volume.stock or look_up(LIMITED_DRIVER, "", volume.driver):
            volumes.append(volume)
    if zones:  # Zone labels on volumes predate node affinity. A node with no such label at all passes.
        reach[NodeTerm(tuple(zones)), NodeTerm(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS))] = None
    nodes = shape.nodes
    for terms in reach:
        nodes = nodes.restricted_to(terms)
    volumes = [each for each in volumes if each.driver or each.exclusive or each.stock]
    return replace(shape, nodes=nodes, volumes=tuple(volumes)) if reach or volumes else shape


def of_a_sibling(spec: k8s.PodSpec, namespace: str, pod: str, sibling: str, look_up: LookUp) -> k8s.PodSpec:
    """Returns the spec with a StatefulSet sibling's claims. One that does not exist yet will be like this pod's."""

    def its_own(volume: k8s.Volume) -> k8s.Volume:
        name = volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else ""
        if not name.endswith(f"-{pod}"):
            return volume
        theirs = name.removesuffix(pod) + sibling
        if sibling and look_up("persistentvolumeclaims", namespace, theirs):
            return k8s.Volume(volume.name, persistent_volume_claim=k8s.ClaimSource(theirs))
        like = look_up("persistentvolumeclaims", namespace, name) or k8s.VolumeClaim()
        template = k8s.VolumeClaim(spec=structs.replace(like.spec, volume_name=""))
        return k8s.Volume(volume.name, ephemeral=k8s.EphemeralSource(template))

    return structs.replace(spec, volumes=tuple(map(its_own, spec.volumes)))


def _claims(
    spec: k8s.PodSpec, namespace: str, pod: str, look_up: LookUp
) -> Iterator[tuple[str, k8s.VolumeClaim | None]]:
    named = (each.persistent_volume_claim.claim_name for each in spec.volumes if each.persistent_volume_claim)
    own = (f"{pod}-{each.name}" for each in spec.volumes if each.ephemeral and pod)
    for name in dict.fromkeys((*named, *own)):
        yield name, look_up("persistentvolumeclaims", namespace, name)
    for each in spec.volumes:
        if each.ephemeral and not pod:
            yield "", k8s.VolumeClaim(spec=each.ephemeral.volume_claim_template.spec)


def _class_of(claim: k8s.VolumeClaim, look_up: LookUp) -> k8s.StorageClass | None:
    name = claim.spec.storage_class_name
    found = look_up("storageclasses", "", name) if name or claim.metadata.name else look_up(DEFAULT_CLASS, "", "")
    return found if isinstance(found, k8s.StorageClass) else None


def _volume(claim: k8s.VolumeClaim, namespace: str, look_up: LookUp) -> Volume:
    name = f"{namespace}/{claim.metadata.name}" if claim.metadata.name else ""
    if bound := look_up("persistentvolumes", "", claim.spec.volume_name):
        driver = bound.spec.csi.driver
    else:
        driver = storage.provisioner if (storage := _class_of(claim, look_up)) else ""
    is_exclusive = bool(name) and "ReadWriteOncePod" in claim.spec.access_modes
    return Volume(name, "" if driver in _NO_PROVISIONER else driver, is_exclusive)


def _reach(volume: k8s.PersistentVolume) -> Terms:
    required = volume.spec.node_affinity.required
    return node_terms(required) if required else (NodeTerm(),)


def _zones(volume: k8s.PersistentVolume) -> Iterator[Requirement]:
    for written, key in _ZONE_LABELS.items():
        if zones := volume.metadata.labels.get(written):
            yield Requirement(key, "In", tuple(zones.split("__")))


def _once_bound(
    claim: k8s.VolumeClaim, namespace: str, storage: k8s.StorageClass, look_up: LookUp
) -> tuple[Terms, Stock | None]:
    """Returns where a claim that binds late could get a volume: among the free ones, or from its provisioner."""
    if node := claim.metadata.annotations.get("volume.kubernetes.io/selected-node"):
        return (NodeTerm(fields=(Requirement("metadata.name", "In", (node,)),)),), None
    free = [each for each in look_up(FREE_VOLUMES, "", storage.metadata.name) if _serves(each, claim, namespace)]
    prebound = [each for each in free if each.spec.claim_ref]
    terms = [term for each in prebound or free for term in _reach(each)]
    if storage.provisioner not in _NO_PROVISIONER:
        allowed = [NodeTerm(tuple(_topology(each.match_label_expressions))) for each in storage.allowed_topologies]
        return (tuple(dict.fromkeys(allowed + terms)) if allowed else (NodeTerm(),)), None
    keys = {each.key for term in terms for each in term.labels}
    is_local = len(keys) == 1 and all(
        len(t.labels) == 1 and t.labels[0].operator == "In" and not t.fields for t in terms
    )
    if not is_local:
        return tuple(dict.fromkeys(terms)), None
    key, counts = min(keys), Counter(value for term in terms for value in term.labels[0].values)
    term = NodeTerm((Requirement(key, "In", tuple(sorted(counts))),))
    return (term,), Stock(storage.metadata.name, key, FrozenMap(counts))


def _topology(expressions: Iterable[dict[str, Any]]) -> Iterator[Requirement]:
    return (Requirement(each["key"], "In", tuple(each["values"])) for each in expressions)


def _serves(volume: k8s.PersistentVolume, claim: k8s.VolumeClaim, namespace: str) -> bool:
    has, wants, kept_for = volume.spec, claim.spec, volume.spec.claim_ref
    return (
        (kept_for is None or (kept_for.namespace, kept_for.name) == (namespace, claim.metadata.name))
        and has.volume_mode == wants.volume_mode
        and set(wants.access_modes) <= set(has.access_modes)
        and amounts(has.capacity).get("storage", 0) >= amounts(wants.resources.requests).get("storage", 0)
        and (wants.selector is None or selects(selector_of(wants.selector), volume.metadata.labels))
    )
