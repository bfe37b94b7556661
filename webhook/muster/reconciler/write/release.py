"""What is written on a member together with the lifting of its gate."""

from muster import names
from muster.core.values.actions import Move
from muster.core.values.flavors import Pinning
from muster.core.values.model import Pod
from muster.core.values.timing import Run
from muster.dialects import spark
from muster.dialects.pods import stamps
from muster.dialects.timing import run_annotation
from muster.kube import objects as k8s
from muster.kube.client import MERGE, Api, Json, path
from muster.reconciler.write.notices import waiting_label


def final_marks(pod: Pod, move: Move | None) -> Json:
    """Returns the patch of the pod's labels and annotations."""
    run = run_annotation(pod.uid, move.run) if move and move.run else None
    marks = {"annotations": {names.CAUSE: None, names.RUN: run}, **waiting_label(pod, None)}
    if not move:
        return marks
    annotations, labels = marks["annotations"], marks.get("labels", {})
    # The webhook cannot know an executor's driver, nor that a member's gang is charged to another queue.
    is_executor = pod.labels.get("spark-role") == spark.EXECUTOR
    if pod.member and (is_executor or pod.member.owner != move.owner or pod.member.is_ordered):
        annotations |= {names.ASSIGNED_QUEUE: move.owner.queue, **stamps(move.owner.user, move.owner.groups)}
    if move.gang and pod.labels.get(names.GANG, move.gang) != move.gang:
        annotations[names.ASSIGNED_GANG] = move.gang
    elif move.gang and names.GANG not in pod.labels:
        labels[names.GANG] = move.gang
    if move.pinning:
        annotations[names.ASSIGNED_FLAVOR] = move.pinning.flavor
        labels[names.REWRITTEN] = "true"
    return marks | {"labels": labels} if labels else marks


async def rewrite_run(api: Api, pod: Pod, run: Run) -> None:
    patch = {"metadata": {"uid": pod.uid, "annotations": {names.RUN: run_annotation(pod.uid, run)}}}
    await api.unless({404, 409}, "PATCH", path("pods", pod.namespace, pod.name), patch, content_type=MERGE)


def tied_to_flavor(pinning: Pinning, tolerations: tuple[k8s.Toleration, ...], affinity: k8s.Affinity | None) -> Json:
    """Returns the spec patch that ties a pod to a flavor. A patch replaces lists whole, so it repeats the pod's."""
    spec: Json = {"nodeSelector": pinning.selector} if pinning.selector else {}
    if pinning.tolerations:
        spec["tolerations"] = [*tolerations, *pinning.tolerations]
    if pinning.excluded:
        required = affinity and affinity.node_affinity and affinity.node_affinity.required
        terms = [
            {"matchExpressions": [*term.match_expressions, *pinning.excluded], "matchFields": term.match_fields}
            for term in (required.node_selector_terms if required else [k8s.NodeSelectorTerm()])
        ]
        spec["affinity"] = {"nodeAffinity": {k8s.REQUIRED: {"nodeSelectorTerms": terms}}}
    return spec
