"""A gang that a workload declares for its pods. The webhook writes it on the pod template, since pods cannot tell."""

from dataclasses import replace

import msgspec

from muster import names
from muster.core.values.bounds import MAX_RESOURCES
from muster.core.values.resources import LARGEST, FrozenMap
from muster.dialects import kai, volcano
from muster.dialects.marks import MEMBERS, Invalid, Marks, parse_size
from muster.dialects.native import gang_of_job, like_pods
from muster.kube.objects import Metadata


class Declared(msgspec.Struct, frozen=True, omit_defaults=True):
    size: int
    name: str = ""  # Without one, each controller's pods are a gang.
    per: str = ""  # A label, of which each value is a gang.
    resources: dict[str, int] = {}

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def by_min_member(*places: Metadata) -> Declared | None:
    """Volcano's and KAI's annotation on a plain workload."""
    keys = (volcano.MIN_MEMBER, kai.MIN_MEMBER)
    sizes = (parse_size(key, meta.marker(key)) for meta in places for key in keys if meta.marker(key) not in ("", "0"))
    size = next(sizes, 1)
    return Declared(size) if size > 1 else None


def stamped(meta: Metadata) -> Declared | None:
    if names.WORKLOAD_GANG not in meta.annotations:
        return None
    try:
        return msgspec.json.decode(meta.annotations[names.WORKLOAD_GANG], type=Declared)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"{names.WORKLOAD_GANG} is written by muster's webhook; remove it ({error})") from None


def read(meta: Metadata) -> Marks | None:
    if not (declared := stamped(meta)):
        return None
    resources = declared.resources
    if len(resources) > MAX_RESOURCES or not all(
        names.is_label_key(n) and 0 <= a <= LARGEST for n, a in resources.items()
    ):
        raise Invalid(f"{names.WORKLOAD_GANG} has resources that no pod can ask for")
    name = declared.name or deployment_of(meta) or gang_of_job(meta.controller.name or "pods", meta.controller.uid)
    spec = like_pods(parse_size(names.WORKLOAD_GANG, str(declared.size)))
    gang = "-".join(filter(None, (name, meta.labels.get(declared.per))))
    return Marks(gang, MEMBERS, replace(spec, resources=FrozenMap(declared.resources)))


def deployment_of(pod: Metadata) -> str:
    """A Deployment names each ReplicaSet after itself and the hash of the template."""
    owner, suffix = pod.controller, f"-{pod.labels.get('pod-template-hash')}"
    return owner.name.removesuffix(suffix) if owner.kind == "ReplicaSet" and owner.name.endswith(suffix) else ""
