"""What a pod's volumes say about where it fits, read as kube-scheduler's volume filters read them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from muster.core.values.causes import Code
from muster.core.values.constraints import NODE_NAME, NodeTerm, Requirement, Shape, Stock, Volume, selects
from muster.core.values.reasons import Waiting
from muster.core.values.resources import FrozenMap
from muster.kube import objects as k8s
from muster.kube.shapes import amounts, node_terms, selector_of

LookUp = Callable[[str, str, str], Any]  # Finds an object by resource, namespace and name, and records the dependency.
Terms = tuple[NodeTerm, ...]
FREE_VOLUMES, DEFAULT_CLASS, LIMITED_DRIVER = "free volumes", "default class", "limited driver"
FREE_SPACE, ZONE_KEY = "free space", "zone key"
_ZONE_LABELS = {
    f"{old}/{kind}": f"topology.kubernetes.io/{kind}"
    for old in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for kind in ("zone", "region")
}
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"  # Until a claim has this, kube-scheduler takes it for unbound.
_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_MIGRATED = (  # An in-tree provisioner, its field in a PersistentVolume, and the driver whose attach limit applies.
    ("kubernetes.io/aws-ebs", "aws_elastic_block_store", "ebs.csi.aws.com"),
    ("kubernetes.io/azure-disk", "azure_disk", "disk.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/gce-pd", "gce_persistent_disk", "pd.csi.storage.gke.io"),
    ("kubernetes.io/portworx-volume", "portworx_volume", "pxd.portworx.com"),
)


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
            free = [
                each for each in look_up(FREE_VOLUMES, "", storage.metadata.name) if _serves(each, claim, namespace)
            ]
            free = [each for each in free if each.spec.claim_ref] or free
            if storage.provisioner in _NO_PROVISIONER:
                terms, volume = _among_free(volume, claim, free)
            else:
                terms, volume = _provisioned(volume, claim, storage, free, look_up)
            reach[terms] = None
            if _is_for_one_pod(claim, pod):
                volume = replace(volume, tie="")
        if volume.exclusive or volume.stock or volume.tie or look_up(LIMITED_DRIVER, "", volume.driver):
            volumes.append(volume)
    if zones:  # Zone labels on volumes predate node affinity. A node with no such label at all passes.
        reach[NodeTerm(tuple(zones)), NodeTerm(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS))] = None
    nodes = shape.nodes
    for terms in reach:
        nodes = nodes.restricted_to(terms)
    volumes = [each for each in volumes if each.driver or each.exclusive or each.stock or each.tie]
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
        migrated = (driver for _, field, driver in _MIGRATED if getattr(bound.spec, field) is not None)
        driver = bound.spec.csi.driver or next(migrated, "")
    else:
        driver = storage.provisioner if (storage := _class_of(claim, look_up)) else ""
        driver = next((successor for provisioner, _, successor in _MIGRATED if provisioner == driver), driver)
    is_exclusive = bool(name) and "ReadWriteOncePod" in claim.spec.access_modes
    return Volume(name, "" if driver in _NO_PROVISIONER else driver, is_exclusive)


def _reach(volume: k8s.PersistentVolume) -> Terms:
    required = volume.spec.node_affinity.required
    return node_terms(required) if required else (NodeTerm(),)


def _zones(volume: k8s.PersistentVolume) -> Iterator[Requirement]:
    for written, key in _ZONE_LABELS.items():
        if zones := volume.metadata.labels.get(written):
            yield Requirement(key, "In", tuple(zones.split("__")))


def _among_free(volume: Volume, claim: k8s.VolumeClaim, free: list[k8s.PersistentVolume]) -> tuple[Terms, Volume]:
    """Returns where a claim that binds late could get one of the free volumes, and what it competes for."""
    terms = [term for each in free for term in _reach(each)]
    keys = {each.key for term in terms for each in term.labels}
    is_local = len(keys) == 1 and all(
        len(t.labels) == 1 and t.labels[0].operator == "In" and not t.fields for t in terms
    )
    if not is_local:
        reaches_all = all(term == NodeTerm() for term in terms)
        return tuple(dict.fromkeys(terms)), replace(volume, tie="" if reaches_all else NODE_NAME)
    key, counts = min(keys), Counter(value for term in terms for value in term.labels[0].values)
    term = NodeTerm((Requirement(key, "In", tuple(sorted(counts))),))
    stock = Stock(free[0].spec.storage_class_name, key, FrozenMap(counts))
    return (term,), replace(volume, stock=stock, tie=key if _is_for_many_nodes(claim) else NODE_NAME)


def _provisioned(
    volume: Volume, claim: k8s.VolumeClaim, storage: k8s.StorageClass, free: list[k8s.PersistentVolume], look_up: LookUp
) -> tuple[Terms, Volume]:
    """Returns where a claim that binds late could get a volume from its provisioner, or else a free one."""
    # The volume's reach is unknown until it is made. It is taken to be one node, or else one of the driver's zones.
    volume = replace(volume, tie=look_up(ZONE_KEY, "", volume.driver) if _is_for_many_nodes(claim) else NODE_NAME)
    allowed = [NodeTerm(tuple(_topology(each.match_label_expressions))) for each in storage.allowed_topologies]
    terms, size = allowed or [NodeTerm()], int(amounts(claim.spec.resources.requests).get("storage", 0))
    driver = look_up("csidrivers", "", storage.provisioner)
    if size and driver and driver.spec.storage_capacity:
        with_space, stock = look_up(FREE_SPACE, "", storage.metadata.name).offer(size)
        terms = [NodeTerm(one.labels + other.labels) for one in terms for other in with_space]
        if stock and not free:
            volume = replace(volume, stock=stock, size=size)
        elif stock:  # Without a stock, only the terms keep the pod from nodes that have no pool.
            places = (Requirement(stock.key, "In", tuple(sorted(stock.counts))),) if stock.key else ()
            terms = [NodeTerm(term.labels + places) for term in terms if stock.counts]
    if node := claim.metadata.annotations.get(_SELECTED_NODE):
        # kube-scheduler keeps the claim's pods to that node, but only until the volume is made.
        pin = NodeTerm(fields=(Requirement("metadata.name", "In", (node,)),))
        return (NodeTerm() if _is_for_many_nodes(claim) else pin,), replace(volume, selected_node=node)
    terms += (term for each in free for term in _reach(each))
    return (NodeTerm(),) if NodeTerm() in terms else tuple(dict.fromkeys(terms)), volume


def _is_for_one_pod(claim: k8s.VolumeClaim, pod: str) -> bool:
    """Whether the claim is an ephemeral volume, or is named as a StatefulSet names the claims of this pod."""
    meta = claim.metadata
    is_of_a_stateful_set = meta.name.endswith(f"-{pod}") and pod.rpartition("-")[2].isdigit()
    return not meta.name or meta.controller.kind == "Pod" or is_of_a_stateful_set


def _is_for_many_nodes(claim: k8s.VolumeClaim) -> bool:
    return not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim.spec.access_modes)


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
