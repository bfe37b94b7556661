"""What is written on a member together with the lifting of its gate."""

from muster import names
from muster.core.values.actions import Move
from muster.core.values.flavors import Pinning
from muster.core.values.model import Pod
from muster.dialects import spark
from muster.dialects.pods import stamps
from muster.dialects.timing import run_annotation
from muster.kube import objects as k8s
from muster.kube.client import Json
from muster.reconciler.write.notices import waiting_label


def final_marks(pod: Pod, move: Move | None) -> Json:
    """The webhook cannot know an executor's driver, nor that a member's gang is charged to another queue."""
    run = run_annotation(pod.uid, move.run) if move and move.run else None
    marks = {"annotations": {names.CAUSE: None, names.RUN: run}, **waiting_label(pod, None)}
    if (
        move
        and pod.member
        and (pod.labels.get("spark-role") == spark.EXECUTOR or pod.member.owner != move.owner or pod.member.is_ordered)
    ):
        marks["annotations"] |= {names.ASSIGNED_QUEUE: move.owner.queue, **stamps(move.owner.user, move.owner.groups)}
    if move and move.gang and pod.labels.get(names.GANG, move.gang) != move.gang:
        marks["annotations"][names.ASSIGNED_GANG] = move.gang
    elif move and move.gang and names.GANG not in pod.labels:
        marks["labels"] = {**marks.get("labels", {}), names.GANG: move.gang}
    if move and move.pinning:
        marks["annotations"][names.ASSIGNED_FLAVOR] = move.pinning.flavor
        marks["labels"] = {**marks.get("labels", {}), names.REWRITTEN: "true"}
    return marks


def tied_to_flavor(pinning: Pinning, tolerations: tuple[k8s.Toleration, ...], affinity: k8s.Affinity | None) -> Json:
    """A patch replaces these lists whole, so it needs what the pod has."""
    spec: Json = {"nodeSelector": pinning.selector} if pinning.selector else {}
    if pinning.tolerations:
        spec["tolerations"] = [*tolerations, *pinning.tolerations]
    if pinning.excluded:
        required = affinity and affinity.node_affinity and affinity.node_affinity.required
        terms = [
            {"matchExpressions": [*term.match_expressions, *pinning.excluded], "matchFields": term.match_fields}
            for term in (required.node_selector_terms if required else [k8s.NodeSelectorTerm()])
        ]
        by_node = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": by_node}
    return spec
