"""A gang that a workload declares, as the webhook stamps it on the pod template.

The release 74502da stamped operators' objects too, with a name. Those stamps are still read.
"""

from dataclasses import replace

import msgspec

from muster import names
from muster.core.values.bounds import MAX_RESOURCES
from muster.core.values.resources import LARGEST, FrozenMap
from muster.dialects.marks import MEMBERS, Invalid, Marks, json_annotation, parse_size
from muster.dialects.native import gang_of_job, like_pods
from muster.kube.objects import Metadata


class Declared(msgspec.Struct, frozen=True, omit_defaults=True):
    size: int
    name: str = ""  # Without one, each controller's pods are a gang.
    per: str = ""  # A label. The pods that share a value of it are one gang.
    resources: dict[str, int] = {}

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def by_min_member(*places: Metadata) -> Declared | None:
    """Returns the gang that Volcano's or KAI's marker declares on a plain workload, if it has several members."""
    keys = ("scheduling.volcano.sh/group-min-member", "kai.scheduler/batch-min-member")
    sizes = (parse_size(key, meta.marker(key)) for meta in places for key in keys if meta.marker(key) not in ("", "0"))
    size = next(sizes, 1)
    return Declared(size) if size > 1 else None


def stamped(meta: Metadata) -> Declared | None:
    complaint = names.WORKLOAD_GANG + " is written by muster's webhook; remove it ({})"
    return json_annotation(meta, names.WORKLOAD_GANG, Declared, complaint)


def read(meta: Metadata) -> Marks | None:
    if not (declared := stamped(meta)):
        return None
    are_valid = all(names.is_label_key(name) and 0 <= amount <= LARGEST for name, amount in declared.resources.items())
    if len(declared.resources) > MAX_RESOURCES or not are_valid:
        raise Invalid(f"{names.WORKLOAD_GANG} has resources that no pod can ask for")
    name = declared.name or deployment_of(meta) or gang_of_job(meta.controller.name or "pods", meta.controller.uid)
    spec = like_pods(parse_size(names.WORKLOAD_GANG, str(declared.size)))
    gang = "-".join(filter(None, (name, meta.labels.get(declared.per))))
    return Marks(gang, MEMBERS, replace(spec, resources=FrozenMap(declared.resources)))


def deployment_of(pod: Metadata) -> str:
    """Returns the name of the pod's Deployment, which names each ReplicaSet after itself and the template's hash."""
    owner, suffix = pod.controller, f"-{pod.labels.get('pod-template-hash')}"
    return owner.name.removesuffix(suffix) if owner.kind == "ReplicaSet" and owner.name.endswith(suffix) else ""
