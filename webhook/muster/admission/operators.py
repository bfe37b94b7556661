"""Operators' objects with Kueue's queue label. They are resumed at once, and their pods wait as a gang."""

import secrets
from itertools import groupby

from muster import names
from muster.admission import terms
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.admission.suspension import is_applied_again
from muster.admission.workload_objects import markers_of
from muster.admission.workloads import handed_down
from muster.catalog import priority
from muster.core.values.resources import add, tally
from muster.dialects import kueue, operators, unhonoured, workload_gangs
from muster.dialects.native import KUEUE_PREFERRED_TOPOLOGY, KUEUE_REQUIRED_TOPOLOGY
from muster.dialects.operators import Layout
from muster.dialects.time_limits import declared
from muster.kube import objects as k8s
from muster.kube.client import Json

_OPTIONS = (names.TIMEOUT, names.TOPOLOGY, names.TOPOLOGY_PREFERRED)
_OF_POD_SETS = (KUEUE_REQUIRED_TOPOLOGY, KUEUE_PREFERRED_TOPOLOGY)


class _Object(k8s.Object, frozen=True):
    spec: Json = {}


async def mutate(context: Context, request: Request) -> Verdict:
    kind, new, verdict = request.kind.kind, request.read(_Object), Verdict()
    if new.metadata.controller.uid or not kueue.queue(new.metadata):  # An owned object is stamped by its owner.
        return verdict
    old = request.read(_Object, old=True) if request.operation == "UPDATE" else None
    suspension, layout = operators.suspension_of(new.spec), operators.layout_of(kind, new.spec)
    if suspension and (not old or (not operators.suspension_of(old.spec) and is_applied_again(request, old.metadata))):
        verdict.put(suspension, False)
    if old and layout:
        _stamp_again(kind, new.metadata, layout, operators.layout_of(kind, old.spec), verdict)
    elif layout:
        stem = (new.metadata.name or new.metadata.generate_name)[:40].rstrip("-.")
        _stamp(new.metadata, layout, f"{stem}-{secrets.token_hex(3)}", verdict)
    elif kind == "SparkApplication":
        _stamp_driver(new, verdict)
    elif not old:
        verdict.warnings.append(
            f"muster cannot tell the pods of this {kind[:40]} from the object, so {kueue.QUEUE} has no effect "
            f"and they are admitted one by one; have its operator make a PodGroup, and label them with {names.QUEUE}"
        )
    if not old:
        templates = [each.template.metadata for each in layout.sets] if layout else []
        verdict.warnings += unhonoured.warnings(new.metadata, *templates)
        verdict.warnings += priority.label_warnings(context.directory, new.metadata)
    return verdict


def _stamp(meta: k8s.Metadata, layout: Layout, name: str, verdict: Verdict) -> None:
    for stage, found in groupby(sorted(layout.sets, key=lambda each: each.stage), lambda each: each.stage):
        sets, request = list(found), tally()
        for each in sets:
            add(request, terms.readable_request(each.template.spec), each.pods)
        count = request.pop("pods")
        size = min(layout.minimum, count) if isinstance(layout.minimum, int) else count
        resources = dict(request) if size == count else {}
        gang = workload_gangs.Declared(max(size, 1), f"{name}.{stage}" if stage else name, layout.per, resources)
        wishes = [{k: v for k, v in each.template.metadata.annotations.items() if k in _OF_POD_SETS} for each in sets]
        topology = wishes[max(range(len(sets)), key=lambda index: (bool(wishes[index]), sets[index].pods))]
        if KUEUE_REQUIRED_TOPOLOGY in topology and len(sets) > 1:
            verdict.warnings.append(f"unlike Kueue, muster applies {KUEUE_REQUIRED_TOPOLOGY} to all pod sets together")
        for each in sets:
            own = each.template.metadata
            annotations = {key: meta.annotations[key] for key in _OPTIONS if key in meta.annotations}
            annotations |= own.annotations | handed_down(meta, own) | {names.WORKLOAD_GANG: gang.encode()} | topology
            verdict.annotate(f"{each.pointer}/metadata", own, terms.with_time_limit(annotations, declared(meta)))


def _stamp_again(kind: str, meta: k8s.Metadata, layout: Layout, before: Layout | None, verdict: Verdict) -> None:
    """Restores the stamps after an update, which replaces lists whole. An object that had none gets none."""
    first = min(before.sets, key=lambda each: each.stage).template.metadata if before else k8s.Metadata()
    if not (before and (gang := workload_gangs.stamped(first))):
        return
    if kind != "JobSet":
        _stamp(meta, layout, gang.name, verdict)
        return
    for each, was in zip(layout.sets, before.sets, strict=False):  # Its templates cannot change.
        kept = {key: text for key, text in was.template.metadata.annotations.items() if key.startswith("muster.sh/")}
        verdict.annotate(f"{each.pointer}/metadata", each.template.metadata, kept | each.template.metadata.annotations)


def _stamp_driver(application: _Object, verdict: Verdict) -> None:
    """Hands the application's markers down to its driver, which makes a gang without further stamps."""
    driver = application.spec.get("driver")
    if isinstance(driver, dict):
        own = markers_of(driver)
        annotations = own.annotations | handed_down(application.metadata, own)
        verdict.change("/spec/driver/annotations", own.annotations, annotations)
