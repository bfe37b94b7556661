"""Turns a Kueue queue's settings, other than its quota, into properties."""

from muster.core.values.resources import parse_amount
from muster.dialects.imports.kueue.objects import Object
from muster.dialects.imports.kueue.quotas import QuotaOwner
from muster.dialects.imports.output import STRICT_ORDER, STRICT_ORDER_DIFFERS

_SHARED_FIELDS = ("resourceGroups", "fairSharing")
_ADMISSION_CHECKS = "work starts without these checks"
_WITHOUT_EQUAL = {
    "admissionChecks": _ADMISSION_CHECKS,
    "admissionChecksStrategy": _ADMISSION_CHECKS,
    "concurrentAdmissionPolicy": "work stays on the flavor that it starts on",
}
_QUEUE_FIELDS = (
    *("cohort", "cohortName", "namespaceSelector", "queueingStrategy", "flavorFungibility"),
    *("preemption", "stopPolicy", "admissionScope", *_SHARED_FIELDS, *_WITHOUT_EQUAL),
)
_HALF_LIFE = "7d"
_HEAVIEST = 10**12 - 1  # In thousandths, as the queue file takes nine digits.


def properties_of(owner: QuotaOwner, leaves: int) -> dict[str, str]:
    source = owner.source
    if any(owner.unlent(pair) for pair in owner.quotas) and owner.parent:
        what = "lendingLimit lowers the max of each other queue, but several together can borrow past it"
        source.warn(source.spec.get("resourceGroups"), what)
    if owner.is_cohort:
        source.expect(source.spec, "spec", "parent", "parentName", *_SHARED_FIELDS)
        return {} if owner.parent else {"preemption.policy": "fence"}
    source.expect(source.spec, "spec", *_QUEUE_FIELDS)
    for key, result in _WITHOUT_EQUAL.items():
        if source.spec.get(key).value:
            source.warn(source.spec.get(key), f"{key} has no equal, so {result}")
    _warn_of_fungibility(owner)
    return _preemption(owner, leaves) | _order(source, leaves) | stopping(source)


def stopping(source: Object) -> dict[str, str]:
    policy = source.choice(source.spec, "stopPolicy", "None", "Hold", "HoldAndDrain")
    if policy == "HoldAndDrain":
        source.warn(source.spec.get("stopPolicy"), "HoldAndDrain becomes paused, which lets running work go on")
    return {} if policy == "None" else {"paused": "true"}


def weight_of(source: Object) -> str:
    """Returns the object's fair sharing weight as a property's value, or an empty string if it has none."""
    node = source.section("fairSharing", "weight").get("weight")
    if node.value is None:
        return ""
    try:
        thousandths = parse_amount("cpu", source.reader.text(node, "weight"))
    except ValueError as error:
        source.error(node, f"weight: {error}")
        return ""
    weight = f"{min(max(thousandths, 1), _HEAVIEST) / 1000:.12g}"
    if not 0 < thousandths <= _HEAVIEST:
        source.warn(node, f"its weight becomes {weight}, the nearest that there is")
    elif source.kind != "LocalQueue" and weight != "1":
        source.warn(node, "weight divides all that it uses, not only what it borrows, and gives no right to preempt")
    return weight


def _preemption(owner: QuotaOwner, leaves: int) -> dict[str, str]:
    source = owner.source
    node = source.section("preemption", "reclaimWithinCohort", "borrowWithinCohort", "withinClusterQueue")
    reclaim = source.choice(node, "reclaimWithinCohort", "Never", "LowerPriority", "Any")
    within = source.choice(node, "withinClusterQueue", "Never", "LowerPriority", "LowerOrNewerEqualPriority")
    borrow = source.expect(node.get("borrowWithinCohort"), "borrowWithinCohort", "policy", "maxPriorityThreshold")
    properties = {}
    if reclaim == "Never" or not owner.parent:
        # A fenced queue finds no victims, yet its guarantee protects it and what it borrows can be taken back.
        properties["preemption.policy"] = "fence"
    elif reclaim == "Any":
        properties["preemption.reclaim"] = "any"
    else:
        what = "also takes work of equal priority, and spares work whose queue would fall below its own guarantee"
        source.warn(node.get("reclaimWithinCohort"), f"unlike reclaimWithinCohort LowerPriority, muster {what}")
    if source.choice(borrow, "policy", "Never", "LowerPriority") != "Never":
        source.warn(borrow, "borrowWithinCohort has no equal: work beyond its guarantee preempts no other queue")
    if within != "Never":
        properties["preemption.within-queue"] = "true"
        if within != "LowerPriority":
            source.warn(node.get("withinClusterQueue"), "newer work of equal priority is not preempted")
        if leaves > 1:
            source.warn(node.get("withinClusterQueue"), "work preempts only within the leaf of its own LocalQueue")
    if within != "Never" or "preemption.policy" not in properties:
        properties["preemption.delay"] = "1ms"  # Kueue does not wait, and zero would mean the default.
    return properties


def _order(source: Object, leaves: int) -> dict[str, str]:
    properties: dict[str, str] = {}
    if source.choice(source.spec, "queueingStrategy", "BestEffortFIFO", "StrictFIFO") == "StrictFIFO":
        properties |= STRICT_ORDER
        what = f"StrictFIFO {STRICT_ORDER_DIFFERS}"
        source.warn(source.spec.get("queueingStrategy"), what)
    scope = source.section("admissionScope", "admissionMode")
    modes = "NoAdmissionFairSharing", "UsageBasedAdmissionFairSharing"
    if source.choice(scope, "admissionMode", *modes) == modes[1]:
        properties["fairshare.half-life"] = _HALF_LIFE
        source.warn(scope, f"fairshare.half-life is {_HALF_LIFE}; set it to usageHalfLifeTime of Kueue's configuration")
    elif leaves > 1:
        source.warn(source.node, "its LocalQueues take turns by fair share, and no longer by the age of their work")
    return properties


def _warn_of_fungibility(owner: QuotaOwner) -> None:
    source = owner.source
    node = source.section("flavorFungibility", "whenCanBorrow", "whenCanPreempt", "preference")
    on_borrow = source.choice(node, "whenCanBorrow", "MayStopSearch", "Borrow", "TryNextFlavor")
    on_preempt = source.choice(node, "whenCanPreempt", "TryNextFlavor", "MayStopSearch", "Preempt")
    preference = source.choice(node, "preference", "BorrowingOverPreemption", "PreemptionOverBorrowing")
    if all(len(group.flavors) == 1 for group in owner.groups):
        return
    if on_borrow != "TryNextFlavor" and owner.parent:
        message = "its own quota in a later flavor is used before it borrows, as with whenCanBorrow TryNextFlavor"
        source.warn(node, message)
    if on_preempt != "TryNextFlavor" or preference != "BorrowingOverPreemption":
        source.warn(node, "flavorFungibility is left out: work preempts only when no flavor has room, even to borrow")
