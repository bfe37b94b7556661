"""The objects that a pod refers to, and that decide where it fits and when it can start."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from muster.core.values.constraints import Shape
from muster.core.values.reasons import Waiting
from muster.core.values.resources import FrozenMap
from muster.dialects.pod_groups import POD_GROUP_RESOURCES
from muster.dialects.templates import Defaults
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.watch import Mirror
from muster.reconciler.read import volumes
from muster.reconciler.read.dependencies import Dependencies, Dependency
from muster.reconciler.read.device_claims import DeviceClaims
from muster.reconciler.read.storage_capacity import Capacity, Driver, Space

T = TypeVar("T", bound=k8s.Object)
NODE_RESOURCE = "node resource"
_SIBLINGS_VOLUMES = 4096  # The most claims that are looked up for a pod's siblings. The rest count as new.


class Surroundings:
    def __init__(self, api: Api, changed: Callable[[Dependency], None]) -> None:
        def mirror(resource: str, kind: type[T]) -> Mirror[T]:
            optional, on_change = resource in POD_GROUP_RESOURCES, partial(self._changed, resource)
            self.mirrors[resource] = Mirror(api, path(resource), kind, on_change, may_be_absent=optional)
            return self.mirrors[resource]

        self.listeners = [changed]
        self.devices = DeviceClaims(api, self.report)
        self.mirrors: dict[str, Mirror[Any]] = {}
        self._offered: Counter[Dependency] = Counter()  # How many nodes have each resource, or a limit for each driver.
        self._free: dict[str, dict[str, k8s.PersistentVolume]] = {}  # By StorageClass.
        self._spaces: dict[str, Space] = {}  # By StorageClass.
        self._zone_keys: dict[str, str] = {}  # By driver.
        self._limit_ranges = mirror("limitranges", k8s.LimitRange)
        self._runtime_classes = mirror("runtimeclasses", k8s.RuntimeClass)
        self._storage_classes = mirror("storageclasses", k8s.StorageClass)
        mirror("persistentvolumeclaims", k8s.VolumeClaim)
        mirror("persistentvolumes", k8s.PersistentVolume)
        mirror("csidrivers", Driver)
        mirror("csistoragecapacities", Capacity)
        for resource in POD_GROUP_RESOURCES:
            mirror(resource, k8s.PodGroup)

    def defaults(self, namespace: str) -> Defaults:
        return Defaults(namespace, self._limit_ranges.all(namespace), self._runtime_classes.get)

    def look_up(self, dependency: Dependency, depends_on: Dependencies) -> Any:
        depends_on.append(dependency)
        resource, namespace, name = dependency
        if resource == volumes.FREE_VOLUMES:
            return self._free.get(name, {}).values()
        if resource == volumes.FREE_SPACE:
            return self._spaces.get(name) or Space(name)
        if resource == volumes.ZONE_KEY:
            return self._zone_keys.get(name, "")
        if resource == volumes.DEFAULT_CLASS:
            mark = "storageclass.kubernetes.io/is-default-class"
            found = (each for each in self._storage_classes.all() if each.metadata.annotations.get(mark) == "true")
            return max(found, key=lambda each: each.metadata.created, default=None)
        return (
            self.mirrors[resource].get(name, namespace) if resource in self.mirrors else self._offered[dependency] > 0
        )

    def count_offers(self, kind: str, before: Iterable[str], after: Iterable[str]) -> None:
        """Records a change in a node's resources, or in the drivers that it has an attach limit for."""
        for name in set(before) ^ (now := set(after)):
            self._offered[kind, "", name] += 1 if name in now else -1
            if self._offered[kind, "", name] == (name in now):
                self.report((kind, "", name))

    def note_topology(self, driver: str, keys: Iterable[str]) -> None:
        """Records the node label that names the driver's zones, if one of its topology keys on a node is such."""
        key = min((each for each in keys if each.lower().endswith("zone")), default="")
        if key and self._zone_keys.get(driver) != key:
            self._zone_keys[driver] = key
            self.report((volumes.ZONE_KEY, "", driver))

    def with_volumes(
        self, shape: Shape, spec: k8s.PodSpec, namespace: str, depends_on: Dependencies, pod: str = ""
    ) -> Shape | Waiting:
        return volumes.with_volumes(shape, spec, namespace, pod, self._looking(depends_on)) if spec.volumes else shape

    def siblings_of(self, pod: k8s.Pod, bare: Shape, size: int, depends_on: Dependencies) -> tuple[Shape, ...]:
        """Returns the shapes of the pods that the controller will make next. `bare` is this pod's, without volumes."""
        meta, look_up = pod.metadata, self._looking(depends_on)
        is_first = meta.controller.kind == "StatefulSet" and meta.name == f"{meta.controller.name}-0"
        known = min(size, _SIBLINGS_VOLUMES // max(len(pod.spec.volumes), 1)) if is_first else 0
        siblings = [f"{meta.controller.name}-{n}" for n in range(1, known)]
        if known < size or not is_first:
            siblings.append("")  # Stands for all those whose names are not known.
        shapes = []
        for name in siblings:
            spec = volumes.of_a_sibling(pod.spec, meta.namespace, meta.name, name, look_up)
            found = volumes.with_volumes(bare, spec, meta.namespace, "", look_up)
            shapes.append(found if isinstance(found, Shape) else bare)
        return tuple(shapes)

    def for_another_scheduler(self, shape: Shape, depends_on: Dependencies) -> Shape:
        """Counts resources that no node lists for quota alone. Another scheduler may know them, as with GPU slices."""
        extended = {name: amount for name, amount in shape.request.items() if "/" in name}
        look_up = self._looking(depends_on)
        unlisted = {name: amount for name, amount in extended.items() if not look_up(NODE_RESOURCE, "", name)}
        request = {name: amount for name, amount in shape.request.items() if name not in unlisted}
        return replace(shape, request=FrozenMap(request), beyond_nodes=FrozenMap(unlisted)) if unlisted else shape

    def _looking(self, depends_on: Dependencies) -> volumes.LookUp:
        return lambda resource, namespace, name: self.look_up((resource, namespace, name), depends_on)

    def _changed(self, resource: str, namespace: str, name: str, found: object) -> None:
        if resource == "persistentvolumes":
            self._note_free(name, found if isinstance(found, k8s.PersistentVolume) else None)
        elif resource == "csistoragecapacities":
            self._note_space((namespace, name), found if isinstance(found, Capacity) else None)
        elif resource == "storageclasses":
            self.report((volumes.DEFAULT_CLASS, "", ""))
        self.report((resource, namespace, name))

    def _note_free(self, name: str, volume: k8s.PersistentVolume | None) -> None:
        touched = {storage for storage, free in self._free.items() if free.pop(name, None)}
        if volume and not (volume.metadata.deletion_timestamp or (volume.spec.claim_ref and volume.spec.claim_ref.uid)):
            self._free.setdefault(volume.spec.storage_class_name, {})[name] = volume
            touched.add(volume.spec.storage_class_name)
        for storage in touched:
            self.report((volumes.FREE_VOLUMES, "", storage))

    def _note_space(self, key: tuple[str, str], found: Capacity | None) -> None:
        if found and found.storage_class_name not in self._spaces:
            self._spaces[found.storage_class_name] = Space(found.storage_class_name)
        touched = [storage for storage, space in self._spaces.items() if space.put(key, found)]
        self._spaces = {storage: space for storage, space in self._spaces.items() if space.pools}
        for storage in touched:
            self.report((volumes.FREE_SPACE, "", storage))

    def report(self, dependency: Dependency) -> None:
        for listener in self.listeners:
            listener(dependency)
